"""image.h through ctypes, and pictures to try it on."""

import ctypes
import functools
import io

import numpy as np
from command import BUILD


class LibraryError(Exception):
    pass


@functools.cache
def library():
    lm = ctypes.CDLL(str(BUILD / "libplanish-lm.so"))
    lm.pln_last_error.restype = ctypes.c_char_p
    lm.pln_image_pixels.restype = ctypes.POINTER(ctypes.c_uint8)
    return lm


def call(name, *arguments):
    if getattr(library(), f"pln_{name}")(*arguments):
        raise LibraryError(library().pln_last_error().decode())


class Handle(ctypes.c_void_p):
    """What pln_KIND_VERB makes, freed when it is dropped."""

    def __init__(self, kind, verb, *arguments):
        self.free = getattr(library(), f"pln_{kind}_free")
        call(f"{kind}_{verb}", *arguments, ctypes.byref(self))

    def __del__(self):
        self.free(self)


def pointer(array):
    return array.ctypes.data_as(ctypes.c_void_p)


def new_image(pixels):
    height, width, channels = pixels.shape
    stride = ctypes.c_size_t(pixels.strides[0])
    return Handle("image", "new", pointer(pixels), width, height, channels, stride)


def pixels_of(image):
    lm = library()
    shape = (lm.pln_image_height(image), lm.pln_image_width(image), 3)
    return np.ctypeslib.as_array(lm.pln_image_pixels(image), shape).copy()


def decode(data):
    return pixels_of(Handle("image", "decode", data, ctypes.c_size_t(len(data)), None))


def picture(width, height, channels=3, seed=0):
    """Slopes with noise, and hard edges at which a bicubic filter overshoots."""
    rng = np.random.default_rng([width, height, seed])
    y, x = np.mgrid[:height, :width, :1][:2]
    slopes = x * rng.uniform(1, 7, channels) + y * rng.uniform(1, 7, channels)
    return ((slopes + rng.integers(0, 40, slopes.shape)) % 256).astype(np.uint8)


def encode(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()
