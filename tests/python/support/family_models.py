"""Small random models of the families with experts, recurrent layers or a multimodal layout.

transformers writes each one, and mlx-lm or llama.cpp's converter may then quantise it. Its weights
lie on the grid that the converter will choose, so nothing is lost, and reference.npy stays
transformers' logits on the original. They are kept as tiny_models.py keeps its own:

    python tests/python/support/family_models.py FOLDER
"""

import hashlib
import json
import math
import shutil
import sys
import tempfile
import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path

import converters
import numpy as np
from tiny_models import SIZES, TIED, TOKENS, WINDOW, YARN, judge_logits

GEMMA = TIED | dict(
    hidden_size=64,
    num_hidden_layers=3,
    head_dim=32,
    query_pre_attn_scalar=32,
    sliding_window=WINDOW,
    sliding_window_pattern=2,
    rope_local_base_freq=700.0,
    rope_scaling=dict(rope_type="linear", factor=8.0),
)
EXPERTS = dict(num_experts=6, num_experts_per_tok=3, moe_intermediate_size=64, head_dim=32)
SHARED = EXPERTS | dict(shared_expert_intermediate_size=128)
AXES = dict(rope_type="default", mrope_section=[4, 2, 2], mrope_interleaved=True)
# More value heads than key heads, and more than one of those, so that their order matters.
DELTA = dict(
    num_hidden_layers=3,
    full_attention_interval=2,
    head_dim=64,
    linear_num_key_heads=2,
    linear_num_value_heads=6,
    linear_key_head_dim=16,
    linear_value_head_dim=32,
    rope_scaling=AXES,
)
SIGLIP = dict(hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=1)
QWEN_TOWER = dict(depth=1, hidden_size=16, intermediate_size=16, num_heads=1, patch_size=4)
QWEN_TOWER |= dict(out_hidden_size=128, num_position_embeddings=4, deepstack_visual_indexes=[])
# The lowest and highest code of each format's blocks.
GRIDS = {"Q8_0": (-127, 127), "mlx8": (-128, 127), "mlx4": (-8, 7)}


@dataclass
class Recipe:
    model_type: str
    settings: dict
    multimodal: bool = False
    experts: str = "apart"  # or "stacked" as [E, 2I, H], or "transposed" as [E, H, 2I]
    text_type: str = ""  # of a multimodal model, if it is not model_type with "_text"
    old_config: bool = False
    loudness: float = 1  # a factor on Gemma's norms that feed the MLP and the residual stream
    speculative: bool = False  # with layers that predict a second token
    chat: bool = False  # with a tokenizer, and Qwen3.5's own template
    target: str = ""  # one of GRIDS, or F32 for a GGUF file
    options: dict = field(default_factory=dict)  # for llama.cpp's converter


