"""Seeded checks of the hook's digests and of its reading of asynchronous calls, in one process."""

import ast
import random
import weakref

import ranks
import torch
from torch import nn

from rankwatch._hook import _native, digests, early_use, input_digests, parts, weight_digests

FLOATING = [each for each in vars(torch).values() if isinstance(each, torch.dtype) and each.is_floating_point]
TYPES = sorted({*FLOATING, torch.complex64, torch.complex128}, key=str)


def arrive():
    digests.send()
    if ranks.BACKEND == "nccl":
        torch.cuda.synchronize()
    digests.receive()


def values_of(slices):
    made = [part for each in slices.slices for part in each.digest()]
    arrive()
    return list(map(int, parts.words(made)))


def any_flipped_bit_changes_a_slice(chance):
    for kind in TYPES:
        sizes = [(chance.randint(1, 400), 16 * chance.randint(1, 200)) for _ in range(3)]
        memory = [torch.randint(256, size, dtype=torch.uint8) for size in sizes]
        owner = nn.ParameterList(each.view(kind) for each in memory)
        slices = weight_digests.Slices([weight_digests.Parameter(str(i), weakref.ref(owner), str(i)) for i in range(3)])
        before = values_of(slices)
        assert values_of(slices) == before
        for bit in range(8 * torch.empty(0, dtype=kind).element_size()):
            if ranks.BACKEND == "nccl" and bit % 8 < 7:
                continue
            flat = chance.choice(memory).view(-1)
            at = 16 * chance.randrange(len(flat) // 16) + bit // 8
            mask = torch.tensor(1 << bit % 8, dtype=torch.uint8)
            flat[at] ^= mask
            assert values_of(slices) != before, (kind, at, bit)
            flat[at] ^= mask
    print(len(TYPES), "types")


def slices_cover_a_model_of_any_size(chance):
    for _ in range(20):
        shapes = [(chance.randint(1, 10 ** chance.randint(1, 5)), 64) for _ in range(chance.randint(1, 300))]
        owner = nn.ParameterList(torch.zeros(1).expand(shape) for shape in shapes)
        names = map(str, range(len(shapes)))
        slices = weight_digests.Slices([weight_digests.Parameter(name, weakref.ref(owner), name) for name in names])
        rows = {}
        for piece in (piece for each in slices.slices for piece in each.pieces):
            count = len(piece.parameter.find())
            rows.setdefault(int(piece.parameter.name), []).append(range(count)[piece.start : piece.end])
        for number, (count, _) in enumerate(shapes):
            assert sum(map(len, rows[number])) == count == max(each.stop for each in rows[number])
        assert len(slices.slices) <= 100


def digest_is_the_sum_of_the_rows_in_any_order_in_memory(chance):
    for kind in TYPES:
        size = torch.empty(0, dtype=kind).element_size()
        rows, columns, word = chance.randint(2, 40), chance.randint(2, 40), min(size, 8)
        values = [[[chance.randrange(256) for _ in range(size)] for _ in range(columns)] for _ in range(rows)]
        memory = torch.tensor(values, dtype=torch.uint8)
        layouts = [each.view(kind)[..., 0] for each in (memory, memory.transpose(0, 1).contiguous().transpose(0, 1))]
        start = chance.randrange(rows)
        end = chance.randint(start + 1, rows + 2)
        half = chance.randint(1, rows)
        made = [_native.digest_rows(each, start, end) for each in layouts]
        made += [digest for each in layouts for digest in _native.digest_halves(each[None], half * columns)]
        arrive()
        half = min(half, rows // 2)
        wanted = [values[start:end]] * 2 + [values[:half], values[-half:]] * 2
        assert list(map(int, made)) == [expected_digest(each, word) for each in wanted], kind


def expected_digest(rows, word):
    total = sum(byte << 8 * (i % word) for row in rows for element in row for i, byte in enumerate(element))
    return (total % 256**word + digests.DIGEST_OFFSET) % 2**64


def freed_memory_is_not_read():
    for kept in (0, 4, 399, 400):
        tensor = torch.zeros(100)[50:]
        tensor.untyped_storage().resize_(kept)
        assert _native.readable(tensor) == (kept == 400) == (_native.digest_rows(tensor, 0, 50) != 0)


def digests_wait_for_no_gpu_and_are_never_mixed_up():
    """Past the ring's end they start again, and one that finds it full is left out."""
    rows = torch.arange(digests.RING_PLACES + 5, dtype=torch.int32)
    _native.digest_rows(rows, 0, 1)
    arrive()
    made = [_native.digest_rows(rows, row, row + 1) for row in range(len(rows))]
    halves = input_digests.InputDigests(salt=1).digest([("images", rows)])
    arrive()
    kept = digests.RING_PLACES if ranks.BACKEND == "nccl" else len(rows)
    assert list(map(int, made)) == [digests.DIGEST_OFFSET + row for row in range(kept)] + [0] * (len(rows) - kept)
    assert parts.words(halves)[3] == (0 if ranks.BACKEND == "nccl" else 2)


def only_a_certain_read_is_an_early_use():
    early = ["total /= 2", "log(total.item())", "print(f'{total}')", "n = 2; mean = total / n", "if total > 0: pass"]
    late = [
        "work.wait(); total /= 2",
        "finish(); total.item()",
        "works.append(work); return total",
        "total = other; total.item()",
        "if done: total.item()",
        "later = lambda: total.item()",
        "mean = total / 2 if done else None",
        "n = total.numel()",
        "copy = total.float()",
    ]

    def is_used(code):
        module = ast.parse(f"work = dist.all_reduce(total, async_op=True)\n{code}")
        return early_use.used_variable([module, module.body[0], module.body[0].value])

    assert list(filter(is_used, early + late)) == early


def check(rank):
    chance = random.Random(1)
    any_flipped_bit_changes_a_slice(chance)
    slices_cover_a_model_of_any_size(chance)
    digest_is_the_sum_of_the_rows_in_any_order_in_memory(chance)
    freed_memory_is_not_read()
    digests_wait_for_no_gpu_and_are_never_mixed_up()
    only_a_certain_read_is_an_early_use()


ranks.run(check, 1)
