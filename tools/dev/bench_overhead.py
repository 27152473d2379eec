"""What watching costs a job, on the CPU and on the simulated GPU."""

from __future__ import annotations

import subprocess
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.bench.costs import Costs
from tools.bench.turns import compare, require_all_checked, spread
from tools.dev import bazel, simulated_gpu
from tools.dev.bench_runs import PREFIX, megabytes, run, watch
from tools.dev.environments import ROOT, environment

ROUNDS = 5
STEP_ROUNDS = 9  # Each process has a speed of its own, by about 1%.


def _costs(folder: Path, turns: int, rounds: int = ROUNDS) -> Costs:
    return Costs(PREFIX, str(environment("torch") / "bin/python"), "cpu", folder, rounds, turns)


def _show(title: str, figures: dict[str, str]) -> None:
    print(title, *(f"  {name:<28}{text}" for name, text in figures.items()), sep="\n", flush=True)


def hook(folder: Path) -> None:
    for ranks in (1, 2):
        _show(f"microseconds per PyTorch call, ranks: {ranks}", _costs(folder, 30).torch_call_us(ranks))
    on_nccl = Costs(PREFIX, str(simulated_gpu.python("pypi-2.13")), "cuda", folder, ROUNDS, 30)
    _show("the same on NCCL and the simulated GPU, ranks: 1", on_nccl.torch_call_us(1))


def step(folder: Path) -> None:
    for ranks in (1, 2):
        _show(f"microseconds per DDP step, ranks: {ranks}", _costs(folder, 19, STEP_ROUNDS).ddp_step_us(ranks))


def repair(folder: Path) -> None:
    _show("microseconds per watched DDP step, ranks: 2", _costs(folder, 80, 2 * ROUNDS).repair_step_us(2))


def large_steps(folder: Path) -> None:
    for kind, ranks, turns in (("ddp", 1, 15), ("tensor", 1, 9), ("fsdp", 2, 4)):
        figures = _costs(folder, turns, STEP_ROUNDS).large_step_us(ranks, kind)
        _show(f"microseconds per step: {kind}, ranks: {ranks}", figures)


def _gpu_job(loop: str, ranks: int) -> list[str]:
    return [str(simulated_gpu.python()), str(ROOT / "tools/bench/gpu_job.py"), loop, f"--ranks={ranks}"]


def gpu_step(folder: Path) -> None:
    for ranks in (1, 2):
        job = _gpu_job("logged", ranks)
        ways = {"alone": job, "default flags": [*watch(), *job], "--check=async": [*watch("--check=async"), *job]}
        _show(
            f"microseconds per DDP step on the simulated GPU, ranks: {ranks}", compare(ways, ranks, ROUNDS, 8, folder)
        )


def run_ahead(folder: Path) -> None:
    job = _gpu_job("run-ahead", 2)
    ways = {
        "alone": job,
        "default flags": [*watch(), *job],
        "--check=async": [*watch("--check=async"), *job],
        "gate on the host": ["env", "SIMULATED_GPU_NO_STREAM_WAITS=1", *watch(), *job],
    }
    _show("microseconds per step, with hosts that pause in turn", compare(ways, 2, ROUNDS, 3, folder))


def beside_pytorch(folder: Path) -> None:
    for batch, steps in ((4, 2000), (32, 500), (256, 100)):
        _show(f"images a second, in batches of {batch}", _costs(folder, 0).trainer_images_per_second(batch, steps))


def _busy_seconds(pid: int) -> float:
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def _agent_once(command: list[str], folder: Path) -> tuple[float, float]:
    """Returns the percentage of a core, and the peak megabytes."""
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as agent:
        assert agent.stdout is not None
        agent.stdout.readline()
        start, busy = time.monotonic(), _busy_seconds(agent.pid)
        agent.stdout.readline()
        figures = 100 * (_busy_seconds(agent.pid) - busy) / (time.monotonic() - start), megabytes(agent.pid, "VmHWM")
    require_all_checked(folder / "out")
    return figures


def native(folder: Path) -> None:
    job, rate = bazel.program("tools/bench", "nccl_job"), bazel.program("tools/bench", "analysis_rate")
    idle = ["env", f"LD_PRELOAD={bazel.program('tools/bench', 'libidle_all_reduce.so')}", job]
    _show("nanoseconds per NCCL call that does nothing", _costs(folder, 200).nccl_call_ns(idle))
    added = [1000 * (run([*watch(), "true"], folder)[0] - run(["true"], folder)[0]) for _ in range(20)]
    print(f"milliseconds added to a command's start and end: {spread(added)}")
    for calls in ("1000", "0"):
        shares, peaks = zip(*(_agent_once([*watch(), job, "paced", calls], folder) for _ in range(ROUNDS)))
        print(f"agent for 8 ranks at {calls} calls a second: {spread(shares, 2)}% of a core, {max(peaks):.0f} MB")
    for ranks in ("8", "1024", "16384"):
        rates = [float(run([rate, ranks], folder)[1]) for _ in range(ROUNDS)]
        print(f"analysis of {ranks} ranks: {spread(rates)} million rank-calls a second", flush=True)


def _churn_once(what: str, count: str, watched: bool, folder: Path) -> dict[str, list[float]]:
    job = [str(environment("torch") / "bin/python"), str(ROOT / "tools/bench/churn_job.py"), what, count]
    command = ["env", "GLOO_SOCKET_IFNAME=lo", *(watch("--stall-after=1h") if watched else []), *job]
    sizes: dict[str, list[float]] = defaultdict(list)
    with subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as ran:
        assert ran.stdin is not None and ran.stdout is not None
        for line in ran.stdout:
            sizes["rank, watched" if watched else "rank, alone"].append(megabytes(int(line), "RssAnon"))
            if watched:
                sizes["agent"].append(megabytes(ran.pid, "RssAnon"))
            ran.stdin.write(b"\n")
    if ran.returncode:
        raise subprocess.CalledProcessError(ran.returncode, command)
    return sizes


def churn(folder: Path) -> None:
    for what, count in (("workers", "5000"), ("groups", "50000")):
        # Gloo sleeps through most of a group's life, so the two ways run at once.
        with ThreadPoolExecutor() as pool:
            runs = [pool.submit(_churn_once, what, count, watched, folder) for watched in (False, True)]
        sizes = {**runs[0].result(), **runs[1].result()}
        figures = {who: " ".join(f"{size:.1f}" for size in each) for who, each in sizes.items()}
        _show(f"megabytes after each tenth of {count} {what}", figures)
