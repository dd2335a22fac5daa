"""Latent attention from files that hold its two up-projections as one quantised matrix."""

import gguf
import numpy as np
import pytest
import quantized_models
from command import EXACT_TOLERANCE, logits, refusal, worst_row_error
from family_folders import model, reference
from family_recipes import MLA
from gguf_files import Type, decode, write_gguf
from tiny_models import TOKENS, Recipe

WIDE = dict(num_hidden_layers=1, q_lora_rank=128, v_head_dim=96, intermediate_size=128)


@pytest.mark.parametrize("name", ["ct-fp8-block", "ct-w4", "ct-nvfp4", "awq", "ct-w4-act"])
def test_a_quantised_folder_matches_transformers(tmp_path, device, name):
    recipe = Recipe("deepseek_v3", MLA | WIDE, dtype="float16")
    decoded = quantized_models.write_quantized(tmp_path, recipe, quantized_models.RECIPES[name][1])
    np.savez(tmp_path / "decoded.npz", **{key: x.numpy() for key, x in decoded.items()})
    quantized_models.write_reference(tmp_path)
    actual = logits(tmp_path, TOKENS, "--device", device, "--precision", "exact", "--prefill", 130)
    assert worst_row_error(actual, np.load(tmp_path / "reference.npy")) <= EXACT_TOLERANCE


def rewrite_gguf(path, changes, keeps_stacks=True):
    """Copies DeepSeek's file, with its up-projection as the converter used to write it."""
    reader = gguf.GGUFReader(model("deepseek3-gguf") / "model.gguf")

    def describe(writer):
        for key, field in reader.fields.items():
            value = changes.get(key.removeprefix("deepseek2."), field.contents())
            if key.startswith("deepseek2.") and value is not None:
                writer.add_key_value(key, value, field.types[0])

    tensors = {tensor.name: (tensor.data, tensor.tensor_type) for tensor in reader.tensors}
    take = tensors.get if keeps_stacks else tensors.pop
    for name in [name for name in tensors if "attn_k_b" in name]:
        keys, values = decode(*take(name)), decode(*take(name.replace("k_b", "v_b")))
        both = np.concatenate([keys.swapaxes(1, 2), values], 1).reshape(-1, values.shape[-1])
        tensors[name.replace("k_b", "kv_b")] = gguf.quantize(both, Type.Q8_0), Type.Q8_0
    return write_gguf(path, "deepseek2", tensors, describe)


OLDER_KEYS = {
    "attention.key_length": 96,
    "attention.value_length": 48,
    "attention.head_count_kv": 4,
}
OLDER_KEYS |= {"attention.key_length_mla": None, "attention.value_length_mla": None}


@pytest.mark.parametrize("changes, keeps_stacks", [(OLDER_KEYS, False), ({}, True)])
def test_an_older_gguf_file_matches_transformers(tmp_path, changes, keeps_stacks):
    path = rewrite_gguf(tmp_path / "model.gguf", changes, keeps_stacks)
    actual = logits(path, TOKENS, "--precision", "exact")
    assert worst_row_error(actual, reference("deepseek3-gguf")) <= EXACT_TOLERANCE


def test_deepseek_v2s_routing_is_refused_by_name(tmp_path):
    path = rewrite_gguf(tmp_path / "model.gguf", {"expert_gating_func": 1})
    assert 'scoring_func is "softmax"' in refusal(
        "logits", path, "--tokens", 1, "-o", tmp_path / "l"
    )
