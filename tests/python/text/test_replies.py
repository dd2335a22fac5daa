"""The reply parser and its constraint, judged by the real templates and by transformers' parser."""

import json
import os
import re
from random import Random

import jsonschema
import pytest
from c_api import Error, c, ids_from, made, structs, text_from
from chat_library import theirs
from constraints import from_regex, from_schema
from converters import llama_cpp
from replies import CHATML, FAMILIES, TAGS, THINK, Chat, Family, Reply
from transformers.utils.chat_parsing import parse_response


def tool(name, strict=False, /, required=(), **properties):
    described = {key: schema | {"description": key} for key, schema in properties.items()}
    parameters = {"type": "object", "properties": described, "required": list(required)}
    function = {"name": name, "description": name, "parameters": parameters, "strict": strict}
    return {"type": "function", "function": function}


STRING = {"type": "string"}
TOOLS = [
    tool(
        "write_file",
        append={"type": "boolean"},
        body=STRING,
        lines={"type": "array", "items": {"type": "integer"}},
        mode={"type": ["string", "null"]},
        name=STRING,
        owner={"type": "object"},
        ratio={"type": "number"},
    ),
    tool("now"),
]
ARGUMENTS = {
    "append": False,
    "body": '  if a < b:\n\treturn "é日本" + {x}\n\n',
    "lines": [1, -20],
    "mode": None,
    "name": "007",
    "owner": {"groups": ["a b", True], "id": {}},
    "ratio": -2.5e-07,
}
CALLS = [("write_file", ARGUMENTS), ("now", {})]
QUESTION = [{"role": "user", "content": "Why?"}]


def source_of(family):
    return (llama_cpp() / f"models/templates/{family.template}.jinja").read_text()


def render(family, message=None):
    """The prompt, and what the template writes after it for the message, up to an end token."""
    variables = family.variables | {"bos_token": "", "eos_token": family.ends.split()[0]}
    prompt = theirs(source_of(family), QUESTION, TOOLS, **variables)
    if not message:
        return prompt
    whole = theirs(source_of(family), [*QUESTION, message], TOOLS, prompt=False, **variables)
    shared = os.path.commonprefix([prompt, whole])
    shared = shared if shared == prompt else shared.removesuffix("<")
    return shared, re.split("|".join(map(re.escape, family.ends.split())), whole[len(shared) :])[0]


def message_for(reply):
    calls = [
        {"id": f"call0000{i}", "type": "function", "function": {"name": name, "arguments": values}}
        for i, (name, values) in enumerate(reply.calls)
    ]
    message = {"role": "assistant", "content": reply.text} | (
        {"tool_calls": calls} if calls else {}
    )
    thoughts = ("reasoning_content", "thinking") * bool(reply.reasoning)
    return message | dict.fromkeys(thoughts, reply.reasoning)


@pytest.fixture(scope="module")
def chat_of(tmp_path_factory):
    def make(name, **others):
        family = FAMILIES[name]
        return Chat(tmp_path_factory.mktemp("chat"), family, source_of(family), **others)

    return make


@pytest.fixture(scope="module")
def qwen(chat_of):
    return chat_of("qwen3")


@pytest.mark.parametrize("name", FAMILIES)
def test_a_rendered_call_comes_back_at_every_split(chat_of, name):
    family, random = FAMILIES[name], Random(1)
    reply = Reply(
        text="Très bien.\n\nOne moment" * family.writes_text,
        reasoning="Hmm, a < b.\nSo: write." * family.reasons,
        calls=CALLS[: family.most_calls],
    )
    prompt, written = render(family, message_for(reply))
    data = written.encode()
    words = {data[i : i + size] for i in range(len(data)) for size in range(2, 7)}
    chat = chat_of(
        name, words=sorted(w for w in words if len(w) > 1 and not re.search(b"[<[].*[]>]", w))
    )
    for splitter in [None, *[random] * 8]:
        assert chat.parse(chat.ids(written, splitter), prompt=prompt, tools=TOOLS) == reply


