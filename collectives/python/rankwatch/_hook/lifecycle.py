"""Wraps the functions of torch.distributed that make and end process groups."""

from __future__ import annotations

import inspect
from typing import Any, Callable

import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from rankwatch._hook import exits, gate, nccl, recorder, replicas
from rankwatch._hook.groups import Group, backends, current, registry
from rankwatch._hook.guard import guarded, stands_for
from rankwatch._hook.recorder import Operation

GROUP_PARAMETERS = ("group_size", "group_rank", "global_ranks_in_group", "backend", "store")


def replace(name: str, wrapper: Callable[..., Any]) -> None:
    """Puts `wrapper` wherever users and torch find that function of torch.distributed."""
    for module in (c10d, dist):
        if hasattr(module, name):
            setattr(module, name, wrapper)


def install(on_first_group: Callable[[], None]) -> None:
    make = c10d._new_process_group_helper
    signature = inspect.signature(make)
    missing = [name for name in GROUP_PARAMETERS if name not in signature.parameters]
    if missing:
        raise RuntimeError(f"{make.__name__} has no parameter {missing[0]}")
    unstarted = [on_first_group]

    def start(args: Any, kwargs: Any) -> Group | None:
        given = signature.bind(*args, **kwargs).arguments
        size, rank, members, backend, store = (given[name] for name in GROUP_PARAMETERS)
        splits = False
        if dist.is_initialized():
            # Up to PyTorch 2.0, the name is still to be taken from a count of the groups.
            name = given.get("group_name") or registry("group_count")
            group = current.start_group(str(name), list(members), backends(backend))
            options = given.get("backend_options") or given.get("pg_options")
            splits = (group is None or "gloo" not in backends(backend)) and nccl.may_split(options)
        else:
            group = current.start_world(store, rank, size, backends(backend))
            if group is not None and unstarted:
                unstarted.pop()()
        current.end_rendezvous(False)
        if splits:
            _begin_split(c10d._get_default_group())
        elif group is not None:
            group.begin_meeting(Operation.CONNECT)
        return group

    # Every new group comes through here, before it connects: a wrong one may never return.
    @stands_for(make)
    def making(*args: Any, **kwargs: Any) -> Any:
        group = guarded(start, args, kwargs)
        try:
            made = _wait_in(make, args, kwargs)
        except BaseException:
            if group is not None:
                group.leave()
            raise
        if group is not None:
            current.add(made[0] if isinstance(made, tuple) else made, group)
        return made

    def adopt_world() -> None:
        default = c10d._get_default_group()
        backend, store = registry("pg_map")[default]
        calls_made = default._get_sequence_number_for_group()
        world = current.start_world(store, default.rank(), default.size(), backends(backend), calls_made)
        if world is not None:
            current.add(default, world)
            unstarted.pop()()

    if dist.is_initialized():
        guarded(adopt_world)
    replace("_new_process_group_helper", making)
    if hasattr(dist.ProcessGroup, "split_group"):
        dist.ProcessGroup.split_group = _splitting(dist.ProcessGroup.split_group)
    replace("init_process_group", _meeting(c10d.init_process_group))
    replace("destroy_process_group", _ending(_flushing(gate.after_held_streams(c10d.destroy_process_group))))
    if hasattr(c10d, "_abort_process_group"):
        replace("_abort_process_group", _ending(c10d._abort_process_group))
    for name in ("shrink_group", "_abort_process_group"):
        if hasattr(c10d, name):
            replace(name, _regrouping(getattr(c10d, name)))


def _wait_in(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Ends the thread's wait when the function does."""
    failed = False
    try:
        return function(*args, **kwargs)
    except BaseException as error:
        failed = guarded(exits.from_backend, error) or False
        raise
    finally:
        guarded(recorder.end_wait, failed)


def _begin_split(parent: Any) -> None:
    group = current.find(parent)
    if group is not None:
        group.begin_meeting(Operation.SPLIT)


def _splitting(split: Callable[..., Any]) -> Callable[..., Any]:
    """Device meshes make their groups this way."""

    @stands_for(split)
    def splitting(*args: Any, **kwargs: Any) -> Any:
        guarded(_begin_split, args[0])
        return _wait_in(split, args, kwargs)

    return splitting


def _meeting(init: Callable[..., Any]) -> Callable[..., Any]:
    names = inspect.signature(init).parameters

    @stands_for(init)
    def meeting(*args: Any, **kwargs: Any) -> Any:
        guarded(current.start_rendezvous, {**dict(zip(names, args)), **kwargs})
        try:
            return init(*args, **kwargs)
        except BaseException as error:
            guarded(current.end_rendezvous, guarded(exits.from_backend, error) or False)
            raise
        finally:
            guarded(current.end_rendezvous, False)

    return meeting


def _regrouping(regroup: Callable[..., Any]) -> Callable[..., Any]:
    @stands_for(regroup)
    def regrouping(*args: Any, **kwargs: Any) -> Any:
        guarded(recorder.record_mark, recorder.Mark.REGROUPED)
        return regroup(*args, **kwargs)

    return regrouping


def _begin_flush(process_group: Any) -> int | None:
    """To destroy the world is to destroy every group."""
    of_world = process_group is None or process_group is dist.group.WORLD
    groups = [group for key, group in current.groups.items() if of_world or key == id(process_group)]
    return recorder.begin_flush([each.member for group in groups for each in group.by_device.values() if each.nccl])


def _flushing(destroy: Callable[..., Any]) -> Callable[..., Any]:
    @stands_for(destroy)
    def flushing(*args: Any, **kwargs: Any) -> Any:
        wait = guarded(_begin_flush, args[0] if args else kwargs.get("group"))
        try:
            return destroy(*args, **kwargs)
        finally:
            recorder.end_flush(wait)

    return flushing


def _ending(end: Callable[..., Any]) -> Callable[..., Any]:
    @stands_for(end)
    def ending(*args: Any, **kwargs: Any) -> Any:
        try:
            return end(*args, **kwargs)
        finally:
            guarded(replicas.current.record_arrived)
            guarded(current.forget_destroyed)

    return ending
