"""Ways to write a reduction of named values, and the keys that the hook must read from each."""

import enum
import gc
import weakref
from collections import OrderedDict, defaultdict
from types import SimpleNamespace

import ranks
import torch
import torch.distributed as dist
from recorded_keys import seen
from torch.distributed import all_reduce as combine

from rankwatch._hook import _native

EACH = [("b", "b a"), ("a", "b a")]
SORTED = [("a", "a b"), ("b", "a b")]
NONE = [(None, "")] * 2
cases = []


def reads(expected):
    return lambda case: cases.append((case, expected))


def mean(tensor):
    copy = tensor.clone()
    dist.all_reduce(copy)
    return copy / dist.get_world_size()


def outer_mean(scale, value):
    return mean(tensor=value.detach() * scale)


class Meter:
    def __init__(self):
        self.total, self.count = 1.0, 1

    def synchronise(self):
        both = torch.tensor([self.count, self.total], dtype=torch.float64)
        dist.all_reduce(both)


class Split(enum.Enum):
    b = 1
    a = 2


class Tripwire(dict):
    def __getattr__(self, name):
        raise SystemExit("the hook ran user code")

    keys = values = __iter__ = __len__ = __contains__ = property(__getattr__)


@reads(EACH)
def items(d):
    for _name, value in d.items():
        dist.all_reduce(value)


@reads(EACH)
def clone_of_the_value(d):
    for name, value in d.items():
        value = value.data.clone()  # noqa: PLW2901
        dist.all_reduce(value.div_(2))
        d[name] = value.item()


@reads(EACH)
def values(d):
    for value in d.values():
        combine(value)


@reads(EACH)
def values_rebound(d):
    for value in d.values():
        value = value.clone()  # noqa: PLW2901
        dist.all_reduce(value)


@reads(EACH)
def another_call_on_the_line(d):
    def reduce_op():
        return dist.ReduceOp.SUM

    for value in d.values():
        dist.all_reduce(value, reduce_op())


@reads(EACH)
def caches_emptied_in_the_middle_of_a_loop(d):
    for value in d.values():
        value = value.clone()  # noqa: PLW2901
        dist.all_reduce(value)
        _native.forget()


@reads(EACH)
def keys(d):
    for name in d:
        dist.all_reduce(d[name], op=dist.ReduceOp.MAX)


@reads(SORTED)
def sorted_keys(d):
    for name in sorted(d.keys()):
        work = dist.all_reduce(
            d[name],
            async_op=True,
        )
        work.wait()


@reads(SORTED)
def enumerated_and_sorted(d):
    for _i, (_name, value) in enumerate(sorted(d.items())):
        dist.reduce(value, dst=0)


@reads(EACH)
def list_of_names(d):
    names = list(d)
    for name in names:
        dist.all_reduce(d.get(name, torch.zeros(())))


@reads(EACH)
def zipped(d):
    tensors, names = list(d.values()), list(d)
    for tensor, _name in zip(tensors, names):
        dist.all_reduce(tensor)


@reads(EACH)
def dict_comprehension(d):
    return {name: mean(value).item() for name, value in d.items()}


@reads(EACH)
def list_comprehension(d):
    return [dist.all_reduce(value) for value in d.values()]


@reads(EACH)
def generator(d):
    return sum(mean(d[name]) for name in d)


@reads(EACH)
def helpers_two_frames_down(d):
    for name, value in d.items():
        d[name] = float(outer_mean(2, value))


@reads(EACH)
def in_an_attribute(d):
    self = SimpleNamespace(state={"train": OrderedDict(d)})
    for _name, value in self.state["train"].items():
        dist.all_reduce(value)


@reads(EACH)
def meters(d):
    table = defaultdict(Meter, {name: Meter() for name in d})
    for meter in table.values():
        meter.synchronise()


@reads(EACH)
def python_numbers(d):
    numbers = dict.fromkeys(d, 1.0)
    for _name, number in numbers.items():
        tensor = torch.tensor(number)
        dist.all_reduce(tensor)


@reads(EACH)
def enum_keys(d):
    by_split = dict(zip(Split, d.values()))
    for _split, value in by_split.items():
        dist.all_reduce(value)


@reads(EACH)
def nested_dictionaries(d):
    groups = {"train": d}
    for _group, inner in groups.items():
        for _name, value in inner.items():
            dist.all_reduce(value)


