"""The options of generation."""

import ctypes
import secrets
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from . import _structs
from ._ffi import encode, positive


class GenerateOptions(TypedDict, total=False):
    """The keywords of `Model.generate` and its like. None asks for the default.

    Attributes:
        max_tokens: By default the checkpoint's limit, or until the context is full.
        temperature: Zero is greedy. This and the next four default to the checkpoint's settings.
        top_k: Keeps this many of the likeliest tokens; zero keeps all.
        top_p: Keeps the likeliest tokens that add up to this.
        min_p: Drops tokens less than this times as likely as the best.
        repeat_penalty: On every token so far, the prompt included; 1 is off.
        seed: Makes sampling repeatable; by default random.
        stop: Ends the text before this string, or any of these; by default the checkpoint's.
        ignore_eos: Goes past the checkpoint's end tokens, stop strings and limit on length.
    """

    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repeat_penalty: float | None
    seed: int | None
    stop: str | Sequence[str] | None
    ignore_eos: bool | None


class ChatOptions(GenerateOptions, total=False):
    """The keywords of `Model.chat` and its like: those of GenerateOptions, and these.

    Attributes:
        tools: JSON schemas of the tools that the model may call.
        thinking: Asks a reasoning model to think, or not to; by default as its template does.
        variables: Further variables for the template, such as `documents`.
        continue_final_message: The model goes on with the last message, rather than answering it.
    """

    tools: Sequence[Mapping[str, Any]] | None
    thinking: bool | None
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
    for name in ("temperature", "top_k", "top_p", "min_p", "repeat_penalty"):
        if options.get(name) is not None:
            setattr(sampling, name, options[name])
    return sampling


def for_c(options: Mapping[str, Any], usual: _structs.pln_sampling) -> Any:
    """A pln_generate_options with no callback. It keeps alive what it points to."""
    stop, seed = options.get("stop"), options.get("seed")
    stops = [encode(text) for text in ([stop] if isinstance(stop, str) else stop or [])]
    return _structs.pln_generate_options(
        max_tokens=positive("max_tokens", options.get("max_tokens")),
        sampling=ctypes.pointer(_sampling(options, usual)),
        seed=secrets.randbits(64) if seed is None else seed,
        stop=(ctypes.c_char_p * len(stops))(*stops),
        stop_count=len(stops),
        ignore_end=bool(options.get("ignore_eos")),
        keep_control=True,
    )
