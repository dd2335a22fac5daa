"""/v1/messages, through Anthropic's SDK."""

from typing import Literal

import anthropic
import pydantic
import pytest
from actor_model import ANSWER, CALLS, REASONING, TOOLS
from serving import HELLO

FUNCTIONS = [
    dict(name=x["name"], description=x["description"], input_schema=x["parameters"]) for x in TOOLS
]
THINKING = {"type": "enabled", "budget_tokens": 100}


@pytest.fixture(params=["whole", "streamed"])
def say(request, server):
    def run(messages=HELLO, max_tokens=200, **options):
        client = server.anthropic()
        options |= dict(model="any", messages=messages, max_tokens=max_tokens)
        if request.param == "whole":
            return client.messages.create(**options)
        with client.messages.stream(**options) as stream:
            return stream.get_final_message()

    return run


def test_the_first_block_is_the_answer(say, server):
    message = say(system="Be brief.")
    assert [block.text for block in message.content] == [ANSWER]
    assert (message.stop_reason, message.usage.output_tokens) == ("end_turn", 8)
    counted = server.anthropic().messages.count_tokens(
        model="any", messages=HELLO, system="Be brief."
    )
    assert (
        counted.input_tokens == message.usage.input_tokens + message.usage.cache_read_input_tokens
    )


@pytest.mark.parametrize(("budget", "thought"), [(100, REASONING), (2, "Look")])
def test_thinking_keeps_to_its_budget(say, budget, thought):
    thinking, text = say(thinking=THINKING | {"budget_tokens": budget}).content
    assert (thinking.thinking, text.text) == (thought, ANSWER)


def test_a_tool_round_trip(say):
    message = say(tools=FUNCTIONS, thinking=THINKING)
    calls = message.content[1:]
    assert ([(x.name, x.input) for x in calls], message.stop_reason) == (CALLS, "tool_use")
    results = [dict(type="tool_result", tool_use_id=x.id, content="Sunny.") for x in calls]
    turns = [dict(role="assistant", content=message.content), dict(role="user", content=results)]
    assert say([*HELLO, *turns], tools=FUNCTIONS).content[0].text == ANSWER


@pytest.mark.parametrize(
    ("choice", "names"),
    [
        (dict(type="none"), []),
        (dict(type="tool", name="clock"), ["clock"]),
        (dict(type="any", disable_parallel_tool_use=True), ["weather"]),
    ],
)
def test_tool_choice(say, choice, names):
    content = say(tools=FUNCTIONS, tool_choice=choice).content
    assert [block.name for block in content if block.type == "tool_use"] == names


def test_why_it_stops(say):
    message = say(stop_sequences=["never", "sunny"])
    assert (message.stop_reason, message.stop_sequence) == ("stop_sequence", "sunny")
    assert message.content[0].text == "It is "
    assert say(max_tokens=2).stop_reason == "max_tokens"


def test_an_answer_that_the_client_began_is_continued(say):
    message = say([*HELLO, {"role": "assistant", "content": "It is sunny"}])
    assert "It is sunny" + message.content[0].text == ANSWER


def test_a_changing_billing_line_leaves_the_cache_of_use(say, request):
    def usage(number):
        lines = [f"x-anthropic-billing-header: cch={number};", request.node.name + "x" * 300]
        return say(system=[{"type": "text", "text": line} for line in lines]).usage

    first, second = usage(1), usage(2)
    assert first.cache_read_input_tokens < 64 and second.cache_read_input_tokens >= 256
    assert second.input_tokens < first.input_tokens


class Sky(pydantic.BaseModel):
    colour: Literal["blue", "grey"]


def test_a_pydantic_class(server):
    parse = server.anthropic().messages.parse
    assert isinstance(
        parse(model="any", messages=HELLO, max_tokens=200, output_format=Sky).parsed_output, Sky
    )


@pytest.mark.parametrize(
    "field", [{"thinking": {"budget_tokens": 9}}, {"tool_choice": {"name": "a"}}]
)
def test_an_object_without_its_type_is_not_ignored(say, field):
    with pytest.raises(anthropic.BadRequestError, match=f"{[*field][0]}: it needs a type"):
        say(tools=FUNCTIONS, **field)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"thinking": THINKING | {"budget": 9}}, "budget: this field is unknown"),
        ({"output_config": {"task_budget": {}}}, "task_budget: this field is unknown"),
        ({"tools": [FUNCTIONS[0] | {"type": "function"}]}, "the type custom"),
    ],
)
def test_a_setting_or_tool_is_not_dropped(say, fields, message):
    with pytest.raises(anthropic.BadRequestError, match=message):
        say(**fields)


def test_errors_have_this_dialects_form(say):
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long: 1400") as caught:
        say([{"role": "user", "content": "x" * 140_000}])
    assert caught.value.body["type"] == "error"
    assert caught.value.body["error"]["type"] == "invalid_request_error"
