"""The files beside tokenizer.json, against transformers."""

import json

import pytest
import tokenizers
from c_api import Error
from command import planish
from conversations import QUESTION
from embedding_models import make_tokenizer
from reciters import END, byte_tokenizer
from tokenizer_api import Tokenizer, write_checkpoint
from tokenizers import models, normalizers
from transformers import AutoTokenizer

RULES = dict(special=True, lstrip=False, rstrip=False, normalized=False, single_word=False)
TEXTS = ["a<|tide|>b <|ebb|> c", f" {END} 34 <pad>", "Café 世界 THE", "<s> a</s>b a"]


def listed(content, **rules):
    return RULES | rules | dict(content=content)


def bytes_json():
    return byte_tokenizer().backend_tokenizer.to_str()


def llama_json():
    spellings = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *"▁ab", "▁a"]
    vocabulary = {spelling: index for index, spelling in enumerate(spellings)}
    tokenizer = tokenizers.Tokenizer(models.BPE(vocabulary, [("▁", "a")], byte_fallback=True))
    tokenizer.add_special_tokens(spellings[:3])
    marks = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    tokenizer.normalizer = normalizers.Sequence(marks)
    return tokenizer.to_str()


def write(folder, source, settings, model_type="llama", **files):
    write_checkpoint(folder, source)
    files |= dict(config=dict(model_type=model_type))
    files |= dict(tokenizer_config=dict(tokenizer_class="PreTrainedTokenizerFast") | settings)
    for name, value in files.items():
        (folder / f"{name}.json").write_text(json.dumps(value))
    return folder


def assert_follows_transformers(folder, changes=True):
    ours, judge = Tokenizer(folder), AutoTokenizer.from_pretrained(folder)
    expected = [judge.encode(text) for text in TEXTS]
    assert [ours.encode(text) for text in TEXTS] == expected
    plain = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    assert changes == (expected != [plain.encode(text).ids for text in TEXTS])
    return ours, judge


@pytest.mark.parametrize(
    ("settings", "files"),
    [
        (dict(added_tokens_decoder={259: listed("<|ebb|>"), 258: listed("<|tide|>")}), {}),
        (dict(added_tokens_decoder={258: listed("<|ebb|>", special=False, lstrip=True)}), {}),
        (dict(added_tokens_decoder={257: listed(END, rstrip=True)}), {}),
        (dict(pad_token="<pad>", bos_token="<s>", tide_token="<|tide|>"), {}),
        (dict(pad_token="3"), {}),
        (dict(additional_special_tokens=["<|tide|>", "<|ebb|>"]), {}),
        (dict(extra_special_tokens=dict(tide="<|tide|>")), {}),
        (dict(split_special_tokens=True), {}),
        (dict(pad_token="<s>"), dict(special_tokens_map=dict(pad_token="<pad>"))),
        (dict(pad_token="<pad>"), dict(added_tokens={"<pad>": 259, "<|tide|>": 258})),
    ],
    ids=str,
)
def test_tokens_that_tokenizer_json_lacks(tmp_path, settings, files):
    ours, judge = assert_follows_transformers(write(tmp_path, bytes_json(), settings, **files))
    for ids in map(judge.encode, TEXTS):
        assert ours.decode(ids, skip_control=True) == judge.decode(ids, skip_special_tokens=True)


@pytest.mark.parametrize(
    ("source", "name", "model_type", "settings"),
    [
        (lambda: make_tokenizer().to_str(), "Bert", "bert", dict(do_lower_case=False)),
        (lambda: make_tokenizer().to_str(), "Bert", "bert", dict(strip_accents=False)),
        (lambda: make_tokenizer().to_str(), "Bert", "bert", dict(tokenize_chinese_chars=False)),
        (bytes_json, "GPT2", "llama", dict(add_prefix_space=True)),
        (llama_json, "Llama", "llama", dict(legacy=False)),
        (llama_json, "Llama", "llama", dict(legacy=True)),
        (llama_json, "Llama", "llama", dict(add_prefix_space=False)),
    ],
)
def test_a_classes_options(tmp_path, source, name, model_type, settings):
    named = settings | dict(tokenizer_class=f"{name}Tokenizer")
    assert_follows_transformers(write(tmp_path, source(), named, model_type))
    assert_follows_transformers(write(tmp_path, source(), settings, model_type), changes=False)


def test_flags_for_the_ends_give_way_to_tokenizer_json(tmp_path):
    settings = dict(bos_token=END, eos_token=END, add_bos_token=True, add_eos_token=True)
    assert_follows_transformers(write(tmp_path, bytes_json(), settings), changes=False)


def test_a_template_sees_every_named_token(tmp_path):
    settings = dict(sep_token="<s>", image_token="<|ebb|>", extra_special_tokens=dict(tide="<t>"))
    settings["chat_template"] = "{{ sep_token }} {{ image_token }} {{ tide }}"
    write(tmp_path, bytes_json(), settings)
    expected = AutoTokenizer.from_pretrained(tmp_path).apply_chat_template([QUESTION])["input_ids"]
    result = planish("tokenize", tmp_path, "--chat", input=json.dumps([QUESTION]))
    assert json.loads(result.stdout) == expected and len(expected) == 5


def test_another_tokenizer_file_is_refused(tmp_path):
    write(tmp_path, bytes_json(), dict(fast_tokenizer_files=["tokenizer.4.0.0.json"]))
    with pytest.raises(Error, match="fast_tokenizer_files"):
        Tokenizer(tmp_path)
