"""The bug: rankwatch run -- torchrun --nproc-per-node 2 examples/missing_loss_keys.py"""

from __future__ import annotations

import torch.distributed as dist
from detector import train
from torch import Tensor


def average(losses: dict[str, Tensor]) -> dict[str, float]:
    means = {}
    for name, loss in losses.items():
        value = loss.detach() / dist.get_world_size()
        dist.all_reduce(value)
        means[name] = value.item()
    return means


train(average)
