"""Under --repair, sends zeros for the gradients that DDP waits for and a backward pass does not give.

A correct job may give them in a second backward pass, so zeros need evidence that none is to come.
"""

from __future__ import annotations

import collections
import os
import weakref
from typing import Any, Callable

import torch
from torch.nn.parallel.distributed import _find_tensors

from rankwatch._hook import calls, groups, modules, peek, recorder, reducers, steps, store
from rankwatch._hook.guard import capturing, guarded, never_compiled
from rankwatch._hook.recorder import NoteKind

MAX_LOOKS = 8  # At the graphs of one site.
PEER_SECONDS = 20.0
WHOLE = 1 << 32

Backward = Callable[..., Any]


class Model:
    """What is known of one DDP wrapper, which it does not keep alive."""

    def __init__(self, ddp: Any, parameters: list[Any], communicator: groups.Communicator) -> None:
        self.communicator = communicator
        self.name = recorder.next_call(communicator.member)  # The same on every rank, since wrapping makes calls.
        self.ddp: Any = weakref.ref(ddp)
        self.parameters = parameters  # In the reducer's order.
        self.ids = {id(each) for each in parameters}
        self.finds_unused = ddp.find_unused_parameters
        # Sites of backward(): those whose loss has reached the whole model, and those that are about something else.
        self.whole_sites: set[int] = set()
        self.other_sites: set[int] = set()
        self.looks: collections.Counter[int] = collections.Counter()
        self.most_outputs = 0

        # Since the last forward pass.
        self.outputs: list[Any] | None = None  # Their nodes in the graph, while DDP expects a backward pass.
        self.passes = 0
        self.constant_site: int | None = None
        self.poll: store.Keys | None = None  # Where the ranks tell whether their losses are whole.
        self.zeroed: list[Any] = []

    def after_forward(self, output: Any) -> None:
        if self.ddp().require_forward_param_sync:
            tensors = [output] if type(output) is torch.Tensor else _find_tensors(output)
            self.outputs = [node for each in tensors if (node := each.grad_fn) is not None]
            self.most_outputs = max(self.most_outputs, len(self.outputs))

    def before_pass(self, losses: list[Any], site: int) -> list[Any]:
        """Returns the parameters that get zeros first, so that their buckets keep their place among other calls."""
        if self.constant_site is not None:
            self.other_sites.add(self.constant_site)
        self.passes += 1
        self.poll, self.constant_site = None, None
        if site not in self.whole_sites and self.looks[site] < MAX_LOOKS and self.ddp().require_forward_param_sync:
            self._look([each.grad_fn for each in losses], site)
        fewer = self.outputs and len(self.outputs) < self.most_outputs
        if not fewer or not self.whole_sites or self.finds_unused or self.zeroed:
            return []
        nodes = [each.grad_fn for each in losses]
        reached = reducers.reach([*nodes, *(self.outputs or ())])
        if not reached.certain or self.ids.isdisjoint(reducers.reach(nodes).parameters):
            return []
        return [each for each in self.parameters if id(each) not in reached.parameters]

    def _look(self, nodes: list[Any], site: int) -> None:
        self.looks[site] += 1
        reached = self.ids & reducers.reach(nodes).parameters
        whole = reached == self.ids or (self.finds_unused and bool(reached))
        if whole:
            self.whole_sites.add(site)
        self.poll = self._store_keys("whole")
        if self.poll:
            self.poll.add("", 1 + WHOLE * whole)

    def awaited(self) -> list[Any]:
        return [self.parameters[place] for place in reducers.awaited(self.ddp())]

    def pass_was_last(self, awaited: list[Any], site: int) -> bool:
        """For a pass that gave some of the gradients."""
        if site in self.whole_sites:
            return True
        # DDP takes no gradient twice, so a later pass can start only from an output that leads to none that it has.
        # But a job that has never been whole may have a pass of its own for parameters that its forward leaves out.
        if self.outputs and (self.whole_sites or steps.current.survey.empty):
            ids = {id(each) for each in awaited}
            reaches = [reducers.reach([node]) for node in self.outputs]
            unused = self.ids.difference(*(each.parameters for each in reaches))
            given = self.ids - ids - unused if len(awaited) < reducers.MOST_TOLD else set()
            if all(each.certain and (each.parameters & given or not each.parameters & ids) for each in reaches):
                return True
        return self.a_peer_is_whole()

    def a_peer_is_whole(self) -> bool:
        size = self.communicator.size
        for waited in store.polls() if self.poll else ():
            assert self.poll is not None
            whole, arrived = divmod(self.poll.count(""), WHOLE)
            if whole or arrived >= size or waited > PEER_SECONDS:
                return whole > 0
        return False

    def for_constant(self, losses: list[Any], site: int) -> list[Any]:
        """The parameters that get zeros if the loss depends on none. DDP then tells which others it waits for."""
        if self.outputs is None or site in self.other_sites:
            return []
        reached = reducers.reach(each.grad_fn for each in losses)
        if reached.parameters or not reached.certain or any(peek.is_a(each, torch.nn.Parameter) for each in losses):
            return []
        self.constant_site = site
        used = reducers.reach(self.outputs).parameters if self.finds_unused else self.ids
        return [each for each in self.parameters if id(each) in used]

    def count_constant(self) -> store.Keys | None:
        keys = self._store_keys("constant")
        if keys:
            keys.add("", 1)
        return keys

    def undo_if_all_constant(self, count: store.Keys, gradients: list[Any]) -> None:
        """Such a step is no fault, and zeros would make the optimizer move. The count is final once they have come."""
        device = self.parameters[0].device
        if device.type == "cuda":
            torch.cuda.current_stream(device).synchronize()
        if count.count("") < self.communicator.size:
            return
        for parameter, gradient in zip(self.parameters, gradients):
            parameter.grad = None if gradient is None else parameter.grad.copy_(gradient)
        self.zeroed = []
        if not self.finds_unused:
            self.ddp().reducer.prepare_for_backward([])

    def finish(self, site: int, alone: bool) -> None:
        """If it is the only model, the buckets that were sent were its own."""
        # The graph does not show this where a reentrant checkpoint hides parameters.
        if alone and self.outputs is not None and self.passes == 1 and not self.zeroed:
            self.whole_sites.add(site)
        if self.zeroed:
            ids = {id(each) for each in self.zeroed}
            owners = modules.walk(self.ddp())
            names = [at + name for at, owner in owners for name, each in modules.own_tensors(owner) if id(each) in ids]
            recorder.record_names(NoteKind.ZEROS_FOR_GRADIENTS, names, site)
            calls.training.note_if_reentrant(names)
        self.outputs, self.zeroed, self.constant_site = None, [], None

    def _store_keys(self, name: str) -> store.Keys | None:
        member = self.communicator.member
        return (
            store.Keys(self.communicator.identity, f"{recorder.next_call(member)}/{name}/{self.name}")
            if member
            else None
        )


