"""A stalled rank's report says what it waits for."""

import pytest

from tests.harness import ROOT, line_of

JOB = ROOT / "tests/jobs/obstacles.py"


@pytest.mark.parametrize(
    ("job", "cause", "words"),
    [
        ("prompt", "prompt", "waiting for the terminal"),
        ("polled_lock_file", "lock_file", "waiting for the lock file build.lock"),
        ("locked_file", "lock_file", "/cache.lock"),
        ("forked_lock", "lock_copied_by_fork", "waiting for a lock"),
        ("server", "server_not_answering", "waiting for a socket to 127.0.0.1:"),
        ("child", "child_not_ending", "waiting for its child process cat"),
    ],
)
def test_obstacle(shell, python, job, cause, words):
    started = shell.start_watching(python, JOB, job, flags=["--stall-after=1s"])
    started.wait_for(words)
    started.wait_for("fix: ")
    started.process.terminate()
    result = started.finish()
    assert [each["culprits"] for each in result.findings if each["cause"] == cause] == [[1]], result.text
    assert line_of(JOB, f"# {job}") in result.text


def test_spawned_workers_have_no_copy_of_the_lock(shell, python):
    assert shell.watch(python, JOB, "forked_lock", START_METHOD="spawn").healthy() > 0


def test_job_goes_on_when_the_lock_file_is_deleted(shell, python):
    started = shell.start_watching(python, JOB, "polled_lock_file", flags=["--stall-after=1s"])
    started.wait_for("delete it")
    (shell.folder / "build.lock").unlink()
    assert started.finish().warning("STALL", [1])["resolved"]


def test_rank_that_hangs_before_it_joins(shell, python):
    (shell.folder / "early.py").write_text("import signal, torch\ndef download():\n    signal.pause()\ndownload()\n")
    flags = ["--stall-after=1s", "--stop-on=NO_PROGRESS"]
    result = shell.watch(python, "early.py", flags=flags, RANK=0, WORLD_SIZE=2)
    result.error("NO_PROGRESS", [])
    assert "found no mismatch" not in result.text
    assert "early.py" in result.text
