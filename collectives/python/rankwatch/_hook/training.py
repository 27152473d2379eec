"""Wraps forward passes, backward passes and optimizer updates, and tells `steps` about them.

In code that torch.compile is tracing, each wrapper only passes the call on, so it adds nothing to
the graph and does not break it.
"""

from __future__ import annotations

import sys
import threading
from types import FrameType
from typing import Any, Callable

import torch

from rankwatch import _labels
from rankwatch._hook import calls, groups, routes, steps
from rankwatch._hook.guard import compiling, guarded, in_backward, never_compiled, stands_for


class _Inside(threading.local):
    module = False


_inside = _Inside()


def install(sees_ddp: bool) -> None:
    _labels.listener = steps.current
    _labels.compiling = compiling
    _wrap_forward()
    _wrap_backward()
    _wrap_update(sees_ddp)


def _wrap_forward() -> None:
    # torch's global forward hooks would not show keyword inputs, and make torch.compile warn.
    call = torch.nn.Module.__call__

    @stands_for(call)
    def forward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if compiling() or _inside.module or groups.current.world is None:
            return call(self, *args, **kwargs)
        model = guarded(steps.current.before_forward, self, args, kwargs)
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
    return True


def _wrap_backward() -> None:
    # Tensor.backward looks this function up each time.
    run = torch.autograd.backward

    @stands_for(run)
    def backward(*args: Any, **kwargs: Any) -> Any:
        if compiling() or groups.current.world is None:
            return run(*args, **kwargs)
        outermost = guarded(_start_backward, sys._getframe(1))
        result = run(*args, **kwargs)
        if outermost:
            guarded(steps.current.after_backward)
        return result

    torch.autograd.backward = backward


def _wrap_update(sees_ddp: bool) -> None:
    def gated(closure: Callable[..., Any]) -> Callable[..., Any]:
        @stands_for(closure)
        def then_gate(*args: Any, **kwargs: Any) -> Any:
            loss = closure(*args, **kwargs)
            guarded(steps.current.before_update, sees_ddp)
            return loss

        return then_gate

    @never_compiled
    def before_step(optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """`args` starts with the optimizer. A closure holds the step's passes, so the gate follows it."""
        if compiling() or groups.current.world is None:
            return None
        if callable(kwargs.get("closure")):
            return args, {**kwargs, "closure": gated(kwargs["closure"])}
        if len(args) > 1 and callable(args[1]) and not isinstance(args[1], torch.nn.Module):
            return (args[0], gated(args[1]), *args[2:]), kwargs
        guarded(steps.current.before_update, sees_ddp)
        return None

    register = getattr(sys.modules["torch.optim.optimizer"], "register_optimizer_step_pre_hook", None)
    (register or _emulate_step_hook)(before_step)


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
