"""What loading a model, an embedder and a checkpoint have in common."""

import warnings
from collections.abc import Callable
from typing import Any

from . import _structs
from ._errors import CancelledError
from ._ffi import message
from ._job import Job, interruptibly

Progress = Callable[[int, int], object]


def load_interruptibly(load: Callable[[Any, Any], object], on_progress: Progress | None) -> None:
    """Calls `load` with C callbacks for progress and for warnings, which become Python's."""
    messages: list[bytes] = []

    def work(job: Job[None]) -> None:
        failures: list[BaseException] = []

        def report(user: object, done: int, total: int) -> bool:
            try:
                if on_progress:
                    on_progress(done, total)
            except BaseException as failure:
                failures.append(failure)
            return not failures and not job.cancelled

        warn = _structs.pln_warning_callback(lambda user, text: messages.append(text))
        try:
            load(_structs.pln_progress_callback(report), warn)
        except CancelledError:
            if not failures:
                raise
        if failures:
            raise failures.pop()

    interruptibly(work)
    for text in messages:
        warnings.warn(message(text), stacklevel=3)
