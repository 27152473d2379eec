"""For jobs with a fault, each named after its cause. With `fixed`, a job has the fix that rankwatch prints for it.

The argument `all_fixed` runs all of a file's jobs that way. A line that the report must show ends with `# here`.
"""

import sys

import ranks
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import rankwatch

JOBS = {}


def job(function):
    JOBS[function.__name__] = function
    return function


def agreed(flag):
    return rankwatch.reduce_dict({"flag": float(flag)})["flag"] > 0


def total(value):
    value = value.detach().clone()
    dist.all_reduce(value)
    return value


def trainer(module=None, wrap=DistributedDataParallel):
    model = wrap(module or nn.Linear(4, 2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def step(*inputs):
        loss = model(torch.randn(4, 4), *inputs).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return model, step


def at(rank, step):
    """The moment of the fault, out of sight of the study of the source."""
    return bool({(1, 2)} & {(rank, step)})


def all_fixed(rank):
    for function in JOBS.values():
        function(rank, True)
        dist.barrier()


def main():
    ranks.run(all_fixed if sys.argv[1] == "all_fixed" else lambda rank: JOBS[sys.argv[1]](rank, False))
