"""Makes up Flight Recorder dumps in the form that NCCL jobs write, which takes GPUs to get for real."""

from __future__ import annotations

import json
import pickle
from collections import Counter
from functools import lru_cache
from pathlib import Path
from typing import Any, Sequence

START_NS = 1_790_000_000 * 10**9


@lru_cache(maxsize=None)
def _frames(name: str, line: int) -> list[dict[str, Any]]:
    torch = "/opt/venv/lib/python3.12/site-packages/torch/distributed"
    return [
        {"name": name.partition(" ")[0], "filename": f"{torch}/distributed_c10d.py", "line": 2935},
        {"name": "wrapper", "filename": f"{torch}/c10d_logger.py", "line": 81},
        {"name": "step", "filename": "/home/user/train.py", "line": line},
        {"name": "<module>", "filename": "/home/user/train.py", "line": 200},
    ]


class Recorder:
    """The calls of one rank. `groups` has the members of each group that it is in; "0" is the world."""

    def __init__(self, groups: dict[str, Sequence[int]], start_ns: int = START_NS) -> None:
        self.entries: list[dict[str, Any]] = []
        self._names = {name: (name, "default_pg" if name == "0" else "undefined") for name in groups}
        self._groups = groups
        self._start_ns = start_ns
        self._collectives: Counter[str] = Counter()
        self._transfers: Counter[str] = Counter()

    def call(
        self, name: str, size: int = 4, group: str = "0", state: str = "completed", dtype: str = "Float", line: int = 10
    ) -> Recorder:
        """`name` is as PyTorch has it, such as "all_reduce" or "send 0->1"."""
        transfer = name.startswith(("send", "recv"))
        (self._transfers if transfer else self._collectives)[group] += 1
        self._add(name, [[size]], group, state, dtype, line, transfer)
        return self

    def batch(self, names: Sequence[str], size: int = 4, group: str = "0", state: str = "completed") -> Recorder:
        """Coalesced sends and receives. Only the entry that closes them ever changes its state."""
        self._transfers[group] += 1
        for name in names:
            self._add(name, [[size]], group, "scheduled", "Float", 10, True)
        self._add("coalesced", [], group, state, "Float", 10, True)
        return self

    def _add(
        self, name: str, sizes: list[list[int]], group: str, state: str, dtype: str, line: int, transfer: bool
    ) -> None:
        time_ns = self._start_ns + 10**6 * len(self.entries)
        done = state == "completed"
        self.entries.append(
            {
                "frames": _frames(name, line),
                "record_id": len(self.entries),
                "pg_id": list(self._groups).index(group),
                "process_group": self._names[group],
                "thread_name": "python3",
                "thread_id": "140230121830208",
                "collective_seq_id": self._collectives[group],
                "p2p_seq_id": self._transfers[group],
                "op_id": self._collectives[group] + self._transfers[group],
                "profiling_name": _profiling_name(name),
                "time_created_ns": time_ns,
                "input_sizes": sizes,
                "input_dtypes": [dtype] * len(sizes),
                "output_sizes": [list(each) for each in sizes],
                "output_dtypes": [dtype] * len(sizes),
                "state": state,
                "time_discovered_started_ns": None if state == "scheduled" else time_ns + 1000,
                "time_discovered_completed_ns": time_ns + 2000 if done else None,
                "retired": done,
                "timeout_ms": 600000,
                "is_p2p": transfer,
            }
        )

    def dump(self, ring: int = 1 << 30, version: str = "2.10") -> dict[str, Any]:
        """Holds the last `ring` entries."""
        config = {
            name: {"name": name, "desc": self._names[name][1], "ranks": str(list(members))}
            for name, members in self._groups.items()
        }
        status: dict[str, dict[str, int]] = {}
        for entry in self.entries:
            known = status.setdefault(str(entry["pg_id"]), {"last_completed_collective": -1})
            known.update(last_enqueued_collective=entry["collective_seq_id"], last_started_collective=-1)
            if entry["retired"]:
                known["last_completed_collective"] = entry["collective_seq_id"]
        entries = self.entries[max(0, len(self.entries) - ring) :]
        return {"version": version, "pg_config": config, "pg_status": status, "entries": entries}

    def pickled(self, ring: int = 1 << 30, version: str = "2.10") -> bytes:
        return pickle.dumps(self.dump(ring, version), protocol=2)

    def json(self) -> bytes:
        return json.dumps(self.dump()).encode()


@lru_cache(maxsize=None)
def _profiling_name(name: str) -> str:
    return f"nccl:{name}"


def world(size: int) -> list[Recorder]:
    return [Recorder({"0": range(size)}) for _ in range(size)]


def write(folder: Path, dumps: Sequence[Recorder | bytes | None], prefix: str = "nccl_trace_rank_") -> Path:
    """Writes one file for each rank that is not None."""
    folder.mkdir(parents=True, exist_ok=True)
    for rank, dump in enumerate(dumps):
        if dump is not None:
            (folder / f"{prefix}{rank}").write_bytes(dump if isinstance(dump, bytes) else dump.pickled())
    return folder
