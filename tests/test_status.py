"""`rankwatch status`, of a daemon's jobs and of a run's folder."""

import json

import pytest

from tests.harness import wait_until

STALLED = ["all_reduce all_reduce:5", "all_reduce wait all_reduce:5", "all_reduce all_reduce:5"]


def status(shell, *words, **env):
    return shell.run("rankwatch", "status", *words, **env)


@pytest.fixture(params=["by name", "by folder", "with no daemon"])
def stalled(request, shell, program):
    """A job that waits for rank 1, and the words that name it."""
    flags = [] if request.param == "with no daemon" else [shell.start_daemon().flag, "--job=mine"]
    job = shell.start_watching(program("scripted"), *STALLED, flags=flags, RELEASE="go")
    job.wait_for("watching 3 of 3")
    job.words = [flags[0], "mine"] if request.param == "by name" else ["out"]
    wait_until(lambda: "ranks 0, 2 wait for rank 1" in status(shell, *job.words).stdout, "the wait")
    return job


def test_shows_where_ranks_are_and_who_waits_for_whom(shell, stalled):
    text = status(shell, *stalled.words, "--stacks").stdout
    assert "3 of 3 ranks under 1 agent, with 1 call checked" in text
    assert "last call: #2 all_reduce f32[5], at " in text and "scripted.c:" in text
    assert "SleepUntilReleased" in text.partition("rank 1, sleeping:")[2]

    [job] = json.loads(status(shell, *stalled.words, "--json").stdout)["jobs"]
    places = [
        (place["ranks"], place["state"], place["last_call"]["sequence"]) for place in job["whereabouts"]["places"]
    ]
    assert places == [([1], "RUNNING", "1"), ([0, 2], "WAITING", "2")]
    assert stalled.release().healthy() == 2


def test_watch_ends_with_the_job(shell, stalled):
    watcher = shell.start("rankwatch", "status", "--watch", *stalled.words)
    watcher.wait_for("3 of 3 ranks", 2)
    stalled.release()
    assert watcher.finish().status == 0
    assert "job has ended" in watcher.output()


def test_lists_jobs_and_keeps_their_names_as_text(shell, program, coordinator):
    assert status(shell, coordinator.flag).stdout == "No job is running.\n"
    for name in ("a\x1b[2J", "b"):
        command = ["rankwatch", "run", coordinator.flag, f"--job={name}", "--", program("scripted"), "pause", "pause"]
        shell.start(*command).wait_for("watching 2 of 2")
    rows = [line.split() for line in status(shell, coordinator.flag).stdout.splitlines()[1:]]
    assert [row[:5] for row in rows] == [[r"a\x1b[2J", "0", "2", "of", "2"], ["b", "0", "2", "of", "2"]]
    assert "no job named c" in status(shell, coordinator.flag, "c").refusal()
    assert "another job key" in status(shell, coordinator.flag, "b", RANKWATCH_JOB_KEY="other").refusal()


def test_folder_of_an_ended_job_shows_its_report(shell, program):
    result = shell.watch(program("scripted"), "all_reduce", "all_gather")
    assert status(shell, "out").stdout == "The job has ended.\n\n" + result.text


def test_lists_this_machines_runs_with_no_daemon(shell, program):
    shell.start_watching(program("scripted"), "pause", "pause").wait_for("watching 2 of 2")
    [row] = [line for line in status(shell).stdout.splitlines() if line.startswith(f"{shell.folder.resolve()}/out ")]
    assert "2 of 2" in row


def test_missing_daemon_is_refused(shell, coordinator):
    coordinator.process.terminate()
    coordinator.finish()
    assert "no coordinator answers" in status(shell, coordinator.flag).refusal()
