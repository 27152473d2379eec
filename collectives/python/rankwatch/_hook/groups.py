"""Follows the making and ending of process groups. A communicator is a group and one of its backends."""

from __future__ import annotations

import inspect
import os
import sys
from dataclasses import dataclass, field
from typing import Any, Callable

import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from rankwatch._hook import recorder, routes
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

    def leave(self) -> None:
        for communicator in self.by_device.values():
            communicator.leave()


@dataclass
class World:
    id: int
    rank: int
    size: int


class Groups:
    def __init__(self) -> None:
        self.world: World | None = None
        self.worlds_made = 0
        # By the id of the ProcessGroup, which torch keeps alive until it is destroyed.
        self.groups: dict[int, Group] = {}

    def communicator(self, process_group: Any, device: str, gpu: int | None = None) -> Communicator | None:
        group = self.groups.get(id(process_group)) or self._adopt(process_group)
        found = group and (group.by_device.get(device) or group.by_device.get(""))
        if not found or not found.member:
            return None
        if gpu is not None and found.gpu is None:
            found.gpu = gpu
            recorder.record_device(found.member, gpu)
        return found

    def start_world(self, store: Any, rank: int, size: int, backend: str) -> Group | None:
        self.forget_destroyed()
        self.world = None
        if any(name in backend for name in PRETEND_BACKENDS) or not recorder.open_session():
            return None
        if store is None or rank < 0:
            not_watched(f"the {backend} backend, which has no store to tell its jobs apart by")
            return None
        # Group names start again in each world, and a launcher's store outlasts a restart. The
        # first rank to come here chooses the id for all.
        self.worlds_made += 1
        name = f"rankwatch/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}/{self.worlds_made}"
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
                member = recorder.join(recorder.identify(self.world.id, name, members, each), rank, len(members))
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
    return str(c10d.BackendConfig(backend) if hasattr(c10d, "BackendConfig") else backend).lower()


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
        try:
            made = make(*args, **kwargs)
        except BaseException:
            if group is not None:
                group.leave()
            raise
        if group is not None:
            current.groups[id(made[0] if isinstance(made, tuple) else made)] = group
        return made

    replace("_new_process_group_helper", making)
    for name in ("destroy_process_group", "_abort_process_group"):
        if hasattr(c10d, name):
            replace(name, _ending(getattr(c10d, name)))


def _ending(end: Callable[..., Any]) -> Callable[..., Any]:
    @stands_for(end)
    def ending(*args: Any, **kwargs: Any) -> Any:
        try:
            return end(*args, **kwargs)
        finally:
            guarded(current.forget_destroyed)

    return ending
