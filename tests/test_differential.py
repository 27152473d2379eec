"""Each program runs bare and watched, and must leave the same output, status, files and processes."""

import os
import re
import shutil
import signal
import sys

import pytest

from tests.harness import ROOT, Shell, wait_until

CORRECT = ROOT / "tests/jobs/correct.py"
FINDING_STARTS = ("error: ", "warning: ", "fix: ", " ")
TIME_AND_PROCESS = re.compile(r"[\d-]{10} [\d:]{8} \d+:\d+")  # In the profiler's log.


class Twins:
    """Two folders, in which one program is run in each way."""

    def __init__(self, shell):
        self.shells = []
        for name in ("bare", "watched"):
            (shell.folder / name).mkdir()
            self.shells.append(Shell(shell.folder / name))
            self.shells[-1].env = {**shell.env, "TEST_FOLDER": str(shell.folder / name), "OMP_NUM_THREADS": "1"}

    def compare(self, *command, under=(), flags=("--out=out",), meanwhile=lambda job: None, lasting=0, **env):
        """Returns the watched run's result. `under` goes before all else, and `lasting` processes outlive it."""
        seen = []
        for shell, prefix in zip(self.shells, ([], ["rankwatch", "run", *flags, "--"])):
            job = shell.start(*under, *prefix, *command, **env)
            meanwhile(job)
            result = job.finish()
            wait_until(lambda shell=shell: len(shell.processes()) <= lasting, "the job's processes to end")
            left = len(shell.processes())
            (shell.folder / "go").touch()
            wait_until(lambda shell=shell: not shell.processes(), "what outlives the job to end")
            paths = [path for path in shell.folder.iterdir() if path.is_file() and path not in job.logs]
            said = [line for line in result.stderr.splitlines() if line and not line.startswith("rankwatch: ")]
            # Findings and tracebacks have lines of their own, and the rest is the job's.
            said = sorted(TIME_AND_PROCESS.sub("", line) for line in said if not line.startswith(FINDING_STARTS))
            files = {path.name: path.read_bytes() for path in paths}
            seen.append((result.status, sorted(result.stdout.splitlines()), said, files, left))
        assert seen[1] == seen[0], result.stderr
        return result


@pytest.fixture
def twins(shell):
    twins = Twins(shell)
    yield twins
    for each in twins.shells:
        each.close()


@pytest.mark.parametrize("script", ["exit 7", "kill -KILL $$", "kill -INT $$", "kill -SEGV $$", "exit 130"])
def test_end(twins, script):
    assert twins.compare("sh", "-c", f"echo out; echo error >&2; {script}").status != 0


COUNT_SIGNALS = """
import signal as s
s.pthread_sigmask(s.SIG_BLOCK, s.valid_signals())
print("up", flush=True)
while (got := s.sigwait(s.valid_signals())) != s.SIGRTMAX:
    print("got", got, flush=True)
"""


@pytest.mark.parametrize("to_group", [False, True])
def test_each_signal_arrives_once(twins, to_group):
    # Pending signals are taken in the order of their numbers, so a second one would come before the last.
    last = signal.SIGRTMAX
    numbers = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, last}

    def send_each(job):
        job.wait_for("up")
        for count, number in enumerate(numbers, 1):
            (os.killpg if to_group else os.kill)(job.process.pid, number)
            job.wait_for("got", count)
        job.process.send_signal(last)

    result = twins.compare(sys.executable, "-c", COUNT_SIGNALS, under=["setsid"], meanwhile=send_each)
    assert result.stdout.count("got") == len(numbers)


def test_signal_settings(twins):
    under = ["env", "--ignore-signal=CHLD,HUP", "--block-signal=USR1"]
    assert "Sig" in twins.compare("grep", "-E", "Sig(Blk|Ign)", "/proc/self/status", under=under).stdout


def test_descriptors(twins):
    assert twins.compare("ls", "/proc/self/fd").stdout.split() == ["0", "1", "2", "3"]


@pytest.mark.parametrize(("limit", "words"), [("--nofile=12", "files"), ("--fsize=9000", "size"), ("", "threads")])
def test_limit_that_leaves_rankwatch_no_room(twins, limit, words):
    # Root may have any number of threads, but not their stacks.
    under = ["prlimit", limit] if limit else ["prlimit", f"--stack={1 << 30}", f"--as={8 << 30}"]
    result = twins.compare("sh", "-c", "echo ran | tee file; exit 3", under=under)
    [line] = result.stderr.splitlines()
    assert "the command runs unwatched" in line and words in line


def test_no_writable_folder(twins, program):
    result = twins.compare(program("scripted"), "all_reduce say", "all_reduce", under=["env", "-C", "/proc"], flags=[])
    assert result.stderr.count("cannot write to rankwatch-out") == 1


@pytest.mark.skipif(not shutil.which("musl-gcc"), reason="needs Debian's musl-tools")
def test_child_on_musl(shell, twins):
    (shell.folder / "child.c").write_text("int main(void) { return 7; }")
    assert shell.run("musl-gcc", "child.c", "-o", "child").status == 0
    assert twins.compare(shell.folder / "child").status == 7


@pytest.mark.parametrize("job", ["group_per_key", "raising_handler"])
def test_correct_job(each_backend, twins, job):
    result = twins.compare(each_backend, CORRECT, job, 3, PYTHONWARNINGS="ignore")
    assert (result.status, result.findings) == (0, [])


@pytest.mark.parametrize("job", ["callback_breaks_a_cycle", "larger_buffer", "side_process", "generated"])
def test_correct_job_on_gloo(twins, python, job):
    result = twins.compare(python, CORRECT, job, 3)
    assert (result.status, [each for each in result.findings if each["severity"] == "ERROR"]) == (0, [])
    assert int(result.report["operations_checked"]) > 0


def test_failure_that_the_script_catches(twins, python):
    result = twins.compare(python, CORRECT, "probe_for_a_batch_size")
    assert (result.status, result.findings[0]["kind"]) == (0, "RANK_EXITED")


def test_failure_leaves_an_uploader_alone(twins, python):
    assert twins.compare(python, CORRECT, "fail_with_an_uploader", lasting=1).status == 1
    assert (twins.shells[1].folder / "uploaded").exists()


def test_hook_changes_nothing_that_python_can_see(dispatcher_python, twins):
    script = ROOT / "tests/jobs/introspection.py"
    result = twins.compare(dispatcher_python, script)
    assert (result.status, len(result.stdout.splitlines())) == (0, script.read_text().count("@shown")), result.stderr
    assert "hook failed" not in result.text
