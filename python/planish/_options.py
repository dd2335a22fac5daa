"""The options of generation."""

import ctypes
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from . import _structs
from ._drafter import Drafter
from ._ffi import encode, positive


class GenerateOptions(TypedDict, total=False):
    """The keywords of `Model.generate` and its like. None asks for the default.

    Attributes:
        max_tokens: By default the checkpoint's limit, or until the context is full.
        temperature: Zero is greedy. This and the next four default to the checkpoint's settings.
        top_k: Keeps this many of the likeliest tokens; zero keeps all.
        top_p: Keeps the likeliest tokens that add up to this: one at zero, and all at 1.
        min_p: Drops tokens less than this times as likely as the best.
        repeat_penalty: On every token so far, the prompt included; 1 is off.
        presence_penalty: Taken from the logit of each token that the reply has.
        frequency_penalty: Taken from it for each time that the reply has it.
        logit_bias: Added to these tokens' logits. Minus infinity forbids one.
        seed: Makes sampling repeatable; by default random.
        stop: Ends the text before this string, or any of these; by default the checkpoint's.
        ignore_eos: Goes past the checkpoint's end tokens, stop strings and limit on length.
        draft_tokens: How many guesses a pass checks, from 0 to 15; by default as many as prove to
            save time. It never changes the reply.
        drafter: Gets the ids of the prompt and the reply so far, and a count, on another thread. It
            gives at most that many guesses at the ids that follow, in place of the usual drafter.
        adapter: The name of one of the `adapters` that the model was loaded with.
        logprobs: Gives each token's log-probability, before penalties, masks and temperature.
        top_logprobs: Also gives this many of the likeliest tokens at each place, up to 20.
        schema: The answer is JSON that follows this JSON Schema, or this Pydantic class.
        regex: The answer matches this, from its first character to its last.
        choices: The answer is one of these.
        mask: Gets the reply's ids so far, on another thread, and says what may follow: ids, a
            boolean array of `vocab_size`, or None for anything. It may be asked about guesses that
            are then dropped, so it must go by its argument alone.
    """

    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repeat_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    logit_bias: Mapping[int, float] | None
    seed: int | None
    stop: str | Sequence[str] | None
    ignore_eos: bool | None
    draft_tokens: int | None
    drafter: Drafter | None
    adapter: str | None
    logprobs: bool | None
    top_logprobs: int | None
    schema: Mapping[str, Any] | str | type | None
    regex: str | None
    choices: Sequence[str] | None
    mask: Callable[[Sequence[int]], Any] | None


class ChatOptions(GenerateOptions, total=False):
    """The keywords of `Model.chat` and its like: those of GenerateOptions, and these.

    Attributes:
        tools: JSON schemas of the tools that the model may call.
        tool_choice: "auto", "none", "required", or {"name": ...} to require that tool. A required
            call's arguments follow the tool's schema, as do those of a tool marked "strict".
        parallel_tool_calls: False allows one call at most.
        thinking: Asks a reasoning model to think, or not to; by default as its template does.
        max_reasoning_tokens: Ends the reasoning after this many, so that the answer begins.
        variables: Further variables for the template, such as `documents`.
        continue_final_message: The model goes on with the last message, rather than answering it.
    """

    tools: Sequence[Mapping[str, Any]] | None
    tool_choice: Literal["auto", "none", "required"] | Mapping[str, Any] | None
    parallel_tool_calls: bool | None
    thinking: bool | None
    max_reasoning_tokens: int | None
    variables: Mapping[str, Any] | None
    continue_final_message: bool | None


def check_names(options: Mapping[str, Any], kind: type[GenerateOptions]) -> None:
    for name in options:
        if name not in kind.__annotations__:
            raise TypeError(f"unknown option {name!r}, expected {', '.join(kind.__annotations__)}")


def _sampling(options: Mapping[str, Any], usual: _structs.pln_sampling) -> _structs.pln_sampling:
    sampling = _structs.pln_sampling.from_buffer_copy(usual)
    # To narrow the choice is to ask for one, even from a model whose default is greedy.
    narrows = options.get("top_k") or options.get("min_p") or 0 < (options.get("top_p") or 0) < 1
    if sampling.temperature == 0 and narrows:
        sampling.temperature = 1
    if options.get("temperature") is not None:
        sampling.refusal = None
    penalties = ("repeat_penalty", "presence_penalty", "frequency_penalty")
    for name in ("temperature", "top_k", "top_p", "min_p", *penalties):
        if options.get(name) is not None:
            setattr(sampling, name, options[name])
    if options.get("top_p") == 0:  # the likeliest token is always kept
        sampling.top_k = 1
    return sampling


def adapter_name(name: str | None) -> bytes | None:
    return None if name is None else encode(name)


def stops(options: Mapping[str, Any]) -> Any:
    """The stop strings, as a C array."""
    stop = options.get("stop")
    texts = [encode(text) for text in ([stop] if isinstance(stop, str) else stop or [])]
    return (ctypes.c_char_p * len(texts))(*texts)


def for_c(options: Mapping[str, Any], usual: _structs.pln_sampling) -> Any:
    """A pln_generate_options with no callback. It keeps alive what it points to."""
    stop, seed, top = stops(options), options.get("seed"), options.get("top_logprobs") or 0
    drafts = options.get("draft_tokens")
    biases = [_structs.pln_logit_bias(*pair) for pair in (options.get("logit_bias") or {}).items()]
    return _structs.pln_generate_options(
        max_tokens=positive("max_tokens", options.get("max_tokens")),
        sampling=ctypes.pointer(_sampling(options, usual)),
        seed=secrets.randbits(64) if seed is None else seed,
        stop=stop,
        stop_count=len(stop),
        ignore_end=bool(options.get("ignore_eos")),
        keep_control=True,
        biases=(_structs.pln_logit_bias * len(biases))(*biases),
        bias_count=len(biases),
        draft_tokens=-1 if drafts == 0 else positive("draft_tokens", drafts),
        top_logprobs=top,
        logprobs=bool(options.get("logprobs") or top),
    )
