"""What a reply may say: grammars, the rules of a chat's reply, and the caller's own masks."""

import copy
import ctypes
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _arrays, _c, _options, _structs
from ._errors import ArgumentError
from ._ffi import choose, encode, positive
from ._handle import Handle
from ._messages import as_json

_TOOL_CHOICES = {
    "auto": _c.TOOL_CHOICE_AUTO,
    "none": _c.TOOL_CHOICE_NONE,
    "required": _c.TOOL_CHOICE_REQUIRED,
}


@functools.lru_cache(32)
def _compiled(kind: str, source: bytes | tuple[bytes, ...]) -> Handle:
    """Programs ask for the same few grammars again and again."""
    grammar = Handle(_c.grammar_free)
    given = source if isinstance(source, bytes) else (ctypes.c_char_p * len(source))(*source)
    getattr(_c, f"grammar_from_{kind}")(given, len(source), grammar)
    return grammar


def schema_class(options: Mapping[str, Any]) -> Any:
    """The Pydantic class that was given as the schema, or None."""
    schema = options.get("schema")
    return schema if isinstance(schema, type) and hasattr(schema, "model_json_schema") else None


def _without_extra_keys(schema: dict[str, Any]) -> dict[str, Any]:
    """Unless a class asks for other keys it ignores them, so no token should go on one."""
    schema = copy.deepcopy(schema)
    for part in (schema, *schema.get("$defs", {}).values()):
        if "properties" in part:
            part.setdefault("additionalProperties", False)
    return schema


def grammar_of(options: Mapping[str, Any]) -> Handle | None:
    """The pln_grammar that the options ask for."""
    kinds = [kind for kind in ("schema", "regex", "choices") if options.get(kind) is not None]
    if not kinds:
        return None
    if len(kinds) > 1:
        raise ArgumentError(f"give one of {' and '.join(kinds)}")
    kind, given = kinds[0], options[kinds[0]]
    if kind == "choices":
        if isinstance(given, str):
            raise TypeError("choices must be a list of texts")
        return _compiled(kind, tuple(map(encode, given)))
    if kind == "schema" and not isinstance(given, str):
        if schema_class(options):
            given = _without_extra_keys(given.model_json_schema())
        elif not isinstance(given, Mapping):
            raise TypeError("schema must be a dict, its JSON text, or a Pydantic class")
        return _compiled(kind, as_json(dict(given)))
    return _compiled(kind, encode(given))


def text_constraint(grammar: Handle, tokenizer: Handle, info: _structs.pln_model_info) -> Handle:
    """A pln_constraint on all of a text."""
    constraint = Handle(_c.constraint_free)
    ends = _structs.pln_constraint_options(info.end_tokens, info.end_token_count)
    _c.constraint_new(grammar, tokenizer, ends, constraint)
    return constraint


def _tool_choice(choice: Any) -> dict[str, Any]:
    if isinstance(choice, Mapping):
        name = choice.get("function", choice).get("name")
        return {"tool_choice": _c.TOOL_CHOICE_REQUIRED, "tool_name": encode(name)}
    return {"tool_choice": choose("tool_choice", choice or "auto", _TOOL_CHOICES)}


def chat_rules(
    template: Handle,
    prompt: NDArray[np.int32],
    info: _structs.pln_model_info,
    options: Mapping[str, Any],
) -> tuple[Handle, Handle]:
    """A chat reply's pln_constraint, which is null if it needs none, and its pln_reply_parser."""
    tools, stops, grammar = options.get("tools"), _options.stops(options), grammar_of(options)
    if grammar and options.get("continue_final_message"):
        raise ArgumentError("a continued message cannot follow a schema, a regex or choices")
    rules = _structs.pln_reply_options(
        prompt=prompt,
        prompt_count=len(prompt),
        end_tokens=info.end_tokens,
        end_token_count=info.end_token_count,
        tools=None if tools is None else as_json(tools),
        single_call=options.get("parallel_tool_calls") is False,
        answer=grammar.value if grammar else None,
        stop=stops,
        stop_count=len(stops),
        max_reasoning_tokens=positive("max_reasoning_tokens", options.get("max_reasoning_tokens")),
        **_tool_choice(options.get("tool_choice")),
    )
    if not stops and not options.get("ignore_eos"):
        rules.stop, rules.stop_count = info.stop, info.stop_count
    constraint, parser = Handle(_c.constraint_free), Handle(_c.reply_parser_free)
    _c.reply_constraint_new(template, rules, constraint)
    _c.reply_parser_new(template, rules, parser)
    return constraint, parser


def _as_flags(allowed: Any, vocabulary: int) -> NDArray[np.bool_]:
    given = _arrays.on_host(allowed if hasattr(allowed, "shape") else list(allowed))[0]
    if given.dtype == np.bool_:
        if given.shape != (vocabulary,):
            raise ArgumentError(f"the mask has the shape {given.shape}, expected ({vocabulary},)")
        return given
    ids, flags = _arrays.token_array(given), np.zeros(vocabulary, np.bool_)
    if len(outside := ids[(ids < 0) | (ids >= vocabulary)]):
        raise ArgumentError(f"the mask allows {outside[0]}, which is not in the vocabulary")
    flags[ids] = True
    return flags


def mask_callback(
    mask: Callable[[Sequence[int]], Any] | None, vocabulary: int, failures: list[BaseException]
) -> Any:
    """A pln_mask_callback whose `user` is a constraint. With a `mask`, that may be NULL.

    An exception cannot cross C, so it goes to `failures`.
    """
    if mask is None:
        return ctypes.cast(_c.constraint_fill_mask.raw, _structs.pln_mask_callback)

    def fill(constraint: int | None, reply: Any, count: int, words: Any, word_count: int) -> int:
        try:
            if constraint:
                _c.constraint_fill_mask(constraint, reply, count, words, word_count)
            if (allowed := mask(reply[:count] if count else [])) is not None:
                bits = np.packbits(_as_flags(allowed, vocabulary), bitorder="little")
                np.ctypeslib.as_array(words, (word_count,)).view(np.uint8)[: len(bits)] &= bits
        except BaseException as failure:
            failures.append(failure)
            return int(_c.fail.raw(_c.ERROR_ARGUMENT, b"the mask raised an exception").value)
        return _c.OK

    return _structs.pln_mask_callback(fill)
