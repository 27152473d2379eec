"""What the GPU check has to work with."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

BUNDLE = Path(__file__).resolve().parents[2]
PREFIX = BUNDLE / "prefix"

# In a process of its own, since CUDA cannot be used after a fork once it has been started.
_QUESTION = """
import json, torch
gpus = [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())]
nccl = torch.cuda.nccl.version() if torch.distributed.is_nccl_available() else ()
print(json.dumps([torch.__file__, torch.__version__, gpus, nccl]))
"""


@dataclass
class Machine:
    device: str
    packages: Path  # Where pip put PyTorch and NVIDIA's libraries.
    torch: str
    gpus: list[str]
    nccl: list[int]

    @classmethod
    def find(cls, cpu: bool) -> Machine:
        asked = subprocess.run([sys.executable, "-c", _QUESTION], stdout=subprocess.PIPE, text=True, check=False)
        if asked.returncode:
            raise RuntimeError("PyTorch did not load; run this with a Python in which `pip install torch` has run")
        path, version, gpus, nccl = json.loads(asked.stdout.splitlines()[-1])
        if not gpus and not cpu:
            raise RuntimeError(f"PyTorch {version} sees no GPU; try `nvidia-smi`, or test this script with --cpu")
        return cls("cpu" if cpu else "cuda", Path(path).parents[1], version, gpus, nccl)

    def variables(self) -> dict[str, str]:
        libraries = [*map(str, sorted(self.packages.glob("nvidia/*/lib"))), os.environ.get("LD_LIBRARY_PATH", "")]
        return {
            "LD_LIBRARY_PATH": ":".join(filter(None, libraries)),
            "GLOO_SOCKET_IFNAME": "lo",
            "NCCL_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": "1",
        }

    def rank_variables(self, rank: int) -> list[str]:
        """For one of two ranks, which may have to share a card."""
        place = [f"RANK={rank}", f"LOCAL_RANK={rank}", "WORLD_SIZE=2", "LOCAL_WORLD_SIZE=2"]
        if len(self.gpus) > 1:
            return place
        # Older releases refuse two ranks on one card unless they seem to be on two hosts.
        return [*place, "NCCL_MULTI_RANK_GPU_ENABLE=1" if self.nccl >= [2, 30] else f"NCCL_HOSTID=rank{rank}"]

    @property
    def timed_ranks(self) -> int:
        """Ranks that share a card wait for its time slices, which would hide what is being measured."""
        return 1 if self.device == "cuda" and len(self.gpus) < 2 else 2
