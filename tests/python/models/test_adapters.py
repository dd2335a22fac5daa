"""LoRA adapters, written and judged by PEFT and mlx-lm."""

import json
import shutil

import numpy as np
import pytest
from command import logits, mean_kl, refusal, worst_row_error
from family_folders import model
from tiny_models import TOKENS, judge_logits, load_judge

PROMPT, MIXED = TOKENS[:44], ("--prefill", 40, "--chunk", 37)


def write_peft(folder, judge, **settings):
    """Returns PEFT's logits."""
    import peft
    import torch

    torch.manual_seed(0)
    usual = dict(r=5, lora_alpha=7, target_modules="all-linear", init_lora_weights=False)
    adapted = peft.get_peft_model(judge, peft.LoraConfig(**usual | settings)).eval()
    adapted.save_pretrained(folder, save_embedding_layers=False)
    with torch.no_grad():
        return judge_logits(adapted, PROMPT)


def check(base, adapter, device, expected):
    options = ("--adapter", adapter, "--device", device, *MIXED)
    assert worst_row_error(logits(base, PROMPT, *options, "--precision", "exact"), expected) <= 2e-4
    fast = logits(base, PROMPT, *options)
    assert mean_kl(fast, expected) <= 5e-3
    assert logits(base, PROMPT, *options, "--no-fusion").tobytes() == fast.tobytes()
    assert worst_row_error(np.load(base / "reference.npy")[: len(PROMPT)], expected) > 0.01


@pytest.mark.parametrize(
    "name, settings",
    [
        ("phi3", dict(use_rslora=True, target_modules=["qkv_proj", "gate_up_proj", "lm_head"])),
        ("qwen3.5-text", dict(rank_pattern={"q_proj": 16}, alpha_pattern={"1.mlp.up_proj": 30})),
        ("lfm2-old", {}),
        ("gemma4-dense", {}),
        ("gpt-oss", dict(target_modules=["q_proj", "v_proj", "o_proj"])),
        (
            "deepseek3",
            dict(target_modules=["q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "o_proj"]),
        ),
    ],
)
def test_peft_adapters(tmp_path, device, name, settings):
    expected = write_peft(tmp_path, load_judge(model(name)), **settings)
    check(model(name), tmp_path, device, expected)


def test_a_multimodal_models_adapter_applies_to_its_gguf(tmp_path, device):
    from vision_models import load_judge

    judge = load_judge(model("mistral-small3"))  # the GGUF holds the same weights
    expected = write_peft(tmp_path, judge, target_modules=r".*language_model.*_proj")
    check(model("mistral-small3-gguf"), tmp_path, device, expected)


def test_an_mlx_adapter_over_quantised_weights(tmp_path, device):
    import mlx.core as mx
    from mlx.utils import tree_flatten
    from mlx_lm.tuner.utils import linear_to_lora_layers
    from mlx_lm.utils import load_model

    judge, _ = load_model(model("ministral3-mlx4"))
    judge.set_dtype(mx.float32)
    judge.freeze()
    parameters = dict(rank=4, scale=3.0, dropout=0.0)
    linear_to_lora_layers(judge, 1, parameters)
    mx.random.seed(0)
    pairs = {
        k: mx.random.normal(x.shape) / 16 for k, x in tree_flatten(judge.trainable_parameters())
    }
    judge.load_weights(list(pairs.items()), strict=False)
    mx.save_safetensors(str(tmp_path / "adapters.safetensors"), pairs)
    config = dict(fine_tune_type="lora", num_layers=1, lora_parameters=parameters)
    (tmp_path / "adapter_config.json").write_text(json.dumps(config))
    check(model("ministral3-mlx4"), tmp_path, device, np.array(judge(mx.array([PROMPT]))[0]))


@pytest.fixture(scope="module")
def adapter(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapter")
    np.save(folder / "reference.npy", write_peft(folder, load_judge(model("qwen3.5-text"))))
    return folder


def test_python_takes_an_adapter(adapter):
    from package import planish

    loaded = planish.load(model("qwen3.5-text"), device="cpu", precision="exact", adapter=adapter)
    assert (
        worst_row_error(np.asarray(loaded.logits(PROMPT)), np.load(adapter / "reference.npy"))
        <= 2e-4
    )


def refused(name, adapter):
    return refusal("logits", model(name), "--tokens", 1, "-o", "-", "--adapter", adapter)


@pytest.mark.parametrize(
    "changes, cause",
    [
        (dict(peft_type="IA3"), 'peft_type is "IA3"'),
        (dict(use_dora=True), "use_dora"),
        (dict(alora_invocation_tokens=[1]), "alora_invocation_tokens"),
        (dict(init_lora_weights="pissa_niter_4"), "alters the base weights"),
        (dict(alpha_pattern={".*_proj": 2}), "alpha_pattern"),
        (dict(lora_alpha="8"), "lora_alpha"),
    ],
)
def test_a_setting_is_refused_by_name(adapter, tmp_path, changes, cause):
    folder = shutil.copytree(adapter, tmp_path / "adapter")
    config = json.loads((folder / "adapter_config.json").read_text())
    (folder / "adapter_config.json").write_text(json.dumps(config | changes))
    assert cause in refused("qwen3.5-text", folder)


@pytest.mark.parametrize(
    "settings, cause",
    [
        (dict(modules_to_save=["lm_head"]), "lm_head.weight cannot be applied"),
        (dict(target_modules=["embed_tokens"]), "embed_tokens.lora_embedding_A cannot be applied"),
    ],
)
def test_a_tensor_that_would_not_be_applied_is_refused(tmp_path, settings, cause):
    write_peft(tmp_path, load_judge(model("phi3")), **settings)
    assert cause in refused("phi3", tmp_path)


def test_an_adapter_that_does_not_suit_the_model_is_refused(adapter, tmp_path):
    assert "made for another model" in refused("gemma3", adapter)
    assert "heads in another order" in refused("qwen3.5-gguf", adapter)
    assert "no adapter_config.json" in refused("phi3", tmp_path)
    assert "an adapter is a folder" in refused("phi3", tmp_path / "absent")
