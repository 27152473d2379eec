"""Follows the making and ending of process groups. A communicator is a group and one of its backends."""

from __future__ import annotations

import inspect
import os
import sys
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, Callable

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from rankwatch._backend_names import plain_names
from rankwatch._hook import exits, recorder, routes, stacks
from rankwatch._hook.guard import guarded, not_watched, stands_for

# These stand in for communication in tests and in tracing.
PRETEND_BACKENDS = ("fake", "threaded")


@dataclass(eq=False)
class Communicator:
    member: int  # Zero once it is no longer watched.
    backend: str
    rank: int
    size: int
    gpu: int | None = None
    on_first_call: Callable[[], None] | None = None
    tagged: dict[tuple[int, int, int], int] = field(default_factory=dict)  # Sends and receives made, by channel.

    def leave(self) -> None:
        recorder.leave(self.member)
        self.member = 0


@dataclass
class Group:
    by_device: dict[str, Communicator]  # "" stands for any device.

    def serving(self, device: str) -> Communicator | None:
        return self.by_device.get(device) or self.by_device.get("")

    def leave(self) -> None:
        for communicator in self.by_device.values():
            communicator.leave()

    def begin_connecting(self) -> None:
        """Gloo waits for every member now. NCCL may, or may leave it to the first call."""
        first = min(self.by_device.values(), key=lambda communicator: communicator.backend != "gloo")
        wait = recorder.Wait(first.member, recorder.Operation.CONNECT, site=routes.site_of(sys._getframe()))
        recorder.begin_wait(wait, certain=first.backend == "gloo")


@dataclass
class World:
    id: int
    rank: int
    size: int


class Groups:
    def __init__(self) -> None:
        self.world: World | None = None
        self.worlds_made = 0
        self.rendezvous = 0  # A member, while the process looks for its peers.
        # By the id of the ProcessGroup, which torch keeps alive until it is destroyed.
        self.groups: dict[int, Group] = {}

    def communicator(self, process_group: Any, device: str, gpu: int | None = None) -> Communicator | None:
        group = self.groups.get(id(process_group)) or self._adopt(process_group)
        found = group and group.serving(device)
        if not found or not found.member:
            return None
        if gpu is not None and found.gpu is None:
            found.gpu = gpu
            uuid = getattr(torch.cuda.get_device_properties(gpu), "uuid", None)
            recorder.record_device(found.member, gpu, recorder.identify(str(uuid)) if uuid else 0)
        return found

    def check_device(self, process_group: Any, device: str, caller: FrameType | None) -> None:
        group = self.groups.get(id(process_group))
        found = group and group.serving(device)
        if group is not None and device == "cpu" and (not found or found.backend == "nccl"):
            recorder.record_note(recorder.NoteKind.WRONG_DEVICE, device, routes.site_of(caller))

    def start_rendezvous(self, given: dict[str, Any]) -> None:
        """The ranks may wait for each other at the store, before they have a world to name."""
        rank, size = (
            given[name] if given.get(name, -1) not in (-1, None) else os.environ.get(name.upper(), "")
            for name in ("rank", "world_size")
        )
        if given.get("store") is None and str(rank).isdigit() and str(size).isdigit():
            self.rendezvous = recorder.join(0, int(rank), int(size)) if stacks.start() else 0
            site = routes.site_of(sys._getframe())
            recorder.begin_wait(recorder.Wait(self.rendezvous, recorder.Operation.CONNECT, site=site))

    def end_rendezvous(self, failed: bool) -> None:
        if self.rendezvous:
            recorder.end_wait(failed)
            recorder.leave(self.rendezvous)
            self.rendezvous = 0

    def start_world(self, store: Any, rank: int, size: int, backend: str, calls_made: int = 0) -> Group | None:
        """Ranks that are first watched after different numbers of calls are in different worlds, and not compared."""
        self.forget_destroyed()
        self.world = None
        if any(name in backend for name in PRETEND_BACKENDS) or not stacks.start():
            return None
        if store is None or rank < 0:
            not_watched(f"the {backend} backend, which has no store to tell its jobs apart by")
            return None
        # Group names start again in each world. The first rank to come here chooses the id for all. A restart may
        # get the same id, since torchrun's count of restarts differs between nodes, but is analysed apart.
        self.worlds_made += 1
        name = f"rankwatch/{self.worlds_made}/{calls_made}"
        self.world = World(recorder.identify(bytes(store.compare_set(name, "", os.urandom(8).hex()))), rank, size)
        return self._join("world", list(range(size)), backend)

    def start_group(self, name: str, members: list[int], backend: str) -> Group | None:
        world = self.world
        if world is None:
            return None
        site = routes.site_of(sys._getframe())

        def declare(connecting: bool) -> None:
            recorder.record_group(recorder.identify(world.id, name), world.rank, world.size, members, site, connecting)

        # Gloo connects now. NCCL may wait for the first call, and until then a wrong list is harmless.
        declare(world.rank in members and "gloo" in backend)
        group = self._join(name, members, backend) if world.rank in members else None
        for communicator in group.by_device.values() if group and "gloo" not in backend else ():
            communicator.on_first_call = lambda: declare(True)
        return group

    def forget_destroyed(self) -> None:
        alive = {id(process_group) for process_group in _registry("pg_map")}
        for key in self.groups.keys() - alive:
            self.groups.pop(key).leave()

    def _join(self, name: str, members: list[int], backend: str) -> Group:
        assert self.world is not None
        rank, joined, by_device = members.index(self.world.rank), {}, {}
        for device, _, each in (part.rpartition(":") for part in backend.split(",")):
            if each not in joined:
                identity = recorder.identify(self.world.id, name, members, each)
                member = recorder.join(identity, rank, len(members), () if name == "world" else members)
                joined[each] = Communicator(member, each, rank, len(members))
            by_device[device] = joined[each]
        return Group(by_device)

    def _adopt(self, process_group: Any) -> Group | None:
        """Joins a group that was made in another way, such as by split_group."""
        if self.world is None:
            return None
        ranks = _registry("pg_group_ranks").get(process_group)
        if ranks is None:
            not_watched("calls on a process group that torch.distributed did not make")
            return None
        backend = _backends(_registry("pg_map")[process_group][0])
        group = self._join(_registry("pg_names")[process_group], sorted(ranks, key=ranks.get), backend)
        self.groups[id(process_group)] = group
        return group


