"""Where a reply ends and what is in it, by the checkpoint's settings and the caller's."""

import json
import shutil

import pytest
import torch
import transformers
from command import planish as command
from package import planish
from reciters import END, byte_tokenizer, reciter, save_gguf

SCRIPT = "ab<|tool|>cdef"
TEMPLATE = "{{ messages[-1].content }}"


@pytest.fixture(scope="module")
def tokenizer():
    return byte_tokenizer(["<|tool|>"], chat_template=TEMPLATE)


@pytest.fixture(scope="module")
def saved(tokenizer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reciter")
    reciter(tokenizer, SCRIPT).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture
def configured(saved, tokenizer, tmp_path):
    def configure(**settings):
        folder = shutil.copytree(saved, tmp_path / "model")
        settings |= dict(eos_token_id=tokenizer.eos_token_id)
        (folder / "generation_config.json").write_text(json.dumps(settings))
        return folder

    return configure


def run(model, *options):
    return command("run", model, "Q", "--seed", 1, *options).stdout.removesuffix("\n")


def judged(folder, tokenizer):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    ids = model.generate(torch.tensor([tokenizer.encode("Q")]), tokenizer=tokenizer)
    return tokenizer.decode(ids[0, 1:]).removesuffix(END)


def test_only_a_raw_reply_keeps_control_tokens(saved):
    model = planish.load(saved)
    assert run(saved, "--raw") == model.generate("Q") == SCRIPT
    assert run(saved) == model.chat("Q") == "abcdef"


@pytest.mark.parametrize(
    ("stop", "raw", "chat"),
    [
        ("<|tool|>", "ab", "ab"),
        ("b<|tool|>c", "a", "a"),
        ("<|tool|>x", SCRIPT, "abcdef"),
        ("bc", SCRIPT, "a"),
        ("tool", "ab<|", "abcdef"),
        ("e", "ab<|tool|>cd", "abcd"),
    ],
)
def test_stop_strings_and_control_tokens(saved, stop, raw, chat):
    model = planish.load(saved)
    assert (model.generate("Q", stop=stop), model.chat("Q", stop=stop)) == (raw, chat)


D = ord("d") - ord("!")  # its id


@pytest.mark.parametrize(
    "settings",
    [
        dict(suppress_tokens=[D]),
        dict(bad_words_ids=[[D]]),
        dict(stop_strings=["x", "d"]),
        dict(stop_strings="d"),
        dict(max_new_tokens=2, max_length=5),
        dict(max_length=5),
    ],
    ids=str,
)
def test_generation_settings_act_as_in_transformers(configured, tokenizer, device, settings):
    folder = configured(**settings)
    expected = judged(folder, tokenizer).removesuffix("d")  # we leave a stop string out
    assert run(folder, "--raw", "--device", device) == expected != SCRIPT


def test_the_callers_ends_replace_the_checkpoints(configured):
    model = planish.load(configured(stop_strings=["d"], max_new_tokens=1))
    assert model.chat("Q", stop="f", max_tokens=20) == "abcde"
    assert model.chat("Q", max_tokens=7, ignore_eos=True) == "abcdef"


def test_settings_in_the_config_serve_without_a_generation_config(configured):
    folder = configured()
    (folder / "generation_config.json").unlink()
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | dict(suppress_tokens=[D])))
    assert run(folder) == "abcef"


def test_a_top_p_of_zero_keeps_one_token(configured, saved, device):
    folder = configured(do_sample=True, temperature=50.0, top_p=0.0)
    assert run(folder, "--device", device) == run(saved, "--temp", 50, "--top-p", 0) == "abcdef"
    assert planish.load(saved).chat("Q", temperature=50, top_p=0, max_tokens=9) == "abcdef"


def test_a_greedy_checkpoint_keeps_its_filters(configured):
    folder = configured(do_sample=False, top_k=1)
    assert run(folder, "--temp", 50) == planish.load(folder).chat("Q", temperature=50) == "abcdef"


def test_a_filter_that_keeps_all_leaves_a_model_greedy(tokenizer, tmp_path):
    model, doubter = reciter(tokenizer, "abcdef"), tmp_path / "doubter"
    model.lm_head.weight /= 100  # sampling would all but never recite
    model.save_pretrained(doubter)
    tokenizer.save_pretrained(doubter)
    assert run(doubter, "--top-p", 1) == "abcdef" != run(doubter, "-n", 6, "--temp", 1)
    assert planish.load(doubter).chat("Q", top_p=1, seed=1) == "abcdef"


@pytest.mark.parametrize(
    "settings",
    [
        dict(num_beams=4),
        dict(no_repeat_ngram_size=3),
        dict(forced_bos_token_id=0),
        dict(bad_words_ids=[[1, 2]]),
        dict(typical_p=0.5, do_sample=True),
        dict(top_p=7),
        dict(stop_strings=[""]),
    ],
    ids=str,
)
def test_other_settings_are_refused_by_name(configured, settings):
    folder, key = configured(**settings), next(iter(settings))
    result = command("run", folder, "Q", status=1)
    assert not result.stdout and key in result.stderr.splitlines()[-1]
    assert run(folder, "--temp", 0) == "abcdef"
    with pytest.warns(match=key):
        model = planish.load(folder)
    with pytest.raises(planish.UnsupportedError, match=key):
        model.chat("Q")
    assert model.chat("Q", temperature=0) == "abcdef"


def test_settings_at_their_neutral_values_pass(configured):
    neutral = transformers.GenerationConfig._get_default_generation_params()
    result = command("run", configured(**neutral), "Q")
    assert (result.stdout, result.stderr) == ("abcdef\n", "")


@pytest.mark.parametrize(
    ("controls", "expected"),
    [
        (["<|eot_id|>"], "ab"),
        (["<|eom_id|>"], "ab"),
        (["<|im_end|>"], "ab"),
        (["<|end|>"], "ab"),
        (["<|end|>", "<|return|>"], "ab<|end|>cd"),
    ],
)
def test_a_gguf_ends_at_tokens_that_it_does_not_name(tmp_path, controls, expected):
    tokenizer = byte_tokenizer(controls)
    model = reciter(tokenizer, f"ab{controls[0]}cd")
    assert run(save_gguf(tmp_path / "m.gguf", model, tokenizer), "--raw") == expected


def test_a_ggufs_own_settings(tokenizer, tmp_path):
    def write(describe):
        return save_gguf(tmp_path / "m.gguf", reciter(tokenizer, "cde"), tokenizer, describe)

    path = write(lambda writer: writer.add_array("tokenizer.ggml.suppress_tokens", [D]))
    assert run(path, "--raw") == "ce"
    path = write(lambda writer: writer.add_int32("general.sampling.mirostat", 2))
    assert "mirostat" in command("run", path, "Q", "--raw", status=1).stderr
