"""Jobs that leave Flight Recorder's dumps behind, as pickles and as JSON, and then die."""

import json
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
    settle()


def dumps():
    recorder = torch._C._distributed_c10d
    if ranks.BACKEND == "gloo":
        return recorder._dump_fr_trace(), recorder._dump_fr_trace_json()
    if hasattr(recorder, "ProcessGroupNCCL2"):
        return recorder._dump_fr_trace(backend="nccl2"), recorder._dump_fr_trace_json(backend="nccl2")
    return recorder._dump_nccl_trace(), recorder._dump_nccl_trace_json()


def settle():
    """Waits until the recorder has seen every call finish, as it has when a real job dumps at its timeout."""
    # NCCL's calls finish in order, and the parts of a coalesced call are never marked.
    first = 0 if ranks.BACKEND == "gloo" else -1
    while not all(each["retired"] for each in json.loads(dumps()[1])["entries"][first:]):
        time.sleep(0.01)


def dump_and_die(rank):
    """Nobody dies before all have dumped, since that would end the calls that wait for it."""
    for folder, content in zip(("pickles", "json"), dumps()):
        Path(folder).mkdir(exist_ok=True)
        Path(folder, f"dump_{rank}").write_bytes(content)
    Path(f"done{rank}").touch()
    while len(list(Path().glob("done*"))) < dist.get_world_size():
        time.sleep(0.01)
    os._exit(0)


def healthy(rank):
    train(rank)
    dist.barrier()
    settle()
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


def uneven(rank):
    train(rank)
    dist.all_gather([torch.ones(2), torch.ones(5)], torch.ones(5 if rank else 2))
    dist.reduce_scatter(torch.ones(5 if rank else 2), [torch.ones(2), torch.ones(5)])
    dist.all_to_all_single(torch.ones(2 + 2 * rank), torch.ones(3), [1 + rank] * 2, [1, 2])
    dist.barrier()
    settle()
    dump_and_die(rank)


def pending_exchange(rank):
    """Correct, and only kept waiting by the GPUs."""
    dist.barrier()
    for held in (False, True):
        value = torch.ones(4)
        if held:
            torch.cuda.synchronize()
            settle()
            torch.cuda._sleep(10**12)
        dist.batch_isend_irecv([dist.P2POp(dist.irecv, value, 1 - rank), dist.P2POp(dist.isend, value, 1 - rank)])
    dump_and_die(rank)


ranks.main(globals())
