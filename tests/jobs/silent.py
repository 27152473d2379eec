"""Jobs with a fault that never hangs. One that begins later does so at step 5."""

import contextlib
import os

import ranks
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

BAD_STEP = 5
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


def bypassed(rank):
    model = DistributedDataParallel(network())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(12):
        output = (model if step < BAD_STEP else model.module)(torch.rand(3, 4))  # around
        optimizer.zero_grad()
        output.square().mean().backward()
        optimizer.step()


def never_synced(rank):
    model = DistributedDataParallel(network())
    with contextlib.ExitStack() as contexts:
        for step, _ in steps(model):
            if step == BAD_STEP - 1:
                contexts.enter_context(model.no_sync())


def skipped_update(rank):
    model = DistributedDataParallel(network())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(12):
        optimizer.zero_grad()
        model(torch.rand(3, 4)).square().mean().backward()
        if (rank, step) != (1, BAD_STEP):
            optimizer.step()


def own_rate(rank):
    for step, optimizer in steps(DistributedDataParallel(network())):
        if (rank, step) == (1, BAD_STEP):
            optimizer.param_groups[0]["lr"] /= 2


def loaded_on_one_rank(rank):
    model = DistributedDataParallel(network())
    for step, _ in steps(model):
        if (rank, step) == (1, BAD_STEP):
            model.module.load_state_dict(network().state_dict())  # load


def state_reset_on_one_rank(rank):
    for step, optimizer in steps(DistributedDataParallel(network())):
        if (rank, step) == (1, BAD_STEP):
            optimizer.state.clear()


def unfrozen(rank):
    model = network()
    model[0].requires_grad_(False)
    for step, _ in steps(DistributedDataParallel(model)):
        if step == BAD_STEP - 1:
            model.requires_grad_(True)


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
    on_batches(DataLoader(torch.arange(256.0).reshape(64, 4).sin(), batch_size=4))


def one_seed(rank):
    torch.manual_seed(7)
    on_batches(torch.rand(3, 4) for _ in range(16))


def restored_generator(rank):
    def batches():
        for step in range(20):
            if step == BAD_STEP:
                torch.manual_seed(7)
            yield torch.rand(3, 4)

    on_batches(batches())


def used_before_wait(rank):
    total = torch.ones(1)
    work = dist.all_reduce(total, async_op=True)  # early use
    print(total.item())
    work.wait()


def returned_before_wait(rank):
    def summed(value):
        dist.all_reduce(value, async_op=True)  # early return
        return value

    total = summed(torch.ones(1))
    print(total / 2)


def updated_before_wait(rank):
    model = network()
    for _ in steps(model):
        [dist.all_reduce(each.grad, async_op=True) for each in model.parameters()]  # early update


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
    model = DistributedDataParallel(network())
    train(model.cpu().cuda() if DEVICE == "cuda" else model.double().float())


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


ranks.main(globals())
