"""The way that a call came from the user's code: its site, and how to read its keys. Each is studied once."""

from __future__ import annotations

import enum
import itertools
import linecache
import os
import sysconfig
from types import CodeType, FrameType
from typing import Any, Callable, NamedTuple, Sequence

import torch

from rankwatch._hook import frameworks, inference, peek, recorder, source, unawaited
from rankwatch._hook.readers import Lookup, Reader
from rankwatch._hook.recorder import DefinedKeys, Keys, Origin

KEYS = os.environ.get("RANKWATCH_INFER_KEYS", "on")
# What an inferred key may prove, at most. A higher origin proves less.
_STRONGEST = Origin.DESCRIPTIVE if KEYS == "off" else Origin.ADVISORY if KEYS == "warn" else Origin.INFERRED
_STRONGEST_UNREDUCED = max(_STRONGEST, Origin.HINT)
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_TORCH = os.path.dirname(torch.__file__) + os.sep
_STANDARD_LIBRARY = sysconfig.get_paths()["stdlib"] + os.sep
# The files of torch that only carry a call from its caller to the dispatcher.
_PLUMBING = ("distributed/distributed_c10d.py", "distributed/c10d_logger.py", "distributed/nn/functional.py")
_PLUMBING_TOO = (
    "distributed/_functional_collectives",
    "_ops.py",
    "_dynamo/",
    "_compile.py",
    "overrides.py",
    "utils/_contextlib",
    "utils/_device.py",
)


class Owner(enum.Enum):
    PLUMBING = enum.auto()
    RANKWATCH = enum.auto()
    TORCH = enum.auto()
    LIBRARY = enum.auto()
    USER = enum.auto()


class Spot:
    """One instruction in one function."""

    def __init__(self, code: CodeType, line: int | None) -> None:
        self.code = code
        self.line = line or 0
        path = self.code.co_filename
        self.short_path = path.rpartition("-packages/")[2]
        if path.startswith(_PACKAGE):
            self.owner = Owner.PLUMBING if "_hook" in path[len(_PACKAGE) :] else Owner.RANKWATCH
        elif path.startswith(_TORCH):
            self.short_path = "torch/" + path[len(_TORCH) :]
            self.owner = Owner.PLUMBING if path.startswith(_PLUMBING + _PLUMBING_TOO, len(_TORCH)) else Owner.TORCH
        elif self.short_path != path:
            self.owner = Owner.LIBRARY
        elif path.startswith((_STANDARD_LIBRARY, "<frozen", "<eval_with_key")) or "/torchinductor_" in path:
            self.owner = Owner.TORCH
        else:
            self.owner = Owner.USER

    def define(self, via: Spot | None, rank_test: str) -> int:
        path = self.code.co_filename
        return recorder.define_site(
            path if path.startswith("<") else os.path.abspath(path),
            self.line,
            self.code.co_name,
            f"{via.short_path}:{via.line} in {via.code.co_name}" if via else "",
            rank_test,
        )


class Plan(NamedTuple):
    """What the extension does for each call that comes by one route."""

    number: int
    site: int
    has_user_frame: bool
    mentions_gradients: bool
    scopes: list[Any] | None  # For each frame that has variables to read: its depth, its kind and its lookups.
    read_keys: Callable[[Sequence[FrameType], bool], DefinedKeys]
    async_call: unawaited.AsyncCall | None
    spots: Sequence[Spot]  # Held, so that the addresses of their code stay their own.


_numbers = itertools.count()


def is_users(code: CodeType) -> bool:
    return Spot(code, 0).owner is Owner.USER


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
    has_user_frame = any(spot.owner is Owner.USER for spot in spots)
    scopes = None if reader.lookups is None else _scopes(reader.lookups, spots)
    return Plan(next(_numbers), _site(spots), has_user_frame, mentions_gradients, scopes, read_keys, async_call, spots)


def _site(spots: Sequence[Spot]) -> int:
    users = [spot for spot in spots if spot.owner is Owner.USER]
    below = spots[: spots.index(users[0])] if users else spots
    libraries = [spot for spot in below if spot.owner is Owner.LIBRARY]
    known = [spot for spot in below if frameworks.label_reader(spot.short_path, spot.code.co_name)]
    shown = next(iter(users or libraries or spots), None)
    via = next((spot for spot in (*known, *libraries) if spot is not shown), None)
    tests = (source.rank_test(spot.code, spot.line) for spot in users)
    return 0 if shown is None else shown.define(via, next(filter(None, tests), ""))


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
        reads = [(each.path, peek.may_be_global(code, each.path[0]), each.container) for each in own]
        scopes.append((depth, peek.is_function(code), reads))
    return scopes
