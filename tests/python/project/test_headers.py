"""The public headers: each compiles alone, leaks no names, and keeps its binary interface.

tests/interface/abi.txt lists every size, offset, constant and signature of the latest release.
For a release, rewrite it with `PYTHONPATH=tests/python/support python THIS_FILE`.
"""

import functools
import json
import re
import shutil
import subprocess
import tempfile

import pytest
from command import BUILD, ROOT

HEADERS = sorted(path.name for path in (ROOT / "include/planish").glob("*.h"))
PINNED = ROOT / "tests/interface/abi.txt"
STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror", "-Wshadow", "-Wundef", "-Wconversion"]
EVERYTHING = "".join(f"#include <planish/{header}>\n" for header in HEADERS)
STANDARD = "#include <stdbool.h>\n#include <stddef.h>\n#include <stdint.h>\n"
LIBRARIES = [f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lplanish-lm", "-lplanish"]


def compiler(name, *arguments, **options):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    command = [name, f"-I{ROOT}/include", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def output_of(name, *arguments, **options):
    with tempfile.TemporaryDirectory() as folder:
        compiler(name, *arguments, "-o", f"{folder}/program", **options)
        return subprocess.check_output(f"{folder}/program", text=True, timeout=300)


@functools.cache
def declarations(source):
    dump = compiler("clang", "-fsyntax-only", "-Xclang", "-ast-dump=json", "-xc", "-", input=source)
    return [node for node in json.loads(dump)["inner"] if not node.get("isImplicit")]


def members(node, kind):
    return [member for member in node.get("inner", []) if member["kind"] == kind]


def names(source):
    nodes = declarations(source)
    constants = [member for node in nodes for member in members(node, "EnumConstantDecl")]
    return {node["name"] for node in nodes + constants if "name" in node}


def macros(source):
    text = compiler("clang", "-E", "-dM", "-xc", "-", input=source)
    return dict(re.findall(r"^#define (\S+) ?(.*)$", text, re.MULTILINE))


def facts(node):
    """Pairs of a line's text and the C expressions whose values complete it."""
    name, kind = node.get("name"), node["kind"]
    for constant in members(node, "EnumConstantDecl"):
        if constant["name"].startswith("PLN_"):
            yield f"constant {constant['name']} = %zu", [constant["name"]]
    if not name or not name.startswith("pln_"):
        return
    if kind in ("FunctionDecl", "TypedefDecl"):
        spelling = node["type"]["qualType"].replace("_Bool", "bool")
        if spelling not in (f"struct {name}", f"enum {name}"):
            yield f"{'function' if kind == 'FunctionDecl' else 'type'} {name}: {spelling}", []
    elif "inner" in node:
        yield f"type {name}: %zu bytes", [f"sizeof({name})"]
    for field in members(node, "FieldDecl"):
        spelling = field["type"]["qualType"].replace("_Bool", "bool")
        offset = f"offsetof({name}, {field['name']})"
        yield f"field {name}.{field['name']} at %zu: {spelling}", [offset]


def interface():
    found = [fact for node in declarations(EVERYTHING) for fact in facts(node)]
    for name, value in macros(EVERYTHING).items():
        if name.startswith("PLN_") and "VERSION" not in name and value.isdigit():
            found.append((f"constant {name} = {value}", []))
    calls = "".join(
        f'printf("{text}\\n"{"".join(f", (size_t){value}" for value in values)});\n'
        for text, values in found
    )
    source = f"{EVERYTHING}#include <stdio.h>\nint main(void) {{\n{calls}}}\n"
    return sorted(set(output_of("clang", "-xc", "-", input=source).splitlines()))


def broken(current):
    """Only a reserved tail may move, as it gives its words to new fields."""
    lost = set(PINNED.read_text().splitlines()) - set(current)
    return sorted(line for line in lost if ".reserved at " not in line)


@pytest.mark.parametrize("standard", ["c99", "c11", "c++11", "c++17", "c++20"])
@pytest.mark.parametrize("name", ["gcc", "clang"])
def test_each_header_compiles_alone(name, standard, tmp_path):
    for header in HEADERS:
        (tmp_path / f"{header}.c").write_text(f"#include <planish/{header}>\n" * 2 + "int x;\n")
    language = ["-xc++", "-Wold-style-cast"] if "+" in standard else ["-Wstrict-prototypes"]
    compiler(name, f"-std={standard}", *language, *STRICT, "-fsyntax-only", *tmp_path.iterdir())


def test_lm_h_includes_every_header():
    included = compiler("clang", "-MM", "-xc", "-", input="#include <planish/lm.h>\n")
    assert sorted(set(re.findall(r"include/planish/(\w+\.h)", included))) == HEADERS


def test_every_name_has_the_prefix():
    ours = (names(EVERYTHING) - names(STANDARD)) | set(macros(EVERYTHING)) - set(macros(STANDARD))
    assert {"pln_add", "pln_shape", "PLN_OK", "PLN_NONE"} <= ours
    assert [name for name in ours if not name.startswith(("pln_", "PLN_", "PLANISH_"))] == []


def in_old_padding(current):
    """New fields of released structs that lie before their tails: callers need not zero padding."""
    pinned, field = PINNED.read_text(), r"^field (\w+)\.(\w+) at (\d+)"
    released = re.findall(field, pinned, re.MULTILINE)
    tails = {struct: int(at) for struct, name, at in released if name == "reserved"}
    added = set(re.findall(field, "\n".join(current), re.MULTILINE)) - set(released)
    return sorted(
        f"{struct}.{name}" for struct, name, at in added if int(at) < tails.get(struct, 0)
    )


def test_the_released_binary_interface_is_kept():
    current = interface()
    assert broken(current) == [], "programs that are already built depend on these"
    assert in_old_padding(current) == [], "a new field takes words of the reserved tail"
    assert in_old_padding(["field pln_device_options.new at 4: int"]) == ["pln_device_options.new"]


def test_every_struct_that_may_grow_has_a_tail():
    fields = {
        node["name"]: [field["name"] for field in members(node, "FieldDecl")]
        for node in declarations(EVERYTHING)
        if node.get("name", "").startswith("pln_") and members(node, "FieldDecl")
    }
    fixed = {name for name, found in fields.items() if found[-1] != "reserved"}
    array_elements = {"pln_read", "pln_logprob", "pln_logit_bias"}
    assert fixed == {"pln_shape", "pln_value", "pln_custom_launch"} | array_elements


@pytest.mark.parametrize("name, standard", [("g++", "c++11"), ("clang++", "c++20")])
def test_a_cpp_program_runs(name, standard):
    source = ROOT / "tests/interface/from_cpp.cpp"
    printed = output_of(name, f"-std={standard}", *STRICT, source, *LIBRARIES)
    assert printed == "0.4 2.8 2.8 -0.4 <Hello>\n"


def test_a_forked_child_uses_the_cpu():
    assert output_of("cc", ROOT / "tests/interface/forked.c", *LIBRARIES) == "passed\n"


if __name__ == "__main__":
    lines = interface()
    if gone := broken(lines):
        raise SystemExit("\n".join(["These released lines would be lost:", *gone]))
    PINNED.write_text("".join(f"{line}\n" for line in lines))
