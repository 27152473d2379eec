"""Sees that Gloo's threads can have the GIL when a group or the process ends.

A tensor that passes the hook's kernel gets a Python object, as DDP's buckets otherwise do not. Gloo's thread then needs
the GIL to free it. But PyTorch may destroy a group, and join that thread, with the GIL held. Only the backend's own
Python object lets the GIL go first, so that is kept until just after every other owner has gone.
"""

from __future__ import annotations

import weakref
from typing import Any

import torch
import torch.distributed as dist

from rankwatch._hook import late_threads, peek
from rankwatch._hook.guard import after_method

# By owner. pybind11 clears an object's weak references after it has destroyed the object.
_backends: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()
_devices_served: set[str] = set()


def install() -> None:
    """DDP's reducer owns its group, and its logger owns the reducer."""
    for kind in (dist.Reducer, dist.Logger):
        after_method(kind, "__init__", lambda self, args, kwargs: _note_owner(self, *args, *kwargs.values()))


def note_group(process_group: Any, devices: list[str]) -> None:
    """`devices` are those that Gloo serves in it."""
    _devices_served.update(devices)
    if devices and hasattr(process_group, "_get_backend"):
        _backends[process_group] = [process_group._get_backend(torch.device(each or "cpu")) for each in devices]


def note_ddp(ddp: Any, process_group: Any) -> None:
    """It may have been made before the hook was installed."""
    for owner in (peek.stored(ddp, "reducer"), peek.stored(ddp, "logger")):
        if peek.is_a(owner, (dist.Reducer, dist.Logger)):
            _note_owner(owner, process_group)


def before_exit() -> None:
    """A group often outlives `destroy_process_group`, and its threads with it."""
    if _devices_served:
        late_threads.wait()


def _note_owner(owner: Any, *owned: Any) -> None:
    for value in owned:
        if type(value).__name__ == "ProcessGroupGloo":  # In PyTorch 1.13, the group is the backend.
            _backends[owner] = [value]
        elif peek.is_a(value, (dist.ProcessGroup, dist.Reducer)) and value in _backends:
            _backends[owner] = _backends[value]
