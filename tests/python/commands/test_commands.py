"""The command line: its refusals, its usage errors, and the reports of bench and explain."""

import json
import os
import shutil

import pytest
from command import planish, refusal
from tiny_models import SIZES, VOCABULARY

CONTEXT = SIZES["max_position_embeddings"]


@pytest.fixture
def model(tiny_model, tmp_path):
    """A copy that a test may damage."""
    return shutil.copytree(tiny_model("llama"), tmp_path / "a modèl", copy_function=shutil.copyfile)


def change_config(model, **changes):
    path = model / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def refused_logits(model, *options, tokens="1,2"):
    output = model.parent / "out.npy"
    message = refusal("logits", model, "--tokens", tokens, "-o", output, *options)
    assert not list(model.parent.glob("out.npy*"))
    return message


def test_a_missing_checkpoint(tmp_path):
    assert "absent" in refused_logits(tmp_path / "absent")


def test_a_checkpoint_that_is_cut_short(model):
    weights = model / "model.safetensors"
    os.truncate(weights, weights.stat().st_size - 1000)
    assert "model.safetensors" in refused_logits(model)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (dict(model_type="mamba\x1b[2J\n"), '"mamba'),
        (dict(model_type=None), "model_type is missing"),
        (dict(hidden_size=None), "hidden_size is missing"),
        (dict(hidden_size="64"), "hidden_size"),
        (dict(num_attention_heads=0), "num_attention_heads"),
        (dict(num_key_value_heads=3), "does not divide"),
        (dict(head_dim=514), "head size is 514"),
        (dict(num_hidden_layers=10**30), "num_hidden_layers"),
        (dict(num_hidden_layers=3), "model.layers.2.input_layernorm.weight is missing"),
        (dict(attention_bias=True), "q_proj.bias is missing"),
        (dict(intermediate_size=128), "has shape [96, 64], but the config implies [128, 64]"),
        (dict(hidden_act="relu"), '"relu"'),
        (dict(rms_norm_eps=float("nan")), "rms_norm_eps"),
        (dict(rope_scaling=dict(rope_type="spiral")), '"spiral"'),
        (dict(rope_scaling=dict(type="linear")), "factor is missing"),
        (dict(rope_scaling=dict(type="linear", factor=0)), "factor must be"),
        (dict(rope_scaling="yarn"), "rope_scaling must be an object"),
        (dict(partial_rotary_factor=0.5), "partial_rotary_factor"),
        (dict(model_type="mistral", layer_types=["full_attention"]), "layer_types[1]"),
    ],
)
def test_an_unsupported_or_inconsistent_config(model, changes, cause):
    change_config(model, **changes)
    message = refused_logits(model)
    assert cause in message and str(model) in message and "\x1b" not in message


def test_a_model_too_large_for_the_device_is_refused_unread(model):
    """The file is sparse: its four terabytes take no room."""
    rows, columns = 1 << 20, 1 << 20
    change_config(model, vocab_size=rows, hidden_size=columns, tie_word_embeddings=True)
    path = model / "model.safetensors"
    stored = path.read_bytes()
    header = json.loads(stored[8 : 8 + int.from_bytes(stored[:8], "little")])
    end, tensors = 0, {}
    for name in header.keys() - {"__metadata__", "lm_head.weight"}:
        shape = list(header[name]["shape"])
        shape[0 if "o_proj" in name or "down_proj" in name else -1] = columns
        shape[0] = rows if "embed" in name else shape[0]
        start, end = end, end + 4 * shape[0] * (shape[1] if shape[1:] else 1)
        tensors[name] = dict(dtype="F32", shape=shape, data_offsets=[start, end])
    text = json.dumps(tensors).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text)
    try:
        os.truncate(path, 8 + len(text) + end)
    except OSError as error:
        pytest.skip(f"this file system cannot hold the sparse file: {error}")
    message, shown = refused_logits(model), planish("inspect", model).stdout
    path.unlink()
    assert "the weights need 419" in shown.split("too large")[1]
    assert "the weights need 419" in message and "MiB free" in message


