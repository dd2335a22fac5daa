"""One model of each family on Vulkan: what a software device can afford of the other files' tests.

Those all run there too with PLANISH_TEST_DEVICE=vulkan. scripts/test-vulkan runs this file.
"""

import os

import numpy as np
import pytest
import test_embed
import test_families
from command import logits, mean_kl, worst_row_error
from test_models import EXACT_TOLERANCE, FAST_KL
from tiny_models import RECIPES, TOKENS

pytestmark = pytest.mark.skipif(
    "vulkan" not in os.environ.get("PLANISH_TEST_DEVICE", ""), reason="scripts/test-vulkan runs it"
)

DENSE = ["llama-biases", "mistral", "smollm3", "qwen2-odd", "qwen3-mlx4"]
OTHERS = ["gemma3", "qwen3-moe-mlx4", "qwen3.5-gguf", "qwen3.5-moe"]
COUNT = 72
OPTIONS = (TOKENS[:COUNT], "--device", "vulkan", "--prefill", 67, "--chunk", 37)


@pytest.fixture
def folder(tiny_model, name):
    return tiny_model(name) if name in RECIPES else test_families.model(name)


@pytest.mark.parametrize("name", DENSE + OTHERS)
def test_logits_match_transformers(folder):
    reference = np.load(folder / "reference.npy")[:COUNT]
    exact = logits(folder, *OPTIONS, "--precision", "exact")
    assert worst_row_error(exact, reference) <= EXACT_TOLERANCE
    assert mean_kl(logits(folder, *OPTIONS), reference) <= FAST_KL


def test_embeddings_match_transformers(tmp_path, monkeypatch):
    # Told to log to a file, the layers say so on stdout. Left alone, any finding spoils the JSON.
    monkeypatch.delenv("VK_LAYER_SETTINGS_PATH", raising=False)
    test_embed.test_vectors_match_transformers(tmp_path, "vulkan", "bert", {}, test_embed.POSITIONS)


@pytest.mark.parametrize("name", ["qwen3-mlx4"])
def test_specialised_pipelines_keep_the_bits(folder, monkeypatch):
    results = set()
    for tuning in ("general", "specialized"):
        monkeypatch.setenv("PLANISH_VULKAN", tuning)
        results.add(logits(folder, *OPTIONS, "--precision", "exact").tobytes())
    assert len(results) == 1
