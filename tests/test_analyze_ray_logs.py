"""`rankwatch analyze` on the output of Ray Train, which catches its workers' errors and quotes them."""

import pytest

from tools.dev.job_logs import ray_train, timeout, traceback


def raised(exception, line=31):
    return traceback(exception, line=line, top="train")


KEY = raised("KeyError: 'boxes'")
LOST = raised("RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.2]:4242", 40)
TIMED_OUT = raised("RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:78] Timed out waiting 3000ms for recv")
UNHEALTHY = "A worker health check failed.\nWorker info: Worker(\n  actor=Actor(RayTrainWorker, 5b)\n)\n"
DIED = UNHEALTHY + "The actor died unexpectedly before finishing this task.\n"
START, *FRAMES, END = KEY.splitlines(True)
OUTER = '  File "/job/main.py", line 7, in train\n    step()\n'
DEEP = START + OUTER + "".join(FRAMES[2:] * 5 + FRAMES + FRAMES[2:] * 5) + END
CHAIN = "\nDuring handling of the above exception, another exception occurred:\n\n"
IN_LOADER = raised("KeyError: Caught KeyError in DataLoader worker process 0.", 12) + "Original " + KEY


def without_workers(log):
    return "".join(line for line in log.splitlines(True) if "RayTrainWorker" not in line)


CASES = {
    "one rank": (ray_train(3, {(1,): KEY}), "exception", [1]),
    "the lower ranks": (ray_train(3, {(0, 1): KEY}), "exception", [0, 1]),
    "every rank": (ray_train(3, {(0, 1, 2): KEY}), "exception_on_every_rank", []),
    "after its effects": (ray_train(3, {(0, 1): LOST, (2,): KEY}), "exception", [2]),
    "cleaning up": (ray_train(3, {(1,): KEY + CHAIN + LOST}), "exception", [1]),
    "frames cut out": (ray_train(2, {(1,): DEEP}), "exception", [1]),
    "exception cut out": (
        ray_train(2, {(1,): DEEP.replace(END, f"OSError: out of memory{'.' * 600}\n")}),
        "out_of_memory",
        [1],
    ),
    "no workers' lines": (without_workers(ray_train(3, {(1,): KEY})), "exception", [1]),
    "in a loader": (ray_train(3, {(1,): IN_LOADER}), "exception", [1]),
    "in a loader, with no workers' lines": (without_workers(ray_train(3, {(1,): IN_LOADER})), "exception", [1]),
    "died": (ray_train(3, {(0,): LOST, (1,): DIED, (2,): LOST.replace("closed", "reset")}), "worker_lost", [1]),
    "killed by Ray": (
        ray_train(2, {(1,): UNHEALTHY + "1 worker(s) were killed due to the node running low on memory.\n"}),
        *("killed", [1]),
    ),
    "absent": (ray_train(3, {(0, 1): TIMED_OUT}), "absent_in_logs", [2]),
    "aborted, with its timeout left out": (
        timeout(0).replace("\n", " [repeated 2x across cluster]\n", 1) + ray_train(4, {(1,): DIED}),
        *("timeouts_in_logs", []),
    ),
}


def answer(result):
    return [(each["cause"], each["culprits"]) for each in result.findings]


@pytest.mark.parametrize("case", CASES)
def test_case(analyze, case):
    log, rule, culprits = CASES[case]
    result = analyze(log)
    assert answer(result) == [(rule, culprits)]
    assert "WorkerGroupError" not in result.text and "ActorDiedError" not in result.text
    if rule.startswith("exception"):
        assert "train.py:31" in result.text and "KeyError" in result.text


def test_retries_are_attempts(analyze):
    assert answer(analyze(ray_train(3, {(1,): KEY}, retried=True) + ray_train(3, {(2,): KEY}))) == [
        ("exception", [2]),
        ("exception", [1]),
    ]


def test_drivers_later_traceback_is_not_the_workers(analyze):
    result = analyze(ray_train(2, {(1,): DIED}) + traceback("OSError: x", top="cleanup"))
    assert answer(result) == [("worker_lost", [1])]


def test_workers_that_only_started_are_no_failure(analyze):
    assert "found no failure" in analyze(ray_train(2, {})).refusal()
