"""What pip calls to build the wheel from a checkout."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path


class UnsupportedOperation(Exception):
    pass


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: object = None) -> str:
    # With these, pip hides from the build every installed package, itself too.
    env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONNOUSERSITE")}
    # pip may delete the checkout next, or it may be a developer's. So this build has a server and outputs of its own.
    with tempfile.TemporaryDirectory(prefix="rankwatch-build-") as scratch:
        env["RANKWATCH_BAZEL_OUTPUT_BASE"] = str(Path(scratch, "bazel"))
        try:
            subprocess.run([sys.executable, "dev", "wheel", f"--out={wheel_directory}"], env=env, check=True)
        finally:
            subprocess.run([sys.executable, "dev", "bazel", "clean", "--expunge"], env=env, check=False)
    return max(Path(wheel_directory).glob("rankwatch-*.whl"), key=os.path.getmtime).name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    raise UnsupportedOperation("rankwatch has no source archive; build the wheel from a checkout")
