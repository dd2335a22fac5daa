"""Models with published settings: shrunk against transformers, and whole from headers alone."""

import json

import pytest
from command import EXACT_TOLERANCE, planish, worst_row_error
from family_folders import model, reference
from family_recipes import PUBLISHED
from model_library import EXACT, logits_on
from published_configs import CONFIGS
from raw_files import safetensors_bytes, safetensors_header
from tiny_models import TOKENS


@pytest.mark.parametrize("name", PUBLISHED)
def test_exact_logits_match_transformers(device, name):
    actual = logits_on(device, model(name), TOKENS, precision=EXACT, prefill=132, chunk=50)
    assert worst_row_error(actual, reference(name)) <= EXACT_TOLERANCE


def fp8(name, rows, columns):
    blocks = [-(-rows // 128), -(-columns // 128)]
    return {
        f"{name}.weight": ("F8_E4M3", [rows, columns]),
        f"{name}.weight_scale_inv": ("F32", blocks),
    }


def nvfp4(name, rows, columns):
    parts = dict(
        weight=("U8", [rows, columns // 2]), weight_scale=("F8_E4M3", [rows, columns // 16])
    )
    parts |= dict(weight_scale_2=("F32", []), input_scale=("F32", []))
    return {f"{name}.{part}": entry for part, entry in parts.items()}


def deepseek_layer(index, linear):
    def mlp(name, width):
        shapes = dict(gate=(width, 7168), up=(width, 7168), down=(7168, width))
        return {f"{name}.{part}_proj": shape for part, shape in shapes.items()}

    attention = dict(q_a_proj=(1536, 7168), q_b_proj=(24576, 1536), o_proj=(7168, 16384))
    attention |= dict(kv_a_proj_with_mqa=(576, 7168), kv_b_proj=(32768, 512))
    shapes = {f"self_attn.{name}": shape for name, shape in attention.items()}
    norms = {"input": 7168, "post_attention": 7168, "self_attn.q_a": 1536, "self_attn.kv_a": 512}
    tensors = {f"{name}_layernorm.weight": ("BF16", [size]) for name, size in norms.items()}
    if index < 3:
        shapes |= mlp("mlp", 18432)
    else:
        for expert in ["shared_experts", *(f"experts.{i}" for i in range(256))]:
            shapes |= mlp(f"mlp.{expert}", 2048)
        tensors["mlp.gate.weight"] = ("BF16", [256, 7168])
        tensors["mlp.gate.e_score_correction_bias"] = ("F32", [256])
    if index == 61:
        tensors["eh_proj.weight"] = ("BF16", [7168, 14336])
    for name, shape in shapes.items():
        tensors |= linear(name, *shape)
    return {f"model.layers.{index}.{name}": entry for name, entry in tensors.items()}


@pytest.mark.parametrize("linear", [fp8, nvfp4])
def test_deepseek_v3_opens_at_its_full_size(tmp_path, linear):
    """It has over 90,000 tensors in FP8, and twice that in NVFP4. The files here are holes."""
    ends = {
        name: ("BF16", [129280, 7168]) for name in ("lm_head.weight", "model.embed_tokens.weight")
    }
    shards = [ends | {"model.norm.weight": ("BF16", [7168])}]
    shards += [deepseek_layer(i, linear) for i in range(62)]
    places = {}
    for number, tensors in enumerate(shards, 1):
        header, size = safetensors_header(tensors)
        path = tmp_path / f"model-{number:05}-of-{len(shards):05}.safetensors"
        with open(path, "wb") as file:
            file.truncate(file.write(safetensors_bytes(header)) + size)
        places |= dict.fromkeys(tensors, path.name)
    sizes = dict(hidden_size=7168, intermediate_size=18432, moe_intermediate_size=2048)
    sizes |= dict(
        num_hidden_layers=61, first_k_dense_replace=3, q_lora_rank=1536, vocab_size=129280
    )
    method = dict(quant_method="fp8" if linear is fp8 else "modelopt", weight_block_size=[128, 128])
    config = CONFIGS["deepseek-v3"] | sizes | dict(quantization_config=method)
    (tmp_path / "config.json").write_text(json.dumps(config))
    index = json.dumps(dict(weight_map=places), indent=2)
    (tmp_path / "model.safetensors.index.json").write_text(index)
    report = json.loads(planish("inspect", tmp_path, "--json", "--context", 4096).stdout)
    assert len(places) > 90_000 and round(report["parameters"] / 1e9) == 671
    assert report["memory"]["cache_bytes"] // (61 * 4096 * 2) in range(576, 600)
