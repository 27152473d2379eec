"""Waits on PyTorch's NCCL backends, where a call returns at once and hosts run ahead of their GPUs."""

import pytest

from tests.harness import PREFIX, ROOT, line_of, wait_until

JOB = ROOT / "tests/jobs/gpu_waits.py"
# Long enough for the ranks to start on a busy machine.
TIMEOUT = ["--stall-after=1s", "--timeout=8s"]
NO_EVENTS = "--gpu-events=off"


@pytest.fixture(autouse=True)
def hosts_run_ahead(shell):
    shell.env["HOSTS_RUN_AHEAD"] = "1"


@pytest.mark.parametrize("wait", ["copy", "stream", "event", "device", "free"])
def test_cycle_through_each_wait_for_the_gpu(shell, gpu_python, wait):
    shell.watch(gpu_python, JOB, "groups_in_another_order", WAIT=wait).error("DEADLOCK", [1])


@pytest.mark.parametrize("wait", ["item", "none"])
def test_cycle_through_an_item_or_through_streams_alone(shell, each_gpu_python, wait):
    result = shell.watch(each_gpu_python, JOB, "groups_in_another_order", WAIT=wait)
    result.error("DEADLOCK", [1])
    assert line_of(JOB, "# in a cycle") in result.text


def test_wait_for_another_stream_is_no_cycle(shell, each_gpu_python):
    assert shell.watch(each_gpu_python, JOB, "groups_in_another_order_on_streams_of_their_own").healthy() == 7


def test_ring_of_receives(shell, each_gpu_python):
    shell.watch(each_gpu_python, JOB, "ring_of_receives", 3).error("DEADLOCK", [0, 1, 2])


@pytest.mark.parametrize("call", ["long_batch", "coalesced", "split_group", "non_member", "destroy"])
def test_absent_rank_is_named_in_each_call(shell, each_gpu_python, call):
    result = shell.watch(each_gpu_python, JOB, "absent", flags=TIMEOUT, CALL=call, JOB_EAGER=1)
    result.error("STALL", [1])
    assert "in never_returns" in result.text


@pytest.mark.parametrize("call", ["batch", "mesh", "destroy"])
def test_each_call_against_a_barrier(shell, each_gpu_python, call):
    result = shell.watch(each_gpu_python, JOB, "against_a_barrier", CALL=call, JOB_EAGER=1)
    result.error("DEADLOCK", [0, 1])


def test_the_same_calls_by_every_rank(shell, each_gpu_python):
    assert shell.watch(each_gpu_python, JOB, "every_call", JOB_EAGER=1).healthy() == 47


def test_batch_pairs_with_single_calls_only_where_they_share_a_communicator(shell, each_gpu_python):
    result = shell.watch(each_gpu_python, JOB, "batched_against_unbatched")
    result.error("DEADLOCK", [0, 1]) if "2.13" in str(each_gpu_python) else result.healthy()


@pytest.mark.parametrize("call", ["all_reduce", "batch"])
def test_absent_rank_is_named_without_events(shell, gpu_python, call):
    shell.watch(gpu_python, JOB, "absent", flags=[*TIMEOUT, NO_EVENTS], CALL=call).error("STALL", [1])


def test_absent_rank_is_named_on_a_communicator_that_does_not_block(shell, each_gpu_python):
    options = {"CALL": "all_reduce", "TORCH_NCCL_USE_COMM_NONBLOCKING": 1}
    shell.watch(each_gpu_python, JOB, "absent", flags=TIMEOUT, **options).error("STALL", [1])


def test_absent_rank_is_named_from_inside_the_workers(shell, gpu_python):
    options = {"CALL": "all_reduce", "WATCH_FROM_INSIDE": 1, "PYTHONPATH": PREFIX / "lib/rankwatch/python"}
    result = shell.run(gpu_python, JOB, "absent", **options)
    wait_until(lambda: not shell.processes(), "the agents to end")
    assert (result.findings[0]["kind"], result.findings[0]["culprits"]) == ("STALL", [1]), result.text


@pytest.mark.parametrize("job", ["exits_early", "crashes"])
def test_rank_that_is_gone_is_named_without_events(shell, gpu_python, job):
    shell.watch(gpu_python, JOB, job, flags=[NO_EVENTS]).error("RANK_EXITED", [1])


@pytest.mark.parametrize("flags", [[], [NO_EVENTS]])
def test_rank_that_pytorchs_timeout_aborts_is_a_victim(shell, each_gpu_python, flags):
    result = shell.watch(each_gpu_python, JOB, "times_out", flags=flags, TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC=100)
    assert "rank 0 gave up" in result.error("STALL", [1])["summary"]


def test_rank_that_is_idle_in_an_all_to_all(shell, each_gpu_python):
    assert shell.watch(each_gpu_python, JOB, "idle_in_an_all_to_all").healthy() == 7


def test_counts_prove_nothing_after_a_capture(shell, each_gpu_python):
    result = shell.watch(each_gpu_python, JOB, "captured_apart")
    assert (result.status, [finding["severity"] for finding in result.findings]) == (0, ["WARNING"]), result.stderr
    assert "This proves nothing" in result.text


def test_check_for_nan_allocates_nothing_in_the_loop(shell, gpu_python):
    assert shell.watch(gpu_python, JOB, "small_sums").stdout.count("pinned allocations: 0\n") == 2
