"""The pixels that one labelled image contributes to the training of a vessel model."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike

from napari_retseg.core.array_types import Array, Floats, Mask
from napari_retseg.core.errors import RetsegError
from napari_retseg.core.settings import Thresholds
from napari_retseg.features.compute import Features
from napari_retseg.learning.svm_solver import Problem
from napari_retseg.preprocessing.prepared_image import Fundus, as_mask
from napari_retseg.segmentation.postprocess import reconstruct_plane
from napari_retseg.segmentation.strokes import count_grid_votes, dilate_mask, list_painted_pixels
from napari_retseg.segmentation.svm import get_base_score


@dataclass(frozen=True)
class Sample:
    """Labelled pixels. A whole mask gives nothing else."""

    labelled: Problem
    groups: Array
    """For each labelled pixel, its stroke or its band of the mask: the unit that is held out."""
    unlabelled: Problem | None = None
    """With strokes: unpainted pixels that represent the rest of the image."""
    missed: Floats | None = None
    """(F, n): missed vessels that were painted, which only serve to check a fit."""


def extract_pixels(
    features: Features, index: Array, sign: ArrayLike, weight: ArrayLike = 1
) -> Problem:
    """Return the pixels at the flat ``index``, with the margins that the base score leaves."""
    signs: Floats = np.full(len(index), sign, np.float32)
    margin = 1 - signs * get_base_score(features).ravel()[index]
    weights: Floats = np.full(len(index), weight, np.float32)
    return Problem(features.get_standardised_pixels(index), signs, margin, weights)


def draw_subset(candidates: Array, count: int, seed: int) -> Array:
    """Return all the ``candidates``, or ``count`` of them drawn at random and kept in order."""
    if len(candidates) <= count:
        return candidates
    return np.sort(np.random.default_rng(seed).choice(candidates, count, replace=False))


def resample_mask(fundus: Fundus, mask: ArrayLike) -> Mask:
    """Return ``mask`` (H, W) on the working grid."""
    grid = fundus.grid
    return grid.compute_coverage(as_mask(mask, grid.frame, "mask")) >= 0.5


def resample_votes(fundus: Fundus, strokes: ArrayLike) -> Floats:
    """Return (h, w): above 0 under vessel strokes, and below 0 under background strokes."""
    grid = fundus.grid
    position, sign = list_painted_pixels(strokes, fundus.full_fov)
    return count_grid_votes((position - grid.origin) / grid.step, sign, grid.shape)


def predict_network_mask(features: Features, thresholds: Thresholds) -> Mask:
    """Return the network's mask, on the working grid."""
    return reconstruct_plane(get_base_score(features), thresholds) & features.fundus.fov


def find_traced_area(votes: Floats, predicted: Mask, fundus: Fundus) -> Mask | None:
    """Return the area in which every pixel is painted, if it is 15% of the field of view or more.

    None for ordinary strokes, and for a large fill that omits or erases the vessels.
    """
    min_area = 0.15 * np.count_nonzero(fundus.fov)
    if np.count_nonzero(votes) < min_area:
        return None
    solid = fundus.fov & ~dilate_mask((votes == 0) & fundus.fov, 3 * fundus.grid.zoom)
    traced = np.count_nonzero(solid & (votes > 0))
    min_traced_area = max(np.count_nonzero(solid & predicted) / 2, min_area / 50)
    return solid if np.count_nonzero(solid) >= min_area and traced >= min_traced_area else None


def label_strokes(painted: Mask, zoom: float) -> Array:
    """Return a label from 1 for each stroke. Painted pixels that nearly touch are one stroke."""
    return cv2.connectedComponents(dilate_mask(painted, zoom).view(np.uint8))[1]


def require_both_classes(problem: Problem) -> None:
    """Raise ``RetsegError`` unless ``problem`` has vessel and background pixels."""
    for name, side in ("vessel", problem.sign > 0), ("background", problem.sign < 0):
        if not side.any():
            raise RetsegError(f"The masks hold no {name} inside the field of view.")
