"""Reads the keys of a call from the frame that holds them. When in doubt, a reader returns None."""

from __future__ import annotations

import enum
import threading
from types import FrameType
from typing import Callable, NamedTuple, Sequence

from rankwatch._hook import peek
from rankwatch._hook.key_sources import MAX_KEYS, KeySource, dotted_name
from rankwatch._hook.recorder import Keys, Origin


class Holds(enum.IntEnum):
    TEXT = 0
    KEYS = 1  # A container of them.
    OBJECTS = 2  # A list, whose items last as long as the model.


class Lookup(NamedTuple):
    """A variable of the frame at `depth`, then attributes of it."""

    depth: int
    path: tuple[str, ...]
    holds: Holds


class Reader(NamedTuple):
    """While its `lookups` hold the same strings, `read` gives the same keys, so it is not called again."""

    read: Callable[[Sequence[FrameType]], Keys | None]
    lookups: Sequence[Lookup] | None = None


class LoopReader:
    """The key of a loop's present turn.

    Args:
        depth: of the frame with the loop's variables.
        container_depth: of the frame that can see what the loop goes over. In older Pythons a
            comprehension has a frame of its own.
        once_per_turn: whether turns can be counted, because each makes exactly this call.
    """

    def __init__(self, source: KeySource, depth: int, container_depth: int, once_per_turn: bool) -> None:
        self.source = source
        self.depth = depth
        self.container_depth = container_depth
        self.once_per_turn = once_per_turn and "unknown" not in source.order
        self.container_names = source.names
        self.names = {name for name in (source.key, source.value) if name} | self.container_names
        self.remembered: tuple[str, ...] = ()
        self.last_turn = threading.local()

    def lookups(self) -> list[Lookup] | None:
        """None if turns have to be counted or keys remembered."""
        path, key = dotted_name(self.source.container), self.source.key
        if not path or not key:
            return None
        return [Lookup(self.depth, (key,), Holds.TEXT), Lookup(self.container_depth, path, Holds.KEYS)]

    def __call__(self, frames: Sequence[FrameType]) -> Keys | None:
        variables = outer = peek.variables(frames[self.depth], self.names)
        if self.container_depth != self.depth:
            outer = peek.variables(frames[self.container_depth], self.container_names)
        keys = self.source.keys(outer)
        key = peek.key_text(variables.get(self.source.key or ""))
        if keys is None:
            return self._remember(key) if key is not None and self.source.view else None

        if key is None:
            value = variables.get(self.source.value or "")
            holders = [text for text, each in self.source.entries(outer) or () if each is value and value is not None]
            counted = self._count(keys)
            key = holders[0] if len(holders) == 1 else counted
        return Keys(key, keys, Origin.INFERRED, ordered=self.source.in_order(outer)) if key in keys else None

    def _count(self, keys: tuple[str, ...]) -> str | None:
        if not self.once_per_turn or not keys:
            return None
        counting, turn = getattr(self.last_turn, "value", ((), 0))
        turn = (turn + 1) % len(keys) if keys == counting else 0
        self.last_turn.value = keys, turn
        return keys[int(turn)]

    def _remember(self, key: str) -> Keys:
        """For a dictionary that has no name, such as the result of a call."""
        if key not in self.remembered:
            self.remembered = (*self.remembered[-MAX_KEYS:], key)
        return Keys(key, self.remembered, Origin.INFERRED, remembered=True)


class PackReader:
    """The keys of the values that were stacked into one tensor."""

    def __init__(self, source: KeySource, depth: int) -> None:
        self.source = source
        self.depth = depth
        self.names = source.names

    def lookups(self) -> list[Lookup] | None:
        path = dotted_name(self.source.container)
        return [Lookup(self.depth, path, Holds.KEYS)] if path else None

    def __call__(self, frames: Sequence[FrameType]) -> Keys | None:
        variables = peek.variables(frames[self.depth], self.names)
        keys = self.source.keys(variables)
        return Keys(None, keys, Origin.INFERRED, ordered=self.source.in_order(variables)) if keys else None
