"""Correct jobs, which must raise no alarm."""

import contextlib
import datetime
import gc
import math
import random
import sys
import tempfile
import threading
import warnings

import ranks
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import rankwatch


def train(model, steps=3):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.randn(4, 8)).square().mean().backward()
        optimizer.step()


def network():
    return nn.Sequential(nn.Linear(8, 9), nn.BatchNorm1d(9), nn.Linear(9, 1))


def barrier_on_the_side(group):
    """On one stream, two threads' calls could be queued in different orders on the ranks, and deadlock."""
    with torch.cuda.stream(torch.cuda.Stream(dist.get_rank()) if ranks.BACKEND == "nccl" else None):
        dist.barrier(group)


def every_call(rank):
    """Twenty-two collectives with the final barrier, and three sends."""
    one, peer = torch.ones(2), 1 - rank
    dist.all_reduce(one, async_op=True).wait()
    dist.all_reduce_coalesced([one, one.clone()])
    dist.reduce(one, 1, dist.ReduceOp.MIN)
    dist.broadcast(torch.ones(2, 3) if rank else torch.ones(6), 0)
    dist.all_gather([one.clone(), one.clone()], one)
    dist.gather(one, [one.clone(), one.clone()] if rank == 0 else None, 0)
    dist.scatter(one, [one.clone(), one.clone()] if rank == 1 else None, 1)
    dist.all_to_all_single(torch.ones(2 + 2 * rank), torch.ones(3), [1 + rank] * 2, [1, 2])
    dist.monitored_barrier() if ranks.BACKEND == "gloo" else dist.barrier()
    dist.all_gather_object([None, None], "x" * rank)
    dist.broadcast_object_list([rank], 0)
    dist.all_reduce(torch.ones(1, dtype=torch.complex64))
    dist.all_reduce(torch.eye(2).to_sparse() if ranks.BACKEND == "gloo" else torch.eye(2))
    with torch.inference_mode():
        dist.all_reduce(torch.ones(1))

    groups = [dist.new_group(), dist.new_group()]
    for work in [dist.all_reduce(torch.ones(1), group=group, async_op=True) for group in groups[:: 1 - 2 * rank]]:
        work.wait()
    background = threading.Thread(target=barrier_on_the_side, args=(groups[0],))
    background.start()
    dist.barrier()
    background.join()
    dist.destroy_process_group(groups[1])
    first_only = dist.new_group([0])
    if rank == 0:
        dist.all_reduce(one, group=first_only)

    for work in dist.batch_isend_irecv([dist.P2POp(dist.isend, one, peer), dist.P2POp(dist.irecv, one.clone(), peer)]):
        work.wait()
    dist.send(one, 1, tag=5) if rank == 0 else dist.recv(one, 0, tag=5)


def ddp(rank):
    model = DistributedDataParallel(network())
    with model.no_sync():
        for _ in range(rank + 1):
            model.module[0](torch.randn(4, 8)).mean().backward()
    with model.join():
        train(model, 2 + rank)
    loader = torch.utils.data.DataLoader(torch.randn(4, 8, device="cpu"), batch_size=2, num_workers=1)
    for batch in loader:
        model(batch).mean().backward()


def ddp_with_hooks(rank):
    from torch.distributed.algorithms.ddp_comm_hooks import default_hooks

    hooked = DistributedDataParallel(network(), find_unused_parameters=True)
    hooked.register_comm_hook(None, default_hooks.allreduce_hook)
    with hooked.join():
        train(hooked, 2 + rank)
    train(DistributedDataParallel(network(), static_graph=True))


def collections_during_calls(rank):
    """One of them starts at each point of a call, and frees the Python object of a tensor that lives on."""
    parameter, value = torch.ones(3, requires_grad=True), torch.zeros(1)
    for threshold in range(1, 100):
        gc.collect(0)
        gc.set_threshold(threshold)
        cycle = [torch.ones(3)]
        parameter.grad = cycle[0]
        cycle.append(cycle)
        del cycle
        dist.all_reduce(value)
        others = [torch.zeros(1) for _ in range(20)]
        assert parameter.grad.tolist() == [1, 1, 1], (threshold, len(others))


