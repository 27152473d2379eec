"""What the extension leaves to Python when it records a call: what comes once, seldom, or once a bucket."""

from __future__ import annotations

import os
import threading
from types import FrameType
from typing import Any, NamedTuple

import torch

from rankwatch import _labels
from rankwatch._hook import exits, groups, nccl, peek, recorder
from rankwatch._hook.groups import Communicator
from rankwatch._hook.guard import backward_thread, never_compiled, not_watched
from rankwatch._hook.recorder import DefinedKeys, Keys, NoteKind, Operation, Origin, Wait

MAX_TAGGED_CHANNELS = 65536


class Training:
    """What calls need to know of the training loop."""

    def __init__(self) -> None:
        self.thread = threading.main_thread().ident
        self.thread_is_guessed = True  # No update or explicit step has shown which it is.
        self.backward_site = 0  # Of the backward() that is under way.
        self.uses_ddp = False
        self.reentrant = False  # A backward pass has been run inside another.
        self.buckets = 0  # Sent in this backward pass.
        self.last_bucket: Wait | None = None

    def runs_on_this_thread(self) -> None:
        self.thread, self.thread_is_guessed = threading.get_ident(), False

    def sent_bucket(self, wait: tuple[int, ...]) -> None:
        """On the host, DDP waits in a C++ callback at the end of the backward pass. One queued now runs before it."""
        if threading.get_ident() in backward_thread:
            if self.last_bucket is None:
                torch.autograd.Variable._execution_engine.queue_callback(self._await_buckets)
            self.last_bucket = Wait(*wait)

    def note_if_reentrant(self, lacking: list[str]) -> None:
        """For a step that lacks gradients, whose fix depends on this."""
        if self.reentrant:
            recorder.record_note(NoteKind.REENTRANT_BACKWARD, *lacking[:1])

    def end_buckets(self, failed: bool) -> None:
        if self.last_bucket is not None and threading.get_ident() == self.thread:
            self.last_bucket = None
            recorder.end_wait(failed)

    @never_compiled
    def _await_buckets(self) -> None:
        if self.last_bucket is not None and threading.get_ident() == self.thread:
            recorder.begin_wait(self.last_bucket)


training = Training()
os.register_at_fork(after_in_child=training.__init__)  # type: ignore[misc]


class Place(NamedTuple):
    """Where a group's calls on one device go."""

    communicator: Communicator
    ranks: int
    on_host: bool
    gpu: int  # -1 unless it is CUDA's.
    nccl: nccl.Connections | None


def find_place(process_group: Any, device: Any, caller: FrameType | None) -> Place | None:
    """`device` is None for a call that has no tensor."""
    kind = device.type if device is not None else "cuda" if torch.cuda.is_initialized() else "cpu"
    if kind == "meta":
        return None
    gpu = device.index if device is not None and kind == "cuda" else None
    communicator = groups.current.communicator(process_group, kind, gpu)
    if communicator is None:
        groups.current.check_device(process_group, kind, caller)
        return None
    if communicator.on_first_call is not None:
        communicator.on_first_call()
        communicator.on_first_call = None
    return Place(communicator, communicator.size, kind == "cpu", -1 if gpu is None else gpu, communicator.nccl)


def name_bucket(number: int) -> DefinedKeys:
    return recorder.define_keys(Keys("DDP used parameters" if number < 0 else f"DDP gradient bucket {number}"))


def take_label(of_transfer: bool) -> DefinedKeys:
    label = _labels.pending.take()
    assert label is not None
    return recorder.define_keys(
        Keys(label.name) if of_transfer else Keys(label.name, label.keys, Origin.EXPLICIT, ordered=True)
    )


def note_handling(handled: BaseException) -> None:
    recorder.record_note(NoteKind.HANDLING, exits.describe(handled), site=exits.site_of(handled))


def plan_transfer(
    communicator: Communicator, process_group: Any, operation: int, peer: int, tag: int
) -> tuple[int, int, bool] | None:
    """Returns the tag to record, the call's number if it has a tag, and whether it connects."""
    connecting = False
    if communicator.nccl:
        connecting, tag = communicator.nccl.transfer(peer, process_group)
    if tag == 0:
        return tag, 0, connecting
    channel = (operation, peer, tag)
    if channel not in communicator.tagged and len(communicator.tagged) >= MAX_TAGGED_CHANNELS:
        not_watched("sends and receives beyond 65,536 tags")
        return None
    communicator.tagged[channel] = communicator.tagged.get(channel, 0) + 1
    return tag, communicator.tagged[channel], connecting


def hold(wait: tuple[int, ...], caller: FrameType) -> None:
    """For `--check=op`. `async_op` is the documented parameter of torch.distributed's functions."""
    call = Wait(*wait)
    blocks = not peek.variables(caller, ["async_op"]).get("async_op", True)
    if blocks and call.operation not in (Operation.SEND, Operation.RECV):
        recorder.await_call(call.member, call.sequence)
        recorder.pass_gate()


def abandon(communicator: Communicator, error: BaseException | None) -> None:
    """For a call that failed, which the backend may or may not have counted. `error` is None if the hook failed."""
    if error is not None:
        recorder.end_wait(exits.from_backend(error))
        not_watched("a process group's calls after one of them raised an error")
    communicator.leave()
