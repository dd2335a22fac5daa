"""Constrained and parsed replies from Python. The model knows nothing, so the rules do it all."""

import json
import pickle
import re
from typing import Literal

import jsonschema
import numpy as np
import pydantic
import pytest
from conversations import TOOLS
from package import planish
from stand_ins import write_tool_model


class Loaf(pydantic.BaseModel):
    kind: Literal["rye", "spelt"]
    grams: int = pydantic.Field(ge=100, le=900)
    seeds: list[bool] = pydantic.Field(max_length=2)


class Order(pydantic.BaseModel):
    loaf: Loaf


LOAF = Loaf.model_json_schema() | {"additionalProperties": False}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    with planish.load(write_tool_model(tmp_path_factory.mktemp("tools")), device="cpu") as model:
        yield model


@pytest.fixture(params=["alone", "streamed", "batch", "engine"])
def chat(request, model):
    """Each way to get a reply."""

    def from_pieces(pieces, reply):
        assert "".join(pieces) == reply
        assert "".join(piece.content for piece in pieces) == reply.content
        assert "".join(piece.reasoning for piece in pieces) == reply.reasoning
        assert [call for piece in pieces for call in piece.tool_calls] == reply.tool_calls
        return reply

    def chat(messages="Hi", **options):
        if request.param == "alone":
            return model.chat(messages, **options)
        if request.param == "batch":
            return model.chat_batch([messages], **options)[0]
        if request.param == "streamed":
            return from_pieces(list(stream := model.stream_chat(messages, **options)), stream.reply)
        generation = model.engine().submit_chat(messages, **options)
        return from_pieces(list(generation), generation.result())

    return chat


def reciting(model, text, then=None):
    """A mask that makes the model say `text`, and then end or say what `then` allows."""
    script = model.tokenizer.encode(text)
    return lambda ids: script[len(ids) : len(ids) + 1] or (then or model.eos_token_ids)


def test_answers_follow_a_class_a_schema_a_regex_or_choices(chat, model):
    for seed in range(3):
        options = dict(temperature=1.0, seed=seed, thinking=False)
        reply = chat(schema=Loaf, **options)
        assert isinstance(reply.parse(), Loaf) and reply.finish_reason == "end_token"
        assert pickle.loads(pickle.dumps(reply)).parse() == reply.parse()
        for given in (LOAF, json.dumps(LOAF)):
            jsonschema.validate(value := chat(schema=given, **options).parse(), LOAF)
            assert value == reply.parse().model_dump()
        order = chat(schema=Order, **options)
        assert order.parse().model_dump() == json.loads(order)
        assert re.fullmatch(r"[a-c]{3}-é\d", chat(regex=r"[a-c]{3}-é\d", **options))
        assert chat(choices=["yes", "no"], **options) in ("yes", "no")
        assert model.generate("Hi", choices=["yes", "no"], temperature=1.0, seed=seed) in "yes no"
    with pytest.raises(planish.FormatError, match="ended by max_tokens"):
        chat(schema=Loaf, max_tokens=4, thinking=False).parse()


def test_a_mask_gives_ids_or_flags_and_narrows_a_grammar(chat, model):
    assert chat(mask=reciting(model, "Rye.")) == "Rye."
    flags = np.ones(model.vocab_size, bool)
    flags[model.tokenizer.encode("ab")] = False
    assert chat(regex="[abc]{9}", mask=lambda ids: flags, thinking=False) == "c" * 9
    free = dict(max_tokens=5, temperature=0)
    assert chat(mask=lambda ids: None, **free) == chat(**free)
    for mask, kind, message in [
        (lambda ids: 1 / 0, ZeroDivisionError, "zero"),
        (lambda ids: flags[1:], planish.ArgumentError, "has the shape"),
        (lambda ids: [-1], planish.ArgumentError, "allows -1"),
        (lambda ids: [], planish.Error, "."),
    ]:
        with pytest.raises(kind, match=message):
            chat(mask=mask)


