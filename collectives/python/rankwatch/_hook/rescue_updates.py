"""Under --rescue, follows the updates of the weights, so as to know which step they are of and whether that is good.

On a GPU the host runs ahead, and may have queued updates that are never made. Events show how far the GPU has come, and
what the host has changed in an optimizer since then is kept aside.
"""

from __future__ import annotations

import collections
import threading
import weakref
from dataclasses import dataclass, field
from typing import Any

import torch

from rankwatch._hook import gate, groups, modules, recorder
from rankwatch._hook.rescue_contents import Buffers, HostState, Model, host_state, parameters_of


@dataclass(eq=False)
class Update:
    optimizer: weakref.ref[Any]
    step: int
    has_closure: bool
    before: HostState | None  # Only on a GPU, as are the next three.
    addresses: list[int]
    started: list[Any] = field(default_factory=list)
    ended: list[Any] = field(default_factory=list)
    past_gate: bool = False
    moved_weights: bool = False  # To new memory, so that those from before it are gone.
    calls: list[tuple[int, int]] = field(default_factory=list)  # Each member's last before its end.

    def verified(self) -> bool:
        return all(sequence <= recorder.verified(member) for member, sequence in self.calls)


class Updates:
    def __init__(self) -> None:
        self.models: weakref.WeakKeyDictionary[Any, Model] = weakref.WeakKeyDictionary()
        self.optimizers: weakref.WeakKeyDictionary[Any, None] = weakref.WeakKeyDictionary()
        self.buffers = Buffers()
        self.lock = threading.Lock()  # A rescue holds it, and so keeps the next update from starting.
        self.open: dict[int, Update] = {}  # By the id of the optimizer whose step is running.
        self.queued: collections.deque[Update] = collections.deque()
        self.applied: Update | None = None
        self.count = 0
        self.unseen = False  # Some are made where no gate holds them.
        # The sum of the weights' versions, and whether the job itself changes them after each update, as by clipping.
        self.versions = 0
        self.fresh = self.edits_usually = False

    def before_forward(self, module: Any) -> None:
        if module not in self.models and any(each._parameters for _, each in modules.walk(module)):
            self.models[module] = Model(module)
        if self.fresh:
            versions = self.sum_versions()
            self.fresh, self.edits_usually, self.versions = False, versions != self.versions, versions

    def enter(self, optimizer: Any, has_closure: bool) -> None:
        self.optimizers[optimizer] = None
        on_gpu = bool(_gpus_of(optimizer))
        before, addresses = (host_state(optimizer), _addresses(optimizer)) if on_gpu else (None, [])
        update = Update(weakref.ref(optimizer), recorder.current_step(), has_closure, before, addresses)
        self.open[id(optimizer)] = update

    def pass_gate(self, optimizer: Any) -> None:
        if (update := self.open.get(id(optimizer))) is not None:
            with self.lock:
                update.past_gate = True
            update.started = _events(optimizer)

    def leave(self, optimizer: Any) -> None:
        update = self.open.get(id(optimizer))
        if update is None:
            return
        for module, model in list(self.models.items()):
            model.note_shards(module)
        self.buffers.copy(self.models)
        update.ended = _events(optimizer)
        update.moved_weights = bool(update.ended) and update.addresses != _addresses(optimizer)
        # A closure's step is that of its own forward pass.
        update.step = recorder.current_step()
        update.calls = [(each.member, each.last_awaited()) for each in groups.current.communicators()]
        self.versions, self.fresh = self.sum_versions(), True
        self.queued.append(update)
        self.count += 1
        del self.open[id(optimizer)]
        with self.lock:
            self.catch_up()

    def catch_up(self) -> None:
        while self.queued and all(event.query() for event in self.queued[0].ended):
            self.applied = self.queued.popleft()
            self.applied.before = None

    def sum_versions(self) -> int:
        return sum(each._version for optimizer in list(self.optimizers) for each in parameters_of(optimizer))

    def doubt(self) -> str | None:
        """Why the weights are not known to be those that `applied` left, and good."""
        applied, unapplied = self.applied, [*self.queued, *self.open.values()]
        if self.unseen:
            return "its updates are made in a CUDA graph or a backward pass, where they are not checked"
        if applied is None:
            return "it had made no update"
        if not self.optimizers:
            return "it had let go of its optimizers"
        begun = any(each.past_gate and not each.has_closure for each in list(self.open.values()))
        running = any(event.query() for each in list(self.queued)[:1] for event in each.started)
        if begun or running or any(each.moved_weights for each in unapplied):
            return "it was in the middle of an update"
        if any(each.step == applied.step and not (each.has_closure and not each.ended) for each in unapplied):
            return f"only some of its optimizers had made step {applied.step}"
        if self.sum_versions() != self.versions and not (self.fresh and self.edits_usually):
            return f"they have been changed since step {applied.step}"
        if not applied.verified():
            return f"the calls before the update of step {applied.step} are not known to match"
        if 0 <= recorder.doubted_step() <= applied.step:
            return "a finding puts them in doubt"
        return None

    def state_of(self, optimizer: Any) -> HostState:
        """As it was before the updates that the GPU has not made."""
        unapplied = (each.before for each in [*self.queued, *self.open.values()] if each.optimizer() is optimizer)
        return next(unapplied, None) or host_state(optimizer)


def _gpus_of(optimizer: Any) -> list[Any]:
    return [device for device in gate.devices_of(optimizer) if device.type == "cuda"]


def _events(optimizer: Any) -> list[Any]:
    return [torch.cuda.current_stream(device).record_event() for device in _gpus_of(optimizer)]


def _addresses(optimizer: Any) -> list[int]:
    return [each.data_ptr() for each in parameters_of(optimizer) if modules.is_plain(each)]
