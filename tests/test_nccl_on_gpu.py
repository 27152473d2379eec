"""C programs on the simulated GPU."""

import pytest

TIMEOUT = ["--stall-after=0.5s", "--timeout=1s"]


@pytest.fixture
def watch(shell, gpu_program):
    def run(*ranks, flags=(), **env):
        return shell.watch(gpu_program("scripted"), *ranks, flags=flags, RELEASE="never", **env)

    return run


def test_call_that_never_finishes(watch):
    result = watch(*["all_reduce break_transport all_gather all_reduce wait"] * 2, flags=TIMEOUT)
    advice = result.error("STUCK_COLLECTIVE", [])["advice"]
    assert "#2 all_gather" in result.text
    assert all(word in advice for word in ("P2P", "ACS", "IOMMU", "/dev/shm", "IFNAME"))


def test_rank_whose_gpu_has_not_reached_the_call_is_the_culprit(watch):
    result = watch("all_reduce sync", "endless_kernel all_reduce sync", "all_reduce sync", flags=TIMEOUT)
    assert "for the GPU of rank 1" in result.error("STALL", [1])["summary"]


@pytest.mark.parametrize("wait", ["sync", ""])
def test_cycle_through_a_wait_for_the_stream_or_through_the_stream_itself(watch, wait):
    turn = f"all_reduce {wait} switch all_reduce {wait} switch "
    watch("split " + turn * 3, "split " + turn * 2 + "switch " + turn).error("DEADLOCK", [1])


@pytest.mark.parametrize("flags", [[], ["--gpu-events=off"]])
def test_rank_that_waits_to_destroy_its_communicator_keeps_its_culprit(watch, flags):
    watch("all_reduce all_reduce", "all_reduce wait", flags=[*TIMEOUT, *flags]).error("STALL", [1])


@pytest.mark.parametrize("meeting", ["split", "window"])
def test_meeting_against_a_collective(watch, meeting):
    assert watch(*[f"{meeting} all_reduce sync"] * 2).healthy() == 1
    finding = watch(f"{meeting} all_reduce", f"all_reduce sync {meeting}").error("DEADLOCK", [0, 1])
    assert (finding["cause"] == "split_order") == (meeting == "split")


def test_update_after_a_mismatch_never_runs(watch):
    result = watch(*(f"all_reduce update sync all_reduce all_reduce:1:7:{op} update sync" for op in (0, 0, 2)))
    result.error("REDUCE_OP_MISMATCH", [2])
    assert result.stdout.count("updated") == 3


def test_nothing_of_the_wrappers_goes_into_a_graph(watch):
    calls = "stream all_reduce update capture all_reduce update captured replay replay sync"
    result = watch(calls, calls)
    assert (result.status, result.findings) == (0, []), result.stderr
    assert (result.stdout.count("nodes: 2\n"), result.stdout.count("updated")) == (2, 6)


def test_more_launches_than_a_lane_holds(watch):
    assert watch(*["many:3000 update sync"] * 2).healthy() == 3000


def test_events_can_be_turned_off(watch):
    assert "events on device 0: 2" in watch("all_reduce events:0").stdout
    assert "events on device 0: 0" in watch("all_reduce events:0", flags=["--gpu-events=off"]).stdout


def test_no_event_goes_on_the_default_stream_of_another_device(watch):
    assert "events on device 1: 0" in watch("all_reduce device:1 all_reduce events:1").stdout


def test_two_ranks_on_one_gpu(watch):
    assert watch("all_reduce", "all_reduce", ONE_GPU=1).warning("WRONG_DEVICE", [0, 1])["cause"] == "shared_gpu"
    assert watch("all_reduce", "all_reduce").healthy() == 1
