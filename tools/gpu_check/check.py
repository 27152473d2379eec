#!/usr/bin/env python3
"""Checks rankwatch on a GPU, in under ten minutes. Run it with a Python that has PyTorch from pip.

It writes a line for each check, and goes on past a failure.
"""

from __future__ import annotations

import argparse
import contextlib
import multiprocessing
import os
import signal
import sys
import time
import traceback
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from tools.gpu_check.checks import CHECKS, Check, NeedsGpu
from tools.gpu_check.machine import Machine

TOTAL_SECONDS = 560


def _in_child(check: Check, machine: Machine, folder: Path) -> None:
    os.setsid()
    os.chdir(folder)
    with open("output", "a") as output:
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
    try:
        line = f"PASS {check.run(machine)}"
    except NeedsGpu:
        line = "SKIP needs a GPU"
    except Exception as error:
        traceback.print_exc()
        line = f"FAIL {error}"
    Path("result").write_text(" ".join(line.split()))


def _end_session(session: int) -> None:
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if os.getsid(pid) == session:
                os.kill(pid, signal.SIGKILL)


def _run(check: Check, machine: Machine, folder: Path, seconds: float) -> tuple[str, str]:
    """Returns the outcome and what there is to say. Whatever the check started is ended."""
    if seconds <= 0:
        return "FAIL", "no time was left"
    child = multiprocessing.get_context("fork").Process(target=_in_child, args=(check, machine, folder))
    child.start()
    assert child.pid is not None
    try:
        child.join(seconds)
    finally:
        _end_session(child.pid)
    result = folder / "result"
    outcome, _, text = (result.read_text() if result.exists() else f"FAIL no end in {seconds:.0f} s").partition(" ")
    return outcome, text


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Example: python rankwatch-gpu-check/check")
    parser.add_argument("--cpu", action="store_true", help="use Gloo and the host transport, to test this script")
    parser.add_argument("--out", type=Path, default=time.strftime("gpu-check-%Y%m%d-%H%M%S"), help="a new folder")
    parser.add_argument("--only", nargs="+", choices=CHECKS, metavar="CHECK", help=f"of: {', '.join(CHECKS)}")
    options = parser.parse_args()
    deadline = time.monotonic() + TOTAL_SECONDS
    try:
        machine = Machine.find(options.cpu)
        options.out.mkdir(parents=True)
    except (OSError, RuntimeError) as error:
        parser.error(str(error))
    os.environ.update(machine.variables())

    failed = False
    with (options.out / "log").open("w") as log:
        for name in options.only or CHECKS:
            start, folder = time.monotonic(), (options.out / name).resolve()
            folder.mkdir(exist_ok=True)
            outcome, text = _run(CHECKS[name], machine, folder, min(CHECKS[name].seconds, deadline - start))
            failed |= outcome == "FAIL"
            for stream in (sys.stdout, log):
                print(f"{outcome} {name:<16}{time.monotonic() - start:4.0f} s  {text}", file=stream, flush=True)
    print(f"The log, and each check's output and reports, are in {options.out}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
