"""Jobs on NCCL in which hosts run ahead of their GPUs, and wait in each of the ways that they can."""

import datetime
import os
import signal
import sys
import threading

import ranks
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh


def side_stream_event(value):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    side.record_event().synchronize()


def free_memory(value):
    torch.empty(1 << 24)
    torch.cuda.empty_cache()


WAITS = {
    "item": lambda value: value[0].item(),
    "copy": lambda value: value.cpu(),
    "stream": lambda value: torch.cuda.current_stream().synchronize(),
    "event": side_stream_event,
    "device": lambda value: torch.cuda.synchronize(),
    "free": free_memory,
    "none": lambda value: None,
}


def never_returns():
    threading.Event().wait()


def two_groups():
    groups, value = [dist.new_group(), dist.new_group()], torch.ones(4)
    for group in groups * 2:
        dist.all_reduce(value, group=group)
    return groups, value


def groups_in_another_order(rank):
    groups, value = two_groups()
    # Autograd's thread makes a call, and is idle from then on.
    weights = torch.ones(4, requires_grad=True)
    weights.register_hook(lambda _: dist.all_reduce(value))
    (weights * value).sum().backward()
    # The end of the first loop is a change of order too, and must lie well back.
    for step in range(20):
        for group in groups[:: -1 if (rank, step) == (1, 19) else 1]:
            dist.all_reduce(value, group=group, async_op=True).wait()  # in a cycle
            WAITS[os.environ["WAIT"]](value)


def groups_in_another_order_on_streams_of_their_own(rank):
    """Correct. The host waits for a stream that NCCL does not hold, until it has made both calls."""
    groups, value = two_groups()
    first, second = groups[:: -1 if rank == 1 else 1]
    works = [dist.all_reduce(value.clone(), group=first, async_op=True)]
    torch.cuda._sleep(3 * 10**9)
    value.tolist()
    works.append(dist.all_reduce(value.clone(), group=second, async_op=True))
    for work in works:
        work.wait()


def exchange(rank, batched=True):
    halves = [(dist.isend, torch.ones(4)), (dist.irecv, torch.ones(4))]
    if batched:
        works = dist.batch_isend_irecv([dist.P2POp(half, value, 1 - rank) for half, value in halves])
    else:
        works = [half(value, 1 - rank) for half, value in halves[:: -1 if rank else 1]]
    for work in works:
        work.wait()
    torch.cuda.synchronize()


def long_batch(rank):
    half = dist.irecv if rank == 0 else dist.isend
    for work in dist.batch_isend_irecv([dist.P2POp(half, torch.ones(4), 1 - rank) for _ in range(40)]):
        work.wait()
    torch.cuda.synchronize()


def coalesced(rank):
    with dist._coalescing_manager():
        dist.all_reduce(torch.ones(2))
        dist.all_reduce(torch.ones(3))
    torch.cuda.synchronize()


def destroy(rank):
    dist.all_reduce(torch.ones(2), async_op=True)
    dist.destroy_process_group()


CALLS = {
    "all_reduce": lambda rank: (dist.all_reduce(torch.ones(2)), torch.cuda.synchronize()),
    "batch": exchange,
    "long_batch": long_batch,
    "coalesced": coalesced,
    "split_group": lambda rank: dist.split_group(split_ranks=[[0, 1]]),
    "mesh": lambda rank: init_device_mesh("cuda", (2, 1), mesh_dim_names=("a", "b")),
    "non_member": lambda rank: dist.new_group([1]),
    "destroy": destroy,
}


def absent(rank):
    dist.barrier()
    exchange(rank)
    never_returns() if rank == 1 else CALLS[os.environ["CALL"]](rank)


def against_a_barrier(rank):
    dist.barrier()
    exchange(rank)
    other = dist.new_group()
    dist.barrier(other)
    dist.barrier(other) if rank == 1 else CALLS[os.environ["CALL"]](rank)


def every_call(rank):
    for name, call in CALLS.items():
        if name != "destroy":
            call(rank)
    exchange(rank, batched=False)


def batched_against_unbatched(rank):
    dist.barrier()
    exchange(rank, batched=rank == 0)


def ring_of_receives(rank):
    dist.barrier()
    value = torch.ones(4)
    dist.recv(value, (rank - 1) % 3)
    value.tolist()


def exits_early(rank):
    dist.barrier()
    sys.exit() if rank == 1 else CALLS["all_reduce"](rank)


def times_out(rank):
    group = dist.new_group(timeout=datetime.timedelta(seconds=8))
    value = torch.ones(1)
    for step in range(1000):
        if (rank, step) == (1, 2):
            never_returns()
        dist.all_reduce(value, group=group)
        value.item()


def crashes(rank):
    dist.barrier()
    os.kill(os.getpid(), signal.SIGABRT) if rank == 1 else CALLS["all_reduce"](rank)


def idle_in_an_all_to_all(rank):
    for tokens in ([[2, 2], [2, 2]], [[0, 0], [0, 4]], [[0, 0], [0, 0]]):
        sent, received = tokens[rank], [row[rank] for row in tokens]
        dist.all_to_all_single(torch.empty(sum(received)), torch.ones(sum(sent)), received, sent)
        dist.all_reduce(torch.ones(3))


def captured_apart(rank):
    """Correct. One rank replays a graph while the other makes the same calls by itself."""
    value, graph = torch.ones(4), torch.cuda.CUDAGraph()
    dist.all_reduce(value)
    if rank == 0:
        with torch.cuda.graph(graph):
            dist.all_reduce(value)
    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))])
    for _ in range(3):
        graph.replay() if rank == 0 else dist.all_reduce(value)
        dist.broadcast(torch.ones(2), 0)
        optimizer.step()


def small_sums(rank):
    value = torch.ones(4)
    dist.all_reduce(value)
    before = torch.cuda.host_memory_stats()["num_host_alloc"]
    torch.cuda._sleep(10**9)
    for _ in range(100):
        dist.all_reduce(value)
    print("pinned allocations:", torch.cuda.host_memory_stats()["num_host_alloc"] - before)


if "WATCH_FROM_INSIDE" in os.environ:
    import rankwatch

    def start(*args, original=dist.init_process_group, **kwargs):
        rankwatch.init(job="inside", out="out", stall_after="1s", timeout="6s")
        original(*args, **kwargs)

    dist.init_process_group = start

ranks.main(globals())
