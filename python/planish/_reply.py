"""Replies and their pieces, and how they are put together from what the library gives."""

import ctypes
import functools
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from . import _c, _structs
from ._errors import FormatError, LimitError, OutOfMemoryError
from ._ffi import Function, bytes_at
from ._request import Request

FinishReason = Literal["end_token", "stop_string", "max_tokens", "context_full", "cancelled"]

# A pln_piece: its token, text and log-probability, and the likeliest tokens with theirs.
RawPiece = tuple[int, str, float, list[tuple[int, float]]]

_REASONS: dict[int, FinishReason] = {
    _c.FINISH_END_TOKEN: "end_token",
    _c.FINISH_STOP_STRING: "stop_string",
    _c.FINISH_MAX_TOKENS: "max_tokens",
    _c.FINISH_CONTEXT_FULL: "context_full",
}


@dataclass(frozen=True, kw_only=True)
class ToolCall:
    """A model's request to call a tool."""

    id: str
    """For the `tool_call_id` of the message with the result. Made up if the model wrote none."""
    name: str
    arguments: dict[str, Any]


class Piece(str):
    """The text that one token completes: whole characters, and perhaps none."""

    token: int | None
    """None for a last piece that only releases text held back."""
    logprob: float | None = None
    """The token's log-probability, if the options asked for that."""
    top_logprobs: Sequence[tuple[int, float]] = ()
    """The likeliest tokens here and their log-probabilities, in falling order, if asked for."""
    content: str = ""
    """What it adds to the answer, which leaves out reasoning, tool calls and their markers."""
    reasoning: str = ""
    """What it adds to the reasoning."""
    tool_calls: Sequence[ToolCall] = ()
    """The calls that it completes."""


class Reply(str):
    """Generated text, as a str that also says how it came about."""

    tokens: list[int]
    """The generated ids, with an end token or those of a stop string."""
    finish_reason: FinishReason
    prompt_tokens: int
    """The prompt's length, with its images."""
    reused_tokens: int
    """How many of those were still in the cache from an earlier call."""
    drafted_tokens: int
    """How many guesses at its tokens were checked."""
    accepted_tokens: int
    """How many of those held."""
    logprobs: list[float]
    """One for each token but an end token, if the options asked for them; else empty."""
    top_logprobs: list[Sequence[tuple[int, float]]]
    """Likewise, the likeliest tokens at each place."""
    content: str
    """The answer, without reasoning, tool calls or their markers."""
    reasoning: str
    tool_calls: list[ToolCall]
    _schema_class: Any = None

    @property
    def message(self) -> dict[str, Any]:
        """The assistant's message, to add to a chat's."""
        message: dict[str, Any] = {"role": "assistant", "content": self.content}
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        if self.tool_calls:
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.arguments},
                }
                for call in self.tool_calls
            ]
        return message

    def parse(self) -> Any:
        """The answer as JSON, or as an instance of the class that was given as `schema`.

        It raises FormatError if the answer is no JSON, as when `max_tokens` cut it short.
        """
        try:
            value = json.loads(self.content)
        except ValueError as error:
            cause = f"the answer, which ended by {self.finish_reason}, is not JSON: {error}"
            raise FormatError(cause) from None
        return self._schema_class.model_validate_json(self.content) if self._schema_class else value


def raw_piece(piece: _structs.pln_piece) -> RawPiece:
    top = [(x.token, x.logprob) for x in piece.top[: piece.top_count]] if piece.top_count else []
    return piece.token, bytes_at(piece, "text", piece.length).decode(), piece.logprob, top


class Record:
    """What is known of one request's reply. It turns raw pieces into Pieces, in their order."""

    def __init__(self, request: Request) -> None:
        self.prompt_tokens = self.reused_tokens = 0
        self._finish_reason: FinishReason = "cancelled"
        self._end_tokens: list[int] = []
        self._draft_counts = (0, 0)
        self._prompt, self._parser = request.tokens, request.parser
        self._has_logprobs, self._schema_class = request.options.logprobs, request.schema_class

    @functools.cached_property
    def _prompt_hash(self) -> bytes:
        return hashlib.sha256(self._prompt.tobytes()).digest()

    def _call(self, part: _structs.pln_reply_part, arguments: str) -> ToolCall:
        # Mistral's templates take nine letters or digits, and no other id.
        made_up = hashlib.sha256(self._prompt_hash + b"%d" % part.index).hexdigest()[:9]
        given = part.id.decode() if part.id else made_up
        return ToolCall(id=given, name=part.name.decode(), arguments=json.loads(arguments))

    def _add_parts(self, piece: Piece, function: Function, *arguments: int) -> None:
        first, count = ctypes.c_void_p(), ctypes.c_size_t()
        function(self._parser, *arguments, first, count)
        for index in range(count.value):
            part = ctypes.cast(first, ctypes.POINTER(_structs.pln_reply_part))[index]
            text = bytes_at(part, "text", part.length).decode()
            if part.kind == _c.PART_TEXT:
                piece.content += text
            elif part.kind == _c.PART_REASONING:
                piece.reasoning += text
            elif part.kind == _c.PART_CALL:
                piece.tool_calls = (*piece.tool_calls, self._call(part, text))

    def piece(self, raw: RawPiece) -> Piece:
        token, text, logprob, top = raw
        piece = Piece(text)
        piece.token = None if token < 0 else token
        if self._has_logprobs and token >= 0:
            piece.logprob, piece.top_logprobs = logprob, top
        if not self._parser:
            piece.content = text
        elif token >= 0:
            self._add_parts(piece, _c.reply_parser_push, token)
        return piece

    def last_pieces(self) -> list[Piece]:
        """One with what the parser still held back, if it held any."""
        piece = Piece()
        piece.token = None
        if self._parser:
            self._add_parts(piece, _c.reply_parser_finish)
        return [piece] if piece.content or piece.reasoning or piece.tool_calls else []

    def finish(self, result: Any, token_count: int, last_token: int) -> None:
        """Takes a pln_generation or a pln_outcome."""
        finish, self._draft_counts = result.finish, (result.drafted_tokens, result.accepted_tokens)
        if finish == _c.FINISH_CONTEXT_FULL and token_count == 0:
            raise LimitError(
                f"{self.prompt_tokens} tokens fill the context, leaving none for a reply"
            )
        if finish == _c.FINISH_CALLBACK:
            raise OutOfMemoryError("out of host memory for a piece of the reply")
        self._finish_reason = _REASONS[finish]
        self._end_tokens = [last_token] if finish == _c.FINISH_END_TOKEN else []

    def reply(self, pieces: list[Piece], *, is_whole: bool = True) -> Reply:
        reply = Reply("".join(pieces))
        reply.tokens = [piece.token for piece in pieces if piece.token is not None]
        reply.tokens += self._end_tokens if is_whole else []
        reply.finish_reason = self._finish_reason if is_whole else "cancelled"
        reply.prompt_tokens, reply.reused_tokens = self.prompt_tokens, self.reused_tokens
        reply.drafted_tokens, reply.accepted_tokens = self._draft_counts
        reply.logprobs = [piece.logprob for piece in pieces if piece.logprob is not None]
        reply.top_logprobs = [piece.top_logprobs for piece in pieces if piece.top_logprobs]
        reply.content = "".join(piece.content for piece in pieces)
        reply.reasoning = "".join(piece.reasoning for piece in pieces)
        reply.tool_calls = [call for piece in pieces for call in piece.tool_calls]
        reply._schema_class = self._schema_class
        return reply
