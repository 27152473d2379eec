"""Asks DDP's reducer what a backward pass has left undone, and a graph which parameters it leads to."""

from __future__ import annotations

import re
from typing import Any, Iterable, NamedTuple

import torch

from rankwatch._hook import peek

MOST_TOLD = 100


def complaint(ddp: Any) -> str | None:
    """What its next forward pass would raise, because only some of its buckets have been sent."""
    try:
        if hasattr(ddp.reducer, "_check_reducer_finalized"):
            ddp.reducer._check_reducer_finalized()
        elif peek.attribute(ddp, "_has_rebuilt_buckets") is True:
            # Before PyTorch 2.1. It makes the same check, and only its first success does anything more.
            ddp.reducer._rebuild_buckets()
    except RuntimeError as error:
        return str(error)
    return None


def has_every_gradient(ddp: Any) -> bool:
    """After a backward pass that sent buckets. False if its reducer cannot tell."""
    return (
        peek.attribute(ddp, "find_unused_parameters") is False
        and not peek.attribute(ddp, "parameters_to_ignore")
        and hasattr(ddp.reducer, "_check_reducer_finalized")
        and complaint(ddp) is None
    )


def awaited(ddp: Any) -> list[int]:
    """The places of the first MOST_TOLD parameters whose gradients it waits for. Only its message tells them."""
    text = complaint(ddp)
    found = text and re.search(r"Parameter indices which did not receive grad for rank \d+:([ \d]+)", text)
    return [int(each) for each in found[1].split()] if found else []


class Reach(NamedTuple):
    parameters: set[int]  # Their ids.
    certain: bool  # A reentrant checkpoint hides the parameters of its block.


def reach(nodes: Iterable[Any]) -> Reach:
    seen = {node for node in nodes if node is not None}
    left = list(seen)
    while left:
        for node, _ in left.pop().next_functions:
            if node is not None and node not in seen:
                seen.add(node)
                left.append(node)
    leaves = (node.variable for node in seen if type(node).__name__ == "AccumulateGrad")
    hidden = any("Checkpoint" in type(node).__name__ for node in seen)
    return Reach({id(each) for each in leaves if peek.is_a(each, torch.nn.Parameter)}, not hidden)
