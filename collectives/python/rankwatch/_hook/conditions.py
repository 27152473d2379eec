"""The branches, loops and early returns that decide whether a line runs, and what each of them depends on."""

from __future__ import annotations

import ast
import functools
import re
from typing import Iterator, NamedTuple, Sequence

from rankwatch._hook import source
from rankwatch._hook.dataflow import bound_names, callee_name, statements

# The inputs of Condition in proto/events.proto. Of several, the first explains most.
INPUTS = ("RANK", "RANK_IN_PART", "CLOCK", "FILE", "RANDOM", "DATA", "SET_BY_SOME_RANKS", "UNKNOWN_INPUT")
TESTS = ("BRANCH", "ARM", "EARLY_RETURN")
MAX_CONDITIONS = 12
MAX_FOLLOWED = 32

_RANK = re.compile(
    r"(?<!lora_)(?<!low_)(?<!matrix_)rank(?![a-z])|is_(local_)?(main|master)|is_global_zero|process_index|process_zero",
    re.IGNORECASE,
)
_SETTINGS = re.compile(
    r"_*(args|cfg|conf|config|opts?|options|hparams|flags|training|distributed|name__|(get_)?world(_size)?"
    r"|is_(dist\w*|initialized|available)|isinstance|hasattr)",
    re.IGNORECASE,
)
_CALLS = {
    "CLOCK": re.compile(r"(time|monotonic|perf_counter)(_ns)?|now|utcnow|today"),
    "FILE": re.compile(r"exists|is_?file|is_?dir|listdir|iterdir|r?glob|getsize|getmtime"),
    "RANDOM": re.compile(r"random|rand|randn|randint|randrange|uniform|choice|bernoulli"),
    "DATA": re.compile(r"numel|nelement|item|tolist|is_?nan|is_?inf|is_?finite|nonzero|unique|size"),
}
_DATA = re.compile(
    r"(^|_)(loss(es)?|batch(es)?|targets?|labels?|b?box(es)?|gt|masks?|scores?|metrics?|acc|accuracy|shape|tokens"
    r"|(data)?loader|dataset|data|samples|shards)$|^(gt|loss)_"
)
# Their results are made from their arguments alone.
_PLAIN_CALLS = re.compile(
    r"len|bool|int|float|abs|any|all|sum|max|min|round|range|enumerate|zip|list|sorted|iter|next|tqdm|tensor"
)
_AGREES = re.compile(r"all_?reduce|all_?gather|broadcast|reduce_|gather|sync")
_LOOPS = (ast.For, ast.While)


class Condition(NamedTuple):
    form: str
    input: str
    line: int
    code: str


@functools.lru_cache(maxsize=4096)
def of_line(file: str, function: str, line: int) -> tuple[Condition, ...]:
    """Innermost first. Those that test only the job's settings are left out."""
    path = source.statements_at(file, function, line)
    found = []
    for node, child in zip(path, path[1:]):
        for form, statement, passed in (*_around(node, child, path[0]), *_guards(node, child)):
            depends_on = _input(statement, passed, path[0], file)
            code = source.line_text(file, statement.lineno)
            if depends_on is not None:
                in_else = not passed and form in ("BRANCH", "ARM")
                found.append(Condition(form, depends_on, statement.lineno, f"{code} ... else:" if in_else else code))
    return tuple(reversed(found[-MAX_CONDITIONS:]))


def rank_test(conditions: Sequence[Condition]) -> str:
    """The innermost `if` on the rank, as it is written; or nothing."""
    branches = (each for each in conditions if each.form in ("BRANCH", "ARM"))
    return next((each.code for each in branches if each.input in ("RANK", "RANK_IN_PART")), "")


def _around(node: ast.AST, child: ast.AST, scope: ast.AST) -> Iterator[tuple[str, ast.stmt | ast.ExceptHandler, bool]]:
    """The form, the statement, and whether its test held on the way to `child`."""
    if isinstance(node, ast.If):
        yield ("ARM" if _has_counterpart(node, child, scope) else "BRANCH"), node, child in node.body
    elif isinstance(node, _LOOPS) and child in node.body:
        yield "LOOP", node, True
        for each in statements(node):
            last = each.body[-1] if isinstance(each, ast.If) else None
            if isinstance(last, ast.Return) or (isinstance(last, ast.Break) and _loop_of(each, node) is node):
                assert isinstance(each, ast.If)
                yield "BREAK", each, False
    elif isinstance(node, ast.ExceptHandler):
        yield "HANDLER", node, True
    elif isinstance(node, ast.Try) and child in node.body:
        yield from [("TRY", each, True) for each in node.handlers if not isinstance(each.body[-1], ast.Raise)][:1]


def _loop_of(statement: ast.AST, outer: ast.AST) -> ast.AST:
    inner = (each for each in statements(outer) if isinstance(each, _LOOPS) and statement in statements(each))
    return next(inner, outer)


def _guards(node: ast.AST, child: ast.AST) -> Iterator[tuple[str, ast.stmt, bool]]:
    """The tests, earlier in the block of `child`, that may leave that block."""
    blocks = (getattr(node, name, []) for name in ("body", "orelse", "finalbody"))
    block = next((each for each in blocks if child in each), [child])
    pending = block[: block.index(child)]
    while pending:
        each = pending.pop(0)
        if isinstance(each, ast.If) and isinstance(each.body[-1], (ast.Return, ast.Continue)):
            yield "EARLY_RETURN", each, False
        elif isinstance(each, ast.If):
            pending = [*each.body, *each.orelse, *pending]
        elif isinstance(each, ast.With):
            pending = [*each.body, *pending]


def _callees(nodes: Sequence[ast.AST]) -> set[str]:
    return {callee_name(each) for node in nodes for each in ast.walk(node) if isinstance(each, ast.Call)}


