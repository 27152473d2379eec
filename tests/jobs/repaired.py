"""Jobs for --repair. Each faulty one is run beside its twin with the zeros written by hand, and must equal it."""

import contextlib
import gc
import os
import random
import time
from pathlib import Path

import ranks
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

import rankwatch

FORMS = {
    "cls": ((), torch.float32),
    "bbox": ((4,), torch.float64),
    "mask": ((2, 3), torch.float32),
    "count": ((), torch.int64),
    "iou": ((1,), torch.float32),
    "total": ((), torch.float32),
}
# These are mended only once a whole step has been seen.
LATER = ("call_in_backward", "checkpointed")


def each_key(logged):
    for value in logged.values():
        dist.all_reduce(value)
    return logged


def mean(value):
    value = value.double()
    dist.all_reduce(value)
    return value / dist.get_world_size()


def through_helper(logged):
    return {name: mean(logged[name]) for name in sorted(logged)}


def to_last_rank(logged):
    root = dist.get_world_size() - 1
    for _name, value in logged.items():
        dist.reduce(value, root)
    return logged if dist.get_rank() == root else {}


def asynchronously(logged):
    works = [dist.all_reduce(value, async_op=True) for name, value in logged.items()]
    for work in works:
        work.wait()
    return logged


def explicit(logged):
    names, values = list(logged), list(logged.values())
    for place in range(len(names)):
        rankwatch.key(names[place], names)
        dist.all_reduce(values[place])
    return logged


def stacked(logged):
    names, values = [], []
    for name in sorted(logged):
        names.append(name)
        values.append(logged[name].sum().float())
    values = torch.stack(values)
    dist.all_reduce(values)
    return dict(zip(names, values))


