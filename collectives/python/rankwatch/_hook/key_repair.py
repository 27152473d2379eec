"""Under --repair, adds zeros for the keys that a rank lacks in a loop of sums or means, or in a stack of values."""

from __future__ import annotations

import collections
import json
import os
import weakref
from typing import Any, NamedTuple, Tuple

import torch
import torch.distributed as dist

from rankwatch import _labels
from rankwatch._hook import modules, recorder, store
from rankwatch._hook.groups import Communicator
from rankwatch._hook.key_exchange import Entry, Exchange, History, Plan
from rankwatch._hook.recorder import DefinedKeys, Keys, NoteKind, Operation, Reduction

NO_CALL = "null"
# How long a rank waits to hear of a peer's call for a key, once that peer is known to be in the loop.
CALL_SECONDS = 20.0
_SUMS = {Reduction.SUM: "SUM", Reduction.AVG: "AVG"}


class Call(NamedTuple):
    operation: int
    reduction: int
    root: int
    site: int


Fields = Tuple[int, ...]  # Of a Call.


class LoopRepair:
    """One pass of a loop in which some rank may lack keys.

    A list does not show that a key is reduced, nor in what size and type. So a rank that has such a key posts its call
    as it makes it, and the others add zeros only for a call that they have seen.
    """

    def __init__(self, plan: Plan, exchange: Exchange, group: Any, device: Any, site: int) -> None:
        self.plan = plan
        self.posts = exchange.keys
        self.own = frozenset(exchange.own.keys)
        self.group = weakref.ref(group)
        self.device = device
        self.site = site
        self.turn = 0
        self.added: list[str] = []
        unfinished_loops.add(self)

    def before_call(self, key: str, tensor: Any, call: Call) -> None:
        order = self.plan.order
        if key not in order[self.turn :]:
            return
        while order[self.turn] != key:
            self._post(NO_CALL) if order[self.turn] in self.own else self._add_zeros()
        form = [call.operation, _SUMS.get(call.reduction), call.root, str(tensor.dtype).partition(".")[2]]
        sums = call.reduction in _SUMS and modules.is_plain(tensor)
        self._post(json.dumps([*form, tensor.shape, tensor.stride()]) if sums else NO_CALL)

    def after_call(self, work: Any) -> None:
        """The rank's own loop may end here, so this cannot wait for its next call."""
        order = self.plan.order
        while self.turn < len(order) and order[self.turn] not in self.own:
            self._add_zeros()
        if self.turn == len(order):
            self.leave()

    def leave(self) -> None:
        unfinished_loops.discard(self)
        while self.turn < len(self.plan.order):
            self._post(NO_CALL)
        if self.added:
            recorder.record_names(NoteKind.ZEROS_FOR_KEYS, self.added, self.site)
            self.added = []

    def _post(self, text: str) -> None:
        key = self.plan.order[self.turn]
        if key in self.own and key in self.plan.lacked:
            self.posts.post(str(self.turn), text)
        self.turn += 1

    def _add_zeros(self) -> None:
        key, name = self.plan.order[self.turn], str(self.turn)
        self.turn += 1
        for waited in store.polls():
            if waited > CALL_SECONDS:
                self.posts.post(name, NO_CALL)
            if text := self.posts.posted(name):
                break
        if not text or text == NO_CALL:
            return
        operation, reduction, root, dtype, shape, strides = json.loads(text)
        zeros = torch.empty_strided(shape, strides, dtype=getattr(torch, dtype), device=self.device).zero_()
        group, op = self.group(), getattr(dist.ReduceOp, reduction)
        # With no list of keys, this call starts no loop of its own.
        _labels.pending.next = _labels.Label(key, ())
        if operation == Operation.REDUCE:
            dist.reduce(zeros, dist.get_global_rank(group, root), op, group)
        else:
            dist.all_reduce(zeros, op, group)
        self.added.append(key)


