"""Notices when the job waits for an asynchronous call, which the dispatcher does not show."""

from __future__ import annotations

import ctypes
import os
from typing import Any

import torch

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
    if call.sequence and issubclass(type(work), Work):
        if len(_pending) >= MAX_PENDING:
            _pending.clear()
        _pending[_address(work)] = call


def _waited(work: Any) -> None:
    call = _pending.pop(_address(work), None)
    if call is not None:
        training.wait_for(call)


def install() -> None:
    original = Work.wait

    # pybind11 goes by this name and first parameter to tell a subclass's super().wait() from a call
    # that it should send to that subclass.
    @stands_for(original)
    def wait(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(self, *args, **kwargs)
        if _pending:
            guarded(_waited, self)
        return result

    Work.wait = wait
