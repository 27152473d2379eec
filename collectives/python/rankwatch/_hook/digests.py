"""Makes a digest of a tensor on its own device, and fetches it without waiting for a GPU.

A digest is the sum of the elements' bits, read as integers that wrap around. So any one flipped bit changes it, the
order of the elements in memory does not, and it takes no memory but for the result. The extension sums what lies side
by side on the host, and leaves the rest to this module.
"""

from __future__ import annotations

import collections
import ctypes
import os
from typing import Any, SupportsIndex

import torch

RING_PLACES = 2048
# This is added to each sum, so that zero can stand for no digest.
DIGEST_OFFSET = 0x9E3779B97F4A7C15
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
# A place in pinned memory holds this until its copy has arrived, which saves a CUDA event.
_NOT_ARRIVED = 0x7FF5A5C3961E2D4B


def _from_sum(word: int, element_bytes: int) -> int:
    return (word % (1 << 8 * element_bytes) + DIGEST_OFFSET) % (1 << 64)


class Pending:
    """A digest from a GPU. It can be used as an integer once it has arrived."""

    __slots__ = ("element_bytes", "value")

    def __init__(self, element_bytes: int) -> None:
        self.element_bytes = element_bytes
        self.value: Any = None

    def __index__(self) -> int:
        return int(self.value)


class _Ring:
    """Places of eight bytes on one GPU, and as many in pinned memory."""

    def __init__(self, gpu: int) -> None:
        with torch.inference_mode(False):
            self.on_gpu = torch.zeros(RING_PLACES, dtype=torch.int64, device=torch.device("cuda", gpu))
            self.on_host = torch.empty(RING_PLACES, dtype=torch.int64, device="cpu", pin_memory=True)
        self.places: dict[int, tuple[Any, ...]] = {}  # As tensors, by the size of their element.
        self.words = (ctypes.c_uint64 * RING_PLACES).from_address(self.on_host.data_ptr())
        self.pending: collections.deque[Pending] = collections.deque()
        self.made = self.sent = 0

    def add(self, integers: Any, size: int) -> SupportsIndex:
        if len(self.pending) == RING_PLACES:
            return 0
        if size not in self.places:
            with torch.inference_mode(False):
                self.places[size] = self.on_gpu.view(integers.dtype)[:: 8 // size].unbind()
        place = self.made % RING_PLACES
        torch.sum(integers, tuple(range(integers.dim())), dtype=integers.dtype, out=self.places[size][place])
        self.words[place] = _NOT_ARRIVED
        self.made += 1
        self.pending.append(Pending(size))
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
            digest.value = _from_sum(word, digest.element_bytes)


_rings: dict[int, _Ring] = {}  # By GPU.
_inherited: list[_Ring] = []  # A forked child must not free CUDA's memory.


def _forget_rings() -> None:
    _inherited.extend(_rings.values())
    _rings.clear()


os.register_at_fork(after_in_child=_forget_rings)


def digest_by_operator(tensor: Any, dimension: int, start: int, count: int | None) -> SupportsIndex:
    """Of some rows, or with no `count` of all. Zero if too many digests are still on their way."""
    size = tensor.element_size()
    if size > 8:
        tensor, size = torch.view_as_real(tensor.detach()), 8
    integers = tensor.view(_INTEGERS[size])
    if count is not None:
        integers = integers.narrow(dimension, start, count)
    if not integers.is_cuda:
        return _from_sum(integers.sum(dtype=integers.dtype).item(), size)
    gpu = integers.get_device()
    if gpu not in _rings:
        _rings[gpu] = _Ring(gpu)
    return _rings[gpu].add(integers, size)


def latest() -> list[Pending]:
    """When these have arrived, so have all that have been made."""
    return [ring.pending[-1] for ring in _rings.values() if ring.pending]


def send() -> None:
    """Queues the copies of those that have been made, on the current streams."""
    for ring in _rings.values():
        ring.send()


def receive() -> None:
    for ring in _rings.values():
        ring.receive()
