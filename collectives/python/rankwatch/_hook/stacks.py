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
from typing import Any

from rankwatch._hook import recorder

MAX_FRAMES = 128

_answering_in: list[int] = []  # A forked child has no such thread.


def start() -> bool:
    """Opens the process's session too, and returns whether an agent is watching."""
    if not recorder.open_session():
        return False
    if os.getpid() not in _answering_in:
        _answering_in[:] = [os.getpid()]
        # The thread inherits this mask. `threading` does not list it, and does not wait for it at exit.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            _thread.start_new_thread(_answer, ())
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return True


def _answer() -> None:
    while True:
        question = recorder.next_question()
        text = json.dumps(_threads(), ensure_ascii=False).encode(errors="replace")
        recorder.answer(question, text, len(text))


def _threads() -> list[dict[str, Any]]:
    """In the form of `py-spy dump --json`."""
    known = {thread.ident: thread for thread in threading.enumerate()}
    found = []
    for ident, innermost in sys._current_frames().items():
        if ident == _thread.get_ident():
            continue
        thread = known.get(ident)
        frames = [
            {"name": frame.f_code.co_name, "filename": frame.f_code.co_filename, "line": line or 0}
            for frame, line in itertools.islice(traceback.walk_stack(innermost), MAX_FRAMES)
        ]
        # Before Python 3.12, a forked child's main thread keeps its parent's id.
        tid = os.getpid() if thread is threading.main_thread() else getattr(thread, "native_id", None)
        found.append({"os_thread_id": tid or 0, "thread_name": thread.name if thread else "", "frames": frames})
    return found
