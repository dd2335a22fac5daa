"""Dtypes and shapes, and host data in the forms that C takes."""

import operator
import sys
from collections.abc import Iterable
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from . import _c, _structs
from ._errors import ArgumentError
from ._ffi import choose

DTypeLike = Any  # a name, a NumPy dtype or a torch.dtype
ShapeLike = SupportsIndex | Iterable[SupportsIndex]
Tokens = Iterable[SupportsIndex]

DTYPES = {"float32": _c.F32, "float16": _c.F16, "bfloat16": _c.BF16, "int32": _c.I32}
DTYPE_NAMES = {code: name for name, code in DTYPES.items()} | {_c.PACKED: "packed"}
_SHORT_NAMES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16", "i32": "int32"}


def dtype_name(dtype: DTypeLike) -> str:
    """One of the keys of DTYPES."""
    name = np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    name = _SHORT_NAMES.get(name, name)
    choose("dtype", name, DTYPES)
    return name


def c_dtype(dtype: DTypeLike) -> int:
    return DTYPES[dtype_name(dtype)]


def c_shape(shape: ShapeLike) -> _structs.pln_shape:
    sizes = [operator.index(size) for size in (shape if isinstance(shape, Iterable) else [shape])]
    if len(sizes) > _c.MAX_RANK:
        raise ArgumentError(f"there are {len(sizes)} axes, and at most {_c.MAX_RANK} are allowed")
    if any(abs(size) >= 2**63 for size in sizes):
        raise ArgumentError(f"{tuple(sizes)} is out of range")
    return _structs.pln_shape(rank=len(sizes), dims=tuple(sizes))


def shape_of(shape: _structs.pln_shape) -> tuple[int, ...]:
    return tuple(shape.dims[: shape.rank])


def is_torch(data: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(data, torch.Tensor)


def on_host(data: Any) -> tuple[NDArray[Any], bool]:
    """`data` in NumPy, and whether it was bfloat16, which NumPy lacks and gets as float32."""
    was_bfloat16 = str(getattr(data, "dtype", "")).endswith("bfloat16")
    if is_torch(data):
        data = data.detach().cpu()
        data = data.float() if was_bfloat16 else data
    return np.asarray(data, np.float32 if was_bfloat16 else None), was_bfloat16


def _as_int32(array: NDArray[Any]) -> NDArray[np.int32]:
    if array.size and array.dtype.kind not in "iub":
        raise ArgumentError(f"expected integers, not {array.dtype}")
    narrow = np.asarray(array, np.int32, order="C")
    if array.dtype != np.int32 and not np.array_equal(narrow, array):
        raise ArgumentError("an integer does not fit int32")
    return narrow


def elements(data: Any, dtype: DTypeLike = None) -> tuple[NDArray[Any], str]:
    """`data` as contiguous elements of a dtype, by default the nearest to its own."""
    array, was_bfloat16 = on_host(data)
    if array.dtype.kind not in "fiub":
        raise TypeError(f"expected real numbers, not {array.dtype}")
    if dtype is not None:
        name = dtype_name(dtype)
    elif array.dtype.kind != "f":
        name = "int32"
    else:
        name = "bfloat16" if was_bfloat16 else "float16" if array.itemsize == 2 else "float32"
    if name == "int32":
        return _as_int32(array), name
    if name != "bfloat16":
        return np.asarray(array, name, order="C"), name
    wide, bits = np.asarray(array, np.float32, order="C"), np.empty(array.shape, np.uint16)
    _c.convert(_c.F32, wide, _c.BF16, bits, wide.size)
    return bits, name


def token_array(tokens: Tokens) -> NDArray[np.int32]:
    """A private copy of token ids, which no other thread can change during a call."""
    if isinstance(tokens, str | bytes):
        raise TypeError(f"expected token ids, not {type(tokens).__name__}")
    array = on_host(tokens if hasattr(tokens, "shape") else list(tokens))[0]
    if array.ndim != 1:
        raise ArgumentError(f"token ids must have one axis, not the shape {array.shape}")
    return _as_int32(array).copy()
