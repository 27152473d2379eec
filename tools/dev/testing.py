"""Runs the C++ tests under Bazel, then the tests of the installed commands under pytest."""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

from tools.dev import bazel
from tools.dev.environments import ROOT, environment
from tools.dev.install import install

SLOW = ("test_pytorch", "test_gpu_check")


def test(pytest_args: list[str]) -> int:
    """With arguments, runs only pytest, and passes them to it."""
    tally: Counter[str] = Counter()
    if not pytest_args:
        status = bazel.run("test", "--keep_going", "//...").returncode
        targets = bazel.run("query", "tests(//...)", capture=True).stdout.split()
        logs = bazel.info("bazel-testlogs")
        tally += _count([logs / target[2:].replace(":", "/") / "test.xml" for target in targets], status)

    with tempfile.TemporaryDirectory(prefix="rankwatch-test-") as scratch:
        prefix = Path(scratch, "prefix")
        install(prefix)
        # Each file is a run of its own. The slowest start first, so that none is left to run alone at the end.
        files = sorted(ROOT.glob("tests/test_*.py"), key=lambda path: (not path.name.startswith(SLOW), path))
        parts = [pytest_args] if pytest_args else [[str(path)] for path in files]
        # Many tests spend their time waiting for a finding, so there is one more run than there are cores.
        with ThreadPoolExecutor(len(os.sched_getaffinity(0)) + 1) as pool:
            runs = [pool.submit(_pytest, args, prefix, Path(scratch, str(i))) for i, args in enumerate(parts)]
        for run in runs:
            tally += run.result()

    skipped = f", {tally['skipped']} skipped" if tally["skipped"] else ""
    print(f"{tally['passed']} passed, {tally['failed']} failed{skipped}")
    return int(tally["failed"] > 0)


def _pytest(args: list[str], prefix: Path, folder: Path) -> Counter[str]:
    results = folder.with_suffix(".xml")
    status = subprocess.run(
        [environment("build") / "bin/python", "-m", "pytest", f"--junitxml={results}", f"--basetemp={folder}", *args],
        cwd=ROOT,
        env={**os.environ, "TEST_PREFIX": str(prefix)},
        check=False,
    ).returncode
    return _count([results], status)


def _count(reports: list[Path], status: int) -> Counter[str]:
    """Counts JUnit test cases. A runner that failed without naming a case counts as one failure."""
    tally: Counter[str] = Counter()
    for report in filter(Path.exists, reports):
        for case in ElementTree.parse(report).iter("testcase"):
            outcomes = {child.tag for child in case}
            failed = outcomes & {"failure", "error"}
            tally["failed" if failed else "skipped" if "skipped" in outcomes else "passed"] += 1
    if status and not tally["failed"]:
        tally["failed"] = 1
    return tally
