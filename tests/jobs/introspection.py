"""Prints what a program can find out about PyTorch and Python, none of which the hook may change."""

import inspect
import os
import sys
import warnings

import torch
import torch.distributed as dist
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

HAS_TORCHSCRIPT = hasattr(torch.jit, "script")


def shown(function):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        print(function.__name__, repr(function()), [each.category.__name__ for each in caught])


class Lookup(nn.Module):
    def forward(self, ids):
        return ids * 2


@shown
def fork_after_a_forward_pass():
    Lookup()(torch.ones(1))
    child = os.fork()
    return os.waitpid(child, 0)[1] if child else os._exit(0)


os.environ["GLOO_SOCKET_IFNAME"] = "lo"
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)


def new_step():
    torch.optim.SGD(nn.Linear(1, 1).parameters(), lr=1).step()


@shown
def closure_is_the_one_that_was_passed():
    class Returns(torch.optim.Optimizer):
        def step(self, closure):
            return closure

    optimizer = Returns(nn.Linear(1, 1).parameters(), {})
    return optimizer.step(new_step) is new_step, optimizer.step(closure=new_step) is new_step


@shown
def frames_of_nested_modules():
    class Nest(nn.Module):
        def forward(self, depth):
            return self(depth - 1) if depth else len(inspect.stack(0))

    return Nest()(0), Nest()(10)


@shown
def exit_is_the_builtin():
    return inspect.isbuiltin(sys.exit), sys.exit


@shown
def backward_in_torchscript():
    def gradient(value: torch.Tensor):
        torch.autograd.backward(value.square().sum())
        return value.grad

    return HAS_TORCHSCRIPT and torch.jit.script(gradient)(torch.ones(1, requires_grad=True))


@shown
def traced():
    new_step()
    lookup = Lookup()
    graph = HAS_TORCHSCRIPT and torch.jit.trace(lambda ids: lookup(ids) + 1, torch.ones(2, 2)).graph
    return graph and [node.kind() for node in graph.nodes()]


@shown
def symbolic_sizes():
    new_step()
    lookup = Lookup()
    graph = make_fx(lambda ids: lookup(ids) + 1, tracing_mode="symbolic")(torch.ones(2, 3))
    return len(graph.graph.nodes), len(graph.shape_env.guards)


def look_up_and_reduce(value):
    Lookup()(value)
    dist.all_reduce(value)


@shown
def operators_in_a_mode():
    seen = []

    class Mode(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            seen.append(str(operator))
            return operator(*args, **(kwargs or {}))

    new_step()
    with Mode():
        look_up_and_reduce(torch.ones(2, 2))
    return seen


@shown
def operators_in_a_profile():
    new_step()
    with torch.autograd.profiler.profile() as profile:
        look_up_and_reduce(torch.ones(2, 2))
    return sorted(event.name for event in profile.function_events if event.name.startswith("aten::"))


@shown
def transformed():
    new_step()
    return torch.vmap(Lookup())(torch.ones(2, 2)).tolist()


backend = dist.group.WORLD._get_backend(torch.device("cpu"))  # As in ranks.destroy_world.
dist.destroy_process_group()
del backend
