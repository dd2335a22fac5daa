"""Long calls that Ctrl-C can stop.

Python handles a signal only on the main thread, between C calls. So a long call runs on a thread of
its own, while the caller waits in Python and passes an interruption on as a request to cancel.
"""

import atexit
import contextlib
import os
import queue
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from ._errors import CancelledError

T = TypeVar("T")

# A signal that reaches another thread does not wake a waiting one.
POLL_SECONDS = 0.05
_started: "weakref.WeakSet[Job[Any]]" = weakref.WeakSet()
_started_lock = threading.RLock()


class Job(Generic[T]):
    """Work on another thread, which may send messages as it goes."""

    def __init__(self, work: "Callable[[Job[T]], T]") -> None:
        self.cancelled = False
        self._work: Callable[[Job[T]], T] | None = work
        self._thread: threading.Thread | None = None
        self._process = os.getpid()
        self._running = threading.Lock()
        self._messages: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._outcome: list[T] = []
        self._failure: list[BaseException] = []
        self._hooks: list[Callable[[], object]] = []
        self._hooks_lock = threading.RLock()

    def _run(self) -> None:
        with self._running:
            try:
                if self.cancelled or not self._work:
                    raise CancelledError("cancelled")
                self._outcome.append(self._work(self))
            except BaseException as failure:
                self._failure.append(failure)
            self._work = None
        self._messages.put(None)

    def _register(self, thread: threading.Thread) -> threading.Thread:
        with _started_lock:
            _started.add(self)
        self._thread = thread
        return thread

    def run_here(self) -> None:
        """Does the work on the calling thread."""
        self._register(threading.current_thread())
        self._run()

    def send(self, message: object) -> None:
        """For the work to call."""
        self._messages.put(message)

    def receive(self) -> Any:
        """The next message, or None once the work has ended. The first call starts it."""
        if self._process != os.getpid():
            raise RuntimeError("a stream cannot be continued after fork()")
        try:
            if not self._thread:
                self._register(threading.Thread(target=self._run, daemon=True)).start()
            while True:
                with contextlib.suppress(queue.Empty):
                    return self._messages.get(timeout=POLL_SECONDS)
        except BaseException:
            self.stop()
            raise

    def result(self) -> T:
        """What the work, which has ended, returned or raised."""
        if self._failure:
            raise self._failure.pop()
        return self._outcome.pop()

    @contextlib.contextmanager
    def on_cancel(self, hook: Callable[[], object]) -> Iterator[None]:
        """Makes a request to stop call `hook`, within the block and never after it."""
        with self._hooks_lock:
            if self.cancelled:
                raise CancelledError("cancelled")
            self._hooks.append(hook)
        try:
            yield
        finally:
            with self._hooks_lock:
                self._hooks.remove(hook)

    def stop(self) -> None:
        """Cancels the work and waits for it. Any thread may call this."""
        if self._process != os.getpid():
            return
        with self._hooks_lock:
            self.cancelled = True
            for hook in self._hooks:
                hook()
        if threading.current_thread() is not self._thread:  # the collector runs on any thread
            with self._running:
                self._work = None
                self._outcome.clear()
                self._failure.clear()  # its traceback would hold the work's handles


def interruptibly(work: Callable[[Job[T]], T]) -> T:
    """Runs `work` to its end, or cancels it if a signal handler raises an exception."""
    job = Job(work)
    if threading.current_thread() is threading.main_thread():
        job.receive()
    else:
        job.run_here()
    if job.cancelled:
        raise SystemExit  # Python is exiting, and this ends a daemon thread quietly
    return job.result()


@atexit.register
def _stop_all() -> None:
    """A callback from C into a Python that has shut down would crash."""
    with _started_lock:
        jobs = list(_started)
    for job in jobs:
        job.stop()
