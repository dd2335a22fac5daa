"""/v1/chat/completions and /v1/completions, through OpenAI's SDK, with its checks of types on."""

import json
import re
from typing import Literal

import openai
import pydantic
import pytest
from actor_model import ANSWER, CALLS, END, REASONING, TOKENS, TOOLS, WORDS
from serving import HELLO, Server

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # the SDK on completions
FUNCTIONS = [{"type": "function", "function": tool} for tool in TOOLS]


@pytest.fixture(params=["whole", "streamed"])
def chat(request, server):
    """Gives the completion either way; a stream is gathered by the SDK's own accumulator."""
    from openai.lib.streaming.chat import ChatCompletionStreamState

    def complete(messages=HELLO, on=server, **options):
        create = on.openai().chat.completions.create
        if request.param == "whole":
            return create(model="any", messages=messages, **options)
        state = ChatCompletionStreamState()
        options |= dict(stream=True, stream_options={"include_usage": True})
        for chunk in create(model="any", messages=messages, **options):
            state.handle_chunk(chunk)
        return state.current_completion_snapshot

    return complete


def calls_of(choice):
    calls = choice.message.tool_calls or []
    return [(call.function.name, json.loads(call.function.arguments)) for call in calls]


def test_reasoning_is_apart_from_the_answer(chat, server):
    completion = chat()
    [choice] = completion.choices
    assert (choice.message.reasoning_content, choice.message.content) == (REASONING, ANSWER)
    assert (completion.model, choice.message.role, choice.finish_reason) == (
        "actor",
        "assistant",
        "stop",
    )
    usage = completion.usage
    assert usage.prompt_tokens == server.json("/tokenize", dict(messages=HELLO))["count"]
    assert (usage.completion_tokens, usage.completion_tokens_details.reasoning_tokens) == (12, 4)


@pytest.mark.parametrize(
    "options",
    [
        dict(reasoning_effort="none"),
        dict(extra_body={"chat_template_kwargs": {"enable_thinking": False}}),
    ],
)
def test_reasoning_can_be_turned_off(chat, options):
    message = chat(**options).choices[0].message
    assert message.content == ANSWER and not hasattr(message, "reasoning_content")


def test_a_tool_round_trip(chat):
    [choice] = chat(tools=FUNCTIONS).choices
    assert (calls_of(choice), choice.finish_reason) == (CALLS, "tool_calls")
    ids = [call.id for call in choice.message.tool_calls]
    assert len(set(ids)) == 2 and not choice.message.content
    results = [{"role": "tool", "tool_call_id": x, "content": "Sunny."} for x in ids]
    [choice] = chat([*HELLO, choice.message, *results], tools=FUNCTIONS).choices
    assert (choice.message.content, choice.finish_reason) == (ANSWER, "stop")


def test_tool_choice(chat):
    def called(**options):
        return calls_of(chat(tools=FUNCTIONS, max_tokens=200, **options).choices[0])

    assert called(tool_choice="none") == []
    assert called(parallel_tool_calls=False) == CALLS[:1]
    assert called(tool_choice={"type": "function", "function": {"name": "clock"}}) == CALLS[1:]
    reluctant = {str(TOKENS.index("<tool_call>")): -50}
    assert called(logit_bias=reluctant) == []
    assert called(logit_bias=reluctant, tool_choice="required")[:1] == CALLS[:1]


def test_a_model_that_knows_no_tools_can_be_made_to_call_one(real_model):
    with Server(real_model) as server:
        create = server.openai().chat.completions.create
        options = dict(model="any", tools=FUNCTIONS, parallel_tool_calls=False)
        with pytest.raises(openai.BadRequestError, match="let tool_choice require a call"):
            create(messages=HELLO, **options)
        [choice] = create(messages=HELLO, tool_choice="required", **options).choices
        [(name, arguments)] = calls_of(choice)
        assert (name, arguments) in CALLS and choice.finish_reason == "tool_calls"

        result = dict(role="tool", tool_call_id=choice.message.tool_calls[0].id, content="Sunny.")
        messages = [*HELLO, choice.message.model_dump(), result]
        assert create(messages=messages, max_tokens=1, **options).choices[0].message.content
        body = dict(messages=messages, tools=FUNCTIONS, tool_choice="required")
        ids = server.json("/tokenize", body)["tokens"]
        prompt = server.json("/detokenize", dict(tokens=ids))["prompt"]
    assert all(tool["description"] in prompt for tool in TOOLS)
    written = json.dumps(dict(name=name, arguments=arguments), ensure_ascii=False)
    assert f"assistant\n{written}<|im_end|>\n<|im_start|>user\nThe tool gave: Sunny." in prompt


