"""Holds an update until the calls before it are verified: on its GPUs' streams if it can, and otherwise on the host."""

from __future__ import annotations

import io
import os
import threading
import weakref
from pathlib import PurePath
from typing import Any, Callable, Collection, NamedTuple

import torch

from rankwatch._hook import cuda, groups, peek, recorder, stacks
from rankwatch._hook.guard import guarded, stands_for


class _Devices(NamedTuple):
    """Of an optimizer's parameters."""

    sign: list[tuple[int, Any]]  # Shows that they have not changed.
    all: set[Any]
    gpus: list[int]  # Empty unless each is a GPU.


_devices: weakref.WeakKeyDictionary[Any, _Devices] = weakref.WeakKeyDictionary()


def before_update(optimizer: Any, marked: bool = True) -> None:
    """If it is `marked`, reports say that the weights were updated."""
    if _hand_over_calls() and (gpus := _study(optimizer).gpus):
        _hold_streams(gpus, update=marked)
    elif marked:
        recorder.before_update()
    else:
        recorder.pass_gate()


def before_step() -> None:
    if gpus := _hand_over_calls():
        _hold_streams(gpus, update=False)
    else:
        recorder.pass_gate()


def _hand_over_calls() -> set[int]:
    """Tells the gate which calls the training loop has waited for. Returns the GPUs on which NCCL has been called."""
    gpus = set()
    for communicator in groups.current.communicators():
        if communicator.awaited:
            recorder.await_call(communicator.member, communicator.awaited)
            communicator.gated, communicator.awaited = communicator.last_awaited(), 0
        if communicator.nccl and communicator.gpu is not None:
            gpus.add(communicator.gpu)
    return gpus


def devices_of(optimizer: Any) -> set[Any]:
    return _study(optimizer).all


def _study(optimizer: Any) -> _Devices:
    lists = [group["params"] for group in getattr(optimizer, "param_groups", ()) if group["params"]]
    sign = [(len(parameters), parameters[0].device) for parameters in lists]
    known = _devices.get(optimizer)
    if known is None or known.sign != sign:
        devices = {each.device for parameters in lists for each in parameters}
        gpus = [each.index for each in devices] if all(each.type == "cuda" for each in devices) else []
        known = _devices[optimizer] = _Devices(sign, devices, gpus)
    return known


def _hold_streams(gpus: Collection[int], update: bool) -> None:
    for gpu in gpus:
        if gpu == cuda.current_gpu():
            recorder.hold_stream(cuda.current_stream(gpu), update)
        else:
            # The default stream is that of the current device.
            with torch.cuda.device(gpu):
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
