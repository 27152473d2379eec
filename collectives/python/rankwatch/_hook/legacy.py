"""On PyTorch 1.13 to 2.3: wrappers of the Python functions of torch.distributed."""

from __future__ import annotations

import inspect
import sys
import threading
from types import FrameType
from typing import Any, Callable, Dict

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from rankwatch._hook import calls, groups, lifecycle, recorder, signatures, steps, values, waits
from rankwatch._hook.guard import compiling, guarded, not_watched, stands_for
from rankwatch._hook.recorder import Operation, Signature
from rankwatch._hook.signatures import gathering, plain, scattering

Arguments = Dict[str, Any]


def _send(a: Arguments) -> Signature:
    return plain(Operation.SEND, [a["tensor"]], peer=a["dst"], tag=a["tag"])


def _receive(a: Arguments) -> Signature:
    return plain(Operation.RECV, [a["tensor"]], peer=a["src"], tag=a["tag"])


# By the functions' parameters, with "op", "src" and "dst" translated and "size" added. The object
# collectives, batch_isend_irecv and the deprecated names come here through these.
SIGNATURES: dict[str, Callable[[Arguments], Signature]] = {
    "all_reduce": lambda a: plain(Operation.ALL_REDUCE, [a["tensor"]], a["op"]),
    "all_reduce_coalesced": lambda a: plain(Operation.ALL_REDUCE, _listed(a["tensors"]), a["op"]),
    "reduce": lambda a: plain(Operation.REDUCE, [a["tensor"]], a["op"], a["dst"]),
    "broadcast": lambda a: plain(Operation.BROADCAST, [a["tensor"]], peer=a["src"]),
    "all_gather": lambda a: gathering(Operation.ALL_GATHER, a["tensor"], a["tensor_list"]),
    "all_gather_into_tensor": lambda a: plain(Operation.ALL_GATHER, [a["input_tensor"]]),
    "all_gather_coalesced": lambda a: plain(Operation.ALL_GATHER, a["input_tensor_list"]),
    "reduce_scatter": lambda a: scattering(Operation.REDUCE_SCATTER, a["output"], a["input_list"], a["op"]),
    "reduce_scatter_tensor": lambda a: plain(Operation.REDUCE_SCATTER, [a["output"]], a["op"]),
    "gather": lambda a: gathering(Operation.GATHER, a["tensor"], a["gather_list"], a["dst"]),
    "scatter": lambda a: scattering(Operation.SCATTER, a["tensor"], a["scatter_list"], root=a["src"]),
    "all_to_all": lambda a: signatures.all_to_all(a["output_tensor_list"], a["input_tensor_list"]),
    "all_to_all_single": lambda a: signatures.all_to_all_single(
        a["output"], a["input"], a["output_split_sizes"], a["input_split_sizes"], a["size"]
    ),
    "barrier": lambda a: Signature(Operation.BARRIER),
    "monitored_barrier": lambda a: Signature(Operation.BARRIER),
    "send": _send,
    "isend": _send,
    "recv": _receive,
    "irecv": _receive,
}


class _Inside(threading.local):
    call = False  # Some of the functions call others.
    communicator: groups.Communicator | None = None


_inside = _Inside()


def _listed(tensors: Any) -> list[Any]:
    return [tensors] if isinstance(tensors, torch.Tensor) else list(tensors)


def _wrap(name: str, function: Callable[..., Any], reductions: dict[int, int]) -> Callable[..., Any]:
    parameters = inspect.signature(function).parameters
    defaults = {each: parameter.default for each, parameter in parameters.items()}

    def before(args: Any, kwargs: Any, caller: FrameType) -> calls.Recorded | None:
        given = {**defaults, **dict(zip(parameters, args)), **kwargs}
        if given["group"] is dist.GroupMember.NON_GROUP_MEMBER or not dist.is_initialized():
            return None
        group = given["group"] or dist.group.WORLD
        data = next(iter(given.values()))
        data = data[0] if type(data) in (list, tuple) and data else data
        device = (
            data.device.type if isinstance(data, torch.Tensor) else "cuda" if torch.cuda.is_initialized() else "cpu"
        )
        on_gpu = isinstance(data, torch.Tensor) and data.is_cuda
        communicator = groups.current.communicator(group, device, data.get_device() if on_gpu else None)
        if communicator is None and not isinstance(data, torch.Tensor):
            communicator = groups.current.communicator(group, "cuda")
        if isinstance(data, torch.Tensor):
            groups.current.check_device(group, device, caller)
        if communicator is None:
            return None
        _inside.communicator = communicator
        try:
            given["size"] = communicator.size
            if "op" in given:
                given["op"] = reductions[int(getattr(given["op"], "op", given["op"]))]
            for end in {"src", "dst"} & given.keys():
                given[end] = -1 if given[end] is None else dist.get_group_rank(group, int(given[end]))
            signature = SIGNATURES[name](given)
            call = calls.record(communicator, signature, caller)
        except Exception:
            communicator.leave()
            raise
        guarded(values.inspect, call, signature, data)
        if not given.get("async_op", name in ("isend", "irecv")):
            calls.training.wait_for(call)
            if calls.HOLD_EACH_CALL:
                calls.hold(call)
            if call.wait is not None:
                recorder.begin_wait(call.wait, certain=name != "monitored_barrier")
        return call

    @stands_for(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if compiling() or _inside.call:
            return function(*args, **kwargs)
        # A signal's handler may raise at any point, also between the record and the call.
        try:
            call = guarded(before, args, kwargs, sys._getframe(1))
            _inside.call = True
            result = function(*args, **kwargs)
            if call is not None:
                guarded(recorder.end_wait, False)
                guarded(waits.expect, result, call)
                guarded(steps.current.after_wait)
        except BaseException as error:
            if _inside.communicator is not None:
                guarded(calls.abandon, _inside.communicator, error)
            raise
        finally:
            _inside.call, _inside.communicator = False, None
        return result

    return wrapper


def install() -> None:
    reductions = signatures.reduction_numbers()
    for name in SIGNATURES:
        lifecycle.replace(name, _wrap(name, getattr(c10d, name), reductions))
    waits.install()


def announce_limits() -> None:
    not_watched("calls from C++, such as DDP's, which need PyTorch 2.4 or later")
