"""The gate that holds a stream, and stragglers by the GPU's clock."""

import signal

import pytest

from tests.harness import ROOT, wait_until

JOB = ROOT / "tests/jobs/gpu_steps.py"


def test_stream_is_held_for_a_late_peer_and_the_host_is_not(shell, each_gpu_python):
    job = shell.start_watching(each_gpu_python, JOB, "late_peer", HOSTS_RUN_AHEAD=1)
    job.wait_for("rank 0 has queued its update, and its stream is idle: False")
    assert "has updated" not in job.output()
    result = job.release()
    assert (result.healthy(), result.stdout.count("has updated")) == (3, 2)


def test_host_is_held_where_the_driver_cannot_hold_a_stream(shell, gpu_python):
    options = {"HOSTS_RUN_AHEAD": 1, "SIMULATED_GPU_NO_STREAM_WAITS": 1}
    job = shell.start_watching(gpu_python, JOB, "late_peer", flags=["--stall-after=0.5s"], **options)
    job.wait_for("rank 0 has made the call")
    job.wait_for("[NO_PROGRESS]")
    assert "has queued" not in job.output()
    assert job.release().stdout.count("has updated") == 2


def test_gate_gives_way_to_a_peer_that_only_the_gate_waits_for(shell, gpu_python):
    job = shell.start_watching(gpu_python, JOB, "late_peer", HOSTS_RUN_AHEAD=1)
    job.wait_for("rank 0 has updated")
    result = job.release()
    assert (result.status, result.findings) == (0, [])
    assert "stopped waiting for the check" in result.text


def weights(output):
    return sorted(line for line in output.splitlines() if line.startswith("weights"))


@pytest.mark.parametrize("fate", ["killed", "frozen"])
def test_agent_lost_while_streams_are_held(shell, gpu_python, fate):
    job = shell.start_watching(gpu_python, JOB, "interrupted")
    job.wait_for("ready", 2)
    job.process.send_signal(signal.SIGSTOP)
    (shell.folder / "go").touch()
    job.wait_for("at the gate", 2)
    if fate == "killed":
        job.process.kill()
    wait_until(lambda: len(weights(job.output())) == 2, "the ranks to finish")
    assert weights(job.output()) == weights(shell.run(gpu_python, JOB, "interrupted").stdout)
    if fate == "frozen":
        job.process.send_signal(signal.SIGCONT)
        assert "stopped waiting for the check" in job.finish().text


def test_host_that_runs_ahead_of_a_mismatch_keeps_the_last_checkpoint(shell, gpu_python):
    result = shell.watch(gpu_python, JOB, "saves_after_a_mismatch", HOSTS_RUN_AHEAD=1)
    result.error("KEY_MISMATCH", [1])
    assert "last updated at step 2." in result.text
    code = "import torch; print(*(torch.load(f'saved{rank}.pt')['step'] for rank in (0, 1)))"
    assert shell.run(gpu_python, "-c", code).stdout == "2 2\n"


def test_step_in_a_graph_is_left_alone(shell, each_gpu_python):
    result = shell.watch(each_gpu_python, JOB, "whole_step_in_a_graph", HOSTS_RUN_AHEAD=1)
    assert (result.status, result.findings) == (0, []), result.stderr


@pytest.mark.parametrize("loop", [{}, {"READS_LOSS": 1}], ids=["ahead", "in step"])
@pytest.mark.parametrize(("part", "words"), [("gpu", "compute on GPU 1 of"), ("host", "compute on the host")])
def test_slow_gpu_is_told_from_slow_host(shell, gpu_python, part, words, loop):
    result = shell.watch(gpu_python, JOB, "slow", HOSTS_RUN_AHEAD=1, SLOW=part, **loop)
    assert words in result.warning("STRAGGLER", [1])["summary"]


def test_time_in_a_wait_for_the_gpu_is_not_compute_without_events(shell, gpu_python):
    options = {"HOSTS_RUN_AHEAD": 1, "SLOW": "host", "READS_LOSS": 1}
    shell.watch(gpu_python, JOB, "slow", flags=["--gpu-events=off"], **options).warning("STRAGGLER", [1])
