"""Classify an image by the colours inside its field of view."""

from enum import Enum, auto

import numpy as np

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.preprocessing.rim import erode_rim


class ColourType(Enum):
    GREY = auto()
    """One channel, or three that brightness alone determines, as in a sepia angiogram."""
    FUNDUS = auto()
    """Between yellow and a purplish red."""
    LASER = auto()
    """Red and green with no blue, as from a widefield scanner."""
    OTHER = auto()


def sample_pixels(pixels: Array, fov: Mask) -> Array:
    """Return a few thousand ``pixels`` from well inside ``fov``, as (n, channels)."""
    step = 1 + max(fov.shape) // 64
    pixels, fov = pixels[::step, ::step], np.ascontiguousarray(fov[::step, ::step])
    inside = erode_rim(fov)
    return np.atleast_3d(pixels)[inside if inside.any() else fov]


def classify_colours(sample: Array) -> ColourType:
    """Return the type of ``sample``, uint8 (n, channels)."""
    if sample.shape[1] != 3 or not sample.size:
        return ColourType.GREY
    values = sample.astype(np.float32)
    terms = np.vander(values.mean(axis=1) / 255, 3)
    if (values - terms @ np.linalg.lstsq(terms, values)[0]).std() < 1:
        return ColourType.GREY
    red, green, blue = values.T
    if np.abs(red - green).mean() + np.abs(green - blue).mean() < 4:
        return ColourType.GREY
    if green.mean() > 0.65 * red.mean() and blue.mean() < 0.15 * green.mean():
        return ColourType.LASER
    is_reddish = np.mean((red >= green) & (red > 1.1 * blue)) > 0.6
    return ColourType.FUNDUS if is_reddish else ColourType.OTHER
