"""Jobs with a fault. Rank 1 has an empty batch at step 2."""

import contextlib
import fcntl
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import ranks
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import rankwatch


@dataclass
class Sample:
    image_path: str
    targets: dict


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.classes, self.boxes = nn.Linear(4, 2), nn.Linear(4, 4)

    def forward(self, images, samples):
        losses = {"loss_cls": self.classes(images).mean()}
        if len(samples[0].targets["boxes"]):
            losses["loss_box"] = self.boxes(images).mean()
        return losses


def train(rank, log=None, with_closure=False, **ddp_options):
    model = DistributedDataParallel(Detector(), **ddp_options)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def passes():
        boxes = torch.ones(0 if (rank, step) == (1, 2) else 3, 4)
        losses = model(torch.ones(2, 4), [Sample(f"images/{rank}-{step}.jpg", {"boxes": boxes})])
        optimizer.zero_grad(set_to_none=True)
        sum(losses.values()).backward()
        if log:
            log({**losses, "loss": sum(losses.values())})

    for step in range(5):
        optimizer.step(passes) if with_closure else (passes(), optimizer.step())
        print(f"rank {rank} updated {step}")


def log_each(losses):
    for value in losses.values():
        dist.all_reduce(value.detach().clone())  # each


def missing_key(rank):
    train(rank, log_each, find_unused_parameters=True)


def on_another_thread(function, *args):
    """The current device and the default one are each thread's own."""
    device = torch.empty(0).device

    def run():
        if device.type == "cuda":
            torch.cuda.set_device(device)
            torch.set_default_device("cuda")
        function(*args)

    with ThreadPoolExecutor() as pool:
        pool.submit(run).result()


def missing_key_on_another_thread(rank):
    on_another_thread(missing_key, rank)


def missing_key_after_a_helpers_model(rank):
    on_another_thread(nn.Linear(4, 4), torch.ones(4))
    missing_key(rank)


def missing_key_in_a_closure(rank):
    train(rank, log_each, with_closure=True, find_unused_parameters=True)


def unused_head(rank):
    train(rank)


def swapped_keys(rank):
    values = dict.fromkeys(["a", "b"][:: -1 if rank == 1 else 1], 0.0)
    for _name, value in values.items():
        dist.all_reduce(torch.tensor(value))


def explicit_keys(rank):
    for step in range(4):
        rankwatch.step()
        names = ["cls", "box", "total"]
        if (rank, step) == (1, 2):
            names.remove("box")
            rankwatch.note("empty batch", image="7.jpg")
        for name in names:
            with rankwatch.key(name, keys=names):
                dist.all_reduce(torch.ones(1))
    rankwatch.step()
    print("finished")


def skipped_backward(rank):
    model = DistributedDataParallel(nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(6):
        loss = model(torch.ones(2, 4)).mean()
        if (rank, step) != (1, 3):
            loss.backward()
            optimizer.step()


def under_a_test_of_the_rank(rank):
    def report():
        dist.all_reduce(torch.ones(1))

    is_main_process = rank == 0
    if is_main_process:
        report()


def last_call_on_one_rank():
    def body(rank):
        dist.barrier()
        if rank == 0:
            dist.all_reduce(value := torch.ones(1))
            value.item()
        sys.exit(0)

    ranks.run(body)


def send_without_wait():
    def body(rank):
        if rank == 0:
            fcntl.flock(os.open("alive", os.O_CREAT), fcntl.LOCK_EX)
        dist.barrier()
        if rank == 0:
            work = dist.isend(torch.ones(1), 1)  # unawaited
            return work.wait() if "FIXED" in os.environ else sys.exit(0)
        if "FIXED" not in os.environ:
            fcntl.flock(os.open("alive", os.O_CREAT), fcntl.LOCK_EX)
        return dist.recv(torch.ones(1), 0)

    ranks.run(body)


def wrong_reduction(rank):
    dist.all_reduce(torch.ones(1), op=dist.ReduceOp.MAX if rank == 1 else dist.ReduceOp.SUM)
    print("finished")


def wrong_root_in_a_subgroup(rank):
    group = dist.new_group([1, 2, 3])
    if rank > 0:
        dist.broadcast(torch.ones(1), src=3 if rank == 2 else 1, group=group)


def wrong_members(rank):
    dist.all_reduce(torch.ones(1), group=dist.new_group([0, 1] if rank != 2 else [1, 2]))


def wrong_splits(rank):
    dist.all_to_all_single(torch.ones(2 + rank, 5), torch.ones(2, 5), [1 + rank, 1], [1, 1])


def wrong_receive(rank):
    dist.send(torch.ones(3), 1, tag=7) if rank == 0 else dist.recv(torch.ones(3, dtype=torch.int64), 0, tag=7)


def uneven_gather_into_one_tensor(rank):
    """Gloo refuses the operator, after the hook has seen it."""
    with contextlib.suppress(RuntimeError):
        dist.gather_single(torch.ones(2 + (rank == 1)), torch.ones(6) if rank == 0 else None)


ranks.main(globals())
