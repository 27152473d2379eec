"""`rankwatch doctor` on made-up machines, with a stand-in for the driver and the host transport for NCCL."""

import json
import os
import random
import shutil
import socket
import sys

import pytest

from tests.harness import PREFIX, wait_until
from tests.made_up_machine import MadeUpMachine, pci_config
from tools.dev.environments import pypi_environment, pypi_packages

HOST = PREFIX / "lib/rankwatch/host"
NAMES = "driver pytorch cuda nccl gpus peer-access all-reduce iommu acs shared-memory network settings stacks"
TORCH = """
from types import SimpleNamespace as Space
__version__ = {version!r}
version = Space(cuda={cuda!r})
distributed = Space(is_available=lambda: True, is_nccl_available=lambda: True)
cuda = Space(nccl=Space(version=lambda: {nccl!r}))
import ctypes
ctypes.CDLL("{host}/libnccl.so.2")
"""


@pytest.fixture
def machine(shell):
    return MadeUpMachine(shell.folder / "root")


@pytest.fixture
def install_torch(shell):
    def install(version="2.9.0", cuda="13.0", nccl=(2, 29, 3)):
        (shell.folder / "torch.py").write_text(TORCH.format(version=version, cuda=cuda, nccl=nccl, host=HOST))

    install()
    return install


@pytest.fixture
def doctor(shell, program, machine, install_torch):
    """Returns the checks by name and outcome, each as its summary and fix."""
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        shutil.copy(program("fake_gpus", "-shared", "-fPIC"), shell.folder / name)
    shell.env = {name: value for name, value in shell.env.items() if not name.startswith("NCCL_")}
    shell.env.update(LD_LIBRARY_PATH=f"{shell.folder}:{HOST}", HOME="/home/user")
    shell.env.update(RANKWATCH_PYTHON=sys.executable, PYTHONDONTWRITEBYTECODE="1")

    def run(*flags, **env):
        others = shell.processes()
        result = shell.run("rankwatch", "doctor", "--root=root", "--json", *flags, **env)
        checks = {}
        for check in json.loads(result.stdout)["checks"]:
            assert check["fix"] or check["outcome"] in ("OK", "NOT_CHECKED")
            key = check["name"], check["outcome"]
            checks[key] = checks.get(key, "") + f"{check['summary']} | {check['fix']}\n"
        assert (result.status, result.stderr) == (any(outcome == "ERROR" for _, outcome in checks), "")
        wait_until(lambda: shell.processes() == others, "the doctor's children to end")
        return checks

    return run


def test_healthy_machine(doctor, coordinator):
    checks = doctor(coordinator.flag, GPUS=5)
    assert list(checks) == [(name, "OK") for name in [*NAMES.split(), "coordinator"]]
    assert "driver 580.65.06 runs CUDA up to 13.0" in checks["driver", "OK"]
    assert "5 visible: Card A, Card B, Card C" in checks["gpus", "OK"]
    assert "right on 10 pairs" in checks["all-reduce", "OK"]
    assert f"NCCL 2.29.3, in {HOST}/libnccl.so.2" in checks["nccl", "OK"]


@pytest.mark.parametrize(
    ("fault", "words"),
    [("HANGS", "no answer in 6s"), ("CORRUPTS", "the sum was wrong"), ("CRASHES", "a process died of signal 6")],
)
def test_pairs_with_a_bad_gpu_are_named(doctor, fault, words):
    checks = doctor("--deadline=6s", GPUS=3, **{fault: 2})
    assert f"between GPUs 0-2, 1-2: {words}" in checks["all-reduce", "ERROR"]
    assert "right on 1 pair " in checks["all-reduce", "OK"]


def test_gpu_that_a_job_is_using_is_left_alone(doctor):
    checks = doctor(GPUS=4, BUSY=1)
    assert "right on 3 pairs" in checks["all-reduce", "OK"]
    assert "left alone: 1 |" in checks["all-reduce", "NOT_CHECKED"]
    assert ("all-reduce", "ERROR") not in checks


