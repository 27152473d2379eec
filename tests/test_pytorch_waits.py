"""PyTorch jobs that hang, die or are slow, though no two calls disagree."""

import pytest

from tests.harness import ROOT, line_of

JOB = ROOT / "tests/jobs/waiting.py"
# Long enough for the ranks to start on a busy machine.
TIMEOUT = ["--stall-after=1s", "--timeout=6s"]


def test_exception_is_the_cause_and_the_peers_errors_are_not(shell, any_python):
    result = shell.watch(any_python, JOB, "raises", 3)
    result.error("RANK_EXITED", [1])
    assert "rank 1 raised KeyError: 'class 5'" in result.text
    assert line_of(JOB, '"class 5"') in result.text


def test_rank_that_dies_is_shown_with_what_set_its_step_apart(shell, python):
    result = shell.watch(python, JOB, "dies_of_an_empty_batch")
    finding = result.error("RANK_EXITED", [1])
    assert finding["summary"] == "rank 1 was killed by SIGABRT at step 3"
    assert finding["explanation"] == [
        """Rank 1's batch had no ground truth: batch["boxes"] has shape [0, 4].""",
        "Rank 1's samples: img_path 1/3.jpg.",
    ]


@pytest.mark.parametrize(
    ("job", "culprit", "words"),
    [
        ("raises_and_cleans_up", 1, "raised KeyError"),
        ("killed", 1, "killed by SIGKILL"),
        ("stops_early", 0, line_of(JOB, "sys.exit()")),
    ],
)
def test_first_rank_to_go_is_named(shell, each_backend, job, culprit, words):
    result = shell.watch(each_backend, JOB, job, 3)
    result.error("RANK_EXITED", [culprit])
    assert words in result.text


def test_crash_after_the_script_has_ended_is_not_said_to_repeat(shell, python):
    script = """
import atexit, os
atexit.register(os.abort)
import torch.distributed as dist
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
dist.barrier()
"""
    result = shell.watch(python, "-c", script, GLOO_SOCKET_IFNAME="lo")
    assert result.error("RANK_EXITED", [])["cause"] == "native_crash"
    assert "A retry may help." in result.text


def test_exception_on_every_rank_is_shown_once_and_blames_none(shell, each_backend):
    result = shell.watch(each_backend, JOB, "all_raise", 3)
    result.error("RANK_EXITED", [])
    assert result.text.count("ValueError: no data") == 1


def test_rank_that_times_out_is_not_the_culprit(shell, python):
    assert "gave up" in shell.watch(python, JOB, "times_out").error("STALL", [1])["summary"]


def test_rank_that_fails_before_it_joins(shell, python):
    script = shell.folder / "early.py"
    script.write_text(
        """
import os, time, torch.distributed as dist
if os.environ["RANK"] == "1":
    while not os.path.exists("go"):
        time.sleep(0.02)
    raise FileNotFoundError("config.yaml")
dist.init_process_group("gloo")
"""
    )
    launcher = [python, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    job = shell.start_watching(*launcher, script, flags=["--stall-after=2s"], GLOO_SOCKET_IFNAME="lo")
    job.wait_for("for rank 1 to join")
    result = job.release()
    result.error("RANK_EXITED", [1])
    assert "early.py:6" in result.text


def test_rank_that_never_comes_to_the_rendezvous(shell, python):
    result = shell.watch(python, JOB, "never_joins", flags=["--timeout=2s"], RELEASE="never")
    result.error("STALL", [1])
    assert "in until_released" in result.text


@pytest.mark.parametrize(
    ("job", "culprits", "code"),
    [
        ("groups_in_another_order", [0], "# in a cycle"),
        ("backward_against_a_receive", [1], ".backward()"),
        ("skips_a_new_group", [0, 1], "dist.new_group([0, 1])"),
    ],
)
def test_deadlock(shell, each_backend, job, culprits, code):
    result = shell.watch(each_backend, JOB, job)
    result.error("DEADLOCK", culprits)
    assert line_of(JOB, code) in result.text


def test_deadlock_of_receives_in_every_release(shell, any_python):
    shell.watch(any_python, JOB, "receives_first").error("DEADLOCK", [0, 1])


def test_stacks_of_loader_workers_are_merged_and_need_no_ptrace(shell, program, python):
    result = shell.run(
        program("no_ptrace"), "rankwatch", "run", "--out=out", *TIMEOUT, "--", python, JOB, "stuck_workers"
    )
    result.error("STALL", [1])
    assert "2 workers of rank 1" in result.text
    assert result.text.count("in read_from_a_dead_server") == 1
    assert shell.processes() == []


def test_process_that_cannot_answer_is_read_by_py_spy(shell, each_backend):
    result = shell.watch(each_backend, JOB, "cannot_answer", flags=TIMEOUT)
    result.error("STALL", [1])
    assert "in hold_the_gil" in result.text
    assert "in pause" in result.text


def test_one_process_stuck_in_its_first_forward_pass(shell, python):
    job = shell.start_watching(python, JOB, "data_parallel", flags=["--stall-after=0.25s"], RELEASE="go")
    job.wait_for("[NO_PROGRESS]")
    result = job.release()
    assert "DataParallel" in result.warning("NO_PROGRESS", [])["advice"]
    assert "in until_released" in result.text


@pytest.mark.parametrize(("job", "part"), [("slow_loader", "loading"), ("slow_compute", "compute")])
def test_straggler_and_where_its_time_goes(shell, each_backend, job, part):
    result = shell.watch(each_backend, JOB, job)
    assert result.warning("STRAGGLER", [1])["summary"].removesuffix(" on the host").endswith(part)
    assert result.report["times"][1][f"{part}_ms"] >= 150


def test_first_nan_is_named_by_rank_key_and_step(shell, dispatcher_python):
    finding = shell.watch(dispatcher_python, JOB, "nan_in_a_key").warning("NON_FINITE", [1])
    assert (finding["subject"], finding["step"], finding["occurrences"]) == ("box", "1", "5")


def test_cpu_tensor_for_a_gpu_group(shell, python):
    result = shell.watch(python, JOB, "cpu_tensor_for_a_gpu_group")
    result.warning("WRONG_DEVICE", [1])
    assert line_of(JOB, "# on the wrong device") in result.text


@pytest.mark.parametrize("job", ["nan_in_a_key", "cpu_tensor_for_a_gpu_group"])
def test_fix_for_a_warning_works(shell, python, job):
    assert shell.watch(python, JOB, job, FIXED=1).healthy() > 1
