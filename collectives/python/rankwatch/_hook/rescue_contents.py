"""What a rescue saves. It is read from the objects themselves, since `state_dict` may make collective calls."""

from __future__ import annotations

import collections
import numbers
import weakref
from typing import Any, Iterator, Mapping, NamedTuple, Sequence

import torch
from torch.nn.parallel import DistributedDataParallel

from rankwatch._hook import groups, modules, peek

MAX_BUFFER_BYTES = 64 << 20
# The children through which wrappers hold a model, and which its own state dictionary does not name.
_WRAPPED = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
_SCALARS: list[tuple[type, Any]] = [(bool, bool), (numbers.Integral, int), (numbers.Real, float), (str, str.__str__)]


class Unsavable(Exception):
    """Its text is for the report."""


class HostState(NamedTuple):
    """An optimizer's, with the same tensors but for its counters."""

    groups: list[dict[str, Any]]
    state: dict[int, dict[Any, Any]]  # By the id of a parameter.


def parameters_of(optimizer: Any) -> Iterator[Any]:
    return (each for group in optimizer.param_groups for each in group["params"])


def shards_state(optimizer: Any) -> bool:
    """The rank's share is then the state of another optimizer, inside this one."""
    return type(optimizer).__name__ == "ZeroRedundancyOptimizer"


def host_state(optimizer: Any) -> HostState:
    def copied(values: Mapping[Any, Any]) -> dict[Any, Any]:
        return {name: value.clone() if _is_counter(value) else value for name, value in values.items()}

    state = {id(key): copied(values) for key, values in list(optimizer.state.items()) if peek.is_a(values, dict)}
    return HostState([copied(group) for group in optimizer.param_groups], state)


def _is_counter(value: Any) -> bool:
    return type(value) is torch.Tensor and not value.is_cuda and value.dim() == 0


