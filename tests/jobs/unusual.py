"""Correct jobs that come close to looking wrong."""

import multiprocessing
import os

import ranks
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import rankwatch


def network():
    return nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 1))


def step(model, optimizer):
    optimizer.zero_grad()
    model(torch.randn(4, 8)).square().mean().backward()
    optimizer.step()


def async_save(rank):
    import torch.distributed.checkpoint as dcp

    model = DistributedDataParallel(network())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    group, saving = dist.new_group(backend="gloo"), None
    for number in range(12):
        step(model, optimizer)
        if number % 4 == 0:
            if saving is not None:
                saving.result()
            saving = dcp.async_save({"model": model.state_dict()}, checkpoint_id=f"saved{number}", process_group=group)
    saving.result()
    assert os.path.exists("saved8/.metadata")


def pipelining(rank):
    from torch.distributed import pipelining as pipes

    def stage(index, count):
        return pipes.PipelineStage(nn.Linear(8, 8), index, count, torch.ones(0).device)

    loss = nn.functional.mse_loss
    for make in (
        lambda: pipes.ScheduleGPipe(stage(rank, 2), 4, loss),
        lambda: pipes.Schedule1F1B(stage(rank, 2), 4, loss),
        lambda: pipes.ScheduleInterleaved1F1B([stage(rank, 4), stage(rank + 2, 4)], 4, loss),
    ):
        schedule = make()
        for _ in range(3):
            schedule.step(torch.randn(8, 8)) if rank == 0 else schedule.step(target=torch.randn(8, 8))


def halo_exchange(rank):
    size = dist.get_world_size()
    neighbours = {"left": (rank - 1) % size, "right": (rank + 1) % size}
    for _ in range(3):
        rankwatch.step()
        edges = {side: torch.full((4,), float(rank)) for side in neighbours}
        halos = {side: torch.empty(4) for side in neighbours}
        pending = [dist.isend(edge, neighbours[side]) for side, edge in edges.items()]
        for side, halo in halos.items():
            with rankwatch.key(side):
                pending.append(dist.irecv(halo, neighbours[side]))
        for work in pending:
            work.wait()
        assert {side: halo[0] for side, halo in halos.items()} == neighbours


def grad_scaler(rank):
    """The gradients overflow on one rank, and are summed once by DDP and once by hand."""
    model = DistributedDataParallel(network())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    scaler = torch.amp.GradScaler("cpu")
    for number in range(6):
        optimizer.zero_grad()
        loss = model(torch.randn(4, 8)).square().mean()
        scaler.scale(loss * (1e38 if number % 2 == rank == 1 else 1)).backward()
        for each in [parameter.grad for parameter in model.parameters()]:
            dist.all_reduce(each)
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() == 2**13


def two_optimizers(rank):
    maker, critic = DistributedDataParallel(nn.Linear(8, 8)), DistributedDataParallel(network())
    optimizers = [torch.optim.SGD(model.parameters(), lr=0.1) for model in (maker, critic)]
    for _ in range(4):
        step(critic, optimizers[1])
        step(lambda noise: critic(maker(noise)), optimizers[0])


def optimizer_in_backward(rank):
    model = network()

    def update(parameter):
        dist.all_reduce(parameter.grad)
        optimizers[parameter].step()
        optimizers[parameter].zero_grad()

    optimizers = {parameter: torch.optim.SGD([parameter], lr=0.01) for parameter in model.parameters()}
    for parameter in optimizers:
        parameter.register_post_accumulate_grad_hook(update)
    for _ in range(4):
        model(torch.randn(4, 8)).square().mean().backward()


def reentrant_backward(rank):
    from torch.utils.checkpoint import checkpoint

    class Recomputed(nn.Sequential):
        def forward(self, batch):
            return checkpoint(self[1], self[0](batch), use_reentrant=True)

    model = DistributedDataParallel(Recomputed(*network()), bucket_cap_mb=1e-5)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(4):
        step(model, optimizer)


def two_independent_worlds():
    def gathers(rank):
        for _ in range(20):
            dist.all_gather_object([None] * 3, rank)

    launchers = [
        multiprocessing.get_context("fork").Process(target=ranks.run, args=arguments)
        for arguments in [(two_optimizers, 2), (gathers, 3)]
    ]
    for launcher in launchers:
        launcher.start()
    for launcher in launchers:
        launcher.join()
        assert launcher.exitcode == 0


ranks.main(globals())
