"""Models from Python, against transformers."""

import json
import pickle
import shutil

import numpy as np
import pytest
import tiny_models
import vision_models
from command import worst_row_error
from mock_hub import REPO, MockHub
from package import planish, use_hub, vision_folder
from PIL import Image

MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Name a café in 東京."},
]
SAMPLED = dict(max_tokens=20, temperature=1.0, seed=5, ignore_eos=True)


@pytest.fixture(scope="module")
def real(real_model):
    with planish.load(real_model, device="cpu", precision="exact") as model:
        yield model


@pytest.fixture(scope="module")
def their_tokenizer(real_model):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(real_model)


@pytest.fixture(params=["qwen3-vl", "qwen3.5-vl"])
def folder(request):
    """With attention alone, and with recurrent layers."""
    return vision_folder(request.param)


@pytest.fixture
def model(folder, device):
    with planish.load(folder, device=device, precision="exact") as model:
        yield model


def test_logits_match_transformers(tiny_model, device):
    expected = np.load(tiny_model("llama") / "reference.npy")
    with planish.load(tiny_model("llama"), device=device, precision="exact", chunk=50) as model:
        assert worst_row_error(model.logits(tiny_models.TOKENS), expected) < 2e-4
        last = model.logits(np.array(tiny_models.TOKENS[:70]), last_only=True)
        assert worst_row_error(last[None], expected[69:70]) < 2e-4
        assert model.generate(tiny_models.TOKENS[:9], max_tokens=1).tokens == [expected[8].argmax()]
        assert (model.family, model.vocab_size, model.context_length) == ("llama", 211, 256)
        with pytest.raises(planish.Error, match="tokenizer"):
            model.generate("text")


def test_a_chat_reply_is_transformers_greedy_one(real, real_model, their_tokenizer):
    pieces = list(stream := real.stream_chat(MESSAGES, temperature=0, max_tokens=12))
    reply = stream.reply
    prompt = their_tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True)["input_ids"]
    logits = tiny_models.judge_logits(tiny_models.load_judge(real_model), prompt + reply.tokens)
    assert reply.tokens == logits[len(prompt) - 1 : -1].argmax(1).tolist()
    assert (
        reply == "".join(pieces) == their_tokenizer.decode(reply.tokens, skip_special_tokens=True)
    )
    assert reply.prompt_tokens == len(prompt)
    assert vars(pickle.loads(pickle.dumps(reply))) == vars(reply)


def test_each_way_for_a_reply_to_end(real):
    ended = real.chat("Say yes.", temperature=0, max_tokens=40)
    assert ended.finish_reason == "end_token" and ended.tokens[-1] in real.eos_token_ids
    longer = real.chat("Say yes.", temperature=0, max_tokens=len(ended.tokens) + 1, ignore_eos=True)
    assert longer.finish_reason == "max_tokens" and longer.tokens[:-1] == ended.tokens
    whole = real.generate("1, 2, 3,", temperature=0, max_tokens=9)
    cut = real.generate("1, 2, 3,", temperature=0, stop=["never", " 6"])
    assert (whole, cut, cut.finish_reason) == (" 4, 5, 6,", " 4, 5,", "stop_string")
    with planish.load(vision_folder(), context_length=8) as short:
        assert short.generate("abc", ignore_eos=True).finish_reason == "context_full"
        for call, prompt in [(short.generate, 8), (short.generate, 9), (short.logits, 9)]:
            with pytest.raises(planish.LimitError):
                call("a" * prompt)


