"""The hook's work at each call and at each step, from collectives/python/native."""

from types import FrameType, ModuleType
from typing import Any, Callable, Sequence, SupportsIndex, TypeVar

_Result = TypeVar("_Result")

def link(links: ModuleType, /) -> None:
    """Gives it the module `links`, which all but `numbers`, `variables` and `is_a` need."""

def forget() -> None:
    """Drops all that refers to the process's journal."""

def shielded(function: Callable[..., _Result], /, *args: Any) -> _Result:
    """Calls a function of the hook, out of sight of torch.compile and of `__torch_function__`."""

def guarded(function: Callable[..., _Result], /, *args: Any) -> _Result | None:
    """As `shielded`, but if the function fails, the report says so and the job goes on."""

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

def stored(value: object, name: str, /) -> Any:
    """An attribute in the value's own dictionary, or a submodule; or `peek.MISSING`."""

def is_a(value: object, kinds: type | tuple[type, ...], /) -> bool:
    """`isinstance` would consult the value's `__class__`, which may be a property, and the hooks of metaclasses."""

def entries(value: object, /) -> dict[Any, Any] | None:
    """The dictionary of a dictionary, a UserDict or a ModuleDict."""

def readable(tensor: Any, /) -> bool:
    """Whether it is a dense tensor of no subclass, with elements that are in memory on the host or on a GPU."""

def digest_rows(tensor: Any, start: int, end: int, /) -> SupportsIndex:
    """Zero if it is not `readable`, or has no such rows."""

def digest_halves(tensor: Any, max_elements: int, /) -> tuple[SupportsIndex, SupportsIndex] | None:
    """Of its first and its last rows, in the first dimension that has several. Each half has at least one.

    None if it is not `readable`, is boolean, or has one element.
    """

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
