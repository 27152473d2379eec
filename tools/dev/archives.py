"""Makes what is carried to other machines: the wheel, and the GPU check."""

from __future__ import annotations

import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from tools.dev import bazel
from tools.dev.environments import ROOT, environment
from tools.dev.install import VERSION, fill_in, install, place
from tools.dev.manylinux import GLIBC, require_manylinux

BUNDLE = "rankwatch-gpu-check"


def wheel(out: Path) -> Path:
    tools = environment("package") / "bin"
    with tempfile.TemporaryDirectory(prefix="rankwatch-wheel-") as scratch:
        tree = Path(scratch, "tree")
        prefix = tree / "rankwatch/_files"
        install(prefix, portable=True)
        shutil.copytree(prefix / "lib/rankwatch/python/rankwatch", prefix.parent, dirs_exist_ok=True)
        # A wheel holds no links, and the linker takes a script as well.
        linker_name = prefix / "lib/rankwatch/host/libnccl.so"
        linker_name.unlink()
        linker_name.write_text("INPUT(libnccl.so.2)\n")

        info = tree / f"rankwatch-{VERSION}.dist-info"
        for name in ("METADATA", "WHEEL", "entry_points.txt"):
            fill_in(name, info)
        with (info / "METADATA").open("ab") as metadata:
            metadata.write(b"\n" + (ROOT / "README.md").read_bytes())
        for name in ("LICENSE", "NOTICE"):
            shutil.copyfile(prefix / "lib/rankwatch" / name, info / name)

        require_manylinux(prefix)
        out.mkdir(parents=True, exist_ok=True)
        subprocess.run([tools / "wheel", "pack", tree, "--dest-dir", out], stdout=subprocess.DEVNULL, check=True)
    return out / f"rankwatch-{VERSION}-cp38-abi3-manylinux_2_{GLIBC}_x86_64.whl"


def gpu_bundle(out: Path) -> Path:
    with tempfile.TemporaryDirectory(prefix="rankwatch-bundle-") as scratch:
        tree = Path(scratch)
        install(tree / "prefix", portable=True)
        for package, name in (("trainer", "kernel_check"), ("tools/bench", "nccl_job")):
            source, deps = Path(bazel.program(package, name)), "$ORIGIN/../prefix/lib/rankwatch/deps"
            place(source, tree / "bin", deps, strip=True)
        for folder in ("tools/bench", "tools/gpu_check"):
            (tree / folder).mkdir(parents=True)
            for script in (ROOT / folder).glob("*.py"):
                shutil.copy(script, tree / folder)
        # Without it, any installed package of this name would win.
        (tree / "tools/__init__.py").touch()
        (tree / "check").symlink_to("tools/gpu_check/check.py")
        tree.chmod(0o755)
        out.mkdir(parents=True, exist_ok=True)
        with tarfile.open(out / f"{BUNDLE}.tar.gz", "w:gz", compresslevel=6) as archive:
            archive.add(tree, BUNDLE)
    return out / f"{BUNDLE}.tar.gz"
