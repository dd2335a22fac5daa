"""image.h, taking and giving NumPy arrays."""

import numpy as np
from c_api import c, made


def new_image(pixels):
    height, width, channels = pixels.shape
    first = pixels[0, 0]  # the rows need not follow each other
    return made("image", "new", first, width, height, channels, pixels.strides[0])


def pixels_of(image):
    shape = (c.image_height(image), c.image_width(image), 3)
    return np.ctypeslib.as_array(c.image_pixels(image), shape).copy()


def decode(data):
    return pixels_of(made("image", "decode", data, len(data), None))
