"""The JSON reader against Python's, seen through a template that writes a variable back."""

import json
import random
import struct

import pytest
from c_api import Error
from chat_library import ours
from conversations import QUESTION


def read_back(text):
    variables = f'{{"v": {text}}}'
    return ours("{{ v | tojson }}", [QUESTION], variables_text=variables)


def python_reads(text):
    return json.dumps(json.loads(text), ensure_ascii=False)


def random_value(rng, depth):
    kind = rng.randrange(7 if depth else 5)
    if kind == 0:
        return rng.choice([None, True, False, 0, -(2**63), 2**63 - 1])
    if kind == 1:
        return rng.randrange(-(2**63), 2**63) >> rng.randrange(64)
    if kind == 2:
        return struct.unpack("d", rng.randbytes(8))[0]
    if kind == 3:
        return rng.uniform(-9, 9)
    if kind == 4:
        return "".join(rng.choices('ab "\\/\n\t\x00\x1fé€🍮', k=rng.randrange(6)))
    items = [random_value(rng, depth - 1) for _ in range(rng.randrange(6))]
    return items if kind == 5 else {f"é{rng.randrange(99)}": item for item in items}


def test_random_values():
    rng = random.Random(0)
    for _ in range(500):
        style = dict(ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 0, "\t"]))
        text = json.dumps(random_value(rng, 4), **style)
        assert read_back(text) == python_reads(text)


@pytest.mark.parametrize(
    "text",
    [
        "[1E2, 1e+2, -1.50e-2, -0.0, -0, 1e400, -1e-400, 1e99999999999999999999, 5e-324]",
        "[NaN, Infinity, -Infinity]",
        "0." + "0" * 500 + "12345678901234567890123e501",
        '{"b": 1, "a": 2, "b": [3], "c": null, "b": 4, "a": {}}',
        r'"\/\b\f\u00E9\ud83c\udf6e"',
        " \r\n[ ]\t",
        "[" * 60 + "]" * 60,
    ],
)
def test_spellings(text):
    assert read_back(text) == python_reads(text)


@pytest.mark.parametrize(
    ("text", "meaning"),
    [('[1, {"a": True,},]', '[1, {"a": true}]'), (r'"\ud83cx\udf6e"', '"\ufffdx\ufffd"')],
)
def test_what_people_type(text, meaning):
    assert read_back(text) == meaning


BAD_MARKS = ["[1 2]", "[,]", "[1,,2]", '{"a"}', '{"a":}', "{a:1}", '{"a":1]', "/**/1"]
BAD_WORDS = ["'a'", r'"\x"', r'"\u12"', '"a', "-", "+1", ".5", "1e", "1e+", "0x1", "tru", "nulll"]


@pytest.mark.parametrize("text", BAD_MARKS + BAD_WORDS)
def test_what_python_refuses(text):
    with pytest.raises(json.JSONDecodeError):
        json.loads(text)
    with pytest.raises(Error, match=r"invalid JSON at byte \d+: "):
        read_back(text)


def test_a_key_is_not_cut_short_at_a_zero():
    with pytest.raises(Error, match="a key holds a zero character"):
        read_back(r'{"a": 1, "a\u0000b": 2}')


@pytest.mark.parametrize("integer", [2**63, -(2**63) - 1, 10**30])
def test_an_integer_too_large_is_not_changed_quietly(integer):
    with pytest.raises(Error, match="does not fit 64 bits"):
        read_back(integer)
