"""Jobs with several agents, or with a separate `rankwatch coordinator`."""

import json
import signal
import stat

import pytest

from tests.harness import STOPPED, start_an_agent_per_rank, wait_until


def test_serves_jobs_in_turn_and_keeps_their_reports(shell, program, coordinator):
    def watch(*calls):
        return shell.start_watching(program("scripted"), *calls, flags=[coordinator.flag, "--job=../same"]).finish()

    watch("all_reduce", "all_gather", "all_reduce").error("OP_MISMATCH", [1])
    assert watch("all_reduce", "all_reduce").healthy() == 1
    coordinator.process.terminate()
    assert coordinator.finish().status == 0

    faulty, healthy = sorted((shell.folder / "state/jobs").iterdir())
    assert "scripted.c:" in (faulty / "report.txt").read_text()
    assert json.loads((healthy / "report.json").read_text())["findings"] == []


def test_one_agent_per_rank_all_stop_and_their_traces_give_the_verdict(shell, coordinator):
    train = ["rankwatch-train", "--device=cpu", "--reduce=per-key"]
    agents = start_an_agent_per_rank(shell, train, 4, [coordinator.flag], port=1)
    results = [agent.finish() for agent in agents]
    assert [result.status for result in results] == [STOPPED] * 4
    [headline] = {(shell.folder / f"out{rank}/report.txt").read_text().splitlines()[0] for rank in range(4)}
    assert "is missing the keys loss_bbox and loss_mask" in headline
    assert shell.run("rankwatch", "analyze", "out0", "out1", "out2", "out3").stdout.startswith(headline)


def test_taken_port_is_refused(shell, coordinator):
    assert "cannot listen" in shell.run("rankwatch", "coordinator", f"--listen={coordinator.address}").refusal()


@pytest.mark.parametrize(
    ("blow", "unchecked"),
    [(signal.SIGKILL, "contact with the coordinator was lost"), (signal.SIGSTOP, "did not answer")],
)
def test_job_finishes_when_the_coordinator_dies_or_freezes(shell, program, coordinator, blow, unchecked):
    calls = "all_reduce wait all_reduce all_reduce say"
    job = shell.start_watching(program("scripted"), calls, calls, flags=[coordinator.flag, "--check=op"], RELEASE="go")
    job.wait_for("watching 2 of 2")
    coordinator.process.send_signal(blow)
    (shell.folder / "go").touch()
    result = job.finish()
    assert (result.status, result.stdout.count("got here")) == (0, 2)
    assert any(unchecked in text for text in result.report["unchecked"])


def test_job_runs_when_the_coordinator_is_not_there(shell, program, coordinator):
    coordinator.process.terminate()
    coordinator.finish()
    result = shell.watch(program("scripted"), "all_reduce say", "all_reduce", flags=[coordinator.flag, "--check=op"])
    assert (result.status, result.stdout) == (0, "rank 0 got here\n")
    assert "no contact with the coordinator" in result.stderr


def test_silent_agent_is_a_warning_that_blames_nobody_and_holds_nobody(shell, coordinator):
    train = ["rankwatch-train", "--device=cpu", "--steps=100000000"]
    agents = start_an_agent_per_rank(shell, train, 2, [coordinator.flag, "--stall-after=2s"], port=2)
    agents[0].wait_for("watching 2 of 2")
    agents[1].process.send_signal(signal.SIGSTOP)
    agents[0].wait_for("the agent of rank 1 on ")
    agents[1].process.send_signal(signal.SIGCONT)
    agents[0].wait_for("resolved: the agent of rank 1")
    findings = json.loads((shell.folder / "out0/report.json").read_text())["findings"]
    assert ("LOST_CONTACT", []) in [(finding["kind"], finding["culprits"]) for finding in findings]
    assert {finding["severity"] for finding in findings} == {"WARNING"}


def start_slurm_tasks(shell, command, tasks, first=0, count=None):
    slurm = {"SLURM_JOB_ID": 42, "SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": tasks, "SLURM_STEP_TASKS_PER_NODE": tasks}
    return [
        shell.start("rankwatch", "run", "--", *command, SLURM_PROCID=task, SLURM_LOCALID=task, RELEASE="go", **slurm)
        for task in range(first, first + (count or tasks))
    ]


def test_tasks_of_a_slurm_step_find_each_other_with_no_flag(shell):
    agents = start_slurm_tasks(shell, ["rankwatch-train", "--device=cpu", "--reduce=per-key"], 4)
    for result in [agent.finish() for agent in agents]:
        assert result.status == STOPPED
        assert "is missing the keys loss_bbox and loss_mask" in result.stderr
    [out] = (shell.folder / "rankwatch-out").iterdir()
    report = json.loads((out / "report.json").read_text())
    assert (report["job"], report["ranks_seen"], report["findings"][0]["kind"]) == ("slurm-42.0", 4, "KEY_MISMATCH")
    assert len(list((out / "trace").iterdir())) == 4
    assert stat.S_IMODE((out / "job.json").stat().st_mode) == 0o600


def test_healthy_tasks_end_with_every_call_checked(shell):
    agents = start_slurm_tasks(shell, ["rankwatch-train", "--device=cpu", "--steps=50"], 3)
    assert [agent.finish().status for agent in agents] == [0] * 3
    report = json.loads((shell.folder / "rankwatch-out/slurm-42_0/report.json").read_text())
    assert (report["ranks_seen"], report["unchecked"]) == (3, [])


def test_unrelated_task_of_the_step_is_not_stopped(shell, program):
    [sound] = start_slurm_tasks(shell, [program("scripted"), *["all_reduce wait all_reduce"] * 2], 2, 0, 1)
    sound.wait_for("watching")
    [broken] = start_slurm_tasks(shell, [program("scripted"), "all_reduce", "all_gather"], 2, 1, 1)
    assert broken.finish().status == STOPPED
    assert sound.release().status == 0
    assert "OP_MISMATCH" in (shell.folder / "rankwatch-out/slurm-42_0/report.txt").read_text()


def test_another_agent_takes_over_from_a_host_that_is_killed(shell, program):
    [host] = start_slurm_tasks(shell, ["sleep", "1000"], 2, 0, 1)
    wait_until(lambda: "1 agent" in shell.run("rankwatch", "status", "rankwatch-out/slurm-42_0").stdout, "a host")
    calls = ["all_reduce wait all_reduce"] * 2 + ["all_reduce wait all_gather"]
    [guest] = start_slurm_tasks(shell, [program("scripted"), *calls], 2, 1, 1)
    guest.wait_for("watching 3 of 3")
    host.process.kill()
    guest.wait_for("no contact with the coordinator")
    result = guest.release()
    assert result.status == STOPPED
    assert "rank 2 calls all_gather" in result.stderr


def test_agent_that_sees_one_rank_says_so_and_blames_no_other(shell):
    train = ["rankwatch-train", "--device=cpu", "--steps=100000000"]
    world = {"WORLD_SIZE": 2, "MASTER_PORT": 3}
    unseen = shell.start(*train, RANK=1, **world)
    seen = shell.start_watching(*train, flags=["--stall-after=0.5s"], RANK=0, **world)
    seen.wait_for("watching 1 of 2 ranks; the rest have not started or are out of sight")
    unseen.process.send_signal(signal.SIGSTOP)
    seen.wait_for("[NO_PROGRESS]")
    report = json.loads((shell.folder / "out/report.json").read_text())
    assert [finding["culprits"] for finding in report["findings"]] == [[]]
    assert "ranks that were never seen: 1" in report["unchecked"]
