"""Jobs whose ranks come to different calls, in the form that pairs.py gives."""

import os
import random
import signal
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist
from pairs import agreed, at, job, main, total, trainer
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

import rankwatch


@job
def call_under_rank_test(rank, fixed):
    _, train = trainer()
    for _ in range(3):
        loss = train()
        mean = total(loss) if fixed else None
        if rank == 0:
            print(mean if fixed else total(loss))  # here


@job
def arms_differ(rank, fixed):
    if rank == 0:
        total(torch.ones(1))  # here
        dist.broadcast(torch.ones(1), 0)
    else:
        if fixed:
            total(torch.ones(1))
        dist.broadcast(torch.ones(1), 0)
        if not fixed:
            total(torch.ones(1))


@job
def ddp_forward_on_some_ranks(rank, fixed):
    model, train = trainer(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)))
    for _ in range(3):
        train()
    if rank == 0:
        with torch.no_grad():
            (model.module if fixed else model)(torch.randn(4, 4))  # here
    dist.barrier()


@job
def collective_save(rank, fixed):
    import torch.distributed.checkpoint as dcp

    model, train = trainer()
    train()
    if fixed:
        dcp.save(model.state_dict(), checkpoint_id="save")
    elif rank == 0:
        dcp.save(model.state_dict(), checkpoint_id="alone")  # here
    train()


@job
def call_in_signal_handler(rank, fixed):
    signalled = []

    def on_notice(number, frame):
        signalled.append(number) if fixed else dist.barrier()  # here

    signal.signal(signal.SIGUSR1, on_notice)
    _, train = trainer()
    for step in range(4):
        if at(rank, step):
            signal.raise_signal(signal.SIGUSR1)
        train()
        if fixed and agreed(bool(signalled)):
            dist.barrier()
            break


@job
def threads_share_group(rank, fixed):
    group = dist.new_group(backend="gloo") if fixed else None
    device = "cpu" if fixed else torch.ones(1).device

    def report():
        dist.all_reduce(torch.ones(3, device=device), group=group)  # here

    thread = threading.Thread(target=report)
    actions = [thread.start, *([] if fixed else [thread.join]), dist.barrier]
    for action in actions[-1:] + actions[:-1] if at(rank, 2) else actions:
        action()
    thread.join()


@job
def compiled_alone(rank, fixed):
    import torch._functorch.config
    import torch.distributed._functional_collectives as functional

    def centred(frames):
        return (frames - functional.all_reduce(frames.mean(dim=0), "sum", dist.group.WORLD)).tanh()

    compiled = torch.compile(centred, backend="aot_eager_decomp_partition", dynamic=False)
    with torch._functorch.config.patch(_sync_decision_cross_ranks=True):
        for step in range(4):
            frames = torch.randn(5 if at(rank, step) else 4, 4)
            frames = nn.functional.pad(frames, (0, 0, 0, 6 - len(frames) if fixed else 0))
            compiled(frames.requires_grad_()).sum().backward()  # here


class Shared(torch.autograd.Function):
    @staticmethod
    def forward(context, value):
        return value.clone()

    @staticmethod
    def backward(context, gradient):
        dist.all_reduce(gradient.sum())
        return gradient


@job
def backward_graph_cut(rank, fixed):
    weight = torch.ones(4, requires_grad=True)
    for step in range(4):
        rows = Shared.apply(weight)[: 0 if at(rank, step) else 4]
        result = rows * 2 if len(rows) or fixed else rows.new_empty(0)
        (result.sum() + weight.sum()).backward()  # here
        dist.barrier()


@job
def recomputation_differs(rank, fixed):
    def block(value):
        return (value * total(value)).tanh()  # here

    for step in range(4):
        value = torch.ones(4, requires_grad=True)
        result = checkpoint(block, value, use_reentrant=False) if fixed or at(rank, step) else block(value)
        result.sum().backward()
        dist.barrier()


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleList(nn.Linear(4, 4) for _ in range(3))
        self.out = nn.Linear(4, 2)

    def forward(self, tokens, idle, run_all):
        for number, expert in enumerate(self.experts):
            if number != idle:
                tokens = tokens + expert(tokens)  # here
            elif run_all:
                tokens = tokens + 0 * expert(tokens[:0]).sum()
        return self.out(tokens)


def train_experts(rank, fixed, each_apart):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    def shard(model):
        mesh = init_device_mesh(torch.ones(1).device.type, (dist.get_world_size(),))
        for part in [*(model.experts if each_apart else ()), model]:
            fully_shard(part, mesh=mesh)
        return model

    _, train = trainer(Experts(), shard)
    for step in range(4):
        train(1 if at(rank, step) else None, fixed)


@job
def sharded_module_skipped(rank, fixed):
    train_experts(rank, fixed, each_apart=True)


@job
def sharded_parameters_unused(rank, fixed):
    train_experts(rank, fixed, each_apart=False)


@job
def uneven_batches(rank, fixed):
    model, train = trainer()
    with model.join(enable=fixed):
        for _ in range(4 - rank):  # here
            train()
    dist.barrier()


@job
def left_loop_alone(rank, fixed):
    _, train = trainer()
    for step in range(4):
        loss = train() * (not at(rank, step))
        if fixed and agreed(loss.item() == 0):
            break
        if loss.item() == 0:  # here
            break
    dist.barrier()


