"""An engine, which serves the requests of many threads or asyncio tasks together."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import functools
import math
import os
import threading
import time
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

from ._context import Context
from ._errors import ArgumentError
from ._ffi import encode
from ._handle import Resource, made_by
from ._image import Images
from ._job import POLL_SECONDS, Job
from ._messages import Messages
from ._options import ChatOptions, GenerateOptions
from ._reply import Piece, Reply
from ._request import Request
from ._serving import Server, Waiter, WatchedTask

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._model import Model, Prompt


@dataclasses.dataclass(frozen=True, kw_only=True)
class EngineStats:
    """An engine, as it was after its latest step. The counts are totals since it was made."""

    running: int
    """Requests that hold cache."""
    waiting: int
    held_bytes: int
    """Of the cache, what running requests hold."""
    cached_bytes: int
    """What only the prefix cache holds, and gives up on demand."""
    capacity_bytes: int
    finished: int
    failed: int
    cancelled: int
    prompt_tokens: int
    cached_tokens: int
    """Of the prompts' tokens, how many the prefix cache supplied."""
    reply_tokens: int
    drafted_tokens: int
    accepted_tokens: int
    passes: int
    """Runs of the model."""
    preemptions: int
    """Times that a request gave up its cache, to run its tokens again later."""


class Generation(Iterator[Piece]):
    """A reply that an Engine is working on.

    `result()` and `await` give it whole; `for` and `async for` give it a piece at a time. It runs
    whether or not it is read. It is cancelled when its `with` block ends, when it is dropped, and
    when a wait for it is interrupted.
    """

    _task: WatchedTask | None = None
    _engine: Engine
    _lock: threading.Lock
    _position: int

    def __init__(self) -> None:
        raise made_by(Generation, "Engine.submit or Engine.submit_chat")

    @staticmethod
    def _around(engine: Engine, task: WatchedTask) -> Generation:
        self = Generation.__new__(Generation)
        self._engine, self._task, self._lock, self._position = engine, task, threading.Lock(), 0
        return self

    @property
    def _work(self) -> WatchedTask:
        assert self._task
        return self._task

    def done(self) -> bool:
        """Whether it has ended, in any way."""
        return self._work.has_ended

    def cancel(self) -> None:
        """Asks it to stop. The reply then holds what was generated, and says "cancelled"."""
        if self._task and not self._task.has_ended:
            self._engine._server.cancel(self._task)

    def _has_piece(self) -> bool:
        return self.done() or self._position < len(self._work.raw)

    @contextlib.contextmanager
    def _waiting(self, waiters: list[Waiter], waiter: Waiter) -> Iterator[None]:
        self._engine._check_process()
        waiters.append(waiter)
        try:
            yield
        except BaseException:
            self.cancel()
            raise
        finally:
            waiters.remove(waiter)

    def _wait(self, waiters: list[Waiter], is_ready: Callable[[], bool], seconds: float) -> None:
        deadline, event = time.monotonic() + seconds, threading.Event()
        with self._waiting(waiters, event):
            while not is_ready() and (left := deadline - time.monotonic()) > 0:
                event.wait(min(left, POLL_SECONDS))
                event.clear()

    async def _await(self, waiters: list[Waiter], is_ready: Callable[[], bool]) -> None:
        while not is_ready():
            future = asyncio.get_running_loop().create_future()
            with self._waiting(waiters, future):
                if not is_ready():
                    await future

    def result(self, timeout: float | None = None) -> Reply:
        """Waits for the whole reply, or raises the request's error.

        After `timeout` seconds it raises TimeoutError, and the request goes on.
        """
        self._wait(self._work.end_waiters, self.done, math.inf if timeout is None else timeout)
        if not self.done():
            raise TimeoutError(f"the reply was not finished within {timeout} s")
        with self._lock:
            return self._work.reply()

    async def _awaited_result(self) -> Reply:
        await self._await(self._work.end_waiters, self.done)
        return self.result()

    def __await__(self) -> Generator[Any, None, Reply]:
        return self._awaited_result().__await__()

    def _take_piece(self, end: type[Exception]) -> Piece | None:
        """None if the next has yet to come."""
        with self._lock:
            task = self._work
            is_whole = self._position >= len(task.pieces) and task.read()
            if self._position < len(task.pieces):
                self._position += 1
                return task.pieces[self._position - 1]
        if is_whole:
            raise task.failure or end
        return None

    def __next__(self) -> Piece:
        while (piece := self._take_piece(StopIteration)) is None:
            self._wait(self._work.piece_waiters, self._has_piece, math.inf)
        return piece

    def __aiter__(self) -> Generation:
        return self

    async def __anext__(self) -> Piece:
        while (piece := self._take_piece(StopAsyncIteration)) is None:
            await self._await(self._work.piece_waiters, self._has_piece)
        return piece

    def __enter__(self) -> Generation:
        return self

    def __exit__(self, *exception: object) -> None:
        self.cancel()

    def __del__(self) -> None:
        self.cancel()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Generation cannot be pickled or copied")


class Engine(Resource):
    """Serves many requests at once, on a thread of its own.

    Requests join and leave at any time. They share each pass over the weights, and the cache for
    what their prompts have in common. Each gets the reply that it would get alone, and its own
    error. Any thread or asyncio task may submit one.
    """

    _job: Job[None] | None = None
    _model: Model
    _server: Server
    _process: int

    def __init__(self) -> None:
        raise made_by(Engine, "Model.engine")

    @staticmethod
    def _start(model: Model, context: Context, options: Any, warm_up: bool) -> Engine:
        self = Engine.__new__(Engine)
        self._model, self._server, self._process = model, Server(), os.getpid()
        self._job = job = Job(functools.partial(self._server.run, context, options, warm_up))
        if job.receive() is None:
            job.result()
        self._handle = context.handle
        model._adopt(self)
        return self

    def _check_process(self) -> None:
        if self._process != os.getpid():
            raise RuntimeError("an engine cannot be used after fork(): make another in the child")

    def _submit(self, make: Callable[[], Request], salt: str | None) -> Generation:
        self._use()
        self._check_process()
        task = WatchedTask(make(), salt=None if salt is None else encode(salt))
        generation = Generation._around(self, task)
        self._server.add(task)
        return generation

    def submit(
        self,
        prompt: Prompt,
        /,
        *,
        images: Images = None,
        salt: str | None = None,
        **options: Unpack[GenerateOptions],
    ) -> Generation:
        """Starts what `Model.generate` does, and returns at once.

        Requests share cached prefixes only if their salts are equal. Give each user one, so that
        none can learn another's prompt from `reused_tokens` or from timing.
        """
        return self._submit(lambda: self._model._request(prompt, images, options), salt)

    def submit_chat(
        self,
        messages: Messages,
        /,
        *,
        images: Images = None,
        salt: str | None = None,
        **options: Unpack[ChatOptions],
    ) -> Generation:
        """The same for `Model.chat`."""
        return self._submit(lambda: self._model._chat_request(messages, images, options), salt)

    def stats(self) -> EngineStats:
        """Its queue, its cache and its totals."""
        info = self._server.info
        return EngineStats(
            **{x.name: getattr(info, x.name) for x in dataclasses.fields(EngineStats)}
        )

    def close(self) -> None:
        """Stops it and frees its cache. Reading an unfinished request then raises ArgumentError."""
        self._handle = None
        if self._job:
            self._server.stop_reason = ArgumentError("the engine is closed")
            self._job.stop()

    def __del__(self) -> None:
        self.close()