@pytest.mark.parametrize("name", FAMILIES)
def test_a_rendered_answer_comes_back(chat_of, name):
    family = FAMILIES[name]
    reply = Reply("Because {x}\n  is so.", "Well..." * (family.reasons and name != "gemma4"))
    prompt, written = render(family, message_for(reply))
    if name == "nemotron2":  # whose template leaves the reasoning open before an earlier answer
        written, reply.reasoning = f"Well...\n</think>\n\n{reply.text}", "Well..."
    assert chat_of(name).parse(written, prompt=prompt, tools=TOOLS) == reply


UNFIT = {
    "lfm2": Family("LFM2-8B-A1B", f"{CHATML} <|tool_call_start|> <|tool_call_end|>"),
    "smollm3": Family("HuggingFaceTB-SmolLM3-3B", CHATML, f"{THINK} {TAGS}"),
    "phi4-mini": Family("", "<|tool_call|> <|/tool_call|>", ends="<|end|>"),
}
LIKE_PHI = "{% for m in messages %}{{ m.content + m.get('tools', '') }}<|end|>{% endfor %}"


def fitted(chat, messages):
    options = structs.pln_chat_options(tools=json.dumps(TOOLS).encode(), fit_tools=True)
    return text_from(c.chat_render_json, chat.handle, json.dumps(messages), options), options


@pytest.mark.parametrize("name", FAMILIES | UNFIT)
def test_every_family_is_shown_its_tools_calls_and_results(tmp_path, name):
    family = (FAMILIES | UNFIT)[name]
    chat = Chat(tmp_path, family, source_of(family) if family.template else LIKE_PHI)
    call = dict(id="toolu_01", type="function", function=dict(name="now", arguments={"a": "ARG"}))
    result = dict(role="tool", tool_call_id="toolu_01", name="now", content="RESULT")
    prompt, _ = fitted(chat, [*QUESTION, dict(role="assistant", tool_calls=[call]), result])
    assert re.search("(?s)ratio.*ARG.*RESULT", prompt) and "Why?" in prompt


@pytest.mark.parametrize("name", UNFIT)
def test_a_call_that_the_template_leaves_out_is_written_and_comes_back(tmp_path, name):
    family = UNFIT[name]
    chat = Chat(tmp_path, family, source_of(family) if family.template else LIKE_PHI)
    opening = chat.markers[-2] if name == "smollm3" else family.controls.split()[-2]
    messages = [*QUESTION, message_for(Reply("SO", calls=CALLS))]
    prompt, options = fitted(chat, messages)
    written = prompt[prompt.index("SO" + opening) :].split(family.ends)[0]
    assert chat.parse(written, tools=TOOLS) == Reply("SO", calls=CALLS)

    def count(text):
        given = json.dumps([*QUESTION, message_for(Reply(text, calls=[("now", {"a": text})]))])
        ids = ids_from(c.chat_encode_json, chat.handle, given, options)
        return [ids.count(chat.tokenizer.find(x)) for x in (opening, family.ends)]

    assert count(family.ends) == count("x") and count("x")[0] > 0


STRICT = [
    tool(
        "plan",
        required=["city", "days", "either", "stops"],
        city={"type": "string", "minLength": 2, "maxLength": 6},
        days={"type": "integer", "minimum": 1, "maximum": 14},
        either={
            "anyOf": [
                {"type": "string", "pattern": "^[0-9]$"},
                {"type": "integer", "minimum": 50},
                {"enum": ["None", "x"]},
            ]
        },
        note={"type": ["string", "null"]},
        tags={"type": "array", "items": {"enum": ["a", "ab", 1, 12]}, "uniqueItems": True},
        stops={
            "type": "array",
            "maxItems": 2,
            "items": tool("", at=STRING)["function"]["parameters"],
        },
    ),
    {"name": "plan.cancel"},
]


