"""Each setting of config.json or GGUF that can change a result is honoured or refused by name."""

import json

import gguf
import pytest
import torch
from command import EXACT_TOLERANCE, logits, refusal, worst_row_error
from family_folders import altered, model
from gguf_files import Type, interleave, write_gguf
from tiny_models import TOKENS, WINDOW, judge_logits, load_judge

PROMPT = TOKENS[: 2 * WINDOW]
SLIDING, FULL = "sliding_attention", "full_attention"


def error(path, judge):
    actual = logits(path, PROMPT, "--precision", "exact")
    return worst_row_error(actual, judge_logits(judge, PROMPT))


def refused(path, tmp_path):
    return refusal("logits", path, "--tokens", 1, "-o", tmp_path / "l.npy")


@pytest.mark.parametrize(
    "name, changes",
    [
        ("gemma3-multimodal", dict(final_logit_softcapping=2.0)),
        ("qwen3-vl", dict(rope_scaling={})),
        ("qwen3-moe", dict(rope_scaling=dict(type="dynamic", factor=4.0))),
        (
            "qwen3-moe",
            dict(use_sliding_window=True, sliding_window=WINDOW, layer_types=[FULL, SLIDING]),
        ),
        ("qwen3.5-moe-text", dict(decoder_sparse_step=2, mlp_only_layers=[0])),
        ("smollm3-sliding", dict(use_sliding_window=False, layer_types=[SLIDING, FULL] * 2)),
        ("phi4-mini", dict(original_max_position_embeddings=100, max_position_embeddings=900)),
    ],
)
def test_a_setting_means_what_it_does_in_transformers(tmp_path, name, changes):
    from transformers import AutoModelForImageTextToText

    folder = altered(name, tmp_path, **changes)
    if "text_config" in json.loads((folder / "config.json").read_text()):
        options = dict(dtype=torch.float32, attn_implementation="eager")
        judge = AutoModelForImageTextToText.from_pretrained(folder, **options).requires_grad_(False)
    else:
        judge = load_judge(folder)
    judge.config.get_text_config().use_cache = False
    assert error(folder, judge) <= EXACT_TOLERANCE


@pytest.mark.parametrize(
    "changes", [dict(is_causal=False), dict(per_layer_config={"1": dict(rms_norm_eps=0.1)})]
)
def test_a_setting_of_any_model_is_refused_by_name(tmp_path, changes):
    assert next(iter(changes)) in refused(altered("qwen3-moe", tmp_path, **changes), tmp_path)


def as_gguf(path, judge, architecture="llama", keys=None, tensors=None):
    """The judge's weights, with the keys that llama.cpp needs. None leaves out a key or tensor."""
    config, head = judge.config, judge.model.layers[0].self_attn.head_dim
    keys = {
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "rope.freq_base": config.rope_parameters["rope_theta"],
    } | (keys or {})
    names, stored = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, config.num_hidden_layers), {}
    for name, values in judge.named_parameters():
        values = values.numpy()
        if not architecture.startswith("qwen") and ("q_proj" in name or "k_proj" in name):
            values = interleave(values, len(values) // head)
        stored[names.get_name(name, (".weight", ".bias"))] = values
    stored |= {name: x if x is None else x.numpy() for name, x in (tensors or {}).items()}

    def describe(writer):
        for key, value in keys.items():
            if value is not None:
                kind = gguf.GGUFValueType.get_type(value)
                writer.add_key_value(f"{architecture}.{key}", value, kind)

    stored = {name: (values, Type.F32) for name, values in stored.items() if values is not None}
    return write_gguf(path / "m.gguf", architecture, stored, describe)


@pytest.fixture
def llama(tiny_model):
    return load_judge(tiny_model("llama"))


def test_gguf_adds_each_bias_that_it_holds(tiny_model, tmp_path):
    judge = load_judge(tiny_model("llama-biases"))
    judge.lm_head.bias = torch.nn.Parameter(torch.arange(211) / 100, requires_grad=False)
    for layer in judge.model.layers:
        layer.self_attn.o_proj.bias = layer.mlp.up_proj.bias = None
    assert (
        error(as_gguf(tmp_path, judge, keys={"rope.scale_linear": 2.0}), judge) <= EXACT_TOLERANCE
    )


def test_gguf_scales_rotated_heads_by_its_factor(llama, tmp_path):
    llama.model.rotary_emb.attention_scaling = 1.25
    path = as_gguf(tmp_path, llama, keys={"rope.scaling.attn_factor": 1.25})
    assert error(path, llama) <= EXACT_TOLERANCE


@pytest.mark.parametrize("trained, factor", [(len(PROMPT), 2), (len(PROMPT) - 1, 5)])
def test_a_llama_gguf_may_hold_longropes_factors(llama, tmp_path, trained, factor):
    llama.model.rotary_emb.inv_freq /= factor
    factors = {"short": torch.full([8], 2.0), "long": torch.full([8], 5.0)}
    tensors = {f"rope_factors_{name}.weight": values for name, values in factors.items()}
    keys = {"rope.scaling.original_context_length": trained}
    assert error(as_gguf(tmp_path, llama, keys=keys, tensors=tensors), llama) <= EXACT_TOLERANCE


def test_gguf_may_give_a_size_for_each_layer(llama, tmp_path):
    keys = {"feed_forward_length": [96, 96], "attention.head_count": [4, 4]}
    assert error(as_gguf(tmp_path, llama, keys=keys), llama) <= EXACT_TOLERANCE


def test_a_key_that_gguf_leaves_out_has_llama_cpps_default(tmp_path):
    from transformers import AutoConfig, AutoModelForCausalLM

    sizes = dict(vocab_size=211, hidden_size=64, intermediate_size=32, num_hidden_layers=1)
    heads = dict(num_attention_heads=2, num_key_value_heads=2, head_dim=32)
    torch.manual_seed(0)
    config = AutoConfig.for_model("qwen3", **sizes, **heads, initializer_range=0.2)
    judge = AutoModelForCausalLM.from_config(config).requires_grad_(False)
    keys = {"rope.freq_base": None, "attention.head_count_kv": None}
    assert error(as_gguf(tmp_path, judge, "qwen3vl", keys), judge) <= EXACT_TOLERANCE


@pytest.mark.parametrize(
    "changes, cause",
    [
        (dict(keys={"attention.causal": False}), "is_causal is false"),
        (dict(keys={"attention.value_length": 8}), "llama.attention.value_length is 8"),
        (dict(keys={"rope.dimension_count_swa": 8}), "llama.rope.dimension_count_swa is 8"),
        (dict(keys={"rope.section_order": "txyz"}), "llama.rope.section_order"),
        (dict(keys={"expert_group_count": 2}), "llama.expert_group_count is 2"),
        (dict(keys={"attention.head_count_kv": [4, 2]}), "num_key_value_heads must be an integer"),
        (dict(tensors={"blk.1.ffn_up.scale": torch.ones(1)}), "blk.1.ffn_up.scale is not supp"),
        (dict(tensors={"blk.0.attn_q_norm.weight": torch.ones(16)}), "attn_q_norm.weight is not"),
        (dict(architecture="mistral"), 'GGUF architecture "mistral" is not supported'),
    ],
)
def test_what_llama_cpp_would_apply_is_refused_by_name(llama, tmp_path, changes, cause):
    assert cause in refused(as_gguf(tmp_path, llama, **changes), tmp_path)


def test_ggufs_sections_of_rope_reach_the_config():
    from checkpoint_reader import Checkpoint

    config = Checkpoint(model("qwen3-vl-gguf")).config
    assert config["rope_scaling"]["mrope_section"][:3] == [4, 2, 2]
