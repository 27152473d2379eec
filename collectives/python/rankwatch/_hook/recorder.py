"""The functions of collectives/recorder/hook.cc, in the preloaded library."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import os
import struct
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint8, c_uint32, c_uint64, c_void_p
from types import SimpleNamespace
from typing import Any, NamedTuple, Sequence, SupportsIndex

from rankwatch._hook import _native
from rankwatch._installation import PREFIX


def _enum(wanted: str) -> SimpleNamespace:
    """Of proto/events.proto."""
    return SimpleNamespace(**{name: number for enum, name, number in _native.numbers() if enum == wanted})


Operation, DataType, Reduction = _enum("Operation"), _enum("DataType"), _enum("Reduction")
Origin, NoteKind, Mark, PartKind = _enum("KeyOrigin"), _enum("NoteKind"), _enum("MarkKind"), _enum("PartKind")


class Wait(NamedTuple):
    """A call that a thread may come to wait for."""

    member: int
    operation: int
    sequence: int = 0
    peer: int = 0
    tag: int = 0
    site: int = 0


class Keys(NamedTuple):
    key: str | None = None
    keys: tuple[str, ...] = ()
    origin: int = Origin.DESCRIPTIVE
    remembered: bool = False  # `keys` are those seen at this line so far, not those of this pass.
    ordered: bool = False  # `keys` are whole, and in the order in which they are reduced.


class DefinedKeys(NamedTuple):
    """Keys, and the ids of their definitions in the journal."""

    key: str | None
    keys: tuple[str, ...]
    origin: int
    remembered: bool
    key_id: int
    keys_id: int
    ordered: bool


_KEYS, _SOURCE_SITE = 0, 2

# Calls through PyDLL keep the GIL, which is cheaper. Those that may wait go through CDLL.
_PATH = str(PREFIX / "lib/librankwatch.so")
_quick, _waiting = ctypes.PyDLL(_PATH), ctypes.CDLL(_PATH)


def _function(library: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> Any:
    function = library[f"rankwatch_{name}"]
    function.restype, function.argtypes = result, arguments
    return function


def address_of(name: str) -> int | None:
    return ctypes.cast(_quick[f"rankwatch_{name}"], c_void_p).value


open_session = _function(_quick, "hook_open", c_int)
leave = _function(_quick, "hook_leave", None, c_uint32)
record_device = _function(_waiting, "hook_device", None, c_uint32, c_int, c_uint64, c_bool)
await_call = _function(_quick, "hook_await", None, c_uint32, c_uint64)
start_step = _function(_quick, "hook_start_step", None)
pass_gate = _function(_waiting, "hook_gate", None)
before_update = _function(_waiting, "before_update", None)
hold_stream = _function(_waiting, "hook_hold_stream", None, c_void_p, c_bool)
await_held_streams = _function(_waiting, "hook_await_held_streams", None)
end_flush = _function(_quick, "hook_end_flush", None, c_void_p)
end_wait = _function(_quick, "hook_end_wait", None, c_int)
record_unsent_gradients = _function(_quick, "hook_unsent_gradients", c_uint64, c_uint32, c_uint64)
record_mark = _function(_quick, "hook_mark", None, c_uint8)
set_loading = _function(_quick, "loading", None, c_int)
next_question = _function(_waiting, "hook_next_question", c_uint32)
answer = _function(_quick, "hook_answer", None, c_uint32, c_char_p, c_size_t)
current_step = _function(_quick, "hook_step", c_int64)
next_call = _function(_quick, "hook_next_call", c_uint64, c_uint32)
verified = _function(_quick, "hook_verified", c_uint64, c_uint32)
offer_rescue = _function(_quick, "hook_offer_rescue", None, c_int64)
await_rescue = _function(_waiting, "hook_await_rescue", None)
begin_rescue = _function(_quick, "hook_begin_rescue", None)
doubted_step = _function(_quick, "hook_doubted_step", c_int64)
end_rescue = _function(_quick, "hook_end_rescue", None)
finish_rescue = _function(_waiting, "hook_finish_rescue", None, c_bool)
device_synchronizations = _function(_quick, "hook_device_synchronizations", c_uint64)
_replica = _function(
    _quick, "hook_replica", None, c_uint32, c_uint64, c_uint64, c_uint64, c_int64, c_uint64, c_char_p, c_size_t
)
_begin_flush = _function(_quick, "hook_begin_flush", c_void_p, c_char_p, c_size_t)
_join = _function(_quick, "hook_join", c_uint32, c_uint64, c_int, c_int, c_char_p, c_size_t)
_begin_wait = _function(_quick, "hook_begin_wait", None, c_uint32, c_uint8, c_uint64, c_int, c_int, c_uint64, c_bool)
_non_finite = _function(_quick, "hook_non_finite", None, c_uint32, c_uint64, c_int64, c_uint64, c_uint64)
_raised = _function(_quick, "hook_raised", None, c_char_p, c_size_t, c_uint64, c_bool, c_bool, c_bool)
_define = _function(_quick, "hook_define", c_uint64, c_uint32, c_char_p, c_size_t)
_note = _function(_quick, "hook_note", None, c_uint8, c_char_p, c_size_t, c_uint64)
_group = _function(_quick, "hook_group", None, c_uint64, c_int, c_int, c_uint64, c_int, c_char_p, c_size_t)


def _encode(text: str) -> bytes:
    return text.replace("\0", "\\x00").encode(errors="backslashreplace")


@functools.lru_cache(maxsize=4096)
def _define_fields(kind: int, fields: tuple[str, ...]) -> int:
    text = b"".join(_encode(field) + b"\0" for field in fields)
    return int(_define(kind, text, len(text)))


# A forked child has a journal of its own.
os.register_at_fork(after_in_child=_define_fields.cache_clear)


def define_site(file: str, line: int, function: str, via: str, rank_test: str, path: str = "") -> int:
    return _define_fields(_SOURCE_SITE, (file, str(line), function, via, rank_test, path))


def identify(*parts: object) -> int:
    """An id that is the same in every process that gives the same parts."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest(), "little")


