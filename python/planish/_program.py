"""Compiled graphs."""

import ctypes
from dataclasses import dataclass
from typing import Literal

from . import _c, _structs
from ._device import Device
from ._ffi import choose, decode
from ._handle import Handle, Resource, made_by

_FORMATS = {"text": _c.EXPLAIN_TEXT, "dot": _c.EXPLAIN_DOT, "perfetto": _c.EXPLAIN_PERFETTO}


@dataclass(frozen=True, kw_only=True)
class KernelInfo:
    """One kernel of a program."""

    ops: str
    """What it fuses, as in "rms_norm + linear + add"."""
    nbytes: int
    """Read and written, without cache pages."""
    seconds: float
    """From the latest `Program.profile`; 0 before one."""
    slow_path: str | None = None
    """Why this device runs it well below the speed of its like, if it does."""


class Program(Resource):
    """A compiled graph, which reads its inputs' memory afresh at each run.

    It keeps its tensors, arrays and caches alive. Threads take turns with it.
    """

    _device: Device

    def __init__(self) -> None:
        raise made_by(Program, "Graph.compile")

    @staticmethod
    def _around(handle: Handle, device: Device) -> "Program":
        self = Program.__new__(Program)
        self._handle, self._device = handle, device
        return self

    def run(self) -> None:
        """Runs it and waits. Bad data, such as an id out of range, raises ArgumentError."""
        with self._device._lock:
            self._device._follow_others()
            _c.run(self._use())

    def submit(self) -> None:
        """Queues a run. On a GPU this returns before the run has ended."""
        with self._device._lock:
            self._device._follow_others()
            _c.submit(self._use(), None)
            self._device._lead_others()

    def wait(self) -> None:
        """Waits for the runs that were submitted, and raises the first failure among them."""
        with self._device._lock:
            _c.wait(self._use(), 0)

    def profile(self, *, runs: int = 10) -> list[KernelInfo]:
        """Times each kernel, as the best of `runs`. Those runs and one more all have effect."""
        with self._device._lock:
            self._device._follow_others()
            _c.program_profile(self._use(), runs)
            return self.kernels

    def explain(self, *, format: Literal["text", "dot", "perfetto"] = "text") -> str:
        """A report on the kernels, the fusions made and missed, the arena and any profile.

        "dot" is for Graphviz. "perfetto" is the latest profile, as trace-event JSON.
        """
        handle, text = self._use(), ctypes.c_void_p()
        with self._device._lock:
            _c.program_explain(handle, choose("format", format, _FORMATS), text)
            return decode(ctypes.string_at(text))

    def _describe(self) -> _structs.pln_program_info:
        info = _structs.pln_program_info()
        with self._device._lock:
            _c.program_describe(self._use(), info)
        return info

    @property
    def kernels(self) -> list[KernelInfo]:
        """The kernels, in the order that they run."""
        kernels, info = [], _structs.pln_kernel_info()
        with self._device._lock:
            for index in range(self._describe().kernels):
                _c.program_kernel(self._use(), index, info)
                kernels.append(
                    KernelInfo(
                        ops=decode(info.ops),
                        nbytes=info.bytes,
                        seconds=info.seconds,
                        slow_path=decode(info.slow_path) if info.slow_path else None,
                    )
                )
        return kernels

    @property
    def arena_bytes(self) -> int:
        """The device memory that it holds for intermediates."""
        return int(self._describe().arena_bytes)
