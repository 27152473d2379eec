"""The hook in correct jobs, and in Pythons that it should leave alone."""

import shutil
import sys

import pytest

from tests.harness import PREFIX, ROOT, wait_until
from tools.dev.environments import pypi_environment

JOB = ROOT / "tests/jobs/healthy.py"
PACKAGE = PREFIX / "lib/rankwatch/python"


def test_keys_are_read_from_each_spelling_and_from_nothing_else(shell, any_python):
    script = ROOT / "tests/jobs/spellings.py"
    result = shell.watch(any_python, script)
    assert result.status == 0, result.stderr
    assert [line for line in result.stdout.splitlines() if not line.startswith("ok")] == []
    assert result.stdout.count("ok ") == script.read_text().count("@reads(")
    assert "hook failed" not in result.text


@pytest.mark.parametrize("check", ["step", "op"])
def test_every_call_is_seen_once(shell, dispatcher_python, check):
    assert shell.watch(dispatcher_python, JOB, "every_call", flags=[f"--check={check}"]).healthy() == 22 + 3


@pytest.mark.parametrize(
    ("job", "at_least"), [("every_call", 22 + 3), ("ddp", 15), ("ddp_with_hooks", 20), ("collections_during_calls", 99)]
)
def test_old_release_has_every_call_checked(shell, old_python, job, at_least):
    assert shell.watch(old_python, JOB, job).healthy() >= at_least


def test_old_release_tells_the_groups_of_two_models_apart(shell, old_python):
    result = shell.watch(old_python, JOB, "ddp_on_two_groups", 3)
    assert (result.status, result.findings) == (0, []), result.text
    # The oldest does not show whose bucket is being sent.
    assert bool(result.report["unchecked"]) == ("torch-1.13" in str(old_python))


@pytest.mark.parametrize(
    ("job", "at_least"), [("ddp", 15), ("functional_and_coalesced", 7), ("two_worlds", 6), ("zero_loss", 4)]
)
def test_correct_job_raises_no_alarm(shell, dispatcher_python, job, at_least):
    assert shell.watch(dispatcher_python, JOB, job).healthy() >= at_least


def test_gloo_group_is_freed_while_its_thread_needs_the_gil(shell, any_python):
    assert shell.watch(any_python, JOB, "group_freed_while_gloo_needs_the_gil", JOB_BACKEND="gloo").healthy() >= 9


def test_job_ends_while_gloo_is_about_to_take_the_gil(shell, any_python, program):
    preload = f"LD_PRELOAD={program('late_gloo', '-shared', '-fPIC', '-Wl,--as-needed')}"
    result = shell.watch("env", preload, any_python, ROOT / "tests/jobs/late_gloo.py", JOB_BACKEND="gloo")
    assert result.healthy() >= 3


def test_gloo_model_from_before_init_is_freed_while_its_thread_needs_the_gil(shell, dispatcher_python):
    result = shell.run(dispatcher_python, JOB, "model_from_before_init_freed", JOB_BACKEND="gloo", PYTHONPATH=PACKAGE)
    wait_until(lambda: not shell.processes(), "the agents to end")
    assert result.healthy() >= 3


@pytest.mark.parametrize(
    ("job", "ranks", "at_least"),
    [
        ("async_save", 2, 24),
        ("pipelining", 2, 3 * 3 * 8),
        ("halo_exchange", 3, 18),
        ("grad_scaler", 2, 30),
        ("two_optimizers", 2, 12),
        ("optimizer_in_backward", 2, 16),
        ("reentrant_backward", 2, 8),
        ("two_independent_worlds", 0, 52),
    ],
)
def test_unusual_job_raises_no_alarm(shell, each_backend, job, ranks, at_least):
    assert shell.watch(each_backend, ROOT / "tests/jobs/unusual.py", job, ranks).healthy() >= at_least


def test_subclass_of_work_can_call_its_base(shell, python):
    assert shell.watch(python, JOB, "subclass_of_work").healthy() == 1


def test_fsdp_is_seen_and_labelled(shell, each_backend):
    assert shell.watch(each_backend, JOB, "fsdp").healthy() > 12


def test_kernels_of_the_simulated_gpu_are_not_compiled(shell, each_gpu_python):
    result = shell.run(each_gpu_python, JOB, "compiled_with_a_break", 1, PYTHONPATH=PACKAGE)
    assert result.stdout == "graphs 1 gradient [3.0, 3.0]\n", result.stderr


def test_compiled_code_gets_the_same_graphs(shell, dispatcher_python):
    alone = shell.run(dispatcher_python, JOB, "compiled", PYTHONPATH=PACKAGE)
    watched = shell.watch(dispatcher_python, JOB, "compiled")
    assert watched.healthy() > 3 + 3 + 3
    assert "graphs" in alone.stdout
    assert watched.stdout == alone.stdout


