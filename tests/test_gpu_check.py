"""The GPU check's archive, in its CPU mode and with PyPI's PyTorch."""

import tarfile

import pytest

from tools.dev import archives
from tools.dev.environments import pypi_environment
from tools.gpu_check.checks import CHECKS


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    made = archives.gpu_bundle(folder)
    assert made.stat().st_size < 50e6
    with tarfile.open(made) as archive:
        archive.extractall(folder, filter="tar")
    return [pypi_environment() / "bin/python", folder / archives.BUNDLE / "check", "--cpu", "--out=out"]


def outcomes(shell):
    return [tuple(line.split()[:2]) for line in (shell.folder / "out/log").read_text().splitlines()]


# One at a time, since this machine is also busy with other tests.
@pytest.mark.parametrize("name", CHECKS)
def test_check_passes_or_needs_a_gpu(shell, check, name):
    result = shell.run(*check, "--only", name, PATH="/usr/bin:/bin")
    expected = "SKIP" if name in ("endless-kernel", "graph-capture") else "PASS"
    assert (outcomes(shell), result.status) == ([(expected, name)], 0), result.stdout


def test_goes_on_past_a_failure(shell, check):
    result = shell.run(*check, "--only", "demo", "kernels", RANKWATCH_STOP_ON="nonsense")
    assert (outcomes(shell), result.status) == ([("FAIL", "demo"), ("PASS", "kernels")], 1)
