"""On PyTorch 1.13 to 2.3, a kernel in Python cannot pass a call on by itself, nor tell which group it is on."""

from __future__ import annotations

import ctypes
import functools
import gc
import threading
import weakref
from typing import Any, Callable, Iterator

import torch
import torch.distributed as dist

from rankwatch._hook import _native, groups, operators, peek
from rankwatch._hook.guard import after_method, guarded, never_compiled, not_watched, shielded, stands_for

REDISPATCHES = hasattr(torch._ops.OpOverload, "redispatch")
BELOW = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
# The compiler turns Python's dispatcher on, which would enter the backend with the GIL held. Gloo's threads take the
# GIL to free a tensor while they hold the lock of its queue, and the two would deadlock.
if REDISPATCHES:
    BELOW = BELOW.remove(torch._C.DispatchKey.PythonDispatcher)

# The schemas of 1.13 name no argument.
_UNNAMED = {
    "allreduce_": "tensors process_group reduce_op",
    "reduce_": "tensors process_group reduce_op root_rank",
    "broadcast_": "tensors process_group root_rank",
    "allgather_": "output_tensors input_tensors process_group",
    "reduce_scatter_": "output_tensors input_tensors process_group reduce_op",
    "gather_": "output_tensors input_tensors process_group root_rank",
    "scatter_": "output_tensors input_tensors process_group root_rank",
    "alltoall_": "output_tensors input_tensors process_group",
    "barrier": "process_group",
    "send": "tensors process_group dst tag",
    "recv_": "tensors process_group src tag",
}

# In 1.13 these operators are only methods of ProcessGroup. The options stand for the reduction.
_METHODS = {
    "allreduce_coalesced_": ("allreduce_coalesced", "tensors reduce_op"),
    "_allgather_base_": ("_allgather_base", "output_tensor input_tensor"),
    "allgather_coalesced_": ("allgather_coalesced", "output_lists input_list"),
    "_reduce_scatter_base_": ("_reduce_scatter_base", "output_tensor input_tensor reduce_op"),
    "alltoall_base_": ("alltoall_base", "output input output_split_sizes input_split_sizes"),
    "monitored_barrier_": ("monitored_barrier", ""),
    "recv_any_source_": ("recv_anysource", "tensors tag"),
}

# What DDP calls in C++, outside a backward pass or at its end, that may make a collective.
_FUNCTIONS = ("_broadcast_coalesced", "_verify_params_across_processes")
_REDUCER_METHODS = ("_rebuild_buckets", "_run_comm_hook", "_run_allreduce_hook", "_delay_all_reduce", "_autograd_hook")


class _Inside(threading.local):
    group: Any = None


_inside = _Inside()
# For each of DDP's reducers: its group, and the ids of its parameters, which it keeps alive.
_reducers: weakref.WeakKeyDictionary[Any, tuple[Any, set[int]]] = weakref.WeakKeyDictionary()


def argument_names(name: str, in_schema: list[str]) -> list[str]:
    return _UNNAMED.get(name, "").split() if in_schema[0] == "_0" else in_schema


def _tensors(values: Any) -> Iterator[Any]:
    for value in values:
        if type(value) is list:
            yield from _tensors(value)
        elif peek.is_a(value, torch.Tensor):
            yield value


def forwarder(overload: Any) -> Callable[..., Any]:
    """Calls the kernel that the dispatcher would have come to next."""
    name, general = overload._schema.name, torch._C.DispatchKey.CompositeExplicitAutograd
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, name)

    def run(*args: Any) -> Any:
        tensor = next(_tensors(args), None)
        key = general if tensor is None else (torch._C._dispatch_keys(tensor) & BELOW).highestPriorityTypeId()
        found = next(filter(has_kernel, (key, general)), None)
        if found is None:
            raise NotImplementedError(f"Could not run '{name}' with arguments from the '{key.name}' backend.")
        return overload._op_dk(found, *args)

    @never_compiled
    def forward(*args: Any) -> Any:
        return shielded(run, *args)

    return forward


@never_compiled
def group_of(boxed: Any) -> Any:
    """Of a call from C++, or None."""
    return shielded(_group_of, boxed)


def _group_of(boxed: Any) -> Any:
    if hasattr(dist.ProcessGroup, "unbox"):
        return dist.ProcessGroup.unbox(boxed)
    if _inside.group is not None:
        return _inside.group
    # A reducer sends a bucket once the gradient of one of its parameters has been accumulated.
    reducers = list(_reducers.values())
    if hasattr(torch._C, "_current_autograd_node"):
        parameter = getattr(torch._C._current_autograd_node(), "variable", None)
        reducers = [(group, parameters) for group, parameters in reducers if id(parameter) in parameters]
    candidates = {id(group): group for group, _ in reducers}
    if len(candidates) == 1:
        return next(iter(candidates.values()))
    not_watched(f"calls from C++ whose group PyTorch {torch.__version__} does not show")
    # A peer may know the group of its own call, and would then be one ahead.
    for group in filter(None, map(groups.current.find, candidates.values())):
        group.leave()
    return None


def _on_group(function: Callable[..., Any], find_group: Callable[[Any], Any]) -> Callable[..., Any]:
    @stands_for(function)
    def calling(*args: Any, **kwargs: Any) -> Any:
        outer, _inside.group = _inside.group, guarded(find_group, [*args, *kwargs.values()])
        try:
            return function(*args, **kwargs)
        finally:
            _inside.group = outer

    return calling


def _given_group(values: list[Any]) -> Any:
    return next((value for value in values if peek.is_a(value, dist.ProcessGroup)), None)


def _note_reducer(reducer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    values = [*args, *kwargs.values()]
    _reducers[reducer] = _given_group(values), {id(parameter) for parameter in _tensors(values)}


def _follow_ddp() -> None:
    after_method(dist.Reducer, "__init__", _note_reducer)
    for name in set(_REDUCER_METHODS) & vars(dist.Reducer).keys():
        method = _on_group(getattr(dist.Reducer, name), lambda values: _reducers.get(values[0], (None,))[0])
        setattr(dist.Reducer, name, method)
    for name in _FUNCTIONS:
        setattr(dist, name, _on_group(getattr(dist, name), _given_group))


def prepare() -> None:
    """Call before a kernel is registered. Raises if that would not be safe."""
    if torch.__version__.startswith(("2.0.", "2.1.", "2.2.")):
        library = ctypes.CDLL(torch._C.__file__)
        functions = (
            library[f"_ZN3c104impl19HermeticPyObjectTLS{name}"] for name in ("13get_tls_stateEv", "9set_stateEb")
        )
        gc.callbacks.append(
            _native.leave_hermetic_mode(*(ctypes.cast(each, ctypes.c_void_p).value or 0 for each in functions))
        )


def install(wrap_method: Callable[[type, str, Callable[[Any], Any]], None]) -> None:
    for name, (method, arguments) in _METHODS.items():
        if not hasattr(torch.ops.c10d, name):
            plan = operators.plan(name, ["process_group", *arguments.split()])
            wrap_method(dist.ProcessGroup, method, functools.partial(_method_kernel, plan))
    if not hasattr(dist.ProcessGroup, "unbox"):
        _follow_ddp()


def _method_kernel(plan: operators.Plan | None, method: Callable[..., Any]) -> Callable[..., Any]:
    return _native.kernel(plan, method, None, lambda group: group)
