"""Ids and decoded text against `tokenizers`.

The SmolLM2, GPT-2, RoBERTa, XLM-RoBERTa and BERT tokenizers are the real ones. Those in the style
of Qwen, Llama 3, Tekken, DeepSeek, Llama 2, Mistral and Gemma are trained here, with each family's
pipeline.
"""

import base64
import functools
import json
import random
from pathlib import Path

import pytest
import tokenizers
from c_api import Error
from tokenizer_api import Tokenizer, write_checkpoint, write_gguf
from tokenizer_cases import COMPONENTS, random_texts, real_text
from tokenizers import AddedToken, Regex, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

REAL = {
    "smollm": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "gpt-2": "openai-community/gpt2",
    "roberta": "FacebookAI/roberta-base",
    "bert-uncased": "google-bert/bert-base-uncased",
    "bert-multilingual": "google-bert/bert-base-multilingual-cased",
    "xlm-roberta": "FacebookAI/xlm-roberta-base",
}

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD, BLANKS = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
PATTERNS = {
    "qwen2": [CONTRACTIONS, LEAD + r"\p{L}+", r"\p{N}", r" ?[^\s\p{L}\p{N}]+[\r\n]*"],
    "qwen35": [CONTRACTIONS, LEAD + r"[\p{L}\p{M}]+", r"\p{N}", r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*"],
    "llama-bpe": [CONTRACTIONS, LEAD + r"\p{L}+", r"\p{N}{1,3}", r" ?[^\s\p{L}\p{N}]+[\r\n]*"],
    "tekken": [
        f"{LEAD}{UPPER}*{LOWER}+",
        f"{LEAD}{UPPER}+{LOWER}*",
        r"\p{N}",
        r" ?[^\s\p{L}\p{N}]+[\r\n/]*",
    ],
    "deepseek-v3": [
        r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+""",
        r"[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+",
        r" ?[\p{P}\p{S}]+[\r\n]*",
    ],
}
EARLIER_PATTERNS = {"deepseek-v3": [r"\p{N}{1,3}", "[一-龥぀-ゟ゠-ヿ]+"]}
SENTENCEPIECE = ["llama2", "mistral", "gemma"]
ALL = [*REAL, *PATTERNS, *SENTENCEPIECE]


def train(tokenizer, **options):
    trainer = trainers.BpeTrainer(vocab_size=1500, show_progress=False, **options)
    tokenizer.train_from_iterator(real_text().splitlines(True) + random_texts(500, 0), trainer)
    return json.loads(tokenizer.to_str())["model"]


def add_bos(tokenizer):
    bos = ("<s>", tokenizer.token_to_id("<s>"))
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[bos])


def byte_level(family):
    # Trained on unsplit lines, so that merges would cross any boundary that a pattern missed.
    spell = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer = tokenizers.Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = spell
    model = train(tokenizer, initial_alphabet=spell.alphabet())
    model["vocab"].setdefault("camelCase", len(model["vocab"]))  # which no merge reaches
    is_qwen, is_llama = family.startswith("qwen"), family in ("llama-bpe", "tekken")
    merges = [tuple(pair) for pair in model["merges"]]
    tokenizer.model = models.BPE(model["vocab"], merges, ignore_merges=is_llama)
    patterns = [*EARLIER_PATTERNS.get(family, []), "|".join([*PATTERNS[family], BLANKS])]
    splits = [pre.Split(Regex(pattern), "isolated") for pattern in patterns]
    tokenizer.pre_tokenizer = pre.Sequence([*splits, spell])
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>", "<|im_start|>"])
    tokenizer.add_tokens([AddedToken("<think>", normalized=False)])
    if is_qwen:
        tokenizer.normalizer = normalizers.NFC()
    if is_llama:
        add_bos(tokenizer)
    return tokenizer


def sentencepiece(family):
    tokenizer = tokenizers.Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre.Sequence([pre.Metaspace(), pre.Split(Regex("[<>]"), "isolated")])
    specials = ["<unk>", "<s>", "</s>"]
    first = specials + [f"<0x{byte:02X}>" for byte in range(256)]
    model = train(tokenizer, special_tokens=first, limit_alphabet=150)
    vocab = model["vocab"]
    for run in ("▁▁", "▁▁▁▁"):
        vocab.setdefault(run, len(vocab))
    # As transformers converts a SentencePiece model: any two tokens that spell a third merge.
    cuts = ((token[:i], token[i:]) for token in vocab for i in range(1, len(token)))
    merges = [(left, right) for left, right in cuts if left in vocab and right in vocab]
    merges.sort(key=lambda pair: vocab["".join(pair)])
    tokenizer = tokenizers.Tokenizer(
        models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    )
    tokenizer.add_special_tokens(specials)
    add_bos(tokenizer)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    if family == "gemma":
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
        tokenizer.pre_tokenizer = pre.Split(" ", "merged_with_previous")
    elif family == "mistral":
        tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme="first", split=False)
    else:
        marks = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = normalizers.Sequence(marks)
    tokenizer.decoder = decoders.Sequence(steps + [decoders.Strip(" ", 1)] * (family != "gemma"))
    return tokenizer


@functools.cache
def source(name):
    """The text of a tokenizer.json."""
    if name not in REAL:
        return (byte_level if name in PATTERNS else sentencepiece)(name).to_str()
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        path = try_to_load_from_cache(REAL[name], "tokenizer.json")
        path = path or hf_hub_download(REAL[name], "tokenizer.json")
    except OSError as error:
        pytest.skip(f"{REAL[name]} cannot be downloaded: {error}")
    return Path(path).read_text()


def both(folder, text):
    return Tokenizer(write_checkpoint(folder, text)), tokenizers.Tokenizer.from_str(text)


def assert_same(ours, judge, texts, as_text=False):
    for text in texts:
        ids = judge.encode(text).ids
        assert ours.encode(text, control_as_text=as_text) == ids, ascii(text)
        assert ours.decode(ids) == judge.decode(ids, skip_special_tokens=False), ascii(text)


@pytest.mark.parametrize("name", ALL)
def test_matches_tokenizers(tmp_path, name):
    ours, judge = both(tmp_path, source(name))
    assert ours.size == judge.get_vocab_size()
    assert_same(ours, judge, [real_text(), *random_texts(1000, 1)])
    for text in random_texts(100, 2):
        ids = judge.encode(text, add_special_tokens=False).ids
        assert ours.encode(text, bare=True) == ids
        assert ours.decode(ids, skip_control=True) == judge.decode(ids)
        assert "".join(ours.stream(ids)) == ours.decode(ids)
    for token in ["the", "<think>", "<s>", "no such token"]:
        expected = judge.token_to_id(token)
        assert ours.find(token) == (-1 if expected is None else expected)


@pytest.mark.parametrize("name", ["smollm", "gpt-2", "roberta", "bert-uncased", "llama2"])
def test_control_tokens_stay_text(tmp_path, name):
    ours, judge = both(tmp_path, source(name))
    judge.encode_special_tokens = True
    assert_same(ours, judge, random_texts(300, 3), as_text=True)


def test_broken_characters_decode_as_in_tokenizers(tmp_path):
    ours, judge = both(tmp_path, source("qwen2"))
    rng = random.Random(4)
    for _ in range(3000):
        ids = [rng.choice([rng.randrange(256), rng.randrange(ours.size + 50)]) for _ in range(8)]
        assert "".join(ours.stream(ids)) == judge.decode(ids, skip_special_tokens=False)


@pytest.mark.parametrize("name", ["qwen35", "mistral", "bert-uncased"])
def test_a_megabyte_with_no_spaces(tmp_path, name):
    ours, judge = both(tmp_path, source(name))
    text = "".join(random.Random(5).choices("etaoinshr", k=1 << 20))
    assert ours.encode(text) == judge.encode(text).ids


def test_long_runs_of_blanks_and_marks(tmp_path):
    ours, judge = both(tmp_path, source("qwen2"))
    for unit in [" ", "\n ", "\u0307\u0323"]:
        text = "a" + unit * 100_000 + "b"
        assert ours.encode(text) == judge.encode(text).ids


@pytest.mark.parametrize(("stage", "component"), COMPONENTS, ids=str)
def test_each_component(tmp_path, stage, component):
    judge = tokenizers.Tokenizer.from_str(source("gemma"))
    setattr(judge, stage, component)
    assert_same(*both(tmp_path, judge.to_str()), random_texts(200, 6))


@pytest.mark.parametrize("rule", ["single_word", "lstrip", "rstrip", "normalized"])
def test_added_token_rules(tmp_path, rule):
    judge = tokenizers.Tokenizer.from_str(source("qwen2"))
    judge.normalizer = normalizers.Lowercase()
    rules = {"normalized": False, rule: True}
    judge.add_tokens([AddedToken(text, **rules) for text in ["Hello", "<mask>", "<ma"]])
    ours, judge = both(tmp_path, judge.to_str())
    for text in random_texts(1000, 7):
        assert ours.encode(text) == judge.encode(text).ids, ascii(text)


@pytest.mark.parametrize("fuse", [False, True])
def test_unknown_characters(tmp_path, fuse):
    described = json.loads(source("mistral"))
    described["model"].update(byte_fallback=False, fuse_unk=fuse)
    assert_same(*both(tmp_path, json.dumps(described)), random_texts(200, 8))


@pytest.mark.parametrize("fallback", [False, True])
def test_unigram_with_unknown_characters(tmp_path, fallback):
    judge, rng = tokenizers.Tokenizer.from_str(source("mistral")), random.Random(11)
    pieces = sorted(judge.get_vocab(), key=judge.token_to_id)
    scores = [(piece, -rng.randrange(1, 5) / 2) for piece in pieces]  # many ties
    judge.model = models.Unigram(scores, unk_id=0, byte_fallback=fallback)
    assert_same(*both(tmp_path, judge.to_str()), [*random_texts(500, 12), "etaoin" * 20_000])


def test_a_script_in_a_pattern_is_not_its_punctuation(tmp_path):
    judge = tokenizers.Tokenizer.from_str(source("gemma"))
    judge.pre_tokenizer = pre.Split(Regex(r"\p{Han}+"), "removed")
    assert_same(*both(tmp_path, judge.to_str()), ["你好、世界。"])


def test_a_file_as_people_save_it(tmp_path):
    described = json.loads(source("mistral"))
    described["model"]["merges"] = [" ".join(pair) for pair in described["model"]["merges"]]
    text = "\ufeff" + json.dumps(described, indent=1, sort_keys=True).replace("\n", "\r\n")
    judge = tokenizers.Tokenizer.from_str(source("mistral"))
    assert_same(Tokenizer(write_checkpoint(tmp_path, text)), judge, random_texts(100, 9))


def gguf_keys(name):
    """The tokenizer's keys, as llama.cpp's converter writes them."""
    described = json.loads(source(name))
    added = {token["content"]: token for token in described["added_tokens"]}
    if name == "xlm-roberta":
        tokens, scores = map(list, zip(*described["model"]["vocab"], strict=True))
        charsmap = base64.b64decode(described["normalizer"]["precompiled_charsmap"])
        keys = {"model": "t5", "tokens": tokens, "scores": scores, "add_bos_token": True}
        keys |= {"token_type": [3 if text in added else 1 for text in tokens]}
        keys |= {"add_space_prefix": True, "remove_extra_whitespaces": True}
        return keys | {"precompiled_charsmap": charsmap}
    ids = described["model"]["vocab"] | {text: token["id"] for text, token in added.items()}
    tokens = sorted(ids, key=ids.get)
    types = [1 if text not in added else 3 if added[text]["special"] else 4 for text in tokens]
    if name.startswith("bert"):
        marked = (text[2:] if text.startswith("##") else "▁" + text for text in tokens)
        tokens = [old if old in added else new for old, new in zip(tokens, marked, strict=True)]
        return {"model": "bert", "tokens": tokens, "token_type": types}
    keys = {"tokens": [*tokens, "[PAD]"], "token_type": [*types, 5]}
    keys["bos_token_id"] = ids.get("<s>", 0)
    if name in SENTENCEPIECE:
        scores = [-float(rank) for rank in range(len(tokens) + 1)]
        return keys | {"model": "llama", "scores": scores, "add_space_prefix": name == "llama2"}
    merges = [m if isinstance(m, str) else " ".join(m) for m in described["model"]["merges"]]
    keys |= {"model": "gpt2", "pre": name, "merges": merges}
    if name == "roberta":
        keys |= dict(pre="roberta-bpe", eos_token_id=2, add_bos_token=True, add_eos_token=True)
    return keys


@pytest.mark.parametrize("name", [name for name in ALL if name != "mistral"])
def test_gguf(tmp_path, name):
    ours = Tokenizer(write_gguf(tmp_path / "model.gguf", **gguf_keys(name)))
    judge = tokenizers.Tokenizer.from_str(source(name))
    assert_same(ours, judge, [real_text(), *random_texts(500, 10)])
    assert ours.decode([judge.get_vocab_size()]) == ""


def test_gguf_with_merges_of_characters_as_gemma_4_has(tmp_path):
    merges = [" ".join(pair) for pair in json.loads(source("gemma"))["model"]["merges"]]
    keys = gguf_keys("gemma") | {"model": "gemma4", "merges": merges}
    ours = Tokenizer(write_gguf(tmp_path / "model.gguf", **keys))
    assert_same(ours, tokenizers.Tokenizer.from_str(source("gemma")), random_texts(300, 13))


@pytest.mark.parametrize("end, strips", [(32007, True), (32006, False)])
def test_gguf_of_phi_3s_vocabulary_under_any_architecture(tmp_path, end, strips):
    keys = gguf_keys("llama2")
    marks = {32000: "<|endoftext|>", 32001: "<|assistant|>", end: "<|end|>"}
    for index in range(len(keys["tokens"]), 32008):
        keys["tokens"].append(marks.get(index, f"[PAD{index}]"))
        keys["token_type"].append(3 if index in marks else 5)
        keys["scores"].append(-1e5)
    ours = Tokenizer(write_gguf(tmp_path / "model.gguf", **keys))
    assert (ours.encode("<|end|>\n a") == ours.encode("<|end|>a")) == strips
    assert ours.encode("<|endoftext|>\n a") != ours.encode("<|endoftext|>a")


@pytest.mark.parametrize(
    "name, pieces",
    [
        ("tekken-num3", ["Paid", " ", "12", "345", "678", " it", "'s", "./\n"]),
        ("youtu", ["한국어", "中文の", "、。", "It's", "1", "2"]),
        ("ufakzeka", ["Ankara", "'da", " ", "1", "2"]),
    ],
)
def test_gguf_splits_that_no_tokenizer_at_hand_has(tmp_path, name, pieces):
    """Every run of the text's bytes is a token that merges can reach, so each piece is one."""
    spell = pre.ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str
    [(text, _)] = spell("".join(pieces))
    runs = {text[i:k] for i in range(len(text)) for k in range(i + 1, len(text) + 1)}
    tokens = sorted(runs, key=lambda run: (len(run), run))
    merges = [f"{run[:i]} {run[i:]}" for run in tokens for i in range(1, len(run))]
    keys = dict(model="gpt2", pre=name, tokens=tokens, merges=merges, add_bos_token=False)
    ours = Tokenizer(write_gguf(tmp_path / "model.gguf", **keys))
    assert [ours.decode([token]) for token in ours.encode("".join(pieces))] == pieces


def test_gguf_keys_that_change_the_pipeline(tmp_path):
    keys = gguf_keys("mistral") | {"metaspace.prepend_scheme": "first"}
    judge = tokenizers.Tokenizer.from_str(source("mistral"))
    assert_same(Tokenizer(write_gguf(tmp_path / "a.gguf", **keys)), judge, random_texts(200, 14))
    keys = gguf_keys("qwen2") | {"normalizer.nfc": False, "normalizer.lowercase": True}
    judge = tokenizers.Tokenizer.from_str(source("qwen2"))
    judge.normalizer = normalizers.Lowercase()
    assert_same(Tokenizer(write_gguf(tmp_path / "b.gguf", **keys)), judge, random_texts(200, 15))


def test_a_gguf_that_names_no_pre_tokenizer(tmp_path):
    def load(name):
        keys = {key: value for key, value in gguf_keys(name).items() if key != "pre"}
        return Tokenizer(write_gguf(tmp_path / f"{name}.gguf", **keys))

    with pytest.raises(Error, match="tokenizer.ggml.pre is missing"):
        load("llama-bpe")
    assert_same(load("gpt-2"), tokenizers.Tokenizer.from_str(source("gpt-2")), [real_text()])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pre": "jais"}, "pre-tokenizer jais is not supported"),
        ({"model": "rwkv"}, "model rwkv is not supported"),
        ({"model": "t5"}, "has no score"),
        ({"model": "none"}, "has no tokenizer"),
        ({"merges": ["a nothing"]}, "not in the vocabulary"),
        ({"tokens": [1, 2]}, "not a string"),
    ],
)
def test_gguf_refusals(tmp_path, change, message):
    with pytest.raises(Error, match=f"model.gguf: .*{message}"):
        Tokenizer(write_gguf(tmp_path / "model.gguf", **gguf_keys("qwen2") | change))


def split_on(regex):
    return {"pre_tokenizer": {"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated"}}


def replace_in_added(pattern, content, count, before=()):
    replace = {"type": "Replace", "pattern": pattern, "content": "x"}
    return {
        "normalizer": {"type": "Sequence", "normalizers": [*before, replace]},
        "added_tokens": [{"id": 0, "content": content, "normalized": True}] * count,
    }


def splits_on(regex, count):
    steps = [split_on(regex)["pre_tokenizer"]] * count
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"normalizer": {"type": "Precompiled"}}, "no valid precompiled_charsmap"),
        ({"normalizer": {"type": "Precompiled", "precompiled_charsmap": "AAAB"}}, "is cut short"),
        ({"normalizer": {"type": "Nmt"}}, "normalizer Nmt is not supported"),
        ({"pre_tokenizer": {"type": "UnicodeScripts"}}, "UnicodeScripts is not supported"),
        ({"post_processor": {"type": "Other"}}, "post_processor Other is not supported"),
        ({"decoder": {"type": "CTC"}}, "decoder CTC is not supported"),
        ({"model": {"type": "WordLevel", "vocab": {}}}, "WordLevel is not supported"),
        ({"model": {"vocab": [["a", 0]], "unk_id": 1}}, "is not in the vocabulary"),
        ({"model": {"type": "BPE", "dropout": 0.1}}, "dropout is not supported"),
        ({"model": {"vocab": {"a": 10**30}, "merges": []}}, "not between 0 and"),
        ({"model": {"vocab": {"a": 0}, "merges": ["a a"]}}, "not in the vocabulary"),
        ({"added_tokens": [{"id": 0, "content": "a" * 5000}]}, "longer than 4096 bytes"),
        ({"model": {"vocab": {"a": 1 << 20}, "merges": []}}, "not between 0 and"),
        ({"added_tokens": [{"id": 0, "content": "a" * 4096}] * 1025}, "hold over 4194304 bytes"),
        (
            {
                "normalizer": {"type": "Sequence", "normalizers": [{"type": "Lowercase"}] * 16},
                "added_tokens": [{"id": 0, "content": "a" * 4096, "normalized": True}] * 65,
            },
            "normalising the added tokens",
        ),
        # Each stays within PCRE2's own limit, and would take from seconds to minutes.
        (replace_in_added({"Regex": r"(a|aa)+\d"}, "a" * 18, 20_000), "patterns take over"),
        (replace_in_added({"Regex": r"(?:(?=.*+$).)*+\d"}, "a" * 4096, 1), "patterns take over"),
        (replace_in_added({"String": "a" * 999 + "baa"}, "a" * 4096, 1000), "patterns take over"),
        (splits_on("(?i)" + "[!-\U0010ffff]" * 32, 16), "patterns take over"),
        (split_on("(?i)" + "[!-\U0010ffff]" * 2000), "ignores case has more than 32 hyphens"),
        (replace_in_added({"String": "a"}, "\ufdfa" * 1000, 1, [{"type": "NFKD"}]), "grows past"),
        (split_on("("), "does not compile"),
        (split_on("[a&&[^b]]"), "nested character classes"),
    ],
)
def test_json_refusals(tmp_path, change, message):
    with pytest.raises(Error, match=f"tokenizer.json: .*{message}"):
        Tokenizer(write_checkpoint(tmp_path, json.dumps(json.loads(source("qwen2")) | change)))


