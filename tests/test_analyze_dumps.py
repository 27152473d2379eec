"""`rankwatch analyze` on made-up dumps of NCCL jobs. test_pytorch_dumps.py has real ones, from Gloo."""

import gzip
import json
import os
import pickle
import random

import pytest

from tools.dev.nccl_dumps import START_NS, Recorder, world, write

PENDING = "scheduled"


@pytest.fixture
def analyze(shell):
    def run(dumps, **options):
        write(shell.folder / "dumps", dumps, **options)
        return shell.run("rankwatch", "analyze", "dumps", "--out=out")

    return run


def trained(ranks, steps=20):
    for recorder in ranks:
        for step in range(steps):
            recorder.call("all_reduce", 1 + step % 3)
    return ranks


def hung(size=4, absent=2):
    ranks = trained(world(size))
    for recorder in ranks[:absent] + ranks[absent + 1 :]:
        recorder.call("all_reduce", state=PENDING, line=31)
    return ranks


def in_pairs(size):
    """Each rank is in the world, and in a pair with its neighbour."""
    ranks = [Recorder({"0": range(size), str(1 + rank // 2): [rank & ~1, rank | 1]}) for rank in range(size)]
    for rank, recorder in enumerate(trained(ranks)):
        recorder.call("_all_gather_base", group=str(1 + rank // 2))
    return ranks


def test_finished_job_is_healthy(analyze):
    assert analyze(trained(world(3))).healthy() == 20


@pytest.mark.parametrize(
    ("kind", "call"),
    [
        ("OP_MISMATCH", {"name": "broadcast"}),
        ("SIZE_MISMATCH", {"name": "all_reduce", "size": 9}),
        ("DTYPE_MISMATCH", {"name": "all_reduce", "dtype": "BFloat16"}),
    ],
)
def test_mismatch_is_named_with_the_users_line(analyze, kind, call):
    ranks = hung()
    ranks[2].call(**call, state=PENDING, line=57)
    result = analyze(ranks)
    result.error(kind, [2])
    assert "train.py:57" in result.text
    assert "distributed_c10d.py" not in result.text


@pytest.mark.parametrize("version", ["2.4", "2.7", "2.10"])
def test_rings_that_wrapped_at_different_points(analyze, version):
    dumps = [recorder.pickled(ring, version) for recorder, ring in zip(hung(), (3, 21, 1, 9))]
    result = analyze(dumps)
    result.error("STALL", [2])
    assert "train.py:31" in result.text


def test_rank_with_an_empty_dump_is_placed_by_its_status(analyze):
    analyze([recorder.pickled(ring=rank != 2) for rank, recorder in enumerate(hung())]).error("STALL", [2])


@pytest.mark.parametrize("left", [None, b"", hung()[2].pickled()[:500]], ids=["no_file", "no_bytes", "cut_off"])
def test_rank_that_left_no_dump(analyze, left):
    result = analyze([left if rank == 2 else recorder for rank, recorder in enumerate(hung())])
    result.error("STALL", [2])
    assert "rank 2, with no dump" in result.report["unchecked"]


def test_missing_dump_that_nobody_waits_for_is_a_warning(analyze):
    result = analyze([None, *trained(world(3))[1:]])
    assert (result.status, [each["summary"] for each in result.findings]) == (0, ["rank 0 left no dump"])


def test_missing_dump_is_not_blamed_where_another_rank_explains_the_wait(analyze):
    analyze([None, *hung()[1:]]).error("STALL", [2])


def test_far_end_of_a_chain_across_groups(analyze):
    ranks = in_pairs(4)
    ranks[2].call("all_reduce", group="2", state=PENDING)
    for recorder in ranks[:2]:
        recorder.call("all_reduce", state=PENDING)
    analyze(ranks).error("STALL", [3])


def test_rank_still_in_a_call_that_its_partner_has_finished(analyze):
    ranks = in_pairs(4)
    ranks[2].call("all_reduce", group="2")
    ranks[3].call("all_reduce", group="2", state=PENDING)
    for recorder in ranks:
        recorder.call("all_reduce", state=PENDING)
    assert "GPU of rank 3" in analyze(ranks).error("STALL", [3])["summary"]


def test_cycle_across_groups(analyze):
    ranks = in_pairs(4)
    for recorder in ranks[:3]:
        recorder.call("all_reduce", state=PENDING)
    ranks[3].call("all_reduce", group="2", state=PENDING)
    assert 3 in analyze(ranks).error("DEADLOCK", [2, 3])["culprits"]


def test_call_that_all_made_and_none_finished(analyze):
    ranks = [recorder.call("all_reduce", state="started") for recorder in trained(world(3))]
    result = analyze(ranks)
    assert (result.status, result.findings[0]["kind"]) == (86, "STUCK_COLLECTIVE")


@pytest.mark.parametrize("ring", [1000, 7])
def test_pipeline_waits_for_the_stage_that_stopped(analyze, ring):
    ranks = world(3)
    for _ in range(5):
        ranks[0].call("send 0->1")
        ranks[1].call("recv 1<-0").call("send 1->2", 8)
        ranks[2].call("recv 2<-1", 8)
    ranks[1].call("recv 1<-0", state=PENDING)
    ranks[2].call("recv 2<-1", 8, state=PENDING)
    analyze([recorder.pickled(ring) for recorder in ranks]).error("STALL", [0])


def test_coalesced_transfers_take_the_state_of_their_last_entry(shell, analyze):
    ranks = world(3)
    for state in ("completed", "completed", PENDING):
        for rank, recorder in enumerate(ranks):
            if rank != 1 or state != PENDING:
                recorder.batch([f"send {rank}->{(rank + 1) % 3}", f"recv {rank}<-{(rank - 1) % 3}"], state=state)
        result = analyze(ranks)
        assert (result.status, len(result.findings)) == ((86, 1) if state == PENDING else (0, 0)), result.text
    result.error("STALL", [1])


@pytest.mark.parametrize("seed", range(12))
def test_any_rank_that_stops_at_any_point_is_found(analyze, seed):
    chance = random.Random(seed)
    size = chance.choice([2, 4, 8])
    ranks, culprit, stop = in_pairs(size), chance.randrange(size), chance.randrange(10)
    stuck = set()
    for position, in_world in enumerate([chance.random() < 0.3 for _ in range(10)] + [True]):
        stuck |= {culprit} if position == stop else set()
        stuck |= {rank for rank in range(size) if (stuck and in_world) or rank ^ 1 in stuck}
        for rank, recorder in enumerate(ranks):
            if rank != culprit or rank not in stuck:
                group = "0" if in_world else str(1 + rank // 2)
                recorder.call("all_reduce", position, group, PENDING if rank in stuck else "completed")
    analyze([recorder.pickled(ring=chance.randrange(12, 40)) for recorder in ranks]).error("STALL", [culprit])


@pytest.mark.parametrize("prefix", ["", "trace", "job1234_try2_", "llama70"])
def test_any_prefix(analyze, prefix):
    analyze(hung(12, absent=10), prefix=prefix).error("STALL", [10])


def named(shell, pattern):
    (shell.folder / "dumps").mkdir()
    for rank, recorder in enumerate(hung()):
        (shell.folder / "dumps" / pattern.format(rank, (rank + 1) % 4, rank // 2)).write_bytes(recorder.pickled())
    return shell.run("rankwatch", "analyze", "dumps", "--out=out")


@pytest.mark.parametrize(
    "pattern", ["trace_{0}.host0{1}", "node{1}_trace_{0}", "trace_{0}.gpu-a{2}", "x{1}_rank{0}_y{1}"]
)
def test_name_with_another_number(shell, pattern):
    named(shell, pattern).error("STALL", [2])


def test_name_in_which_either_number_could_be_the_rank_is_refused(shell):
    assert "ambiguous" in named(shell, "trace_{0}.gpu-a{1}").refusal()


def test_folders_behind_links_are_searched_once(shell):
    write(shell.folder / "scratch/dumps", hung())
    (shell.folder / "job").mkdir()
    for name, target in [("a", "../scratch/dumps"), ("b", "../scratch/dumps"), ("up", ".."), ("self", ".")]:
        (shell.folder / "job" / name).symlink_to(target)
    shell.run("rankwatch", "analyze", "job", "--out=out").error("STALL", [2])


def test_dumps_beside_a_trace_are_mentioned(shell):
    shell.watch("true")
    write(shell.folder / "out/dumps", hung())
    assert "4 Flight Recorder dumps, such as" in shell.run("rankwatch", "analyze", "out").stdout


def test_with_no_path_the_latest_run_and_the_default_dumps_are_offered(shell):
    shell.run("rankwatch", "run", "--", "true")
    write(shell.folder / ".cache/torch", hung(), prefix="comm_lib_trace_rank_")
    line = shell.run("rankwatch", "analyze", HOME=shell.folder, XDG_CACHE_HOME="").refusal()
    assert "rankwatch analyze rankwatch-out/" in line and ".cache/torch/comm_lib_trace_rank_*" in line


def test_files_as_people_have_them(shell):
    forms = [
        ("{}.gz", lambda recorder: gzip.compress(recorder.pickled())),
        ("{}.json", lambda recorder: b"\xef\xbb\xbf" + json.dumps(recorder.dump(), indent=1).encode()),
        ("{}.pkl", lambda recorder: pickle.dumps(recorder.dump(), protocol=5)),
        ("{}.json.gz", lambda recorder: gzip.compress(recorder.json())),
    ]
    for rank, (recorder, (name, content)) in enumerate(zip(hung(), forms)):
        node = shell.folder / f"my dumps/node{7 + rank // 2}"
        node.mkdir(parents=True, exist_ok=True)
        (node / name.format(f"fr_{rank}")).write_bytes(content(recorder))
        (node / f"rank{rank}.log").write_text("{'loss': 1.5}\n")
        (node / "config.json").write_text('{"version": "3"}')
        (node / "optimizer_1.pkl").write_bytes(pickle.dumps(range(3)))
    os.mkfifo(node / "pipe")
    for paths in (["my dumps"], sorted(shell.folder.glob("my dumps/*/*.*"))):
        result = shell.run("rankwatch", "analyze", *paths, "--out=out")
        result.error("STALL", [2])
        assert result.report["unchecked"] == ["calls that were not seen on every rank: 1"]


@pytest.mark.parametrize("size", [4, 6])
def test_two_jobs_in_one_folder(shell, analyze, size):
    write(shell.folder / "dumps", trained([Recorder({"0": range(size)}, START_NS // 2)] * size), "old_")
    assert "dumps of two jobs" in analyze(hung()).refusal()


def test_timeline_has_each_ranks_calls_and_the_finding(shell):
    write(shell.folder / "dumps", hung())
    shell.run("rankwatch", "analyze", "dumps", "--timeline=timeline.json")
    events = json.loads((shell.folder / "timeline.json").read_text())["traceEvents"]
    ranks = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
    assert [ranks[event["pid"]] for event in events if event["name"] == "STALL"] == ["rank 2"]
    calls = [event for event in events if event["name"].startswith("all_reduce")]
    assert len(calls) == 4 * 21 - 1
    assert max(event["ts"] for event in calls) == 20_000


def doubling(levels):
    shared = []
    for _ in range(levels):
        shared = [shared, shared]
    return pickle.dumps({"version": "2.10", "entries": shared}, protocol=2)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: b"\x80\x02cos\nmkdir\n(X\x03\0\0\0rantR.", "would run code"),
        (lambda: b"\x80\x02" + b"](" * 10**6, "nested more than"),
        (lambda: b"\x80\x02N" + b"\x85" * 10**6 + b".", "nested more than"),
        (lambda: b'{"entries":' + b"[" * 10**6, "nested more than"),
        (lambda: doubling(28), "would expand"),
        (lambda: b"\x80\x02]q\0h\0a.", "holds itself"),
        (lambda: b"\x80\x02X\xff\xff\xff\xff", "cut off"),
        (lambda: b"\x80\x02Nr\xff\xff\xff\x7f.", "damaged"),
        (lambda: b"\x80\x02" + b"N" * (20 << 20), "million values"),
        (lambda: gzip.compress(b"\x80\x02") + gzip.compress(bytes(1 << 24)) * 1000, "expands past the limit"),
        (lambda: pickle.dumps({"version": "3.0", "entries": []}), "version 3.0"),
        (lambda: Recorder({"0": [0, 2**31 - 1]}).pickled(), "lists of ranks"),
    ],
)
def test_refusal_names_its_cause_under_a_memory_cap(shell, content, cause):
    write(shell.folder / "dumps", [content()])
    assert cause in shell.run("sh", "-c", "ulimit -v 1048576; exec rankwatch analyze dumps").refusal()
    assert not (shell.folder / "ran").exists()


def test_huge_file_is_refused_unread_under_a_memory_cap(shell):
    write(shell.folder / "dumps", hung())
    os.truncate(shell.folder / "dumps/nccl_trace_rank_1", 50 << 30)
    line = shell.run("sh", "-c", "ulimit -v 262144; exec rankwatch analyze dumps").refusal()
    assert "nccl_trace_rank_1: it is larger than the limit" in line
