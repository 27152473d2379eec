"""Jobs that leave Flight Recorder's dumps behind, as pickles and as JSON, and then die."""

import os
import time
from pathlib import Path

import ranks
import torch
import torch.distributed as dist

os.environ["TORCH_FR_BUFFER_SIZE"] = "16"


def train(rank):
    for step in range(20):
        dist.all_reduce(torch.ones(1 + step))
        dist.broadcast(torch.ones(2, 3), 0)
    dist.all_gather([torch.ones(2) for _ in range(dist.get_world_size())], torch.ones(2))


def dump_and_die(rank):
    """Nobody dies before all have dumped, since that would end the calls that wait for it."""
    recorder = torch._C._distributed_c10d
    for folder, content in [("pickles", recorder._dump_fr_trace()), ("json", recorder._dump_fr_trace_json())]:
        Path(folder).mkdir(exist_ok=True)
        Path(folder, f"dump_{rank}").write_bytes(content)
    Path(f"done{rank}").touch()
    while len(list(Path().glob("done*"))) < dist.get_world_size():
        time.sleep(0.01)
    os._exit(0)


def healthy(rank):
    train(rank)
    dist.barrier()
    dump_and_die(rank)


def absent(rank):
    train(rank)
    if rank != 1:
        dist.all_reduce(torch.ones(7), async_op=True)  # awaited
    dump_and_die(rank)


def other_size(rank):
    """Rank 0 stays away from an earlier call, or Gloo would abort on the sizes."""
    train(rank)
    if rank != 0:
        dist.barrier(async_op=True)
        dist.barrier(async_op=True)
        dist.all_reduce(torch.ones(5 if rank == 2 else 7), async_op=True)
    dump_and_die(rank)


ranks.main(globals())
