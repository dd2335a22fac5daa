"""Scores for texts against a query."""

import ctypes
import threading
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _c, _structs
from ._device import DeviceLike, own_device
from ._embedder import LONG_TEXTS, Long, batch_tokens, batches, call_options, estimate_tokens
from ._ffi import choose, encode, positive
from ._handle import Handle, Resource, made_by
from ._hub import Source, resolve
from ._loading import Progress, load_interruptibly
from ._recorder import PRECISIONS, Precision


class Reranker(Resource):
    """A cross-encoder, which reads a query and a text together. Threads take turns with it."""

    _batch_tokens: int
    _info: _structs.pln_reranker_info
    _lock: threading.Lock

    def __init__(self) -> None:
        raise made_by(Reranker, "planish.load_reranker")

    @property
    def max_tokens(self) -> int:
        """The most tokens in a query and a text, counting [CLS] and [SEP]."""
        return int(self._info.max_tokens)

    def score(
        self, query: str, texts: Iterable[str], /, *, long: Long | None = None
    ) -> NDArray[np.float32]:
        """Each text's logit, in order: the higher, the better it answers the query.

        Args:
            long: As in `load_reranker`, for this call.
        """
        if isinstance(texts, str):
            raise TypeError("texts must be a list of texts, not one")
        self._use()
        asked, encoded = encode(query), [encode(text) for text in texts]
        logits = np.empty(len(encoded), np.float32)
        sizes = [estimate_tokens(asked) + estimate_tokens(text) for text in encoded]
        for batch in batches(sizes, self._batch_tokens):
            pointers = (ctypes.c_char_p * len(encoded[batch]))(*encoded[batch])
            with call_options(batch, self.max_tokens, long) as options, self._lock:
                _c.reranker_score(
                    self._use(), asked, pointers, len(pointers), options, logits[batch]
                )
        return logits


def load_reranker(
    source: Source,
    /,
    *,
    device: DeviceLike = "auto",
    threads: int | None = None,
    precision: Precision = "fast",
    fusion: bool = True,
    max_tokens: int | None = None,
    long: Long = "refuse",
    on_progress: Progress | None = None,
) -> Reranker:
    """Loads a cross-encoder. The options that are not listed here are those of `load`.

    Args:
        max_tokens: The most in a query and a text; by default as in the checkpoint.
        long: For a longer pair. "truncate" shortens the longer of the two first, and "split" gives
            the best logit of the text's windows.
    """
    options = _structs.pln_reranker_options(
        precision=choose("precision", precision, PRECISIONS),
        no_fusion=not fusion,
        max_tokens=positive("max_tokens", max_tokens),
        long_texts=choose("long", long, LONG_TEXTS),
    )
    target = own_device(device, threads)
    path, handle = resolve(source, "--if-supported"), Handle(_c.reranker_free, target._use())

    def load(report: Any, warn: Any) -> None:
        options.on_progress, options.on_warning = report, warn
        _c.reranker_load(target._use(), path, options, ctypes.byref(handle))

    load_interruptibly(load, on_progress)
    reranker = Reranker.__new__(Reranker)
    reranker._handle, reranker._lock = handle, threading.Lock()
    reranker._batch_tokens, reranker._info = batch_tokens(target), _structs.pln_reranker_info()
    _c.reranker_describe(handle, reranker._info)
    return reranker
