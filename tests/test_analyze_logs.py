"""`rankwatch analyze` on the output of jobs that ran without it."""

import gzip
import io
import itertools
import pickle
import random
import tarfile
import zipfile

import pytest

from tests.harness import ROOT, line_of
from tools.dev.job_logs import RELEASES, dump_signal, failed, hung, timeout, torchrun, traceback
from tools.dev.nccl_dumps import world, write

ABORT = -6
LOST = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.2]:4242"
CHAIN = "[rank1]: During handling of the above exception, another exception occurred:\n"
RAISED = traceback("KeyError: 'boxes'", 1) + traceback(LOST, 0, 25) + torchrun(3, {0: 1, 1: 1})


def answer(result):
    assert result.status != 2, result.stderr
    return [(each["kind"], each["cause"], each["culprits"]) for each in result.findings]


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("absent", [0, 3])
def test_absent_rank_is_named_and_not_torchruns_root_cause(analyze, release, absent):
    assert answer(analyze(hung(release, absent=absent))) == [("STALL", "absent_in_logs", [absent])]


def test_rank_that_is_behind_is_shown_with_the_call_and_its_line(analyze):
    result = analyze(hung())
    assert result.error("STALL", [2])["summary"].startswith("rank 2 never made all_reduce #11")
    assert "train.py:31 in step" in result.text


def timeouts(ranks, **options):
    return "".join(timeout(rank, **options) for rank in ranks)


CASES = {
    "sizes": (timeouts([0, 2]) + timeout(1, call=("ALLREDUCE", 1)), "SIZE_MISMATCH", "calls_differ_in_logs", [1]),
    "operations": (timeouts([0, 1]) + timeout(2, call=("BROADCAST", 1)), "OP_MISMATCH", "calls_differ_in_logs", [2]),
    "uneven all-to-all": (
        timeout(0, call=("ALLTOALL_BASE", 3)) + timeout(1, call=("ALLTOALL_BASE", 5)) + torchrun(2, {0: ABORT}),
        *("STUCK_COLLECTIVE", "transport", []),
    ),
    "overtaken": (timeouts([0, 2], sequence=12) + timeout(1), "STALL", "overtaken_in_logs", [1]),
    "chain": (
        timeout(0, seat=("3", 0)) + timeouts([2, 3]) + dump_signal(0, 10, 10) + torchrun(4, {2: ABORT}),
        *("STALL", "absent_in_logs", [1]),
    ),
    "other groups, unnamed": (
        timeouts([0, 2], release="2.0", sequence=900) + timeout(1, "2.0"),
        *("STALL", "timeouts_in_logs", []),
    ),
    "a wrapped line": (
        timeouts([0, 2, 3]) + timeout(1, "2.2").replace("OpType", "OpT\nype"),
        *("STALL", "timeouts_in_logs", []),
    ),
    "counts from long before": (
        dump_signal(0, 3, 3).replace("Received a dump signal", "NCCL Work update periodically")
        + timeouts([1])
        + torchrun(4, {1: ABORT}),
        *("STALL", "timeouts_in_logs", []),
    ),
    "a stuck watchdog": (
        "[rank0]: ProcessGroupNCCL's watchdog got stuck for 480 seconds\n" + torchrun(2, {0: ABORT}),
        *("RANK_EXITED", "first_failure_elsewhere", []),
    ),
    "a gap in the ranks": (timeouts([1, 2, 3], release="2.2"), "STALL", "absent_in_logs", [0]),
    "only the second node": (timeouts(range(4, 8)) + torchrun(4, {0: ABORT}, 4), "STALL", "timeouts_in_logs", []),
    "ended before their timeouts": (timeout(5) + torchrun(8, {5: ABORT}), "STALL", "timeouts_in_logs", []),
    "repeats that Ray left out": (
        timeouts([0, 1]) + timeout(3, "2.2").strip() + " [repeated 2x across cluster]\n",
        *("STALL", "timeouts_in_logs", []),
    ),
    "first of two tracebacks": (RAISED, "RANK_EXITED", "exception", [1]),
    "cause after its effect": (
        traceback(LOST, 0) + traceback("OSError: x", 1),
        "RANK_EXITED",
        "exception",
        [1],
    ),
    "exception on another node": (
        traceback("ValueError: x", 5) + torchrun(4, {1: 1}, 4, 700) + timeouts(range(4)) + torchrun(4, {0: ABORT}),
        *("RANK_EXITED", "exception", [5]),
    ),
    "everywhere": (
        "".join(traceback(f"OSError: shard {rank}", rank) for rank in range(2)),
        *("RANK_EXITED", "exception_on_every_rank", []),
    ),
    "memory": (traceback("torch.OutOfMemoryError: CUDA out of memory.", 2), "RANK_EXITED", "out_of_memory", [2]),
    "killed": (traceback(LOST, 0) + torchrun(2, {1: -9, 0: 1}), "RANK_EXITED", "killed", [1]),
    "no label": (traceback("KeyError: 1") + torchrun(4, {3: 1}), "RANK_EXITED", "exception", [3]),
    "no label, and two ranks failed": (
        traceback("KeyError: 1") + traceback(LOST) + torchrun(2, {0: 1, 1: 1}),
        *("RANK_EXITED", "exception", []),
    ),
    "caught long before": (
        traceback("OSError: retrying", top="download") + traceback("OSError: retrying") + hung(),
        *("STALL", "absent_in_logs", [2]),
    ),
    "in a logger's thread": (
        "Exception in thread Thread-2:\n" + traceback("OSError: x", top="_bootstrap_inner") + timeouts([1, 2, 3]),
        *("STALL", "absent_in_logs", [0]),
    ),
    "cleaning up": (
        traceback("KeyError: 1", 1) + CHAIN + traceback(LOST, 1),
        *("RANK_EXITED", "exception", [1]),
    ),
    "spawned": (
        "-- Process 2 terminated with the following error:\n" + traceback("KeyError: 1", top="_wrap"),
        *("RANK_EXITED", "exception", [2]),
    ),
    "srun alone": (
        "".join(f" 3: {line}\n" for line in traceback("KeyError: 1").splitlines()),
        *("RANK_EXITED", "exception", [3]),
    ),
    "task out of memory": ("srun: error: node7: task 5: Out Of Memory\n", "RANK_EXITED", "killed", [5]),
    "only effects": (traceback(LOST, 0) + torchrun(2, {0: 1}), "RANK_EXITED", "first_failure_elsewhere", []),
    "only a summary": (torchrun(4, {2: 1}), "RANK_EXITED", "traceback_elsewhere", [2]),
}


