"""All that planish/checkpoint.h shows of a checkpoint."""

import json
import os

import numpy as np
from c_api import c, made, structs


class Checkpoint:
    def __init__(self, path):
        warnings = self.warnings = []
        on_warning = structs.pln_warning_callback(lambda _, text: warnings.append(text.decode()))
        options = structs.pln_checkpoint_options(on_warning=on_warning)
        self.handle = made("checkpoint", "open", os.fsencode(path), options)
        self.format = self.call("format").decode()
        self.config = json.loads(self.call("config"))
        self.metadata, self.shapes, self.types = {}, {}, {}
        for index in range(self.call("metadata_count")):
            key = self.call("metadata_key", index).decode()
            self.metadata[key] = self.call("metadata_value", index).decode()
        for index in range(self.call("tensor_count")):
            info = self.call("tensor", index).contents
            self.shapes[info.name.decode()] = tuple(info.shape.dims[: info.shape.rank])
            self.types[info.name.decode()] = info.type.decode()

    def call(self, name, *arguments):
        return getattr(c, f"checkpoint_{name}")(self.handle, *arguments)

    def rows(self, name, first, count):
        values = np.full((count, self.shapes[name][-1]), np.nan, np.float32)
        self.call("read_rows", name, first, count, c.F32, values)
        return values

    def __getitem__(self, name):
        shape = self.shapes[name]
        return self.rows(name, 0, int(np.prod(shape[:-1]))).reshape(shape)
