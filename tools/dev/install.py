"""Lays the product out under a prefix, with the libraries that it needs."""

from __future__ import annotations

import re
import runpy
import shutil
import subprocess
from pathlib import Path
from typing import Sequence

from tools.dev import bazel
from tools.dev.environments import ROOT, environment
from tools.dev.notices import write_notices

# Hundreds of megabytes, and a machine with a GPU has its own.
NOT_BUNDLED = ("libcublas", "libnccl")

# Every child of a job preloads the library. One on musl would not start if it asked for glibc's loader by name.
FOR_ANY_LIBC = ("--clear-symbol-version", "__tls_get_addr", "--remove-needed", "ld-linux-x86-64.so.2")

PACKAGE = ROOT / "collectives/python/rankwatch"
VERSION: str = runpy.run_path(str(PACKAGE / "_version.py"))["__version__"]

# From lib/rankwatch in an installed wheel, to where pip puts NCCL and cuBLAS.
PIP_CUDA = ":".join(f"$ORIGIN/../../../../nvidia/{name}/lib" for name in ("nccl", "cu13"))


def install(prefix: Path, bazel_flags: Sequence[str] = (), portable: bool = False) -> None:
    """A portable installation is stripped, and takes nothing from the build environment."""
    built, env = bazel.build("//:product", flags=bazel_flags), environment("build")
    private = prefix / "lib/rankwatch"
    place(built / "collectives/nccl/librankwatch.so", prefix / "lib", edits=FOR_ANY_LIBC)
    place(built / "collectives/host/libnccl.so.2", private / "host")
    (private / "host/libnccl.so").unlink(missing_ok=True)
    (private / "host/libnccl.so").symlink_to("libnccl.so.2")

    deps = "$ORIGIN/../lib/rankwatch/deps"
    programs = {
        built / "tools/cli/rankwatch": (prefix / "bin", deps),
        built / "trainer/rankwatch-train": (prefix / "bin", f"$ORIGIN/../lib/rankwatch/host:{deps}:$ORIGIN/../lib"),
        built / "tools/cli/rankwatch-coordinator": (private, "$ORIGIN/deps"),
        built / "watchdog/doctor/rankwatch-probe": (private, "$ORIGIN/deps"),
        env / "bin/py-spy": (private, "$ORIGIN/deps"),
    }
    libraries = _libraries_from(env, list(programs))
    for source, (folder, rpath) in {**programs, **dict.fromkeys(libraries, (private / "deps", "$ORIGIN"))}.items():
        place(source, folder, rpath, strip=portable)
    # Here the user's NCCL and cuBLAS should win. Those beside the installation are the last resort.
    fallback = f"$ORIGIN/deps:$ORIGIN/..:{PIP_CUDA if portable else env / 'lib'}"
    place(built / "trainer/rankwatch-train-cuda", private, fallback, force_rpath=False, strip=portable)

    _place_sources(prefix)
    place(built / "collectives/python/native/_native.abi3.so", private / "python/rankwatch/_hook", strip=portable)
    write_notices(env, [*libraries, env / "bin/py-spy"], private)


def _place_sources(prefix: Path) -> None:
    headers = prefix / "include/rankwatch"
    headers.mkdir(parents=True, exist_ok=True)
    for header in public_headers():
        shutil.copyfile(header, headers / header.name)
    copy_python(PACKAGE, prefix / "lib/rankwatch/python/rankwatch")
    copy_python(PACKAGE.with_name("boot"), prefix / "lib/rankwatch/python-boot")
    fill_in("rankwatch.pc", prefix / "lib/pkgconfig")
    for name in ("rankwatch-config.cmake", "rankwatch-config-version.cmake"):
        fill_in(name, prefix / "lib/cmake/rankwatch")


def public_headers() -> list[Path]:
    """Those that are included as "rankwatch/NAME.h"."""
    return [ROOT / "collectives/recorder/rankwatch.h", *(ROOT / "collectives/communicator").glob("*.h")]


def copy_python(source: Path, target: Path) -> None:
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))


def fill_in(name: str, folder: Path) -> None:
    """Copies a file of tools/package, with the version put in."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text((ROOT / "tools/package" / name).read_text().replace("@VERSION@", VERSION))


def _libraries_from(env: Path, programs: list[Path]) -> set[Path]:
    listing = subprocess.run(["ldd", *programs], env={"PATH": "/usr/bin:/bin"}, stdout=subprocess.PIPE, check=True)
    found = {Path(path) for path in re.findall(r"=> (/.*) \(0x", listing.stdout.decode())}
    names = {path.name for path in found if env in path.parents and not path.name.startswith(NOT_BUNDLED)}
    return {env / "lib" / name for name in names - {"librankwatch.so"}}


def place(
    source: Path,
    folder: Path,
    rpath: str = "",
    force_rpath: bool = True,
    strip: bool = False,
    edits: Sequence[str] = (),
) -> None:
    """Copies an ELF file and renames it into place, so that a job running from the prefix is unharmed.

    A forced RPATH outranks LD_LIBRARY_PATH, which on a cluster often has another NCCL or Protobuf.
    """
    tools = environment("build") / "bin"
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / f".{source.name}.partial"
    shutil.copyfile(source, partial)
    partial.chmod(0o755)
    if strip:
        subprocess.run([tools / f"{bazel.TRIPLE}-strip", "--strip-unneeded", partial], check=True)
    edit = [*(["--force-rpath"] if force_rpath else []), "--set-rpath", rpath] if rpath else ["--remove-rpath"]
    subprocess.run([tools / "patchelf", *edit, partial], check=True)
    if edits:
        subprocess.run([tools / "patchelf", *edits, partial], check=True)
    partial.replace(folder / source.name)
