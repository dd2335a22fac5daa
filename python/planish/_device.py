"""Devices, and the order of their work against other libraries' CUDA streams."""

import ctypes
import os
import sys
import threading
from dataclasses import dataclass
from typing import Any, Protocol

from . import _c, _structs
from ._errors import ArgumentError
from ._ffi import decode, encode, positive
from ._handle import Handle

DEFAULT_STREAM = 1  # CUDA's legacy default stream, as DLPack and the driver number it
_C_FUNCTION: Any = ctypes.CFUNCTYPE(None).__mro__[1]  # the base of them all


@dataclass(frozen=True, kw_only=True)
class DeviceInfo:
    """A device, as it was when asked."""

    name: str
    """What `Device` and every `device` option take."""
    description: str
    """The hardware, and the kernels chosen for it."""
    total_bytes: int
    free_bytes: int
    used_bytes: int
    """Held through this `Device`."""
    peak_bytes: int
    """The most that `used_bytes` has been."""
    threads: int
    phases_agree: bool
    """Whether a token has the same bits in a prompt and in a decode step."""


def _info_from(info: _structs.pln_device_info) -> DeviceInfo:
    return DeviceInfo(
        name=decode(info.name),
        description=decode(info.description),
        total_bytes=info.total_bytes,
        free_bytes=info.free_bytes,
        used_bytes=info.used_bytes,
        peak_bytes=info.peak_bytes,
        threads=info.threads,
        phases_agree=bool(info.phases_agree),
    )


def devices() -> list[DeviceInfo]:
    """The devices present, fastest first."""
    count = ctypes.c_size_t()
    _c.device_list(None, 0, count)
    infos = (_structs.pln_device_info * count.value)()
    _c.device_list(infos, len(infos), count)
    return [_info_from(info) for info in infos[: count.value]]


class Device:
    """An open device, with its own queue of work and pool of memory.

    `name` is "cpu", "cuda", "cuda:N", "vulkan", "vulkan:N", or "auto" for the fastest. `threads`
    counts host threads: by default, the cores that the process may use. `memory_limit` is the most
    bytes that it may hold. The device stays open for as long as anything refers to it.
    """

    def __init__(
        self, name: str = "auto", /, *, threads: int | None = None, memory_limit: int | None = None
    ) -> None:
        self._handle = Handle(_c.device_free)
        options = _structs.pln_device_options(
            threads=positive("threads", threads),
            memory_limit=positive("memory_limit", memory_limit),
        )
        _c.device_open(encode(name), options, ctypes.byref(self._handle))
        info = self._describe()
        self._name = decode(info.name)
        self._kind: int = info.kind
        self._index: int = info.index
        self._on_host = info.kind in (_c.DEVICE_CPU, _c.DEVICE_REFERENCE)
        if not self._on_host:
            self._handle.process = os.getpid()
        # Programs and caches are for one thread at a time. The device runs one thing at a time
        # anyway, so one lock serves them all.
        self._lock = threading.RLock()
        self._shares_memory = False  # with another library, on CUDA

    def _use(self) -> Handle:
        return self._handle.checked()

    def _describe(self) -> _structs.pln_device_info:
        info = _structs.pln_device_info()
        _c.device_describe(self._use(), info)
        return info

    @property
    def name(self) -> str:
        """Such as "cpu" or "cuda:0"."""
        return self._name

    def info(self) -> DeviceInfo:
        """The hardware, and its memory now."""
        return _info_from(self._describe())

    def synchronize(self) -> None:
        """Waits for all the work that is queued."""
        _c.device_wait(self._use())

    def register_kernel(
        self,
        name: str,
        /,
        *,
        function: Any = None,
        cuda_source: str | None = None,
        ptx: str | None = None,
        spirv: bytes | None = None,
    ) -> None:
        """Makes `name` stand for your own kernel in `Graph.custom`, on this device.

        The device takes the form that it can run, as planish/custom.h describes. `function`, for
        the CPU, is a pln_custom_function from a library that ctypes has loaded.
        """
        if function is not None and not isinstance(function, _C_FUNCTION):
            raise TypeError("function must be a C function, from ctypes.CDLL")
        code = None if spirv is None else bytes(spirv)
        kernel = _structs.pln_custom_kernel(
            function=ctypes.cast(function or 0, _structs.pln_custom_function),
            cuda_source=cuda_source,
            ptx=ptx,
            spirv=ctypes.cast(ctypes.c_char_p(code), ctypes.c_void_p),
            spirv_bytes=len(code or b""),
        )
        self._handle.needs.append(function)
        _c.custom_register(self._use(), encode(name), kernel)

    def _torch_stream(self) -> int:
        """PyTorch's current stream, if the program uses PyTorch on CUDA."""
        cuda = sys.modules.get("torch.cuda")
        if cuda is None or not cuda.is_initialized():
            return DEFAULT_STREAM
        return int(cuda.current_stream(self._index).cuda_stream) or DEFAULT_STREAM

    def _follow_others(self, *streams: int) -> None:
        """Puts later work behind what others have queued, which may use shared memory."""
        if self._shares_memory:
            for stream in {DEFAULT_STREAM, self._torch_stream(), *streams}:
                _c.device_after_stream(self._use(), stream)

    def _lead_others(self) -> None:
        """Puts others' later work behind what is queued here."""
        if self._shares_memory:
            for stream in {DEFAULT_STREAM, self._torch_stream()}:
                _c.device_before_stream(self._use(), stream)

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"<planish.Device {self._name}>"


class TorchDevice(Protocol):
    """A torch.device."""

    @property
    def type(self) -> str: ...


DeviceLike = Device | str | TorchDevice

_shared: dict[str, Device] = {}


def _name_of(device: Any) -> str:
    if not isinstance(device, str) and not hasattr(device, "type"):
        raise TypeError(f"device must be a name or a Device, not {type(device).__name__}")
    return str(device)


def shared_device(device: DeviceLike) -> Device:
    """For tensors and graphs a name always means the same Device, so that they work together."""
    if isinstance(device, Device):
        return device
    name = _name_of(device)
    if name not in _shared:
        opened = Device(name)
        _shared.setdefault(name, _shared.setdefault(opened.name, opened))
    return _shared[name]


def own_device(device: DeviceLike, threads: int | None) -> Device:
    """For a model a name means a new Device, so that closing the model frees all its memory."""
    if not isinstance(device, Device):
        return Device(_name_of(device), threads=threads)
    if threads is not None:
        raise ArgumentError("threads cannot be given with a Device, which has its own")
    return device