def test_a_prompt_beyond_the_context(model, device):
    message = refused_logits(model, "--device", device, tokens=",".join(["1"] * (CONTEXT + 1)))
    assert f"{CONTEXT + 1} tokens" in message and f"context of {CONTEXT}" in message
    assert "context" in refusal("bench", model, "-p", CONTEXT + 1, "--device", device)


def test_a_token_outside_the_vocabulary(model):
    assert f"id {VOCABULARY} " in refused_logits(model, tokens=f"1,{VOCABULARY}")


@pytest.mark.parametrize("name", ["cuda:99", "abacus"])
def test_an_absent_device(model, name):
    assert name.split(":")[0] in refused_logits(model, "--device", name).lower()


@pytest.mark.parametrize("prefill", [0, 2])
def test_nan_logits_are_an_error(model, device, prefill):
    with open(model / "model.safetensors", "r+b") as weights:
        size = int.from_bytes(weights.read(8), "little")
        start = json.loads(weights.read(size))["model.norm.weight"]["data_offsets"][0]
        weights.seek(8 + size + start)
        weights.write(b"\x00\x00\xc0\x7f")
    assert "NaN" in refused_logits(model, "--device", device, "--prefill", prefill)


def test_text_commands_say_that_the_tokenizer_is_missing(model):
    message = refusal("run", model, "Hello")
    assert "tokenizer" in message and "--raw" not in message
    assert "tokenizer" in refusal("perplexity", model, "-", input="Hello")


def test_broken_sampling_settings_only_warn(model, tmp_path):
    (model / "generation_config.json").write_text('{"do_sample": true, "top_p": 7}')
    result = planish("logits", model, "--tokens", "1", "-o", tmp_path / "out.npy")
    assert "warning" in result.stderr and "top_p" in result.stderr


def test_weights_that_the_config_leaves_out_are_named(model, tmp_path):
    arguments = ("logits", model, "--tokens", "1", "-o", tmp_path / "out.npy")
    assert planish(*arguments).stderr == ""
    change_config(model, num_hidden_layers=1)
    warning = planish(*arguments).stderr
    assert "model.layers.1." in warning and warning.count("\n") == 1


def test_an_output_that_cannot_be_written(model, tmp_path):
    assert "absent" in refusal("logits", model, "--tokens", 1, "-o", tmp_path / "absent/out.npy")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("fly", '"fly"'),
        ("bench", "needs MODEL"),
        ("bench ops --only nothing", '"nothing"'),
        ("bench a b", '"b"'),
        ("bench a --speed", "--speed"),
        ("bench a -n", "needs a value"),
        ("bench a -n 1.5", "an integer"),
        ("bench a --runs=0", "at least 1"),
        ("bench a -r99999999999999999999", "at most"),
        ("bench a --temp nan", "a number"),
        ("bench a --json=yes", "no value"),
        ("bench a -p 1,,2", "commas"),
        ("bench a --precision half", '"half"'),
        ("logits a --tokens 1", "-o"),
        ("logits a --tokens -1 -o b", "--tokens"),
    ],
)
def test_bad_usage_exits_2(arguments, cause):
    assert cause in refusal(*arguments.split(), status=2)


def test_every_command_has_help():
    lines = planish("--help").stdout.splitlines()
    commands = [line.split()[0] for line in lines if line.startswith("  ")]
    assert {"run", "chat", "logits", "tokenize", "bench", "devices"} <= set(commands)
    for command in commands:
        assert planish(command, "--help").stdout.startswith(f"usage: planish {command} ")
    assert planish("help", "bench", "ops").stdout == planish("bench", "ops", "-h").stdout


def test_devices_lists_the_cpu():
    assert "cpu" in [line.split()[0] for line in planish("devices").stdout.splitlines()]
    cpu = json.loads(planish("devices", "--device", "cpu", "--json").stdout)
    assert cpu["device"] == "cpu" and 0 < cpu["free_bytes"] <= cpu["total_bytes"]


