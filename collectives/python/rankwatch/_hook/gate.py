"""Holds an update until the calls before it are verified: on its GPUs' streams if it can, and otherwise on the host."""

from __future__ import annotations

import contextlib
import io
import os
import threading
import weakref
from pathlib import PurePath
from typing import Any, Callable, Collection

import torch

from rankwatch._hook import calls, cuda, groups, peek, recorder, stacks
from rankwatch._hook.guard import guarded, stands_for

# For each optimizer: what shows that its parameters have not changed, and their devices.
_devices: weakref.WeakKeyDictionary[Any, tuple[Any, set[Any]]] = weakref.WeakKeyDictionary()


def before_update(optimizer: Any, marked: bool = True) -> None:
    """If it is `marked`, reports say that the weights were updated."""
    calls.hand_to_gate()
    devices = devices_of(optimizer) if groups.current.nccl_gpus() else ()
    if devices and all(device.type == "cuda" for device in devices):
        _hold_streams([device.index for device in devices], update=marked)
    elif marked:
        recorder.before_update()
    else:
        recorder.pass_gate()


def before_step() -> None:
    calls.hand_to_gate()
    gpus = groups.current.nccl_gpus()
    if gpus:
        _hold_streams(gpus, update=False)
    else:
        recorder.pass_gate()


def devices_of(optimizer: Any) -> set[Any]:
    lists = [group["params"] for group in getattr(optimizer, "param_groups", ()) if group["params"]]
    sign = [(len(parameters), parameters[0].device) for parameters in lists]
    known = _devices.get(optimizer)
    if known is None or known[0] != sign:
        known = _devices[optimizer] = (sign, {each.device for parameters in lists for each in parameters})
    return known[1]


def _hold_streams(gpus: Collection[int], update: bool) -> None:
    for gpu in gpus:
        # The default stream is that of the current device.
        with contextlib.nullcontext() if gpu == cuda.current_gpu() else torch.cuda.device(gpu):
            recorder.hold_stream(cuda.current_stream(gpu), update)


def after_held_streams(function: Callable[..., Any]) -> Callable[..., Any]:
    """For what a host must not do while an update that it has queued may yet be stopped."""

    @stands_for(function)
    def waiting(*args: Any, **kwargs: Any) -> Any:
        recorder.await_held_streams()
        return function(*args, **kwargs)

    return waiting


def _note_save(target: Any) -> None:
    """A stop waits a while for the next file of the checkpoint."""
    raw = target.raw if type(target) is io.BufferedWriter else target
    path: Any = raw.name if type(raw) is io.FileIO else raw
    if peek.is_a(path, (str, PurePath)):
        recorder.record_note(recorder.NoteKind.SAVING, os.path.abspath(path))


def _saving(open_writer: Callable[..., Any]) -> Callable[..., Any]:
    @stands_for(open_writer)
    def saving(target: Any, /, *args: Any, **kwargs: Any) -> Any:
        # A rescue saves from behind streams that will never be let go.
        if threading.get_ident() not in stacks.own_threads:
            recorder.await_held_streams()
            guarded(_note_save, target)
        return open_writer(target, *args, **kwargs)

    return saving


def install() -> None:
    # torch.save empties its file before it reads the weights, so a stop would cost the last checkpoint too.
    serialization = torch.serialization
    if hasattr(serialization, "_open_zipfile_writer"):
        serialization._open_zipfile_writer = _saving(serialization._open_zipfile_writer)
