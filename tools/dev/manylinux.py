"""Checks what the wheel's tag promises.

auditwheel cannot: it takes the symbols of the bundled C++ runtime for ones that the machine must have.
"""

from __future__ import annotations

import re
import subprocess
from pathlib import Path

from tools.dev.bazel import TRIPLE
from tools.dev.environments import environment
from tools.dev.install import NOT_BUNDLED

# The minor version of the build environment's sysroot, which tools/package/WHEEL has too.
GLIBC = 28
SYSTEM = re.compile(r"lib(c|m|dl|rt|pthread|resolv|util)\.so|ld-linux")


def require_manylinux(tree: Path) -> None:
    files = {path.name: path for path in tree.rglob("*") if path.is_file()}
    for name, path in files.items():
        if not path.read_bytes().startswith(b"\x7fELF"):
            continue
        headers = subprocess.check_output([environment("build") / f"bin/{TRIPLE}-objdump", "-p", path], text=True)
        needs = [f"glibc 2.{minor}" for minor in re.findall(r"GLIBC_2\.(\d+)", headers) if int(minor) > GLIBC]
        for library in re.findall(r"NEEDED\s+(\S+)", headers):
            if library not in files and not SYSTEM.match(library) and not library.startswith(NOT_BUNDLED):
                needs.append(library)
        if needs:
            raise RuntimeError(f"{name} needs {', '.join(needs)}, which manylinux_2_{GLIBC} does not promise")
