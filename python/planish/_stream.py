"""Replies, whole and in pieces."""

import queue
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NoReturn

from ._errors import ArgumentError, CancelledError
from ._handle import made_by
from ._job import Job

FinishReason = Literal["end_token", "stop_string", "max_tokens", "context_full", "cancelled"]

# How many tokens generation may run ahead of a reader, so that the two overlap.
_LEAD = 8


class Piece(str):
    """The text that one token completes: whole characters, and perhaps none."""

    token: int | None
    """None for a last piece that only releases text held back."""


class Reply(str):
    """Generated text, as a str that also says how it came about."""

    tokens: list[int]
    """The generated ids, with an end token or those of a stop string."""
    finish_reason: FinishReason
    prompt_tokens: int
    """The prompt's length, with its images."""
    reused_tokens: int
    """How many of those were still in the cache from an earlier call."""


@dataclass
class Record:
    """What is known of a reply, apart from its pieces. The generating thread fills it in."""

    prompt_tokens: int = 0
    reused_tokens: int = 0
    finish_reason: FinishReason = "cancelled"
    end_tokens: list[int] = field(default_factory=list)

    def reply(self, pieces: list[Piece]) -> Reply:
        reply = Reply("".join(pieces))
        reply.tokens = [
            piece.token for piece in pieces if piece.token is not None
        ] + self.end_tokens
        reply.finish_reason = self.finish_reason
        reply.prompt_tokens, reply.reused_tokens = self.prompt_tokens, self.reused_tokens
        return reply


Generate = Callable[[Job[None], Record, Callable[[Piece], object]], None]


class Stream(Iterator[Piece]):
    """A reply, a piece at a time.

    Generation starts at the first `next`, and stays only a few tokens ahead of the reader. It stops
    when the stream is closed, which any thread may do, or is collected.
    """

    _job: Job[None] | None = None
    _lock: threading.RLock
    _record: Record
    _pieces: list[Piece]
    _permits: queue.SimpleQueue[None]
    _on_end: Callable[[Reply], None] | None
    _reply: Reply | None
    _refusal: str | None

    def __init__(self) -> None:
        raise made_by(Stream, "Model.stream_generate, Model.stream_chat or Conversation.stream")

    @staticmethod
    def _around(generate: Generate, on_end: Callable[[Reply], None] | None) -> "Stream":
        # The thread must not refer to the stream, or dropping the stream would not stop it.
        record, permits = Record(), queue.SimpleQueue[None]()
        for _ in range(_LEAD):
            permits.put(None)

        def work(job: Job[None]) -> None:
            def deliver(piece: Piece) -> None:
                job.send(piece)
                if not job.cancelled:
                    permits.get()

            with job.on_cancel(lambda: permits.put(None)):
                generate(job, record, deliver)

        self = Stream.__new__(Stream)
        self._lock, self._record, self._permits = threading.RLock(), record, permits
        self._pieces, self._on_end, self._reply, self._refusal = [], on_end, None, None
        self._job = Job(work)
        return self

    def __next__(self) -> Piece:
        with self._lock:
            try:
                job = self._job
                piece: Piece | None = job.receive() if job else None
                if job and not job.cancelled:
                    if piece is not None:
                        self._permits.put(None)
                        self._pieces.append(piece)
                        return piece
                    job.result()
                    self._end(self._record)
            except CancelledError:
                pass
            except BaseException:
                self.close()
                raise
            self.close()
        if self._refusal:
            raise ArgumentError(self._refusal)
        raise StopIteration

    def _end(self, record: Record) -> None:
        if self._job:
            self._job, self._reply = None, record.reply(self._pieces)
            on_end, self._on_end = self._on_end, None
            if on_end:
                on_end(self._reply)

    def _abort(self, refusal: str) -> None:
        """Closes it so that a reader learns that the text is not whole."""
        if self._job:
            self._refusal = refusal
        self.close()

    @property
    def reply(self) -> Reply:
        """The reply, after generating whatever is left of it.

        If the stream was closed early, it holds the pieces that had been read, and its finish
        reason is "cancelled".
        """
        while self._reply is None:
            next(self, None)
        return self._reply

    def close(self) -> None:
        """Stops generating, within a step or a chunk of the prompt."""
        if job := self._job:
            job.stop()
            with self._lock:
                self._end(Record(self._record.prompt_tokens, self._record.reused_tokens))

    def __del__(self) -> None:
        self.close()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Stream cannot be pickled or copied")
