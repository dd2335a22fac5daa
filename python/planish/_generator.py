"""What a model and a conversation share: contexts, and the streams that run in them."""

import threading
import weakref
from collections.abc import Callable

from ._context import Context, Pool
from ._errors import ArgumentError
from ._handle import Handle, Resource
from ._job import Job, interruptibly
from ._reply import Piece, Record, Reply
from ._request import Request
from ._stream import Generate, Stream


class Generator(Resource):
    """The base of Model and Conversation. Its handle is the C model's."""

    # Whether a call continues from the last reply's decode steps even if they round differently.
    _reuses_replies = False
    _pool: Pool | None

    def _open(self, model: Handle, new_context: Callable[[], Context] | None) -> None:
        """A rank that follows has no contexts."""
        self._pool = Pool(new_context) if new_context else None
        self._lock = threading.RLock()
        self._dependants: weakref.WeakSet[Stream | Resource] = weakref.WeakSet()
        self._handle = model

    def _use_pool(self) -> Pool:
        pool = self._pool
        self._use()
        if pool is None:
            raise ArgumentError(f"the {type(self).__name__.lower()} is closed, or only follows")
        return pool

    def _adopt(self, dependant: Stream | Resource) -> None:
        with self._lock:
            self._use()
            self._dependants.add(dependant)

    def _close_dependants(self) -> None:
        with self._lock:
            self._handle = self._pool = None
            dependants = list(self._dependants)
        for dependant in dependants:
            if isinstance(dependant, Stream):
                dependant._abort(f"the {type(self).__name__.lower()} is closed")
            else:
                dependant.close()

    def _generator(self, request: Request, record: Record) -> Generate:
        pool, reuses_replies = self._use_pool(), self._reuses_replies

        def generate(job: Job[None], deliver: Callable[[Piece], object]) -> None:
            with pool.lease(job) as context:
                if not reuses_replies:
                    context.forget_reply()
                context.generate(request, record, deliver)

        return generate

    def _reply(self, request: Request) -> Reply:
        record, pieces = Record(request), list[Piece]()
        generate = self._generator(request, record)
        interruptibly(lambda job: generate(job, pieces.append))
        return record.reply(pieces)

    def _stream(self, request: Request, on_end: Callable[[Reply], None] | None = None) -> Stream:
        record = Record(request)
        stream = Stream._around(self._generator(request, record), record, on_end)
        self._adopt(stream)
        return stream
