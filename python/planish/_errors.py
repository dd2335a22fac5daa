"""The exceptions, one for each way that the libraries fail."""


class Error(Exception):
    """The base of Planish's exceptions."""


class ArgumentError(Error, ValueError):
    """A call, or data given to an op, is wrong, or an object is closed."""


class OutOfMemoryError(Error, MemoryError):
    """Host or device memory ran out."""


class FileError(Error, OSError):
    """A file is missing, or cannot be read, written or downloaded."""


class MissingFileError(FileError, FileNotFoundError):
    """Lets `except FileNotFoundError` work too."""


class FormatError(Error, ValueError):
    """A file or a text is malformed."""


class UnsupportedError(Error, NotImplementedError):
    """The request is valid, but not something that Planish or this device does."""


class DeviceError(Error, RuntimeError):
    """The device is absent or has failed."""


class LimitError(Error, ValueError):
    """A documented limit, such as the context length, was passed."""


class CancelledError(Error):
    """A call met a request to stop. Whoever asked for that catches it."""


BY_STATUS: dict[int, type[Error]] = {
    1: ArgumentError,
    2: OutOfMemoryError,
    3: FileError,
    4: FormatError,
    5: UnsupportedError,
    6: DeviceError,
    7: LimitError,
    8: CancelledError,
}
