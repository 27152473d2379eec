"""`reduce_dict`: the mean of each key over the ranks, whichever keys each rank has."""

from __future__ import annotations

import math
import warnings
import weakref
from typing import TYPE_CHECKING, Any, Literal, Mapping, SupportsFloat, Union, overload

from rankwatch import _labels
from rankwatch._backend_names import plain_names
from rankwatch._reduced import Reduced

if TYPE_CHECKING:
    import torch

Values = Mapping[str, SupportsFloat]
OnMissing = Literal["present", "zero", "error"]
Weights = Union[SupportsFloat, Values, None]

# Past this, keys that no rank has now are forgotten when a new one comes.
MAX_IDLE_KEYS = 1024

# The columns of the table that is summed over ranks. It has a row for each known key, and a last
# row that counts the ranks which have something to tell (new keys, or bad input), and those which
# want an error for a missing key.
SUM, WEIGHT, RANKS, NON_FINITE = range(4)

# For each group, the keys that its ranks have had: sorted, and the same on every rank.
_known_keys: weakref.WeakKeyDictionary[Any, list[str]] = weakref.WeakKeyDictionary()


class MissingKeysError(KeyError):
    """Raised on every rank under `on_missing="error"`."""

    def __str__(self) -> str:
        return str(self.args[0])


@overload
def reduce_dict(
    values: Values, on_missing: OnMissing = ..., weights: Weights = ..., group: Any = ...
) -> dict[str, float]: ...
@overload
def reduce_dict(
    values: Values, on_missing: OnMissing = ..., weights: Weights = ..., group: Any = ..., *, skip_non_finite: bool
) -> Reduced: ...
def reduce_dict(
    values: Values,
    on_missing: OnMissing = "present",
    weights: Weights = None,
    group: Any = None,
    *,
    skip_non_finite: bool | None = None,
) -> dict[str, float]:
    """Returns the mean of each key over the ranks. Every rank gets the same result, or the same error.

    It takes one all-reduce, and a few more calls when a rank has a key that none had before. Without
    a process group, it reduces over this process alone.

    Args:
        values: numbers, or tensors on any device. A tensor of several elements stands for its mean.
        on_missing: for a key that some ranks lack, take the mean over those that have it, count the
            others as zero, or raise MissingKeysError.
        weights: what this rank's values are means of, such as its batch size: one number, or one
            for each key (by default 1). A key whose weights add up to zero is left out.
        group: a process group; by default the world.
        skip_non_finite: leave NaN and infinity out of the means, with a warning. If this is given,
            the result counts them in `non_finite`.
    """
    import torch.distributed as dist

    alone = not (dist.is_available() and dist.is_initialized()) or dist.get_rank(group) < 0
    if group is None and not alone:
        group = dist.group.WORLD
    problem = None
    try:
        if on_missing not in ("present", "zero", "error"):
            raise ValueError(f'on_missing is {on_missing!r}, not "present", "zero" or "error"')
        numbers, weight_of, default_weight = _read(values, weights)
    except Exception as error:
        if alone:
            raise
        # Raising here would leave the other ranks waiting.
        problem, numbers, weight_of, default_weight = str(error), {}, {}, 1.0

    keys = sorted(numbers) if alone else _known_keys.get(group, [])
    while True:
        table = [
            _row(numbers.get(key), weight_of.get(key, default_weight), on_missing, bool(skip_non_finite))
            for key in keys
        ]
        table.append([float(problem is not None or not numbers.keys() <= set(keys)), on_missing == "error", 0, 0])
        *table, news = table if alone else _sum_over_ranks(table, keys, group)
        if not news[0]:
            means = _means(dict(zip(keys, table)), bool(news[1]), 1 if alone else dist.get_world_size(group))
            return dict(means.items()) if skip_non_finite is None else means
        keys = _known_keys[group] = _learn_keys(keys, list(numbers), problem, group)


