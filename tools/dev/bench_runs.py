"""How the benchmarks start and measure a command."""

from __future__ import annotations

import os
import re
import subprocess
import time
from pathlib import Path

from tools.dev.environments import ROOT

PREFIX = ROOT / "build"
RANKWATCH = str(PREFIX / "bin/rankwatch")


def watch(*flags: str) -> list[str]:
    """Goes before the command. The report is then in the folder `out`."""
    return [RANKWATCH, "run", "--out=out", *flags, "--"]


def run(command: list[str], folder: Path, status: int = 0, **variables: str) -> tuple[float, str]:
    """Returns the seconds that it took, and what it printed."""
    start = time.monotonic()
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", **variables}
    result = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False)
    if result.returncode != status:
        print(result.stderr)
        raise subprocess.CalledProcessError(result.returncode, command)
    return time.monotonic() - start, result.stdout


def megabytes(pid: int, field: str) -> float:
    found = re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    assert found is not None
    return int(found[1]) / 1024