@reads([("b", "b"), ("a", "b a")])
def dictionary_with_no_name(d):
    for _name, value in dict(d).items():
        dist.all_reduce(value)


@reads(EACH)
def subclass_whose_methods_must_not_run(d):
    odd = Tripwire(d)
    for _name, value in odd.items():
        dist.all_reduce(value)


@reads([(None, "a b")])
def stacked_by_sorted_names(d):
    names = sorted(d)
    dist.all_reduce(torch.stack([d[name] for name in names]))


@reads([(None, "b a")])
def stacked_values(d):
    packed = torch.stack(list(d.values())).float()
    return mean(packed)


@reads([(None, "a b")])
def appended_then_stacked(d):
    names, values = [], []
    for name in sorted(d.keys()):
        names.append(name)
        values.append(d[name])
    values = torch.stack(values, dim=0)
    dist.all_reduce(values)


@torch.no_grad()
def decorated_mean(tensor, average=True):
    result = tensor.clone() if isinstance(tensor, torch.Tensor) else torch.tensor(tensor)
    dist.barrier() if not average else dist.all_reduce(result, op=dist.ReduceOp.SUM)
    return result


class Logger:
    def __init__(self, values):
        self.meters = {name: Meter() for name in values}
        self._values = values

    @staticmethod
    def _reduce(value):
        return mean(value)

    def to_scalar(self, value):
        return self._reduce(value).item()

    def summary(self):
        return {f"train/{name}": self.to_scalar(value) for name, value in self._values.items()}

    def synchronise(self):
        for name in self.meters:
            self.meters[name].synchronise()


@reads(EACH)
def decorated_helper(d):
    for name in list(d):
        d[name] = decorated_mean(d[name]) / 2


@reads(EACH)
def methods(d):
    Logger(d).summary()


@reads(EACH)
def meters_by_key(d):
    Logger(d).synchronise()


@reads(EACH)
def under_conditions(d):
    for name, value in d.items():
        if not isinstance(value, torch.Tensor):
            continue
        with torch.no_grad():
            if dist.is_available() and dist.is_initialized():
                total = value.mean().to(value.device)
                torch.distributed.all_reduce(tensor=total)
                d[name] = total


@reads(EACH)
def added_to_a_running_total(d):
    totals = defaultdict(float)
    for name, value in d.items():
        totals[name] += mean(value).item() + len(str(name))


@reads(NONE)
def mapped_helper(d):
    return dict(zip(d, map(mean, d.values())))


@reads([(None, "b a")])
def unzipped_then_stacked(d):
    _names, values = zip(*d.items())
    dist.all_reduce(torch.stack(values))


@reads([(None, "b a")])
def tensor_of_numbers(d):
    dist.all_reduce(torch.tensor([float(value) for value in d.values()]).div(2))


@reads([(None, "")])
def left_over_variable(d):
    total = torch.zeros(())
    for _name, value in d.items():
        total += value
    dist.all_reduce(total + value)


@reads(NONE)
def tensor_that_does_not_depend_on_the_loop(d):
    flag = torch.zeros(())
    for _name, _value in d.items():
        dist.all_reduce(flag)


@reads(NONE)
def loss_computed_from_the_loops_value(d):
    model = torch.nn.Identity()
    for _task, batch in d.items():
        loss = model(batch)
        dist.all_reduce(loss)


@reads(NONE)
def loop_over_files(d):
    files = list(d)
    for path in files:
        dist.all_reduce(torch.tensor(len(path)))


@reads(NONE)
def iterator(d):
    pairs = iter(d.items())
    for _name, value in pairs:
        dist.all_reduce(value)


@reads([(None, "")])
def filtered_stack(d):
    dist.all_reduce(torch.stack([value for name, value in d.items() if name != "a"]))


@reads(EACH)
def no_tensor_is_kept_alive(d):
    big = torch.zeros(10)
    alive = weakref.ref(big)
    for _name, value in d.items():
        dist.all_reduce(value)
    del big
    assert alive() is None


def check(rank):
    gc.disable()
    for case, expected in cases:
        seen.clear()
        case({"b": torch.ones(()), "a": torch.ones(())})
        print("ok" if seen == expected else f"WRONG {seen}", case.__name__)


ranks.run(check, size=1)
