"""`rankwatch run` as a command: its flags, statuses, files, signals and terminal."""

import json
import os
import pty
import select
import shutil
import signal
import subprocess
import sys
import termios

import pytest

from tests.harness import LIMIT_SECONDS, PREFIX, STOPPED, wait_until

WRONG_REDUCTION = ["all_reduce:1:7:0 say", "all_reduce:1:7:2 say"]
HANG = ["all_reduce:1 wait", "all_reduce:2 wait"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["run", "--chek=op", "--", "true"], "--chek"),
        (["run", "--check=often", "--", "true"], "often"),
        (["run", "--stop-on=KEY_MISMATCH,TYPO", "--", "true"], "'TYPO'"),
        (["run", "--stop-on", "", "--", "true"], "--stop-on"),
        (["run", "--coordinator=nowhere", "--", "true"], "HOST:PORT"),
        (["run", "--stall-after=0", "--", "true"], "above zero"),
        (["run", "--timeout=soon", "--", "true"], "'soon' is not a time"),
        (["run", "--grace=-1s", "--", "true"], "--grace"),
        (["run"], "no command"),
        (["run", "--"], "no command"),
        (["run", "--", "no-such-command"], "no such command on PATH; activate"),
        (["run", "--", "./"], "Is a directory"),
        (
            ["run", "--out=/proc/out", "--", "true"],
            "cannot write to /proc/out: No such file or directory; choose another --out",
        ),
        (["run", "--out=/dev/null", "--", "true"], "cannot write to /dev/null"),
        (["walk"], "walk"),
        ([], "name a command"),
        (["coordinator", "--listen=0.0.0.0:0"], "--insecure"),
        (["coordinator", "--listen=127.0.0.1:0", "--state-dir=/proc/state"], "cannot write"),
        (["analyze", "nothing"], "cannot read nothing"),
        (["analyze", "/proc/self/status"], "found no failure in the log"),
        (["analyze", "/bin/true"], "not a rankwatch trace, a Flight Recorder dump or a log; give a job's logs"),
    ],
)
def test_wrong_usage_gets_one_line(shell, words, cause):
    assert cause in shell.run("rankwatch", *words).refusal()
    assert not (shell.folder / "rankwatch-out").exists()


def test_flags_are_also_variables(shell, program):
    assert "often" in shell.run("rankwatch", "run", "--", "true", RANKWATCH_CHECK="often").refusal()
    command = ["rankwatch", "run", "--", program("scripted"), *WRONG_REDUCTION]
    result = shell.run(*command, RANKWATCH_OUT="out", RANKWATCH_STOP_ON="none", RANKWATCH_JOB="named")
    assert (result.status, result.report["job"]) == (0, "named")


def test_arguments_reach_the_command_unchanged(shell):
    words = ["--help", "--", "", "a b", "[x,y]", "--out=$HOME", "run", "demo"]
    assert shell.watch("printf", r"%s\n", *words).stdout.split("\n")[:-1] == words


def test_job_with_no_rank_says_what_may_hide_them(shell):
    result = shell.run("rankwatch", "run", "--", "echo", "hello")
    assert result.stdout == "hello\n"
    assert "saw no rank" in result.stderr
    assert "linked statically" in result.stderr
    [out] = (shell.folder / "rankwatch-out").iterdir()
    assert json.loads((out / "report.json").read_text())["format"] == 1


def test_stop_on_none_only_observes(shell, program):
    job = shell.start_watching(
        program("scripted"),
        *(f"{calls} wait" for calls in WRONG_REDUCTION),
        flags=["--stop-on=none", "--check=op"],
        RELEASE="go",
    )
    job.wait_for("REDUCE_OP_MISMATCH")
    job.wait_for("got here", count=2)
    wait_until((shell.folder / "out/report.json").exists, "the report")
    (shell.folder / "go").touch()
    result = job.finish()
    assert (result.status, result.report["findings"][0]["severity"]) == (0, "ERROR")
    assert result.stderr.count("\nerror: ") == result.stderr.count("rankwatch: error: rank 1 reduces with max") == 1


