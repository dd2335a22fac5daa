"""Checkpoints, for building a model of your own from ops."""

import ctypes
import json
from dataclasses import dataclass
from typing import Any

from . import _arrays, _c, _structs
from ._arrays import DTypeLike
from ._device import DeviceLike, shared_device
from ._errors import ArgumentError
from ._ffi import decode, encode
from ._handle import Handle, Resource
from ._hub import Source, resolve
from ._loading import load_interruptibly
from ._tensor import Tensor


@dataclass(frozen=True, kw_only=True)
class TensorInfo:
    """One tensor of a checkpoint."""

    shape: tuple[int, ...]
    """In elements, however they are packed."""
    encoding: str
    """For people: "bf16", "Q4_K" or "affine4/g64"."""
    nbytes: int
    """In the file."""


def opener(path: bytes, handle: Handle, *, weights: bool) -> Any:
    """What `load_interruptibly` takes, to open a checkpoint into `handle`."""

    def open_checkpoint(on_progress: object, on_warning: object) -> None:
        options = _structs.pln_checkpoint_options(on_warning=on_warning, no_weights=not weights)
        _c.checkpoint_open(path, options, ctypes.byref(handle))

    return open_checkpoint


class Checkpoint(Resource):
    """A folder of safetensors, an MLX folder, a GGUF file, or a hub model in one of those forms.

    Whatever the file, the config and the tensors' names and shapes are Hugging Face's. Opening it
    reads headers alone, and what is loaded from it outlives it.
    """

    def __init__(self, source: Source, /) -> None:
        handle = Handle(_c.checkpoint_free)
        load_interruptibly(opener(resolve(source), handle, weights=True), None)
        self._handle = handle

    @property
    def format(self) -> str:
        """One of "safetensors", "mlx" and "gguf"."""
        handle = self._use()
        return decode(_c.checkpoint_format(handle))

    @property
    def config(self) -> dict[str, Any]:
        """config.json, or the same settings drawn from a GGUF file's keys."""
        handle = self._use()
        return dict(json.loads(decode(_c.checkpoint_config(handle))))

    @property
    def metadata(self) -> dict[str, str]:
        """The file's own keys, with their values as text."""
        handle = self._use()
        key, value = _c.checkpoint_metadata_key, _c.checkpoint_metadata_value
        return {
            decode(key(handle, index)): decode(value(handle, index))
            for index in range(_c.checkpoint_metadata_count(handle))
        }

    @property
    def tensors(self) -> dict[str, TensorInfo]:
        """Its tensors by name. A quantised weight's scales and biases are part of it."""
        handle = self._use()
        count = _c.checkpoint_tensor_count(handle)
        infos = (_c.checkpoint_tensor(handle, index).contents for index in range(count))
        return {
            decode(info.name): TensorInfo(
                shape=_arrays.shape_of(info.shape),
                encoding=decode(info.type),
                nbytes=info.file_bytes,
            )
            for info in infos
        }

    def load_tensor(
        self, name: str, /, *, dtype: DTypeLike = "float32", device: DeviceLike = "cpu"
    ) -> Tensor:
        """A tensor as plain floats, decoded if it is quantised."""
        target, code = shared_device(device), _arrays.c_dtype(dtype)
        handle = Handle(_c.tensor_free, target._use())
        _c.checkpoint_load_tensor(
            self._use(), encode(name), target._use(), code, ctypes.byref(handle)
        )
        return Tensor._around(handle, target)

    def load_weight(
        self,
        name: str,
        /,
        *,
        transposed: bool = False,
        rows: range | None = None,
        device: DeviceLike = "cpu",
    ) -> Tensor:
        """A matrix, or a stack of them, as a packed weight in the encoding that it has on disk.

        Args:
            transposed: Swaps the last two axes of a dense weight that is stored as [K, N].
            rows: The rows to take from each matrix, after that: how a joined weight is split.
        """
        options = _structs.pln_load_options(transposed=transposed)
        if rows is not None:
            if rows.step != 1 or not rows:
                raise ArgumentError(f"rows is {rows}, expected consecutive rows")
            options.first_row, options.row_count = rows.start, len(rows)
        target = shared_device(device)
        handle = Handle(_c.tensor_free, target._use())
        _c.checkpoint_load_weight(
            self._use(), encode(name), target._use(), options, ctypes.byref(handle)
        )
        return Tensor._around(handle, target)
