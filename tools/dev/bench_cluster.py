"""Benchmarks of the daemon, under the simulated jobs of tools/bench/load.cc."""

from __future__ import annotations

import contextlib
import os
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Iterator, NamedTuple

from tools.dev import bazel
from tools.dev.bench_runs import RANKWATCH, megabytes

RANKS = [8, 64, 512, 2048, 8192, 16384, 32768, 65536, 131072]
STEPS = 12
RUNS = 3


class Daemon(NamedTuple):
    address: str
    pid: int


@contextlib.contextmanager
def _daemon(folder: Path) -> Iterator[Daemon]:
    with tempfile.TemporaryDirectory(dir=folder) as own, Path(own, "log").open("w") as log:
        command = [RANKWATCH, "coordinator", "--listen=127.0.0.1:0", f"--state-dir={own}"]
        with subprocess.Popen(command, stderr=log) as process:
            try:
                while not (found := re.search(r"listening on (\S+)\n", Path(log.name).read_text())):
                    if process.poll() is not None:
                        raise subprocess.CalledProcessError(process.returncode, command)
                    time.sleep(0.01)
                yield Daemon(found[1], process.pid)
            finally:
                process.kill()


def _scale_once(load: str, folder: Path, ranks: int) -> tuple[list[float], str]:
    """The figures and the finding, or no figures and what went wrong."""
    with _daemon(folder) as daemon:
        process = subprocess.Popen(
            [load, daemon.address, "scale", str(ranks), str(STEPS)], stdout=subprocess.PIPE, text=True
        )
        assert process.stdout is not None
        head, _, finding = process.stdout.read().partition("\n")
        usage = os.wait4(process.pid, 0)[2]
        if not head.startswith("1 "):
            return [], finding.partition("\n")[0] or head
        first, last, gate, slow_gate, _, findings = map(float, head.split()[1:])
        return [first, last, gate, slow_gate, megabytes(daemon.pid, "VmHWM"), usage.ru_maxrss / 1024, findings], finding


def scale(folder: Path) -> None:
    load = bazel.program("tools/bench", "load")
    titles = ["first told ms", "all told ms", "gate ms", "gate p99 ms", "daemon MB", "generator MB", "findings"]
    print(f"{'ranks':>7}", *(f"{title:>22}" for title in titles))
    shown = ""
    for ranks in RANKS:
        runs = [_scale_once(load, folder, ranks) for _ in range(RUNS if ranks <= 16384 else 1)]
        if failures := [text for figures, text in runs if not figures]:
            print(f"{ranks:>7}  failed: {failures[0]}", flush=True)
            continue
        columns = zip(*(figures for figures, _ in runs))
        cells = (f"{statistics.median(each):.1f} ({min(each):.0f}-{max(each):.0f})" for each in columns)
        print(f"{ranks:>7}", *(f"{cell:>22}" for cell in cells), flush=True)
        shown = runs[0][1] if ranks == 16384 else shown
    print(f"\n{shown}")


def memory(folder: Path) -> None:
    load = bazel.program("tools/bench", "load")
    for what, count in (("calls", 10_000_000), ("jobs", 1000)):
        with _daemon(folder) as daemon:
            command = [load, daemon.address, what, str(count)]
            with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
                assert process.stdin is not None and process.stdout is not None
                print(f"the daemon's resident MB after each tenth of {count:,} {what}:")
                for line in process.stdout:
                    resident = megabytes(daemon.pid, "VmRSS")
                    print(f"{resident:.1f}" if line.strip().isdigit() else line, end=" ", flush=True)
                    print(file=process.stdin, flush=True)
            print()
            if process.returncode:
                raise subprocess.CalledProcessError(process.returncode, command)
