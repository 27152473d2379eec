"""Works out, from the source of the frames above a call, where its keys can be read."""

from __future__ import annotations

import ast
import inspect
import re
from types import CodeType
from typing import Sequence, Tuple

from rankwatch._hook import dataflow, key_sources, source
from rankwatch._hook.dataflow import COMPREHENSIONS, bound_names, callee_name, position, statements
from rankwatch._hook.readers import LoopReader, PackReader, Reader

MAX_HELPERS = 6
COLLECTIVE = re.compile(r"(all_?)?(reduce|gather|to_all|broadcast|scatter)(_(scatter|into|tensor|single|coalesced))*")
NOT_DATA = ("op", "group", "src", "dst", "async_op", "tag", "group_src", "group_dst")

Caller = Tuple[int, CodeType, int]  # A frame's depth, code and line.


# Never emptied: a new reader in the middle of a loop would count its turns wrongly. The job's
# source bounds it.
_plans: dict[tuple[Caller, ...], Reader] = {}


def plan(callers: Sequence[Caller]) -> Reader | None:
    """`callers` go outwards from the one that called torch.distributed."""
    nearest = tuple(callers[: MAX_HELPERS + 1])
    reader = _plans.get(nearest) or _study(nearest)
    return None if reader is None else _plans.setdefault(nearest, reader)


def _study(callers: Sequence[Caller]) -> Reader | None:
    readers: list[LoopReader | PackReader] = []
    callee: CodeType | None = None
    wanted: set[str] = set()  # The callee's parameters that the tensor comes from.
    for number, (depth, code, line) in enumerate(callers[:MAX_HELPERS]):
        if callee is not None and _is_comprehension(callee):
            # The frame around a comprehension is the same function, which has been studied.
            callee = code
            continue
        paths = _calls_to(callee, source.calls_at(code, line))
        if len(paths) != 1:
            break
        path = paths[0]
        call = path[-1]
        assert isinstance(call, ast.Call)
        data = _data_arguments(call, callee, wanted)
        outer = next((at for at, other, _ in callers[number:] if not _is_comprehension(other)), depth)

        readers += _loop_readers(path, data, depth, outer, direct=callee is None)
        sources = dataflow.trace(data, path[0], call)
        readers += [PackReader(found, outer) for found in _packed_sources(sources, path[0], call)]
        parameters = getattr(path[0], "args", None)
        wanted = (
            sources.values & {node.arg for node in ast.walk(parameters) if isinstance(node, ast.arg)}
            if parameters
            else set()
        )
        callee = code
        if not wanted:
            break
    if not readers:
        return None
    lookups = [reader.lookups() for reader in readers]
    return Reader(
        lambda frames: next(filter(None, (read(frames) for read in readers)), None),
        [lookup for each in lookups for lookup in each or ()] if all(lookups) else None,
    )


def _is_comprehension(code: CodeType) -> bool:
    return ".0" in code.co_varnames[:1]


def _calls_to(callee: CodeType | None, paths: list[list[ast.AST]]) -> list[list[ast.AST]]:
    """Of the calls on a line, those that may be the one that is under way."""

    def matches(call: ast.AST) -> bool:
        assert isinstance(call, ast.Call)
        name = callee_name(call)
        if callee is not None:
            return name == callee.co_name
        return COLLECTIVE.fullmatch(name) is not None

    # Under another name, it is known only if it is the line's outermost call.
    outermost = [path for path in paths if not any(isinstance(node, ast.Call) for node in path[:-1])]
    return [path for path in paths if matches(path[-1])] or outermost


def _data_arguments(call: ast.Call, callee: CodeType | None, wanted: set[str]) -> list[ast.expr]:
    """The arguments that become the tensor."""
    keywords = {keyword.arg or "": keyword.value for keyword in call.keywords}
    if callee is None:
        positional = call.args[: 2 if "gather" in callee_name(call) or "scatter" in callee_name(call) else 1]
        return [*positional, *(value for name, value in keywords.items() if name not in NOT_DATA)]
    receiver = [call.func.value] if isinstance(call.func, ast.Attribute) else []
    unpacks = "" in keywords or any(isinstance(argument, ast.Starred) for argument in call.args)
    if unpacks or (callee.co_flags & inspect.CO_VARARGS and callee.co_argcount == 0):
        return [*receiver, *call.args, *keywords.values()]
    names = callee.co_varnames[: callee.co_argcount]
    bound = [*(receiver or [call.func]), *call.args] if names[:1] in (("self",), ("cls",)) else call.args
    return [value for name, value in (*zip(names, bound), *keywords.items()) if name in wanted]


