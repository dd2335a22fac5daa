"""Constraints, judged by llguidance's masks, by validators and by the JSON Schema Test Suite.

PLANISH_TEST_SCHEMA_SUITE  the suite's draft2020-12 folder
PLANISH_TEST_SCHEMAS       how many random schemas to try (200)
"""

import ctypes
import datetime
import decimal
import enum
import fractions
import ipaddress
import json
import os
import re
import uuid
from collections import Counter
from pathlib import Path
from random import Random
from typing import Annotated, Literal

import jsonschema
import llguidance
import numpy as np
import pydantic
import pytest
from c_api import Error, c, made
from constraints import Constraint, byte_tokenizer, from_regex, from_schema
from pydantic import BaseModel, Field
from tokenizer_api import Tokenizer

WORDS = [
    b'":',
    b'","',
    b'"}',
    b'"]}',
    b"1,",
    b"00",
    b"e\xc3",
    b"\xa9t",
    "é日".encode(),
    b'a\\"',
    b"abc",
]


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return byte_tokenizer(tmp_path_factory.mktemp("bytes"), [*WORDS, b"x" * 40], ["<|turn|>"])


@pytest.fixture(scope="module")
def real(real_model):
    tokenizer = Tokenizer(real_model)
    tokenizer.end = tokenizer.find("<|im_end|>")
    text = (real_model / "tokenizer.json").read_text()
    tokenizer.judge = llguidance.LLTokenizer(text, eos_token=tokenizer.end)
    return tokenizer


class Colour(enum.Enum):
    RED = "red"
    GREEN = 'gr"een'


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog", "hound"] = "dog"
    weight: float = Field(gt=0, lt=99.5)


class Tree(BaseModel):
    label: str = Field(min_length=2, max_length=5, pattern="a")
    children: list["Tree"] = Field([], max_length=2)


class Pets(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    colour: Colour | None
    tree: Tree
    pair: tuple[bool, Annotated[int, Field(multiple_of=7, gt=-500, lt=500)]]
    ages: dict[Colour, Annotated[int, Field(ge=0, le=30)]] = Field(min_length=1)
    tags: dict[Annotated[str, Field(pattern="^x[0-9]$")], bool] = {}


class Formats(BaseModel):
    day: datetime.date
    moment: datetime.datetime
    time: datetime.time
    wait: datetime.timedelta
    id: uuid.UUID
    id4: pydantic.UUID4
    v4: ipaddress.IPv4Address
    v6: ipaddress.IPv6Address
    id8: pydantic.UUID8
    interface: pydantic.IPvAnyInterface
    network4: ipaddress.IPv4Network
    network6: ipaddress.IPv6Network
    share: fractions.Fraction
    regex: re.Pattern
    data: pydantic.Base64UrlBytes


class Manx(Cat):
    kind: Literal["cat"]
    tail: Literal[False]


class Tabby(Cat):
    kind: Literal["cat"]
    tail: Literal[True]


def tagged(model):
    return Annotated[model, pydantic.Tag(model.__name__)]


class Rarities(BaseModel):
    words: set[Annotated[str, Field(max_length=1)]] = Field(min_length=3)
    colours: frozenset[Colour | None]
    digits: set[Annotated[int, Field(ge=0, le=10)]] = Field(min_length=11)
    counts: dict[Annotated[str, Field(max_length=1)], bool] = Field(min_length=3)
    pet: Annotated[Manx | Tabby, Field(discriminator="tail")] | Dog = Field(discriminator="kind")
    thing: Annotated[tagged(Dog) | tagged(Tree) | tagged(Cat), pydantic.Discriminator(repr)]
    shout: str = Field(pattern=r"(?i)^é \b[a-c]$")


class Price(BaseModel):
    amount: decimal.Decimal


ZOD_EMAIL = (
    r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]"
    r"@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
)
SAFE = 2**53 - 1


def record(**properties):
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


