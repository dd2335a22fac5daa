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


@pytest.mark.parametrize("block", [[32, 16], [128, 128]], ids=str)
@pytest.mark.parametrize("name", ["qwen3-moe-stacked", "qwen3-vl-moe", "gpt-oss"])
def test_fp8_experts_in_stacks_either_way_round(device, tmp_path, name, block):
    """The last two have theirs transposed, and gpt-oss its gate and up in alternate rows."""
    import torch
    from family_folders import altered
    from safetensors.torch import load_file, save_file

    plain, folder = altered(name, tmp_path / "plain"), altered(name, tmp_path)
    decoded = load_file(plain / "model.safetensors")
    stored = dict(decoded)
    torch.manual_seed(0)
    for key in [key for key, x in stored.items() if ".experts." in key and x.ndim == 3]:
        parts = [quantized_models.fp8(matrix, block)[0] for matrix in stored[key]]
        codes, scales = (torch.stack([each[part] for each in parts]) for part in parts[0])
        stored |= {key: codes, f"{key}_scale_inv": scales}
        spread = scales.repeat_interleave(block[0], 1).repeat_interleave(block[1], 2)
        decoded[key] = codes.float() * spread[:, : codes.shape[1], : codes.shape[2]]
    save_file(decoded, plain / "model.safetensors")
    save_file(stored, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = dict(quant_method="fp8", weight_block_size=block)
    (folder / "config.json").write_text(json.dumps(config))

    ours, theirs = Checkpoint(folder), Checkpoint(plain)
    assert list(ours.types.values()).count("fp8") >= 3
    assert all(np.array_equal(ours[tensor], theirs[tensor]) for tensor in theirs.shapes)
    actual, expected = (logits_on(device, x, PROMPT, precision=EXACT) for x in (folder, plain))
    assert worst_row_error(actual, expected) <= 2e-4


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
        ("gptq4", dict(desc_act=True), "experts with act-order (desc_act"),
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
        ("gptq4-act", "g_idx", "g_idx", lambda x: x + 1, "names group 2, and there are 2"),
        ("gptq4-act", "g_idx", "g_idx", lambda x: x - 1, "names group -1"),
        ("gptq4", "g_idx", "g_idx", lambda x: x // 2, "group 0 has more than its 128 columns"),
        ("gptq8-act-zeros", "g_idx", "g_idx", lambda x: x[1:], "g_idx do not fit"),
        ("ct-w4-act", "weight_g_idx", "weight_g_idx", lambda x: x * 0, "g_idx is damaged"),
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
