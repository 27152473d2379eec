"""The explicit forms of what the hook otherwise infers."""

from __future__ import annotations

import threading
from typing import Callable, Iterable, Protocol


class Listener(Protocol):
    def explicit_step(self) -> None: ...
    def user_note(self, text: str) -> None: ...


# Set by the hook. `compiling` is true in code that torch.compile is tracing.
listener: Listener | None = None
compiling: Callable[[], bool] = bool


class Label:
    """What `key` returns."""

    def __init__(self, name: str, keys: tuple[str, ...]) -> None:
        self.name = name
        self.keys = keys

    def __enter__(self) -> None:
        if not compiling():
            pending.next = None
            pending.blocks.append(self)

    def __exit__(self, *exception: object) -> None:
        if not compiling() and self in pending.blocks:
            pending.blocks.remove(self)


class _Pending(threading.local):
    def __init__(self) -> None:
        self.next: Label | None = None
        self.blocks: list[Label] = []
        self.rows: tuple[str, ...] = ()  # The key of each row of the table that reduce_dict is summing.

    def take(self) -> Label | None:
        label, self.next = self.next, None
        return label or (self.blocks[-1] if self.blocks else None)


pending = _Pending()


def key(name: str, keys: Iterable[str] = ()) -> Label:
    """Names what this thread's next collective reduces or, in a `with`, what each one in the block does.

    Ranks that give one call different names are stopped. `keys` is the list that is being looped
    over, from which the report tells what is missing. In compiled code this does nothing.
    """
    label = Label(str(name), tuple(str(each) for each in keys))
    if not compiling():
        pending.next = label
    return label


def step() -> None:
    """Starts a training step, once the collectives so far are known to match. The first is step 0.

    From the first call on, steps are no longer inferred from forward passes and optimizer updates.
    """
    if not compiling() and listener is not None:
        listener.explicit_step()


def note(*parts: object, **named: object) -> None:
    """Says something about this step, as in `note("empty batch", image=path)`.

    A report quotes the notes that set a culprit apart from its peers.
    """
    if not compiling() and listener is not None:
        listener.user_note(" ".join([*map(str, parts), *(f"{name}={value}" for name, value in named.items())]))
