"""Jobs in which rank 1 waits for ever for something other than a peer."""

import fcntl
import os
import socket
import subprocess
import threading
from pathlib import Path

import ranks
from torch.utils.data import DataLoader
from torch.utils.file_baton import FileBaton

LOCK = threading.Lock()


def prompt(rank):
    if rank == 1:
        os.read(os.openpty()[1], 1)  # prompt


def polled_lock_file(rank):
    if rank == 1:
        Path("build.lock").touch()
        FileBaton("build.lock").wait()  # polled_lock_file


def locked_file(rank):
    for _ in range(2 * rank):
        fcntl.flock(os.open("cache.lock", os.O_CREAT), fcntl.LOCK_EX)  # locked_file


def collate(batch):
    LOCK.acquire()  # forked_lock


def forked_lock(rank):
    if rank == 1:
        with LOCK:
            start = os.environ.get("START_METHOD", "fork")
            batches = iter(DataLoader([0], num_workers=1, collate_fn=collate, multiprocessing_context=start))
        next(batches)


def server(rank):
    if rank == 1:
        with socket.create_server(("127.0.0.1", 0)) as silent:
            socket.create_connection(silent.getsockname(), timeout=1000).recv(1)  # server


def child(rank):
    if rank == 1:
        subprocess.run(["cat"], stdin=os.pipe()[0], check=False)  # child


if __name__ == "__main__":
    ranks.main(globals())
