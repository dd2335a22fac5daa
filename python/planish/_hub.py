"""From a path or a hub name to a local path, through the command's own downloader."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from _planish_command import COMMAND

from ._errors import ArgumentError, FileError, MissingFileError, UnsupportedError
from ._ffi import message

Source = str | os.PathLike[str]

_LAST_ERROR = re.compile(r".*planish: ([^\r\n]*)", re.DOTALL)
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(:.+)?")


def existing(path: Source) -> bytes:
    """A path for C, which has to exist."""
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise ArgumentError("the path holds a NUL character")
    if encoded.startswith(b"~") and not os.path.lexists(encoded):
        encoded = os.path.expanduser(encoded)
    if not os.path.lexists(encoded):
        raise MissingFileError(f"{message(os.fsencode(path))}: No such file or directory")
    return encoded


def resolve(source: Source, *options: str) -> bytes:
    """The local path of a checkpoint. Only a str can be a hub name, and a path comes first.

    The options are those of `planish download`.
    """
    if isinstance(source, str) and _HUB_NAME.fullmatch(source) and not os.path.lexists(source):
        return _run_download(source, options)
    return existing(source)


def download(name: str, /) -> Path:
    """Gives the local path of a hub model, downloading whatever the cache lacks.

    `name` is `owner/name` or `owner/name:FILE-OR-QUANT`. Progress shows if sys.stderr is a
    terminal. After Ctrl-C, the next call resumes the download.
    """
    return Path(os.fsdecode(resolve(name)))


def _relay(descriptor: int, show: bool) -> str:
    """All that the command writes to its standard error."""
    written = b""
    # A terminal's far end reports that the other has closed as an error.
    with contextlib.suppress(OSError):
        while chunk := os.read(descriptor, 4096):
            written += chunk
            if show:
                print(chunk.decode(errors="replace"), end="", file=sys.stderr, flush=True)
    return written.decode(errors="replace")


def _run_download(name: str, options: tuple[str, ...]) -> bytes:
    # The command shows progress only on a terminal, and its last line is needed here too.
    show = sys.stderr is not None and sys.stderr.isatty()
    ours, theirs = os.openpty() if show else os.pipe()
    with open(ours, "rb"):
        with open(theirs, "wb") as errors:
            process = subprocess.Popen(
                [COMMAND, "download", name, *options],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
            )
        with process:
            try:
                messages = _relay(ours, show)
                path = process.communicate()[0]
            except BaseException:
                process.send_signal(signal.SIGTERM)
                process.wait()
                raise
    if process.returncode:
        found = _LAST_ERROR.match(messages)
        if found and found[1].endswith("(its weights were not downloaded)"):
            raise UnsupportedError(found[1])
        raise FileError(found[1] if found else f"the download of {name} was stopped")
    return path.removesuffix(b"\n")
