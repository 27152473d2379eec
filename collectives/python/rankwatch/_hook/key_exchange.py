"""The exchange at the start of a loop over keys, in which the ranks agree on every key that is to be reduced.

Each rank adds a hash of its list to a counter, which is all that it takes if the lists are equal. Otherwise each posts
its list, and one of them posts the plan. Only the first plan is stored, so every rank follows the same one.
"""

from __future__ import annotations

import collections
import functools
import json
import time
from typing import Any, NamedTuple

from rankwatch._hook import key_order, recorder, store
from rankwatch._hook.groups import Communicator

# How long a rank waits for late peers before it makes a plan without them. They can still follow that plan if they have
# no key beyond it. So only a rank that lacks known keys has to wait long: longest if the last loop had them, though
# less than NCCL's timeout.
FIRST_SECONDS, USUAL_SECONDS, LEAST_SECONDS, LACKING_SECONDS = 20.0, 1.0, 0.005, 300.0
LISTS_KEPT = 64

_identify = functools.lru_cache(maxsize=LISTS_KEPT)(recorder.identify)


class Entry(NamedTuple):
    keys: tuple[str, ...]
    reduced: tuple[str, ...]  # Without those that the loop is known to pass over.
    rows: str  # If the values are stacked: what else the ranks must agree on.


class Plan(NamedTuple):
    order: list[str]
    lacked: list[str]  # The keys that some rank may lack.
    rows: str


class History:
    """Of the loops at one site."""

    def __init__(self) -> None:
        self.usual: tuple[str, ...] = ()
        self.lists: collections.deque[frozenset[str]] = collections.deque(maxlen=LISTS_KEPT)
        self.all_have_come = False  # A peer may make the same calls from code that shows no keys.
        self.patience = FIRST_SECONDS

    def learn(self, keys: Any) -> None:
        if (known := frozenset(keys)) not in self.lists:
            self.lists.append(known)


class Exchange:
    """It is named by the number of the loop's first call, which is the same on every rank."""

    def __init__(self, communicator: Communicator, history: History, own: Entry) -> None:
        self.sequence = recorder.next_call(communicator.member)
        self.keys = store.Keys(communicator.identity, self.sequence)
        self.of_group = store.Keys(communicator.identity)
        self.size = communicator.size
        self.history = history
        self.own = own
        self.start = time.monotonic()

    def run(self) -> Plan | None:
        """None if there is nothing to repair, or if this rank cannot follow the plan."""
        history, own = self.history, self.own
        if self._all_alike():
            if own.reduced != history.usual:
                history.learn(own.reduced)
            history.all_have_come, history.patience, history.usual = True, USUAL_SECONDS, own.reduced
            return None
        state = self._agree()
        history.all_have_come |= state["complete"]
        shorter = max(min(history.patience, 2 * USUAL_SECONDS) / 2, LEAST_SECONDS)
        history.patience = USUAL_SECONDS if state["complete"] else shorter
        for keys in (own.reduced, *state["lists"]):
            history.learn(keys)
        plan = Plan(*state["plan"]) if state["plan"] else None
        history.usual = tuple(plan.order) if plan else own.reduced
        return plan if plan and plan.rows == own.rows and key_order.follows(own.reduced, plan.order) else None

    def _all_alike(self) -> bool:
        """The counter's low bits count the ranks. Hashes that collide would only leave the fault unrepaired."""
        bits = self.size.bit_length()
        mark = _identify(self.own.keys, self.own.rows) >> (4 + 2 * bits)
        total = self.keys.add("count", (mark << bits) + 1)
        if total == self.size * ((mark << bits) + 1):
            return True
        for _ in store.polls():
            marks, arrived = divmod(self.keys.count("count"), 1 << bits)
            if marks != arrived * mark or arrived == self.size:
                return marks == arrived * mark
            if self._out_of_patience():
                # Ranks that come later then look for the plan.
                self.keys.add("count", 1 << bits)
                break
        return False

    def _agree(self) -> dict[str, Any]:
        """Equal lists are posted once, so the rank that decides reads few however large the job is."""
        if self.keys.add(f"list/{recorder.identify(*self.own)}", 1) == 1:
            self.keys.put(f"entry/{self.keys.add('entries', 1)}", json.dumps(self.own))
        complete = self.keys.add("posted", 1) == self.size
        for _ in store.polls():
            if (text := self.keys.posted("plan")) is not None:
                break
            if complete or self._out_of_patience():
                self.keys.post("plan", json.dumps(self._decide(complete)))
        state: dict[str, Any] = json.loads(text or "")
        return state

    def _decide(self, complete: bool) -> dict[str, Any]:
        entries = [json.loads(self.keys.get(f"entry/{place + 1}")) for place in range(self.keys.count("entries"))]
        lists = [reduced for _, reduced, _ in entries]
        order = key_order.one_order(lists, self.history.usual)
        if any(rows != self.own.rows for _, _, rows in entries) or (
            len(entries) > 1 and not key_order.some_lack_keys(lists, self.history.lists)
        ):
            order = []
        lacked = [key for key in order if not complete or any(key not in keys for keys, _, _ in entries)]
        if not complete:
            calls = 1 if self.own.rows else len(order or self.own.reduced)
            self.of_group.put("ahead", str(self.sequence + calls - 1))
        return {"complete": complete, "lists": lists, "plan": Plan(order, lacked, self.own.rows) if lacked else None}

    def _out_of_patience(self) -> bool:
        waited, history = time.monotonic() - self.start, self.history
        if waited < history.patience:
            return False
        own = set(self.own.keys)
        if not history.all_have_come or all(keys <= own for keys in history.lists):
            return True
        limit = FIRST_SECONDS if own.issuperset(history.usual) else LACKING_SECONDS
        # The peers may be in a loop that they began at an earlier call.
        return waited > limit or self.of_group.count("ahead") >= self.sequence
