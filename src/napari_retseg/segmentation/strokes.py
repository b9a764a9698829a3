"""Strokes as arrays: 0 unpainted, 1 vessel, 2 background, 3 to 10 a named class."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from napari_retseg.core.array_types import Array, Floats, Mask
from napari_retseg.core.errors import RetsegError
from napari_retseg.preprocessing.prepared_image import as_mask

VESSEL, BACKGROUND = 1, 2
FIRST_CLASS_LABEL, MAX_LABEL = 3, 10
"""The range of labels of the classes that a user names."""


def get_painted_labels(strokes: ArrayLike, fov: Mask) -> tuple[Array, Array]:
    """Return the (row, column) and the uint8 label of each painted pixel inside ``fov``."""
    index = np.flatnonzero(as_mask(strokes, fov.shape, "strokes layer"))
    labels = np.asarray(strokes).ravel()[index]
    unknown = ~np.isin(labels, np.arange(VESSEL, MAX_LABEL + 1))
    if unknown.any():
        raise RetsegError(
            f"Strokes hold 0 (unpainted), 1 (vessel), 2 (background) or a class from "
            f"{FIRST_CLASS_LABEL} to {MAX_LABEL}, not {labels[unknown][0]}. "
            "Give a whole mask as a mask, not as strokes."
        )
    inside = fov.ravel()[index]
    position = np.column_stack(np.divmod(index[inside], fov.shape[1]))
    return position, labels[inside].astype(np.uint8)


def list_painted_pixels(strokes: ArrayLike, fov: Mask) -> tuple[Array, Array]:
    """Return the (row, column) and the sign of each vessel (1) or background (-1) pixel."""
    position, labels = get_painted_labels(strokes, fov)
    selected = labels < FIRST_CLASS_LABEL
    return position[selected], np.where(labels[selected] == VESSEL, 1, -1)


def count_grid_votes(cells: Array, sign: Array, shape: tuple[int, ...]) -> Floats:
    """Return each cell's vessel votes less its background votes. ``cells`` (n, 2) are floats.

    Every painted pixel votes, so a thin stroke on a large image survives a coarser grid.
    """
    flat = np.ravel_multi_index(tuple(np.rint(cells).astype(int).T), shape, mode="clip")
    votes = np.zeros(shape, np.float32)
    np.add.at(votes.ravel(), flat, sign.astype(np.float32))
    return votes


def make_disc_footprint(radius: float) -> Array:
    """Return a uint8 disc, whose ``radius`` is rounded and at least 1."""
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * max(round(radius), 1) + 1,) * 2)


def dilate_mask(mask: Mask, radius: float) -> Mask:
    """Return ``mask`` dilated by ``make_disc_footprint(radius)``."""
    return cv2.dilate(mask.view(np.uint8), make_disc_footprint(radius)).view(bool)
