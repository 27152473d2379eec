"""The wheel, in clean virtual environments with none of the build's tools on PATH."""

import os
import shutil
import signal
import subprocess
import sys
import zipfile

import pytest

from tests.harness import PREFIX, ROOT, STOPPED, line_of, wait_until
from tools.dev import archives
from tools.dev.bazel import TRIPLE, include_folders
from tools.dev.environments import CACHE, environment, pypi_packages
from tools.dev.install import VERSION
from tools.dev.manylinux import require_manylinux

EXAMPLE = ROOT / "examples/c"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return archives.wheel(tmp_path_factory.mktemp("dist"))


def make_venv(python, folder, *requirements):
    subprocess.run([python, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "--quiet", "--no-cache-dir", *requirements], check=True)
    return folder


@pytest.fixture(scope="module")
def venv(wheel, tmp_path_factory):
    """It sees PyPI's PyTorch, which is too large to install again."""
    folder = make_venv(sys.executable, tmp_path_factory.mktemp("venv"), "--no-index", wheel)
    [packages] = folder.glob("lib/python*/site-packages")
    (packages / "torch.pth").write_text(f"{pypi_packages()}\n")
    (packages / "nvidia").symlink_to(pypi_packages() / "nvidia")
    return folder


def enter(shell, venv):
    shell.env = {name: shell.env[name] for name in ("TEST_FOLDER", "TMPDIR", "XDG_CONFIG_HOME")}
    shell.env.update(PATH=f"{venv / 'bin'}:/usr/bin:/bin", HOME=str(shell.folder), GLOO_SOCKET_IFNAME="lo")
    return shell


@pytest.fixture
def user(shell, venv):
    return enter(shell, venv)


def test_is_small_needs_nothing_and_carries_its_notices(wheel):
    assert wheel.stat().st_size < 40e6
    with zipfile.ZipFile(wheel) as archive:
        info = f"rankwatch-{VERSION}.dist-info"
        assert b"Requires-Dist" not in archive.read(f"{info}/METADATA")
        assert b"Apache License" in archive.read(f"{info}/LICENSE")
        notice = archive.read(f"{info}/NOTICE").decode()
        names = archive.namelist()
    for package in ("libgrpc", "elfutils", "py-spy", "eigen", "cuda-cudart-static_linux-64"):
        assert f"\n{package} " in notice
        assert any(f"/licenses/{package}/" in name for name in names)


def test_programs_load_nothing_from_the_build_environment(user, venv):
    prefix = user.run("rankwatch", "--prefix").stdout.strip()
    programs = ["bin/rankwatch", "bin/rankwatch-train", "lib/rankwatch/py-spy"]
    programs += [f"lib/rankwatch/rankwatch-{name}" for name in ("coordinator", "probe", "train-cuda")]
    listing = user.run("ldd", *(f"{prefix}/{name}" for name in programs)).stdout
    assert "not found" not in listing
    assert str(CACHE) not in listing
    assert f"libcublas.so.13 => {venv}" in listing


def test_file_that_needs_a_library_from_outside_is_refused(tmp_path):
    shutil.copy(PREFIX / "bin/rankwatch", tmp_path)
    with pytest.raises(RuntimeError, match=r"rankwatch needs .*libgrpc"):
        require_manylinux(tmp_path)


def test_versions_agree(user):
    assert user.run("rankwatch", "--version").stdout == f"rankwatch {VERSION}\n"
    assert user.run("rankwatch-train", "--version").stdout == f"rankwatch-train {VERSION}\n"
    assert user.run("python", "-c", "import rankwatch; print(rankwatch.__version__)").stdout == f"{VERSION}\n"


def test_demo(user):
    result = user.run("rankwatch", "demo")
    assert result.status == 0, result.stderr
    assert "missing the keys loss_bbox and loss_mask" in result.stderr


def test_job_inherits_nothing_from_the_python_that_starts_the_command(user):
    result = user.watch("sh", "-c", 'grep SigIgn /proc/self/status; echo "$LC_CTYPE"')
    _, ignored, *locale = result.stdout.split()
    assert not int(ignored, 16) & (1 << signal.SIGPIPE - 1 | 1 << signal.SIGXFSZ - 1)
    assert locale == []


def test_pytorch_from_pypi(user):
    torchrun = ["python", "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    bug = user.watch(*torchrun, ROOT / "examples/missing_loss_keys.py")
    assert bug.status == STOPPED, bug.stderr
    assert bug.findings[0]["missing_keys"] == ["loss_bbox", "loss_mask"]
    assert user.watch(*torchrun, ROOT / "examples/missing_loss_keys_fixed.py").healthy() > 0


def test_init_finds_its_agent_and_library(user):
    code = """
import os, rankwatch, torch, torch.distributed as dist
rankwatch.init(out="out")
dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store", rank=0, world_size=1)
dist.all_reduce(torch.ones(1))
rankwatch.step()
"""
    job = user.start("python", "-c", code)
    assert job.finish().status == 0, job.output()
    wait_until(lambda: not user.processes(), "the agent to end")
    assert job.finish().healthy() == 1


@pytest.mark.parametrize("how", ["cmake", "pkg-config"])
def test_c_example_builds_against_the_installed_files(user, how):
    prefix = user.run("rankwatch", "--prefix").stdout.strip()
    if how == "cmake":
        line = f"cmake -S {EXAMPLE} -B . -DCMAKE_BUILD_TYPE=Debug -DCMAKE_PREFIX_PATH={prefix} && cmake --build ."
    else:
        line = f"""host=$(pkg-config --variable=hostdir rankwatch) && $CC -g {EXAMPLE}/missing_key.c -o missing_key \
            $(pkg-config --cflags --libs rankwatch) -L$host -Wl,-rpath,$host -lnccl"""
    (user.folder / "headers").mkdir()
    shutil.copy(environment("build") / "include/nccl.h", user.folder / "headers")
    built = user.run(
        *["sh", "-c", line],
        PATH=f"{environment('package') / 'bin'}:{environment('build') / 'bin'}:/usr/bin:/bin",
        CC=f"{TRIPLE}-gcc",
        CPATH=f"{user.folder / 'headers'}:{include_folders()[-1]}",
        PKG_CONFIG_PATH=f"{prefix}/lib/pkgconfig",
    )
    assert built.status == 0, built.stdout + built.stderr
    result = user.watch("./missing_key")
    assert result.error("KEY_MISMATCH", [1])["missing_keys"] == ["loss_bbox"]
    assert line_of(EXAMPLE / "missing_key.c", "ncclAllReduce") in result.text


def test_pip_builds_the_same_from_git_in_the_oldest_python(shell, wheel, tmp_path):
    source = tmp_path / "source"
    listing = subprocess.check_output(["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], cwd=ROOT)
    for name in filter(lambda name: (ROOT / name).is_file(), os.fsdecode(listing).split("\0")):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, source / name)
    commit = "git init -q && git add . && git -c user.name=test -c user.email=test@example.org commit -qm test"
    subprocess.run(commit, shell=True, cwd=source, check=True)

    venv = make_venv(environment("torch-1.13") / "bin/python", tmp_path / "venv", f"git+file://{source}")
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            if name.startswith("rankwatch/") and not name.endswith("/"):
                assert (venv / "lib/python3.8/site-packages" / name).read_bytes() == archive.read(name), name
    assert enter(shell, venv).watch("rankwatch-train", "--ranks=2", "--steps=20", "--device=cpu").healthy() > 0