def wander(chat, constraint, random):
    """As Constraint.wander, but it also spells out the tags that end raw text."""
    reply, hurry = [], [*b'"]})>=:,\n<', *map(chat.tokenizer.find, chat.markers)]
    tags = [chat.ids(tag) for tag in ["\n</parameter>\n", "</think>", "</f"]]
    while len(reply) < 4000:
        allowed, tag = set(constraint.allowed(reply).tolist()), random.choice(tags)
        if random.random() < 0.5 and tag[0] in allowed and is_allowed(constraint, tag):
            reply += tag
            continue
        quick = [t for t in hurry if t in allowed]
        token = random.choice(quick if quick and random.random() < 0.6 else sorted(allowed))
        if token in chat.ends:
            return reply
        reply.append(token)
    raise AssertionError(chat.tokenizer.decode(reply))


def is_allowed(constraint, tokens):
    try:
        for token in tokens:
            c.constraint_accept(constraint.handle, token)
    except Error:
        return False
    return True


@pytest.mark.parametrize("name", FAMILIES)
def test_a_required_call_follows_its_schema(chat_of, name):
    chat, random = chat_of(name), Random(2)
    options = dict(prompt=render(FAMILIES[name]), tools=STRICT, tool_choice=c.TOOL_CHOICE_REQUIRED)
    constraint, seen = chat.constraint(**options), set()
    for attempt in range(40):
        if attempt >= 8 and len(seen) == 2:
            break
        tokens = wander(chat, constraint, random)
        reply = chat.parse(tokens, **options)
        assert reply.calls and not reply.text, chat.tokenizer.decode(tokens)
        for called, arguments in reply.calls:
            seen.add(called)
            schema = STRICT[0]["function"]["parameters"] if called == "plan" else {"const": {}}
            jsonschema.validate(arguments, schema)
    assert seen == {"plan", "plan.cancel"}


@pytest.mark.parametrize(
    "name", [n for n in FAMILIES if n not in ("gpt-oss", "lfm2.5", "mistral-nemo")]
)
def test_the_constraint_allows_a_call_as_the_template_writes_it(chat_of, name):
    """The others are written with a recipient first, with single quotes, and with an id."""
    family, chat = FAMILIES[name], chat_of(name)
    arguments = {
        key: value for key, value in ARGUMENTS.items() if name != "gemma4" or value is not None
    }
    calls = [("write_file", arguments), ("now", {})][: family.most_calls]
    prompt, written = render(family, message_for(Reply("", "Hmm." * family.reasons, calls)))
    constraint = chat.constraint(prompt=prompt, tools=TOOLS, tool_choice=c.TOOL_CHOICE_REQUIRED)
    assert constraint.takes(chat.ids(written.lstrip("\n"))), written


@pytest.mark.parametrize("name", FAMILIES)
def test_an_answer_follows_its_grammar_after_free_reasoning(chat_of, name):
    chat, random = chat_of(name), Random(3)
    for regex in [r"[\n ]?(a<think>|b)\s?", "[ab] ?"]:
        options = dict(prompt=render(FAMILIES[name]), answer=from_regex(regex))
        constraint = chat.constraint(**options)
        replies = [chat.parse(wander(chat, constraint, random), **options) for _ in range(10)]
        assert all(re.fullmatch(regex.replace(r"\s", r"[\s\ufeff]"), r.text) for r in replies), (
            replies
        )
        assert any(r.reasoning for r in replies) or not FAMILIES[name].reasons


CALL = '<tool_call>\n{"name": "now", "arguments": {}}\n</tool_call>'
NOW = [("now", {})]


