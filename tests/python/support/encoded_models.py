"""Small random models in each GGUF and MLX encoding, kept as tiny_models.py keeps its own.

Each folder holds reference.npy: transformers' logits on the weights as gguf or mlx decodes them.

    python tests/python/support/encoded_models.py FOLDER
"""

import hashlib
import itertools
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import tiny_models
from tiny_models import LLAMA3, TIED, TOKENS, YARN, Recipe

WIDE = dict(hidden_size=256, intermediate_size=512)
FAMILIES = {
    "llama": Recipe("llama", WIDE | dict(rope_scaling=LLAMA3, attention_bias=True, mlp_bias=True)),
    "qwen2": Recipe("qwen2", WIDE | dict(rope_scaling=YARN)),
    "qwen3": Recipe(
        "qwen3", WIDE | TIED | dict(head_dim=128, num_hidden_layers=3), old_config=True
    ),
}
GGUF_TYPES = "F32 F16 BF16 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4"
AFFINE = [("affine", bits, group) for group in (32, 64, 128) for bits in (2, 3, 4, 5, 6, 8)]
MLX_SETTINGS = [*AFFINE, ("mxfp4", 4, 32), ("nvfp4", 4, 16), ("mxfp8", 8, 32)]

# name: (family, the encodings that its matrices take in turn)
GGUF_MODELS = {
    f"gguf-{kind}": (family, [kind])
    for kind, family in zip(GGUF_TYPES.split(), itertools.cycle(FAMILIES))
}
GGUF_MODELS["gguf-mixed"] = ("llama", GGUF_TYPES.split()[::-1])
# These are widened as they load.
WIDENED = {
    "gguf-ternary": ("qwen3", ["TQ1_0", "TQ2_0"]),
    "gguf-iq-by-32": ("llama", ["IQ1_S", "IQ2_XXS", "IQ3_XXS", "IQ3_S"]),
    "gguf-iq-by-16": ("qwen2", ["IQ1_M", "IQ2_XS", "IQ2_S"]),
}
GGUF_MODELS |= WIDENED
MLX_MODELS = {
    f"mlx-{mode}-{bits}": ("qwen3", [s for s in MLX_SETTINGS if s[:2] == (mode, bits)])
    for mode, bits, _ in MLX_SETTINGS
}
MLX_MODELS["mlx-mixed"] = ("qwen3", MLX_SETTINGS)
NAMES = [*GGUF_MODELS, *MLX_MODELS]


def describe_to_gguf(writer, config):
    import gguf

    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    if config.model_type == "qwen3":
        writer.add_key_length(config.head_dim)
    if config.rope_parameters["rope_type"] == "yarn":
        writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
        writer.add_rope_scaling_factor(YARN["factor"])
        writer.add_rope_scaling_orig_ctx_len(YARN["original_max_position_embeddings"])


def write_as_gguf(folder, judge, kinds):
    """Writes random blocks for the judge's matrices, and returns what they decode to."""
    import gguf
    from gguf_files import Type, decode, interleave, random_blocks, write_gguf

    config, rng, kinds = judge.config, np.random.default_rng(0), itertools.cycle(kinds)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[config.model_type.upper()], 3)
    heads = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    tensors, decoded = {}, {}
    for name, values in judge.named_parameters():
        kind = Type[next(kinds)] if values.ndim == 2 else Type.F32
        blocks = random_blocks(rng, kind, values.shape) if values.ndim == 2 else values.numpy()
        decoded[name] = decode(blocks, kind)
        if config.model_type == "llama" and (count := heads.get(name.split(".")[-2])):
            blocks = interleave(blocks, count)
        tensors[names.get_name(name, (".weight", ".bias"))] = blocks, kind
    if config.rope_parameters["rope_type"] == "llama3":
        scaled = judge.model.rotary_emb.inv_freq.numpy()
        plain = config.rope_parameters["rope_theta"] ** -(np.arange(len(scaled)) / len(scaled))
        tensors["rope_freqs.weight"] = (plain / scaled).astype(np.float32), Type.F32
    write_gguf(folder / "m.gguf", config.model_type, tensors, lambda w: describe_to_gguf(w, config))
    return decoded


def decode_mlx(model):
    """An mlx-lm model's weights, as f32 arrays."""
    import mlx.core as mx

    decoded = {}
    for path, module in model.named_modules():
        arrays = {name: array for name, array in module.items() if isinstance(array, mx.array)}
        if "scales" in arrays:
            groups = [arrays.pop(part) for part in ("scales", "biases") if part in arrays]
            if module.mode == "affine":
                groups = [array.astype(mx.float32) for array in groups]
            settings = dict(group_size=module.group_size, bits=module.bits, mode=module.mode)
            arrays["weight"] = mx.dequantize(module.weight, *groups, **settings, dtype=mx.float32)
        decoded |= {f"{path}.{name}": np.array(a.astype(mx.float32)) for name, a in arrays.items()}
    return decoded


def write_as_mlx(folder, source, choices):
    from mlx_lm import utils

    turns = itertools.cycle(choices)

    def choose(path, module):
        choice = next(turns)
        return choice == choices[0] or dict(
            zip(("mode", "bits", "group_size"), choice, strict=True)
        )

    mode, bits, group = choices[0]
    model, config = utils.load_model(source)
    model, config = utils.quantize_model(model, config, group, bits, mode, quant_predicate=choose)
    utils.save_model(folder, model)
    utils.save_config(config, folder / "config.json")
    return decode_mlx(model)


def logits_with(judge, weights):
    import torch

    for name, values in judge.named_parameters():
        values.data = torch.from_numpy(weights[name])
    return tiny_models.judge_logits(judge, TOKENS)


def version():
    return hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:8] + tiny_models.version()


def find_or_make(root, name):
    folder = root / name
    if (folder / "reference.npy").exists():
        return folder
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    family, encodings = (GGUF_MODELS | MLX_MODELS)[name]
    with tempfile.TemporaryDirectory() as source:
        tiny_models.write_model(Path(source), FAMILIES[family])
        judge = tiny_models.load_judge(source)
        if name in GGUF_MODELS:
            decoded = write_as_gguf(folder, judge, encodings)
        else:
            decoded = write_as_mlx(folder, Path(source), encodings)
        np.save(folder / "reference.npy", logits_with(judge, decoded))
    return folder


if __name__ == "__main__":
    for model_name in NAMES:
        print(find_or_make(Path(sys.argv[1]), model_name))
