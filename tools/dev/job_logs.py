"""Writes what PyTorch, torchrun and Ray Train print when a job fails, for tests and benchmarks."""

from __future__ import annotations

import signal
from typing import Mapping

RELEASES = ("2.0", "2.2", "2.3", "2.4", "2.5", "2.7", "2.13", "2.16")
_LIBRARY = "/opt/env/lib/python3.12/site-packages/torch"


def _label(release: str, rank: int) -> str:
    if release == "2.0":
        return "[E ProcessGroupNCCL.cpp:828] "
    date = "" if release in ("2.2", "2.3") else "0131 09:45:00.000000000"
    return f"[rank{rank}]:[E{date} ProcessGroupNCCL.cpp:600] "


def _group(release: str, name: str, rank: int) -> str:
    about = "default_pg" if name == "0" else "mesh"
    forms = {"2.3": f"[PG {name} Rank {rank}]", "2.4": f"[PG {name} ({about}) Rank {rank}]"}
    return forms.get(release, f"[PG ID {name} PG GUID {name}({about}) Rank {rank}]")


def timeout(
    rank: int,
    release: str = "2.13",
    sequence: int = 11,
    call: tuple[str, int] = ("ALLREDUCE", 4096),
    seat: tuple[str, int] | None = None,
) -> str:
    """`call` is the operation and its size, and `seat` the group and the rank in it."""
    name, group_rank = seat or ("0", rank)
    label = _label(release, rank)
    if release == "2.16":
        return f"{label}[TC][rank={group_rank}][name={name}] Operation timed out after 600014 ms\n"
    sizes = "" if release == "2.0" else f"NumelIn={call[1]}, NumelOut={call[1]}, "
    text = (
        f"{label}[Rank {group_rank}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum={sequence}, "
        f"OpType={call[0]}, {sizes}Timeout(ms)=600000) ran for 600036 milliseconds before timing out.\n"
    )
    if release in ("2.0", "2.2"):
        return text
    older = f"{sequence}, last enqueued NCCL work: {sequence + 1}, last completed NCCL work: {sequence - 1}."
    newer = f"{sequence} PG status: last enqueued work: {sequence + 1}, last completed work: {sequence - 1}"
    status = {
        "2.3": f"Timeout at NCCL work: {older}",
        "2.4": f"Exception (either an error or timeout) detected by watchdog at work: {older}",
        "2.5": f"Exception (either an error or timeout) detected by watchdog at work: {older}",
    }.get(release, f" failure detected by watchdog at work sequence id: {newer}")
    text += f"{label}{_group(release, name, group_rank)} {status}\n"
    if release == "2.13":
        text += f"{label}Stack trace of the failed collective: \n"
        text += f"#0 all_reduce from {_LIBRARY}/distributed/distributed_c10d.py:3245\n#1 step from /job/train.py:31\n\n"
    return text


def dump_signal(rank: int, enqueued: int, completed: int) -> str:
    return (
        f"{_label('2.7', rank)}{_group('2.7', '0', rank)} Received a dump signal due to a collective timeout from "
        f" rank 0 and we will try our best to dump the debug info. Last enqueued NCCL work: {enqueued}, "
        f"last completed NCCL work: {completed}.This is most likely caused by incorrect usages of collectives\n"
    )


def traceback(exception: str, rank: int | None = None, line: int = 18, top: str = "<module>") -> str:
    """With no rank, it is as PyTorch printed it before 2.3."""
    lines = [
        "Traceback (most recent call last):",
        f'  File "/job/train.py", line {line}, in {top}',
        "    loss = model(batch)",
        f'  File "{_LIBRARY}/nn/modules/module.py", line 1700, in _call_impl',
        "    return forward_call(*args, **kwargs)",
        exception,
    ]
    return "".join(f"{'' if rank is None else f'[rank{rank}]: '}{each}\n" for each in lines)


def failed(rank: int, code: int, launcher: int = 900) -> str:
    return (
        f"E0131 09:55:00.000000 {launcher} torch/distributed/elastic/multiprocessing/api.py:1002] "
        f"failed (exitcode: {code}) local_rank: {rank} (pid: {launcher + 1 + rank}) of binary: /opt/env/bin/python\n"
    )


def torchrun(size: int, codes: Mapping[int, int], first_rank: int = 0, launcher: int = 900) -> str:
    """`codes` has the local ranks that ended by themselves, the root cause first. The rest are terminated."""
    root = next(iter(codes))
    text = "".join(
        f"W0131 09:55:00.000000 {launcher} torch/distributed/elastic/multiprocessing/api.py:1028] "
        f"Sending process {launcher + 1 + rank} closing signal {signal.SIGTERM.name}\n"
        for rank in range(size)
        if rank not in codes
    )
    text += failed(root, codes[root], launcher)
    text += traceback("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ")
    text += "=======\ntrain.py FAILED\n-------\nFailures:\n"
    for rank in reversed(list(codes)):
        text += "-------\nRoot Cause (first observed failure):\n" if rank == root else ""
        text += (
            f"[0]:\n  time      : 2026-01-31_09:55:00\n  host      : node{first_rank // size}\n"
            f"  rank      : {first_rank + rank} (local_rank: {rank})\n"
            f"  exitcode  : {codes[rank]} (pid: {launcher + 1 + rank})\n  error_file: <N/A>\n  traceback : none\n"
        )
    return text + "=======\n"


def hung(release: str = "2.13", size: int = 4, absent: int = 2) -> str:
    text = "".join(timeout(rank, release) for rank in range(size) if rank != absent)
    text += dump_signal(absent, 10, 10) if release in ("2.7", "2.13") else ""
    return text + torchrun(size, {(absent + 1) % size: -signal.SIGABRT})


def ray_train(size: int, errors: Mapping[tuple[int, ...], str], retried: bool = False) -> str:
    """`errors` has what each set of ranks failed with. Ray forwards no line that another process has printed."""
    printed_by: dict[str, str] = {}

    def forwarded(actor: str, text: str) -> str:
        lines = text.splitlines(True)
        return "".join(f"({actor}) {line}" for line in lines if printed_by.setdefault(line, actor) == actor)

    controller, snippets = "TrainController pid=9", ""
    workers = "".join(f"- (ip=10.0.0.{rank}, pid=70) world_rank={rank}, local_rank=0\n" for rank in range(size))
    text = forwarded(controller, f"Started training worker group of size {size}: \n{workers}")
    for ranks, error in errors.items():
        if error.startswith("Traceback"):
            text += forwarded(f"RayTrainWorker pid=70, ip=10.0.0.{ranks[-1]}", f"Error in training function:\n{error}")
        cut = "...\n... (Output truncated. See individual worker logs for full details) ...\n"
        quoted = error if len(error) < 1000 else error[:500] + cut + error[-500:]
        snippets += f"[Rank {','.join(map(str, ranks))} Error Snippet]:\n{quoted}\n"
    if not errors:
        return text
    text += forwarded(controller, snippets + traceback("ray.exceptions.ActorDiedError: in shutdown", top="shutdown"))
    failure = traceback("ray.train.WorkerGroupError: Training failed due to worker errors:")
    return text if retried else text + failure + snippets
