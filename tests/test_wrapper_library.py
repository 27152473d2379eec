"""What librankwatch.so links, exports and does on each call."""

import subprocess
import sys

import pytest

from tests.harness import PREFIX, ROOT
from tools.dev.bazel import TRIPLE
from tools.dev.environments import environment, pypi_packages

WRAPPER = PREFIX / "lib/librankwatch.so"
HOST = PREFIX / "lib/rankwatch/host/libnccl.so.2"
NCCL = {
    "host": lambda: HOST,
    "conda": lambda: environment("build") / "lib/libnccl.so.2",
    "pypi": lambda: pypi_packages() / "nvidia/nccl/lib/libnccl.so.2",
}


def tool(name, *arguments):
    return subprocess.check_output([environment("build") / "bin" / name, *arguments], text=True)


def symbols(library, prefix=""):
    names = {line.split()[-1] for line in tool(f"{TRIPLE}-nm", "-D", "--defined-only", library).splitlines()}
    return {name for name in names if name.startswith(prefix)}


def test_needs_only_libc_and_exports_only_its_names():
    needed = tool("patchelf", "--print-needed", WRAPPER).split()
    assert set(needed) <= {"libc.so.6", "libdl.so.2", "libpthread.so.0"}
    wrapped = symbols(WRAPPER) - symbols(WRAPPER, "rankwatch_")
    assert "ncclAllReduce" in wrapped
    assert wrapped <= symbols(NCCL["pypi"](), "nccl")
    needs_gpus = {"ncclCommWindowRegister", "ncclDevCommCreate", "ncclCommSuspend", "ncclCommResume"}
    assert wrapped - symbols(HOST) == needs_gpus


def test_every_function_of_nccl_is_wrapped_or_listed_as_passed_through():
    lines = (ROOT / "collectives/nccl/passed_through.txt").read_text().splitlines()
    listed = {line for line in lines if line and not line.startswith("#")}
    real = symbols(NCCL["conda"](), "nccl") | symbols(NCCL["pypi"](), "nccl")
    assert real - symbols(WRAPPER) == listed


@pytest.mark.parametrize("which", NCCL)
def test_finds_an_nccl_that_was_loaded_privately(shell, which):
    code = f"""
import ctypes
nccl = ctypes.CDLL({str(NCCL[which]())!r}, ctypes.RTLD_LOCAL)
print(ctypes.CDLL(None).ncclGroupStart(), nccl.ncclGroupEnd(), nccl.ncclGroupEnd())
"""
    # The second end has no start, which is ncclInvalidUsage.
    assert shell.watch(sys.executable, "-c", code).stdout == "0 0 5\n"


def test_a_call_takes_no_lock_allocation_or_system_call(shell, program, tmp_path):
    idle, source = tmp_path / "idle.so", tmp_path / "idle.c"
    source.write_text("int ncclAllReduce(void) { return 0; }")
    tool(f"{TRIPLE}-gcc", "-shared", "-fPIC", source, "-o", idle)
    steady = program("steady", "-rdynamic")
    assert shell.watch(steady, LD_PRELOAD=idle).healthy() == 10_001
    assert shell.watch(steady).status != 0, "the host transport allocates, and that should be noticed"
