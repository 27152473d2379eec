"""Finds the commands and libraries that belong to this package, and starts a wheel's commands."""

from __future__ import annotations

import os
import signal
import sys
from pathlib import Path

# A wheel has them inside the package. Elsewhere, the package is PREFIX/lib/rankwatch/python/rankwatch.
_PACKAGE = Path(__file__).resolve().parent
PREFIX = _PACKAGE / "_files" if (_PACKAGE / "_files").is_dir() else (_PACKAGE / "../../../..").resolve()


def _become(name: str) -> None:
    """Undoes what Python has changed on starting, which a job would inherit: these signals, and LC_CTYPE."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    entries = (entry.partition(b"=") for entry in Path("/proc/self/environ").read_bytes().split(b"\0"))
    os.execve(PREFIX / "bin" / name, [name, *sys.argv[1:]], {key: value for key, _, value in entries if key})


def rankwatch() -> None:
    _become("rankwatch")


def train() -> None:
    _become("rankwatch-train")