class StackRepair:
    """Puts a row for every key in the place of the rank's own stack."""

    def __init__(self, order: list[str], own: tuple[str, ...], tensors: list[Any], site: int) -> None:
        self.places = [order.index(key) for key in own]
        self.stack = tensors[0].data
        rows, zeros = dict(zip(own, self.stack)), torch.zeros_like(self.stack[0])
        self.whole = tensors[0] = torch.stack([rows.get(key, zeros) for key in order])
        recorder.record_names(NoteKind.ZEROS_FOR_KEYS, [key for key in order if key not in rows], site)

    def after_call(self, work: Any) -> None:
        if work is not None:
            work.wait()
        self.stack.copy_(torch.stack([self.whole[place] for place in self.places]))


class Loops:
    """Those of one communicator."""

    def __init__(self) -> None:
        # By the site of a loop's first call, as the next is.
        self.histories: dict[int, History] = collections.defaultdict(History)
        self.passed_over: dict[int, set[str]] = {}
        # Of the latest pass.
        self.site = self.place = 0
        self.keys: tuple[str, ...] = ()
        self.called: set[str] = set()
        self.repair: LoopRepair | None = None

    def before_turn(
        self, communicator: Communicator, group: Any, tensor: Any, keys: DefinedKeys, fields: Fields
    ) -> None:
        assert keys.key is not None
        place = keys.keys.index(keys.key)
        # One turn may make several calls.
        if keys.keys != self.keys or place < self.place or place == 0:
            leave_loops()
            call = Call(*fields)
            self._start_pass(keys.keys, call.site)
            reduced = keys.keys[place:]
            if passed_over := self.passed_over.get(call.site):
                reduced = (keys.key, *(key for key in reduced[1:] if key not in passed_over))
            exchange = Exchange(communicator, self.histories[call.site], Entry(keys.keys, reduced, ""))
            plan = exchange.run()
            self.repair = plan and LoopRepair(plan, exchange, group, tensor.device, call.site)
        self.place = place
        self.called.add(keys.key)
        if self.repair is not None:
            self.repair.before_call(keys.key, tensor, Call(*fields))

    def before_stack(
        self, communicator: Communicator, tensors: list[Any], keys: DefinedKeys, call: Call
    ) -> Plan | None:
        """Returns a plan only if this rank lacks some of its keys."""
        leave_loops()
        tensor = tensors[0]
        if call.reduction not in _SUMS or not modules.is_plain(tensor) or tensor.shape[:1] != (len(keys.keys),):
            return None
        rows = repr((call[:3], tensor.dtype, tensor.shape[1:]))
        plan = Exchange(communicator, self.histories[call.site], Entry(keys.keys, keys.keys, rows)).run()
        return plan if plan and len(plan.order) > len(keys.keys) else None

    def _start_pass(self, keys: tuple[str, ...], site: int) -> None:
        before = self.passed_over.get(self.site, set())
        self.passed_over[self.site] = before.union(self.keys) - self.called
        self.keys, self.site, self.called, self.repair = keys, site, set(), None


_under_way: list[LoopRepair | StackRepair] = []  # Whose `after_call` is due.
unfinished_loops: set[LoopRepair] = set()
os.register_at_fork(after_in_child=unfinished_loops.clear)


def before_reduction(
    communicator: Communicator, group: Any, tensors: list[Any], keys: DefinedKeys, fields: Fields
) -> DefinedKeys | None:
    """Returns the keys to record if `after_reduction` is to follow the call."""
    if not keys.ordered or communicator.size == 1 or (keys.key is not None and keys.key not in keys.keys):
        return None
    loops = communicator.loops = communicator.loops or Loops()
    if keys.key is not None:
        loops.before_turn(communicator, group, tensors[0], keys, fields)
        if loops.repair is None:
            return None
        _under_way[:] = [loops.repair]
        return keys
    call = Call(*fields)
    plan = loops.before_stack(communicator, tensors, keys, call)
    if plan is None:
        return None
    _under_way[:] = [StackRepair(plan.order, keys.keys, tensors, call.site)]
    return recorder.define_keys(Keys(None, tuple(plan.order), keys.origin))


def after_reduction(work: Any) -> None:
    _under_way.pop().after_call(work)


def leave_loops() -> None:
    """The rank has gone on to other calls, so its peers must not wait to hear of the keys that it passed over."""
    for repair in list(unfinished_loops):
        repair.leave()
