"""Runs the readers' libFuzzer targets, under the address and undefined-behaviour sanitizers."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess

from tools.dev import bazel
from tools.dev.environments import CACHE, ROOT, environment

TARGETS = ["trace", "journal", "pickle", "log"]


def fuzz(name: str | None, seconds: int) -> int:
    """The inputs that a run finds are kept, so the next one goes on from them."""
    folder = CACHE / "fuzz"
    folder.mkdir(exist_ok=True)
    compiler = folder / "clang"
    command = [str(environment("lint") / "bin/clang"), *bazel.clang_flags()]
    compiler.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    compiler.chmod(0o755)
    names = [name] if name else TARGETS
    flags = ["--config=fuzz", f"--repo_env=CC={compiler}"]
    built = bazel.build(*(f"//tests/fuzz:{each}_fuzzer" for each in names), flags=flags) / "tests/fuzz"

    env = {**os.environ, "LD_LIBRARY_PATH": str(environment("build") / "lib")}
    runs = {}
    for each in names:
        corpus = folder / each
        corpus.mkdir(exist_ok=True)
        for seed in built.glob(f"{each}_fuzzer.runfiles/*/tests/*/*.*"):
            shutil.copyfile(seed, corpus / seed.name)
        limits = [f"-max_total_time={seconds}", "-timeout=30", "-rss_limit_mb=2048", "-max_len=16384"]
        with corpus.with_suffix(".log").open("w") as log:
            arguments = [str(built / f"{each}_fuzzer"), *limits, f"-artifact_prefix={corpus}-", str(corpus)]
            runs[each] = subprocess.Popen(arguments, cwd=ROOT, env=env, stderr=log)
    for each, run in runs.items():
        shown = 60 if run.wait() else 2
        print(f"{each}:", *(folder / f"{each}.log").read_text(errors="replace").splitlines()[-shown:], sep="\n  ")
    return int(any(run.returncode for run in runs.values()))
