"""Each check runs in a folder of its own. It returns what it saw, or raises."""

from __future__ import annotations

import json
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Callable, NamedTuple, Sequence

from tools.bench.costs import Costs
from tools.bench.turns import require_all_checked
from tools.gpu_check.machine import BUNDLE, PREFIX, Machine

STOPPED = 86
TRAIN = str(PREFIX / "bin/rankwatch-train")
PATIENCE = ["--stall-after=3s", "--timeout=8s"]


class NeedsGpu(Exception):
    pass


class Check(NamedTuple):
    run: Callable[[Machine], str]
    seconds: float


def _expect(what: str, got: object, wanted: object) -> None:
    if got != wanted:
        raise RuntimeError(f"{what}: {got!r}, and not {wanted!r}")


def _start(machine: Machine, command: list[str], *flags: str) -> subprocess.Popen[bytes]:
    """Starts two ranks of the command. If the first fails, the second is ended, as by a launcher."""
    first, second = (shlex.join(["env", *machine.rank_variables(rank), *command]) for rank in range(2))
    both = f"{second} & {first} || {{ kill $!; exit 1; }}; wait $!"
    return subprocess.Popen([PREFIX / "bin/rankwatch", "run", "--out=out", *flags, "--", "sh", "-c", both])


def _watch(machine: Machine, command: list[str], status: int, *flags: str) -> Any:
    """Returns the report."""
    _expect("exit status", _start(machine, command, *flags).wait(), status)
    return json.loads(Path("out/report.json").read_text())


def _files(*patterns: str) -> list[str]:
    """Waits until both ranks have made one."""
    while len(names := sorted(path.name for pattern in patterns for path in Path().glob(pattern))) < 2:
        time.sleep(0.02)
    return names


def _held_stream(machine: Machine, then: signal.Signals) -> str:
    agent = _start(machine, _torch_job(machine, "held-stream"))
    _files("ready?")
    agent.send_signal(signal.SIGSTOP)
    Path("frozen").touch()
    _expect("streams, while the hosts went on", _files("held?", "idle?"), ["held0", "held1"])
    agent.send_signal(then)
    _expect("weights", _files("weight*"), ["weight0=8.0", "weight1=8.0"])
    _expect("exit status", agent.wait(), -signal.SIGKILL if then == signal.SIGKILL else 0)
    return f"the streams were held and the hosts were not, until {then.name} to the agent"


def _findings(report: Any) -> list[Any]:
    # Ranks that share a card are warned of that, and hold each other up.
    return [finding for finding in report["findings"] if finding["kind"] not in ("WRONG_DEVICE", "STRAGGLER")]


def _graph_capture(machine: Machine) -> str:
    _expect("findings", _findings(_watch(machine, _torch_job(machine, "graph-capture"), 0)), [])
    return "the capture and its replays were left alone"


def _slow_gpu(machine: Machine) -> str:
    findings = _watch(machine, _torch_job(machine, "slow-gpu"), 0)["findings"]
    summaries = [str(finding["summary"]) for finding in findings if finding["kind"] == "STRAGGLER"]
    named = any(each.startswith("rank 1 ") and "compute on GPU" in each for each in summaries)
    _expect(f"the GPU of rank 1 is named in {summaries}", named, True)
    return summaries[-1]


def _digest_memory(machine: Machine) -> str:
    report = _watch(machine, _torch_job(machine, "digest-memory"), 0)
    _expect("the replicas agree", report["replicas_agree"], True)
    grew = max(map(int, Path("grew0").read_text().split()))
    _expect(f"{grew} bytes are under 16 MB", grew < 16e6, True)
    return f"an update of 67 MB of weights took {grew} bytes of the GPU's memory"


def _repair(machine: Machine) -> str:
    report = _watch(machine, _torch_job(machine, "repair"), 0, "--repair")
    causes = sorted(each["cause"] for each in _findings(report))
    _expect("causes", causes, ["repaired_gradients", "repaired_keys"])
    _expect("the replicas agree", report["replicas_agree"], True)
    return "; ".join(each["summary"] for each in _findings(report))


