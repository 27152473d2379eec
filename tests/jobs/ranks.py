"""Starts the ranks of a test job by forking, which imports torch once instead of once per rank.

With JOB_BACKEND=nccl they use the simulated GPU. Its operators then compute right values, unless HOSTS_RUN_AHEAD is
set. With JOB_EAGER, init_process_group is given the device. With JOB_PORT, the store is a server and not a file.
"""

import os
import sys
import tempfile
import time

import torch
import torch.distributed as dist

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
BACKEND = os.environ.get("JOB_BACKEND", "gloo")
if BACKEND == "nccl" and "HOSTS_RUN_AHEAD" not in os.environ:
    import simulated_gpu_values  # noqa: F401


def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.01)


def destroy_world():
    """PyTorch 2.4 deadlocks if it destroys a group, with the GIL held, while Gloo's thread still has a tensor to free.

    The backend's own Python object lets the GIL go first, so that is released last.
    """
    world = dist.group.WORLD
    backend = world._get_backend(torch.device("cpu")) if BACKEND == "gloo" and hasattr(world, "_get_backend") else None
    del world
    dist.destroy_process_group()
    del backend


def _rank_main(rank, size, folder, body):
    torch.set_num_threads(1)
    torch.manual_seed(rank)
    options = {"device_id": torch.device("cuda", rank)} if "JOB_EAGER" in os.environ else {}
    if BACKEND == "nccl":
        torch.cuda.set_device(rank)
        torch.set_default_device("cuda")
    store = f"tcp://127.0.0.1:{os.environ['JOB_PORT']}" if "JOB_PORT" in os.environ else f"file://{folder}/store"
    dist.init_process_group(BACKEND, init_method=store, rank=rank, world_size=size, **options)
    body(rank)
    dist.barrier()
    destroy_world()


def run(body, size=2):
    sys.stdout.reconfigure(line_buffering=True)
    arguments = (size, tempfile.mkdtemp(), body)
    torch.multiprocessing.start_processes(_rank_main, arguments, nprocs=size, start_method="fork")


def main(namespace):
    """Runs the function that the first argument names, on as many ranks as the second says.

    One that takes no rank starts its own processes.
    """
    job = namespace[sys.argv[1]]
    run(job, int(sys.argv[2]) if len(sys.argv) > 2 else 2) if job.__code__.co_argcount else job()
