"""Trains until the file "end" appears. Once "fault" has, rank 1 misses a key, and "crash" makes it raise once."""

import os
import sys
import time

import torch
import torch.distributed as dist

attempt = len([name for name in os.listdir() if name == "crashed"])
# Gloo would find the addresses of the last attempt in torchrun's store.
store, rank, size = next(dist.rendezvous("env://"))
dist.init_process_group("gloo", store=dist.PrefixStore(str(attempt), store), rank=rank, world_size=size)
if "init" in sys.argv:
    import rankwatch

    rankwatch.init(out="out")
model = torch.nn.Linear(1, 1)
if "DDP" in os.environ:
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

for step in range(1_000_000):
    model(torch.ones(1)).sum().backward()
    orders = torch.tensor([float(os.path.exists(name)) for name in ("fault", "crash", "end")])
    dist.broadcast(orders, 0)
    fault, crash, end = orders.tolist()
    if crash and (rank, attempt) == (1, 0):
        open("crashed", "w").close()
        raise OSError("the disk was not ready")
    losses = {"loss_cls": torch.ones(1), "loss_box": torch.ones(1), "loss": torch.ones(1)}
    if fault and rank == 1:
        del losses["loss_box"]
    for value in losses.values():
        dist.all_reduce(value)
    if fault:
        print("made the mistake", flush=True)
        time.sleep(1000)
    optimizer.step()
    if step == 2:
        print(f"training in attempt {attempt}", flush=True)
    if end and step >= 2:
        break
    time.sleep(0.01)
dist.destroy_process_group()
