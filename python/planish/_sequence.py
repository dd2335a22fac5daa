"""Sequences that the caller drives, for a sampler or a search of one's own."""

from __future__ import annotations

import contextlib
import ctypes
import threading
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from . import _arrays, _c
from ._context import Context
from ._errors import ArgumentError
from ._handle import Handle, Resource, made_by
from ._image import Images, as_images
from ._job import Job, interruptibly

if TYPE_CHECKING:
    from ._model import Model, Prompt


class SharedContext:
    """The context of all a model's Sequences, which threads use in turn.

    Freeing a sequence counts as a use, and the collector may ask for it on any thread at any
    moment. So that is left to whoever has the turn.
    """

    def __init__(self, context: Context) -> None:
        self.context = context
        self._lock = threading.Lock()
        self._dropped: list[Handle] = []

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        finally:
            self._free_dropped()

    def drop(self, sequence: Handle) -> None:
        self._dropped.append(sequence)
        self._free_dropped()

    def _free_dropped(self) -> None:
        while self._dropped and self._lock.acquire(blocking=False):
            try:
                while self._dropped:
                    sequence = self._dropped.pop()
                    sequence.free()
                    sequence.needs.clear()
            finally:
                self._lock.release()


class Sequence(Resource):
    """A list of tokens with their cache. `len` gives how many there are.

    Any thread may use one, and all the sequences of a model take turns. After a failure or Ctrl-C
    a sequence holds the tokens that were finished.
    """

    _model: Model
    _shared: SharedContext | None = None

    def __init__(self) -> None:
        raise made_by(Sequence, "Model.sequence or Sequence.fork")

    @staticmethod
    def _new(model: Model, shared: SharedContext, original: Sequence | None = None) -> Sequence:
        self, context = Sequence.__new__(Sequence), shared.context.handle
        self._model, self._shared, self._handle = model, shared, Handle(_c.sequence_free, context)
        with shared.turn():
            if original is None:
                _c.sequence_new(context, self._handle)
            else:
                _c.sequence_fork(original._use(), self._handle)
        model._adopt(self)
        return self

    @contextlib.contextmanager
    def _turn(self) -> Iterator[Handle]:
        with self._shared_context().turn():
            yield self._use()

    def _shared_context(self) -> SharedContext:
        if not (shared := self._shared):
            raise ArgumentError("the sequence is closed")
        return shared

    def __len__(self) -> int:
        with self._turn() as handle:
            return int(_c.sequence_length(handle))

    @property
    def tokens(self) -> list[int]:
        """A copy of its ids, in which an image has all its tokens."""
        with self._turn() as handle:
            length = _c.sequence_length(handle)
            return list(_c.sequence_tokens(handle)[:length]) if length else []

    def feed(
        self, prompt: Prompt, /, *, images: Images = None, all_logits: bool = False
    ) -> NDArray[np.float32]:
        """Appends a text or token ids, and gives the logits after the last, as [vocab_size].

        With `all_logits` they are those after each new token, as [tokens, vocab_size]. Only a text
        that starts the sequence gets what the tokenizer adds, such as BOS.
        """
        model, context = self._model, self._shared_context().context
        if isinstance(prompt, str):
            prompt = model.tokenizer.encode(prompt, add_special_tokens=len(self) == 0)
        tokens, shown = _arrays.token_array(prompt), as_images(images)

        def work(job: Job[NDArray[np.float32]]) -> NDArray[np.float32]:
            with self._turn() as handle, context.cancelled_by(job):
                return context.feed(handle, tokens, shown, all_logits)

        return interruptibly(work)

    def step(self, token: SupportsIndex, /) -> NDArray[np.float32]:
        """Appends one token as a decode step, and gives the logits after it, as [vocab_size].

        `Model.step` does that for many sequences in one pass.
        """
        logits: NDArray[np.float32] = step_all(self._model, [self], [token])[0]
        return logits

    def guess(self, token: SupportsIndex, /, count: int = 1) -> NDArray[np.float32]:
        """The multi-token head's logits for what would follow `token`, as [count, vocab_size].

        Each row goes on from the likeliest token of the one before. Nothing is appended.
        """
        rows = min(max(count, 0), _c.MAX_DRAFT)
        logits = np.empty((rows, self._model.vocab_size), np.float32)
        with self._turn() as handle:
            next_token = _arrays.token_array([token])[0]
            _c.sequence_guess(handle, next_token, count, np.empty(rows, np.int32), logits)
        return logits

    def fork(self) -> Sequence:
        """A copy. The two share their cache until either changes it."""
        return Sequence._new(self._model, self._shared_context(), self)

    def rewind(self, length: int, /) -> None:
        """Keeps the first `length` tokens."""
        with self._turn() as handle:
            _c.sequence_rewind(handle, length)

    def close(self) -> None:
        """Frees it. Any later use raises ArgumentError."""
        handle, shared = self._handle, self._shared
        self._handle = self._shared = None
        if shared and handle is not None:
            shared.drop(handle)

    def __del__(self) -> None:
        self.close()


def step_all(
    model: Model, sequences: Iterable[Sequence], tokens: _arrays.Tokens
) -> NDArray[np.float32]:
    batch, ids = list(sequences), _arrays.token_array(tokens)
    if not all(isinstance(sequence, Sequence) for sequence in batch):
        raise TypeError("sequences must be a list of Sequences")
    if any(sequence._model is not model for sequence in batch):
        raise ArgumentError("a sequence belongs to another model")
    if len(batch) != len(ids):
        raise ArgumentError(f"there are {len(batch)} sequences and {len(ids)} tokens")
    logits = np.empty((len(ids), model.vocab_size), np.float32)
    if batch:
        with batch[0]._turn():
            handles = (ctypes.c_void_p * len(batch))(*(x._use().value for x in batch))
            _c.sequence_step(handles, ids, len(ids), logits)
    return logits
