"""A dictionary with one attribute, which leaves no trace of rankwatch where it is stored."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any, Dict


class _LookedUpAsDict(type):
    """YAML's writers look an object's exact class up in a table, and refuse one that is not there."""

    def __hash__(cls) -> int:
        return hash(dict)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is dict


class Reduced(Dict[str, float], metaclass=_LookedUpAsDict):
    """The means, by sorted key."""

    non_finite: dict[str, int]
    """For each key from which NaN or infinity was left out, the number of ranks that had it."""

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        # By default, torch.load refuses a call of `dict`.
        return OrderedDict, (), None, None, iter(self.items())
