"""Ends just after its last step, while Gloo's thread is about to free the bucket. See programs/late_gloo.c."""

import gc
from pathlib import Path

import ranks
import torch
import torch.distributed as dist

dist.init_process_group("gloo", init_method=Path("store").absolute().as_uri(), rank=0, world_size=1)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
for _ in range(2):
    model(torch.ones(1)).backward()
loss = model(torch.ones(1))
Path("armed").touch()
loss.backward()
del model, loss
gc.collect()
Path("freed").touch()
ranks.wait_for("late")
