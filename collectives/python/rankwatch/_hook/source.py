"""Finds a running line in the syntax tree of its file."""

from __future__ import annotations

import ast
import functools
import linecache
import warnings
from types import CodeType

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
MAX_LINE = 200


@functools.lru_cache(maxsize=32)
def _tree(path: str) -> ast.AST | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse("".join(linecache.getlines(path)))
    except (SyntaxError, ValueError, RecursionError):
        return None


def _covers(node: ast.AST, line: int) -> bool:
    return getattr(node, "lineno", 0) <= line <= (getattr(node, "end_lineno", None) or line)


def calls_at(code: CodeType, line: int) -> list[list[ast.AST]]:
    """Each call that spans the line, as the nodes from its function or module down to it.

    There are none if the source is missing, or has changed so that the line is in another function.
    """
    tree = _tree(code.co_filename)
    found: list[list[ast.AST]] = []

    def visit(path: list[ast.AST]) -> None:
        if isinstance(path[-1], ast.Call):
            found.append(path)
        for child in ast.iter_child_nodes(path[-1]):
            if _covers(child, line):
                visit([child] if isinstance(child, FUNCTIONS) else [*path, child])

    if tree is not None:
        visit([tree])
    if code.co_name in ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>"):
        return found
    unnamed = {ast.Module: "<module>", ast.Lambda: "<lambda>"}
    return [path for path in found if getattr(path[0], "name", unnamed.get(type(path[0]))) == code.co_name]


def statements_at(file: str, function: str, line: int) -> list[ast.AST]:
    """The statements around the line, from its function or module inwards. As for `calls_at`, there may be none."""
    path = [each for each in [_tree(file)] if each is not None]
    while path:
        inner = (each for each in ast.iter_child_nodes(path[-1]) if isinstance(each, (ast.stmt, ast.ExceptHandler)))
        child = next((each for each in inner if _covers(each, line)), None)
        if child is None:
            break
        path = [child] if isinstance(child, FUNCTIONS) else [*path, child]
    return path if path and getattr(path[0], "name", "<module>") == function else []


def returned_by(file: str, function: str) -> list[ast.expr]:
    """What the file's one function of that name returns."""
    named = _functions(file).get(function, [])
    returns = (each for each in ast.walk(named[0]) if isinstance(each, ast.Return)) if len(named) == 1 else ()
    return [each.value for each in returns if each.value is not None]


def definitions(code: CodeType) -> list[ast.FunctionDef]:
    """The function's own, if its source is at hand."""
    named = _functions(code.co_filename).get(code.co_name, [])
    firsts = (each.decorator_list[0].lineno if each.decorator_list else each.lineno for each in named)
    return [each for each, first in zip(named, firsts) if first == code.co_firstlineno]


@functools.lru_cache(maxsize=32)
def _functions(file: str) -> dict[str, list[ast.FunctionDef]]:
    found: dict[str, list[ast.FunctionDef]] = {}
    for node in ast.walk(_tree(file) or ast.Pass()):
        if isinstance(node, ast.FunctionDef):
            found.setdefault(node.name, []).append(node)
    return found


def line_text(file: str, line: int) -> str:
    text = linecache.getline(file, line).strip().replace("\t", " ")
    return text if len(text) <= MAX_LINE else f"{text[:MAX_LINE]} ..."
