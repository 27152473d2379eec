"""A stop loses nothing, and some jobs are not to be stopped."""

import json
import signal

import pytest

from tests.harness import ROOT, STOPPED, free_port, start_an_agent_per_rank, wait_until

JOB = ROOT / "tests/jobs/waiting.py"
SAVING = ["all_reduce:1", "all_reduce:2", "save"]


def test_checkpoint_is_finished_first(shell, program):
    job = shell.start_watching(program("scripted"), *SAVING, flags=["--grace=1h"], RELEASE="go")
    job.wait_for("model.tmp to be written")
    job.release().error("SIZE_MISMATCH", [0, 1])
    assert (shell.folder / "model").exists()


def test_checkpoint_that_outlasts_the_grace_is_named(shell, program):
    result = shell.watch(program("scripted"), *SAVING, flags=["--grace=0.2"], RELEASE="never")
    assert result.status == STOPPED
    assert "model.tmp was still being written" in result.stderr
    assert result.report["cut_off"] == [str(shell.folder / "model.tmp")]
    assert "model.tmp" in result.text


def test_checkpoint_of_several_files_is_finished_whole(shell, python):
    job = shell.start_watching(python, JOB, "mismatch_between_two_files", 3, RELEASE="go")
    job.wait_for("model.pt to be written")
    job.release().error("ROOT_MISMATCH", [1, 2])
    assert (shell.folder / "optimizer.pt").exists()


def beside_a_checkpoint(shell, python, coordinator, fault):
    """Returns the agents of three ranks, once the stop waits for rank 0's checkpoint."""
    shell.env.update(MASTER_ADDR="127.0.0.1", FAULT=fault)
    script = '"$@"; until [ -e leave ]; do sleep .05; done; exit 3'
    command = ["sh", "-c", script, "-", python, JOB, "fault_beside_a_checkpoint"]
    agents = start_an_agent_per_rank(shell, command, 3, [coordinator.flag, "--grace=1h"], free_port())
    agents[1].wait_for("for the ranks of other agents to finish saving")
    (shell.folder / "leave").touch()
    return agents


def test_ranks_of_other_agents_outlast_a_checkpoint(shell, gpu_python, coordinator):
    """NCCL may abort a rank whose peer has died."""
    agents = beside_a_checkpoint(shell, gpu_python, coordinator, "mismatch")
    assert {int(path.read_text()) for path in shell.folder.glob("pid?")} < set(shell.processes())
    assert [agent.release().status for agent in agents] == [STOPPED] * 3
    assert (shell.folder / "model").exists()


def test_agent_of_a_dead_rank_outlasts_the_checkpoints_of_other_agents(shell, gpu_python, coordinator):
    """Once it has ended, mpirun kills the rest."""
    agents = beside_a_checkpoint(shell, gpu_python, coordinator, "death")
    agents[2].wait_for("for other agents to stop their ranks")
    assert agents[2].process.poll() is None
    assert [agent.release().status for agent in agents] == [STOPPED, STOPPED, 3]
    assert (shell.folder / "model").exists()


def test_script_goes_on_and_what_it_starts_next_is_watched(shell, program):
    script = """trap 'echo trapped' EXIT
        "$0" 'all_reduce:1 wait' 'all_reduce:2 wait' || echo first failed
        "$0" 'all_reduce say' all_reduce && "$0" 'all_reduce pause' 'all_gather pause' || echo third failed
        "$0" 'all_reduce exit:3' 'all_reduce all_reduce' || echo fourth failed"""
    result = shell.watch("sh", "-c", script, program("scripted"), flags=["--check=op"], RELEASE="never")
    assert result.status == STOPPED
    assert result.stdout.splitlines() == ["first failed", "rank 0 got here", "third failed", "fourth failed", "trapped"]
    assert [finding["kind"] for finding in result.findings] == ["SIZE_MISMATCH", "OP_MISMATCH", "RANK_EXITED"]


