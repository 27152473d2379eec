"""A job for turns.py on two GPUs, which prints microseconds a step.

Each GPU is busy for 30 ms a step. The hosts pause for 60 ms in turn, which costs nothing for as long as they are ahead.
"""

from __future__ import annotations

import os
import tempfile
import time

import torch
import torch.distributed as dist
from torch import nn

GPU_SECONDS, PAUSE_SECONDS = 0.03, 0.06
STEPS, PAUSE_EVERY = 32, 4


def _cycles_a_second() -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for _ in range(2):
        start.record()
        torch.cuda._sleep(10**8)
        end.record()
        end.synchronize()
    return 1e11 / float(start.elapsed_time(end))


def _rank(rank: int, folder: str, turns: int, figures: int) -> None:
    torch.set_num_threads(1)
    torch.cuda.set_device(rank)
    # Every way of running the job must have the same work, so the measure is coarse.
    cycles = int(GPU_SECONDS * round(_cycles_a_second(), -8))
    dist.init_process_group("nccl", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    model = nn.parallel.DistributedDataParallel(nn.Linear(8, 1).cuda())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batch = torch.ones(4, 8, device="cuda")
    while os.read(turns, 1):
        dist.barrier()
        start = time.perf_counter()
        for step in range(STEPS):
            # The first pause comes once the hosts have a lead.
            if step > 1 and step % PAUSE_EVERY == rank * PAUSE_EVERY // 2:
                time.sleep(PAUSE_SECONDS)
            torch.cuda._sleep(cycles)
            optimizer.zero_grad()
            model(batch).sum().backward()
            optimizer.step()
        torch.cuda.synchronize()
        if rank == 0:
            os.write(figures, f"{(time.perf_counter() - start) / STEPS * 1e6}\n".encode())
    dist.barrier()
    dist.destroy_process_group()


def main() -> None:
    # A forked rank loses its standard input, and libraries print to standard output.
    turns, figures = os.dup(0), os.dup(1)
    os.dup2(2, 1)
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(_rank, (folder, turns, figures), nprocs=2, start_method="fork")


main()
