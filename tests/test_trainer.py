"""`rankwatch-train`, alone and watched."""

import array
import gzip
import json
import re
import struct

import pytest

from tests.harness import ROOT, line_of, wait_until

TRAIN = ["rankwatch-train", "--device=cpu"]


def weights(shell, name):
    return array.array("f", (shell.folder / name).read_bytes())


def test_empty_batch_is_caught_before_the_weights_change(shell):
    result = shell.watch(*TRAIN, "--ranks=4", "--reduce=per-key", "--save=stopped", "--save-every=1")
    [culprit] = result.report["findings"][0]["culprits"]
    finding = result.error("KEY_MISMATCH", [culprit])
    step = int(finding["step"])
    assert finding["missing_keys"] == ["loss_bbox", "loss_mask"]
    assert f'Rank {culprit} noted: "the batch was empty: 0 ground-truth boxes' in result.text
    assert line_of(ROOT / "trainer/logging.cc", "communicator.Mean(") in result.text
    assert f"last updated at step {step - 1}." in result.text

    assert shell.run(*TRAIN, "--ranks=4", f"--steps={step}", "--save=good").status == 0
    assert weights(shell, "stopped") == weights(shell, "good")

    # One rank sees the same batches in turn, so this one is the culprit's, and has no box loss.
    alone = shell.run(*TRAIN, f"--steps={4 * step + culprit + 1}", "--log-every=1").stdout.splitlines()[:-1]
    assert ["loss_bbox" in line for line in alone] == [True] * (len(alone) - 1) + [False]


def test_unwatched_per_key_loop_logs_wrong_sums(shell):
    flags = ["--ranks=4", "--steps=100", "--log-every=1"]
    right = shell.run(*TRAIN, *flags).stdout.splitlines()
    job = shell.start(*TRAIN, *flags, "--reduce=per-key")

    def logged_a_wrong_sum():
        class_loss = re.compile(r"loss_cls (\S+)")
        pairs = zip(class_loss.findall(job.output()), class_loss.findall("\n".join(right)))
        return any(not abs(float(got) - float(want)) < 0.01 for got, want in pairs)

    wait_until(logged_a_wrong_sum, "a wrong sum")


def test_learns_and_gives_the_same_weights_when_watched(shell):
    assert shell.run(*TRAIN, "--ranks=2", "--save=alone", "--summary=summary.json").status == 0
    summary = json.loads((shell.folder / "summary.json").read_text())
    assert summary["accuracy"] >= 0.90
    assert summary["mean_iou"] >= 0.70

    result = shell.watch(*TRAIN, "--ranks=2", "--save=watched")
    assert result.healthy() > 3 * summary["steps"]
    assert weights(shell, "watched") == weights(shell, "alone")
    assert f"step {summary['steps']}/{summary['steps']}" in result.stdout


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_ranks_match_one_rank_on_the_combined_batch(shell, ranks):
    shell.run(*TRAIN, "--steps=0", "--save=first")
    one = shell.run(*TRAIN, "--steps=40", "--batch=12", "--save=one")
    many = shell.run(*TRAIN, "--steps=40", f"--ranks={ranks}", f"--batch={12 // ranks}", "--save=many")

    def distance(a, b):
        return max(abs(x - y) for x, y in zip(weights(shell, a), weights(shell, b)))

    assert distance("first", "one") > 1e-2
    assert distance("many", "one") < 1e-5
    assert many.stdout.splitlines()[0] == one.stdout.splitlines()[0]


def test_zero_lowers_the_logged_mean_and_not_the_weights(shell):
    def box_loss(reduce):
        flags = ["--ranks=4", "--batch=1", "--empty-fraction=0.5", "--steps=20", "--log-every=20", f"--save={reduce}"]
        return float(re.findall(r"loss_bbox (\S+)", shell.run(*TRAIN, *flags, f"--reduce={reduce}").stdout)[-1])

    assert box_loss("zero") < 0.75 * box_loss("present")
    assert weights(shell, "zero") == weights(shell, "present")