SCHEMAS = {
    "pydantic": Pets.model_json_schema(),
    "rarities": Rarities.model_json_schema(),
    "conditions": {
        "type": "object",
        "properties": {"kind": {"enum": ["a", "b"]}, "x": {"type": "integer"}, "y": {}},
        "if": {"properties": {"kind": {"const": "a"}}},
        "then": {"required": ["x"], "properties": {"x": {"not": {"multipleOf": 2}}}},
        "oneOf": [{"required": ["x"]}, {"required": ["y"]}],
        "dependentRequired": {"y": ["kind"]},
        "unevaluatedProperties": False,
    },
    "names": {
        "$id": "urn:tree",
        "$defs": {"leaf": {"$anchor": "leaf", "enum": [1, 2]}},
        **record(a={"$id": "list", "anyOf": [{"$ref": "urn:tree#leaf"}, record(b={"$ref": "#"})]}),
    },
    "decimal": Price.model_json_schema(),
    "zod": record(
        mail={"type": "string", "format": "email", "pattern": ZOD_EMAIL},
        count={"type": "integer", "minimum": -SAFE, "maximum": SAFE},
        time={"type": "string", "format": "time", "pattern": r"^\d\d:\d\d$"},
        hash={"type": "string", "format": "md5_hex", "allOf": [{"pattern": "^[0-9a-f]{32}$"}]},
        start={"type": "string", "format": "starts_with", "pattern": "^ab.*"},
        maybe={"anyOf": [{"not": {}}, {"type": ["string", "null"], "maxLength": 3}]},
        tuple={"type": "array", "prefixItems": [{"const": [1, {"a": None}]}], "items": False},
    ),
    "anything": {},
    "both": {
        "allOf": [
            {"properties": {"é": {"minimum": 2.5}, "b": {"enum": [1, "x", "yy"]}}},
            {"patternProperties": {"^é": {"maximum": 3}, "b": {"minLength": 2}}},
        ],
        "type": "object",
        "additionalProperties": {"type": ["number", "string"]},
        "minProperties": 2,
        "maxProperties": 3,
    },
    "lengths": {"type": "string", "pattern": "^(abc)+$", "minLength": 4, "maxLength": 11},
    "quarters": {"type": "number", "multipleOf": 0.25, "exclusiveMinimum": -1, "maximum": 2},
}


@pytest.mark.parametrize("name", SCHEMAS)
def test_every_walk_through_the_masks_ends_and_is_valid(small, name):
    constraint, random = Constraint.of(from_schema(SCHEMAS[name]), small), Random(1)
    validator = jsonschema.Draft202012Validator(SCHEMAS[name])
    texts = [small.decode(constraint.wander(random, b'"]},@.')) for _ in range(20)]
    for text in texts:
        validator.validate(json.loads(text))
    assert len(set(texts)) > 1


def test_pydantic_reads_what_its_formats_allow(small):
    constraint, random = Constraint.of(from_schema(Formats.model_json_schema()), small), Random(2)
    for _ in range(20):
        Formats.model_validate_json(small.decode(constraint.wander(random, b'"}')))


def test_a_mask_allows_just_the_tokens_that_are_accepted(small):
    constraint, random = Constraint.of(from_schema(SCHEMAS["pydantic"]), small), Random(3)
    reply = constraint.wander(random)
    for length in range(len(reply) + 1):
        allowed, accepted = constraint.allowed(reply[:length]), []
        for token in range(-1, small.size + 1):
            try:
                c.constraint_accept(constraint.handle, token)
            except Error:
                continue
            accepted.append(token)
            c.constraint_rollback(constraint.handle, 1)
        assert list(allowed) == accepted
    assert list(constraint.allowed([*reply, small.end])) == [small.end]


def compare_masks(real, ours, grammar, tokens, comparable):
    constraint = Constraint.of(ours, real)
    judge = llguidance.LLMatcher(real.judge, grammar)
    for length in range(len(tokens) + 1):
        mine = set(constraint.allowed(tokens[:length]).tolist())
        theirs = set(np.flatnonzero(np.frombuffer(judge.compute_logit_bias(), np.uint8)).tolist())
        # Where only one text can follow, llguidance's mask has only its usual first token.
        if judge.compute_ff_bytes():
            assert theirs <= mine
            theirs = {token for token in mine if judge.validate_tokens([token])}
        differences = [real.judge.decode_bytes([token]) for token in mine ^ theirs]
        assert [token for token in differences if comparable(token)] == [], tokens[:length]
        assert length == len(tokens) or judge.consume_token(tokens[length])
    assert real.end in mine


