"""The functions of collectives/recorder/hook.cc, in the preloaded library."""

from __future__ import annotations

import ctypes
import enum
import functools
import hashlib
import os
import struct
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint8, c_uint32, c_uint64, c_void_p
from typing import Any, NamedTuple, Sequence

from rankwatch._installation import PREFIX

# The numbers of the enums in proto/events.proto.


class Operation(enum.IntEnum):
    ALL_REDUCE = 1
    BROADCAST = 2
    REDUCE = 3
    ALL_GATHER = 4
    REDUCE_SCATTER = 5
    ALL_TO_ALL = 6
    GATHER = 7
    SCATTER = 8
    SEND = 9
    RECV = 10
    BARRIER = 11
    UNSENT_GRADIENTS = 12
    CONNECT = 13
    SPLIT = 14


class Origin(enum.IntEnum):
    EXPLICIT = 0
    INFERRED = 1
    ADVISORY = 2
    HINT = 3
    DESCRIPTIVE = 4


class NoteKind(enum.IntEnum):
    USER = 0
    NOT_WATCHED = 1
    EMPTY_INPUT = 2
    UNUSED_PARAMETERS = 3
    SKIPPED_BACKWARD = 4
    SAMPLES = 5
    FEWER_OUTPUTS = 6
    WRONG_DEVICE = 7
    HANDLING = 8
    SAVING = 9


class Mark(enum.IntEnum):
    REGROUPED = 5
    PROGRESS = 6


class Wait(NamedTuple):
    """A call that a thread may come to wait for."""

    member: int
    operation: Operation
    sequence: int = 0
    peer: int = 0
    tag: int = 0
    site: int = 0


class Signature(NamedTuple):
    operation: Operation
    data_type: int = 0
    elements: int = 0
    reduction: int = 0
    peer: int = 0
    tag: int = 0
    shape: tuple[int, ...] = ()
    by_peer: Sequence[int] = ()  # The counts sent to each peer, then those received, if they differ.


class Keys(NamedTuple):
    key: str | None = None
    keys: tuple[str, ...] = ()
    origin: Origin = Origin.DESCRIPTIVE
    remembered: bool = False  # `keys` are those seen at this line so far, not those of this pass.


class Launch(NamedTuple):
    """What the backend does with a call."""

    on_nccl: bool = False
    discarded: bool = False  # It drops the call.
    captured: bool = False  # Into a CUDA graph.
    connecting: bool = False  # It holds the thread until the peers have come to connect.
    at_most: bool = False  # A receive takes any message that fits.


NO_KEYS = Keys()
ON_HOST = Launch()

# journal::Call.
_CALL = struct.Struct("<7Qq2I2i8B4I")
_KEYS, _SOURCE_SITE = 0, 2

# Calls through PyDLL keep the GIL, which is cheaper. Those that may wait go through CDLL.
_PATH = str(PREFIX / "lib/librankwatch.so")
_quick, _waiting = ctypes.PyDLL(_PATH), ctypes.CDLL(_PATH)


def _function(library: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> Any:
    function = library[f"rankwatch_{name}"]
    function.restype, function.argtypes = result, arguments
    return function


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
current_step = _function(_quick, "hook_step", c_int64)
record_mark = _function(_quick, "hook_mark", None, c_uint32)
set_loading = _function(_quick, "loading", None, c_int)
next_question = _function(_waiting, "hook_next_question", c_uint32)
answer = _function(_quick, "hook_answer", None, c_uint32, c_char_p, c_size_t)
_begin_flush = _function(_quick, "hook_begin_flush", c_void_p, c_char_p, c_size_t)
_join = _function(_quick, "hook_join", c_uint32, c_uint64, c_int, c_int, c_char_p, c_size_t)
_begin_wait = _function(_quick, "hook_begin_wait", None, c_uint32, c_uint8, c_uint64, c_int, c_int, c_uint64, c_bool)
_non_finite = _function(_quick, "hook_non_finite", None, c_uint32, c_uint64, c_int64, c_uint64, c_uint64)
_raised = _function(_quick, "hook_raised", None, c_char_p, c_size_t, c_uint64, c_bool, c_bool, c_bool)
_define = _function(_quick, "hook_define", c_uint64, c_uint32, c_char_p, c_size_t)
_call = _function(_quick, "hook_call", c_uint64, c_char_p, c_size_t, c_bool, c_bool)
_note = _function(_quick, "hook_note", None, c_uint32, c_char_p, c_size_t, c_uint64)
_group = _function(_quick, "hook_group", None, c_uint64, c_int, c_int, c_uint64, c_int, c_char_p, c_size_t)


def _encode(text: str) -> bytes:
    return text.replace("\0", "\\x00").encode(errors="backslashreplace")


@functools.lru_cache(maxsize=4096)
def _define_fields(kind: int, fields: tuple[str, ...]) -> int:
    text = b"".join(_encode(field) + b"\0" for field in fields)
    return int(_define(kind, text, len(text)))


# A forked child has a journal of its own.
os.register_at_fork(after_in_child=_define_fields.cache_clear)


def define_site(file: str, line: int, function: str, via: str, rank_test: str) -> int:
    return _define_fields(_SOURCE_SITE, (file, str(line), function, via, rank_test))


def identify(*parts: object) -> int:
    """An id that is the same in every process that gives the same parts."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest(), "little")


@functools.lru_cache(maxsize=4096)
def _pack_call(member: int, signature: Signature, keys: Keys, site: int, sequence: int, launch: Launch) -> bytes:
    shape = signature.shape if 1 < len(signature.shape) <= 4 and max(signature.shape) < 2**32 else ()
    key = _define_fields(_KEYS, (keys.key,)) if keys.key is not None else 0
    key_list = _define_fields(_KEYS, keys.keys) if keys.keys else 0
    return _CALL.pack(
        *(0, sequence, signature.elements, key, key_list, site, 0, 0, member, 0, signature.peer, signature.tag),
        *(signature.operation, signature.data_type, signature.reduction, keys.origin),
        *(launch.discarded, len(shape), keys.remembered, launch.captured | launch.at_most << 1),
        *(*shape, 0, 0, 0, 0)[:4],
    )


os.register_at_fork(after_in_child=_pack_call.cache_clear)


def record_call(member: int, signature: Signature, keys: Keys, site: int, sequence: int, launch: Launch) -> int:
    """Returns the call's sequence number, which it is given unless it has one, or 0 if it was lost."""
    head = signature._replace(by_peer=()) if signature.by_peer else signature
    record = _pack_call(member, head, keys, site, sequence, launch)
    if signature.by_peer:
        record += struct.pack(f"<{len(signature.by_peer)}Q", *signature.by_peer)
    return int(_call(record, len(record), launch.on_nccl, launch.connecting))


def _clipped(text: str) -> bytes:
    # The recorder keeps 1,024 bytes, and a character cut in two would make the rest invalid.
    return _encode(text)[:1024].decode(errors="ignore").encode()


def record_note(kind: NoteKind, text: str, site: int = 0) -> None:
    encoded = _clipped(text)
    _note(kind, encoded, len(encoded), site)


def record_raised(text: str, site: int, uncaught: bool, from_backend: bool, interrupt: bool) -> None:
    encoded = _clipped(text)
    _raised(encoded, len(encoded), site, uncaught, from_backend, interrupt)


def record_non_finite(call: Wait, step: int, key: str | None) -> None:
    _non_finite(call.member, call.sequence, step, _define_fields(_KEYS, (key,)) if key else 0, call.site)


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
