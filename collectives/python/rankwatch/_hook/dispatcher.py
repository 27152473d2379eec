"""Puts the extension's kernel on each c10d operator, where it sees the calls made from C++ too."""

from __future__ import annotations

import re
from typing import Any, Callable

import torch
import torch.distributed as dist

from rankwatch._hook import _native, callbacks, gloo, legacy, operators
from rankwatch._hook.guard import not_watched

Work = torch._C._distributed_c10d.Work

# Registrations last as long as their library.
_libraries: list[Any] = []


def install() -> None:
    """Every call passes the BackendSelect key once, after autograd, subclasses and modes."""
    legacy.prepare()
    library = torch.library.Library("c10d", "IMPL")
    _libraries.append(library)
    listed: list[str] = getattr(torch._C, "_dispatch_get_all_op_names", list)()
    names = {name[len("c10d::") :] for name in listed if name.startswith("c10d::") and "." not in name}
    for name in sorted(names.union(operators.OPERATORS)):
        if hasattr(torch.ops.c10d, name):
            _register(library, name, getattr(torch.ops.c10d, name).default)
    if not legacy.REDISPATCHES:
        legacy.install(_wrap_method)
    for name, method in list(vars(dist.ProcessGroup).items()):
        if name == "monitored_barrier" or (callable(method) and re.search(r"-> .*Work\b", method.__doc__ or "")):
            _wrap_method(dist.ProcessGroup, name, _native.group_method)
    _wrap_method(Work, "wait", _native.wait)
    callbacks.install()
    gloo.install()


def _register(library: Any, name: str, overload: Any) -> None:
    if "ProcessGroup" not in str(overload._schema):
        return
    arguments = [argument.name for argument in overload._schema.arguments]
    plan = operators.plan(
        name, ["keyset", *arguments] if legacy.REDISPATCHES else legacy.argument_names(name, arguments)
    )
    if plan is None:
        not_watched(f"c10d::{name}, which is newer than this rankwatch")
    elif legacy.REDISPATCHES:
        # `redispatch` is a Python function that only calls this one.
        forward = getattr(getattr(overload, "_handle", None), "redispatch_boxed", overload.redispatch)
        kernel = _native.kernel(plan, forward, legacy.BELOW, dist.ProcessGroup.unbox)
        library.impl(name, kernel, "BackendSelect", with_keyset=True)
    else:
        library.impl(name, _native.kernel(plan, legacy.forwarder(overload), None, legacy.group_of), "BackendSelect")


def _wrap_method(kind: type, name: str, wrap: Callable[[Any], Any]) -> None:
    """The result is wrapped as pybind11's own methods are, so it is not taken for a subclass's override."""
    as_method = type(vars(Work)["is_completed"])
    original = vars(kind)[name]
    setattr(kind, name, as_method(wrap(getattr(original, "__func__", original))))
