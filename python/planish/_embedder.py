"""Vectors for texts."""

import ctypes
import threading
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from . import _arrays, _c, _structs
from ._arrays import Tokens
from ._device import DeviceLike, own_device
from ._ffi import choose, encode, positive
from ._handle import Handle, Resource, made_by
from ._hub import Source, resolve
from ._loading import Progress, load_interruptibly
from ._recorder import PRECISIONS, Precision

Pooling = Literal["mean", "first", "last", "max", "weighted_mean", "sqrt_mean"]

_POOLINGS = {
    None: _c.POOLING_DEFAULT,
    "mean": _c.POOLING_MEAN,
    "first": _c.POOLING_FIRST,
    "last": _c.POOLING_LAST,
    "max": _c.POOLING_MAX,
    "weighted_mean": _c.POOLING_WEIGHTED_MEAN,
    "sqrt_mean": _c.POOLING_SQRT_MEAN,
}
_NORMALIZATIONS = {
    None: _c.NORMALIZATION_DEFAULT,
    True: _c.NORMALIZATION_ON,
    False: _c.NORMALIZATION_OFF,
}
# Ctrl-C is met between calls, so each takes about this many tokens.
_CPU_TOKENS, _GPU_TOKENS = 4096, 1 << 18
_BYTES_A_TOKEN = 4


class Embedder(Resource):
    """A BERT or RoBERTa model, which embeds texts as sentence-transformers does.

    A vector's bits depend on its own text alone. Threads take turns with it.
    """

    _batch_tokens: int
    _info: _structs.pln_embedder_info
    _lock: threading.Lock

    def __init__(self) -> None:
        raise made_by(Embedder, "planish.load_embedder")

    @property
    def dimensions(self) -> int:
        """The length of a vector."""
        return int(self._info.dimensions)

    @property
    def max_tokens(self) -> int:
        """Where a text is cut, counting [CLS] and [SEP]."""
        return int(self._info.max_tokens)

    def _batches(self, items: Sequence[Sized], per_token: int) -> Iterator[slice]:
        start = tokens = 0
        for end, item in enumerate(items, 1):
            tokens += min(len(item) // per_token + 2, self.max_tokens)
            if tokens >= self._batch_tokens or end == len(items):
                yield slice(start, end)
                start, tokens = end, 0

    def embed(self, texts: str | Iterable[str], /) -> NDArray[np.float32]:
        """[dimensions] for one text, and [texts, dimensions] for several, which run in batches."""
        if isinstance(texts, str):
            return self.embed([texts]).reshape(-1)
        self._use()
        encoded = [encode(text) for text in texts]
        vectors = np.empty((len(encoded), self.dimensions), np.float32)
        for batch in self._batches(encoded, _BYTES_A_TOKEN):
            pointers = (ctypes.c_char_p * len(encoded[batch]))(*encoded[batch])
            with self._lock:
                _c.embedder_embed(self._use(), pointers, len(pointers), None, vectors[batch])
        return vectors

    def embed_tokens(self, texts: Iterable[Tokens], /) -> NDArray[np.float32]:
        """[texts, dimensions] for lists of up to `max_tokens` ids, which are taken as they are."""
        self._use()
        lists = [_arrays.token_array(tokens) for tokens in texts]
        vectors = np.empty((len(lists), self.dimensions), np.float32)
        for batch in self._batches(lists, 1):
            starts = (ctypes.c_void_p * len(lists[batch]))(*(x.ctypes.data for x in lists[batch]))
            counts = (ctypes.c_size_t * len(starts))(*map(len, lists[batch]))
            with self._lock:
                _c.embedder_embed_tokens(self._use(), starts, counts, len(starts), vectors[batch])
        return vectors


def load_embedder(
    source: Source,
    /,
    *,
    device: DeviceLike = "auto",
    threads: int | None = None,
    precision: Precision = "fast",
    fusion: bool = True,
    pooling: Pooling | None = None,
    normalize: bool | None = None,
    max_tokens: int | None = None,
    on_progress: Progress | None = None,
) -> Embedder:
    """Loads an embedding model. The options that are not listed here are those of `load`.

    Args:
        pooling: How the tokens' vectors become one; by default as in the checkpoint.
        normalize: Whether vectors have a length of one; likewise.
        max_tokens: Where a text is cut; likewise.
    """
    options = _structs.pln_embedder_options(
        precision=choose("precision", precision, PRECISIONS),
        no_fusion=not fusion,
        pooling=choose("pooling", pooling, _POOLINGS),
        normalization=choose("normalize", normalize, _NORMALIZATIONS),
        max_tokens=positive("max_tokens", max_tokens),
    )
    target = own_device(device, threads)
    path, handle = resolve(source), Handle(_c.embedder_free, target._use())

    def load(report: Any, warn: Any) -> None:
        options.on_progress, options.on_warning = report, warn
        _c.embedder_load(target._use(), path, options, ctypes.byref(handle))

    load_interruptibly(load, on_progress)
    embedder = Embedder.__new__(Embedder)
    embedder._handle, embedder._lock = handle, threading.Lock()
    embedder._batch_tokens = _CPU_TOKENS if target._on_host else _GPU_TOKENS
    embedder._info = _structs.pln_embedder_info()
    _c.embedder_describe(handle, embedder._info)
    return embedder
