"""The settings of the small random models that family_models.py makes."""

from dataclasses import dataclass, field, replace

from published_configs import CONFIGS
from tiny_models import TIED, WINDOW, YARN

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


@dataclass
class Recipe:
    model_type: str
    settings: dict
    multimodal: bool = False
    experts: str = "apart"  # or "stacked" as [E, 2I, H], or "transposed" as [E, H, 2I]
    text_type: str = ""  # of a multimodal model, if it is not model_type with "_text"
    old_config: bool = False
    whole: bool = False  # the settings are the whole config, with nothing added
    loudness: float = 1  # a factor on Gemma's norms that feed the MLP and the residual stream
    speculative: bool = False  # with layers that predict a second token
    chat: bool = False  # with a tokenizer, and Qwen3.5's own template
    mxfp4: bool = False  # with gpt-oss's experts as they are published
    target: str = ""  # one of family_models.GRIDS, or F32 for a GGUF file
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
LFM2_EXPERTS = dict(layer_types=["conv", "full_attention", "conv"], num_hidden_layers=3)
LFM2_EXPERTS |= dict(num_dense_layers=1, num_experts=6, num_experts_per_tok=3, norm_eps=1e-5)
LFM2_EXPERTS |= dict(moe_intermediate_size=64, conv_L_cache=3, conv_bias=False)
LFM2_MOE = Recipe("lfm2_moe", TIED | LFM2_EXPERTS)
UNBIASED = dict(use_expert_bias=False, norm_topk_prob=False, routed_scaling_factor=0.3)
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
# A CPU rounds a quantised weight's inputs to int8, which tips more of them.
UNSCALED = dict(routed_scaling_factor=1.0)
BIASES = dict(use_bias=True, mlp_bias=True, use_conv_bias=False)
# As E2B and E4B: an embedding for each layer, and last layers that read earlier ones' caches.
GEMMA4 = TIED | dict(hidden_size=64, intermediate_size=64, sliding_window=WINDOW, head_dim=32)
GEMMA4 |= dict(vocab_size_per_layer_input=211, global_head_dim=64)
GEMMA4_EDGE = GEMMA4 | dict(num_hidden_layers=6, num_kv_shared_layers=3, use_double_wide_mlp=True)
GEMMA4_EDGE |= dict(layer_types=["sliding_attention", "sliding_attention", "full_attention"] * 2)
GEMMA4_EDGE |= dict(hidden_size_per_layer_input=64, final_logit_softcapping=9.0)
# As the larger ones, with their sizes of head.
GEMMA4_LARGE = GEMMA4 | dict(head_dim=256, global_head_dim=512, num_global_key_value_heads=1)
GEMMA4_LARGE |= dict(layer_types=["sliding_attention", "full_attention"], attention_k_eq_v=True)
GEMMA4_LARGE |= dict(hidden_size_per_layer_input=0, num_kv_shared_layers=0)
GEMMA4_LARGE |= dict(use_bidirectional_attention="vision", use_double_wide_mlp=False)
PROPORTIONAL = dict(rope_type="proportional", partial_rotary_factor=0.25, rope_theta=900.0)
GEMMA4_ROPES = dict(
    full_attention=PROPORTIONAL, sliding_attention=dict(rope_type="default", rope_theta=700.0)
)
GEMMA4_LARGE |= dict(rope_parameters=GEMMA4_ROPES, final_logit_softcapping=30.0)
GEMMA4_EXPERTS = dict(
    enable_moe_block=True, num_experts=6, top_k_experts=3, moe_intermediate_size=64
)
GEMMA4_MOE = Recipe("gemma4", GEMMA4_LARGE | GEMMA4_EXPERTS, True, "stacked")
GEMMA4_TOWER = SIGLIP | dict(num_key_value_heads=1, head_dim=16, position_embedding_size=8)
OSS_YARN = YARN | dict(truncate=False, beta_fast=32.0, beta_slow=1.0)
OSS = dict(num_local_experts=6, num_experts_per_tok=3, intermediate_size=128, head_dim=64)
OSS |= dict(sliding_window=WINDOW, rope_scaling=OSS_YARN, attention_bias=True)
GPT_OSS = Recipe("gpt_oss", OSS, old_config=True, mxfp4=True)
MLA = dict(num_hidden_layers=3, num_key_value_heads=4, q_lora_rank=64, kv_lora_rank=128)
MLA |= dict(qk_nope_head_dim=64, qk_rope_head_dim=32, v_head_dim=48, moe_intermediate_size=64)
MLA |= dict(n_routed_experts=12, num_experts_per_tok=3, n_shared_experts=1, norm_topk_prob=True)
MLA |= dict(first_k_dense_replace=1, routed_scaling_factor=0.5, n_group=1, topk_group=1)
GROUPED = dict(n_group=4, topk_group=2, scoring_func="sigmoid", topk_method="noaux_tc")
GROUPED |= dict(rope_scaling=YARN | dict(type="yarn", mscale=1.0, mscale_all_dim=1.0))
DEEPSEEK = Recipe("deepseek_v3", MLA | GROUPED, old_config=True, speculative=True)
UNUSUAL = dict(q_lora_rank=None, rope_interleave=False, attention_bias=True, n_shared_experts=2)
UNUSUAL |= dict(norm_topk_prob=False, rope_scaling=YARN | dict(mscale=0.7, mscale_all_dim=1.3))
# With the published sizes of head.
GLM = dict(num_hidden_layers=2, num_attention_heads=5, num_key_value_heads=5, kv_lora_rank=512)
GLM |= dict(qk_nope_head_dim=192, qk_rope_head_dim=64, v_head_dim=256, num_nextn_predict_layers=1)
GLM_FLASH = Recipe("glm4_moe_lite", MLA | GLM, speculative=True)
CHAT_TOKENS = ["<|im_end|>", "<|im_start|>", "<think>", "</think>"]

