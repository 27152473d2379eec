"""Compares ways of running a job that times itself.

All of them are alive at once and take short turns, so a machine whose speed drifts slows them alike.
"""

from __future__ import annotations

import contextlib
import json
import signal
import statistics
import subprocess
from pathlib import Path
from typing import Mapping, Sequence


def spread(values: Sequence[float], digits: int = 1) -> str:
    return f"{statistics.median(values):,.{digits}f} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"


def require_all_checked(out: Path) -> None:
    """A watchdog that saw nothing would cost little."""
    report = json.loads((out / "report.json").read_text())
    if not int(report["operations_checked"]) or report["unchecked"]:
        raise RuntimeError(f"{report['operations_checked']} calls were checked, and not {report['unchecked']}")


def _turn(job: subprocess.Popen[bytes], ranks: int) -> float:
    """Each rank takes one byte, and the first prints a number. An agent is kept from working in others' turns."""
    assert job.stdin is not None and job.stdout is not None
    job.send_signal(signal.SIGCONT)
    job.stdin.write(b"." * ranks)
    line = job.stdout.readline()
    job.send_signal(signal.SIGSTOP)
    if not line:
        raise RuntimeError(f"{job.args!r} ended early")
    return float(line)


def take_turns(commands: Sequence[Sequence[str]], ranks: int, turns: int, folder: Path) -> list[list[float]]:
    """Each command's figures, after a tenth as many turns to warm up. It runs in a numbered folder."""
    with contextlib.ExitStack() as stack:
        jobs = []
        for number, command in enumerate(commands):
            own = folder / str(number)
            own.mkdir(exist_ok=True)
            log = stack.enter_context((own / "log").open("a"))
            pipe = subprocess.PIPE
            jobs.append(stack.enter_context(subprocess.Popen(command, 0, None, pipe, pipe, log, cwd=own)))
            stack.callback(jobs[-1].send_signal, signal.SIGCONT)
        rows = [[_turn(job, ranks) for job in jobs] for _ in range(turns // 10 + 1 + turns)]
    for number, command in enumerate(commands):
        if "--out=out" in command:
            require_all_checked(folder / str(number) / "out")
    return [list(column) for column in zip(*rows[-turns:])]


def compare(ways: Mapping[str, Sequence[str]], ranks: int, rounds: int, turns: int, folder: Path) -> dict[str, str]:
    """The first way's figure, and what each other adds to it in the same turn. Each round has new processes."""
    medians: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(rounds):
        first, *others = take_turns(list(ways.values()), ranks, turns, folder)
        added = [[value - base for value, base in zip(other, first)] for other in others]
        for values, figures in zip(medians.values(), [first, *added]):
            values.append(statistics.median(figures))
    return {name: ("adds " if i else "") + spread(values) for i, (name, values) in enumerate(medians.items())}
