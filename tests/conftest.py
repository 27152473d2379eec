import functools
import os
import subprocess

import pytest

from tests.harness import PREFIX, ROOT, Shell
from tools.dev.bazel import TRIPLE, include_folders
from tools.dev.environments import environment, pypi_environment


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
def python():
    """With conda-forge's newest PyTorch, and the frameworks."""
    return environment("torch") / "bin/python"


@pytest.fixture(params=["pypi", "torch-2.4"])
def dispatcher_python(request):
    """Both ends of the releases that the hook sees in full."""
    return (pypi_environment() if request.param == "pypi" else environment(request.param)) / "bin/python"


@pytest.fixture(params=["torch", "torch-2.4", "torch-1.13"])
def any_python(request):
    return environment(request.param) / "bin/python"
