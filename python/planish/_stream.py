"""A reply, a piece at a time."""

import queue
import threading
from collections.abc import Callable, Iterator
from typing import NoReturn

from ._errors import ArgumentError, CancelledError
from ._handle import made_by
from ._job import Job
from ._reply import Piece, Record, Reply

# How many tokens generation may run ahead of a reader, so that the two overlap.
_LEAD = 8

Generate = Callable[[Job[None], Callable[[Piece], object]], None]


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
    def _around(
        generate: Generate, record: Record, on_end: Callable[[Reply], None] | None
    ) -> "Stream":
        # The thread must not refer to the stream, or dropping the stream would not stop it.
        permits = queue.SimpleQueue[None]()
        for _ in range(_LEAD):
            permits.put(None)

        def work(job: Job[None]) -> None:
            def deliver(piece: Piece) -> None:
                job.send(piece)
                if not job.cancelled:
                    permits.get()

            with job.on_cancel(lambda: permits.put(None)):
                generate(job, deliver)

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
                    self._end(is_whole=True)
            except CancelledError:
                pass
            except BaseException:
                self.close()
                raise
            self.close()
        if self._refusal:
            raise ArgumentError(self._refusal)
        raise StopIteration

    def _end(self, is_whole: bool) -> None:
        if self._job:
            self._job, self._reply = None, self._record.reply(self._pieces, is_whole=is_whole)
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
                self._end(is_whole=False)

    def __del__(self) -> None:
        self.close()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Stream cannot be pickled or copied")
