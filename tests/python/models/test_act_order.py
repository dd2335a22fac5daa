"""Weights whose g_idx scatters their groups. test_quantized.py has other programs decode them.

These files are packed here, from codes whose values transformers gets as plain weights.
"""

import json
import re
import shutil

import numpy as np
import pytest
import tiny_models
from command import EXACT_TOLERANCE, FAST_KL, logits, mean_kl, planish, refusal, worst_row_error
from family_folders import altered, write_adapter
from model_library import EXACT, logits_on, steady_logits
from tiny_models import TOKENS, Recipe, judge_logits, load_judge

PROMPT, MIXED, GROUP = TOKENS[:44], dict(prefill=40, chunk=37), 32
LLAMA = Recipe("llama", dict(intermediate_size=256), dtype="float16")


def by_input(name):
    return re.sub(r"\b([qkv]|gate|up)_proj", "first", name)


def pack(weight, seed):
    """GPTQ's parts at 4 bits, and their values. Without a seed, the groups are in order."""
    import torch

    rows, columns = weight.shape
    groups = np.arange(columns, dtype=np.int32) // GROUP
    groups = np.random.default_rng(list(seed.encode())).permutation(groups) if seed else groups
    draw = np.random.default_rng(weight.float().numpy().view(np.uint32)[0, :4])
    codes = draw.integers(1, 16, (columns, rows), np.uint32)
    scales = (draw.uniform(0.5, 1.5, (columns // GROUP, rows)) / 4 / columns**0.5).astype("f2")
    words = sum(codes[i::8] << 4 * i for i in range(8)).view(np.int32)
    zeros = np.full((len(scales), rows // 8), 0x77777777, np.int32)
    parts = dict(qweight=words, qzeros=zeros, scales=scales, g_idx=groups)
    values = ((codes.astype("f") - 8) * scales[groups]).T.copy()
    return {k: torch.from_numpy(x) for k, x in parts.items()}, torch.from_numpy(values)


def quantise(plain, folder, seed_of=by_input, modules=r"^(?!.*experts\.).*_proj\w*\.", **settings):
    """Leaves `plain` with the values that `folder` decodes to."""
    from safetensors.torch import load_file, save_file

    shutil.copytree(plain, folder)
    decoded, stored = load_file(plain / "model.safetensors"), {}
    for name, x in decoded.items():
        if re.search(modules, name) and x.ndim == 2 and not (len(x) % 8 or x.shape[1] % GROUP):
            parts, decoded[name] = pack(x, seed_of(name))
            stored |= {name.removesuffix("weight") + part: y for part, y in parts.items()}
        else:
            stored[name] = x
    assert len(stored) > len(decoded)
    save_file(decoded, plain / "model.safetensors", dict(format="pt"))
    save_file(stored, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    usual = dict(quant_method="gptq", bits=4, group_size=GROUP, sym=True, desc_act=True)
    config["quantization_config"] = usual | settings
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def llama(root, **options):
    tiny_models.write_model(root / "plain", LLAMA)
    return quantise(root / "plain", root / "packed", **options)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return llama(tmp_path_factory.mktemp("act-order"))


def check(device, folder, plain):
    expected = judge_logits(load_judge(plain), PROMPT)
    exact = logits_on(device, folder, PROMPT, precision=EXACT, **MIXED)
    assert worst_row_error(exact, expected) <= EXACT_TOLERANCE
    assert mean_kl(steady_logits(device, folder, PROMPT, **MIXED), expected) <= FAST_KL


@pytest.mark.parametrize("seed_of", [by_input, str], ids=["shared", "each-its-own"])
def test_logits_match_transformers(tmp_path, device, seed_of):
    check(device, llama(tmp_path, seed_of=seed_of), tmp_path / "plain")


@pytest.mark.parametrize(
    "name",
    ["gemma3", "gemma4-edge", "gpt-oss", "deepseek3", "lfm2", "nemotron-h-moe", "qwen3.5-text"],
)
def test_other_families(tmp_path, name):
    plain = altered(name, tmp_path / "plain")
    folder = quantise(plain, tmp_path / "packed")
    actual, expected = (logits_on("cpu", x, PROMPT, precision=EXACT) for x in (folder, plain))
    assert worst_row_error(actual, expected) <= EXACT_TOLERANCE


@pytest.mark.parametrize("model_type, modules", [("bert", r"\.layer\."), ("llama", "_proj")])
def test_embedders(tmp_path, model_type, modules):
    from embedding_models import write_encoder

    write_encoder(tmp_path / "plain", model_type)
    quantise(tmp_path / "plain", tmp_path / "packed", modules=modules)
    asked = ["--precision", "exact", "--", "Why is it closing?", "a"]
    actual, expected = (
        np.array([json.loads(y) for y in planish("embed", x, *asked).stdout.splitlines()])
        for x in (tmp_path / "packed", tmp_path / "plain")
    )
    assert worst_row_error(actual, expected) <= EXACT_TOLERANCE


@pytest.mark.parametrize("split", ["tensors", "layers"])
def test_ranks_give_one_devices_bits(folder, tmp_path, split):
    adapter = write_adapter(tmp_path / "a", folder.parent / "plain", 4)
    asked = [folder, PROMPT, "--prefill", 40, "--adapter", adapter, "--device"]
    assert logits(*asked, "cpu,cpu", "--split", split).tobytes() == logits(*asked, "cpu").tobytes()


def test_an_adapter_takes_the_input_unsorted(folder, tmp_path, device):
    plain = folder.parent / "plain"
    options = dict(adapter=write_adapter(tmp_path / "a", plain, 4), precision=EXACT, **MIXED)
    actual, expected = (logits_on(device, x, PROMPT, **options) for x in (folder, plain))
    assert worst_row_error(actual, expected) <= EXACT_TOLERANCE


def test_linears_share_a_sorted_input_and_one_in_order_has_none(folder, tmp_path, device):
    def kernels(model):
        return planish("explain", model, "--device", device, "--dot").stdout

    in_order = kernels(llama(tmp_path / "a", seed_of=lambda _: None))
    assert in_order == kernels(llama(tmp_path / "b", seed_of=lambda _: None, desc_act=False))
    layers = json.loads((folder / "config.json").read_text())["num_hidden_layers"]
    assert kernels(folder).count("gather_rows") - in_order.count("gather_rows") == 4 * layers


def test_the_packed_weight_is_not_given_out_without_its_order(folder):
    from package import planish as package

    with pytest.raises(package.Error, match="g_idx puts the columns in another order"):
        package.Checkpoint(folder).load_weight("model.layers.0.mlp.up_proj.weight", device="cpu")


def test_a_plan_needs_only_headers(tmp_path):
    """As before a download, when the rest of a file is a hole."""
    from safetensors.numpy import load_file, save_file

    file = llama(tmp_path) / "model.safetensors"
    save_file({name: 0 * x for name, x in load_file(file).items()}, file)
    assert json.loads(planish("inspect", file.parent, "--json").stdout)["memory"]["weight_bytes"]


def test_what_cannot_be_sorted_is_refused(tmp_path):
    def refused(model):
        return refusal("logits", model, "--tokens", 1, "-o", tmp_path / "l.npy")

    plain = altered("deepseek3", tmp_path / "plain")
    assert "experts with act-order" in refused(quantise(plain, tmp_path / "a", modules="_proj"))
    unsaid = quantise(plain, tmp_path / "b", modules="_proj", desc_act=False)
    assert "only a model's dense linears" in refused(unsaid)
