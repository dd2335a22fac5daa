"""Speculative decoding: a multi-token head's logits, and that no drafter changes a reply."""

import random
import shutil

import family_models
import head_models
import numpy as np
import pytest
from command import EXACT_TOLERANCE, FAST_KL, kept_model, mean_kl, worst_row_error
from command import planish as command
from family_folders import one_of_each_family
from head_models import GUESSES, LENGTHS
from package import planish
from serving import HELLO, Server
from tiny_models import TOKENS


def guess_logits(model):
    rows = []
    for length in LENGTHS:
        with model.sequence() as sequence:
            sequence.feed(TOKENS[:length])
            rows.append(sequence.guess(TOKENS[length], GUESSES))
    return np.array(rows)


@pytest.mark.parametrize("name", head_models.RECIPES)
def test_a_heads_logits_match_pytorch(device, name):
    folder = kept_model(head_models, name)
    expected = np.load(folder / "reference.npy")
    with planish.load(folder, device=device, precision="exact", chunk=37) as model:
        assert model.has_draft_head
        actual = guess_logits(model)
    assert worst_row_error(np.concatenate(actual), np.concatenate(expected)) <= EXACT_TOLERANCE
    with planish.load(folder, device=device) as model:
        assert mean_kl(guess_logits(model)[:, 0], expected[:, 0]) <= FAST_KL


def test_quantize_keeps_a_head(tmp_path):
    folder = kept_model(head_models, "head")
    command("quantize", folder, "-o", tmp_path / "q", "--bits", 8)
    with planish.load(tmp_path / "q", device="cpu", precision="exact") as model:
        assert (
            mean_kl(guess_logits(model)[:, 0], np.load(folder / "reference.npy")[:, 0]) <= FAST_KL
        )


def test_a_head_can_be_left_out_and_a_broken_one_is(tmp_path):
    from safetensors.torch import load_file, save_file

    folder = shutil.copytree(kept_model(head_models, "head"), tmp_path / "model")
    with planish.load(folder, device="cpu") as model:
        whole_bytes, expected = model.weight_bytes, model.logits(TOKENS)
    without = planish.load(folder, device="cpu", draft_head=False)
    tensors = load_file(folder / "model.safetensors")
    del tensors["mtp.layers.0.mlp.up_proj.weight"]
    (folder / "model.safetensors").unlink()
    save_file(tensors, folder / "model.safetensors")
    with pytest.warns(match="head is left out: the weight mtp.layers.0.mlp.up_proj.weight is"):
        broken = planish.load(folder, device="cpu")
    for model in (without, broken):
        assert not model.has_draft_head and model.weight_bytes == without.weight_bytes < whole_bytes
        assert model.logits(TOKENS).tobytes() == expected.tobytes()
        with pytest.raises(planish.Error, match="no multi-token head"):
            model.sequence().guess(1)


def draw_options(draw, vocabulary, temperature):
    def mask(reply):
        return np.arange(vocabulary) % 5 != sum(reply) % 5

    extras = dict(repeat_penalty=1.2, presence_penalty=0.3, frequency_penalty=0.1, mask=mask)
    extras |= dict(logit_bias={3: 2.0}, top_logprobs=3)
    options = {name: value for name, value in extras.items() if draw.random() < 0.4}
    usual = dict(max_tokens=24, ignore_eos=True, logprobs=True, seed=draw.randrange(1000))
    return options | usual | dict(temperature=temperature)


def seen(reply):
    return reply.tokens, reply.logprobs, reply.top_logprobs


