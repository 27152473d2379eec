"""Usage: journal_enums.py events.proto

Prints a C++ header with the enums that a journal holds, for code that cannot link Protobuf.
"""

from __future__ import annotations

import re
import sys
from pathlib import Path

# Each name in C++ and in the hook, with the message that the enum is in and its name there.
ENUMS = {
    "Operation": ("", "Operation"),
    "DataType": ("", "DataType"),
    "Reduction": ("", "Reduction"),
    "KeyOrigin": ("Call", "KeyOrigin"),
    "MarkKind": ("Mark", "Kind"),
    "NoteKind": ("Note", "Kind"),
    "PartKind": ("ReplicaPart", "Kind"),
    "WaitState": ("Wait", "State"),
}


def main(path: str) -> None:
    proto = re.sub(r"//.*", "", Path(path).read_text())
    print("#pragma once\n#include <cstdint>\nnamespace rankwatch::recorder {")
    table = []
    for name, (message, enum) in ENUMS.items():
        start = proto.index(f"enum {enum} {{", proto.index(f"message {message} {{") if message else 0)
        values = re.findall(r"(\w+) = (\d+);", proto[start : proto.index("}", start)])
        members = ", ".join(f"k{''.join(map(str.capitalize, word.split('_')))} = {number}" for word, number in values)
        print(f"enum {name} : uint8_t {{ {members} }};")
        table += [f'{{"{name}", "{word}", {number}}}' for word, number in values]
    print("struct EnumValue { const char* type; const char* name; int number; };")
    print(f"inline constexpr EnumValue kEnumValues[] = {{ {', '.join(table)} }};\n}}")


main(*sys.argv[1:])
