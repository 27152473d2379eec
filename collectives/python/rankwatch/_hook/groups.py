"""The process groups that the process is in. A communicator is a group and one of its backends."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, Callable

import torch
from torch.distributed import distributed_c10d as c10d

from rankwatch._backend_names import plain_names
from rankwatch._hook import _native, gloo, nccl, recorder, stacks
from rankwatch._hook.guard import guarded, not_watched
from rankwatch._hook.store import begin_world

# These stand in for communication in tests and in tracing.
PRETEND_BACKENDS = ("fake", "threaded")


@dataclass(eq=False)
class Communicator:
    member: int  # Zero once it is no longer watched.
    identity: int
    backend: str
    rank: int
    size: int
    is_world: bool
    gpu: int | None = None
    on_first_call: Callable[[], None] | None = None
    tagged: dict[tuple[int, int, int], int] = field(default_factory=dict)  # Sends and receives made, by channel.
    key_turns: dict[str, int] = field(default_factory=dict)  # How often a loop has come to each key.
    awaited: int = 0  # The last call that the training loop has waited for since its last gate.
    gated: int = 0  # The last before that.
    loops: Any = None  # Its key_repair.Loops, under --repair.

    def __post_init__(self) -> None:
        self.nccl = nccl.Connections() if self.backend == "nccl" else None
        self.on_gloo = self.backend == "gloo"

    def last_awaited(self) -> int:
        return max(self.awaited, self.gated)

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

    def begin_meeting(self, operation: int) -> None:
        """Gloo waits for every member to connect now. NCCL may, and then the wrapper makes the wait certain."""
        on_gloo = operation == recorder.Operation.CONNECT
        first = min(self.by_device.values(), key=lambda communicator: (communicator.backend == "gloo") != on_gloo)
        wait = recorder.Wait(first.member, operation, site=_native.site_of(sys._getframe()))
        recorder.begin_wait(wait, certain=on_gloo and first.backend == "gloo")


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
        group = self.find(process_group)
        found = group and group.serving(device)
        if not found or not found.member:
            return None
        if gpu is not None and found.gpu is None:
            found.gpu = gpu
            uuid = getattr(torch.cuda.get_device_properties(gpu), "uuid", None)
            recorder.record_device(found.member, gpu, recorder.identify(str(uuid)) if uuid else 0, bool(found.nccl))
        return found

    def find(self, process_group: Any) -> Group | None:
        return self.groups.get(id(process_group)) or self._adopt(process_group)

    def communicators(self) -> list[Communicator]:
        return [each for group in list(self.groups.values()) for each in group.by_device.values()]

    def add(self, process_group: Any, group: Group) -> None:
        if id(process_group) in self.groups:
            self.groups[id(process_group)].leave()
        self.groups[id(process_group)] = group
        guarded(gloo.note_group, process_group, [device for device, each in group.by_device.items() if each.on_gloo])

    def check_device(self, process_group: Any, device: str, caller: FrameType | None) -> None:
        group = self.groups.get(id(process_group))
        found = group and group.serving(device)
        if group is not None and device == "cpu" and (not found or found.backend == "nccl"):
            recorder.record_note(recorder.NoteKind.WRONG_DEVICE, device, site=_native.site_of(caller))

    def start_rendezvous(self, given: dict[str, Any]) -> None:
        """The ranks may wait for each other at the store, before they have a world to name."""
        rank, size = (
            given[name] if given.get(name, -1) not in (-1, None) else os.environ.get(name.upper(), "")
            for name in ("rank", "world_size")
        )
        if given.get("store") is None and str(rank).isdigit() and str(size).isdigit():
            self.rendezvous = recorder.join(0, int(rank), int(size)) if stacks.start() else 0
            site = _native.site_of(sys._getframe())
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
        # Group names start again in each world. A restart may get the same id, since torchrun's count of restarts
        # differs between nodes, but is analysed apart.
        self.worlds_made += 1
        chosen = begin_world(store, f"rankwatch/{self.worlds_made}/{calls_made}", size)
        self.world = World(recorder.identify(chosen), rank, size)
        return self._join("world", list(range(size)), backend)

    def start_group(self, name: str, members: list[int], backend: str) -> Group | None:
        world = self.world
        if world is None:
            return None
        site = _native.site_of(sys._getframe())

        def declare(connecting: bool) -> None:
            recorder.record_group(recorder.identify(world.id, name), world.rank, world.size, members, site, connecting)

        # Gloo connects now. NCCL may wait for the first call, and until then a wrong list is harmless.
        declare(world.rank in members and "gloo" in backend)
        group = self._join(name, members, backend) if world.rank in members else None
        for communicator in group.by_device.values() if group and "gloo" not in backend else ():
            communicator.on_first_call = lambda: declare(True)
        return group

    def forget_destroyed(self) -> None:
        alive = {id(process_group) for process_group in registry("pg_map")}
        for key in self.groups.keys() - alive:
            self.groups.pop(key).leave()

    def _join(self, name: str, members: list[int], backend: str) -> Group:
        assert self.world is not None
        rank, joined, by_device = members.index(self.world.rank), {}, {}
        for device, _, each in (part.rpartition(":") for part in backend.split(",")):
            if each not in joined:
                identity = recorder.identify(self.world.id, name, members, each)
                member = recorder.join(identity, rank, len(members), () if name == "world" else members)
                joined[each] = Communicator(member, identity, each, rank, len(members), name == "world")
            by_device[device] = joined[each]
        return Group(by_device)

    def _adopt(self, process_group: Any) -> Group | None:
        """Joins a group that was made in another way, such as by split_group."""
        if self.world is None:
            return None
        ranks = registry("pg_group_ranks").get(process_group)
        if ranks is None:
            not_watched("calls on a process group that torch.distributed did not make")
            return None
        backend = backends(registry("pg_map")[process_group][0])
        group = self._join(registry("pg_names")[process_group], sorted(ranks, key=ranks.get), backend)
        self.add(process_group, group)
        return group


current = Groups()
os.register_at_fork(after_in_child=current.__init__)  # type: ignore[misc]


def registry(name: str) -> Any:
    return getattr(c10d._world, name) if hasattr(c10d, "_world") else getattr(c10d, f"_{name}")


def backends(backend: Any) -> str:
    """As in "cpu:gloo,cuda:nccl", or a name alone for every device."""
    return plain_names(c10d.BackendConfig(backend) if hasattr(c10d, "BackendConfig") else backend)
