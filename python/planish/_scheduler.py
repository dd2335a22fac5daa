"""The C scheduler, which serves many requests with one context, on one thread at a time."""

import ctypes
from collections.abc import Sequence
from typing import Any

from . import _c, _pieces, _structs
from ._context import Context
from ._errors import BY_STATUS, Error
from ._ffi import message
from ._handle import Handle
from ._image import pointers_to
from ._reply import Piece, RawPiece, Record, Reply
from ._request import Request


class Task:
    """A request on its way through a scheduler.

    The scheduler's thread adds to `raw`, and sets `has_ended` after all else. So another thread can
    follow it with no lock, and do the work of making Pieces.
    """

    def __init__(self, request: Request, **fields: Any) -> None:
        """`fields` are further ones of pln_request."""
        self.request, self.fields, self.record = request, fields, Record(request)
        self.id = 0
        self.raw: list[RawPiece] = []
        self.failure: BaseException | None = None
        self.has_ended = False
        self.pieces: list[Piece] = []
        self._is_read = False

    def take_outcome(self, outcome: _structs.pln_outcome) -> None:
        record = self.record
        record.prompt_tokens, record.reused_tokens = outcome.prompt_tokens, outcome.cached_tokens
        if self.request.failures:
            self.failure = self.request.failures.pop()
        elif outcome.status == _c.OK:
            record.finish(outcome, outcome.reply_tokens, outcome.last_token)
        elif outcome.status != _c.ERROR_CANCELLED:
            self.failure = BY_STATUS.get(outcome.status, Error)(message(outcome.message))

    def read(self) -> bool:
        """Brings `pieces` up to date, and says whether they are all there."""
        has_ended = self.has_ended
        if not self._is_read:
            for raw in self.raw[len(self.pieces) :]:
                self.pieces.append(self.record.piece(raw))
            if has_ended:
                self.pieces += self.record.last_pieces()
                self._is_read = True
        return self._is_read

    def reply(self) -> Reply:
        """For one that has ended."""
        if self.failure:
            raise self.failure
        self.read()
        return self.record.reply(self.pieces)


class Scheduler:
    """`close` must be called, before anything else uses the context."""

    def __init__(self, context: Context, options: _structs.pln_scheduler_options | None) -> None:
        self._log, self._log_address, on_piece = _pieces.new_log()
        self._on_piece = _structs.pln_generate_options_on_piece(on_piece)
        # Each task and its sender, by the sender's address, which is its callbacks' `user`.
        tasks: dict[int, tuple[Task, ctypes.c_void_p]] = {}
        ended: list[int] = []

        def on_finish(sender: int, outcome: Any) -> None:
            task = tasks[sender][0]
            try:
                task.take_outcome(outcome.contents)
            except BaseException as failure:
                task.failure = failure
            ended.append(sender)

        self._tasks, self._ended, self._drafter = tasks, ended, context.drafter
        self._on_finish = _structs.pln_request_on_finish(on_finish)
        self.handle = Handle(_c.scheduler_free, context.handle, self._on_finish, self._log)
        _c.scheduler_new(context.handle, options, self.handle)

    @property
    def unfinished(self) -> int:
        return len(self._tasks)

    def add(self, task: Task) -> None:
        """A task that is refused ends at once."""
        request, sender, id = task.request, ctypes.c_void_p(self._log_address), ctypes.c_uint64()
        request.options.on_piece, request.options.user = self._on_piece, ctypes.addressof(sender)
        if not request.options.drafter:
            request.options.drafter = self._drafter
        given = _structs.pln_request(
            tokens=request.tokens,
            count=len(request.tokens),
            images=pointers_to(request.images),
            image_count=len(request.images),
            generate=request.options,
            adapter=request.adapter,
            on_finish=self._on_finish,
            **task.fields,
        )
        try:
            _c.scheduler_add(self.handle, given, id)
        except Error as error:
            task.failure, task.has_ended = error.with_traceback(None), True
        else:
            task.id, self._tasks[ctypes.addressof(sender)] = id.value, (task, sender)

    def cancel(self, task: Task) -> None:
        if not task.has_ended:
            _c.scheduler_cancel(self.handle, task.id)

    def step(self) -> None:
        _c.scheduler_step(self.handle)

    def describe(self) -> _structs.pln_scheduler_info:
        info = _structs.pln_scheduler_info()
        _c.scheduler_describe(self.handle, info)
        return info

    def deliver(self) -> set[Task]:
        """Hands the tasks what the steps have given, and returns those that got anything."""
        changed = set()
        for sender, raw in _pieces.take(self._log):
            task = self._tasks[sender][0]
            task.raw.append(raw)
            changed.add(task)
        while self._ended:
            task = self._tasks.pop(self._ended.pop())[0]
            task.has_ended = True
            changed.add(task)
        return changed

    def close(self, failure: BaseException | None = None) -> set[Task]:
        """Ends the tasks that are left with `failure`, and returns them."""
        left = [task for sender, (task, _) in self._tasks.items() if sender not in self._ended]
        self.handle.free()
        self.handle.needs.clear()
        for task in left:
            task.failure = failure
        return self.deliver()


def run_all(context: Context, tasks: Sequence[Task], *, raise_first: bool) -> None:
    """Runs tasks to their ends, or with `raise_first` until one fails."""
    scheduler, changed = Scheduler(context, None), set(tasks)
    try:
        for task in tasks:
            scheduler.add(task)
        while True:
            failures = [task.failure for task in changed if task.failure]
            if raise_first and failures:
                raise failures[0]
            if not scheduler.unfinished:
                return
            scheduler.step()
            changed = scheduler.deliver()
    finally:
        # A cache does not shrink, and an idle one should not keep much of the device from others.
        info = scheduler.describe()
        context.is_worth_keeping = info.held_bytes + info.cached_bytes <= info.capacity_bytes / 8
        scheduler.close()