def log_and_train(rank, reduce, by_hand):
    draw = random.Random(f"{os.environ.get('SEED')} {reduce.__name__}")
    torch.manual_seed(rank)
    model = DistributedDataParallel(nn.Linear(4, 2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    history = []
    for step in range(6):
        held = [set(draw.sample(list(FORMS), draw.randint(1, len(FORMS)))) for _ in range(dist.get_world_size())]
        # Until some list has had two keys together, they may be two names for one value.
        if step == 0:
            draw.choice(held).update(FORMS)
        loss = model(torch.randn(3, 4)).square().mean()
        values = {name: (100 * loss.detach() * torch.rand(shape)).to(kind) for name, (shape, kind) in FORMS.items()}
        wanted = set().union(*held) if by_hand else held[rank]
        logged = {name: value * (name in held[rank]) for name, value in values.items() if name in wanted}
        history.append({name: value.tolist() for name, value in reduce(logged).items() if name in held[rank]})
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return history, [each.tolist() for each in model.parameters()]


def random_keys(rank):
    for reduce in (each_key, through_helper, to_last_rank, asynchronously, explicit, stacked):
        assert log_and_train(rank, reduce, by_hand=False) == log_and_train(rank, reduce, by_hand=True), reduce


class Shared(torch.autograd.Function):
    """Makes a call in the backward pass, as SyncBatchNorm does."""

    @staticmethod
    def forward(context, value):
        return value.clone()

    @staticmethod
    def backward(context, gradient):
        dist.all_reduce(gradient := gradient.clone())
        return gradient


class Detector(nn.Module):
    def __init__(self, form):
        super().__init__()
        self.form = form
        self.trunk = nn.Identity() if form == "separate" else nn.Linear(4, 4)
        self.cls = nn.Linear(4, 2)
        self.box = nn.Sequential(*(nn.Linear(4, 4) for _ in range(60 if form in ("deep", "constant") else 1)))

    def forward(self, images, boxes):
        if self.form == "checkpointed":
            features = checkpoint(self.trunk, images.requires_grad_(), use_reentrant=True)
        else:
            features = self.trunk(images)
        features = Shared.apply(features) if self.form == "call_in_backward" else features
        losses = {"cls": self.cls(features).square().mean()}
        if len(boxes) or self.form in ("computed", "separate"):
            losses["box"] = self.box(features).abs().mean()
        return losses


def train_heads(rank, form, by_hand):
    torch.manual_seed(rank)
    options = {"find_unused_parameters": form == "finds_unused", "bucket_cap_mb": 1e-5 if "call" in form else 25}
    model = DistributedDataParallel(Detector(form), **options)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    # Both ranks' batches are empty at step 4, unless such a step would be no fault.
    empty = {(1, 0), (0, 2), (1, 3), *(() if form in ("constant", "finds_unused") else [(0, 4), (1, 4)])}
    for step in range(6):
        optimizer.zero_grad(set_to_none=form != "computed")
        for last in [False, True] if form == "accumulated" else [True]:
            boxes = torch.rand(0 if last and (rank, step) in empty and (step or form not in LATER) else 2, 4)
            with contextlib.nullcontext() if last else model.no_sync():
                losses = model(torch.randn(2, 4), boxes)
                loss = sum(losses.values()) if len(boxes) else losses["cls"]
                if not len(boxes) and form in ("constant", "graphless", "finds_unused"):
                    loss = 0 * loss if by_hand else torch.zeros((), requires_grad=form != "graphless")
                if by_hand and not len(boxes) and form != "finds_unused":
                    loss = loss + rankwatch.zero_loss(model.module.box if form == "checkpointed" else model)
                loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
    return [each.tolist() for each in model.parameters()]


def unused_heads(rank):
    forms = "unused deep computed separate accumulated constant graphless finds_unused"
    for form in (*forms.split(), *LATER):
        gc.collect()  # DDP's wrappers are in cycles.
        assert train_heads(rank, form, by_hand=False) == train_heads(rank, form, by_hand=True), form


def late_peer(rank):
    """At step 1 the late rank lacks a key, and its peer has gone ahead. At step 2 the early rank lacks it."""
    for step, lacking in enumerate([None, 1, 0]):
        logged = {name: torch.ones(()) for name in ("cls", "box", "total") if (name, rank) != ("box", lacking)}
        if (rank, step) == (1, 1):
            ranks.wait_for("ahead")
        if (rank, step) == (1, 2):
            time.sleep(2)  # Longer than a rank with every key would wait.
        works = []
        for _name, value in logged.items():
            works.append(dist.all_reduce(value, async_op=True))
        if (rank, step) == (0, 1):
            Path("ahead").touch()
        for work in works:
            work.wait()
        assert {name: each.item() for name, each in logged.items()} == {
            name: 1 if name == "box" and step else 2 for name in logged
        }


def long_wait(rank):
    """Both ranks drop a key, so the early one waits, and polls more often than exchanges are kept."""
    from rankwatch._hook import store

    store.EXCHANGES_KEPT = 4
    for names in (("cls", "box"), ("cls",)):
        if rank == 1 and len(names) == 1:
            time.sleep(2)
        each_key({name: torch.ones(()) for name in names})


def without_agent(rank):
    for step in range(4):
        logged = {name: torch.ones(()) for name in ("cls", "box", "total") if (name, rank, step % 2) != ("box", 1, 1)}
        # Rank 0 is in the exchange when the agent dies.
        if (rank, step) == (1, 1):
            print("ready")
            ranks.wait_for("go")
        print(f"rank {rank} step {step}", [each.item() for each in each_key(logged).values()])


def other_order(rank):
    for names in ("abc", "ab" if rank else "cba"):
        each_key({name: torch.ones(()) for name in names})


def maximum(rank):
    for step in range(2):
        logged = {name: torch.ones(()) for name in ("cls", "box", "total") if (name, rank, step) != ("box", 1, 1)}
        for _name, value in logged.items():
            dist.all_reduce(value, dist.ReduceOp.MAX)


def unnamed_dictionary(rank):
    def losses(step):
        return {name: torch.ones(()) for name in ("cls", "box", "total") if (name, rank, step) != ("box", 1, 1)}

    for step in range(2):
        for _name, value in losses(step).items():
            dist.all_reduce(value)


def correct(rank):
    """Looks like the faults, and has none."""
    torch.manual_seed(rank)
    model = DistributedDataParallel(Detector("separate"))
    temperature = torch.zeros((), requires_grad=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    history = []
    for _ in range(4):
        logged = {"loss": torch.rand(()), **({"lr": torch.ones(())} if rank == 0 else {})}
        for name, value in logged.items():
            if name.startswith("loss"):
                dist.all_reduce(value)
        history += [logged, each_key({f"rank {rank}": torch.rand(())})]

        optimizer.zero_grad()
        losses = model(torch.randn(2, 4), torch.rand(2, 4))
        temperature.exp().backward()
        losses["cls"].backward()
        losses["box"].backward()
        optimizer.step()

    # Its forward pass leaves out a parameter, which has a backward pass of its own.
    agent = nn.Linear(4, 2)
    agent.alpha = nn.Parameter(torch.ones(()))
    wrapped, optimizer = DistributedDataParallel(agent), torch.optim.SGD(agent.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        wrapped(torch.randn(2, 4)).square().mean().backward()
        (agent.alpha * torch.rand(())).backward()
        optimizer.step()

    other = DistributedDataParallel(Detector("unused"))
    optimizer = torch.optim.SGD(other.parameters(), lr=0.1, momentum=0.9)
    for step in range(5):
        optimizer.zero_grad()
        loss = sum(other(torch.randn(2, 4), torch.rand(2, 4)).values())
        loss = torch.zeros((), requires_grad=True) if step in (0, 3) else loss
        loss.backward()
        optimizer.step()
    weights = [each.tolist() for each in (*model.parameters(), *agent.parameters(), *other.parameters())]
    print("result", rank, [{name: each.item() for name, each in logged.items()} for logged in history], weights)


def store_stays_small(rank):
    store = dist.distributed_c10d._get_default_store()
    counts = []
    for _ in range(2000):
        each_key({name: torch.ones(()) for name in ("cls", "box") if (name, rank) != ("box", 1)})
        counts.append(store.num_keys())
    print(f"at most {max(counts)} keys")


ranks.main(globals())
