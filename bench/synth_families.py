"""The published shapes of Gemma 4, gpt-oss and GLM-4.7-Flash for synth_model.py, in MLX's names.

Attention and experts are made weak by their norms, so that rows stay apart and route evenly.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

Config = dict[str, Any]


class Weight(NamedTuple):
    name: str  # a matrix's is without ".weight"
    shape: tuple[int, ...]
    value: float | None = None  # of every element; None for a random matrix, to be quantised
    is_mxfp4: bool = False  # whatever the others are


def gemma4_config(layers: int, dim: int, ffn: int, heads: int, kv: int, **more: Any) -> Config:
    types = ["sliding_attention"] * 5 + ["full_attention"]
    config: Config = dict(model_type="gemma4_text", vocab_size=262144, tie_word_embeddings=True)
    config |= dict(num_hidden_layers=layers, hidden_size=dim, intermediate_size=ffn)
    config |= dict(num_attention_heads=heads, num_key_value_heads=kv, attention_k_eq_v=True)
    config |= dict(head_dim=256, global_head_dim=512, layer_types=types * (layers // 6))
    config |= dict(sliding_window=1024, max_position_embeddings=262144, use_double_wide_mlp=False)
    config |= dict(hidden_size_per_layer_input=0, num_kv_shared_layers=0)
    return config | dict(final_logit_softcapping=30.0) | more


EDGE = dict(hidden_size_per_layer_input=256, num_kv_shared_layers=18, attention_k_eq_v=False)
EDGE |= dict(sliding_window=512, max_position_embeddings=131072)
A4B = dict(enable_moe_block=True, num_experts=128, top_k_experts=8, moe_intermediate_size=704)
OSS: Config = dict(model_type="gpt_oss", vocab_size=201088, num_hidden_layers=24, hidden_size=2880)
OSS |= dict(num_attention_heads=64, num_key_value_heads=8, head_dim=64, sliding_window=128)
OSS |= dict(intermediate_size=2880, num_local_experts=32, num_experts_per_tok=4)
OSS_YARN = dict(rope_type="yarn", factor=32.0, original_max_position_embeddings=4096)
OSS |= dict(rope_scaling=OSS_YARN | dict(truncate=False), max_position_embeddings=131072)
GLM: Config = dict(model_type="glm4_moe_lite", vocab_size=154880, num_hidden_layers=47)
GLM |= dict(hidden_size=2048, intermediate_size=10240, num_attention_heads=20, rope_theta=1e6)
GLM |= dict(q_lora_rank=768, kv_lora_rank=512, qk_nope_head_dim=192, qk_rope_head_dim=64)
GLM |= dict(v_head_dim=256, n_routed_experts=64, num_experts_per_tok=4, moe_intermediate_size=1536)
CONFIGS = {
    "gemma4-e4b": gemma4_config(42, 2560, 10240, 8, 2, **EDGE),
    "gemma4-12b": gemma4_config(48, 3840, 15360, 16, 8, num_global_key_value_heads=1),
    "gemma4-31b": gemma4_config(60, 5376, 21504, 32, 16, num_global_key_value_heads=4),
    "gemma4-26b-a4b": gemma4_config(30, 2816, 2112, 16, 8, num_global_key_value_heads=2, **A4B),
    "gpt-oss-20b": OSS,
    "glm-4.7-flash": GLM,
}


def norm(name: str, size: int, gain: float = 1.0) -> Weight:
    return Weight(f"{name}.weight", (size,), gain)


def mlp(name: str, dim: int, width: int, *experts: int) -> Iterator[Weight]:
    yield Weight(f"{name}.gate_proj", (*experts, width, dim))
    yield Weight(f"{name}.up_proj", (*experts, width, dim))
    yield Weight(f"{name}.down_proj", (*experts, dim, width))


def gemma4_layer(c: Config, index: int) -> Iterator[Weight]:
    d, own = c["hidden_size"], c["hidden_size_per_layer_input"]
    is_full = c["layer_types"][index] == "full_attention"
    reuses_keys = is_full and c["attention_k_eq_v"]
    head = c["global_head_dim" if is_full else "head_dim"]
    q = head * c["num_attention_heads"]
    kv = head * c["num_global_key_value_heads" if reuses_keys else "num_key_value_heads"]
    yield from [Weight("self_attn.q_proj", (q, d)), Weight("self_attn.o_proj", (d, q))]
    yield from [norm("input_layernorm", d), norm("self_attn.q_norm", head)]
    if index < c["num_hidden_layers"] - c["num_kv_shared_layers"]:
        yield from [Weight("self_attn.k_proj", (kv, d)), norm("self_attn.k_norm", head, 0.125)]
        yield from [] if reuses_keys else [Weight("self_attn.v_proj", (kv, d))]
    yield from [norm("post_attention_layernorm", d, 0.05), norm("pre_feedforward_layernorm", d)]
    yield from mlp("mlp", d, c["intermediate_size"])
    yield from [norm("post_feedforward_layernorm", d, 0.1), Weight("layer_scalar", (1,), 1.0)]
    if own:
        yield from [
            Weight("per_layer_input_gate", (own, d)),
            Weight("per_layer_projection", (d, own)),
        ]
        yield norm("post_per_layer_input_norm", d, 0.1)
    if experts := c.get("num_experts"):
        yield from [Weight("router.proj", (experts, d)), Weight("router.scale", (d,), 32.0)]
        yield Weight("router.per_expert_scale", (experts,), 1.0)
        yield from mlp("experts.switch_glu", d, c["moe_intermediate_size"], experts)
        yield from [norm("pre_feedforward_layernorm_2", d), norm("post_feedforward_layernorm_1", d)]
        yield norm("post_feedforward_layernorm_2", d, 0.25)


def gpt_oss_layer(c: Config, _: int) -> Iterator[Weight]:
    d, heads, experts = c["hidden_size"], c["num_attention_heads"], c["num_local_experts"]
    q, kv = heads * c["head_dim"], c["num_key_value_heads"] * c["head_dim"]
    shapes = dict(q=(q, d), k=(kv, d), v=(kv, d), o=(d, q))
    linears = [Weight(f"self_attn.{name}_proj", shape) for name, shape in shapes.items()]
    linears += [Weight("mlp.router", (experts, d))]
    linears += [
        w._replace(is_mxfp4=True) for w in mlp("mlp.experts", d, c["intermediate_size"], experts)
    ]
    for linear in linears:
        yield from [linear, Weight(f"{linear.name}.bias", linear.shape[:-1], 0.0)]
    yield from [norm("input_layernorm", d, 0.0025), norm("post_attention_layernorm", d, 0.005)]
    yield Weight("self_attn.sinks", (heads,), 1.0)


def glm_layer(c: Config, index: int) -> Iterator[Weight]:
    d, heads, experts = c["hidden_size"], c["num_attention_heads"], c["n_routed_experts"]
    rank, latent, value = c["q_lora_rank"], c["kv_lora_rank"], c["v_head_dim"]
    plain, rotary = c["qk_nope_head_dim"], c["qk_rope_head_dim"]
    yield from [norm("input_layernorm", d), norm("post_attention_layernorm", d, 0.08)]
    yield from [Weight("self_attn.q_a_proj", (rank, d)), norm("self_attn.q_a_layernorm", rank, 8.0)]
    yield Weight("self_attn.q_b_proj", (heads * (plain + rotary), rank))
    yield Weight("self_attn.kv_a_proj_with_mqa", (latent + rotary, d))
    yield norm("self_attn.kv_a_layernorm", latent, 0.005)
    yield Weight("self_attn.embed_q", (heads, latent, plain))
    yield Weight("self_attn.unembed_out", (heads, value, latent))
    yield Weight("self_attn.o_proj", (d, heads * value))
    if index == 0:
        yield from mlp("mlp", d, c["intermediate_size"])
        return
    yield Weight("mlp.gate", (experts, d))
    yield Weight("mlp.gate.e_score_correction_bias", (experts,), 0.0)
    yield from mlp("mlp.switch_mlp", d, c["moe_intermediate_size"], experts)
    yield from mlp("mlp.shared_experts", d, c["moe_intermediate_size"])


LAYERS = dict(gemma4_text=gemma4_layer, gpt_oss=gpt_oss_layer, glm4_moe_lite=glm_layer)


def weights(c: Config) -> Iterator[Weight]:
    d, vocabulary, layers = c["hidden_size"], c["vocab_size"], c["num_hidden_layers"]
    yield Weight("model.embed_tokens", (vocabulary, d))
    # A tied head would otherwise be all but sure of the token that it was given.
    yield norm("model.norm", d, 0.05 if c.get("tie_word_embeddings") else 1.0)
    if not c.get("tie_word_embeddings"):
        yield Weight("lm_head", (vocabulary, d))
    if own := c.get("hidden_size_per_layer_input"):
        yield Weight("model.embed_tokens_per_layer", (vocabulary, layers * own))
        yield Weight("model.per_layer_model_projection", (layers * own, d))
        yield norm("model.per_layer_projection_norm", own)
    for i in range(layers):
        for weight in LAYERS[c["model_type"]](c, i):
            yield weight._replace(name=f"model.layers.{i}.{weight.name}")
