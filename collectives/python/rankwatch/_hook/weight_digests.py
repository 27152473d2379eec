"""Cuts a model's parameters into slices, and makes the digests of one slice at each update."""

from __future__ import annotations

import functools
import sys
import weakref
from dataclasses import dataclass
from typing import Any, NamedTuple, Sequence, SupportsIndex

import torch

from rankwatch._hook import _native, peek, recorder
from rankwatch._hook.parts import Part
from rankwatch._hook.recorder import PartKind

# A frozen piece is compared at its second visit, which must come within 200 updates.
MAX_SLICES = 96
# There are fewer slices only while each stays within both of these.
SLICE_PIECES, SLICE_BYTES = 8, 256 << 10
PROBE_BYTES = 16 << 10


class Parameter(NamedTuple):
    """Says where one is, since to hold it would keep it alive, or hide that it has been replaced."""

    name: str
    owner: weakref.ref[Any]
    attribute: str
    averaged: bool = True  # False if DDP did not take it for one that is trained.

    def find(self) -> Any:
        owner = self.owner()
        return None if owner is None else owner._parameters.get(self.attribute)


@dataclass
class Piece:
    """Some rows of a parameter."""

    parameter: Parameter
    start: int
    end: int
    last_seen: int = 0  # Its digest at the last visit, if it is frozen.

    def digest(self, whole: Any) -> SupportsIndex:
        """Of these rows of the parameter, or of a tensor of its shape."""
        return _native.digest_rows(_local(whole), self.start, self.end)

    def if_steady(self, value: int) -> int:
        """A frozen parameter that keeps changing is a rank's own statistic, like a buffer."""
        before, self.last_seen = self.last_seen, value
        return value if value == before else 0


class Slice:
    def __init__(self, number: int, pieces: Sequence[Piece]) -> None:
        self.number = number
        self.pieces = pieces
        self.names = recorder.define_names([piece.parameter.name for piece in pieces])

    def digest(self) -> list[Part]:
        made: list[SupportsIndex] = []
        frozen: list[int] = []
        late: list[str] = []
        for piece in self.pieces:
            parameter = piece.parameter.find()
            if parameter is not None and not parameter.requires_grad:
                frozen.append(len(made))
            elif not piece.parameter.averaged:
                late.append(piece.parameter.name)
            made.append(piece.digest(parameter))
        finish = functools.partial(self._keep_steady, frozen) if frozen else None
        parts = [Part(PartKind.WEIGHTS, made, self.number, self.names, finish)]
        if late:
            parts.append(Part(PartKind.LATE_PARAMETER, names=recorder.define_names(late[:1])))
        return parts

    def _keep_steady(self, frozen: list[int], values: list[int]) -> list[int]:
        for place in frozen:
            values[place] = self.pieces[place].if_steady(values[place])
        return values


class Slices:
    """Each slice has pieces from all over the model.

    The probe is the start of the first and of the last trained parameter. It is compared at every update, so a drift of
    the whole model shows at once, also between ranks that have made different numbers of updates.
    """

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        tensors = [(each, tensor) for each in parameters if _native.readable(tensor := _local(each.find()))]
        total = sum(_bytes(tensor) for _, tensor in tensors)
        limit = max(total // (4 * MAX_SLICES), SLICE_BYTES)
        pieces = [piece for each, tensor in tensors for piece in _cut(each, tensor, limit)]
        count = min(max(-(-len(pieces) // SLICE_PIECES), total // SLICE_BYTES), MAX_SLICES, len(pieces))
        self.slices = [Slice(number + 1, pieces[number::count]) for number in range(count)]
        trained = [(each, tensor) for each, tensor in tensors if each.find().requires_grad]
        self.probe = Slice(0, [_first_rows(*each) for each in trained[:1] + trained[1:][-1:]])

    def digest(self, update: int, optimizer: Any) -> list[Part]:
        if not self.slices:
            return []
        parts = self.slices[update % len(self.slices)].digest()
        if len(self.slices) > 1:
            parts += self.probe.digest()
        if self.probe.pieces:
            parts.append(_digest_state(self.probe.pieces[-1], optimizer))
        return parts


def _digest_state(piece: Piece, optimizer: Any) -> Part:
    """Of the last of the tensors that the optimizer keeps for the piece."""
    states = peek.attributes(optimizer).get("state")
    state = dict.get(states, piece.parameter.find()) if isinstance(states, dict) else None
    tensors = [value for _, value in peek.items(state) or () if peek.is_a(value, torch.Tensor) and value.dim()]
    return Part(PartKind.OPTIMIZER_STATE, [piece.digest(tensors[-1]) if tensors else 0])


def _local(tensor: Any) -> Any:
    """What this rank holds of a tensor that may be a DTensor."""
    return tensor._local_tensor if type(tensor).__name__ == "DTensor" else tensor


def _bytes(tensor: Any) -> int:
    return int(tensor.numel() * tensor.element_size())


def _rows_within(tensor: Any, limit: int) -> int:
    """At least one."""
    return sys.maxsize if _bytes(tensor) <= limit else max(int(limit * tensor.size(0) // _bytes(tensor)), 1)


def _first_rows(parameter: Parameter, tensor: Any) -> Piece:
    return Piece(parameter, 0, _rows_within(tensor, PROBE_BYTES))


def _cut(parameter: Parameter, tensor: Any, limit: int) -> list[Piece]:
    rows = _rows_within(tensor, limit)
    return [Piece(parameter, start, start + rows) for start in range(0, len(tensor) if tensor.dim() else 1, rows)]
