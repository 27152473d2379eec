"""Starts the installed commands as a user would, and reads what they leave behind."""

from __future__ import annotations

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PREFIX = Path(os.environ["TEST_PREFIX"])
STOPPED = 86
LIMIT_SECONDS = int(os.environ.get("TEST_LIMIT_SECONDS", "240"))


def wait_until(condition, what):
    deadline = time.monotonic() + LIMIT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return result


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def line_of(path, code):
    """`file:line` of the first line that has `code`."""
    number = next(n for n, line in enumerate(Path(path).read_text().splitlines(), 1) if code in line)
    return f"{Path(path).name}:{number}"


def start_an_agent_per_rank(shell, command, ranks, flags, port):
    return [
        shell.start(
            *["rankwatch", "run", f"--out=out{rank}", "--job=shared", *flags, "--", *command],
            RANK=rank,
            WORLD_SIZE=ranks,
            MASTER_PORT=port,
        )
        for rank in range(ranks)
    ]


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str
    out: Path

    @property
    def report(self):
        return json.loads((self.out / "report.json").read_text())

    @property
    def text(self):
        return (self.out / "report.txt").read_text()

    @property
    def findings(self):
        """But for stragglers, which any job may truly have on a busy machine."""
        return [finding for finding in self.report["findings"] if finding["kind"] != "STRAGGLER"]

    def warning(self, kind, culprits):
        """Checks that the job ended well with this warning last, and returns it."""
        assert self.status == 0, self.stderr
        finding = [finding for finding in self.report["findings"] if finding["kind"] == kind][-1]
        assert (finding["severity"], finding["culprits"]) == ("WARNING", culprits), self.text
        return finding

    def error(self, kind, culprits):
        """Checks that the job was stopped for this, or else failed by itself, and returns the finding."""
        by_itself = kind in ("RANK_EXITED", "STALL") and not self.report["stopped"]
        assert self.status == STOPPED or by_itself, self.stderr
        finding = self.report["findings"][0]
        assert (finding["kind"], finding["severity"], finding["culprits"]) == (kind, "ERROR", culprits), self.text
        return finding

    def healthy(self):
        """Checks that the job ended well with every call checked, and returns how many there were."""
        assert self.status == 0, self.stderr
        assert (self.findings, self.report["unchecked"]) == ([], []), self.text
        return int(self.report["operations_checked"])

    def refusal(self):
        """Checks that the command failed with one line, and returns it."""
        assert self.status == 2
        assert self.stdout == ""
        [line] = self.stderr.splitlines()
        return line


class Job:
    """A started command, whose output goes to files."""

    def __init__(self, shell, command, env):
        self.shell = shell
        self.logs = [shell.folder / f"{len(shell.jobs)}.{name}" for name in ("stdout", "stderr")]
        with self.logs[0].open("w") as stdout, self.logs[1].open("w") as stderr:
            self.process = subprocess.Popen(
                [str(word) for word in command],
                cwd=shell.folder,
                env={**shell.env, **{name: str(value) for name, value in env.items()}},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )

    def output(self):
        return "".join(log.read_text(errors="replace") for log in self.logs)

    def wait_for(self, text, count=1):
        def printed():
            ended = self.process.poll() is not None
            found = self.output().count(text) >= count
            assert found or not ended, f"ended without printing {text!r}:\n{self.output()}"
            return found

        wait_until(printed, repr(text))

    def release(self):
        """Lets a job that was started with RELEASE=go finish."""
        (self.shell.folder / "go").touch()
        return self.finish()

    def finish(self):
        try:
            status = self.process.wait(LIMIT_SECONDS)
        except subprocess.TimeoutExpired as error:
            error.add_note(f"Its output ends:\n{self.output()[-4000:]}")
            raise
        return Result(status, *(log.read_text(errors="replace") for log in self.logs), self.shell.folder / "out")


class Shell:
    """A working folder, and every process that a test starts in it."""

    def __init__(self, folder):
        self.folder = folder
        self.jobs = []
        launcher_variables = ("RANKWATCH_", "SLURM_", "OMPI_", "PMI", "RANK", "WORLD_SIZE", "PYTHON", "KUBERNETES_")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(launcher_variables)}
        self.env.update(PATH=f"{PREFIX / 'bin'}:{os.environ['PATH']}", TEST_FOLDER=str(folder), TMPDIR=str(folder))
        self.env["XDG_CONFIG_HOME"] = str(folder / "config")

    def start(self, *command, **env):
        self.jobs.append(Job(self, command, env))
        return self.jobs[-1]

    def run(self, *command, **env):
        return self.start(*command, **env).finish()

    def start_daemon(self, *flags, listen="127.0.0.1:0", **env):
        job = self.start("rankwatch", "coordinator", f"--listen={listen}", "--state-dir=state", *flags, **env)
        job.wait_for("listening on")
        job.address = "127.0.0.1:" + re.search(r"listening on \S+:(\d+)", job.output())[1]
        job.flag = f"--coordinator={job.address}"
        return job

    def start_watching(self, *command, flags=(), **env):
        return self.start("rankwatch", "run", "--out=out", *flags, "--", *command, **env)

    def watch(self, *command, flags=(), **env):
        """Runs the command under `rankwatch run`, after which nothing of a stopped job may be left running."""
        result = self.start_watching(*command, flags=flags, **env).finish()
        wait_until(lambda: result.status != STOPPED or self.processes() == [], "the stopped job's processes to end")
        return result

    def processes(self):
        marker = f"TEST_FOLDER={self.folder}".encode()
        found = []
        for path in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if marker in path.read_bytes().split(b"\0"):
                    found.append(int(path.parent.name))
        return found

    def close(self):
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for job in self.jobs:
            job.process.wait()
