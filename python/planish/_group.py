"""Devices that work on one job. planish/group.h has the rules."""

import ctypes
import os
import threading
from collections.abc import Sequence

from . import _c, _structs
from ._device import Device, DeviceLike, own_device
from ._ffi import encode, positive
from ._handle import Handle, Resource, made_by


def _options(timeout: float | None) -> _structs.pln_group_options:
    return _structs.pln_group_options(timeout_seconds=positive("timeout", timeout))


class Group(Resource):
    """One rank of a group: a thread or a process, with one device.

    Every rank makes the same collective calls in the same order, as it does `Graph.all_gather`,
    `Graph.all_reduce` and `Graph.broadcast`. If one dies, leaves, or is waited for longer than
    `timeout` seconds (60 by default), those raise DeviceError on all the others.
    """

    _device: Device
    _lock: threading.Lock

    def __init__(self) -> None:
        raise made_by(Group, "Group.of_threads or Group.join")

    @staticmethod
    def _around(pointer: int | None, device: Device) -> "Group":
        self = Group.__new__(Group)
        self._handle = Handle(_c.group_free, device._use())
        self._handle.value = pointer
        self._handle.process = os.getpid()  # a forked child has none of the other ranks
        self._device, self._lock = device, threading.Lock()
        return self

    @staticmethod
    def of_threads(devices: Sequence[DeviceLike], *, timeout: float | None = None) -> list["Group"]:
        """A rank for each device, to be used by a thread each."""
        opened = [own_device(device, None) for device in devices]
        pointers = ctypes.c_void_p * len(opened)
        handles, ranks = [device._use() for device in opened], pointers()
        _c.group_new(pointers(*(h.value for h in handles)), len(opened), _options(timeout), ranks)
        return [Group._around(rank, device) for rank, device in zip(ranks, opened, strict=True)]

    @staticmethod
    def join(device: DeviceLike = "cpu", *, timeout: float | None = None) -> "Group":
        """This process's rank among those that mpiexec started, all of which call this."""
        opened, made = own_device(device, None), ctypes.c_void_p()
        _c.group_join(opened._use(), _options(timeout), ctypes.byref(made))
        return Group._around(made.value, opened)

    @property
    def device(self) -> Device:
        """This rank's, on which its graphs must be."""
        return self._device

    @property
    def rank(self) -> int:
        """Its number, from 0."""
        return int(_c.group_rank(self._use()))

    @property
    def size(self) -> int:
        """How many ranks there are."""
        return int(_c.group_size(self._use()))

    def broadcast(self, data: bytes = b"", /, *, root: int = 0) -> bytes:
        """The root's data. The others wait for the root as long as it lives."""
        size = ctypes.c_uint64(len(data))
        with self._lock:
            _c.group_broadcast(self._use(), root, ctypes.byref(size), ctypes.sizeof(size))
            buffer = ctypes.create_string_buffer(data if self.rank == root else b"", size.value + 1)
            _c.group_broadcast(self._use(), root, buffer, size.value)
        return buffer.raw[:-1]

    def gather(self, data: bytes, /) -> list[bytes]:
        """Each rank's data, which is of one length on all."""
        size = len(data)
        buffer = ctypes.create_string_buffer(size * self.size + 1)
        with self._lock:
            _c.group_gather(self._use(), data, size, buffer)
        gathered = buffer.raw
        return [gathered[rank * size : (rank + 1) * size] for rank in range(self.size)]

    def abort(self, reason: str, /) -> None:
        """Fails the group, so that no rank goes on waiting for this one."""
        _c.group_abort(self._use(), encode(reason))