@pytest.mark.parametrize(
    "regex, text",
    [
        (r"[0-9]{3}-[0-9]{2,4}( x[1-9]+)?", "555-012 x19"),
        (r"(yes|no|maybe so)(, (yes|no))*\.", "maybe so, no, yes."),
        (r"[^\n]{5,23}", 'Crème brûlée, 日本語 "ok"'),
        (r"[A-Z][a-z]+( [a-zà-ÿ]+){1,3}[.!?]", "Voici une idée!"),
        (r"[α-ω]+|[😀-🙏]{2}", "😀🙏"),
    ],
)
def test_masks_for_a_regex_are_llguidances(real, regex, text):
    grammar = llguidance.LLMatcher.grammar_from_regex(regex)
    compare_masks(real, from_regex(regex), grammar, real.encode(text), lambda token: True)


def test_masks_for_a_schema_are_llguidances(real):
    schema = record(
        name={"type": "string", "minLength": 1, "maxLength": 20},
        note={"type": "string"},
        age={"type": "integer", "minimum": 7, "maximum": 130},
        code={"type": "string", "pattern": "^[A-Z]{2}[0-9]+$"},
        kind={"enum": ["big", "bigger", None]},
        list={"type": "array", "items": {"$ref": "#/$defs/pair"}, "minItems": 1, "maxItems": 2},
    )
    schema["$defs"] = {"pair": {"type": "object", "properties": {"a": {"type": "boolean"}}}}
    value = {"name": "Zoë of the Long Name", "note": "日本 and more", "age": 128, "code": "AB12"}
    value |= {"kind": "bigger", "list": [{"a": True, "ab": [1.5, {}]}, {}]}
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    grammar = llguidance.LLMatcher.grammar_from_json_schema(schema, {"whitespace_flexible": False})

    def comparable(token):
        """The two differ by design on white space between values, on escapes and on DEL."""
        return not re.search(rb'^\s+$|^\s[^a-zA-Z]|[":,\[\]{}0-9]\s|\\[u/]|\x7f|^ [tfn]', token)

    compare_masks(real, from_schema(schema), grammar, real.encode(text), comparable)


def test_the_bytes_of_tokens_are_llguidances(real):
    data, length = ctypes.c_void_p(), ctypes.c_size_t()
    for token in range(0, real.size, 7):
        c.tokenizer_bytes(real.handle, token, data, length)
        assert c.tokenizer_is_control(real.handle, token) == real.judge.is_special_token(token)
        assert ctypes.string_at(data, length.value) == real.judge.decode_bytes([token])


def random_regex(random, depth=0):
    def atom():
        if depth < 2 and random.random() < 0.3:
            return f"({random.choice(['', '?i:'])}{random_regex(random, depth + 1)})"
        return random.choice(["a", "b", "é", ".", "[^a]", "[a-b1]", r"\d", r"\W", r"[\Db]"])

    def item():
        if depth == 0 and random.random() < 0.35:
            assertions = ["(?={})", "(?!{})", "(?!{}$)", r"(?!{}\b)", r"\b", r"\B"]
            return random.choice(assertions).format(random_regex(random, 2))
        return atom() + random.choice(["", "", "*", "+", "?", "{2}", "{1,2}", "{2,}", "*?"])

    def branch():
        start, end = (anchor * (depth == 0 and random.random() < 0.4) for anchor in "^$")
        return start + "".join(item() for _ in range(random.randint(1, 3))) + end

    return "|".join(branch() for _ in range(random.randint(1, 2)))


