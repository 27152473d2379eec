"""Decides from the ranks' lists of keys whether some lack keys, and in which order all are then reduced."""

from __future__ import annotations

import itertools
from typing import Collection, Iterable, Sequence


def follows(keys: Iterable[str], order: Sequence[str]) -> bool:
    rest = iter(order)
    return all(key in rest for key in keys)


def one_order(lists: Iterable[Sequence[str]], usual: Sequence[str] = ()) -> list[str]:
    """Every key, in an order that each list follows; or no key if there is no such order.

    Where the lists leave it open, the `usual` order decides, and then the alphabet.
    """
    places = {key: place for place, key in enumerate(usual)}
    left = [list(keys) for keys in lists]
    order: list[str] = []
    while left := [keys for keys in left if keys]:
        ready = {keys[0] for keys in left}.difference(*(keys[1:] for keys in left))
        if not ready:
            return []
        order.append(min(ready, key=lambda key: (places.get(key, len(places)), key)))
        left = [keys[1:] if keys[0] == order[-1] else keys for keys in left]
    return order


def some_lack_keys(lists: Sequence[Sequence[str]], earlier: Iterable[Collection[str]]) -> bool:
    """Ranks may give one value different names on purpose. Two keys are two values only if some list has had both."""
    if len({len(keys) for keys in lists}) > 1:
        return True
    known = [*map(frozenset, lists), *earlier]
    pairs = (pair for column in zip(*lists) for pair in itertools.combinations(set(column), 2))
    return any(first in keys and second in keys for first, second in pairs for keys in known)
