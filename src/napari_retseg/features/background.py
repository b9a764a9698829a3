"""Robust estimates of the retina's background colour, at three spatial scales."""

from typing import NamedTuple

import cv2
import numpy as np

from napari_retseg.core.array_types import Floats, Mask
from napari_retseg.features.ridges import smooth_plane

_FINE_CELL, _COARSE_CELL = 4, 14  # pixels, at a zoom of 1; each median spans five cells
_OUTLIER_DEVIATIONS = 4 * 1.48  # Tukey's cut-off, in median absolute residuals
_TERM_COUNTS = (3, 3, 3, 6, 6, 9, 9, 9)


class Backgrounds(NamedTuple):
    """Each is (h, w, 3), on a grid of its own that spans the image."""

    local: Floats
    """The median over about 20 pixels."""
    regional: Floats
    """The median over about 100 pixels, without the disc or any large lesion."""
    illumination: Floats
    """A polynomial over the whole field of view."""


def resize_to(image: Floats, shape: tuple[int, ...]) -> Floats:
    """Bilinear resampling to ``shape[:2]``."""
    return image if image.shape[:2] == shape[:2] else cv2.resize(image, (shape[1], shape[0]))


def downsample_plane(image: Floats, factor: float) -> Floats:
    """Reduce by ``factor``, to no fewer than 3 pixels a side, averaging to avoid aliasing."""
    shape = tuple(max(round(side / factor), 3) for side in image.shape[:2])
    while min(image.shape[:2]) > 6 and len(image) > 1.9 * shape[0]:
        image = resize_to(image, (round(image.shape[0] / 2), round(image.shape[1] / 2)))
    return resize_to(image, shape)


def estimate_backgrounds(
    log_colour: Floats, vessel_free: Floats, retina: Mask, zoom: float
) -> Backgrounds:
    """Estimate the background of ``log_colour`` (h, w, 3).

    Parameters
    ----------
    vessel_free : (h, w) array
        0 on vessels, which are interpolated over, and otherwise 1.
    retina : bool array
        The field of view without the disc, on any grid that spans the image.
    zoom
        Multiplies every size in pixels.
    """
    weight = downsample_plane(vessel_free, _FINE_CELL * zoom)
    total = downsample_plane(log_colour * vessel_free[..., None], _FINE_CELL * zoom)
    plain = downsample_plane(log_colour, _FINE_CELL * zoom)
    interpolated = (smooth_plane(total, 2) + 1e-3 * plain) / (
        smooth_plane(weight, 2)[..., None] + 1e-3
    )
    local = cv2.medianBlur((total + 0.05 * interpolated) / (weight[..., None] + 0.05), 5)

    cells = downsample_plane(local, _COARSE_CELL / _FINE_CELL)
    coverage = cv2.resize(retina.astype(np.float32), cells.shape[1::-1], None, 0, 0, cv2.INTER_AREA)
    illumination, inlier = _fit_illumination(cells, coverage >= min(0.5, coverage.max()))
    residual, inlier = cells - illumination, inlier[..., None]
    filled = smooth_plane(residual * inlier, 4) / (
        smooth_plane(inlier[..., 0], 4)[..., None] + 0.02
    )
    cleaned = illumination + filled + np.minimum(3 * inlier, 1) * (residual - filled)
    regional = cv2.medianBlur(cv2.medianBlur(cleaned, 5), 5)
    return Backgrounds(smooth_plane(local, 0.8), smooth_plane(regional, 0.8), illumination)


def _fit_illumination(cells: Floats, valid: Mask) -> tuple[Floats, Floats]:
    """A polynomial fit to the ``valid`` cells, and each cell's weight as an inlier in green."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in valid.shape), indexing="ij")
    r2 = y * y + x * x
    terms = np.stack([np.ones_like(x), y, x, y * y, x * x, y * x, r2 * r2, r2 * y, r2 * x], axis=-1)
    weight = np.ones(valid.shape)
    # The first fits are of lower order, so that they cannot absorb a large lesion.
    for term_count in _TERM_COUNTS:
        design = terms[valid, :term_count]
        weighted = design * weight[valid, None]
        gram = weighted.T @ design + 1e-6 * np.eye(term_count)
        fitted = terms[..., :term_count] @ np.linalg.solve(gram, weighted.T @ cells[valid])
        residual = np.abs(cells[..., 1] - fitted[..., 1])
        cutoff = _OUTLIER_DEVIATIONS * np.median(residual[valid]) + 1e-3
        weight = np.maximum(1 - (residual / cutoff) ** 2, 0) ** 2
    return fitted.astype(np.float32), weight.astype(np.float32)
