"""What the hook's guard keeps from the job, and what it lets through."""

import signal

import ranks
import torch

from rankwatch._hook.guard import guarded


class Counted(torch.Tensor):
    calls = 0

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        cls.calls += 1
        return super().__torch_function__(function, types, args, kwargs)


def throw(error):
    raise error


def broken_part(tensor):
    throw(ValueError(tensor.numel()))


def escapes(function, *args):
    try:
        guarded(function, *args)
    except BaseException as error:
        return type(error)
    return None


def check(rank):
    tensor = torch.zeros(3).as_subclass(Counted)
    assert guarded(divmod, 7, 2) == (3, 1)
    assert guarded(broken_part, tensor) is None
    assert Counted.calls == 0
    assert escapes(throw, KeyboardInterrupt()) is KeyboardInterrupt
    signal.signal(signal.SIGUSR1, lambda number, frame: throw(TimeoutError()))
    assert escapes(lambda: signal.raise_signal(signal.SIGUSR1)) is TimeoutError
    tensor.numel()
    assert Counted.calls == 1


ranks.run(check, 1)
