"""A job for turns.py whose GPUs do the work, which prints microseconds a step.

In `run-ahead`, each GPU is busy for 30 ms a step. The hosts pause for 60 ms in turn, which costs nothing for as long as
they are ahead. In `logged`, a GPU is busy for 50 ms, and its host reads ten reduced values before the update. So it has
no lead, and all that it does after the last value and before the next step's first kernel counts.
"""

from __future__ import annotations

import argparse
import os
import statistics
import tempfile
import time
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

PAUSE_SECONDS, PAUSE_EVERY = 0.06, 4
KEYS = 10


def _cycles_a_second() -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for _ in range(2):
        start.record()
        torch.cuda._sleep(10**8)
        end.record()
        end.synchronize()
    return 1e11 / float(start.elapsed_time(end))


class Busy(nn.Linear):  # type: ignore[misc]
    def __init__(self, seconds: float) -> None:
        super().__init__(8, 1, device="cuda")
        # Every way of running the job must have the same work, so the measure is coarse.
        self.cycles = int(seconds * round(_cycles_a_second(), -8))

    def forward(self, batch: Any) -> Any:
        torch.cuda._sleep(self.cycles)
        return super().forward(batch)


def _run_ahead(model: Any, optimizer: Any, batch: Any, steps: int = 32) -> float:
    start = time.perf_counter()
    for step in range(steps):
        # The first pause comes once the hosts have a lead.
        if step > 1 and step % PAUSE_EVERY == dist.get_rank() * PAUSE_EVERY // 2:
            time.sleep(PAUSE_SECONDS)
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / steps


def _logged(model: Any, optimizer: Any, batch: Any, steps: int = 8) -> float:
    losses = {f"loss_{i}": torch.zeros(1).cuda() for i in range(KEYS)}
    ends = []
    for _ in range(steps):
        optimizer.zero_grad()
        model(batch).sum().backward()
        for name in losses:
            dist.all_reduce(losses[name])
        for loss in losses.values():
            loss.item()
        ends.append(time.perf_counter())
        optimizer.step()
    torch.cuda.synchronize()
    return statistics.median(later - earlier for earlier, later in zip(ends, ends[1:]))


LOOPS = {"run-ahead": (_run_ahead, 0.03), "logged": (_logged, 0.05)}


def _rank(rank: int, options: argparse.Namespace, folder: str, turns: int, figures: int) -> None:
    torch.set_num_threads(1)
    torch.cuda.set_device(rank)
    loop, gpu_seconds = LOOPS[options.loop]
    busy = Busy(gpu_seconds)
    dist.init_process_group("nccl", init_method=f"file://{folder}/store", rank=rank, world_size=options.ranks)
    model = nn.parallel.DistributedDataParallel(busy)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batch = torch.ones(4, 8, device="cuda")
    while os.read(turns, 1):
        dist.barrier()
        seconds = loop(model, optimizer, batch)
        if rank == 0:
            os.write(figures, f"{seconds * 1e6}\n".encode())
    dist.barrier()
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("loop", choices=LOOPS)
    parser.add_argument("--ranks", type=int, required=True)
    options = parser.parse_args()
    # A forked rank loses its standard input, and libraries print to standard output.
    turns, figures = os.dup(0), os.dup(1)
    os.dup2(2, 1)
    with tempfile.TemporaryDirectory() as folder:
        arguments = (options, folder, turns, figures)
        torch.multiprocessing.start_processes(_rank, arguments, nprocs=options.ranks, start_method="fork")


main()
