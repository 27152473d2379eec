"""Jobs whose ranks disagree at one call, wait for each other or leave, in the form that pairs.py gives."""

import signal
import sys

import torch
import torch.distributed as dist
from pairs import agreed, at, job, main, total, trainer
from torch import nn

import rankwatch


@job
def size_differs(rank, fixed):
    for step in range(4):
        values = torch.ones(3 if at(rank, step) else 2)
        if fixed:
            dist.all_reduce(size := torch.tensor(len(values)), op=dist.ReduceOp.MAX)
            values = nn.functional.pad(values, (0, size.item() - len(values)))
        dist.all_reduce(values)  # here


@job
def type_differs(rank, fixed):
    for step in range(4):
        if at(rank, step):
            total(torch.tensor(0.0 if fixed else 0))  # here
        else:
            total(torch.tensor(1.0))


@job
def key_order(rank, fixed):
    for step in range(4):
        values = dict.fromkeys("ba" if at(rank, step) else "ab", 1.0)
        if fixed:
            values = dict(sorted(values.items()))
        for name in values:
            dist.all_reduce(torch.tensor(values[name]))  # here


@job
def missing_keys(rank, fixed):
    """The dictionary has every key, and the loop passes one over."""
    for step in range(4):
        values = {"box": 0.0 if at(rank, step) else 1.0, "cls": 1.0}
        for name in values:
            if values[name] > 0 and not fixed:
                dist.all_reduce(torch.tensor(values[name]))  # here
        if fixed:
            rankwatch.reduce_dict(values, on_missing="present")


@job
def tensor_parallel_batches_differ(rank, fixed):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor.parallel import RowwiseParallel, parallelize_module

    mesh = init_device_mesh(torch.ones(1).device.type, (dist.get_world_size(),))
    layer = parallelize_module(nn.Linear(4, 4, bias=False), mesh, RowwiseParallel())
    for step in range(4):
        layer(torch.ones(5 if at(1 if fixed else rank, step) else 4, 2)).sum().item()  # here


@job
def reduction_differs(rank, fixed):
    largest = fixed or at(rank, 2)
    dist.all_reduce(torch.ones(1), op=dist.ReduceOp.MAX if largest else dist.ReduceOp.SUM)  # here


@job
def reduction_differs_in_backward(rank, fixed):
    import torch.distributed._functional_collectives as functional

    reduction = "max" if rank == 1 and not fixed else "sum"
    model, train = trainer()
    model.module.bias.register_hook(lambda gradient: functional.all_reduce(gradient, reduction, dist.group.WORLD) + 0)
    train()


@job
def root_differs(rank, fixed):
    dist.broadcast(torch.ones(1), src=0 if fixed else rank, async_op=True).wait()  # here


@job
def splits_differ(rank, fixed):
    sent = torch.tensor([1, 1 + rank] if rank == 0 else [2, 1])
    expected = sent.clone()
    if fixed:
        dist.all_to_all_single(expected, sent)
    received, tokens = torch.empty(sum(expected.tolist())), torch.ones(sum(sent.tolist()))
    dist.all_to_all_single(received, tokens, expected.tolist(), sent.tolist())  # here


@job
def receive_differs(rank, fixed):
    size = torch.tensor(3 if rank == 0 else 2)
    if fixed:
        dist.send(size, 1) if rank == 0 else dist.recv(size, 0)
    dist.send(torch.ones(int(size)), 1) if rank == 0 else dist.recv(torch.ones(int(size)), 0)  # here


@job
def layout_differs(rank, fixed):
    values = torch.arange(24.0).reshape(1, 2, 3, 4)
    tensor = values.contiguous(memory_format=torch.channels_last) if rank == 1 else values.clone()
    buffer = tensor.contiguous() if fixed else tensor
    dist.all_reduce(buffer)  # here
    tensor.copy_(buffer)
    assert not fixed or torch.equal(tensor, 2 * values)


@job
def registration_order(rank, fixed):
    model, names = nn.Linear(4, 2), ("mean", "std")[:: -1 if rank == 1 else 1]
    for name in sorted(names) if fixed else names:
        model.register_buffer(name, torch.ones(4))
    trainer(model)[1]()


@job
def members_differ(rank, fixed):
    groups = [dist.new_group([member]) for member in (0, 1)] if fixed else [dist.new_group([0, 1][: 1 + rank])] * 2
    dist.all_reduce(torch.ones(1), group=groups[rank])


@job
def new_group_order(rank, fixed):
    if fixed or rank == 0:
        dist.new_group([0, 1])  # here
    dist.barrier()


@job
def send_receive_order(rank, fixed):
    calls = [dist.P2POp(call, torch.ones(1), 1 - rank) for call in (dist.irecv, dist.isend)]
    for work in dist.batch_isend_irecv(calls) if fixed else (each.op(each.tensor, each.peer) for each in calls):
        work.wait()


@job
def communicator_order(rank, fixed):
    groups = [dist.new_group(), dist.new_group()]
    for step in range(4):
        rankwatch.step()
        for group in groups[:: -1 if at(rank, step) and not fixed else 1]:
            dist.all_reduce(torch.ones(1), group=group)  # here


@job
def handler_in_a_cycle(rank, fixed):
    """On a group of its own, so that no two calls disagree."""
    group = dist.new_group()
    signal.signal(signal.SIGUSR1, lambda *_: fixed or dist.barrier(group))  # here
    if at(rank, 2):
        signal.raise_signal(signal.SIGUSR1)
    total(torch.ones(1))


@job
def keys_may_differ(rank, fixed):
    for step in range(4):
        values = {"a": 1.0, "c" if at(rank, step) else "b": 1.0}
        for name in values:
            if fixed:
                rankwatch.key("first" if name == "a" else "second")
            dist.all_reduce(torch.tensor(values[name]))
    if fixed:
        assert list(rankwatch.reduce_dict({"bc"[rank]: 1.0}, on_missing="present")) == ["b", "c"]


@job
def early_exit(rank, fixed):
    _, train = trainer()
    for step in range(4):
        train()
        if fixed and agreed(at(rank, step)):
            return
        if at(rank, step):
            sys.exit()  # here


main()
