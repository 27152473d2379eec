"""Tells steps apart, holds the update at the gate, and notes what was unusual about each step."""

from __future__ import annotations

import os
import threading
import weakref
from dataclasses import dataclass, field
from typing import Any, Iterator

import torch
from torch.nn.parallel import DistributedDataParallel

from rankwatch._hook import (
    _native,
    calls,
    gate,
    gloo,
    groups,
    inputs,
    module_calls,
    modules,
    peek,
    recorder,
    reducers,
    replicas,
    rescue,
    trainer_flags,
    unawaited,
)
from rankwatch._hook.guard import capturing, guarded, in_backward, never_compiled
from rankwatch._hook.recorder import NoteKind

MAX_MODELS = 16
MAX_SITES = 64


@dataclass
class Model:
    """A module that the training loop calls itself. Only weak references, and none to a tensor."""

    module: weakref.ref[Any]
    owners: list[tuple[str, weakref.ref[Any]]]  # The submodules that have parameters.
    ddp: weakref.ref[Any] | None  # The module, or what torch.compile has wrapped in it, if that is DDP.
    forwards: int = 0  # Since the last backward pass.
    usual_forwards: int = 0
    output_keys: dict[str, None] = field(default_factory=dict)
    sites: dict[str, int] = field(default_factory=dict)  # By parameter.

    def site_under_test(self, parameter: str) -> int:
        if parameter not in self.sites and len(self.sites) < MAX_SITES:
            self.sites[parameter] = module_calls.site_under_test(self.module(), parameter)
        return self.sites.get(parameter, 0)


class _Inside(threading.local):
    module = False


inside = _Inside()


