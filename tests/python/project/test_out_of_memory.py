"""Each allocation made to fail in turn. tests/memory/sweep.h says what must then hold.

PLANISH_TEST_SWEEP=all adds every family of models, which takes some minutes.
"""

import ctypes.util
import json
import os
import re
import subprocess
from dataclasses import replace

import constraint_seeds
import embedding_models
import family_models
import gemma_vision_models
import gguf
import head_models
import pytest
import quantized_models
import raw_files
import tiny_models
import tokenizer_seeds
import vision_models
from command import BUILD, kept_model
from conversations import CONVERSATIONS, TOOLS
from pictures import picture
from PIL import Image
from replies import FAMILIES, Chat
from template_seeds import KITCHEN

SWEEP = BUILD / "tests/allocation_sweep"
SWEEPS_ALL = os.environ.get("PLANISH_TEST_SWEEP") == "all"
EMBEDDING = "model.embed_tokens.weight"
TEXT = "the <s> Hello  ab <u>Ae\u0301's 12\n[SEP] € " * 3

pytestmark = pytest.mark.skipif(not SWEEP.exists(), reason="replacing malloc needs glibc")
OLD_WEBP = pytest.mark.xfail(
    SWEEP.exists()
    and ctypes.CDLL(ctypes.util.find_library("webp")).WebPGetDecoderVersion() < 0x010400,
    reason="libwebp before 1.4 can crash if it cannot allocate a Huffman table",
)


