"""Hangs in C programs on the host transport, in which no two calls disagree."""

import itertools
import platform
import signal
import socket

import pytest

from tests.harness import ROOT, line_of

SCRIPT = ROOT / "tests/programs/scripted.c"
COLLECTIVES = ["all_reduce", "reduce", "reduce_scatter", "broadcast", "all_gather", "all_to_all", "gather", "scatter"]
SOON = ["--stall-after=0.5s"]
TIMEOUT = [*SOON, "--timeout=1s"]


@pytest.mark.parametrize(("first", "second"), list(itertools.pairwise([*COLLECTIVES, COLLECTIVES[0]])))
def test_each_collective_swapped_or_skipped(shell, program, first, second):
    """The analysis has a test of every pair."""
    usual = f"{first} {second}"
    assert shell.watch(program("scripted"), usual, usual, usual).healthy() == 2
    for odd in (f"{second} {first}", second):
        shell.watch(program("scripted"), usual, odd, usual).error("OP_MISMATCH", [1])


def test_last_collective_skipped(shell, program):
    """All at once, since a rank that has gone is waited for for some seconds."""
    jobs = {}
    for name, rank in itertools.product(COLLECTIVES, (0, 1)):
        calls = ["all_reduce" if each == rank else f"all_reduce {name}" for each in range(3)]
        jobs[name, rank] = shell.start("rankwatch", "run", f"--out={name}{rank}", "--", program("scripted"), *calls)
    for (name, rank), job in jobs.items():
        result = job.finish()
        result.out = shell.folder / f"{name}{rank}"
        result.error("RANK_EXITED", [rank])
        assert f"#2 {name} " in result.text


def test_cycle_across_communicators_blames_the_rank_that_left_its_order(shell, program):
    turn = "all_reduce switch all_reduce switch "
    result = shell.watch(program("scripted"), "split " + turn * 3, "split " + turn * 2 + "switch " + turn)
    result.error("DEADLOCK", [1])
    assert line_of(SCRIPT, '"all_reduce"') in result.text


def test_cycle_of_receives_blames_all_and_not_those_that_hang_off_it(shell, program):
    calls = [f"recv:1:7:0:{peer}" for peer in (2, 0, 1, 0)]
    live = shell.watch(program("scripted"), *calls)
    live.error("DEADLOCK", [0, 1, 2])
    assert shell.run("rankwatch", "analyze", "out").stdout.splitlines()[:6] == live.text.splitlines()[:6]


def test_cycle_that_a_thread_could_break_is_a_stall_until_that_thread_ends(shell, program):
    job = shell.start_watching(program("scripted"), "thread recv:1:7:0:1", "recv:1:7:0:0", RELEASE="go")
    job.wait_for("[STALL]")
    assert "IdleThread" in job.output() or "SleepUntilReleased" in job.output()
    job.release().error("DEADLOCK", [0, 1])


@pytest.mark.parametrize(
    ("word", "activity", "function"),
    [
        ("wait", "sleeping", "SleepUntilReleased"),
        ("compute", "computing", "ComputeUntilReleased"),
        ("read", "doing I/O", "ReadForEver"),
        ("in_kernel", "in uninterruptible sleep", "SleepInTheKernel"),
        (f"signal:{signal.SIGSTOP:d}", "stopped", "Call"),
    ],
)
def test_absent_rank_is_shown_with_its_stack_and_no_ptrace(shell, program, word, activity, function):
    command = ["rankwatch", "run", "--out=out", *TIMEOUT, "--", program("scripted"), "all_reduce", word, "all_reduce"]
    # LeakSanitizer needs ptrace.
    result = shell.run(program("no_ptrace"), *command, RELEASE="never", LSAN_OPTIONS="detect_leaks=0")
    result.error("STALL", [1])
    assert f" in {function}" in result.text.partition(f"rank 1, {activity}")[2], result.text
    assert shell.processes() == []


def test_stack_of_code_built_with_frame_pointers_reaches_main(shell, program):
    result = shell.watch(program("scripted", "-O0"), "all_reduce", "read", flags=TIMEOUT)
    frames = [frame["function"] for frame in result.error("STALL", [1])["stacks"][0]["thread"]["native"]]
    assert frames[frames.index("ReadForEver") :][:3] == ["ReadForEver", "Call", "main"]