GEMMA_TEXT = Recipe("gemma3_text", GEMMA | dict(final_logit_softcapping=3.0))
GEMMA_MULTIMODAL = Recipe("gemma3", GEMMA, multimodal=True, old_config=True)
# GGUF has no key for Gemma's pattern of layers, and takes every sixth to be global.
GEMMA_SIXTH = dict(num_hidden_layers=6, sliding_window_pattern=6, intermediate_size=32)
# Nor for the scale of its scores, which in the model of 62 layers is not by the head size.
GEMMA_27B = dict(num_hidden_layers=62, hidden_size=32, head_dim=16, query_pre_attn_scalar=8)
MOE = Recipe(
    "qwen3_moe",
    EXPERTS | dict(norm_topk_prob=True, decoder_sparse_step=1, mlp_only_layers=[]),
    old_config=True,
)
VL = Recipe("qwen3_vl", TIED | dict(head_dim=32, rope_scaling=AXES), multimodal=True)
VL_MOE = Recipe("qwen3_vl_moe", EXPERTS | dict(rope_scaling=AXES), True, "transposed")
HYBRID = Recipe("qwen3_5", DELTA | TIED, multimodal=True, speculative=True)
HYBRID_MOE = Recipe("qwen3_5_moe", DELTA | SHARED, multimodal=True, experts="stacked")
# Frequencies and factors that matter within TOKENS, which the trained length holds.
FACTORS = dict(short_factor=[1 + i / 8 for i in range(12)], long_factor=[2 + i for i in range(12)])
LONGROPE = dict(partial_rotary_factor=0.75, rope_scaling=dict(type="longrope") | FACTORS)
PHI3 = Recipe("phi3", dict(sliding_window=WINDOW, original_max_position_embeddings=256))
PHI4_MINI = Recipe(
    "phi3", TIED | LONGROPE | dict(original_max_position_embeddings=160), old_config=True
)
PHI_LONG = replace(
    PHI4_MINI, settings=PHI4_MINI.settings | dict(original_max_position_embeddings=64)
)
SHARPENED = YARN | dict(mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.3, rope_theta=5e4)
MINISTRAL3 = Recipe(
    "mistral3", TIED | dict(head_dim=64, rope_parameters=SHARPENED), True, text_type="ministral3"
)
MISTRAL_SMALL = Recipe(
    "mistral3", dict(head_dim=64, sliding_window=None), True, text_type="mistral"
)
SMOLLM3 = dict(num_hidden_layers=4, no_rope_layers=[1, 0, 1, 0], intermediate_size=32)
LFM2 = Recipe(
    "lfm2",
    TIED
    | dict(num_hidden_layers=3, layer_types=["conv", "full_attention", "conv"], norm_eps=1e-5)
    | dict(intermediate_size=200, block_dim=128)
    | dict(block_multiple_of=64, block_ffn_dim_multiplier=1.25),
)
LFM2_OLD = dict(num_hidden_layers=3, full_attn_idxs=[2], block_ff_dim=96, norm_eps=1e-3)
LFM2_OLD |= dict(block_auto_adjust_ff_dim=False, conv_bias=True, conv_L_cache=4)
MAMBA = dict(mamba_num_heads=6, mamba_head_dim=32, n_groups=2, ssm_state_size=16, head_dim=32)
MAMBA |= dict(layer_norm_epsilon=1e-4, attention_bias=False, mlp_bias=False, mamba_proj_bias=False)
MAMBA |= dict(use_bias=False, use_conv_bias=True, conv_kernel=4, chunk_size=32, expand=2)
NEMOTRON = Recipe(
    "nemotron_h", MAMBA | dict(num_hidden_layers=4, hybrid_override_pattern="M*-M"), old_config=True
)
ROUTED = dict(num_hidden_layers=4, hybrid_override_pattern="ME*E", n_routed_experts=6, n_group=1)
ROUTED |= dict(num_experts_per_tok=2, moe_intermediate_size=64, routed_scaling_factor=2.5)
ROUTED |= dict(moe_shared_expert_intermediate_size=128, n_shared_experts=1, norm_topk_prob=True)
NEMOTRON_MOE = replace(NEMOTRON, settings=MAMBA | ROUTED | dict(topk_group=1))
# Rounding to bf16 tips a few near ties between experts, in transformers too. Shares that are not
# normalised are scaled down, or those rows alone would make up the mean KL divergence.
LATENT = dict(moe_latent_size=32, norm_topk_prob=False, routed_scaling_factor=0.4)
BIASES = dict(use_bias=True, mlp_bias=True, use_conv_bias=False, time_step_min=0.5)
CHAT_TOKENS = ["<|im_end|>", "<|im_start|>", "<think>", "</think>"]

