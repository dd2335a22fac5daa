"""libplanish's graphs, taking and giving PyTorch tensors."""

import ctypes

import torch
from c_api import c, made, structs

DTYPES = {torch.float32: c.F32, torch.float16: c.F16, torch.bfloat16: c.BF16, torch.int32: c.I32}
NONE = structs.pln_value()


def shape_of(sizes):
    return structs.pln_shape(len(sizes), tuple(sizes))


class Graph:
    """A graph on the reference device. `g.add(a, b)` calls pln_add."""

    def __init__(self):
        self.device = made("device", "open", "reference", None)
        self.handle = c.graph_new(self.device)

    def close(self):
        c.graph_free(self.handle)

    def argument(self, given):
        if isinstance(given, torch.Tensor):
            dense = given.contiguous()
            return self.constant(DTYPES[dense.dtype], tuple(dense.shape), dense.data_ptr())
        return shape_of(given) if isinstance(given, tuple) else given

    def __getattr__(self, name):
        return lambda *arguments: getattr(c, name)(self.handle, *map(self.argument, arguments))

    def packed(self, weight):
        """A dense weight in the device's layout."""
        rows = weight.flatten(0, -2).contiguous()

        @structs.pln_row_source
        def source(user, first, count, arrays):
            wanted = rows[first : first + count]
            ctypes.memmove(arrays.contents.codes, wanted.data_ptr(), wanted.nbytes)
            return c.OK

        encoding, tensor = structs.pln_encoding(dense=DTYPES[weight.dtype]), ctypes.c_void_p()
        c.weight_new(self.device, encoding, shape_of(weight.shape), source, None, tensor)
        value = self.input(tensor)
        c.tensor_free(tensor)
        return value

    def new_cache(self, pages, **layout):
        return self.open_cache("new", structs.pln_cache_layout(**layout), pages)

    def new_recurrent_cache(self, slots, **layout):
        return self.open_cache("new_recurrent", structs.pln_recurrent_layout(**layout), slots)

    def open_cache(self, verb, layout, pages):
        cache = made("cache", verb, self.device, layout)
        c.cache_reserve(cache, pages)
        return cache

    def evaluate(self, value):
        tensor = ctypes.c_void_p()
        c.eval(self.handle, value, None, tensor)
        shape = c.tensor_shape(tensor)
        dtype = next(dtype for dtype, code in DTYPES.items() if code == c.tensor_dtype(tensor))
        result = torch.empty(shape.dims[: shape.rank], dtype=dtype)
        c.tensor_read(tensor, result.data_ptr(), result.nbytes)
        c.tensor_free(tensor)
        return result