current = Groups()
os.register_at_fork(after_in_child=current.__init__)  # type: ignore[misc]


def _registry(name: str) -> Any:
    return getattr(c10d._world, name) if hasattr(c10d, "_world") else getattr(c10d, f"_{name}")


def _backends(backend: Any) -> str:
    """As in "cpu:gloo,cuda:nccl", or a name alone for every device."""
    return plain_names(c10d.BackendConfig(backend) if hasattr(c10d, "BackendConfig") else backend)


def replace(name: str, wrapper: Callable[..., Any]) -> None:
    """Puts `wrapper` wherever users and torch find that function of torch.distributed."""
    for module in (c10d, dist):
        if hasattr(module, name):
            setattr(module, name, wrapper)


def install(on_first_group: Callable[[], None]) -> None:
    make = c10d._new_process_group_helper
    signature = inspect.signature(make)
    unstarted = [on_first_group]

    def start(args: Any, kwargs: Any) -> Group | None:
        given = signature.bind(*args, **kwargs).arguments
        size, rank, members, backend, store = list(given.values())[:5]
        if dist.is_initialized():
            # Up to PyTorch 2.0, the name is still to be taken from a count of the groups.
            name = given.get("group_name") or _registry("group_count")
            return current.start_group(str(name), list(members), _backends(backend))
        world = current.start_world(store, rank, size, _backends(backend))
        if world is not None and unstarted:
            unstarted.pop()()
        return world

    # Every new group comes through here, before it connects: a wrong one may never return.
    @stands_for(make)
    def making(*args: Any, **kwargs: Any) -> Any:
        group = guarded(start, args, kwargs)
        guarded(current.end_rendezvous, False)
        if group is not None:
            guarded(group.begin_connecting)
        try:
            made = make(*args, **kwargs)
        except BaseException as error:
            if group is not None:
                guarded(recorder.end_wait, guarded(exits.from_backend, error) or False)
                group.leave()
            raise
        if group is not None:
            guarded(recorder.end_wait, False)
            current.groups[id(made[0] if isinstance(made, tuple) else made)] = group
        return made

    def adopt_world() -> None:
        default = c10d._get_default_group()
        backend, store = _registry("pg_map")[default]
        calls_made = default._get_sequence_number_for_group()
        world = current.start_world(store, default.rank(), default.size(), _backends(backend), calls_made)
        if world is not None:
            current.groups[id(default)] = world
            unstarted.pop()()

    if dist.is_initialized():
        guarded(adopt_world)
    replace("_new_process_group_helper", making)
    replace("init_process_group", _meeting(c10d.init_process_group))
    for name in ("destroy_process_group", "_abort_process_group"):
        if hasattr(c10d, name):
            replace(name, _ending(getattr(c10d, name)))
    for name in ("shrink_group", "_abort_process_group"):
        if hasattr(c10d, name):
            replace(name, _regrouping(getattr(c10d, name)))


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


def _ending(end: Callable[..., Any]) -> Callable[..., Any]:
    @stands_for(end)
    def ending(*args: Any, **kwargs: Any) -> Any:
        try:
            return end(*args, **kwargs)
        finally:
            guarded(current.forget_destroyed)

    return ending
