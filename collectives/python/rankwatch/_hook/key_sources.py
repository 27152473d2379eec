"""Loops over keys: how they are written, and what they hold when they run."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import Any

from rankwatch._hook import peek
from rankwatch._hook.dataflow import callee_name, used_names

MAX_KEYS = 1024


@dataclass
class KeySource:
    """What a `for` goes over, once `sorted`, `enumerate` and their kin are taken off."""

    container: ast.expr
    view: str  # "items", "keys", "values", or "" for the container itself.
    order: list[str]  # "sorted", "reversed" or "unknown", innermost first.
    key: str | None = None  # The loop's variables.
    value: str | None = None
    companions: frozenset[str] = frozenset()  # Variables that move in step with the key.

    @property
    def names(self) -> set[str]:
        return used_names(self.container)

    def keys(self, variables: dict[str, Any]) -> tuple[str, ...] | None:
        entries = self.entries(variables)
        return None if entries is None else tuple(text for text, _ in entries)

    def in_order(self, variables: dict[str, Any]) -> bool:
        """Whether `keys` has the loop's own order. The texts of numbers are not sorted as the numbers are."""
        pairs = peek.items(evaluate(self.container, variables)) if "sorted" in self.order else None
        return "unknown" not in self.order and all(type(key) is str for key, _ in pairs or ())

    def entries(self, variables: dict[str, Any]) -> list[tuple[str, Any]] | None:
        """Each key's text and value, in the loop's order; or None if the container is not one of keys."""
        container = evaluate(self.container, variables)
        pairs = peek.items(container)
        if pairs is None and not self.view and type(container) in (list, tuple, set, frozenset):
            # A list of numbers is seldom a list of names.
            if len(container) > MAX_KEYS or not all(peek.is_a(each, str) for each in container):
                return None
            pairs = [(each, peek.MISSING) for each in container]
        if pairs is None or len(pairs) > MAX_KEYS:  # type: ignore[arg-type]
            return None
        entries: list[Any] = [(peek.key_text(key), value) for key, value in list(pairs)]
        if any(text is None for text, _ in entries):
            return None
        for step in self.order:
            entries = entries[::-1] if step == "reversed" else sorted(entries, key=lambda entry: entry[0])
        return entries


def parse(target: ast.expr | None, iterable: ast.expr) -> KeySource | None:
    order: list[str] = []
    companions: set[str] = set()
    while isinstance(iterable, ast.Call) and iterable.args and isinstance(iterable.func, ast.Name):
        name, inner = iterable.func.id, iterable.args[0]
        if name in ("enumerate", "zip") and isinstance(target, ast.Tuple) and len(target.elts) >= 2:
            companions |= used_names(target) if name == "zip" else set()
            chosen = 1 if name == "enumerate" else _likeliest_names(iterable.args[: len(target.elts)])
            target, inner = target.elts[chosen], iterable.args[0 if name == "enumerate" else chosen]
        elif name in ("sorted", "reversed"):
            order.insert(0, "unknown" if iterable.keywords else name)
        elif name not in ("list", "tuple", "iter", "tqdm"):
            return None
        iterable = inner

    source = KeySource(iterable, "", order)
    if isinstance(iterable, ast.Call):
        if not isinstance(iterable.func, ast.Attribute) or callee_name(iterable) not in ("items", "keys", "values"):
            return None
        source = KeySource(iterable.func.value, iterable.func.attr, order)
    if source.view == "items" and isinstance(target, ast.Tuple) and len(target.elts) == 2:
        source.key, source.value = (getattr(part, "id", None) for part in target.elts)
        companions |= used_names(target.elts[1])
    elif source.view == "values" and target is not None:
        source.value = getattr(target, "id", None)
        companions |= used_names(target)
    elif source.view != "items":
        source.key = getattr(target, "id", None)
    source.companions = frozenset(companions - {source.key or ""})
    return source


def _likeliest_names(zipped: list[ast.expr]) -> int:
    """Which of the things that are zipped together holds the keys: by its name, or else the first."""
    texts = [ast.dump(each).lower() for each in zipped]
    return next((i for i, text in enumerate(texts) if "keys'" in text or "names'" in text), 0)


def dotted_name(node: ast.AST) -> tuple[str, ...] | None:
    """The parts of a name such as `self.losses`, or None for any other expression."""
    if isinstance(node, ast.Attribute):
        owner = dotted_name(node.value)
        return owner and (*owner, node.attr)
    return (node.id,) if isinstance(node, ast.Name) else None


def evaluate(node: ast.AST, variables: dict[str, Any]) -> Any:
    """The value of an expression that only looks things up; or peek.MISSING."""
    if isinstance(node, ast.Name):
        return variables.get(node.id, peek.MISSING)
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, (ast.Tuple, ast.List)):
        return [evaluate(part, variables) for part in node.elts]
    if isinstance(node, ast.Attribute):
        return peek.attribute(evaluate(node.value, variables), node.attr)
    if isinstance(node, ast.Subscript):
        # Python 3.8 wraps the index in another node.
        index = evaluate(node.slice.value if type(node.slice).__name__ == "Index" else node.slice, variables)  # type: ignore[attr-defined]
        text, pairs = peek.key_text(index), peek.items(evaluate(node.value, variables))
        if text is not None and pairs is not None:
            return next((value for key, value in pairs if peek.key_text(key) == text), peek.MISSING)
    return peek.MISSING