@pytest.mark.parametrize(
    "pieces, expected",
    [
        ([CALL.encode()], Reply(CALL)),
        ([f"<think>{CALL}</think>\n\nNo."], Reply("No.", CALL)),
        (["<think>a", b"</think>", "b</think>c"], Reply("c", "a</think>b")),
        (["<think>\nunfinished"], Reply("", "unfinished")),
        ([CALL.removesuffix("</tool_call>")], Reply(calls=NOW)),
        ([f"See: {CALL[:30]}"], Reply(f"See: {CALL[:30]}")),
        (
            ["<tool_call>nonsense</tool_call> and on"],
            Reply("<tool_call>nonsense</tool_call> and on"),
        ),
        ([f"Before.\n{CALL}\n{CALL}\nAfter.<|im_end|>"], Reply("Before.\nAfter.", calls=NOW * 2)),
        (
            ['<tool_call>{"arguments": {"a": "', b"</tool_call>", '"}, "name": "x"}</tool_call>'],
            Reply(calls=[("x", {"a": "</tool_call>"})]),
        ),
        (
            ["<tool_call>{'name': 'x', 'arguments': {'a': 'it's\\n', 'b': True,}}"],
            Reply(calls=[("x", {"a": "it's\n", "b": True})]),
        ),
        (["  two spaces, and a line \n"], Reply("  two spaces, and a line \n")),
        ([b"\xe6\x97", "<think>", b"\xff"], Reply("\ufffd", "\ufffd")),
    ],
)
def test_what_is_a_call_and_what_is_not(qwen, pieces, expected):
    assert qwen.parse(*pieces, tools=TOOLS) == expected


def test_without_tools_a_call_is_text(qwen):
    assert (
        qwen.parse(CALL)
        == qwen.parse(CALL, tools=TOOLS, tool_choice=c.TOOL_CHOICE_NONE)
        == Reply(CALL)
    )


def test_only_the_end_of_the_prompt_opens_reasoning(qwen):
    turn = "<|im_start|>assistant\n"
    assert qwen.parse("a</think>b", prompt=f"{turn}<think>\n") == Reply("b", "a")
    assert qwen.parse("a", prompt=f"<|im_start|>user\n<think><|im_end|>{turn}") == Reply("a")
    assert qwen.parse(" red", prompt=f"{turn}<think></think>\n\nIt is") == Reply(" red")


def test_text_streams_as_it_comes(qwen):
    steps = qwen.stream(qwen.ids("<think>a b</think>é!"))
    assert ["".join(p[1] for p in parts) for parts in steps] == [
        "",
        "a",
        "",
        " b",
        "",
        "",
        "é",
        "!",
        "",
    ]


def test_a_stop_string_ends_only_the_text(qwen):
    written = f"<think>a END</think>\n\nEN ENEND more{CALL}"
    assert qwen.parse(written, tools=TOOLS, stop=["\n\n", "END"]) == Reply(
        "EN EN", "a END", stop="END"
    )
    assert qwen.parse("so EN", stop=["END"]) == Reply("so EN")


def test_values_between_tags(chat_of):
    chat = chat_of("qwen3.5")

    def call(**values):
        tags = "".join(
            f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items()
        )
        return f"<tool_call>\n<function=write_file>\n{tags}</function>\n</tool_call>"

    written = call(body="a\n</parameter>\nb", name="", mode="12", ratio="many", other="[1]")
    arguments = {
        "body": "a\n</parameter>\nb",
        "name": "",
        "mode": "12",
        "ratio": "many",
        "other": [1],
    }
    assert chat.parse(written, tools=TOOLS) == Reply(calls=[("write_file", arguments)])
    cut_short = call(name="a").removesuffix("\n</function>\n</tool_call>")
    assert chat.parse(cut_short, tools=TOOLS) == Reply(cut_short)


def test_llamas_json_is_a_call_only_if_it_names_a_tool(chat_of):
    chat, person = chat_of("llama3.1"), '{"name": "Ada", "parameters": {}}'
    assert chat.parse(person, tools=TOOLS) == Reply(person)
    assert chat.parse(
        '<|python_tag|>{"type": "function", "name": "now", "parameters": {}}', tools=TOOLS
    ) == Reply(calls=NOW)


