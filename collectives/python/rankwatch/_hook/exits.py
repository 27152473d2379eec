"""Records the exception or the sys.exit that a process ends with."""

from __future__ import annotations

import atexit
import multiprocessing.process
import re
import sys
import traceback
from types import FrameType
from typing import Any, NoReturn

from rankwatch._hook import recorder, routes, source
from rankwatch._hook.guard import compiling, guarded, stands_for

# Gloo's errors are plain RuntimeErrors.
BACKEND_CLASSES = ("DistBackendError", "DistNetworkError", "DistStoreError")
BACKEND_WORDS = re.compile(r"gloo/transport|Connection (closed|reset) by peer|NCCL (error|communicator was aborted)")


def describe(error: BaseException) -> str:
    """The type and the message's first line."""
    message = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def from_backend(error: BaseException) -> bool:
    return type(error).__name__ in BACKEND_CLASSES or BACKEND_WORDS.search(describe(error)) is not None


def site_of(error: BaseException) -> int:
    """The user's innermost line in the traceback."""
    spots = [routes.Spot(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)][::-1]
    spots = [spot for spot in spots if spot.owner is not routes.Owner.PLUMBING] or spots
    shown = next((spot for spot in spots if spot.owner is routes.Owner.USER), spots[0] if spots else None)
    if shown is None:
        return 0
    return shown.define(spots[0] if spots[0] is not shown else None, source.rank_test(shown.code, shown.line))


def _record(error: BaseException, uncaught: bool) -> None:
    # A rank that cleans up after its own exception often fails again, because its peers have gone.
    earlier = error.__context__
    if from_backend(error) and isinstance(earlier, Exception) and not from_backend(earlier):
        error = earlier
    backend = from_backend(error)
    recorder.end_wait(backend)
    recorder.record_raised(describe(error), site_of(error), uncaught, backend, isinstance(error, KeyboardInterrupt))


def _record_exit(status: object, caller: FrameType) -> None:
    """torch.multiprocessing, Hydra and many scripts catch an exception, print it and exit."""
    handled = sys.exc_info()[1]
    if handled is not None and not isinstance(handled, SystemExit) and status not in (None, 0):
        _record(handled, False)
    else:
        recorder.record_raised("", routes.site_of(caller), False, False, False)


def _record_end() -> None:
    """Python takes a while to end, and its launcher may kill it meanwhile. It may also have another excepthook."""
    error = getattr(sys, "last_value", None)
    if error is not None and not hasattr(sys, "ps1"):
        _record(error, False)
    else:
        recorder.record_raised("", 0, False, False, False)


def install() -> None:
    """The wrappers record nothing in a process that is not watched."""
    report, leave, run = sys.excepthook, sys.exit, multiprocessing.process.BaseProcess.run

    @stands_for(report)
    def excepthook(kind: Any, error: BaseException, trace: Any) -> None:
        # At a prompt, and when a program calls this to print an exception, Python goes on.
        if not hasattr(sys, "ps1") and not sys.flags.inspect and getattr(sys, "last_value", None) is error:
            guarded(_record, error, True)
        report(kind, error, trace)

    @stands_for(leave)
    def exiting(status: Any = None, /) -> NoReturn:
        if not compiling():
            guarded(_record_exit, status, sys._getframe(1))
        leave(status)

    @stands_for(run)
    def running(self: Any) -> None:
        try:
            run(self)
        except Exception as error:
            guarded(_record, error, False)
            raise

    sys.excepthook, sys.exit = excepthook, exiting
    multiprocessing.process.BaseProcess.run = running  # type: ignore[method-assign]
    atexit.register(guarded, _record_end)
