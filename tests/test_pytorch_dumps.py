"""`rankwatch analyze` on dumps that PyTorch writes, of jobs that ran without rankwatch."""

import re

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


def analyze_on_nccl(shell, python, job):
    made = shell.run(python, JOB, job, HOSTS_RUN_AHEAD=1)
    assert made.status == 0, made.stderr
    return [shell.run("rankwatch", "analyze", form, f"--out={form}-out") for form in ("pickles", "json")]


def test_uneven_calls_that_have_finished(shell, each_gpu_python):
    for result in analyze_on_nccl(shell, each_gpu_python, "uneven"):
        assert (result.status, "found no mismatch" in result.stdout) == (0, True), result.stdout


def test_pending_exchange_is_no_deadlock(shell, each_gpu_python):
    for result in analyze_on_nccl(shell, each_gpu_python, "pending_exchange"):
        assert re.findall(r"\[([A-Z_]+)\]", result.stdout) == ["STUCK_COLLECTIVE"], result.stdout
