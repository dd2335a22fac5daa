"""The generated ctypes declarations against the headers, as the C compiler reads them."""

import ctypes
import importlib
import inspect
import os
import re
import subprocess
import sys

import pytest
from command import ROOT
from package import planish

c, structs, ffi, errors = (
    importlib.import_module(f"planish._{name}") for name in ("c", "structs", "ffi", "errors")
)
INCLUDE = ROOT / "include"
HEADERS = {
    path.name: re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.DOTALL)
    for path in (INCLUDE / "planish").glob("*.h")
}
EVERYTHING = "".join(HEADERS.values())
FUNCTIONS = [f for f in vars(c).values() if isinstance(f, ffi.Function)]
STRUCTS = {name: kind for name, kind in vars(structs).items() if hasattr(kind, "_fields_")}

SCALARS = {
    ctypes.c_bool: "bool",
    ctypes.c_char: "char",
    ctypes.c_int8: "int8_t",
    ctypes.c_uint8: "uint8_t",
    ctypes.c_int16: "int16_t",
    ctypes.c_uint16: "uint16_t",
    ctypes.c_int32: "int32_t",
    ctypes.c_uint32: "uint32_t",
    ctypes.c_int64: "int64_t",
    ctypes.c_uint64: "uint64_t",
    ctypes.c_float: "float",
    ctypes.c_double: "double",
    ffi.Status: "pln_status",
    None: "void",
}
# Same<A, B> says whether B, from ctypes, may stand for A, from a header.
PRELUDE = """
#include <planish/lm.h>
#include <planish/planish.h>
#include <cstddef>
#include <type_traits>
using namespace std;
struct Address;
template <class A, class B> struct Same : bool_constant<
    is_same_v<remove_cv_t<A>, B> || (is_enum_v<A> && sizeof(conditional_t<is_enum_v<A>, A, char>)
                                     == 4 && is_same_v<B, int32_t>)> {};
template <class A> struct Same<A, Address> : is_pointer<A> {};
template <class A, class B> struct Same<A *, B *> : Same<remove_cv_t<A>, B> {};
template <class A, class B, size_t N> struct Same<A[N], B[N]> : Same<A, B> {};
template <class R, class... A, class S, class... B> struct Same<R(A...), S(B...)>
    : conjunction<Same<R, S>, Same<A, B>...> {};
"""


def spelling(kind):
    if kind in SCALARS:
        return SCALARS[kind]
    if kind is ctypes.c_void_p:
        return "Address"
    if kind is ctypes.c_char_p:
        return "char *"
    if hasattr(kind, "_argtypes_"):
        return f"add_pointer_t<{signature(kind._restype_, kind._argtypes_)}>"
    if issubclass(kind, ctypes.Array):
        return f"{spelling(kind._type_)}[{kind._length_}]"
    return kind.__name__ if kind.__name__ in STRUCTS else f"{spelling(kind._type_)} *"


def signature(result, parameters):
    return f"{spelling(result)}({', '.join(map(spelling, parameters))})"


def claims():
    for function in set(FUNCTIONS) - {c.fail}:  # ctypes declares no variadic arguments
        declared = signature(function.raw.restype, function.raw.argtypes)
        yield f"Same<decltype(pln_{function.name}), {declared}>::value"
    for name, struct in STRUCTS.items():
        yield f"sizeof({name}) == {ctypes.sizeof(struct)}"
        for field, kind in struct._fields_:
            yield f"offsetof({name}, {field}) == {getattr(struct, field).offset}"
            yield f"Same<decltype({name}::{field}), {spelling(kind)}>::value"
    for name, value in vars(c).items():
        if type(value) is int:
            yield f"PLN_{name} == {value}"
    statuses = dict(OutOfMemory="MEMORY", File="IO")
    for status, kind in errors.BY_STATUS.items():
        name = kind.__name__.removesuffix("Error")
        yield f"PLN_ERROR_{statuses.get(name, name.upper())} == {status}"


def failures(conditions):
    source = PRELUDE + "".join(f'static_assert({x}, "FALSE {x}");\n' for x in conditions)
    compiler = [os.environ.get("CXX", "c++"), "-std=c++17", "-fsyntax-only", f"-I{INCLUDE}"]
    result = subprocess.run([*compiler, "-xc++", "-"], input=source, capture_output=True, text=True)
    return [line for line in result.stderr.splitlines() if "error" in line.split("|")[0]]


def test_signatures_layouts_and_constants_agree_with_the_headers():
    wrong = [
        "Same<decltype(pln_scale), pln_value(Address, pln_value, double)>::value",
        "Same<decltype(pln_wait), pln_status(Address, int32_t)>::value",
        "Same<decltype(pln_device_describe), pln_status(Address, pln_model_info *)>::value",
    ]
    found = failures([*claims(), *wrong])
    assert [line.partition("FALSE ")[2] or line for line in found] == wrong


def test_every_function_is_bound():
    declared = set(re.findall(r"PLN_API[\w\s*]+?pln_(\w+)\(", EVERYTHING))
    assert declared == {function.name for function in FUNCTIONS}


@pytest.mark.parametrize(
    "code, cause",
    [
        ("typedef struct pln_a { int flag : 1; } pln_a;", "flag : 1"),
        ("typedef struct pln_a { union { int b; float c; } d; } pln_a;", "{ int b"),
        ("PLN_API long pln_a(void);", "the type long"),
    ],
)
def test_the_generator_refuses_what_it_cannot_read(code, cause, tmp_path):
    (tmp_path / "new.h").write_text(code)
    command = [sys.executable, ROOT / "python/bindings.py", tmp_path, tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1 and "new.h" in result.stderr and cause in result.stderr


def test_every_struct_has_all_its_fields_and_every_status_an_exception():
    for name, struct in STRUCTS.items():
        body = re.search(rf"typedef struct {name} {{(.*?)}}", EVERYTHING, re.DOTALL)[1]
        body = re.sub(r"\(\*(\w+)\)\(.*?\)", r"\1", body)
        assert re.findall(r"(\w+)(?:\[\w+\])?[,;]", body) == [x for x, _ in struct._fields_]
    assert len(re.findall(r"PLN_ERROR_\w+ =", EVERYTHING)) == len(errors.BY_STATUS)


def test_every_op_is_a_method_of_graph():
    declared = HEADERS["ops.h"] + HEADERS["custom.h"] + HEADERS["group.h"]
    ops = re.findall(r"PLN_API \w+ pln_(\w+)\(pln_graph", declared)
    methods = [name for name in vars(planish.Graph) if not name.startswith("_")]
    assert sorted(methods) == sorted(ops) and len(ops) > 40


def test_the_public_names_are_listed_and_documented():
    assert sorted(planish.__all__) == [name for name in dir(planish) if not name.startswith("_")]
    for name in set(planish.__all__) - {"PAGE_TOKENS"}:
        thing = getattr(planish, name)
        assert thing.__doc__, name
        for member, value in inspect.getmembers(thing) if inspect.isclass(thing) else []:
            if not member.startswith("_") and (
                inspect.isfunction(value) or type(value) is property
            ):
                assert value.__doc__, f"{name}.{member}"
