"""The GPU check's archive, with PyPI's PyTorch: on the simulated GPU, or else in its CPU mode."""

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
    return [folder / archives.BUNDLE / "check", "--out=out"]


def outcomes(shell):
    return [tuple(line.split()[:2]) for line in (shell.folder / "out/log").read_text().splitlines()]


# These need kernels to run, which they do not on the simulated GPU, or only measure.
ON_CPU = ["versions", "kernels", "accuracy", "demo", "flipped-bit", "same-data"]
ON_CPU += ["nccl-call-ns", "torch-call-us", "ddp-step-us", "trainer-speed"]


# One at a time, since this machine is also busy with other tests.
@pytest.mark.parametrize("name", ON_CPU)
def test_check_passes_on_the_cpu(shell, check, name):
    result = shell.run(pypi_environment() / "bin/python", *check, "--cpu", "--only", name, PATH="/usr/bin:/bin")
    assert (outcomes(shell), result.status) == ([("PASS", name)], 0), result.stdout


@pytest.mark.parametrize("name", [name for name in CHECKS if name not in ON_CPU])
def test_check_passes_on_the_simulated_gpu(shell, gpu_python, check, name):
    result = shell.run(gpu_python, *check, "--only", name, PATH="/usr/bin:/bin")
    assert (outcomes(shell), result.status) == ([("PASS", name)], 0), result.stdout


def test_goes_on_past_a_failure_and_skips_what_needs_a_gpu(shell, check):
    only = ["--cpu", "--only", "demo", "kernels", "held-stream"]
    result = shell.run(pypi_environment() / "bin/python", *check, *only, RANKWATCH_STOP_ON="nonsense")
    assert (outcomes(shell), result.status) == ([("FAIL", "demo"), ("PASS", "kernels"), ("SKIP", "held-stream")], 1)