RECIPES = {
    "gemma3": replace(GEMMA_TEXT, settings=GEMMA_TEXT.settings | dict(query_pre_attn_scalar=11)),
    "gemma3-loud": replace(GEMMA_TEXT, loudness=4096, old_config=True),
    "gemma3-multimodal": GEMMA_MULTIMODAL,
    "gemma3-mlx4": replace(GEMMA_MULTIMODAL, target="mlx4"),
    "gemma3-gguf": replace(GEMMA_TEXT, settings=GEMMA_TEXT.settings | GEMMA_SIXTH, target="Q8_0"),
    "gemma3-gguf-62": replace(GEMMA_TEXT, settings=GEMMA | GEMMA_SIXTH | GEMMA_27B, target="F32"),
    "gemma4-edge": Recipe("gemma4", GEMMA4_EDGE, multimodal=True),
    "gemma4-edge-mlx4": Recipe("gemma4_text", GEMMA4_EDGE, old_config=True, target="mlx4"),
    "gemma4-edge-gguf": Recipe("gemma4_text", GEMMA4_EDGE, target="Q8_0"),
    "gemma4-dense": Recipe("gemma4_unified_text", GEMMA4_LARGE | dict(attention_bias=True)),
    "gemma4-moe": GEMMA4_MOE,
    "gemma4-moe-mlx4": replace(GEMMA4_MOE, old_config=True, target="mlx4"),
    "gemma4-moe-gguf": replace(GEMMA4_MOE, target="Q8_0", options=dict(fuse_qkv=True)),
    "gpt-oss": Recipe("gpt_oss", OSS | dict(intermediate_size=48)),
    "gpt-oss-mxfp4": GPT_OSS,
    "gpt-oss-mlx4": replace(GPT_OSS, target="mlx4"),
    "gpt-oss-gguf": replace(GPT_OSS, target="Q8_0"),
    "deepseek3": DEEPSEEK,
    "deepseek3-unusual": Recipe("deepseek_v3", MLA | GROUPED | UNUSUAL, experts="stacked"),
    "deepseek3-mlx4": replace(DEEPSEEK, target="mlx4", speculative=False),
    "deepseek3-gguf": replace(DEEPSEEK, target="Q8_0"),
    "glm-flash": GLM_FLASH,
    "glm-flash-mlx4": replace(GLM_FLASH, old_config=True, target="mlx4"),
    "glm-flash-gguf": replace(GLM_FLASH, target="Q8_0"),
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
        "nemotron_h",
        NEMOTRON_MOE.settings | LATENT | BIASES | dict(n_group=3, topk_group=2),
        experts="stacked",
    ),
    "nemotron-h-moe-mlx4": Recipe(
        "nemotron_h", NEMOTRON_MOE.settings | UNSCALED, old_config=True, target="mlx4"
    ),
    "nemotron-h-moe-gguf": Recipe("nemotron_h", NEMOTRON_MOE.settings | LATENT, target="F32"),
    "lfm2": LFM2,
    "lfm2-old": Recipe("lfm2", LFM2_OLD, old_config=True),
    "lfm2-mlx4": replace(LFM2, target="mlx4"),
    "lfm2-gguf": replace(LFM2, target="Q8_0"),
    "lfm2-moe": LFM2_MOE,
    "lfm2-moe-stacked": Recipe("lfm2_moe", LFM2_EXPERTS | UNBIASED, experts="stacked"),
    "lfm2-moe-mlx4": replace(LFM2_MOE, target="mlx4"),
    "lfm2-moe-gguf": replace(LFM2_MOE, target="Q8_0"),
}
PUBLISHED = {
    f"published-{name}": Recipe(
        config["model_type"],
        config,
        multimodal="text_config" in config,
        old_config=True,
        whole=True,
        mxfp4=config["model_type"] == "gpt_oss",
    )
    for name, config in CONFIGS.items()
}
