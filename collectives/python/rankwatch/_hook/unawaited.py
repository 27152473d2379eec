"""Finds asynchronous collectives of the user's code that the job goes on from with no wait."""

from __future__ import annotations

import ast
import linecache
import os
import re
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any, Callable, NamedTuple, Sequence

from rankwatch._hook import early_use, modules, peek, recorder, source
from rankwatch._hook.dataflow import callee_name
from rankwatch._hook.groups import Communicator
from rankwatch._hook.recorder import NoteKind, Operation, Wait

MAX_PENDING = 256
MAX_HELPERS = 2
MAX_LOOKS = 3  # To look for a tensor among the gradients takes a while.
SMALL = 16  # A tensor of so few elements is a statistic of the gradients, and not one of them.

# The hook does not see a wait that is made in one of these ways.
_OTHER_WAITS = re.compile(r"get_future|is_completed|\.synchronize\(\)|block_current_stream")


@dataclass
class AsyncCall:
    """A line that passes async_op."""

    used_variable: str  # That has the result, if the next statements read it.
    packs_gradients: bool  # It drops the Work, and speaks of gradients.
    may_wait_unseen: bool
    looks: int = 0
    reported: bool = False


class _Pending(NamedTuple):
    line: AsyncCall
    wait: Wait
    address: int
    elements: int
    synchronizations: int


# The calls since the last update that nothing has waited for.
async_calls: dict[Communicator, list[_Pending]] = {}
os.register_at_fork(after_in_child=async_calls.clear)


def study(lines: Sequence[tuple[CodeType, int]], mentions_gradients: bool) -> AsyncCall | None:
    """None unless the first line's call may return a Work, which it drops or stores. The others lead to it."""
    code, line = lines[0]
    for path in source.calls_at(code, line):
        if _may_return_work(path[-1]) and not isinstance(path[-2], (ast.Return, ast.Attribute)):
            dropped = isinstance(path[-2], ast.Expr)
            unseen = _OTHER_WAITS.search("".join(linecache.getlines(code.co_filename))) is not None
            used = early_use.used_variable(path, _calls_of_helpers(lines))
            return AsyncCall(used, dropped and mentions_gradients, unseen and not dropped)
    return None


def _may_return_work(call: Any) -> bool:
    given = next((each.value for each in call.keywords if each.arg == "async_op"), None)
    if given is None:
        return callee_name(call) == "irecv"
    return not isinstance(given, ast.Constant) or bool(given.value)


def _calls_of_helpers(lines: Sequence[tuple[CodeType, int]]) -> list[Any]:
    found: list[Any] = []
    for (helper, _), caller in zip(lines, lines[1 : 1 + MAX_HELPERS]):
        paths: list[Any] = list(source.calls_at(*caller))
        paths = [path for path in paths if callee_name(path[-1]) == helper.co_name]
        if len(paths) != 1:
            break
        found += paths
    return found


def note_async_call(
    line: AsyncCall, fields: tuple[int, ...], communicator: Communicator, tensor: Any, caller: FrameType
) -> None:
    """`caller` is the frame of torch.distributed's function."""
    wait = Wait(*fields)
    if wait.operation == Operation.RECV and line.used_variable and not line.reported:
        _report(line, NoteKind.USED_BEFORE_WAIT, wait)
    if line.reported or not _has_result(wait, communicator) or not peek.variables(caller, ["async_op"]).get("async_op"):
        return
    if line.used_variable:
        _report(line, NoteKind.USED_BEFORE_WAIT, wait)
    elif not line.may_wait_unseen and line.looks < MAX_LOOKS and modules.is_plain(tensor):
        pending = async_calls.setdefault(communicator, [])
        if len(pending) < MAX_PENDING:
            pending.append(_Pending(line, wait, tensor.data_ptr(), tensor.numel(), recorder.device_synchronizations()))


def settle_async_calls(communicator: Communicator, fields: tuple[int, ...]) -> None:
    awaited = Wait(*fields)
    if awaited.operation in (Operation.SEND, Operation.RECV):
        return
    later = [each for each in async_calls.pop(communicator, ()) if each.wait.sequence > awaited.sequence]
    if later:
        async_calls[communicator] = later


def before_update(is_gradient: Callable[[int], bool]) -> None:
    """A call on anything but gradients may be meant to overlap the update."""
    first_of_each = {id(each.line): each for calls in list(async_calls.values()) for each in reversed(calls)}
    async_calls.clear()
    for line, wait, address, elements, synchronizations in first_of_each.values():
        if synchronizations == recorder.device_synchronizations():
            line.looks += 1
            if (line.packs_gradients and elements > SMALL) or is_gradient(address):
                _report(line, NoteKind.UPDATED_BEFORE_WAIT, wait)


def _has_result(wait: Wait, communicator: Communicator) -> bool:
    """Whether the call writes to its first argument on this rank."""
    if communicator.size == 1:
        return False
    if wait.operation in (Operation.BROADCAST, Operation.REDUCE):
        return (wait.peer == communicator.rank) is (wait.operation == Operation.REDUCE)
    return wait.operation in (
        Operation.ALL_REDUCE,
        Operation.ALL_GATHER,
        Operation.REDUCE_SCATTER,
        Operation.ALL_TO_ALL,
    )


def _report(line: AsyncCall, kind: int, wait: Wait) -> None:
    line.reported = True
    recorder.record_note(kind, line.used_variable, site=wait.site)
