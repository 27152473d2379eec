"""A toy detector and its training loop, which both examples share."""

from __future__ import annotations

import os
from typing import Callable, Mapping

import torch
import torch.distributed as dist
from torch import Tensor, nn

STEPS = 20


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.heads = nn.ModuleDict({"cls": nn.Linear(12, 1), "bbox": nn.Linear(12, 4), "mask": nn.Linear(12, 12)})

    def forward(self, images: Tensor, targets: list[dict[str, Tensor]]) -> dict[str, Tensor]:
        has_object = torch.tensor([len(target["boxes"]) > 0 for target in targets], device=images.device)
        scores = self.heads["cls"](images).squeeze(1)
        losses = {"loss_cls": nn.functional.binary_cross_entropy_with_logits(scores, has_object.float())}
        # Like most detectors, it has no box or mask loss for a batch with no objects.
        if has_object.any():
            objects, boxes = images[has_object], torch.cat([target["boxes"] for target in targets])
            losses["loss_bbox"] = nn.functional.l1_loss(self.heads["bbox"](objects), boxes)
            losses["loss_mask"] = nn.functional.mse_loss(self.heads["mask"](objects), (objects > 0.5).float())
        return losses


def train(average: Callable[[dict[str, Tensor]], Mapping[str, float]]) -> None:
    """`average` gives the mean of each loss over the ranks, for the log."""
    on_gpu = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpu else torch.device("cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpu else "gloo")
    torch.manual_seed(dist.get_rank())
    model = nn.parallel.DistributedDataParallel(Detector().to(device), find_unused_parameters=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    for step in range(STEPS):
        images = torch.rand(2, 12, device=device)
        objects = 0 if (dist.get_rank(), step) == (1, 12) else 1
        losses = model(images, [{"boxes": image[:4].expand(objects, 4)} for image in images])
        loss = sum(losses.values())
        logged = average({**losses, "loss": loss})
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if dist.get_rank() == 0:
            print(f"step {step}", *(f"{name} {value:.3f}" for name, value in logged.items()), flush=True)
    dist.destroy_process_group()
