"""planish embed, against transformers and, where it is installed, sentence-transformers."""

import ctypes
import json
import os
import subprocess

import numpy as np
import pytest
from c_api import Error, c, made, structs
from command import BUILD, planish, refusal, worst_row_error
from embedding_models import (
    POOLINGS,
    POSITIONS,
    TOKENS,
    convert_to_gguf,
    judge,
    make_tokenizer,
    quantise_with_mlx,
    write_encoder,
    write_json,
    write_modules,
)
from package import planish as package

TOLERANCE = 2e-4
SENTENCE = "Why is the Café closing? Nobody there knows, and 3 of them left. "
TEXTS = ["", "a", "Crème brûlée", "[PAD] in [SEP] it", SENTENCE[:20], SENTENCE, SENTENCE * 30]
# Every padded length, each with several texts.
MANY = [(SENTENCE * 3)[start : start + size] for size in range(1, 130, 4) for start in (0, 7, 9)]


def embed(model, texts, *options):
    lines = planish(
        "embed", model, "--long", "truncate", *options, "--", *texts
    ).stdout.splitlines()
    return np.array([json.loads(line) for line in lines], np.float32)


def exact(model, texts=TEXTS, *options, device="cpu"):
    return embed(model, texts, "--precision", "exact", "--device", device, *options)


@pytest.fixture
def encoder(tmp_path):
    return write_encoder(tmp_path)


@pytest.mark.parametrize(
    "model_type, settings, length",
    [
        ("bert", {}, POSITIONS),
        ("bert", dict(hidden_size=78, intermediate_size=101, num_attention_heads=3), POSITIONS),
        ("bert", dict(hidden_act="gelu_new", layer_norm_eps=0.01), POSITIONS),
        ("roberta", dict(type_vocab_size=1), POSITIONS - 2),
        ("xlm-roberta", dict(type_vocab_size=1), POSITIONS - 2),
        ("mpnet", {}, POSITIONS - 2),
    ],
)
def test_vectors_match_transformers(tmp_path, device, model_type, settings, length):
    expected = judge(write_encoder(tmp_path, model_type, **settings), TEXTS, length=length)
    assert worst_row_error(exact(tmp_path, device=device), expected) <= TOLERANCE
    assert (embed(tmp_path, TEXTS, "--device", device) * expected).sum(1).min() >= 0.999


@pytest.mark.parametrize("pooling", POOLINGS)
def test_each_pooling_in_both_spellings(tmp_path, encoder, device, pooling):
    expected = judge(encoder, TEXTS, pooling, normalize=False)
    for config in ({f"pooling_mode_{POOLINGS[pooling][0]}": True}, dict(pooling_mode=pooling)):
        write_modules(tmp_path, config, ["Pooling"])
        assert worst_row_error(exact(tmp_path, device=device), expected) <= TOLERANCE


def write_text_settings(folder):
    make_tokenizer(lowercase=False).save(str(folder / "tokenizer.json"))
    write_json(folder / "sentence_bert_config.json", dict(max_seq_length=19, do_lower_case=True))
    prompts = dict(prompts=dict(query="the q? "), default_prompt_name="query")
    write_json(folder / "config_sentence_transformers.json", prompts)


def test_the_checkpoints_length_case_and_prompt(tmp_path, encoder):
    write_text_settings(tmp_path)
    prompted = [f"the q? {text.lower()}" for text in TEXTS[4:]]
    expected = judge(encoder, prompted, length=19, tokenizer=make_tokenizer(lowercase=False))
    assert worst_row_error(exact(tmp_path, TEXTS[4:]), expected) <= TOLERANCE
    warning = planish("embed", tmp_path, "a", SENTENCE, "--long", "truncate").stderr
    assert "1 of 2 texts had to be cut to 19 tokens" in warning