@pytest.mark.parametrize("case", CASES)
def test_case(analyze, case):
    log, *expected = CASES[case]
    assert answer(analyze(log)) == [tuple(expected)]


@pytest.mark.parametrize("between", [failed(1, 1), torchrun(4, {1: 1}, launcher=500)], ids=["restart", "requeue"])
def test_last_attempt_is_the_error_and_the_first_a_warning(analyze, between):
    log = traceback("KeyError: 1", 1) + between + hung()
    result = analyze(log)
    assert answer(result) == [("STALL", "absent_in_logs", [2]), ("RANK_EXITED", "exception", [1])]
    assert "warning: in the first attempt, rank 1 raised KeyError" in result.text


PREFIXES = ["", "0: ", "[default0]:", "\x1b[36m(RayTrainWorker pid=77, ip=10.0.0.3)\x1b[0m ", "node-3: "]
PREFIXES += ["[pod/train-0/main] 2026-01-31T09:45:00.123456789Z ", "[1,0]<stderr>:"]
NOISE = ["step 5: loss 1.5\n", " 40%|\u2588\u2588   | 4/10 [00:01<00:02]\r", "{'loss': 1.5}\n", "Epoch: 3\n", "\n"]
SAVES = [
    str.encode,
    lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    lambda text: "\n".join(line.rstrip() for line in text.split("\n")).rstrip().encode(),
    lambda text: text.encode("cp1252", "replace") + b"\xe9\n",
    lambda text: gzip.compress(text.encode()),
]


@pytest.mark.parametrize("seed", range(60))
def test_answer_is_the_same_however_the_log_was_kept(analyze, seed):
    chance = random.Random(seed)
    size = chance.randrange(3, 9)
    culprit = chance.randrange(size)
    if seed % 2:
        log, expected = hung(chance.choice(RELEASES), size, culprit), ("STALL", "absent_in_logs", [culprit])
    else:
        texts = [traceback("KeyError: 1" if rank == culprit else LOST, rank).splitlines(True) for rank in range(size)]
        turns = [rank for rank in range(size) for _ in texts[rank]]
        chance.shuffle(turns)
        log = "".join(texts[rank].pop(0) for rank in turns) + torchrun(size, dict.fromkeys(range(size), 1))
        expected = "RANK_EXITED", "exception", [culprit]
    prefix = chance.choice(PREFIXES)
    lines = [chance.choice(NOISE) * chance.randrange(3) + prefix + line for line in log.splitlines(True)]
    # So that the reader's chunks end anywhere in it.
    padding = "step 1 loss 2.5\n" * chance.randrange(16_000, 16_400)
    assert answer(analyze(chance.choice(SAVES)(padding + "".join(lines)))) == [expected]


def test_log_that_is_cut_anywhere_never_blames_a_rank_that_only_suffered(analyze):
    lines = RAISED.splitlines(True)
    for start, end in itertools.product(range(6), range(6, len(lines), 3)):
        assert answer(analyze("".join(lines[start:end]) + lines[end][:9]))[0][2] == [1]


def test_stray_nul_does_not_make_a_log_binary(analyze):
    analyze("step 1\0\n" + RAISED).error("RANK_EXITED", [1])


def test_standard_input(shell):
    (shell.folder / "log").write_text(hung())
    for command in ("cat log | rankwatch analyze", "gzip <log | rankwatch analyze -", "rankwatch analyze <log"):
        shell.run("sh", "-c", f"{command} --out=out").error("STALL", [2])


