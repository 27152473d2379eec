"""What pip calls to build the wheel from a checkout."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path


class UnsupportedOperation(Exception):
    pass


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: object = None) -> str:
    # With these, pip hides from the build every installed package, itself too.
    env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONNOUSERSITE")}
    try:
        subprocess.run([sys.executable, "dev", "wheel", f"--out={wheel_directory}"], env=env, check=True)
    finally:
        # The checkout is about to be deleted, and Bazel's server and outputs would stay.
        subprocess.run([sys.executable, "dev", "bazel", "clean", "--expunge"], env=env, check=False)
    return max(Path(wheel_directory).glob("rankwatch-*.whl"), key=os.path.getmtime).name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    raise UnsupportedOperation("rankwatch has no source archive; build the wheel from a checkout")
