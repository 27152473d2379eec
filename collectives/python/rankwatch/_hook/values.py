"""What the extension leaves to Python when it looks for NaN: memory, unusual tensors, and what it finds."""

from __future__ import annotations

import ctypes
import os
from typing import Any

import torch

from rankwatch._hook import recorder, steps
from rankwatch._hook.guard import observed
from rankwatch._hook.recorder import DefinedKeys, Wait

_rings: dict[int, Any] = {}  # By process.


def pinned_ring(places: int, bytes_each: int) -> tuple[int, int] | None:
    """Returns its address, and that of PyTorch's cudaMemcpyAsync or zero. To allocate it, CUDA may synchronise."""
    if observed():
        return None
    with torch.inference_mode(False):
        ring = _rings[os.getpid()] = torch.empty(places, bytes_each, dtype=torch.uint8, device="cpu", pin_memory=True)
    copy = getattr(ctypes.CDLL(torch._C.__file__), "cudaMemcpyAsync", None)
    return ring.data_ptr(), ctypes.cast(copy or 0, ctypes.c_void_p).value or 0


def copy_to_ring(place: int, tensor: Any) -> bool:
    if observed():
        return False
    copy = _rings[os.getpid()][place].view(tensor.dtype)[: tensor.numel()].view(tensor.shape)
    copy.copy_(tensor.detach(), non_blocking=True)
    return True


def dense_copy(tensor: Any) -> Any:
    return None if observed() else tensor.detach().contiguous()


def report_non_finite(
    wait: tuple[int, ...], step: int, keys: DefinedKeys, rows: tuple[str, ...], address: int, index: int, count: int
) -> None:
    """The value at `index` is the first of the `count` at `address` that is not finite."""
    if not steps.current.is_gradient(address):
        names = rows or ((keys.key,) if keys.key else keys.keys)  # Of equal parts of the tensor.
        key = names[index * len(names) // count] if names and count % len(names) == 0 else None
        recorder.record_non_finite(Wait(*wait), step, key)