def _has_counterpart(branch: ast.If, child: ast.AST, scope: ast.AST) -> bool:
    """Whether the ranks that fail the test may make the same call from another line."""
    others: list[ast.AST] = list(branch.orelse if child in branch.body else branch.body)
    if _mentions_rank(branch.test):
        beside = (each for each in statements(scope) if isinstance(each, ast.If) and _mentions_rank(each.test))
        others += [each for each in beside if branch not in ast.walk(each) and each not in ast.walk(branch)]
    call = getattr(child, "value", None)
    return isinstance(call, ast.Call) and callee_name(call) in _callees(others)


def _word(node: ast.AST) -> str:
    text = node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
    return str(getattr(node, "id", "") + getattr(node, "attr", "") + text)


def _mentions_rank(test: ast.AST) -> bool:
    return any(_RANK.search(_word(part)) for part in ast.walk(test))


def _is_setting(test: ast.AST) -> bool:
    if isinstance(test, ast.BoolOp):
        return all(map(_is_setting, test.values))
    if isinstance(test, ast.Compare):
        # A rank of -1 stands for a job that is not distributed.
        against = test.comparators[0]
        if isinstance(against, ast.UnaryOp) and isinstance(against.op, ast.USub) and _mentions_rank(test.left):
            return True
        return all(map(_is_setting, (test.left, *test.comparators)))
    if isinstance(test, (ast.UnaryOp, ast.Call)):
        return _is_setting(test.operand if isinstance(test, ast.UnaryOp) else test.func)
    if isinstance(test, (ast.Attribute, ast.Subscript)) and not _mentions_rank(test) and _is_setting(test.value):
        return True
    return isinstance(test, ast.Constant) or _SETTINGS.fullmatch(_word(test)) is not None


def _shuts_out_ranks(test: ast.AST, passed: bool) -> bool:
    """Whether the rank alone can rule this outcome of the test out, whatever the step and the data."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return _shuts_out_ranks(test.operand, not passed)
    if isinstance(test, ast.BoolOp):
        parts = [each for each in test.values if not _is_setting(each)]
        if isinstance(test.op, ast.And) is passed:
            return any(_shuts_out_ranks(each, passed) for each in parts)
        return all(_shuts_out_ranks(each, True) and _shuts_out_ranks(each, False) for each in parts)
    if isinstance(test, ast.Compare):
        if isinstance(test.left, ast.Tuple):
            return _mentions_rank(test.left) and isinstance(test.ops[0], (ast.Eq, ast.In)) is passed
        names = (each for each in (test.left, *test.comparators) if any(map(_word, ast.walk(each))))
        return _mentions_rank(test) and all(_mentions_rank(each) or _is_setting(each) for each in names)
    return _mentions_rank(test)


def _input(statement: ast.AST, passed: bool, scope: ast.AST, file: str) -> str | None:
    if isinstance(statement, ast.ExceptHandler):
        return "EXCEPTION"
    assert isinstance(statement, (ast.If, *_LOOPS))
    test = statement.iter if isinstance(statement, ast.For) else statement.test
    if not isinstance(statement, _LOOPS):
        if _is_setting(test):
            return None
        parts = test.values if isinstance(test, ast.BoolOp) else [test]
        if any(_mentions_rank(each) and not _is_setting(each) for each in parts):
            return "RANK" if _shuts_out_ranks(test, passed) else "RANK_IN_PART"
    return min(_inputs_behind(test, statement, scope, file), key=INPUTS.index, default="UNKNOWN_INPUT")


def _inputs_behind(test: ast.expr, statement: ast.AST, scope: ast.AST, file: str) -> Iterator[str]:
    """Follows names to their assignments in the scope, and calls to the functions of the file."""
    nodes = list(statements(scope))
    agreeing = (each for each in nodes if isinstance(each, ast.Call) and _AGREES.match(callee_name(each)))
    agreed = {_word(each.args[0]) for each in agreeing if each.args and each.lineno <= test.lineno} - {""}
    seen = set(agreed)
    pending: list[ast.AST] = [test]
    while pending and len(seen) < MAX_FOLLOWED:
        node = pending.pop()
        word = _word(node)
        if isinstance(node, ast.Call):
            name = callee_name(node)
            receiver = [node.func.value] if isinstance(node.func, ast.Attribute) else []
            if _AGREES.match(name) or any(_word(each) in agreed for each in receiver):
                continue
            yield from (kind for kind, names in _CALLS.items() if names.fullmatch(name))
            yield from ["SET_BY_SOME_RANKS"] if _RANK.search(name) else []
            pending += [*receiver, *(node.args if _PLAIN_CALLS.fullmatch(name) else ())]
            if name not in seen:
                seen.add(name)
                pending += source.returned_by(file, name)
        elif word not in seen:
            yield from ["DATA"] if _DATA.search(word) else ["SET_BY_SOME_RANKS"] if _RANK.search(word) else []
            if isinstance(node, ast.Name):
                seen.add(word)
                pending += _values_of(word, nodes, statement)
            elif not _is_setting(node):
                pending += ast.iter_child_nodes(node)


def _values_of(name: str, nodes: Sequence[ast.AST], statement: ast.AST) -> Iterator[ast.AST]:
    """What is assigned to the name, and the tests that decide whether it is."""

    def assigns(node: ast.AST) -> bool:
        return isinstance(node, (ast.Assign, ast.AugAssign, ast.AnnAssign)) and name in bound_names(node)

    for node in nodes:
        if assigns(node):
            yield from filter(None, [getattr(node, "value", None)])
        elif isinstance(node, ast.If) and statement not in ast.walk(node) and any(map(assigns, statements(node))):
            yield node.test
