"""Chats that remember their turns."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from . import _messages
from ._generator import Generator
from ._handle import made_by
from ._image import Images
from ._messages import Message, Messages
from ._options import ChatOptions, check_names
from ._reply import Reply
from ._request import Request
from ._stream import Stream

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._model import Model


class Conversation(Generator):
    """A chat with its own cache, so that each turn runs only what is new.

    Its turns come one at a time: a new one first closes the last one's stream, if that is open.
    """

    messages: list[dict[str, Any]]
    """The turns so far. It may be edited or replaced between turns."""

    _reuses_replies = True
    _model: Model
    _defaults: ChatOptions
    _turn: threading.RLock
    _latest: weakref.ref[Stream] | None

    def __init__(self) -> None:
        raise made_by(Conversation, "Model.conversation")

    @staticmethod
    def _start(model: Model, messages: list[dict[str, Any]], defaults: ChatOptions) -> Conversation:
        check_names(defaults, ChatOptions)
        self = Conversation.__new__(Conversation)
        self._model, self._defaults, self.messages = model, defaults, messages
        self._turn, self._latest = threading.RLock(), None
        self._open(model._use(), model._use_pool().new_context)
        model._adopt(self)
        return self

    def _begin(
        self, message: Message | Messages, images: Images, options: ChatOptions
    ) -> tuple[list[dict[str, Any]], Request]:
        self._use()
        if (self._defaults | options).get("continue_final_message"):
            raise TypeError("a conversation adds whole turns: Model.chat can continue a message")
        new = _messages.with_images([message] if isinstance(message, Mapping) else message, images)
        if self._latest and (stream := self._latest()):
            stream.close()
        return new, self._model._chat_request([*self.messages, *new], (), self._defaults | options)

    def _record(self, new: list[dict[str, Any]], reply: Reply) -> None:
        if reply.reasoning or reply.tool_calls:
            self.messages += [*new, reply.message]
        elif reply or reply.finish_reason != "cancelled":
            self.messages += [*new, {"role": "assistant", "content": str(reply)}]

    def send(
        self,
        message: Message | Messages,
        /,
        *,
        images: Images = None,
        **options: Unpack[ChatOptions],
    ) -> Reply:
        """Adds the user's text, or a message, or several, and the reply to them.

        If it fails or is interrupted, `messages` stays as it was.
        """
        with self._turn:
            new, request = self._begin(message, images, options)
            reply = self._reply(request)
            self._record(new, reply)
            return reply

    def stream(
        self,
        message: Message | Messages,
        /,
        *,
        images: Images = None,
        **options: Unpack[ChatOptions],
    ) -> Stream:
        """The same, a piece at a time.

        The turn joins `messages` when the stream ends. If that is early, the reply is the text that
        had been read; with none, the turn is dropped.
        """
        with self._turn:
            new, request = self._begin(message, images, options)
            stream = self._stream(request, lambda reply: self._record(new, reply))
            self._latest = weakref.ref(stream)
            return stream

    def close(self) -> None:
        """Stops its stream and frees its cache. `messages` remains."""
        self._close_dependants()
