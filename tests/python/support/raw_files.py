"""Safetensors and GGUF written byte by byte, so that any field can be wrong.

Run as a script, it writes the checkpoint fuzzers' seeds: raw_files.py FOLDER
"""

import json
import math
import random
import struct
import sys
from pathlib import Path

ELEMENT_BYTES = {"I32": 4, "I8": 1, "F8_E4M3": 1}
ELEMENT_BYTES |= {"F32": 4, "F16": 2, "BF16": 2, "U8": 1, "U32": 4, "I64": 8}
# GGUF type number: (elements, bytes) of a block
BLOCKS = {0: (1, 4), 1: (1, 2), 30: (1, 2), 2: (32, 18), 3: (32, 20), 6: (32, 22), 7: (32, 24)}
BLOCKS |= {8: (32, 34), 10: (256, 84), 11: (256, 110), 12: (256, 144), 13: (256, 176)}
BLOCKS |= {14: (256, 210), 20: (32, 18), 23: (256, 136), 39: (32, 17)}
BLOCKS |= {16: (256, 66), 17: (256, 74), 18: (256, 98), 19: (256, 50), 21: (256, 110)}
BLOCKS |= {22: (256, 82), 29: (256, 56), 34: (256, 54), 35: (256, 66), 40: (64, 36), 43: (32, 32)}


def safetensors_header(tensors):
    """The header for {name: (dtype, shape)}, and the size of their data."""
    header, offset = {}, 0
    for name, (dtype, shape) in tensors.items():
        end = offset + ELEMENT_BYTES[dtype] * math.prod(shape)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [offset, end]}
        offset = end
    return header, offset


def safetensors_bytes(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def zeros_safetensors(tensors):
    header, size = safetensors_header(tensors)
    return safetensors_bytes(header, bytes(size))


def gguf_text(text):
    return struct.pack("<Q", len(text.encode())) + text.encode()


def gguf_value(value):
    """A type number and a value. Bytes stand for themselves."""
    if isinstance(value, bytes):
        return value
    if isinstance(value, str):
        return struct.pack("<I", 8) + gguf_text(value)
    if isinstance(value, list):
        items = [gguf_value(item) for item in value]
        head = struct.pack("<I", 9) + items[0][:4] + struct.pack("<Q", len(items))
        return head + b"".join(item[4:] for item in items)
    number, code = {bool: (7, "?"), int: (5, "i"), float: (6, "f")}[type(value)]
    return struct.pack("<I" + code, number, value)


def gguf_bytes(keys, tensors=(), data=b"", version=3):
    """`keys` is a dict or a list of pairs; a tensor is (name, shape, type number, offset)."""
    pairs = list(keys.items()) if isinstance(keys, dict) else keys
    head = b"GGUF" + struct.pack("<IQQ", version, len(tensors), len(pairs))
    head += b"".join(gguf_text(key) + gguf_value(value) for key, value in pairs)
    for name, shape, kind, offset in tensors:
        fields = struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape[::-1], kind, offset)
        head += gguf_text(name) + fields
    return head + bytes(-len(head) % 32) + data