@pytest.mark.parametrize(
    ("env", "name", "outcome", "words"),
    [
        ({"INIT": 802}, "driver", "ERROR", "nvidia-fabricmanager"),
        ({"INIT": 999}, "driver", "ERROR", "cuInit gave 999"),
        ({"INIT": -1, "RANKWATCH_DEADLINE": 1}, "driver", "ERROR", "no answer in 1s"),
        ({"INIT": 100, "CUDA_VISIBLE_DEVICES": "9"}, "gpus", "WARNING", "of 2 on the PCI bus"),
        ({"GPUS": 1}, "gpus", "OK", "1 of 2 visible"),
        ({"GPUS": 1}, "all-reduce", "NOT_CHECKED", "not two GPUs"),
        ({"GPUS": 3, "NO_PEER": 1}, "peer-access", "WARNING", "slow: 0-1, 1-2 |"),
        ({"DRIVER_CUDA": 12080}, "cuda", "ERROR", "built for CUDA 13.0, and the driver runs only 12.8"),
        ({"RANKWATCH_PYTHON": "no-such-python"}, "pytorch", "NOT_CHECKED", "no-such-python is not found"),
        ({"NCCL_SOCKET_IFNAME": "lo"}, "network", "WARNING", "NCCL uses lo,"),
        ({"NCCL_SOCKET_IFNAME": "^eth"}, "network", "WARNING", "this one has eth0"),
        ({"NCCL_SOCKET_IFNAME": "=eth"}, "network", "ERROR", "matches no interface"),
        ({"NCCL_SOCKET_IFNAME": "ib,eth"}, "network", "OK", "NCCL uses eth0 |"),
        ({"NCCL_IB_TIMEOUT": "0"}, "settings", "WARNING", "for ever"),
        ({"NCCL_IB_TIMEOUT": "22", "NCCL_P2P_DISABLE": "0", "NCCL_PROTO": "^LL128"}, "settings", "OK", ""),
        ({"NCCL_PROTO": "ll128"}, "settings", "WARNING", "corrupt"),
    ],
)
def test_driver_and_variables(doctor, env, name, outcome, words):
    assert words in doctor(**env)[name, outcome]


def test_versions_of_pytorch(doctor, install_torch, shell):
    install_torch("1.9.1", "13.2", (2, 99, 1))
    checks = doctor()
    assert "1.9.1 is older" in checks["pytorch", "WARNING"]
    assert "13.2" in checks["cuda", "OK"]
    assert "built for NCCL 2.99.1 and loads NCCL 2.29.3" in checks["nccl", "WARNING"]
    install_torch(cuda=None)
    assert "without CUDA" in doctor()["cuda", "WARNING"]
    (shell.folder / "torch.py").write_text("raise ImportError('undefined symbol: ncclCommShrink')")
    assert "undefined symbol" in doctor()["pytorch", "ERROR"]
    (shell.folder / "torch.py").unlink()
    assert "has no PyTorch" in doctor()["pytorch", "NOT_CHECKED"]


def test_real_pytorch_and_nccl_on_this_machine(shell):
    result = shell.run("rankwatch", "doctor", f"--python={pypi_environment() / 'bin/python'}")
    rows = {line[13:28].strip(): line for line in result.stdout.splitlines()}
    assert set(NAMES.split()) <= set(rows)
    assert rows["pytorch"].startswith("ok") and "PyTorch 2.16.0" in rows["pytorch"]
    assert rows["nccl"].startswith("ok") and str(pypi_packages() / "nvidia/nccl") in rows["nccl"]


@pytest.mark.parametrize(("kind", "outcome"), [("DMA-FQ", "WARNING"), ("identity", "OK"), ("", "NOT_CHECKED")])
def test_iommu(doctor, machine, kind, outcome):
    machine.write(f"{machine.gpu(1)}/iommu_group/type", kind + "\n")
    assert ("at 0000:04:00.0," in doctor(GPUS=1)["iommu", outcome]) == (outcome == "WARNING")


@pytest.mark.parametrize(
    ("config", "outcome", "words"),
    [
        (pci_config(0x1D), "WARNING", "setpci -s 0000:02:01.0"),
        (pci_config(0x01), "OK", ""),
        (pci_config(0x1D)[:64], "NOT_CHECKED", "only root"),
        (bytes(256) + b"\x01\x00\x01\x10" + bytes(3836), "OK", ""),
    ],
    ids=["redirects", "only-validates", "unprivileged", "loop"],
)
def test_acs(doctor, machine, config, outcome, words):
    machine.write(f"{machine.port(1)}/config", config)
    assert words in doctor(GPUS=1)["acs", outcome]


def test_small_shared_memory(doctor, machine):
    mounts = ["tmpfs /dev/shm tmpfs rw,size=9000000k 0 0\n", "shm /dev/shm tmpfs rw,size=65536k,inode64 0 0\n"]
    machine.write("proc/mounts", "".join(mounts))
    assert "64 MB free of 64" in doctor(GPUS=1)["shared-memory", "WARNING"]
    machine.write("proc/mounts", "".join(reversed(mounts)))
    assert ("shared-memory", "OK") in doctor(GPUS=1)


def test_choice_of_interface(doctor, machine):
    machine.add_interface("docker0", 2)
    machine.add_interface("br-down", 3, state="down")
    machine.add_interface("cni0", 5, address=False)
    assert "NCCL uses eth0 |" in doctor(GPUS=1)["network", "OK"]
    machine.add_interface("veth12", 6, address=False)
    machine.write("proc/net/if_inet6", "fe800000000000000000000000000001 06 40 20 80   veth12\n")
    assert "NCCL uses veth12," in doctor(GPUS=1)["network", "WARNING"]
    assert ("network", "OK") in doctor(GPUS=1, NCCL_SOCKET_FAMILY="AF_INET")
    machine.add_interface("ib0", 7)
    assert "NCCL uses ib0 |" in doctor(GPUS=1)["network", "OK"]
    for name in ("ib0", "eth0", "veth12"):
        machine.write(f"sys/class/net/{name}/operstate", "down\n")
    assert "NCCL uses docker0," in doctor(GPUS=1)["network", "WARNING"]


