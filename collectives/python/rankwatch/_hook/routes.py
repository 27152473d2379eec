"""The way that a call came from the user's code: its site, and how to read its keys. Each is studied once."""

from __future__ import annotations

import itertools
import linecache
import os
from types import FrameType
from typing import Any, Callable, NamedTuple, Sequence

from rankwatch._hook import frameworks, inference, peek, recorder, sites, unawaited
from rankwatch._hook.readers import Lookup, Reader
from rankwatch._hook.recorder import DefinedKeys, Keys, Origin
from rankwatch._hook.spots import Owner, Spot

KEYS = os.environ.get("RANKWATCH_INFER_KEYS", "on")
# What an inferred key may prove, at most. A higher origin proves less.
_STRONGEST = Origin.DESCRIPTIVE if KEYS == "off" else Origin.ADVISORY if KEYS == "warn" else Origin.INFERRED
_STRONGEST_UNREDUCED = max(_STRONGEST, Origin.HINT)


class Plan(NamedTuple):
    """What the extension does for each call that comes by one route."""

    number: int
    site: int
    lacks_callers: bool  # Its frames end before the user's few, as those of one of autograd's threads do.
    mentions_gradients: bool
    scopes: list[Any] | None  # For each frame that has variables to read: its depth, its kind and its lookups.
    read_keys: Callable[[Sequence[FrameType], bool], DefinedKeys]
    async_call: unawaited.AsyncCall | None
    by_autograd: bool  # No Python stands between autograd's engine and the call.
    spots: Sequence[Spot]  # Held, so that the addresses of their code stay their own.


_numbers = itertools.count()


def plan_route(frames: Sequence[FrameType]) -> Plan:
    """`frames` go from the call up to the user's first few."""
    spots = [Spot(frame.f_code, frame.f_lineno) for frame in frames]
    reader = _choose_reader(spots) or Reader(lambda frames: None, [])

    def read_keys(frames: Sequence[FrameType], reduces: bool) -> DefinedKeys:
        keys = reader.read(frames) or Keys()
        if keys.origin == Origin.TENSOR_NAMES and KEYS != "on":
            keys = Keys(keys.key)
        strongest = _STRONGEST if reduces else _STRONGEST_UNREDUCED
        return recorder.define_keys(keys._replace(origin=max(keys.origin, strongest)))

    callers = [spot for spot in spots if spot.owner is not Owner.PLUMBING]
    mentions_gradients = any(
        "grad" in f"{spot.code.co_name} {linecache.getline(spot.code.co_filename, spot.line)}".lower()
        for spot in callers[:2]
    )
    by_user = callers and callers[0].owner is Owner.USER
    async_call = unawaited.study([(each.code, each.line) for each in callers], mentions_gradients) if by_user else None
    lacks_callers = not frames or (frames[-1].f_back is None and not sites.started_backward(spots))
    scopes = None if reader.lookups is None else _scopes(reader.lookups, spots)
    site = sites.of_call(spots)
    by_autograd = not spots or spots[0].short_path.startswith("torch/autograd/")
    return Plan(
        next(_numbers), site, lacks_callers, mentions_gradients, scopes, read_keys, async_call, by_autograd, spots
    )


def _choose_reader(spots: Sequence[Spot]) -> Reader | None:
    for depth, spot in enumerate(spots):
        if spot.owner is Owner.USER:
            break
        reader = frameworks.label_reader(spot.short_path, spot.code.co_name)
        if reader is not None:
            return _starting_at(depth, reader)
    callers = [depth for depth, spot in enumerate(spots) if spot.owner is not Owner.PLUMBING]
    # What torch and rankwatch reduce of their own accord has no key in the user's code.
    if KEYS == "off" or not callers or spots[callers[0]].owner not in (Owner.USER, Owner.LIBRARY):
        return None
    return inference.plan([(depth, spots[depth].code, spots[depth].line) for depth in callers])


def _starting_at(depth: int, reader: Reader) -> Reader:
    lookups = reader.lookups and [each._replace(depth=depth + each.depth) for each in reader.lookups]
    return Reader(lambda frames: reader.read(frames[depth:]), lookups)


def _scopes(lookups: Sequence[Lookup], spots: Sequence[Spot]) -> list[Any] | None:
    scopes = []
    for depth in sorted({each.depth for each in lookups}):
        code = spots[depth].code
        if not peek.may_read_variables(code):
            return None
        own = [each for each in lookups if each.depth == depth]
        reads = [(each.path, peek.may_be_global(code, each.path[0]), each.holds) for each in own]
        scopes.append((depth, peek.is_function(code), reads))
    return scopes
