"""Starts watching from inside a worker, where there is no command to put `rankwatch run` before."""

from __future__ import annotations

import os
import subprocess
import sys

from rankwatch._installation import PREFIX


def init(job: str | None = None, **flags: object) -> None:
    """Watches this process as `rankwatch run` would. Under `rankwatch run`, and a second time, it does nothing.

    Workers with the same `job` are one job; by default it is named by Ray, Slurm, torchrun or MPI. The other
    arguments are the flags of `rankwatch run`, as in `init(out="shared/out", stop_on="none")`. Call it before
    `init_process_group`, or else at the same point in every worker. Raises ValueError for a flag that is wrong.
    """
    job = job or os.environ.get("RANKWATCH_JOB") or _ray_job()
    words = [
        f"--{name.replace('_', '-')}={value}" for name, value in {"job": job, **flags}.items() if value is not None
    ]
    # The agent detaches itself, and closes its output once it has written what this process needs.
    command = [str(PREFIX / "bin/rankwatch"), "attach", f"--pid={os.getpid()}", *words]
    told = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, check=False).stdout
    if not told:
        raise ValueError("rankwatch could not start; its reason is on standard error")
    for variable in os.fsdecode(told).split("\0")[:-1]:
        name, _, value = variable.partition("=")
        os.environ[name] = value

    from rankwatch._hook import install

    install()


def _ray_job() -> str | None:
    """Ray numbers its jobs from one in each cluster, so the cluster's address is a part of the name."""
    ray = sys.modules.get("ray")
    if ray is None or not ray.is_initialized():
        return None
    context = ray.get_runtime_context()
    return f"ray-{context.get_job_id()}@{context.gcs_address}"
