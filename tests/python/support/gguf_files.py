"""GGUF files written by the gguf package."""

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

# Where each block keeps its f16 scales, and the size that gives weights a spread near 0.05.
HALVES = {
    Type.Q4_0: {0: 1e-2},
    Type.Q4_1: {0: 1e-2, 2: -7.5e-2},
    Type.Q5_0: {0: 5e-3},
    Type.Q5_1: {0: 5e-3, 2: -7.5e-2},
    Type.Q8_0: {0: 6e-4},
    Type.Q2_K: {80: 3e-3, 82: 4.5e-3},
    Type.Q3_K: {108: 1e-3},
    Type.Q4_K: {0: 2e-4, 2: 1.5e-3},
    Type.Q5_K: {0: 1e-4, 2: 1.5e-3},
    Type.Q6_K: {208: 4e-5},
    Type.IQ4_NL: {0: 7e-4},
    Type.IQ4_XS: {0: 4e-5},
    Type.MXFP4: {},
    Type.IQ1_S: {0: 7e-3},
    Type.IQ1_M: {},
    Type.IQ2_XXS: {0: 1e-3},
    Type.IQ2_XS: {0: 1e-3},
    Type.IQ2_S: {0: 1e-3},
    Type.IQ3_XXS: {0: 3e-4},
    Type.IQ3_S: {0: 3e-4},
    Type.TQ1_0: {52: 6e-2},
    Type.TQ2_0: {64: 4e-2},
}
TYPES = [Type.F32, Type.F16, Type.BF16, *HALVES]


def random_blocks(rng, kind, shape):
    """A tensor's bytes. The gguf package decodes the K types but cannot write them."""
    if kind == Type.NVFP4:
        return rng.integers(0, 255, (*shape[:-1], shape[-1] // 64 * 36), np.uint8)
    if kind not in HALVES:
        return gguf.quantize(rng.standard_normal(shape, np.float32) * 0.05, kind)
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    count = int(np.prod(shape)) // elements
    blocks = rng.integers(0, 256, (count, size), np.uint8)
    factor = rng.uniform(0.5, 1.5, (count, 1)) * rng.choice([-1, 1], (count, 1))
    for offset, scale in HALVES[kind].items():
        blocks[:, offset : offset + 2] = (factor * scale).astype(np.float16).view(np.uint8)
    if kind == Type.MXFP4:
        blocks[:, 0] = rng.integers(119, 123, count)
    if kind == Type.IQ1_M:  # the top nibbles of these bytes are the scale's upper half
        blocks[:, [53, 55]] = blocks[:, [53, 55]] & 15 | np.uint8([0xF0, 0x10])
    return blocks.reshape(*shape[:-1], -1)


def decode(blocks, kind):
    return gguf.dequantize(blocks, kind).astype(np.float32)


def interleave(rows, heads):
    """The order that llama.cpp's converter gives the rows of Llama's Q and K."""
    return rows.reshape(heads, 2, -1, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)


def write_gguf(path, architecture, tensors, describe=lambda writer: None, **options):
    """`tensors` is {name: (blocks, type)}, and `describe` adds keys to the writer."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    describe(writer)
    for name, (blocks, kind) in tensors.items():
        writer.add_tensor(name, blocks, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