RECIPES = {
    "gemma3": replace(GEMMA_TEXT, settings=GEMMA_TEXT.settings | dict(query_pre_attn_scalar=11)),
    "gemma3-loud": replace(GEMMA_TEXT, loudness=4096, old_config=True),
    "gemma3-multimodal": GEMMA_MULTIMODAL,
    "gemma3-mlx4": replace(GEMMA_MULTIMODAL, target="mlx4"),
    "gemma3-gguf": replace(GEMMA_TEXT, settings=GEMMA_TEXT.settings | GEMMA_SIXTH, target="Q8_0"),
    "gemma3-gguf-62": replace(GEMMA_TEXT, settings=GEMMA | GEMMA_SIXTH | GEMMA_27B, target="F32"),
    "qwen3-moe": MOE,
    "qwen3-moe-stacked": Recipe(
        "qwen3_moe",
        EXPERTS | dict(num_hidden_layers=4, decoder_sparse_step=2, mlp_only_layers=[3]),
        experts="stacked",
    ),
    "qwen3-moe-mlx4": replace(MOE, target="mlx4"),
    "qwen3-moe-gguf": replace(MOE, target="Q8_0"),
    "qwen3-vl": VL,
    "qwen3-vl-mlx8": replace(VL, target="mlx8", old_config=True),
    "qwen3-vl-gguf": replace(VL, target="F32", options=dict(fuse_qkv=True)),
    "qwen3-vl-moe": replace(VL_MOE, settings=VL_MOE.settings | dict(moe_intermediate_size=48)),
    "qwen3-vl-moe-square": VL_MOE,
    "qwen3-vl-moe-mlx4": replace(
        VL_MOE, settings=VL_MOE.settings | MOE.settings, target="mlx4", old_config=True
    ),
    "qwen3-vl-moe-gguf": replace(VL_MOE, target="Q8_0"),
    "qwen3.5": HYBRID,
    "qwen3.5-text": Recipe(
        "qwen3_5_text",
        DELTA | dict(attention_bias=True, linear_conv_kernel_dim=3, rope_scaling=AXES | YARN),
    ),
    "qwen3.5-chat": Recipe(
        "qwen3_5_text",
        DELTA | dict(vocab_size=260, eos_token_id=256, max_position_embeddings=4096),
        chat=True,
    ),
    "qwen3.5-mlx4": replace(HYBRID, target="mlx4"),
    "qwen3.5-gguf": replace(HYBRID, target="Q8_0"),
    "qwen3.5-moe": HYBRID_MOE,
    "qwen3.5-moe-text": Recipe("qwen3_5_moe_text", DELTA | SHARED),
    "qwen3.5-moe-mlx8": replace(HYBRID_MOE, target="mlx8"),
    "qwen3.5-moe-gguf": replace(HYBRID_MOE, target="Q8_0", options=dict(fuse_gate_up_exps=True)),
    "phi3": PHI3,
    "phi3-gguf": replace(PHI3, target="Q8_0"),
    "phi4-mini": PHI4_MINI,
    "phi4-mini-mlx4": replace(PHI4_MINI, target="mlx4"),
    "phi4-mini-gguf": replace(PHI4_MINI, target="F32"),
    "phi-long": PHI_LONG,
    "phi-long-gguf": replace(PHI_LONG, target="F32"),
    "ministral3": MINISTRAL3,
    "ministral3-text": Recipe("ministral3", MINISTRAL3.settings | dict(sliding_window=WINDOW)),
    "ministral3-mlx4": replace(MINISTRAL3, target="mlx4"),
    "ministral3-gguf": replace(MINISTRAL3, target="Q8_0"),
    "mistral-small3": MISTRAL_SMALL,
    "mistral-small3-gguf": replace(MISTRAL_SMALL, target="F32"),
    "smollm3-sliding": Recipe(
        "smollm3", SMOLLM3 | dict(use_sliding_window=True, sliding_window=WINDOW), old_config=True
    ),
    "smollm3-gguf": Recipe("smollm3", SMOLLM3, target="Q8_0"),
    "nemotron-h": NEMOTRON,
    "nemotron-h-gguf": replace(NEMOTRON, target="Q8_0"),
    "nemotron-h-moe": NEMOTRON_MOE,
    "nemotron-h-moe-stacked": Recipe(
        "nemotron_h", NEMOTRON_MOE.settings | LATENT | BIASES, experts="stacked"
    ),
    "nemotron-h-moe-mlx4": replace(NEMOTRON_MOE, target="mlx4"),
    "nemotron-h-moe-gguf": Recipe("nemotron_h", NEMOTRON_MOE.settings | LATENT, target="F32"),
    "lfm2": LFM2,
    "lfm2-old": Recipe("lfm2", LFM2_OLD, old_config=True),
    "lfm2-mlx4": replace(LFM2, target="mlx4"),
    "lfm2-gguf": replace(LFM2, target="Q8_0"),
}


def version():
    return hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:8]


def put_on_grid(matrix, spread, lowest, highest):
    """Makes each element a code times a power of two, with both extreme codes in each block."""
    step = 2.0 ** round(math.log2(3 * spread / highest))
    blocks = matrix.div_(step).round_().clamp_(lowest, highest).view(-1, 32)
    blocks[:, 3], blocks[:, 20] = lowest, highest
    matrix.mul_(step)


def randomise(name, values, recipe):
    offset_norms = recipe.model_type.startswith(("gemma", "qwen3_5")) and "attn.norm" not in name
    if values.ndim == 1 or "conv1d" in name or "conv.conv" in name or "vis" in name:
        # Few enough bits that adding one is exact in bf16.
        mean = 1.0 if "norm" in name and not offset_norms else -1.0 if "A_log" in name else 0.0
        values.normal_(mean, 0.3).mul_(64).round_().div_(64)
        if recipe.loudness != 1 and "feedforward_layernorm" in name:
            values.mul_(16 * recipe.loudness)
        return
    spread = values.shape[-1] ** -0.5
    values.normal_(0, spread)
    if recipe.target in GRIDS and "projector" not in name:
        is_router = name.endswith(("mlp.gate.weight", "shared_expert_gate.weight"))
        grid = "mlx8" if is_router and recipe.target == "mlx4" else recipe.target
        put_on_grid(values, spread, *GRIDS[grid])


