"""The parts of a Replica message of proto/events.proto, whose values may have to wait for digests."""

from __future__ import annotations

from typing import Callable, NamedTuple, Sequence

from rankwatch._hook.digests import Digest


class Part(NamedTuple):
    kind: int
    values: Callable[[], Sequence[int]]  # Is called once, when `digests` have arrived.
    digests: Sequence[Digest | None] = ()
    number: int = 0
    names: int = 0  # The id of a list of keys.

    def arrived(self) -> bool:
        return all(each is None or each.value is not None for each in self.digests)

    def words(self) -> list[int]:
        """As collectives/journal/format.h has them."""
        values = self.values()
        return [self.kind, self.number, self.names, len(values), *values]


def fact(kind: int, value: int = 0) -> Part:
    return Part(kind, lambda: [value])


def nonzero(digest: Digest | None) -> int:
    """Zero stands for no digest, so a sum of zero gets a number that is many bits away."""
    return 0 if digest is None else digest.value or 0x9E3779B97F4A7C15
