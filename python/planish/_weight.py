"""Weights in a device's own layout."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from . import _arrays, _c, _structs
from ._arrays import DTYPES, DTypeLike
from ._device import Device, DeviceLike, shared_device
from ._errors import ArgumentError
from ._ffi import choose, nonzero, positive
from ._handle import Handle
from ._job import Job, interruptibly
from ._tensor import Tensor

_Code = Literal[
    "integer", "e4m3", "iq1", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s", "ternary"
]
_CODES: dict[str, int] = {name: getattr(_c, f"CODE_{name.upper()}") for name in get_args(_Code)}
_FLOAT_SCALES = {"float32": _c.SCALE_F32, "float16": _c.SCALE_F16, "bfloat16": _c.SCALE_BF16}
# By scale_type, and the argument that holds the scales' factors.
_BYTE_SCALES = {
    ("e8m0", ()): _c.SCALE_E8M0,
    ("e4m3", ()): _c.SCALE_E4M3,
    ("e4m3", ("row_scales",)): _c.SCALE_E4M3_BY_ROW,
    ("odd", ("block_scales",)): _c.SCALE_ODD,
    (None, ("block_scales",)): _c.SCALE_TWO_LEVEL,
}


def _pack(
    device: Device,
    encoding: _structs.pln_encoding,
    shape: tuple[int, ...],
    arrays: dict[str, NDArray[Any]],
) -> Tensor:
    """`arrays` are contiguous, and named as the fields of pln_weight_rows."""

    def work(job: Job[Tensor]) -> Tensor:
        def fill(user: object, first: int, count: int, rows: Any) -> int:
            if job.cancelled:
                return _c.ERROR_CANCELLED
            for field, array in arrays.items():
                row_bytes = array.nbytes // math.prod(shape[:-1])
                start = array.ctypes.data + first * row_bytes
                ctypes.memmove(getattr(rows.contents, field), start, count * row_bytes)
            return 0

        handle = Handle(_c.tensor_free, device._use())
        source = _structs.pln_row_source(fill)
        sizes = _arrays.c_shape(shape)
        _c.weight_new(device._use(), encoding, sizes, source, None, ctypes.byref(handle))
        return Tensor._around(handle, device)

    return interruptibly(work)


def _check_rank(name: str, array: NDArray[Any]) -> None:
    if array.ndim not in (2, 3):
        raise ArgumentError(f"{name} has shape {array.shape}, expected a matrix or a stack of them")


def pack_weight(matrix: Any, /, *, dtype: DTypeLike = None, device: DeviceLike = "cpu") -> Tensor:
    """Copies a float matrix [rows, columns], or a stack of them, into the device's own layout.

    `Graph.linear` and `Graph.embed` are faster on the result, and `Graph.expert_linear` needs it.
    """
    array, name = _arrays.elements(matrix, dtype)
    _check_rank("the weight", array)
    encoding = _structs.pln_encoding(dense=DTYPES[name])
    return _pack(shared_device(device), encoding, array.shape, {"codes": array})


def _bytes_of(name: str, data: Any, itemsize: int | None = None) -> NDArray[Any]:
    array = np.ascontiguousarray(_arrays.on_host(data)[0])
    if array.dtype.kind not in "iu" or itemsize not in (None, array.itemsize):
        wanted = "8-bit integers" if itemsize else "integers"
        raise ArgumentError(f"{name} is {array.dtype}, expected {wanted}")
    return array


def _byte_scale_type(scale_type: str | None, factors: tuple[str, ...]) -> int:
    if (scale_type, factors) not in _BYTE_SCALES:
        raise ArgumentError(
            'scale_type must be "e8m0"; "e4m3", with or without row_scales; '
            'or with block_scales, "odd" or None'
        )
    return _BYTE_SCALES[scale_type, factors]


def _check_shapes(arrays: dict[str, NDArray[Any]], bits: int, group_size: int) -> tuple[int, ...]:
    """Returns the weight's shape, which the scales decide."""
    _check_rank("scales", arrays["scales"])
    *rows, groups = arrays["scales"].shape
    columns, word_bits = groups * group_size, 8 * arrays["codes"].itemsize
    blocks = columns // _c.BLOCK_COLUMNS
    ends = {"codes": [math.ceil(columns * bits / word_bits)], "row_scales": []}
    ends |= {"block_scales": [blocks], "block_biases": [blocks]}
    for name, array in arrays.items():
        expected = (*rows, *ends.get(name, [groups]))
        if array.shape != expected:
            raise ArgumentError(f"{name} has shape {array.shape}, expected {expected}")
    if columns * bits % word_bits:
        raise ArgumentError("a row of codes must fill its integers exactly: pass them as uint8")
    return (*rows, columns)


