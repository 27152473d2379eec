"""Installs tests/simulated_gpu: by itself for C programs, and under a PyTorch from PyPI."""

from __future__ import annotations

import functools
import hashlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Callable

from tools.dev import bazel
from tools.dev.environments import CACHE, ROOT, environment, pypi_environment
from tools.dev.install import place

VALUES = ROOT / "tests/simulated_gpu/simulated_gpu_values.py"

# What each of a library's functions that is not simulated returns. Anything but zero is a failure.
REPLACED = {"cu13/lib/libcudart.so.13": 801, "nccl/lib/libnccl.so.2": 5, "cu13/lib/libcublas.so.13": 0}

# cuBLASLt is not replaced, so PyTorch has to do without it.
START = "import os; os.environ.setdefault('DISABLE_ADDMM_CUDA_LT', '1')\n"


@functools.lru_cache(maxsize=None)
def library_folder() -> Path:
    """Has libcuda.so.1, with the functions of the runtime and of NCCL too."""
    built = bazel.build("//tests/simulated_gpu:libcuda.so.1", "//collectives/host:libnccl.so.2")
    driver, transport = built / "tests/simulated_gpu/libcuda.so.1", built / "collectives/host/libnccl.so.2"

    def fill(folder: Path) -> None:
        place(driver, folder)
        place(transport, folder)
        renamed = (folder / transport.name).rename(folder / "libnccl_host.so")
        subprocess.run([environment("build") / "bin/patchelf", "--set-soname", renamed.name, renamed], check=True)

    sources = b"".join(path.read_bytes() for path in (driver, transport, VALUES, Path(__file__)))
    return _made_once(CACHE / "simulated-gpu" / hashlib.sha256(sources).hexdigest()[:10], fill)


def python(name: str = "pypi") -> Path:
    """The Python of a copy of the environment tools/env/NAME.txt, in which PyTorch sees eight GPUs."""
    original, libraries = pypi_environment(name), library_folder()

    def fill(folder: Path) -> None:
        shutil.copytree(original, folder, symlinks=True, copy_function=os.link, dirs_exist_ok=True)
        packages = next(folder.glob("lib/python*/site-packages"))
        for library, status in REPLACED.items():
            _replace(packages / "nvidia" / library, status, libraries)
        shutil.copy(VALUES, packages)
        (packages / "simulated_gpu.pth").write_text(START)

    return _made_once(libraries / original.name, fill) / "bin/python"


def _made_once(folder: Path, fill: Callable[[Path], None]) -> Path:
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            partial = Path(scratch, folder.name)
            fill(partial)
            try:
                partial.rename(folder)
            except OSError:
                if not folder.exists():  # Otherwise another process has made it meanwhile.
                    raise
    return folder


def _functions(library: Path) -> set[str]:
    command = [str(environment("build") / f"bin/{bazel.TRIPLE}-nm"), "-D", "--defined-only", str(library)]
    symbols = (line.split() for line in subprocess.check_output(command, text=True).splitlines())
    return {name.partition("@")[0] for _, kind, name in symbols if kind in "TW"}


def _replace(library: Path, status: int, libraries: Path) -> None:
    """Puts in its place one that depends on the simulated GPU, and has a stub for each function that this lacks."""
    driver = libraries / "libcuda.so.1"
    say = 'dprintf(2, "not simulated: %s\\n", __func__);' if status else ""
    stubs = "".join(
        f"long {name}() {{ {say} return {status}; }}\n" for name in _functions(library) - _functions(driver)
    )
    library.unlink()
    versions = library.with_suffix(".map")
    versions.write_text(f"{'' if 'nccl' in library.name else library.name} {{ global: *; }};")
    compiler = [str(environment("build") / f"bin/{bazel.TRIPLE}-gcc"), "-shared", "-fPIC", "-w", "-o", str(library)]
    linking = f"-Wl,--version-script={versions},-soname,{library.name},-rpath,{libraries},--no-as-needed"
    command = [*compiler, linking, str(driver), "-xc", "-"]
    subprocess.run(command, input=f"#include <stdio.h>\n{stubs}", text=True, check=True)
