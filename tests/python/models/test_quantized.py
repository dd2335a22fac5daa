"""FP8, AWQ, GPTQ, compressed-tensors and NVFP4 folders load without loss, or are refused."""

import json
import re
import shutil

import numpy as np
import pytest
import quantized_models
from checkpoint_reader import Checkpoint
from command import kept_model, mean_kl, planish, refusal, worst_row_error
from model_library import EXACT, logits_on, steady_logits
from quantized_models import RECIPES
from tiny_models import TOKENS

PROMPT, MIXED = TOKENS[:44], dict(prefill=40, chunk=37)


def model(name):
    return kept_model(quantized_models, name)


@pytest.mark.parametrize("name", RECIPES)
def test_weights_decode_as_their_judge_does(name):
    checkpoint, shown = Checkpoint(model(name)), set()
    for tensor, expected in np.load(model(name) / "decoded.npz").items():
        expert = re.search(r"experts\.(\d+)", tensor)
        tensor = tensor.replace(expert[0], "switch_mlp") if expert else tensor
        shown.add(tensor)
        actual = checkpoint[tensor][int(expert[1])] if expert else checkpoint[tensor]
        # NVFP4's two scales make a product that must be rounded.
        np.testing.assert_allclose(actual, expected, rtol=2**-21 if "nvfp4" in name else 0)
        if expected.ndim == 2 and not expert and len(expected) > 14:
            assert checkpoint.rows(tensor, 3, 11).tobytes() == actual[3:14].tobytes()
    assert shown == set(checkpoint.shapes)


@pytest.mark.parametrize("name", RECIPES)
def test_logits_match_transformers(device, name):
    reference = np.load(model(name) / "reference.npy")[: len(PROMPT)]
    exact = logits_on(device, model(name), PROMPT, precision=EXACT, **MIXED)
    assert worst_row_error(exact, reference) <= 2e-4
    assert mean_kl(steady_logits(device, model(name), PROMPT, **MIXED), reference) <= 5e-3


@pytest.mark.parametrize("name", RECIPES)
def test_weights_take_little_more_memory_than_their_file(device, name):
    report = json.loads(planish("inspect", model(name), "--json", "--device", device).stdout)
    assert report["memory"]["weight_bytes"] <= 1.15 * report["file_bytes"]


def refused(name, tmp_path, tensors=None, **settings):
    from safetensors.torch import load_file, save_file

    folder = shutil.copytree(model(name), tmp_path / "model", copy_function=shutil.copyfile)
    config = json.loads((folder / "config.json").read_text())
    config.get("quantization_config", {}).update(settings)
    (folder / "config.json").write_text(json.dumps(config))
    stored = load_file(folder / "model.safetensors")
    for part, (source, change) in (tensors or {}).items():
        layer = "model.layers.0.self_attn.o_proj."
        stored[layer + part] = change(stored[layer + source]).clone()
    save_file(stored, folder / "model.safetensors")
    return refusal("logits", folder, "--tokens", 1, "-o", tmp_path / "l.npy")


def scheme(**weights):
    return dict(weights=dict(type="int", **weights))


@pytest.mark.parametrize(
    "name, settings, cause",
    [
        ("gptq4", dict(desc_act=True), "desc_act"),
        ("gptq4", dict(checkpoint_format="marlin"), '"marlin" is not supported'),
        ("gptq4", dict(checkpoint_format="gptq_v2"), "zero points are not all 8"),
        ("gptq4-zeros", dict(sym=True), "zero points are not all 8"),
        ("awq", dict(version="gemv"), '"gemv" is not supported'),
        ("awq", dict(quant_method="gptq"), "do not fit"),
        ("fp8-block", dict(weight_block_size=None), "do not divide it into blocks"),
        ("ct-int8", dict(quant_method="fp8"), "stored as i8 are not supported"),
        ("ct-w4", dict(format="marlin-24"), "format marlin-24"),
        ("ct-w4", dict(sparsity_config=dict(format="sparse-24-bitmask")), "sparse-24-bitmask"),
        ("ct-w4", dict(transform_config=dict(config_groups={})), "transform_config"),
        ("ct-w4", dict(config_groups={}), "none of config_groups fits"),
        ("ct-w4", dict(config_groups=dict(a=scheme(num_bits=2, group_size=256))), "at 2 bits"),
        (
            "ct-w4",
            dict(config_groups={str(n): scheme(num_bits=n, group_size=512 // n) for n in (4, 8)}),
            "two of config_groups",
        ),
    ],
)
def test_a_setting_is_refused_by_name(tmp_path, name, settings, cause):
    assert cause in refused(name, tmp_path, **settings)


@pytest.mark.parametrize(
    "name, part, source, change, cause",
    [
        ("gptq4", "g_idx", "g_idx", lambda x: x.flip(0), "g_idx puts the columns in another order"),
        ("ct-w4", "weight_g_idx", "weight_shape", lambda x: x, "actorder"),
        ("ct-w4-zeros", "weight_zero_point", "weight_zero_point", lambda x: x[1:], "zero points"),
        ("modelopt-nvfp4", "pre_quant_scale", "input_scale", lambda x: x, "pre_quant_scale"),
        ("modelopt-nvfp4", "weight_scale_2", "input_scale", lambda x: x * 0, "zero or not finite"),
        ("ct-fp8-channel", "weight", "weight", lambda x: x.half(), "stored as f16"),
    ],
)
def test_a_tensor_is_refused_by_name(tmp_path, name, part, source, change, cause):
    message = refused(name, tmp_path, {part: (source, change)})
    assert cause in message and "o_proj" in message


def test_quantize_refuses_what_is_quantised_already(tmp_path):
    assert "not f32, f16 or bf16" in refusal("quantize", model("awq"), "-o", tmp_path / "out")
