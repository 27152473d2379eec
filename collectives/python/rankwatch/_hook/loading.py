"""Tells data loading apart from the rest of a step, and makes data loader workers answer for their stacks."""

from __future__ import annotations

from typing import Any

import torch

from rankwatch._hook import recorder, stacks
from rankwatch._hook.guard import compiling, guarded, stands_for


class Loading:
    def __init__(self) -> None:
        self.has_loader = False
        self.between_steps = False
        self.in_worker = False
        self.unsharded = False  # The last batch came from a loader that draws from a whole data set.

    def after_update(self) -> None:
        """In a loop with no DataLoader, batches come between an update and the next pass."""
        if not self.has_loader:
            self.between_steps = True
            recorder.set_loading(1)

    def before_pass(self) -> None:
        if self.between_steps:
            self.between_steps = False
            recorder.set_loading(0)


current = Loading()


def _is_unsharded(sampler: Any) -> bool:
    data = torch.utils.data
    inner = vars(sampler).get("sampler") if type(sampler) is data.BatchSampler else sampler
    return type(inner) in (data.SequentialSampler, data.RandomSampler)


def install() -> None:
    iterator, workers = torch.utils.data.dataloader._BaseDataLoaderIter, torch.utils.data._utils.worker
    fetch, work = iterator.__next__, workers._worker_loop

    @stands_for(fetch)
    def fetching(self: Any) -> Any:
        if compiling():
            return fetch(self)
        current.has_loader = True
        current.unsharded = _is_unsharded(vars(self).get("_index_sampler"))
        recorder.set_loading(1)
        try:
            return fetch(self)
        finally:
            recorder.set_loading(0)

    @stands_for(work)
    def working(*args: Any, **kwargs: Any) -> Any:
        current.in_worker = True
        guarded(stacks.start)
        return work(*args, **kwargs)

    iterator.__next__, workers._worker_loop = fetching, working