def test_random_regexes_match_as_pythons_do(small):
    random = Random(4)
    for _ in range(200):
        regex = random_regex(random)
        texts = ["".join(random.choices('abA1é"\t', k=random.randrange(6))) for _ in range(25)]
        texts = [text for text in texts if text or r"\B" not in regex]  # as Python before 3.14
        try:
            whole = Constraint.of(from_regex(regex), small).takes
        except Error as error:
            assert "nothing can satisfy" in str(error)
            whole = lambda _: False  # noqa: E731
        within = Constraint.of(from_schema({"pattern": regex}), small)
        for text in texts:
            assert whole(text.encode()) == bool(re.fullmatch(regex, text, re.ASCII)), (regex, text)
            found = bool(re.search(regex, text, re.ASCII))
            assert within.takes(json.dumps(text).encode()) == found, (regex, text)


@pytest.mark.parametrize(
    "regex, taken, refused",
    [
        (r"\p{Letter}\pN\P{Lu}", "é٣a", "é٣A"),
        (r"\p{Han}\p{Script=Greek}", "日α", "。α"),
        (r"\p{Extended_Pictographic}+", "😀❤", "😀a"),
        (r"(?i)é[^ß-ÿ](?-i:a)", "ÉAa", "ÉÉa"),
        (r"(?s:.).", "\na", "\n\n"),
    ],
)
def test_properties_and_flags(small, regex, taken, refused):
    constraint = Constraint.of(from_regex(regex), small)
    assert constraint.takes(taken.encode()) and not constraint.takes(refused.encode())


def test_a_set_takes_each_value_once_however_it_is_spelt(small):
    constraint = Constraint.of(from_schema({"type": "array", "uniqueItems": True}), small)
    assert constraint.takes_json([1, 12, "1", 1.5, "é", "éé", "", None, True, *range(20, 300)])
    for twice in ['"é", "\\u00e9"', '"/", "\\/"', "1, 2, 1", "1, 1.0", "0.5, 0.50", "10, 1e1"]:
        assert not constraint.takes(f"[{twice}]".encode())
    pair = Constraint.of(from_schema({"items": {"enum": ["a", "b"]}, "uniqueItems": True}), small)
    comma_and_quote = 256 + WORDS.index(b'","')
    assert comma_and_quote in pair.allowed(list(b'["a'))
    assert list(pair.allowed([*b'["a', comma_and_quote])) == [ord("b")]
    assert not {comma_and_quote, ord(",")} & {
        *pair.allowed(list(b'["a","b')),
        *pair.allowed(list(b'["a","b"')),
    }


def test_a_bound_that_pydantic_leaves_under_its_own_name_is_enforced(small):
    checked = Annotated[int, pydantic.AfterValidator(abs), Field(gt=0, le=6, multiple_of=3)]
    constraint = Constraint.of(from_schema(pydantic.TypeAdapter(checked).json_schema()), small)
    assert [n for n in range(-9, 10) if constraint.takes_json(n)] == [3, 6]


def test_random_bounds_compare_as_numbers_do(small):
    random = Random(5)

    def number():
        return round(random.uniform(-1, 1) * 10 ** random.randrange(4), random.choice([None, 1, 2]))

    for _ in range(150):
        low, high = sorted([number(), number()])
        schema = {
            "type": ["null", random.choice(["integer", "number"])],
            random.choice(["minimum", "exclusiveMinimum"]): low,
            random.choice(["maximum", "exclusiveMaximum"]): high,
        }
        constraint, judge = (
            Constraint.of(from_schema(schema), small),
            jsonschema.Draft202012Validator(schema),
        )
        for value in [low, high, low - 1, high + 1, low * 10, 0, *(number() for _ in range(20))]:
            value = int(value) if value == int(value) else value
            assert constraint.takes_json(value) == judge.is_valid(value), (schema, value)
    below_one = Constraint.of(from_schema({"exclusiveMaximum": 1}), small)
    assert below_one.takes(b"0.9999999999999999") and not below_one.takes(b"0.99999999999999999")


def random_value(random, depth=0):
    """An object has one member at most, so that no order is involved."""
    if depth < 2 and random.random() < 0.3:
        items = [random_value(random, depth + 1) for _ in range(random.randrange(3))]
        return random.choice([items, {random.choice(["a", "b", "é"]): item for item in items[:1]}])
    return random.choice([None, True, 0, 1, 2, -3, 1.5, "", "a", "b", "é", "ab"])


