"""The array types that pass between stages."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]


def compute_magnitude(x: Array, y: Array) -> Array:
    """Quicker than ``np.hypot``. OpenCV's rounds differently with each alignment in memory."""
    squares = x * x
    squares += y * y
    return np.sqrt(squares, out=squares)


def drop_alpha(pixels: Array) -> Array:
    """Drop the alpha channel and zero the transparent pixels, unless all are transparent."""
    is_opaque = pixels[..., -1:] != 0
    return (
        pixels[..., :-1] if is_opaque.all() or not is_opaque.any() else pixels[..., :-1] * is_opaque
    )
