"""Watches an unchanged PyTorch job: its process groups, collectives, forward passes and updates."""

from __future__ import annotations

import functools
import os
import sysconfig

import torch

OLDEST = (1, 13)


@functools.lru_cache(maxsize=None)
def install() -> None:
    """Call right after torch is imported, or as soon as may be. Only the first call does anything."""
    if not torch.distributed.is_available():
        return
    if tuple(int(part) for part in torch.__version__.split(".")[:2]) < OLDEST:
        raise RuntimeError(f"PyTorch {torch.__version__} is older than 1.13")
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        raise RuntimeError("a free-threaded Python cannot load the hook's extension")

    from rankwatch._hook import (
        _native,
        dispatcher,
        exits,
        gate,
        guard,
        lifecycle,
        links,
        loading,
        recorder,
        replicas,
        sites,
        training,
    )

    if not guard.hidden_from_compiler():
        raise RuntimeError(f"the hook cannot keep out of torch.compile in PyTorch {torch.__version__}")
    _native.link(links)
    os.register_at_fork(after_in_child=_native.forget)
    lifecycle.install(on_first_group=dispatcher.install)
    training.install()
    replicas.install()
    gate.install()
    loading.install()
    exits.install()
    sites.install()
    # A rank may fail or hang before it has joined anything.
    if "RANK" in os.environ and recorder.open_session():
        recorder.record_mark(recorder.Mark.PROGRESS)
