"""Usage: bindings.py HEADERS FOLDER

Writes the package's _structs.py and _c.py: ctypes declarations of all that the public headers hold.
The build runs this, on machines with no tool but Python, so it reads the few forms of declaration
that the headers use, and refuses any other. test_package_bindings.py checks it with a compiler.

    in C                          in ctypes
    a handle, or void *           c_void_p
    const char *                  c_char_p
    a number's or a struct's *    POINTER of it
    const char *const *           POINTER(c_char_p)
    any other **                  POINTER(c_void_p)
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

SCALARS = {
    "void": "None",
    **{name: f"c_{name}" for name in ("bool", "char", "int", "float", "double", "size_t")},
    **{f"{u}int{bits}_t": f"c_{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)},
}
NOTICE = '"""Generated from the public headers by python/bindings.py."""\n'

# Each match is a numeric macro, or a whole typedef or function without its semicolon.
DECLARATION = re.compile(
    r"^#define PLN_(?P<macro>\w+) +\(?(?P<value>-?(?:0x[\dA-Fa-f]+|\d+))[uU]?\)? *$"
    r"|^typedef (?P<type>[^;{]*(?:\{[^}]*\}[^;]*)?);"
    r"|^PLN_API\s(?P<function>[^;]*);",
    re.MULTILINE,
)
CALLBACK = re.compile(r"(.+?) ?\(\*(\w+)\) ?\((.*)\)")


class Unreadable(Exception):
    """A form of C that this script does not know."""


def parts(pattern: str, text: str) -> tuple[str, ...]:
    if not (found := re.fullmatch(pattern, text.strip())):
        raise Unreadable(text.strip())
    return found.groups("")


def items(text: str, separator: str) -> list[str]:
    return [item.strip() for item in text.split(separator) if item.strip()]


class Bindings:
    """The lines of both modules, as declarations are added in the compiler's order."""

    def __init__(self) -> None:
        self.types = dict(SCALARS)
        self.handles = {"void"}
        self.constants: dict[str, int] = {}
        self.structs: list[str] = []
        self.calls: list[str] = []

    def ctype(self, spelling: str) -> str:
        words = [word for word in re.findall(r"\w+", spelling) if word not in ("const", "struct")]
        name, stars = " ".join(words), spelling.count("*")
        if name not in self.types and not (stars and name in self.handles):
            raise Unreadable(f"the type {spelling.strip()}")
        if stars > 1:
            is_text_list = name == "char" and spelling.count("const") == 2
            return "POINTER(c_char_p)" if is_text_list else "POINTER(c_void_p)"
        if stars == 0:
            return self.types[name]
        if name == "char":
            return "c_char_p"
        return "c_void_p" if name in self.handles else f"POINTER({self.types[name]})"

    def parameters(self, text: str) -> list[str]:
        named = [item for item in items(text, ",") if item not in ("void", "...")]
        split = (parts(r"(.*[ *])\w+(\[\w*\])?", item) for item in named)
        return [self.ctype(kind + ("*" if array else "")) for kind, array in split]

    def number(self, text: str) -> int:
        if text.removeprefix("PLN_") in self.constants:
            return self.constants[text.removeprefix("PLN_")]
        value, shift = parts(r"(-?(?:0x[\dA-Fa-f]+|\d+))[uU]?(?: << (\d+))?", text)
        return int(value, 0) << int(shift or 0)

    def add_constant(self, name: str, value: int) -> None:
        self.constants[name] = value
        self.calls.append(f"{name} = {value}")

    def add_callback(self, name: str, result: str, parameters: str) -> None:
        kinds = [self.ctype(result), *self.parameters(parameters)]
        self.structs.append(f"{name} = CFUNCTYPE({', '.join(kinds)})")
        self.types[name] = name

    def add_enum(self, name: str, body: str) -> None:
        value = -1
        for item in items(body, ","):
            constant, given = parts(r"PLN_(\w+)(?: = (.+))?", item)
            value = self.number(given) if given else value + 1
            self.add_constant(constant, value)
        self.types[name] = "c_int"

    def fields(self, struct: str, member: str) -> Iterator[tuple[str, str]]:
        if callback := CALLBACK.fullmatch(member):
            self.add_callback(f"{struct}_{callback[2]}", callback[1], callback[3])
            yield callback[2], f"{struct}_{callback[2]}"
            return
        base, declarators = parts(r"((?:const )?(?:struct )?\w+) (.+)", member)
        for declarator in items(declarators, ","):
            stars, name, length = parts(r"((?:\*|const )*)(\w+)(?:\[(\w+)\])?", declarator)
            kind = self.ctype(f"{base} {stars}")
            yield name, f"{kind} * {self.number(length)}" if length else kind

    def add_struct(self, name: str, body: str) -> None:
        fields = [field for member in items(body, ";") for field in self.fields(name, member)]
        lines = "".join(f'        ("{field}", {kind}),\n' for field, kind in fields)
        self.structs.append(f"class {name}(Struct):\n    _fields_ = [\n{lines}    ]")
        self.types[name] = name
        self.handles.discard(name)

    def add_type(self, text: str) -> None:
        if "{" in text:
            keyword, body, name = parts(r"(struct|enum) \w+ \{(.*)\} (\w+)", text)
            (self.add_struct if keyword == "struct" else self.add_enum)(name, body)
        elif callback := CALLBACK.fullmatch(text):
            self.add_callback(callback[2], callback[1], callback[3])
        elif text.startswith("struct "):
            self.handles.update(parts(r"struct \w+ (\w+)", text))
        else:
            kind, name = parts(r"(.*[ *])(\w+)", text)
            self.types[name] = self.ctype(kind)

    def add_function(self, text: str) -> None:
        result, name, parameters = parts(r"(.*?[ *])pln_(\w+)\((.*?)\)(?: PLN_PRINTF.*)?", text)
        returned = "Status" if result.strip() == "pln_status" else self.ctype(result)
        kinds = ", ".join([returned, *self.parameters(parameters)]).replace("pln_", "s.pln_")
        self.calls.append(f'{name} = Function("{name}", {kinds})')

    def add_header(self, source: str) -> None:
        code = re.sub(r"/\*.*?\*/", "", source, flags=re.DOTALL)
        for found in DECLARATION.finditer(code):
            if found["macro"]:
                self.add_constant(found["macro"], int(found["value"], 0))
            elif found["type"]:
                self.add_type(" ".join(found["type"].split()))
            else:
                self.add_function(" ".join(found["function"].split()))


