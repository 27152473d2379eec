"""The hook's work at each call and at each step, from collectives/python/native."""

from types import FrameType, ModuleType
from typing import Any, Callable, Sequence

def link(links: ModuleType, /) -> None:
    """Gives it the module `links`, which all but `numbers`, `variables` and `sum_integers` need."""

def forget() -> None:
    """Drops all that refers to the process's journal."""

def numbers() -> list[tuple[str, str, int]]:
    """The enum, name and number of each value that a journal can hold."""

def leave_hermetic_mode(get_address: int, set_address: int, /) -> Callable[..., None]:
    """Returns a callback for the garbage collector. See hermetic.h."""

def kernel(plan: Any, forward: Callable[..., Any], below: Any, unbox: Callable[[Any], Any], /) -> Callable[..., Any]:
    """A function that records a call as an `operators.Plan` says, and passes it to `forward`.

    Unless `below` is None, its first argument is a set of dispatch keys, of which it forwards those in `below`.
    `unbox` gives the process group, or None, of a call that came through no `group_method`.
    """

def group_method(original: Callable[..., Any], /) -> Callable[..., Any]:
    """Wraps a method of ProcessGroup, to tell the kernel its group and `wait` its Work."""

def wait(original: Callable[..., Any], /) -> Callable[..., Any]:
    """Wraps Work.wait, which the dispatcher does not show."""

def site_of(frame: FrameType | None, /) -> int: ...
def variables(frame: FrameType, in_function: bool, names: Sequence[tuple[str, bool]], /) -> dict[str, Any]:
    """Each name comes with whether it may be a global's."""

def attributes(value: object, /) -> dict[str, Any]:
    """The value's own dictionary of attributes, which must not be changed."""

def stored(value: object, name: str, default: Any, /) -> Any:
    """From the value's own dictionary, or from among its submodules."""

def entries(value: object, /) -> dict[Any, Any] | None:
    """The dictionary of a dictionary, a UserDict or a ModuleDict."""

def sum_integers(address: int, count: int, bytes_each: int, /) -> int:
    """Of unsigned integers of 1, 2, 4 or 8 bytes in the host's memory. The sum wraps around as they do."""

def check_copies() -> None:
    """Looks for NaN in the values that have arrived from a GPU."""

def search_inputs(
    inputs: Sequence[tuple[str, Any]], budget: int, /
) -> tuple[int, list[tuple[Any, Any]], list[tuple[Any, Any]]]:
    """Returns how many objects it looked at, those that are empty, and those that are named like samples.

    Each comes after its path: its parent's path or None, whether it is an attribute, and its name, key or index.
    """

def without_gradient(owners: Sequence[tuple[str, Callable[[], Any]]], /) -> list[str]:
    """The names of the trained parameters that have none. An owner is a prefix and a weak reference to a module."""
