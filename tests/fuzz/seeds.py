"""Writes the first inputs of the pickle and journal targets into the folder that is the argument."""

import struct
import sys
from pathlib import Path

from tools.dev import job_logs
from tools.dev.nccl_dumps import Recorder, world

NEXT_RANK = b"NEXT RANK"


def mismatch():
    ranks = world(3)
    for rank, recorder in enumerate(ranks):
        recorder.call("all_to_all").call("broadcast" if rank == 1 else "all_reduce", state="started")
    return ranks


def pipeline():
    ranks = [Recorder({"0": range(4), str(1 + rank // 2): [rank & 2, rank | 1]}) for rank in range(3)]
    ranks[0].call("all_gather", group="1").batch(["send 0->1", "recv 0<-1"]).call("recv 0<-3", state="scheduled")
    ranks[1].call("all_gather", group="1", state="scheduled").batch(["recv 1<-0", "send 1->0"], state="scheduled")
    ranks[2].call("all_reduce", group="2").call("all_reduce", group="2").call("all_reduce", state="scheduled")
    return ranks


def journal():
    """One entry of each type. Fields of 1 and 2 make a member, and calls by it."""
    join = struct.pack("<QQIiiIQ", 1, 1, 1, 1, 2, 0, 1)
    entries = [(1, struct.pack("<QII", 1, kind, 0) + b"a.py\x0012\0f\0") for kind in range(3)] + [(2, join)]
    entries += [(kind, struct.pack("<I", 1) * 26) for kind in (6, 5, 4, 7, 8, 9, 11, 12)]
    entries += [(10, struct.pack("<I", 1) * 108), (3, struct.pack("<QQ", 1, 2))]
    return b"".join(struct.pack("<II", len(body), kind) + body + bytes(-len(body) % 8) for kind, body in entries)


SEEDS = {
    "mismatch.pickle": NEXT_RANK.join(recorder.pickled() for recorder in mismatch()),
    "pipeline.pickle": NEXT_RANK.join(recorder.pickled() for recorder in pipeline()),
    "wrapped.pickle": NEXT_RANK.join(recorder.pickled(ring=2) for recorder in pipeline()),
    "gloo.json": NEXT_RANK.join(recorder.json().replace(b"nccl:", b"gloo:") for recorder in mismatch()),
    "entries.journal": journal(),
    "hung.log": (job_logs.timeout(1, seat=("3", 0)) + job_logs.hung()).encode(),
    "raised.log": (
        job_logs.traceback("KeyError: 5")
        + job_logs.failed(0, 1)
        + job_logs.traceback("OSError", 1)
        + job_logs.torchrun(2, {1: 1})
    ).encode(),
}

for name, content in SEEDS.items():
    Path(sys.argv[1], name).write_bytes(content)
