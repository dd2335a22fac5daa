"""A model in each encoding gives transformers' logits, and takes about its file's size."""

import json

import encoded_models
import numpy as np
import pytest
from command import kept_model, mean_kl, planish, worst_row_error
from model_library import EXACT, logits_on, steady_logits
from tiny_models import TOKENS


@pytest.fixture(scope="module", params=encoded_models.NAMES)
def model(request):
    return kept_model(encoded_models, request.param)


def test_logits(model, device):
    reference = np.load(model / "reference.npy")[:48]
    options = dict(tokens=TOKENS[:48], prefill=40, chunk=37)
    assert worst_row_error(logits_on(device, model, precision=EXACT, **options), reference) <= 2e-4
    fast = steady_logits(device, model, **options)
    assert mean_kl(fast[:40], reference[:40]) <= 5e-3
    assert mean_kl(fast[40:], reference[40:]) <= 5e-3


def test_loaded_size(model, device):
    report = json.loads(planish("inspect", model, "--device", device, "--json").stdout)
    if model.name in encoded_models.WIDENED:
        loaded_bits = 8 * report["memory"]["weight_bytes"] / report["parameters"]
        assert loaded_bits <= 1.1 * (2.125 if "ternary" in model.name else 4.5625)
        return
    bits = 8 * report["file_bytes"] / report["parameters"]
    assert (
        1 <= report["memory"]["weight_bytes"] / report["file_bytes"] <= (1.1 if bits >= 4 else 1.25)
    )
