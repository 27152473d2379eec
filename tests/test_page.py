"""What report.html shows in a browser."""

import json
import os
import re
import shutil

import pytest

from tests.browser import Browser
from tests.harness import ROOT
from tools.dev.nccl_dumps import Recorder, write

FITS = "document.documentElement.scrollWidth <= innerWidth"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture
def page(shell):
    shell.run("rankwatch", "analyze", ROOT / "tests/samples/format-2.rwtrace", "--out=out")
    return shell.folder / "out/report.html"


def test_opens_on_the_verdict_and_the_fix_and_loads_nothing(browser, page):
    browser.open(page)
    assert browser.texts("h1")[0].startswith("Rank 7 is missing the keys loss_bbox and loss_mask")
    assert browser.evaluate("document.querySelector('.fix').getBoundingClientRect().bottom < innerHeight")
    assert browser.requests() == [page.as_uri()]


def test_shows_calls_and_keys_with_equal_ranks_folded(browser, page):
    browser.open(page)
    assert browser.texts(".calls th") == ["ranks 0-6 (7 alike)", "rank 7"]
    assert "loss_bbox" in browser.texts(".calls .first td")[0]
    rows = [row.split("\t") for row in browser.texts(".keys tbody tr")]
    assert [key for key, _, culprit in rows if culprit == "missing"] == ["loss_bbox", "loss_mask"]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_follows_the_colour_scheme_and_fits_a_phone(browser, page, scheme):
    browser.open(page, width=360, scheme=scheme)
    colours = browser.evaluate("(s => [s.color, s.backgroundColor])(getComputedStyle(document.body))")
    ink, paper = (sum(map(int, re.findall(r"\d+", colour))) / 3 for colour in colours)
    assert (paper - ink) * (1 if scheme == "light" else -1) > 150
    assert browser.evaluate(FITS)


def test_draws_a_stall_with_its_stacks(shell, program, browser):
    flags = ["--stall-after=0.5s", "--timeout=1s"]
    result = shell.watch(program("scripted"), "all_reduce", "wait", "all_reduce", flags=flags, RELEASE="never")
    result.error("STALL", [1])
    browser.open(result.out / "report.html", width=360)
    assert browser.texts(".box b") == ["rank 1", "ranks 0, 2"]
    assert browser.texts(".box.culprit b") == ["rank 1"]
    assert len(browser.texts(".drawing path")) == 1
    assert "SleepUntilReleased" in browser.texts(".stacks")[0]
    assert browser.evaluate(FITS)


def test_healthy_job_shows_each_ranks_time(shell, browser):
    result = shell.watch("rankwatch-train", "--device=cpu", "--ranks=2", "--steps=30")
    browser.open(result.out / "report.html")
    assert browser.texts(".healthy h1") == ["Nothing wrong was found"]
    assert browser.texts(".times tbody th") == ["0", "1"]
    assert browser.evaluate("document.querySelector('.bar .compute').offsetWidth") > 0


def test_job_with_no_rank_in_sight_is_not_called_healthy(shell, browser):
    result = shell.watch("true")
    browser.open(result.out / "report.html")
    assert browser.texts(".warning h1") == ["No rank was seen"]
    assert (result.out / "report.md").read_text().startswith("### rankwatch saw no rank")


def test_thousands_of_ranks_stay_readable(shell, browser):
    ranks = 16384
    # Only one dump lists the members, to keep the files small.
    usual, odd = (Recorder({"0": []}).call("all_reduce", size, state="scheduled").pickled() for size in (4, 5))
    dumps = [odd if rank % 7 == 3 else usual for rank in range(ranks)]
    write(shell.folder / "dumps", dumps)
    result = shell.run("rankwatch", "analyze", "dumps", "--out=out")
    result.error("SIZE_MISMATCH", list(range(3, ranks, 7)))
    assert (result.out / "report.html").stat().st_size < 100_000
    browser.open(result.out / "report.html")
    assert len(browser.texts(".calls th")) == 2
    assert browser.evaluate("document.body.scrollHeight") < 2000


@pytest.mark.parametrize(
    ("key", "shown"),
    [
        (b"</script><script>alert(1)</script>", None),
        (b'"><img src=x onerror=alert(1)>{{ job }}', None),
        (b"```@user", None),
        (b"\x1b[2J\x1b]0;x\x07", r"\x1b[2J\x1b]0;x\x07"),
        (b"\xff\xfe\xc2\x9b", r"\xff\xfe\xc2\x9b"),
    ],
    ids=["script", "attribute", "fence", "escapes", "not_utf8"],
)
def test_key_stays_text_in_every_output(shell, program, browser, key, shown):
    shown = shown or key.decode()
    live = shell.watch(program("labelled", "-lrankwatch"), os.fsdecode(key))
    assert live.error("KEY_MISMATCH", [1])["missing_keys"] == [shown]
    browser.open(live.out / "report.html")
    assert shown in browser.texts("h1")[0]
    assert shown in browser.texts(".keys th")
    assert browser.texts("script, img") == []

    pasted = shell.run("rankwatch", "analyze", "out", "--markdown", "--timeline=timeline.json").stdout
    assert shown in pasted
    assert shown not in re.sub(r"(?ms)^(`{3,})text$.*?^\1$", "", pasted)
    timeline = json.loads((shell.folder / "timeline.json").read_text())
    assert any(event["name"].endswith(shown) for event in timeline["traceEvents"])
    for text in [live.stderr, *(path.read_bytes().decode() for path in live.out.glob("report.*"))]:
        assert not re.search("[\0-\t\v-\x1f\x7f-\x9f\ufffd]", text)