def test_gpt_oss_as_it_writes_for_itself(chat_of):
    written = (
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary<|message|>"
        "Set to=x.<|end|><|start|>assistant<|channel|>commentary to=functions.now <|constrain|>json"
        "<|message|>{}<|call|>"
    )
    assert chat_of("gpt-oss").parse(written, tools=TOOLS) == Reply("Set to=x.", "Hm.", NOW)


def test_a_calls_own_id_is_kept(chat_of):
    chat = chat_of("mistral-small3.2")
    parts = sum(chat.stream(chat.ids("[TOOL_CALLS]now[CALL_ID]abc123XYZ[ARGS]{}"), tools=TOOLS), [])
    assert parts == [(c.PART_CALL, "{}", b"now", b"abc123XYZ", 0)]


def test_what_each_choice_allows(qwen):
    def takes(text, **options):
        return qwen.constraint(**{"tools": TOOLS} | options).takes(qwen.ids(text))

    wrong = CALL.replace("now", "write_file").replace("{}", '{"ratio": "x"}')
    strict = [tool("write_file", True, ratio={"type": "number"}), tool("now")]
    assert qwen.constraint(tools=TOOLS) is None
    assert takes("Hi", tools=strict) and takes(f"Hi\n{CALL}\n{CALL}", tools=strict)
    assert not takes(wrong, tools=strict) and takes(wrong, single_call=True)
    assert not takes(f"{CALL}\n{CALL}", single_call=True)
    assert takes("Hi", tool_choice=c.TOOL_CHOICE_NONE) and not takes(
        CALL, tool_choice=c.TOOL_CHOICE_NONE
    )
    assert takes(CALL, tool_name=b"now") and not takes(CALL, tool_name=b"write_file")
    assert not takes("Hi", tool_name=b"now")
    answer = from_schema({"type": "null"})
    assert (
        takes("null", answer=answer)
        and takes(CALL, answer=answer)
        and not takes("Hi", answer=answer)
    )


def test_reasoning_can_be_limited(qwen):
    constraint = qwen.constraint(max_reasoning_tokens=4)
    assert len(constraint.allowed(qwen.ids("<think>ab"))) > 256
    assert list(constraint.allowed(qwen.ids("<think>abc"))) == qwen.ids("</think>")
    assert constraint.takes(qwen.ids("<think>abc</think>A long answer"))


def test_a_model_with_no_dialect_can_be_made_to_call(tmp_path):
    chat = Chat(tmp_path, Family("", "<|im_start|>"), "{{ messages }}")
    written, options = '{"name": "now", "arguments": {}}', dict(tools=TOOLS, tool_name=b"now")
    assert chat.constraint(**options).takes(chat.ids(written))
    assert chat.parse(written, **options) == Reply(calls=NOW)
    assert chat.parse(written, tools=TOOLS) == Reply(written)


@pytest.mark.parametrize(
    "options, message",
    [
        (dict(tool_choice=c.TOOL_CHOICE_REQUIRED), "there are no tools"),
        (dict(tools=TOOLS, tool_name=b"then"), 'no tool is called "then"'),
        (dict(tools={"name": "a"}), "not a JSON list"),
        (
            dict(tools=[tool("a", True, b={"contains": {}})]),
            'tool "a": property "b": the keyword "contains"',
        ),
    ],
)
def test_refusals(qwen, options, message):
    with pytest.raises(Error, match=message):
        qwen.constraint(**options)


def test_tools_must_be_utf8(qwen):
    options = qwen.options()
    options.tools = b'[{"name": "\xe9"}]'
    with pytest.raises(Error, match="not valid UTF-8"):
        made("reply_parser", "new", qwen.handle, options)


FUNCTION = {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}}
MARKED = Family("", "<turn> <q>", "<mind> </mind> <use> </use>", "<stop>")


