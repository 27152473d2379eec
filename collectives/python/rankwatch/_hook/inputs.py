"""What a forward pass was given: which inputs are empty, and which samples they are."""

from __future__ import annotations

import re
import sys
from collections import deque
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any, Iterable, Iterator

import torch

from rankwatch._hook import peek, recorder
from rankwatch._hook.guard import observed
from rankwatch._hook.recorder import NoteKind

OBJECTS_PER_STEP = 1000
OBJECTS_PER_CALL = 10  # What a call costs, apart from its inputs.
MAX_DEPTH = 6
MAX_FANOUT = 64
MAX_EMPTY = 8
MAX_SAMPLES = 8

SAMPLE_NAME = re.compile(r"(^|_)(paths?|file_?names?|files?)$|^((img|image|sample|example|video|scene)_?)?(ids?|idx)$")
_OPAQUE = (str, bytes, int, float, type(None), type, FunctionType, ModuleType, torch.nn.Module, torch.optim.Optimizer)


class Survey:
    """Notes what one step's forward passes were given, each thing once.

    It looks at no more than OBJECTS_PER_STEP objects, and at no tensor's data that is on a GPU.
    """

    def __init__(self) -> None:
        self.budget = OBJECTS_PER_STEP
        self.empty: set[int] = set()  # The ids of the objects.
        self.samples: list[str] = []

    def add(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self.budget <= 0 or type(module).__module__.startswith("torchvision.transforms"):
            return
        self.budget -= OBJECTS_PER_CALL
        known = len(self.samples)
        self._search(_named_inputs(module, args, kwargs))
        if self.samples[known:]:
            recorder.record_note(NoteKind.SAMPLES, ", ".join(self.samples[known:]))

    def _search(self, inputs: Iterable[tuple[str, Any]]) -> None:
        # Breadth first, so that one huge input does not use the budget up. A path is a linked list.
        queue: deque[tuple[Any, Any, int]] = deque(((None, "", name), value, 0) for name, value in inputs)
        seen = set()
        array = getattr(sys.modules.get("numpy"), "ndarray", torch.Tensor)
        while queue and self.budget > 0:
            path, value, depth = queue.popleft()
            self.budget -= 1
            if type(path[2]) is str and SAMPLE_NAME.search(path[2]):
                self._add_samples(path[2], value)
            kind = type(value)
            if issubclass(kind, torch.Tensor):
                if _is_empty(value):
                    self._add_empty(path, value, f" has shape {list(torch.Tensor.size(value))}")
            elif kind is array:
                if value.size == 0:
                    self._add_empty(path, value, f" has shape {list(value.shape)}")
            elif kind is list and not value:
                self._add_empty(path, value, "")
            elif depth < MAX_DEPTH and not issubclass(kind, _OPAQUE) and id(value) not in seen:
                seen.add(id(value))
                for _, (joint, name, part) in zip(range(MAX_FANOUT), _parts(value)):
                    queue.append(((path, joint, name), part, depth + 1))

    def _add_empty(self, path: Any, value: Any, shape: str) -> None:
        if len(self.empty) < MAX_EMPTY and id(value) not in self.empty:
            self.empty.add(id(value))
            recorder.record_note(NoteKind.EMPTY_INPUT, _spell(path) + shape)

    def _add_samples(self, name: str, value: Any) -> None:
        if (
            type(value) is torch.Tensor
            and value.is_cpu
            and value.layout is torch.strided
            and not value.is_nested
            and not observed()
            and value.numel() <= MAX_FANOUT
        ):
            value = peek.elements(value)
        for each in value[:MAX_SAMPLES] if type(value) in (list, tuple) else [value]:
            readable = type(each) in (str, int) or (
                peek.is_a(each, PurePath) and type(each).__module__.startswith("pathlib")
            )
            if readable and len(self.samples) < MAX_SAMPLES and f"{name} {each}" not in self.samples:
                self.samples.append(f"{name} {each}")


def _is_empty(tensor: Any) -> bool:
    """To compare a symbolic size would constrain it."""
    elements = None if tensor.is_nested else torch.Tensor.numel(tensor)
    return type(elements) is int and elements == 0


def _parts(value: Any) -> Iterator[tuple[str, Any, Any]]:
    pairs = peek.items(value)
    if pairs is not None:
        return (("[", key, part) for key, part in pairs if type(key) in (str, int))
    if peek.is_a(value, (list, tuple)):
        parts = list.__iter__(value) if peek.is_a(value, list) else tuple.__iter__(value)
        fields = peek.attribute(value, "_fields")
        if type(fields) is tuple:
            return ((".", name, part) for name, part in zip(fields, parts))
        return (("[", index, part) for index, part in enumerate(parts))
    slots = peek.attribute(value, "__slots__")
    named = {name: peek.attribute(value, name) for name in slots} if type(slots) is tuple else {}
    # Properties usually keep `gt_instances` in `_gt_instances`.
    return ((".", name.lstrip("_"), part) for name, part in {**named, **peek.attributes(value)}.items())


def _spell(path: Any) -> str:
    parent, joint, name = path
    if parent is None:
        return str(name)
    return _spell(parent) + (f".{name}" if joint == "." else f'["{name}"]' if type(name) is str else f"[{name}]")


def _named_inputs(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[tuple[str, Any]]:
    """Names the positional inputs as the model's own `forward` does, inside any wrappers."""
    names: tuple[str, ...] = ()
    while peek.is_a(module, torch.nn.Module) and not names:
        # Lightning sends training_step's arguments through forward.
        redirected = "forward" in peek.attributes(module) and hasattr(type(module), "training_step")
        function = getattr(type(module), "training_step" if redirected else "forward")
        while type(function) is FunctionType and "__wrapped__" in vars(function):
            function = vars(function)["__wrapped__"]
        if type(function) is FunctionType:
            names = function.__code__.co_varnames[1 : function.__code__.co_argcount]
        inner = peek.attribute(module, "module")
        module = peek.attribute(module, "_orig_mod") if inner is peek.MISSING else inner
    return [*((names[i] if i < len(names) else f"args[{i}]", value) for i, value in enumerate(args)), *kwargs.items()]
