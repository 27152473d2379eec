"""Runs the C++ tests, and those of the commands that need no PyTorch, in sanitized builds."""

from __future__ import annotations

import os
import subprocess
import tempfile
from pathlib import Path

from tools.dev import bazel
from tools.dev.environments import ROOT, environment
from tools.dev.install import install

SANITIZERS = {"address": "address,undefined", "thread": "thread"}
TESTS = ["nccl_programs", "nccl_waits", "analyze", "analyze_dumps", "coordinator", "daemon", "status", "stopping"]

# These run Python or a shell with the library preloaded, preload something else, or would take
# minutes. A sanitizer's runtime must be a program's first library.
LEFT_OUT = (
    "without_debug preempted each_attempt shrinks starts_again cannot_be_killed several_files goes_on detached "
    "in_kernel was_collected kept_trace memory_cap frees_nothing other_agents"
)

# ThreadSanitizer cannot start a thread after a fork, and holds a signal back until a system call.
LEFT_OUT_FOR_THREAD = "fork_after_use ComputeUntilReleased"

# LeakSanitizer says this in a forked child, of its parent's threads.
FORK_NOTICE = "was not suspended"


def sanitize(name: str | None) -> int:
    failed = [each for each in ([name] if name else SANITIZERS) if not _passes(each)]
    print(f"sanitize: {', '.join(failed)} found problems" if failed else "sanitize: clean")
    return int(bool(failed))


def _passes(name: str) -> bool:
    flags = [f"--config={name}"]
    # The packaged gRPC and Protobuf synchronise in ways that ThreadSanitizer cannot see.
    # gRPC never joins its timer thread.
    thread_options = "ignore_noninstrumented_modules=1:report_thread_leaks=0"
    options = {"TSAN_OPTIONS": thread_options, "ASAN_OPTIONS": "", "UBSAN_OPTIONS": ""}
    # A test raises SIGSEGV, and expects to die of it.
    options = {variable: f"{value}:handle_segv=0" for variable, value in options.items()}
    variables = [f"--test_env={variable}={value}" for variable, value in options.items()]
    # The other unit tests have one thread.
    targets = ["//collectives/...", "//watchdog/trace/...", "//tests/service/..."] if name == "thread" else ["//..."]
    units_passed = bazel.run("test", "--keep_going", *flags, *variables, *targets).returncode == 0

    with tempfile.TemporaryDirectory(prefix="rankwatch-sanitize-") as scratch:
        prefix = Path(scratch, "prefix")
        install(prefix, flags)
        env = {
            **os.environ,
            **{variable: f"{value}:log_path={scratch}/finding" for variable, value in options.items()},
            "LD_LIBRARY_PATH": str(prefix / "lib/rankwatch/deps"),
            "TEST_PREFIX": str(prefix),
            "TEST_CFLAGS": f"-fsanitize={SANITIZERS[name]}",
        }
        pytest = [str(environment("build") / "bin/python"), "-m", "pytest", f"--basetemp={scratch}/tmp"]
        left_out = LEFT_OUT.split() + (LEFT_OUT_FOR_THREAD.split() if name == "thread" else [])
        pytest += ["-k", " and ".join(f"not {word}" for word in left_out)]
        status = subprocess.run([*pytest, *(f"tests/test_{each}.py" for each in TESTS)], cwd=ROOT, env=env, check=False)
        logs = (path.read_text(errors="replace") for path in sorted(Path(scratch).glob("finding.*")))
        findings = [log for log in logs if any(FORK_NOTICE not in line for line in log.splitlines())]
        print(*findings[:10], sep="\n")
    return units_passed and status.returncode == 0 and not findings
