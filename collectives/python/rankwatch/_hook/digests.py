"""Makes a digest of a tensor on its own device, and fetches it without waiting for a GPU.

A digest is the sum of the elements' bits, read as integers that wrap around. So any one flipped bit changes it, the
order of the elements in memory does not, and it takes no memory but for the result.
"""

from __future__ import annotations

import collections
import ctypes
import os
from typing import Any

import torch

from rankwatch._hook import _native, modules

RING_PLACES = 8192
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
# A place in pinned memory holds this until its copy has arrived, which saves a CUDA event.
_NOT_ARRIVED = 0x7FF5A5C3961E2D4B


class Digest:
    """Its `value` is None while it is on its way from a GPU."""

    __slots__ = ("mask", "value")

    def __init__(self, element_bytes: int, value: int | None = None) -> None:
        self.mask = (1 << 8 * element_bytes) - 1
        self.value = value and value & self.mask


class _Ring:
    """Places of eight bytes on one GPU, and as many in pinned memory."""

    def __init__(self, device: Any) -> None:
        with torch.inference_mode(False):
            self.on_gpu = torch.zeros(RING_PLACES, dtype=torch.int64, device=device)
            self.on_host = torch.empty(RING_PLACES, dtype=torch.int64, device="cpu", pin_memory=True)
            self.views = {size: self.on_gpu.view(kind) for size, kind in _INTEGERS.items()}
        self.words = (ctypes.c_uint64 * RING_PLACES).from_address(self.on_host.data_ptr())
        self.pending: collections.deque[Digest] = collections.deque()
        self.made = self.sent = 0

    def add(self, integers: Any) -> Digest | None:
        if len(self.pending) == RING_PLACES:
            return None
        size, place = integers.element_size(), self.made % RING_PLACES
        result = self.views[size].as_strided((), (), place * 8 // size)
        torch.sum(integers, tuple(range(integers.dim())), dtype=integers.dtype, out=result)
        self.words[place] = _NOT_ARRIVED
        self.made += 1
        self.pending.append(Digest(size))
        return self.pending[-1]

    def send(self) -> None:
        while self.sent < self.made:
            start = self.sent % RING_PLACES
            end = min(start + self.made - self.sent, RING_PLACES)
            self.on_host[start:end].copy_(self.on_gpu[start:end], non_blocking=True)
            self.sent += end - start

    def receive(self) -> None:
        while self.pending and (word := self.words[(self.made - len(self.pending)) % RING_PLACES]) != _NOT_ARRIVED:
            digest = self.pending.popleft()
            digest.value = word & digest.mask


_rings: dict[Any, _Ring] = {}  # By device.
_inherited: list[_Ring] = []  # A forked child must not free CUDA's memory.


def _forget_rings() -> None:
    _inherited.extend(_rings.values())
    _rings.clear()


os.register_at_fork(after_in_child=_forget_rings)


def readable(tensor: Any) -> bool:
    """Code that offloads a model may have freed a tensor's memory, and left its shape."""
    if not modules.is_plain(tensor) or not (tensor.is_cuda or tensor.is_cpu) or tensor.is_conj() or tensor.is_neg():
        return False
    storage = tensor.untyped_storage() if hasattr(tensor, "untyped_storage") else tensor.storage()
    spanned = tensor.storage_offset() + (tensor.numel() if tensor.is_contiguous() else 1)
    return bool(tensor.numel() and storage.nbytes() >= spanned * tensor.element_size())


def make(tensor: Any, start: int = 0, end: int | None = None, dimension: int = 0) -> Digest | None:
    """Of a `readable` tensor, or of some rows of it along `dimension`, before which each size must be one.

    None if there are no such rows, or if too many digests are still on their way.
    """
    total = tensor.shape[dimension] if tensor.dim() else 1
    rows = range(total)[start:end]
    if not rows:
        return None
    bytes_each = min(tensor.element_size(), 8)
    if tensor.is_cpu and tensor.is_contiguous() and (address := tensor.data_ptr()):
        row_bytes = tensor.numel() * tensor.element_size() // total
        first, count = address + rows.start * row_bytes, len(rows) * row_bytes // bytes_each
        return Digest(bytes_each, _native.sum_integers(first, count, bytes_each))

    tensor = tensor.detach()
    if len(rows) < total:
        tensor = tensor.narrow(dimension, rows.start, len(rows))
    if tensor.element_size() > bytes_each:
        tensor = torch.view_as_real(tensor)
    integers = tensor.view(_INTEGERS[bytes_each])
    if not integers.is_cuda:
        return Digest(bytes_each, integers.sum(dtype=integers.dtype).item())
    device = integers.device
    if device not in _rings:
        _rings[device] = _Ring(device)
    return _rings[device].add(integers)


def send() -> None:
    """Queues the copies of those that have been made, on the current streams."""
    for ring in _rings.values():
        ring.send()


def receive() -> None:
    for ring in _rings.values():
        ring.receive()
