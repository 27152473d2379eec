"""`rankwatch analyze` on dumps that PyTorch writes, of jobs that ran without rankwatch."""

import pytest

from tests.harness import ROOT, line_of

JOB = ROOT / "tests/jobs/dumping.py"


@pytest.fixture
def analyze(shell, python):
    def run(job, size):
        made = shell.run(python, JOB, job, size)
        assert made.status == 0, made.stderr
        for paths in (["pickles"], ["json"], ["pickles", "json"]):
            yield shell.run("rankwatch", "analyze", *paths, "--out=out")

    return run


def test_healthy_job(analyze):
    for result in analyze("healthy", 3):
        assert (result.status, result.findings, result.report["operations_checked"]) == (0, [], "16"), result.text


def test_absent_rank(analyze):
    for result in analyze("absent", 3):
        result.error("STALL", [1])
    assert line_of(JOB, "# awaited") in result.text


def test_mismatch_in_rings_that_wrapped_at_different_points(analyze):
    for result in analyze("other_size", 4):
        result.error("SIZE_MISMATCH", [2])
