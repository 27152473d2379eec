"""Shows a job the keys that the hook records for its calls."""

import ctypes
from ctypes import c_bool, c_size_t, c_uint64, c_void_p

from rankwatch._hook import _native, links, recorder

RECORD = ctypes.PYFUNCTYPE(c_uint64, ctypes.POINTER(c_uint64), c_void_p, c_size_t, c_bool, c_bool)
KEY, KEYS = 3, 4  # The words of a journal::Call.

seen = []  # The key and the keys of each call.
_texts = {0: ()}
_define, _record = recorder._define_fields, RECORD(recorder.address_of("hook_call"))


def _defining(kind, fields):
    _texts[_define(kind, fields)] = fields
    return _define(kind, fields)


@RECORD
def _recording(call, *rest):
    seen.append((next(iter(_texts[call[KEY]]), None), " ".join(_texts[call[KEYS]])))
    return _record(call, *rest)


recorder._define_fields = _defining
links.address_of = lambda name: (
    ctypes.cast(_recording, c_void_p).value if name == "hook_call" else recorder.address_of(name)
)
_native.link(links)
