"""planish/tokenizer.h through ctypes, and checkpoints that hold little but a tokenizer."""

import ctypes as c
import functools
import json
import os
import struct
import sys
from pathlib import Path

BUILD = Path(os.environ.get("PLANISH_BUILD", Path(__file__).parents[3] / "build"))


class PlanishError(Exception):
    pass


class Options(c.Structure):
    """The layout of both pln_encode_options and pln_decode_options."""

    _fields_ = [("first", c.c_bool), ("second", c.c_bool), ("reserved", c.c_uint64 * 4)]


@functools.cache
def library():
    suffix = "dylib" if sys.platform == "darwin" else "so"
    lib = c.CDLL(str(BUILD / f"libplanish-lm.{suffix}"))
    lib.pln_last_error.restype = c.c_char_p
    return lib


def check(status):
    if status != 0:
        raise PlanishError(library().pln_last_error().decode(errors="replace"))


def id_array(ids):
    return (c.c_int32 * len(ids))(*ids)


class Tokenizer:
    def __init__(self, path):
        self.lib, self.handle, checkpoint = library(), c.c_void_p(), c.c_void_p()
        check(self.lib.pln_checkpoint_open(os.fsencode(path), None, c.byref(checkpoint)))
        status = self.lib.pln_tokenizer_load(checkpoint, c.byref(self.handle))
        self.lib.pln_checkpoint_free(checkpoint)
        check(status)
        self.size = self.lib.pln_tokenizer_size(self.handle)

    def __del__(self):
        self.lib.pln_tokenizer_free(self.handle)

    def find(self, token):
        return self.lib.pln_tokenizer_find(self.handle, token.encode())

    def encode(self, text, bare=False, control_as_text=False):
        data, ids, count = text.encode(), c.POINTER(c.c_int32)(), c.c_size_t()
        arguments = data, c.c_size_t(len(data)), c.byref(Options(bare, control_as_text))
        check(self.lib.pln_tokenizer_encode(self.handle, *arguments, c.byref(ids), c.byref(count)))
        result = ids[: count.value] if ids else []
        self.lib.pln_free(ids)
        return result

    def decode(self, ids, skip_control=False):
        text, length = c.c_void_p(), c.c_size_t()
        arguments = id_array(ids), c.c_size_t(len(ids)), c.byref(Options(skip_control))
        check(
            self.lib.pln_tokenizer_decode(self.handle, *arguments, c.byref(text), c.byref(length))
        )
        result = c.string_at(text, length.value).decode()
        self.lib.pln_free(text)
        return result

    def stream(self, ids):
        """The streaming decoder's pieces. Each must be valid UTF-8 by itself."""
        decoder, text, length, pieces = c.c_void_p(), c.c_void_p(), c.c_size_t(), []
        check(self.lib.pln_decoder_new(self.handle, None, c.byref(decoder)))
        for token in ids:
            check(self.lib.pln_decoder_push(decoder, token, c.byref(text), c.byref(length)))
            pieces.append(c.string_at(text, length.value).decode())
        check(self.lib.pln_decoder_finish(decoder, c.byref(text), c.byref(length)))
        pieces.append(c.string_at(text, length.value).decode())
        self.lib.pln_decoder_free(decoder)
        return pieces


def safetensors_bytes(name="weight", data=bytes(4)):
    tensor = {"dtype": "F32", "shape": [len(data) // 4], "data_offsets": [0, len(data)]}
    header = json.dumps({name: tensor}).encode()
    return struct.pack("<Q", len(header)) + header + data


def write_checkpoint(folder, tokenizer_json):
    (folder / "config.json").write_text("{}")
    (folder / "model.safetensors").write_bytes(safetensors_bytes())
    (folder / "tokenizer.json").write_bytes(tokenizer_json.encode())
    return folder


def write_gguf(path, **keys):
    """Writes each keyword as tokenizer.ggml.KEYWORD."""
    import gguf
    import numpy as np

    writer = gguf.GGUFWriter(path, "test")
    adders = {list: writer.add_array, str: writer.add_string, bool: writer.add_bool}
    for key, value in keys.items():
        adders.get(type(value), writer.add_uint32)(f"tokenizer.ggml.{key}", value)
    writer.add_tensor("weight", np.zeros(8, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
