"""One rank's copy or shard of a model, and what it tells the agent before each update."""

from __future__ import annotations

import sys
import weakref
from array import array
from types import FrameType
from typing import Any

from torch.nn.parallel import DistributedDataParallel

from rankwatch._hook import _native, loading, modules, peek, recorder
from rankwatch._hook.groups import Communicator
from rankwatch._hook.input_digests import InputDigests
from rankwatch._hook.parallelism import Sharing, added_since
from rankwatch._hook.parts import Part
from rankwatch._hook.recorder import PartKind
from rankwatch._hook.weight_digests import Slices

SETTINGS = ("lr", "weight_decay", "momentum", "betas", "eps")
MAX_PARAMETER_GROUPS = 4


class Replica:
    """It keeps neither the model nor its group alive."""

    def __init__(self, root: Any, sharing: Sharing, communicator: Communicator, salt: int) -> None:
        self.root = weakref.ref(root)
        self.communicator = communicator
        self.parameters = sharing.parameters
        self.copies = sharing.copies
        self.inputs = InputDigests(salt) if sharing.data_parallel else None
        self.is_ddp = peek.is_a(root, DistributedDataParallel)
        self.module_ids = {id(each) for _, each in modules.walk(root)}
        self.id = 0  # These two are set at the first update.
        self.slices: Slices | None = None

        self.sequence = self.previous_sequence = self.repeat = 0  # As in proto/events.proto.
        self.digests_made = 0
        self.in_an_optimizer = False
        self.passes_at_digest = -1
        self.has_hook = self.has_own_hook = False  # For DDP's communication.
        self.bypass_site = 0

        # Since the last digests.
        self.called = self.bypassed = False
        self.buckets: int | None = None  # That DDP has sent. None until there has been a backward pass.
        self.load_site: int | None = None
        self.input_parts: list[Part] = []

    def note_inner_call(self) -> None:
        """The training loop calls one of the wrapped modules itself."""
        if self.called or not self.is_ddp:
            return
        self.bypassed = True
        if not self.bypass_site:
            self.bypass_site = _native.site_of(self._first_frame_outside())

    def _first_frame_outside(self) -> FrameType | None:
        frame: FrameType | None = sys._getframe()
        outside = frame
        while frame is not None:
            if id(peek.variables(frame, ["self"]).get("self")) in self.module_ids:
                outside = frame.f_back
            frame = frame.f_back
        return outside

    def describe_update(self, optimizer: Any, passes: int, may_digest: bool) -> list[Part]:
        """Digests are made only at the first update after a pass. Between two, a sharded optimizer's ranks differ."""
        sequence = self.communicator.last_awaited()
        if sequence == self.sequence:
            self.repeat += 1
        else:
            self.previous_sequence, self.sequence, self.repeat = self.sequence, sequence, 0
        parts = [_settings(optimizer)] if self.copies else []
        if passes == self.passes_at_digest:
            return parts
        self.passes_at_digest = passes
        self.digests_made += 1
        if self.copies:
            self.slices = self.slices or self._cut()
            parts += self.slices.digest(self.digests_made, optimizer) if may_digest else []
            parts += self._events()
        parts += self.input_parts
        if self.input_parts and loading.current.unsharded:
            parts.append(Part(PartKind.UNSHARDED_LOADER))
        self.called = self.bypassed = False
        self.buckets, self.load_site, self.input_parts = None, None, []
        return parts

    def _cut(self) -> Slices:
        root = self.root()
        return Slices(
            [*self.parameters, *(added_since(root, self.parameters) if self.is_ddp and root is not None else ())]
        )

    def _events(self) -> list[Part]:
        unsynced = self.is_ddp and peek.attributes(self.root()).get("require_forward_param_sync") is False
        events = [
            (PartKind.PREVIOUS_UPDATE, True, self.previous_sequence),
            (PartKind.LOADED, self.load_site is not None, self.load_site or 0),
            (PartKind.BYPASSED, self.bypassed and not self.called, self.bypass_site),
            (PartKind.UNSYNCED, unsynced, 0),
            (PartKind.UNAVERAGED, self.is_ddp and self.called and self.buckets == 0 and not self.has_hook, 0),
            (PartKind.COMM_HOOK, self.has_own_hook, 0),
        ]
        return [Part(kind, (value,)) for kind, holds, value in events if holds]


def _settings(optimizer: Any) -> Part:
    names, numbers = [], []
    for group in optimizer.param_groups[:MAX_PARAMETER_GROUPS]:
        for name in SETTINGS:
            value = group.get(name)
            for number in value if type(value) in (tuple, list) else (value,):
                if peek.is_a(number, (float, int)):
                    names.append(name)
                    numbers.append(number)
    bits = memoryview(array("d", numbers).tobytes()).cast("Q")
    return Part(PartKind.SETTINGS, bits, 0, recorder.define_names(names))