_models: dict[int, Model] = {}  # By the id of the wrapper.
os.register_at_fork(after_in_child=_models.clear)


def add_ddp(ddp: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """The arguments are those of `_ddp_init_helper`."""
    given = {**dict(zip(("parameters", "expect_sparse_gradient"), args)), **kwargs}
    communicator = groups.current.communicator(ddp.process_group, ddp.device_type)
    if communicator is not None and given["parameters"] and not any(given["expect_sparse_gradient"]):
        _models[id(ddp)] = Model(ddp, list(given["parameters"]), communicator)
        weakref.finalize(ddp, _models.pop, id(ddp), None)


def before_forward(module: Any) -> None:
    if (model := _model_of(module)) is not None:
        model.outputs, model.passes, model.constant_site, model.zeroed = None, 0, None, []


def after_forward(module: Any, output: Any) -> None:
    if (model := _model_of(module)) is not None:
        model.after_forward(output)


def _model_of(module: Any) -> Model | None:
    return _models.get(id(modules.uncompiled(module)))


def _watched(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Any], list[tuple[Any, Model]]]:
    """The losses, and the models that the pass is to finish, each with its wrapper so that this lasts."""
    given = args[0] if args else kwargs["tensors"]
    losses = [given] if peek.is_a(given, torch.Tensor) else given
    plain = losses is not given or (
        type(given) in (list, tuple) and all(peek.is_a(each, torch.Tensor) for each in given)
    )
    if not plain or kwargs.get("inputs") is not None or capturing():
        return [], []
    return losses, [
        (ddp, each) for each in list(_models.values()) if (ddp := each.ddp()) is not None and not ddp.static_graph
    ]


@never_compiled
def _send_zeros(run: Backward, model: Model, parameters: list[Any] | None, then_the_rest: bool) -> None:
    """It is not guarded, since what fails here would have failed in the job's own pass."""
    while parameters and all(each.requires_grad for each in parameters):
        calls.training.end_buckets(failed=False)
        run(parameters, [torch.zeros_like(each) for each in parameters])
        model.zeroed += parameters
        sent = {id(each) for each in model.zeroed}
        parameters = [each for each in guarded(model.awaited) or () if id(each) not in sent] if then_the_rest else None


@never_compiled
def _mend_constant(run: Backward, model: Model, losses: list[Any], site: int) -> bool:
    """Returns whether it sent zeros."""
    parameters = guarded(model.for_constant, losses, site)
    if not parameters:
        return False
    may_be_correct = any(each.requires_grad for each in losses)
    if not may_be_correct or (not model.whole_sites and guarded(model.a_peer_is_whole)):
        _send_zeros(run, model, parameters, then_the_rest=True)
    elif site in model.whole_sites or (model.whole_sites and not model.finds_unused):
        # Peers that need no repair say nothing, so only the count after the call shows whether there are any.
        gradients = [None if each.grad is None else each.grad.clone() for each in model.parameters]
        if count := guarded(model.count_constant):
            _send_zeros(run, model, parameters, then_the_rest=True)
            guarded(model.undo_if_all_constant, count, gradients)
    return bool(model.zeroed)


@never_compiled
def backward(run: Backward, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Stands for the training loop's outermost call of `run`."""
    losses, watched = guarded(_watched, args, kwargs) or ([], [])
    models, site = [model for _, model in watched], calls.training.backward_site
    for model in models:
        _send_zeros(run, model, guarded(model.before_pass, losses, site), then_the_rest=False)

    # PyTorch would raise for a loss that has no graph at all.
    graphless = bool(models) and not any(each.requires_grad for each in losses)
    mended = [model for model in models if graphless and _mend_constant(run, model, losses, site)]
    result = None if mended else run(*args, **kwargs)
    sent = calls.training.buckets > 0
    for model in models:
        awaited = guarded(model.awaited)
        if awaited and not guarded(model.pass_was_last, awaited, site):
            continue
        _send_zeros(run, model, awaited, then_the_rest=True)
        if sent or awaited or _mend_constant(run, model, losses, site):
            guarded(model.finish, site, len(models) == 1)
    return result