def gguf_seeds(rng):
    for kind, (elements, size) in BLOCKS.items():
        family = rng.choice(["llama", "llama", "qwen3", "qwen3moe"])
        settings = {"embedding_length": 8, "attention.head_count": 2, "attention.key_length": 4}
        settings |= {"rope.freq_base": 1e4, "rope.dimension_count": 2, "expert_count": 0}
        settings |= {"rope.scaling.type": "yarn", "rope.scaling.factor": 2.5}
        keys = {"general.architecture": family, "general.alignment": 32, "split.count": 1}
        keys |= {f"{family}.{key}": value for key, value in settings.items()}
        keys |= {"tokenizer.ggml.tokens": ["a", "bc"], "tokenizer.ggml.scores": [0.5, 1.0]}
        keys |= {"tokenizer.ggml.eos_token_id": 1, "general.sampling.temp": 0.7, "flag": True}
        tensors = [("token_embd.weight", [2, 4], 0, 0), ("blk.0.attn_q.bias", [8], 0, 32)]
        tensors.append(("blk.0.attn_q.weight", [4, elements], kind, 64))
        yield gguf_bytes(keys, tensors, rng.randbytes(64 + 4 * size))
    for matrices in (1, 2):
        tensors = [("w.scale", [matrices], 0, 0), ("w.input_scale", [matrices], 0, 32)]
        tensors.append(("w.weight", [matrices, 2, 64], 40, 64))
        yield gguf_bytes({"general.architecture": "x"}, tensors, rng.randbytes(64 + 72 * matrices))
    yield from gguf_tokenizer_seeds()
    yield from gguf_view_seeds(rng)
    keys = {"general.architecture": "clip", "clip.projector_type": "qwen3vl_merger"}
    keys |= {"clip.vision.is_deepstack_layers": [False, True], "clip.n_deepstack_layers": 1}
    keys |= {"clip.vision.image_mean": [0.5, 0.25], "tokenizer.ggml.tokens": ["<|image_pad|>"]}
    names = ["v.blk.0.ln1.bias", "v.deepstack.1.fc1.weight", "v.position_embd.weight", "mm.0.bias"]
    yield gguf_bytes(keys, [(name, [8], 0, 32 * i) for i, name in enumerate(names)], bytes(128))


def gguf_view_seeds(rng):
    """Tensors that are joined in the file, or have a constant folded in."""
    settings = {"block_count": 3, "nextn_predict_layers": 1, "full_attention_interval": 2}
    settings |= {"embedding_length": 4, "attention.head_count": 2, "attention.head_count_kv": 1}
    settings |= {"feed_forward_length": [2, 0, 2], "rope.scaling.attn_factor": 1.5}
    settings |= {"ssm.state_size": 2, "ssm.group_count": 1, "ssm.time_step_rank": 2}
    settings |= {"ssm.inner_size": 4, "rope.dimension_sections": [1, 0, 0, 0]}
    settings |= {"attention.sliding_window": 4, "attention.sliding_window_pattern": [True] * 3}
    shapes = {"0.attn_qkv_gate.weight": [8, 1], "1.attn_qkv.weight": [8, 1], "0.ssm_a": [2]}
    shapes |= {"0.ssm_beta_alpha.weight": [4, 2], "0.ffn_gate_up_exps.weight": [2, 2, 2]}
    shapes |= {"0.ssm_conv1d.weight": [2, 4], "0.attn_norm.weight": [4], "2.ffn_norm.weight": [4]}
    tensors = [(f"blk.{name}", shape, 0, 32 * i) for i, (name, shape) in enumerate(shapes.items())]
    for family in ("llama", "gemma3", "qwen3vlmoe", "qwen35", "qwen35moe", "lfm2", "mistral3"):
        keys = {f"{family}.{key}": value for key, value in settings.items()}
        fitting = tensors if family.startswith("qwen35") else tensors[1:]
        yield gguf_bytes(keys | {"general.architecture": family}, fitting, rng.randbytes(256))

    settings |= {
        "attention.key_length": 4,
        "attention.key_length_swa": 2,
        "rope.dimension_count": 2,
    }
    settings |= {"attention.value_length": 2, "attention.shared_kv_layers": 1, "expert_count": 2}
    latent = [("blk.0.attn_kv_b.weight", [2, 8], 0, 256), ("blk.1.attn_k.weight", [2, 2], 0, 320)]
    settings |= {"expert_gating_func": 2}
    for family in ("gemma4", "gpt-oss", "deepseek2", "lfm2moe", "nemotron_h_moe", "phi3"):
        keys = {f"{family}.{key}": value for key, value in settings.items()}
        yield gguf_bytes(
            keys | {"general.architecture": family}, tensors[1:] + latent, rng.randbytes(352)
        )


