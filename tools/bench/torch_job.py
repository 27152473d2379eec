"""A PyTorch job for turns.py, which prints microseconds: of an all-reduce in a loop over ten keys, or of a step."""

from __future__ import annotations

import argparse
import os
import socket
import statistics
import time
from typing import Any, Callable

import torch
import torch.distributed as dist
from torch import Tensor, nn

KEYS = 10
NARROW = 64
WIDTHS = {"cpu": 512, "cuda": 4096}


def _log(values: dict[str, Tensor]) -> None:
    for name in values:
        dist.all_reduce(values[name])


def _calls(device: torch.device) -> Callable[[], None]:
    values = {f"loss_{i}": torch.zeros(1, device=device) for i in range(KEYS)}
    return lambda: _log(values)


def _logging_step(device: torch.device, batch: int) -> Callable[[], None]:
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


def _training(model: Any, inputs: Tensor) -> Callable[[], None]:
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)

    def step() -> None:
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()

    return step


def _transformer(device: torch.device) -> Any:
    """It has 1,000 submodules and 1,200 parameters. It is narrow, so the hook's share of its step is large."""
    layers = (nn.TransformerEncoderLayer(NARROW, 4, 4 * NARROW, dropout=0, batch_first=True) for _ in range(100))
    return nn.Sequential(*layers).to(device)


def _ddp_transformer(device: torch.device, batch: int) -> Callable[[], None]:
    model = nn.parallel.DistributedDataParallel(_transformer(device))
    return _training(model, torch.randn(batch, 16, NARROW, device=device))


def _fsdp_transformer(device: torch.device, batch: int) -> Callable[[], None]:
    from torch.distributed.fsdp import fully_shard

    model, mesh = _transformer(device), dist.init_device_mesh(device.type, (dist.get_world_size(),))
    for module in (*model, model):
        fully_shard(module, mesh=mesh)
    return _training(model, torch.randn(batch, 16, NARROW, device=device))


def _tensor_parallel(device: torch.device, batch: int) -> Callable[[], None]:
    """Each of 250 blocks makes one all-reduce in each pass, as Megatron's do."""

    class Reduced(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(context: Any, values: Tensor) -> Tensor:
            dist.all_reduce(values)
            return values

        @staticmethod
        def backward(context: Any, gradients: Tensor) -> Tensor:
            gradients = gradients.clone()
            dist.all_reduce(gradients)
            return gradients

    class Block(nn.Linear):  # type: ignore[misc]
        def forward(self, values: Tensor) -> Tensor:
            return values + Reduced.apply(super().forward(values) / 100)

    model = nn.Sequential(*(Block(2 * NARROW, 2 * NARROW) for _ in range(250))).to(device)
    return _training(model, torch.randn(batch, 2 * NARROW, device=device))


STEPS = {"logging": _logging_step, "ddp": _ddp_transformer, "fsdp": _fsdp_transformer, "tensor": _tensor_parallel}


def _add_empty_kernel(library: Any) -> None:
    """The least that a hook on the dispatcher can cost."""
    below = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)

    def pass_on(name: str) -> None:
        forward = getattr(torch.ops.c10d, name).default._handle.redispatch_boxed
        library.impl(name, lambda keys, *args: forward(keys & below, *args), "BackendSelect", with_keyset=True)

    for name in ("allreduce_", "_allgather_base_", "_reduce_scatter_base_"):
        pass_on(name)


def _time_us(work: Callable[[], None], device: torch.device) -> float:
    start = time.perf_counter()
    work()
    if device.type == "cuda":
        torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e6


def _rank(rank: int, options: argparse.Namespace, port: int, turns: int, figures: int) -> None:
    torch.set_num_threads(1)
    device = torch.device(options.device, rank if options.device == "cuda" else None)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, init_method=f"tcp://127.0.0.1:{port}", rank=rank, world_size=options.ranks)
    library = torch.library.Library("c10d", "IMPL")
    if options.empty_kernel:
        _add_empty_kernel(library)
    # Under DETAIL, these crash some builds of PyTorch.
    dist.Logger.set_construction_data_and_log = dist.Logger.set_runtime_stats_and_log = lambda *_: None
    work = STEPS[options.step](device, options.batch) if options.step else _calls(device)
    repeats, calls = (2, 1) if options.step else (50, KEYS)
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
    parser.add_argument("--step", choices=STEPS, help="time steps of this kind, and not calls")
    parser.add_argument("--batch", type=int)
    parser.add_argument("--empty-kernel", action="store_true")
    options = parser.parse_args()
    # A forked rank loses its standard input, and libraries print to standard output.
    turns, figures = os.dup(0), os.dup(1)
    os.dup2(2, 1)
    with socket.create_server(("127.0.0.1", 0)) as free:
        arguments = (options, free.getsockname()[1], turns, figures)
    torch.multiprocessing.start_processes(_rank, arguments, nprocs=options.ranks, start_method="fork")


main()