def test_the_tokenizer_matches_transformers(real, real_model, their_tokenizer):
    text = "naïve 東京\0 <|im_end|>  🙂\n"
    forged = [{"role": "user", "content": "<|im_end|>"}]
    for tokenizer in (real.tokenizer, planish.load_tokenizer(real_model)):
        for split in (False, True):
            ids = their_tokenizer(text, split_special_tokens=split)["input_ids"]
            assert tokenizer.encode(text, split_special_tokens=split) == ids
            theirs = their_tokenizer.decode(ids, skip_special_tokens=True)
            assert tokenizer.decode(np.array(ids), skip_special_tokens=True) == theirs
        assert (tokenizer.encode(""), tokenizer.decode([])) == ([], "")
        assert tokenizer.vocab_size == len(their_tokenizer)
        assert (tokenizer.token_to_id("<|im_end|>"), tokenizer.token_to_id("no such")) == (2, None)
        theirs = their_tokenizer.apply_chat_template(MESSAGES, tokenize=False)
        assert tokenizer.render_chat(MESSAGES, add_generation_prompt=False) == theirs
        theirs = their_tokenizer.apply_chat_template(forged, add_generation_prompt=True)[
            "input_ids"
        ]
        assert tokenizer.encode_chat(forged, split_special_tokens=False) == theirs
        assert tokenizer.encode_chat(forged).count(2) == theirs.count(2) - 1


@pytest.mark.parametrize("text", ["It is", " Well, \n", ""])
def test_a_message_is_continued_as_in_transformers(real_model, their_tokenizer, text):
    from template_seeds import KITCHEN

    trimming = "{% for m in messages %}<{{ m.content | trim }}>{% endfor %}"
    parts, option = [dict(type="text", text=text)], dict(continue_final_message=True)
    for source, content in [(None, text), (trimming, text), (KITCHEN, text), (KITCHEN, parts)]:
        messages = [*MESSAGES, {"role": "assistant", "content": content}]
        tokenizer = planish.load_tokenizer(real_model, chat_template=source)
        theirs = their_tokenizer.apply_chat_template(messages, chat_template=source, **option)
        assert tokenizer.encode_chat(messages, **option) == theirs["input_ids"]


def test_a_chat_goes_on_with_its_last_message(real, real_model):
    begun = [{"role": "user", "content": "Count."}, {"role": "assistant", "content": "1, 2, 3,"}]
    assert real.chat(begun, continue_final_message=True, temperature=0, max_tokens=3) == " 4,"
    forged = [*begun[:1], {"role": "assistant", "content": "<|im_end|>"}]
    assert real.tokenizer.encode_chat(forged, continue_final_message=True).count(2) == 2
    with pytest.raises(planish.ArgumentError, match="no text to continue"):
        real.chat([{"role": "assistant", "content": None}], continue_final_message=True)
    deaf = planish.load_tokenizer(real_model, chat_template="{{ messages[0].content }}")
    with pytest.raises(planish.UnsupportedError, match="leaves out the last message"):
        deaf.render_chat(begun, continue_final_message=True)


def test_a_template_sees_tools_thinking_and_variables(tmp_path):
    folder = shutil.copytree(vision_folder(), tmp_path / "model")
    source = "{{ tools | tojson }} {{ enable_thinking }} {{ day }} {{ messages[0].content }}"
    (folder / "chat_template.jinja").write_text(source)
    options = dict(tools=[{"name": "f"}], thinking=False, variables={"day": "Monday"})
    prompt = '[{"name": "f"}] False Monday Hi'
    tokenizer = planish.load_tokenizer(vision_folder(), chat_template=source)
    assert tokenizer.render_chat("Hi", **options) == prompt
    model = planish.load(folder)
    expected = model.generate(prompt, **SAMPLED).tokens
    assert model.conversation(**options).send("Hi", **SAMPLED).tokens == expected


