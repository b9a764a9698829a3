"""The families of features that are plain filter banks.

Each ``fill_`` function writes its planes to ``out``, float32 (F, h, w), in the order of its names.
Stored models depend on the values, so the filters and their sizes must not change.
"""

import cv2
import numpy as np

from napari_retseg.core.array_types import Array, Floats
from napari_retseg.features.ridges import (
    compress_in_place,
    compute_gradient_magnitude,
    compute_hessian_eigenvalues,
    compute_oriented_responses,
    compute_top_hat,
    smooth_plane,
)
from napari_retseg.preprocessing.prepared_image import Fundus

_MEAN_SIDES = (3, 5, 11, 21, 31, 41)
_GRADIENT_RADII = range(1, 7)
_HESSIAN_SIGMAS, _DEPTH_SIDES = (1, 2, 4), (5, 11)
_MAX_RIM_DISTANCE = 10
_CONTEXT_SIGMAS, _CONTEXT_SIDES, _CONTEXT_SCORE_LIMIT = (1, 2, 4), (3, 7), 3

INTENSITY_NAMES = [f"mean {side}" for side in _MEAN_SIDES]
GRADIENT_NAMES = ["morphological gradient"]
RIDGE_NAMES = [
    *(f"Hessian {sigma}: {order}" for sigma in _HESSIAN_SIGMAS for order in ("larger", "smaller")),
    "broad line: strongest",
    "broad line: crosswise",
    "broad slope",
    "top-hat",
    *(f"depth against deepest {side}" for side in _DEPTH_SIDES),
    "darkest nearby",
    "brightest nearby",
]
SCALE_NAME = "log2 working scale"
POSITION_NAMES = ["distance from rim", "lighting", SCALE_NAME]
CONTEXT_NAMES = [
    "score, clipped",
    *(f"score, blurred {sigma}" for sigma in _CONTEXT_SIGMAS),
    *(f"highest score within {side}" for side in _CONTEXT_SIDES),
]


def fill_intensity_features(image: Floats, out: Floats) -> None:
    """Li's local intensity features: the mean of a square around each pixel of ``image``."""
    for side, plane in zip(_MEAN_SIDES, out, strict=True):
        cv2.blur(image, (side, side), plane)


def fill_gradient_feature(levels: Array, out: Floats) -> None:
    """Li's equation 1: dilation less erosion of uint8 ``levels``, averaged over six discs."""
    total = np.zeros(levels.shape, np.uint16)
    for radius in _GRADIENT_RADII:
        y, x = np.ogrid[-radius : radius + 1, -radius : radius + 1]
        disc = (y * y + x * x <= radius * radius).astype(np.uint8)
        total += cv2.morphologyEx(levels, cv2.MORPH_GRADIENT, disc)
    np.divide(total, np.float32(len(_GRADIENT_RADII)), out=out[0])


def fill_ridge_features(image: Floats, out: Floats) -> None:
    """Filters that separate a vessel's centre and edge from a spot, a step and noise.

    ``image`` is in grey levels, with 0 as the background.
    """
    for index, sigma in enumerate(_HESSIAN_SIGMAS):
        compute_hessian_eigenvalues(image, sigma, out[2 * index : 2 * index + 2])
    compute_oriented_responses(image, 4, 8, out=out[6:8])
    compute_gradient_magnitude(image, 3, out[8])
    smooth = smooth_plane(image, 0.7)
    depth = compute_top_hat(smooth, 11, out[9])
    # A vessel's edge lies at about half of its depth.
    for side, plane in zip(_DEPTH_SIDES, out[10:12], strict=True):
        cv2.dilate(depth, np.ones((side, side), np.uint8), plane)
        plane += 3
        np.divide(depth, plane, out=plane)
    cv2.erode(image, np.ones((3, 3), np.uint8), out[12])
    cv2.dilate(smooth, np.ones((11, 11), np.uint8), out[13])
    compress_in_place(out[:10])
    compress_in_place(out[12:])


def fill_position_features(fundus: Fundus, out: Floats) -> None:
    """The "place" family: distance from the rim, local illumination and working scale."""
    distance = cv2.distanceTransform(np.pad(fundus.fov, 1).view(np.uint8), cv2.DIST_L2, 3)
    np.minimum(distance[1:-1, 1:-1], _MAX_RIM_DISTANCE, out=out[0])
    np.log(cv2.blur(fundus.green, (31, 31)) + 8, out=out[1])
    out[2] = np.log2(fundus.grid.scale)


def fill_context_features(score: Floats, zoom: float, out: Floats) -> None:
    """The network's ``score`` around a pixel, which indicates the width of a vessel."""
    clipped = np.clip(score, -_CONTEXT_SCORE_LIMIT, _CONTEXT_SCORE_LIMIT, out=out[0])
    for sigma, plane in zip(_CONTEXT_SIGMAS, out[1:4], strict=True):
        smooth_plane(clipped, sigma * zoom, plane)
    for side, plane in zip(_CONTEXT_SIDES, out[4:], strict=True):
        cv2.dilate(clipped, np.ones((side, side), np.uint8), plane)
