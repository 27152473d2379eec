"""What a forward pass was given: which inputs are empty, and which samples they are."""

from __future__ import annotations

import re
from pathlib import PurePath
from types import FunctionType
from typing import Any, Sequence

import torch

from rankwatch._hook import _native, peek, recorder
from rankwatch._hook.guard import observed
from rankwatch._hook.recorder import NoteKind

OBJECTS_PER_STEP = 1000
OBJECTS_PER_CALL = 10  # What a call costs, apart from its inputs.
MAX_IDS = 64
MAX_EMPTY = 8
MAX_SAMPLES = 8

SAMPLE_NAME = re.compile(r"(^|_)(paths?|file_?names?|files?)$|^((img|image|sample|example|video|scene)_?)?(ids?|idx)$")


def names_samples(name: str) -> bool:
    return SAMPLE_NAME.search(name.lstrip("_")) is not None


class Survey:
    """Notes what one step's forward passes were given, each thing once.

    It looks at no more than OBJECTS_PER_STEP objects, and at no tensor's data that is on a GPU.
    """

    def __init__(self) -> None:
        self.budget = OBJECTS_PER_STEP
        self.empty: set[int] = set()  # The ids of the objects.
        self.samples: list[tuple[str, str]] = []

    def wants(self, module: Any) -> bool:
        return self.budget > 0 and not type(module).__module__.startswith("torchvision.transforms")

    def add(self, inputs: Sequence[tuple[str, Any]]) -> None:
        """Of a module that it `wants`."""
        searched, empty, samples = _native.search_inputs(inputs, self.budget)
        self.budget -= OBJECTS_PER_CALL + searched
        for path, value in empty:
            self._add_empty(path, value)
        known = len(self.samples)
        for path, value in samples:
            self._add_samples(_name(path), value)
        if self.samples[known:]:
            recorder.record_note(NoteKind.SAMPLES, *(field for pair in self.samples[known:] for field in pair))

    def _add_empty(self, path: Any, value: Any) -> None:
        if len(self.empty) < MAX_EMPTY and id(value) not in self.empty:
            self.empty.add(id(value))
            shape = torch.Tensor.size(value) if peek.is_a(value, torch.Tensor) else getattr(value, "shape", None)
            recorder.record_note(NoteKind.EMPTY_INPUT, _spell(path), *(shape or ()))

    def _add_samples(self, name: str, value: Any) -> None:
        if (
            type(value) is torch.Tensor
            and value.is_cpu
            and value.layout is torch.strided
            and not value.is_nested
            and not observed()
            and value.numel() <= MAX_IDS
        ):
            value = peek.elements(value)
        for each in value[:MAX_SAMPLES] if type(value) in (list, tuple) else [value]:
            readable = type(each) in (str, int) or (
                peek.is_a(each, PurePath) and type(each).__module__.startswith("pathlib")
            )
            if readable and len(self.samples) < MAX_SAMPLES and (name, str(each)) not in self.samples:
                self.samples.append((name, str(each)))


def _name(path: Any) -> Any:
    """Properties usually keep `gt_instances` in `_gt_instances`."""
    parent, is_attribute, name = path
    return name.lstrip("_") if is_attribute and parent is not None else name


def _spell(path: Any) -> str:
    (parent, is_attribute, _), name = path, _name(path)
    if parent is None:
        return str(name)
    return _spell(parent) + (f".{name}" if is_attribute else f'["{name}"]' if type(name) is str else f"[{name}]")


def named(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[tuple[str, Any]]:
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
        inner = peek.stored(module, "module")
        module = peek.stored(module, "_orig_mod") if inner is peek.MISSING else inner
    return [*((names[i] if i < len(names) else f"args[{i}]", value) for i, value in enumerate(args)), *kwargs.items()]
