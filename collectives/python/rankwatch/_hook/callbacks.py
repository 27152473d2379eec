"""Keeps track of the futures' callbacks that are still to run. Each may yet make a call, as a thread may."""

from __future__ import annotations

import functools
import sys
import weakref
from typing import Any, Callable

import torch

from rankwatch._hook.guard import stands_for

# For each callback that a future still holds: where it was added, as a frame of `py-spy dump --json`.
_pending: dict[weakref.ref[Any], dict[str, Any]] = {}


def pending() -> list[dict[str, Any]]:
    return list(_pending.values())


def _tracking(add: Callable[..., Any]) -> Callable[..., Any]:
    @stands_for(add)
    def adding(self: Any, callback: Any, /) -> Any:
        if not callable(callback):
            return add(self, callback)
        # Only the future holds this, and lets go once it has run. It adds no frame to the callback's stack.
        held = functools.partial(callback)
        frame = sys._getframe(1)
        if frame.f_globals is vars(torch.futures) and frame.f_back is not None:
            frame = frame.f_back
        place = {"name": frame.f_code.co_name, "filename": frame.f_code.co_filename, "line": frame.f_lineno}
        _pending[weakref.ref(held, _pending.pop)] = place
        return add(self, held)

    return adding


def install() -> None:
    for name in ("then", "add_done_callback"):
        setattr(torch._C.Future, name, _tracking(getattr(torch._C.Future, name)))
