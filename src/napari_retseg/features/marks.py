"""The "marks" family: features that separate dust, rings and scars from vessels.

Blood darkens green far more than red, while a mark in the optics darkens every colour alike. A
ring artefact is also tangential, and at a constant distance from the centre of the field.
"""

from collections.abc import Iterator

import cv2
import numpy as np

from napari_retseg.core.array_types import Array, Floats, compute_magnitude
from napari_retseg.features.ridges import compress_in_place, compute_line_axes, smooth_plane
from napari_retseg.preprocessing.prepared_image import Fundus

NAMES = [
    "red depth",
    "blue depth",
    "red depth against green",
    "redness",
    "distance from the middle",
    "runs round the middle",
]
EMPHASIS = 2
"""The gain on these six after standardisation, so that the other families do not dominate."""


def fill_mark_features(fundus: Fundus, out: Floats) -> None:
    """Fill ``out`` (6, h, w) in the order of ``NAMES``. A grey image has three equal channels."""
    polar = compute_polar_features(fundus.contrast, 2 * fundus.grid.zoom)
    np.stack([*_compute_colour_features(fundus), *polar], out=out)


def _compute_colour_features(fundus: Fundus) -> Iterator[Array]:
    grid, channels = fundus.grid, cv2.split(fundus.pyramid.get_working_level().colour)
    # Resampling can overshoot below 0 beside the rim.
    logs = [smooth_plane(np.log(np.maximum(channel, 0) + 8), grid.zoom) for channel in channels]
    window, inside = (2 * round(6 * grid.zoom) + 1,) * 2, fundus.core.astype(np.float32)
    fraction = np.maximum(cv2.blur(inside, window), np.float32(1e-3))

    def compute_depth(log: Floats) -> Array:
        """How much darker than its surroundings, in percent."""
        return 100 * inside * (cv2.blur(log * inside, window) / fraction - log)

    red, green, blue = map(compute_depth, logs)
    covariance, variance = (smooth_plane(plane * green, 2 * grid.zoom) for plane in (red, green))
    yield compress_in_place(red)
    yield compress_in_place(blue)
    yield covariance / (variance + 1)
    yield logs[0] - logs[1]


def compute_polar_features(contrast: Floats, sigma: float) -> Iterator[Array]:
    """Yield the distance from the image's centre, and the local line's tangential alignment."""
    height, width = contrast.shape
    y = np.arange(height, dtype=np.float32)[:, None] - (height - 1) / 2
    x = np.arange(width, dtype=np.float32) - (width - 1) / 2
    radius = compute_magnitude(*(side.copy() for side in np.broadcast_arrays(x, y)))
    yield radius / np.float32(max(height, width) / 2)
    cosine, sine = compute_line_axes(contrast, sigma)
    yield (cosine * (x * x - y * y) + sine * (2 * x * y)) / (radius * radius + 1)
