"""What the ranks of each kind of call must agree on, from its tensors."""

from __future__ import annotations

from typing import Sequence

import torch
from torch import Tensor

from rankwatch._hook.recorder import Operation, Signature

# The numbers of proto/events.proto.
BYTES = 66
ANY_REDUCTION = 10
_TYPE_NUMBERS = {
    **{"int8": 1, "uint8": 2, "int32": 3, "uint32": 4, "int64": 5, "uint64": 6, "float16": 7, "float32": 8},
    **{"float64": 9, "bfloat16": 10, "float8_e4m3fn": 11, "float8_e5m2": 12, "bool": 64, "int16": 65},
}
_TYPES = {getattr(torch, name): number for name, number in _TYPE_NUMBERS.items() if hasattr(torch, name)}
_REDUCTION_NUMBERS = {
    "SUM": 1,
    "PRODUCT": 2,
    "MAX": 3,
    "MIN": 4,
    "AVG": 5,
    "PREMUL_SUM": 6,
    "BAND": 7,
    "BOR": 8,
    "BXOR": 9,
}


def reduction_numbers() -> dict[int, int]:
    """From the value of a ReduceOp.RedOpType."""
    members = torch.distributed.ReduceOp.RedOpType.__members__
    return {int(value): _REDUCTION_NUMBERS.get(name, ANY_REDUCTION) for name, value in members.items()}


def _counts(tensors: Sequence[Tensor]) -> tuple[int, list[int]]:
    """The tensors' type and their sizes in it, which are in bytes if they have no known type in common."""
    dtype = tensors[0].dtype
    if dtype in _TYPES and all(tensor.dtype == dtype for tensor in tensors):
        return _TYPES[dtype], [tensor.numel() for tensor in tensors]
    return BYTES, [tensor.numel() * tensor.element_size() for tensor in tensors]


def plain(
    operation: Operation, tensors: Sequence[Tensor], reduction: int = 0, peer: int = 0, tag: int = 0
) -> Signature:
    """A call with one size for every rank. Several tensors are a coalesced call, and count together."""
    first = tensors[0]
    if len(tensors) == 1 and first.dtype in _TYPES:
        return Signature(operation, _TYPES[first.dtype], first.numel(), reduction, peer, tag, first.shape)
    data_type, counts = _counts(tensors)
    return Signature(operation, data_type, sum(counts), reduction, peer, tag, first.shape if len(counts) == 1 else ())


def _by_peer(signature: Signature, sent: list[int], received: list[int]) -> Signature:
    if len({*sent, *received}) == 1:
        return signature._replace(elements=sent[0])
    return signature._replace(elements=0, shape=(), by_peer=[*sent, *received])


def gathering(operation: Operation, own: Tensor, slots: Sequence[Tensor] | None, root: int = 0) -> Signature:
    """`own` goes to the ranks that have slots for everyone's."""
    if not slots:
        return plain(operation, [own], peer=root)
    data_type, (count, *received) = _counts([own, *slots])
    return _by_peer(Signature(operation, data_type, peer=root, shape=own.shape), [count] * len(received), received)


def scattering(
    operation: Operation, own: Tensor, parts: Sequence[Tensor] | None, reduction: int = 0, root: int = 0
) -> Signature:
    """`own` comes from the ranks that have a part for everyone."""
    if not parts:
        return plain(operation, [own], reduction, root)
    data_type, (count, *sent) = _counts([own, *parts])
    return _by_peer(Signature(operation, data_type, 0, reduction, root, shape=own.shape), sent, [count] * len(sent))


def all_to_all(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> Signature:
    data_type, counts = _counts([*inputs, *outputs])
    return _by_peer(Signature(Operation.ALL_TO_ALL, data_type), counts[: len(inputs)], counts[len(inputs) :])


def all_to_all_single(
    output: Tensor, given: Tensor, output_rows: Sequence[int] | None, input_rows: Sequence[int] | None, size: int
) -> Signature:
    data_type, (sent, received) = _counts([given, output])

    def split(tensor: Tensor, count: int, rows: Sequence[int] | None) -> list[int]:
        if not rows:
            return [count // size] * size
        return [max(int(each), 0) * count // max(tensor.size(0), 1) for each in rows]

    return _by_peer(
        Signature(Operation.ALL_TO_ALL, data_type), split(given, sent, input_rows), split(output, received, output_rows)
    )
