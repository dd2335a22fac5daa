"""Contexts, and what runs in one on a job's thread.

A context is for one thread at a time, so each call takes one from a pool and has it to itself.
"""

import contextlib
import ctypes
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _c, _structs
from ._errors import ArgumentError, Error, LimitError
from ._handle import Handle
from ._image import Image, pointers_to
from ._job import Job
from ._reply import Piece, Record, raw_piece
from ._request import Request


class Context:
    """A C context, with one sequence that lasts from call to call so that its prefix is reused."""

    def __init__(
        self,
        model: Handle,
        options: Any,
        phases_agree: bool,
        new_draft_context: "Callable[[], Context] | None",
    ) -> None:
        self.handle = Handle(_c.context_free, model)
        _c.context_new(model, options, self.handle)
        self._sequence = Handle(_c.sequence_free, self.handle)
        _c.sequence_new(self.handle, self._sequence)
        self._info = _structs.pln_model_info()
        _c.model_describe(model, self._info)
        self._length_limit = options.context_length or self._info.context_length
        self._phases_agree, self._prompt_length = phases_agree, 0
        self.is_worth_keeping = True
        self.drafter: Any = None
        if new_draft_context:
            self.drafter = ctypes.pointer(_structs.pln_drafter())
            self.handle.needs.append(draft_context := new_draft_context().handle)
            _c.drafter_from_context(model, draft_context, self.drafter)

    @contextlib.contextmanager
    def cancelled_by(self, job: Job[Any]) -> Iterator[None]:
        """Within the block, stopping the job cancels this context's calls."""
        try:
            with job.on_cancel(lambda: _c.context_cancel(self.handle, True)):
                yield
        finally:
            _c.context_cancel(self.handle, False)

    def forget_reply(self) -> None:
        """Where decode steps round differently from prompts, keeps only what was run as a prompt:
        reusing the steps would make a result depend on the calls before it."""
        if not self._phases_agree:
            length = min(self._prompt_length, _c.sequence_length(self._sequence))
            _c.sequence_rewind(self._sequence, length)

    def _set_prompt(self, request: Request, record: Record) -> None:
        sequence, images, reused = self._sequence, pointers_to(request.images), ctypes.c_size_t()
        options = _structs.pln_prompt_options(images=images, image_count=len(images))
        arguments = (sequence, request.tokens, len(request.tokens), options, reused)
        self._prompt_length = 2**63  # until a token is generated, all of it is a prompt
        _c.sequence_set_adapter(sequence, request.adapter)
        _c.sequence_set_prompt(*arguments)
        if not self._phases_agree and reused.value == _c.sequence_length(sequence):
            # Generation would run the last token again as a step, and so round it differently.
            _c.sequence_rewind(sequence, reused.value - 1)
            _c.sequence_set_prompt(*arguments)
        record.prompt_tokens = self._prompt_length = _c.sequence_length(sequence)
        record.reused_tokens = reused.value

    def generate(
        self, request: Request, record: Record, deliver: Callable[[Piece], object]
    ) -> None:
        failures, result = request.failures, _structs.pln_generation()

        def on_piece(user: object, piece: Any) -> bool:
            try:
                deliver(record.piece(raw_piece(piece.contents)))
            except BaseException as failure:
                failures.append(failure)
            return not failures

        self._set_prompt(request, record)
        # In a copy, since the callback leads to the job, which holds the request.
        options = _structs.pln_generate_options.from_buffer_copy(request.options)
        options.on_piece = _structs.pln_generate_options_on_piece(on_piece)
        if not options.drafter:
            options.drafter = self.drafter
        try:
            _c.generate(self._sequence, options, result)
        except Error:
            if not failures:
                raise
        if failures:
            raise failures.pop()
        last = _c.sequence_tokens(self._sequence)[_c.sequence_length(self._sequence) - 1]
        record.finish(result, result.tokens, last)
        for piece in record.last_pieces():
            deliver(piece)

    def expand(self, tokens: NDArray[np.int32], images: list[Image]) -> NDArray[np.int32]:
        """Gives each image that has one token, as a template writes, its whole run."""
        if not images:
            return tokens
        expanded, waiting, count = [], iter(images), ctypes.c_size_t()
        for token, group in itertools.groupby(tokens.tolist()):
            run = list(group)
            if token == self._info.image_token and (image := next(waiting, None)) and len(run) == 1:
                _c.context_image_tokens(self.handle, image._handle, count)
                run *= count.value
            expanded += run
        return np.array(expanded, np.int32)

    def feed(
        self, sequence: Handle, tokens: NDArray[np.int32], images: list[Image], all_logits: bool
    ) -> NDArray[np.float32]:
        """Appends to a sequence of this context."""
        tokens, vocabulary = self.expand(tokens, images), self._info.vocabulary
        if len(tokens) == 0 and not all_logits:
            raise ArgumentError("the prompt is empty: there is no token to give logits for")
        if (length := _c.sequence_length(sequence) + len(tokens)) > self._length_limit:
            raise LimitError(f"{length} tokens do not fit the context of {self._length_limit}")
        logits = np.empty((len(tokens), vocabulary) if all_logits else vocabulary, np.float32)
        options = _structs.pln_feed_options(
            logits=logits,
            all_logits=all_logits,
            images=pointers_to(images),
            image_count=len(images),
        )
        _c.sequence_feed(sequence, tokens, len(tokens), options)
        return logits

    def logits(
        self,
        tokens: NDArray[np.int32],
        images: list[Image],
        all_logits: bool,
        adapter: bytes | None,
    ) -> NDArray[np.float32]:
        _c.sequence_rewind(self._sequence, 0)
        _c.sequence_set_adapter(self._sequence, adapter)
        self._prompt_length = 2**63
        return self.feed(self._sequence, tokens, images, all_logits)


class Pool:
    """Idle contexts of one model. It grows to as many as are ever in use at once."""

    def __init__(self, new_context: Callable[[], Context]) -> None:
        self.new_context = new_context
        self._idle = [self.new_context()]

    @contextlib.contextmanager
    def lease(self, job: Job[Any]) -> Iterator[Context]:
        """The context that was used last, or a new one. Stopping the job cancels its calls."""
        try:
            context = self._idle.pop()
        except IndexError:
            context = self.new_context()
        try:
            with context.cancelled_by(job):
                yield context
        finally:
            if context.is_worth_keeping:
                self._idle.append(context)
