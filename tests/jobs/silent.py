"""Jobs with a fault that never hangs. One that begins later does so at step 5.

With $FIXED, a job has the fix that rankwatch prints for it. `all_fixed` runs all those that have one.
"""

import contextlib
import os

import ranks
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler

BAD_STEP = 5
FIXED = "FIXED" in os.environ
DEVICE = "cuda" if ranks.BACKEND == "nccl" else "cpu"


def network():
    return nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.Linear(8, 2))


def steps(model, count=12):
    """Yields between the backward pass and the update."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for step in range(count):
        optimizer.zero_grad()
        model(torch.rand(3, 4)).square().mean().backward()
        yield step, optimizer
        optimizer.step()  # update


def train(model):
    for _ in steps(model):
        pass


def goes_wrong(rank, step):
    """On one rank, or for the fix on all."""
    return step == BAD_STEP and (FIXED or rank == 1)


def bypassed(rank):
    model = DistributedDataParallel(network())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(12):
        output = (model if step < BAD_STEP or FIXED else model.module)(torch.rand(3, 4))  # around
        optimizer.zero_grad()
        output.square().mean().backward()
        optimizer.step()


def never_synced(rank):
    model = DistributedDataParallel(network())
    with contextlib.ExitStack() as contexts:
        for step, _ in steps(model):
            if step == BAD_STEP - 1:
                contexts.enter_context(model.no_sync())
            if FIXED and step >= BAD_STEP:
                contexts.close()
                model(torch.rand(3, 4)).square().mean().backward()
                contexts.enter_context(model.no_sync())


def skipped_update(rank):
    model = DistributedDataParallel(network())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(12):
        optimizer.zero_grad()
        model(torch.rand(3, 4)).square().mean().backward()
        skip = torch.tensor(int((rank, step) == (1, BAD_STEP)))
        if FIXED:
            dist.all_reduce(skip, op=dist.ReduceOp.MAX)
        if not skip:
            optimizer.step()


def own_rate(rank):
    for step, optimizer in steps(DistributedDataParallel(network())):
        if goes_wrong(rank, step):
            optimizer.param_groups[0]["lr"] /= 2


def loaded_on_one_rank(rank):
    model = DistributedDataParallel(network())
    for step, _ in steps(model):
        if goes_wrong(rank, step):
            saved = {name: torch.ones_like(each) for name, each in model.module.state_dict().items()}
            model.module.load_state_dict(saved)  # load


def state_reset_on_one_rank(rank):
    for step, optimizer in steps(DistributedDataParallel(network())):
        if goes_wrong(rank, step):
            optimizer.state.clear()


def unfrozen(rank):
    model = network()
    model[0].requires_grad_(False)
    for step, _ in steps(DistributedDataParallel(model), BAD_STEP if FIXED else 12):
        if step == BAD_STEP - 1:
            model.requires_grad_(True)
    if FIXED:
        train(DistributedDataParallel(model))


def unaveraging_hook(rank):
    def hook(state, bucket):
        if FIXED:
            dist.all_reduce(bucket.buffer())
        result = torch.futures.Future()
        result.set_result(bucket.buffer())
        return result

    model = DistributedDataParallel(network())
    model.register_comm_hook(None, hook)
    train(model)


def set_after_wrapping(rank):
    model = DistributedDataParallel(network())
    nn.init.normal_(model.module[0].weight)
    if FIXED:
        dist.broadcast(model.module[0].weight.detach(), 0)
    train(model)


def own_rate_of_a_copy(rank):
    """The optimizer holds the weights in higher precision."""
    model = DistributedDataParallel(network())
    precise = [each.detach().double().requires_grad_() for each in model.parameters()]
    optimizer = torch.optim.SGD(precise, lr=0.1)
    for step in range(12):
        optimizer.param_groups[0]["lr"] /= 2 if (rank, step) == (1, BAD_STEP) else 1
        model(torch.rand(3, 4)).square().mean().backward()
        for copy, weight in zip(precise, model.parameters()):
            copy.grad, weight.grad = weight.grad.double(), None
        optimizer.step()
        for copy, weight in zip(precise, model.parameters()):
            weight.data.copy_(copy.data)


def flipped_bit(rank):
    """In the middle of a model that has as many slices as any can."""
    model = DistributedDataParallel(nn.Sequential(nn.Linear(4, 2), *(nn.Linear(2, 2) for _ in range(400))))
    for step, optimizer in steps(model, BAD_STEP + 100):
        optimizer.param_groups[0]["lr"] = 0.0
        if (rank, step) == (1, BAD_STEP):
            model.module[200].weight.detach().view(torch.int32)[1, 0] ^= 1


def hybrid_shards(rank):
    """Ranks 1 and 3 hold copies of one shard."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    torch.manual_seed(0)
    model = fully_shard(network(), mesh=init_device_mesh(DEVICE, (2, 2), mesh_dim_names=("copy", "shard")))
    torch.manual_seed(rank)
    for step, optimizer in steps(model):
        if (rank, step) == (3, BAD_STEP):
            optimizer.param_groups[0]["weight_decay"] = 0.5


