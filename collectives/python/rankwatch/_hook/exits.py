"""Records the exception or the sys.exit that a process ends with."""

from __future__ import annotations

import atexit
import multiprocessing.process
import re
import sys
import traceback
from types import CodeType
from typing import Any

from rankwatch._hook import _native, gloo, recorder, rescue, sites
from rankwatch._hook.guard import guarded, never_compiled, stands_for
from rankwatch._hook.spots import Owner, Spot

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
    spots = [Spot(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)][::-1]
    spots = [spot for spot in spots if spot.owner is not Owner.PLUMBING] or spots
    shown = next((spot for spot in spots if spot.owner is Owner.USER), spots[0] if spots else None)
    if shown is None:
        return 0
    return sites.of_line(shown, spots[0] if spots[0] is not shown else None)


def _record(error: BaseException, uncaught: bool) -> None:
    # A rank that cleans up after its own exception often fails again, because its peers have gone.
    earlier = error.__context__
    if from_backend(error) and isinstance(earlier, Exception) and not from_backend(earlier):
        error = earlier
    _native.check_copies()
    backend = from_backend(error)
    recorder.end_wait(backend)
    recorder.record_raised(describe(error), site_of(error), uncaught, backend, isinstance(error, KeyboardInterrupt))
    rescue.current.before_exit(isinstance(error, Exception), backend)


def _record_exit(leaving: SystemExit) -> None:
    """torch.multiprocessing, Hydra and many scripts catch an exception, print it and exit."""
    handled = leaving.__context__
    if handled is not None and not isinstance(handled, SystemExit) and leaving.code not in (None, 0):
        _record(handled, False)
    else:
        recorder.record_raised("", site_of(leaving), False, False, False)
        rescue.current.before_exit(failed=False, by_peer=False)


@never_compiled
def _unwinding(code: CodeType, offset: int, error: BaseException) -> None:
    if type(error) is SystemExit and code.co_name == "<module>":
        guarded(_record_exit, error)


def _watch_main_script() -> None:
    """Python shows a SystemExit to no hook. From 3.12, it tells of an exception that leaves a frame."""
    monitoring = getattr(sys, "monitoring", None)
    # Debuggers, profilers and coverage have the other ids.
    if monitoring is not None and monitoring.get_tool(tool := monitoring.OPTIMIZER_ID) is None:
        monitoring.use_tool_id(tool, "rankwatch")
        monitoring.register_callback(tool, monitoring.events.PY_UNWIND, _unwinding)
        monitoring.set_events(tool, monitoring.events.PY_UNWIND)


def _record_end() -> None:
    """Python takes a while to end, and its launcher may kill it meanwhile. It may also have another excepthook."""
    _native.check_copies()
    error = getattr(sys, "last_value", None)
    if error is not None and not hasattr(sys, "ps1"):
        _record(error, False)
    else:
        recorder.record_raised("", 0, False, False, False)
        rescue.current.before_exit(failed=False, by_peer=False)


def install() -> None:
    """The wrappers record nothing in a process that is not watched."""
    report, run = sys.excepthook, multiprocessing.process.BaseProcess.run

    @stands_for(report)
    def excepthook(kind: Any, error: BaseException, trace: Any) -> None:
        # At a prompt, and when a program calls this to print an exception, Python goes on.
        if not hasattr(sys, "ps1") and not sys.flags.inspect and getattr(sys, "last_value", None) is error:
            guarded(_record, error, True)
        report(kind, error, trace)

    @stands_for(run)
    def running(self: Any) -> None:
        try:
            run(self)
        except SystemExit as leaving:
            guarded(_record_exit, leaving)
            raise
        except Exception as error:
            guarded(_record, error, False)
            raise

    sys.excepthook = excepthook
    multiprocessing.process.BaseProcess.run = running  # type: ignore[method-assign]
    atexit.register(guarded, gloo.before_exit)  # Python calls this one last.
    atexit.register(guarded, _record_end)
    _watch_main_script()
