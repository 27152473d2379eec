"""Installs the environments of tools/env into the user's cache folder."""

from __future__ import annotations

import fcntl
import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Callable

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rankwatch"
RATTLER = "py-rattler==0.22.0"


def environment(name: str) -> Path:
    """Returns the prefix of tools/env/NAME.txt, installing it on first use."""

    def install(prefix: Path, specs: list[str]) -> None:
        script = Path(__file__).with_name("conda_install.py")
        env = {**os.environ, "PYTHONPATH": str(_rattler())}
        subprocess.run([sys.executable, script, prefix, CACHE / "packages", *specs], env=env, check=True)

    return _cached(name, install)


def pypi_environment(name: str = "pypi") -> Path:
    """Returns a virtual environment with the packages of tools/env/NAME.txt."""
    python = environment("build") / "bin/python"

    def install(prefix: Path, specs: list[str]) -> None:
        subprocess.run([python, "-m", "venv", prefix], check=True)
        subprocess.run([prefix / "bin/python", "-m", "pip", "install", "--quiet", "--no-cache-dir", *specs], check=True)

    return _cached(name, install)


def pypi_packages() -> Path:
    return next(pypi_environment().glob("lib/python*/site-packages"))


def _cached(name: str, install: Callable[[Path, list[str]], None]) -> Path:
    """The prefix is named by its packages, so clones share it and a changed pin gets a new one."""
    lines = (ROOT / "tools" / "env" / f"{name}.txt").read_text().splitlines()
    specs = [line.strip() for line in lines if line.strip() and not line.startswith("#")]
    digest = hashlib.sha256("\n".join(sorted(specs)).encode()).hexdigest()[:10]
    prefix = CACHE / "envs" / f"{name}-{digest}"
    complete = prefix / ".complete"
    if complete.exists():
        return prefix
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            print(f"dev: installing the {name} environment in {prefix}", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            install(prefix, specs)
            complete.touch()
    return prefix


def _rattler() -> Path:
    """Returns a folder that holds py-rattler, the conda project's installer library."""
    site = CACHE / RATTLER.replace("==", "-")
    if not site.exists():
        partial = site.with_name(site.name + ".partial")
        shutil.rmtree(partial, ignore_errors=True)
        subprocess.run(
            [_python_with_pip(), "-m", "pip", "install", "--quiet", "--target", partial, RATTLER],
            env={**os.environ, "PIP_ROOT_USER_ACTION": "ignore"},
            check=True,
        )
        partial.rename(site)
    return site


def _python_with_pip() -> Path:
    if importlib.util.find_spec("pip"):
        return Path(sys.executable)
    if not importlib.util.find_spec("ensurepip"):
        sys.exit("dev: this Python has neither pip nor ensurepip; on Debian or Ubuntu, install python3-venv")
    subprocess.run([sys.executable, "-m", "venv", CACHE / "pip"], check=True)
    return CACHE / "pip" / "bin" / "python"
