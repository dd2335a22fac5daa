"""Vectors for texts."""

import contextlib
import ctypes
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from . import _arrays, _c, _structs
from ._arrays import Tokens
from ._device import Device, DeviceLike, own_device
from ._errors import LimitError
from ._ffi import choose, encode, positive
from ._handle import Handle, Resource, made_by
from ._hub import Source, resolve
from ._loading import Progress, load_interruptibly
from ._recorder import PRECISIONS, Precision

Pooling = Literal["mean", "cls", "first", "last", "max", "weighted_mean", "sqrt_mean"]
Long = Literal["refuse", "truncate", "split"]

_POOLINGS = {
    None: _c.POOLING_DEFAULT,
    "mean": _c.POOLING_MEAN,
    "cls": _c.POOLING_FIRST,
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
LONG_TEXTS = {
    None: _c.LONG_DEFAULT,
    "refuse": _c.LONG_REFUSE,
    "truncate": _c.LONG_TRUNCATE,
    "split": _c.LONG_SPLIT,
}


def batch_tokens(device: Device) -> int:
    """Ctrl-C is met between calls, so each takes about this many tokens."""
    return 4096 if device._on_host else 1 << 18


def estimate_tokens(text: bytes) -> int:
    return len(text) // 4 + 2


def batches(sizes: Sequence[int], most: int) -> Iterator[slice]:
    start = tokens = 0
    for end, size in enumerate(sizes, 1):
        tokens += size
        if tokens >= most or end == len(sizes):
            yield slice(start, end)
            start, tokens = end, 0


@contextlib.contextmanager
def call_options(
    batch: slice, max_tokens: int, long: Long | None, prompt_name: str | None = None
) -> Iterator[_structs.pln_embedding_options]:
    """The options for one batch. If it is refused for a long text, the error names the way out."""
    counts = (ctypes.c_size_t * (batch.stop - batch.start))()
    try:
        yield _structs.pln_embedding_options(
            token_counts=counts,
            prompt_name=None if prompt_name is None else encode(prompt_name),
            texts_before=batch.start,
            long_texts=choose("long", long, LONG_TEXTS),
        )
    except LimitError as error:
        if max(counts) <= max_tokens:
            raise
        raise LimitError(f'{error}: see long="truncate" and long="split"') from None


class Embedder(Resource):
    """A model that embeds texts as sentence-transformers does.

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
        """The most tokens in a text, counting [CLS] and [SEP]."""
        return int(self._info.max_tokens)

    def embed(
        self,
        texts: str | Iterable[str],
        /,
        *,
        prompt_name: str | None = None,
        long: Long | None = None,
    ) -> NDArray[np.float32]:
        """[dimensions] for one text, and [texts, dimensions] for several, which run in batches.

        Args:
            prompt_name: One of the checkpoint's prompts, such as "query", to put before each text.
            long: As in `load_embedder`, for this call.
        """
        if isinstance(texts, str):
            return self.embed([texts], prompt_name=prompt_name, long=long).reshape(-1)
        self._use()
        encoded = [encode(text) for text in texts]
        vectors = np.empty((len(encoded), self.dimensions), np.float32)
        for batch in batches(list(map(estimate_tokens, encoded)), self._batch_tokens):
            pointers = (ctypes.c_char_p * len(encoded[batch]))(*encoded[batch])
            with call_options(batch, self.max_tokens, long, prompt_name) as options, self._lock:
                _c.embedder_embed(self._use(), pointers, len(pointers), options, vectors[batch])
        return vectors

    def embed_tokens(self, texts: Iterable[Tokens], /) -> NDArray[np.float32]:
        """[texts, dimensions] for lists of up to `max_tokens` ids, which are taken as they are."""
        self._use()
        lists = [_arrays.token_array(tokens) for tokens in texts]
        vectors = np.empty((len(lists), self.dimensions), np.float32)
        for batch in batches(list(map(len, lists)), self._batch_tokens):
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
    long: Long = "refuse",
    on_progress: Progress | None = None,
) -> Embedder:
    """Loads an embedding model. The options that are not listed here are those of `load`.

    Args:
        pooling: How the tokens' vectors become one; by default as in the checkpoint.
        normalize: Whether vectors have a length of one; likewise.
        max_tokens: The most in a text; likewise.
        long: For a longer text. "truncate" drops its end, as sentence-transformers does, and
            "split" pools the vectors of its windows.
    """
    options = _structs.pln_embedder_options(
        precision=choose("precision", precision, PRECISIONS),
        no_fusion=not fusion,
        pooling=choose("pooling", pooling, _POOLINGS),
        normalization=choose("normalize", normalize, _NORMALIZATIONS),
        max_tokens=positive("max_tokens", max_tokens),
        long_texts=choose("long", long, LONG_TEXTS),
    )
    target = own_device(device, threads)
    path, handle = resolve(source, "--if-supported"), Handle(_c.embedder_free, target._use())

    def load(report: Any, warn: Any) -> None:
        options.on_progress, options.on_warning = report, warn
        _c.embedder_load(target._use(), path, options, ctypes.byref(handle))

    load_interruptibly(load, on_progress)
    embedder = Embedder.__new__(Embedder)
    embedder._handle, embedder._lock = handle, threading.Lock()
    embedder._batch_tokens = batch_tokens(target)
    embedder._info = _structs.pln_embedder_info()
    _c.embedder_describe(handle, embedder._info)
    return embedder
