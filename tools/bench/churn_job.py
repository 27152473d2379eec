"""A rank that makes and ends many groups or workers. After each tenth, it prints its id and waits for a line."""

from __future__ import annotations

import os
import sys

import torch
import torch.distributed as dist


def _group() -> None:
    group = dist.new_group()
    dist.all_reduce(torch.ones(1), group=group)
    dist.destroy_process_group(group)


def _worker() -> None:
    list(torch.utils.data.DataLoader([0], num_workers=1))


def main(what: str, count: str) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    for _ in range(10):
        dist.barrier()
        for _ in range(int(count) // 10):
            {"groups": _group, "workers": _worker}[what]()
        print(os.getpid(), flush=True)
        input()
    dist.destroy_process_group()


main(*sys.argv[1:])
