"""The parts of a Replica message of proto/events.proto, whose values may have to wait for digests."""

from __future__ import annotations

from typing import Callable, NamedTuple, Sequence, SupportsIndex


class Part(NamedTuple):
    kind: int
    values: Sequence[SupportsIndex] = (0,)
    number: int = 0
    names: int = 0  # The id of a list of keys.
    # Is given the values once, when they have arrived, and returns those to record.
    finish: Callable[[list[int]], Sequence[int]] | None = None


def words(parts: Sequence[Part]) -> list[SupportsIndex]:
    """As collectives/journal/format.h has them."""
    found: list[SupportsIndex] = []
    for kind, values, number, names, finish in parts:
        final = values if finish is None else finish(list(map(int, values)))
        found += (kind, number, names, len(final), *final)
    return found
