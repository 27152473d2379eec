"""Labels for the calls that frameworks make. A reader here takes the frames from the framework's function outwards."""

from __future__ import annotations

from types import FrameType
from typing import Any, Sequence

from rankwatch._hook import modules, peek
from rankwatch._hook.readers import Holds, Lookup, Reader
from rankwatch._hook.recorder import Keys, Origin


def _reach(value: Any, *path: str) -> Any:
    for name in path:
        value = peek.attribute(value, name)
    return value


def _local(frame: FrameType, name: str) -> Any:
    return peek.variables(frame, [name]).get(name)


def _fixed(text: str) -> Reader:
    return Reader(lambda frames: Keys(text), [])


def _read_fsdp(frames: Sequence[FrameType]) -> Keys:
    name = _reach(_local(frames[0], "self"), "_module_fqn")
    return Keys(f"FSDP {name if type(name) is str and name else 'root'}")


_fsdp_name = Lookup(0, ("self", "_module_fqn"), Holds.TEXT)
_fsdp = Reader(_read_fsdp, [_fsdp_name])


def _read_fsdp_gradients(frames: Sequence[FrameType]) -> Keys:
    """Only the parameters that have gradients are packed."""
    packed = _local(frames[0], "fsdp_params_with_grad")
    names = (_reach(each, "_param_fqn") for each in (packed if type(packed) is list else ()))
    return _read_fsdp(frames)._replace(keys=tuple(name for name in names if type(name) is str))


_fsdp_gradients = Reader(_read_fsdp_gradients, [_fsdp_name, Lookup(0, ("fsdp_params_with_grad",), Holds.OBJECTS)])


def _flat_fsdp(variable: str) -> Reader:
    def read(frames: Sequence[FrameType]) -> Keys:
        names = _reach(_local(frames[0], variable), "flat_param", "_fqns")
        return Keys(f"FSDP {names[0]}" if type(names) is tuple and names else "FSDP")

    return Reader(read, [Lookup(0, (variable, "flat_param", "_fqns"), Holds.KEYS)])


def _lightning(frames: Sequence[FrameType]) -> Keys | None:
    """A value given to `self.log`, among those that the same hook has logged with sync_dist."""
    meta = _reach(_local(frames[0], "self"), "meta")
    name, hook = _reach(meta, "name"), _reach(meta, "fx")
    if type(name) is not str:
        return None
    same_file = (frame for frame in frames[1:8] if frame.f_code.co_filename == frames[0].f_code.co_filename)
    selves = (_local(frame, "self") for frame in same_file)
    results: Any = next((each for each in selves if peek.is_a(each, dict)), {})
    names = [
        _reach(metric, "meta", "name")
        for metric in dict.values(results)
        if _reach(metric, "meta", "fx") == hook
        # A torchmetrics object synchronises itself.
        and (_reach(metric, "meta", "_sync", "_should") is True or _reach(metric, "is_tensor") is False)
    ]
    return Keys(name, tuple(dict.fromkeys([*names, name])), Origin.INFERRED)


def _module_states(frames: Sequence[FrameType]) -> Keys:
    """What DDP broadcasts as it wraps a model. It packs each type apart, so only the order within one counts."""
    names: dict[int, str] = {}
    for prefix, module in modules.walk(_local(frames[0], "module")):
        for name, tensor in (*modules.own_tensors(module), *modules.own_tensors(module, "_buffers")):
            if modules.is_plain(tensor) and (address := tensor.data_ptr()):
                names[address] = min(prefix + name, names.get(address, prefix + name))
    sent = [each for each in _local(frames[0], "module_states") or () if modules.is_plain(each)]
    addresses = (each.data_ptr() for each in sorted(sent, key=lambda each: str(each.dtype)))
    return Keys("DDP parameters", tuple(names[each] for each in addresses if each in names), Origin.TENSOR_NAMES)


_DDP = "torch/nn/parallel/distributed.py"
_READERS: dict[tuple[str, str], Reader] = {
    (_DDP, "_default_broadcast_coalesced"): _fixed("DDP buffers"),
    (_DDP, "_pre_forward"): _fixed("DDP bucket order"),
    (_DDP, "_match_all_reduce_for_bwd_pass"): _fixed("DDP join"),
    ("torch/distributed/utils.py", "_sync_module_states"): Reader(_module_states),
    ("torch/distributed/utils.py", "_verify_param_shape_across_processes"): _fixed("DDP parameter shapes"),
    ("torch/nn/modules/_functions.py", "forward"): _fixed("SyncBatchNorm"),
    ("torch/nn/modules/_functions.py", "backward"): _fixed("SyncBatchNorm gradients"),
    ("/_fsdp_param_group.py", "unshard"): _fsdp,
    ("/_fsdp_param_group.py", "post_backward"): _fsdp_gradients,
    ("torch/distributed/fsdp/_flat_param.py", "_all_gather_flat_param"): _flat_fsdp("self"),
    ("torch/distributed/fsdp/_runtime_utils.py", "_post_backward_hook"): _flat_fsdp("handle"),
    ("torch/distributed/tensor/_redistribute.py", "redistribute_local_tensor"): _fixed("DTensor"),
    ("deepspeed/runtime/zero/partitioned_param_coordinator.py", "fetch_sub_module"): _fixed("ZeRO-3 weights"),
    ("/logger_connector/result.py", "update"): Reader(_lightning),
    ("/logger_connector/result.py", "compute"): Reader(_lightning),
}


def label_reader(path: str, function: str) -> Reader | None:
    return next((read for (ending, name), read in _READERS.items() if name == function and path.endswith(ending)), None)
