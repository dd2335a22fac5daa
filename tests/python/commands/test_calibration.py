"""quantize --calibrate, the inputs that it is shown, and the KL divergence that is reported."""

import random
import re
import shutil

import family_models
import numpy as np
import pytest
import tiny_models
import tokenizers
from c_api import Error, c, ids, made, structs
from command import kept_model, logits, mean_kl, planish, refusal
from tiny_models import TOKENS, load_judge

# So few kinds of token make the layers' inputs correlated, as they are in a trained model.
WORDS = random.Random(0).choices(range(24), k=1000)


def with_tokenizer(source, folder):
    """A copy whose text is token ids, as the letters from A on."""
    shutil.copytree(source, folder)
    vocabulary = {chr(65 + index): index for index in range(24)}
    tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [])).save(str(folder / "tokenizer.json"))
    (folder / "text").write_text("".join(chr(65 + index) for index in WORDS))
    return folder


def reported(result):
    found = re.search(r"KL divergence from the source: (\S+) a token, over (\d+)", result.stderr)
    return float(found[1]), int(found[2])


@pytest.mark.parametrize(
    ("maker", "name"),
    [(tiny_models, "qwen3"), (family_models, "qwen3-moe"), (family_models, "qwen3.5-moe")],
    ids=["tied", "experts", "recurrent"],
)
def test_calibration_lowers_the_divergence_on_unseen_text(tmp_path, maker, name):
    source = with_tokenizer(kept_model(maker, name), tmp_path / "source")
    planish("quantize", source, "-o", tmp_path / "plain", "--no-report")
    options = ("--calibrate", source / "text", "--device", "cpu")
    results = [
        planish("quantize", source, "-o", tmp_path / n, "--threads", n, *options) for n in "13"
    ]
    files = [(tmp_path / n / "model.safetensors").read_bytes() for n in ["1", "3", "plain"]]
    assert files[0] == files[1] and len(files[0]) == len(files[2])

    held_out = WORDS[-100:]
    right, plain, calibrated = (
        logits(folder, held_out, "--precision", "exact")
        for folder in [source, tmp_path / "plain", tmp_path / "1"]
    )
    assert mean_kl(calibrated, right) < 0.9 * mean_kl(plain, right)
    assert reported(results[0]) == (pytest.approx(mean_kl(calibrated, right), rel=2e-3), 100)


def test_without_a_text_the_divergence_is_over_the_sources_own(tiny_model, tmp_path):
    def quantize(bits, *options):
        output = tmp_path / f"{bits}{len(options)}"
        return planish("quantize", tiny_model("qwen3"), "--bits", bits, "-o", output, *options)

    (coarse, count), (fine, _) = reported(quantize(4)), reported(quantize(8))
    assert count == 512 and 0 < 50 * fine < coarse
    assert "KL" not in quantize(4, "--no-report").stderr


def test_a_bad_text_is_refused_and_leaves_nothing(tiny_model, tmp_path):
    source = with_tokenizer(tiny_model("qwen3"), tmp_path / "source")

    def refused(text, model=source):
        return refusal("quantize", model, "-o", tmp_path / "out", "--calibrate", text, input="ABC")

    assert "absent: No such file" in refused(tmp_path / "absent")
    assert "it has 3 tokens" in refused("-")
    assert "tokenizer" in refused(source / "text", tiny_model("qwen3"))
    assert [path.name for path in tmp_path.iterdir()] == ["source"]


@pytest.mark.parametrize("no_fusion", [False, True])
def test_an_observer_sees_what_transformers_linears_do(tiny_model, no_fusion):
    import torch

    folder, tokens, seen, expected = tiny_model("llama"), TOKENS[:16], {}, {}

    @structs.pln_linear_observer
    def observe(_, pointer):
        shown = pointer.contents
        for name in shown.weights[: shown.weight_count]:
            seen.setdefault(name.decode(), []).append(shown.row[: shown.columns])

    options = structs.pln_device_options(on_linear_input=observe)
    with pytest.raises(Error, match='"cpu" alone'):
        made("device", "open", b"reference", options)
    model = made("model", "load", made("device", "open", b"cpu", options), bytes(folder), None)
    settings = structs.pln_context_options(precision=c.EXACT, no_fusion=no_fusion)
    sequence = made("sequence", "new", made("context", "new", model, settings))
    c.sequence_feed(sequence, *ids(tokens), None)

    judge = load_judge(folder)
    for name, module in judge.model.named_modules(prefix="model"):
        if isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(lambda _, x, n=name: expected.update({n: x[0][0]}))
    with torch.no_grad():
        judge(torch.tensor([tokens]))
    assert len(expected) == 14
    for name, rows in expected.items():
        np.testing.assert_allclose(
            seen[f"{name}.weight"][: len(tokens)], rows, atol=1e-4, rtol=1e-4
        )
