"""A PyTorch job for turns.py, which prints microseconds: of an all-reduce in a loop over ten keys, or of a
DDP step that logs those keys.
"""

from __future__ import annotations

import argparse
import os
import statistics
import tempfile
import time
from typing import Any, Callable

import torch
import torch.distributed as dist
from torch import Tensor, nn

KEYS = 10
WIDTHS = {"cpu": 512, "cuda": 4096}


def _log(values: dict[str, Tensor]) -> None:
    for name in values:
        dist.all_reduce(values[name])


def _calls(device: torch.device) -> Callable[[], None]:
    values = {f"loss_{i}": torch.zeros(1, device=device) for i in range(KEYS)}
    return lambda: _log(values)


def _steps(device: torch.device, batch: int) -> Callable[[], None]:
    # Under DETAIL, these crash some builds of PyTorch.
    dist.Logger.set_construction_data_and_log = dist.Logger.set_runtime_stats_and_log = lambda *_: None
    width = WIDTHS[device.type]
    layers = [layer for _ in range(4) for layer in (nn.Linear(width, width), nn.ReLU())]
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers, nn.Linear(width, KEYS)).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    inputs = torch.randn(batch, width, device=device)

    def step() -> None:
        losses = model(inputs).square().mean(0)
        optimizer.zero_grad()
        losses.sum().backward()
        _log({f"loss_{i}": loss.clone() for i, loss in enumerate(losses.detach())})
        optimizer.step()

    return step


def _add_empty_kernel(library: Any) -> None:
    """The least that a hook on the dispatcher can cost."""
    below = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
    redispatch = torch.ops.c10d.allreduce_.default.redispatch
    library.impl("allreduce_", lambda keys, *args: redispatch(keys & below, *args), "BackendSelect", with_keyset=True)


def _time_us(work: Callable[[], None], device: torch.device) -> float:
    start = time.perf_counter()
    work()
    if device.type == "cuda":
        torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e6


def _rank(rank: int, options: argparse.Namespace, folder: str, turns: int, figures: int) -> None:
    torch.set_num_threads(1)
    device = torch.device(options.device, rank if options.device == "cuda" else None)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, init_method=f"file://{folder}/store", rank=rank, world_size=options.ranks)
    library = torch.library.Library("c10d", "IMPL")
    if options.empty_kernel:
        _add_empty_kernel(library)
    work, repeats, calls = (_steps(device, options.batch), 2, 1) if options.batch else (_calls(device), 10, KEYS)
    while os.read(turns, 1):
        # The first is left out, since the ranks wake at different times.
        times = [_time_us(work, device) for _ in range(repeats)][1:]
        if rank == 0:
            os.write(figures, f"{statistics.median(times) / calls}\n".encode())
    dist.barrier()
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--device", choices=WIDTHS, required=True)
    parser.add_argument("--ranks", type=int, required=True)
    parser.add_argument("--batch", type=int, help="time DDP steps")
    parser.add_argument("--empty-kernel", action="store_true")
    options = parser.parse_args()
    # A forked rank loses its standard input, and libraries print to standard output.
    turns, figures = os.dup(0), os.dup(1)
    os.dup2(2, 1)
    with tempfile.TemporaryDirectory() as folder:
        arguments = (options, folder, turns, figures)
        torch.multiprocessing.start_processes(_rank, arguments, nprocs=options.ranks, start_method="fork")


main()