def test_named_prompts_fewer_dimensions_and_cutting_from_the_left(tmp_path, encoder):
    write_json(tmp_path / "tokenizer_config.json", dict(truncation_side="left"))
    write_json(tmp_path / "sentence_roberta_config.json", dict(max_seq_length=4))
    settings = dict(prompts=dict(query="the ", document=""), truncate_dim=5)
    write_json(tmp_path / "config_sentence_transformers.json", settings)
    actual = exact(tmp_path, ["a", "a b c d"], "--prompt", "query")
    assert worst_row_error(actual, judge(encoder, ["the a", "c d"])[:, :5]) <= TOLERANCE
    assert "it has query, document" in refusal("embed", tmp_path, "a", "--prompt", "x")


def test_a_long_text_is_refused_by_its_number_and_length(tmp_path, encoder):
    message = "text 1102: it has 302 tokens, and the limit is 100"
    texts = ["a b c d e f g h"] * 1101 + ["a " * 300]
    result = planish("embed", tmp_path, input="\n".join(texts), status=1)
    assert message in result.stderr and "--long" in result.stderr
    with pytest.raises(package.LimitError, match=f"{message}.*long="):
        package.load_embedder(tmp_path).embed(texts)


@pytest.mark.parametrize("pooling", ["mean", "max", "mean_sqrt_len_tokens", "cls"])
def test_a_split_text_pools_its_windows(tmp_path, encoder, device, pooling):
    import torch

    write_text_settings(tmp_path)
    write_modules(tmp_path, dict(pooling_mode=pooling), ["Pooling"])
    ids = make_tokenizer().encode(f"the q? {SENTENCE}".replace("é", "e")).ids
    head, body = ids[:4], ids[4:-1]
    windows = [[*head, *body[at : at + 14], ids[-1]] for at in range(0, len(body), 14)]
    states = [encoder(torch.tensor([window]))[0][0].numpy() for window in windows]
    expected = POOLINGS[pooling][1](np.concatenate(states))
    if pooling == "cls":
        expected = np.average([state[0] for state in states], 0, list(map(len, states)))
    texts = ["a", SENTENCE.replace("é", "e"), "a"]
    actual = exact(tmp_path, texts, "--long", "split", device=device)
    assert len(windows) > 2 and worst_row_error(actual[1:2], expected[None]) <= TOLERANCE
    assert actual[0].tobytes() == actual[2].tobytes()
    embedder = package.load_embedder(tmp_path, device=device, precision="exact")
    assert embedder.embed(texts, long="split").tobytes() == actual.tobytes()


@pytest.mark.parametrize(
    "model_type, settings",
    [
        ("qwen3", {}),
        ("gemma3_text", dict(sliding_window=8, final_logit_softcapping=2.0)),
        ("lfm2", dict(layer_types=["conv", "full_attention"])),
    ],
)
def test_decoders_saved_without_a_head(tmp_path, device, model_type, settings):
    settings |= dict(num_key_value_heads=2, head_dim=16, tie_word_embeddings=False)
    model = write_encoder(tmp_path, model_type, **settings)
    for pooling in ("lasttoken", "mean"):
        write_modules(tmp_path, dict(pooling_mode=pooling))
        expected = judge(model, TEXTS, pooling)
        assert worst_row_error(exact(tmp_path, device=device), expected) <= TOLERANCE
    together = embed(tmp_path, MANY, "--device", device)
    assert embed(tmp_path, MANY[3::7], "--device", device).tobytes() == together[3::7].tobytes()


@pytest.mark.parametrize("name", ["qwen3-vl", "qwen3.5-moe", "gemma4-moe", "nemotron-h-moe"])
def test_headless_decoders_whose_tensors_have_other_names(tmp_path, name):
    import family_folders
    from transformers import AutoModel

    model = AutoModel.from_pretrained(family_folders.model(name), dtype="float32")
    model.requires_grad_(False).save_pretrained(tmp_path)
    make_tokenizer().save(str(tmp_path / "tokenizer.json"))
    write_modules(tmp_path, dict(pooling_mode="lasttoken"))
    expected = judge(model, TEXTS[:-1], "lasttoken")
    assert worst_row_error(exact(tmp_path, TEXTS[:-1]), expected) <= TOLERANCE


