"""Each family's logits against transformers', and their bits against themselves."""

import json
import shutil

import numpy as np
import pytest
from command import EXACT_TOLERANCE, FAST_KL, logits, mean_kl, planish, worst_row_error
from tiny_models import RECIPES, TOKENS, WINDOW

MIXED = ("--prefill", 100, "--chunk", 37)


def exact_error(folder, device, *options, count=None):
    actual = logits(folder, TOKENS[:count], "--device", device, "--precision", "exact", *options)
    return worst_row_error(actual, np.load(folder / "reference.npy")[:count])


@pytest.mark.parametrize("name", RECIPES)
def test_exact_logits_match_transformers(tiny_model, device, name):
    for options in [(), MIXED, ("--prefill", 0)]:
        assert exact_error(tiny_model(name), device, *options) <= EXACT_TOLERANCE, options


@pytest.mark.parametrize("name", RECIPES)
def test_fast_logits_are_close_and_keep_their_bits(tiny_model, device, name):
    folder = tiny_model(name)
    fast = logits(folder, TOKENS, "--device", device, *MIXED, "--threads", 1)
    reference = np.load(folder / "reference.npy")
    assert mean_kl(fast[:100], reference[:100]) <= FAST_KL
    assert mean_kl(fast[100:], reference[100:]) <= FAST_KL
    for change in [("--threads", 3), ("--no-fusion",)]:
        again = logits(folder, TOKENS, "--device", device, *MIXED, *change)
        assert again.tobytes() == fast.tobytes(), change


@pytest.mark.parametrize("name", ["llama-biases", "qwen2", "qwen3-mlx4"])
def test_exact_logits_keep_their_bits(tiny_model, device, name):
    options = ("--device", device, "--precision", "exact", *MIXED)
    changes = [("--threads", 1), ("--threads", 3), ("--no-fusion",)]
    assert len({logits(tiny_model(name), TOKENS, *options, *c).tobytes() for c in changes}) == 1


@pytest.mark.parametrize("precision", ["fast", "exact"])
@pytest.mark.parametrize("name", ["mistral", "qwen3-mlx4"])
def test_the_chunk_size_does_not_change_a_prompts_bits(tiny_model, device, name, precision):
    options = ("--device", device, "--precision", precision, "--chunk")
    assert len({logits(tiny_model(name), TOKENS, *options, n).tobytes() for n in (7, 64, 256)}) == 1


@pytest.mark.parametrize("prompt", [WINDOW - 1, WINDOW, WINDOW + 1, 2 * WINDOW + 3])
def test_prompts_around_the_sliding_window(tiny_model, device, prompt):
    for chunk in (5, WINDOW, 64):
        options = ("--prefill", prompt, "--chunk", chunk)
        error = exact_error(tiny_model("mistral"), device, *options, count=prompt + 3)
        assert error <= EXACT_TOLERANCE, chunk


@pytest.mark.parametrize("flag", [True, None])
def test_a_stored_head_that_differs_is_used_whatever_the_flag(tiny_model, tmp_path, flag):
    folder = shutil.copytree(tiny_model("llama"), tmp_path / "model", copy_function=shutil.copyfile)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"tie_word_embeddings": flag}))
    assert exact_error(folder, "cpu") <= EXACT_TOLERANCE


def test_a_tied_head_that_is_stored_twice_is_loaded_once(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model("llama"), tmp_path / "model", copy_function=shutil.copyfile)
    stored = bytearray((folder / "model.safetensors").read_bytes())
    start = 8 + int.from_bytes(stored[:8], "little")
    header = json.loads(stored[8:start])
    head, table = (
        slice(*(start + offset for offset in header[name]["data_offsets"]))
        for name in ("lm_head.weight", "model.embed_tokens.weight")
    )
    stored[head] = stored[table]
    (folder / "model.safetensors").write_bytes(stored)
    config = json.loads((folder / "config.json").read_text())
    results, sizes = set(), []
    for tied in (False, True):
        (folder / "config.json").write_text(json.dumps(config | {"tie_word_embeddings": tied}))
        results.add(logits(folder, TOKENS).tobytes())
        sizes.append(
            json.loads(planish("inspect", folder, "--json").stdout)["memory"]["weight_bytes"]
        )
    assert len(results) == 1
    assert sizes[0] - sizes[1] >= head.stop - head.start
