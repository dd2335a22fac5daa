"""/v1/responses, through OpenAI's SDK."""

import json
from typing import Literal

import openai
import pydantic
import pytest
from actor_model import ANSWER, CALLS, REASONING, TOOLS
from serving import HELLO

FUNCTIONS = [{"type": "function", "strict": False, **tool} for tool in TOOLS]


@pytest.fixture(params=["whole", "streamed"])
def respond(request, server):
    def run(input=HELLO, **options):
        responses = server.openai().responses
        if request.param == "whole":
            return responses.create(model="any", input=input, **options)
        with responses.stream(model="any", input=input, **options) as stream:
            events = list(stream)
        assert [event.sequence_number for event in events] == list(range(len(events)))
        response = events[-1].response
        assert events[-1].type == f"response.{response.status}"
        for index, item in enumerate(response.output):
            own = [event for event in events if getattr(event, "output_index", None) == index]
            assert (own[0].type, own[-1].type) == (
                "response.output_item.added",
                "response.output_item.done",
            )
            whole = item.arguments if item.type == "function_call" else item.content[0].text
            assert "".join(getattr(event, "delta", "") for event in own) == whole
            assert own[-1].item.id == item.id
        return response

    return run


def test_reasoning_and_then_a_message(respond):
    response = respond("Hello", instructions="Be brief.")
    reasoning, _ = response.output
    assert (reasoning.content[0].text, response.output_text) == (REASONING, ANSWER)
    assert (response.status, response.instructions) == ("completed", "Be brief.")
    usage = response.usage
    assert (usage.output_tokens, usage.output_tokens_details.reasoning_tokens) == (12, 4)
    assert [item.type for item in respond(reasoning={"effort": "none"}).output] == ["message"]


def test_a_tool_round_trip(respond):
    output = respond(tools=FUNCTIONS).output
    assert [(call.name, json.loads(call.arguments)) for call in output[1:]] == CALLS
    results = [
        dict(type="function_call_output", call_id=x.call_id, output="Sunny.") for x in output[1:]
    ]
    assert respond([*HELLO, *output, *results], tools=FUNCTIONS).output_text == ANSWER
    named = respond(tools=FUNCTIONS, tool_choice={"type": "function", "name": "clock"})
    assert [call.name for call in named.output[1:]] == ["clock"]


def test_a_response_that_is_cut_short(respond):
    response = respond(max_output_tokens=6)
    assert (response.status, response.incomplete_details.reason) == (
        "incomplete",
        "max_output_tokens",
    )
    assert [item.status for item in response.output] == ["completed", "incomplete"]


def test_logprobs(respond):
    [part] = respond(include=["message.output_text.logprobs"], top_logprobs=2).output[1].content
    assert b"".join(bytes(score.bytes) for score in part.logprobs).decode() == ANSWER


class Sky(pydantic.BaseModel):
    colour: Literal["blue", "grey"]


def test_a_pydantic_class(server):
    response = server.openai().responses.parse(model="any", input="Hello", text_format=Sky)
    assert isinstance(response.output_parsed, Sky)


def test_nothing_is_stored(respond):
    with pytest.raises(openai.BadRequestError, match="send the whole conversation"):
        respond(previous_response_id=respond().id)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"reasoning": {"enabled": False}}, "enabled: this field is unknown"),
        ({"reasoning": {"mode": "pro"}}, "is not supported"),
        ({"tools": [FUNCTIONS[0] | {"type": "funtcion"}]}, "the type function"),
    ],
)
def test_a_setting_or_tool_is_not_dropped(respond, fields, message):
    with pytest.raises(openai.BadRequestError, match=message):
        respond(**fields)


def test_what_cannot_change_the_answer_is_accepted(respond):
    reply = respond(reasoning={"summary": "auto"}, tools=[{"type": "web_search"}])
    assert reply.output_text == ANSWER
