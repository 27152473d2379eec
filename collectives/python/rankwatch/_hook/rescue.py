"""Under --rescue, a thread that saves the weights of the last good step before the rank is ended."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import time
from pathlib import Path
from typing import Any, Iterator

import torch

from rankwatch._hook import gate, groups, recorder, stacks, store
from rankwatch._hook.guard import capturing, in_backward, shielded
from rankwatch._hook.recorder import NoteKind
from rankwatch._hook.rescue_contents import Contents, Unsavable, parameters_of, shards_state
from rankwatch._hook.rescue_updates import Updates

FOLDER = os.environ.get("RANKWATCH_SAVE_TO", "")
# How long a verdict or a closure gets to come to rest, and how long an update that is under way or queued.
SETTLE_SECONDS, UPDATE_SECONDS = 1.0, 5.0
# How long a rank waits to see whether a lower one with the same weights will save them.
CLAIM_SECONDS = 2.5
MAX_TRIES = 5


class Rescuer:
    def __init__(self) -> None:
        self.updates = Updates()
        self.offered = False
        self.claim: Path | None = None  # Empty until this rank has done what it could.
        self.streams: dict[Any, Any] = {}  # For the copies to the host, since the job's own may be stuck.

    def before_forward(self, module: Any) -> None:
        self.updates.before_forward(module)
        if not self.offered and self.updates.models and recorder.open_session():
            self.offered = True
            recorder.offer_rescue(int(os.environ["RANKWATCH_SAVE_WITHIN_NS"]))
            stacks.start_thread(self._serve)

    def before_step(self, optimizer: Any, has_closure: bool) -> None:
        if in_backward() or capturing():
            self.updates.unseen = True
            return
        for device in gate.devices_of(optimizer):
            if device.type == "cuda" and device not in self.streams:
                self.streams[device] = torch.cuda.Stream(device)
        self.updates.enter(optimizer, has_closure)

    def before_exit(self, failed: bool, by_peer: bool) -> None:
        """A rank that fails by itself leaves the saving to its peers, unless it may hold what they do not."""
        if self.offered:
            models, optimizers = self.updates.models.values(), self.updates.optimizers
            alone = not all(model.holders for model in models) or any(map(shards_state, optimizers))
            recorder.finish_rescue(by_peer or (failed and alone))

    def _serve(self) -> None:
        recorder.await_rescue()
        recorder.begin_rescue()
        try:
            shielded(self._save)
        except Exception as error:
            reason = str(error) if isinstance(error, (Unsavable, OSError)) else repr(error)
            recorder.record_note(NoteKind.NOT_RESCUED, reason.partition("\n")[0])
        finally:
            if self.claim is not None:
                with contextlib.suppress(OSError):
                    self.claim.write_text("done")
            recorder.end_rescue()

    def _save(self) -> None:
        assert groups.current.world is not None
        updates, world = self.updates, groups.current.world
        for stream in self.streams.values():
            torch.cuda.set_stream(stream)
        for _ in range(MAX_TRIES):
            with self._at_rest():
                assert updates.applied is not None
                step, count = updates.applied.step, updates.count
                optimizers = {each: updates.state_of(each) for each in list(updates.optimizers)}
                contents = Contents(dict(updates.models), updates.buffers, optimizers)
                self._probe()
                if world.rank in contents.holders and not self._is_lowest(world, contents.holders):
                    return None
                with _unfinished(world.rank) as part:
                    _write(contents.on_host(step), part)
                    # A GPU that was only behind, or a closure that was only slow, may have gone on meanwhile.
                    if updates.count == count and updates.doubt() is None:
                        path = _free_path(world.rank, step)
                        part.rename(path)
                        return recorder.record_note(NoteKind.RESCUED, step, path)
        raise Unsavable("they kept changing")

    @contextlib.contextmanager
    def _at_rest(self) -> Iterator[None]:
        """Keeps the next update from starting, at a moment when the weights are good."""
        updates = self.updates
        moved, applied = time.monotonic(), updates.applied
        for _ in store.polls():
            with updates.lock:
                updates.catch_up()
                if updates.applied is not applied:
                    moved, applied = time.monotonic(), updates.applied
                doubt, waited = updates.doubt(), time.monotonic() - moved
                begun = any(each.past_gate for each in list(updates.open.values()))
                # The GPU will make an update that is verified, unless it is stuck before it.
                behind = bool(updates.queued) and updates.queued[0].verified()
                patience = UPDATE_SECONDS if behind or (begun and doubt is not None) else SETTLE_SECONDS
                if doubt is None and (waited > patience or not (begun or behind)):
                    yield
                    return
                if waited > patience:
                    raise Unsavable(doubt)

    def _probe(self) -> None:
        """A rank whose GPU has failed must not claim the saving."""
        for optimizer in list(self.updates.optimizers):
            for parameter in itertools.islice(parameters_of(optimizer), 1):
                getattr(parameter, "_local_tensor", parameter).detach().cpu()

    def _is_lowest(self, world: groups.World, holders: Any) -> bool:
        """Ranks claim the saving with files, which need no peer to be alive. On separate disks, each machine saves."""
        name = f"claim-{recorder.identify(world.id, holders):x}"
        self.claim = _own_file(f"{name}.{world.rank}")
        self.claim.touch()
        for waited in store.polls() if world.rank != holders[0] else ():
            claims = {int(path.name.split(".")[2]): path for path in Path(FOLDER).glob(f".{name}.*")}
            if (lowest := min(claims, default=world.rank)) < world.rank:
                if _is_kept(claims[lowest]):
                    return False
            elif waited > CLAIM_SECONDS:
                break
        return True


def _own_file(name: str) -> Path:
    """The agent removes files with this ending once their process has ended."""
    return Path(FOLDER, f".{name}.{os.getpid()}.{os.environ['RANKWATCH_AGENT']}")


def _is_kept(claim: Path) -> bool:
    """Waits until its rank is done, or has died first."""
    try:
        return any(claim.read_text() for _ in store.polls())
    except FileNotFoundError:
        return False


@contextlib.contextmanager
def _unfinished(rank: int) -> Iterator[Path]:
    part = _own_file(f"rank-{rank}")
    try:
        yield part
    finally:
        part.unlink(missing_ok=True)


def _write(saved: dict[str, Any], path: Path) -> None:
    with path.open("wb") as file:
        torch.save(saved, file)
        file.flush()
        os.fsync(file.fileno())


def _free_path(rank: int, step: int) -> Path:
    later = (f"rank-{rank}-step-{step}{f'-{number}' if number > 1 else ''}" for number in range(1, sys.maxsize))
    paths = (Path(FOLDER, f"{name}.pt") for name in itertools.chain([f"rank-{rank}"], later))
    return next(path for path in paths if not os.path.lexists(path))


current = Rescuer()
os.register_at_fork(after_in_child=current.__init__)  # type: ignore[misc]
