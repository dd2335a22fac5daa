"""Tokenizers, with their chat templates."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

from . import _arrays, _c, _structs
from ._arrays import Tokens
from ._checkpoint import opener
from ._errors import Error
from ._ffi import Function, encode
from ._handle import Handle, Resource, made_by
from ._hub import Source, resolve
from ._loading import load_interruptibly
from ._messages import Messages, as_json, for_template

Tools = Sequence[Mapping[str, Any]]

_THINKING = {None: _c.THINKING_DEFAULT, True: _c.THINKING_ON, False: _c.THINKING_OFF}


def _ids_from(function: Function, *arguments: Any) -> list[int]:
    ids, count = Handle(_c.free), ctypes.c_size_t()
    function(*arguments, ctypes.byref(ids), count)
    return list(ctypes.cast(ids.value or 0, ctypes.POINTER(ctypes.c_int32))[: count.value])


def _text_from(function: Function, *arguments: Any) -> str:
    text, length = Handle(_c.free), ctypes.c_size_t()
    function(*arguments, ctypes.byref(text), length)
    return ctypes.string_at(text, length.value).decode()


def _chat_options(
    tools: Tools | None,
    thinking: bool | None,
    variables: Mapping[str, Any] | None,
    add_generation_prompt: bool,
    continue_final_message: bool,
    fit_tools: bool,
) -> _structs.pln_chat_options:
    return _structs.pln_chat_options(
        tools=None if tools is None else as_json(tools),
        variables=None if variables is None else as_json(dict(variables)),
        thinking=_THINKING[None if thinking is None else bool(thinking)],
        no_generation_prompt=not add_generation_prompt,
        continue_last_message=bool(continue_final_message),
        fit_tools=bool(fit_tools),
    )


class Part:
    """Something that a checkpoint may lack. Using it then raises the reason."""

    def __init__(self, handle: Handle, get: Function, *arguments: Any) -> None:
        self._handle: Handle | None = handle
        try:
            get(*arguments, ctypes.byref(handle))
        except Error as error:
            self._handle, self._reason = None, (type(error), str(error))

    def use(self) -> Handle:
        if self._handle is None:
            raise self._reason[0](self._reason[1])
        return self._handle


class Tokenizer(Resource):
    """Text to token ids and back, and chat messages to a prompt. Any thread may use it."""

    _template: Part | None

    def __init__(self) -> None:
        raise made_by(Tokenizer, "planish.load_tokenizer or Model.tokenizer")

    @staticmethod
    def _around(handle: Handle, template: Part) -> "Tokenizer":
        self = Tokenizer.__new__(Tokenizer)
        self._handle, self._template = handle, template
        return self

    def close(self) -> None:
        """Frees it. Any later use raises ArgumentError."""
        self._handle = self._template = None

    def _use_template(self) -> Handle:
        template = self._template
        return template.use() if template else self._use()

    @property
    def vocab_size(self) -> int:
        """One more than the highest id. A model's logits may be padded beyond it."""
        return int(_c.tokenizer_size(self._use()))

    def token_to_id(self, token: str, /) -> int | None:
        """The id of a token as the vocabulary spells it, such as "<|im_end|>"."""
        found = int(_c.tokenizer_find(self._use(), encode(token)))
        return None if found < 0 else found

    def encode(
        self, text: str, /, *, add_special_tokens: bool = True, split_special_tokens: bool = False
    ) -> list[int]:
        """The ids of a text.

        Args:
            add_special_tokens: Adds what the tokenizer puts around a text, such as BOS.
            split_special_tokens: Text that spells a special token stays text: for untrusted input.
        """
        if not isinstance(text, str):
            raise TypeError(f"expected a str, not {type(text).__name__}")
        options = _structs.pln_encode_options(
            bare=not add_special_tokens, control_as_text=split_special_tokens
        )
        data = text.encode()
        return _ids_from(_c.tokenizer_encode, self._use(), data, len(data), options)

    def decode(self, tokens: Tokens, /, *, skip_special_tokens: bool = False) -> str:
        """The text of some ids, with U+FFFD for broken characters."""
        ids = _arrays.token_array(tokens)
        options = _structs.pln_decode_options(skip_control=skip_special_tokens)
        return _text_from(_c.tokenizer_decode, self._use(), ids, len(ids), options)

    def render_chat(
        self,
        messages: Messages,
        /,
        *,
        tools: Tools | None = None,
        thinking: bool | None = None,
        variables: Mapping[str, Any] | None = None,
        add_generation_prompt: bool = True,
        continue_final_message: bool = False,
        fit_tools: bool = False,
    ) -> str:
        """The prompt that the checkpoint's template makes of some messages.

        Without `add_generation_prompt` the text ends with the last message, and does not open the
        reply. With `fit_tools`, as in a model's `chat`, tools and calls that the template would
        leave out are written into the messages. The other options are as in ChatOptions.
        """
        options = _chat_options(
            tools, thinking, variables, add_generation_prompt, continue_final_message, fit_tools
        )
        return _text_from(
            _c.chat_render_json, self._use_template(), for_template(messages), options
        )

    def encode_chat(
        self,
        messages: Messages,
        /,
        *,
        tools: Tools | None = None,
        thinking: bool | None = None,
        variables: Mapping[str, Any] | None = None,
        add_generation_prompt: bool = True,
        continue_final_message: bool = False,
        fit_tools: bool = False,
        split_special_tokens: bool = True,
    ) -> list[int]:
        """The ids of `render_chat`'s prompt, with no second BOS.

        With `split_special_tokens`, a message that spells a special token cannot forge a turn.
        """
        options = _chat_options(
            tools, thinking, variables, add_generation_prompt, continue_final_message, fit_tools
        )
        options.allow_control_tokens = not split_special_tokens
        return _ids_from(_c.chat_encode_json, self._use_template(), for_template(messages), options)


def load_tokenizer(source: Source, /, *, chat_template: str | None = None) -> Tokenizer:
    """Loads the tokenizer of a folder, a GGUF file or a hub model, without reading any weights.

    `chat_template` is Jinja source to use in place of the checkpoint's.
    """
    checkpoint, handle = Handle(_c.checkpoint_free), Handle(_c.tokenizer_free)
    load_interruptibly(opener(resolve(source, "--no-weights"), checkpoint, weights=False), None)
    _c.tokenizer_load(checkpoint, ctypes.byref(handle))
    template = Handle(_c.chat_template_free)
    if chat_template is None:
        return Tokenizer._around(handle, Part(template, _c.chat_template_load, checkpoint, handle))
    own = Part(template, _c.chat_template_new, encode(chat_template), handle)
    own.use()
    return Tokenizer._around(handle, own)
