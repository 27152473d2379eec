"""Training loops on NCCL, for the gate on the stream and the times of steps."""

import os
import time

import ranks
import torch
import torch.distributed as dist
from torch import nn


def regressor():
    model = nn.parallel.DistributedDataParallel(nn.Linear(4, 1))
    return model, torch.optim.SGD(model.parameters(), lr=0.1)


def backward(model, optimizer):
    loss = model(torch.rand(2, 4)).square().sum()
    optimizer.zero_grad()
    loss.backward()
    return loss


def late_peer(rank):
    """Rank 0 is the root of a broadcast, which needs nobody, so only the gate can hold its update."""
    weight = nn.Parameter(torch.ones(1))
    optimizer = torch.optim.SGD([weight], lr=0.5)
    dist.barrier()
    if rank == 1:
        ranks.wait_for("go")
    dist.broadcast(torch.ones(1), 0)
    torch.cuda.synchronize()
    print(f"rank {rank} has made the call")
    optimizer.step()
    print(f"rank {rank} has queued its update, and its stream is idle: {torch.cuda.current_stream().query()}")
    torch.cuda.synchronize()
    print(f"rank {rank} has updated")


def interrupted(rank):
    """The ranks wait before a step, for the test to do something to the agent."""
    model, optimizer = regressor()
    for step in range(6):
        if step == 3:
            print("ready")
            ranks.wait_for("go")
        backward(model, optimizer)
        if step == 3:
            print("at the gate")
        optimizer.step()
    weights = torch.cat([each.detach().flatten() for each in model.parameters()]).tolist()
    print("weights", rank, weights)


def saves_after_a_mismatch(rank):
    model, optimizer = regressor()
    for step in range(5):
        backward(model, optimizer)
        logged = {name: torch.ones(1) for name in sorted("ab", reverse=(rank, step) == (1, 3))}
        for value in logged.values():
            dist.all_reduce(value)
        optimizer.step()
        torch.save({"step": step, **model.state_dict()}, f"saved{rank}.pt")


def whole_step_in_a_graph(rank):
    weight = nn.Parameter(torch.ones(4))
    weight.grad = torch.ones(4)
    optimizer, graph = torch.optim.SGD([weight]), torch.cuda.CUDAGraph()
    for _ in range(3):
        dist.all_reduce(weight.grad)
        optimizer.step()
    with torch.cuda.graph(graph):
        dist.all_reduce(weight.grad)
        optimizer.step()
    for _ in range(3):
        graph.replay()


def slow(rank):
    model, optimizer = regressor()
    delay = 0.15 if rank == 1 else 0.01
    for _ in range(24):
        loss = model(torch.rand(2, 4)).sum()
        torch.cuda._sleep(int(delay * 1e9)) if os.environ["SLOW"] == "gpu" else time.sleep(delay)
        loss.backward()
        optimizer.step()
        if "READS_LOSS" in os.environ:
            loss.item()


ranks.main(globals())
