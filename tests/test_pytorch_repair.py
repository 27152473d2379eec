"""`--repair`."""

import itertools
import random
import re
import runpy

import pytest

from tests.harness import PREFIX, ROOT, free_port, line_of, wait_until
from tools.dev.environments import environment

JOB = ROOT / "tests/jobs/repaired.py"
REPAIR = ["--repair"]


def repairs(result):
    """Checks that the job ended well with every call checked, and returns its warnings by cause."""
    assert (result.status, result.report["unchecked"]) == (0, []), result.stderr
    assert {each["kind"] for each in result.findings} == {"REPAIRED"}, result.text
    return {each["cause"]: each for each in result.findings}


@pytest.mark.parametrize("size", [2, 3, 8])
def test_random_keys_equal_zeros_by_hand(shell, python, size):
    result = shell.watch(python, JOB, "random_keys", size, flags=REPAIR, SEED=size)
    assert int(repairs(result)["repaired_keys"]["occurrences"]) > 20
    assert result.stderr.count("fix: to do without --repair") == 1


def test_random_keys_on_nccl(shell, each_gpu_python):
    assert "repaired_keys" in repairs(shell.watch(each_gpu_python, JOB, "random_keys", 3, flags=REPAIR))


def test_keys_and_heads_on_the_pytorch_of_mmdetection(shell):
    """Its store's `compare_set` crashes on a value of one character."""
    python = environment("torch-2.1") / "bin/python"
    assert "repaired_keys" in repairs(shell.watch(python, JOB, "random_keys", flags=REPAIR, JOB_PORT=free_port()))
    assert "repaired_gradients" in repairs(shell.watch(python, JOB, "unused_heads", flags=REPAIR))


def test_hook_allocates_nothing_without_the_gil(shell):
    """Python's checks show what crashes PyTorch 2.2 and 2.3 on Python 3.12."""
    python = environment("torch-2.1") / "bin/python"
    assert shell.watch(python, ROOT / "tests/jobs/rescued.py", "replicas", PYTHONMALLOC="debug").healthy() > 5


def test_unused_heads_equal_zero_loss(shell, each_backend):
    result = shell.watch(each_backend, JOB, "unused_heads", flags=REPAIR)
    finding = repairs(result)["repaired_gradients"]
    assert (finding["culprits"], finding["step"]) == ([1], "0")
    assert finding["unused_parameters"] == ["box.0.weight", "box.0.bias"]
    assert "boxes has shape [0, 4]" in result.text and line_of(JOB, "                loss.backward()") in result.text


def test_readme_example_trains_to_the_end(shell, python):
    torchrun = [python, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    result = shell.watch(*torchrun, ROOT / "examples/missing_loss_keys.py", flags=REPAIR, GLOO_SOCKET_IFNAME="lo")
    assert "step 19" in result.stdout
    quoted = re.search(r"```\n(warning: .*?)```", (ROOT / "docs/repair.md").read_text(), re.DOTALL)[1]
    assert [line for line in quoted.splitlines() if line.strip() not in result.text and "process" not in line] == []
    assert "added zeros for the missing keys" in shell.run("rankwatch", "analyze", "out").stdout


def test_late_peer_is_repaired_whichever_rank_lacks_the_key(shell, python):
    assert repairs(shell.watch(python, JOB, "late_peer", flags=REPAIR))["repaired_keys"]["occurrences"] == "2"


def test_long_wait_does_not_delete_its_own_exchange(shell, python):
    assert shell.watch(python, JOB, "long_wait", flags=REPAIR, JOB_PORT=free_port()).healthy() == 4


def test_agent_that_dies_in_a_repair_changes_nothing(shell, python):
    job = shell.start_watching(python, JOB, "without_agent", flags=REPAIR)
    job.wait_for("ready")
    job.process.kill()
    (shell.folder / "go").touch()
    wait_until(lambda: job.output().count("step 3") == 2, "the ranks to finish")
    for step in (1, 3):
        assert f"rank 0 step {step} [2.0, 1.0, 2.0]" in job.output()
        assert f"rank 1 step {step} [2.0, 2.0]" in job.output()


@pytest.mark.parametrize("fault", ["other_order", "maximum", "unnamed_dictionary"])
def test_what_zeros_cannot_mend_stops_the_job_and_does_not_mention_the_flag(shell, python, fault):
    for flags in (REPAIR, []):
        result = shell.watch(python, JOB, fault, flags=flags)
        assert [(each["kind"], each["severity"]) for each in result.findings] == [("KEY_MISMATCH", "ERROR")]
        assert "--repair" not in result.text


def test_correct_job_is_unchanged_by_either_flag(shell, each_backend):
    def results(run):
        assert run.status == 0, run.stderr
        return sorted(line for line in run.stdout.splitlines() if line.startswith("result"))

    alone = shell.run(each_backend, JOB, "correct", PYTHONPATH=PREFIX / "lib/rankwatch/python")
    watched = shell.watch(each_backend, JOB, "correct", flags=[*REPAIR, "--rescue=saved"])
    assert results(watched) == results(alone) != []
    assert "REPAIRED" not in watched.text and watched.report["unchecked"] == []
    assert list((shell.folder / "saved").iterdir()) == []


def test_store_does_not_grow(shell, python):
    result = shell.watch(python, JOB, "store_stays_small", flags=REPAIR, JOB_PORT=free_port())
    assert max(map(int, re.findall(r"at most (\d+) keys", result.stdout))) < 256 * 2 * 12


def test_one_order_exists_just_when_some_permutation_fits():
    key_order = runpy.run_path(str(ROOT / "collectives/python/rankwatch/_hook/key_order.py"))
    draw = random.Random(1)
    found = set()
    for _ in range(500):
        lists = [draw.sample("abcde", draw.randint(1, 4)) for _ in range(draw.randint(1, 3))]
        keys = sorted(set().union(*lists))
        fitting = [
            list(order)
            for order in itertools.permutations(keys)
            if all(sorted(each, key=order.index) == each for each in lists)
        ]
        assert key_order["one_order"](lists) == min(fitting, default=[])
        found.add(bool(fitting))
    assert found == {True, False}