def test_stop_on_list_lets_other_kinds_pass(shell, program):
    flags = ["--stop-on=size_mismatch,OP_MISMATCH", "--check=op"]
    result = shell.watch(program("scripted"), *WRONG_REDUCTION, flags=flags)
    assert (result.status, result.report["stopped"], result.stdout.count("got here")) == (STOPPED, False, 2)

    result = shell.watch(program("scripted"), *map(" ".join, zip(WRONG_REDUCTION, HANG)), flags=flags, RELEASE="never")
    assert [finding["kind"] for finding in result.report["findings"]] == ["REDUCE_OP_MISMATCH", "SIZE_MISMATCH"]
    assert result.report["stopped"]


def test_job_outlives_a_killed_agent(shell, program):
    calls = "all_reduce wait all_reduce say"
    job = shell.start_watching(program("scripted"), calls, calls, flags=["--check=op"], RELEASE="go")
    job.wait_for("watching 2 of 2")
    job.process.kill()
    job.process.wait()
    (shell.folder / "go").touch()
    wait_until(lambda: job.output().count("got here") == 2, "the ranks to finish")


def test_installation_may_be_moved_to_a_path_with_a_space(shell, program):
    moved = shutil.copytree(PREFIX, shell.folder / "my tools", symlinks=True)
    result = shell.run(moved / "bin/rankwatch", "run", "--out=out", "--", program("scripted"), *HANG)
    result.error("SIZE_MISMATCH", [0, 1])
    libraries = subprocess.check_output(["ldd", moved / "bin/rankwatch", moved / "bin/rankwatch-train"], text=True)
    paths = [line.split("=> ")[1] for line in libraries.splitlines() if "=> " in line]
    assert [path for path in paths if not path.startswith((str(moved), "/lib", "/usr/lib"))] == []


class Terminal:
    """`rankwatch run` in the foreground of a terminal."""

    def __init__(self, shell, *command):
        self.master, self.slave = pty.openpty()
        self.screen = b""
        self.process = subprocess.Popen(
            ["setsid", "--ctty", "rankwatch", "run", "--out=out", "--", *command],
            cwd=shell.folder,
            env={**shell.env, "TERM": "xterm", "NO_COLOR": "", "RELEASE": "never"},
            stdin=self.slave,
            stdout=self.slave,
            stderr=self.slave,
        )

    def wait_for(self, text):
        while text not in self.screen:
            assert select.select([self.master], [], [], LIMIT_SECONDS)[0], self.screen
            self.screen += os.read(self.master, 4096)


def test_command_has_the_terminal_and_gets_ctrl_c_once(shell):
    code = """
import signal as s, sys
s.pthread_sigmask(s.SIG_BLOCK, [s.SIGINT, s.SIGUSR1])
print("typed", input(), sys.stdout.isatty())
print("first", s.sigwait([s.SIGINT]).name)
print("next", s.sigwait([s.SIGINT, s.SIGUSR1]).name, "end")
"""
    terminal = Terminal(shell, sys.executable, "-c", code)
    os.write(terminal.master, b"hello\n")
    terminal.wait_for(b"typed hello True")
    os.write(terminal.master, b"\x03")
    terminal.wait_for(b"first SIGINT")
    terminal.process.send_signal(signal.SIGUSR1)
    terminal.wait_for(b" end")
    assert b"next SIGUSR1" in terminal.screen
    assert terminal.process.wait(LIMIT_SECONDS) == 0


def test_ctrl_z_suspends_the_run_as_a_whole(shell):
    job = shell.start(
        "bash", "-c", "set -m; rankwatch run -- sh -c 'echo up $PPID; exec sleep 1000' & wait $!; echo $?"
    )
    job.wait_for("up")
    os.killpg(int(job.output().split()[1]), signal.SIGTSTP)
    job.wait_for(f"{128 + signal.SIGTSTP}\n")


def test_report_is_in_colour_and_the_terminal_is_restored(shell, program):
    terminal = Terminal(shell, "sh", "-c", 'stty -echo; exec "$@"', "sh", program("scripted"), *HANG)
    terminal.wait_for(b"report.txt")
    assert terminal.process.wait(LIMIT_SECONDS) == STOPPED
    assert b"\033[1;31merror: " in terminal.screen
    assert termios.tcgetattr(terminal.slave)[3] & termios.ECHO
    assert "\033" not in (shell.folder / "out/report.txt").read_text()


def test_package_imports_from_a_folder_near_the_root():
    source = (PREFIX / "lib/rankwatch/python/rankwatch/_installation.py").read_text()
    module = {"__file__": "/app/rankwatch/_installation.py"}
    exec(source, module)
    assert str(module["PREFIX"]) == "/"
