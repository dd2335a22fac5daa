"""A real chat model, against transformers in f32."""

import json
import re
import subprocess

import numpy as np
import pytest
from command import BUILD, log_softmax, logits, mean_kl, planish, worst_row_error
from tiny_models import judge_logits, load_judge

QUESTION = "Why does bread rise?"
TEXT = (
    "A lock lets a boat climb a hill. The boat enters a chamber, the gates close behind it, and "
    "water from the upper canal flows in until the two levels match. No pump is needed: gravity "
    "does all the work, though every passage sends a chamber of water downhill. That is why the "
    "highest stretch of a canal needs a reservoir, and why traffic stops in a dry summer.\n"
)


@pytest.fixture(scope="module")
def tokens(real_model):
    return json.loads(planish("tokenize", real_model, input=TEXT).stdout)


def decode_mlx(stored, bits, group):
    """The f32 weights of an affine checkpoint at 4 or 8 bits, where mlx is not installed."""
    import torch

    for name, values in stored.items():
        module, member = name.rsplit(".", 1)
        if member == "weight" and f"{module}.scales" in stored:
            codes = (values.view(torch.int32)[..., None] >> torch.arange(0, 32, bits)) % 2**bits
            scales, biases = (
                stored[f"{module}.{x}"].float()[..., None] for x in ("scales", "biases")
            )
            yield name, (codes.reshape(len(values), -1, group) * scales + biases).flatten(1)
        elif member in ("weight", "bias"):
            yield name, values.float()


@pytest.fixture(scope="module")
def quantisation(real_model):
    return json.loads((real_model / "config.json").read_text()).get("quantization")


@pytest.fixture(scope="module")
def judge(real_model, quantisation):
    if not quantisation:
        return load_judge(real_model)
    from safetensors.torch import load_file
    from transformers import AutoConfig, AutoModelForCausalLM

    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(real_model)).float()
    stored = load_file(real_model / "model.safetensors")
    decoded = dict(decode_mlx(stored, quantisation["bits"], quantisation["group_size"]))
    for name, values in model.named_parameters():
        values.data = decoded[name]
    return model.eval().requires_grad_(False)


@pytest.fixture(scope="module")
def reference(judge, tokens):
    return judge_logits(judge, tokens)


def test_exact_logits_match_transformers(real_model, device, tokens, reference):
    options = ("--device", device, "--precision", "exact", "--prefill", 64, "--chunk", 40)
    assert worst_row_error(logits(real_model, tokens, *options), reference) <= 2e-4


def test_fast_stays_close_to_f32_in_both_phases(real_model, device, tokens, reference):
    for prefill in (len(tokens), 1):
        fast = logits(real_model, tokens, "--device", device, "--prefill", prefill)
        divergence = mean_kl(fast, reference)
        print(f"mean KL with a prompt of {prefill}: {divergence:.2e}")
        assert divergence <= 5e-3


def test_fast_stays_close_to_exact_at_four_bits(real_model, device, tokens, quantisation, tmp_path):
    """Only quantised weights make a CPU round its inputs to int8."""
    folder = real_model
    if not quantisation:
        folder = tmp_path / "quantised"
        planish("quantize", real_model, "--bits", 4, "-o", folder, "--no-report")
    exact = logits(folder, tokens, "--device", device, "--precision", "exact")
    for prefill in (len(tokens), 1):
        divergence = mean_kl(
            logits(folder, tokens, "--device", device, "--prefill", prefill), exact
        )
        print(f"mean KL with a prompt of {prefill}: {divergence:.2e}")
        assert divergence <= 5e-3


@pytest.mark.parametrize("penalty", [1.0, 1.5])
def test_greedy_tokens_equal_transformers(real_model, device, judge, penalty):
    from transformers import AutoTokenizer

    prompt = AutoTokenizer.from_pretrained(real_model).apply_chat_template(
        [{"role": "user", "content": QUESTION}], add_generation_prompt=True, return_tensors="pt"
    )
    whole = judge.generate(**prompt, max_new_tokens=20, do_sample=False, repetition_penalty=penalty)
    options = ("--precision", "exact", "--temp", 0, "--repeat-penalty", penalty, "-n", 20, "--ids")
    reply = planish("run", real_model, QUESTION, "--device", device, *options)
    assert json.loads(reply.stdout) == whole[0, prompt["input_ids"].shape[1] :].tolist()


def test_the_reply_is_about_the_question(real_model, device, quantisation):
    reply = planish("run", real_model, QUESTION, "--device", device, "--temp", 0, "-n", 32).stdout
    print(reply)
    # At 4 bits so small a model stays on the subject but loses the facts, in transformers too.
    assert re.search("bread" if quantisation else "yeast", reply, re.IGNORECASE)


def test_perplexity_follows_from_transformers_logits(real_model, device, judge, tokens, tmp_path):
    window = 50
    surprises = []
    for start in range(0, len(tokens), window):
        part = tokens[start : start + window]
        surprises += list(-log_softmax(judge_logits(judge, part))[range(len(part) - 1), part[1:]])
    (tmp_path / "text").write_text(TEXT, encoding="utf-8-sig")
    options = ("--device", device, "--precision", "exact", "--window", window)
    words = planish("perplexity", real_model, tmp_path / "text", *options).stdout.split()
    assert float(words[1]) == pytest.approx(np.exp(np.mean(surprises)), rel=1e-4)
    assert int(words[3]) == len(surprises)


def test_perplexity_ignores_how_lines_end(real_model):
    texts = ("One.\nTwo.\n", "One.\r\nTwo.\r\n", "One.\rTwo.\r")
    plain, *others = (planish("perplexity", real_model, "-", input=text).stdout for text in texts)
    assert others == [plain, plain] and "over 5 tokens" in plain


def test_the_chat_example_prints_what_run_does(real_model):
    question = "What is the capital of France?"
    example = subprocess.check_output([BUILD / "examples/chat", real_model, question], text=True)
    assert example == planish("run", real_model, question, "-n", 256).stdout
