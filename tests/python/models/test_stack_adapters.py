"""Adapters of experts and of latent attention, written and judged by PEFT and mlx-lm."""

import json

import family_models
import numpy as np
import pytest
import vision_models
from adapters import PROMPT, check, write_mlx_lm, write_peft
from command import refusal, worst_row_error
from family_folders import model, reference
from family_recipes import RECIPES
from package import planish
from safetensors.numpy import load_file, save_file
from tiny_models import judge_logits, load_judge

GATED = ["experts.gate_up_proj", "experts.down_proj"]
UNGATED = ["experts.up_proj", "experts.down_proj"]


@pytest.mark.parametrize(
    "name, settings",
    [
        ("qwen3-moe", {}),
        ("deepseek3", {}),
        ("deepseek3", dict(target_modules=["kv_b_proj"], use_rslora=True)),
        ("gpt-oss", dict(target_parameters=GATED, lora_alpha=1)),  # or ties in routing weigh much
        ("lfm2-moe", dict(target_modules=[], target_parameters=GATED[:1])),
        ("lfm2-moe", dict(target_modules=[], target_parameters=GATED[1:])),
        ("nemotron-h-moe", dict(target_modules=[], target_parameters=UNGATED)),
    ],
)
def test_peft_adapters(tmp_path, device, name, settings):
    check(model(name), tmp_path, device, write_peft(tmp_path, load_judge(model(name)), **settings))


@pytest.mark.parametrize(
    "name", ["qwen3-moe-mlx4", "gemma4-moe-mlx4", "nemotron-h-moe", "lfm2-moe-mlx4"]
)
def test_mlx_lms_default_adapter(tmp_path, device, name):
    check(model(name), tmp_path, device, write_mlx_lm(tmp_path, model(name)))


@pytest.mark.parametrize("name", ["glm-flash-gguf", "gemma4-moe-gguf"])
def test_over_a_gguf_file(tmp_path, device, name):
    family_models.write_original(tmp_path / "source", RECIPES[name])
    load = vision_models.load_judge if RECIPES[name].multimodal else load_judge
    targets = dict(
        target_modules=r".*layers\.\d\.self_attn\.(o|kv_b)_proj", target_parameters=GATED
    )
    targets["exclude_modules"] = ".*vision.*" if RECIPES[name].multimodal else None
    check(model(name), tmp_path, device, write_peft(tmp_path, load(tmp_path / "source"), **targets))


def write_apart(folder, judge):
    """As PEFT wrote while each expert was a module. Returns the logits with it merged in."""
    import torch

    draw, pairs = np.random.default_rng(0), {}
    experts = judge.model.layers[1].mlp.experts
    gates, ups = experts.gate_up_proj.chunk(2, 1)
    for name, stack in dict(gate=gates, up=ups, down=experts.down_proj).items():
        for expert, rank in [(0, 3), (1, 3), (3, 20), (5, 1)]:
            a = draw.normal(0, 0.1, (rank, stack.shape[2])).astype("f")
            b = draw.normal(0, 0.1, (stack.shape[1], rank)).astype("f")
            module = f"base_model.model.model.layers.1.mlp.experts.{expert}.{name}_proj"
            pairs |= {f"{module}.lora_A.weight": a, f"{module}.lora_B.weight": b}
            stack[expert] += torch.from_numpy(6 / rank * b @ a)
    folder.mkdir()
    save_file(pairs, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps(dict(peft_type="LORA", lora_alpha=6)))
    return judge_logits(judge, PROMPT)


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    """Their folders, and their logits."""
    root, base = tmp_path_factory.mktemp("adapters"), model("qwen3-moe")
    expected = dict(a=write_apart(root / "a", load_judge(base)))
    expected["b"] = write_peft(root / "b", load_judge(base))
    return {name: root / name for name in expected}, expected


def test_experts_that_were_adapted_one_by_one(two, device):
    check(model("qwen3-moe"), two[0]["a"], device, two[1]["a"])


def test_named_adapters_share_a_step(two, device):
    expected = two[1] | {None: reference("qwen3-moe")}
    loaded = planish.load(model("qwen3-moe"), device=device, precision="exact", adapters=two[0])
    sequences = [loaded.sequence(adapter=name) for name in expected]
    for sequence in sequences:
        sequence.feed(PROMPT[:40])
    stepped = loaded.step([x.fork() for x in sequences], [PROMPT[40]] * 3)
    assert worst_row_error(stepped, np.array([rows[40] for rows in expected.values()])) <= 2e-4


def test_each_request_has_the_bits_that_it_would_alone(two, device):
    loaded = planish.load(model("qwen3-moe-mlx4"), device=device, adapters=two[0])
    options, names = dict(max_tokens=6, temperature=1, seed=1, top_logprobs=2), ["a", None, "b"]
    alone = [loaded.generate(PROMPT, adapter=name, **options).top_logprobs for name in names]
    together = loaded.generate_batch([PROMPT] * 3, each=[dict(adapter=x) for x in names], **options)
    assert [reply.top_logprobs for reply in together] == alone
    assert alone[0] != alone[1] != alone[2]


def test_a_pair_that_does_not_fit_is_refused(two, tmp_path):
    pairs = load_file(two[0]["b"] / "adapter_model.safetensors")
    name = "base_model.model.model.layers.1.mlp.experts.lora_B.weight"
    save_file(pairs | {name: pairs[name][16:]}, tmp_path / "adapter_model.safetensors")
    (tmp_path / "adapter_config.json").write_text((two[0]["b"] / "adapter_config.json").read_text())
    message = refusal("logits", model("qwen3-moe"), "--tokens", 1, "-o", "-", "--adapter", tmp_path)
    assert "layers.1.mlp.experts.lora_A.weight cannot be applied" in message
