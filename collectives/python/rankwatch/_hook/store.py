"""The job's own key-value store, through which ranks agree on a world's id and on repairs.

It needs no agent and no coordinator, so a rank's part in a repair cannot be lost with them. It waits for no GPU.
Nothing here may use `compare_set`, which before PyTorch 2.4 makes its result without the GIL, and can crash.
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


class _World:
    def __init__(self) -> None:
        self.attempt = 0
        self.in_file = False  # Such a store grows with each `add`, and no deletion shortens it.
        self.made: dict[int, collections.deque[set[str]]] = {}  # This rank's keys, by communicator and exchange.


_world = _World()


def begin_world(store: Any, name: str, size: int) -> bytes:
    """Returns random bytes that the first rank to come has chosen for all."""
    earlier = store.add(f"{name}/ranks", 1) - 1
    if not earlier:
        store.set(name, os.urandom(8).hex())
    chosen = bytes(store.get(name))
    if REPAIRS:
        _world.made.clear()
        # A store may outlast a restart, and the keys that the last attempt left must not be read.
        _world.attempt = (store.add(f"{name}/{size}", 1) - 1) // size
        while hasattr(store, "underlying_store"):
            store = store.underlying_store
        _world.in_file = type(store).__name__ == "FileStore"
    return chosen


class Keys:
    """The keys of one exchange. It holds no store, since that would keep its server's port."""

    def __init__(self, communicator: int, name: object = "") -> None:
        self.communicator = communicator
        self.prefix = f"rankwatch/{_world.attempt}/{communicator}/{name}/"
        self.known: set[str] = set()
        self.made: set[str] = set()

    def add(self, name: str, amount: int) -> int:
        total = int(c10d._get_default_store().add(self.prefix + name, amount))
        self.known.add(name)
        if total == amount:
            self._delete_later(name)
        return total

    def count(self, name: str) -> int:
        return int(self.get(name)) if _world.in_file and name in self.known else self.add(name, 0)

    def put(self, name: str, text: str) -> None:
        c10d._get_default_store().set(self.prefix + name, text)
        self._delete_later(name)

    def get(self, name: str) -> str:
        """Waits until the key is there."""
        return bytes(c10d._get_default_store().get(self.prefix + name)).decode()

    def post(self, name: str, text: str) -> None:
        """Of the texts that ranks post under one name, only the first is kept."""
        if self.add(name, 1) == 1:
            self.put(f"{name}/text", text)

    def posted(self, name: str) -> str | None:
        return self.get(f"{name}/text") if self.count(name) else None

    def _delete_later(self, name: str) -> None:
        if not self.made and not _world.in_file:
            exchanges = _world.made.setdefault(self.communicator, collections.deque())
            exchanges.append(self.made)
            for key in exchanges.popleft() if len(exchanges) > EXCHANGES_KEPT else ():
                c10d._get_default_store().delete_key(key)
        self.made.add(self.prefix + name)


def polls() -> Iterator[float]:
    """Yields the seconds since its start, with ever longer sleeps between.

    The store's own wait logs its timeouts, and in older releases leaves the connection unusable after one.
    """
    start = time.monotonic()
    while True:
        waited = time.monotonic() - start
        yield waited
        time.sleep(min(0.0001 + waited / 8, 0.05))
