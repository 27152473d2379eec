"""Correct jobs that look like faulty ones. What they print and write is the same in every run."""

import logging
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import ranks
import torch
import torch.distributed as dist

# Its warnings hold process ids.
logging.getLogger("torch.multiprocessing.spawn").disabled = True


def group_per_key(rank):
    """In a ring, each rank's "left" meets its neighbour's "right"."""
    links = [dist.new_group(sorted([first, (first + 1) % 3])) for first in range(3)]
    halos = {side: torch.ones(2) for side in (["left", "right"] if rank else ["right", "left"])}
    for _ in range(3):
        for side in halos:
            dist.all_reduce(halos[side], group=links[rank - (side == "left")])
    for _ in range(3):
        for side, halo in halos.items():
            if side == "left":
                dist.all_reduce(halo, group=links[rank - 1])
            else:
                dist.all_reduce(halo, group=links[rank])
    print(rank, halos["left"].tolist())


def callback_breaks_a_cycle(rank):
    node, leaders, logs = dist.new_group([0, 2]), dist.new_group([0, 1]), dist.new_group([0, 1])
    value = torch.ones(1)
    if rank == 2:
        # It is late for as long as it takes to draw a conclusion.
        while "RANKWATCH_AGENT" in os.environ and not Path("out/report.txt").exists():
            time.sleep(0.02)
        dist.all_reduce(value, group=node)
    elif rank == 0:
        future = dist.all_reduce(value, group=node, async_op=True).get_future()
        future = future.then(lambda _: dist.all_reduce(value, group=leaders))
        dist.all_reduce(torch.ones(1), group=logs)
        future.wait()
    else:
        dist.all_reduce(value, group=leaders)
        dist.all_reduce(torch.ones(1), group=logs)
    print(rank, value.item())


def larger_buffer(rank):
    room = torch.zeros(8)
    if rank < 2:
        dist.recv(room, 0) if rank else dist.send(torch.ones(3), 1)
    print(rank, room.tolist())


def _world_of_its_own(ready):
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    dist.barrier()
    ready.set()
    signal.pause()


def _start_and_end_a_side_process():
    context = multiprocessing.get_context("spawn")
    ready = context.Event()
    side = context.Process(target=_world_of_its_own, args=(ready,))
    side.start()
    ready.wait()
    side.kill()
    side.join()


def side_process(rank):
    if rank == 0:
        _start_and_end_a_side_process()


class TimeUp(Exception):
    pass


def raising_handler(rank):
    def interrupt(*_):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        raise TimeUp

    alone, _ = dist.new_subgroups(1)
    value, raised = torch.zeros(1), 0
    dist.all_reduce(value, group=alone)
    for _ in range(50):
        signal.signal(signal.SIGALRM, interrupt)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.002)
            for _ in range(20_000):
                dist.all_reduce(value, group=alone)
        except TimeUp:
            raised += 1
        dist.all_reduce(value)
    print(rank, raised)


def probe_for_a_batch_size():
    def too_large(rank):
        dist.barrier()
        raise MemoryError

    try:
        ranks.run(too_large)
    except torch.multiprocessing.ProcessRaisedException:
        print("too large")


def fail_with_an_uploader():
    def train(rank):
        upload = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.02)\nopen('uploaded', 'w')"
        if rank == 0:
            subprocess.Popen([sys.executable, "-c", upload], start_new_session=True)
        dist.barrier()
        raise ValueError

    try:
        ranks.run(train)
    except torch.multiprocessing.ProcessRaisedException:
        sys.exit(1)


def _reduce_keys(rank, group, members, draw):
    values = {key: torch.tensor(float(rank)) for key in draw.sample(["a", "b", "c", "d"], draw.randint(1, 4))}
    for value in values.values() if rank in members else ():
        dist.all_reduce(value, group=group)
    return sum(values.values())


def _in_a_thread(rank, group, members, draw):
    result = []
    thread = threading.Thread(target=lambda: result.append(_reduce_keys(rank, group, members, draw)))
    thread.start()
    thread.join()
    return result[0]


def _in_a_callback(rank, group, members, draw):
    value = torch.tensor(float(rank))
    if rank in members:
        future = dist.all_reduce(value, group=group, async_op=True).get_future()
        future.then(lambda _: dist.broadcast(value, members[0], group=group, async_op=True)).wait().wait()
    return value


def _pass_on(rank, group, members, draw):
    sent, spare = draw.randint(1, 4), draw.randint(0, 4)
    value = torch.full([sent + spare * (rank == members[1])], float(rank))
    if rank in members[:2]:
        dist.send(value, members[1], group=group) if rank == members[0] else dist.recv(value, members[0], group=group)
    return value.sum()


def _update(rank, group, members, draw):
    model = torch.nn.Linear(2, 1)

    def closure():
        model(torch.ones(2)).backward()
        return _reduce_keys(rank, group, members, draw)

    return torch.optim.SGD(model.parameters(), lr=0.1).step(closure)


def generated(rank):
    """Jobs in which every rank follows one plan, which is drawn from a seed."""
    for seed in range(20):
        draw = random.Random(seed)
        lists = [sorted(draw.sample(range(3), draw.randint(2, 3))) for _ in range(draw.randint(1, 3))]
        groups = [(dist.new_group(members), members) for members in lists] + [(None, [0, 1, 2])]
        actions = [_reduce_keys, _in_a_thread, _in_a_callback, _pass_on, _update]
        results = [float(draw.choice(actions)(rank, *draw.choice(groups), draw)) for _ in range(30)]
        if draw.randrange(30) == rank:
            _start_and_end_a_side_process()
        dist.barrier()
        for group, members in groups[:-1]:
            if rank in members:
                dist.destroy_process_group(group)
        print(seed, rank, results)


if __name__ == "__main__":
    ranks.main(globals())
