"""Cuts a model's parameters into slices, and makes the digests of one slice at each update."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import Any, NamedTuple, Sequence

import torch

from rankwatch._hook import digests, peek, recorder
from rankwatch._hook.parts import Part, fact, nonzero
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
    end: int | None
    last_seen: int = 0  # Its digest at the last visit, if it is frozen.

    def digest(self, whole: Any) -> digests.Digest | None:
        """Of these rows of the parameter, or of a tensor of its shape."""
        tensor = _local(whole)
        return None if tensor is None else digests.make(tensor, self.start, self.end)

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
        found = [piece.parameter.find() for piece in self.pieces]
        made = [piece.digest(parameter) for piece, parameter in zip(self.pieces, found)]
        trained = [parameter is None or parameter.requires_grad for parameter in found]

        def values() -> list[int]:
            each = zip(self.pieces, map(nonzero, made), trained)
            return [value if is_trained else piece.if_steady(value) for piece, value, is_trained in each]

        late = [
            piece.parameter.name
            for piece, is_trained in zip(self.pieces, trained)
            if is_trained and not piece.parameter.averaged
        ]
        facts = [fact(PartKind.LATE_PARAMETER)._replace(names=recorder.define_names(late[:1]))] if late else []
        return [Part(PartKind.WEIGHTS, values, made, self.number, self.names), *facts]


class Slices:
    """Each slice has pieces from all over the model.

    The probe is the start of the first and of the last trained parameter. It is compared at every update, so a drift of
    the whole model shows at once, also between ranks that have made different numbers of updates.
    """

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        tensors = [(each, tensor) for each in parameters if (tensor := _local(each.find())) is not None]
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
        return parts + [_digest_state(piece, optimizer) for piece in self.probe.pieces[-1:]]


def _digest_state(piece: Piece, optimizer: Any) -> Part:
    """Of the last of the tensors that the optimizer keeps for the piece."""
    states = peek.attributes(optimizer).get("state")
    state = dict.get(states, piece.parameter.find()) if isinstance(states, dict) else None
    tensors = [value for _, value in peek.items(state) or () if peek.is_a(value, torch.Tensor) and value.dim()]
    if not tensors:
        return fact(PartKind.OPTIMIZER_STATE)
    digest = piece.digest(tensors[-1])
    return Part(PartKind.OPTIMIZER_STATE, lambda: [nonzero(digest)], [digest])


def _local(tensor: Any) -> Any:
    """What this rank holds of a tensor that may be a DTensor, or None if that cannot be read."""
    if type(tensor).__name__ == "DTensor":
        tensor = tensor._local_tensor
    return tensor if digests.readable(tensor) else None


def _bytes(tensor: Any) -> int:
    return int(tensor.numel() * tensor.element_size())


def _rows_within(tensor: Any, limit: int) -> int | None:
    """At least one, or None if the whole tensor fits."""
    return None if _bytes(tensor) <= limit else max(int(limit * tensor.size(0) // _bytes(tensor)), 1)


def _first_rows(parameter: Parameter, tensor: Any) -> Piece:
    return Piece(parameter, 0, _rows_within(tensor, PROBE_BYTES))


def _cut(parameter: Parameter, tensor: Any, limit: int) -> list[Piece]:
    rows = _rows_within(tensor, limit)
    if rows is None:
        return [Piece(parameter, 0, None)]
    return [Piece(parameter, start, start + rows) for start in range(0, tensor.size(0), rows)]
