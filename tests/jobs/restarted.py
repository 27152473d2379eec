"""Under torchrun: a mismatch in the first attempt, an exception in the second, and none after."""

import os

import torch
import torch.distributed as dist

import rankwatch

attempt, rank = int(os.environ["TORCHELASTIC_RESTART_COUNT"]), int(os.environ["RANK"])
# Gloo would find the addresses of the last attempt in torchrun's store.
store = dist.PrefixStore(str(attempt), next(dist.rendezvous("env://"))[0])
dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
dist.all_reduce(torch.ones(1), op=dist.ReduceOp.MAX if (attempt, rank) == (0, 1) else dist.ReduceOp.SUM)
rankwatch.step()
if (attempt, rank) == (1, 1):
    raise OSError("the disk was not ready")
dist.barrier()
print("finished")
