"""`rankwatch coordinator` as a cluster runs it: restarts, state, secrets, metrics and the webhook."""

import http.server
import json
import os
import queue
import re
import stat
import subprocess
import threading
import time
import urllib.request

import pytest

from tests.harness import STOPPED, wait_until
from tools.dev.environments import environment

FAULTY = ["all_reduce", "all_gather", "all_reduce"]
HEALTHY = ["all_reduce", "all_reduce"]


def run(shell, program, daemon, calls, *flags, **env):
    return shell.start_watching(program("scripted"), *calls, flags=[daemon.flag, *flags], **env).finish()


def end(daemon):
    daemon.process.terminate()
    result = daemon.finish()
    assert result.status == 0
    return result.stderr


def kept(shell):
    return sorted((shell.folder / "state/jobs").iterdir())


@pytest.mark.parametrize("earlier_calls", [2, 20000])
def test_mismatch_made_while_the_daemon_is_dead_is_found(shell, program, coordinator, earlier_calls):
    calls = [f"many:{earlier_calls} say wait all_reduce:1:7:{op} say pause" for op in (0, 0, 2)]
    flags = [coordinator.flag, "--job=long"]
    job = shell.start_watching(program("scripted"), *calls, flags=flags, RELEASE="go")
    job.wait_for("got here", 3)
    wait_until(lambda: f" {earlier_calls} " in shell.run("rankwatch", "status", coordinator.flag).stdout, "the check")
    coordinator.process.kill()
    job.wait_for("no contact with the coordinator")
    (shell.folder / "go").touch()
    job.wait_for("got here", 6)
    shell.start_daemon(listen=coordinator.address)
    result = job.finish()
    assert result.error("REDUCE_OP_MISMATCH", [2])["sides"][0]["calls"][-1]["sequence"] == str(earlier_calls + 1)
    assert result.report["operations_checked"] == str(earlier_calls)
    assert "scripted.c:" in result.text


def test_healthy_job_is_checked_through_a_restart(shell, program, coordinator):
    calls = ["many:50 wait many:50"] * 2
    job = shell.start_watching(program("scripted"), *calls, flags=[coordinator.flag], RELEASE="go")
    job.wait_for("watching 2 of 2")
    end(coordinator)
    assert "since the coordinator was ended" in (kept(shell)[0] / "report.txt").read_text()
    assert json.loads((kept(shell)[0] / "report.json").read_text())["findings"] == []
    job.wait_for("no contact")
    shell.start_daemon(listen=coordinator.address)
    job.wait_for("in contact with the coordinator")
    result = job.release()
    assert (result.status, result.findings, result.report["operations_checked"]) == (0, [], "100")


def test_kept_trace_is_the_end_of_a_long_job_and_gives_its_verdict(shell, program, coordinator):
    calls = [f"many:30000 all_reduce:1:7:{op}" for op in (0, 2, 0)]
    run(shell, program, coordinator, calls, "--check=op", "--job=../../long").error("REDUCE_OP_MISMATCH", [1])
    end(coordinator)
    [folder] = kept(shell)
    [trace] = (folder / "trace").iterdir()
    assert trace.stat().st_size < 3 << 20 < next((shell.folder / "out/trace").iterdir()).stat().st_size
    assert [stat.S_IMODE(path.stat().st_mode) for path in (trace, folder.parent)] == [0o600, 0o700]
    replayed = shell.run("rankwatch", "analyze", folder)
    assert replayed.status == STOPPED
    assert replayed.stdout.splitlines()[0] == (folder / "report.txt").read_text().splitlines()[0]


def test_old_jobs_go_by_age_and_then_by_size(shell, program):
    daemon = shell.start_daemon()
    for name in ("a", "b", "c"):
        run(shell, program, daemon, HEALTHY, f"--job={name}")
    end(daemon)
    notes = shell.folder / "state/jobs/notes"
    notes.mkdir()
    for old in (kept(shell)[0], notes):
        os.utime(old, (0, time.time() - 3 * 86400))
    end(shell.start_daemon("--keep-for=2d"))
    assert [folder.name[-1] for folder in kept(shell)] == ["b", "c", "s"]
    daemon = shell.start_daemon("--keep-size=1KB")
    run(shell, program, daemon, HEALTHY, "--job=d")
    end(daemon)
    assert [folder.name[-1] for folder in kept(shell)] == ["d", "s"]


def test_other_addresses_need_a_token(shell):
    assert "--token-file" in shell.run("rankwatch", "coordinator", "--listen=0.0.0.0:0").refusal()
    assert "--token-file" in shell.run("rankwatch", "run", "--listen=0.0.0.0:1", "--", "true").refusal()


@pytest.mark.parametrize("saved", [b"hunter2", b"hunter2\n", b"\xef\xbb\xbfhunter2\r\n"])
def test_token_admits_and_is_written_nowhere(shell, program, saved):
    (shell.folder / "token").write_bytes(saved)
    daemon = shell.start_daemon("--token-file=token")
    refused = run(shell, program, daemon, HEALTHY, RANKWATCH_TOKEN="hunter3")
    assert refused.status == 0
    assert (
        "the coordinator has refused this agent, and the job goes on without it (the token is wrong)" in refused.stderr
    )
    run(shell, program, daemon, FAULTY, RANKWATCH_TOKEN="hunter2").error("OP_MISMATCH", [1])
    end(daemon)
    key = (shell.folder / "config/rankwatch/job-key").read_bytes().strip()
    holders = {path.name for path in shell.folder.rglob("*") if path.is_file() and key in path.read_bytes()}
    assert holders == {"job-key", "job.json"}
    assert [path.name for path in shell.folder.rglob("*") if path.is_file() and b"hunter" in path.read_bytes()] == [
        "token"
    ]