def test_an_overflow_of_a_decoders_cache_is_named(tmp_path):
    from reciters import byte_tokenizer, reciter

    tokenizer = byte_tokenizer()
    model = reciter(tokenizer, "")
    model.model.layers[0].self_attn.v_proj.weight.fill_(1e6)
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    words = ("embed", tmp_path, "Q", "--pooling", "last", "--device", "cpu")
    assert "overflowed the f16 cache" in refusal(*words)
    assert json.loads(planish(*words, "--precision", "exact").stdout)[0] > 0


def test_a_decoder_from_gguf(tmp_path):
    import gguf
    import torch
    from reciters import byte_tokenizer, reciter, save_gguf

    tokenizer = byte_tokenizer()
    model = reciter(tokenizer, "")
    for weight in model.parameters():
        weight.normal_(0, 0.3)
    pooling = gguf.PoolingType.LAST
    path = save_gguf(tmp_path / "m.gguf", model, tokenizer, lambda w: w.add_pooling_type(pooling))
    state = model.model(torch.tensor([tokenizer.encode(SENTENCE)]))[0][0, -1:].numpy()
    assert worst_row_error(exact(path, [SENTENCE]), state / np.linalg.norm(state)) <= TOLERANCE


def test_options_replace_the_checkpoints_settings(tmp_path, encoder):
    actual = exact(tmp_path, TEXTS, "--pooling", "last", "--no-normalize", "--max-tokens", 9)
    assert worst_row_error(actual, judge(encoder, TEXTS, "lasttoken", False, 9)) <= TOLERANCE


def test_a_bare_checkpoint_with_a_head_and_old_names(tmp_path, encoder):
    from safetensors.torch import save_file

    def old(name):
        return name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")

    stored = {f"bert.{old(name)}": values for name, values in encoder.state_dict().items()}
    save_file(stored, tmp_path / "model.safetensors")
    (tmp_path / "modules.json").unlink()
    assert worst_row_error(exact(tmp_path), judge(encoder, TEXTS, normalize=False)) <= TOLERANCE
    assert "names no pooling" in planish("embed", tmp_path, "a").stderr


@pytest.mark.parametrize("bits, group", [(4, 32), (8, 64)])
def test_mlx_files(tmp_path, encoder, device, bits, group):
    pytest.importorskip("mlx")
    quantise_with_mlx(tmp_path, encoder, bits, group)
    assert worst_row_error(exact(tmp_path, device=device), judge(encoder, TEXTS)) <= TOLERANCE


@pytest.mark.parametrize("kind, pooling", [("F16", "mean"), ("Q8_0", "cls"), ("Q4_0", "lasttoken")])
def test_gguf_files(tmp_path, device, kind, pooling):
    gguf = pytest.importorskip("gguf")
    model = write_encoder(tmp_path, layer_norm_eps=0.01)
    stored_pooling = gguf.PoolingType[pooling.upper().removesuffix("TOKEN")]
    path = tmp_path / "model.gguf"
    convert_to_gguf(path, model, gguf.GGMLQuantizationType[kind], stored_pooling)
    assert worst_row_error(exact(path, device=device), judge(model, TEXTS, pooling)) <= TOLERANCE


@pytest.mark.parametrize("precision", ["fast", "exact"])
def test_a_vectors_bits_depend_on_its_text_alone(tmp_path, encoder, device, precision):
    options = ("--device", device, "--precision", precision)
    together = embed(tmp_path, MANY, *options, "--threads", 1)
    for change in [("--threads", 3), ("--no-fusion",)]:
        assert embed(tmp_path, MANY, *options, *change).tobytes() == together.tobytes(), change
    for part in [slice(None, None, -1), slice(1, None, 14), slice(50, 51)]:
        assert embed(tmp_path, MANY[part], *options).tobytes() == together[part].tobytes(), part


