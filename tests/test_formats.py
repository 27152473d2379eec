"""What earlier releases have stored still opens, whole."""

import json
import shutil

import pytest

from tests.harness import ROOT, STOPPED

SAMPLES = ROOT / "tests/samples"


def lost(stored, opened, path=""):
    """Where `opened` lacks something of `stored`. It may have more."""
    if isinstance(stored, dict):
        return [each for key in stored for each in lost(stored[key], opened.get(key), f"{path}.{key}")]
    if isinstance(stored, list) and len(stored) == len(opened):
        return [each for i, item in enumerate(stored) for each in lost(item, opened[i], f"{path}[{i}]")]
    return [] if stored == opened else [path]


@pytest.mark.parametrize(
    ("version", "headline"),
    [(1, "rank 1 is missing the key loss_bbox at step 3"), (2, "rank 7 is missing the keys loss_bbox and loss_mask")],
)
def test_trace(shell, version, headline):
    result = shell.run("rankwatch", "analyze", SAMPLES / f"format-{version}.rwtrace")
    assert result.status == STOPPED
    assert result.stdout.startswith(f"error: {headline}")
    assert "damaged" not in result.stdout


def test_report(shell):
    stored = shutil.copy(SAMPLES / "report-1.json", shell.folder / "report.json")
    [job] = json.loads(shell.run("rankwatch", "status", "./", "--json").stdout)["jobs"]
    assert lost(json.loads(stored.read_text()), job["report"]) == []
    text = shell.run("rankwatch", "status", "./").stdout
    for words in ("missing the keys loss_bbox and loss_mask", "the batch was empty", "communicator.AllReduceKeyed("):
        assert words in text


def test_state_folder(shell, program):
    shutil.copytree(SAMPLES / "state", shell.folder / "state", copy_function=shutil.copyfile)
    [old] = (shell.folder / "state/jobs").iterdir()
    old.touch()
    files = {path: path.read_bytes() for path in old.rglob("*.*")}
    daemon = shell.start_daemon()
    shell.watch(program("scripted"), "all_reduce", "all_reduce", flags=[daemon.flag, "--job=detector"]).healthy()
    daemon.process.terminate()
    assert daemon.finish().status == 0

    assert len(list(old.parent.iterdir())) == 2
    assert {path: path.read_bytes() for path in old.rglob("*.*")} == files
    finding = (old / "report.txt").read_text().partition("\n\nrankwatch:")[0]
    for command in ("status", "analyze"):
        assert finding in shell.run("rankwatch", command, old).stdout


def test_inspection_1(shell):
    result = shell.run("rankwatch", "analyze", ROOT / "tests/samples/inspection-1.json", "--out=out")
    result.warning("STALL", [1])
    assert "train.py:31" in result.text and "train.py:12 in load" in result.text