@job
def loop_count_differs(rank, fixed):
    for step in range(4):
        chunks = torch.tensor(1 if at(rank, step) else 2)
        if fixed:
            dist.all_reduce(chunks, op=dist.ReduceOp.MAX)
        for _ in range(chunks.item()):  # here
            total(torch.ones(2))
        dist.barrier()


@job
def exception_on_one_rank(rank, fixed):
    _, train = trainer()
    for step in range(4):
        failed = False
        try:
            [step][at(rank, step)]
        except IndexError:  # here
            failed = True
            fixed or dist.barrier()
        if fixed and agreed(failed):
            continue
        train()


@job
def clock_decides(rank, fixed):
    _, train = trainer()
    for step in range(4):
        train()
        deadline = 0 if at(rank, step) else float("inf")
        if fixed and agreed(time.monotonic() > deadline):
            dist.barrier()
        if not fixed and time.monotonic() > deadline:  # here
            dist.barrier()


@job
def file_decides(rank, fixed):
    def prepare(path):
        if fixed:
            dist.barrier()
        if path.exists():  # here
            return
        if not fixed:
            dist.barrier()

    for step in range(4):
        prepare(Path("." if at(rank, step) else "index.json"))
        total(torch.ones(1))


@job
def random_number_decides(rank, fixed):
    generator = random.Random(0 if fixed else rank)
    for _ in range(8):
        if generator.random() < 0.5:  # here
            dist.barrier()
        total(torch.ones(1))


@job
def one_rank_decides(rank, fixed):
    for step in range(4):
        best = False
        if rank == 1:
            best = step == 2
        if fixed and agreed(best):
            dist.barrier()
        if best and not fixed:  # here
            dist.barrier()
        total(torch.ones(1))


@job
def reduction_skipped(rank, fixed):
    """The skipped call has the size of the next two."""
    for step in range(4):
        boxes = torch.ones(0 if at(rank, step) else 2)
        if len(boxes) or fixed:
            total(boxes.sum())  # here
        total(torch.tensor(1.0))
        total(torch.tensor(2.0))
        dist.barrier()


@job
def data_decides(rank, fixed):
    for step in range(4):
        loss = total(torch.ones(1)) * at(rank, step)
        if fixed and agreed(loss > 0):
            dist.barrier()
        if loss > 0 and not fixed:  # here
            dist.barrier()


@job
def exception_skips_calls(rank, fixed):
    for step in range(4):
        if fixed and agreed(at(rank, step)):
            continue
        try:
            total(torch.tensor([step][at(rank, step)]))  # here
        except IndexError:
            print("skipped")
        dist.barrier()


@job
def call_while_others_wait(rank, fixed):
    if rank != 0:
        dist.barrier()  # here
    fixed or total(torch.ones(1))
    if rank == 0:
        dist.barrier()
    total(torch.ones(1))


class Head(nn.Linear):
    def forward(self, features, boxes, always):
        if always or len(boxes):
            total(boxes.sum())  # here
        return super().forward(features)


@job
def empty_batch(rank, fixed):
    _, train = trainer(Head(4, 2))
    for step in range(4):
        train(torch.ones(0 if at(rank, step) else 2, 4), fixed)


@job
def skipped_backward(rank, fixed):
    model = DistributedDataParallel(nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(5):
        loss, skip = model(torch.randn(2, 4)).mean(), torch.tensor(int(at(rank, step)))
        if fixed:
            dist.all_reduce(skip, op=dist.ReduceOp.MAX)
        if not skip.item():
            loss.backward()  # here
            optimizer.step()
    dist.barrier()


@job
def unused_parameters(rank, fixed):
    model = DistributedDataParallel(Experts())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(4):
        loss = model(torch.randn(2, 4), 1 if at(rank, step) else None, False).mean()
        optimizer.zero_grad()
        (loss + rankwatch.zero_loss(model) if fixed else loss).backward()  # here
        optimizer.step()


class CheckpointedExperts(Experts):
    def forward(self, tokens, idle, fixed):
        for number, expert in enumerate(self.experts):
            if number != idle:
                tokens = tokens + checkpoint(expert, tokens, use_reentrant=True)
            elif fixed:
                tokens = tokens + rankwatch.zero_loss(expert)
        return self.out(tokens)


@job
def unused_parameters_with_checkpoints(rank, fixed):
    model = DistributedDataParallel(CheckpointedExperts())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(4):
        loss = model(torch.randn(2, 4, requires_grad=True), 1 if at(rank, step) else None, fixed).mean()
        optimizer.zero_grad(set_to_none="KEEP_GRADIENTS" not in os.environ)
        loss.backward()  # here
        optimizer.step()


@job
def async_save_shares_group(rank, fixed):
    import torch.distributed.checkpoint as dcp

    class Writer(dcp.FileSystemWriter):
        def prepare_local_plan(self, plan):
            # Rank 1's thread comes to its first call after the loop's next, and rank 0's before it.
            if rank == 1 and not fixed:
                threading.Event().wait()
            return super().prepare_local_plan(plan)

    group = dist.new_group(backend="gloo") if fixed else None
    state = {"weight": torch.ones(4, device="cpu")}
    saving = dcp.async_save(state, storage_writer=Writer("async"), process_group=group)  # here
    if rank == 0:
        saving.result()
    total(torch.ones(1))
    saving.result()


main()
