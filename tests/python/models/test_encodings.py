"""Each encoding decodes to what gguf and mlx decode, under Hugging Face's names and row order."""

import ctypes
import json

import mlx.core as mx
import numpy as np
import pytest
from c_api import c, made
from checkpoint_reader import Checkpoint
from encoded_models import MLX_SETTINGS
from gguf_files import TYPES, Type, decode, interleave, random_blocks, write_gguf
from package import planish


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def assert_same_values(actual, expected):
    """Equal but for one rounding, since a decoder may fuse its multiply and add."""
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() <= 2**-23 * np.abs(expected).max()


@pytest.mark.parametrize("kind", TYPES, ids=lambda kind: kind.name)
def test_gguf_type(tmp_path, rng, kind):
    blocks = random_blocks(rng, kind, (3, 37, 768))  # more than one chunk, which ends inside a row
    checkpoint = Checkpoint(write_gguf(tmp_path / "m.gguf", "other", {"w": (blocks, kind)}))
    expected = decode(blocks, kind)
    assert checkpoint.types["w"].upper() == kind.name
    assert_same_values(checkpoint["w"], expected)
    assert_same_values(checkpoint.rows("w", 38, 2), expected[1, 1:3])


def rows_on(device, path, name):
    """Every row of a weight, as the device holds it."""
    with planish.Checkpoint(path) as checkpoint:
        weight = checkpoint.load_weight(name, device=device)
    g = planish.Graph(device)
    if len(weight.shape) == 2:
        result = g.embed(g.input(weight), g.constant(np.arange(weight.shape[0], dtype=np.int32)))
    else:
        stack, _, columns = weight.shape
        chosen = g.constant(np.tile(np.arange(stack, dtype=np.int32), (columns, 1)))
        x = g.constant(np.eye(columns, dtype=np.float32))
        result = g.permute(g.expert_linear(x, g.input(weight), chosen), (1, 2, 0))
    output = g.output(result)
    g.compile(precision="exact").run()
    return output.numpy()


@pytest.mark.parametrize("kind", [*TYPES, Type.NVFP4], ids=lambda kind: kind.name)
def test_a_gguf_type_is_held_whole_in_little_more_than_its_file(tmp_path, rng, device, kind):
    blocks = random_blocks(rng, kind, (37, 512))
    path = write_gguf(tmp_path / "m.gguf", "other", {"w": (blocks, kind)})
    assert_same_values(rows_on(device, path, "w"), decode(blocks, kind))

    checkpoint, held = Checkpoint(path), ctypes.c_size_t()
    info, target = (
        checkpoint.call("tensor", 0).contents,
        made("device", "open", device.encode(), None),
    )
    c.weight_bytes(target, info.encoding, planish._arrays.c_shape((1024, 2048)), ctypes.byref(held))
    bound = 1.25 if kind == Type.Q2_K else 1.15  # its scales of four bits are held as bytes
    assert held.value <= bound * blocks.nbytes * (1024 * 2048) / (37 * 512)


@pytest.mark.parametrize("shape", [(19, 128), (3, 16, 128)], ids=["matrix", "stack"])
@pytest.mark.parametrize("kind", ["NVFP4", "F8_E4M3"])
def test_gguf_scales_each_matrix(tmp_path, rng, device, kind, shape):
    if kind == "NVFP4":
        weight = random_blocks(rng, Type.NVFP4, shape), Type.NVFP4
        values = decode(*weight)
    else:  # newer than the gguf package
        codes = mx.to_fp8(mx.array(rng.standard_normal(shape, np.float32)))
        weight, values = (
            (np.array(codes).view(np.int8), 43),
            np.array(mx.from_fp8(codes, mx.float32)),
        )
    scales = rng.uniform(0.5, 2, shape[:-2] or 1).astype(np.float32)
    tensors = {"w.weight": weight, "w.scale": (scales, None), "w.input_scale": (scales, None)}
    path = write_gguf(tmp_path / "m.gguf", "other", tensors)
    checkpoint, expected = Checkpoint(path), values * scales.reshape(*shape[:-2], 1, 1)
    assert checkpoint.types == {"w.weight": kind}
    for actual in checkpoint["w.weight"], rows_on(device, path, "w.weight"):
        np.testing.assert_allclose(actual, expected, rtol=2**-22)

    write_gguf(path, "other", tensors | {"w.scale": (np.ones(2, np.float32), None)})
    with pytest.raises(planish.FormatError, match="w.scale must be one f32 for each matrix"):
        Checkpoint(path)


@pytest.mark.parametrize("architecture", ["llama", "qwen2"])
@pytest.mark.parametrize("kind", [Type.F16, Type.Q5_1, Type.Q4_K], ids=lambda kind: kind.name)
def test_only_llama_has_interleaved_heads(tmp_path, rng, architecture, kind):
    def describe(writer):
        writer.add_embedding_length(768)
        writer.add_head_count(6)
        writer.add_key_length(16)

    tensors, expected = {}, {}
    for letter, heads in [("q", 6), ("k", 2), ("v", 2)]:
        for part, form, shape in [("weight", kind, (768,)), ("bias", Type.F32, ())]:
            blocks = random_blocks(rng, form, (heads * 16, *shape))
            expected[f"model.layers.12.self_attn.{letter}_proj.{part}"] = decode(blocks, form)
            if architecture == "llama" and letter != "v":
                blocks = interleave(blocks, heads)
            tensors[f"blk.12.attn_{letter}.{part}"] = blocks, form
    checkpoint = Checkpoint(write_gguf(tmp_path / "m.gguf", architecture, tensors, describe))
    assert list(checkpoint.shapes) == sorted(expected)
    for name, values in expected.items():
        assert_same_values(checkpoint[name], values)


