"""The settings of published models, spelled as their config.json files spell them.

A model is shrunk in its layers, widths and vocabulary alone. Its heads, experts, RoPE and the keys
that transformers ignores stay as published. Keys that only training reads are left out.
"""

from tiny_models import VOCABULARY

SHRUNK = dict(hidden_size=64, intermediate_size=64, num_hidden_layers=2, vocab_size=VOCABULARY)
SLIDING, FULL = "sliding_attention", "full_attention"


def settings(text, **more):
    """From "key=value ...", where each value is a number, true, false, null or a word."""
    words = dict(true=True, false=False, null=None)

    def value(word):
        if word in words or not word[0].isdigit():
            return words.get(word, word)
        return int(word) if word.isdigit() else float(word)

    return {key: value(word) for key, word in (x.split("=") for x in text.split())} | more


def gemma4(text, types, kind="gemma4", **tower):
    usual = settings(
        """attention_bias=false final_logit_softcapping=30.0 global_head_dim=512 head_dim=256
        hidden_activation=gelu_pytorch_tanh hidden_size_per_layer_input=0 rms_norm_eps=1e-6
        attention_k_eq_v=true enable_moe_block=false num_experts=null top_k_experts=null
        num_kv_shared_layers=0 sliding_window=1024 max_position_embeddings=262144 pad_token_id=0
        tie_word_embeddings=true use_bidirectional_attention=vision use_double_wide_mlp=false""",
        rope_parameters={
            FULL: settings("partial_rotary_factor=0.25 rope_theta=1e6 rope_type=proportional"),
            SLIDING: settings("rope_theta=1e4 rope_type=default"),
        },
        layer_types=types,
        num_hidden_layers=len(types),
        vocab_size_per_layer_input=VOCABULARY,
        model_type=f"{kind}_text",
    )
    root = settings("audio_config=null image_token_id=258880 tie_word_embeddings=true")
    return root | dict(
        model_type=kind, text_config=SHRUNK | usual | settings(text), vision_config=tower
    )


def mistral3(text, **more):
    usual = settings("head_dim=128 hidden_act=silu num_attention_heads=32 num_key_value_heads=8")
    tower = settings("model_type=pixtral hidden_size=16 intermediate_size=16 num_hidden_layers=1")
    return settings(
        "model_type=mistral3 image_token_index=10 multimodal_projector_bias=false",
        text_config=SHRUNK
        | usual
        | settings(f"rms_norm_eps=1e-5 sliding_window=null {text}", **more),
        vision_config=tower | dict(num_attention_heads=1),
    )