def random_schema(random, depth=0):
    if depth > 2 or (depth and random.random() < 0.2):
        return random.choice([True, True, {}, False])

    def inner():
        return random_schema(random, depth + 1)

    def member():
        return {"$ref": "#"} if random.random() < 0.15 else inner()

    types = ["null", "boolean", "integer", "number", "string", "array", "object"]
    makers = {
        "type": lambda: random.sample(types, random.randint(1, 4)),
        "enum": lambda: [random_value(random) for _ in range(4)],
        "properties": lambda: {key: member() for key in random.sample(["a", "b", "é"], 2)},
        "patternProperties": lambda: {random.choice(["^a", "[bé]"]): inner()},
        "required": lambda: [random.choice(["a", "b"])],
        "prefixItems": lambda: [inner(), inner()],
        "pattern": lambda: random.choice(["^a", "b$", "^[^a]*$"]),
        "multipleOf": lambda: random.choice([2, 0.5]),
        "propertyNames": inner,
    }
    makers |= dict.fromkeys(["items", "additionalProperties"], member)
    makers |= dict.fromkeys(["anyOf", "allOf", "oneOf"], lambda: [inner(), inner()])
    bounds = "minimum exclusiveMaximum minLength maxLength minItems maxItems maxProperties"
    makers |= dict.fromkeys(bounds.split(), lambda: random.randrange(3))
    makers["minProperties"] = lambda: 1
    makers |= dict.fromkeys(["not", "if", "then", "else"], inner)
    makers |= dict.fromkeys(["unevaluatedProperties", "unevaluatedItems"], inner)
    makers["dependentSchemas"] = lambda: {"a": inner()}
    makers["dependentRequired"] = lambda: {"b": ["a"]}
    makers["uniqueItems"] = lambda: True
    return {key: makers[key]() for key in random.sample(sorted(makers), random.randint(1, 5))}


def test_random_schemas_allow_just_the_valid_values(small):
    random, compiled, valid_count, missed = Random(6), 0, 0, 0
    for _ in range(int(os.environ.get("PLANISH_TEST_SCHEMAS", 200))):
        schema, values = random_schema(random), [random_value(random) for _ in range(20)]
        is_valid = jsonschema.Draft202012Validator(schema).is_valid
        narrows = re.search("'(oneOf|not|if|uniqueItems|unevaluated.*)'", str(schema))
        try:
            constraint = Constraint.of(from_schema(schema), small)
        except Error as error:
            if "nothing can satisfy" in str(error) and not narrows:
                assert not any(map(is_valid, values)), schema
            assert re.search("nothing can|recursive|uniqueItems|must break|minProp", str(error))
            continue
        compiled += 1
        for value in values:
            taken, valid = constraint.takes_json(value), is_valid(value)
            assert taken == valid or (narrows and valid), (schema, value)
            valid_count, missed = valid_count + valid, missed + (valid and not taken)
        for _ in range(2):
            text = small.decode(constraint.wander(random, b'"]},ab'))
            assert is_valid(json.loads(text)), (schema, text)
    assert compiled > 100 and missed < valid_count / 50


def test_choices(small):
    choices = (ctypes.c_char_p * 3)(b"abc", b"ab", "é".encode())
    constraint = Constraint.of(made("grammar", "from_choices", choices, 3), small)
    assert list(constraint.allowed([])) == [ord("a"), 0xC3, 256 + WORDS.index(b"abc")]
    assert list(constraint.allowed(list(b"ab"))) == [ord("c"), small.end]


def test_white_space_is_bounded(small):
    constraint = Constraint.of(from_schema({}), small)
    assert constraint.takes(json.dumps({"a": [1, {"b": []}]}, indent=4).encode())
    assert not any(constraint.takes(b"[" + gap * 50 + b"]") for gap in [b" ", b"\n", b"\t"])


