"""Wraps forward passes, backward passes and optimizer updates, and tells `steps` about them.

In code that torch.compile is tracing, each wrapper only passes the call on, so it adds nothing to
the graph and does not break it.
"""

from __future__ import annotations

import sys
import threading
import time
from types import FrameType, MethodType
from typing import Any, Callable

import torch

from rankwatch import _labels
from rankwatch._hook import (
    _native,
    calls,
    exits,
    gradient_repair,
    groups,
    loading,
    peek,
    recorder,
    rescue,
    stacks,
    steps,
)
from rankwatch._hook.guard import (
    after_method,
    backward_thread,
    capturing,
    compiling,
    guarded,
    in_backward,
    never_compiled,
    stands_for,
    tracing,
)
from rankwatch._hook.store import REPAIRS

PROGRESS_SECONDS = 0.1


class _Progress(threading.local):
    next_mark = 0.0


_progress = _Progress()


def install() -> None:
    _labels.listener = steps.current
    _labels.compiling = compiling
    _wrap_forward()
    _wrap_backward()
    _wrap_update()
    if REPAIRS:
        after_method(torch.nn.parallel.DistributedDataParallel, "_ddp_init_helper", gradient_repair.add_ddp)


def _start_forward(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> steps.Model | None:
    """A process that is in no group shows only that it is moving."""
    if loading.current.in_worker or tracing():
        return None
    loading.current.before_pass()
    now = time.monotonic()
    if now >= _progress.next_mark:
        _progress.next_mark = now + PROGRESS_SECONDS
        # Python warns of a fork in a process that has threads, so the hook's must not be the first.
        threaded = threading.active_count() > 1 or torch.cuda.is_initialized()
        if stacks.start() if threaded else recorder.open_session():
            recorder.record_mark(recorder.Mark.PROGRESS)
    if groups.current.world is None:
        return None
    if REPAIRS:
        guarded(gradient_repair.before_forward, module)
    if rescue.FOLDER and torch.is_grad_enabled() and not in_backward():
        guarded(rescue.current.before_forward, module)
    return steps.current.before_forward(module, args, kwargs)


def _wrap_forward() -> None:
    # torch's global forward hooks would not show keyword inputs, and make torch.compile warn.
    call, inside = torch.nn.Module.__call__, steps.inside
    # From PyTorch 2.1, `__call__` only chooses between two methods. To do that here takes its place on the stack, so
    # a recursive model goes as deep as without the hook.
    chooses = set(call.__code__.co_names) == {"_compiled_call_impl", "_call_impl"}

    @stands_for(call)
    def forward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if compiling():
            return call(self, *args, **kwargs)
        if not chooses:
            run = MethodType(call, self)
        else:
            run = self._call_impl if self._compiled_call_impl is None else self._compiled_call_impl
        if inside.module:
            return run(*args, **kwargs)
        model = guarded(_start_forward, self, args, kwargs)
        inside.module = True
        try:
            output = run(*args, **kwargs)
        finally:
            inside.module = False
        if model is not None:
            guarded(steps.current.after_forward, model, output)
        if REPAIRS:
            guarded(gradient_repair.after_forward, self, output)
        return output

    torch.nn.Module.__call__ = forward


def _start_backward(caller: FrameType) -> bool:
    calls.training.reentrant |= in_backward()
    if in_backward() or threading.get_ident() != calls.training.thread:
        return False
    calls.training.backward_site = _native.site_of(caller)
    calls.training.buckets = 0
    backward_thread.append(threading.get_ident())
    loading.current.before_pass()
    return True


def _end_backward(outermost: bool, error: BaseException | None) -> None:
    calls.training.end_buckets(error is not None and exits.from_backend(error))
    if outermost:
        backward_thread.clear()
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
            result = gradient_repair.backward(run, args, kwargs) if REPAIRS and outermost else run(*args, **kwargs)
        except BaseException as error:
            guarded(_end_backward, outermost, error)
            raise
        guarded(_end_backward, outermost, None)
        return result

    # TorchScript knows the function by its identity.
    if (builtins := sys.modules.get("torch.jit._builtins")) is not None:
        builtins._register_builtin(backward, builtins._find_builtin(run))
    torch.autograd.backward = backward


def _has_closure(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """`args` starts with the optimizer."""
    return callable(kwargs.get("closure")) or (
        len(args) > 1 and callable(args[1]) and not peek.is_a(args[1], torch.nn.Module)
    )


def _wrap_update() -> None:
    @never_compiled
    def before_step(optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if compiling() or groups.current.world is None:
            return
        has_closure = _has_closure(args, kwargs)
        if rescue.FOLDER:
            guarded(rescue.current.before_step, optimizer, has_closure)
        if has_closure:
            guarded(steps.current.before_closure, optimizer)
        else:
            guarded(steps.current.before_update, optimizer)

    @never_compiled
    def after_step(optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if compiling() or groups.current.world is None:
            return
        if rescue.FOLDER:
            guarded(rescue.current.updates.leave, optimizer)
        if _has_closure(args, kwargs):
            guarded(steps.current.before_update, optimizer, True)
        guarded(_after_update)

    optimizers = sys.modules["torch.optim.optimizer"]
    if hasattr(optimizers, "register_optimizer_step_pre_hook"):
        optimizers.register_optimizer_step_pre_hook(before_step)
        optimizers.register_optimizer_step_post_hook(after_step)
    else:
        _emulate_step_hooks(before_step, after_step)


def _after_update() -> None:
    if not in_backward() and not capturing():
        _native.check_copies()
        loading.current.after_update()


def _emulate_step_hooks(before: Callable[..., None], after: Callable[..., None]) -> None:
    """PyTorch 1.13 has no such hooks, but does wrap the `step` of each class of optimizer once."""
    prepare = torch.optim.Optimizer._hook_for_profile

    @stands_for(prepare)
    def preparing(optimizer: Any) -> None:
        step = type(optimizer).step
        if not getattr(step, "hooked", False):

            @stands_for(step)
            def hooked(*args: Any, **kwargs: Any) -> Any:
                before(args[0], args, kwargs)
                result = step(*args, **kwargs)
                after(args[0], args, kwargs)
                return result

            type(optimizer).step = hooked
        prepare(optimizer)

    torch.optim.Optimizer._hook_for_profile = preparing
