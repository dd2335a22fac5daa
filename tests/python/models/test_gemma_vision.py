"""Gemma 4's images: its towers against transformers, and tokens that see their whole image."""

import json
import shutil

import gemma_vision_models
import numpy as np
import pytest
from command import EXACT_TOLERANCE, FAST_KL, kept_model, mean_kl, refusal, worst_row_error
from gemma_vision_models import BUDGET, CLOSE, IMAGE, NAMES, OPEN, make_processor
from model_library import EXACT, logits_on, steady_logits
from package import planish
from pictures import picture
from vision_models import pictures_of

# Tokens 6 to 65 are the first image, and 75 to 144 the second. Chunks of 26 would end inside both.
MIXED = dict(prefill=160, chunk=26)
SAMPLED = dict(temperature=1.0, ignore_eos=True, logprobs=True, max_tokens=6)


def model(name):
    return kept_model(gemma_vision_models, name)


def prompt_of(name):
    tokens, budget = np.load(model(name) / "tokens.npy"), BUDGET if "gguf" in name else 0
    return dict(tokens=tokens, images=pictures_of(model(name)), image_tokens=budget)


@pytest.mark.parametrize("name", NAMES)
def test_exact_logits_match_transformers(device, name):
    for options in [{}, MIXED, dict(prefill=0)]:
        actual = logits_on(device, model(name), precision=EXACT, **prompt_of(name), **options)
        assert worst_row_error(actual, np.load(model(name) / "reference.npy")) <= EXACT_TOLERANCE


@pytest.mark.parametrize("name", ["edge", "large", "unified"])
def test_fast_logits_are_close_and_keep_their_bits(device, name):
    actual = steady_logits(device, model(name), **prompt_of(name), **MIXED)
    assert mean_kl(actual, np.load(model(name) / "reference.npy")) <= FAST_KL


def test_images_take_the_tokens_that_transformers_gives_them():
    loaded, processor = planish.load(model("unified")), make_processor()
    for size in [(431, 250), (64, 64), (7, 300), (600, 9), (700, 9), (48, 36), (20, 17)]:
        [expected] = processor([picture(*size)])["num_soft_tokens_per_image"]
        reply = loaded.generate([IMAGE], images=[picture(*size)], max_tokens=1)
        assert reply.prompt_tokens == expected, size
    greedy = planish.load(model("unified"), image_tokens=5000)  # its table has 80 places
    assert greedy.generate([IMAGE], images=[picture(900, 9)], max_tokens=1).prompt_tokens == 80


@pytest.mark.parametrize("name", ["edge", "large"])
def test_any_schedule_gives_the_replies_that_requests_get_alone(device, name):
    wide, tall = pictures_of(model(name))
    shown = [[wide], [tall, wide], [], [wide], [tall, wide], [wide, wide]]
    cases = [(f"{i % 3}" * 70, SAMPLED | dict(seed=i, images=x)) for i, x in enumerate(shown)]
    whole = planish.load(model(name), device=device)
    alone = [whole.chat(text, **options) for text, options in cases]
    with planish.load(model(name), device=device, chunk=24).engine(max_running=3) as engine:
        together = [engine.submit_chat(text, **options) for text, options in cases]
        replies = [generation.result() for generation in together]
    assert [(r.tokens, r.logprobs) for r in replies] == [(r.tokens, r.logprobs) for r in alone]
    assert any(reply.reused_tokens for reply in replies)


def test_a_chat_puts_each_image_between_its_marks():
    loaded = planish.load(model("large"))
    images = pictures_of(model("large"))
    chat = loaded.chat("<|image|>?", images=images, **SAMPLED, seed=1)
    text = "<|turn>user\n" + "<|image><|image|><image|>" * 2
    tokens = [
        *loaded.tokenizer.encode(text),
        *loaded.tokenizer.encode("<|im"),
        *loaded.tokenizer.encode("age|>?<turn|>\n<|turn>model\n<|channel>thought\n<channel|>"),
    ]
    assert loaded.generate(tokens, images=images, **SAMPLED, seed=1).logprobs == chat.logprobs


def test_what_would_divide_an_image_is_refused():
    loaded = planish.load(model("large"))
    images = pictures_of(model("large"))[:1]
    sequence = loaded.sequence()
    sequence.feed([1, OPEN, IMAGE, CLOSE], images=images)
    with pytest.raises(planish.ArgumentError, match="within an image"):
        sequence.rewind(30)
    sequence.rewind(62)
    fresh = loaded.sequence()
    fresh.feed([1, OPEN, IMAGE], images=images)
    assert sequence.feed([7]).tobytes() == fresh.feed([7]).tobytes()


@pytest.mark.parametrize(
    "file, changes, cause",
    [
        ("config.json", dict(hidden_activation="silu"), "hidden_activation"),
        ("config.json", dict(use_clipped_linears=True), "q_proj.input_min is missing"),
        ("config.json", dict(head_dim=70), "head_dim must be a multiple of 4"),
        ("preprocessor_config.json", dict(pooling_kernel_size=2), "pooling_kernel_size"),
        ("preprocessor_config.json", dict(resample=2), "resample"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(tmp_path, file, changes, cause):
    folder = shutil.copytree(model("large"), tmp_path / "model", copy_function=shutil.copyfile)
    config = json.loads((folder / file).read_text())
    config.get("vision_config", config).update(changes)
    (folder / file).write_text(json.dumps(config))
    assert cause in refusal("run", folder, "What?", "--image", folder / "wide.jpg")
