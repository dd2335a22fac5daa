"""One model of each family on Vulkan: what a software device can afford of the other files' tests.

Those all run there too with PLANISH_TEST_DEVICE=vulkan. scripts/test-vulkan runs this file.
"""

import os

import family_models
import numpy as np
import pytest
from command import EXACT_TOLERANCE, FAST_KL, kept_model, logits, mean_kl, planish, worst_row_error
from tiny_models import RECIPES, TOKENS

pytestmark = pytest.mark.skipif(
    "vulkan" not in os.environ.get("PLANISH_TEST_DEVICE", ""), reason="scripts/test-vulkan runs it"
)

DENSE = ["llama-biases", "mistral", "smollm3", "qwen2-odd", "qwen3-mlx4"]
OTHERS = ["gemma3", "qwen3-moe-mlx4", "qwen3.5-gguf", "qwen3.5-moe"]
OTHERS += [
    "gemma4-moe-gguf",
    "gpt-oss-mxfp4",
    "deepseek3-mlx4",
    "nemotron-h-moe-mlx4",
    "lfm2-moe-gguf",
]
COUNT = 72
OPTIONS = (TOKENS[:COUNT], "--device", "vulkan", "--prefill", 67, "--chunk", 37)


@pytest.fixture
def folder(tiny_model, name):
    return tiny_model(name) if name in RECIPES else kept_model(family_models, name)


@pytest.mark.parametrize("name", DENSE + OTHERS)
def test_logits_match_transformers(folder):
    reference = np.load(folder / "reference.npy")[:COUNT]
    exact = logits(folder, *OPTIONS, "--precision", "exact")
    assert worst_row_error(exact, reference) <= EXACT_TOLERANCE
    assert mean_kl(logits(folder, *OPTIONS), reference) <= FAST_KL


@pytest.mark.parametrize("name", ["qwen3-mlx4"])
def test_specialised_pipelines_keep_the_bits(folder, monkeypatch):
    results = set()
    for tuning in ("general", "specialized"):
        monkeypatch.setenv("PLANISH_VULKAN", tuning)
        results.add(logits(folder, *OPTIONS, "--precision", "exact").tobytes())
    assert len(results) == 1


def test_it_cannot_be_a_rank(tiny_model):
    result = planish("bench", tiny_model("llama"), "--device", "cpu,vulkan", status=1)
    assert "rank 1 is on Vulkan" in result.stderr
