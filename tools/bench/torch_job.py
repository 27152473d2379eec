"""A PyTorch job on Gloo that times itself, and prints the median in microseconds.

torch_job.py calls RANKS         an all-reduce in a loop over ten keys
torch_job.py steps RANKS BATCH   a DDP step that logs those keys
"""

from __future__ import annotations

import statistics
import sys
import tempfile
import time
from typing import Callable

import torch
import torch.distributed as dist
from torch import Tensor, nn

KEYS = 10
WIDTH = 512


def _log(values: dict[str, Tensor]) -> None:
    for name in values:
        dist.all_reduce(values[name])


def _median_us(work: Callable[[], None], turns: int) -> float:
    """A tenth of the turns warm up."""
    times = []
    for _ in range(turns):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times[turns // 10 :]) * 1e6


def _calls() -> float:
    values = {f"loss_{i}": torch.zeros(1) for i in range(KEYS)}
    return _median_us(lambda: _log(values), 300) / KEYS


def _steps(batch: int) -> float:
    layers = [layer for _ in range(4) for layer in (nn.Linear(WIDTH, WIDTH), nn.ReLU())]
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers, nn.Linear(WIDTH, KEYS)))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    inputs = torch.randn(batch, WIDTH)

    def step() -> None:
        losses = model(inputs).square().mean(0)
        optimizer.zero_grad()
        losses.sum().backward()
        _log({f"loss_{i}": loss.clone() for i, loss in enumerate(losses.detach())})
        optimizer.step()

    return _median_us(step, 80)


def _rank(rank: int, ranks: int, folder: str) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=ranks)
    median = _calls() if sys.argv[1] == "calls" else _steps(int(sys.argv[3]))
    if rank == 0:
        print(median, flush=True)
    dist.barrier()
    dist.destroy_process_group()


with tempfile.TemporaryDirectory() as scratch:
    size = int(sys.argv[2])
    torch.multiprocessing.start_processes(_rank, (size, scratch), nprocs=size, start_method="fork")