def _rescue(machine: Machine) -> str:
    report = _watch(machine, _torch_job(machine, "rescue"), STOPPED, "--rescue=saved")
    _expect("rescues", [(each["rank"], each["step"], each["problem"]) for each in report["rescues"]], [(0, "7", "")])
    equal = "import torch; good, saved = torch.load('good.pt', 'cpu'), torch.load('saved/rank-0.pt')['models'][0]; "
    equal += "print(all(good[name].equal(saved[name]) for name in good), end='')"
    _expect("equal weights", subprocess.check_output([sys.executable, "-c", equal], text=True), "True")
    return "the weights of step 7 were saved from behind a stuck stream"


def _warns(scenario: str, kind: str, words: str) -> Check:
    def run(machine: Machine) -> str:
        findings = _findings(_watch(machine, _torch_job(machine, scenario), 0))
        _expect("findings", [(each["kind"], words in each["summary"]) for each in findings], [(kind, True)])
        return str(findings[0]["summary"])

    return Check(run, 60)


def _healthy(machine: Machine, command: list[str]) -> str:
    report = _watch(machine, command, 0)
    require_all_checked(Path("out"))
    _expect("findings", _findings(report), [])
    return f"{report['operations_checked']} calls checked"


def _found(machine: Machine, command: list[str], kind: str, words: str, *flags: str, status: int = STOPPED) -> str:
    finding = _watch(machine, command, status, *flags)["findings"][0]
    _expect(finding["summary"], (finding["kind"], words in finding["summary"]), (kind, True))
    return str(finding["summary"])


def _torch_job(machine: Machine, name: str) -> list[str]:
    return [sys.executable, str(Path(__file__).with_name("job.py")), name, machine.device]


def _on_gpu(check: Callable[[Machine], str]) -> Callable[[Machine], str]:
    def run(machine: Machine) -> str:
        if machine.device != "cuda":
            raise NeedsGpu
        return check(machine)

    return run


def _finds(
    scenario: str, kind: str, words: str, *flags: str, variables: Sequence[str] = (), status: int = STOPPED
) -> Check:
    return Check(
        _on_gpu(lambda m: _found(m, [*variables, *_torch_job(m, scenario)], kind, words, *flags, status=status)), 60
    )


def _versions(machine: Machine) -> str:
    # This is the first check to load the trainer's CUDA code, with pip's cuBLAS and NCCL.
    counted = subprocess.run([PREFIX / "lib/rankwatch/rankwatch-train-cuda", "--exit-with-gpu-count"], check=False)
    _expect("GPUs that the trainer sees", counted.returncode, len(machine.gpus))
    nccl = ".".join(map(str, machine.nccl))
    return f"on {machine.device}: PyTorch {machine.torch}, NCCL {nccl}, GPUs: {', '.join(machine.gpus) or 'none'}"


def _kernels(machine: Machine) -> str:
    ended = subprocess.run(
        [BUNDLE / "bin/kernel_check", machine.device], stdout=subprocess.PIPE, text=True, check=False
    )
    if ended.returncode:
        raise RuntimeError(f"status {ended.returncode}: {ended.stdout}")
    return ended.stdout


def _accuracy(machine: Machine) -> str:
    subprocess.run([TRAIN, f"--device={machine.device}", "--batch=8", "--summary=summary.json"], check=True)
    summary = json.loads(Path("summary.json").read_text())
    text = f"accuracy {summary['accuracy']:.3f} and mean IoU {summary['mean_iou']:.3f} in {summary['seconds']:.1f} s"
    _expect(f"{text} reach 0.90 and 0.70", summary["accuracy"] >= 0.90 and summary["mean_iou"] >= 0.70, True)
    return text