def test_a_long_bounded_string_can_be_taken_back(small):
    constraint = Constraint.of(from_schema({"type": "string", "maxLength": 6000}), small)
    reply = list(b'"' + b"x" * 6000)
    long_word = 256 + len(WORDS)
    for length in range(1, 6001, 20):
        assert (long_word in constraint.allowed(reply[:length])) == (length <= 5961)
    assert list(constraint.allowed(reply)) == [ord('"')]
    assert long_word in constraint.allowed(reply[:3])


def nest(depth):
    links = {str(i): {"items": {"$ref": f"#/$defs/{i + 1}"}} for i in range(depth)}
    return {"$ref": "#/$defs/0", "$defs": links | {str(depth): {}}}


@pytest.mark.parametrize(
    "schema, message",
    [
        (record(a={"contains": {}}), 'property "a": the keyword "contains" cannot'),
        ({"items": {"type": "array"}, "uniqueItems": True}, '"uniqueItems" cannot'),
        (
            {"items": {"type": "boolean"}, "uniqueItems": True, "minItems": 3, "type": "array"},
            "nothing can",
        ),
        ({"minlength": 1}, '"minlength" cannot'),
        ({"not": {"format": "date"}}, '"format" cannot be enforced inside this "not"'),
        ({"oneOf": [{"format": "date"}, {"format": "time"}]}, 'inside this "oneOf"'),
        ({"minProperties": 2, "patternProperties": {"a": {}}}, '"minProperties" cannot'),
        ({"format": "jwt"}, 'format "jwt" cannot'),
        ({"pattern": r"\p{Klingon}"}, "names no Unicode category"),
        ({"pattern": "(?m)^a"}, "flags other than i and s"),
        ({"pattern": r"(a)\1"}, "backreference cannot"),
        ({"pattern": "(a"}, 'pattern "(a": a group is not closed'),
        ({"$ref": "other.json"}, '"other.json" names no part'),
        ({"$ref": "#"}, "circle"),
        ({"anyOf": [{"$ref": "#"}, {"type": "null"}]}, "circle"),
        ({"enum": [1, [1]], "items": {"$ref": "#"}}, 'beside a recursive "$ref"'),
        (record(a={"enum": []}), 'nothing can satisfy the required property "a"'),
        (record(next={"$ref": "#"}), "no way to end"),
        ({"type": "integer", "minimum": 0.2, "maximum": 0.8}, "nothing can satisfy"),
        ({"type": "strng"}, 'value of "type" is not valid'),
        ({"maxLength": -1}, 'value of "maxLength" is not valid'),
        ('{"type": ', "its JSON"),
        (nest(300), "200 deep"),
        ({"allOf": [{"anyOf": [{"minimum": i}, {"maximum": i}]} for i in range(40)]}, "too "),
        ({"description": "x" * 2**20}, "longer than 1048576 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(schema, message):
    with pytest.raises(Error, match=re.escape(message)):
        from_schema(schema)


def test_the_json_schema_test_suite(small):
    if not (folder := os.environ.get("PLANISH_TEST_SCHEMA_SUITE")):
        pytest.skip("PLANISH_TEST_SCHEMA_SUITE does not name the JSON Schema Test Suite's folder")
    tally, wrong = Counter(), []
    for path in sorted(Path(folder).rglob("*.json")):
        part = "optional" if "optional" in path.relative_to(folder).parts else "main"
        for group in json.loads(path.read_text()):
            tally[part, "schemas"] += 1
            try:
                constraint = Constraint.of(from_schema(group["schema"]), small)
            except Error:
                tally[part, "schemas refused"] += 1
                continue
            for case in group["tests"]:
                spellings = [json.dumps(case["data"], ensure_ascii=ascii) for ascii in (0, 1)]
                taken = any(constraint.takes(s.encode(errors="surrogatepass")) for s in spellings)
                kind = "valid" if case["valid"] else "invalid"
                tally[part, kind] += 1
                tally[part, f"{kind} accepted"] += taken
                if taken and not case["valid"]:
                    wrong.append((path.name, group["description"], case["description"]))
    print(*(f"{part}: {n} {what}" for (part, what), n in sorted(tally.items())), sep="\n")
    assert wrong == [] and tally["main", "valid accepted"] > 0
