"""The README's commands and report, the manual's links, and each --help."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.harness import ROOT, STOPPED, free_port
from tools.dev import bazel
from tools.dev.environments import pypi_environment

README = (ROOT / "README.md").read_text()
DEV_COMMANDS = ["example", "demo", "test", "lint", "bench", "sanitize", "fuzz", "install", "wheel", "gpu-bundle"]


def readme_commands():
    prose = re.sub(r"```.*?```", "", README, flags=re.DOTALL)
    return [shlex.split(line, comments=True) for line in re.findall(r"^    (\S.*)", prose, re.MULTILINE)]


def without_what_varies(text):
    """A path keeps as many of the folders above the checkout as fit, so it may not start with a slash."""
    return re.sub(r"process \d+ on \S+|\S*/(?=examples/)", "", text)


def test_readme_commands_work_in_order_and_give_its_report(shell):
    example, test, install, *commands = readme_commands()
    assert f"\n{shlex.join(test)} " in (ROOT / ".ci/run").read_text()
    report = without_what_varies(re.search(r"```\n(error: .*?)```", README, re.DOTALL)[1])
    shown = subprocess.run(
        [ROOT / example[0], *example[1:]], cwd=shell.folder, capture_output=True, text=True, check=False
    )
    assert shown.returncode == STOPPED and report in without_what_varies(shown.stderr), shown.stderr
    shutil.rmtree(shell.folder / "rankwatch-out")

    venv = shell.folder / "venv"
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    built = bazel.program("tools/cli", "rankwatch")
    subprocess.run(install, cwd=ROOT, env={**os.environ, "PATH": f"{venv / 'bin'}:{os.environ['PATH']}"}, check=True)
    assert os.path.exists(built), "the checkout's own build is left alone"
    shell.env.update(PATH=f"{venv / 'bin'}:{pypi_environment() / 'bin'}:/usr/bin:/bin", GLOO_SOCKET_IFNAME="lo")
    (shell.folder / "examples").symlink_to(ROOT / "examples")

    results = {words[1]: shell.run(*words, PET_MASTER_PORT=free_port()) for words in commands}
    doctor = results.pop("doctor")
    assert doctor.status in (0, 1) and "shared-memory" in doctor.stdout, doctor.stderr
    assert {name: result.status for name, result in results.items()} == {"demo": 0, "run": STOPPED, "analyze": STOPPED}
    assert report in without_what_varies(results["run"].stderr)
    told_only_by_a_stop = "  The weights were last updated at step 11.\n"
    assert report.replace(told_only_by_a_stop, "") in without_what_varies(results["analyze"].stdout)
    assert "loss_bbox" in (shell.folder / "report/report.html").read_text()


def test_readme_example_and_its_fix_on_nccl(shell, each_gpu_python):
    def watch(name):
        with_values = "import runpy, simulated_gpu_values, sys; runpy.run_path(sys.argv[1])"
        torchrun = [each_gpu_python, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
        command = [*torchrun, each_gpu_python, "-c", with_values, ROOT / "examples" / name]
        return shell.watch(*command, PET_MASTER_PORT=free_port(), PYTHONPATH=ROOT / "examples")

    result = watch("missing_loss_keys.py")
    assert result.error("KEY_MISMATCH", [1])["culprit_locations"][0]["gpu"] == 1
    first_line, *lines = re.search(r"```\n(error: .*?)```", README, re.DOTALL)[1].splitlines()
    assert [line for line in [first_line, *lines[9:13], *lines[15:]] if line not in result.text] == []
    assert watch("missing_loss_keys_fixed.py").healthy() > 20


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_page_is_listed_and_its_links_lead_somewhere(page):
    assert page.parent == ROOT or f"](docs/{page.name})" in README
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], name


@pytest.mark.parametrize(
    "command",
    [
        *(
            f"rankwatch {name}"
            for name in ("", "run", "attach", "coordinator", "status", "inspect", "analyze", "doctor", "demo")
        ),
        "rankwatch-train",
        *(f"./dev {name}" for name in ("", *DEV_COMMANDS)),
    ],
)
def test_help_has_an_example(shell, command):
    (shell.folder / "dev").symlink_to(ROOT / "dev")
    result = shell.run(*command.split(), "--help")
    assert result.status == 0, result.stderr
    assert command.strip() in " ".join(result.stdout.partition("Example:")[2].split())