def _named(module: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Unlike `modules.walk`, it gives a shared module under each of its names."""
    wraps = peek.is_a(module, (DistributedDataParallel, torch.nn.DataParallel))
    yield prefix, module
    for name, child in module._modules.items():
        if child is not None:
            yield from _named(child, prefix if name in _WRAPPED or (wraps and name == "module") else f"{prefix}{name}.")


class Model:
    """It keeps no part of the model alive."""

    def __init__(self, module: Any) -> None:
        root = modules.uncompiled(module)
        copies = peek.is_a(root, DistributedDataParallel) and not root.parameters_to_ignore
        # The ranks that hold the same weights.
        self.holders = sorted(groups.registry("pg_group_ranks").get(root.process_group, ())) if copies else []
        self.buffers = [
            (weakref.ref(owner), name)
            for _, owner in modules.walk(module)
            for name, _ in modules.own_tensors(owner, "_buffers")
            if name not in owner._non_persistent_buffers_set
        ]
        self.shards: dict[str, weakref.ref[Any]] | None = None

    def note_shards(self, module: Any) -> None:
        """Call at an update. During a pass, FSDP puts whole parameters in the places of these."""
        if self.shards is None:
            self.shards = {
                prefix + name: weakref.ref(each)
                for prefix, owner in _named(module)
                for name, each in modules.own_tensors(owner)
                if hasattr(each, "_local_tensor")
            }

    def tensors(self, module: Any, buffers: Buffers) -> Any:
        found: Any = collections.OrderedDict()
        found._metadata = {}
        for prefix, owner in _named(module):
            found._metadata[prefix[:-1]] = {"version": owner._version}
            owner._save_to_state_dict(found, prefix, True)
            found.update({prefix + name: copy for name, copy in buffers.of(owner).items()})
            # The first FSDP packs the parameters of each unit into one.
            if (flat := peek.attribute(peek.attribute(owner, "_handle"), "flat_param")) is not peek.MISSING:
                found[prefix + "_flat_param"] = flat
        for name, value in list(found.items()):
            if _is_flattened(value) and not hasattr(value, "_local_shard"):
                del found[name]
        found.update({name: shard() for name, shard in (self.shards or {}).items() if shard() is not None})
        return found


class Buffers:
    """Copies from the last update, since the forward pass of the step that fails has moved batch statistics on."""

    def __init__(self) -> None:
        self.copies: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()

    def of(self, owner: Any) -> dict[str, Any]:
        return self.copies.get(owner, {})

    def copy(self, models: Mapping[Any, Model]) -> None:
        room, sources, targets = MAX_BUFFER_BYTES, [], []
        for reference, name in (each for model in list(models.values()) for each in model.buffers):
            owner = reference()
            buffer = None if owner is None else owner._buffers.get(name)
            if buffer is None or not modules.is_plain(buffer) or buffer.numel() * buffer.element_size() > room:
                continue
            room -= buffer.numel() * buffer.element_size()
            copies = self.copies.setdefault(owner, {})
            copy = copies.get(name)
            if copy is None or (copy.shape, copy.dtype, copy.device) != (buffer.shape, buffer.dtype, buffer.device):
                copy = copies[name] = torch.empty_like(buffer)
            sources.append(buffer)
            targets.append(copy)
        with torch.no_grad():
            if targets and hasattr(torch, "_foreach_copy_"):
                torch._foreach_copy_(targets, sources)
            else:
                for target, source in zip(targets, sources):
                    target.copy_(source)


class Contents:
    """The tensors stay where they are until `on_host` is called."""

    def __init__(self, models: Mapping[Any, Model], buffers: Buffers, optimizers: Mapping[Any, HostState]) -> None:
        whole = {each: state for each, state in optimizers.items() if not shards_state(each)}
        self.parameters = {id(one): one for each in optimizers for one in parameters_of(each)}
        self.optimizers = [_packed(state) for state in whole.values()]
        inner = {id(each) for module in models for _, each in modules.walk(module)[1:]}
        found = [(model, model.tensors(module, buffers)) for module, model in models.items() if id(module) not in inner]
        trained = [(model, tensors) for model, tensors in found if _holds_any(tensors, self.parameters)]
        if not trained:
            raise Unsavable("its optimizers train no model that the loop calls, or only a copy of its weights")
        self.models = [tensors for _, tensors in trained]
        held = {id(each) for tensors in self.models for each in tensors.values()}
        self.loose = [each for key, each in self.parameters.items() if key not in held and not _is_flattened(each)]
        holders = {tuple(model.holders) for model, _ in trained}
        sharded = len(whole) < len(optimizers) or any(model.shards for model, _ in trained)
        self.holders: Sequence[int] = () if sharded or len(holders) > 1 else holders.pop()

    def on_host(self, step: int) -> dict[str, Any]:
        copies: dict[int, Any] = {}
        saved = _plain({"step": step, "models": self.models, "optimizers": self.optimizers}, copies)
        if self.loose:
            saved["parameters"] = _plain(self.loose, copies)
        weights = (copies[key] for key in self.parameters if key in copies)
        if not all(each.isfinite().all() for each in weights if each.element_size() > 1):
            raise Unsavable(f"those of step {step} hold NaN or infinity")
        return dict(saved)


def _is_flattened(parameter: Any) -> bool:
    return bool(getattr(parameter, "_fsdp_flattened", False))


def _holds_any(tensors: Mapping[str, Any], parameters: Mapping[int, Any]) -> bool:
    return any(id(each) in parameters or hasattr(each, "_local_shard") for each in tensors.values())


def _packed(optimizer: HostState) -> dict[str, Any]:
    """As `Optimizer.state_dict` has it."""
    places: dict[int, int] = {}
    packed = [
        {**group, "params": [places.setdefault(id(each), len(places)) for each in group["params"]]}
        for group in optimizer.groups
    ]
    state = {place: optimizer.state[key] for key, place in places.items() if key in optimizer.state}
    return {"state": state, "param_groups": packed}


def _plain(value: Any, copies: dict[int, Any]) -> Any:
    """With only the types that `torch.load` takes by default. Any other object becomes None."""
    if isinstance(value, torch.Tensor):
        if id(value) not in copies:
            shard = getattr(value, "_local_tensor", getattr(value, "_local_shard", value))
            copies[id(value)] = shard.detach().as_subclass(torch.Tensor).cpu()
        return copies[id(value)]
    if isinstance(value, Mapping):
        plain: Any = collections.OrderedDict() if hasattr(value, "_metadata") else {}
        plain.update((_plain(key, copies), _plain(each, copies)) for key, each in value.items())
        if hasattr(value, "_metadata"):
            plain._metadata = _plain(value._metadata, copies)
        return plain
    for kind, convert in _SCALARS:
        if isinstance(value, kind):
            return convert(value)
    if isinstance(value, (Sequence, collections.deque)):
        return (tuple if isinstance(value, tuple) else list)(_plain(each, copies) for each in value)
    return value if isinstance(value, (torch.dtype, torch.device)) else None