def _loop_readers(path: list[ast.AST], data: list[ast.expr], depth: int, outer: int, direct: bool) -> list[LoopReader]:
    """A reader for each loop around the call whose turn decides the tensor, innermost first.

    Only loops around the call count, so a variable that is left over from an earlier one is no key.
    """
    readers = []
    call = path[-1]
    for index in reversed(range(len(path) - 1)):
        node = path[index]
        loops: list[ast.For | ast.comprehension] = []
        if isinstance(node, ast.For) and path[index + 1] in node.body:
            loops = [node]
        elif isinstance(node, COMPREHENSIONS) and path[index + 1] not in node.generators:
            loops = list(reversed(node.generators))
        for loop in loops:
            found = key_sources.parse(loop.target, loop.iter)
            if found is None:
                continue
            sources = dataflow.trace(data, node, call)
            if not sources.values & found.companions and found.key not in sources.indices:
                continue
            earlier = [each for each in statements(node) if position(loop.iter) < position(each) < position(call)]
            rebound = {each.id for each in earlier if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
            if found.key in rebound:
                found.key = None
            once = direct and len(loops) == 1 and _runs_once_per_turn(loop, path[index + 1 :])
            readers.append(LoopReader(found, depth if isinstance(node, COMPREHENSIONS) else outer, outer, once))
    return readers


def _runs_once_per_turn(loop: ast.For | ast.comprehension, inside: list[ast.AST]) -> bool:
    branches = (ast.If, ast.IfExp, ast.BoolOp, ast.For, ast.While, ast.Try, *COMPREHENSIONS)
    jumps = any(isinstance(node, (ast.Continue, ast.Break, ast.Return)) for node in statements(loop))
    return not jumps and not getattr(loop, "ifs", None) and not any(isinstance(node, branches) for node in inside)


def _packed_sources(sources: dataflow.Sources, scope: ast.AST, call: ast.Call) -> list[key_sources.KeySource]:
    """What was looped over to make the sequence that became the tensor."""
    earlier = [node for node in statements(scope) if (0, 0) < position(node) < position(call)]
    found = {}
    for sequence in sources.packed:
        for maker, candidate in _sequence_makers(sequence, earlier):
            # A name that has been given another value since no longer holds the keys.
            later = (node for node in earlier if position(node) > position(maker) and isinstance(node, ast.Assign))
            if candidate is not None and not any(bound_names(node) & candidate.names for node in later):
                found[(ast.dump(candidate.container), *candidate.order)] = candidate
    return list(found.values()) if len(found) == 1 else []


def _sequence_makers(sequence: ast.expr, earlier: list[ast.AST]) -> list[tuple[ast.AST, key_sources.KeySource | None]]:
    if isinstance(sequence, (ast.ListComp, ast.GeneratorExp)):
        loop, *nested = sequence.generators
        return [] if nested or loop.ifs else [(sequence, key_sources.parse(loop.target, loop.iter))]
    if (
        isinstance(sequence, (ast.List, ast.Tuple))
        and len(sequence.elts) == 1
        and isinstance(sequence.elts[0], ast.Starred)
    ):
        return _sequence_makers(sequence.elts[0].value, earlier)
    if isinstance(sequence, ast.Call):
        if sequence.args and callee_name(sequence) in ("list", "tuple"):
            return _sequence_makers(sequence.args[0], earlier)
        if callee_name(sequence) == "zip" and len(sequence.args) == 1 and isinstance(sequence.args[0], ast.Starred):
            return [(sequence, key_sources.parse(None, sequence.args[0].value))]
        return [(sequence, key_sources.parse(None, sequence))] if callee_name(sequence) == "values" else []
    if not isinstance(sequence, ast.Name):
        return []

    before = [node for node in earlier if position(node) < position(sequence)]
    assignments = [
        node for node in before if isinstance(node, (ast.Assign, ast.AnnAssign)) and sequence.id in bound_names(node)
    ]
    if not assignments or assignments[-1].value is None:
        return []
    since = [node for node in before if position(node) > position(assignments[-1])]
    additions = [
        node
        for node in since
        if isinstance(node, ast.Call)
        and callee_name(node) in ("append", "extend", "insert")
        and sequence.id in dataflow.used_names(node.func)
    ]
    if not additions:
        return _sequence_makers(assignments[-1].value, before)
    return [
        (loop, key_sources.parse(loop.target, loop.iter))
        for loop in since
        if isinstance(loop, ast.For)
        and [getattr(node, "value", None) for node in loop.body].count(additions[0]) == len(additions)
        and _runs_once_per_turn(loop, [])
    ]
