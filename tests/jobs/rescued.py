"""Jobs for --rescue. With FAULT they fail at step 5. With RESUME they load that file, or those shards, and go on."""

import gc
import glob
import hashlib
import io
import os
import signal
import time

import ranks
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

FAULT, STEPS = os.environ.get("FAULT"), 8


def fail(rank):
    if FAULT == "mismatch":
        dist.all_reduce(torch.ones(1), dist.ReduceOp.MAX if rank else dist.ReduceOp.SUM)
    elif FAULT == "deadlock":
        dist.recv(value := torch.ones(1), 1 - rank)
        value.item()
    elif (FAULT, rank) == ("dead", 0):
        os.kill(os.getpid(), signal.SIGKILL)
    elif (FAULT, rank) == ("frozen", 0):
        os.kill(os.getpid(), signal.SIGSTOP)
    elif (FAULT, rank) == ("asleep", 1):
        time.sleep(1000)


def network():
    torch.manual_seed(0)
    norm = nn.BatchNorm1d(8) if ranks.BACKEND == "gloo" else nn.Identity()
    return nn.Sequential(nn.Linear(4, 8), norm, nn.ReLU(), nn.Linear(8, 2))


def train(rank, model, optimizer, first, closure=False):
    for step in range(first, STEPS):
        torch.manual_seed(100 * step + rank)
        optimizer.param_groups[0]["lr"] = 0.1 / (step + 1)

        def run(step=step):
            optimizer.zero_grad()
            loss = model(torch.randn(6, 4)).square().mean()
            if step == 5:
                fail(rank)
            loss.backward()

        optimizer.step(run) if closure else (run(), optimizer.step())


def show(rank, tensors):
    digest = hashlib.sha256(repr([each.tolist() for each in tensors]).encode())
    print(f"weights {rank} {digest.hexdigest()}")


def replicas(rank):
    inner, first = network(), 0
    optimizer = torch.optim.Adam(inner.parameters())
    if "RESUME" in os.environ:
        saved = torch.load(os.environ["RESUME"])
        inner.load_state_dict(saved["models"][0])
        optimizer.load_state_dict(saved["optimizers"][0])
        first = saved["step"] + 1
    train(rank, DistributedDataParallel(inner), optimizer, first, closure="CLOSURE" in os.environ)
    if rank == 0:
        show(rank, inner.state_dict().values())


def dies_as_it_saves(rank):
    def die(*_):
        while len(glob.glob("saved/.claim*")) < 2:
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGKILL)

    if rank == 0:
        torch.save = die
    replicas(rank)


def sharded(rank):
    from torch.distributed.fsdp import fully_shard

    model, first = network(), 0
    for part in (model[0], model):
        fully_shard(part)
    optimizer = torch.optim.Adam(model.parameters())
    if "RESUME" in os.environ:
        names = {"torch": torch, "model": model, "optimizer": optimizer, "rank": rank}
        exec(os.environ["RESUME"], names)
        first = names["first_step"]
    train(rank, model, optimizer, first)
    show(rank, [getattr(each, "_local_tensor", each) for each in model.state_dict().values()])


def runs_ahead(rank):
    """Kernels compute nothing here, so the optimizer counts its updates with a copy that the stream makes."""
    numbers = torch.arange(100.0, device="cpu").pin_memory()

    class Counting(torch.optim.Adam):
        def step(self):
            state = self.state[weight]
            state["step"] = state.get("step", torch.zeros((), device="cpu")).add_(1)
            weight.data.copy_(numbers[int(state["step"]) :][:1], non_blocking=True)

    model = nn.Module()
    weight = model.weight = nn.Parameter(torch.empty(1))
    model.forward = lambda: None
    optimizer = Counting(model.parameters())
    for step in range(9):
        model()
        if step == 3:
            torch.cuda._sleep(2 * 10**9)  # So the GPU has yet to make two good updates when the job is stopped.
        if step == 5:
            # This waits until their gates have opened. The mismatch would close one that had not.
            torch.save(0, io.BytesIO())
            fail(rank)
        dist.all_reduce(torch.empty(1))
        optimizer.step()
    print("all queued")
    torch.cuda.synchronize()


def spoilt(rank):
    model = DistributedDataParallel(network())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    weight = model.module[0].weight
    for step in range(6):
        optimizer.zero_grad()
        model(torch.randn(6, 4)).square().mean().backward()
        if step == 5 and os.environ["BY"] == "nan":
            weight.grad.fill_(torch.nan)
        if step == 1 and os.environ["BY"] == "drift" and rank == 0:
            weight.data += 1
        optimizer.step()
    if os.environ["BY"] == "edit":
        nn.init.zeros_(weight)
    if os.environ["BY"] == "freeing":
        del optimizer
        gc.collect()
    if os.environ["BY"] == "drift":
        ranks.wait_for("go")
    fail(rank)
    time.sleep(1000)


def unheld(rank):
    model = DistributedDataParallel(network())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(2):
        model(torch.randn(6, 4)).square().mean().backward()
        if step == 1:
            print("ready")
            ranks.wait_for("go")
            fail(rank)
        optimizer.step()
    print("updated")
    time.sleep(1000)


ranks.main(globals())