class Forecast(pydantic.BaseModel):
    sky: Literal["clear", "grey"]
    is_warm: bool


def test_a_pydantic_class_is_filled_after_free_reasoning(server):
    parse = server.openai().chat.completions.parse
    message = parse(model="any", messages=HELLO, response_format=Forecast).choices[0].message
    assert isinstance(message.parsed, Forecast) and message.reasoning_content == REASONING


def test_other_formats(chat):
    def answer(**options):
        return chat(max_tokens=200, **options).choices[0].message.content

    closing = {str(TOKENS.index("}")): 5}
    assert json.loads(answer(response_format={"type": "json_object"}, logit_bias=closing)) == {}
    assert answer(extra_body={"structured_outputs": {"choice": ["yes", "no"]}}) in ("yes", "no")
    assert re.fullmatch(r"\d{3}", answer(extra_body={"structured_outputs": {"regex": r"\d{3}"}}))


def test_a_format_that_a_stop_string_cuts_is_not_called_whole(chat):
    body = {"structured_outputs": {"choice": ["yes, it is"]}}
    for stop, expected in [(",", ("yes", "length")), ("!", ("yes, it is", "stop"))]:
        [choice] = chat(max_tokens=200, stop=stop, extra_body=body).choices
        assert (choice.message.content, choice.finish_reason) == expected


def test_a_stop_string_ends_the_answer_but_not_the_reasoning(chat):
    completion = chat(stop=["outside", "s sun"])
    [choice] = completion.choices
    assert (choice.message.reasoning_content, choice.message.content) == (REASONING, "It i")
    assert (choice.finish_reason, completion.usage.completion_tokens) == ("stop", 7)


@pytest.mark.parametrize("field", ["max_tokens", "max_completion_tokens"])
def test_ignore_eos_runs_to_the_limit(chat, field):
    completion = chat(extra_body={"ignore_eos": True, field: 40})
    assert (completion.choices[0].finish_reason, completion.usage.completion_tokens) == (
        "length",
        40,
    )


def test_seeds_and_n(chat, babbling_server):
    def texts(**options):
        completion = chat(on=babbling_server, temperature=1, max_tokens=16, **options)
        return [choice.message.content for choice in completion.choices]

    three = texts(n=3, seed=7)
    assert len(set(three)) == 3 and three == [*texts(seed=7), *texts(seed=8), *texts(seed=9)]
    assert texts() != texts()
    assert texts(top_p=0) == texts(extra_body={"top_k": 1})
    assert texts(seed=7, frequency_penalty=-2) != three[:1] != texts(seed=7, presence_penalty=-2)


def test_streamed_choices_begin_in_order(babbling_server):
    """Some choices start with part of a character, and so have text later than those after them."""
    stream = babbling_server.openai().chat.completions.create(
        model="any", messages=HELLO, n=16, seed=0, temperature=2, max_tokens=4, stream=True
    )
    deltas = [(choice.index, choice.delta) for chunk in stream for choice in chunk.choices]
    assert list(dict.fromkeys(index for index, _ in deltas)) == list(range(16))
    assert [index for index, delta in deltas if delta.role] == list(range(16))
    assert any(delta.role and delta.content is None for _, delta in deltas)


def test_logprobs_spell_the_answer(chat):
    scores = chat(logprobs=True, top_logprobs=3).choices[0].logprobs.content
    assert b"".join(bytes(score.bytes) for score in scores).decode() == ANSWER
    assert scores[3].token == r"bytes:\x20\xf0\x9f"
    for score in scores:
        best, *others = score.top_logprobs
        assert (best.token, best.logprob, len(others)) == (score.token, score.logprob, 2)
        assert others[0].logprob < best.logprob <= 0


