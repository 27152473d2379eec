"""Checks format, lint and types."""

from __future__ import annotations

import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.dev import bazel
from tools.dev.environments import CACHE, ROOT, environment
from tools.dev.install import public_headers

GENERATED = (
    "//:version_header",
    "//collectives/recorder:enums",
    "//proto:all",
    "//trainer:uci_digits",
    "//watchdog/report:template",
)


def lint(fix: bool) -> int:
    """With `fix`, only rewrites files in the project's format."""
    tools = environment("lint") / "bin"
    cpp = _files("*.h", "*.c", "*.cc", "*.cu")
    starlark = _files("*.bzl", "*.bazel", "WORKSPACE")
    python = _files("*.py", "dev")
    checks: list[list[str | Path]] = [
        [tools / "clang-format", *(["-i"] if fix else ["--dry-run", "--Werror"]), *cpp],
        [
            tools / "buildifier",
            *(["-mode=fix"] if fix else ["-mode=check", "-lint=warn"]),
            # The rules are Bazel 7's built-in ones: loading them from rules_cc would be a download.
            "-warnings=-native-cc-binary,-native-cc-import,-native-cc-library,-native-cc-test,"
            "-native-cc-toolchain,-native-cc-toolchain-suite",
            *starlark,
        ],
        [tools / "ruff", "check", *(["--fix"] if fix else []), *python],
        [tools / "ruff", "format", *([] if fix else ["--check"]), *python],
    ]
    if not fix:
        checks.append([tools / "mypy", f"--cache-dir={CACHE / 'mypy'}"])
    failed = [Path(check[0]).name for check in checks if subprocess.run(check, cwd=ROOT, check=False).returncode]
    with tempfile.TemporaryDirectory(prefix="rankwatch-lint-") as scratch:
        if not fix and not _clang_tidy(tools / "clang-tidy", scratch):
            failed.append("clang-tidy")
    print(f"lint: {', '.join(failed)} found problems" if failed else "lint: clean")
    return int(bool(failed))


def _files(*patterns: str) -> list[str]:
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "--", *patterns]
    names = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    return [name for name in names if (ROOT / name).exists()]


def _clang_tidy(program: Path, scratch: str) -> bool:
    generated = bazel.build(*GENERATED)
    public = Path(scratch, "rankwatch")
    public.mkdir()
    for header in public_headers():
        (public / header.name).symlink_to(header)
    flags = [
        "-DNDEBUG",
        *bazel.clang_flags(),
        f"-I{ROOT}",
        f"-I{scratch}",
        *(f"-isystem{folder}" for folder in [generated, *bazel.include_folders()]),
    ]

    def check(name: str) -> bool:
        standard = "-std=gnu11" if name.endswith(".c") else "-std=c++20"
        command = [str(program), "--quiet", "--config-file=.clang-tidy", name, "--", standard, *flags]
        result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
        if result.returncode:
            print(result.stdout or result.stderr, flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(check, _units(Path(scratch))))
    return all(passed)


def _units(scratch: Path) -> list[str]:
    """Sources that the build joins into one file are checked as one too, since their headers take most of the time."""
    units = []
    joined: dict[tuple[str, bool], list[str]] = {}
    for name in _files("*.c", "*.cc"):
        if name.startswith("watchdog/"):
            joined.setdefault((Path(name).parts[1], name.endswith("_test.cc")), []).append(name)
        else:
            units.append(name)
    for number, names in enumerate(joined.values()):
        unit = scratch / f"{number}.cc"
        unit.write_text("".join(f'#include "{name}"  // NOLINT(bugprone-suspicious-include)\n' for name in names))
        units.append(str(unit))
    return units