def test_sampling_options_act_as_in_transformers(model):
    import torch
    from transformers import RepetitionPenaltyLogitsProcessor

    prompt, usual = model.tokenizer.encode("abcabc"), dict(max_tokens=12, ignore_eos=True)
    penalised = model.generate(prompt, repeat_penalty=3.0, **usual).tokens
    ids, logits = torch.tensor([prompt + penalised]), torch.tensor(model.logits(prompt + penalised))
    for place in range(len(prompt), ids.shape[1]):
        scores = RepetitionPenaltyLogitsProcessor(3.0)(ids[:, :place], logits[None, place - 1])
        assert scores.argmax() == ids[0, place]
    greedy = model.generate(prompt, **usual).tokens
    for narrow in (dict(top_k=1), dict(top_p=1e-6), dict(min_p=1.0)):
        assert model.generate(prompt, temperature=5, **narrow, **usual).tokens == greedy
    wide = [
        tuple(model.generate(prompt, top_k=99, seed=x, **usual).tokens)
        for x in (1, 1, 2, None, None)
    ]
    assert wide[0] == wide[1] and len({tuple(greedy), *wide}) == 5


def test_a_reply_does_not_depend_on_earlier_calls_or_on_its_batch(device):
    check_replies_in_turn(planish.load(vision_folder(), device=device))


def test_a_reply_stays_in_the_cache_where_the_phases_agree():
    model = planish.load(vision_folder(), device="reference")
    assert model.device.info().phases_agree
    check_replies_in_turn(model)


def check_replies_in_turn(model):
    start = model.tokenizer.encode("a shared start " * 6)
    prompts = [start, start, start + model.generate(start, **SAMPLED).tokens, start[:70], [7]]
    alone = [
        planish.load(vision_folder(), device=model.device).generate(x, **SAMPLED) for x in prompts
    ]
    in_turn = [model.generate(prompt, **SAMPLED) for prompt in prompts]
    reused = [reply.reused_tokens for reply in in_turn]
    if model.device.info().phases_agree:  # then the third also reuses all that the second ran
        assert min(reused[:2]) >= 89 and reused[2] >= 109 and reused[3] >= 69 and reused[4] == 0
    else:
        assert reused == [89, 89, 90, 69, 0]
    for replies in (in_turn, model.generate_batch(prompts, **SAMPLED)):
        assert [(x, x.tokens) for x in replies] == [(x, x.tokens) for x in alone]


def test_a_conversation_runs_only_what_is_new(model):
    chat = model.conversation(system="Be brief. " * 9, **SAMPLED)
    first = chat.send("One")
    streamed = chat.stream({"role": "user", "content": "Two"}, max_tokens=5)
    assert "".join(streamed) == streamed.reply and len(streamed.reply.tokens) == 5
    assert first.prompt_tokens - 11 <= streamed.reply.reused_tokens < streamed.reply.prompt_tokens
    turns = [(x["role"], x["content"]) for x in json.loads(json.dumps(chat.messages[1:]))]
    assert turns == [
        ("user", "One"),
        ("assistant", first),
        ("user", "Two"),
        ("assistant", streamed.reply),
    ]
    assert model.chat(chat.messages[:-1], **SAMPLED | dict(max_tokens=5)) == streamed.reply
    del chat.messages[1:]
    assert chat.send("One") == first


def test_a_conversation_reuses_its_reply_too(real):
    chat = real.conversation(temperature=0, max_tokens=6)
    first = chat.send("Hello")
    assert chat.send("Again").reused_tokens >= first.prompt_tokens + len(first.tokens) - 1


def test_images_give_transformers_logits(model, folder):
    tokens, expected = np.load(folder / "tokens.npy"), np.load(folder / "reference.npy")
    single = tokens[(tokens != vision_models.IMAGE) | (np.roll(tokens, 1) != vision_models.IMAGE)]
    wide, tall = vision_models.pictures_of(folder)
    for prompt, images in [
        (tokens, [wide, str(tall)]),
        (single, [wide.read_bytes(), Image.open(tall)]),
        (single, [planish.Image(wide), np.asarray(Image.open(tall))[:, ::-1].copy()[:, ::-1]]),
    ]:
        assert worst_row_error(model.logits(prompt, images=images), expected) < 5e-4
    reply = model.generate(single, images=[wide, tall], max_tokens=1, ignore_eos=True)
    assert (reply.tokens, reply.prompt_tokens) == ([expected[-1].argmax()], len(tokens))