@pytest.mark.parametrize(
    ("content", "flag", "words"),
    [
        (None, "--token-file", "cannot read given"),
        (b"\n", "--token-file", "given is empty"),
        ("hunter2".encode("utf-16"), "--token-file", "one line"),
        (b"x", "--tls-cert", "together"),
        (b"x", "--tls-client-ca", "not in PEM"),
        (b"x", "--webhook", "not an https://"),
        (b"x", "--metrics", "not HOST:PORT"),
        (b"x", "--state-dir", "cannot write"),
    ],
)
def test_bad_setting_is_refused(shell, content, flag, words):
    if content is not None:
        (shell.folder / "given").write_bytes(content)
    assert words in shell.run("rankwatch", "coordinator", "--listen=127.0.0.1:0", f"{flag}=given").refusal()


def test_mutual_tls(shell, program):
    for name in ("server", "client", "stranger"):
        request = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -out {name}.pem"
        command = [*request.split(), "-keyout", f"{name}.key", "-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run(
            [environment("build") / "bin/openssl", *command], cwd=shell.folder, capture_output=True, check=True
        )
    daemon = shell.start_daemon("--tls-cert=server.pem", "--tls-key=server.key", "--tls-client-ca=client.pem")

    def flags(name, authority="server"):
        return [f"--tls-ca={authority}.pem", f"--tls-cert={name}.pem", f"--tls-key={name}.key"]

    run(shell, program, daemon, FAULTY, *flags("client")).error("OP_MISMATCH", [1])
    assert shell.run("rankwatch", "status", daemon.flag, *flags("client")).status == 0
    for wrong in ([], ["--tls-ca=server.pem"], flags("stranger"), flags("client", "stranger")):
        assert "no coordinator answers" in shell.run("rankwatch", "status", daemon.flag, *wrong).refusal()


def test_openssl_frees_nothing_at_exit(shell, program):
    """That would race with gRPC's threads, and now and then crash."""
    preload = program("exit_handlers", "-shared", "-fPIC")
    daemon = shell.start_daemon("--metrics=127.0.0.1:0", "--webhook=https://127.0.0.1:1", LD_PRELOAD=preload)
    result = shell.watch("true", flags=["--listen=127.0.0.1:0"], LD_PRELOAD=preload)
    for output in (daemon.output(), result.stderr):
        assert "at exit: " in output and "OPENSSL_cleanup" not in output


def test_job_past_a_limit_is_told_and_goes_on(shell, program):
    result = run(shell, program, shell.start_daemon("--max-ranks=1"), HEALTHY)
    assert result.status == 0
    assert "the job has 2 ranks, and the limit is 1" in result.stderr


def test_metrics_count_and_hold_no_text_of_a_job(shell, program):
    daemon = shell.start_daemon("--metrics=127.0.0.1:0")
    url = re.search(r"metrics at (\S+)", daemon.output())[1]

    def scrape():
        text = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read().decode()
        assert "private" not in text and "scripted" not in text
        return {line.split()[0]: float(line.split()[1]) for line in text.splitlines() if line[0] != "#"}

    run(shell, program, daemon, FAULTY, "--job=private")
    shell.start_watching(program("scripted"), "all_reduce", "pause", flags=[daemon.flag, "--job=private"])
    wait_until(lambda: scrape()["rankwatch_longest_wait_seconds"] > 0.5, "a wait")
    metrics = scrape()
    assert [metrics[f"rankwatch_{name}"] for name in ("jobs", "ranks", "dropped_records_total")] == [1, 2, 0]
    assert metrics['rankwatch_findings_total{kind="OP_MISMATCH",severity="ERROR"}'] == 1
    assert metrics["rankwatch_lag_seconds"] >= 0


@pytest.fixture
def webhook():
    """Answers with each of `statuses` in turn, and then with the last for good."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.posts.put((self.headers["Content-Type"], body))
            self.send_response(server.statuses.pop(0) if server.statuses[1:] else server.statuses[0])
            self.end_headers()

    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    server.posts = queue.Queue()
    server.env = {"RANKWATCH_WEBHOOK": f"http://127.0.0.1:{server.server_port}/hidden", "no_proxy": "*"}
    threading.Thread(target=server.serve_forever).start()
    yield server
    server.shutdown()


def test_webhook_gets_each_finding_once_it_answers(shell, program, webhook):
    webhook.statuses = [429, 200]
    daemon = shell.start_daemon(**webhook.env)
    run(shell, program, daemon, FAULTY, "--job=<!channel>")
    first, (content_type, body) = (webhook.posts.get(timeout=60) for _ in range(2))
    assert "did not reach" not in end(daemon)
    assert webhook.posts.empty() and first == (content_type, body)
    assert (content_type, body["kind"], body["culprits"]) == ("application/json", "OP_MISMATCH", [1])
    assert body["text"].startswith("rankwatch error in job &lt;!channel&gt;: rank 1 calls all_gather")


@pytest.mark.parametrize(("status", "tries"), [(500, 4), (404, 1)])
def test_webhook_is_given_up_on(shell, program, webhook, status, tries):
    webhook.statuses = [status]
    daemon = shell.start_daemon(**webhook.env)
    run(shell, program, daemon, FAULTY).error("OP_MISMATCH", [1])
    daemon.wait_for(f"did not reach the webhook: HTTP status {status}")
    assert webhook.posts.qsize() == tries
    assert "hidden" not in end(daemon)
