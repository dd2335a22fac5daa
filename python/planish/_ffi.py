"""Calling the libraries through ctypes, which releases the GIL, with the checks that it lacks."""

import ctypes
import operator
import os
import re
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from _planish_command import NATIVE

from ._errors import BY_STATUS, ArgumentError, Error

T = TypeVar("T")

_LIBRARIES = [
    ctypes.CDLL(os.path.join(NATIVE, name)) for name in ("libplanish.so", "libplanish-lm.so")
]
_RANGES = {
    ctypes.c_int32: range(-(2**31), 2**31),
    ctypes.c_uint32: range(2**32),
    ctypes.c_int64: range(-(2**63), 2**63),
    ctypes.c_uint64: range(2**64),
}


class Status(ctypes.c_int):
    """A pln_status, which becomes an exception unless it is PLN_OK."""


def encode(text: str) -> bytes:
    """Text for a parameter that ends at the first NUL."""
    if not isinstance(text, str):
        raise TypeError(f"expected a str, not {type(text).__name__}")
    if "\0" in text:
        raise ArgumentError("the text holds a NUL character")
    return text.encode()


def decode(text: bytes) -> str:
    """The libraries quote paths and names from files, which need not be UTF-8."""
    return text.decode(errors="replace")


def message(text: bytes) -> str:
    """Text for an exception or a warning, which Python may print: with no control characters."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], decode(text))


def bytes_at(struct: ctypes.Structure, field: str, length: int) -> bytes:
    """What a `const char *` field points to, which ctypes would end at the first NUL."""
    address = ctypes.c_void_p.from_buffer(struct, getattr(type(struct), field).offset)
    return ctypes.string_at(address, length) if length else b""


def _address_of(array: "np.ndarray[Any, Any]", kind: Any, name: str) -> Any:
    if not array.flags.c_contiguous:
        raise TypeError(f"{name} must be contiguous")
    if kind is not ctypes.c_void_p and array.dtype != np.dtype(kind._type_):
        raise TypeError(f"{name} must hold {np.dtype(kind._type_)}, not {array.dtype}")
    return array.ctypes.data_as(kind)


def _convert(kind: Any, value: Any, name: str) -> Any:
    """ctypes would silently keep only the low bits of an integer that is too large."""
    if kind in _RANGES:
        try:
            value = operator.index(value)
        except TypeError:
            raise TypeError(f"{name} must be an integer, not {type(value).__name__}") from None
        if value not in _RANGES[kind]:
            raise ArgumentError(f"{name} is {value}, which is out of range")
    elif kind is ctypes.c_char_p and isinstance(value, str):
        return encode(value)
    elif kind is ctypes.c_float:
        return ctypes.c_float(value)
    elif isinstance(value, np.ndarray):
        return _address_of(value, kind, name)
    return value


class Struct(ctypes.Structure):
    """A C struct whose fields refuse what does not fit them."""

    def __setattr__(self, name: str, value: Any) -> None:
        kind = next(field[1] for field in self._fields_ if field[0] == name)
        super().__setattr__(name, _convert(kind, value, name))
        if isinstance(value, np.ndarray):
            self.__dict__[name] = value  # to keep it alive: the field still hides this entry


class Function:
    """The C function pln_NAME. A NumPy array may stand for a pointer to its elements."""

    def __init__(self, name: str, result: Any, *parameters: Any) -> None:
        self.name = name
        self.raw = getattr(_LIBRARIES[-1], f"pln_{name}")
        self.raw.restype = result
        self.raw.argtypes = parameters
        self._names = [f"{name}: argument {place + 1}" for place in range(len(parameters))]

    def __call__(self, *arguments: Any) -> Any:
        result = self.raw(*map(_convert, self.raw.argtypes, arguments, self._names))
        # An exception's traceback holds this frame, and must not hold the handles with it.
        del arguments
        if isinstance(result, Status) and result.value:
            raise BY_STATUS.get(result.value, Error)(message(last_error()))
        return result


last_error = Function("last_error", ctypes.c_char_p)


def choose(name: str, choice: Any, choices: Mapping[Any, T]) -> T:
    """What an option's value stands for."""
    if choice not in choices:
        raise ArgumentError(f"{name} is {choice!r}, expected {' or '.join(map(repr, choices))}")
    return choices[choice]


def positive(name: str, value: float | None) -> Any:
    """An option for which C takes zero as the default, where Python has None."""
    if value is not None and not value > 0:
        raise ArgumentError(f"{name} is {value}, and must be positive or None")
    return value or 0


def nonzero(name: str, value: float | None) -> float:
    """The same for an option that may be negative."""
    if value == 0:
        raise ArgumentError(f"{name} must not be zero")
    return value or 0.0