@pytest.mark.parametrize("maker, name", one_of_each_family(head_models))
def test_no_drafter_changes_a_reply(device, maker, name):
    """The replies cross a page, and begin past every window."""
    folder, draw, prompt = kept_model(maker, name), random.Random(name), TOKENS[:25] * 2
    settings = dict(device=device, threads=1, context_length=128, vision=False)
    model = planish.load(folder, **settings)
    helped = planish.load(
        folder, draft=planish.load(folder, precision="exact", **settings), **settings
    )
    for temperature in (0, 1.3):
        options = draw_options(draw, model.vocab_size, temperature)
        plain = model.generate(prompt, draft_tokens=0, **options)
        whole = prompt + plain.tokens

        def rubbish(tokens, most):
            return [draw.randrange(-1, model.vocab_size + 1) for _ in range(most)]

        def mostly_right(tokens, most, whole=whole):
            return [x ^ (draw.random() < 0.25) for x in whole[len(tokens) :]]

        each = [dict(drafter=x, draft_tokens=draw.randint(2, 7)) for x in (mostly_right, rubbish)]
        each += [dict(draft_tokens=3), {}]
        replies = model.generate_batch([prompt] * len(each), each=each, **options)
        replies.append(helped.generate_batch([prompt], draft_tokens=2, **options)[0])
        replies.append(model.generate(prompt, **options | each[0]))
        assert [seen(x) for x in replies] == [seen(plain)] * len(replies), options
        assert replies[0].accepted_tokens and all(replies[i].drafted_tokens for i in (1, 4))
        assert replies[2].drafted_tokens or not model.has_draft_head

        # Random weights seldom repeat themselves, but with two tokens they must, so lookup guesses.
        options["mask"] = lambda reply: np.arange(model.vocab_size) < 2
        plain, drafted = (model.generate(prompt, draft_tokens=n, **options) for n in (0, 3))
        assert seen(drafted) == seen(plain) and drafted.drafted_tokens, options


def drafter_options():
    fixed = ("--draft-tokens", 3)
    smaller = kept_model(family_models, "qwen3.5-chat")
    return [(), fixed, ("--draft", "lookup", *fixed), ("--draft", smaller, *fixed)]


@pytest.mark.parametrize("name", ["run", "chat"])
def test_no_drafter_changes_what_a_command_says(device, name):
    def said(*options):
        usual = ("--device", device, "-n", 40, "--seed", 2, "--temp", 3, "--repeat-penalty", 1.1)
        folder, turns = kept_model(head_models, "head-chat"), "ab ab ab ab\nAnd then?\n"
        return command(name, folder, *usual, "--stop", "Z", *options, input=turns).stdout

    plain = said("--draft", "none")
    assert len(plain) > 10
    for options in drafter_options():
        assert said(*options) == plain, options


def test_no_drafter_changes_what_a_server_says():
    usual = dict(messages=HELLO, max_tokens=30, seed=4, logprobs=True, top_logprobs=2)
    schema = dict(type="array", items=dict(enum=["abc", "abd"]), minItems=20)
    constrained = dict(type="json_schema", json_schema=dict(name="list", schema=schema))
    bodies = [
        dict(temperature=3, presence_penalty=0.5, stop=["Z", "7"]),
        dict(temperature=0, frequency_penalty=0.2),
        dict(response_format=constrained, chat_template_kwargs=dict(enable_thinking=False)),
    ]

    def said(*options):
        with Server(kept_model(head_models, "head-chat"), *options) as server:
            replies = [server.json("/v1/chat/completions", usual | x)["choices"] for x in bodies]
            return replies, server.metric("accepted_tokens_total")

    plain, accepted = said("--draft", "none")
    assert accepted == 0
    for options in drafter_options()[1:]:
        replies, accepted = said(*options)
        assert replies == plain and accepted > 0, options


def test_a_drafters_exception_reaches_the_caller():
    with planish.load(kept_model(head_models, "head"), device="cpu") as model:
        options = dict(max_tokens=4, draft_tokens=1, drafter=lambda tokens, most: [1 // 0])
        with pytest.raises(ZeroDivisionError):
            model.generate([1], **options)
        with pytest.raises(ZeroDivisionError):
            model.generate_batch([[1]], **options)
