"""Pools of attention pages and of recurrent slots."""

import ctypes
from typing import Literal

from . import _arrays, _c, _structs
from ._arrays import DTypeLike
from ._device import Device, DeviceLike, shared_device
from ._ffi import Function, Struct, positive
from ._handle import Handle, Resource

PAGE_TOKENS: int = _c.PAGE_TOKENS
"""The positions that one page of an attention cache holds."""


class Cache(Resource):
    """A pool of pages, each with the keys and values of PAGE_TOKENS positions in every layer.

    The caller decides which page serves which sequence: see `Graph.cache_write`.

    Args:
        layers: How many layers share the pool.
        heads: Key and value heads.
        head_size: At most 512.
        value_size: That of the values, if it differs.
        dtype: A float dtype; float16 by default.
        bits: Quantises the keys and values, in place of a dtype.
        pages: How many to start with. Their contents are undefined.
    """

    def __init__(
        self,
        *,
        layers: int,
        heads: int,
        head_size: int,
        value_size: int | None = None,
        dtype: DTypeLike = None,
        bits: Literal[4, 8] | None = None,
        pages: int = 0,
        device: DeviceLike = "cpu",
    ) -> None:
        layout = _structs.pln_cache_layout(
            layers=layers,
            heads=heads,
            head_size=head_size,
            value_size=positive("value_size", value_size),
            dtype=0 if dtype is None else _arrays.c_dtype(dtype),
            bits=positive("bits", bits),
        )
        self._open(_c.cache_new, layout, device, pages)

    @classmethod
    def recurrent(
        cls,
        *,
        layers: int,
        channels: int = 0,
        taps: int = 0,
        heads: int = 0,
        key_size: int = 0,
        value_size: int = 0,
        pages: int = 0,
        device: DeviceLike = "cpu",
    ) -> "Cache":
        """A cache whose pages are slots, each with one sequence's state in every layer.

        `channels` and `taps` are for `Graph.causal_conv`. `heads`, which counts value heads, and
        the two sizes are for `Graph.gated_delta`.
        """
        layout = _structs.pln_recurrent_layout(
            layers=layers,
            channels=channels,
            taps=taps,
            heads=heads,
            key_size=key_size,
            value_size=value_size,
        )
        self = cls.__new__(cls)
        self._open(_c.cache_new_recurrent, layout, device, pages)
        return self

    def _open(self, make: Function, layout: Struct, device: DeviceLike, pages: int) -> None:
        self._device = shared_device(device)
        handle = Handle(_c.cache_free, self._device._use())
        make(self._device._use(), layout, ctypes.byref(handle))
        self._handle = handle
        self.reserve(pages)

    @property
    def device(self) -> Device:
        """Where it is."""
        return self._device

    @property
    def pages(self) -> int:
        """How many pages it has. They are numbered from 0."""
        with self._device._lock:
            return int(_c.cache_pages(self._use()))

    @property
    def page_bytes(self) -> int:
        """The device memory that one page takes."""
        return int(_c.cache_page_bytes(self._use()))

    def reserve(self, pages: int, /) -> None:
        """Grows the pool to `pages`, if it has fewer. Contents and programs stay valid."""
        with self._device._lock:
            _c.cache_reserve(self._use(), pages)

    def copy_page(self, *, source: int, target: int) -> None:
        """Copies one page over another: how a sequence is forked, or a slot kept and restored."""
        with self._device._lock:
            _c.cache_copy_page(self._use(), target, source)
