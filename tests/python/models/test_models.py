"""Each family's logits against transformers', and their bits against themselves."""

import json
import shutil

import numpy as np
import pytest
from command import EXACT_TOLERANCE, FAST_KL, logits, mean_kl, planish, worst_row_error
from model_library import EXACT, FAST, logits_on, steady_logits
from tiny_models import RECIPES, TOKENS, WINDOW

MIXED = dict(prefill=100, chunk=37)


def exact_error(folder, device, count=None, **options):
    actual = logits_on(device, folder, TOKENS[:count], precision=EXACT, **options)
    return worst_row_error(actual, np.load(folder / "reference.npy")[:count])


@pytest.mark.parametrize("name", RECIPES)
def test_exact_logits_match_transformers(tiny_model, device, name):
    for options in [{}, MIXED, dict(prefill=0)]:
        assert exact_error(tiny_model(name), device, **options) <= EXACT_TOLERANCE, options


@pytest.mark.parametrize("name", RECIPES)
def test_fast_logits_are_close_and_keep_their_bits(tiny_model, device, name):
    fast = steady_logits(device, tiny_model(name), TOKENS, **MIXED)
    reference = np.load(tiny_model(name) / "reference.npy")
    assert mean_kl(fast[:100], reference[:100]) <= FAST_KL
    assert mean_kl(fast[100:], reference[100:]) <= FAST_KL


@pytest.mark.parametrize("name", ["llama-biases", "qwen2", "qwen3-mlx4"])
def test_exact_logits_keep_their_bits(tiny_model, device, name):
    steady_logits(device, tiny_model(name), TOKENS, precision=EXACT, **MIXED)


@pytest.mark.parametrize("precision", [FAST, EXACT], ids=["fast", "exact"])
@pytest.mark.parametrize("name", ["mistral", "qwen3-mlx4"])
def test_the_chunk_size_does_not_change_a_prompts_bits(tiny_model, device, name, precision):
    folder, chunks = tiny_model(name), (7, 64, 256)
    results = (logits_on(device, folder, TOKENS, precision=precision, chunk=n) for n in chunks)
    assert len({result.tobytes() for result in results}) == 1


@pytest.mark.parametrize("prompt", [WINDOW - 1, WINDOW, WINDOW + 1, 2 * WINDOW + 3])
def test_prompts_around_the_sliding_window(tiny_model, device, prompt):
    for chunk in (5, WINDOW, 64):
        error = exact_error(tiny_model("mistral"), device, prompt + 3, prefill=prompt, chunk=chunk)
        assert error <= EXACT_TOLERANCE, chunk


def test_the_command_writes_the_librarys_logits(tiny_model, device):
    options = ("--device", device, "--precision", "exact", "--prefill", 100, "--chunk", 37)
    written = logits(tiny_model("llama"), TOKENS, *options, "--no-fusion", "--threads", 3)
    expected = logits_on(device, tiny_model("llama"), TOKENS, precision=EXACT, **MIXED)
    assert written.tobytes() == expected.tobytes()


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