def on_batches(batches):
    model = DistributedDataParallel(network())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in batches:
        optimizer.zero_grad()
        model(batch.to(DEVICE)).square().mean().backward()
        optimizer.step()


def no_sampler(rank):
    data = torch.arange(512.0).reshape(128, 4).sin()
    sampler = DistributedSampler(data, shuffle=False) if FIXED else None
    on_batches(DataLoader(data, batch_size=4, sampler=sampler))


def one_seed(rank):
    torch.manual_seed(7 + rank * FIXED)
    on_batches(torch.rand(3, 4) for _ in range(16))


def restored_generator(rank):
    def batches():
        for step in range(20):
            if step == BAD_STEP:
                torch.manual_seed(7 + rank * FIXED)
            yield torch.rand(3, 4)

    on_batches(batches())


def used_before_wait(rank):
    total = torch.ones(1)
    work = dist.all_reduce(total, async_op=not FIXED)  # early use
    print(total.item())
    if work is not None:
        work.wait()


def returned_before_wait(rank):
    def summed(value):
        dist.all_reduce(value, async_op=True)  # early return
        return value

    total = summed(torch.ones(1))
    print(total / 2)


def updated_before_wait(rank):
    torch.manual_seed(0)
    model = network()
    torch.manual_seed(rank)
    for _ in steps(model):
        works = [dist.all_reduce(each.grad, async_op=True) for each in model.parameters()]  # early update
        for work in works if FIXED else ():
            work.wait()


def scrambled(rank):
    operation = os.environ["OPERATION"]
    tensor = torch.arange(24.0).reshape(1, 2, 3, 4)
    tensor = tensor.contiguous(memory_format=torch.channels_last) if rank == 1 else tensor
    dist.broadcast(tensor, 0) if operation == "broadcast" else dist.all_reduce(tensor)
    in_order = torch.equal(tensor, torch.arange(24.0).reshape(1, 2, 3, 4) * (1 if operation == "broadcast" else 3))
    print("in order" if in_order else "scrambled")


def registered_in_another_order(rank):
    model = nn.Linear(4, 2)
    for name in ("mean", "std")[:: -1 if rank == 1 else 1]:
        model.register_buffer(name, torch.ones(4))
    train(DistributedDataParallel(model))


# The rest restate bugs that are collected in OrderLab/TrainCheck-Evaluation-Workloads.


def moved_after_wrapping(rank):
    """PyTorch 104336. A round trip through another device or type parts the parameters from DDP's hooks."""

    def moved(model):
        return model.cpu().cuda() if DEVICE == "cuda" else model.double().float()

    train(DistributedDataParallel(moved(network())) if FIXED else moved(DistributedDataParallel(network())))


def clip_copies_on_one_rank(model, copies, rank):
    torch.manual_seed(0)
    for _ in steps(model):
        for parameter in copies if rank == 0 else ():
            parameter.grad.mul_(0.5)


def clipped_on_one_dtensor_rank(rank):
    """DeepSpeed 1801. Of the tensor-parallel ranks, only the first clips the gradients of the norms that all hold."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import Replicate, distribute_module
    from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

    torch.manual_seed(0)
    model, mesh = nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8)), init_device_mesh(DEVICE, (2,))
    parallelize_module(model[0], mesh, ColwiseParallel(output_layouts=Replicate(), use_local_output=False))
    distribute_module(model[1], mesh, output_fn=lambda module, output, mesh: output.to_local())
    clip_copies_on_one_rank(model, list(model[1].parameters()), rank)


def clipped_on_one_plain_rank(rank):
    """The same as it was in Megatron, where nothing of PyTorch's says which parameters are copies."""
    torch.manual_seed(0)
    model = network()
    model.register_forward_hook(lambda module, inputs, output: dist.all_reduce(output.detach()))
    clip_copies_on_one_rank(model, list(model[1].parameters()), rank)


def capacity_by_own_tokens(rank):
    """DeepSpeed 5794. Each rank sizes its experts' buffers by its own number of tokens."""
    tokens = torch.rand(8 + 4 * (rank == 1), 4)
    buffers = tokens.new_zeros(2, len(tokens) // 2, 4)
    dist.all_to_all_single(torch.empty_like(buffers), buffers)


def all_fixed(rank):
    of_drift = [bypassed, never_synced, skipped_update, own_rate, loaded_on_one_rank, state_reset_on_one_rank, unfrozen]
    of_drift += [unaveraging_hook, set_after_wrapping, moved_after_wrapping]
    for job in [*of_drift, no_sampler, one_seed, restored_generator, used_before_wait, updated_before_wait]:
        job(rank)


ranks.main(globals())
