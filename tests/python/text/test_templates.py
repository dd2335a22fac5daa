"""The Jinja engine against transformers' own rendering."""

import itertools
import random
import struct

import pytest
from c_api import Error
from chat_library import ours, theirs
from conversations import CONVERSATIONS, QUESTION, TOOLS, says
from template_seeds import KITCHEN, SNIPPETS


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize("line", range(1, len(SNIPPETS) + 1))
def test_snippet(line):
    for newline in ("\n", "\r\n"):
        source = SNIPPETS[line - 1].replace("⏎", newline)
        assert ours(source, [QUESTION]) == theirs(source, [QUESTION])


@pytest.mark.parametrize("name", [name for name in CONVERSATIONS if name != "out of turn"])
def test_conversation(name):
    for case in itertools.product([None, TOOLS], [None, True, False], [True, False]):
        tokens = {"bos_token": "<s>", "eos_token": "</s>"}
        expected = theirs(KITCHEN, CONVERSATIONS[name], *case, **tokens)
        assert ours(KITCHEN, CONVERSATIONS[name], *case, **tokens) == expected


def test_a_template_may_reject_a_conversation():
    with pytest.raises(Error, match=r"^chat template: line \d+: Roles must take turns\.$"):
        ours(KITCHEN, CONVERSATIONS["out of turn"])


def test_random_white_space_around_tags():
    rng = random.Random(1)

    def tag(opening, inside, closing):
        signs = ["", "-"] if closing == "}}" else ["", "-", "+"]
        return f"{opening}{rng.choice(['', '-', '+'])} {inside} {rng.choice(signs)}{closing}"

    for _ in range(300):
        source = ""
        for _ in range(4):
            source += rng.choice([tag("{{", 1, "}}"), tag("{%", "set a = 1", "%}"), ""])
            source += rng.choice([tag("{#", "note", "#}"), ""])
            source += "".join(rng.choices(" \t\n\n\rx\xa0", k=rng.randrange(4)))
        assert ours(source, [QUESTION]) == theirs(source, [QUESTION]), repr(source)


def test_random_floats_print_as_in_python():
    rng = random.Random(2)
    numbers = [struct.unpack("d", rng.randbytes(8))[0] for _ in range(1000)]
    numbers += [round(rng.uniform(-1, 1), 3) * 10.0**power for power in range(-20, 20)]
    numbers += [2.0**power for power in range(-1074, 1024)]
    numbers += [float("inf"), float("-inf"), float("nan")]
    source = "{{ numbers }} {{ numbers | tojson }}"
    expected = theirs(source, [QUESTION], numbers=numbers)
    assert ours(source, [QUESTION], numbers=numbers).split() == expected.split()


def test_gathering_a_long_conversation_takes_linear_memory():
    source = (
        "{% set ns = namespace(all='') %}{% for m in messages %}"
        "{% set ns.all = ns.all + m.content + '\n' %}{% endfor %}{{ ns.all }}"
    )
    line = "dough " * 100
    assert ours(source, [says("user", line)] * 5000) == (line + "\n") * 5000


def test_gathering_a_long_list_takes_linear_memory():
    source = (
        "{% set ns = namespace(all=[]) %}{% for m in messages %}"
        "{% set ns.all = ns.all + [m] %}{% endfor %}{{ ns.all | length }}"
    )
    assert ours(source, [says("user", "Hi")] * 20000) == "20000"


def test_a_search_from_each_message_takes_linear_time():
    source = (
        "{% for m in messages %}{% set ns = namespace(role=none) %}"
        "{% for j in range(loop.index0 - 1, -1, -1) %}{% if not ns.role %}"
        "{% set ns.role = messages[j].role %}{% endif %}{% endfor %}{{ ns.role }}{% endfor %}"
    )
    assert ours(source, [says("user", "Hi")] * 20000) == "None" + "user" * 19999


@pytest.mark.parametrize(
    "turn",
    [
        "x",
        "{% if i > 2 %}x{% endif %}",
        "{% if ns.n > 2 %}x{% endif %}{% set ns.n = ns.n + 1 %}",
        "{% if not letters | first %}x{% endif %}",
        "{% if not ns.loop %}{% set ns.loop = loop %}{% elif ns.loop.last %}x{% endif %}",
    ],
)
def test_a_loop_goes_on_while_a_turn_may_differ_from_the_last(turn):
    source = "{% set ns = namespace(n=0) %}{% set letters = 'ab' | map('upper') %}"
    source += "{% for i in range(4, 0, -1) | reverse %}" + turn + "{% endfor %}"
    assert "x" in ours(source, [QUESTION]) == theirs(source, [QUESTION])


