"""Other people's training code under the hook, and the examples."""

import re

import pytest

from tests.harness import PREFIX, ROOT, line_of
from tools.dev.environments import environment

JOB = ROOT / "tests/jobs/frameworks.py"
TRAINERS = ROOT / "tests/jobs/trainers.py"


def python_with(framework):
    return environment("torch-2.1" if framework == "mmengine" else "torch") / "bin/python"


def losses(result):
    return sorted(re.findall(r"loss on rank \d: [-+.\de]+", result.stdout))


@pytest.mark.parametrize("framework", ["lightning", "torchmetrics", "accelerate", "torchvision", "mmengine"])
def test_no_alarm_and_equal_losses(shell, framework):
    python = python_with(framework)
    alone = shell.run(python, JOB, framework)
    assert alone.status == 0, alone.stderr
    watched = shell.watch(python, JOB, framework)
    assert watched.healthy() > 5
    assert len(losses(alone)) >= 4
    assert losses(watched) == losses(alone)


@pytest.mark.parametrize("when", ["step", "epoch"])
def test_lightning_key_that_one_rank_logs(shell, python, when):
    result = shell.watch(python, JOB, "lightning", FAULT=when)
    assert result.status == 86
    finding = result.report["findings"][0]
    assert (finding["kind"], finding["missing_keys"]) == ("KEY_MISMATCH", ["hard_examples"]), result.text
    assert 1 in finding["culprits"]
    assert "self.log(" in finding["advice"]
    assert line_of(JOB, 'log("hard_examples"' if when == "step" else "trainer.fit(") in result.text


def test_fix_for_a_lightning_key_works(shell, python):
    assert shell.watch(python, JOB, "lightning", FAULT="fixed").healthy() > 5


@pytest.mark.parametrize(("fault", "kind"), [("logged", "KEY_MISMATCH"), ("unused", "OP_MISMATCH")])
def test_mmengine_head_that_returns_fewer_losses(shell, fault, kind):
    result = shell.watch(python_with("mmengine"), JOB, "mmengine", FAULT=fault)
    assert "zero_loss" in result.error(kind, [1])["advice"]
    for words in ("loss_bbox", "gt_instances.bboxes has shape [0, 4]", "train/5.jpg"):
        assert words in result.text


def test_example_with_the_bug_under_torchrun(shell, python):
    script = ROOT / "examples/missing_loss_keys.py"
    torchrun = [python, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    result = shell.watch(*torchrun, script, GLOO_SOCKET_IFNAME="lo")
    assert result.error("KEY_MISMATCH", [1])["missing_keys"] == ["loss_bbox", "loss_mask"]
    assert line_of(script, "dist.all_reduce(") in result.text

    fixed = ROOT / "examples/missing_loss_keys_fixed.py"
    watched = shell.watch(*torchrun, fixed, GLOO_SOCKET_IFNAME="lo")
    assert watched.healthy() > 0
    alone = shell.run(*torchrun, fixed, GLOO_SOCKET_IFNAME="lo", PYTHONPATH=PREFIX / "lib/rankwatch/python")
    assert "step 19" in alone.stdout
    assert watched.stdout == alone.stdout


def test_ranks_that_are_spawned(shell, python):
    (shell.folder / "spawn.py").write_text("""
import os, torch, torch.distributed as dist
def main(rank):
    dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    dist.all_reduce(torch.ones(1 + rank))
if __name__ == "__main__":
    torch.multiprocessing.spawn(main, nprocs=2)
""")
    shell.watch(python, "spawn.py", GLOO_SOCKET_IFNAME="lo").error("SIZE_MISMATCH", [0, 1])


# The cause, the culprits, and code on the line that the report must show.
TRAINER_FAULTS = {
    ("lightning", "save"): ("collective_save", [0], "self.trainer.save_checkpoint("),
    ("lightning", "log"): ("lightning_log_on_some_ranks", [0], 'self.log("rate"'),
    ("lightning", "stop"): ("trainer_flag_on_some_ranks", [1], "should_stop = True"),
    ("lightning", "skip"): ("unused_parameters", [1], "if has_sound:"),
    ("transformers", "save"): ("call_under_rank_test", [0], "# of Transformers"),
    ("transformers", "evaluate"): ("collective_evaluation", [0], "trainer.evaluate()  # alone"),
    ("transformers", "stop"): ("trainer_flag_on_some_ranks", [1], "should_training_stop = True"),
    ("transformers", "skip"): ("unused_parameters", [1], "if has_sound:"),
}


@pytest.mark.parametrize(("framework", "fault"), TRAINER_FAULTS)
def test_fault_in_a_trainer(shell, python, framework, fault):
    result = shell.watch(python, TRAINERS, framework, fault)
    cause, culprits, code = TRAINER_FAULTS[framework, fault]
    finding = result.report["findings"][0]
    assert (finding["severity"], finding["cause"], finding["culprits"]) == ("ERROR", cause, culprits), result.text
    assert line_of(TRAINERS, code) in result.text


@pytest.mark.parametrize("framework", ["lightning", "transformers"])
def test_fixes_for_a_trainer_work(shell, python, framework):
    assert shell.watch(python, TRAINERS, framework, "fixed").healthy() > 10
