"""The devices that share a model."""

import ctypes
import os
from typing import Literal

from . import _c, _structs
from ._device import Device, DeviceLike, own_device
from ._errors import ArgumentError
from ._ffi import choose, positive
from ._group import Group
from ._handle import Handle

Split = Literal["tensors", "layers"]
SPLITS = {"tensors": _c.SPLIT_TENSORS, "layers": _c.SPLIT_LAYERS}


def _open_all(wanted: list[DeviceLike], threads: int | None) -> list[Device]:
    """The CPUs among them divide the threads."""
    if not wanted:
        raise ArgumentError("the list of devices is empty")
    if (cpus := wanted.count("cpu")) < 2:
        return [own_device(device, threads) for device in wanted]
    each = max(Device("cpu", threads=threads).info().threads // cpus, 1)
    return [own_device(device, each if device == "cpu" else threads) for device in wanted]


class Ranks:
    """A pln_ranks, with this process's devices and the handles that must outlive the model."""

    def __init__(
        self,
        device: DeviceLike | list[DeviceLike] | Group,
        threads: int | None,
        split: Split | None,
        timeout: float | None,
    ) -> None:
        self.struct = _structs.pln_ranks(split=choose("split", split, SPLITS) if split else 0)
        self.follows = isinstance(device, Group) and device.rank > 0
        if isinstance(device, Group):
            if threads is not None or timeout is not None:
                raise ArgumentError("a Group has its own threads and timeout")
            self.devices, self.handles = [device.device], [device._use()]
            self.struct.group = self.handles[0]
            return
        if isinstance(device, str):
            device = [*device.split(",")]
        self.devices = _open_all(device if isinstance(device, list) else [device], threads)
        self.handles = [opened._use() for opened in self.devices]
        self.struct.devices = (ctypes.c_void_p * len(self.handles))(*self.handles)
        self.struct.device_count = len(self.handles)
        self.struct.timeout_seconds = positive("rank_timeout", timeout)
        if len(self.devices) > 1:  # a forked child has none of the other ranks' threads
            self.handles.append(Handle(None))
            self.handles[-1].process = os.getpid()