def test_usage_counts_cached_tokens(chat, request):
    messages = [{"role": "user", "content": request.node.name + "x" * 300}]
    first, second = (chat(messages).usage.prompt_tokens_details.cached_tokens for _ in range(2))
    assert first < 64 and second >= 256


def test_errors_are_the_sdks_own(chat):
    with pytest.raises(openai.BadRequestError) as caught:
        chat([{"role": "user", "content": "x" * 140_000}])
    assert caught.value.code == "context_length_exceeded"
    with pytest.raises(openai.BadRequestError) as caught:
        chat(temperature=-1)
    assert (caught.value.param, caught.value.type) == ("temperature", "invalid_request_error")


# Plain prompts


@pytest.fixture(params=["whole", "streamed"])
def complete(request, server):
    """Gives each choice as a dict. The SDK's types have no room for the nulls that OpenAI sends."""

    def run(on=server, **options):
        client = on.openai().with_options(_extra_kwargs={"_strict_response_validation": False})
        stream = request.param == "streamed"
        result = client.completions.create(model="any", stream=stream, **options)
        choices = {}
        for part in (x for chunk in (result if stream else [result]) for x in chunk.choices):
            choice = choices.setdefault(part.index, {"text": ""})
            choice |= dict(text=choice["text"] + part.text, finish_reason=part.finish_reason)
            for name, values in part.logprobs or []:
                choice.setdefault(name, []).extend(values)
        return [choices[index] for index in range(len(choices))]

    return run


def test_a_completion_spells_out_markers(complete):
    assert complete(prompt="\n") == [
        dict(text=f"<think>{REASONING}</think>{ANSWER}", finish_reason="stop")
    ]
    assert complete(prompt="\n", stop="k out")[0]["text"] == "<think>Loo"
    assert complete(prompt="\n", max_tokens=2) == [dict(text="<think>Look", finish_reason="length")]


def test_prompts_as_ids_and_in_lists(complete):
    first, second = TOKENS.index(WORDS[0]), TOKENS.index(WORDS[1])
    assert complete(prompt=[first], max_tokens=1)[0]["text"] == " is"
    choices = complete(prompt=[[first], [second]], n=2, max_tokens=1, echo=True)
    assert [choice["text"] for choice in choices] == ["It is"] * 2 + [" is sunny"] * 2


def test_echo_scores_the_prompt(complete):
    [choice] = complete(prompt="é\n", echo=True, logprobs=1, max_tokens=2)
    assert choice["text"] == "é\n<think>Look"
    assert choice["tokens"] == [r"bytes:\xc3", r"bytes:\xa9", "\n", "<think>", "Look"]
    assert choice["text_offset"] == [0, 1, 1, 2, 9]
    assert choice["token_logprobs"][0] is None is choice["top_logprobs"][0]
    for token, score, top in list(
        zip(*map(choice.get, ["tokens", "token_logprobs", "top_logprobs"]), strict=True)
    )[1:]:
        assert top[token] == score <= max(top.values())
    [alone] = complete(prompt="é\n", echo=True, logprobs=1, max_tokens=0)
    assert (alone["text"], alone["token_logprobs"]) == ("é\n", choice["token_logprobs"][:3])


def test_an_end_token_has_its_score(complete):
    """lm-eval drops the last score unread, which must then not be the prompt's."""
    [choice] = complete(prompt=[TOKENS.index(WORDS[-1])], echo=True, logprobs=1, max_tokens=1)
    assert choice["tokens"] == [" in `Bern`.", TOKENS[END]] and choice["text"] == " in `Bern`."


def test_a_completion_under_a_format(complete):
    [choice] = complete(prompt="\n", extra_body={"structured_outputs": {"regex": "[ab]{4}"}})
    assert re.fullmatch("[ab]{4}", choice["text"]) and choice["finish_reason"] == "stop"
