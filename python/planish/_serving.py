"""An engine's thread: it reads an inbox, steps the scheduler and wakes the readers."""

import asyncio
import contextlib
import queue
import threading
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from . import _c, _structs
from ._context import Context
from ._errors import ArgumentError, CancelledError
from ._job import Job
from ._request import Request
from ._scheduler import Scheduler, Task

Waiter = threading.Event | asyncio.Future[None]


class WatchedTask(Task):
    """A reader first adds itself as a waiter and then looks, so it cannot miss a change."""

    def __init__(self, request: Request, **fields: Any) -> None:
        super().__init__(request, **fields)
        self.piece_waiters: list[Waiter] = []
        self.end_waiters: list[Waiter] = []


def _resolve(futures: list["asyncio.Future[None]"]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)


def _wake(tasks: Iterable[Any]) -> None:
    """Waking an event loop gives up the GIL, so each loop is woken once for all its waiters."""
    futures = defaultdict(list)
    for task in tasks:
        for waiter in task.piece_waiters + (task.end_waiters if task.has_ended else []):
            if isinstance(waiter, threading.Event):
                waiter.set()
            else:
                futures[waiter.get_loop()].append(waiter)
    for loop, waiting in futures.items():
        with contextlib.suppress(RuntimeError):  # the loop is closed
            loop.call_soon_threadsafe(_resolve, waiting)


class Server:
    """What an Engine and its thread share. It must not refer to the Engine, or keep it alive."""

    def __init__(self) -> None:
        self.info = _structs.pln_scheduler_info()
        # What readers get when the thread is stopped. At exit, this ends a daemon thread quietly.
        self.stop_reason: BaseException = SystemExit()
        # Tasks, each with whether it is to be added rather than cancelled. None only wakes.
        self._inbox: queue.SimpleQueue[tuple[WatchedTask, bool] | None] = queue.SimpleQueue()
        self._lock = threading.RLock()
        self._refusal: str | None = None

    def add(self, task: WatchedTask) -> None:
        with self._lock:
            if self._refusal:
                raise ArgumentError(self._refusal)
            self._inbox.put((task, True))

    def cancel(self, task: WatchedTask) -> None:
        """Safe in a finaliser, which may interrupt anything."""
        self._inbox.put((task, False))

    def _read_inbox(self, scheduler: Scheduler) -> list[WatchedTask]:
        """Waits for a message if the scheduler is idle. Returns the tasks that were refused."""
        messages = [] if scheduler.unfinished else [self._inbox.get()]
        messages += [self._inbox.get() for _ in range(self._inbox.qsize())]
        refused = []
        for task, is_new in filter(None, messages):
            (scheduler.add if is_new else scheduler.cancel)(task)
            if is_new and task.has_ended:
                refused.append(task)
        return refused

    def _shut(self, scheduler: Scheduler, failure: BaseException) -> None:
        with self._lock:
            is_stopped = failure is self.stop_reason
            self._refusal = "the engine is closed" + ("" if is_stopped else f", after: {failure}")
        left = list(scheduler.close(failure))
        while not self._inbox.empty():
            if (sent := self._inbox.get()) and sent[1]:
                sent[0].failure, sent[0].has_ended = failure, True
                left.append(sent[0])
        _wake(left)

    def run(self, context: Context, options: Any, warm_up: bool, job: Job[None]) -> None:
        """The thread's work. It sends one message, once it is ready."""

        def interrupt() -> None:
            _c.context_cancel(context.handle, True)
            self._inbox.put(None)

        scheduler, failure = Scheduler(context, options), None
        try:
            with job.on_cancel(interrupt):
                if warm_up:
                    _c.scheduler_warm_up(scheduler.handle)
                self.info = scheduler.describe()
                job.send(True)
                while not job.cancelled:
                    _wake(self._read_inbox(scheduler))
                    scheduler.step()
                    self.info = scheduler.describe()
                    _wake(scheduler.deliver())
        except CancelledError:
            pass
        except BaseException as error:
            failure = error.with_traceback(None)
            raise
        finally:
            self._shut(scheduler, failure or self.stop_reason)
