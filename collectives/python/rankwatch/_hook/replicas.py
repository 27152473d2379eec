"""Finds the models whose copies or inputs are to be compared between ranks, and records them at each update."""

from __future__ import annotations

import collections
import os
import sys
import weakref
from typing import Any, NamedTuple, Sequence

import torch
from torch.nn.parallel import DistributedDataParallel

from rankwatch._hook import _native, digests, groups, modules, parallelism, peek, recorder
from rankwatch._hook.guard import after_method, capturing, not_watched, observed
from rankwatch._hook.parts import Part, words
from rankwatch._hook.replica import Replica

ENABLED = os.environ.get("RANKWATCH_DIGESTS") != "off"
MAX_REPLICAS = 16
MAX_UNSENT = 1024


class _Unsent(NamedTuple):
    replica: Replica
    sequence: int
    repeat: int
    step: int
    site: int
    parts: list[Part]
    awaited: list[digests.Pending]


class Replicas:
    def __init__(self) -> None:
        self.all: list[Replica] = []
        self.passes = 0  # Forward and backward.
        self.seen: dict[int, weakref.ref[Any]] = {}  # The wrappers, and the models that the loop has called.
        self.unstudied: list[weakref.ref[Any]] = []
        self.models_named: collections.Counter[int] = collections.Counter()
        # For each optimizer: how many parameters it had, and the replicas that it updates.
        self.updated_by: weakref.WeakKeyDictionary[Any, tuple[int, list[Replica]]] = weakref.WeakKeyDictionary()
        self.unsent: collections.deque[_Unsent] = collections.deque(maxlen=MAX_UNSENT)

    def add_ddp(self, ddp: Any) -> None:
        if groups.current.world is not None and self._is_new(ddp):
            self._add(ddp, parallelism.of_ddp(ddp))

    def add_model(self, module: Any) -> None:
        """For one that the training loop calls."""
        root = modules.uncompiled(module)
        if peek.is_a(root, DistributedDataParallel):
            self.add_ddp(root)
        elif self._is_new(root):
            self.unstudied.append(weakref.ref(root))

    def before_forward(self, module: Any, inputs: Sequence[tuple[str, Any]]) -> None:
        """For a pass of the training loop's that may have gradients."""
        self.passes += 1
        root = modules.uncompiled(module)
        for replica in self.all:
            if replica.root() is not root:
                if id(root) in replica.module_ids:
                    replica.note_inner_call()
            elif not replica.called:
                replica.called = True
                if replica.inputs is not None and not observed() and not capturing():
                    replica.input_parts = replica.inputs.digest(inputs)

    def after_backward(self, buckets: int) -> None:
        self.passes += 1
        for replica in self.all:
            replica.buckets = (replica.buckets or 0) + buckets
        # The host is furthest ahead of its GPU now, so this is where its time costs least.
        if self.unsent:
            self.record_arrived()

    def before_update(self, optimizer: Any) -> None:
        self._study()
        if not self.all:
            return
        # An optimizer may hold a copy of the parameters in higher precision, and none of the model's own.
        updated = self._held_by(optimizer) or [
            each for each in self.all if each.is_ddp and each.buckets and not each.in_an_optimizer
        ]
        updated = [each for each in updated if each.communicator.member]
        if not updated:
            return
        step, site, may_digest = recorder.current_step(), _native.site_of(sys._getframe()), not observed()
        for replica in updated:
            replica.id = replica.id or self._name(replica)
            parts = replica.describe_update(optimizer, self.passes, may_digest)
            self.unsent.append(_Unsent(replica, replica.sequence, replica.repeat, step, site, parts, digests.latest()))
        if may_digest:
            digests.send()
        self.record_arrived()

    def record_arrived(self) -> None:
        digests.receive()
        while self.unsent and all(each.value is not None for each in self.unsent[0].awaited):
            replica, sequence, repeat, step, site, parts, _ = self.unsent.popleft()
            recorder.record_replica(replica.communicator.member, replica.id, sequence, repeat, step, site, words(parts))

    def note_load(self, module: Any) -> None:
        for replica in self.all:
            if id(modules.uncompiled(module)) in replica.module_ids:
                replica.load_site = _native.site_of(sys._getframe())

    def note_comm_hook(self, ddp: Any, hook: Any) -> None:
        home = str(getattr(hook, "__module__", ""))
        for replica in self.all:
            if replica.root() is ddp:
                replica.has_hook = True
                replica.has_own_hook = not home.startswith("torch.distributed.")
                replica.copies = not home.endswith("post_localSGD_hook")

    def _is_new(self, module: Any) -> bool:
        key = id(module)
        if not ENABLED or key in self.seen:
            return False
        self.seen[key] = weakref.ref(module, lambda _: self.seen.pop(key, None))
        return True

    def _add(self, root: Any, sharing: parallelism.Sharing) -> None:
        group, world = groups.current.find(sharing.group), groups.current.world
        if group is None or world is None or not sharing.parameters:
            return
        kinds = collections.Counter(each.find().device.type for each in sharing.parameters)
        communicator = group.serving(kinds.most_common(1)[0][0])
        self.all = [each for each in self.all if each.root() is not None and each.communicator.member]
        if communicator is not None and communicator.size > 1 and len(self.all) < MAX_REPLICAS:
            self.all.append(Replica(root, sharing, communicator, world.id))
            self.updated_by.clear()

    def _study(self) -> None:
        """Waits for an update, since FSDP shows other parameters during a pass."""
        while self.unstudied:
            root = self.unstudied.pop(0)()
            if root is not None and not any(id(root) in each.module_ids for each in self.all):
                for sharing in parallelism.of_fsdp(root) + parallelism.of_dtensors(root):
                    self._add(root, sharing)

    def _held_by(self, optimizer: Any) -> list[Replica]:
        lists = [group["params"] for group in getattr(optimizer, "param_groups", ())]
        count = sum(map(len, lists))
        known = self.updated_by.get(optimizer)
        if known is None or known[0] != count:
            ids = {id(each) for parameters in lists for each in parameters}
            updated = [each for each in self.all if any(id(one.find()) in ids for one in each.parameters)]
            known = self.updated_by[optimizer] = (count, updated)
            for replica in updated:
                replica.in_an_optimizer = True
        return known[1]

    def _name(self, replica: Replica) -> int:
        """Models with the same parameters are told apart by their order. A copy that is never trained takes no turn."""
        names = recorder.identify([each.name for each in replica.parameters])
        self.models_named[names] += 1
        return recorder.identify(names, self.models_named[names])


current = Replicas()
os.register_at_fork(after_in_child=current.__init__)  # type: ignore[misc]


def install() -> None:
    if not ENABLED:
        return
    ddp = DistributedDataParallel
    # To wrap __init__ would change the line that its warnings name.
    if hasattr(ddp, "_ddp_init_helper"):
        after_method(ddp, "_ddp_init_helper", lambda self, args, kwargs: current.add_ddp(self))
    else:
        not_watched(f"the weights of a DDP model that the loop does not call itself, in PyTorch {torch.__version__}")
    after_method(
        ddp,
        "register_comm_hook",
        lambda self, args, kwargs: current.note_comm_hook(self, kwargs.get("hook") or args[-1]),
    )
    after_method(torch.nn.Module, "load_state_dict", lambda self, args, kwargs: current.note_load(self))
