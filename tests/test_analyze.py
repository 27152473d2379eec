"""`rankwatch analyze` on the traces that `rankwatch run` writes."""

import stat

import pytest

from tests.harness import ROOT, STOPPED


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


@pytest.mark.parametrize(
    ("version", "headline"),
    [(1, "rank 1 is missing the key loss_bbox at step 3"), (2, "rank 7 is missing the keys loss_bbox and loss_mask")],
)
def test_each_format_still_opens(shell, version, headline):
    result = shell.run("rankwatch", "analyze", ROOT / f"tests/samples/format-{version}.rwtrace")
    assert result.status == STOPPED
    assert result.stdout.startswith(f"error: {headline}")
    assert "damaged" not in result.stdout