def in_order(header: Path, seen: set[Path]) -> Iterator[Path]:
    """A header, after those that it includes."""
    if header not in seen:
        seen.add(header)
        for name in re.findall(r"^#include <planish/(.+)>", header.read_text("utf-8"), re.M):
            yield from in_order(header.with_name(name), seen)
        yield header


def write_module(path: Path, imports: str, body: str) -> None:
    names = sorted(set(re.findall(r"\b(?:c_\w+|POINTER|CFUNCTYPE)\b", body)))
    path.unlink(missing_ok=True)
    path.write_text(f"{NOTICE}\nfrom ctypes import {', '.join(names)}\n\n{imports}\n\n{body}\n")


def main(headers: Path, folder: Path) -> None:
    bindings, seen = Bindings(), set[Path]()
    for header in [x for path in sorted(headers.glob("*.h")) for x in in_order(path, seen)]:
        bindings.calls.append(f"\n# {header.name}")
        try:
            bindings.add_header(header.read_text("utf-8"))
        except Unreadable as text:
            raise SystemExit(f"{header}: python/bindings.py cannot read: {text}") from None
    folder.mkdir(parents=True, exist_ok=True)
    write_module(
        folder / "_structs.py", "from ._ffi import Struct\n", "\n\n\n".join(bindings.structs)
    )
    imports = "from . import _structs as s\nfrom ._ffi import Function, Status"
    write_module(folder / "_c.py", imports, "\n".join(bindings.calls).lstrip())


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
