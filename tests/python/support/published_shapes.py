"""The sizes of published models, from their config.json files, and checkpoints that have them.

transformers says what tensors each holds. The files are holes, with no more layers than it takes to
have one of each kind.
"""

import json
import struct


def sizes(hidden, mlp, heads, key_heads, head, vocabulary, layers=1, **others):
    return dict(
        hidden_size=hidden,
        intermediate_size=mlp,
        num_attention_heads=heads,
        num_key_value_heads=key_heads,
        head_dim=head,
        vocab_size=vocabulary,
        num_hidden_layers=layers,
        max_position_embeddings=4096,
        pad_token_id=0,
        **others,
    )


def experts(count, chosen, width):
    return dict(num_experts=count, num_experts_per_tok=chosen, moe_intermediate_size=width)


def delta(value_heads):
    rope = dict(rope_type="default", partial_rotary_factor=0.25, mrope_section=[11, 11, 10])
    layers = dict(layers=2, layer_types=["linear_attention", "full_attention"])
    return layers | dict(linear_num_value_heads=value_heads, rope_parameters=rope)


def seeing(text, hidden, mlp, heads):
    tower = dict(depth=1, hidden_size=hidden, intermediate_size=mlp, num_heads=heads)
    tower |= dict(out_hidden_size=text["hidden_size"], deepstack_visual_indexes=[])
    return dict(text_config=text, vision_config=tower)


def encoder(hidden, heads, vocabulary):
    widths = dict(hidden_size=hidden, intermediate_size=4 * hidden, num_attention_heads=heads)
    return widths | dict(vocab_size=vocabulary, num_hidden_layers=1, max_position_embeddings=514)


SLIDING = dict(layers=2, layer_types=["sliding_attention", "full_attention"], sliding_window=1024)
AXES = dict(rope_parameters=dict(rope_type="default", mrope_section=[24, 20, 20]))
LFM2 = dict(layers=2, layer_types=["conv", "full_attention"], block_auto_adjust_ff_dim=False)
MAMBA = dict(n_groups=8, ssm_state_size=128, mamba_num_heads=128, mamba_head_dim=80)
ROUTED = dict(n_routed_experts=128, num_experts_per_tok=6, moe_intermediate_size=1856)
ROUTED |= dict(moe_shared_expert_intermediate_size=3712, mamba_num_heads=64, mamba_head_dim=64)
SHARED = dict(shared_expert_intermediate_size=512)
GEMMA4 = SLIDING | dict(hidden_size_per_layer_input=0, attention_k_eq_v=True)
GEMMA4 |= dict(num_global_key_value_heads=4)
GEMMA4_EXPERTS = GEMMA4 | dict(num_global_key_value_heads=2, enable_moe_block=True)
GEMMA4_EXPERTS |= dict(num_experts=128, top_k_experts=8, moe_intermediate_size=704)
SLIDING_PAIR = dict(num_hidden_layers=2, layer_types=SLIDING["layer_types"])

