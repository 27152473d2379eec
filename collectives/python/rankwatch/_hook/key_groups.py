"""Tells whether a loop takes all of its keys to one group. Only then must the ranks' keys agree there.

Where each key has a group of its own, as in a halo exchange, one rank's "up" rightly meets another's "down".
"""

from __future__ import annotations

import os

from rankwatch._hook.groups import Communicator
from rankwatch._hook.recorder import Keys, Origin

MAX_KEYS = 4096


class KeyGroups:
    def __init__(self) -> None:
        self.reduced: set[str] = set()  # On any communicator.
        self.last: str | None = None

    def weigh(self, keys: Keys, communicator: Communicator) -> Keys:
        """Returns the inferred keys of a call, as a mere description unless they can be compared."""
        if keys.key is None or keys.origin == Origin.DESCRIPTIVE:
            return keys
        turns = communicator.key_turns
        if keys.key in self.reduced or len(self.reduced) < MAX_KEYS:
            self.reduced.add(keys.key)
            turns[keys.key] = turns.get(keys.key, 0) + (keys.key != self.last or len(keys.keys) == 1)
        self.last = keys.key
        none_elsewhere = len(turns) == len(self.reduced) or self.reduced.intersection(keys.keys) <= turns.keys()
        # Until the loop has come round, nothing shows where its later keys go.
        known = communicator.is_world or any(turns.get(key, 0) > 1 for key in keys.keys)
        return keys if none_elsewhere and known else keys._replace(origin=Origin.DESCRIPTIVE)


current = KeyGroups()
os.register_at_fork(after_in_child=current.__init__)  # type: ignore[misc]
