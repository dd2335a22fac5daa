"""Contexts and sequences: everything that runs on a job's thread.

A context is for one thread at a time, so each call takes one from a pool and has it to itself.
"""

import contextlib
import ctypes
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _c, _structs
from ._errors import ArgumentError, LimitError
from ._ffi import bytes_at
from ._handle import Handle
from ._image import Image, pointers_to
from ._job import Job
from ._stream import FinishReason, Piece, Record

_REASONS: dict[int, FinishReason] = {
    _c.FINISH_END_TOKEN: "end_token",
    _c.FINISH_STOP_STRING: "stop_string",
    _c.FINISH_MAX_TOKENS: "max_tokens",
    _c.FINISH_CONTEXT_FULL: "context_full",
}


@dataclass
class Request:
    """A prompt, and a pln_generate_options."""

    tokens: NDArray[np.int32]
    images: list[Image]
    options: Any


class _Receiver:
    """Passes one sequence's pieces on. An exception cannot cross C, so it is kept."""

    def __init__(self, request: Request, deliver: Callable[[Piece], object]) -> None:
        failures: list[BaseException] = []

        def on_piece(user: object, pointer: Any) -> bool:
            try:
                given = pointer.contents
                piece = Piece(bytes_at(given, "text", given.length).decode())
                piece.token = None if given.token < 0 else given.token
                deliver(piece)
            except BaseException as failure:
                failures.append(failure)
            return not failures

        self.failures = failures
        self._callback = _structs.pln_generate_options_on_piece(on_piece)
        self.options = _structs.pln_generate_options.from_buffer_copy(request.options)
        self.options.on_piece = self._callback


class Context:
    """A C context, with one sequence that lasts from call to call so that its prefix is reused."""

    def __init__(self, model: Handle, options: Any, phases_agree: bool) -> None:
        self._phases_agree = phases_agree
        self.handle = Handle(_c.context_free, model)
        _c.context_new(model, options, ctypes.byref(self.handle))
        self._sequence = self._new_sequence()
        self._prompt_length = 0

    def _new_sequence(self) -> Handle:
        sequence = Handle(_c.sequence_free, self.handle)
        _c.sequence_new(self.handle, ctypes.byref(sequence))
        return sequence

    def forget_reply(self) -> None:
        """Where decode steps round differently from prompts, keeps only what was run as a prompt:
        reusing the steps would make a result depend on the calls before it."""
        if not self._phases_agree:
            length = min(self._prompt_length, _c.sequence_length(self._sequence))
            _c.sequence_rewind(self._sequence, length)

    def _set_prompt(self, sequence: Handle, request: Request, record: Record) -> None:
        if len(request.tokens) == 0:
            raise ArgumentError("the prompt is empty: there is no token to continue")
        images, reused = pointers_to(request.images), ctypes.c_size_t()
        options = _structs.pln_prompt_options(images=images, image_count=len(images))
        arguments = (sequence, request.tokens, len(request.tokens), options, reused)
        _c.sequence_set_prompt(*arguments)
        if not self._phases_agree and reused.value == _c.sequence_length(sequence):
            # Generation would run the last token again as a step, and so round it differently.
            _c.sequence_rewind(sequence, reused.value - 1)
            _c.sequence_set_prompt(*arguments)
        record.prompt_tokens, record.reused_tokens = _c.sequence_length(sequence), reused.value

    def generate(
        self,
        requests: Sequence[Request],
        records: Sequence[Record],
        deliveries: Sequence[Callable[[Piece], object]],
    ) -> None:
        """Steps the requests together. The first takes the sequence that lasts."""
        sequences = [self._sequence] + [self._new_sequence() for _ in requests[1:]]
        try:
            self._prompt_length = 2**63  # until a token is generated, all of it is a prompt
            for sequence, request, record in zip(sequences, requests, records, strict=True):
                self._set_prompt(sequence, request, record)
            self._prompt_length = records[0].prompt_tokens
            receivers = list(map(_Receiver, requests, deliveries))
            results = (_structs.pln_generation * len(requests))()
            _c.generate_batch(
                (ctypes.c_void_p * len(requests))(*(sequence.value for sequence in sequences)),
                len(requests),
                (_structs.pln_generate_options * len(requests))(*(x.options for x in receivers)),
                results,
            )
            for receiver in receivers:
                if receiver.failures:
                    raise receiver.failures.pop()
            for sequence, result, record in zip(sequences, results, records, strict=True):
                _finish(sequence, result, record)
        finally:
            # Now, since a traceback could keep one until another thread has the context.
            for sequence in sequences[1:]:
                sequence.free()

    def _expand(self, tokens: list[int], image_token: int, images: list[Image]) -> list[int]:
        """Gives each image that has one token, as a template writes, its whole run."""
        expanded, waiting, count = [], iter(images), ctypes.c_size_t()
        for token, group in itertools.groupby(tokens):
            run = list(group)
            if token == image_token and (image := next(waiting, None)) and len(run) == 1:
                _c.context_image_tokens(self.handle, image._handle, count)
                run *= count.value
            expanded += run
        return expanded

    def logits(
        self, request: Request, info: _structs.pln_model_info, limit: int, last_only: bool
    ) -> NDArray[np.float32]:
        tokens, images = request.tokens, pointers_to(request.images)
        if images:
            expanded = self._expand(tokens.tolist(), info.image_token, request.images)
            tokens = np.array(expanded, np.int32)
        if len(tokens) > limit:
            raise LimitError(f"{len(tokens)} tokens do not fit the context of {limit}")
        logits = np.empty(
            info.vocabulary if last_only else (len(tokens), info.vocabulary), np.float32
        )
        options = _structs.pln_feed_options(
            logits=logits,
            all_logits=not last_only,
            images=images,
            image_count=len(images),
        )
        _c.sequence_rewind(self._sequence, 0)
        self._prompt_length = len(tokens)
        _c.sequence_feed(self._sequence, tokens, len(tokens), options)
        return logits


def _finish(sequence: Handle, result: _structs.pln_generation, record: Record) -> None:
    if result.finish == _c.FINISH_CONTEXT_FULL and result.tokens == 0:
        raise LimitError(
            f"{record.prompt_tokens} tokens fill the context, leaving none for a reply"
        )
    record.finish_reason = _REASONS[result.finish]
    if result.finish == _c.FINISH_END_TOKEN:
        record.end_tokens = [_c.sequence_tokens(sequence)[_c.sequence_length(sequence) - 1]]


class Pool:
    """Idle contexts of one model. It grows to as many as are ever in use at once."""

    def __init__(self, model: Handle, options: Any, phases_agree: bool) -> None:
        self.new_context = functools.partial(Context, model, options, phases_agree)
        self._idle = [self.new_context()]

    @contextlib.contextmanager
    def lease(self, job: Job[Any]) -> Iterator[Context]:
        """The context that was used last, or a new one. Stopping the job cancels its calls."""
        try:
            context = self._idle.pop()
        except IndexError:
            context = self.new_context()
        try:
            with job.on_cancel(lambda: _c.context_cancel(context.handle, True)):
                yield context
        finally:
            _c.context_cancel(context.handle, False)
            self._idle.append(context)
