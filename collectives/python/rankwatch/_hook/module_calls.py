"""Finds the line of a model's source that calls one of its modules only if a test holds."""

from __future__ import annotations

import ast
from types import CodeType, FunctionType
from typing import Any, Iterator

from rankwatch._hook import conditions, modules, sites, source
from rankwatch._hook.dataflow import statements
from rankwatch._hook.spots import Spot, is_users


def site_under_test(model: Any, parameter: str) -> int:
    """Of the innermost module on the way to the parameter that has one such line, and no call elsewhere. Or zero."""
    by_prefix = dict(modules.walk(model))
    parts = parameter.split(".")
    for depth in reversed(range(len(parts))):
        parent = by_prefix.get("".join(f"{part}." for part in parts[:depth]))
        spots = [Spot(code, line) for code in _methods(type(parent)) for line in _calls(code, parts[depth])]
        tested = [spot for spot in spots if _is_tested(spot)]
        if tested and len(tested) == len(spots):
            return sites.of_place(tested[0])
    return 0


def _methods(kind: type) -> Iterator[CodeType]:
    """One that is overridden counts only if the override may call it: it names it, or closes over something."""
    hidden = {"__init__"}
    for base in kind.__mro__:
        for name, each in vars(base).items():
            if type(each) is FunctionType and name not in hidden:
                if name not in each.__code__.co_names and not each.__closure__:
                    hidden.add(name)
                if is_users(each.__code__):
                    yield each.__code__


def _calls(code: CodeType, attribute: str) -> Iterator[int]:
    """The lines that call the attribute, an item of it, or the variable of a loop over it."""

    def has_attribute(node: ast.AST) -> bool:
        return any(isinstance(each, ast.Attribute) and each.attr == attribute for each in ast.walk(node))

    nodes = [node for function in source.definitions(code) for node in statements(function)]
    loops = (node for node in nodes if isinstance(node, ast.For) and has_attribute(node.iter))
    variables = {each.id for loop in loops for each in ast.walk(loop.target) if isinstance(each, ast.Name)}
    for node in nodes:
        if isinstance(node, ast.Call):
            called = node.func.value if isinstance(node.func, ast.Subscript) else node.func
            if getattr(called, "attr", None) == attribute or getattr(called, "id", None) in variables:
                yield node.lineno


def _is_tested(spot: Spot) -> bool:
    under = conditions.of_line(spot.code.co_filename, spot.code.co_name, spot.line)
    return any(each.form in conditions.TESTS for each in under)
