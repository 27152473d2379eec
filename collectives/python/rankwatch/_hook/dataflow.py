"""Where in a function a value comes from.

It follows only steps that keep a value what it is: copies, conversions, arithmetic and attributes.
A loss that a model computed from a loop's variable does not come from that variable, since ranks
may well go through their files or tasks in different orders.
"""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, field
from typing import Iterator

from rankwatch._hook.source import FUNCTIONS

COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
MODULES = ("torch", "th", "np", "numpy", "copy", "math")
CONVERSIONS = re.compile(
    r"tensor|clone|copy|detach|scalar|device|(^|_)cast|^(float|int|sum|list|tuple)$", re.IGNORECASE
)
PACKERS = ("stack", "cat", "concat", "hstack", "vstack", "array", "asarray", "_flatten_dense_tensors")


def callee_name(call: ast.Call) -> str:
    return getattr(call.func, "attr", "") + getattr(call.func, "id", "")


def bound_names(target: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(target) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def used_names(expression: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(expression) if isinstance(node, ast.Name)}


def statements(scope: ast.AST) -> Iterator[ast.AST]:
    """The nodes of a scope in source order, without those of functions inside it."""
    for child in ast.iter_child_nodes(scope):
        yield child
        if not isinstance(child, (*FUNCTIONS, ast.ClassDef)):
            yield from statements(child)


def position(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "end_lineno", 0), getattr(node, "end_col_offset", 0)


@dataclass
class Sources:
    values: set[str] = field(default_factory=set)  # Names whose values it is made from.
    indices: set[str] = field(default_factory=set)  # Names by which it was looked up.
    packed: list[ast.expr] = field(default_factory=list)  # Sequences that were made into one tensor.


def trace(expressions: list[ast.expr], scope: ast.AST, before: ast.AST) -> Sources:
    """Follows the expressions back through the assignments in `scope` that come before `before`."""
    definitions: dict[str, list[ast.expr]] = {}
    for node in statements(scope):
        if isinstance(node, ast.For) and position(node.iter) < position(before) <= position(node):
            targets, value = [node.target], node.iter
        elif (
            isinstance(node, (ast.Assign, ast.AnnAssign, ast.NamedExpr))
            and node.value
            and position(node) < position(before)
        ):
            targets, value = (node.targets if isinstance(node, ast.Assign) else [node.target]), node.value
        else:
            continue
        for name in set().union(*map(bound_names, targets)):
            definitions.setdefault(name, []).append(value)
        # An assignment on every path to the call ends what the name was before.
        if isinstance(node, ast.Assign) and node in getattr(scope, "body", []):
            for name in set().union(*map(bound_names, targets)) - used_names(value):
                definitions[name] = [value]

    sources, seen = Sources(), set()
    pending = list(expressions)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name) and node.id not in seen:
            seen.add(node.id)
            pending += definitions.get(node.id, [])
            sources.values.add(node.id)
        elif not isinstance(node, ast.Name):
            pending += _parts(node, sources)
    return sources


def _parts(node: ast.AST, sources: Sources) -> list[ast.expr]:
    if isinstance(node, ast.Subscript):
        sources.indices |= used_names(node.slice)
        return [node.value]
    if isinstance(node, (ast.Attribute, ast.Starred, ast.NamedExpr)):
        return [node.value]
    if isinstance(node, ast.BinOp):
        return [node.left, node.right]
    if isinstance(node, ast.UnaryOp):
        return [node.operand]
    if isinstance(node, ast.IfExp):
        return [node.body, node.orelse]
    if isinstance(node, (ast.List, ast.Tuple)):
        return list(node.elts)
    if not isinstance(node, ast.Call):
        return []

    name, first = callee_name(node), node.args[:1]
    receiver = [node.func.value] if isinstance(node.func, ast.Attribute) else []
    if name in ("get", "pop", "setdefault", "getattr"):
        for argument in node.args[1:2] if name == "getattr" else first:
            sources.indices |= used_names(argument)
        return receiver or first
    if name.endswith(("_like", "zeros", "ones", "empty", "rand", "randn")):
        return []
    if first and (name in PACKERS or "tensor" in name.lower()):
        sources.packed += first
    of_module = (
        bool(receiver) and not used_names(receiver[0]).isdisjoint(MODULES) and not isinstance(receiver[0], ast.Call)
    )
    return first if first and (of_module or CONVERSIONS.search(name)) else receiver
