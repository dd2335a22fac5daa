"""planish/tokenizer.h, and checkpoints that hold little but a tokenizer."""

import ctypes
import json
import os
import struct

from c_api import c, ids, ids_from, made, structs, text_from


class Tokenizer:
    def __init__(self, path):
        self.handle = made("tokenizer", "load", made("checkpoint", "open", os.fsencode(path), None))
        self.size = c.tokenizer_size(self.handle)

    def find(self, token):
        return c.tokenizer_find(self.handle, token.encode())

    def encode(self, text, bare=False, control_as_text=False):
        data = text.encode()
        options = structs.pln_encode_options(bare=bare, control_as_text=control_as_text)
        return ids_from(c.tokenizer_encode, self.handle, data, len(data), options)

    def decode(self, tokens, skip_control=False):
        options = structs.pln_decode_options(skip_control=skip_control)
        return text_from(c.tokenizer_decode, self.handle, *ids(tokens), options)

    def stream(self, tokens):
        """The streaming decoder's pieces. Each must be valid UTF-8 by itself."""
        decoder = made("decoder", "new", self.handle, None)

        def piece(function, *arguments):
            text, length = ctypes.c_void_p(), ctypes.c_size_t()
            function(decoder, *arguments, text, length)
            return ctypes.string_at(text, length.value).decode()

        return [*(piece(c.decoder_push, token) for token in tokens), piece(c.decoder_finish)]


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
    adders[bytes] = writer.add_array
    for key, value in keys.items():
        adders.get(type(value), writer.add_uint32)(f"tokenizer.ggml.{key}", value)
    writer.add_tensor("weight", np.zeros(8, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