@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_lines_of_input_in_several_batches(tmp_path, encoder, end):
    texts = TEXTS[:5]
    lines = "\ufeff" + end.join(texts * 220)
    printed = planish("embed", tmp_path, input=lines).stdout
    assert printed == planish("embed", tmp_path, *texts).stdout * 220
    assert planish("embed", tmp_path, input="").stdout == ""


def test_a_line_is_answered_before_the_next_comes(tmp_path, encoder):
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
    with subprocess.Popen(
        ["timeout", "60", BUILD / "planish", "embed", tmp_path], **pipes
    ) as child:
        for text in TEXTS[1:3]:
            print(text, file=child.stdin)
            assert child.stdout.readline() == planish("embed", tmp_path, text).stdout


def test_ids_need_no_tokenizer_and_are_checked(tmp_path, encoder):
    expected = embed(tmp_path, [SENTENCE], "--device", "cpu")
    (tmp_path / "tokenizer.json").unlink()
    assert "tokenizer.json" in refusal("embed", tmp_path, "a")
    embedder = made("embedder", "load", made("device", "open", b"cpu", None), bytes(tmp_path), None)

    def embed_ids(ids):
        row, vector = np.array(ids, np.int32), np.empty_like(expected)
        lists, count = ctypes.c_void_p(row.ctypes.data), ctypes.c_size_t(len(row))
        c.embedder_embed_tokens(embedder, lists, count, 1, vector)
        return vector

    assert embed_ids(make_tokenizer().encode(SENTENCE).ids).tobytes() == expected.tobytes()
    for ids, message in [
        ([], "no tokens"),
        ([len(TOKENS)], "vocabulary"),
        ([5] * 101, "limit is 100"),
    ]:
        with pytest.raises(Error, match=f"text 1: .*{message}"):
            embed_ids(ids)


@pytest.mark.parametrize(
    "name, change, message",
    [
        ("config.json", dict(model_type="t5"), '"t5" gives no embeddings'),
        ("config.json", dict(hidden_act="relu"), '"relu" is not supported'),
        ("config.json", dict(num_attention_heads=5), "must divide"),
        ("config.json", dict(position_embedding_type="relative_key"), "must be absolute"),
        (
            "config.json",
            dict(num_hidden_layers=3),
            "layer.2.attention.self.query.weight is missing",
        ),
        ("sentence_bert_config.json", dict(config_args=dict(hidden_act="silu")), "config_args"),
        ("sentence_bert_config.json", dict(modality_config=dict(message={})), "modality_config"),
        ("adapter_config.json", dict(peft_type="LORA"), "holds an adapter"),
        ("1_Pooling/config.json", dict(pooling_mode_cls_token=True), "one pooling at a time"),
        ("1_Pooling/config.json", dict(pooling_mode="median"), '"median" is not supported'),
    ],
)
def test_settings_that_cannot_be_followed_are_refused(tmp_path, encoder, name, change, message):
    path = tmp_path / name
    write_json(path, (json.loads(path.read_text()) if path.exists() else {}) | change)
    assert message in refusal("embed", tmp_path, "a")


def test_other_refusals(tmp_path, encoder):
    assert "text 2: " in refusal("embed", tmp_path, "a", os.fsdecode(b"\xff"))
    assert "is an encoder, and generates no text" in refusal("run", tmp_path, "a")
    assert "--long is" in refusal("embed", tmp_path, "a", "--long", "x", status=2)
    assert "zero byte" in refusal("embed", tmp_path, input="a\0b\n")
    assert "the model takes 100" in refusal("embed", tmp_path, "a", "--max-tokens", 101)
    assert "--pooling is" in refusal("embed", tmp_path, "a", "--pooling", "x", status=2)
    encoder.embeddings.LayerNorm.bias[3] = float("nan")
    encoder.save_pretrained(tmp_path)
    assert "NaN" in refusal("embed", tmp_path, "a")
    write_modules(tmp_path, {}, ["Pooling", "Dense"])
    assert "the module Dense is not supported" in refusal("embed", tmp_path, "a")
    (tmp_path / "1_Pooling/config.json").unlink()
    assert "1_Pooling/config.json is missing" in refusal("embed", tmp_path, "a")


