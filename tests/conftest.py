import functools
import os
import signal
import subprocess

import pytest

from tests.harness import PREFIX, ROOT, Shell
from tools.dev import simulated_gpu
from tools.dev.bazel import TRIPLE, include_folders
from tools.dev.environments import environment

# A run in the background or under nohup inherits these as ignored, and would pass that on to its jobs.
signal.signal(signal.SIGINT, signal.default_int_handler)
for number in (signal.SIGQUIT, signal.SIGHUP):
    signal.signal(number, signal.SIG_DFL)


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path)
    yield shell
    shell.close()


@pytest.fixture
def coordinator(shell):
    return shell.start_daemon()


@pytest.fixture(scope="session")
def program(tmp_path_factory):
    """Compiles tests/programs/NAME.c against the installed files."""
    folder = tmp_path_factory.mktemp("programs")
    host = PREFIX / "lib/rankwatch/host"

    @functools.lru_cache(maxsize=None)
    def build(name, *flags):
        built = folder / f"{name}{len(list(folder.iterdir()))}"
        command = [environment("build") / f"bin/{TRIPLE}-gcc", "-g", "-O1", ROOT / f"tests/programs/{name}.c"]
        command += [f"-I{path}" for path in [PREFIX / "include", *include_folders()]]
        command += [f"-L{host}", f"-L{PREFIX / 'lib'}", f"-Wl,-rpath,{host}:{PREFIX / 'lib'}"]
        command += os.environ.get("TEST_CFLAGS", "").split()
        subprocess.run([*command, *flags, "-lnccl", "-ldl", "-pthread", "-o", built], check=True)
        return built

    return build


@pytest.fixture
def gpu_program(program):
    """The same, with the simulated GPU in place of the host transport."""
    folder = simulated_gpu.library_folder()
    return lambda name: program(name, "-DON_GPU", folder / "libcuda.so.1", f"-Wl,-rpath,{folder}", "-lrankwatch")


@pytest.fixture
def analyze(shell):
    """Runs `rankwatch analyze` on a log with this content."""

    def run(content):
        (shell.folder / "job.out").write_bytes(content.encode() if isinstance(content, str) else content)
        return shell.run("rankwatch", "analyze", "job.out", "--out=out")

    return run


def python_named(name, shell):
    """An environment of tools/env, or a release of PyTorch on NCCL, which the shell's jobs then use."""
    on_nccl = {"nccl-2.16": "pypi", "nccl-2.13": "pypi-2.13"}
    if name in on_nccl:
        shell.env["JOB_BACKEND"] = "nccl"
        return simulated_gpu.python(on_nccl[name])
    return environment(name) / "bin/python"


def python_fixture(*names):
    return pytest.fixture(params=names)(lambda request, shell: python_named(request.param, shell))


@pytest.fixture
def python():
    """With conda-forge's newest PyTorch, and the frameworks."""
    return environment("torch") / "bin/python"


each_backend = python_fixture("torch", "nccl-2.16")
# Both ends of the releases in which a kernel can pass its call on, and of those before.
dispatcher_python = python_fixture("torch-2.4", "nccl-2.16")
old_python = python_fixture("torch-1.13", "torch-2.1")
any_python = python_fixture("torch", "torch-2.4", "torch-2.1", "torch-1.13", "nccl-2.16")
gpu_python = python_fixture("nccl-2.16")
# PyTorch's rewritten NCCL backend, and the one before it.
each_gpu_python = python_fixture("nccl-2.16", "nccl-2.13")