def test_a_model_that_knows_nothing_is_as_perplexed_as_its_vocabulary(parrot):
    report = json.loads(planish("perplexity", parrot, "-", "--json", input="abc").stdout)
    size = json.loads((parrot / "config.json").read_text())["vocab_size"]
    assert report == dict(perplexity=pytest.approx(size), tokens=3, window=2048)


def test_bench_reports_in_json(model, device):
    options = ("-p", "8,33", "-n", 5, "-d", 70, "--batch", "4,3", "-r", 2, "--json")
    report = json.loads(planish("bench", model, "--device", device, *options).stdout)
    assert [row["tokens"] for row in report["prefill"]] == [8, 33]
    assert report["prefill_tok_s"] == report["prefill"][1]["tok_s"] > 0
    assert [row["batch"] for row in report["decode"]] == [4, 3]
    assert report["decode_tok_s"] == report["decode"][1]["tok_s"] > 0
    bytes_a_second = report["decode_tok_s"] / 3 * report["weight_bytes_per_token"]
    share = bytes_a_second / report["read_bytes_s"]
    assert report["bandwidth_share"] == pytest.approx(share, rel=1e-2)


def test_bench_serves_requests(model, device):
    def bench(*options):
        return json.loads(planish("bench", model, "--device", device, "--json", *options).stdout)

    report = bench("--requests", 9, "--concurrency", 4, "-p", 70, "-n", 5, "--shared", 66)
    assert report["output_tok_s"] == pytest.approx(9 * 5 / report["duration_s"])
    for times in report["first_token_ms"], report["between_tokens_ms"]:
        assert 0 < times["median"] <= times["p99"] <= times["max"] < 1e3 * report["duration_s"]
    assert (report["cached_tokens"], report["compiles"]) == (8 * 64, 0)
    assert report["rows"] == 9 * (70 + 4) - 8 * 64
    assert bench("--requests", 2, "-p", 3, "-n", 9, "--late-prompt", 40)["rows"] == 2 * 11 + 40
    drafted = bench("--requests", 1, "-p", 3, "-n", 40, "--draft-accuracy", 1)
    assert drafted["accepted_tokens"] == drafted["drafted_tokens"]
    planish("bench", model, "--concurrency", 2, status=2)
    planish("bench", model, "--requests", 2, "-p", "3,4", status=2)


def test_bench_ops_counts_the_bytes_moved(device):
    options = ("--only", "cast", "--size", 1, "-r", 1, "--json", "--device", device)
    cases = [json.loads(line) for line in planish("bench", "ops", *options).stdout.splitlines()]
    assert {case["op"] for case in cases} == {"cast", "permute_102_cast", "permute_021_cast"}
    for case in cases:
        assert case["bytes"] == 2**20 * {"f32": 1.5, "bf16": 3}[case["dtype"]]
        assert case["seconds"] > 0 and case["copy_bytes_s"] > 0


def test_explain_in_each_format(model, device, tmp_path):
    def explain(*options):
        return planish("explain", model, "--device", device, *options).stdout

    assert "sample" in explain("--batch", 3, "-d", 70, "--profile")
    prompt = explain("-p", 40, "--trace", tmp_path / "trace.json")
    assert "linear" in prompt and "sample" not in prompt
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert explain("--dot").startswith("digraph")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32"])
def test_a_config_that_is_not_utf_8(model, encoding):
    (model / "config.json").write_text((model / "config.json").read_text(), encoding)
    assert "config.json: the file is UTF-16 or UTF-32" in refused_logits(model)


def test_an_adapter_beside_the_weights_is_not_passed_over(model):
    (model / "adapter_config.json").write_text("{}")
    assert "holds an adapter (adapter_config.json)" in refused_logits(model)


def test_explain_names_the_cpus_slow_paths(tiny_model):
    explain = ["explain", tiny_model("qwen3-mlx4"), "--device", "cpu"]
    assert "slow path" not in planish(*explain).stdout
    report = planish(*explain, "--precision", "exact").stdout
    assert "linear + add (slow path: a quantised weight is multiplied in f32)" in report