@pytest.mark.parametrize("watched", [False, True])
def test_reduce_dict_agrees_with_a_plain_computation(shell, any_python, watched):
    result = (shell.watch if watched else shell.run)(any_python, JOB, "reduce_dict", 3, PYTHONPATH=PACKAGE)
    assert result.status == 0, result.stderr
    assert result.stdout.count("a is missing on 1 of 3 ranks") == 3
    assert result.stdout.count("reduce_dict on rank 1: the value of 'a' is a str") == 3


def test_reduce_dict_needs_no_process_group(shell, python):
    code = "import rankwatch; print(dict(rankwatch.reduce_dict({'b': 2, 'a': 1}, weights=3))); rankwatch.step()"
    assert shell.run(python, "-c", code, PYTHONPATH=PACKAGE).stdout == "{'a': 1.0, 'b': 2.0}\n"


@pytest.mark.parametrize(("name", "calls"), [("libtorch_cuda.so", 1), ("libother.so", 2)])
def test_wrapper_leaves_only_pytorchs_calls_to_the_hook(shell, python, program, name, calls):
    library = shutil.copy(program("fake_torch", "-shared", "-fPIC"), shell.folder / name)
    code = f"""
import ctypes, torch.distributed as dist
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
dist.barrier()
ctypes.CDLL({str(library)!r}).Reduce()
"""
    assert shell.watch(python, "-c", code, GLOO_SOCKET_IFNAME="lo").healthy() == calls


def test_python_without_torch_keeps_its_sitecustomize_and_loads_one_small_module(shell):
    code = "import sys; print(getattr(sys.modules.get('sitecustomize'), 'mine', None), *sorted(sys.modules))"
    for expected in ("None", "42"):
        alone = shell.run(sys.executable, "-c", code, PYTHONPATH=shell.folder).stdout.split()
        watched = shell.watch(sys.executable, "-c", code, PYTHONPATH=shell.folder)
        assert watched.stdout.split()[0] == alone[0] == expected
        assert set(watched.stdout.split()) - set(alone) <= {"_rankwatch_boot", "__future__"}
        assert "sitecustomize" not in watched.stderr
        (shell.folder / "sitecustomize.py").write_text("mine = 42")


def test_torch_that_cannot_be_hooked_is_left_alone(shell):
    (shell.folder / "torch.py").write_text("__version__ = '0.4.1'")
    result = shell.watch(
        sys.executable, "-c", "import torch; print(torch.__version__, type(torch.__loader__).__name__)"
    )
    assert (result.status, result.stdout) == (0, "0.4.1 SourceFileLoader\n")
    assert "cannot watch PyTorch" in result.stderr


def test_each_backend_over_nccl_is_taken_for_nccl(shell):
    code = """
from rankwatch._hook.groups import backends
print(*map(backends, ["nccl", "nccl-lazy", "cpu:gloo,cuda:nccl-lazy"]))
"""
    result = shell.run(pypi_environment() / "bin/python", "-c", code, PYTHONPATH=PACKAGE)
    assert result.stdout == "cuda:nccl cuda:nccl cpu:gloo,cuda:nccl\n", result.stderr


def test_result_of_reduce_dict_is_stored_as_a_plain_dictionary_is(shell, python):
    store = """
import json, math, rankwatch, torch, yaml
plain = rankwatch.reduce_dict({"a": 1})
counting = rankwatch.reduce_dict({"a": 1, "b": math.nan}, skip_non_finite=True)
assert (type(plain), counting.non_finite) == (dict, {"b": 1})
for dump in (json.dumps, yaml.safe_dump, yaml.dump):
    assert dump(counting) == dump({"a": 1.0}), dump(counting)
torch.save([plain, counting], "last.pt")
"""
    result = shell.run(python, "-c", store, PYTHONPATH=PACKAGE)
    assert result.status == 0, result.stderr
    assert shell.run(python, "-c", "import torch; assert torch.load('last.pt') == [{'a': 1}] * 2").status == 0


def test_backend_is_not_entered_with_the_gil_held(shell, python):
    assert shell.watch(python, JOB, "under_the_python_dispatcher", 4).healthy() == 501


def test_a_failure_of_the_hook_is_reported_and_does_not_reach_the_job(shell, any_python):
    result = shell.watch(any_python, ROOT / "tests/jobs/guard_properties.py")
    assert result.status == 0, result.stderr
    assert result.stderr.count("rankwatch: not watching") == 1
    assert "the hook failed in broken_part: ValueError(3)" in result.stderr
