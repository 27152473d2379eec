"""Finds NaN and infinity in what a rank puts into a small sum or mean, without waiting for the GPU."""

from __future__ import annotations

import math
import os
from collections import deque
from typing import Any, NamedTuple

import torch

from rankwatch import _labels
from rankwatch._hook import peek, recorder, steps
from rankwatch._hook.calls import Recorded
from rankwatch._hook.guard import capturing, observed
from rankwatch._hook.recorder import Operation, Signature

MAX_ELEMENTS = 1024
MAX_COPIES = 256
SUM, AVG = 1, 5
_SUMS = (Operation.ALL_REDUCE, Operation.REDUCE)


class Summands(NamedTuple):
    call: Recorded
    step: int
    names: tuple[str, ...]  # Of equal parts of the tensor.
    address: int
    on_host: Any


class Copies:
    """Values on their way from the GPU, in a ring of pinned memory: CUDA may synchronise when it allocates that."""

    def __init__(self) -> None:
        self.ring: Any = None
        self.made = 0
        self.events: dict[tuple[int, int], Any] = {}  # By place in the ring and by GPU.
        self.pending: deque[tuple[Any, Summands]] = deque()  # Each with the event that follows its copy.

    def prepare(self) -> None:
        with torch.inference_mode(False):
            self.ring = torch.empty(MAX_COPIES, MAX_ELEMENTS, dtype=torch.float64, device="cpu", pin_memory=True)

    def start(self, call: Recorded, tensor: Any) -> None:
        self.check()
        if len(self.pending) == MAX_COPIES:
            return
        place = self.made % MAX_COPIES
        self.made += 1
        copy = self.ring[place].view(tensor.dtype)[: tensor.numel()].view(tensor.shape)
        copy.copy_(tensor.detach(), non_blocking=True)
        key = (place, tensor.get_device())
        if key not in self.events:
            self.events[key] = torch.cuda.Event()
        self.events[key].record(torch.cuda.current_stream(tensor.device))
        self.pending.append((self.events[key], _summands(call, tensor, copy)))

    def check(self) -> None:
        while self.pending and not observed() and self.pending[0][0].query():
            _check(self.pending.popleft()[1])


copies = Copies()
os.register_at_fork(after_in_child=copies.__init__)  # type: ignore[misc]


def inspect(call: Recorded, signature: Signature, tensor: Any) -> None:
    """Call before the reduction, which overwrites the tensor."""
    if copies.ring is None and call.communicator.gpu is not None and not capturing() and not observed():
        copies.prepare()
    if (
        signature.reduction not in (SUM, AVG)
        or signature.operation not in _SUMS
        or signature.elements > MAX_ELEMENTS
        or call.of_gradients
        or type(tensor) is not torch.Tensor
        or not tensor.is_floating_point()
        or tensor.layout is not torch.strided
        or observed()
    ):
        return
    if tensor.is_cpu:
        if not math.isfinite(sum(peek.elements(tensor))):
            _check(_summands(call, tensor, tensor))
    elif tensor.is_cuda and copies.ring is not None and not capturing():
        copies.start(call, tensor)


def _summands(call: Recorded, tensor: Any, on_host: Any) -> Summands:
    names = _labels.pending.rows or ((call.keys.key,) if call.keys.key else call.keys.keys)
    return Summands(call, recorder.current_step(), names, tensor.data_ptr(), on_host)


def _check(summands: Summands) -> None:
    values = peek.elements(summands.on_host)
    bad = None if math.isfinite(sum(values)) else next((i for i, x in enumerate(values) if not math.isfinite(x)), None)
    if bad is None or summands.call.wait is None or steps.current.is_gradient(summands.address):
        return
    names = summands.names
    key = names[bad * len(names) // len(values)] if names and len(values) % len(names) == 0 else None
    recorder.record_non_finite(summands.call.wait, summands.step, key)