def settings_of(recipe):
    text = SIZES | recipe.settings
    if not recipe.multimodal:
        return text | dict(model_type=recipe.model_type)
    tower = SIGLIP | dict(image_size=28, patch_size=14) if "gemma" in recipe.model_type else {}
    pixtral = SIGLIP | dict(image_size=28, patch_size=14) if recipe.text_type else {}
    return dict(
        model_type=recipe.model_type,
        text_config=text | dict(model_type=recipe.text_type or f"{recipe.model_type}_text"),
        vision_config=tower or pixtral or QWEN_TOWER,
        tie_word_embeddings=text["tie_word_embeddings"],
        **(dict(mm_tokens_per_image=4, vocab_size=text["vocab_size"]) if tower else {}),
    )


def rearrange(folder, recipe):
    """What published checkpoints have, and transformers reads but does not write."""
    import torch
    from safetensors.torch import load_file, save_file

    tensors = load_file(folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    if recipe.old_config:
        config = settings_of(recipe) | dict(architectures=config["architectures"])
    elif recipe.model_type.startswith("qwen3_5"):
        config.get("text_config", config)["full_attention_interval"] = 2
    for name, values in list(tensors.items()):
        if recipe.experts == "transposed" and ".experts." in name:
            tensors[name] = values.transpose(1, 2).contiguous()
        if recipe.speculative and "language_model.layers.1." in name:
            tensors["mtp.layers.0." + name.split("layers.1.")[1]] = values.clone()
    if recipe.speculative:
        tensors["mtp.fc.weight"] = torch.ones(128, 256, dtype=torch.bfloat16)
        config["text_config"]["mtp_num_hidden_layers"] = 1
    save_file(tensors, folder / "model.safetensors", dict(format="pt"))
    (folder / "config.json").write_text(json.dumps(config))


def write_original(folder, recipe):
    """Returns the logits for TOKENS."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

    settings = json.dumps(settings_of(recipe))
    torch.manual_seed(zlib.crc32(settings.encode()))
    kind = AutoModelForImageTextToText if recipe.multimodal else AutoModelForCausalLM
    config = AutoConfig.for_model(**json.loads(settings))
    model = kind.from_config(config, attn_implementation="eager").requires_grad_(False).eval()
    biases = [(name, x) for name, x in model.named_buffers() if "correction_bias" in name]
    for name, values in [*model.named_parameters(), *biases]:
        randomise(name, values.data, recipe)
        values.data = values.data.bfloat16().float()
    reference = judge_logits(model, TOKENS)
    model.bfloat16().save_pretrained(folder, save_original_format=recipe.experts == "apart")
    rearrange(folder, recipe)
    return reference


def write_chat_files(folder):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({byte: i for i, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(CHAT_TOKENS[:2])
    tokenizer.add_tokens(CHAT_TOKENS[2:])
    tokenizer.save(str(folder / "tokenizer.json"))
    template = converters.llama_cpp() / "models/templates/Qwen3.5-4B.jinja"
    shutil.copy(template, folder / "chat_template.jinja")


def convert_to_mlx(folder, bits):
    from mlx_lm import utils

    model, config = utils.load_model(folder)
    model, config = utils.quantize_model(model, config, 64, bits)
    utils.save_model(folder, model)
    utils.save_config(config, folder / "config.json")


def make(root, names):
    references, jobs = {}, []
    with tempfile.TemporaryDirectory() as originals:
        for name in names:
            recipe, folder = RECIPES[name], root / name
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            is_gguf = recipe.target in ("Q8_0", "F32")
            source = Path(originals, name) if is_gguf else folder
            references[name] = write_original(source, recipe)
            if is_gguf:
                # Gemma's converter cuts the embedding to the size of the tokenizer.
                vocabulary = dict(model=dict(vocab=[""] * SIZES["vocab_size"]), added_tokens=[])
                (source / "tokenizer.json").write_text(json.dumps(vocabulary))
                kind = "ALL_F32" if recipe.target == "F32" else "MOSTLY_Q8_0"
                jobs.append((source, folder / "model.gguf", kind, recipe.options))
            elif recipe.target:
                convert_to_mlx(folder, int(recipe.target[-1]))
            elif recipe.chat:
                write_chat_files(folder)
        if jobs:
            converters.convert_to_gguf(jobs)
    for name, reference in references.items():
        np.save(root / name / "reference.npy", reference)


def find_or_make(root, name):
    """Starting llama.cpp's converter is slow, so it makes every missing GGUF model at once."""
    wanted = [n for n in RECIPES if n == name or ("gguf" in n and "gguf" in name)]
    make(root, [n for n in wanted if not (root / n / "reference.npy").exists()])
    return root / name


if __name__ == "__main__":
    for recipe_name in RECIPES:
        print(find_or_make(Path(sys.argv[1]), recipe_name))
