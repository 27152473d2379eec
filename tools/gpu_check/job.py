"""Usage: job.py SCENARIO DEVICE. One of two ranks of a DDP job, in which rank 1 goes wrong as the scenario says."""

from __future__ import annotations

import os
import signal
import sys

import torch
import torch.distributed as dist
from torch import nn

STEPS, BAD_STEP = 12, 8


def _train(scenario: str, device: torch.device) -> None:
    model = nn.parallel.DistributedDataParallel(nn.Linear(64, 3).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(STEPS):
        fault = scenario if (dist.get_rank(), step) == (1, BAD_STEP) else ""
        parts = model(torch.rand(8, 64, device=device)).square().mean(0)
        optimizer.zero_grad()
        parts.sum().backward()
        losses = dict(zip(("loss_cls", "loss_bbox", "loss_mask"), parts.detach()))
        if fault == "missing-key":
            del losses["loss_bbox"]
        if fault == "stall":
            signal.pause()
        if fault == "endless-kernel":
            torch.cuda._sleep(2**62)
        for name in losses:
            dist.all_reduce(losses[name])
        print(step, {name: value.item() for name, value in losses.items()}, flush=True)
        optimizer.step()


def _capture_and_replay(device: torch.device) -> None:
    """Right after calls whose events the wrapper's thread is still polling."""
    value, graph = torch.ones(4, device=device), torch.cuda.CUDAGraph()
    for _ in range(3):
        dist.all_reduce(value)
    with torch.cuda.graph(graph):
        dist.all_reduce(value)
    for _ in range(3):
        graph.replay()
    dist.all_reduce(value)
    if value.tolist() != [2.0**7] * 4:
        sys.exit(f"seven sums of ones gave {value.tolist()}")


def main(scenario: str, kind: str) -> None:
    rank = int(os.environ["RANK"])
    device = torch.device("cuda", rank % torch.cuda.device_count()) if kind == "cuda" else torch.device("cpu")
    if kind == "cuda":
        torch.cuda.set_device(device)
    store = f"file://{os.path.abspath('store')}"
    dist.init_process_group("nccl" if kind == "cuda" else "gloo", init_method=store, rank=rank, world_size=2)
    _train(scenario, device)
    if scenario == "graph-capture":
        _capture_and_replay(device)
    dist.barrier()
    dist.destroy_process_group()


main(*sys.argv[1:])
