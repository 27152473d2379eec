"""What watching costs a job, and the trainer's speed. `./dev bench` and the GPU check share these."""

from __future__ import annotations

import json
import statistics
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tools.bench.turns import compare, spread, take_turns

HERE = Path(__file__).resolve().parent
STEP_US = 50_000
TENSOR_PARALLEL_STEP_US = 200_000
TRIAL_BATCH = 512
# Otherwise the heap's layout decides whether glibc gives a step's tensors back, which moves a step by several percent.
KEPT_MEMORY = [f"MALLOC_TRIM_THRESHOLD_={4 << 30}", f"MALLOC_MMAP_THRESHOLD_={32 << 20}"]
PLAIN = ["env", "GLOO_SOCKET_IFNAME=lo", "OMP_NUM_THREADS=1", "TORCH_FR_BUFFER_SIZE=0", *KEPT_MEMORY]


@dataclass
class Costs:
    """Each method returns its figures by name."""

    prefix: Path
    python: str  # With PyTorch.
    device: str
    folder: Path
    rounds: int
    turns: int

    def _watch(self, *flags: str) -> list[str]:
        return [str(self.prefix / "bin/rankwatch"), "run", "--out=out", *flags, "--"]

    def _torch_job(self, ranks: int, *arguments: str) -> list[str]:
        return [self.python, str(HERE / "torch_job.py"), f"--device={self.device}", f"--ranks={ranks}", *arguments]

    def _beside_pytorch(self, job: list[str]) -> dict[str, list[str]]:
        return {
            "alone": [*PLAIN, *job],
            "Flight Recorder": [*PLAIN, "TORCH_FR_BUFFER_SIZE=2000", *job],
            "DETAIL": [*PLAIN, "TORCH_DISTRIBUTED_DEBUG=DETAIL", *job],
            "an empty Python kernel": [*PLAIN, *job, "--empty-kernel"],
            "rankwatch": [*PLAIN, *self._watch(), *job],
        }

    def nccl_call_ns(self, job: list[str]) -> dict[str, str]:
        """`job` ends with the program of nccl_job.cc."""
        ways = {"alone": [*job, "turns"], "rankwatch": [*job[:-1], *self._watch(), job[-1], "turns"]}
        if self.device == "cuda":
            ways["with no CUDA event"] = [*job[:-1], *self._watch("--gpu-events=off"), job[-1], "turns"]
        return compare(ways, 1, self.rounds, self.turns, self.folder)

    def torch_call_us(self, ranks: int) -> dict[str, str]:
        job = self._torch_job(ranks)
        ways = self._beside_pytorch(job)
        ways["rankwatch --check=op"] = [*PLAIN, *self._watch("--check=op"), *job]
        return compare(ways, ranks, self.rounds, self.turns, self.folder)

    def _step_job(self, ranks: int, step: str, batch: int) -> list[str]:
        return self._torch_job(ranks, f"--step={step}", f"--batch={batch}")

    def _batch_for(self, ranks: int, step: str, microseconds: int) -> int:
        trials = [[*PLAIN, *self._step_job(ranks, step, batch)] for batch in (TRIAL_BATCH // 2, TRIAL_BATCH)]
        half, whole = map(statistics.median, take_turns(trials, ranks, 3, self.folder))
        # On a GPU a small batch may take no longer than half of it.
        each = max((whole - half) * 2, whole / 8) / TRIAL_BATCH
        return max(round(TRIAL_BATCH + (microseconds - whole) / each), 1)

    def ddp_step_us(self, ranks: int) -> dict[str, str]:
        ways = self._beside_pytorch(self._step_job(ranks, "logging", self._batch_for(ranks, "logging", STEP_US)))
        return compare(ways, ranks, self.rounds, self.turns, self.folder)

    def repair_step_us(self, ranks: int) -> dict[str, str]:
        job = self._step_job(ranks, "logging", self._batch_for(ranks, "logging", STEP_US))
        flags = {"alone": [], "--repair": ["--repair"], "--rescue": ["--rescue=saved"]}
        ways = {name: [*PLAIN, *self._watch(*each), *job] for name, each in flags.items()}
        return compare(ways, ranks, self.rounds, self.turns, self.folder)

    def large_step_us(self, ranks: int, step: str) -> dict[str, str]:
        batch = self._batch_for(ranks, step, TENSOR_PARALLEL_STEP_US) if step == "tensor" else 2
        ways = self._beside_pytorch(self._step_job(ranks, step, batch))
        del ways["DETAIL"], ways["Flight Recorder"]
        return compare(ways, ranks, self.rounds, self.turns, self.folder)

    def trainer_images_per_second(self, batch: int, steps: int) -> dict[str, str]:
        flags = [f"--device={self.device}", f"--batch={batch}", f"--steps={steps}", "--summary=summary.json"]
        ours = [str(self.prefix / "bin/rankwatch-train"), *flags, "--save=weights"]
        theirs = [*PLAIN, self.python, str(HERE / "torch_trainer.py"), *flags, "--same-size-as=weights"]

        def rate(command: list[str]) -> float:
            subprocess.run(command, cwd=self.folder, stdout=subprocess.DEVNULL, check=True)
            return batch * steps / float(json.loads((self.folder / "summary.json").read_text())["seconds"])

        pairs = [(rate(ours), rate(theirs)) for _ in range(self.rounds)]
        return {
            "rankwatch-train": spread([pair[0] for pair in pairs], 0),
            "PyTorch": spread([pair[1] for pair in pairs], 0),
            "ratio": spread([pair[0] / pair[1] for pair in pairs], 2),
        }
