"""Times `rankwatch analyze` on dumps, beside PyTorch's torchfrtrace, and on logs. Both grow ten times in size."""

from __future__ import annotations

import json
import os
import shutil
import statistics
import subprocess
import time
from pathlib import Path

from tools.dev import job_logs
from tools.dev.bench_runs import RANKWATCH
from tools.dev.environments import environment
from tools.dev.nccl_dumps import Recorder, write

NODE = 8
CULPRIT = 77
PREFIX = "nccl_trace_rank_"


def _rank(ranks: int, entries: int, node: int, faulty: bool) -> bytes:
    """Three calls in four stay within the node. The culprit's last one has another size."""
    own = str(node + 1)
    recorder = Recorder({"0": range(ranks), own: range(node * NODE, (node + 1) * NODE)})
    for i in range(1, entries):
        recorder.call("all_reduce", 1024 * (1 + i % 16), "0" if i % 4 == 0 else own, line=10 + i % 16)
    return recorder.call("all_reduce", 3 if faulty else 5, state="scheduled").pickled()


def _make(folder: Path, ranks: int, entries: int) -> Path:
    dumps: list[bytes] = []
    for node in range(ranks // NODE):
        dumps += [_rank(ranks, entries, node, False)] * NODE
    dumps[CULPRIT] = _rank(ranks, entries, CULPRIT // NODE, True)
    return write(folder, dumps, PREFIX)


def _measure(command: list[str], log: Path) -> tuple[float, float]:
    """Returns seconds and peak megabytes."""
    start = time.monotonic()
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
        usage = os.wait4(process.pid, 0)[2]
    return time.monotonic() - start, usage.ru_maxrss / 1024


def _rankwatch(dumps: Path) -> tuple[float, float]:
    out = dumps.with_name("out")
    shutil.rmtree(out, ignore_errors=True)
    command = [RANKWATCH, "analyze", str(dumps), f"--out={out}"]
    figures = _measure(command, dumps.with_name("log"))
    if json.loads((out / "report.json").read_text())["findings"][0]["culprits"] != [CULPRIT]:
        raise subprocess.CalledProcessError(1, command)
    return figures


def _torchfrtrace(dumps: Path) -> tuple[float, float]:
    command = [str(environment("torch") / "bin/torchfrtrace"), str(dumps), f"--prefix={PREFIX}"]
    log = dumps.with_name("log")
    figures = _measure(command, log)
    if f"Culprit rank {CULPRIT}" not in log.read_text():
        print(log.read_text()[-2000:])
        raise subprocess.CalledProcessError(1, command)
    return figures


def _show(what: str, runs: list[tuple[float, float]]) -> float:
    seconds = [run[0] for run in runs]
    median = statistics.median(seconds)
    spread = f"({min(seconds):.2f} to {max(seconds):.2f}, {len(runs)} runs)"
    print(f"{what:<42}{median:8.2f} s  {spread}  {max(run[1] for run in runs):,.0f} MB", flush=True)
    return median


def dumps(folder: Path) -> None:
    made = _make(folder / "dumps", 1024, 2000)
    ours = [_rankwatch(made) for _ in range(3)]
    theirs = _show("torchfrtrace, 1,024 ranks x 2,000 entries", [_torchfrtrace(made)])
    base = _show("rankwatch, 1,024 ranks x 2,000 entries", ours + [_rankwatch(made) for _ in range(3)])
    print(f"  {theirs / base:.0f} times as fast")
    for ranks, entries in ((10240, 2000), (1024, 20000)):
        shutil.rmtree(made)
        _make(made, ranks, entries)
        large = _show(f"rankwatch, {ranks:,} ranks x {entries:,} entries", [_rankwatch(made) for _ in range(3)])
        print(f"  {large / base:.1f} times as long")


def logs(folder: Path) -> None:
    """The failure is at the very end, after ordinary lines of progress and of NCCL's."""
    lines = (
        f"[rank{step % 8}]:step {step} loss {1 / (step + 1):.6f} lr 0.000300 tokens/s {7919 * step % 10007}\n"
        f"node0:{step}:77 [{step % 8}] NCCL INFO AllReduce: opCount {step:x} sendbuff 0x7f{step * 4096:010x}\n"
        for step in range(6000)
    )
    block, log = "".join(lines).encode(), folder / "slurm-1.out"
    for megabytes in (100, 1000):
        with log.open("wb") as file:
            file.writelines([block] * (megabytes * 10**6 // len(block) + 1))
            file.write(job_logs.hung(size=128, absent=CULPRIT).encode())
        seconds, peaks = zip(*(_rankwatch(log) for _ in range(3)))
        spread = f"({min(seconds):.2f} to {max(seconds):.2f})"
        print(f"a log of {megabytes} MB: {statistics.median(seconds):.2f} s {spread}, {max(peaks):.0f} MB", flush=True)
