"""Many replies from one call."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ._context import Pool
from ._errors import ArgumentError, Error
from ._job import Job, interruptibly
from ._request import Request
from ._scheduler import Task, run_all


def replies(
    pool: Pool,
    make: Callable[[Any, Any, Mapping[str, Any]], Request],
    prompts: Iterable[Any],
    each: Iterable[Mapping[str, Any]] | None,
    shared: Mapping[str, Any],
    return_exceptions: bool,
) -> list[Any]:
    """`make` turns a prompt, its images and its options into a request."""
    if isinstance(prompts, str):
        raise TypeError("expected a list of prompts, not a str")
    prompts = list(prompts)
    settings = [{**shared, **own} for own in ([{}] * len(prompts) if each is None else each)]
    if len(settings) != len(prompts):
        raise ArgumentError(
            f"there are {len(prompts)} prompts, and `each` has {len(settings)} items"
        )

    def task_for(prompt: Any, options: dict[str, Any]) -> Task | Error:
        try:
            return Task(make(prompt, options.pop("images", None), options))
        except Error as error:
            if not return_exceptions:
                raise
            return error

    def work(job: Job[None]) -> None:
        with pool.lease(job) as context:
            sound = [task for task in tasks if isinstance(task, Task)]
            run_all(context, sound, raise_first=not return_exceptions)

    tasks = list(map(task_for, prompts, settings))
    interruptibly(work)
    return [task.failure or task.reply() if isinstance(task, Task) else task for task in tasks]
