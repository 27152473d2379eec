"""Agents with a separate `rankwatch coordinator`."""

import json
import signal

import pytest

from tests.harness import STOPPED


def start_an_agent_per_rank(shell, command, ranks, flags, port):
    return [
        shell.start(
            *["rankwatch", "run", f"--out=out{rank}", "--job=shared", *flags, "--", *command],
            RANK=rank,
            WORLD_SIZE=ranks,
            MASTER_PORT=port,
        )
        for rank in range(ranks)
    ]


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
    assert unchecked in result.report["unchecked"][-1]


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
