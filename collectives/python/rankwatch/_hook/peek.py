"""Reads the job's objects without running any of its code."""

from __future__ import annotations

import enum
import sys
from collections import OrderedDict
from types import FrameType, GetSetDescriptorType, MemberDescriptorType
from typing import Any, Iterable

MISSING: Any = object()
_ONLY_STR = frozenset([str])
# Before Python 3.13, f_locals refreshes the dictionary that these gave a function.
_SEE_LOCALS = frozenset(["locals", "vars", "exec", "eval"] if sys.version_info < (3, 13) else [])


def is_a(value: object, kinds: type | tuple[type, ...]) -> bool:
    """`isinstance` would consult the value's `__class__`, which may be a property."""
    return issubclass(type(value), kinds)


def _class_attribute(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), MISSING)


def attributes(value: object) -> dict[str, Any]:
    """The value's own dictionary of attributes, which must not be changed."""
    descriptor = _class_attribute(type(value), "__dict__")
    found = descriptor.__get__(value) if type(descriptor) in (GetSetDescriptorType, MemberDescriptorType) else None
    return found if type(found) is dict else {}


def attribute(value: object, name: str) -> Any:
    """An attribute that is stored, not computed; or MISSING."""
    own = attributes(value)
    tables: tuple[Any, ...] = (own, own.get("_modules"))
    for table in tables:
        if is_a(table, dict) and dict.__contains__(table, name):
            return dict.__getitem__(table, name)
    shared = _class_attribute(type(value), name)
    if type(shared) is MemberDescriptorType:
        try:
            return shared.__get__(value)
        except AttributeError:
            return MISSING
    return shared if _class_attribute(type(shared), "__get__") is MISSING else MISSING


def items(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """Of a dictionary, a UserDict or a ModuleDict, in its order; or None."""
    if not is_a(value, dict):
        names = {base.__name__ for base in type(value).__mro__}
        value = attributes(value).get("_modules" if "ModuleDict" in names else "data" if "UserDict" in names else "")
    if type(value) is OrderedDict and all(type(key) is str for key in dict.keys(value)):
        return value.items()
    return dict.items(value) if is_a(value, dict) else None


def plain_keys(value: Any) -> tuple[str, ...] | None:
    """The keys of the usual dictionary, whose keys are their own texts; or None for anything else."""
    kind = type(value)
    plain = (kind is dict or kind is OrderedDict) and _ONLY_STR.issuperset(map(type, dict.keys(value)))
    return tuple(value) if plain else None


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


def variables(frame: FrameType, names: Iterable[str]) -> dict[str, Any]:
    """The values of those of the names that the frame can see."""
    code = frame.f_code
    if not _SEE_LOCALS.isdisjoint(code.co_names):
        return {}
    snapshot = frame.f_locals
    found = {}
    for name in names:
        if name in snapshot:
            found[name] = snapshot[name]
        elif name in frame.f_globals and name not in code.co_varnames + code.co_cellvars + code.co_freevars:
            found[name] = frame.f_globals[name]
    # That dictionary stays with the frame, and would keep its tensors alive. A debugger may be using it.
    if type(snapshot) is dict and code.co_flags & 1 and frame.f_trace is None:
        snapshot.clear()
    return found
