"""Images, for models that take them."""

import ctypes
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _arrays, _c, _structs
from ._errors import ArgumentError, LimitError
from ._ffi import positive
from ._handle import Handle
from ._hub import existing

ImageLike = Any  # an Image, or what one is made from
Images = Iterable[ImageLike] | None


def _pixels_of(source: Any) -> NDArray[np.uint8]:
    if hasattr(source, "getbands"):  # Pillow's, whose own bytes may be a palette's indices or CMYK
        source = source.convert("RGBA")
    pixels = _arrays.on_host(source)[0]
    if pixels.dtype == object:
        raise TypeError(f"an image cannot be made from {type(source).__name__}")
    if pixels.dtype != np.uint8 or pixels.ndim not in (2, 3):
        raise ArgumentError(
            f"the pixels are {pixels.dtype}{list(pixels.shape)}, "
            "expected uint8[height, width] or uint8[height, width, channels]"
        )
    return np.ascontiguousarray(np.atleast_3d(pixels))


class Image:
    """Upright RGB pixels, which never change. Whatever was transparent is on white.

    Args:
        source: The path or the bytes of a JPEG, PNG or WebP file; a Pillow image; or uint8 pixels
            [height, width] or [height, width, channels]. A URL is not fetched.
        max_pixels: A larger image raises LimitError, before it is decoded.
    """

    def __init__(self, source: Any, /, *, max_pixels: int | None = None) -> None:
        self._handle = Handle(_c.image_free)
        result = ctypes.byref(self._handle)
        options = _structs.pln_image_options(max_pixels=positive("max_pixels", max_pixels))
        if isinstance(source, str | os.PathLike):
            _c.image_load(existing(source), options, result)
        elif isinstance(source, bytes | bytearray | memoryview):
            data = bytes(source)
            _c.image_decode(data, len(data), options, result)
        else:
            pixels = _pixels_of(source)
            height, width, channels = pixels.shape
            if max_pixels and height * width > max_pixels:
                raise LimitError(f"the image is {width}x{height}, more than {max_pixels} pixels")
            _c.image_new(pixels, width, height, channels, 0, result)

    @property
    def width(self) -> int:
        """In pixels."""
        return int(_c.image_width(self._handle))

    @property
    def height(self) -> int:
        """In pixels."""
        return int(_c.image_height(self._handle))

    def numpy(self) -> NDArray[np.uint8]:
        """A copy of the pixels, as [height, width, 3]."""
        pixels = np.empty((self.height, self.width, 3), np.uint8)
        ctypes.memmove(pixels.ctypes.data, _c.image_pixels(self._handle), pixels.nbytes)
        return pixels

    def __reduce__(self) -> tuple[Any, ...]:
        return Image, (self.numpy(),)

    def __repr__(self) -> str:
        return f"<planish.Image {self.width}x{self.height}>"


def as_image(source: ImageLike) -> Image:
    return source if isinstance(source, Image) else Image(source)


def as_images(sources: Images) -> list[Image]:
    if sources is None:
        return []
    is_single = hasattr(sources, "shape") and len(sources.shape) < 4
    if is_single or isinstance(sources, str | bytes) or not isinstance(sources, Iterable):
        raise TypeError("images must be a list of images")
    return [as_image(source) for source in sources]


def pointers_to(images: Sequence[Image]) -> Any:
    """A C array, which does not keep the images alive."""
    return (ctypes.c_void_p * len(images))(*(image._handle.value for image in images))
