"""The quantize and inspect commands."""

import json
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import family_models
import numpy as np
import pytest
import tiny_models
from checkpoint_reader import Checkpoint
from command import BUILD, kept_model, logits, planish, refusal, worst_row_error
from encoded_models import decode_mlx, logits_with
from raw_files import gguf_bytes
from tiny_models import TOKENS, YARN, load_judge

mx = pytest.importorskip("mlx.core")


def changed_copy(source, folder, change_weights=lambda weights: {}, **settings):
    shutil.copytree(source, folder)
    weights = mx.load(str(source / "model.safetensors"))
    mx.save_safetensors(str(folder / "model.safetensors"), weights | change_weights(weights))
    config = json.loads((source / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | settings))
    return folder


@pytest.mark.parametrize(
    "name, bits, group",
    [
        ("llama", 2, 32),
        ("llama-biases", 3, 64),
        ("llama3", 4, 64),
        ("qwen2", 5, 128),
        ("qwen3", 6, 32),
        ("qwen3", 8, 64),
    ],
)
def test_mlx_lm_runs_what_quantize_writes(tiny_model, tmp_path, name, bits, group):
    from mlx_lm import utils

    source, output = tiny_model(name), tmp_path / "new folder" / "é"
    planish("quantize", source, "--bits", bits, "--group-size", group, "-o", f"{output}/")
    model, _ = utils.load_model(output)
    decoded = decode_mlx(model)
    expected = logits_with(load_judge(source), decoded)
    assert worst_row_error(logits(output, TOKENS, "--precision", "exact"), expected) <= 2e-4
    model.set_dtype(mx.float32)
    assert worst_row_error(np.array(model(mx.array([TOKENS[:8]]))[0]), expected[:8]) <= 2e-4

    # It is no further from the original than mlx-lm's own rounding is.
    original, config = utils.load_model(source)
    weights = decode_mlx(original)
    theirs = decode_mlx(utils.quantize_model(original, config, group, bits)[0])
    rounded = [name for name, weight in weights.items() if (theirs[name] != weight).any()]
    errors = [sum(((q[n] - weights[n]) ** 2).sum() for n in rounded) for q in (decoded, theirs)]
    assert 0 < errors[0] < errors[1] * 0.9


def test_small_columns_are_rounded_more_finely(tiny_model, tmp_path):
    """In a trained layer they are the ones whose inputs are large."""
    weight = np.random.default_rng(0).standard_normal((512, 128), np.float32)
    weight[:, [5, 70]] *= 0.1
    weight[:, 9] = 0
    added = {"w.weight": mx.array(weight)}
    source = changed_copy(tiny_model("llama"), tmp_path / "source", lambda weights: added)
    planish("quantize", source, "-o", tmp_path / "out", "--no-report")
    errors = ((Checkpoint(tmp_path / "out")["w.weight"] - weight) ** 2).mean(0)
    assert errors[[5, 70]].max() < 0.25 * np.median(errors)
    theirs = np.array(mx.dequantize(*mx.quantize(mx.array(weight))))
    assert errors.mean() < 1.5 * ((theirs - weight) ** 2).mean()


def test_rows_that_do_not_divide_get_smaller_groups(tiny_model, tmp_path):
    def add_odd_matrix(weights):
        return {"odd.weight": mx.ones((2000, 48))}

    source = changed_copy(tiny_model("qwen2"), tmp_path / "source", add_odd_matrix)
    notes = planish("quantize", source, "--group-size", 128, "-o", tmp_path / "out").stderr
    written = Checkpoint(tmp_path / "out")
    groups = set()
    for name, shape in written.shapes.items():
        if len(shape) == 2 and name != "odd.weight":
            group = max(size for size in (32, 64, 128) if shape[1] % size == 0)
            assert written.types[name] == f"affine4/g{group}"
            groups.add(group)
    assert len(groups) > 1 and f"have groups of {min(groups)}" in notes
    assert "stay unquantised: their rows, such as the 48 columns of odd.weight" in notes


@pytest.mark.parametrize("name", ["gemma3-multimodal", "qwen3-moe", "qwen3.5-moe"])
def test_quantize_packs_experts_and_nests_a_text_model(tmp_path, name):
    from mlx_lm import utils

    source = kept_model(family_models, name)
    planish("quantize", source, "--bits", 8, "-o", tmp_path)
    for tensor, kind in Checkpoint(tmp_path).types.items():
        if "mlp" in tensor:
            assert (kind == "bf16") == ("vision" in tensor or tensor.endswith("gate.weight")), (
                tensor
            )
    actual = logits(tmp_path, TOKENS[:8], "--precision", "exact")
    assert worst_row_error(actual[:1], np.load(source / "reference.npy")[:1]) <= 0.1
    model, _ = utils.load_model(tmp_path)
    model.set_dtype(mx.float32)
    assert worst_row_error(actual, np.array(model(mx.array([TOKENS[:8]]))[0])) <= 2e-4