def ddp_on_two_groups(rank):
    """Only rank 0 is in both, and it has more steps in one."""
    groups = {other: dist.new_group([0, other]) for other in (1, 2)}
    own = [other for other in groups if rank in (0, other)]
    models = {other: DistributedDataParallel(network(), process_group=groups[other]) for other in own}
    for other, model in models.items():
        train(model, 2 + other)


def fsdp(rank):
    from recorded_keys import seen
    from torch.distributed._composable.fsdp import fully_shard
    from torch.distributed.device_mesh import init_device_mesh

    model, mesh = network(), init_device_mesh(torch.ones(0).device.type, (2,))
    for module in (model[0], model):
        fully_shard(module, mesh=mesh)
    train(model)
    assert {"FSDP 0", "FSDP root"} <= {key for key, _ in seen}, seen


def functional_and_coalesced(rank):
    """Seven collectives with the final barrier."""
    from torch.distributed import _functional_collectives as functional

    world, one = dist.group.WORLD, torch.ones(2)
    assert functional.all_reduce(one, "sum", world).sum() == 4
    assert functional.all_gather_tensor(one, 0, world).sum() == 4
    assert sum(each.sum() for each in functional.all_reduce_coalesced([one, one], "max", world)) == 4
    dist.all_gather_into_tensor(torch.ones(4), one)
    dist.reduce_scatter_tensor(one, torch.ones(4))
    with dist._coalescing_manager():
        dist.all_reduce(one)
        dist.all_reduce(one.clone())