CALLS = [("oven", {"heat": 220, "Mode": "bake"}), ("clock", {})]
SCRIPT = "<think>\nBread.\n</think>\n\nAt once.\n" + "\n".join(
    f"<tool_call>\n{json.dumps(dict(name=name, arguments=arguments))}\n</tool_call>"
    for name, arguments in CALLS
)


def test_reasoning_text_and_calls_come_apart(chat, model):
    reply = chat(tools=TOOLS, mask=reciting(model, SCRIPT))
    assert (reply, reply.reasoning, reply.content) == (SCRIPT, "Bread.", "At once.")
    assert [(call.name, call.arguments) for call in reply.tool_calls] == CALLS
    assert len({call.id for call in reply.tool_calls}) == 2
    assert vars(pickle.loads(pickle.dumps(reply))) == vars(reply)
    rendered = model.tokenizer.render_chat([reply.message], add_generation_prompt=False)
    assert SCRIPT in rendered

    cut = chat(tools=TOOLS, mask=reciting(model, SCRIPT[: SCRIPT.index("220")]))
    assert cut.tool_calls == [] and cut.content.endswith('{"heat": ')
    stopped = chat(mask=reciting(model, SCRIPT), stop=" once")
    assert (stopped.reasoning, stopped.content) == ("Bread.", "At")


def test_the_checkpoints_stop_strings_end_the_answer_too(tmp_path):
    (write_tool_model(tmp_path) / "generation_config.json").write_text('{"stop_strings": "s g"}')
    reply = planish.load(tmp_path, device="cpu").chat("Hi")
    assert reply == reply.content == "Yeast make" and reply.finish_reason == "stop_string"


def test_a_model_reasons_freely_before_a_constrained_answer(chat):
    reply = chat(choices=["yes"], thinking=True, max_reasoning_tokens=5, temperature=1.0, seed=1)
    assert reply.reasoning and reply.content == "yes"


def test_a_required_call_follows_its_tools_schema(chat):
    tools = [{"name": name, "parameters": LOAF} for name in ("bake", "sell")]
    options = dict(tools=tools, thinking=False, temperature=1.0, seed=2)
    [call] = chat(tool_choice="required", parallel_tool_calls=False, **options).tool_calls
    Loaf.model_validate(call.arguments)
    for name in ("bake", "sell"):
        choice = {"type": "function", "function": {"name": name}}
        assert [call.name for call in chat(tool_choice=choice, **options).tool_calls] == [name]


def test_a_conversation_records_calls_and_takes_their_results(model):
    conversation = model.conversation(tools=TOOLS)
    reply = conversation.send("Bake.", mask=reciting(model, SCRIPT))
    assert conversation.messages[-1] == reply.message
    results = [{"role": "tool", "tool_call_id": x.id, "content": "ok"} for x in reply.tool_calls]
    conversation.send(results, mask=reciting(model, "Done."))
    assert conversation.messages[2:] == [*results, {"role": "assistant", "content": "Done."}]


def test_wrong_rules_are_refused_by_their_cause(model):
    begun = [{"role": "assistant", "content": "{"}]
    for options, kind, message in [
        (dict(schema={}, regex="a"), planish.ArgumentError, "one of schema and regex"),
        (dict(schema=int), TypeError, "Pydantic class"),
        (dict(schema={"contains": {}}), planish.UnsupportedError, "contains"),
        (dict(choices="yes"), TypeError, "list of texts"),
        (dict(choices=[]), planish.ArgumentError, "."),
        (dict(regex="("), planish.Error, "."),
        (dict(tools=TOOLS, tool_choice="oven"), planish.ArgumentError, "expected 'auto'"),
        (dict(tools=TOOLS, tool_choice={"name": "absent"}), planish.ArgumentError, "absent"),
        (dict(schema={}, continue_final_message=True), planish.ArgumentError, "continued"),
    ]:
        with pytest.raises(kind, match=message):
            model.chat(begun, **options)
