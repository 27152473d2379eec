"""Usage: conda_install.py PREFIX PACKAGE_CACHE SPEC...

A process of its own, since it is the only code that needs py-rattler on its path.
"""

from __future__ import annotations

import asyncio
import os
import sys
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def create(prefix: Path, cache: Path, specs: list[str]) -> None:
    gateway = Gateway(cache_dir=cache / "index")
    records = await solve(["conda-forge"], specs, gateway=gateway, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, cache_dir=cache, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(create(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
    # rattler's threads can call into Python while it shuts down, which crashes a finished install.
    os._exit(0)
