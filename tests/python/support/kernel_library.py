"""libplanish's graphs through ctypes, taking and giving PyTorch tensors."""

import ctypes as c
import os
import sys
from pathlib import Path

import torch

BUILD = Path(os.environ.get("PLANISH_BUILD", Path(__file__).parents[3] / "build"))
DTYPES = {torch.float32: 1, torch.float16: 2, torch.bfloat16: 3, torch.int32: 4}


class Shape(c.Structure):
    _fields_ = [("rank", c.c_int), ("dims", c.c_int64 * 8)]


class Value(c.Structure):
    _fields_ = [("graph", c.c_uint32), ("index", c.c_uint32)]


class Rows(c.Structure):
    _fields_ = [
        ("sequences", Value),
        ("positions", Value),
        ("page_tables", Value),
        ("reserved", c.c_uint64 * 3),
    ]


class SlotRows(c.Structure):
    _fields_ = [("slot_ids", Value), ("positions", Value), ("reserved", c.c_uint64 * 2)]


def options_type(reserved, **fields):
    members = [*fields.items(), ("reserved", c.c_uint64 * reserved)]
    return type("Options", (c.Structure,), {"_fields_": members})


NormOptions = options_type(3, one_plus_weight=c.c_bool)
ResizeOptions = options_type(3, align_corners=c.c_bool)
RopeOptions = options_type(4, interleaved=c.c_bool, amplitude=c.c_float, axes=Value)
AttentionOptions = options_type(
    4, scale=c.c_float, soft_cap=c.c_float, window=c.c_int, full=c.c_bool, segments=Value
)
RouteOptions = options_type(3, renormalize=c.c_bool)
DeltaOptions = options_type(3, tiled_heads=c.c_bool)
CacheLayout = options_type(
    5, **dict.fromkeys(["layers", "heads", "head_size", "dtype", "bits"], c.c_int)
)
RecurrentLayout = options_type(
    5, **dict.fromkeys(["layers", "channels", "taps", "heads", "key_size", "value_size"], c.c_int)
)
ROW_SOURCE = c.CFUNCTYPE(c.c_int, c.c_void_p, c.c_int64, c.c_int64, c.POINTER(c.c_void_p))
NONE = Value()


def shape_of(sizes):
    return Shape(len(sizes), (c.c_int64 * 8)(*sizes))


class Graph:
    """A graph on the reference device. `g.add(a, b)` calls pln_add."""

    def __init__(self):
        suffix = "dylib" if sys.platform == "darwin" else "so"
        self.library = c.CDLL(str(BUILD / f"libplanish.{suffix}"))
        self.library.pln_last_error.restype = c.c_char_p
        self.library.pln_graph_new.restype = c.c_void_p
        self.library.pln_tensor_shape.restype = Shape
        self.device = c.c_void_p()
        self.check(self.library.pln_device_open(b"reference", None, c.byref(self.device)))
        self.handle = c.c_void_p(self.library.pln_graph_new(self.device))
        self.caches = []

    def close(self):
        for cache in self.caches:
            self.library.pln_cache_free(cache)
        self.library.pln_graph_free(self.handle)
        self.library.pln_device_free(self.device)

    def check(self, status):
        assert status == 0, self.library.pln_last_error().decode()

    def argument(self, given):
        if isinstance(given, torch.Tensor):
            dense = given.contiguous()
            dtype = c.c_int(DTYPES[dense.dtype])
            return self.constant(dtype, tuple(dense.shape), c.c_void_p(dense.data_ptr()))
        if isinstance(given, tuple):
            return shape_of(given)
        if isinstance(given, float):
            return c.c_float(given)
        if isinstance(given, int):  # a register holds an int and an int64_t alike
            return c.c_int64(given)
        return c.byref(given) if type(given).__name__ == "Options" else given

    def __getattr__(self, name):
        function = getattr(self.library, f"pln_{name}")
        function.restype = Value
        return lambda *arguments: function(self.handle, *map(self.argument, arguments))

    def packed(self, weight):
        """A dense weight in the device's layout."""
        rows = weight.flatten(0, -2).contiguous()

        @ROW_SOURCE
        def source(user, first, count, arrays):
            wanted = rows[first : first + count]
            c.memmove(arrays[0], wanted.data_ptr(), wanted.nbytes)
            return 0

        encoding = (c.c_int * 32)(DTYPES[weight.dtype])  # `dense`, and zeros for the other fields
        tensor, shape = c.c_void_p(), shape_of(weight.shape)
        self.check(
            self.library.pln_weight_new(self.device, encoding, shape, source, None, c.byref(tensor))
        )
        value = self.input(tensor)
        self.library.pln_tensor_free(tensor)
        return value

    def new_cache(self, pages, **layout):
        return self.open_cache(self.library.pln_cache_new, CacheLayout(**layout), pages)

    def new_recurrent_cache(self, slots, **layout):
        new = self.library.pln_cache_new_recurrent
        return self.open_cache(new, RecurrentLayout(**layout), slots)

    def open_cache(self, new, layout, pages):
        cache = c.c_void_p()
        self.check(new(self.device, c.byref(layout), c.byref(cache)))
        self.caches.append(cache)
        self.check(self.library.pln_cache_reserve(cache, c.c_int64(pages)))
        return cache

    def evaluate(self, value):
        tensor = c.c_void_p()
        self.check(self.library.pln_eval(self.handle, value, None, c.byref(tensor)))
        shape = self.library.pln_tensor_shape(tensor)
        dtype = list(DTYPES)[self.library.pln_tensor_dtype(tensor) - 1]
        result = torch.empty(shape.dims[: shape.rank], dtype=dtype)
        data, size = c.c_void_p(result.data_ptr()), c.c_size_t(result.nbytes)
        self.check(self.library.pln_tensor_read(tensor, data, size))
        self.library.pln_tensor_free(tensor)
        return result