def sweep(*arguments, device="cpu"):
    command = [SWEEP, device, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stderr
    print(arguments[0], result.stdout, end="")
    requests, errors = map(int, re.search(r"(\d+) requests, (\d+) errors", result.stdout).groups())
    # A scheduler goes without drafts, or a page for the prefix cache, rather than fail.
    assert errors > requests / (4 if arguments[0] == "serve" else 2) > 0


def family_model(name):
    return kept_model(family_models, name)


def test_opening_a_device(device):
    sweep("device", device=device)


def test_graphs_and_programs(device):
    sweep("kernels", device=device)


@pytest.mark.skipif(not SWEEPS_ALL, reason="PLANISH_TEST_SWEEP is not all")
def test_graphs_on_the_reference_device():
    sweep("kernels", device="reference")


@pytest.mark.parametrize("name", ["llama3", "llama-mlx4"])
def test_shards_and_mlx(tiny_model, device, name):
    sweep("checkpoint", tiny_model(name), EMBEDDING, device=device)
    sweep("load", tiny_model(name), device=device)


def test_gguf():
    sweep("checkpoint", family_model("qwen3.5-moe-gguf"), EMBEDDING)
    sweep("load", family_model("qwen3.5-moe-gguf"))


@pytest.mark.skipif(not SWEEPS_ALL, reason="PLANISH_TEST_SWEEP is not all")
def test_pytorchs_quantised_weights():
    sweep("load", kept_model(quantized_models, "gptq4-zeros"))
    sweep("checkpoint", kept_model(quantized_models, "awq"), "model.layers.1.mlp.up_proj.weight")


def test_act_order():
    folder = kept_model(quantized_models, "ct-w4-act")
    sweep("load", folder)
    sweep("checkpoint", folder, "model.layers.0.mlp.down_proj.weight")


def test_an_adapter_and_longrope(tmp_path):
    shapes = dict(lora_a=(128, 2), lora_b=(2, 384))
    sweep_adapter(tmp_path, "phi4-mini-gguf", "model.layers.0.mlp.gate_up_proj", shapes)


@pytest.mark.skipif(not SWEEPS_ALL, reason="PLANISH_TEST_SWEEP is not all")
def test_an_adapter_of_experts(tmp_path):
    shapes = dict(lora_a=(6, 2, 128), lora_b=(6, 64, 2))
    sweep_adapter(tmp_path, "lfm2-moe", "model.layers.1.feed_forward.switch_mlp.up_proj", shapes)


def test_an_adapter_with_a_copy_of_the_head(tmp_path):
    from adapters import write_peft
    from tiny_models import load_judge

    write_peft(tmp_path, load_judge(family_model("phi3")), target_modules=["lm_head"])
    sweep("load", family_model("phi3"), tmp_path)


def sweep_adapter(tmp_path, name, module, shapes):
    import numpy as np
    from safetensors.numpy import save_file

    pair = {f"{module}.{k}": np.ones(s, "f4") for k, s in shapes.items()}
    save_file(pair, tmp_path / "adapters.safetensors")
    (tmp_path / "adapter_config.json").write_text('{"lora_parameters": {"scale": 0.01}}')
    sweep("load", family_model(name), tmp_path)


@pytest.mark.skipif(not SWEEPS_ALL, reason="PLANISH_TEST_SWEEP is not all")
def test_a_projector():
    sweep("load", kept_model(vision_models, "qwen3-vl-gguf"))
    sweep("load", kept_model(gemma_vision_models, "edge-gguf"))


def test_experts_in_alternate_rows_and_a_transposed_copy():
    sweep("checkpoint", family_model("gpt-oss-mxfp4"), "model.layers.0.mlp.experts.up_proj.bias")
    sweep("checkpoint", family_model("deepseek3"), "model.layers.0.self_attn.embed_q.weight")


def test_generating_with_a_sliding_window(tiny_model, device):
    sweep("generate", tiny_model("ministral"), device=device)


@pytest.mark.skipif(not SWEEPS_ALL, reason="PLANISH_TEST_SWEEP is not all")
def test_two_ranks(tmp_path):
    recipe = tiny_models.RECIPES["llama"]
    tiny_models.write_model(
        tmp_path, replace(recipe, settings=recipe.settings | dict(num_hidden_layers=1))
    )
    sweep("ranks", tmp_path)


def test_a_recurrent_model_with_experts_images_and_a_head(tmp_path, monkeypatch):
    """As small as it can be, since the time is the product of its allocations and its work."""
    kind, text, _ = vision_models.RECIPES["qwen3.5-vl-moe"]
    text = text | dict(num_hidden_layers=2, layer_types=text["layer_types"][:2], hidden_size=32)
    text |= dict(num_experts=2, linear_num_value_heads=2, num_attention_heads=2)
    tower = dict(depth=1, hidden_size=32, out_hidden_size=32, patch_size=4)
    monkeypatch.setitem(vision_models.RECIPES, "least", (kind, text, tower))
    monkeypatch.setitem(vision_models.PROCESSOR, "patch_size", 4)
    judge = vision_models.write_model(tmp_path, "least")
    Image.fromarray(picture(20, 18)).save(tmp_path / "small.png")
    sweep("checkpoint", tmp_path, EMBEDDING)
    sweep("load", tmp_path)
    sweep("generate", tmp_path, tmp_path / "small.png")
    head_models.add_head(tmp_path, judge, head_models.DENSE)
    sweep("serve", tmp_path)


@pytest.mark.skipif(not SWEEPS_ALL, reason="PLANISH_TEST_SWEEP is not all")
def test_every_family():
    for name in family_models.RECIPES:
        if name.startswith("published"):
            continue
        if name != "gemma3-gguf-62":
            sweep("load", family_model(name))
        if not family_models.RECIPES[name].target:
            sweep("generate", family_model(name))
            sweep("serve", family_model(name))


def test_experts_in_host_memory():
    sweep("host-experts", kept_model(family_models, "qwen3-moe-mlx4"))


def test_tokenizers(tmp_path):
    for tokenizer in tokenizer_seeds.small_tokenizers():
        tokenizer.save(str(tmp_path / "tokenizer.json"))
        sweep("text", tmp_path, TEXT)


def test_tokenizers_in_gguf_files(tmp_path):
    for seed in raw_files.gguf_tokenizer_seeds():
        (tmp_path / "model.gguf").write_bytes(seed)
        sweep("text", tmp_path / "model.gguf", TEXT)


def test_a_chat_template(tmp_path):
    vision_models.write_tokenizer(tmp_path)
    (tmp_path / "chat_template.jinja").unlink()
    config = dict(chat_template=KITCHEN, bos_token="<|im_start|>", eos_token="<|im_end|>")
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    sweep("text", tmp_path, TEXT, json.dumps(CONVERSATIONS["two calls"]), json.dumps(TOOLS))


def test_constraints_and_the_reply_parser(tmp_path):
    calls = dict(open_pattern="<tool_call>.<function=(?P<name>.)>", close="</tool_call>")
    calls |= dict(content="xml-inline", transform=dict(name="{name}", arguments="{content}"))
    calls["content_args"] = dict(tag_pattern="<parameter=(?P<key>.)>(?P<value>.*?)<")
    template = dict(start_anchor="<|im_start|>", fields=dict(tool_calls=calls, content={}))
    Chat(tmp_path, FAMILIES["qwen3.5"], "</think><function=<parameter=", (), template)
    more = '<parameter=b>\n{"a": "y\\n"}\n</parameter>\n</function>'
    reply = "<|im_start|><think>é</think>" + constraint_seeds.XML_CALL.replace("</function>", more)
    schema = {"anyOf": constraint_seeds.SCHEMAS[1:7]}
    sweep("replies", tmp_path, json.dumps(constraint_seeds.TOOLS), reply, json.dumps(schema))


@pytest.mark.parametrize(
    ("name", "channels", "options"),
    [
        ("plain.jpg", 3, {}),
        ("progressive.jpg", 3, dict(progressive=True)),
        ("clear.png", 4, {}),
        ("lossy.webp", 3, {}),
        pytest.param("clear.webp", 4, {}, marks=OLD_WEBP),
        pytest.param("lossless.webp", 3, dict(lossless=True), marks=OLD_WEBP),
    ],
)
def test_images(tmp_path, name, channels, options):
    exif = Image.Exif()
    exif[0x0112] = 6  # turned on its side
    Image.fromarray(picture(40, 30, channels)).save(tmp_path / name, exif=exif, **options)
    sweep("images", tmp_path / name)


def test_reranking(tmp_path):
    embedding_models.write_reranker(tmp_path, "mpnet", num_hidden_layers=1)
    sweep("rerank", tmp_path)


def test_embedding(tmp_path):
    model = embedding_models.write_encoder(tmp_path, num_hidden_layers=1)
    sweep("embed", tmp_path)
    kind, pooling = gguf.GGMLQuantizationType.Q8_0, gguf.PoolingType.MEAN
    sweep("embed", embedding_models.convert_to_gguf(tmp_path / "m.gguf", model, kind, pooling))
