"""Reads from the source whether the result of an asynchronous call is used before anything could have waited for it."""

from __future__ import annotations

import ast
from typing import Iterator, Sequence

from rankwatch._hook.dataflow import callee_name
from rankwatch._hook.key_sources import dotted_name

# Methods and functions that read a tensor's values. `to` and `float` may only return the tensor itself.
_ARITHMETIC = ("add", "sub", "mul", "div", "sqrt", "clamp", "abs", "pow")
_READING_METHODS = {
    *("item", "tolist", "cpu", "clone", "sum", "mean", "max", "min", "norm", "any", "all", "isnan", "isfinite"),
    *_ARITHMETIC,
    *(f"{name}_" for name in _ARITHMETIC),
}
_READING_FUNCTIONS = {"print", "float", "int", "bool", "sum", "cat", "stack", "copy_", *_ARITHMETIC}
# Any other call may wait.
_NEVER_WAIT = {"append", "len", "get_world_size", "get_rank"}
# With these, the first argument is a list of results, which an operator would not read.
_GIVE_LISTS = ("all_gather", "all_to_all")
_BRANCHES = (ast.IfExp, ast.BoolOp, ast.Lambda, ast.comprehension, ast.Await, ast.Yield, ast.YieldFrom)


def used_variable(path: Sequence[ast.AST], callers: Sequence[Sequence[ast.AST]] = ()) -> str:
    """The variable with the result of the call that `path` leads to, if what follows is sure to read it first.

    `callers` lead to the calls that the function was reached through, innermost first.
    """
    call = path[-1]
    assert isinstance(call, ast.Call)
    name = dotted_name(call.args[0]) if call.args else None
    is_list = callee_name(call) in _GIVE_LISTS or callee_name(call).endswith("coalesced")
    appended = isinstance(path[-2], ast.Call) and callee_name(path[-2]) == "append"
    statement = path[: -2 if appended else -1]
    is_read = (
        name and isinstance(statement[-1], (ast.Expr, ast.Assign)) and _read_after(statement, name, is_list, callers)
    )
    return ".".join(name or ()) if is_read else ""


def _read_after(
    path: Sequence[ast.AST], name: tuple[str, ...], is_list: bool, callers: Sequence[Sequence[ast.AST]]
) -> bool:
    """`path` leads to a statement."""
    *outer, first = path
    block = next(each for _, each in ast.iter_fields(outer[-1]) if isinstance(each, list) and first in each)
    for statement in block[block.index(first) + 1 :]:
        if not isinstance(statement, (ast.Expr, ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Return, ast.If)):
            return False
        for node in _in_order(statement.test if isinstance(statement, ast.If) else statement):
            if any(dotted_name(each) == name for each in _read_by(node, is_list)):
                return True
            if _ends_certainty(node, name):
                return False
        if isinstance(statement, ast.Return) and statement.value and dotted_name(statement.value) == name:
            return isinstance(outer[-1], ast.FunctionDef) and _read_by_caller(is_list, callers)
        if isinstance(statement, (ast.If, ast.Return)):
            return False
    return False


def _read_by_caller(is_list: bool, callers: Sequence[Sequence[ast.AST]]) -> bool:
    if not callers:
        return False
    *outer, call = callers[0]
    if isinstance(outer[-1], ast.Assign):
        name = dotted_name(outer[-1].targets[0])
        return name is not None and _read_after(outer, name, is_list, callers[1:])
    return any(call in _read_by(node, is_list) for node in outer[-2:])


def _in_order(node: ast.AST) -> Iterator[ast.AST]:
    """As Python evaluates them, but a branch comes before its parts."""
    if isinstance(node, _BRANCHES) or hasattr(node, "generators"):
        yield ast.comprehension()  # type: ignore[call-arg]
    children = [node.value, *node.targets] if isinstance(node, ast.Assign) else ast.iter_child_nodes(node)
    for child in children:
        yield from _in_order(child)
    yield node


def _read_by(node: ast.AST, is_list: bool) -> list[ast.expr]:
    if isinstance(node, ast.Call):
        name = callee_name(node)
        arguments = node.args if name in _READING_FUNCTIONS else []
        is_method = isinstance(node.func, ast.Attribute) and name in _READING_METHODS
        return [*arguments, node.func.value] if is_method else arguments  # type: ignore[attr-defined]
    if is_list:
        return []
    if isinstance(node, ast.AugAssign):
        return [node.target, node.value]
    if isinstance(node, ast.BinOp):
        return [node.left, node.right]
    if isinstance(node, ast.Compare) and not isinstance(node.ops[0], (ast.Is, ast.IsNot)):
        return [node.left, node.comparators[0]]
    return [node.value] if isinstance(node, ast.FormattedValue) else []


def _ends_certainty(node: ast.AST, name: tuple[str, ...] | None) -> bool:
    if isinstance(node, ast.Call):
        return callee_name(node) not in _NEVER_WAIT
    if isinstance(node, ast.Assign):
        stored = (dotted_name(each) for target in node.targets for each in ast.walk(target))
        return any(each is not None and name is not None and each == name[: len(each)] for each in stored)
    return isinstance(node, (*_BRANCHES, ast.NamedExpr))
