"""Lets threads that wait for a core have their turn before Python ends.

Python kills a thread that asks for the GIL after that, and if it is in a C++ destructor the process aborts. Gloo's
threads ask as they free a finished collective, more often under the hook: see gloo.py. PyTorch offers no wait for them,
and older releases do not name them, so this looks at every thread.
"""

from __future__ import annotations

import os
import threading
import time
from pathlib import Path
from typing import Iterator

LONGEST_WAIT = 5.0  # Seconds.
# A thread that has run for this many seconds was not merely late: it has other work.
TURN = 0.05


def wait() -> None:
    deadline, turn = time.monotonic() + LONGEST_WAIT, TURN * os.sysconf("SC_CLK_TCK")
    first_seen: dict[str, int] = {}
    quiet_looks = 0
    # A thread may hand the GIL to one that has just been passed over, so one quiet look is not enough.
    while quiet_looks < 2 and time.monotonic() < deadline:
        late = [thread for thread, ticks in _awake(deadline) if ticks - first_seen.setdefault(thread, ticks) < turn]
        quiet_looks = 0 if late else quiet_looks + 1
        if late:
            time.sleep(0.001)


def _awake(deadline: float) -> Iterator[tuple[str, int]]:
    """Yields the other threads that are not asleep, with the clock ticks for which each has run.

    Reading lets the GIL go, which wakes a thread that waits for it. Beside a busy Python thread that makes it slow.
    """
    for task in Path("/proc/self/task").glob("*"):
        if task.name == str(threading.get_native_id()) or time.monotonic() > deadline:
            continue
        try:
            fields = (task / "stat").read_bytes().rpartition(b")")[2].split()
        except OSError:  # It has ended.
            continue
        if fields and fields[0] in (b"R", b"D"):
            yield task.name, int(fields[11]) + int(fields[12])
