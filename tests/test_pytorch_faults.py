"""Unchanged PyTorch jobs that have a fault."""

import pytest

from tests.harness import ROOT, line_of
from tools.dev.environments import pypi_environment

JOB = ROOT / "tests/jobs/faulty.py"


@pytest.mark.parametrize("job", ["missing_key", "missing_key_in_a_closure"])
def test_missing_key_is_named_with_its_cause_before_the_update(shell, any_python, job):
    result = shell.watch(any_python, JOB, job)
    finding = result.error("KEY_MISMATCH", [1])
    assert (finding["missing_keys"], finding["step"]) == (["loss_box"], "2")
    assert line_of(JOB, "# each") in result.text
    assert 'no ground truth: samples[0].targets["boxes"] has shape [0, 4].' in result.text
    assert "images/1-2.jpg" in result.text
    assert "rankwatch.reduce_dict(" in finding["advice"]
    assert result.stdout.count("updated 1") == 2
    assert "updated 2" not in result.stdout


@pytest.mark.parametrize("job", ["missing_key_on_another_thread", "missing_key_after_a_helpers_model"])
def test_steps_count_from_the_first_on_whichever_thread_trains(shell, each_backend, job):
    result = shell.watch(each_backend, JOB, job)
    assert result.error("KEY_MISMATCH", [1])["step"] == "2"
    assert "Every rank had all 3 keys in steps 0-1." in result.text


def test_head_without_gradients_is_named_before_the_update(shell, any_python):
    result = shell.watch(any_python, JOB, "unused_head")
    finding = result.error("OP_MISMATCH", [1])
    assert finding["summary"].startswith("rank 1 leaves gradients unsent")
    assert "no gradient reached boxes.weight and boxes.bias" in result.text
    assert "did not return loss_box" in result.text
    assert "zero_loss" in finding["advice"]
    assert "updated 2" not in result.stdout


@pytest.mark.parametrize(
    ("keys", "status", "severities"), [("on", 86, ["ERROR"]), ("warn", 0, ["WARNING"]), ("off", 0, [])]
)
def test_inference_can_be_turned_down(shell, each_backend, keys, status, severities):
    result = shell.watch(each_backend, JOB, "swapped_keys", 3, flags=[f"--keys={keys}"])
    assert (result.status, [finding["severity"] for finding in result.report["findings"]]) == (status, severities)


def test_explicit_keys_steps_and_notes(shell, each_backend):
    result = shell.watch(each_backend, JOB, "explicit_keys", flags=["--keys=off"])
    finding = result.error("KEY_MISMATCH", [1])
    assert (finding["missing_keys"], finding["step"]) == (["box"], "2")
    assert 'noted: "empty batch image=7.jpg"' in result.text
    assert "finished" not in result.stdout


def test_skipped_backward_is_traced_to_its_step(shell, each_backend):
    result = shell.watch(each_backend, JOB, "skipped_backward", 3)
    result.error("OP_MISMATCH", [1])
    assert "At step 3, rank 1 ran a forward pass with no backward pass" in result.text
    assert line_of(JOB, "loss.backward()") in result.text


def test_call_under_a_test_of_the_rank(shell, each_backend):
    result = shell.watch(each_backend, JOB, "under_a_test_of_the_rank", 3)
    result.error("OP_MISMATCH", [0])
    assert "under a test of the rank" in result.text
    assert f"{line_of(JOB, 'if is_main_process:')}:\n      if is_main_process:" in result.text


def test_rank_that_ends_is_not_blamed_for_a_call_under_a_test_of_the_rank(shell, each_backend):
    finding = shell.watch(each_backend, JOB, "last_call_on_one_rank").error("RANK_EXITED", [0])
    assert finding["cause"] == "call_under_rank_test"


def test_sender_that_leaves_is_the_cause_of_its_receivers_error(shell, python):
    result = shell.watch(python, JOB, "send_without_wait")
    assert result.error("RANK_EXITED", [0])["cause"] == "send_not_awaited"
    assert line_of(JOB, "# unawaited") in result.text
    assert shell.watch(python, JOB, "send_without_wait", FIXED=1).healthy() > 2


def test_op_check_holds_a_call_before_it_is_forwarded(shell, any_python):
    result = shell.watch(any_python, JOB, "wrong_reduction", 3, flags=["--check=op"])
    result.error("REDUCE_OP_MISMATCH", [1])
    assert "finished" not in result.stdout


@pytest.mark.parametrize(
    ("job", "ranks", "kind", "culprits", "summary"),
    [
        ("wrong_root_in_a_subgroup", 4, "ROOT_MISMATCH", [2], "rank 2 names rank 3 as the root"),
        ("wrong_members", 3, "GROUP_MISMATCH", [2], "rank 2 lists ranks 1-2 where ranks 0-1 list ranks 0-1"),
        ("wrong_splits", 2, "SIZE_MISMATCH", [0, 1], "rank 1 expects 10 elements from rank 0, which sends 5"),
        ("wrong_receive", 2, "DTYPE_MISMATCH", [0, 1], "rank 1 expects i64 where rank 0 sends f32"),
    ],
)
def test_other_mismatches(shell, any_python, job, ranks, kind, culprits, summary):
    assert summary in shell.watch(any_python, JOB, job, ranks).error(kind, culprits)["summary"]


def test_gather_into_one_tensor(shell):
    result = shell.watch(pypi_environment() / "bin/python", JOB, "uneven_gather_into_one_tensor", 3)
    result.error("SIZE_MISMATCH", [1])
    assert "gather f32[3]" in result.text
