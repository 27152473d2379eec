"""Runs Bazel with the toolchain of the build environment."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path
from typing import Sequence

from tools.dev.environments import CACHE, ROOT, environment

TRIPLE = "x86_64-conda-linux-gnu"


def include_folders() -> list[Path]:
    prefix = environment("build")
    return [prefix / "include", prefix / "include" / "eigen3", prefix / "targets" / "x86_64-linux" / "include"]


def clang_flags() -> list[str]:
    """With these, Clang uses the build environment's libc and C++ library."""
    prefix = environment("build")
    return [f"--target={TRIPLE}", f"--sysroot={prefix / TRIPLE / 'sysroot'}", f"--gcc-toolchain={prefix}"]


def run(command: str, *args: str, capture: bool = False) -> subprocess.CompletedProcess[str]:
    prefix = environment("build")
    includes = ":".join(f"-isystem{folder}" for folder in include_folders())
    toolchain = {
        "RANKWATCH_BUILD_ENV": str(prefix),
        "JAVA_HOME": str(prefix / "lib" / "jvm"),
        "PATH": f"{_binutils(prefix)}:{prefix / 'bin'}:/usr/bin:/bin",
        "CC": str(prefix / "bin" / f"{TRIPLE}-gcc"),
        "BAZEL_CXXOPTS": includes,
        "BAZEL_CONLYOPTS": includes,
        "BAZEL_LINKOPTS": f"-L{prefix / 'lib'}:-Wl,--as-needed",
        # Only what uses the C++ runtime links it.
        "BAZEL_LINKLIBS": "-lstdc++:-lm",
    }
    # Bazel unpacks helpers here, and they find their libraries by a path relative to it.
    outputs = prefix / "share" / "bazel"
    startup = [f"--output_user_root={outputs}"]
    if base := os.environ.get("RANKWATCH_BAZEL_OUTPUT_BASE"):
        startup.append(f"--output_base={base}")
    flags = [] if command in ("shutdown", "version", "help") else [f"--disk_cache={CACHE / 'bazel-cache'}"]
    return subprocess.run(
        [prefix / "bin" / "bazel-real", *startup, command, *flags, *args],
        cwd=ROOT,
        env={**os.environ, **toolchain},
        stdout=subprocess.PIPE if capture else None,
        text=True,
        check=False,
    )


def build(*targets: str, flags: Sequence[str] = ()) -> Path:
    """Builds the targets and returns the folder of their outputs."""
    run("build", *flags, *targets).check_returncode()
    return info("bazel-bin", *flags)


def program(package: str, name: str) -> str:
    """Builds one program and returns its path."""
    return str(build(f"//{package}:{name}") / package / name)


def info(key: str, *flags: str) -> Path:
    result = run("info", "--ui_event_filters=-info", *flags, key, capture=True)
    result.check_returncode()
    return Path(result.stdout.strip())


def _binutils(prefix: Path) -> Path:
    """Bazel looks for `ar` and its kin by their plain names, which the packages do not install."""
    folder = prefix / "plain-binutils"
    folder.mkdir(exist_ok=True)
    for tool in ("ar", "ld", "nm", "objcopy", "objdump", "strip", "cpp", "gcov"):
        if not (folder / tool).is_symlink():
            (folder / tool).symlink_to(prefix / "bin" / f"{TRIPLE}-{tool}")
    return folder
