"""The wrapper, preloaded into C programs that run on the host transport."""

import re

import pytest

from tests.harness import ROOT, line_of

COLLECTIVES = "all_reduce:4 reduce:4 reduce_scatter:4 broadcast:4 all_gather:4 all_to_all:4 gather:4 scatter:4"
WAYS = [
    "config",
    "scalable",
    "split",
    "split_in_group",
    "split_after_shrinks",
    "shrink",
    "threads",
    "init_all",
    "fork_after_use",
    "grow",
]


@pytest.mark.parametrize("check", ["step", "op", "async"])
def test_matching_calls_pass(shell, program, check):
    ring = [f"( send:3:7:0:{(rank + 1) % 3} recv:3:7:0:{(rank - 1) % 3} all_reduce )" for rank in range(3)]
    result = shell.watch(program("scripted"), *(f"{COLLECTIVES} {calls}" for calls in ring), flags=[f"--check={check}"])
    assert result.healthy() == 8 + 3 + 1
    assert result.stderr.splitlines()[0] == "rankwatch: watching 3 of 3 ranks"
    assert result.report["world_size"] == 3


@pytest.mark.parametrize(
    ("usual", "odd", "kind", "summary"),
    [
        ("all_reduce", "all_gather", "OP_MISMATCH", "rank 1 calls all_gather where ranks 0, 2 call all_reduce"),
        ("all_reduce:4:7", "all_reduce:4:2", "DTYPE_MISMATCH", "passes i32 to all_reduce where ranks 0, 2 pass f32"),
        ("all_gather:4", "all_gather:5", "SIZE_MISMATCH", "rank 1 passes 5 elements to all_gather"),
        ("all_gather:4", "all_gather:0 all_reduce", "SIZE_MISMATCH", "rank 1 passes 0 elements to all_gather"),
        ("all_reduce:4:7:0", "all_reduce:4:7:2", "REDUCE_OP_MISMATCH", "rank 1 reduces with max"),
        ("broadcast:4:7:0:0", "broadcast:4:7:0:1", "ROOT_MISMATCH", "rank 1 names rank 1 as the root of broadcast"),
        ("( all_reduce reduce )", "( reduce all_reduce )", "OP_MISMATCH", "rank 1 calls reduce"),
    ],
)
def test_unchanged_program_gets_each_mismatch_reported(shell, program, usual, odd, kind, summary):
    result = shell.watch(program("scripted"), usual, odd, usual)
    assert summary in result.error(kind, [1])["summary"]
    call = "nccl" + usual.strip("( ").split(":")[0].split()[0].title().replace("_", "")
    assert line_of(ROOT / "tests/programs/scripted.c", call + "(") in result.text
    assert result.text.splitlines()[0] in result.stderr


def test_send_is_compared_with_its_receive(shell, program):
    result = shell.watch(program("scripted"), "send:4:7:0:1", "recv:5:7:0:0")
    summary = result.error("SIZE_MISMATCH", [0, 1])["summary"]
    assert summary == "rank 1 expects 5 elements where rank 0 sends 4 elements"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("bcast:4:7", "broadcast:16:1"),
        ("all_reduce:0 all_reduce", "all_reduce"),
        ("refused all_reduce", "all_reduce"),
        ("( all_gather )simulate all_reduce", "all_reduce"),
    ],
)
def test_differences_that_nccl_allows_are_no_error(shell, program, first, second):
    assert shell.watch(program("scripted"), first, second).healthy() == 1


def test_site_without_debug_information_is_an_offset(shell, program):
    result = shell.watch(program("scripted", "-g0"), "all_reduce:1", "all_reduce:2")
    assert re.search(r"scripted\d+\+0x[0-9a-f]+ in \w+ +\(build with -g", result.text), result.text


@pytest.mark.parametrize("how", WAYS)
def test_each_way_to_make_a_communicator_is_followed(shell, program, how):
    result = shell.watch(program("lifecycle"), how)
    assert result.healthy() > 0
    assert (result.report["ranks_seen"], result.report["world_size"]) == (4, 4)


@pytest.mark.parametrize("how", WAYS)
def test_mismatch_is_found_on_each_kind_of_communicator(shell, program, how):
    shell.watch(program("lifecycle"), how, "faulty").error("SIZE_MISMATCH", [3])


@pytest.mark.parametrize(
    ("how", "cause", "words"),
    [("wrong_size", "group_size_differs", "rank 1 gives it 5 ranks"), ("same_rank", "rank_claimed_twice", "same rank")],
)
def test_ranks_that_disagree_on_a_communicator_and_the_fix(shell, program, how, cause, words):
    finding = shell.watch(program("lifecycle"), how).error("GROUP_MISMATCH", [1])
    assert (finding["cause"], words in finding["summary"]) == (cause, True)
    assert shell.watch(program("lifecycle"), "config").healthy() == 2


def test_keys_in_another_order_and_the_fix(shell, program):
    reordered = program("reordered", "-lrankwatch")
    assert shell.watch(reordered).error("KEY_MISMATCH", [1])["cause"] == "key_order_in_cpp"
    assert shell.watch(reordered, "sorted").healthy() == 8


def test_shared_id_is_left_unwatched(shell, program):
    result = shell.watch(program("scripted"), "all_reduce", "all_reduce", NCCL_COMM_ID="127.0.0.1:1")
    assert result.status == 0
    assert "NCCL_COMM_ID" in result.report["unchecked"][0]


@pytest.mark.parametrize("check", ["step", "op"])
def test_c_api_names_the_key_and_the_gate_stops_the_update(shell, program, check):
    result = shell.watch(program("labelled", "-lrankwatch"), "loss_bbox", flags=[f"--check={check}"])
    finding = result.error("KEY_MISMATCH", [1])
    assert (finding["missing_keys"], finding["step"]) == (["loss_bbox"], "3")
    assert 'Rank 1 noted: "0 ground-truth boxes"' in result.text
    assert "The weights were last updated at step 2." in result.text
    assert result.stdout.count("updated 2") == 2
    assert "updated 3" not in result.stdout


def test_async_check_still_finds_the_key(shell, program):
    result = shell.watch(program("labelled", "-lrankwatch"), "loss_bbox", flags=["--check=async"])
    assert result.error("KEY_MISMATCH", [1])["missing_keys"] == ["loss_bbox"]


def test_op_check_never_forwards_a_mismatched_call(shell, program):
    result = shell.watch(program("scripted"), "all_reduce:1:7:0 say", "all_reduce:1:7:2 say", flags=["--check=op"])
    result.error("REDUCE_OP_MISMATCH", [0, 1])
    assert result.stdout == ""


def test_key_stays_text(shell, program):
    result = shell.watch(program("labelled", "-lrankwatch"), "\033[2J損\n")
    assert result.error("KEY_MISMATCH", [1])["missing_keys"] == ["\\x1b[2J損\\x0a"]
    assert "\033" not in result.stderr + result.text


def test_collective_with_a_configuration_pairs_with_the_plain_one(shell, program):
    assert shell.watch(program("scripted"), "configured broadcast", "all_reduce broadcast").healthy() == 2
    shell.watch(program("scripted"), "all_reduce", "configured:2", "configured").error("SIZE_MISMATCH", [1])
