"""Small random models of each family, written by transformers and quantised by mlx-lm.

Each folder also holds reference.npy: transformers' f32 logits for TOKENS on the same weights. A
finished folder is used as it is, so tests can run where neither package is installed:

    python tests/python/support/tiny_models.py FOLDER
    PLANISH_TEST_MODELS=FOLDER pytest
"""

import hashlib
import json
import shutil
import sys
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

VOCABULARY = 211
WINDOW = 24
# Enough to reach a third cache page.
TOKENS = [zlib.crc32(bytes([i])) % VOCABULARY for i in range(139)]
SIZES = dict(
    vocab_size=VOCABULARY,
    hidden_size=128,
    intermediate_size=192,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    max_position_embeddings=256,
    rms_norm_eps=1e-5,
    rope_theta=50000.0,
    tie_word_embeddings=False,
    bos_token_id=1,
    eos_token_id=2,
    pad_token_id=0,
)
NARROW = dict(hidden_size=64, intermediate_size=96)
TIED = dict(tie_word_embeddings=True)
TRAINED = dict(original_max_position_embeddings=64)
LLAMA3 = dict(rope_type="llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0) | TRAINED
YARN = dict(rope_type="yarn", factor=4.0) | TRAINED
YARN_TUNED = YARN | dict(beta_fast=8, beta_slow=2, mscale=1.5, mscale_all_dim=0.5, truncate=False)
SLIDING = dict(use_sliding_window=True, sliding_window=WINDOW, max_window_layers=1)


@dataclass
class Recipe:
    model_type: str
    settings: dict = field(default_factory=dict)
    dtype: str = "bfloat16"
    sharded: bool = False
    old_config: bool = False  # the settings as given, rather than as transformers rewrites them
    quantised: tuple = ()  # bits and group size


RECIPES = {
    "llama": Recipe("llama", NARROW | dict(num_key_value_heads=4), dtype="float32"),
    "llama-biases": Recipe(
        "llama",
        NARROW
        | dict(attention_bias=True, mlp_bias=True, rope_scaling=dict(type="linear", factor=2.0)),
        dtype="float16",
        old_config=True,
    ),
    "llama3": Recipe("llama", TIED | dict(head_dim=64, rope_scaling=LLAMA3), sharded=True),
    "mistral": Recipe("mistral", dict(sliding_window=WINDOW, head_dim=80, num_key_value_heads=1)),
    "ministral": Recipe(
        "ministral",
        NARROW
        | dict(head_dim=32, sliding_window=70, layer_types=["sliding_attention", "full_attention"]),
    ),
    "smollm3": Recipe("smollm3", NARROW | TIED | dict(no_rope_layer_interval=2)),
    "qwen2": Recipe("qwen2", SLIDING | dict(rope_scaling=YARN), old_config=True),
    "qwen2-odd": Recipe(
        "qwen2", dict(hidden_size=72, intermediate_size=101, rope_scaling=YARN_TUNED)
    ),
    "qwen3": Recipe("qwen3", TIED | dict(head_dim=128)),
    "llama-mlx4": Recipe("llama", TIED | dict(num_attention_heads=2), quantised=(4, 64)),
    "llama-mlx8": Recipe("llama", dtype="float16", quantised=(8, 32)),
    "mistral-mlx4": Recipe("mistral", dict(sliding_window=WINDOW), quantised=(4, 32)),
    "qwen2-mlx4": Recipe("qwen2", dict(intermediate_size=256), quantised=(4, 128)),
    "qwen2-mlx8": Recipe("qwen2", TIED, quantised=(8, 64)),
    "qwen3-mlx4": Recipe("qwen3", dict(head_dim=128), quantised=(4, 64)),
    "qwen3-mlx8": Recipe("qwen3", TIED | dict(head_dim=64), quantised=(8, 64)),
}


def version():
    return hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:8]


def write_model(folder, recipe):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    settings = json.dumps(SIZES | recipe.settings | dict(model_type=recipe.model_type))
    torch.manual_seed(zlib.crc32(settings.encode()))
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**json.loads(settings)))
    # Norm weights of one and biases of zero would hide mistakes, as would nearly flat attention.
    for name, values in model.named_parameters():
        spread = values.shape[1] ** -0.5 if values.ndim == 2 else 0.3
        values.data.normal_(1.0 if "norm" in name else 0.0, spread)
    shard_size = "250KB" if recipe.sharded else "1GB"
    model.to(getattr(torch, recipe.dtype)).save_pretrained(folder, max_shard_size=shard_size)
    if recipe.old_config or recipe.quantised:
        (folder / "config.json").write_text(settings)


def quantise(folder, bits, group):
    """Replaces the folder's weights, and returns what the new ones decode to."""
    import mlx.core as mx
    from mlx_lm import utils

    model, config = utils.load_model(folder)
    model, config = utils.quantize_model(model, config, group, bits)
    utils.save_model(folder, model)
    utils.save_config(config, folder / "config.json")
    stored = mx.load(str(folder / "model.safetensors"))
    decoded = {}
    for name, values in stored.items():
        module, member = name.rsplit(".", 1)
        if member == "weight" and f"{module}.scales" in stored:
            scales, biases = (
                stored[f"{module}.{x}"].astype(mx.float32) for x in ("scales", "biases")
            )
            values = mx.dequantize(values, scales, biases, group_size=group, bits=bits)
        if member in ("weight", "bias"):
            decoded[name] = np.array(values.astype(mx.float32))
    return decoded


def load_judge(folder):
    import torch
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    ).requires_grad_(False)


def judge_logits(judge, tokens):
    import torch

    return judge(torch.tensor([tokens])).logits[0].numpy()


def make(folder, recipe):
    import torch

    write_model(folder, recipe)
    judge = load_judge(folder)
    if recipe.quantised:
        decoded = quantise(folder, *recipe.quantised)
        for name, values in judge.named_parameters():
            values.data = torch.from_numpy(decoded[name])
    np.save(folder / "reference.npy", judge_logits(judge, TOKENS))


def find_or_make(root, name):
    folder = root / name
    if not (folder / "reference.npy").exists():
        shutil.rmtree(folder, ignore_errors=True)
        make(folder, RECIPES[name])
    return folder


if __name__ == "__main__":
    for recipe_name in RECIPES:
        print(find_or_make(Path(sys.argv[1]), recipe_name))
