"""`--rescue`."""

import re
import signal

import pytest

from tests.harness import ROOT

JOB = ROOT / "tests/jobs/rescued.py"
RESCUE = ["--rescue=saved"]


def weights(result):
    assert result.status == 0, result.stderr
    return sorted(re.findall(r"weights \d \w+", result.stdout))


def files(shell):
    return sorted(path.name for path in (shell.folder / "saved").iterdir())


def outcomes(result):
    return {each["rank"]: each["problem"] or int(each["step"]) for each in result.report["rescues"]}


def test_resumed_job_ends_as_one_that_never_stopped(shell, each_backend):
    whole = weights(shell.run(each_backend, JOB, "replicas"))
    result = shell.watch(each_backend, JOB, "replicas", flags=RESCUE, FAULT="mismatch")
    result.error("REDUCE_OP_MISMATCH", [0, 1])
    assert files(shell) == ["rank-0.pt"]
    said = f"ank 0 saved the weights of step 4 in {shell.folder}/saved/rank-0.pt"
    assert all(said in text for text in (result.text, result.stderr, (result.out / "report.html").read_text()))
    assert weights(shell.run(each_backend, JOB, "replicas", RESUME="saved/rank-0.pt")) == whole != []

    # Each of these finds the earlier files in its way.
    first = (shell.folder / "saved/rank-0.pt").read_bytes()
    for fault, more, name in [
        ("deadlock", {"CLOSURE": 1}, "rank-0-step-4.pt"),
        ("asleep", {}, "rank-0-step-4-2.pt"),
        ("dead", {}, "rank-1.pt"),
    ]:
        before = files(shell)
        flags = [*RESCUE, *(["--timeout=2s"] if fault == "asleep" else [])]
        result = shell.watch(each_backend, JOB, "replicas", flags=flags, FAULT=fault, **more)
        assert files(shell) == sorted([*before, name]), result.stderr
        assert outcomes(result) == ({0: "it died first", 1: 4} if fault == "dead" else {0: 4})
    same = "import glob, torch; first, *others = (torch.load(each)['models'][0] for each in glob.glob('saved/*')); "
    same += "print([all(first[name].equal(each[name]) for name in first if 'running' not in name) for each in others])"
    assert shell.run(each_backend, "-c", same).stdout == "[True, True, True]\n"
    assert (shell.folder / "saved/rank-0.pt").read_bytes() == first


def test_shards_load_as_the_manual_says(shell, python):
    result = shell.watch(python, JOB, "sharded", flags=RESCUE, FAULT="mismatch")
    assert (files(shell), outcomes(result)) == (["rank-0.pt", "rank-1.pt"], {0: 4, 1: 4})
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs/rescue.md").read_text(), re.DOTALL)[1]
    assert weights(shell.run(python, JOB, "sharded", RESUME=code)) == weights(shell.run(python, JOB, "sharded")) != []


def test_next_replica_saves_if_the_lowest_dies_as_it_does(shell, each_backend):
    result = shell.watch(each_backend, JOB, "dies_as_it_saves", flags=RESCUE, FAULT="mismatch")
    assert (files(shell), outcomes(result)) == (["rank-1.pt"], {0: "it died first", 1: 4})


def test_shard_of_a_dead_rank_is_said_to_be_missing(shell, python):
    result = shell.watch(python, JOB, "sharded", flags=RESCUE, FAULT="dead")
    assert "Rank 0 saved no weights: it died first." in result.text


def test_updates_that_the_host_has_queued_in_vain_are_left_out(shell, gpu_python):
    result = shell.watch(gpu_python, JOB, "runs_ahead", flags=RESCUE, FAULT="mismatch", HOSTS_RUN_AHEAD=1)
    assert outcomes(result) == {0: 4, 1: 4}
    code = "import torch; s = torch.load('saved/rank-0.pt'); "
    code += "print(s['models'][0]['weight'].item(), s['optimizers'][0]['state'][0]['step'].item())"
    assert shell.run(gpu_python, "-c", code).stdout == "5.0 5.0\n"


def test_frozen_rank_leaves_the_saving_to_the_next(shell, python):
    result = shell.watch(python, JOB, "replicas", flags=[*RESCUE, "--timeout=2s"], FAULT="frozen")
    assert outcomes(result)[1] == 4
    assert "rank-1.pt" in files(shell)


@pytest.mark.parametrize(
    ("by", "words"), [("nan", "hold NaN"), ("edit", "changed since step 5"), ("freeing", "let go of")]
)
def test_spoilt_weights_are_not_saved(shell, python, by, words):
    result = shell.watch(python, JOB, "spoilt", flags=RESCUE, FAULT="mismatch", BY=by)
    assert words in outcomes(result)[0]
    assert files(shell) == []


def test_rank_that_has_drifted_does_not_save(shell, python):
    job = shell.start_watching(python, JOB, "spoilt", 3, flags=RESCUE, FAULT="mismatch", BY="drift")
    job.wait_for("[REPLICA_DRIFT]")
    assert outcomes(job.release()) == {0: "a finding puts them in doubt", 1: 5}


def test_update_that_no_gate_held_is_not_saved(shell, python):
    flags = [*RESCUE, "--check=async"]
    job = shell.start_watching(python, JOB, "unheld", flags=flags, FAULT="mismatch")
    job.wait_for("ready", 2)
    job.process.send_signal(signal.SIGSTOP)
    (shell.folder / "go").touch()
    job.wait_for("updated", 2)
    job.process.send_signal(signal.SIGCONT)
    assert set(outcomes(job.finish()).values()) == {"the calls before the update of step 1 are not known to match"}
    assert files(shell) == []


def test_folder_that_cannot_be_made_and_no_grace_are_refused(shell):
    (shell.folder / "file").touch()
    assert "--rescue cannot write to file/saved" in shell.watch("true", flags=["--rescue=file/saved"]).refusal()
    assert "--grace" in shell.watch("true", flags=[*RESCUE, "--grace=0"]).refusal()