def test_a_chosen_pooling_stands_in_for_a_folder_that_was_not_copied(tmp_path, encoder):
    write_modules(tmp_path, dict(pooling_mode_cls_token=True), ["Pooling", "Normalize"])
    expected = planish("embed", tmp_path, "a b").stdout
    (tmp_path / "1_Pooling/config.json").unlink()
    assert planish("embed", tmp_path, "a b", "--pooling", "cls").stdout == expected


def test_a_real_model_matches_transformers(real_encoder, device):
    from tokenizers import Tokenizer
    from transformers import AutoModel

    tokenizer = Tokenizer.from_file(str(real_encoder / "tokenizer.json"))
    tokenizer.no_padding()
    model = AutoModel.from_pretrained(real_encoder).requires_grad_(False)
    expected = judge(model, TEXTS, length=256, tokenizer=tokenizer)
    assert worst_row_error(exact(real_encoder, device=device), expected) <= TOLERANCE
    assert (embed(real_encoder, TEXTS, "--device", device) * expected).sum(1).min() >= 0.999


@pytest.mark.parametrize("name", ["paraphrase-multilingual-MiniLM-L12-v2", "all-mpnet-base-v2"])
def test_larger_real_models_match_transformers(device, name):
    from huggingface_hub import try_to_load_from_cache
    from transformers import AutoModel, AutoTokenizer

    weights = try_to_load_from_cache(f"sentence-transformers/{name}", "model.safetensors")
    if not isinstance(weights, str):
        pytest.skip(f"its 400 MB are not cached: planish download sentence-transformers/{name}")
    folder, texts = os.path.dirname(weights), [*TEXTS[:6], "面包为什么会发起来 ﬁ ½ مرحبا"]
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)
    states = [model(**tokenizer(text, return_tensors="pt"))[0][0].detach() for text in texts]
    expected = np.array([state.mean(0).numpy() for state in states])
    assert (
        worst_row_error(exact(folder, texts, "--no-normalize", device=device), expected)
        <= TOLERANCE
    )


def test_sentence_transformers_agrees(tmp_path, encoder, real_encoder, device):
    load = pytest.importorskip("sentence_transformers").SentenceTransformer
    expected = load(str(real_encoder), device="cpu").encode(TEXTS)
    assert (exact(real_encoder, device=device) * expected).sum(1).min() >= 0.9999
    write_text_settings(tmp_path)
    for pooling in POOLINGS:
        write_modules(tmp_path, dict(pooling_mode=pooling), ["Pooling"])
        theirs = load(str(tmp_path), device="cpu")
        theirs.save(str(tmp_path / pooling))
        expected = theirs.encode(TEXTS)
        for folder in (tmp_path, tmp_path / pooling):
            assert worst_row_error(exact(folder, device=device), expected) <= TOLERANCE, folder


def test_progress_is_reported_and_cancels_the_load(tmp_path, encoder):
    device, reports = made("device", "open", b"cpu", None), []

    def load(go_on):
        report = structs.pln_progress_callback(lambda _, *sizes: reports.append(sizes) or go_on)
        options = structs.pln_embedder_options(on_progress=report)
        return made("embedder", "load", device, bytes(tmp_path), options)

    embedder = load(True)
    assert reports == sorted(reports) and reports[0][0] < reports[-1][0] == reports[-1][1]
    with pytest.raises(Error, match="cancelled"):
        load(False)
    set_tail = structs.pln_embedding_options(reserved=(1,))
    with pytest.raises(Error, match="reserved"):
        c.embedder_embed(embedder, None, 0, set_tail, None)
