"""LoRA adapters, written and judged by PEFT and mlx-lm."""

import json
import shutil

import numpy as np
import pytest
import tiny_models
from adapters import PROMPT, check, write_mlx_lm, write_peft
from command import kept_model, logits, mean_kl, refusal, worst_row_error
from family_folders import model, reference
from serving import HELLO, Server
from tiny_models import TOKENS, load_judge

CHAT = "/v1/chat/completions"


@pytest.mark.parametrize(
    "name, settings",
    [
        ("phi3", dict(use_rslora=True, target_modules=["qkv_proj", "gate_up_proj", "lm_head"])),
        ("qwen3.5-text", dict(rank_pattern={"q_proj": 16}, alpha_pattern={"1.mlp.up_proj": 30})),
        ("lfm2-old", {}),
        ("gemma3", dict(target_modules=["q_proj", "lm_head"])),  # which is tied
        ("gemma4-dense", {}),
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


@pytest.mark.parametrize("name", ["gemma3-multimodal", "mistral-small3", "gemma4-edge", "qwen3.5"])
def test_a_towers_pairs_are_passed_over_if_they_change_nothing(tmp_path, name):
    from safetensors.numpy import load_file, save_file
    from vision_models import load_judge

    expected = write_peft(tmp_path, load_judge(model(name)))
    if name in ("gemma4-edge", "qwen3.5"):  # whose towers are run
        assert "cannot be applied" in refused(name, tmp_path)
        pairs = load_file(tmp_path / "adapter_model.safetensors")
        untrained = {key: 0 * x for key, x in pairs.items() if "vis" in key and "lora_B" in key}
        save_file(pairs | untrained, tmp_path / "adapter_model.safetensors")
    check(model(name), tmp_path, "cpu", expected)


def test_an_mlx_adapter_over_quantised_weights(tmp_path, device):
    base = model("ministral3-mlx4")
    check(base, tmp_path, device, write_mlx_lm(tmp_path, base))


@pytest.fixture(scope="module")
def adapter(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapter")
    np.save(folder / "reference.npy", write_peft(folder, load_judge(model("qwen3.5-text"))))
    return folder


def test_the_command_takes_an_adapter(adapter):
    actual = logits(model("qwen3.5-text"), PROMPT, "--adapter", adapter, "--precision", "exact")
    assert worst_row_error(actual, np.load(adapter / "reference.npy")) <= 2e-4


def test_python_takes_an_adapter(adapter):
    from package import planish

    loaded = planish.load(model("qwen3.5-text"), device="cpu", precision="exact", adapter=adapter)
    assert (
        worst_row_error(np.asarray(loaded.logits(PROMPT)), np.load(adapter / "reference.npy"))
        <= 2e-4
    )


def write_mlx(folder, rank, shapes):
    """Random matrices for modules of these [rows, columns], as mlx-lm stores them."""
    from safetensors.numpy import save_file

    draw, pairs = np.random.default_rng(rank), {}
    for module, (rows, columns) in shapes.items():
        pairs[f"{module}.lora_a"] = draw.normal(0, 0.1, (columns, rank)).astype("f")
        pairs[f"{module}.lora_b"] = draw.normal(0, 0.1, (rank, rows)).astype("f")
    folder.mkdir()
    save_file(pairs, folder / "adapters.safetensors")
    (folder / "adapter_config.json").write_text('{"lora_parameters": {"scale": 2}}')
    return folder


@pytest.mark.parametrize("rank", [20, 390])  # side by side, and on any device in stacks
def test_named_adapters_in_one_step_match_peft(adapter, tmp_path, device, rank):
    from package import planish

    base = model("qwen3.5-text")
    other = write_peft(tmp_path, load_judge(base), r=rank, target_modules=["q_proj", "lm_head"])
    expected = {
        "a": np.load(adapter / "reference.npy"),
        None: reference("qwen3.5-text"),
        "b": other,
    }
    loaded = planish.load(
        base, device=device, precision="exact", adapters=dict(a=adapter, b=tmp_path)
    )
    assert loaded.adapters == ("a", "b")
    sequences = [loaded.sequence(adapter=name) for name in expected]
    for sequence, (name, rows) in zip(sequences, expected.items(), strict=True):
        assert worst_row_error(loaded.logits(PROMPT, adapter=name), rows[: len(PROMPT)]) <= 2e-4
        sequence.feed(PROMPT[:40])
    stepped = loaded.step([x.fork() for x in sequences], [PROMPT[40]] * 3)
    assert worst_row_error(stepped, np.array([rows[40] for rows in expected.values()])) <= 2e-4


@pytest.mark.parametrize("rank", [12, 390])
def test_each_request_has_the_bits_that_it_would_alone(tmp_path, device, rank):
    from package import planish

    base, layer = kept_model(tiny_models, "qwen3-mlx4"), "model.layers.1"
    mlp = {f"{layer}.mlp.gate_proj": (192, 128), f"{layer}.mlp.down_proj": (128, 192)}
    ends = {"model.layers.0.self_attn.k_proj": (256, 128), "lm_head": (211, 128)}
    adapters = dict(
        a=write_mlx(tmp_path / "a", 4, mlp | ends), b=write_mlx(tmp_path / "b", rank, mlp)
    )
    loaded = planish.load(base, device=device, chunk=50, adapters=adapters)
    options, names = dict(max_tokens=8, temperature=1, seed=1, top_logprobs=2), ["a", None, "b"]
    alone = [loaded.generate(TOKENS, adapter=name, **options) for name in names]
    assert len({tuple(reply.logprobs) for reply in alone}) == 3
    plain = planish.load(base, device=device)
    assert plain.generate(TOKENS, **options).top_logprobs == alone[1].top_logprobs

    each = [dict(adapter=name) for name in names * 2]
    together = loaded.generate_batch([TOKENS] * 6, each=each, **options)
    assert [reply.top_logprobs for reply in together] == [x.top_logprobs for x in alone] * 2
    assert [reply.reused_tokens for reply in together] == [0] * 3 + [128] * 3

    whole = planish.load(base, device=device, adapter=adapters["a"])
    assert mean_kl(loaded.logits(PROMPT, adapter="a"), whole.logits(PROMPT)) <= 5e-3
    with pytest.raises(planish.ArgumentError, match='no adapter named "c"'):
        loaded.generate_batch([TOKENS], adapter="c")


def test_a_server_takes_the_adapter_from_the_models_name(tmp_path):
    base = model("qwen3.5-chat")
    folder = write_mlx(tmp_path / "a=b", 4, {"model.layers.0.mlp.down_proj": (128, 192)})
    body = dict(messages=HELLO, max_tokens=4, temperature=0, logprobs=True)
    with Server(base, "--name", "plain", "--named-adapter", f"law={folder}") as server:
        assert [x["id"] for x in server.json("/v1/models")["data"]] == ["plain", "law"]
        plain, law = (server.json(CHAT, body | dict(model=x)) for x in ("plain", "law"))
        assert (plain["model"], law["model"]) == ("plain", "law")
        assert plain["choices"] == server.json(CHAT, body)["choices"] != law["choices"]
        assert "/v1/models" in server.refusal(CHAT, body | dict(model="lwa"), 404)
    assert "NAME=DIR" in refusal("serve", base, "--named-adapter", "law", status=2)
    for names, cause in [("xx", "two adapters are named"), (["qwen3.5-chat"], "both named")]:
        options = [f"--named-adapter={name}={folder}" for name in names]
        assert cause in refusal("serve", base, "--port", 0, *options)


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
        (dict(target_modules=["embed_tokens"]), "embed_tokens.base_layer.weight cannot be applied"),
    ],
)
def test_a_tensor_that_would_not_be_applied_is_refused(tmp_path, settings, cause):
    write_peft(tmp_path, load_judge(model("phi3")), **settings)
    assert cause in refused("phi3", tmp_path)


def test_a_saved_head_must_be_the_models(tmp_path):
    import torch
    from package import planish
    from safetensors.torch import load_file, save_file

    write_peft(tmp_path, load_judge(model("gemma3")), target_modules=["lm_head"])
    asked = [model("gemma3"), PROMPT, "--adapter", tmp_path, "--device"]
    expected = logits(*asked, "cpu")
    file, key = tmp_path / "adapter_model.safetensors", "base_model.model.lm_head.base_layer.weight"
    stored = load_file(file)
    head = stored[key]
    save_file(stored | {key: head.half()}, file)  # as if trained in f16
    for split in ("tensors", "layers"):
        assert logits(*asked, "cpu,cpu", "--split", split).tobytes() == expected.tobytes()

    trained = head.clone()
    trained[-1, -1] += 0.01
    for other in (head[1:], head.to(torch.int32), trained):
        save_file(stored | {key: other}, file)
        assert "save_embedding_layers=False" in refused("gemma3", tmp_path)
    assert "differs" in refusal("logits", asked[0], "--tokens", 1, "-o", "-", *asked[2:], "cpu,cpu")
    with pytest.raises(planish.Error, match="differs from the model's head"):
        planish.load(model("gemma3"), device="cpu", adapters=dict(a=tmp_path))


def test_a_damaged_adapter_is_refused(tmp_path):
    """Or it would spoil the rows of others, which multiply it by zero."""
    from safetensors.numpy import load_file, save_file

    module = "model.layers.0.mlp.down_proj"
    file = write_mlx(tmp_path / "a", 4, {module: (128, 192)}) / "adapters.safetensors"
    pair = load_file(file)
    pair[f"{module}.lora_b"][1, 2] = np.nan
    save_file(pair, file)
    assert "lora_b is damaged" in refused("qwen3.5-chat", file.parent)


def test_an_adapter_that_does_not_suit_the_model_is_refused(adapter, tmp_path):
    assert "made for another model" in refused("gemma3", adapter)
    assert "heads in another order" in refused("qwen3.5-gguf", adapter)
    assert "no adapter_config.json" in refused("phi3", tmp_path)
    assert "an adapter is a folder" in refused("phi3", tmp_path / "absent")
