from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch


def zero_loss(module: torch.nn.Module) -> torch.Tensor:
    """Returns a zero that depends on every trainable parameter of `module`.

    Added to the loss of an empty batch, it gives unused heads a gradient of zeros, so that the rank
    still sends its gradients. It is zero even if a parameter is huge or NaN.
    """
    import torch

    parameters = list(module.parameters())
    device = parameters[0].device if parameters else None
    # The sum of no elements is in the graph, and reads none of them.
    zeros = [each.unsqueeze(0)[:0].sum().real.to(device, torch.float32) for each in parameters if each.requires_grad]
    return torch.stack(zeros).sum() if zeros else torch.zeros((), device=device)
