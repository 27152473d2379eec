"""Wraps forward passes, backward passes and optimizer updates, and tells `steps` about them.

In code that torch.compile is tracing, each wrapper only passes the call on, so it adds nothing to
the graph and does not break it.
"""

from __future__ import annotations

import sys
import threading
import time
from types import FrameType
from typing import Any, Callable

import torch

from rankwatch import _labels
from rankwatch._hook import calls, exits, groups, loading, recorder, routes, stacks, steps, values
from rankwatch._hook.guard import capturing, compiling, guarded, in_backward, never_compiled, stands_for

PROGRESS_SECONDS = 0.1


class _Inside(threading.local):
    module = False
    next_progress = 0.0


_inside = _Inside()


def install(sees_ddp: bool) -> None:
    _labels.listener = steps.current
    _labels.compiling = compiling
    _wrap_forward()
    _wrap_backward()
    _wrap_update(sees_ddp)


def _start_forward(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> steps.Model | None:
    """A process that is in no group shows only that it is moving."""
    if loading.current.in_worker:
        return None
    loading.current.before_pass()
    now = time.monotonic()
    if now >= _inside.next_progress:
        _inside.next_progress = now + PROGRESS_SECONDS
        if stacks.start():
            recorder.record_mark(recorder.Mark.PROGRESS)
    return None if groups.current.world is None else steps.current.before_forward(module, args, kwargs)


def _wrap_forward() -> None:
    # torch's global forward hooks would not show keyword inputs, and make torch.compile warn.
    call = torch.nn.Module.__call__

    @stands_for(call)
    def forward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if compiling() or _inside.module:
            return call(self, *args, **kwargs)
        model = guarded(_start_forward, self, args, kwargs)
        _inside.module = True
        try:
            output = call(self, *args, **kwargs)
        finally:
            _inside.module = False
        if model is not None:
            guarded(steps.current.after_forward, model, output)
        return output

    torch.nn.Module.__call__ = forward


def _start_backward(caller: FrameType) -> bool:
    if in_backward() or threading.get_ident() != calls.training.thread:
        return False
    calls.training.backward_site = routes.site_of(caller)
    calls.training.buckets = 0
    calls.training.in_backward = True
    loading.current.before_pass()
    return True


def _end_backward(outermost: bool, error: BaseException | None) -> None:
    training = calls.training
    if training.last_bucket is not None and threading.get_ident() == training.thread:
        training.last_bucket = None
        recorder.end_wait(error is not None and exits.from_backend(error))
    if outermost:
        training.in_backward = False
        if error is None:
            steps.current.after_backward()


def _wrap_backward() -> None:
    # Tensor.backward looks this function up each time.
    run = torch.autograd.backward

    @stands_for(run)
    def backward(*args: Any, **kwargs: Any) -> Any:
        if compiling() or groups.current.world is None:
            return run(*args, **kwargs)
        outermost = guarded(_start_backward, sys._getframe(1))
        try:
            result = run(*args, **kwargs)
        except BaseException as error:
            guarded(_end_backward, outermost, error)
            raise
        guarded(_end_backward, outermost, None)
        return result

    torch.autograd.backward = backward


def _wrap_update(sees_ddp: bool) -> None:
    def gated(optimizer: Any, closure: Callable[..., Any]) -> Callable[..., Any]:
        @stands_for(closure)
        def then_gate(*args: Any, **kwargs: Any) -> Any:
            loss = closure(*args, **kwargs)
            guarded(steps.current.before_update, optimizer, sees_ddp)
            return loss

        return then_gate

    @never_compiled
    def before_step(optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """`args` starts with the optimizer. A closure holds the step's passes, so the gate follows it."""
        if compiling() or groups.current.world is None:
            return None
        if callable(kwargs.get("closure")):
            return args, {**kwargs, "closure": gated(optimizer, kwargs["closure"])}
        if len(args) > 1 and callable(args[1]) and not isinstance(args[1], torch.nn.Module):
            return (args[0], gated(optimizer, args[1]), *args[2:]), kwargs
        guarded(steps.current.before_update, optimizer, sees_ddp)
        return None

    @never_compiled
    def after_step(*_: Any) -> None:
        if not compiling() and groups.current.world is not None:
            guarded(_after_update)

    optimizers = sys.modules["torch.optim.optimizer"]
    if hasattr(optimizers, "register_optimizer_step_pre_hook"):
        optimizers.register_optimizer_step_pre_hook(before_step)
        optimizers.register_optimizer_step_post_hook(after_step)
    else:
        _emulate_step_hook(before_step)


def _after_update() -> None:
    if not in_backward() and not capturing():
        values.copies.check()
        loading.current.after_update()


def _emulate_step_hook(hook: Callable[..., Any]) -> None:
    """PyTorch 1.13 has no such hook, but does wrap the `step` of each class of optimizer once."""
    prepare = torch.optim.Optimizer._hook_for_profile

    @stands_for(prepare)
    def preparing(optimizer: Any) -> None:
        step = type(optimizer).step
        if not getattr(step, "hooked", False):

            @stands_for(step)
            def hooked(*args: Any, **kwargs: Any) -> Any:
                args, kwargs = hook(args[0], args, kwargs) or (args, kwargs)
                return step(*args, **kwargs)

            type(optimizer).step = hooked
        prepare(optimizer)

    torch.optim.Optimizer._hook_for_profile = preparing