def test_added_tokens_that_differ_in_one_byte(tmp_path):
    spellings = [f"<{chr(number)}>" for number in range(1, 0x180)]
    random.Random(0).shuffle(spellings)
    tokenizer = tokenizers.Tokenizer.from_str(source("qwen2"))
    tokenizer.add_special_tokens(spellings[50:])
    assert_same(*both(tmp_path, tokenizer.to_str()), ["".join(spellings)])


def test_a_file_cut_short(tmp_path):
    with pytest.raises(Error, match="tokenizer.json: invalid JSON .* is cut short"):
        Tokenizer(write_checkpoint(tmp_path, source("qwen2")[:9000]))


def test_many_added_tokens_pass_through_a_cheap_pattern(tmp_path):
    tokenizer = tokenizers.Tokenizer.from_str(source("qwen2"))
    tokenizer.normalizer = tokenizers.normalizers.Replace(tokenizers.Regex(r"\s+"), " ")
    tokenizer.add_tokens([f"<added \t token {number}>" for number in range(5000)])
    ours, judge = both(tmp_path, tokenizer.to_str())
    text = "a<added token\n7>  <added token 4999>"
    assert ours.encode(text) == judge.encode(text).ids


def test_a_runaway_pattern_is_an_error(tmp_path):
    described = json.loads(source("qwen2")) | split_on("(a|aa)+$")
    with pytest.raises(Error, match="pattern failed"):
        Tokenizer(write_checkpoint(tmp_path, json.dumps(described))).encode("a" * 100 + "b")
