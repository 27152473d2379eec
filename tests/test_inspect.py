"""`rankwatch inspect` on jobs that run without rankwatch."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import PREFIX, ROOT, free_port, line_of, wait_until

JOB = ROOT / "tests/jobs/unwatched.py"


def launch(shell, python, ranks, *command, **env):
    launcher = [python, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    return shell.start(*launcher, f"--nproc-per-node={ranks}", *command, GLOO_SOCKET_IFNAME="lo", **env)


def at_the_fault(shell, python, fault, ranks=3):
    job = launch(shell, python, ranks, JOB, fault)
    job.wait_for("at the fault", ranks)
    return job


def inspect(shell, *words, before=()):
    result = shell.run(*before, "rankwatch", "inspect", *words, "--out=out")
    assert result.status == 0, result.stderr
    return result


def once_it_hangs(shell, pid, kind):
    """The ranks may still be on their way to their waits."""

    def found():
        result = inspect(shell, pid, "--for=1s")
        return (
            result if [each["kind"] for each in result.findings] == [kind] and result.findings[0]["culprits"] else None
        )

    return wait_until(found, f"a {kind}")


def command_of(pid):
    return Path(f"/proc/{pid}/comm").read_text().strip()


def ranks_of(shell):
    ranks = {}
    for pid in shell.processes():
        with open(f"/proc/{pid}/environ", "rb") as file:
            variables = dict(each.partition(b"=")[::2] for each in file.read().split(b"\0"))
        if b"RANK" in variables:
            ranks[pid] = int(variables[b"RANK"])
    return ranks


def rank_pids(shell):
    ranks = ranks_of(shell)
    return sorted(ranks, key=ranks.get)


def test_absent_rank_is_named_and_the_job_goes_on(shell, each_backend):
    job = at_the_fault(shell, each_backend, "absent")
    result = once_it_hangs(shell, job.process.pid, "STALL")
    assert result.warning("STALL", [1])["cause"] == "elsewhere"
    assert f"{line_of(JOB, 'time.sleep(0.05)')} in wait_for_shard" in result.text
    assert line_of(JOB, "value.item()" if "JOB_BACKEND" in shell.env else "dist.all_reduce(") in result.text
    assert job.release().status == 0


def test_healthy_job_with_a_slow_rank_blames_nobody(shell, each_backend):
    job = at_the_fault(shell, each_backend, "slow")
    result = inspect(shell, job.process.pid, "--for=4s")
    assert result.findings == [], result.text
    assert "unwatched.py:" in result.text


def test_machines_give_one_report_and_what_cannot_be_traced_is_said(shell, python, program):
    job = at_the_fault(shell, python, "absent")
    once_it_hangs(shell, job.process.pid, "STALL")
    shutil.rmtree(shell.folder / "out")
    first, *others = rank_pids(shell)
    assert "ranks 1-2, out of sight" in inspect(shell, first).stdout
    assert "rankwatch analyze out" in inspect(shell, *others).stderr
    finding = shell.run("rankwatch", "analyze", "out", "--out=out").warning("STALL", [1])
    assert finding["waits"][0]["ranks"] == [0, 2]

    # As under Yama: the ranks' variables can be read, and their memory cannot.
    with socket.socket(socket.AF_UNIX) as closed:
        closed.bind(str(shell.folder / "closed"))
    mounts = "".join(f"mount --bind closed /proc/{pid}/mem && " for pid in (first, *others))
    hidden = ["unshare", "--mount"]
    if subprocess.run([*hidden, "true"], check=False).returncode:
        pytest.skip("needs the right to make a mount namespace")
    blind = inspect(
        shell, job.process.pid, before=[*hidden, "sh", "-c", mounts + 'exec "$@"', "-", program("no_ptrace")]
    )
    assert blind.findings == []
    assert f"`sudo {PREFIX.resolve()}/bin/rankwatch inspect {first} {others[0]} {others[1]}`" in blind.text
    assert "sleeping" in blind.text


def test_wrapper_above_one_rank_does_not_make_the_others_dead(shell, python):
    job = launch(shell, python, 2, "--no-python", "sh", "-c", '"$@"; exit', "-", python, JOB, "absent")
    job.wait_for("at the fault", 2)
    once_it_hangs(shell, job.process.pid, "STALL")
    shutil.rmtree(shell.folder / "out")
    wrapper = next(pid for pid, rank in ranks_of(shell).items() if rank == 0 and command_of(pid) == "sh")
    printed = inspect(shell, wrapper).stdout
    assert "rank 1, out of sight" in printed and "for rank 1" not in printed


def test_rank_at_another_line_and_rank_that_is_stopped(shell, python):
    job = at_the_fault(shell, python, "apart")
    result = once_it_hangs(shell, job.process.pid, "STALL")
    assert result.warning("STALL", [1])["cause"] == "waits_apart"
    assert line_of(JOB, "dist.recv(") in result.text
    os.kill(rank_pids(shell)[2], signal.SIGSTOP)
    assert inspect(shell, job.process.pid).warning("STALL", [2])["cause"] == "process_stopped"


def test_missing_keys_of_the_readmes_example(shell, python):
    """Gloo would abort at the call of another size that follows, where NCCL hangs. A barrier hangs on both."""
    example = (ROOT / "examples/missing_loss_keys.py").read_text()
    script = shell.folder / "missing_loss_keys.py"
    script.write_text(example.replace("train(average)", "train(lambda losses: (average(losses), dist.barrier())[0])"))
    job = launch(shell, python, 2, script, PYTHONPATH=ROOT / "examples")
    job.wait_for("step 11")
    result = once_it_hangs(shell, job.process.pid, "KEY_MISMATCH")
    assert result.warning("KEY_MISMATCH", [1])["missing_keys"] == ["loss_bbox", "loss_mask"]
    assert "at the key loss_mask" in result.text and line_of(script, "dist.all_reduce(") in result.text


def test_missing_keys_of_the_unchanged_example_on_nccl(shell, each_gpu_python):
    script = ROOT / "examples/missing_loss_keys.py"
    with_values = ["-c", "import runpy, simulated_gpu_values, sys; runpy.run_path(sys.argv[1])", script]
    variables = {"PYTHONPATH": ROOT / "examples", "SIMULATED_GPU_UNEQUAL_SIZES_HANG": 1}
    job = launch(shell, each_gpu_python, 2, "--no-python", each_gpu_python, *with_values, **variables)
    job.wait_for("step 11")
    result = once_it_hangs(shell, job.process.pid, "KEY_MISMATCH")
    assert result.warning("KEY_MISMATCH", [1])["missing_keys"] == ["loss_bbox", "loss_mask"]


def test_spawned_ranks_and_their_loaders_workers(shell, python):
    job = shell.start(
        python, ROOT / "tests/jobs/waiting.py", "stuck_workers", PYTHONPATH=PREFIX / "lib/rankwatch/python"
    )
    wait_until(lambda: len(shell.processes()) >= 7, "the workers")
    result = once_it_hangs(shell, job.process.pid, "STALL")
    assert result.warning("STALL", [1])["cause"] == "batch_not_arriving"
    assert "in read_from_a_dead_server" in result.text


def test_several_jobs_are_listed_and_no_job_is_refused(shell, python):
    assert "found no rank" in shell.run("rankwatch", "inspect", shell.start("sleep", "1000").process.pid).refusal()
    assert "no process 4194305" in shell.run("rankwatch", "inspect", 4194305).refusal()
    script = "import signal, torch; print('up', flush=True); signal.pause()"
    jobs = [shell.start(python, "-c", script, RANK=0, WORLD_SIZE=1, MASTER_PORT=port) for port in (1, 2)]
    for job in jobs:
        job.wait_for("up")
    result = shell.run("rankwatch", "inspect")
    assert result.status == 2
    assert all(f"rankwatch inspect {job.process.pid}\n" in result.stderr for job in jobs)
    inspect(shell, jobs[0].process.pid).warning("NO_PROGRESS", [])


def test_ranks_of_mpich_are_one_job_below_wrappers_and_across_machines(shell, python):
    script = "import signal, torch; print('up', flush=True); signal.pause()"
    launcher = 'for rank in $0; do PMI_RANK=$rank sh -c \'"$@"; exit\' - "$@" & done; wait'
    machines = [shell.start("sh", "-c", launcher, ranks, python, "-c", script, PMI_SIZE=3) for ranks in ("0 1", "2")]
    for machine, count in zip(machines, (2, 1)):
        machine.wait_for("up", count)
        inspect(shell, machine.process.pid)
    assert shell.run("rankwatch", "analyze", "out", "--out=out").report["ranks_seen"] == 3
    assert "several jobs" in shell.run("rankwatch", "inspect", *(each.process.pid for each in machines)).stderr


@pytest.mark.parametrize("given", ["at_start", "later"])
def test_ranks_whose_variables_do_not_show_in_proc(shell, python, given):
    """setproctitle writes over those that a process started with, and Ray sets them once its workers run."""
    script = """if True:
        import ctypes, os, runpy, sys
        os.environ.update({name.removeprefix("LATER_"): value for name, value in os.environ.items()})
        start, end = map(int, open("/proc/self/stat").read().split()[49:51])
        ctypes.memset(start, 0, end - start)
        ctypes.CDLL(None).prctl(1, 9)  # It dies with its parent, since the harness finds processes by a variable.
        sys.argv.pop(0)
        runpy.run_path(sys.argv[0])
    """
    shared = {"WORLD_SIZE": 3, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    prefix = "LATER_" if given == "later" else ""
    variables = {prefix + name: value for name, value in shared.items()}
    launcher = f'for rank in 0 1 2; do {prefix}RANK=$rank "$@" & done; wait'
    job = shell.start(
        "sh", "-c", launcher, "-", python, "-c", script, JOB, "absent", GLOO_SOCKET_IFNAME="lo", **variables
    )
    job.wait_for("at the fault", 3)
    assert ranks_of(shell) == {}
    assert once_it_hangs(shell, job.process.pid, "STALL").warning("STALL", [1])["cause"] == "elsewhere"


def test_ranks_that_train_beside_a_librarys_main_thread(shell, each_backend):
    """As under Ray Train. The main threads never move, and show nothing of the job."""
    library = shell.folder / "site-packages/worker.py"
    library.parent.mkdir()
    library.write_text(
        "import runpy, sys, threading, time\n"
        "sys.argv.pop(0)\n"
        "threading.Thread(target=runpy.run_path, args=sys.argv[:1], daemon=True).start()\n"
        "time.sleep(1000)\n"
    )
    job = launch(shell, each_backend, 3, library, JOB, "absent")
    job.wait_for("at the fault", 3)
    finding = once_it_hangs(shell, job.process.pid, "STALL").warning("STALL", [1])
    assert finding["stacks"][0]["thread"]["python"][0]["function"] == "wait_for_shard"


def test_script_that_hands_down_ranks_is_not_taken_for_one(shell, python):
    script = """if True:
        import os, subprocess, sys, torch
        for rank in "012":
            os.environ["RANK"] = rank
            child = subprocess.Popen([sys.executable, *sys.argv[1:]])
        child.wait()
    """
    variables = {"WORLD_SIZE": 3, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "GLOO_SOCKET_IFNAME": "lo"}
    job = shell.start(python, "-c", script, JOB, "absent", **variables)
    job.wait_for("at the fault", 3)
    assert once_it_hangs(shell, job.process.pid, "STALL").warning("STALL", [1])["waits"][0]["ranks"] == [0, 2]


def test_python_runs_the_command():
    env = {**os.environ, "PYTHONPATH": str(PREFIX / "lib/rankwatch/python")}
    assert subprocess.check_output([sys.executable, "-m", "rankwatch", "--version"], env=env).startswith(b"rankwatch ")