def _demo(machine: Machine) -> str:
    train = [TRAIN, f"--device={machine.device}", "--steps=500"]
    bug = _found(machine, [*train, "--reduce=per-key"], "KEY_MISMATCH", "loss_bbox and loss_mask")
    return f"{bug}; fixed: {_healthy(machine, [*train, '--reduce=present'])}"


def _timed(measure: Callable[[Costs, Machine], dict[str, str]]) -> Callable[[Machine], str]:
    def run(machine: Machine) -> str:
        rounds, turns = (2, 15) if machine.device == "cuda" else (1, 2)
        figures = measure(Costs(PREFIX, sys.executable, machine.device, Path.cwd(), rounds, turns), machine)
        return "; ".join(f"{name} {text}" for name, text in figures.items())

    return run


def _nccl_job(machine: Machine) -> list[str]:
    host = [f"LD_LIBRARY_PATH={PREFIX / 'lib/rankwatch/host'}"] if machine.device == "cpu" else []
    return ["env", *host, str(BUNDLE / "bin/nccl_job")]


CHECKS = {
    "held-stream": Check(_on_gpu(lambda m: _held_stream(m, signal.SIGCONT)), 60),
    "agent-killed": Check(_on_gpu(lambda m: _held_stream(m, signal.SIGKILL)), 60),
    "versions": Check(_versions, 30),
    "kernels": Check(_kernels, 30),
    "accuracy": Check(_accuracy, 60),
    "demo": Check(_demo, 60),
    "healthy-ddp": Check(lambda m: _healthy(m, _torch_job(m, "healthy")), 60),
    "missing-key": Check(
        lambda m: _found(m, _torch_job(m, "missing-key"), "KEY_MISMATCH", "rank 1 is missing the key loss_bbox"), 60
    ),
    "repair": Check(_repair, 60),
    "rescue": Check(_rescue, 60),
    "flipped-bit": _warns("flipped-bit", "REPLICA_DRIFT", "at step 8"),
    "same-data": _warns("same-data", "SAME_DATA", "from step 0"),
    "digest-memory": Check(_on_gpu(_digest_memory), 60),
    "stall": Check(lambda m: _found(m, _torch_job(m, "stall"), "STALL", "for rank 1", *PATIENCE), 60),
    "endless-kernel": _finds("endless-kernel", "STALL", "the GPU of rank 1", *PATIENCE),
    "host-cycle": _finds("host-cycle", "DEADLOCK", "wait for each other"),
    "stream-cycle": _finds("stream-cycle", "DEADLOCK", "wait for each other"),
    "batch": _finds("batch", "STALL", "for rank 1", *PATIENCE),
    "split": _finds("split", "STALL", "for rank 1", *PATIENCE),
    "no-events": _finds("stall", "STALL", "for rank 1", *PATIENCE, "--gpu-events=off"),
    "non-blocking": _finds("stall", "STALL", "for rank 1", *PATIENCE, variables=["TORCH_NCCL_USE_COMM_NONBLOCKING=1"]),
    "timeout": _finds(
        "timeout", "STALL", "rank 0 gave up", variables=["TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC=100"], status=1
    ),
    "slow-gpu": Check(_on_gpu(_slow_gpu), 60),
    "idle-all-to-all": Check(_on_gpu(lambda m: _healthy(m, _torch_job(m, "idle-all-to-all"))), 60),
    "graph-capture": Check(_on_gpu(_graph_capture), 60),
    "nccl-call-ns": Check(_timed(lambda costs, m: costs.nccl_call_ns(_nccl_job(m))), 40),
    "torch-call-us": Check(_timed(lambda costs, m: costs.torch_call_us(m.timed_ranks)), 220),
    "ddp-step-us": Check(_timed(lambda costs, m: costs.ddp_step_us(m.timed_ranks)), 220),
    "trainer-speed": Check(_timed(lambda costs, _: costs.trainer_images_per_second(batch=8, steps=1000)), 90),
}
