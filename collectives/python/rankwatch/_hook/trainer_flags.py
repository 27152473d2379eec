"""Notes the user's line that tells a framework's trainer to stop, save or evaluate.

The trainer acts on the flag later, when that line is on no stack.
"""

from __future__ import annotations

import sys
import weakref
from types import FrameType
from typing import Any

from rankwatch._hook import recorder, sites
from rankwatch._hook.guard import compiling, guarded, stands_for
from rankwatch._hook.spots import Owner, Spot

_CONTROLS = ("should_training_stop", "should_epoch_stop", "should_save", "should_evaluate", "should_log")
_FLAGS = {
    ("transformers.trainer_callback", "TrainerControl"): _CONTROLS,
    ("lightning.pytorch.trainer.trainer", "Trainer"): ("should_stop",),
    ("pytorch_lightning.trainer.trainer", "Trainer"): ("should_stop",),
}

_watched: weakref.WeakSet[type] = weakref.WeakSet()


def watch() -> None:
    """Of the frameworks that have been imported by now."""
    for (module, name), flags in _FLAGS.items():
        holder = getattr(sys.modules.get(module), name, None)
        if isinstance(holder, type) and holder not in _watched:
            _watched.add(holder)
            _wrap(holder, flags)


def _wrap(holder: Any, flags: tuple[str, ...]) -> None:
    store = holder.__setattr__

    @stands_for(store)
    def storing(self: Any, name: str, value: Any) -> None:
        store(self, name, value)
        if name in flags and not compiling():
            guarded(_note, name, value, sys._getframe(1))

    holder.__setattr__ = storing


def _note(flag: str, value: Any, setter: FrameType) -> None:
    # To test any other value could run the job's code, or wait for a GPU.
    raised = value is True or value is getattr(sys.modules.get("numpy"), "True_", True)
    if raised and (spot := Spot(setter.f_code, setter.f_lineno)).owner is Owner.USER:
        recorder.record_note(recorder.NoteKind.TRAINER_FLAG, flag, site=sites.of_place(spot))