def test_other_training_of_a_sweep_goes_on_and_is_still_watched(shell, program):
    script = """
        "$0" 'all_reduce wait all_reduce say all_reduce' 'all_reduce wait all_reduce pause' &
        "$0" 'all_reduce:1 pause' 'all_reduce:2 pause'; touch go; wait"""
    result = shell.watch("sh", "-c", script, program("scripted"), flags=["--timeout=3s"], RELEASE="go")
    assert (result.status, result.stdout) == (STOPPED, "rank 0 got here\n")
    assert [finding["kind"] for finding in result.findings] == ["SIZE_MISMATCH", "STALL"]


def test_stop_ends_a_ranks_workers_and_not_what_it_has_detached(shell, python):
    shell.start_watching(python, JOB, "mismatch_with_children", RELEASE="go").finish().error("SIZE_MISMATCH", [0, 1])
    (shell.folder / "go").touch()
    wait_until(lambda: not shell.processes(), "the detached processes to end")
    assert sorted(path.stem for path in shell.folder.glob("*.done")) == ["nohup", "session"]


def test_ranks_get_sigterm_after_a_wait_and_not_after_a_mismatch(shell, program):
    trap = f"trap:{signal.SIGTERM:d}"
    waited = shell.watch(program("scripted"), "all_reduce", f"{trap} pause", flags=["--timeout=1s"])
    waited.error("STALL", [1])
    assert waited.stdout == "got the signal\n"
    mismatched = shell.watch(program("scripted"), f"{trap} all_reduce:1 pause", f"{trap} all_reduce:2 pause")
    assert (mismatched.status, mismatched.stdout) == (STOPPED, "")


def test_job_that_shrinks_around_a_dead_rank_is_left_running(shell, program):
    survivor = "all_reduce shrink:2 all_reduce wait all_reduce say"
    command = ["sh", "-c", '"$@" || true', "sh", program("scripted"), survivor, survivor, "all_reduce signal:9"]
    job = shell.start_watching(*command, RELEASE="go")
    job.wait_for("[RANK_EXITED]")
    result = job.release()
    assert result.warning("RANK_EXITED", [2])["resolved"]
    assert result.stdout.count("got here") == 2


def test_job_that_a_script_starts_again_ends_with_its_own_status(shell, program):
    script = '"$0" signal:9 signal:9; until grep -qs RANK_EXITED out/report.txt; do sleep .1; done; "$0" gather gather'
    assert shell.watch("sh", "-c", script, program("scripted")).warning("RANK_EXITED", [])["resolved"]


def test_process_that_cannot_be_killed_is_reported_and_run_returns(shell, program):
    deaf = program("no_kill", "-shared", "-fPIC")
    calls = ["all_reduce:1 wait", "all_reduce:2 wait"]
    result = shell.start_watching(program("scripted"), *calls, LD_PRELOAD=deaf, RELEASE="never").finish()
    result.error("SIZE_MISMATCH", [0, 1])
    assert sum(f"process {pid}, which could not be killed" in result.text for pid in shell.processes()) == 2


@pytest.mark.parametrize("name", ["SIGTERM", "SIGUSR1"])
def test_preempted_job_gets_its_signal_its_time_and_no_blame(shell, python, name):
    job = shell.start_watching(python, JOB, "preempted", SIGNAL=name)
    job.wait_for("training", count=2)
    job.process.send_signal(getattr(signal, name))
    result = job.finish()
    assert (result.status, result.findings, result.report["stopped"]) == (3, [], False), result.stderr
    assert (shell.folder / "saved.pt").exists()


def torchrun(python, restarts):
    launcher = [python, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    return [*launcher, "--nproc-per-node=2", f"--max-restarts={restarts}", ROOT / "tests/jobs/restarted.py"]


def test_each_attempt_is_analysed_apart_and_the_restart_goes_ahead(shell, python):
    result = shell.watch(*torchrun(python, 2), GLOO_SOCKET_IFNAME="lo")
    assert result.healthy() == 2
    assert (result.report["attempt"], result.stdout.count("finished")) == (2, 2)
    earlier = [json.loads((result.out / name / "report.json").read_text()) for name in ("previous/1", "previous")]
    assert [(report["findings"][0]["kind"], report["stopped"]) for report in earlier] == [
        ("REDUCE_OP_MISMATCH", True),
        ("RANK_EXITED", False),
    ]
