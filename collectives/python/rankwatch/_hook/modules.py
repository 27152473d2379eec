"""Finds a model's submodules and tensors without running its code."""

from __future__ import annotations

from typing import Any, Iterator

import torch

from rankwatch._hook import peek


def walk(module: Any) -> list[tuple[str, Any]]:
    """As `named_modules`, which a model may override, with a dot after each name and without those of wrappers."""
    found, seen = [("", module)], {id(module)}
    for name, each in found:
        children = list(peek.items(peek.attributes(each).get("_modules")) or ())
        for part, child in children:
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                wrapped = part == "_fsdp_wrapped_module" or (part in ("module", "_orig_mod") and len(children) == 1)
                found.append((name if wrapped else f"{name}{part}.", child))
    return found


def own_tensors(module: Any, table: str = "_parameters") -> Iterator[tuple[str, Any]]:
    """Those that the module holds itself. The other table is `_buffers`."""
    return ((name, each) for name, each in peek.items(peek.attributes(module).get(table)) or () if each is not None)


def uncompiled(module: Any) -> Any:
    inner = module._modules.get("_orig_mod")
    return module if inner is None else inner


def is_plain(tensor: Any) -> bool:
    """Whether it is a dense tensor of no subclass, on which an operator runs none of the job's code."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout is torch.strided
        and not tensor.is_nested
        and not tensor.is_quantized
    )
