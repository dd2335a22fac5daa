"""run --batch, and drafts: each reply is the one that run gives for that prompt alone."""

import json
import re
import shutil

import numpy as np
import pytest
import stand_ins
from command import planish, refusal
from parrot_model import VOCABULARY, write_parrot
from safetensors.numpy import load, save_file


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = write_parrot(tmp_path_factory.mktemp("batch"), context_length=2048)
    random, path = np.random.default_rng(0), folder / "model.safetensors"
    zeros = load(path.read_bytes())
    shift = {name: float("norm" in name) for name in zeros}
    weights = {x: random.normal(shift[x], 0.2, zeros[x].shape).astype("f") for x in sorted(zeros)}
    save_file(weights, path)
    return folder


def batch(model, lines, *options, status=0):
    text = "".join(f"{json.dumps(x)}\n" for x in lines)
    result = planish("run", model, "--batch", "-", *options, input=text, status=status)
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_each_line_gets_the_reply_that_it_would_alone(model, device):
    common = ("--device", device, "--ids", "--temp", 1)
    story = "Once upon a time. " * 30
    cases = [
        (story, (story, "--seed", 5, "-n", 9)),
        (story, (story, "--seed", 6, "-n", 9)),
        (dict(prompt="Hi", max_tokens=40, seed=1, id=[1]), ("Hi", "-n", 40, "--seed", 1)),
        (
            dict(prompt="Hi", system="Be brief.", temperature=0, repeat_penalty=2),
            ("Hi", "--system", "Be brief.", "--temp", 0, "--repeat-penalty", 2, "-n", 9),
        ),
        (
            dict(messages=[dict(role="user", content="Hi")], top_k=3, max_tokens=2),
            ("Hi", "--top-k", 3, "--seed", 9, "-n", 2),
        ),
    ]
    replies = batch(model, [line for line, _ in cases], *common, "--seed", 5, "-n", 9)
    assert [reply["line"] for reply in replies] == [1, 2, 3, 4, 5]
    assert [reply.get("id") for reply in replies] == [None, None, [1], None, None]
    assert replies[0]["ids"] != replies[1]["ids"]
    for reply, (_, alone) in zip(replies, cases, strict=True):
        assert reply["ids"] == json.loads(planish("run", model, *common, *alone, input="").stdout)
        assert reply["reply_tokens"] == len(reply["ids"])


def test_a_bad_line_fails_alone(model):
    bad = {
        "no key": dict(prompt="a", temprature=0),
        "either prompt or messages": dict(prompt="a", messages=[]),
        "must be a string": 3,
        "top_p": dict(prompt="a", top_p=2),
        "zero byte": "a\0b",
        "is empty": "",
        "do not fit": "a b " * 500,
        "missing.png": dict(prompt="a", images=["missing.png"]),
    }
    first, *errors, last = batch(model, ["a", *bad.values(), "a"], "-n", 3, "-c", 200, status=1)
    assert first["finish"] == last["finish"] == "max_tokens"
    for words, reply in zip(bad, errors, strict=True):
        assert words in reply["error"] and "text" not in reply


def test_an_overflow_fails_its_own_line_and_names_the_cache(model, device, tmp_path):
    folder = shutil.copytree(model, tmp_path / "overflowing")
    weights = load((folder / "model.safetensors").read_bytes())
    weights = {name: values.copy() for name, values in weights.items()}
    weights["model.embed_tokens.weight"][:, 0] = np.array(VOCABULARY) == "~"
    weights["model.layers.0.self_attn.v_proj.weight"][:, 0] = 1e6
    save_file(weights, folder / "model.safetensors")
    options = ("--device", device, "-n", 4, "--regex", "a{3}", "--raw")
    before, failed, after = batch(folder, ["a", "a~", "b"], *options, status=1)
    assert "overflowed the f16 cache" in failed["error"]
    assert before["text"] == after["text"] == "aaa"
    assert batch(folder, ["a~"], *options, "--precision", "exact")[0]["text"] == "aaa"


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_file_as_editors_save_it(model, tmp_path, end):
    path, options = tmp_path / "in.jsonl", ("-n", 3, "--temp", 0)
    path.write_bytes(f'\ufeff"é"{end}{end} {end}{{"prompt": {end}"b"'.encode())
    result = planish("run", model, "--batch", path, *options, status=1)
    first, cut, last = map(json.loads, result.stdout.splitlines())
    assert [first, last | dict(line=2)] == batch(model, ["é", "b"], *options)
    assert (cut["line"], last["line"]) == (4, 5) and "1 of 3 lines failed" in result.stderr


def test_what_is_no_batch(model, tmp_path):
    (tmp_path / "wide").write_text('"a"\n', encoding="utf-16")
    assert "UTF-16" in refusal("run", model, "--batch", tmp_path / "wide")
    assert "absent" in refusal("run", model, "--batch", tmp_path / "absent")
    assert "directory" in refusal("run", model, "--batch", tmp_path)
    planish("run", model, "a prompt", "--batch", "-", status=2)
    assert batch(model, []) == []


def test_many_lines_keep_their_order_and_their_constraints(model):
    lines = [dict(id=i, prompt=f"Is {i} even?") for i in range(200)]
    replies = batch(model, lines, "--regex", "y{1,9}|no", "--temp", 1, "--no-think")
    assert [reply["id"] for reply in replies] == list(range(200))
    assert all(re.fullmatch("y{1,9}|no", reply["text"]) for reply in replies)
    assert len({reply["text"] for reply in replies}) > 1


def test_no_drafter_changes_a_reply(model, device, tmp_path):
    def reply(*options):
        common = ("--device", device, "--ids", "-n", 60, "--seed", 3, "--temp", 0.3)
        return planish("run", model, "a b c a b c a b", *common, *options, input="").stdout

    plain = reply("--draft", "none")
    for options in [(), ("--draft", "lookup", "--draft-tokens", 15), ("--draft", model)]:
        assert reply(*options) == plain
    assert reply("--draft", model, "--draft-tokens", 4) == plain
    stand_ins.write_chat_model(tmp_path)
    assert "another vocabulary" in refusal("run", model, "a", "--draft", tmp_path, input="")
