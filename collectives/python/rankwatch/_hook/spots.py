"""A running line, and whose code it is."""

from __future__ import annotations

import enum
import inspect
import os
import sysconfig
from types import CodeType

import torch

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

    @property
    def file(self) -> str:
        path = self.code.co_filename
        return path if path.startswith("<") else os.path.abspath(path)

    @property
    def decorates(self) -> bool:
        """Whether its function passes any arguments on to another, which it has closed over."""
        takes_any = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
        return (
            self.code.co_flags & takes_any == takes_any and self.code.co_argcount <= 1 and bool(self.code.co_freevars)
        )

    def __str__(self) -> str:
        return f"{self.short_path}:{self.line} in {self.code.co_name}"


def is_users(code: CodeType) -> bool:
    return Spot(code, 0).owner is Owner.USER
