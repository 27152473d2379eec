"""What the hook makes of the statements around a line."""

import importlib
import random
import sys
import textwrap
import types

import pytest

from tests.harness import PREFIX


@pytest.fixture
def conditions(monkeypatch):
    """Its packages need PyTorch, and it does not."""
    for name in ("rankwatch", "rankwatch._hook"):
        package = types.ModuleType(name)
        package.__path__ = [str(PREFIX / "lib/rankwatch/python" / name.replace(".", "/"))]
        monkeypatch.setitem(sys.modules, name, package)
    return importlib.import_module("rankwatch._hook.conditions")


def study(conditions, path, body):
    text = "def due():\n    return time.time() > deadline\ndef main():\n" + textwrap.indent(body, "    ")
    path.write_text(text + "\n")
    line = next(number for number, each in enumerate(text.splitlines(), 1) if "HERE" in each)
    return [(each.form, each.input) for each in conditions.of_line(str(path), "main", line)]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("if dist.get_rank() == 0 and step > 4:\n HERE()", [("BRANCH", "RANK")]),
        ("if rank != 1 or step != 4:\n HERE()", [("BRANCH", "RANK_IN_PART")]),
        ("if (rank, step) != (1, 4):\n HERE()", [("BRANCH", "RANK_IN_PART")]),
        ("if step % size == rank:\n HERE()", [("BRANCH", "RANK_IN_PART")]),
        ("if args.local_rank in (-1, 0):\n HERE()", [("BRANCH", "RANK")]),
        ("if not accelerator.is_main_process:\n return\nHERE()", [("EARLY_RETURN", "RANK")]),
        ("if rank == 0:\n HERE(a)\nelse:\n HERE(b)", [("ARM", "RANK")]),
        ("if rank != 0:\n HERE()\nwork()\nif rank == 0:\n HERE()", [("ARM", "RANK")]),
        ("if args.local_rank != -1:\n HERE()", []),
        ("if dist.is_initialized() and world_size > 1:\n HERE()", []),
        ("if self.lora_rank > 0:\n HERE()", [("BRANCH", "UNKNOWN_INPUT")]),
        ("if due():\n HERE()", [("BRANCH", "CLOCK")]),
        ("stop = torch.tensor(due())\ndist.all_reduce(stop)\nif stop.item():\n HERE()", [("BRANCH", "UNKNOWN_INPUT")]),
        ("out = model(x.to(rank))\nif out is None:\n return\nHERE()", [("EARLY_RETURN", "UNKNOWN_INPUT")]),
        ("bad = False\nif loss.isnan():\n bad = True\nif not bad:\n HERE()", [("BRANCH", "DATA")]),
        ("for x in loader:\n HERE()\n if due():\n  break", [("BREAK", "CLOCK"), ("LOOP", "DATA")]),
        ("for x in a:\n HERE()\n for y in b:\n  if due():\n   break", [("LOOP", "UNKNOWN_INPUT")]),
        ("for x in a:\n HERE()\n if due():\n  return", [("BREAK", "CLOCK"), ("LOOP", "UNKNOWN_INPUT")]),
        ("try:\n HERE()\nexcept OSError:\n pass", [("TRY", "EXCEPTION")]),
        ("try:\n HERE()\nexcept OSError:\n raise", []),
    ],
)
def test_form_and_input(conditions, tmp_path, body, expected):
    assert study(conditions, tmp_path / "job.py", body) == expected


def random_test(generator, depth):
    if depth == 0 or generator.random() < 0.3:
        leaves = ["rank == 0", "rank != 1", "step > 1", "step != 2", "(rank, step) == (1, 2)", "(rank, step) != (0, 1)"]
        return generator.choice(leaves)
    left, right = (random_test(generator, depth - 1) for _ in range(2))
    return generator.choice([f"not ({left})", f"({left}) and ({right})", f"({left}) or ({right})"])


def test_a_test_of_the_rank_alone_does_shut_some_rank_out(conditions, tmp_path):
    generator, alone = random.Random(1), 0
    for number in range(400):
        test = random_test(generator, 2)
        if study(conditions, tmp_path / f"{number}.py", f"if {test}:\n HERE()") == [("BRANCH", "RANK")]:
            alone += 1
            outcomes = [{eval(test, {"rank": rank, "step": step}) for step in range(4)} for rank in range(3)]
            assert {False} in outcomes or outcomes == [{True}] * 3, test
    assert alone > 50
