"""Faults that never hang, and correct jobs that look like them."""

import pytest

from tests.harness import ROOT, STOPPED, line_of

JOB = ROOT / "tests/jobs/silent.py"
BY_DESIGN = ROOT / "tests/jobs/by_design.py"
BAD_STEP = 5
AGREE = "the replicas' weights agree"


@pytest.mark.parametrize(
    ("job", "culprits", "cause", "line"),
    [
        ("bypassed", [0, 1, 2], "wrapper_bypassed", "# around"),
        ("never_synced", [0, 1, 2], "update_after_no_sync", "# update"),
        ("skipped_update", [1], "update_skipped", None),
        ("own_rate", [1], "settings_differ", "# update"),
        ("own_rate_of_a_copy", [1], "settings_differ", None),
        ("unfrozen", [0, 1, 2], "late_parameter", None),
        ("loaded_on_one_rank", [1], "weights_loaded", "# load"),
        ("state_reset_on_one_rank", [1], "optimizer_state_differs", "# update"),
    ],
)
def test_drift_is_named_with_its_cause_within_four_steps(shell, each_backend, job, culprits, cause, line):
    result = shell.watch(each_backend, JOB, job, 3)
    finding = result.warning("REPLICA_DRIFT", culprits)
    assert (finding["cause"], len(result.findings)) == (cause, 1), result.text
    assert int(finding["drift"]["agreed_step"]) <= BAD_STEP <= int(finding["step"]) < BAD_STEP + 4
    assert line is None or line_of(JOB, line) in result.text
    assert AGREE not in result.stderr


@pytest.mark.parametrize(
    ("job", "cause"), [("unaveraging_hook", "comm_hook_differs"), ("set_after_wrapping", "unequal_start")]
)
def test_drift_from_the_first_step(shell, python, job, cause):
    assert shell.watch(python, JOB, job).warning("REPLICA_DRIFT", [0, 1])["cause"] == cause


def test_every_fix_works(shell, each_backend):
    assert shell.watch(each_backend, JOB, "all_fixed", FIXED=1).healthy() > 100


def test_drift_on_an_old_release_replays_from_the_trace(shell, old_python):
    result = shell.watch(old_python, JOB, "own_rate", 3)
    assert "learning rate was 0.05 on rank 1, 0.1 on ranks 0, 2" in result.text
    assert shell.run("rankwatch", "analyze", "out").stdout.split("fix:")[0] == result.text.split("fix:")[0]


def test_one_flipped_bit_points_at_the_hardware(shell, python):
    finding = shell.watch(python, JOB, "flipped_bit", 3).warning("REPLICA_DRIFT", [1])
    assert (finding["cause"], finding["drift"]["parameters"]) == ("suspect_hardware", ["200.weight"])
    assert finding["culprit_locations"][0]["host"] in finding["advice"]


def test_shard_is_compared_with_its_copy(shell, each_backend):
    result = shell.watch(each_backend, JOB, "hybrid_shards", 4)
    assert result.warning("REPLICA_DRIFT", [1, 3])["cause"] == "settings_differ"


def test_drift_can_stop_the_job_or_go_unchecked(shell, python):
    shell.watch(python, JOB, "flipped_bit", 3, flags=["--stop-on=REPLICA_DRIFT"]).error("REPLICA_DRIFT", [1])
    result = shell.watch(python, JOB, "own_rate", flags=["--replicas=off"])
    assert result.healthy() > 12
    assert AGREE not in result.stderr


@pytest.mark.parametrize(
    ("job", "cause", "step"),
    [
        ("no_sampler", "no_distributed_sampler", 0),
        ("one_seed", "same_seed", 0),
        ("restored_generator", "generator_restored", BAD_STEP),
    ],
)
def test_same_data_is_named_with_its_start(shell, each_backend, job, cause, step):
    finding = shell.watch(each_backend, JOB, job).warning("SAME_DATA", [0, 1])
    assert (finding["cause"], finding["same_data"]["inputs"], int(finding["step"])) == (cause, ["input"], step)


@pytest.mark.parametrize(
    ("job", "cause", "line"),
    [
        ("used_before_wait", "use_before_wait", "# early use"),
        ("returned_before_wait", "use_before_wait", "# early return"),
        ("updated_before_wait", "update_before_wait", "# early update"),
    ],
)
def test_missing_wait_is_named_with_its_line(shell, each_backend, job, cause, line):
    result = shell.watch(each_backend, JOB, job)
    assert result.warning("NOT_AWAITED", [0, 1])["cause"] == cause
    assert line_of(JOB, line) in result.text


@pytest.mark.parametrize("operation", ["all_reduce", "broadcast"])
def test_layout_that_scrambles_a_tensor_is_an_error(shell, each_backend, operation):
    assert "scrambled" in shell.run(each_backend, JOB, "scrambled", 3, OPERATION=operation).stdout
    finding = shell.watch(each_backend, JOB, "scrambled", 3, OPERATION=operation).error("LAYOUT_MISMATCH", [1])
    assert "rank 1 is channels-last where that of ranks 0, 2 is contiguous" in finding["summary"]


def test_buffers_in_another_order_are_an_error(shell, each_backend):
    result = shell.watch(each_backend, JOB, "registered_in_another_order", 3)
    assert result.error("KEY_MISMATCH", [1])["cause"] == "registration_order"


@pytest.mark.parametrize(
    ("job", "status", "causes"),
    [
        ("moved_after_wrapping", 0, ["gradients_not_averaged"]),
        ("capacity_by_own_tokens", STOPPED, ["size_differs"]),
        ("clipped_on_one_dtensor_rank", 0, ["drift_unexplained"]),
        ("clipped_on_one_plain_rank", 0, []),
    ],
)
def test_bugs_that_traincheck_collected(shell, each_backend, job, status, causes):
    result = shell.watch(each_backend, JOB, job)
    assert (result.status, [finding["cause"] for finding in result.findings]) == (status, causes), result.stderr


@pytest.mark.parametrize(
    ("job", "ranks", "agree"),
    [("copies", 2, True), ("sharded_optimizer", 2, True), ("local_sgd", 2, False), ("meshes", 4, True)],
)
def test_what_differs_by_design_raises_no_alarm(shell, each_backend, job, ranks, agree):
    result = shell.watch(each_backend, BY_DESIGN, job, ranks)
    assert result.healthy() > 5
    assert (AGREE in result.stderr) == agree


def test_properties_of_digests(shell, each_backend):
    script = ROOT / "tests/jobs/digest_properties.py"
    result = shell.watch(each_backend, script)
    assert result.status == 0, result.stderr
    assert int(result.stdout.split()[0]) >= 10
