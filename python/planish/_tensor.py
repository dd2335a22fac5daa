"""Tensors, and sharing their memory with other libraries through DLPack."""

import contextlib
import ctypes
import math
import sys
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from . import _arrays, _c, _dlpack
from ._arrays import DTYPE_NAMES, DTYPES, DTypeLike, ShapeLike
from ._device import DEFAULT_STREAM, Device, DeviceLike, shared_device
from ._errors import ArgumentError, DeviceError, UnsupportedError
from ._handle import Handle, Resource, made_by

# DLPack's numbers.
_CPU, _CUDA, _CUDA_HOST, _VULKAN, _CUDA_MANAGED = 1, 2, 3, 7, 13
_READ_ONLY, _COPIED = 1, 2
_NO_STREAM = -1
_ELEMENTS = {"float32": (2, 32), "float16": (2, 16), "bfloat16": (4, 16), "int32": (0, 32)}
_ELEMENT_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}

_COPY_HINT = "planish.tensor makes a copy"


class SupportsDLPack(Protocol):
    """A NumPy array, a PyTorch tensor, a Tensor, or another library's like."""

    @property
    def __dlpack__(self) -> Any: ...

    def __dlpack_device__(self) -> Any: ...


class Tensor(Resource):
    """A contiguous array on a device, or a packed weight.

    `numpy.from_dlpack` and `torch.from_dlpack` share its memory, which lasts for as long as they
    need it. Any number of threads may use a tensor.
    """

    _device: Device
    _shape: tuple[int, ...]
    _dtype: str
    _nbytes: int
    _readonly: bool

    def __init__(self) -> None:
        raise made_by(Tensor, "planish.tensor, planish.zeros or planish.from_dlpack")

    @staticmethod
    def _around(handle: Handle, device: Device, readonly: bool = False) -> "Tensor":
        self = Tensor.__new__(Tensor)
        self._handle, self._device, self._readonly = handle, device, readonly
        self._shape = _arrays.shape_of(_c.tensor_shape(handle))
        self._dtype = DTYPE_NAMES[_c.tensor_dtype(handle)]
        self._nbytes = _c.tensor_bytes(handle)
        return self

    @property
    def device(self) -> Device:
        """Where it is."""
        return self._device

    @property
    def shape(self) -> tuple[int, ...]:
        """Its sizes, outermost first."""
        return self._shape

    @property
    def dtype(self) -> str:
        """One of "float32", "float16", "bfloat16" and "int32", or "packed" for a weight."""
        return self._dtype

    @property
    def nbytes(self) -> int:
        """The device memory that its elements take."""
        return self._nbytes

    @property
    def readonly(self) -> bool:
        """Whether it is a packed weight, or shares the memory of a read-only array."""
        return self._readonly or self._dtype == "packed"

    def _use_plain(self) -> Handle:
        if self._dtype == "packed":
            raise ArgumentError("the tensor is a packed weight, whose layout is private")
        return self._use()

    def _use_writable(self) -> Handle:
        if self._readonly:
            raise ArgumentError("the array is read-only, and cannot be written")
        return self._use_plain()

    def _read(self) -> NDArray[Any]:
        handle = self._use_plain()
        array = np.empty(self._shape, "uint16" if self._dtype == "bfloat16" else self._dtype)
        self._device._follow_others()
        _c.tensor_read(handle, array, array.nbytes)
        return array

    def numpy(self) -> NDArray[Any]:
        """A copy on the host, from any device. NumPy lacks bfloat16, so that becomes float32."""
        array = self._read()
        if self._dtype != "bfloat16":
            return array
        wide = np.empty(self._shape, np.float32)
        _c.convert(_c.BF16, array, _c.F32, wide, wide.size)
        return wide

    def write(self, data: Any, /) -> None:
        """Replaces the elements with a copy of `data`, which has this shape."""
        handle = self._use_writable()
        source = _on_cuda(data, self._device, self._dtype)
        array = source or _arrays.elements(data, self._dtype)[0]
        if array.shape != self._shape:
            raise ArgumentError(f"the data has shape {array.shape}, expected {self._shape}")
        self._device._follow_others()
        if isinstance(array, Tensor):
            _c.tensor_copy(handle, 0, array._use(), 0, self._nbytes)
        else:
            _c.tensor_write(handle, array, array.nbytes)
        if self._device._shares_memory:
            self._device.synchronize()

    def view(self, shape: ShapeLike, /, *, offset: int = 0, dtype: DTypeLike = None) -> "Tensor":
        """Another tensor on this one's memory, from `offset` of this one's elements on."""
        base = self._use_plain()
        name = self._dtype if dtype is None else _arrays.dtype_name(dtype)
        start = offset * (self._nbytes // math.prod(self._shape))
        handle = Handle(_c.tensor_free, base)
        _c.tensor_view(base, start, DTYPES[name], _arrays.c_shape(shape), ctypes.byref(handle))
        return Tensor._around(handle, self._device, self._readonly)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        """Shares the memory where NumPy can, and otherwise copies it."""
        if self._device._on_host and self._dtype in ("float32", "float16", "int32") and not copy:
            array = np.from_dlpack(self)
            if copy is None or dtype is None or array.dtype == dtype:
                return np.asarray(array, dtype)
        if copy is False:
            raise ArgumentError(f"NumPy cannot have {self!r} in that form without a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        if self._device._on_host:
            return _CPU, 0
        return _CUDA if self._device._kind == _c.DEVICE_CUDA else _VULKAN, self._device._index

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Lends the memory, as the Python array API standard describes."""
        self._use()
        if self._dtype == "packed":
            raise BufferError("a packed weight cannot be shared: its layout is private")
        versioned = max_version is not None and max_version[0] >= 1
        moves = dl_device is not None and tuple(dl_device) != self.__dlpack_device__()
        if moves and (copy is False or tuple(dl_device or ()) != (_CPU, 0)):
            raise BufferError(f"a tensor on {self._device} can only be copied, to the CPU")
        if moves or copy:
            target = shared_device("cpu") if moves else self._device
            return _new(target, self._dtype, self._shape, self._read())._lend(
                stream, versioned, _COPIED
            )
        if self._readonly and not versioned:
            raise BufferError("a read-only tensor can be shared only through DLPack 1.0 or later")
        return self._lend(stream, versioned, _READ_ONLY if self._readonly else 0)

    def _lend(self, stream: int | None, versioned: bool, flags: int) -> object:
        handle, device = self._use(), self._device
        address = ctypes.c_void_p()
        try:
            _c.tensor_memory(handle, ctypes.byref(address))
        except UnsupportedError as error:
            raise BufferError(f"{error}: Tensor.numpy makes a copy") from None
        owner: object = handle
        if device._on_host:
            device.synchronize()
        else:
            owner = _CudaLoan(handle, device, stream or DEFAULT_STREAM)
        place, element = self.__dlpack_device__(), _ELEMENTS[self._dtype]
        return _dlpack.lend(
            owner, address.value or 0, place, element, self._shape, flags, versioned
        )

    def __repr__(self) -> str:
        state = ", closed" if self.closed else ""
        return f"<planish.Tensor {self._dtype}{list(self._shape)} on {self._device}{state}>"


class _CudaLoan:
    """Device memory in another library's hands."""

    _is_finalizing = staticmethod(sys.is_finalizing)
    _streams: tuple[int, ...] = ()

    def __init__(self, handle: Handle, device: Device, stream: int) -> None:
        self._handle, self._device = handle, device
        device._shares_memory = True
        if stream != _NO_STREAM:
            _c.device_before_stream(device._use(), stream)
        # PyTorch never destroys its streams. Another library's may be gone when the loan ends.
        if stream == device._torch_stream():
            self._streams = (stream,)

    def __del__(self) -> None:
        """The consumer lets go while its kernels may still run, and the memory may be reused."""
        if not self._is_finalizing():
            with contextlib.suppress(DeviceError):
                self._device._follow_others(*self._streams)


def _new(device: Device, dtype: str, shape: ShapeLike, array: NDArray[Any] | None) -> Tensor:
    handle = Handle(_c.tensor_free, device._use())
    _c.tensor_new(device._use(), DTYPES[dtype], _arrays.c_shape(shape), array, ctypes.byref(handle))
    return Tensor._around(handle, device)


def _place_of(data: Any) -> str:
    """The name of the device that holds an array."""
    if not hasattr(data, "__dlpack_device__"):
        raise TypeError(f"expected an array or a tensor, not {type(data).__name__}: {_COPY_HINT}")
    kind, index = data.__dlpack_device__()
    if kind in (_CPU, _CUDA_HOST):
        return "cpu"
    if kind in (_CUDA, _CUDA_MANAGED):
        return f"cuda:{index}"
    if kind == _VULKAN:
        raise UnsupportedError(f"memory on Vulkan cannot be shared: {_COPY_HINT}")
    raise UnsupportedError(f"the array is on a device of DLPack's type {int(kind)}")


def _on_cuda(data: Any, device: Device, dtype: str) -> Tensor | None:
    """`data` as a tensor, if it can be copied to `device` without passing through the host."""
    if device._kind != _c.DEVICE_CUDA or not hasattr(data, "__dlpack_device__"):
        return None
    if tuple(data.__dlpack_device__()) != (_CUDA, device._index):
        return None
    if str(data.dtype).removeprefix("torch.") != dtype:
        return None
    return from_dlpack(
        data.detach().contiguous() if _arrays.is_torch(data) else data, device=device
    )


def _is_row_major(shape: tuple[int, ...], strides: tuple[int, ...] | None) -> bool:
    return strides is None or all(
        size <= 1 or stride == math.prod(shape[axis + 1 :])
        for axis, (size, stride) in enumerate(zip(shape, strides, strict=True))
    )


def from_dlpack(array: SupportsDLPack, /, *, device: DeviceLike | None = None) -> Tensor:
    """A tensor on the memory of a NumPy array, a PyTorch tensor or the like. It never copies.

    The array must be contiguous, of a dtype that `Tensor` has, and in the memory of `device`, which
    by default is wherever the array is. It stays alive for as long as anything uses the tensor.
    """
    if isinstance(array, Tensor) and (device is None or shared_device(device) is array.device):
        return _alias(array)
    place = _place_of(array)
    target = shared_device(place if device is None else device)
    if place != ("cpu" if target._on_host else target.name):
        raise ArgumentError(f"the array is on {place}, not {target}: {_COPY_HINT} there")
    request = {} if target._on_host else {"stream": DEFAULT_STREAM}
    try:
        capsule = array.__dlpack__(max_version=(1, 0), **request)
    except TypeError:  # a producer from before DLPack 1.0
        capsule = array.__dlpack__(**request)
    keeper, address, (code, bits, lanes), shape, strides, flags = _dlpack.borrow(capsule)

    dtype = next((name for name, kind in _ELEMENTS.items() if kind == (code, bits)), None)
    if dtype is None or lanes != 1:
        found = f"{_ELEMENT_KINDS.get(code, 'an unknown dtype of ')}{bits}"
        raise ArgumentError(
            f"the array is {found}, expected {' or '.join(DTYPES)}: {_COPY_HINT} and converts it"
        )
    if not _is_row_major(shape, strides):
        raise ArgumentError(
            f"the array is not contiguous (shape {shape}, strides {strides}): "
            f"{_COPY_HINT}, as do numpy.ascontiguousarray and PyTorch's contiguous"
        )
    if not target._on_host:
        target._shares_memory = True
    handle = Handle(_c.tensor_free, target._use(), keeper)
    _c.tensor_wrap(
        target._use(), DTYPES[dtype], _arrays.c_shape(shape), address, ctypes.byref(handle)
    )
    return Tensor._around(handle, target, bool(flags & _READ_ONLY))


def _alias(original: Tensor) -> Tensor:
    """The same tensor, to be closed on its own."""
    return Tensor._around(original._use(), original._device, original._readonly)


def tensor(data: Any, /, *, dtype: DTypeLike = None, device: DeviceLike = "cpu") -> Tensor:
    """A tensor holding a copy of an array, a PyTorch tensor, a Tensor or nested lists.

    Without a `dtype`, 16-bit floats stay as they are, other floats become float32, and integers
    become int32.
    """
    array, name = _arrays.elements(data, dtype)
    return _new(shared_device(device), name, array.shape, array)


def zeros(
    shape: ShapeLike, /, *, dtype: DTypeLike = "float32", device: DeviceLike = "cpu"
) -> Tensor:
    """A tensor of zeros."""
    return _new(shared_device(device), _arrays.dtype_name(dtype), shape, None)