def pack_quantized(
    codes: Any,
    scales: Any,
    biases: Any = None,
    /,
    *,
    bits: int,
    group_size: int,
    zero_point: int = 0,
    zero_points: Any = None,
    code: _Code | Sequence[int] = "integer",
    scale_type: Literal["e8m0", "e4m3", "odd"] | None = None,
    block_scales: Any = None,
    block_biases: Any = None,
    row_scales: Any = None,
    multiplier: float = 1.0,
    device: DeviceLike = "cpu",
) -> Tensor:
    """Packs a quantised matrix, or a stack of them, whose elements are `scale * code + bias`.

    Args:
        codes: Integers [rows, n] whose bytes hold each element in `bits` bits, from the lowest bit
            up. MLX's `quantize` gives this form.
        scales: [rows, columns / group_size], as floats.
        biases: The same, or None.
        bits: 2, 3, 4, 5, 6 or 8.
        group_size: 16, 32, 64 or 128 columns.
        zero_point: What an integer code has subtracted from it.
        zero_points: Bytes in the shape of `scales`: the same for each group, as AWQ and GPTQ have
            it. They take the place of `zero_point` and `biases`.
        code: How the bits are read: as an integer, as an 8-bit float, or as an index into this
            table of 16 values from -128 to 127. The other names are codebooks, for which `bits` is
            4: eight columns make a 32-bit word of two 12-bit indices and eight signs.
        scale_type: Makes `scales` bytes that hold this kind of 8-bit float, or with "odd" and
            `block_scales` an n below 16 that means 2n + 1.
        block_scales: float16 [rows, columns / 256]. Each scale is then an int8 times its block's.
        block_biases: Likewise for the biases.
        row_scales: [rows], as floats. Each "e4m3" scale is then multiplied by its row's.
        multiplier: A factor on every scale.
    """
    encoding = _structs.pln_encoding(
        bits=positive("bits", bits),
        group=positive("group_size", group_size),
        zero_point=zero_point,
        has_bias=biases is not None,
        has_zero_points=zero_points is not None,
        multiplier=nonzero("multiplier", multiplier),
    )
    if isinstance(code, str):
        encoding.code = choose("code", code, _CODES)
    elif len(code) == 16 and all(-128 <= entry < 128 for entry in code):
        encoding.code, encoding.table = _c.CODE_TABLE, tuple(map(int, code))
    else:
        raise ArgumentError("a table of codes must hold 16 values from -128 to 127")

    groups = {"scales": scales} | ({} if biases is None else {"biases": biases})
    given = {"block_scales": block_scales, "block_biases": block_biases, "row_scales": row_scales}
    factors = {name: data for name, data in given.items() if data is not None}
    if ("block_biases" in factors) != ("block_scales" in factors and "biases" in groups):
        raise ArgumentError("give block_biases with biases and block_scales, and only then")
    if factors or scale_type:
        of_scales = tuple(name for name in factors if name != "block_biases")
        encoding.scale_type = _byte_scale_type(scale_type, of_scales)
        arrays = {name: _bytes_of(name, data, itemsize=1) for name, data in groups.items()}
    else:
        dtype = _arrays.elements(scales)[1]
        encoding.scale_type = choose("the dtype of scales", dtype, _FLOAT_SCALES)
        arrays = {name: _arrays.elements(data, dtype)[0] for name, data in groups.items()}
    for name, data in factors.items():
        arrays[name] = _arrays.elements(data, "float32" if name == "row_scales" else "float16")[0]
    if zero_points is not None:
        arrays["zero_points"] = _bytes_of("zero_points", zero_points, itemsize=1)
    arrays["codes"] = _bytes_of("codes", codes)
    return _pack(shared_device(device), encoding, _check_shapes(arrays, bits, group_size), arrays)
