"""What watching costs a job. Each way of running it has its turn in every round."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import time
from pathlib import Path
from typing import Callable

from tools.dev import bazel
from tools.dev.bench_runs import megabytes, run, watch
from tools.dev.environments import ROOT, environment

ROUNDS = 5
STEP_US = 50_000
TRIAL_BATCH = 512


def _require_all_checked(command: list[str], folder: Path) -> None:
    """A watchdog that saw nothing would cost little."""
    report = json.loads((folder / "out/report.json").read_text())
    if not int(report["operations_checked"]) or report["unchecked"]:
        print(report)
        raise subprocess.CalledProcessError(1, command)


def _figure(command: list[str], folder: Path) -> float:
    """The number that the command prints."""
    _, printed = run(command, folder, TORCH_FR_BUFFER_SIZE="0")
    if "--out=out" in command:
        _require_all_checked(command, folder)
    return float(printed)


def _spread(values: list[float]) -> str:
    return f"{statistics.median(values):,.1f} ({min(values):,.1f} to {max(values):,.1f})"


def _compare(title: str, ways: dict[str, list[str]], measure: Callable[[list[str]], float]) -> None:
    """What a way adds is taken against the first one's run in the same round."""
    rounds = [[measure(launcher) for launcher in ways.values()] for _ in range(ROUNDS)]
    print(title)
    for i, name in enumerate(ways):
        added = f"adds {_spread([each[i] - each[0] for each in rounds])}" if i else ""
        print(f"  {name:<24}{_spread([each[i] for each in rounds]):<36}{added}", flush=True)


def hook(folder: Path) -> None:
    job = [str(environment("torch") / "bin/python"), str(ROOT / "tools/bench/torch_job.py")]
    ways = {
        "alone": [],
        "Flight Recorder": ["env", "TORCH_FR_BUFFER_SIZE=2000"],
        "DETAIL": ["env", "TORCH_DISTRIBUTED_DEBUG=DETAIL"],
        "rankwatch": watch(),
        "rankwatch --check=op": watch("--check=op"),
    }

    def running(*arguments: str) -> Callable[[list[str]], float]:
        return lambda launcher: _figure([*launcher, *job, *arguments], folder)

    for ranks in ("1", "2"):
        _compare(f"microseconds per PyTorch call, ranks: {ranks}", ways, running("calls", ranks))
    batch = str(round(TRIAL_BATCH * STEP_US / running("steps", "2", str(TRIAL_BATCH))([])))
    _compare("microseconds per DDP step", {"alone": [], "rankwatch": watch()}, running("steps", "2", batch))


def _busy_seconds(pid: int) -> float:
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def _agent_once(command: list[str], folder: Path) -> tuple[float, float]:
    """Returns the percentage of a core, and the peak megabytes."""
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as agent:
        assert agent.stdout is not None
        agent.stdout.readline()
        start, busy = time.monotonic(), _busy_seconds(agent.pid)
        agent.stdout.readline()
        figures = 100 * (_busy_seconds(agent.pid) - busy) / (time.monotonic() - start), megabytes(agent.pid, "VmHWM")
    _require_all_checked(command, folder)
    return figures


def native(folder: Path) -> None:
    job, rate = bazel.program("tools/bench", "nccl_job"), bazel.program("tools/bench", "analysis_rate")
    ways = {"alone": [], "rankwatch": watch()}
    _compare("nanoseconds per NCCL call", ways, lambda launcher: _figure([*launcher, job, "bursts"], folder))
    _compare("milliseconds to run `true`", ways, lambda launcher: 1000 * run([*launcher, "true"], folder)[0])
    for calls in ("1000", "0"):
        shares, peaks = zip(*(_agent_once([*watch(), job, "paced", calls], folder) for _ in range(3)))
        print(f"agent for 8 ranks at {calls} calls a second: {_spread(list(shares))}% of a core, {max(peaks):.0f} MB")
    for ranks in ("8", "1024", "16384"):
        rates = [_figure([rate, ranks], folder) for _ in range(ROUNDS)]
        print(f"analysis of {ranks} ranks: {_spread(rates)} million rank-calls a second", flush=True)
