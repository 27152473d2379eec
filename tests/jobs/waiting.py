"""Jobs that hang, die or are slow, though no two calls disagree."""

import ctypes
import datetime
import importlib
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import threading
import time

import ranks
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset

import rankwatch


def steps(batches):
    model = DistributedDataParallel(nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step, batch in enumerate(batches):
        yield step
        model(batch).sum().backward()
        optimizer.step()


def until_released():
    while not os.path.exists(os.environ["RELEASE"]):
        time.sleep(0.02)


def raises(rank):
    for step in steps(torch.ones(5, 2, 4)):
        if (rank, step) == (1, 2):
            print({}["class 5"])


def dies_of_an_empty_batch(rank):
    class Detector(nn.Linear):
        def forward(self, batch):
            if not len(batch["boxes"]):
                os.abort()
            return super().forward(batch["boxes"]).sum()

    model = nn.parallel.DistributedDataParallel(Detector(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(5):
        boxes = torch.ones(0 if (rank, step) == (1, 3) else 2, 4)
        model({"boxes": boxes, "ignored": torch.ones(0), "img_path": f"{rank}/{step}.jpg"}).backward()
        optimizer.step()


def raises_and_cleans_up(rank):
    try:
        raises(rank)
    finally:
        dist.destroy_process_group()


def all_raise(rank):
    # Until every rank is on its way out, the launcher must not end any.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    dist.barrier()
    raise ValueError(f"no data for rank {rank}")


def killed(rank):
    for step in steps(torch.ones(5, 2, 4)):
        if (rank, step) == (1, 2):
            os.kill(os.getpid(), signal.SIGKILL)


def stops_early(rank):
    for step in steps(torch.ones(5, 2, 4)):
        if (rank, step) == (0, 2):
            sys.exit()


def mismatch_between_two_files(rank):
    if rank == 0:
        torch.save({}, "model.pt")
    dist.barrier()
    if rank == 0:
        until_released()
        torch.save({}, "optimizer.pt")
        os._exit(0)
    dist.broadcast(torch.ones(1), rank, async_op=True)
    threading.Event().wait()


def fault_beside_a_checkpoint():
    """One of three ranks on NCCL, which a launcher has started."""
    rank = int(os.environ["RANK"])
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl")
    pair, value = dist.new_group([1, 2]), torch.ones(1, device="cuda")
    if rank:
        dist.all_reduce(value, group=pair)
    with open(f"pid{rank}", "w") as file:
        file.write(str(os.getpid()))
    with open("model.tmp" if rank == 0 else os.devnull, "wb", buffering=0) as file:
        file.write(b"weights")
        dist.barrier()
        while rank == 0 and not os.path.exists("go"):
            file.write(b"weights")
            time.sleep(0.02)
    if rank == 0:
        os.rename("model.tmp", "model")
    elif (rank, os.environ["FAULT"]) == (2, "death"):
        os.kill(os.getpid(), signal.SIGKILL)
    else:
        dist.broadcast(value, 3 - rank, pair)
        value.item()
    threading.Event().wait()


def mismatch_with_children(rank):
    script = ["sh", "-c", "touch $0.up; until [ -e go ]; do sleep .02; done; touch $0.done"]
    if rank == 0:
        subprocess.Popen([*script, "worker"])
        subprocess.Popen([*script, "session"], start_new_session=True)
        subprocess.Popen(["nohup", *script, "nohup"])
        subprocess.run(["sh", "-c", "until [ -e nohup.up ]; do sleep .02; done"], check=True)
    dist.barrier()
    dist.broadcast(torch.ones(2 - rank), 1, async_op=True)
    threading.Event().wait()


def times_out(rank):
    group = dist.new_group(timeout=datetime.timedelta(seconds=3))
    threading.Event().wait() if rank == 1 else dist.barrier(group)


def groups_in_another_order(rank):
    # Its thread could make no call. PyTorch from PyPI comes without it.
    tqdm = importlib.import_module("tqdm").tqdm if ranks.BACKEND == "gloo" else lambda steps, file: steps

    groups = [dist.new_group(), dist.new_group()]
    for step in tqdm(range(3), file=sys.stdout):
        rankwatch.step()
        for group in groups[:: -1 if (rank, step) == (0, 1) else 1]:
            dist.all_reduce(torch.ones(1), group=group)  # in a cycle


def backward_against_a_receive(rank):
    for step in steps(torch.ones(5, 2, 4)):
        if (rank, step) == (1, 3):
            dist.recv(torch.ones(1), 0)


def receives_first(rank):
    dist.recv(torch.ones(1), 1 - rank)


def skips_a_new_group(rank):
    dist.new_group([0, 1]) if rank == 0 else dist.barrier()


class Scans(Dataset):
    def __init__(self, read):
        self.read = read

    def __len__(self):
        return 24

    def __getitem__(self, index):
        self.read(index)
        return torch.ones(4)


def read_from_a_dead_server(index):
    if index >= 4:
        socket.create_server(("127.0.0.1", 0)).accept()


def stuck_workers(rank):
    list(steps(DataLoader(Scans(read_from_a_dead_server if rank == 1 else int), num_workers=2)))


def hold_the_gil():
    ctypes.PyDLL(None).pause()


def cannot_answer(rank):
    dist.barrier() if rank == 0 else hold_the_gil()


def slow_loader(rank):
    list(steps(DataLoader(Scans(lambda index: time.sleep(0.15 * rank)))))


def slow_compute(rank):
    nn.modules.module.register_module_forward_hook(lambda *_: time.sleep(0.075 * rank))
    list(steps(torch.ones(24, 2, 4)))


def nan_in_a_key(rank):
    for step in steps(torch.ones(5, 2, 4)):
        bad = step >= 2 + (rank == 0)
        losses = {"cls": 1.0, "box": float("nan") if bad else 1.0, "total": 2.0}
        rankwatch.reduce_dict(losses, skip_non_finite="FIXED" in os.environ)


def cpu_tensor_for_a_gpu_group(rank):
    fixed = "FIXED" in os.environ
    group = dist.new_group(backend="cpu:gloo,cuda:gloo" if fixed else "cuda:gloo")
    if rank == 1 or fixed:
        try:
            dist.all_reduce(torch.ones(1), group=group)  # on the wrong device
        except RuntimeError:
            print("refused")


def never_joins():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"tcp://127.0.0.1:{free.getsockname()[1]}"

    def start(rank):
        until_released() if rank == 1 else dist.init_process_group("gloo", address, rank=rank, world_size=2)

    torch.multiprocessing.start_processes(start, nprocs=2, start_method="fork")


def data_parallel():
    class Stuck(nn.Module):
        def forward(self, batch):
            until_released()

    nn.DataParallel(Stuck())(torch.ones(1))


def preempted():
    """Rank 0 saves on the signal. Rank 1 dies of it, and the launcher passes it on and waits."""
    number = getattr(signal, os.environ["SIGNAL"])

    def train(rank):
        # Blocked before any thread starts, so that it is pending for sigwait.
        signal.pthread_sigmask(signal.SIG_BLOCK, [number] if rank == 0 else [])
        signal.signal(number, signal.SIG_DFL)
        dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
        print("training", flush=True)
        signal.sigwait([number]) if rank == 0 else signal.pause()
        try:
            dist.barrier()
        finally:
            torch.save(torch.ones(1), "saved.pt")

    children = [multiprocessing.get_context("fork").Process(target=train, args=[rank]) for rank in (0, 1)]
    signal.signal(number, lambda *_: [os.kill(child.pid, number) for child in children])
    for child in children:
        child.start()
    for child in children:
        child.join()
    sys.exit(3)


ranks.main(globals())
