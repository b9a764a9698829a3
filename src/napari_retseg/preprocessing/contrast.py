"""Remove the illumination from an image."""

from collections.abc import Sequence

import cv2
import numpy as np

from napari_retseg.core.array_types import Array, Floats, Mask

_CELL_COUNT = 90  # smooth fields are estimated on this many cells across the field of view
_CONTRAST_LIMIT = 10
_DARK_OFFSET = 8  # grey levels added before a logarithm, to limit noise in dark areas


def compute_local_contrast(planes: Sequence[Floats], core: Mask, diameter: float) -> Floats:
    """Return each pixel's difference from its local mean, in units of the typical one nearby.

    Parameters
    ----------
    planes
        n arrays of shape (h, w). Each is normalised independently.
    core : (h, w) bool array
        The pixels that contribute to the local means.
    diameter
        Of the field of view, in the same pixels.

    Returns
    -------
    (n, h, w) float32 array
        0 outside ``core``. It is invariant to the gain and offset of a plane.
    """
    height, width = core.shape
    cell_side = max(round(diameter / _CELL_COUNT), 1)
    cell_weights = np.full(cell_side, cell_side**-2, np.float32)
    inside = core.astype(np.float32)
    padded = np.zeros((height + -height % cell_side, width + -width % cell_side), np.float32)
    unpadded, upsampled = padded[:height, :width], np.empty_like(padded)

    def average_cells() -> Floats:
        """The mean of ``padded`` in each cell."""
        rows = padded.reshape(-1, cell_side, padded.shape[1]).sum(axis=1)
        return rows.reshape(len(rows), -1, cell_side) @ cell_weights

    def blur_cells(cells: Floats, radius: float) -> Floats:
        sigma = radius * diameter / cell_side
        return cv2.GaussianBlur(cells, (0, 0), sigma, borderType=cv2.BORDER_REFLECT)

    def upsample_cells(cells: Array) -> Floats:
        return cv2.resize(cells, padded.shape[::-1], upsampled)[:height, :width]

    unpadded[:] = inside
    coverage = average_cells()
    near_weight, far_weight = (np.maximum(blur_cells(coverage, r), 1e-6) for r in (1 / 36, 1 / 12))
    contrasts = np.empty((len(planes), height, width), np.float32)
    for plane, contrast in zip(planes, contrasts, strict=True):
        np.multiply(plane, inside, out=unpadded)
        mean = blur_cells(average_cells(), 1 / 36) / near_weight
        np.subtract(plane, upsample_cells(mean), out=contrast)
        contrast *= inside
        np.abs(contrast, out=unpadded)
        deviation = average_cells()
        global_deviation = float(deviation.sum()) / max(float(coverage.sum()), 1e-6)
        local_deviation = blur_cells(deviation, 1 / 12) / far_weight
        contrast *= upsample_cells(1 / (0.7 * local_deviation + 0.3 * global_deviation + 1e-3))
        np.clip(contrast, -_CONTRAST_LIMIT, _CONTRAST_LIMIT, out=contrast)
    return contrasts


def find_nearest_inside(core: Mask) -> Array:
    """Return for each pixel the flat index of the nearest pixel of ``core``."""
    _, nearest = cv2.distanceTransformWithLabels(
        (~core).view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    return np.flatnonzero(core).take(nearest - 1)


def compute_colour_contrast(colour: Floats, core: Mask, diameter: float) -> Floats:
    """Return (3, h, w): each channel's local contrast, so that a dark channel has equal weight."""
    return compute_local_contrast(cv2.split(colour), core, diameter)


def _split_channels(colour: Floats) -> Floats:
    """Return a contiguous (3, h, w) copy of ``colour`` (h, w, 3)."""
    planes = np.empty((3, *colour.shape[:2]), np.float32)
    cv2.split(np.asarray(colour, np.float32), list(planes))
    return planes


def compute_log_contrast(colour: Floats, core: Mask, diameter: float) -> Floats:
    """Return (3, h, w): the log of each channel less its local mean, all three in one unit.

    This keeps the ratios between the channels, which separate arteries from veins.
    """
    height, width = core.shape
    cell_counts = [max(round(side * _CELL_COUNT / diameter), 2) for side in (width, height)]
    inside = core.astype(np.float32)
    buffer = np.empty_like(inside)

    def smooth_to_cells(values: Floats) -> Floats:
        cells = cv2.resize(cv2.blur(values, (5, 5), buffer), cell_counts)
        return cv2.GaussianBlur(cells, (0, 0), _CELL_COUNT / 36, borderType=cv2.BORDER_REFLECT)

    weight = np.maximum(smooth_to_cells(inside), 1e-6)
    planes = _split_channels(colour)
    for plane in planes:
        np.clip(plane, 0, np.inf, out=plane)
        plane += _DARK_OFFSET
        cv2.log(plane, plane)
        plane *= inside
        plane -= cv2.resize(smooth_to_cells(plane) / weight, (width, height), buffer)
        plane *= inside
    deviation = np.abs(planes[:2, ::3, ::3]).sum() / max(2 * inside[::3, ::3].sum(), 1)
    planes *= 1 / (deviation + 0.002)
    return np.clip(planes, -_CONTRAST_LIMIT, _CONTRAST_LIMIT, out=planes)


def scale_colour(colour: Floats, fov: Mask) -> Floats:
    """Return (3, h, w): exposure-invariant colours, from -2 for black to about 1 for the retina."""
    planes = _split_channels(colour)
    sample = planes[:, ::4, ::4].max(axis=0)[fov[::4, ::4]]
    level = np.percentile(sample, 75) if sample.size else 0
    planes *= fov * np.float32(3 / (level + 1))
    planes -= 2
    return np.clip(planes, -np.inf, 5, out=planes)