def gguf_tokenizer_seeds():
    tokens = ["[UNK]", "[CLS]", "[SEP]", "<u>", "pad", "<0x0A>", "a", "b", "ab", "Ġ", "▁", "▁ab"]
    fields = {"tokens": tokens, "token_type": [2, 3, 3, 4, 5, 6] + [1] * 6, "merges": ["a b"]}
    fields |= {"scores": [-0.5 * number for number in range(len(tokens))], "add_eos_token": True}
    fields |= {"unknown_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    kinds = [{"model": "gpt2", "pre": name} for name in ("smollm", "qwen2", "llama-bpe", "gpt-4o")]
    for kind in [*kinds, {"model": "llama", "add_space_prefix": True}, {"model": "bert"}]:
        keys = {f"tokenizer.ggml.{key}": value for key, value in (fields | kind).items()}
        yield gguf_bytes(keys | {"general.architecture": "x", "text": "ab <u>Aé's 12\n[SEP] abb"})


def safetensors_view_seeds(rng):
    """Experts in each arrangement, and Qwen3.5 as MLX keeps it."""
    for shapes in [
        {f"a.mlp.experts.{expert}.up_proj.weight": [2, 3] for expert in range(2)},
        {"a.mlp.experts.gate_up_proj": [2, 4, 3], "a.mlp.experts.down_proj": [2, 3, 2]},
        {"a.mlp.experts.gate_up_proj": [2, 3, 4], "a.mlp.experts.down_proj": [2, 2, 3]},
        {"language_model.a.conv1d.weight": [2, 4, 1], "model.language_model.norm.weight": [2]},
    ]:
        header, size = safetensors_header({name: ("F16", s) for name, s in shapes.items()})
        yield f'{{"model_type": "qwen3_5"}}\0\0{json.dumps(header)}\0'.encode() + rng.randbytes(
            size
        )


def safetensors_family_seeds(rng):
    """Stacks of experts, plain, in MXFP4 and in FP8, and a latent up-projection to take apart."""
    plain = dict(gate_up_proj=("F16", [2, 3, 4]), down_proj=("F16", [2, 2, 3]))
    blocks = {
        "gate_up_proj_blocks": ("U8", [1, 64, 1, 16]),
        "gate_up_proj_scales": ("U8", [1, 64, 1]),
    }
    blocks |= {"down_proj_blocks": ("U8", [1, 2, 1, 16]), "down_proj_scales": ("U8", [1, 2, 1])}
    biases = dict(gate_up_proj_bias=("F16", [2, 4]), down_proj_bias=("F16", [2, 3]))
    transposed_fp8 = dict(gate_up_proj=("F8_E4M3", [2, 48, 32]), down_proj=("F8_E4M3", [2, 16, 48]))
    transposed_fp8 |= {f"{name}_scale_inv": ("F32", [2, 1, 1]) for name in transposed_fp8}
    latent = dict(model_type="deepseek_v3", num_attention_heads=2, qk_nope_head_dim=2)
    for config, module, tensors in [
        (dict(model_type="gpt_oss"), "mlp.experts", plain | biases),
        (dict(model_type="gpt_oss"), "mlp.experts", blocks | biases),
        ({}, "mlp.experts", transposed_fp8),
        (latent, "kv_b_proj", dict(weight=("F16", [6, 4]))),
    ]:
        header, size = safetensors_header({f"a.{module}.{k}": v for k, v in tensors.items()})
        yield f"{json.dumps(config)}\0\0{json.dumps(header)}\0".encode() + rng.randbytes(size)


def pytorch_quantised_seeds(rng):
    def grouped(bits, group):
        scheme = {"weights": {"num_bits": bits, "group_size": group}}
        return {"quant_method": "compressed-tensors", "config_groups": {"g": scheme}}

    by_column = {"qzeros": ("I32", [2, 1]), "scales": ("F16", [2, 8])}
    packed = {"weight_packed": ("I32", [3, 4]), "weight_scale": ("BF16", [3, 2])}
    fp8 = {"weight": ("F8_E4M3", [3, 48]), "weight_scale_inv": ("F32", [2, 2])}
    fp4 = {"weight": ("U8", [2, 16]), "weight_scale": ("F8_E4M3", [2, 2])}
    for settings, parts in [
        ({"quant_method": "awq"}, by_column | {"qweight": ("I32", [32, 1])}),
        ({"quant_method": "gptq", "sym": False}, by_column | {"qweight": ("I32", [4, 8])}),
        (
            {"quant_method": "gptq"},
            by_column | {"qweight": ("I32", [4, 8]), "g_idx": ("I32", [32])},
        ),
        ({"quant_method": "fp8", "weight_block_size": [2, 32]}, fp8),
        ({"quant_method": "fp8"}, {"weight": ("F8_E4M3", [2, 1, 16]), "weight_scale": ("U8", [2])}),
        (grouped(4, 16), packed),
        (grouped(4, 16), packed | {"weight_zero_point": ("I32", [1, 2])}),
        (grouped(8, None), {"weight": ("I8", [2, 32]), "weight_scale": ("F16", [2, 1])}),
        ({"quant_method": "modelopt"}, fp4 | {"weight_scale_2": ("F32", [])}),
    ]:
        for layers in (["a"], [f"a.mlp.experts.{expert}.up_proj" for expert in range(2)]):
            tensors = {f"{layer}.{part}": kind for layer in layers for part, kind in parts.items()}
            header, size = safetensors_header(tensors)
            texts = [json.dumps({"quantization_config": settings}), "", json.dumps(header), ""]
            yield "\0".join(texts).encode() + rng.randbytes(size)


def act_order_seeds(rng):
    """Random bytes would never be a sound g_idx. The last group of one is short."""
    scheme = {"g": {"weights": {"num_bits": 4, "group_size": 16}}}
    gptq = {"qweight": ("I32", [12, 4]), "qzeros": ("I32", [2, 1]), "scales": ("F16", [2, 4])}
    packed = {"weight_packed": ("I32", [3, 6]), "weight_scale": ("BF16", [3, 3])}
    for settings, parts, order, group in [
        (dict(quant_method="gptq", desc_act=True, group_size=32), gptq, "g_idx", 32),
        (dict(quant_method="compressed-tensors", config_groups=scheme), packed, "weight_g_idx", 16),
    ]:
        tensors = {f"a.{k}": v for k, v in ({order: ("I32", [48])} | parts).items()}
        header, size = safetensors_header(tensors)
        groups = struct.pack("<48i", *(place // group for place in rng.sample(range(48), 48)))
        texts = [json.dumps({"quantization_config": settings}), "", json.dumps(header), ""]
        yield "\0".join(texts).encode() + groups + rng.randbytes(size - len(groups))


def safetensors_seeds(rng):
    modes = [("affine", bits, 32) for bits in (2, 3, 4, 5, 6, 8)]
    modes += [("mxfp4", 4, 32), ("nvfp4", 4, 16), ("mxfp8", 8, 32)]
    for number, (mode, bits, group) in enumerate(modes):
        tensors = {"a.weight": ("U32", [2, bits]), "b": ("BF16", [3]), "c": ("I64", [])}
        for part in ["scales", "biases"] if mode == "affine" else ["scales"]:
            tensors[f"a.{part}"] = ("F16" if mode == "affine" else "U8", [2, 32 // group])
        header, size = safetensors_header(tensors)
        header["__metadata__"] = {"format": "mlx"}
        settings = {"mode": mode, "bits": bits, "group_size": group}
        config = {"quantization": {"a": settings} if number % 2 else settings, "x": math.inf}
        index = {"weight_map": {"b": f"model-00001-of-0000{number % 2 + 1}.safetensors"}}
        texts = [json.dumps(config), json.dumps(index) if number % 3 else "", json.dumps(header)]
        yield "\0".join([*texts, ""]).encode() + rng.randbytes(size)
    yield from safetensors_view_seeds(rng)
    yield from safetensors_family_seeds(rng)
    yield from pytorch_quantised_seeds(rng)
    yield from act_order_seeds(rng)
    config = b'{"quantization_config": {"quant_method": "awq"}}'
    yield config + bytes(3) + zeros_safetensors({"a.qweight": ("F32", [1])})


if __name__ == "__main__":
    for name, seeds in [("gguf", gguf_seeds), ("safetensors", safetensors_seeds)]:
        folder = Path(sys.argv[1]) / name
        folder.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds(random.Random(0))):
            (folder / f"seed-{number}").write_bytes(seed)