def test_with_rdma_only_the_first_interface_counts_and_memory_must_be_lockable(doctor, machine):
    machine.add_interface("cali12", 6)
    machine.write("proc/self/limits", "Max locked memory         65536                unlimited            bytes\n")
    machine.write("sys/class/infiniband/mlx5_0/ports/1/state", "1: DOWN\n")
    assert "NCCL uses cali12," in doctor(GPUS=1)["network", "WARNING"]
    machine.write("sys/class/infiniband/mlx5_0/ports/1/state", "4: ACTIVE\n")
    checks = doctor(GPUS=1)
    assert "NCCL uses eth0 |" in checks["network", "OK"]
    assert "only 64 kB" in checks["locked-memory", "WARNING"]
    assert ("network", "WARNING") in doctor(GPUS=1, NCCL_IB_DISABLE=1)
    machine.write("proc/self/limits", "Max locked memory         unlimited            unlimited            bytes\n")
    assert ("locked-memory", "OK") in doctor(GPUS=1)


def test_settings_in_files_yield_to_variables(doctor, machine, shell):
    machine.write("etc/nccl.conf", "# NCCL_ALGO=Tree\r\nNCCL_P2P_DISABLE=1\r\nNCCL_IB_TIMEOUT=0\r\nNCCL_IB_DISABLE=1")
    machine.write("home/user/.nccl.conf", "NCCL_IB_DISABLE=0\nNCCL_HOSTID=\x1b[2J\n")
    lines = doctor(GPUS=1, NCCL_P2P_DISABLE=0)["settings", "WARNING"].splitlines()
    assert [line.split()[0] for line in lines] == ["NCCL_HOSTID=\\x1b[2J", "NCCL_IB_TIMEOUT=0"]
    os.mkfifo(shell.folder / "pipe")
    assert "NCCL_IB_DISABLE=1" in doctor(GPUS=1, NCCL_CONF_FILE="pipe")["settings", "WARNING"]


@pytest.mark.parametrize(
    ("scope", "root", "outcome"), [(0, 0, "OK"), (1, 0, "WARNING"), (2, 1, "OK"), (3, 1, "WARNING")]
)
def test_right_to_read_stacks(doctor, machine, scope, root, outcome):
    machine.write("proc/sys/kernel/yama/ptrace_scope", f"{scope}\n")
    machine.write("proc/self/status", f"CapEff:\t{root << 19:016x}\n")
    assert ("stacks", outcome) in doctor(GPUS=1)


def test_coordinator_that_is_absent_or_wants_a_token(shell):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        absent = shell.run("rankwatch", "doctor", "--python=true", f"--coordinator=127.0.0.1:{closed.getsockname()[1]}")
    assert "does not answer" in absent.stdout
    daemon = shell.start_daemon(RANKWATCH_TOKEN="secret")
    refused = shell.run("rankwatch", "doctor", "--python=true", daemon.flag)
    assert (refused.status, "--token-file" in refused.stdout) == (1, True)


def test_any_content_of_the_files_gives_every_check(doctor, machine):
    files = {path: path.read_bytes() for path in sorted(machine.root.rglob("*")) if path.is_file()}
    for seed in range(20):
        chance = random.Random(seed)
        for path, content in files.items():
            damaged = bytearray(content)
            for _ in range(chance.choice([0, 0, 1, len(content)])):
                damaged[chance.randrange(len(content))] = chance.randrange(256)
            path.write_bytes(damaged[: chance.choice([None, None, chance.randrange(len(content))])])
        assert {name for name, _ in doctor("--python=no-python", GPUS=1)} == {*NAMES.split(), "coordinator"}


@pytest.mark.parametrize("flag", ["--root=nowhere", "--deadline=soon", "--coordinator=host"])
def test_wrong_flag(shell, flag):
    assert flag.partition("=")[0] in shell.run("rankwatch", "doctor", flag).refusal()


def test_stall_reports_the_settings_of_the_ranks_and_so_does_its_trace(shell, program):
    command = ["env", "NCCL_IB_TIMEOUT=0", program("scripted"), "all_reduce", "wait"]
    result = shell.watch(*command, flags=["--stall-after=0.5s", "--timeout=1s"], RELEASE="never")
    [failed] = [each for each in result.error("STALL", [1])["failed_checks"] if "IB_TIMEOUT" in each["check"]["fix"]]
    assert 1 in failed["ranks"]
    sentence = "NCCL_IB_TIMEOUT=0 waits for ever on a lost InfiniBand packet."
    assert sentence in result.stderr
    assert sentence in (result.out / "report.html").read_text()
    assert sentence in shell.run("rankwatch", "analyze", "out").stdout