def test_far_end_of_a_chain_is_blamed(shell, program):
    calls = ["recv:1:7:0:1", "recv:1:7:0:2", "recv:1:7:0:3", "wait"]
    shell.watch(program("scripted"), *calls, flags=TIMEOUT, RELEASE="never").error("STALL", [3])


@pytest.mark.parametrize("word", ["wait", "compute"])
def test_slow_rank_is_one_warning_and_is_not_disturbed(shell, program, word):
    job = shell.start_watching(program("scripted"), f"{word} all_reduce", "all_reduce", flags=SOON, RELEASE="go")
    job.wait_for("[STALL]")
    result = job.release()
    assert result.warning("STALL", [0])["resolved"]
    assert (len(result.findings), result.stderr.count("[STALL]"), result.stderr.count("resolved: ")) == (1, 1, 1)


def test_rank_that_never_joins(shell, program):
    result = shell.watch(program("scripted"), "all_reduce", "late", "all_reduce", flags=TIMEOUT, RELEASE="never")
    assert "to join" in result.error("STALL", [1])["summary"]
    assert "SleepUntilReleased" in result.text


def test_rank_that_does_not_split(shell, program):
    shell.watch(program("scripted"), "split", "wait", flags=TIMEOUT, RELEASE="never").error("STALL", [1])


@pytest.mark.parametrize(("word", "how"), [("exit:3", "exited with status 3"), ("signal:11", "killed by SIGSEGV")])
def test_rank_that_is_gone_stops_the_peers_that_wait_for_it(shell, program, word, how):
    result = shell.watch(program("scripted"), "all_reduce all_reduce", f"all_reduce {word}")
    assert how in result.error("RANK_EXITED", [1])["summary"]
    assert result.report["stopped"]
    assert how in shell.run("rankwatch", "analyze", "out").stdout


@pytest.mark.skipif([int(n) for n in platform.release().split(".")[:2]] < [6, 16], reason="the kernel keeps no status")
def test_signal_of_a_rank_that_was_collected_before_the_agent_saw_it(shell, program):
    job = shell.start_watching("sh", "-c", 'kill -STOP $PPID; "$0" signal:9; kill -CONT $PPID', program("scripted"))
    assert "killed by SIGKILL" in job.finish().error("RANK_EXITED", [])["summary"]


def test_job_in_which_nothing_moves(shell, program):
    job = shell.start_watching(program("scripted"), *["all_reduce wait all_reduce"] * 3, flags=SOON, RELEASE="go")
    job.wait_for("[NO_PROGRESS]")
    finding = job.release().warning("NO_PROGRESS", [])
    assert (finding["resolved"], [stack["ranks"] for stack in finding["stacks"]]) == (True, [[0, 1, 2]])


def test_ras_is_asked_at_a_stop_if_it_is_the_jobs_own(shell, program):
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        port = stranger.getsockname()[1]
        options = {"flags": TIMEOUT, "RELEASE": "never", "NCCL_RAS_ADDR": f"localhost:{port}"}
        assert shell.watch(program("scripted"), "all_reduce", "wait", **options).report["ras"] == []
        stranger.setblocking(False)
        with pytest.raises(BlockingIOError):
            stranger.accept()
    assert "asked for status" in shell.watch(program("scripted"), f"ras:{port} all_reduce", "wait", **options).text


def test_ras_is_asked_when_its_listener_is_a_rank_of_another_agent(shell, program):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    job = {"RANK": 0, "WORLD_SIZE": 2, "MASTER_PORT": port, "RELEASE": "never", "NCCL_RAS_ADDR": f"localhost:{port}"}
    peer = shell.start(program("scripted"), f"ras:{port} say wait", **job)
    peer.wait_for("got here")
    watched = ["rankwatch", "run", "--out=out", "--job=own", *TIMEOUT, "--", program("scripted"), "all_reduce", "wait"]
    assert "asked for status" in shell.run(*watched, **job).text
    assert shell.run(*watched, **{**job, "MASTER_PORT": 1}).report["ras"] == []


def test_first_rank_with_nan_is_named_and_repeats_are_counted(shell, program):
    result = shell.watch(program("scripted"), "all_reduce many:3", "all_reduce nan many:3")
    assert result.warning("NON_FINITE", [1])["occurrences"] == "3"
    assert result.stderr.count("\nwarning: ") == 1
