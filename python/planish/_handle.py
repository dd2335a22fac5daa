"""Who frees what.

A Handle frees its C object when the last reference to it goes. A public object holds one reference,
which `close` drops, and every call in progress holds another. So no order of closing and no race
between threads can free what is in use.
"""

import ctypes
import os
from typing import Any, NoReturn, TypeVar

from ._errors import ArgumentError, DeviceError
from ._ffi import Function

_Self = TypeVar("_Self", bound="Resource")


class Handle(ctypes.c_void_p):
    """A pointer to a C object, null until a constructor stores one through it.

    It keeps `needs` alive until after `free` has run. With no `free`, the object is only lent.
    """

    _getpid = staticmethod(os.getpid)  # module globals may be gone when Python exits

    def __init__(self, free: Function | None, *needs: object) -> None:
        super().__init__()
        self._free = free.raw if free else None
        self.needs = list(needs)
        # The only process that may touch the object, if it is on a GPU or has several ranks.
        self.process: int | None = next(
            (need.process for need in needs if isinstance(need, Handle) and need.process), None
        )

    def is_stranded(self) -> bool:
        """Whether it came through fork(), which GPU drivers do not survive."""
        return self.process is not None and self.process != self._getpid()

    def checked(self) -> "Handle":
        """Itself, if this process may use it."""
        if self.is_stranded():
            raise DeviceError(
                "a GPU's objects, groups and split models cannot be used after fork(): use spawn"
            )
        return self

    def free(self) -> None:
        """Frees it now: only for a handle that no other thread can have."""
        if self.value and self._free and not self.is_stranded():
            pointer, self.value = self.value, None
            self._free(pointer)

    __del__ = free

    def __reduce__(self) -> NoReturn:
        raise TypeError("Planish's objects cannot be pickled or copied")


class Resource:
    """Holds memory until it is closed, its `with` block ends, or it is collected."""

    _handle: Handle | None = None

    def _use(self) -> Handle:
        handle = self._handle
        if handle is None:
            raise ArgumentError(f"the {type(self).__name__.lower()} is closed")
        return handle.checked()

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return self._handle is None

    def close(self) -> None:
        """Frees it, once nothing else needs it. Any later use raises ArgumentError."""
        self._handle = None

    def __enter__(self: _Self) -> _Self:
        self._use()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> str | tuple[Any, ...]:
        raise TypeError(f"a {type(self).__name__} cannot be pickled or copied")


def made_by(cls: type, how: str) -> TypeError:
    """The error for a class that has no public constructor."""
    return TypeError(f"a {cls.__name__} comes from {how}")