def _read(values: Mapping[str, Any], weights: Any) -> tuple[dict[str, float], dict[str, float], float]:
    """Returns the values, the weights by key, and the weight of any other key."""
    if not isinstance(values, Mapping):
        raise TypeError(f"the values are a {type(values).__name__}, not a dictionary")
    numbers = _floats(values)
    by_key = _floats(weights) if isinstance(weights, Mapping) else {}
    default = 1.0 if weights is None or isinstance(weights, Mapping) else _floats({"weights": weights})["weights"]
    for weight in (default, *by_key.values()):
        if not 0 <= weight < math.inf:
            raise ValueError(f"a weight is {weight}, but must be finite and not negative")
    return numbers, by_key, default


def _floats(values: Mapping[str, Any]) -> dict[str, float]:
    """Waits for each device once, however many tensors are on it."""
    import torch

    numbers: dict[str, float] = {}
    tensors: dict[torch.device, dict[str, torch.Tensor]] = {}
    for key, value in values.items():
        if not isinstance(key, str):
            raise TypeError(f"the key {key!r} is not a string")
        if isinstance(value, torch.Tensor):
            wide = torch.float32 if value.device.type == "mps" else torch.float64
            tensors.setdefault(value.device, {})[key] = value.detach().to(wide).mean()
        elif isinstance(value, SupportsFloat):
            numbers[key] = float(value)
        else:
            raise TypeError(f"the value of {key!r} is a {type(value).__name__}, not a number or a tensor")
    for on_device in tensors.values():
        numbers.update(zip(on_device, torch.stack(list(on_device.values())).tolist()))
    return numbers


def _row(value: float | None, weight: float, on_missing: str, skip_non_finite: bool) -> list[float]:
    if value is None:
        return [0, weight if on_missing == "zero" else 0, 0, 0]
    # The mean of no samples is often NaN, and must not spoil the sum.
    if weight == 0:
        return [0, 0, 1, 0]
    if skip_non_finite and not math.isfinite(value):
        return [0, 0, 1, 1]
    return [value * weight, weight, 1, 0]


def _sum_over_ranks(table: list[list[float]], keys: list[str], group: Any) -> list[list[float]]:
    import torch
    import torch.distributed as dist

    # "nccl" and "xccl" take only their own device's tensors; anything else here takes the CPU's.
    backend = plain_names(dist.get_backend(group))
    kinds = {"nccl": "cuda", "cuda:nccl": "cuda", "xccl": "xpu"}
    if backend == "undefined" and torch.cuda.is_available():
        backend = "nccl"
    packed = torch.tensor(table, dtype=torch.float64, device=kinds.get(backend, "cpu"))
    _labels.pending.rows = (*keys, "")
    try:
        dist.all_reduce(packed, group=group)
    finally:
        _labels.pending.rows = ()
    summed: list[list[float]] = packed.tolist()
    return summed


def _learn_keys(known: list[str], mine: list[str], problem: str | None, group: Any) -> list[str]:
    import torch.distributed as dist

    told: list[Any] = [None] * dist.get_world_size(group)
    dist.all_gather_object(told, (dist.get_rank(), [str.__str__(key) for key in mine], problem), group=group)
    for rank, _, trouble in told:
        if trouble is not None:
            raise ValueError(f"reduce_dict on rank {rank}: {trouble}")
    return sorted({key for _, keys, _ in told for key in keys}.union(known if len(known) <= MAX_IDLE_KEYS else []))


def _means(table: dict[str, list[float]], strict: bool, size: int) -> Reduced:
    present = {key: row for key, row in table.items() if row[RANKS] > 0}
    missing = [
        f"{key} is missing on {size - int(row[RANKS])} of {size} ranks"
        for key, row in present.items()
        if row[RANKS] < size
    ]
    if missing and strict:
        raise MissingKeysError("; ".join(missing))
    result = Reduced((key, row[SUM] / row[WEIGHT]) for key, row in present.items() if row[WEIGHT] > 0)
    result.non_finite = {key: int(row[NON_FINITE]) for key, row in present.items() if row[NON_FINITE] > 0}
    if result.non_finite:
        warnings.warn(f"left NaN or infinity out of {', '.join(result.non_finite)}", RuntimeWarning, stacklevel=3)
    return result
