"""Defines the site of a call: the user's line, the lines that led to it, and what it is a part of."""

from __future__ import annotations

import itertools
import json
import signal
import sys
import threading
import traceback
import weakref
from types import CodeType, FrameType
from typing import Any, Sequence

from rankwatch._hook import conditions, frameworks, recorder, source
from rankwatch._hook.guard import guarded, stands_for
from rankwatch._hook.spots import Owner, Spot

MAX_FRAMES = 64
MAX_USER_FRAMES = 4
MAX_KNOWN = 4096

_COMPILER = ("torch/_dynamo/convert_frame.py", "torch/_functorch/partitioners.py", "torch/_inductor/scheduler.py")
_BACKWARD, _FUNCTION = "torch/autograd/__init__.py", "torch/autograd/function.py"
_RECOMPUTES = ("recompute_fn", "unpack_hook", "backward")

_starters: weakref.WeakKeyDictionary[threading.Thread, list[tuple[CodeType, int]]] = weakref.WeakKeyDictionary()
_known: dict[int, tuple[Sequence[Spot], str, str]] = {}  # By site, what it was defined from.


def install() -> None:
    start = threading.Thread.start

    @stands_for(start)
    def starting(self: threading.Thread) -> None:
        guarded(_note_starter, self, sys._getframe().f_back)
        start(self)

    threading.Thread.start = starting  # type: ignore[method-assign]


def _note_starter(thread: threading.Thread, caller: FrameType | None) -> None:
    frames = itertools.islice(traceback.walk_stack(caller), MAX_FRAMES if caller else 0)
    _starters[thread] = [(frame.f_code, line) for frame, line in frames]


def started_backward(spots: Sequence[Spot]) -> bool:
    """A pass that one of autograd's threads starts, as for a reentrant checkpoint, does not count."""
    return any(spot.short_path == _BACKWARD for spot in spots) and spots[-1].short_path != _FUNCTION


def of_call(spots: Sequence[Spot]) -> int:
    """`spots` go outwards from the call."""
    context, name = "PLAIN", ""
    # `current_thread` would make an object for a thread that Python did not start.
    own = (thread for thread in threading.enumerate() if thread.ident == threading.get_ident())
    starter = [Spot(*each) for thread in own for each in _starters.get(thread, ())]
    if starter:
        context, name = "OTHER_THREAD", str(next(iter(_users(starter)), ""))
        # A pool's thread may have been started for other work than it does now.
        pooled = any(spot.short_path.endswith("concurrent/futures/thread.py") for spot in spots)
        if spots and spots[-1].code.co_name == "_bootstrap" and not (pooled and _users(spots)):
            spots = [*spots, *starter]
    site = _define(spots, context, name)
    if len(_known) >= MAX_KNOWN:
        _known.clear()
    _known[site] = spots, context, name
    return site


def site_in_backward(own: int, of_pass: int) -> int:
    """Of a call on one of autograd's threads, given the site of its own frames and that of the backward()."""
    if own not in _known or of_pass not in _known:
        return of_pass
    callers, context, name = _known[of_pass]
    return _define([*_known[own][0], *callers], context, name)


def of_place(spot: Spot) -> int:
    """Of a line of the user's that makes no call itself."""
    return _define([spot], "PLAIN", "")


def of_line(spot: Spot, via: Spot | None) -> int:
    """Of an exception or an exit."""
    under = conditions.of_line(spot.code.co_filename, spot.code.co_name, spot.line)
    return recorder.define_site(spot.file, spot.line, spot.code.co_name, str(via or ""), conditions.rank_test(under))


def _users(spots: Sequence[Spot]) -> list[Spot]:
    return [spot for spot in spots if spot.owner is Owner.USER][:MAX_USER_FRAMES]


def _define(spots: Sequence[Spot], context: str, name: str) -> int:
    handlers = _signal_handlers()
    handler = next((spot for spot in spots if spot.code in handlers), None)
    if handler is not None:
        # What it interrupted did not call it.
        spots = spots[: spots.index(handler) + 1]
        context, name = "SIGNAL_HANDLER", handler.code.co_name
    else:
        context, name = _context(spots) or (context, name)

    users = _users(spots)
    below = [spot for spot in (spots[: spots.index(users[0])] if users else spots) if not spot.decorates]
    libraries = [spot for spot in below if spot.owner is Owner.LIBRARY]
    known = [spot for spot in below if frameworks.label_reader(spot.short_path, spot.code.co_name)]
    shown = next(iter(users or libraries or spots), None)
    if shown is None:
        return 0
    via = next((spot for spot in (*known, *libraries) if spot is not shown), None)
    called = [spot for spot in below if spot.owner is not Owner.PLUMBING and not spot.code.co_name.startswith("_")]
    under = [conditions.of_line(spot.code.co_filename, spot.code.co_name, spot.line) for spot in users]
    path = {
        "context": context,
        "context_name": name,
        "entry": called[-1].code.co_name if called and users else "",
        "frames": [_frame(*each) for each in zip(users, under)],
    }
    rank_test = conditions.rank_test([each for some in under for each in some])
    text = json.dumps(path, ensure_ascii=False).encode(errors="replace").decode()
    return recorder.define_site(shown.file, shown.line, shown.code.co_name, str(via or ""), rank_test, text)


def _frame(spot: Spot, under: Sequence[conditions.Condition]) -> dict[str, Any]:
    return {
        "file": spot.file,
        "line": spot.line,
        "function": spot.code.co_name,
        "code": source.line_text(spot.code.co_filename, spot.line),
        "conditions": [each._asdict() for each in under],
    }


def _signal_handlers() -> list[CodeType]:
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    functions = (getattr(each, "func", each) for each in handlers if callable(each))
    codes = (getattr(each, "__code__", getattr(type(each).__call__, "__code__", None)) for each in functions)
    return [code for code in codes if code is not None]


def _context(spots: Sequence[Spot]) -> tuple[str, str] | None:
    if any(spot.short_path in _COMPILER for spot in spots):
        return "COMPILER", ""
    # FSDP and SyncBatchNorm have advice of their own.
    if any(frameworks.label_reader(spot.short_path, spot.code.co_name) for spot in spots):
        return None
    for spot, caller in zip(spots, spots[1:]):
        # The call is part of this pass, as DDP's buckets are, and not of the checkpoint that started the pass.
        if spot.short_path == _BACKWARD:
            break
        if spot.short_path == "torch/utils/checkpoint.py" and spot.code.co_name in _RECOMPUTES:
            return "RECOMPUTATION", ""
        if spot.code.co_name == "backward" and caller.short_path == _FUNCTION:
            return "BACKWARD_FUNCTION", ""
    return None
