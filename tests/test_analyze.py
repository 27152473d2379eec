"""`rankwatch analyze` on the traces that `rankwatch run` writes."""

import gzip
import json
import signal
import stat

import pytest

from tests.harness import STOPPED, start_an_agent_per_rank, wait_until

# Well after the second for which a cycle must stand, or either finding could come first.
TIMEOUT = ["--stall-after=0.5s", "--timeout=4s"]


def verdict(result):
    return [(each["kind"], each["severity"], each["culprits"]) for each in result.findings]


def test_trace_gives_the_live_verdict(shell, program):
    live = shell.watch(program("labelled", "-lrankwatch"), "loss_bbox")
    expected = live.report["findings"][0]
    [trace] = (live.out / "trace").iterdir()
    assert stat.S_IMODE(trace.stat().st_mode) == 0o600

    replayed = shell.run("rankwatch", "analyze", "out", "--out=out")
    finding = replayed.error("KEY_MISMATCH", [1])
    assert (finding["summary"], finding["sides"]) == (expected["summary"], expected["sides"])
    assert replayed.stdout == replayed.text
    assert trace.exists()
    assert (live.out / "previous/report.json").exists()


@pytest.mark.parametrize(
    ("calls", "kind"),
    [
        (["all_reduce", "wait", "all_reduce"], "STALL"),
        (["recv:1:7:0:1", "recv:1:7:0:0"], "DEADLOCK"),
        (["all_reduce all_reduce", f"all_reduce signal:{signal.SIGKILL:d}"], "RANK_EXITED"),
    ],
)
def test_waits_and_exits_are_replayed_alike_also_from_gzip(shell, program, calls, kind):
    live = shell.watch(program("scripted"), *calls, flags=TIMEOUT, RELEASE="never")
    expected = verdict(live)
    assert expected[0][0] == kind
    [trace] = (live.out / "trace").iterdir()
    (shell.folder / "kept.gz").write_bytes(gzip.compress(trace.read_bytes()))
    assert verdict(shell.run("rankwatch", "analyze", "kept.gz", "--out=out")) == expected


@pytest.mark.parametrize(
    ("calls", "expected"),
    [("wait", ("STALL", "WARNING", [1])), ("all_gather pause", ("OP_MISMATCH", "ERROR", [1]))],
)
def test_job_and_agent_killed_by_the_scheduler(shell, program, calls, expected):
    flags = ["--stall-after=0.5s", "--stop-on=none"]
    usual = "all_reduce pause"
    job = shell.start_watching(program("scripted"), usual, calls, usual, flags=flags, RELEASE="never")
    job.wait_for(f"[{expected[0]}]")
    wait_until(lambda: f"[{expected[0]}]" in shell.run("rankwatch", "analyze", "out/trace").stdout, "the trace")
    job.process.kill()
    shell.close()
    result = shell.run("rankwatch", "analyze", "out", "--out=out")
    assert verdict(result)[0] == expected
    assert "whose agent was killed" in result.text


def test_traces_that_are_missing_cut_off_or_damaged_never_blame_another_rank(shell, coordinator):
    train = ["rankwatch-train", "--device=cpu", "--reduce=per-key"]
    for agent in start_an_agent_per_rank(shell, train, 4, [coordinator.flag], port=1):
        assert agent.finish().status == STOPPED
    [culprit] = json.loads((shell.folder / "out0/report.json").read_text())["findings"][0]["culprits"]
    traces = [next(shell.folder.glob(f"out{rank}/trace/*")).read_bytes() for rank in range(4)]
    (shell.folder / "left").mkdir()

    def analyze(rank, content):
        for each, whole in enumerate(traces):
            (shell.folder / f"left/node{each}.rwtrace").write_bytes(content if each == rank else whole)
        result = shell.run("rankwatch", "analyze", "left", "--out=out")
        assert result.report["unchecked"], result.text
        errors = [finding for finding in verdict(result) if finding[1] == "ERROR"]
        assert [culprits for _, _, culprits in errors] in ([], [[culprit]]), result.text
        assert errors or rank == culprit, result.text
        return result

    for rank, whole in enumerate(traces):
        result = analyze(rank, b"")
        assert "agents whose traces are missing: 1" in result.report["unchecked"]
        assert (result.status == 0) == (rank == culprit)
        for tenth in (1, 3, 5, 7, 9):
            at = len(whole) * tenth // 10
            analyze(rank, whole[:at])
            assert "damaged" in analyze(rank, whole[:at] + bytes(64) + whole[at + 64 :]).text


def test_two_runs_of_one_name_are_two_jobs(shell):
    for out in ("runs/1", "runs/2"):
        shell.run("rankwatch", "run", "--job=same", f"--out={out}", "--", "rankwatch-train", "--ranks=2", "--steps=3")
    assert "traces of two jobs, runs/1/" in shell.run("rankwatch", "analyze", "runs").refusal()


def test_damage_is_reported_and_is_no_mismatch(shell, program):
    calls = " ".join(f"all_reduce:{count}" for count in range(1, 100))
    live = shell.watch(program("scripted"), calls, calls, flags=["--check=op"])
    [trace] = (live.out / "trace").iterdir()
    content = bytearray(trace.read_bytes())
    content[len(content) // 2] ^= 0xFF
    trace.write_bytes(content)
    result = shell.run("rankwatch", "analyze", trace)
    assert result.status == 0
    assert "damaged bytes of trace" in result.stdout


def test_traces_of_two_jobs_are_refused(shell):
    for job in ("a", "b"):
        shell.watch("true", flags=[f"--job={job}"])
    assert "two jobs" in shell.run("rankwatch", "analyze", "out", "out/previous").refusal()