def test_random_formats_are_pythons():
    rng, rendered = random.Random(3), 0
    choices = [["", "<", "*^", "é>", "="], ["", "+", " "], ["", "", "#"], ["", "", "0"], ["", "9"]]
    choices += [["", "", ","], ["", "", ".0", ".3"], ["", "", *"sbdoxXeEfFgG%"]]
    for _ in range(3000):
        spec = "".join(rng.choice(options) for options in choices)
        value = rng.choice(["crème", True, 0, -1234567, 255, 0.5, -1234.5678, 1e22, float("inf")])
        try:
            text = ours("{{ f.format(x) }}", [QUESTION], f=f"{{:{spec}}}", x=value)
        except Error:
            continue
        assert text == format(value, spec), (spec, value)
        rendered += 1
    assert rendered > 800


@pytest.mark.parametrize("method", ["lower", "upper", "title", "capitalize"])
def test_every_letter_changes_case_as_in_python(method):
    letters = [c for c in map(chr, range(0x1F000)) if c.islower() or c.isupper() or c.istitle()]
    source = f"{{% for c in letters %}}{{{{ c.{method}() }}}} {{% endfor %}}"
    expected = [getattr(c, method)() for c in letters]
    assert ours(source, [QUESTION], letters=letters).split() == expected


def each_message(body):
    return "{% for m in messages %}" + body + ";{% endfor %}"


def text_parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


@pytest.mark.parametrize(
    "body",
    [
        "{{ '' + m.content }}",
        "{{ m.content }}",
        "{{ m.content | trim }}",
        "{{ m.content if m.content is string }}",
        "{{ m.content if m.content is string else m.content[0].text }}",
    ],
)
def test_a_template_that_wants_a_string_gets_one(body):
    messages = [says("user", text_parts("a", "b")), says("assistant", None), says("user", "c")]
    assert ours(each_message(body), messages) == "a\nb;;c;"
    assert ours(each_message(body), [says("user", []), {"role": "assistant"}]) == ";;"


def test_parts_and_null_stay_where_the_template_takes_them():
    source = each_message(
        "{% if m.content is none %}call{% elif m.role == 'system' %}{{ m.content }}"
        "{% else %}{{ m.content | map(attribute='text') | join('+') }}{% endif %}"
    )
    messages = [says(role, text_parts("a", "b")) for role in ("system", "user")]
    assert ours(source, [*messages, says("assistant", None)]) == "a\nb;a+b;call;"


def test_what_a_template_would_leave_out_is_refused():
    source = each_message("{{ m.content if m.role in ['system', 'user'] }}")
    with pytest.raises(Error, match="does not render tools"):
        ours(source, [QUESTION], TOOLS)
    with pytest.raises(Error, match="does not render tool calls"):
        ours(source, CONVERSATIONS["one call"][:2])
    with pytest.raises(Error, match='message 2, whose role is "developer"'):
        ours(source, [QUESTION, says("developer", text_parts("Be brief."))])
    with pytest.raises(Error, match='message 1: .* the type "image"'):
        ours(source, [says("user", [{"type": "image"}])])
    assert (
        ours(source, [says(role, "a") for role in ("system", "user", "assistant")], []) == "a;a;;"
    )


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("a\n{{ missing.x }}", "line 2: 'missing' is undefined"),
        ("{{ 'a' + none }}", "cannot apply + to a string and none"),
        ("{{ 1 < 'a' }}", "cannot order an integer and a string"),
        ("{{ 1 in 'a' }}", "expected a string, found an integer"),
        ("{{ 1 // 0 }}", "division by zero"),
        ("{{ documents[1:] }}", "cannot slice none"),
        ("{{ none | length }}", "cannot take the length of none"),
        ("{{ [1] | select | length }}", "cannot take the length of a generator"),
        ("{{ missing | tojson }}", "'missing' is undefined"),
        ("{{ [].append(1) }}", "'append' is undefined"),
        ("{{ ''.__class__.__mro__ }}", "'__class__' is undefined"),
        ("{{ 1 | nothing }}", "the filter 'nothing' is not supported"),
        ("{{ 1 is nothing }}", "the test 'nothing' is not supported"),
        ("{% for x in none %}{% endfor %}", "cannot loop over none"),
        ("{% set a, b = [1] %}", "too few values to unpack"),
        ("{% set d = {} %}{% set d.x = 1 %}", "cannot set an attribute of a dict"),
        ("{% macro m() %}{% endmacro %}{{ m(1) }}", "macro 'm' is given an argument"),
        ("{% include 'other.jinja' %}", "the tag 'include' is not supported"),
        ("{% if true %}\n\n", "expected 'endif' before the end"),
        ("{% for x in y %}{% endif %}", "expected 'endfor', found 'endif'"),
        ("{% endif %}", "'endif' is in no block"),
        ("{% break %}", "outside a loop"),
        ("{{ 1 2 }}", "expected the end of the tag, found '2'"),
        ("{{ }}", "expected an expression, found '}}'"),
        ("{{ 'a }}", "a string is never closed"),
        ("{# a", "a comment is never closed"),
    ],
)
def test_what_transformers_rejects_is_an_error(source, message):
    with pytest.raises(Exception):  # noqa: B017 (Jinja raises whatever Python does)
        theirs(source, [QUESTION])
    with pytest.raises(Error) as error:
        ours(source, [QUESTION])
    assert message in str(error.value)
