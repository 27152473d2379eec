"""Where each of c10d's operators has the arguments that its ranks must agree on."""

from __future__ import annotations

from typing import Any, NamedTuple, Sequence

import torch

from rankwatch._hook.recorder import DataType, Operation, Reduction


class Operator(NamedTuple):
    """By the names in its schema."""

    operation: int
    form: str  # One of those in collectives/python/native/signature.cc.
    own: str = ""  # What the rank sends, or in a scatter what it receives.
    others: str = ""  # The other side, if its sizes may differ by peer.


OPERATORS = {
    "allreduce_": Operator(Operation.ALL_REDUCE, "one tensor", "tensors"),
    "allreduce_coalesced_": Operator(Operation.ALL_REDUCE, "coalesced", "tensors"),
    "reduce_": Operator(Operation.REDUCE, "one tensor", "tensors"),
    "broadcast_": Operator(Operation.BROADCAST, "one tensor", "tensors"),
    "allgather_": Operator(Operation.ALL_GATHER, "gather", "input_tensors", "output_tensors"),
    "_allgather_base_": Operator(Operation.ALL_GATHER, "one tensor", "input_tensor"),
    "allgather_coalesced_": Operator(Operation.ALL_GATHER, "coalesced", "input_list"),
    "allgather_into_tensor_coalesced_": Operator(Operation.ALL_GATHER, "coalesced", "inputs"),
    "reduce_scatter_": Operator(Operation.REDUCE_SCATTER, "scatter", "output_tensors", "input_tensors"),
    "_reduce_scatter_base_": Operator(Operation.REDUCE_SCATTER, "one tensor", "output_tensor"),
    "reduce_scatter_tensor_coalesced_": Operator(Operation.REDUCE_SCATTER, "coalesced", "outputs"),
    "gather_": Operator(Operation.GATHER, "gather", "input_tensors", "output_tensors"),
    "gather_into_tensor_": Operator(Operation.GATHER, "one tensor", "input_tensor"),
    "scatter_": Operator(Operation.SCATTER, "scatter", "output_tensors", "input_tensors"),
    "alltoall_": Operator(Operation.ALL_TO_ALL, "all to all", "input_tensors", "output_tensors"),
    "alltoall_base_": Operator(Operation.ALL_TO_ALL, "split rows", "input", "output"),
    "barrier": Operator(Operation.BARRIER, "no data", "tensor"),
    "monitored_barrier_": Operator(Operation.BARRIER, "no data", "tensor"),
    "send": Operator(Operation.SEND, "coalesced", "tensors"),
    "recv_": Operator(Operation.RECV, "coalesced", "tensors"),
    "recv_any_source_": Operator(Operation.RECV, "coalesced", "tensors"),
}

# As PyTorch names them, and as proto/events.proto does.
_DATA_TYPES = {
    **{"int8": "I8", "uint8": "U8", "int16": "I16", "int32": "I32", "uint32": "U32", "int64": "I64", "uint64": "U64"},
    **{"float16": "F16", "float32": "F32", "float64": "F64", "bfloat16": "BF16", "bool": "BOOL"},
    **{"float8_e4m3fn": "F8E4M3", "float8_e5m2": "F8E5M2"},
}
_REDUCTIONS = {"PRODUCT": "PROD", "PREMUL_SUM": "CUSTOM"}


class Plan(NamedTuple):
    """The position of each argument, or -1."""

    operation: int
    form: str
    own: int
    others: int
    own_rows: int
    other_rows: int
    group: int
    reduce_op: int
    peer: int
    tag: int
    async_op: int


def plan(name: str, arguments: Sequence[str]) -> Plan | None:
    """None for an operator that is not known, or that lacks an argument which it is known to have."""
    operator = OPERATORS.get(name)
    if operator is None:
        return None

    def position(*names: str) -> int:
        return next((arguments.index(each) for each in names if each in arguments), -1)

    found = Plan(
        operator.operation,
        operator.form,
        position(operator.own),
        position(operator.others),
        position("input_split_sizes"),
        position("output_split_sizes"),
        position("process_group"),
        position("reduce_op"),
        position("root_rank", "dst", "src"),
        position("tag"),
        position("async_op"),
    )
    rooted = (Operation.REDUCE, Operation.BROADCAST, Operation.GATHER, Operation.SCATTER)
    needed = [
        (found.group, True),
        (found.own, operator.form != "no data"),
        (found.others, bool(operator.others)),
        (min(found.own_rows, found.other_rows), operator.form == "split rows"),
        (found.reduce_op, operator.operation in (Operation.ALL_REDUCE, Operation.REDUCE, Operation.REDUCE_SCATTER)),
        (found.peer, operator.operation in rooted or name in ("send", "recv_")),
        (found.tag, operator.operation in (Operation.SEND, Operation.RECV)),
    ]
    return None if any(wanted and at < 0 for at, wanted in needed) else found


def data_types() -> dict[Any, int]:
    return {getattr(torch, name): getattr(DataType, ours) for name, ours in _DATA_TYPES.items() if hasattr(torch, name)}


def reductions() -> dict[int, int]:
    """From the value of a ReduceOp.RedOpType."""
    return {
        int(value): getattr(Reduction, _REDUCTIONS.get(name, name), Reduction.ANY_REDUCTION)
        for name, value in torch.distributed.ReduceOp.RedOpType.__members__.items()
    }


def hashes_show_reductions() -> bool:
    """Whether a ReduceOp's hash is the value of its RedOpType, which is slower to read."""
    kind = torch.distributed.ReduceOp
    plain = (value for name, value in kind.RedOpType.__members__.items() if name != "PREMUL_SUM")
    return all(hash(kind(value)) == int(value) for value in plain)


def boxes_show_reductions() -> bool:
    """Whether Python can read the ReduceOp that the dispatcher gives it."""
    return "op" in torch.classes.c10d.ReduceOp()._method_names()
