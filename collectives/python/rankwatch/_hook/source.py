"""Finds a running line in the syntax tree of its file."""

from __future__ import annotations

import ast
import functools
import linecache
import re
import warnings
from types import CodeType

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
RANK_WORDS = re.compile(
    r"rank(?![a-z])|is_(local_)?(main|master)|is_global_zero|process_index|process_zero", re.IGNORECASE
)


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


def rank_test(code: CodeType, line: int) -> str:
    """The `if` on the rank that the line is under, as it is written; or nothing."""
    for path in calls_at(code, line)[:1]:
        for node, child in reversed(list(zip(path, path[1:]))):
            if not isinstance(node, ast.If) or child is node.test:
                continue
            words = [getattr(part, "id", "") + getattr(part, "attr", "") for part in ast.walk(node.test)]
            if any(map(RANK_WORDS.search, words)):
                text = linecache.getline(code.co_filename, node.lineno).strip()
                return text if child in node.body else f"{text} ... else:"
    return ""
