"""Each fault gets its own cause, rank and line, and the fix that is printed for it works."""

import ast

import pytest

from tests.harness import ROOT

PATHS, ARGUMENTS = ROOT / "tests/jobs/causes.py", ROOT / "tests/jobs/argument_causes.py"

# The culprits, and words that the report must have.
OF_PATHS = {
    "call_under_rank_test": ([0], "is under a test of the rank"),
    "arms_differ": ([0, 1], "if rank == 0: ... else:"),
    "ddp_forward_on_some_ranks": ([0], "model.module("),
    "collective_save": ([0], "save is itself a collective"),
    "call_in_signal_handler": ([1], "from on_notice, the handler of a signal"),
    "threads_share_group": ([0, 1], "from a thread that was started at"),
    "compiled_alone": ([1], "from torch.compile"),
    "backward_graph_cut": ([1], "from the backward pass of an autograd function"),
    "recomputation_differs": ([1], "from a checkpointed block"),
    "sharded_module_skipped": ([1], "FSDP experts.1"),
    "sharded_parameters_unused": ([1], "Rank 1 has no gradient for experts.1.weight and experts.1.bias."),
    "uneven_batches": ([1], "is in a loop that the other ranks are not in"),
    "left_loop_alone": ([1], "a test of the data can end"),
    "loop_count_differs": ([1], "is in a loop that the other ranks are not in"),
    "exception_on_one_rank": ([1], "is in the handler of an exception"),
    "clock_decides": ([1], "A retry may help."),
    "file_decides": ([1], "comes after a test of a file"),
    "random_number_decides": ([0, 1], "a test of a random number"),
    "one_rank_decides": ([1], "a value that depends on the rank"),
    "data_decides": ([1], "is under a test of the data"),
    "exception_skips_calls": ([1], "a block that an exception can cut short"),
    "call_while_others_wait": ([0, 1], "if rank != 0:"),
    "reduction_skipped": ([1], "rank 1 skips a call that rank 0 makes"),
    "empty_batch": ([1], "boxes has shape [0, 4]"),
    "skipped_backward": ([1], "no backward pass"),
    "unused_parameters": ([1], "    if number != idle:"),
    "unused_parameters_with_checkpoints": ([1], "rankwatch.zero_loss(module)"),
    "async_save_shares_group": ([0, 1], "from a thread that was started at"),
}
OF_ARGUMENTS = {
    "tensor_parallel_batches_differ": ([1], "DTensor"),
    "size_differs": ([1], "passes 3 elements"),
    "type_differs": ([1], "passes i64"),
    "key_order": ([1], "in another order"),
    "missing_keys": ([1], "rank 1 is missing the key box"),
    "reduction_differs": ([0, 1], "max"),
    "root_differs": ([0, 1], "as the root"),
    "splits_differ": ([0, 1], "expects"),
    "receive_differs": ([0, 1], "expects 2"),
    "layout_differs": ([0, 1], "channels-last"),
    "registration_order": ([0, 1], "in another order"),
    "members_differ": ([0, 1], "lists"),
    "new_group_order": ([0, 1], "DEADLOCK"),
    "send_receive_order": ([0, 1], "DEADLOCK"),
    "communicator_order": ([1], "DEADLOCK"),
    "early_exit": ([1], "still had calls to make"),
}
EXPECTED = {**OF_PATHS, **OF_ARGUMENTS}
# Their paths differ on a GPU, where the backward pass has threads of its own, or where they lead to other calls.
ON_NCCL = ["ddp_forward_on_some_ranks", "backward_graph_cut", "recomputation_differs", "sharded_parameters_unused"]


def marked_lines(job, name):
    text = job.read_text()
    [function] = [each for each in ast.parse(text).body if getattr(each, "name", "") == name]
    numbered = list(enumerate(text.splitlines(), 1))[function.lineno : function.end_lineno]
    return [f"{job.name}:{number}" for number, line in numbered if line.endswith("# here")]


def check(shell, python, cause):
    job = PATHS if cause in OF_PATHS else ARGUMENTS
    result = shell.watch(python, job, cause)
    finding = result.report["findings"][0]
    culprits, words = EXPECTED[cause]
    assert (finding["severity"], finding["cause"], finding["culprits"]) == ("ERROR", cause, culprits), result.text
    for each in (words, *marked_lines(job, cause)):
        assert each in result.text
    assert f"rankwatch: error: {finding['summary']} [{finding['kind']}]" in result.stderr.splitlines()[-4:]


@pytest.mark.parametrize("cause", EXPECTED)
def test_cause(shell, python, cause):
    check(shell, python, cause)


@pytest.mark.parametrize("cause", ON_NCCL)
def test_cause_on_nccl(shell, gpu_python, cause):
    check(shell, gpu_python, cause)


@pytest.mark.parametrize("job", [PATHS, ARGUMENTS], ids=lambda job: job.stem)
def test_every_fix_works(shell, each_backend, job):
    assert shell.watch(each_backend, job, "all_fixed").healthy() > 50


def test_cycle_through_a_signals_handler_blames_the_rank_that_had_the_signal(shell, python):
    result = shell.watch(python, ARGUMENTS, "handler_in_a_cycle")
    assert result.error("DEADLOCK", [1])["cause"] == "call_in_signal_handler"
    assert "the handler of a signal" in result.text


def test_keys_that_may_differ_are_only_a_warning(shell, python):
    assert shell.watch(python, ARGUMENTS, "keys_may_differ").warning("KEY_MISMATCH", [1])["cause"] == "keys_may_differ"


def test_reduction_in_ddps_backward_pass_is_compared(shell, each_backend):
    shell.watch(each_backend, ARGUMENTS, "reduction_differs_in_backward").error("REDUCE_OP_MISMATCH", [0, 1])


def test_bucket_sent_inside_a_checkpoint_has_the_line_of_the_backward_pass(shell, each_backend):
    result = shell.watch(each_backend, PATHS, "unused_parameters_with_checkpoints")
    finding = result.error("OP_MISMATCH", [1])
    assert (finding["cause"], "The module is called" in result.text) == ("unused_parameters_with_checkpoints", False)
    sites = (side["calls"][-1]["site"] for side in finding["sides"])
    assert {f"{PATHS.name}:{site['line']}" for site in sites} == {*marked_lines(PATHS, finding["cause"])}


def test_checkpoints_decide_the_fix_also_where_gradients_are_only_zeroed(shell, python):
    result = shell.watch(python, PATHS, "unused_parameters_with_checkpoints", KEEP_GRADIENTS=1)
    assert result.error("OP_MISMATCH", [1])["cause"] == "unused_parameters_with_checkpoints"
