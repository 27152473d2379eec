"""Notices when the job waits for an asynchronous call, which the dispatcher does not show."""

from __future__ import annotations

import ctypes
import os
from typing import Any

import torch

from rankwatch._hook import callbacks, recorder, steps
from rankwatch._hook.calls import Recorded, training
from rankwatch._hook.guard import guarded, stands_for

MAX_PENDING = 4096

Work = torch._C._distributed_c10d.Work
_pending: dict[int, Recorded] = {}
os.register_at_fork(after_in_child=_pending.clear)


def _address(work: Any) -> int:
    """Of the C++ object, which pybind11 keeps right after the Python header.

    Its Python wrappers come and go, and holding one would keep the call's tensors alive.
    """
    return ctypes.c_size_t.from_address(id(work) + object.__basicsize__).value


def expect(work: Any, call: Recorded) -> None:
    if call.wait is not None and issubclass(type(work), Work):
        if len(_pending) >= MAX_PENDING:
            _pending.clear()
        _pending[_address(work)] = call


def _begin(work: Any, timed: bool) -> Recorded | None:
    call = _pending.pop(_address(work), None)
    if call is not None and call.wait is not None:
        recorder.begin_wait(call.wait, certain=not timed)
    return call


def waited_for(call: Recorded) -> None:
    training.wait_for(call)
    steps.current.after_wait()


def install() -> None:
    original = Work.wait

    # pybind11 goes by this name and first parameter to tell a subclass's super().wait() from a call
    # that it should send to that subclass.
    @stands_for(original)
    def wait(self: Any, *args: Any, **kwargs: Any) -> Any:
        call = None
        try:
            call = guarded(_begin, self, bool(args or kwargs)) if _pending else None
            result = original(self, *args, **kwargs)
        except BaseException as error:
            recorder.end_wait(call is not None and isinstance(error, Exception))
            raise
        if call is not None:
            recorder.end_wait(False)
            guarded(waited_for, call)
        return result

    Work.wait = wait
    callbacks.install()
