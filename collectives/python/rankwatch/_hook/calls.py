"""Records a collective, send or receive before it is forwarded, since it may never return."""

from __future__ import annotations

import os
import sys
import threading
import weakref
from types import FrameType
from typing import Any, NamedTuple

import torch

from rankwatch import _labels
from rankwatch._hook import exits, key_groups, recorder, routes, stacks
from rankwatch._hook.groups import Communicator
from rankwatch._hook.guard import in_backward, never_compiled, not_watched
from rankwatch._hook.recorder import ON_HOST, Keys, Launch, NoteKind, Operation, Origin, Signature, Wait

HOLD_EACH_CALL = os.environ.get("RANKWATCH_GATE") == "op"
MAX_TAGGED_CHANNELS = 65536
TRANSFERS = (Operation.SEND, Operation.RECV)
I32 = 3


class Recorded(NamedTuple):
    communicator: Communicator
    sequence: int  # Zero for a call that no gate is to wait for.
    wait: Wait | None = None  # None for a call that waits for nobody, or that the agent did not get.
    keys: Keys = Keys()
    of_gradients: bool = False


class Training:
    """What calls need to know of the training loop."""

    def __init__(self) -> None:
        self.thread = threading.main_thread().ident
        self.backward_site = 0  # Of the backward() that is under way.
        self.uses_ddp = False
        self.buckets = 0  # Sent in this backward pass.
        self.in_backward = False  # In a backward() that the hook will see the end of.
        self.last_bucket: Wait | None = None
        # The last call that the loop has waited for.
        self.awaited: weakref.WeakKeyDictionary[Communicator, int] = weakref.WeakKeyDictionary()

    def wait_for(self, call: Recorded) -> None:
        """A background thread's peers may come much later, so the next update does not wait for its calls."""
        own = threading.get_ident() == self.thread or in_backward()
        if own and call.sequence > self.awaited.get(call.communicator, 0):
            self.awaited[call.communicator] = call.sequence

    def sent_bucket(self, call: Recorded) -> None:
        """DDP waits in C++, in a callback at the end of the backward pass. One queued now runs before it."""
        on_host = call.communicator.backend != "nccl" and threading.get_ident() == self.thread
        if on_host and self.in_backward and call.wait is not None:
            if self.last_bucket is None:
                torch.autograd.Variable._execution_engine.queue_callback(self._await_buckets)
            self.last_bucket = call.wait

    @never_compiled
    def _await_buckets(self) -> None:
        if self.last_bucket is not None and threading.get_ident() == self.thread:
            recorder.begin_wait(self.last_bucket)

    def hand_to_gate(self) -> None:
        for communicator in list(self.awaited):
            recorder.await_call(communicator.member, self.awaited.pop(communicator, 0))


training = Training()
os.register_at_fork(after_in_child=training.__init__)  # type: ignore[misc]


def record(communicator: Communicator, signature: Signature, frame: FrameType | None, group: Any = None) -> Recorded:
    """`group` is the process group, where the hook can tell whether it is gathering a batch."""
    if communicator.on_first_call is not None:
        communicator.on_first_call()
        communicator.on_first_call = None
    if signature.by_peer and len(signature.by_peer) != 2 * communicator.size:
        return Recorded(communicator, 0)  # PyTorch is about to refuse it.

    frames, route = routes.trace(frame)
    backward = in_backward()
    if backward:
        stacks.note_autograd_thread()
    site = training.backward_site if backward and not route.has_user_frame else route.site
    label = _labels.pending.take()
    handled = sys.exc_info()[1]
    if handled is not None:
        recorder.record_note(NoteKind.HANDLING, exits.describe(handled), exits.site_of(handled))
    if signature.operation in TRANSFERS:
        key = label.name if label else None
        return Recorded(communicator, 0, _record_transfer(communicator, signature, key, site, group))

    bucket = backward and training.uses_ddp and not route.called_from_python and label is None
    bucket = bucket and signature.operation == Operation.ALL_REDUCE
    if label is not None:
        keys = Keys(label.name, label.keys, Origin.EXPLICIT)
    elif bucket:
        keys = Keys("DDP used parameters" if signature.data_type == I32 else f"DDP gradient bucket {training.buckets}")
        training.buckets += 1
    else:
        keys = key_groups.current.weigh(route.keys(frames, reduces=signature.reduction != 0), communicator)
    launch = communicator.nccl.collective(signature) if communicator.nccl else ON_HOST
    sequence = recorder.record_call(communicator.member, signature, keys, site, 0, launch)
    # A captured call runs only when its graph is replayed, so nothing waits for it.
    if launch.discarded or launch.captured or not sequence:
        return Recorded(communicator, 0)
    wait = Wait(communicator.member, signature.operation, sequence, signature.peer, 0, site)
    call = Recorded(communicator, sequence, wait, keys, backward or route.mentions_gradients)
    if bucket:
        training.sent_bucket(call)
    return call


def _record_transfer(
    communicator: Communicator, signature: Signature, key: str | None, site: int, group: Any
) -> Wait | None:
    sequence, launch = 0, ON_HOST
    if communicator.nccl:
        launch, tag = communicator.nccl.transfer(signature.peer, group)
        signature = signature._replace(tag=tag)
    elif signature.operation == Operation.RECV and communicator.backend == "gloo":
        launch = Launch(at_most=True)
    if signature.tag != 0:
        channel = (signature.operation, signature.peer, signature.tag)
        if channel not in communicator.tagged and len(communicator.tagged) >= MAX_TAGGED_CHANNELS:
            not_watched("sends and receives beyond 65,536 tags")
            return None
        sequence = communicator.tagged[channel] = communicator.tagged.get(channel, 0) + 1
    sequence = recorder.record_call(communicator.member, signature, Keys(key), site, sequence, launch)
    if launch.captured:
        return None
    return Wait(communicator.member, signature.operation, sequence, signature.peer, signature.tag, site)


def hold(call: Recorded) -> None:
    """Waits until the call is verified."""
    recorder.await_call(call.communicator.member, call.sequence)
    recorder.pass_gate()


def abandon(communicator: Communicator, error: BaseException) -> None:
    """For a call that failed, which the backend may or may not have counted."""
    recorder.end_wait(exits.from_backend(error))
    not_watched("a process group's calls after one of them raised an error")
    communicator.leave()