@pytest.mark.parametrize(
    ("rank", "size"),
    [
        ("RANK", "WORLD_SIZE"),
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ],
)
def test_takes_its_ranks_from_a_launcher(shell, rank, size):
    jobs = [shell.start(*TRAIN, "--steps=5", "--save=launched", **{rank: number, size: 2}) for number in (1, 0)]
    assert [job.finish().status for job in jobs] == [0, 0]
    shell.run(*TRAIN, "--steps=5", "--ranks=2", "--save=own")
    assert weights(shell, "launched") == weights(shell, "own")


def write_idx(folder, split, count, suffix="", separator="-"):
    """Each digit is a bar whose height gives its label."""
    labels = bytes(n % 10 for n in range(count))
    images = b"".join(b"\xff" * 28 * 2 * (label + 3) + bytes(28 * (22 - 2 * label)) for label in labels)
    folder.mkdir(exist_ok=True)
    pack = gzip.compress if suffix else bytes
    for name, content in {
        f"{split}-images{separator}idx3-ubyte": struct.pack(">4I", 0x803, count, 28, 28) + images,
        f"{split}-labels{separator}idx1-ubyte": struct.pack(">2I", 0x801, count) + labels,
    }.items():
        (folder / (name + suffix)).write_bytes(pack(content))


def test_reads_idx_files_as_they_are_distributed(shell):
    for name, style in {"plain": {}, "gzipped": {"suffix": ".gz"}, "dotted": {"separator": "."}}.items():
        write_idx(shell.folder / name, "train", 50, **style)
        write_idx(shell.folder / name, "t10k", 7, **style)
        assert "on 7 held-out" in shell.run(*TRAIN, "--steps=3", f"--data={name}", f"--save={name}.bin").stdout
        assert weights(shell, f"{name}.bin") == weights(shell, "plain.bin")
    assert "on 10 held-out" in shell.run(*TRAIN, "--steps=3", "--data=plain/train-images-idx3-ubyte").stdout


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("images-idx3", lambda content: content[:-5], "is cut short"),
        ("images-idx3", lambda content: b"<html>", "not an IDX file"),
        ("labels-idx1", lambda content: content[:-1] + b"\x0c", "label number 20 is 12"),
        ("labels-idx1", lambda content: struct.pack(">2I", 0x801, 1) + b"\0", "has 20 images"),
    ],
)
def test_damaged_data_gets_one_line(shell, name, damage, cause):
    write_idx(shell.folder / "data", "train", 20)
    path = shell.folder / f"data/train-{name}-ubyte"
    path.write_bytes(damage(path.read_bytes()))
    assert cause in shell.run(*TRAIN, "--ranks=3", "--data=data").refusal()


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--ranks=0", "--ranks"),
        ("--reduce=mean", "--reduce"),
        ("--empty-fraction=nan", "--empty-fraction"),
        ("--stepz=1", "--stepz"),
        ("--data=nothing", "cannot read nothing"),
        ("--summary=no/such/folder.json", "cannot write"),
        ("--device=cuda", "needs a GPU"),
    ],
)
def test_wrong_usage_gets_one_line(shell, flag, cause):
    assert cause in shell.run("rankwatch-train", flag, CUDA_VISIBLE_DEVICES="").refusal()


def test_demo_shows_the_bug_the_repair_and_the_fix(shell):
    result = shell.run("rankwatch", "demo")
    assert result.status == 0
    assert "is missing the keys loss_bbox and loss_mask" in result.stderr
    assert "found no mismatch" in result.stderr
    assert "held-out digits" in result.stdout
    assert result.stderr.index("[KEY_MISMATCH]") < result.stderr.index("[REPAIRED]")


def test_repaired_run_logs_and_trains_as_one_with_zeros(shell):
    def train(reduce, *flags):
        command = ["rankwatch-train", "--ranks=3", "--steps=60", "--empty-fraction=0.6", "--log-every=1"]
        result = shell.watch(*command, f"--reduce={reduce}", "--save=weights", flags=flags)
        losses = [float(each) for each in re.findall(r" loss (\S+)", result.stdout)]
        return result, losses, (shell.folder / "weights").read_bytes()

    repaired, losses, weights = train("per-key", "--repair")
    assert (repaired.status, [each["cause"] for each in repaired.findings]) == (0, ["repaired_keys_in_cpp"])
    _, losses_with_zeros, weights_with_zeros = train("zero")
    assert len(losses) == 60 and losses == pytest.approx(losses_with_zeros, abs=0.0011)
    assert weights == weights_with_zeros
