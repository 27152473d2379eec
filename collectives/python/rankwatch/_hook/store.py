"""The job's own key-value store, through which ranks agree on a repair.

It needs no agent and no coordinator, so a rank's part in a repair cannot be lost with them. It waits for no GPU.
"""

from __future__ import annotations

import collections
import os
import time
from typing import Any, Iterator

from torch.distributed import distributed_c10d as c10d

REPAIRS = os.environ.get("RANKWATCH_ADD_ZEROS") == "on"
# No host is this many exchanges behind another, so keys that are older have been read.
EXCHANGES_KEPT = 256
ABSENT = "?"

_attempt = [0]
_used: collections.deque[list[str]] = collections.deque()
os.register_at_fork(after_in_child=_used.clear)


def begin_world(store: Any, name: str, size: int) -> None:
    """A store may outlast a restart, and the keys that the last attempt left must not be read."""
    if REPAIRS:
        _attempt[0] = (store.add(f"{name}/{size}", 1) - 1) // size
        _used.clear()


class Keys:
    """The keys under one name. It holds no store, since that would keep its server's port."""

    def __init__(self, *parts: object) -> None:
        self.prefix = "/".join(map(str, ("rankwatch", _attempt[0], *parts, "")))

    def add(self, name: str, amount: int) -> int:
        return int(c10d._get_default_store().add(self.prefix + name, amount))

    def swap(self, name: str, expected: str, wanted: str) -> str:
        """Returns what the key then holds. An `expected` that is empty stands for no key."""
        return bytes(c10d._get_default_store().compare_set(self.prefix + name, expected, wanted)).decode()

    def read(self, name: str) -> str:
        """Empty if there is no such key, for which the store's own `get` would wait."""
        text = self.swap(name, ABSENT, ABSENT)
        return "" if text == ABSENT else text

    def count(self, name: str) -> int:
        """To add zero would lengthen a store in a file."""
        return int(self.read(name) or 0)

    def delete_later(self, *names: str) -> None:
        _used.append([self.prefix + name for name in names])
        for key in _used.popleft() if len(_used) > EXCHANGES_KEPT else ():
            c10d._get_default_store().delete_key(key)


def polls() -> Iterator[float]:
    """Yields the seconds since its start, with ever longer sleeps between.

    The store's own wait logs its timeouts, and in older releases leaves the connection unusable after one.
    """
    start = time.monotonic()
    while True:
        waited = time.monotonic() - start
        yield waited
        time.sleep(min(0.0001 + waited / 8, 0.05))
