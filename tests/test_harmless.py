"""Whatever happens to rankwatch, a correct job ends with the same weights, and is told what went unchecked."""

import re
import signal

import pytest

from tests.harness import wait_until


def train(steps, name):
    many_calls = ["--reduce=per-key", "--empty-fraction=0", "--batch=1"]
    return ["rankwatch-train", "--device=cpu", "--ranks=2", *many_calls, f"--steps={steps}", f"--save={name}"]


@pytest.fixture
def same_weights(shell):
    def check(steps):
        assert shell.run(*train(steps, "alone")).status == 0
        assert (shell.folder / "watched").read_bytes() == (shell.folder / "alone").read_bytes()

    return check


def line_about_checking(text):
    [line] = [line for line in text.splitlines() if re.search("unchecked|not checked", line, re.IGNORECASE)]
    return line


def ranks_have_ended(shell, job):
    return set(shell.processes()) <= {job.process.pid}


@pytest.mark.parametrize("check", ["step", "async"])
def test_agent_killed(shell, same_weights, check):
    job = shell.start_watching(*train(1500, "watched"), flags=[f"--check={check}"])
    job.wait_for("watching 2 of 2")
    job.process.kill()
    wait_until(lambda: ranks_have_ended(shell, job), "the ranks to finish")
    assert "the agent is gone" in line_about_checking(job.output())
    same_weights(1500)


def test_agent_frozen_until_the_ring_overflows(shell, same_weights):
    job = shell.start_watching(*train(4500, "watched"))
    job.wait_for("watching 2 of 2")
    job.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: ranks_have_ended(shell, job), "the ranks to finish")
    job.process.send_signal(signal.SIGCONT)
    result = job.finish()
    assert (result.status, result.findings) == (0, [])
    line = line_about_checking(result.stderr)
    assert "records lost to a full journal" in line
    assert "stopped waiting for the check" in line
    same_weights(4500)


def test_rings_that_overflow_at_different_calls_are_no_skipped_call(shell, program):
    transfers = ["send:1:7:0:1 " * 10, "recv:1:7:0:0 " * 10, ""]
    calls = [f"all_reduce wait {each}many:32000" for each in transfers]
    job = shell.start_watching(program("scripted"), *calls, flags=["--check=async"], RELEASE="go")
    job.wait_for("watching 3 of 3")
    job.process.send_signal(signal.SIGSTOP)
    (shell.folder / "go").touch()
    wait_until(lambda: ranks_have_ended(shell, job), "the ranks to finish")
    job.process.send_signal(signal.SIGCONT)
    result = job.finish()
    assert (result.status, result.findings) == (0, [])
    assert "records lost to a full journal" in result.stderr


def test_coordinator_killed(shell, coordinator, same_weights):
    job = shell.start_watching(*train(1500, "watched"), flags=[coordinator.flag])
    job.wait_for("watching 2 of 2")
    coordinator.process.kill()
    result = job.finish()
    assert result.status == 0
    assert "after contact with the coordinator was lost" in line_about_checking(result.stderr)
    same_weights(1500)


@pytest.mark.parametrize("calls", ["write", "write,mkdir"])
def test_output_disk_full(shell, program, same_weights, calls):
    full = program("full_disk", "-shared", "-fPIC")
    command = ["rankwatch", "run", "--out=full-disk", "--", *train(300, "watched")]
    result = shell.run(*command, LD_PRELOAD=full, FULL_FOLDER="/full-disk", FAILING=calls)
    assert result.status == 0
    assert re.search("checked 2,100 calls.*No space left", line_about_checking(result.stderr))
    same_weights(300)
