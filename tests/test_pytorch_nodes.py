"""A PyTorch job on two hosts, which are network namespaces, and in workers that call `rankwatch.init()`."""

import json
import os
import socket
import subprocess

import pytest

from tests.harness import PREFIX, ROOT, STOPPED, wait_until

JOB = ROOT / "tests/jobs/nodes.py"
EXAMPLE = ROOT / "examples/missing_loss_keys.py"


class Hosts:
    """Two network namespaces with a cable between them."""

    def __init__(self, shell, python):
        self.shell, self.python = shell, python
        self.holders = [shell.start("unshare", "--net", "--uts", "sh", "-c", "echo up; exec sleep inf") for _ in "ab"]
        for holder in self.holders:
            holder.wait_for("up")
        self.must(0, f"ip link add cable type veth peer name cable netns {self.holders[1].process.pid}")
        for host in (0, 1):
            self.must(host, f"hostname 10.9.0.{host + 1} && ip address add 10.9.0.{host + 1}/24 dev cable")
            self.must(host, "ip link set lo up && ip link set cable up")

    def on(self, host):
        return ["nsenter", f"--target={self.holders[host].process.pid}", "--net", "--uts"]

    def must(self, host, script):
        result = self.shell.run(*self.on(host), "sh", "-c", script, PATH=f"{os.environ['PATH']}:/usr/sbin")
        assert result.status == 0, result.stderr

    def start(self, host, *flags, job=JOB, restarts=0, **env):
        torchrun = [self.python, "-m", "torch.distributed.run", "--nnodes=2", f"--max-restarts={restarts}"]
        if restarts:
            torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=10.9.0.1:29500", f"--rdzv-conf=is_host={1 - host}"]
        else:
            torchrun += [f"--node-rank={host}", "--master-addr=10.9.0.1"]
        command = [*self.on(host), "rankwatch", "run", *flags, "--", *torchrun, job]
        return self.shell.start(*command, GLOO_SOCKET_IFNAME="cable", **env)


@pytest.fixture
def hosts(shell, python):
    if subprocess.run(["unshare", "--net", "--uts", "true"], check=False).returncode:
        pytest.skip("making network namespaces needs root")
    return Hosts(shell, python)


def test_both_hosts_report_a_missing_key_whichever_starts_first(shell, hosts):
    second = hosts.start(1, "--out=out")
    wait_until(lambda: "10.9.0.2" in shell.run("cat", "out/job.json").stdout, "the second host to be the coordinator")
    agents = [hosts.start(0, "--out=out"), second]
    agents[0].wait_for("training")
    status = shell.run(*hosts.on(0), "rankwatch", "status", "out")
    assert "Job torchrun-29500: 2 of 2 ranks under 2 agents" in status.stdout
    (shell.folder / "fault").touch()
    for result in [agent.finish() for agent in agents]:
        assert result.error("KEY_MISMATCH", [1])["culprit_locations"][0]["host"] == "10.9.0.2"
        assert "rank 1 is missing the key loss_box" in result.stderr
    assert len(list((shell.folder / "out/trace").iterdir())) == 2
    assert not (shell.folder / "out/previous").exists()


def test_partition_is_lost_contact_and_no_stop(shell, hosts):
    flags = ["--listen=10.9.0.1:7486", "--stall-after=2s"]
    agents = [hosts.start(host, f"--out=out{host}", *flags, RANKWATCH_TOKEN="secret") for host in (0, 1)]
    for agent in agents:
        agent.wait_for("training")
    hosts.must(1, "ip link set cable down")
    agents[0].wait_for("the agent of rank 1 on 10.9.0.2 has gone silent [LOST_CONTACT]")
    agents[1].wait_for("has lost contact with the coordinator, and so with the job's other ranks [LOST_CONTACT]")
    hosts.must(1, "ip link set cable up")
    for agent in agents:
        agent.wait_for("resolved: the agent")
    (shell.folder / "end").touch()
    assert [agent.finish().status for agent in agents] == [0, 0]
    for host in (0, 1):
        findings = json.loads((shell.folder / f"out{host}/report.json").read_text())["findings"]
        assert "LOST_CONTACT" in [finding["kind"] for finding in findings]
        assert {finding["severity"] for finding in findings} == {"WARNING"}


