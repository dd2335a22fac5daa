"""What a model and a conversation share: contexts, and the streams that run in them."""

import threading
import weakref
from collections.abc import Callable, Sequence

from . import _structs
from ._device import Device
from ._engine import Pool, Request
from ._errors import ArgumentError
from ._handle import Handle, Resource
from ._job import Job, interruptibly
from ._stream import Piece, Record, Reply, Stream


class Generator(Resource):
    """The base of Model and Conversation. Its handle is the C model's."""

    # Whether a call continues from the last reply's decode steps even if they round differently.
    _reuses_replies = False
    _pool: Pool | None

    def _open(self, model: Handle, options: _structs.pln_context_options, device: Device) -> None:
        self._pool = Pool(model, options, device.info().phases_agree)
        self._lock = threading.RLock()
        self._dependants: weakref.WeakSet[Stream | Resource] = weakref.WeakSet()
        self._handle = model

    def _use_pool(self) -> Pool:
        pool = self._pool
        self._use()
        if pool is None:
            raise ArgumentError(f"the {type(self).__name__.lower()} is closed")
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

    def _generator(self, requests: Sequence[Request]) -> Callable[..., None]:
        pool, reuses_replies = self._use_pool(), self._reuses_replies

        def generate(
            job: Job[None], records: list[Record], deliveries: list[Callable[[Piece], object]]
        ) -> None:
            with pool.lease(job) as context:
                if not reuses_replies:
                    context.forget_reply()
                context.generate(requests, records, deliveries)

        return generate

    def _replies(self, requests: Sequence[Request]) -> list[Reply]:
        generate, records = self._generator(requests), [Record() for _ in requests]
        pieces: list[list[Piece]] = [[] for _ in requests]
        interruptibly(lambda job: generate(job, records, [some.append for some in pieces]))
        return list(map(Record.reply, records, pieces))

    def _stream(self, request: Request, on_end: Callable[[Reply], None] | None = None) -> Stream:
        generate = self._generator([request])
        stream = Stream._around(
            lambda job, record, deliver: generate(job, [record], [deliver]), on_end
        )
        self._adopt(stream)
        return stream