@pytest.mark.parametrize(
    "name, changes", [("gemma3", dict(final_logit_softcapping=None)), ("lfm2", {})]
)
def test_mlx_lm_gets_the_settings_that_transformers_renamed(tmp_path, name, changes):
    from mlx_lm import utils

    source = changed_copy(kept_model(family_models, name), tmp_path / "source", **changes)
    planish("quantize", source, "-o", tmp_path / "out", "--no-report")
    model, _ = utils.load_model(tmp_path / "out")
    model.set_dtype(mx.float32)
    actual = logits(tmp_path / "out", TOKENS[:32], "--precision", "exact")
    assert worst_row_error(actual, np.array(model(mx.array([TOKENS[:32]]))[0])) <= 2e-4


@pytest.mark.parametrize(
    "name",
    ["ministral", "qwen3.5-moe-text", "qwen3-vl-moe-square", "gemma4-edge", "gemma4-moe"]
    + ["published-gemma-4-12b", "gpt-oss", "deepseek3", "glm-flash", "published-nemotron-h-56b"],
)
def test_mlx_lm_loads_each_family_and_agrees(tmp_path, name):
    from mlx_lm import utils

    source = kept_model(tiny_models if name == "ministral" else family_models, name)
    if name == "gpt-oss":  # mlx-lm always truncates YaRN's range
        source = changed_copy(
            source, tmp_path / "source", rope_parameters=YARN | dict(rope_theta=5e4)
        )
    planish("quantize", source, "--bits", 8, "-o", tmp_path / "out", "--no-report")
    stacks = [
        k
        for n, k in Checkpoint(tmp_path / "out").types.items()
        if n.endswith(("up_proj.weight", "embed_q.weight"))
    ]
    assert all(kind.startswith("affine8") for kind in stacks)
    model, _ = utils.load_model(tmp_path / "out")
    model.set_dtype(mx.float32)
    actual = logits(tmp_path / "out", TOKENS[:32], "--precision", "exact")
    assert worst_row_error(actual[:1], np.load(source / "reference.npy")[:1]) <= 0.1
    assert worst_row_error(actual, np.array(model(mx.array([TOKENS[:32]]))[0])) <= 2e-4


def test_quantize_in_pieces_on_threads(tiny_model, tmp_path):
    def add_tensors(weights):
        flat = mx.repeat(mx.array([[0.0], [-3.0], [0.25]]), 64, axis=1)
        large = mx.random.normal((9001, 64), key=mx.random.key(0))
        return {
            "flat.weight": flat,
            "large.weight": large,
            "large.other": large,
            "one": mx.array(2.0),
        }

    source = changed_copy(tiny_model("llama"), tmp_path / "source", add_tensors)
    (source / "chat_template.jinja").write_text("a template")
    (source / "1_Pooling").mkdir()
    (source / "1_Pooling/config.json").write_text("{}")
    outputs = [tmp_path / "1", tmp_path / "3"]
    outputs[0].mkdir()
    for output in outputs:
        planish("quantize", source, "--bits", 8, "-o", output, "--threads", output.name)
    assert len({(output / "model.safetensors").read_bytes() for output in outputs}) == 1
    assert (outputs[0] / "chat_template.jinja").read_text() == "a template"
    assert (outputs[0] / "1_Pooling/config.json").read_text() == "{}"
    before, after = Checkpoint(source), Checkpoint(outputs[0])
    assert after.shapes == before.shapes
    np.testing.assert_array_equal(after["flat.weight"], before["flat.weight"])
    np.testing.assert_array_equal(after["large.other"], before["large.other"])
    step = np.ptp(before["large.weight"], axis=1, keepdims=True) / 255
    assert (np.abs(after["large.weight"] - before["large.weight"]) <= 1.01 * step).all()


@pytest.mark.parametrize("same", [True, False])
def test_quantize_drops_only_a_head_that_repeats_the_embeddings(tiny_model, tmp_path, same):
    def set_head(weights):
        head = mx.array(weights["model.embed_tokens.weight"])
        head[-1, -1] += 0 if same else 1
        return {"lm_head.weight": head}

    source = changed_copy(tiny_model("llama"), tmp_path / "a", set_head, tie_word_embeddings=True)
    planish("quantize", source, "-o", tmp_path / "b")
    written = Checkpoint(tmp_path / "b")
    assert written.config["tie_word_embeddings"] == same
    assert ("lm_head.weight" in written.shapes) != same


