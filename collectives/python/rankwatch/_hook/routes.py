"""The way that a call came from the user's code: its site, and how to read its keys. Each is studied once."""

from __future__ import annotations

import enum
import linecache
import os
import sysconfig
from types import CodeType, FrameType
from typing import Callable, Sequence

import torch

from rankwatch._hook import frameworks, inference, recorder, source
from rankwatch._hook.recorder import NO_KEYS, Keys, Origin

MAX_FRAMES = 64
MAX_USER_FRAMES = 4
MAX_CACHED = 8192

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
        self.code = code  # Held, so that its id stays its own.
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
        self.is_user = self.owner is Owner.USER

    def define(self, via: Spot | None, rank_test: str) -> int:
        path = self.code.co_filename
        return recorder.define_site(
            path if path.startswith("<") else os.path.abspath(path),
            self.line,
            self.code.co_name,
            f"{via.short_path}:{via.line} in {via.code.co_name}" if via else "",
            rank_test,
        )


class Route:
    def __init__(self, spots: Sequence[Spot]) -> None:
        users = [spot for spot in spots if spot.owner is Owner.USER]
        self.has_user_frame = bool(users)
        self.called_from_python = any(spot.short_path.endswith(_PLUMBING[0]) for spot in spots[:2])
        below = spots[: spots.index(users[0])] if users else spots
        self._read = self._choose_reader(spots)
        self.mentions_gradients = any(
            "grad" in f"{spot.code.co_name} {linecache.getline(spot.code.co_filename, spot.line)}".lower()
            for spot in [spot for spot in spots if spot.owner is not Owner.PLUMBING][:2]
        )

        libraries = [spot for spot in below if spot.owner is Owner.LIBRARY]
        known = [spot for spot in below if frameworks.label_reader(spot.short_path, spot.code.co_name)]
        shown = next(iter(users or libraries or spots), None)
        via = next((spot for spot in (*known, *libraries) if spot is not shown), None)
        tests = (source.rank_test(spot.code, spot.line) for spot in users)
        self.site = 0
        if shown is not None:
            self.site = shown.define(via, next(filter(None, tests), ""))

    @staticmethod
    def _choose_reader(spots: Sequence[Spot]) -> Callable[[Sequence[FrameType]], Keys | None] | None:
        for depth, spot in enumerate(spots):
            if spot.owner is Owner.USER:
                break
            read = frameworks.label_reader(spot.short_path, spot.code.co_name)
            if read is not None:
                return lambda frames: read(frames[depth:])
        callers = [depth for depth, spot in enumerate(spots) if spot.owner is not Owner.PLUMBING]
        # What torch and rankwatch reduce of their own accord has no key in the user's code.
        if KEYS == "off" or not callers or spots[callers[0]].owner not in (Owner.USER, Owner.LIBRARY):
            return None
        return inference.plan([(depth, spots[depth].code, spots[depth].line) for depth in callers])

    def keys(self, frames: Sequence[FrameType], reduces: bool) -> Keys:
        keys = self._read(frames) if self._read is not None else None
        if keys is None:
            return NO_KEYS
        strongest = _STRONGEST if reduces else _STRONGEST_UNREDUCED
        return keys if keys.origin >= strongest else keys._replace(origin=strongest)


_spots: dict[tuple[int, int], Spot] = {}
_routes: dict[tuple[Spot, ...], Route] = {}
os.register_at_fork(after_in_child=_routes.clear)


def trace(frame: FrameType | None) -> tuple[list[FrameType], Route]:
    """Returns the frames from `frame` up to the user's first few, and their route."""
    frames: list[FrameType] = []
    spots: list[Spot] = []
    users = 0
    for _ in range(MAX_FRAMES):
        if frame is None or users == MAX_USER_FRAMES:
            break
        place = (id(frame.f_code), frame.f_lasti)
        spot = _spots.get(place) or _spots.setdefault(place, Spot(frame.f_code, frame.f_lineno))
        users += spot.is_user
        frames.append(frame)
        spots.append(spot)
        frame = frame.f_back
    way = tuple(spots)
    route = _routes.get(way)
    if route is None:
        if len(_spots) + len(_routes) > MAX_CACHED:
            _spots.clear()
            _routes.clear()
        route = _routes[way] = Route(spots)
    return frames, route


def site_of(frame: FrameType | None) -> int:
    return trace(frame)[1].site