@pytest.mark.parametrize(
    "calls, written",
    [
        (
            dict(open="<use>", content="json", transform={"function": "{content}"}),
            '<use>{"name": "write_file", "arguments": {"ratio": "2.5", "name": "2.5"}}</use>',
        ),
        (
            dict(
                open_pattern=r"\s*<use>call:(?P<name>\w+)",
                content="json",
                content_args={"unquoted_keys": True, "string_delims": [["<q>", "<q>"]]},
                transform=FUNCTION,
            ),
            '<use>call:now{a:<q>"x",y:<q>,b:[1,{c:null}]}</use>\n<use>call:now{}</use>',
        ),
        (
            dict(
                open_pattern=r"<use>\s*<f (?P<name>[^>]+)>",
                content="xml-inline",
                content_args={
                    "tag_pattern": r"<(?P<key>\w+)>(?P<value>.*?)</\1>",
                    "merge_duplicates": True,
                    "value_parser": {"name": "json", "args": {"allow_non_json": True}},
                },
                transform=FUNCTION,
            ),
            "<use> <f write_file><lines>1</lines><body> a\nb </body><lines>2</lines></use>",
        ),
        (
            dict(open_pattern=r"<use>(?P<name>\w+)\n", content="kv-lines", transform=FUNCTION),
            "<use>write_file\nappend: true\n\nname : a:b\nratio: 3\n</use>",
        ),
        (
            dict(
                open=["<use>", "<use>all"],
                content="json",
                repeats=False,
                transform_each=True,
                transform={"function": {"name": "{tool}", "arguments": "{with.values}"}},
            ),
            '<use>all[{"tool": "a", "with": {"values": {"b": 1}}},'
            ' {"tool": "c", "with": {"values": {}}}]</use>',
        ),
    ],
    ids=["json", "quotes", "xml", "lines", "each"],
)
def test_a_response_template_reads_as_transformers_does(tmp_path, calls, written):
    fields = {
        "thinking": {"open": "<mind>", "close": "</mind>"},
        "tool_calls": {"close": "</use>", "repeats": True} | calls,
        "content": {"close": "<stop>", "repeats": True, "join": ""},
    }
    template = {"start_anchor": "<turn>bot\n", "fields": fields}
    chat = Chat(tmp_path, MARKED, "{{ messages }}", response_template=template)
    prompt, written = (
        "<turn>bot\nOld<turn>user\nQ<turn>bot\n<mind>\n",
        f" Hm. </mind>\n Sure. {written}",
    )
    judged = parse_response(written, template, prefix=prompt, tools=TOOLS)
    functions = [call["function"] for call in judged["tool_calls"]]
    expected = Reply(
        judged["content"], judged["thinking"], [(f["name"], f["arguments"]) for f in functions]
    )
    assert chat.parse(written, prompt=prompt, tools=TOOLS) == expected
    assert chat.parse(b"<mind>a", prompt="<turn>bot\n") == Reply("<mind>a")
    assert chat.parse(" red", prompt="<turn>bot\nIt is") == Reply(" red")
    answer = dict(prompt=prompt, answer=from_regex("yes"))
    assert chat.constraint(**answer).takes(chat.ids("Hm</mind>yes"))


def test_a_response_template_can_keep_white_space(tmp_path):
    fields = {"thinking": {"open": "<mind>", "close": "</mind>"}}
    fields["content"] = {"content_args": {"strip": False}}
    template, written = {"start_anchor": "<turn>", "fields": fields}, "<mind> a </mind>\n b \n"
    judged = parse_response(written, template, prefix="<turn>")
    chat = Chat(tmp_path, MARKED, "{{ messages }}", response_template=template)
    assert chat.parse(written, prompt="<turn>") == Reply(judged["content"], judged["thinking"])


@pytest.mark.parametrize(
    "field, message",
    [({"content": "yaml"}, '"yaml" is not supported'), ({"open_pattern": "("}, "does not compile")],
)
def test_a_response_template_that_cannot_be_used_says_why(tmp_path, field, message):
    template = {"start_anchor": "<turn>", "fields": {"content": field}}
    chat = Chat(tmp_path, MARKED, "{{ messages }}", response_template=template)
    with pytest.raises(Error, match=f"response_template: content: .*{message}"):
        chat.parse("a")
