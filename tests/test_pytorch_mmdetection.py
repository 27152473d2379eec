"""mmdetection 3.3 on PyTorch 2.1, as in the manual's worked example."""

import re

import pytest

from tests.harness import PREFIX, ROOT
from tools.dev.environments import environment

JOB = ROOT / "tests/jobs/mmdetection.py"


@pytest.fixture
def python():
    return environment("torch-2.1") / "bin/python"


def weights(result):
    return re.findall(r"weights \w+", result.stdout)


@pytest.mark.parametrize("detector", ["mask_rcnn", "fcos"])
def test_no_alarm_and_equal_weights(shell, python, detector):
    alone = shell.run(python, JOB, detector, PYTHONPATH=PREFIX / "lib/rankwatch/python")
    watched = shell.watch(python, JOB, detector)
    assert watched.healthy() > 5
    assert len(weights(alone)) == 2
    assert weights(watched) == weights(alone)


@pytest.mark.parametrize(
    ("detector", "missing"),
    [("mask_rcnn", "loss_cls, acc, loss_bbox and loss_mask"), ("fcos", "loss_bbox and loss_centerness")],
)
def test_empty_batch_is_named_and_the_printed_fix_trains_to_the_end(shell, python, detector, missing):
    result = shell.watch(python, JOB, detector, FAULT=1)
    finding = result.error("OP_MISMATCH", [1])
    for words in ("gt_instances.bboxes", "shape [0, 4]", "img_path image5.png", f"did not return {missing}."):
        assert words in result.text
    quoted = re.findall(r"```\n(error: .*?)```", (ROOT / "docs/mmdetection.md").read_text(), re.DOTALL)
    for words in re.split(r"\n|\.\.\.", quoted[detector == "fcos"]):
        assert words in result.text

    code = [line for line in finding["advice"].splitlines() if line.endswith(")")]
    mended = shell.watch(python, JOB, detector, FAULT=1, FIX="\n".join(code))
    assert mended.healthy() > 5
    first, second = weights(mended)
    assert first == second


def test_fifth_of_the_images_empty_trains_to_the_end_under_repair(shell, python):
    faulty = {"FAULT": 1, "EMPTY": "0 5"}
    repaired = shell.watch(python, JOB, "mask_rcnn", flags=["--repair"], **faulty)
    assert repaired.warning("REPAIRED", [0])["occurrences"] == "2"
    assert "img_path image0.png" in repaired.text
    by_hand = shell.watch(python, JOB, "mask_rcnn", FIX="losses[name] = rankwatch.zero_loss(head)", **faulty)
    assert weights(repaired) == weights(by_hand) != []