def test_a_failed_quantize_leaves_nothing(tiny_model, tmp_path):
    def spoil(weights):
        return {"lm_head.weight": weights["lm_head.weight"] / 0}

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20000, 20000))

    good, out = tiny_model("llama"), ("-o", tmp_path / "out")
    spoilt = changed_copy(good, tmp_path / "spoilt", spoil)
    (spoilt / "1_Pooling").mkdir()
    (spoilt / "1_Pooling/config.json").write_text("{}")
    assert "lm_head.weight holds NaN or infinity" in refusal("quantize", spoilt, *out)
    assert "File too large" in refusal("quantize", good, *out, preexec_fn=limit_files)
    assert "groups of 128" in refusal("quantize", good, *out, "--group-size", 128)
    assert "needs unquantised" in refusal("quantize", tiny_model("llama-mlx4"), *out)
    assert "is not empty" in refusal("quantize", good, "-o", spoilt)
    assert "--bits must be" in refusal("quantize", good, *out, "--bits", 7, status=2)
    assert "-o DIR is required" in refusal("quantize", good, status=2)
    assert [path.name for path in tmp_path.iterdir()] == ["spoilt"]


def test_inspect_counts_what_the_file_holds(tiny_model):
    folder = tiny_model("qwen3")
    arrays = mx.load(str(folder / "model.safetensors")).values()
    short, long = (
        json.loads(planish("inspect", folder, "--json", "-c", n).stdout) for n in (128, 256)
    )
    assert short["parameters"] == sum(array.size for array in arrays)
    assert short["bytes_by_type"] == {"bf16": sum(array.nbytes for array in arrays)}
    keys_and_values = 2 * 2 * 2 * 128 * 2  # both, layers, heads, head size, bytes
    assert long["memory"]["cache_bytes"] - short["memory"]["cache_bytes"] == 128 * keys_and_values
    assert "model.norm.weight [128]" in planish("inspect", folder, "--tensors").stdout


def test_inspect_counts_the_process_on_the_cpu(tiny_model):
    shown = planish("inspect", tiny_model("qwen3"), "--json", "--device", "cpu").stdout
    memory = json.loads(shown)["memory"]
    parts = [memory[f"{part}_bytes"] for part in ("weight", "cache", "working", "program")]
    assert memory["program_bytes"] > 1e6 and memory["total_bytes"] == sum(parts)


def test_inspect_shows_a_model_that_cannot_run(tmp_path):
    keys = {"general.architecture": "mamba", "note": "a\x1b[2J\n\x9bb"}
    (tmp_path / "m.gguf").write_bytes(gguf_bytes(keys, [("w", [8], 0, 0)], bytes(32)))
    shown = planish("inspect", tmp_path, "--metadata").stdout
    assert "note = a [2J  b\n" in shown
    assert "mamba" in shown.split("cannot run")[1].splitlines()[0]


def test_inspect_names_what_keeps_a_model_from_running(tiny_model, real_encoder, tmp_path):
    def report(folder):
        return json.loads(planish("inspect", folder, "--json").stdout)

    assert "tokenizer.json" in report(tiny_model("llama"))["no_text"]
    encoder = changed_copy(real_encoder, tmp_path / "encoder", num_hidden_layers=7)
    assert report(encoder)["memory"] is None and "layer.6" in report(encoder)["cannot_run"]


@pytest.mark.skipif(sys.platform != "linux", reason="the peak is read from /proc")
def test_inspect_estimates_an_encoders_peak(real_encoder):
    shown = planish("inspect", real_encoder, "--json", "--device", "cpu").stdout
    memory = json.loads(shown)["memory"]
    command = [BUILD / "planish", "embed", real_encoder, "--device", "cpu", "--threads", "1"]
    command += ["--max-tokens", str(memory["context"])]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:
        words = memory["context"] - 2  # [CLS] and [SEP] fill it
        print("word " * words, file=run.stdin, flush=True)
        assert json.loads(run.stdout.readline())
        status = Path(f"/proc/{run.pid}/status").read_text()
    peak = 1024 * int(status.split("VmHWM:")[1].split()[0])
    assert memory["total_bytes"] == pytest.approx(peak, rel=0.1)
    assert "for one text of 64 tokens" in planish("inspect", real_encoder, "-c", 64).stdout