GEMMA4_TOWER = settings(
    """model_type=gemma4_vision hidden_size=16 intermediate_size=16 num_hidden_layers=1 head_dim=72
    num_attention_heads=1 num_key_value_heads=1 default_output_length=280 standardize=true
    position_embedding_size=64""",
    rope_parameters=settings("rope_theta=100.0 rope_type=default"),
)
LATENT = SHRUNK | settings(
    """attention_bias=false hidden_act=silu kv_lora_rank=512 q_lora_rank=32 qk_rope_head_dim=64
    moe_intermediate_size=16 n_shared_experts=1 norm_topk_prob=true num_nextn_predict_layers=1
    topk_method=noaux_tc tie_word_embeddings=false"""
)
NEMOTRON = SHRUNK | settings(
    """model_type=nemotron_h attention_bias=false chunk_size=128 conv_kernel=4 expand=2 n_groups=8
    layer_norm_epsilon=1e-5 mamba_head_dim=64 mamba_hidden_act=silu mamba_num_heads=8 mlp_bias=false
    mamba_proj_bias=false mlp_hidden_act=relu2 num_logits_to_keep=1 residual_in_fp32=false
    sliding_window=null tie_word_embeddings=false time_step_floor=0.0001 time_step_max=0.1
    time_step_min=0.001 use_bias=false use_conv_bias=true num_hidden_layers=3"""
)
PHI = SHRUNK | settings("model_type=phi3 attention_bias=false hidden_act=silu rms_norm_eps=1e-5")
CONFIGS = {
    "gemma-4-e2b": gemma4(
        """num_attention_heads=8 num_key_value_heads=1 num_global_key_value_heads=null
        attention_k_eq_v=false hidden_size_per_layer_input=256 num_kv_shared_layers=2
        use_double_wide_mlp=true use_bidirectional_attention=null sliding_window=512""",
        [SLIDING, FULL] * 2,
        **GEMMA4_TOWER,
    ),
    "gemma-4-12b": gemma4(
        "num_attention_heads=16 num_key_value_heads=8 num_global_key_value_heads=1",
        [SLIDING, FULL],
        "gemma4_unified",
        **settings("mm_embed_dim=16 output_proj_dims=16 mm_posemb_size=8 patch_size=2"),
    ),
    "gemma-4-26b-a4b": gemma4(
        """num_attention_heads=16 num_key_value_heads=8 num_global_key_value_heads=2
        enable_moe_block=true num_experts=128 top_k_experts=8 moe_intermediate_size=16""",
        [SLIDING, FULL],
        **GEMMA4_TOWER,
    ),
    "gemma-4-31b": gemma4(
        """num_attention_heads=32 num_key_value_heads=16 num_global_key_value_heads=4
        expert_intermediate_size=null""",
        [SLIDING, FULL],
        **GEMMA4_TOWER,
    ),
    "gpt-oss-20b": SHRUNK
    | settings(
        """model_type=gpt_oss attention_bias=true experts_per_token=4 head_dim=64 hidden_act=silu
        initial_context_length=4096 max_position_embeddings=131072 num_attention_heads=64
        num_experts_per_tok=4 num_key_value_heads=8 num_local_experts=32 rms_norm_eps=1e-5
        rope_theta=150000 sliding_window=128 swiglu_limit=7.0 tie_word_embeddings=false""",
        layer_types=[SLIDING, FULL],
        rope_scaling=settings(
            """beta_fast=32.0 beta_slow=1.0 factor=32.0 original_max_position_embeddings=4096
            rope_type=yarn truncate=false"""
        ),
    ),
    "deepseek-v3": LATENT
    | settings(
        """model_type=deepseek_v3 ep_size=1 first_k_dense_replace=1 max_position_embeddings=163840
        moe_layer_freq=1 n_group=8 n_routed_experts=256 num_attention_heads=128 v_head_dim=128
        num_experts_per_tok=8 num_key_value_heads=128 qk_nope_head_dim=128 rms_norm_eps=1e-6
        rope_theta=10000 routed_scaling_factor=2.5 scoring_func=sigmoid topk_group=4""",
        rope_scaling=settings(
            """beta_fast=32 beta_slow=1 factor=40 mscale=1.0 mscale_all_dim=1.0 type=yarn
            original_max_position_embeddings=4096"""
        ),
    ),
    "glm-4.7-flash": LATENT
    | settings(
        """model_type=glm4_moe_lite first_k_dense_replace=1 max_position_embeddings=202752 n_group=1
        n_routed_experts=64 num_attention_heads=20 num_experts_per_tok=4 num_key_value_heads=20
        partial_rotary_factor=1.0 qk_nope_head_dim=192 rms_norm_eps=1e-5 rope_scaling=null
        rope_theta=1000000 routed_scaling_factor=1.8 topk_group=1 v_head_dim=256"""
    ),
    "ministral-3-3b": mistral3(
        "model_type=ministral3 max_position_embeddings=262144 tie_word_embeddings=true",
        rope_parameters=settings(
            """beta_fast=32.0 beta_slow=1.0 factor=16.0 llama_4_scaling_beta=0.1 mscale=1.0
            mscale_all_dim=1.0 original_max_position_embeddings=16384 rope_theta=1e6
            rope_type=yarn type=yarn"""
        ),
    ),
    "mistral-small-3.2": mistral3(
        "model_type=mistral max_position_embeddings=131072 rope_theta=1e9"
    ),
    "nemotron-h-56b": NEMOTRON
    | settings(
        """attention_head_dim=128 hybrid_override_pattern=M*- max_position_embeddings=8192
        num_attention_heads=64 num_key_value_heads=8 rms_norm_eps=1e-5 ssm_state_size=256
        time_step_rank=512""",
        time_step_limit=[0.0, float("inf")],
    ),
    "nemotron-3-nano": NEMOTRON
    | settings(
        """head_dim=128 hybrid_override_pattern=M*E mamba_ssm_cache_dtype=float32 n_group=1
        max_position_embeddings=262144 moe_intermediate_size=16 n_routed_experts=128 norm_eps=1e-5
        moe_shared_expert_intermediate_size=32 n_shared_experts=1 norm_topk_prob=true topk_group=1
        num_attention_heads=32 num_experts_per_tok=6 num_key_value_heads=2 rope_theta=10000
        partial_rotary_factor=1.0 routed_scaling_factor=2.5 ssm_state_size=128"""
    ),
    "lfm2-1.2b": settings(
        """model_type=lfm2 block_auto_adjust_ff_dim=true block_dim=256 block_ff_dim=300
        block_ffn_dim_multiplier=1.0 block_multiple_of=256 block_norm_eps=1e-5 block_use_swiglu=true
        conv_L_cache=3 conv_bias=false conv_dim=256 conv_dim_out=256 hidden_size=256 norm_eps=1e-5
        max_position_embeddings=128000 num_attention_heads=4 num_heads=4 num_hidden_layers=2
        num_key_value_heads=1 rope_theta=1e6 use_pos_enc=true""",
        full_attn_idxs=[1],
        vocab_size=VOCABULARY,
    ),
    "lfm2-8b-a1b": settings(
        """model_type=lfm2_moe conv_L_cache=3 conv_bias=false hidden_size=256 intermediate_size=256
        max_position_embeddings=128000 moe_intermediate_size=32 norm_eps=1e-5 norm_topk_prob=true
        num_attention_heads=4 num_dense_layers=1 num_experts=32 num_experts_per_tok=4
        num_hidden_layers=2 num_key_value_heads=1 rope_theta=1e6 routed_scaling_factor=1.0
        use_expert_bias=true""",
        layer_types=["conv", "full_attention"],
        vocab_size=VOCABULARY,
    ),
    "phi-4": PHI
    | settings(
        """hidden_size=512 num_attention_heads=4 num_key_value_heads=1 max_position_embeddings=16384
        original_max_position_embeddings=16384 rope_scaling=null rope_theta=250000 pad_token_id=0
        sliding_window=null tie_word_embeddings=false"""
    ),
    "phi-4-mini": PHI
    | settings(
        """hidden_size=384 num_attention_heads=3 num_key_value_heads=1 full_attn_mod=1
        interpolate_factor=1 lm_head_bias=false max_position_embeddings=131072 mlp_bias=false
        original_max_position_embeddings=4096 partial_rotary_factor=0.75 rope_theta=1e4
        sliding_window=262144 pad_token_id=0 tie_word_embeddings=true""",
        rope_scaling=dict(
            type="longrope",
            short_factor=[1.0] * 48,
            long_factor=[min(1.118320672**i, 48) for i in range(48)],
        ),
    ),
}
