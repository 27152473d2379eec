"""Makes digests of a model's inputs, from which no sample can be read."""

from __future__ import annotations

import itertools
import re
from typing import Any, Iterator, Sequence

import torch

from rankwatch._hook import digests, peek, recorder
from rankwatch._hook.parts import Part
from rankwatch._hook.recorder import PartKind

MAX_INPUTS = 3
MAX_OBJECTS = 32
MAX_ELEMENTS = 1 << 14  # Of each half, unless one sample has more.
MAX_SHAPES = 1024

# Ranks may share these on purpose, even where they change.
NOT_DATA = re.compile(
    r"mask|(?<![a-z])(pos|positions?|rope|freqs|cos|sin|lens?|lengths?)(?![a-z])|seqlen|cache", re.IGNORECASE
)


class InputDigests:
    def __init__(self, salt: int) -> None:
        self.salt = salt
        self.last: dict[tuple[str, tuple[int, ...]], int] = {}  # By name and shape.

    def digest(self, inputs: Sequence[tuple[str, Any]]) -> list[Part]:
        tensors = (each for each in itertools.islice(_flatten(inputs), MAX_OBJECTS) if _is_data(*each))
        parts = (self._digest(name, tensor) for name, tensor in itertools.islice(tensors, MAX_INPUTS))
        return [part for part in parts if part is not None]

    def _digest(self, name: str, tensor: Any) -> Part | None:
        """The difference of two halves never changes for a counter, a range, or one row that is repeated."""
        shape = tuple(tensor.shape)
        dimension, size = next((i, size) for i, size in enumerate(shape) if size > 1)
        half = min(size // 2, max(MAX_ELEMENTS * size // tensor.numel(), 1))
        first, last = digests.make(tensor, 0, half, dimension), digests.make(tensor, size - half, size, dimension)
        if first is None or last is None:
            return None

        def values() -> list[int]:
            assert first.value is not None and last.value is not None
            value = recorder.identify(self.salt, shape, (first.value - last.value) & first.mask)
            if len(self.last) >= MAX_SHAPES:
                self.last.clear()
            changed = self.last.get((name, shape), value) != value
            self.last[name, shape] = value
            return [value, changed]

        return Part(PartKind.INPUT, values, [first, last], names=recorder.define_names([name]))


def _is_data(name: str, value: Any) -> bool:
    return digests.readable(value) and value.numel() > 1 and value.dtype is not torch.bool and not NOT_DATA.search(name)


def _flatten(inputs: Sequence[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """The values and then the first few in each dictionary, list or tuple, level by level."""
    level = list(inputs)
    while level:
        yield from level
        level = [inner for name, value in level if not NOT_DATA.search(name) for inner in _inside(name, value)]


def _inside(name: str, value: Any) -> list[tuple[str, Any]]:
    if peek.is_a(value, torch.Tensor):
        return []
    if peek.is_a(value, (list, tuple)):
        kind: Any = list if peek.is_a(value, list) else tuple
        return [(f"{name}[{i}]", each) for i, each in zip(range(2), kind.__iter__(value))]
    entries = itertools.islice(peek.items(value) or (), 16)
    return [(f'{name}["{key}"]', each) for key, each in entries if type(key) is str]
