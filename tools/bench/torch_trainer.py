"""The model, losses and optimizer of trainer/architecture.h in eager PyTorch, on one rank.

Its batches are made beforehand, while the trainer draws each in the step that is timed.
"""

from __future__ import annotations

import argparse
import json
import time
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

BACKGROUND = 10
WARM_UP_STEPS = 20


def _layers() -> nn.ModuleDict:
    body = [nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU(), nn.Conv2d(32, 48, 3, 2, 1), nn.ReLU()]
    return nn.ModuleDict(
        {
            "stem": nn.Sequential(nn.Conv2d(1, 16, 5, 2, 2), nn.ReLU()),
            "body": nn.Sequential(*body, nn.Flatten(), nn.Linear(432, 96), nn.ReLU()),
            "mask": nn.Sequential(nn.Conv2d(16, 4, 1), nn.PixelShuffle(2)),
            "box": nn.Linear(96, 4),
            "class": nn.Linear(96, BACKGROUND + 1),
        }
    )


def _losses(layers: nn.ModuleDict, images: Tensor, masks: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
    stem = layers["stem"](images)
    hidden = layers["body"](stem)
    present = labels != BACKGROUND
    box = functional.smooth_l1_loss(layers["box"](hidden), boxes, reduction="none", beta=0.125)
    mask = functional.binary_cross_entropy_with_logits(layers["mask"](stem), masks, reduction="none")
    parts = [(each.flatten(1).mean(1) * present).mean() for each in (box, mask)]
    return torch.stack([functional.cross_entropy(layers["class"](hidden), labels), *parts])


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--device", required=True)
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--summary", type=Path, required=True)
    parser.add_argument("--same-size-as", type=Path, required=True, help="weights that the trainer saved")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    layers = _layers().to(options.device)
    if 4 * sum(each.numel() for each in layers.parameters()) != options.same_size_as.stat().st_size:
        parser.error("this model is no longer the trainer's")
    optimizer = torch.optim.Adam(layers.parameters(), lr=1e-3, eps=1e-4, fused=True)
    images = torch.rand(options.batch, 1, 24, 24)
    batch = (images, images.round(), torch.rand(options.batch, 4), torch.randint(BACKGROUND + 1, (options.batch,)))

    start = 0.0
    for step in range(-WARM_UP_STEPS, options.steps):
        start = start if step else time.perf_counter()
        losses = _losses(layers, *(part.to(options.device) for part in batch))
        optimizer.zero_grad()
        losses.sum().backward()
        losses.tolist()  # The trainer logs them at each step too.
        optimizer.step()
    options.summary.write_text(json.dumps({"seconds": time.perf_counter() - start}))


main()
