"""The benchmarks. Those that measure time print its median and its range."""

from __future__ import annotations

import json
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Callable

from tools.dev import bazel, bench_cluster, bench_dumps, bench_overhead
from tools.dev.bench_runs import PREFIX, run, watch
from tools.dev.environments import ROOT, environment
from tools.dev.install import install

TRAIN = [str(PREFIX / "bin/rankwatch-train"), "--device=cpu"]
STOPPED = 86


def _show(what: str, values: list[float]) -> None:
    print(f"{what:<44}{statistics.median(values):8.3f}  ({min(values):.3f} to {max(values):.3f}, {len(values)} runs)")


def detection(folder: Path) -> None:
    python = str(environment("torch") / "bin/python")
    torchrun = [python, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    nccl_job = bazel.program("tools/bench", "nccl_job")
    jobs = {
        "trainer, 4 ranks": [[*TRAIN, "--ranks=4", "--reduce=per-key", f"--seed={seed}"] for seed in range(200)],
        "hang with no gate, 8 ranks": [[nccl_job, "hang", str(ms)] for ms in range(100, 300)],
        "PyTorch example, 2 ranks": [[*torchrun, str(ROOT / "examples/missing_loss_keys.py")]] * 10,
    }
    for name, commands in jobs.items():
        delays = []
        for command in commands:
            run([*watch(), *command], folder, STOPPED)
            delays.append(json.loads((folder / "out/report.json").read_text())["findings"][0]["detection_ms"])
        _show(f"call to verdict in ms: {name}", delays)
        if len(delays) >= 100:
            print(f"  99th percentile: {statistics.quantiles(delays, n=100)[-1]:.1f}", flush=True)


def trainer(folder: Path) -> None:
    runs: dict[str, list[dict[str, Any]]] = {"alone": [], "watched": []}
    for seed in range(1, 4):
        command = [*TRAIN, "--ranks=2", f"--seed={seed}", "--summary=summary.json"]
        for how, summaries in runs.items():
            seconds, _ = run([*watch(), *command] if how == "watched" else command, folder)
            summaries.append({**json.loads((folder / "summary.json").read_text()), "seconds": seconds})
    for how, summaries in runs.items():
        for figure in ("seconds", "accuracy", "mean_iou"):
            _show(f"trainer, 2 ranks, {how}: {figure}", [summary[figure] for summary in summaries])


def simulation(folder: Path) -> None:
    program = bazel.program("tests/simulation", "simulate")
    runs = [
        subprocess.Popen([program, jobs, "100000"], cwd=folder, stdout=subprocess.PIPE, text=True)
        for jobs in ("healthy", "faulty", "silent")
    ]
    for each in runs:
        print(each.communicate()[0])
    if any(each.returncode for each in runs):
        raise subprocess.CalledProcessError(1, [program])


BENCHMARKS: dict[str, Callable[[Path], None]] = {
    "detection": detection,
    "native": bench_overhead.native,
    "hook": bench_overhead.hook,
    "step": bench_overhead.step,
    "repair": bench_overhead.repair,
    "large-steps": bench_overhead.large_steps,
    "gpu-step": bench_overhead.gpu_step,
    "run-ahead": bench_overhead.run_ahead,
    "trainer": trainer,
    "pytorch": bench_overhead.beside_pytorch,
    "simulation": simulation,
    "scale": bench_cluster.scale,
    "memory": bench_cluster.memory,
    "churn": bench_overhead.churn,
    "dumps": bench_dumps.dumps,
    "logs": bench_dumps.logs,
}


def bench(name: str | None) -> int:
    install(PREFIX)
    for each in [name] if name else BENCHMARKS:
        with tempfile.TemporaryDirectory(prefix="rankwatch-bench-") as folder:
            BENCHMARKS[each](Path(folder))
    return 0