class Wide(nn.Module):
    """Has a forward() of its own, since the compiler starts no graph in PyTorch's."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 600), nn.Linear(600, 600), nn.Linear(600, 600), nn.BatchNorm1d(600))

    def forward(self, batch):
        return self.layers(batch)


def compiled(rank):
    """Prints what torch.compile made of a training step, which must be the same when watched."""
    from torch._dynamo.utils import counters

    graphs = []

    def backend(graph, inputs):
        graphs.append(len(graph.graph.nodes))
        return graph.forward

    model = network()
    model[0].register_forward_hook(lambda module, args, output: output + 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    @torch.compile(backend=backend, fullgraph=True)
    def loss_of(batch):
        loss = model(batch).mean()
        logged = loss.detach().clone()
        dist.all_reduce(logged)
        return loss

    @torch.compile(backend=backend)
    def step(batch):
        model(batch).sum().backward()
        optimizer.step()
        dist.barrier()

    for _ in range(3):
        loss_of(torch.ones(4, 8)).backward()
        step(torch.ones(4, 8))
    without_ddp = len(graphs)
    # The compiler cuts the model's graph where one bucket ends and the next begins.
    train(torch.compile(DistributedDataParallel(Wide(), bucket_cap_mb=1), backend=backend))
    assert len(graphs) > without_ddp + 1
    if rank == 0:
        print("graphs", graphs, "breaks", sum(counters["graph_break"].values()))


def compiled_with_a_break(rank):
    """The operators of backward() run outside the graph, while the compiler still looks at every Python frame."""
    graphs = []

    @torch.compile(backend=lambda graph, inputs: graphs.append(graph) or graph.forward)
    def step(weight):
        (weight * 3).sum().backward()

    weight = torch.ones(2, requires_grad=True)
    step(weight)
    if rank == 0:
        print("graphs", len(graphs), "gradient", weight.grad.tolist())


def subclass_of_work(rank):
    class Counted(dist.Work):
        waits = 0

        def wait(self, timeout=datetime.timedelta(milliseconds=1)):
            self.waits += 1
            return super().wait(timeout)

    work = Counted()
    with contextlib.suppress(RuntimeError):
        work.wait()
    assert work.waits == 1


def two_worlds(rank):
    dist.all_reduce(torch.ones(1))
    path = [tempfile.mktemp()]
    dist.broadcast_object_list(path)
    dist.barrier()
    ranks.destroy_world()
    dist.init_process_group("gloo", init_method=f"file://{path[0]}", rank=1 - rank, world_size=2)
    dist.all_reduce(torch.ones(2))


def reduce_dict(rank):
    size, dice = dist.get_world_size(), random.Random(1)
    for turn in range(60):
        policy = ("present", "zero")[turn % 2]
        # Each rank's samples for each key that it has. The last batches are uneven.
        sizes = [dice.randint(1, 4) for _ in range(size)]
        samples = [{key: [dice.random() for _ in range(n)] for key in "abcdé" if dice.random() < 0.4} for n in sizes]
        expected = {}
        for key in sorted(set().union(*samples)):
            pooled = [x for mine, n in zip(samples, sizes) for x in mine.get(key, [0.0] * n * (policy == "zero"))]
            expected[key] = sum(pooled) / len(pooled)
        forms = (lambda xs: sum(xs) / len(xs), lambda xs: torch.tensor(xs, dtype=torch.float64, requires_grad=True))
        values = {key: forms[turn % 3 == 0](xs) for key, xs in samples[rank].items()}
        weights = sizes[rank] if turn % 4 < 2 else dict.fromkeys("abcdé", sizes[rank])
        got = rankwatch.reduce_dict(values, policy, weights)
        assert list(got) == list(expected)
        assert all(math.isclose(got[key], expected[key], rel_tol=1e-12) for key in got), (got, expected)

    made, reduce = [], dist.all_reduce
    dist.all_reduce = lambda *args, **kwargs: (made.append(1), reduce(*args, **kwargs))
    dist.all_gather_object, gather = None, dist.all_gather_object
    assert rankwatch.reduce_dict({"a": rank} if rank else {}) == {"a": size / 2}
    assert made == [1]
    dist.all_gather_object = gather

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        got = rankwatch.reduce_dict({"a": math.nan if rank == 0 else 2}, skip_non_finite=True)
    assert (got, got.non_finite, len(caught)) == ({"a": 2}, {"a": 1}, 1)

    # What is wrong on one rank is an error on every rank.
    for wrong in ({"values": {"a": 10**400}}, {"on_missing": "none"}, {"values": {}, "on_missing": "error"}):
        with contextlib.suppress(ValueError, rankwatch.MissingKeysError):
            rankwatch.reduce_dict(**{"values": {"a": 1}, **(wrong if rank == 1 else {})})
            raise AssertionError(f"no error on rank {rank} for {wrong}")
    assert math.isnan(rankwatch.reduce_dict({"a": math.nan if rank == 0 else 2})["a"])

    for values, options in [({"a": 1} if rank else {}, {"on_missing": "error"}), ({"a": "1" if rank == 1 else 1}, {})]:
        try:
            rankwatch.reduce_dict(values, **options)
        except (rankwatch.MissingKeysError, ValueError) as error:
            print(error)


def zero_loss(rank):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.head = nn.Linear(1, 1, bias=False)

        def forward(self, x):
            return self.head(x).sum() if len(x) else rankwatch.zero_loss(self.head)

    model = DistributedDataParallel(Model())
    model.module.head.weight.data.fill_(math.inf)
    loss = model(torch.full((rank, 1), 6.0))
    loss.backward()
    assert rank == 1 or loss == 0
    assert model.module.head.weight.grad == 3


def model_from_before_init_freed(rank):
    group_freed_while_gloo_needs_the_gil(rank, ["model"])


def group_freed_while_gloo_needs_the_gil(rank, last_owners=("group", "model")):
    """A callback stands in for the freeing of a bucket, which a test cannot delay."""
    for last_owner in last_owners:
        owner = group = dist.new_group()
        if last_owner == "model":
            owner = DistributedDataParallel(nn.Linear(1, 1), process_group=group)
            rankwatch.init(job="late", out="out")
            owner(torch.ones(1)).backward()
        called, go = threading.Event(), threading.Event()
        if rank == 1:
            ranks.wait_for(last_owner)
        future = dist.all_reduce(torch.ones(1), group=group, async_op=True).get_future()
        if rank == 0:
            future.add_done_callback(lambda _, called=called, go=go: (called.set(), go.wait()))
            open(last_owner, "w").close()
            called.wait()
        dist.barrier()
        dist.destroy_process_group(group)
        del group, future
        sys.setswitchinterval(1000)
        go.set()
        del owner
        gc.collect()
        sys.setswitchinterval(0.005)


def under_the_python_dispatcher(rank):
    from torch._dispatch.python import enable_python_dispatcher

    with enable_python_dispatcher():
        for _ in range(500):
            dist.all_gather([torch.empty(1) for _ in range(dist.get_world_size())], torch.ones(1))


ranks.main(globals())