def test_a_file_for_each_rank_in_torchruns_folders(shell):
    for attempt, rank, text in [(0, 0, "OSError: x"), (1, 0, LOST), (1, 1, "KeyError: 1")]:
        (folder := shell.folder / f"logs/id/attempt_{attempt}/{rank}").mkdir(parents=True)
        (folder / "stderr.log").write_text(traceback(text, rank))
    assert [each[2] for each in answer(shell.run("rankwatch", "analyze", "logs", "--out=out"))] == [[1], [0]]


def test_other_files_of_the_job_do_not_hide_its_log(shell):
    (folder := shell.folder / "run").mkdir()
    (folder / "train.log").write_text(hung())
    (folder / "scaler.pkl").write_bytes(pickle.dumps(range(3)))
    (folder / "notes.py").write_text(traceback("KeyError: 1", 0))
    shell.run("rankwatch", "analyze", "run", "--out=out").error("STALL", [2])


def test_logs_of_two_jobs_are_refused(shell):
    for number in (1, 2):
        (shell.folder / f"slurm-{number}.out").write_text(torchrun(2, {1: 1}, launcher=100 * number))
    assert "logs of two jobs" in shell.run("rankwatch", "analyze", "slurm-1.out", "slurm-2.out").refusal()


def test_log_with_no_failure_says_what_was_looked_for(analyze):
    assert "timeouts of PyTorch's watchdog" in analyze("step 1\n" + traceback("OSError: x", top="retry")).refusal()
    cancelled = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-31T09:45:00 DUE TO TIME LIMIT ***\n"
    assert "DUE TO TIME LIMIT" in analyze(cancelled).refusal()


def test_text_of_a_log_stays_text(analyze):
    result = analyze(traceback("KeyError: <script>\x1b]0;x\x07", 1))
    assert "\x1b" not in result.stdout and "<script>" not in (result.out / "report.html").read_text()


@pytest.mark.parametrize(
    ("log", "expected"),
    [(RAISED, [("RANK_EXITED", [1]), ("STALL", [1])]), (hung(size=3, absent=1), [("STALL", [1])])],
    ids=["raised", "hung"],
)
def test_log_is_used_with_the_dumps(shell, log, expected):
    ranks = world(3)
    for recorder in ranks:
        recorder.call("all_reduce", state="scheduled")
    write(shell.folder / "left", [ranks[0], None, ranks[2]])
    (shell.folder / "left/slurm-1.out").write_text(log)
    result = shell.run("rankwatch", "analyze", "left", "--out=out")
    assert [(kind, culprits) for kind, _, culprits in answer(result)] == expected
    assert result.report["from_dumps"] and result.report["from_logs"]


def test_rank_with_no_dump_is_not_blamed_if_it_timed_out_too(shell):
    ranks = world(3)
    for recorder in ranks:
        recorder.call("all_reduce", state="scheduled")
    write(shell.folder / "left", [ranks[0], None, ranks[2]])
    (shell.folder / "left/slurm-1.out").write_text(timeouts(range(3)) + torchrun(3, {0: ABORT}))
    shell.run("rankwatch", "analyze", "left", "--out=out").error("STUCK_COLLECTIVE", [])


def archive(path, name, content):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as packed:
            packed.writestr(name, content)
        return path
    with tarfile.open(path, "w:" + path.suffix[1:].replace("tar", "")) as packed:
        entry = tarfile.TarInfo(name)
        entry.size = len(content)
        packed.addfile(entry, io.BytesIO(content))
    return path


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tar.xz", "a.tar.bz2"])
def test_archive_is_read_and_leaves_nothing_behind(shell, name):
    path = archive(shell.folder / name, "../../../job.log", hung().encode())
    shell.run("rankwatch", "analyze", path, "--out=out").error("STALL", [2])
    assert list(shell.folder.glob("rankwatch-*")) == list(shell.folder.rglob("job.log")) == []


def test_what_is_built_to_expand_is_refused(shell, analyze):
    assert "longer than the limit of 16 MB" in analyze(b"x" * (100 << 20)).refusal()
    assert "expands past the limit" in analyze(gzip.compress(b"\n" * (100 << 20))).refusal()
    for name in ("a.zip", "a.tar.gz"):
        path = archive(shell.folder / name, "job.log", bytes(100 << 20))
        assert f"{name}: it expands past the limit" in shell.run("rankwatch", "analyze", path).refusal()


@pytest.mark.parametrize(
    ("fault", "kind", "code"), [("raises", "RANK_EXITED", "{}[step]"), ("absent", "STALL", "dist.all_reduce(")]
)
def test_what_pytorch_really_prints(shell, analyze, python, fault, kind, code):
    job = ROOT / "tests/jobs/unwatched.py"
    launcher = [python, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=3"]
    result = analyze(shell.run(*launcher, job, fault, TIMEOUT=3, GLOO_SOCKET_IFNAME="lo").stderr)
    result.error(kind, [1])
    assert line_of(job, code) in result.text
