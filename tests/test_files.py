"""rankwatch touches only the files that it wrote, and they are their owner's alone."""

import fcntl
import json
import os
import socket
import ssl
import stat
import subprocess
from pathlib import Path

import pytest

from tests.harness import PREFIX, wait_until

REPORTS = ["report.json", "report.txt", "report.html", "report.md"]
OTHER_USER = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


def test_earlier_runs_are_kept(shell):
    out = shell.folder / "out"
    for job in ("first", "second", "third"):
        shell.watch("true", flags=[f"--job={job}"])
    shell.watch("no-such-command")
    for folder, job in {".": "third", "previous": "second", "previous/1": "first"}.items():
        assert json.loads((out / folder / "report.json").read_text())["job"] == job
        assert len(list((out / folder / "trace").iterdir())) == 1
        assert all((out / folder / name).exists() for name in REPORTS)


def test_out_folder_of_a_live_run_is_refused(shell):
    shell.start_watching("sh", "-c", "echo started; exec sleep 1000").wait_for("started")
    assert "in use" in shell.watch("true").refusal()


def test_users_files_with_rankwatchs_names_stay_as_they_are(shell, program):
    out = shell.folder / "out"
    mine = [out / name for name in ["job.json", *REPORTS, "trace/rank0.json", "previous/report.md", "previous/1"]]
    for path in mine:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text('{"job": "mine"}')
    for _ in range(3):
        result = shell.watch(program("scripted"), "all_reduce", "all_gather")
    assert "the report is in out/rankwatch-report.txt" in result.stderr
    assert "OP_MISMATCH" in shell.run("rankwatch", "status", "out").stdout
    assert "OP_MISMATCH" in shell.run("rankwatch", "analyze", "out", "--out=out").stdout
    assert [path.read_text() for path in mine] == ['{"job": "mine"}'] * len(mine)
    assert len(list(out.rglob("*report.txt"))) == 1 + 4


def test_files_that_the_job_writes_in_out_are_not_replaced(shell):
    shell.watch("sh", "-c", "echo results | tee out/report.json > out/job.json")
    assert [(shell.folder / "out" / name).read_text() for name in ("report.json", "job.json")] == ["results\n"] * 2
    assert json.loads((shell.folder / "out/rankwatch-report.json").read_text())["format"] == 1


def test_timeline_replaces_only_a_timeline(shell, program):
    shell.watch(program("scripted"), "all_reduce", "all_reduce")
    assert [shell.run("rankwatch", "analyze", "out", "--timeline=ours").status for _ in range(2)] == [0, 0]
    (shell.folder / "mine").write_text('{"traceEvents": []}')
    assert "mine exists" in shell.run("rankwatch", "analyze", "out", "--timeline=mine").refusal()
    assert (shell.folder / "mine").read_text() == '{"traceEvents": []}'


def test_default_folder_is_private_and_ignored_by_git(shell):
    shell.run("sh", "-c", "git init -q repository && cd repository && umask 0 && rankwatch run -- true")
    assert shell.run("git", "-C", "repository", "status", "--porcelain").stdout == ""
    files = [path for path in (shell.folder / "repository/rankwatch-out").rglob("*") if path.is_file()]
    assert (len(files), {stat.S_IMODE(path.stat().st_mode) for path in files}) == (7, {0o600})


@pytest.mark.skipif(os.geteuid() != 0, reason="being another user needs root")
def test_second_user_of_a_teams_folder(shell):
    # The other user cannot reach pytest's folders by their paths.
    script = f"""mount -t tmpfs none /mnt && mkdir /mnt/prefix && mount --bind {PREFIX} /mnt/prefix && cd /mnt
        umask 022; prefix/bin/rankwatch run -- true; "$@" prefix/bin/rankwatch run -- true && ls rankwatch-out-*/*"""
    if subprocess.run(["unshare", "--mount", "true"], check=False).returncode:
        pytest.skip("no mount namespace can be made")
    result = shell.run("unshare", "--mount", "sh", "-c", script, "sh", *OTHER_USER)
    assert (result.status, "report.txt" in result.stdout.split()) == (0, True), result.stderr


def test_coordinator_with_a_port_presents_the_pinned_certificate(shell):
    shell.start_watching("sleep", "1000", flags=["--job=shared"])
    wait_until(lambda: "1 agent" in shell.run("rankwatch", "status", "out").stdout, "a coordinator")
    job = json.loads((shell.folder / "out/job.json").read_text())
    context = ssl.create_default_context(cadata=job["certificate"])
    context.check_hostname = False
    context.set_alpn_protocols(["h2"])
    port = int(job["address"].rpartition(":")[2])
    with context.wrap_socket(socket.create_connection(("127.0.0.1", port))) as connection:
        assert connection.getpeercert(binary_form=True) == ssl.PEM_cert_to_DER_cert(job["certificate"])


def test_status_reaches_an_agent_that_listens_with_tls(shell):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    shell.env["RANKWATCH_TOKEN"] = "secret"
    shell.start_watching("sleep", "1000", flags=["--job=named", f"--listen={address}"])
    wait_until(lambda: "1 agent" in shell.run("rankwatch", "status", "out").stdout, "a coordinator")
    assert "BEGIN CERTIFICATE" in (shell.folder / "out/job.json").read_text()
    assert "named" in shell.run("rankwatch", "status", f"--coordinator={address}").stdout
    assert shell.run("rankwatch", "status", f"--coordinator={address}", RANKWATCH_TOKEN="other").status == 2


def test_job_key_that_cannot_be_read_gets_a_line(shell, coordinator):
    (shell.folder / "config/rankwatch/job-key").mkdir(parents=True)
    result = shell.watch("true", flags=[coordinator.flag])
    assert (result.status, "there is no job key (cannot read" in result.stderr) == (0, True)


def test_file_system_with_no_locks_gets_a_line(shell, program):
    result = shell.watch("true", LD_PRELOAD=program("no_locks", "-shared", "-fPIC"))
    assert (result.status, "out is on a file system with no locks" in result.stderr) == (0, True)


def test_daemon_survives_a_limit_on_the_size_of_files(shell, program, coordinator):
    assert shell.run("prlimit", f"--pid={coordinator.process.pid}", "--fsize=2000").status == 0
    for _ in range(2):
        assert shell.watch(program("scripted"), "many:99", "many:99", flags=[coordinator.flag]).healthy() == 99
    coordinator.process.terminate()
    assert coordinator.finish().status == 0


def test_daemon_refuses_the_latest_job_past_its_memory(shell, program):
    daemon = shell.start_daemon("--max-memory=3MB")
    calls = [program("scripted"), *["all_reduce wait all_reduce"] * 2]
    first = shell.start_watching(*calls, flags=[daemon.flag], RELEASE="go")
    first.wait_for("watching 2 of 2")
    second = shell.start("rankwatch", "run", daemon.flag, "--", *calls, RELEASE="go")
    second.wait_for("jobs have reached their limit of 3 MB")
    assert (second.release().status, first.finish().healthy()) == (0, 2)


def test_host_transport_removes_the_file_of_a_killed_job_and_not_of_a_waiting_one(shell, program):
    killed, waiting = (Path(f"/dev/shm/rankwatch-host-{name}-{os.getpid()}") for name in ("killed", "waiting"))
    with waiting.open("w") as held, killed.open("w") as dropped:
        fcntl.flock(held, fcntl.LOCK_SH)
        for file in (held, dropped):
            os.utime(file.fileno(), (0, 0))
        assert shell.run(program("scripted"), "all_reduce").status == 0
        waiting.unlink()
    assert not killed.exists()