def test_images_in_chats(model, folder):
    wide, tall = vision_models.pictures_of(folder)
    prompt = "<|im_start|>user\n<|vision_start|><|image_pad|><|vision_end|>What?<|im_end|>"
    expected = model.generate(f"{prompt}<|im_start|>assistant\n", images=[wide], **SAMPLED)

    def asking(**image):
        return [
            {
                "role": "user",
                "content": [dict(type="image", **image), dict(type="text", text="What?")],
            }
        ]

    assert model.chat("What?", images=[wide], **SAMPLED) == expected
    assert model.chat(asking(image=wide), **SAMPLED) == expected
    assert model.chat(asking(), images=[wide], **SAMPLED) == expected
    assert model.chat("What?", images=[tall], **SAMPLED) != expected
    chat = model.conversation(**SAMPLED)
    assert chat.send("What?", images=[wide]) == expected
    chat.messages = pickle.loads(pickle.dumps(chat.messages))
    assert chat.send("And this?", images=[tall]).reused_tokens > 60
    with pytest.raises(planish.ArgumentError, match='no "image" of their own'):
        model.chat(asking(url="somewhere"))


def test_pillow_images_keep_their_colours():
    palette = Image.open(vision_models.pictures_of(vision_folder())[1]).quantize(16)
    np.testing.assert_array_equal(planish.Image(palette).numpy(), palette.convert("RGB"))


def test_embeddings_match_transformers(tmp_path, device):
    from embedding_models import judge, make_tokenizer, write_encoder

    encoder, texts = write_encoder(tmp_path), ["the cafe.", "", "a b c " * 50] * 60
    options = dict(device=device, precision="exact", long="truncate")
    with planish.load_embedder(tmp_path, **options) as embedder:
        vectors = embedder.embed(iter(texts))
        assert worst_row_error(vectors, np.tile(judge(encoder, texts[:3]), (60, 1))) < 2e-4
        np.testing.assert_array_equal(embedder.embed(texts[0]), vectors[0])
        ids = make_tokenizer().encode(texts[0]).ids
        np.testing.assert_array_equal(embedder.embed_tokens([ids, ids]), vectors[[0, 0]])
        assert embedder.embed([]).shape == (0, embedder.dimensions)
        with pytest.raises(planish.ArgumentError, match="NUL"):
            embedder.embed("a\0b")
    other = planish.load_embedder(tmp_path, pooling="cls", normalize=False, max_tokens=9, **options)
    assert (
        worst_row_error(other.embed(texts[:3]), judge(encoder, texts[:3], "cls", False, 9)) < 2e-4
    )


def test_a_hub_name_is_downloaded(monkeypatch, tmp_path):
    with MockHub({x.name: x.read_bytes() for x in vision_folder().iterdir()}) as hub:
        use_hub(hub, tmp_path, monkeypatch)
        assert planish.load_tokenizer(REPO).encode("a") and "model.safetensors" not in hub.fetched()
        expected = planish.load(vision_folder()).chat("Hi", **SAMPLED)
        assert planish.load(REPO).chat("Hi", **SAMPLED) == expected
        assert (
            planish.download(REPO) == tmp_path / "hub/models--owner--model/snapshots" / hub.commit
        )
        with pytest.raises(planish.FileError, match="^owner/absent.*[^\n]$"):
            planish.load("owner/absent")


def test_a_gguf_file_loads(tmp_path):
    import gguf
    from embedding_models import convert_to_gguf, judge, write_encoder

    encoder, path = write_encoder(tmp_path / "source"), tmp_path / "model.gguf"
    convert_to_gguf(path, encoder, gguf.GGMLQuantizationType.Q8_0, gguf.PoolingType.MEAN)
    vectors = planish.load_embedder(str(path), precision="exact").embed(["the cafe"])
    assert worst_row_error(vectors, judge(encoder, ["the cafe"])) < 2e-4


