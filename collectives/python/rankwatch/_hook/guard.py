"""Keeps the hook's own work from touching the job: its failures, its tracing and its user code."""

from __future__ import annotations

import functools
import os
import signal
import sys
import threading
import traceback
from typing import Any, Callable, TypeVar

import torch

from rankwatch._hook import _native, cuda, recorder

Function = TypeVar("Function", bound=Callable[..., Any])

shielded, guarded = _native.shielded, _native.guarded

_eval_frame: Any = getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None)
set_eval_frame: Callable[[Any], Any] = getattr(_eval_frame, "set_eval_frame", lambda callback: None)
_said: set[str] = set()
os.register_at_fork(after_in_child=_said.clear)


# torch.compile reads this as true in the code that it traces.
compiling: Callable[[], bool] = getattr(
    getattr(torch, "compiler", None), "is_dynamo_compiling", getattr(torch._utils, "is_compiling", bool)
)

backward_thread: list[int] = []  # The training loop's, while it is in a backward().
os.register_at_fork(after_in_child=backward_thread.clear)


def _guess_graph_task() -> int:
    """For PyTorch 1.13. Python did not start the threads that run a backward pass on GPUs."""
    if not backward_thread:
        return -1
    others = {each.ident for each in threading.enumerate() if type(each).__name__ != "_DummyThread"}
    return -1 if threading.get_ident() in others.difference(backward_thread) else 0


graph_task: Callable[[], int] = getattr(torch._C, "_current_graph_task_id", _guess_graph_task)
_modes: Callable[[], int] = getattr(torch._C, "_len_torch_dispatch_stack", int)
_transforms: Callable[[], Any] = getattr(getattr(torch._C, "_functorch", None), "peek_interpreter_stack", lambda: None)
tracing: Callable[[], Any] = torch._C._get_tracing_state


def in_backward() -> bool:
    return graph_task() != -1


def capturing() -> bool:
    """Whether a CUDA graph is being captured."""
    return bool(torch.cuda.is_initialized() and cuda.is_capturing())


def observed() -> bool:
    """Whether a mode, a transform, a tracer or a profiler would see an operator that the hook ran."""
    return bool(_modes() or _transforms() is not None or tracing() or torch.autograd._profiler_enabled())


def never_compiled(function: Function) -> Function:
    """Stops torch.compile from starting a graph at this function. What it calls may still be compiled."""
    if hasattr(_eval_frame, "set_code_exec_strategy"):
        action = _eval_frame._FrameAction
        _eval_frame.set_code_exec_strategy(
            function.__code__, _eval_frame._FrameExecStrategy(action.SKIP, action.DEFAULT)
        )
    elif hasattr(_eval_frame, "skip_code"):
        _eval_frame.skip_code(function.__code__)
    return function


def stands_for(original: Callable[..., Any]) -> Callable[[Function], Function]:
    """Decorates a wrapper of one of torch's functions."""
    return lambda wrapper: functools.update_wrapper(never_compiled(wrapper), original)  # type: ignore[return-value]


def after_method(kind: type, name: str, notice: Callable[[Any, tuple[Any, ...], dict[str, Any]], None]) -> None:
    """Calls `notice` with the arguments of each call of a method, once it has returned."""
    method = getattr(kind, name)

    @stands_for(method)
    def noticing(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = method(self, *args, **kwargs)
        if not compiling():
            guarded(notice, self, args, kwargs)
        return result

    setattr(kind, name, noticing)


def forgive(error: BaseException, part: str | Callable[..., Any]) -> bool:
    """Reports a failure of the hook. What a signal's handler raises meanwhile is the job's, and is not forgiven."""
    if not isinstance(error, Exception) or from_handler(error):
        return False
    name = getattr(part, "__name__", part)
    not_watched(f"some of PyTorch {torch.__version__}, since the hook failed in {name}: {error!r}", True)
    return True


def hidden_from_compiler() -> bool:
    """Whether this PyTorch has what `never_compiled` and `shielded` use, or has no compiler."""
    skips = hasattr(_eval_frame, "set_code_exec_strategy") or hasattr(_eval_frame, "skip_code")
    return not hasattr(torch, "compile") or (skips and hasattr(_eval_frame, "set_eval_frame"))


def from_handler(error: BaseException) -> bool:
    """A handler is still installed, or else is known by having been given the frame that it interrupted."""
    codes = {getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()}
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for caller, frame in zip(frames, frames[1:]):
        if frame.f_code in codes:
            return True
        if frame.f_globals.get("__package__") != __package__:
            given = (value if type(value) is tuple else (value,) for value in frame.f_locals.values())
            if any(each is caller for values in given for each in values):
                return True
    return False


def not_watched(what: str, aloud: bool = False) -> None:
    if what not in _said and len(_said) < 10:
        _said.add(what)
        recorder.record_note(recorder.NoteKind.NOT_WATCHED, what)
        if aloud:
            print(f"rankwatch: not watching {what}", file=sys.stderr)
