"""Watches an unchanged PyTorch job: its process groups, collectives, forward passes and updates."""

from __future__ import annotations

import functools
import os

import torch

from rankwatch._hook import dispatcher, exits, gate, legacy, lifecycle, loading, recorder, training

OLDEST = (1, 13)
OLDEST_WITH_DISPATCHER = (2, 4)


@functools.lru_cache(maxsize=None)
def install() -> None:
    """Call right after torch is imported, or as soon as may be. Only the first call does anything."""
    version = tuple(int(part) for part in torch.__version__.split(".")[:2])
    if not torch.distributed.is_available():
        return
    if version < OLDEST:
        raise RuntimeError(f"PyTorch {torch.__version__} is older than 1.13")
    if version < OLDEST_WITH_DISPATCHER:
        legacy.install()
        lifecycle.install(on_first_group=legacy.announce_limits)
    else:
        lifecycle.install(on_first_group=dispatcher.install)
    training.install(sees_ddp=version >= OLDEST_WITH_DISPATCHER)
    gate.install()
    loading.install()
    exits.install()
    # A rank may fail before it has joined anything.
    if "RANK" in os.environ:
        recorder.open_session()
