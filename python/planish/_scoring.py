"""How likely a model finds given continuations."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _structs
from ._context import Context, Pool
from ._errors import ArgumentError
from ._image import Image
from ._job import Job, interruptibly
from ._reply import RawPiece, raw_piece
from ._request import Request
from ._scheduler import Task, run_all


@dataclass(frozen=True, kw_only=True)
class Score:
    """A continuation's log-probability, in natural logarithms, by the model's own logits."""

    logprob: float
    """The sum of `logprobs`."""
    tokens: list[int]
    """The ids that were scored."""
    logprobs: list[float]
    """One for each of those."""
    is_greedy: bool
    """Whether each was the likeliest token in its place."""


def _common_length(first: NDArray[np.int32], second: NDArray[np.int32]) -> int:
    length = min(len(first), len(second))
    differences = np.flatnonzero(first[:length] != second[:length])
    return int(differences[0]) if len(differences) else length


class _ScoringTask(Task):
    """Runs a request's prompt alone, and scores it from a position on."""

    def __init__(self, request: Request, start: int) -> None:
        scored: list[RawPiece] = []
        failures = request.failures

        def on_prompt_piece(user: object, piece: Any) -> None:
            try:
                scored.append(raw_piece(piece.contents))
            except BaseException as failure:
                failures.append(failure)

        callback = _structs.pln_request_on_prompt_piece(on_prompt_piece)
        super().__init__(request, on_prompt_piece=callback, score_from=start, no_reply=True)
        self._scored = scored

    def score(self) -> Score:
        logprobs = [logprob for _, _, logprob, _ in self._scored]
        return Score(
            logprob=math.fsum(logprobs),
            tokens=[token for token, *_ in self._scored],
            logprobs=logprobs,
            is_greedy=all(top[0][0] == token for token, _, _, top in self._scored),
        )


def scores(
    pool: Pool,
    info: _structs.pln_model_info,
    prompt: NDArray[np.int32],
    wholes: list[NDArray[np.int32]],
    images: list[Image],
    adapter: str | None,
) -> list[Score]:
    """Scores each of `wholes` from where it leaves the prompt."""

    def task_for(context: Context, whole: NDArray[np.int32]) -> _ScoringTask:
        length = len(whole) - _common_length(prompt, whole)
        if length == len(whole):
            raise ArgumentError("the prompt is empty: a first token has no probability")
        tokens = context.expand(whole, images)
        options = {"temperature": 0, "top_logprobs": 1, "adapter": adapter}
        request = Request(tokens, images, options, info)
        return _ScoringTask(request, len(tokens) - length)

    def work(job: Job[list[Score]]) -> list[Score]:
        with pool.lease(job) as context:
            tasks = [task_for(context, whole) for whole in wholes]
            run_all(context, tasks, raise_first=True)
        return [task.score() for task in tasks]

    return interruptibly(work)