def test_restart_that_torchrun_counts_on_one_host_is_one_attempt_on_both(shell, hosts):
    agents = [hosts.start(host, "--out=out", restarts=3) for host in (0, 1)]
    agents[0].wait_for("training in attempt 0")
    (shell.folder / "crash").touch()
    for agent in agents:
        agent.wait_for("training in attempt 1")
    (shell.folder / "end").touch()
    for result in [agent.finish() for agent in agents]:
        assert result.healthy() > 0
        assert (result.report["ranks_seen"], result.report["attempt"] > 0) == (2, True)


def test_repair_across_hosts(hosts):
    agents = [hosts.start(host, "--out=out", "--repair", job=EXAMPLE) for host in (0, 1)]
    results = [agent.finish() for agent in agents]
    assert "step 19" in results[0].stdout
    for result in results:
        assert result.warning("REPAIRED", [1])["missing_keys"] == ["loss_bbox", "loss_mask"]
        assert result.report["unchecked"] == []


@pytest.mark.parametrize(("folders", "files"), [("aa", ["a/rank-0.pt"]), ("ab", ["a/rank-0.pt", "b/rank-1.pt"])])
def test_rescue_saves_one_replica_in_each_folder(shell, hosts, folders, files):
    agents = [hosts.start(host, "--out=out", f"--rescue={folders[host]}", DDP=1) for host in (0, 1)]
    agents[0].wait_for("training")
    (shell.folder / "fault").touch()
    for result in [agent.finish() for agent in agents]:
        step = int(result.error("KEY_MISMATCH", [1])["step"]) - 1
        assert f"saved the weights of step {step} " in result.stderr
    assert sorted(str(path.relative_to(shell.folder)) for path in shell.folder.glob("?/*")) == files
    assert [int(each["step"]) for each in result.report["rescues"]] == [step] * len(files)


def start_workers(shell, python, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": 2, "GLOO_SOCKET_IFNAME": "lo"}
    # As if it had been copied from another machine.
    env.update(RANKWATCH_AGENT="rankwatch-elsewhere", PYTHONPATH=PREFIX / "lib/rankwatch/python")
    return [shell.start(python, *arguments, RANK=rank, **env) for rank in (0, 1)]


@pytest.mark.parametrize("order", ["fault", "end"])
def test_init_after_the_process_group(shell, dispatcher_python, order):
    (shell.folder / order).touch()
    results = [worker.finish() for worker in start_workers(shell, dispatcher_python, JOB, "init")]
    wait_until(lambda: not shell.processes(), "the agents to end")
    if order == "end":
        assert [result.healthy() for result in results] == [12, 12]
    else:
        assert [result.status for result in results] == [-9, -9]
        assert all("rank 1 is missing the key loss_box" in result.stderr for result in results)
        assert results[0].report["findings"][0]["kind"] == "KEY_MISMATCH"


def test_init_first_and_twice(shell, python):
    (shell.folder / "end").touch()
    script = f"import rankwatch, runpy; rankwatch.init(out='out'); rankwatch.init(); runpy.run_path('{JOB}')"
    results = [worker.finish() for worker in start_workers(shell, python, "-c", script)]
    wait_until(lambda: not shell.processes(), "the agents to end")
    assert results[0].healthy() == 12
    assert not (shell.folder / "rankwatch-out").exists()


def test_init_under_run_adds_nothing(shell, python):
    (shell.folder / "fault").touch()
    torchrun = [python, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    assert shell.watch(*torchrun, JOB, "init", GLOO_SOCKET_IFNAME="lo").status == STOPPED
    assert len(list((shell.folder / "out/trace").iterdir())) == 1


def test_init_with_a_wrong_flag_raises(shell, python):
    script = "import rankwatch; rankwatch.init(stall_after='soon')"
    result = shell.run(python, "-c", script, PYTHONPATH=PREFIX / "lib/rankwatch/python")
    assert "--stall-after: 'soon' is not a time" in result.stderr
    assert "ValueError" in result.stderr
