"""Makes digests of a model's inputs, from which no sample can be read."""

from __future__ import annotations

import functools
import itertools
import re
from typing import Any, Sequence

import torch

from rankwatch._hook import _native, peek, recorder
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
_is_not_data = functools.lru_cache(maxsize=1024)(NOT_DATA.search)


class InputDigests:
    def __init__(self, salt: int) -> None:
        self.salt = salt
        self.last: dict[tuple[int, tuple[int, ...]], int] = {}  # By name and shape.

    def digest(self, inputs: Sequence[tuple[str, Any]]) -> list[Part]:
        """Looks at the inputs, and then level by level at the first few values in each dictionary, list or tuple."""
        parts: list[Part] = []
        found = list(inputs)
        for name, value in itertools.islice(found, MAX_OBJECTS):
            if _is_not_data(name):
                continue
            if not peek.is_a(value, torch.Tensor):
                found += _inside(name, value)
            elif halves := _native.digest_halves(value, MAX_ELEMENTS):
                names = recorder.define_names((name,))
                finish = functools.partial(self._compare, names, tuple(value.shape), value.element_size())
                parts.append(Part(PartKind.INPUT, halves, 0, names, finish))
                if len(parts) == MAX_INPUTS:
                    break
        return parts

    def _compare(self, names: int, shape: tuple[int, ...], element_bytes: int, halves: list[int]) -> list[int]:
        """The difference of two halves never changes for a counter, a range, or one row that is repeated."""
        if not all(halves):
            return []
        value = recorder.identify(self.salt, shape, (halves[0] - halves[1]) % 256 ** min(element_bytes, 8))
        if len(self.last) >= MAX_SHAPES:
            self.last.clear()
        changed = self.last.get((names, shape), value) != value
        self.last[names, shape] = value
        return [value, changed]


def _inside(name: str, value: Any) -> list[tuple[str, Any]]:
    if peek.is_a(value, (list, tuple)):
        kind: Any = list if peek.is_a(value, list) else tuple
        return [(f"{name}[{i}]", each) for i, each in zip(range(2), kind.__iter__(value))]
    entries = itertools.islice(peek.items(value) or (), 16)
    return [(f'{name}["{key}"]', each) for key, each in entries if type(key) is str]
