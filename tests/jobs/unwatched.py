"""Usage: unwatched.py FAULT, under a launcher. Rank 1 goes wrong at step 2, until there is a file named go."""

import os
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist


def wait_for_shard():
    while not Path("go").exists():
        time.sleep(0.05)


FAULT, RANK, BACKEND = sys.argv[1], int(os.environ["RANK"]), os.environ.get("JOB_BACKEND", "gloo")
if BACKEND == "nccl":
    torch.cuda.set_device(RANK)
    torch.set_default_device("cuda")
dist.init_process_group(BACKEND)
dist.barrier()
group = dist.new_group(timeout=timedelta(seconds=int(os.environ["TIMEOUT"]))) if "TIMEOUT" in os.environ else None

# At the top level, so that no frame has a variable that shows the job to be moving.
for step in range(10**9 if FAULT == "slow" else 4):
    if step == 2:
        print("at the fault", flush=True)
    if RANK == 1 and FAULT == "slow":
        time.sleep(0.2)
    if (RANK, step, FAULT) == (1, 2, "absent"):
        wait_for_shard()
    if (RANK, step, FAULT) == (1, 2, "raises"):
        print({}[step])
    if (RANK, step, FAULT) == (1, 2, "apart"):
        dist.recv(torch.ones(1), 0)
    dist.all_reduce(value := torch.ones(1), group=group)
    value.item()
dist.destroy_process_group()