# What is left out is as in transformers' defaults, which are those of a published model.
SHAPES = {
    "SmolLM2-135M": ("llama", sizes(576, 1536, 9, 3, 64, 49152)),
    "Llama-2-13B": ("llama", sizes(5120, 13824, 40, 40, 128, 32000)),
    "Llama-3.2-1B": ("llama", sizes(2048, 8192, 32, 8, 64, 128256)),
    "Llama-3.2-3B": ("llama", sizes(3072, 8192, 24, 8, 128, 128256)),
    "Llama-3.3-70B": ("llama", sizes(8192, 28672, 64, 8, 128, 128256)),
    "Mistral-7B": ("mistral", sizes(4096, 14336, 32, 8, 128, 32000)),
    "Ministral-8B": ("ministral", sizes(4096, 12288, 32, 8, 128, 131072, **SLIDING)),
    "Ministral-3-3B": ("ministral3", sizes(3072, 9216, 32, 8, 128, 131072)),
    "Mistral-Small-3.2-24B": (
        "mistral3",
        dict(
            text_config=sizes(5120, 32768, 32, 8, 128, 131072, model_type="mistral"),
            vision_config=dict(num_hidden_layers=1),
        ),
    ),
    "Phi-3.5-mini": ("phi3", sizes(3072, 8192, 32, 32, 96, 32064)),
    "Phi-4": ("phi3", sizes(5120, 17920, 40, 10, 128, 100352)),
    "LFM2-1.2B": ("lfm2", sizes(2048, 8192, 32, 8, 64, 65536, **LFM2)),
    "LFM2-8B-A1B": (
        "lfm2_moe",
        dict(num_hidden_layers=2, num_dense_layers=1, layer_types=LFM2["layer_types"]),
    ),
    "Nemotron-Nano-9B-v2": (
        "nemotron_h",
        sizes(4480, 15680, 40, 8, 128, 131072, 3, hybrid_override_pattern="M*-", **MAMBA),
    ),
    "Nemotron-3-Nano-30B-A3B": (
        "nemotron_h",
        sizes(2688, 1856, 32, 2, 128, 131072, 3, hybrid_override_pattern="M*E", **MAMBA | ROUTED),
    ),
    "SmolLM3-3B": ("smollm3", sizes(2048, 11008, 16, 4, 128, 128256, 4)),
    "Gemma-3-1B": ("gemma3_text", sizes(1152, 6912, 4, 1, 256, 262144, **SLIDING)),
    "Gemma-3-4B": ("gemma3_text", sizes(2560, 10240, 8, 4, 256, 262208, **SLIDING)),
    "Gemma-3-12B": ("gemma3_text", sizes(3840, 15360, 16, 8, 256, 262208, **SLIDING)),
    "Gemma-3-27B": ("gemma3_text", sizes(5376, 21504, 32, 16, 128, 262208, **SLIDING)),
    "Qwen2.5-0.5B": ("qwen2", sizes(896, 4864, 14, 2, 64, 151936)),
    "Qwen2.5-7B": ("qwen2", sizes(3584, 18944, 28, 4, 128, 152064)),
    "Qwen2.5-72B": ("qwen2", sizes(8192, 29568, 64, 8, 128, 152064)),
    "Qwen3-0.6B": ("qwen3", sizes(1024, 3072, 16, 8, 128, 151936)),
    "Qwen3-8B": ("qwen3", sizes(4096, 12288, 32, 8, 128, 151936)),
    "Qwen3-32B": ("qwen3", sizes(5120, 25600, 64, 8, 128, 151936)),
    "Qwen3-30B-A3B": ("qwen3_moe", sizes(2048, 6144, 32, 4, 128, 151936) | experts(128, 8, 768)),
    "Qwen3-235B-A22B": (
        "qwen3_moe",
        sizes(4096, 12288, 64, 4, 128, 151936) | experts(128, 8, 1536),
    ),
    "Qwen3-VL-2B": (
        "qwen3_vl",
        seeing(sizes(2048, 6144, 16, 8, 128, 151936, **AXES), 1024, 4096, 16),
    ),
    "Qwen3-VL-30B-A3B": (
        "qwen3_vl_moe",
        seeing(
            sizes(2048, 6144, 32, 4, 128, 151936, **AXES) | experts(128, 8, 768), 1152, 4304, 16
        ),
    ),
    "Qwen3.5-0.8B": (
        "qwen3_5",
        seeing(sizes(1024, 3584, 8, 2, 256, 248320, **delta(16)), 768, 3072, 12),
    ),
    "Qwen3.5-9B": ("qwen3_5_text", sizes(4096, 12288, 16, 4, 256, 248320, **delta(32))),
    "Qwen3.5-27B": ("qwen3_5_text", sizes(5120, 17408, 24, 4, 256, 248320, **delta(48))),
    "Qwen3.5-35B-A3B": (
        "qwen3_5_moe_text",
        sizes(2048, 512, 16, 2, 256, 248320, **delta(32)) | experts(256, 8, 512) | SHARED,
    ),
    "gpt-oss-20b": ("gpt_oss", SLIDING_PAIR | dict(num_local_experts=32)),
    "gpt-oss-120b": ("gpt_oss", SLIDING_PAIR),
    "DeepSeek-V3": ("deepseek_v3", dict(num_hidden_layers=2, first_k_dense_replace=1)),
    "GLM-4.7-Flash": ("glm4_moe_lite", dict(num_hidden_layers=2)),
    "Gemma-4-E2B": ("gemma4_text", sizes(1536, 6144, 8, 1, 256, 262144, **SLIDING)),
    "Gemma-4-26B-A4B": ("gemma4_text", sizes(2816, 2112, 16, 8, 256, 262144, **GEMMA4_EXPERTS)),
    "Gemma-4-31B": ("gemma4_text", sizes(5376, 21504, 32, 16, 256, 262144, **GEMMA4)),
    "Gemma-4-unified": ("gemma4_unified_text", SLIDING_PAIR),
    "encoder-all-MiniLM-L6-v2": ("bert", encoder(384, 12, 30522)),
    "encoder-all-mpnet-base-v2": ("mpnet", encoder(768, 12, 30527)),
    "encoder-multilingual-e5-large": ("xlm-roberta", encoder(1024, 16, 250002)),
}


def as_mlx_experts(tensors):
    """transformers holds gpt-oss's experts transposed, which makes the loader read them."""
    for key, tensor in tensors.items():
        stem, joined, name = key.rpartition(".experts.")
        if not joined:
            yield key, tensor
            continue
        kind = "bias" if name.endswith("_bias") else "weight"
        parts = name.partition("_proj")[0].split("_")
        for part, share in zip(parts, tensor.chunk(len(parts), -1), strict=True):
            yield f"{stem}{joined}{part}_proj.{kind}", share if kind == "bias" else share.mT


def write_hollow(folder, name, **changes):
    import torch
    import transformers

    model_type, settings = SHAPES[name]
    config = transformers.AutoConfig.for_model(
        model_type, **json.loads(json.dumps(settings | changes))
    )
    kind = transformers.AutoModelForCausalLM
    if "vision_config" in settings:
        kind = transformers.AutoModelForImageTextToText
    elif name.startswith("encoder"):
        kind = transformers.AutoModel
    with torch.device("meta"):
        tensors = kind.from_config(config).state_dict()
    if model_type == "gpt_oss":
        tensors = dict(as_mlx_experts(tensors))
    header, end = {}, 0
    for key, tensor in tensors.items():
        start, end = end, end + 2 * tensor.numel()
        header[key] = dict(dtype="BF16", shape=list(tensor.shape), data_offsets=[start, end])
    config.save_pretrained(folder / name)
    text = json.dumps(header).encode()
    with open(folder / name / "model.safetensors", "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(8 + len(text) + end)
