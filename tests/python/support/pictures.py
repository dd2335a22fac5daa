"""Pictures to try things on."""

import io

import numpy as np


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
