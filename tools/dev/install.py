"""Lays the product out under a prefix, with the libraries that it needs."""

from __future__ import annotations

import re
import shutil
import subprocess
from pathlib import Path
from typing import Sequence

from tools.dev import bazel
from tools.dev.environments import ROOT, environment

# Hundreds of megabytes, and a machine with a GPU has its own.
NOT_BUNDLED = ("libcublas", "libnccl")


def install(prefix: Path, bazel_flags: Sequence[str] = ()) -> None:
    built = bazel.build("//:product", flags=bazel_flags)
    env = environment("build")
    # A forced RPATH outranks LD_LIBRARY_PATH, which on a cluster often has another NCCL or Protobuf.
    _place(built / "collectives/nccl/librankwatch.so", prefix / "lib")
    _place(built / "collectives/host/libnccl.so.2", prefix / "lib/rankwatch/host")
    _place(built / "tools/cli/rankwatch", prefix / "bin", "$ORIGIN/../lib/rankwatch/deps")
    _place(
        built / "trainer/rankwatch-train",
        prefix / "bin",
        "$ORIGIN/../lib/rankwatch/host:$ORIGIN/../lib/rankwatch/deps:$ORIGIN/../lib",
    )
    # Here the user's NCCL and cuBLAS should win, with the build environment's as the last resort.
    _place(
        built / "trainer/rankwatch-train-cuda",
        prefix / "lib/rankwatch",
        f"$ORIGIN/deps:$ORIGIN/..:{env / 'lib'}",
        force_rpath=False,
    )
    _place(env / "bin/py-spy", prefix / "lib/rankwatch", "$ORIGIN/deps")
    _place(built / "tools/cli/rankwatch-coordinator", prefix / "lib/rankwatch", "$ORIGIN/deps")
    programs = [built / "tools/cli/rankwatch", built / "tools/cli/rankwatch-coordinator"]
    programs.append(built / "trainer/rankwatch-train")
    for library in _libraries_from(env, programs):
        _place(library, prefix / "lib/rankwatch/deps", "$ORIGIN")

    linker_name = prefix / "lib/rankwatch/host/libnccl.so"
    linker_name.unlink(missing_ok=True)
    linker_name.symlink_to("libnccl.so.2")

    headers = prefix / "include/rankwatch"
    headers.mkdir(parents=True, exist_ok=True)
    for header in public_headers():
        shutil.copyfile(header, headers / header.name)
    for source, name in (("rankwatch", "python/rankwatch"), ("boot", "python-boot")):
        shutil.rmtree(prefix / "lib/rankwatch" / name, ignore_errors=True)
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / "collectives/python" / source, prefix / "lib/rankwatch" / name, ignore=ignored)
    shutil.copyfile(ROOT / "NOTICE", prefix / "lib/rankwatch/NOTICE")


def public_headers() -> list[Path]:
    """Those that are included as "rankwatch/NAME.h"."""
    return [ROOT / "collectives/recorder/rankwatch.h", *(ROOT / "collectives/communicator").glob("*.h")]


def _libraries_from(env: Path, programs: list[Path]) -> set[Path]:
    listing = subprocess.run(["ldd", *programs], env={"PATH": "/usr/bin:/bin"}, stdout=subprocess.PIPE, check=True)
    found = {Path(path) for path in re.findall(r"=> (/.*) \(0x", listing.stdout.decode())}
    return {path for path in found if env in path.parents and not path.name.startswith(NOT_BUNDLED)}


def _place(source: Path, folder: Path, rpath: str = "", force_rpath: bool = True) -> None:
    """Copies an ELF file and renames it into place, so that a job running from the prefix is unharmed."""
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / f".{source.name}.partial"
    shutil.copyfile(source, partial)
    partial.chmod(0o755)
    edit = [*(["--force-rpath"] if force_rpath else []), "--set-rpath", rpath] if rpath else ["--remove-rpath"]
    subprocess.run([environment("build") / "bin/patchelf", *edit, partial], check=True)
    partial.replace(folder / source.name)