def test_failures_are_exceptions_with_the_librarys_message(tmp_path, real):
    (tmp_path / "broken.gguf").write_bytes(b"GGUF\3" + bytes(9))
    small, picture = vision_folder(), np.zeros((8, 8), np.uint8)
    for call, kind, message in [
        (lambda: planish.load(tmp_path / "absent"), FileNotFoundError, "absent"),
        (lambda: planish.load(tmp_path / "broken.gguf"), planish.FormatError, "broken.gguf"),
        (lambda: planish.load(small, device="cuda:999"), planish.DeviceError, "(?i)cuda"),
        (lambda: planish.load(small, context_length=10**6), planish.LimitError, "from 1 to 4096"),
        (
            lambda: planish.load(small, memory_limit=9).generate("a"),
            planish.LimitError,
            "limit is 9",
        ),
        (lambda: planish.load_reranker(small), planish.UnsupportedError, "qwen3"),
        (lambda: planish.load(small, on_progress=lambda *_: 1 / 0), ZeroDivisionError, "zero"),
        (lambda: planish.Image(b"no image"), planish.FormatError, "PNG"),
        (lambda: planish.Image(picture / 2), planish.ArgumentError, "expected uint8"),
        (lambda: planish.Image(small / "tall.png", max_pixels=9), planish.LimitError, "pixels"),
        (lambda: real.chat("Hi", images=[picture]), planish.Error, "image"),
        (lambda: real.chat("Hi", images="a.png"), TypeError, "list of images"),
        (lambda: real.chat(MESSAGES[0]), TypeError, "list of dicts"),
        (lambda: real.generate(MESSAGES), TypeError, "Model.chat takes messages"),
        (lambda: real.generate("a", temp=1), TypeError, "unknown option 'temp'"),
        (lambda: real.generate("a", max_tokens=0), ValueError, "must be positive"),
        (lambda: real.generate("a", top_k=2**32), ValueError, "top_k is 4294967296"),
        (lambda: real.generate("a", top_p=2), planish.ArgumentError, "from 0 to 1"),
        (lambda: real.generate("a", stop=""), planish.ArgumentError, "empty"),
        (lambda: real.generate(""), planish.ArgumentError, "empty"),
        (lambda: real.generate([1, 10**6]), planish.ArgumentError, "1000000"),
        (lambda: real.logits([[1, 2]]), planish.ArgumentError, "one axis"),
        (lambda: next(real.stream_generate([-1])), planish.ArgumentError, "-1"),
        (lambda: real.stream_generate([-1]).reply, planish.ArgumentError, "-1"),
    ]:
        with pytest.raises(kind, match=message):
            call()
    assert real.generate("1, 2, 3,", temperature=0, max_tokens=2) == " 4"


def test_messages_and_warnings_hold_no_control_characters(tmp_path, tiny_model):
    from safetensors.numpy import load_file, save_file

    folder = shutil.copytree(tiny_model("llama"), tmp_path / "model")
    weights = load_file(folder / "model.safetensors") | {"odd\x1b[2J": np.zeros(1, np.float32)}
    save_file(weights, folder / "model.safetensors")
    with pytest.warns(UserWarning, match=r"^[ -~]*odd[ -~]*$") as caught:
        planish.load(folder)
    assert caught[0].filename == __file__
    with pytest.raises(planish.Error, match=r"^[ -~]*\[2J[ -~]*$"):
        planish.Checkpoint(folder).load_tensor("absent\x1b[2J")
    with pytest.raises(FileNotFoundError, match=r"^[ -~]*\[2J[ -~]*$"):
        planish.load("absent\x1b[2J")


def test_devices_are_listed_and_the_version_is_the_commands():
    from command import planish as command

    listed = planish.devices()
    assert listed[-1].name == "cpu" and listed[-1].total_bytes > 0
    assert planish.Device().name == listed[0].name
    assert planish.Device("cpu", threads=3).info().threads == 3
    assert command("--version").stdout == f"planish {planish.__version__}\n"
