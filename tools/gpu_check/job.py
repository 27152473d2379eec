"""Usage: job.py SCENARIO DEVICE. One of two ranks of a DDP job, in which rank 1 goes wrong as the scenario says."""

from __future__ import annotations

import datetime
import os
import signal
import sys
import time
from pathlib import Path
from typing import Callable

import torch
import torch.distributed as dist
from torch import nn

STEPS, BAD_STEP = 12, 8


def _train(scenario: str, device: torch.device, steps: int = STEPS) -> None:
    torch.manual_seed(0 if scenario == "same-data" else dist.get_rank())
    model = nn.parallel.DistributedDataParallel(nn.Linear(64, 3).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(steps):
        fault = scenario if (dist.get_rank(), step) == (1, BAD_STEP) else ""
        if scenario == "slow-gpu" and dist.get_rank() == 1:
            torch.cuda._sleep(2 * 10**8)
        parts = model(torch.rand(8, 64, device=device)).square().mean(0)
        optimizer.zero_grad()
        parts.sum().backward()
        losses = dict(zip(("loss_cls", "loss_bbox", "loss_mask"), parts.detach()))
        if fault in ("missing-key", "rescue"):
            del losses["loss_bbox"]
        if fault == "stall":
            signal.pause()
        if fault == "endless-kernel":
            torch.cuda._sleep(2**62)
        if fault == "flipped-bit":
            model.module.weight.detach().view(torch.int32)[1, 7] ^= 1
        for name in losses:
            dist.all_reduce(losses[name])
        print(step, {name: value.item() for name, value in losses.items()}, flush=True)
        optimizer.step()
        if (scenario, dist.get_rank(), step) == ("rescue", 0, BAD_STEP - 1):
            torch.save(model.module.state_dict(), "good.pt")


def _repair(device: torch.device) -> None:
    """Rank 1 leaves a head unused, and lacks its key. The sums are of copies, which a simulated GPU makes too."""

    class Heads(nn.ModuleDict):  # type: ignore[misc]
        def forward(self, images: torch.Tensor, names: list[str]) -> dict[str, torch.Tensor]:
            return {name: self[name](images).square().mean() for name in names}

    model = nn.parallel.DistributedDataParallel(Heads({name: nn.Linear(64, 3) for name in ("box", "cls")}).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(STEPS):
        names = ["cls"] if (dist.get_rank(), step) == (1, BAD_STEP) else ["box", "cls"]
        optimizer.zero_grad()
        torch.stack(list(model(torch.rand(8, 64, device=device), names).values())).sum().backward()
        optimizer.step()
        counts = {name: torch.tensor([1.0], device=device) for name in names}
        for name in counts:
            dist.all_reduce(counts[name])
        if counts["cls"].item() != 2:
            sys.exit(f"the sum of two ones was {counts['cls'].item()}")


def _until(name: str) -> None:
    while not os.path.exists(name):
        time.sleep(0.02)


def _held_stream(device: torch.device) -> None:
    """The check freezes the agent before the second step, and ends or continues it once the streams are held."""
    # Only copies and NCCL touch it, so that it is right on the simulated GPU too.
    weight = torch.tensor([1.0], device=device)
    optimizer = torch.optim.SGD([weight])
    for step in range(3):
        if step == 1:
            torch.cuda.synchronize()
            Path(f"ready{dist.get_rank()}").touch()
            _until("frozen")
        total = weight.clone()
        dist.all_reduce(total)
        optimizer.step()
        weight.copy_(total)
        if step == 1:
            time.sleep(0.5)
            Path(f"{'idle' if torch.cuda.current_stream().query() else 'held'}{dist.get_rank()}").touch()
    Path(f"weight{dist.get_rank()}={weight.item()}").touch()


def _capture_and_replay(device: torch.device) -> None:
    """Right after calls whose events the wrapper's thread is still polling."""
    value, graph = torch.tensor([1.0] * 4, device=device), torch.cuda.CUDAGraph()
    for _ in range(3):
        dist.all_reduce(value)
    with torch.cuda.graph(graph):
        dist.all_reduce(value)
    for _ in range(3):
        graph.replay()
    dist.all_reduce(value)
    if value.tolist() != [2.0**7] * 4:
        sys.exit(f"seven sums of ones gave {value.tolist()}")


def _digest_memory(device: torch.device) -> None:
    """The weights are large and the gradients are already there, so whatever an update takes is the hook's."""
    model = nn.parallel.DistributedDataParallel(nn.Linear(4096, 4096, device=device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.0, foreach=False)
    for _ in range(4):
        model(torch.rand(2, 4096, device=device)).sum().backward()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        optimizer.step()
        with open(f"grew{dist.get_rank()}", "a") as file:
            print(torch.cuda.max_memory_allocated() - before, file=file)
    torch.cuda.synchronize()


def _cycle(device: torch.device, on_host: bool) -> None:
    groups, value = [dist.new_group(), dist.new_group()], torch.ones(4, device=device)
    for step in range(4):
        for group in groups[:: -1 if (dist.get_rank(), step) == (1, 3) else 1]:
            dist.all_reduce(value, group=group, async_op=True).wait()
            if on_host:
                value.tolist()
        value.tolist()


def _absent_from(call: Callable[[torch.Tensor], object], device: torch.device) -> None:
    value = torch.ones(4, device=device)
    dist.all_reduce(value)
    for step in range(2):
        if (dist.get_rank(), step) == (1, 1):
            signal.pause()
        call(value)
        value.tolist()


def _exchange(value: torch.Tensor) -> None:
    peer = 1 - dist.get_rank()
    halves = [dist.P2POp(dist.isend, value.clone(), peer), dist.P2POp(dist.irecv, value, peer)]
    for work in dist.batch_isend_irecv(halves):
        work.wait()


def _idle_all_to_all(device: torch.device) -> None:
    for tokens in ([[2, 2], [2, 2]], [[0, 0], [0, 4]], [[2, 2], [2, 2]]):
        sent, received = tokens[dist.get_rank()], [row[dist.get_rank()] for row in tokens]
        into = torch.empty(sum(received), device=device)
        dist.all_to_all_single(into, torch.ones(sum(sent), device=device), received, sent)


def _timeout(device: torch.device) -> None:
    group = dist.new_group(timeout=datetime.timedelta(seconds=8))
    _absent_from(lambda value: dist.all_reduce(value, group=group), device)
    signal.pause()


SCENARIOS: dict[str, Callable[[torch.device], None]] = {
    "held-stream": _held_stream,
    "repair": _repair,
    "graph-capture": _capture_and_replay,
    "digest-memory": _digest_memory,
    "host-cycle": lambda device: _cycle(device, on_host=True),
    "stream-cycle": lambda device: _cycle(device, on_host=False),
    "batch": lambda device: _absent_from(_exchange, device),
    "split": lambda device: _absent_from(lambda _: dist.split_group(split_ranks=[[0, 1]]), device),
    "idle-all-to-all": _idle_all_to_all,
    "timeout": _timeout,
    "slow-gpu": lambda device: _train("slow-gpu", device, steps=24),
}


def main(scenario: str, kind: str) -> None:
    rank = int(os.environ["RANK"])
    device = torch.device("cuda", rank % torch.cuda.device_count()) if kind == "cuda" else torch.device("cpu")
    if kind == "cuda":
        torch.cuda.set_device(device)
    options = {"init_method": f"file://{os.path.abspath('store')}", "rank": rank, "world_size": 2}
    if scenario == "split":
        options["device_id"] = device
    dist.init_process_group("nccl" if kind == "cuda" else "gloo", **options)
    SCENARIOS.get(scenario, lambda device: _train(scenario, device))(device)
    dist.barrier()
    dist.destroy_process_group()


main(*sys.argv[1:])