def test_gguf_keys_become_a_config(tmp_path, rng):
    def describe(writer):
        writer.add_block_count(3)
        writer.add_embedding_length(32)
        writer.add_head_count(2)
        writer.add_layer_norm_rms_eps(1e-6)
        writer.add_rope_freq_base(1e6)
        writer.add_expert_count(4)
        writer.add_eos_token_id(2)
        writer.add_string("qwen3moe.rope.scaling.type", "yarn")
        writer.add_rope_scaling_factor(2.5)
        writer.add_rope_scaling_orig_ctx_len(64)
        writer.add_token_list(["a", "b"])
        writer.add_int8("negative", -3)
        writer.add_bool("flag", True)

    shapes = {"token_embd.weight": (7, 32), "blk.0.ffn_up_exps.weight": (4, 2, 32)}
    tensors = {name: (random_blocks(rng, Type.Q8_0, s), Type.Q8_0) for name, s in shapes.items()}
    checkpoint = Checkpoint(write_gguf(tmp_path / "m.gguf", "qwen3moe", tensors, describe))
    scaling = {"rope_type": "yarn", "factor": 2.5, "original_max_position_embeddings": 64}
    assert checkpoint.config == {
        "model_type": "qwen3_moe",
        "num_hidden_layers": 3,
        "hidden_size": 32,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "rms_norm_eps": 1e-6,
        "rope_theta": 1e6,
        "rope_scaling": scaling,
        "num_experts": 4,
        "norm_topk_prob": True,
        "eos_token_id": 2,
        "tie_word_embeddings": True,
        "vocab_size": 7,
    }
    assert checkpoint.shapes["model.layers.0.mlp.switch_mlp.up_proj.weight"] == (4, 2, 32)
    shown = {"tokenizer.ggml.tokens": "string[2]", "negative": "-3", "flag": "true"}
    assert shown.items() <= checkpoint.metadata.items()


def test_split_gguf_opens_from_any_part(tmp_path, rng):
    tensors = {name: (random_blocks(rng, Type.Q4_0, (3, 32)), Type.Q4_0) for name in "abc"}
    write_gguf(tmp_path / "m.gguf", "other", tensors, split_max_tensors=2, small_first_shard=True)
    parts = sorted(tmp_path.iterdir())
    assert len(parts) == 3
    (tmp_path / "mmproj-m.gguf").touch()
    for path in [*parts, tmp_path]:
        checkpoint = Checkpoint(path)
        for name, tensor in tensors.items():
            assert_same_values(checkpoint[name], decode(*tensor))


@pytest.mark.parametrize("version, alignment", [(2, 8), (3, 4096)])
def test_gguf_version_and_alignment(tmp_path, rng, version, alignment):
    tensors = {name: (random_blocks(rng, Type.Q4_0, (3, 32)), Type.Q4_0) for name in "ab"}
    path = write_gguf(tmp_path / "m", "other", tensors, lambda w: w.add_custom_alignment(alignment))
    path.write_bytes(b"GGUF" + bytes([version]) + path.read_bytes()[5:])
    assert_same_values(Checkpoint(path)["b"], decode(*tensors["b"]))


@pytest.mark.parametrize("dtype", [mx.float32, mx.float16, mx.bfloat16], ids=str)
@pytest.mark.parametrize("default", [("affine", 3, 128), ("mxfp8", 8, 32)], ids=str)
def test_every_mlx_mode_in_one_model(tmp_path, rng, dtype, default):
    def settings(mode, bits, group):
        return {"mode": mode, "bits": bits, "group_size": group}

    quantization = settings(*default) | {"plain": False}
    arrays = {"plain.weight": mx.array(rng.standard_normal((5, 384), np.float32)).astype(dtype)}
    expected = {"plain.weight": np.array(arrays["plain.weight"].astype(mx.float32))}
    for choice in MLX_SETTINGS:
        layer, own = "-".join(map(str, choice)), settings(*choice)
        weight = mx.array(rng.standard_normal((2, 5, 384), np.float32)).astype(dtype)
        codes, *groups = mx.quantize(weight, **own)
        names = [f"{layer}.{part}" for part in ("weight", "scales", "biases")]
        arrays |= dict(zip(names, [codes, *groups], strict=False))
        if own["mode"] == "affine":
            groups = [array.astype(mx.float32) for array in groups]
        expected[names[0]] = np.array(mx.dequantize(codes, *groups, **own, dtype=mx.float32))
        if choice != default:  # mlx-lm leaves out a layer's mode when it is affine
            quantization[layer] = {key: value for key, value in own.items() if value != "affine"}
    mx.save_safetensors(str(tmp_path / "model.safetensors"), arrays, {"format": "mlx"})
    (tmp_path / "config.json").write_text(json.dumps({"quantization": quantization}))

    checkpoint = Checkpoint(tmp_path)
    assert (checkpoint.format, checkpoint.metadata) == ("mlx", {"format": "mlx"})
    assert list(checkpoint.shapes) == sorted(expected)
    for name, values in expected.items():
        assert_same_values(checkpoint[name], values)
        assert_same_values(checkpoint.rows(name, 3, 2), values.reshape(-1, 384)[3:5])