class Steps:
    def __init__(self) -> None:
        self.inferring = True
        self.updated = True  # The next forward pass starts a step.
        self.survey = inputs.Survey()
        self.models: dict[int, Model] = {}
        self.used: dict[int, Model] = {}  # Since the last update.
        self.with_closure: weakref.ref[Any] | None = None  # The optimizer whose step is running one.

    def before_forward(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Model | None:
        if in_backward():
            return None
        trains = torch.is_grad_enabled() and peek.attribute(module, "training") is True
        if threading.get_ident() != calls.training.thread:
            if not trains or not self._takes_over(module):
                return None
            # Each thread counts its own steps.
            calls.training.thread, self.updated, self.used = threading.get_ident(), True, {}
        if self.updated and self.inferring:
            self._start()
        model = self._model(module) if trains else None
        surveyed = self.survey.wants(module)
        named = inputs.named(module, args, kwargs) if surveyed or model is not None else []
        if surveyed:
            self.survey.add(named)
        if model is not None:
            replicas.current.before_forward(module, named)
            self.used[id(module)] = model
            model.forwards += 1
            if model.forwards == max(model.usual_forwards, 1) + 1:
                recorder.record_note(NoteKind.SKIPPED_BACKWARD)
        return model

    def _takes_over(self, module: Any) -> bool:
        """Ray Train runs the loop on a thread of its own. But a helper's may run a model before the main one does."""
        if not calls.training.thread_is_guessed or (
            self.used and threading.current_thread() is not threading.main_thread()
        ):
            return False
        return any(each._parameters for _, each in modules.walk(module))

    def after_forward(self, model: Model, output: Any) -> None:
        keys = {key: None for key, _ in peek.items(output) or () if type(key) is str}
        missing = [key for key in model.output_keys if key not in keys]
        if missing:
            recorder.record_names(NoteKind.FEWER_OUTPUTS, missing)
        if len(model.output_keys) < 256:
            model.output_keys.update(keys)

    def after_backward(self) -> None:
        replicas.current.after_backward(calls.training.buckets)
        unused: list[str] = []
        site = 0
        for model in self.used.values():
            if model.forwards:
                model.usual_forwards = model.usual_forwards or model.forwards
                model.forwards = 0
                names = [] if self._ddp_had_all(model) else _native.without_gradient(model.owners)
                if names and not unused:
                    site = model.site_under_test(names[0])
                unused += names
        if unused:
            recorder.record_names(NoteKind.UNUSED_PARAMETERS, unused, site)
        # A gradient that was only zeroed is there, though none came.
        if unused or (calls.training.reentrant and self._ddps_with_unsent_buckets()):
            calls.training.note_if_reentrant(unused)
        self.after_wait()

    def _ddp_had_all(self, model: Model) -> bool:
        """To ask costs less than to look at each parameter. If the model is the only one, the buckets were its own."""
        ddp = model.ddp() if model.ddp and calls.training.buckets and len(self.used) == 1 else None
        return ddp is not None and reducers.has_every_gradient(ddp)

    def _ddps_with_unsent_buckets(self) -> list[Any]:
        ddps = [each.ddp() for each in self.used.values() if each.ddp]
        return [each for each in ddps if each is not None and reducers.complaint(each) is not None]

    def before_closure(self, optimizer: Any) -> None:
        """Nothing shows when a closure returns, so the gate follows each of its backward passes and waits."""
        if not in_backward():
            calls.training.runs_on_this_thread()
            self.with_closure = weakref.ref(optimizer)
            if not capturing():
                guarded(replicas.current.before_update, optimizer)
            self.after_wait()

    def after_wait(self) -> None:
        optimizer = self.with_closure and self.with_closure()
        if optimizer is None or inside.module or threading.get_ident() != calls.training.thread:
            return
        if not in_backward() and not capturing():
            gate.before_update(optimizer, marked=False)
            rescue.current.updates.pass_gate(optimizer)

    def before_update(self, optimizer: Any, had_closure: bool = False) -> None:
        self.updated = True
        self.with_closure = None
        if in_backward() or capturing():
            return
        calls.training.runs_on_this_thread()
        for ddp in self._ddps_with_unsent_buckets():
            _record_unsent_gradients(ddp)
        self.used.clear()
        if unawaited.async_calls:
            guarded(unawaited.before_update, self.is_gradient)
        if not had_closure:
            guarded(replicas.current.before_update, optimizer)
        gate.before_update(optimizer)
        rescue.current.updates.pass_gate(optimizer)

    def is_gradient(self, address: int) -> bool:
        gradients = (parameter.grad for model in self.models.values() for parameter in _parameters(model))
        return any(modules.is_plain(each) and each.data_ptr() == address for each in gradients)

    @never_compiled
    def explicit_step(self) -> None:
        guarded(self._mark_step)

    @never_compiled
    def user_note(self, text: str) -> None:
        guarded(recorder.record_note, NoteKind.USER, text)

    def _mark_step(self) -> None:
        self.inferring = False
        calls.training.runs_on_this_thread()
        gate.before_step()
        self._start()

    def _start(self) -> None:
        self.updated = False
        self.survey = inputs.Survey()
        recorder.start_step()

    def _model(self, module: Any) -> Model | None:
        """None for a module with no parameters."""
        model = self.models.get(id(module))
        if model is None or model.module() is not module:
            if not module._parameters and not module._modules:
                return None
            if len(self.models) >= MAX_MODELS:
                self.used.pop(id(self.models.pop(next(iter(self.models))).module()), None)
            trainer_flags.watch()
            inner = modules.walk(module)
            for _, each in inner:
                if peek.is_a(each, DistributedDataParallel):
                    _note_ddp(each)
            owners = [(name, weakref.ref(each)) for name, each in inner if each._parameters]
            model = self.models[id(module)] = Model(weakref.ref(module), owners, _ddp_of(module))
            if owners:
                replicas.current.add_model(module)
        return model if model.owners else None


current = Steps()
os.register_at_fork(after_in_child=current.__init__)  # type: ignore[misc]


def _parameters(model: Model) -> Iterator[Any]:
    """Those that are trained."""
    for _, owner in model.owners:
        for _, parameter in modules.own_tensors(owner()):
            if parameter.requires_grad and parameter.is_leaf:
                yield parameter


def _note_ddp(ddp: Any) -> None:
    calls.training.uses_ddp = True
    group = peek.stored(ddp, "process_group")
    if group is not peek.MISSING and groups.current.find(group) is not None:
        gloo.note_ddp(ddp, group)


def _ddp_of(module: Any) -> weakref.ref[Any] | None:
    module = modules.uncompiled(module)
    wrapped = peek.is_a(module, DistributedDataParallel) and peek.attribute(module, "reducer") is not peek.MISSING
    return weakref.ref(module) if wrapped else None


def _record_unsent_gradients(ddp: Any) -> None:
    """A rank that left some of DDP's buckets unfilled makes no further call: its next forward pass raises.

    So what it has not done takes the place of the call that its peers made.
    """
    communicator = groups.current.communicator(peek.attribute(ddp, "process_group"), peek.attribute(ddp, "device_type"))
    if communicator is not None:
        sequence = recorder.record_unsent_gradients(communicator.member, calls.training.backward_site)
        communicator.awaited = max(communicator.awaited, sequence)
