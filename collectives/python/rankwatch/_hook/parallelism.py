"""Reads from PyTorch's wrappers which ranks hold copies of which parameters, and which ranks should get other data."""

from __future__ import annotations

import weakref
from typing import Any, Collection, NamedTuple, Sequence

from torch.distributed.distributed_c10d import ProcessGroup

from rankwatch._hook import modules, peek
from rankwatch._hook.weight_digests import Parameter


class Sharing(NamedTuple):
    """What the ranks of one group have in common."""

    group: Any
    parameters: Sequence[Parameter]
    copies: bool  # Of the parameters. Otherwise each rank has a shard.
    data_parallel: bool


def _parameters(module: Any, ignored: Collection[int] = ()) -> list[Parameter]:
    found: dict[int, Parameter] = {}
    for prefix, owner in modules.walk(module):
        for name, tensor in modules.own_tensors(owner):
            if id(tensor) not in ignored:
                found.setdefault(id(tensor), Parameter(prefix + name, weakref.ref(owner), name))
    return list(found.values())


def of_ddp(ddp: Any) -> Sharing:
    ignored = {id(_by_name(ddp.module, name)) for name in ddp.parameters_to_ignore}
    parameters = [each._replace(averaged=each.find().requires_grad) for each in _parameters(ddp, ignored)]
    return Sharing(ddp.process_group, parameters, copies=True, data_parallel=True)


def added_since(ddp: Any, wrapped: Sequence[Parameter]) -> list[Parameter]:
    known = {id(each.find()) for each in wrapped}
    return [each._replace(averaged=False) for each in of_ddp(ddp).parameters if id(each.find()) not in known]


def _by_name(module: Any, name: str) -> Any:
    *path, last = name.lstrip(".").split(".")
    for part in path:
        module = peek.attribute(module, part)
    return dict(modules.own_tensors(module)).get(last)


def _is_named(module: Any, name: str) -> bool:
    """The module that defines the class may not have been imported."""
    return any(base.__name__ == name and base.__module__.startswith("torch.") for base in type(module).__mro__)


def of_fsdp(root: Any) -> list[Sharing]:
    if _is_named(root, "FSDPModule"):
        state = root._get_fsdp_state()
        units = getattr(state, "_fsdp_param_groups", None) or [getattr(state, "_fsdp_param_group", None)]
        group = getattr(getattr(units[0], "mesh_info", None), "shard_process_group", None)
        return [Sharing(group, _parameters(root), copies=False, data_parallel=True)] if group is not None else []
    if not _is_named(root, "FullyShardedDataParallel"):
        return []
    units = [each for _, each in modules.walk(root) if _is_named(each, "FullyShardedDataParallel")]
    layouts = {
        (unit.sharding_strategy.name, id(unit.process_group), id(peek.attribute(unit, "_inter_node_pg")))
        for unit in units
    }
    ignored = {id(each) for unit in units for each in unit._ignored_params}
    parameters, alike = _parameters(root, ignored), len(layouts) == 1
    found = [Sharing(root.process_group, parameters, alike and root.sharding_strategy.name == "NO_SHARD", True)]
    if alike and peek.is_a(peek.attribute(root, "_inter_node_pg"), ProcessGroup):
        found.append(Sharing(root._inter_node_pg, parameters, copies=True, data_parallel=False))
    return found


def of_dtensors(root: Any) -> list[Sharing]:
    """One for each dimension of a mesh along which parameters are replicated. FSDP must have sharded them again."""
    by_group: dict[Any, list[Parameter]] = {}
    for parameter in _parameters(root):
        tensor = parameter.find()
        if not _is_named(tensor, "DTensor") or not hasattr(tensor.device_mesh, "get_group"):
            continue
        for dimension, placement in enumerate(tensor.placements):
            if placement.is_replicate() and tensor.device_mesh.get_coordinate() is not None:
                by_group.setdefault(tensor.device_mesh.get_group(dimension), []).append(parameter)
    return [Sharing(group, parameters, copies=True, data_parallel=False) for group, parameters in by_group.items()]
