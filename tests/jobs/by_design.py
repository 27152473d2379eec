"""Correct jobs whose ranks differ, or are alike, on purpose."""

import contextlib
import copy

import ranks
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

DEVICE = "cuda" if ranks.BACKEND == "nccl" else "cpu"
STEPS = 12


def network():
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 4))


def loss_of(model):
    return model(torch.rand(4, 4)).square().mean()


def train(model, optimizer=None, after_update=lambda step: None):
    optimizer = optimizer or torch.optim.Adam(model.parameters())
    for step in range(STEPS):
        optimizer.zero_grad()
        loss_of(model).backward()
        optimizer.step()
        after_update(step)


def accumulation():
    model = DistributedDataParallel(network())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(2 * STEPS):
        with model.no_sync() if step % 3 < 2 else contextlib.nullcontext():
            loss_of(model).backward()
        if step % 3 == 2:
            optimizer.step()
            optimizer.zero_grad()


def mixed_precision(rank):
    """One rank's overflow reaches the others in the gradients, so all skip that update."""
    model = DistributedDataParallel(network())
    optimizer, scaler = torch.optim.SGD(model.parameters(), lr=0.1), torch.amp.GradScaler(DEVICE)
    for step in range(STEPS):
        optimizer.zero_grad()
        with torch.autocast(DEVICE):
            loss = loss_of(model)
        scaler.scale(loss.float() * (1e38 if (rank, step) == (1, 4) else 1)).backward()
        scaler.step(optimizer)
        scaler.update()


def moving_average_on_one_rank(rank):
    model = DistributedDataParallel(network())
    average = copy.deepcopy(model.module)

    def follow(step):
        for mean, weight in zip(average.parameters(), model.parameters()) if rank == 0 else ():
            mean.detach().lerp_(weight.detach(), 0.1)

    train(model, after_update=follow)


def adversaries():
    generator, critic = DistributedDataParallel(network()), DistributedDataParallel(network())
    optimizers = [torch.optim.Adam(each.parameters()) for each in (generator, critic)]
    for _ in range(STEPS):
        fake = generator(torch.rand(4, 4))
        optimizers[1].zero_grad()
        (critic(fake.detach()).mean() - loss_of(critic)).backward()
        optimizers[1].step()
        optimizers[0].zero_grad()
        critic(fake).mean().backward()
        optimizers[0].step()


def batch_statistics_and_ignored_parameters():
    model = nn.Sequential(network(), nn.LayerNorm(4))
    model.register_buffer("seen", torch.rand(4))
    model.register_forward_hook(lambda module, inputs, output: module.seen.copy_(inputs[0][0]) is None or None)
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, ["1.weight", "1.bias"])
    train(DistributedDataParallel(model, broadcast_buffers=False))


def shared_masks_and_constants():
    class Masked(nn.Linear):
        def forward(self, tokens, attention_mask, positions, scale):
            return super().forward(tokens * attention_mask * scale) + positions

    model = DistributedDataParallel(Masked(4, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(STEPS):
        mask = (torch.arange(16).reshape(4, 4) <= step).float()
        model(torch.rand(4, 4), mask, torch.arange(4) + step, torch.full((4,), 1 / (step + 1))).mean().backward()
        optimizer.step()


def waited_for():
    model, total = network(), torch.ones(1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        loss_of(model).backward()
        works = [dist.all_reduce(each.grad, async_op=True) for each in model.parameters()]
        for work in works:
            work.wait()
        logged = dist.all_reduce(total, async_op=True)
        optimizer.step()
        logged.wait()


def copies(rank):
    accumulation()
    mixed_precision(rank)
    moving_average_on_one_rank(rank)
    adversaries()
    batch_statistics_and_ignored_parameters()
    shared_masks_and_constants()
    waited_for()
    train(network())


def sharded_optimizer(rank):
    from torch.distributed.optim import ZeroRedundancyOptimizer

    model = DistributedDataParallel(network())
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam)
    train(model, optimizer)
    for _ in range(3):
        optimizer.step(lambda: loss_of(model).backward())


def local_sgd(rank):
    from torch.distributed.algorithms.ddp_comm_hooks import post_localSGD_hook as hooks
    from torch.distributed.algorithms.model_averaging.averagers import PeriodicModelAverager

    model, averager = DistributedDataParallel(network()), PeriodicModelAverager(period=5)
    with model.no_sync():
        train(model, after_update=lambda step: averager.average_parameters(model.parameters()))

    model, averager = DistributedDataParallel(network()), PeriodicModelAverager(period=5, warmup_steps=2)
    model.register_comm_hook(hooks.PostLocalSGDState(None, dist.new_subgroups(1)[0], 2), hooks.post_localSGD_hook)
    train(model, after_update=lambda step: averager.average_parameters(model.parameters()))


def meshes(rank):
    """On four ranks: hybrid shards, and then shards of a model whose tensor-parallel ranks share their batches."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    mesh = init_device_mesh(DEVICE, (2, 2), mesh_dim_names=("data", "model"))
    torch.manual_seed(0)
    hybrid, split = fully_shard(network(), mesh=mesh), network()
    parallelize_module(split, mesh["model"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
    fully_shard(split, mesh=mesh["data"])
    torch.manual_seed(rank)
    train(hybrid)
    torch.manual_seed(rank // 2)
    train(split)


ranks.main(globals())
