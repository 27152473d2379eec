"""Reads the job's objects without running any of its code."""

from __future__ import annotations

import enum
import inspect
import sys
import weakref
from collections import OrderedDict
from types import CodeType, FrameType, FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any, Iterable, NamedTuple

import torch

from rankwatch._hook import _native

MISSING: Any = object()
_OPAQUE = (str, bytes, int, float, type(None), type, FunctionType, ModuleType, torch.nn.Module, torch.optim.Optimizer)
# Before Python 3.13, f_locals refreshes the dictionary that these gave a function.
_SEE_LOCALS = frozenset(["locals", "vars", "exec", "eval"] if sys.version_info < (3, 13) else [])


is_a, attributes, stored = _native.is_a, _native.attributes, _native.stored


def _class_attribute(kind: type, name: str) -> Any:
    for base in kind.__mro__:
        if name in vars(base):
            return vars(base)[name]
    return MISSING


def _entries_attribute(kind: type) -> str:
    names = {base.__name__ for base in kind.__mro__}
    return "_modules" if "ModuleDict" in names else "data" if "UserDict" in names else ""


class Layout(NamedTuple):
    """How the extension reads the objects of a class."""

    kind: weakref.ref[type]
    form: str  # "tensor", "array", "opaque" or "parts".
    stores_attributes: bool
    entries_attribute: str  # That holds the dictionary which it stands for.
    field_names: tuple[str, ...]  # Of a named tuple.
    slots: tuple[str, ...]


def layout_of(kind: type) -> Layout:
    def names(attribute: str) -> tuple[str, ...]:
        found = _class_attribute(kind, attribute)
        return found if type(found) is tuple and all(type(name) is str for name in found) else ()

    array = kind is getattr(sys.modules.get("numpy"), "ndarray", None)
    form = "tensor" if issubclass(kind, torch.Tensor) else "array" if array else "parts"
    slots = tuple(name for name in names("__slots__") if type(_class_attribute(kind, name)) is MemberDescriptorType)
    return Layout(
        weakref.ref(kind),
        "opaque" if issubclass(kind, _OPAQUE) else form,
        type(_class_attribute(kind, "__dict__")) in (GetSetDescriptorType, MemberDescriptorType),
        _entries_attribute(kind),
        names("_fields"),
        slots,
    )


def attribute(value: object, name: str) -> Any:
    """An attribute that is stored, in the value or in its class, and not computed; or MISSING."""
    own = stored(value, name)
    if own is not MISSING:
        return own
    shared = _class_attribute(type(value), name)
    if type(shared) is MemberDescriptorType:
        try:
            return shared.__get__(value)
        except AttributeError:
            return MISSING
    return shared if _class_attribute(type(shared), "__get__") is MISSING else MISSING


def items(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """Of a dictionary, a UserDict or a ModuleDict, in its order; or None."""
    entries = _native.entries(value)
    if type(entries) is OrderedDict and all(type(key) is str for key in dict.keys(entries)):
        return entries.items()
    return None if entries is None else dict.items(entries)


def elements(tensor: Any) -> list[Any]:
    """Of a dense tensor on the host. `flatten` would dispatch an operator."""
    values = [tensor.tolist()]
    for _ in range(tensor.dim()):
        values = [each for row in values for each in row]
    return values


def key_text(key: Any) -> str | None:
    """A key as a report shows it, or None if it may mean something else in another process."""
    if type(key) is str:
        return key
    if is_a(key, enum.Enum):
        return key_text(attributes(key).get("_name_"))
    if is_a(key, str):
        return str.__str__(key)
    if type(key) is int and abs(key) < 2**24:  # Not an address.
        return str(key)
    parts = [key_text(part) for part in key] if type(key) is tuple else [None]
    return None if None in parts else "/".join(parts)  # type: ignore[arg-type]


def may_read_variables(code: CodeType) -> bool:
    return _SEE_LOCALS.isdisjoint(code.co_names)


def is_function(code: CodeType) -> bool:
    return bool(code.co_flags & inspect.CO_OPTIMIZED)


def may_be_global(code: CodeType, name: str) -> bool:
    return name not in code.co_varnames + code.co_cellvars + code.co_freevars


def variables(frame: FrameType, names: Iterable[str]) -> dict[str, Any]:
    """The values of those of the names that the frame can see."""
    code = frame.f_code
    wanted = [(name, may_be_global(code, name)) for name in names]
    return _native.variables(frame, is_function(code), wanted) if may_read_variables(code) else {}