def define_keys(keys: Keys) -> DefinedKeys:
    key_id = _define_fields(_KEYS, (keys.key,)) if keys.key is not None else 0
    keys_id = _define_fields(_KEYS, keys.keys) if keys.keys else 0
    return DefinedKeys(keys.key, keys.keys, keys.origin, keys.remembered, key_id, keys_id, keys.ordered)


def define_names(names: Sequence[str]) -> int:
    return _define_fields(_KEYS, tuple(names))


def _clipped(*fields: object) -> bytes:
    # The recorder keeps 1,024 bytes, and a character cut in two would make the rest invalid.
    return b"\0".join(_encode(str(field)) for field in fields)[:1024].decode(errors="ignore").encode()


def record_note(kind: int, *fields: object, site: int = 0) -> None:
    """collectives/journal/format.h lists the fields of the kinds that have more than a text."""
    encoded = _clipped(*fields)
    _note(kind, encoded, len(encoded), site)


def record_names(kind: int, names: Sequence[str], site: int = 0) -> None:
    """A note of the first few, and of how many are left out."""
    few = names if len(names) <= 6 else names[:5]
    record_note(kind, len(names) - len(few), *few, site=site)


def record_raised(text: str, site: int, uncaught: bool, from_backend: bool, interrupt: bool) -> None:
    encoded = _clipped(text)
    _raised(encoded, len(encoded), site, uncaught, from_backend, interrupt)


def record_non_finite(call: Wait, step: int, key: str | None) -> None:
    _non_finite(call.member, call.sequence, step, _define_fields(_KEYS, (key,)) if key else 0, call.site)


def record_replica(
    member: int, model: int, sequence: int, repeat: int, step: int, site: int, words: Sequence[SupportsIndex]
) -> None:
    _replica(member, model, sequence, repeat, step, site, struct.pack(f"<{len(words)}Q", *words), 8 * len(words))


def begin_wait(call: Wait, certain: bool = True) -> None:
    """Unless it is `certain`, the thread may go on without the call, and the wait proves no deadlock."""
    _begin_wait(*call, certain)


def begin_flush(members: Sequence[int]) -> int | None:
    """The thread waits for the members' calls on their GPUs, until the result is given to `end_flush`."""
    wait: int | None = _begin_flush(struct.pack(f"<{len(members)}I", *members), len(members))
    return wait


def join(communicator: int, rank: int, size: int, global_ranks: Sequence[int] = ()) -> int:
    packed = struct.pack(f"<{len(global_ranks)}i", *global_ranks)
    return int(_join(communicator, rank, size, packed, len(packed)))


def record_group(group: int, rank: int, world_size: int, members: Sequence[int], site: int, connecting: bool) -> None:
    _group(group, rank, world_size, site, connecting, struct.pack(f"<{len(members)}i", *members), len(members))
