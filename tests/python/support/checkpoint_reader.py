"""planish/checkpoint.h through ctypes."""

import ctypes as c
import functools
import json
import os
import sys

import numpy as np
from command import BUILD

F32 = 1
ON_WARNING = c.CFUNCTYPE(None, c.c_void_p, c.c_char_p)


class Options(c.Structure):
    _fields_ = [
        ("on_warning", ON_WARNING),
        ("user", c.c_void_p),
        ("no_weights", c.c_bool),
        ("reserved", c.c_uint64 * 6),
    ]


class TensorInfo(c.Structure):
    """The leading fields of pln_tensor_info."""

    _fields_ = [
        ("name", c.c_char_p),
        ("type", c.c_char_p),
        ("rank", c.c_int),
        ("dims", c.c_int64 * 8),
    ]


class Refused(Exception):
    pass


@functools.cache
def library():
    lm = c.CDLL(str(BUILD / f"libplanish-lm.{'dylib' if sys.platform == 'darwin' else 'so'}"))
    lm.pln_last_error.restype = c.c_char_p
    for name in ["format", "config", "metadata_key", "metadata_value"]:
        getattr(lm, f"pln_checkpoint_{name}").restype = c.c_char_p
    lm.pln_checkpoint_tensor.restype = c.POINTER(TensorInfo)
    return lm


def check(status):
    if status != 0:
        raise Refused(library().pln_last_error().decode(errors="replace"))


class Checkpoint:
    def __init__(self, path):
        self.lm, self.handle, self.warnings = library(), c.c_void_p(), []
        options = Options(ON_WARNING(lambda _, message: self.warnings.append(message.decode())))
        check(
            self.lm.pln_checkpoint_open(os.fsencode(path), c.byref(options), c.byref(self.handle))
        )
        self.format = self.call("format").decode()
        self.config = json.loads(self.call("config"))
        self.metadata, self.shapes, self.types = {}, {}, {}
        for index in map(c.c_size_t, range(self.call("metadata_count"))):
            key = self.call("metadata_key", index).decode()
            self.metadata[key] = self.call("metadata_value", index).decode()
        for index in map(c.c_size_t, range(self.call("tensor_count"))):
            info = self.call("tensor", index).contents
            self.shapes[info.name.decode()] = tuple(info.dims[: info.rank])
            self.types[info.name.decode()] = info.type.decode()

    def __del__(self):
        self.call("free")

    def call(self, name, *arguments):
        return getattr(self.lm, f"pln_checkpoint_{name}")(self.handle, *arguments)

    def rows(self, name, first, count):
        values = np.full((count, self.shapes[name][-1]), np.nan, np.float32)
        address = c.c_void_p(values.ctypes.data)
        check(
            self.call("read_rows", name.encode(), c.c_int64(first), c.c_int64(count), F32, address)
        )
        return values

    def __getitem__(self, name):
        shape = self.shapes[name]
        return self.rows(name, 0, int(np.prod(shape[:-1]))).reshape(shape)
