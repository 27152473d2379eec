"""A thread that sleeps until the agent asks for the stacks of Python's other threads."""

from __future__ import annotations

import _thread
import itertools
import json
import os
import signal
import sys
import threading
import traceback
from types import FrameType
from typing import Any, Callable

from rankwatch._hook import callbacks, peek, recorder

MAX_FRAMES = 128
# Functions that poll for a lock file, by their file's ending and their name, and the attributes that lead to its path.
_LOCK_POLLERS = {
    ("torch/utils/file_baton.py", "wait"): ("lock_file_path",),
    ("filelock/_api.py", "acquire"): ("_context", "lock_file"),
}

_answering_in: list[int] = []  # A forked child has no such thread.
autograd_threads: dict[int, int] = {}  # The kernel's ids of threads that `threading` does not know.
os.register_at_fork(after_in_child=autograd_threads.clear)
own_threads: set[int] = set()
os.register_at_fork(after_in_child=own_threads.clear)


def note_autograd_thread() -> None:
    autograd_threads[threading.get_ident()] = threading.get_native_id()


def start() -> bool:
    """Opens the process's session too, and returns whether an agent is watching."""
    if not recorder.open_session():
        return False
    if os.getpid() not in _answering_in:
        _answering_in[:] = [os.getpid()]
        start_thread(_answer)
    return True


def start_thread(run: Callable[[], None]) -> None:
    """It takes no signal. `threading` does not list it, and does not wait for it at exit."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        own_threads.add(_thread.start_new_thread(run, ()))
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _answer() -> None:
    while True:
        question = recorder.next_question()
        text = json.dumps(_threads(), ensure_ascii=False).encode(errors="replace")
        recorder.answer(question, text, len(text))


def _threads() -> list[dict[str, Any]]:
    """In the form of `py-spy dump --json`, with "lock_file" added."""
    known = {thread.ident: thread for thread in threading.enumerate()}
    found = []
    for ident, innermost in sys._current_frames().items():
        if ident == _thread.get_ident() or ident in own_threads:
            continue
        thread = known.get(ident)
        frames = [
            {"name": frame.f_code.co_name, "filename": frame.f_code.co_filename, "line": line or 0}
            for frame, line in itertools.islice(traceback.walk_stack(innermost), MAX_FRAMES)
        ]
        # Before Python 3.12, a forked child's main thread keeps its parent's id.
        tid = os.getpid() if thread is threading.main_thread() else getattr(thread, "native_id", None)
        tid = tid or autograd_threads.get(ident, 0)
        name = thread.name if thread else ""
        found.append({"os_thread_id": tid, "thread_name": name, "frames": frames, "lock_file": _lock_file(innermost)})
    waiting = [{"thread_name": "callback", "frames": [place]} for place in callbacks.pending()[:1]]
    return found + waiting


def _lock_file(innermost: FrameType) -> str | None:
    for frame, _ in itertools.islice(traceback.walk_stack(innermost), 4):
        for (ending, function), attributes in _LOCK_POLLERS.items():
            if frame.f_code.co_name == function and frame.f_code.co_filename.endswith(ending):
                value = peek.variables(frame, ["self"]).get("self")
                for name in attributes:
                    value = peek.attribute(value, name)
                return value if type(value) is str else None
    return None
