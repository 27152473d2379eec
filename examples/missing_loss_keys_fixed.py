"""The fix: rankwatch run -- torchrun --nproc-per-node 2 examples/missing_loss_keys_fixed.py"""

from __future__ import annotations

from detector import train
from torch import Tensor

import rankwatch


def average(losses: dict[str, Tensor]) -> dict[str, float]:
    return rankwatch.reduce_dict(losses, on_missing="present")


train(average)
