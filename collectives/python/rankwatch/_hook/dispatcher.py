"""On PyTorch 2.4 and later: a kernel on each c10d operator, which sees the calls made from C++ too."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any, Callable, Dict

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from rankwatch._hook import calls, groups, recorder, signatures, values, waits
from rankwatch._hook.guard import guarded, in_backward, never_compiled, not_watched
from rankwatch._hook.recorder import Operation, Signature
from rankwatch._hook.signatures import gathering, plain, scattering

Arguments = Dict[str, Any]
_RedOpType: Any = dist.ReduceOp.RedOpType


def _first(lists: list[Any]) -> Any:
    return lists[0] if lists else None


# By the names in the operators' schemas, with "reduction" and "size" added.
SIGNATURES: dict[str, Callable[[Arguments], Signature]] = {
    "allreduce_": lambda a: plain(Operation.ALL_REDUCE, a["tensors"][:1], a["reduction"]),
    "allreduce_coalesced_": lambda a: plain(Operation.ALL_REDUCE, a["tensors"], a["reduction"]),
    "reduce_": lambda a: plain(Operation.REDUCE, a["tensors"][:1], a["reduction"], a["root_rank"]),
    "broadcast_": lambda a: plain(Operation.BROADCAST, a["tensors"][:1], peer=a["root_rank"]),
    "allgather_": lambda a: gathering(Operation.ALL_GATHER, a["input_tensors"][0], a["output_tensors"][0]),
    "_allgather_base_": lambda a: plain(Operation.ALL_GATHER, [a["input_tensor"]]),
    "allgather_coalesced_": lambda a: plain(Operation.ALL_GATHER, a["input_list"]),
    "allgather_into_tensor_coalesced_": lambda a: plain(Operation.ALL_GATHER, a["inputs"]),
    "reduce_scatter_": lambda a: scattering(
        Operation.REDUCE_SCATTER, a["output_tensors"][0], a["input_tensors"][0], a["reduction"]
    ),
    "_reduce_scatter_base_": lambda a: plain(Operation.REDUCE_SCATTER, [a["output_tensor"]], a["reduction"]),
    "reduce_scatter_tensor_coalesced_": lambda a: plain(Operation.REDUCE_SCATTER, a["outputs"], a["reduction"]),
    "gather_": lambda a: gathering(
        Operation.GATHER, a["input_tensors"][0], _first(a["output_tensors"]), a["root_rank"]
    ),
    "gather_into_tensor_": lambda a: plain(Operation.GATHER, [a["input_tensor"]], peer=a["root_rank"]),
    "scatter_": lambda a: scattering(
        Operation.SCATTER, a["output_tensors"][0], _first(a["input_tensors"]), root=a["root_rank"]
    ),
    "alltoall_": lambda a: signatures.all_to_all(a["output_tensors"], a["input_tensors"]),
    "alltoall_base_": lambda a: signatures.all_to_all_single(
        a["output"], a["input"], a["output_split_sizes"], a["input_split_sizes"], a["size"]
    ),
    "barrier": lambda a: Signature(Operation.BARRIER),
    "monitored_barrier_": lambda a: Signature(Operation.BARRIER),
    "send": lambda a: plain(Operation.SEND, a["tensors"], peer=a["dst"], tag=a["tag"]),
    "recv_": lambda a: plain(Operation.RECV, a["tensors"], peer=a["src"], tag=a["tag"]),
    "recv_any_source_": lambda a: plain(Operation.RECV, a["tensors"], peer=-1, tag=a["tag"]),
}

# Registrations last as long as their library.
_libraries: list[Any] = []


class Operator:
    def __init__(self, name: str, schema: Any) -> None:
        self.names = [argument.name for argument in schema.arguments]
        self.signature = SIGNATURES[name]
        self.reductions = signatures.reduction_numbers()

    def before(self, args: tuple[Any, ...], caller: FrameType | None) -> tuple[calls.Recorded, bool] | None:
        """Returns the recorded call, and whether its caller waits where the hook can see."""
        given = dict(zip(self.names, args))
        tensor = _some_tensor(args)
        group = dist.ProcessGroup.unbox(given["process_group"])
        device = "cpu" if tensor.is_cpu else "cuda" if tensor.is_cuda else tensor.device.type
        communicator = groups.current.communicator(group, device, tensor.get_device() if device == "cuda" else None)
        if tensor.is_meta:
            return None
        if communicator is None:
            groups.current.check_device(group, device, caller)
            return None
        in_c10d = caller is not None and caller.f_code.co_filename == c10d.__file__
        try:
            given["size"] = communicator.size
            if "reduce_op" in given:
                given["reduction"] = self._reduction(given["reduce_op"], caller if in_c10d else None)
            signature = self.signature(given)
            call = calls.record(communicator, signature, caller, group)
        except Exception:
            communicator.leave()
            raise

        guarded(values.inspect, call, signature, tensor)
        # Callers in C++ wait where the hook cannot see, but always before the update.
        explicit_wait = in_c10d and not in_backward() and given.get("async_op", True)
        if not explicit_wait:
            calls.training.wait_for(call)
        if calls.HOLD_EACH_CALL and caller is not None and in_c10d and not caller.f_locals.get("async_op", True):
            calls.hold(call)
        return call, in_c10d

    def abandon(self, args: tuple[Any, ...], error: BaseException) -> None:
        group = groups.current.find(dist.ProcessGroup.unbox(args[self.names.index("process_group")]))
        communicator = group and group.serving(_some_tensor(args).device.type)
        if communicator:
            calls.abandon(communicator, error)

    def _reduction(self, boxed: Any, c10d_frame: FrameType | None) -> int:
        # Reading the boxed value is slow, and older releases do not let Python do it.
        op: Any = c10d_frame.f_locals.get("op") if c10d_frame is not None else None
        if type(op) is _RedOpType:
            return self.reductions[op.value]
        if "op" in boxed._method_names():
            return self.reductions[boxed.op()]
        return self.reductions[int(op.op)] if isinstance(op, dist.ReduceOp) else signatures.ANY_REDUCTION


def _some_tensor(values: Any) -> Any:
    first = values[0] if values else None
    if type(first) is list and first and type(first[0]) is torch.Tensor:
        return first[0]
    for value in values:
        tensor = _some_tensor(value) if type(value) is list else value
        if issubclass(type(tensor), torch.Tensor):
            return tensor
    return None


def _expect_wait(result: Any, call: calls.Recorded, seen: bool) -> None:
    # On NCCL it is a stream that waits from here on.
    if seen or call.communicator.nccl:
        recorder.end_wait(False)
    work = result[-1] if type(result) is tuple else result
    if work is None:
        waits.waited_for(call)
    else:
        waits.expect(waits.Work.unbox(work), call)


def _kernel(overload: Any, operator: Operator) -> Callable[..., Any]:
    below = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
    redispatch, before = overload.redispatch, operator.before

    @never_compiled
    def kernel(keyset: Any, *args: Any, **kwargs: Any) -> Any:
        # A signal's handler may raise at any point, also between the record and the call.
        try:
            recorded = guarded(before, args, sys._getframe().f_back)
            result = redispatch(keyset & below, *args, **kwargs)
            if recorded is not None:
                guarded(_expect_wait, result, *recorded)
        except BaseException as error:
            guarded(operator.abandon, args, error)
            raise
        return result

    return kernel


def install() -> None:
    """Every call passes the BackendSelect key once, after autograd, subclasses and modes."""
    library = torch.library.Library("c10d", "IMPL")
    _libraries.append(library)
    for qualified in torch._C._dispatch_get_all_op_names():
        namespace, _, name = qualified.partition("::")
        if namespace != "c10d" or "." in name:
            continue
        overload = getattr(torch.ops.c10d, name).default
        if name in SIGNATURES:
            library.impl(name, _kernel(overload, Operator(name, overload._schema)), "BackendSelect", with_keyset=True)
        elif "ProcessGroup" in str(overload._schema):
            not_watched(f"{qualified}, which is newer than this rankwatch")
    waits.install()
