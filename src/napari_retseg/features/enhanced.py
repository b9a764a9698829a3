"""The green channel with its vessels enhanced: the level set's input, and a family of features.

The weights were chosen on the training splits. Stored models depend on the features' values, so
``_WEIGHTS`` and the terms stay as they are.
"""

import cv2
import numpy as np

from napari_retseg.core.array_types import Floats
from napari_retseg.features.ridges import (
    compress_in_place,
    compute_gradient_magnitude,
    compute_oriented_responses,
    compute_top_hat,
    smooth_plane,
)
from napari_retseg.preprocessing.prepared_image import Fundus

_FLOOR = 0.082  # without it, the level set would fit a class to the background's texture
_WEIGHTS = {
    "thin line": 0.367,
    "long line": 0.425,
    "wide line": -0.033,
    "depth": 0.298,
    "slope": 0.156,
    "spot": -0.355,
    "texture": -0.514,
    "deepest nearby": -0.2,  # suppresses the flanks of a deep vessel
}
_FINE_WEIGHTS = {
    "thin line": 1.121,
    "long line": 0.062,
    "slope": -0.23,
    "spot": -0.415,
    "texture": -0.363,
    "deepest nearby": 0.029,
    "long line nearby": 0.163,
    "detail": 0.242,
    "thin line nearby": 0.028,
    "noise": -0.227,
    "spots nearby": -0.063,
    "wide line nearby": 0.233,
    "wide line": -0.016,
    "depth": 0.01,
}
"""For a large image, whose thin vessels are sharp and a working pixel wide."""
_FINE_OFFSET = -0.206
_COARSE_SCALE, _FINE_SCALE = 0.65, 0.33
_BLUR_SIGMAS = (1.2, 3)

NAMES = [
    *_WEIGHTS,
    "vesselness",
    "enhanced",
    *(f"enhanced, blurred {sigma}" for sigma in _BLUR_SIGMAS),
]


def compute_fine_weight(fundus: Fundus) -> float:
    """Return 0 for a working scale of 0.65 or more, rising to 1 for a scale of 0.33."""
    fraction = np.log(fundus.grid.scale / _COARSE_SCALE) / np.log(_FINE_SCALE / _COARSE_SCALE)
    return float(np.clip(fraction, 0, 1))


def enhance_vessels(fundus: Fundus) -> Floats:
    """Return the level set's input, (h, w): about 0 on the background and 1 on a clear vessel."""
    planes = np.empty((len(_WEIGHTS), *fundus.grid.shape), np.float32)
    density = _compute_density(fundus)
    unit = _fill_terms(fundus, density, planes)
    terms = dict(zip(_WEIGHTS, planes, strict=True))
    total = _compute_vesselness(terms, fundus)
    if fraction := compute_fine_weight(fundus):
        detail = compress_in_place(smooth_plane(density, 1.5) - density, unit)
        terms |= {
            "detail": detail,
            "noise": cv2.blur(np.abs(detail), (41, 41)),
            "spots nearby": cv2.blur(terms["spot"], (7, 7)),
        }
        for name, side in ("thin line", 3), ("long line", 5), ("wide line", 9):
            terms[f"{name} nearby"] = cv2.dilate(terms[name], np.ones((side, side), np.uint8))
        total += np.float32(fraction) * (_sum_terms(terms, _FINE_WEIGHTS, _FINE_OFFSET) - total)
    return _clip_response(total, fundus, total)


def fill_enhanced_features(fundus: Fundus, out: Floats) -> None:
    """Fill ``out`` (12, h, w) in the order of ``NAMES``."""
    terms, (vesselness, enhanced, *blurred) = np.split(out, [len(_WEIGHTS)])
    _fill_terms(fundus, _compute_density(fundus), terms)
    vesselness[:] = _compute_vesselness(dict(zip(_WEIGHTS, terms, strict=True)), fundus)
    _clip_response(vesselness, fundus, enhanced)
    for sigma, plane in zip(_BLUR_SIGMAS, blurred, strict=True):
        smooth_plane(enhanced, sigma, plane)


def _compute_density(fundus: Fundus) -> Floats:
    """The log of the green channel, in which a vessel's depth is independent of illumination."""
    density = fundus.green + np.float32(8)
    return np.log(density, out=density)


def _fill_terms(fundus: Fundus, density: Floats, out: Floats) -> float:
    """Fill ``out`` with the filters that ``_WEIGHTS`` names. Return their unit of contrast."""
    zoom = fundus.grid.zoom
    thin, long, wide, depth, slope, spot, texture, deepest = out
    # Only the long line's crosswise response is used, so it is the last to overwrite `spot`.
    compute_oriented_responses(density, 0.8, 2.5 * zoom, out=(thin, spot))
    compute_oriented_responses(density, 2.5, 5 * zoom, out=(wide, spot))
    compute_oriented_responses(density, 1.2, 6 * zoom, out=(long, spot))
    np.abs(spot, out=spot)
    compute_top_hat(smooth_plane(density, 0.7), round(7 * zoom), depth)
    compute_gradient_magnitude(density, 1, slope)
    cv2.blur(thin, (31, 31), texture)
    cv2.dilate(depth, np.ones((7, 7), np.uint8), deepest)
    unit = max(cv2.meanStdDev(wide, mask=fundus.core.view(np.uint8))[1].item(), 1e-6)
    compress_in_place(out, unit)
    return unit


def _compute_vesselness(terms: dict[str, Floats], fundus: Fundus) -> Floats:
    # A mask's vessel is at least a pixel wide, so a faint one weighs less in a reduced image.
    fineness = np.clip(-np.log2(fundus.grid.scale), 0, 1)
    return _sum_terms(terms, _WEIGHTS, 0.121 - 0.199 * fineness)


def _sum_terms(terms: dict[str, Floats], weights: dict[str, float], offset: float) -> Floats:
    total = np.full(terms["thin line"].shape, offset, np.float32)
    for name, weight in weights.items():
        cv2.scaleAdd(terms[name], weight, total, total)
    return total


def _clip_response(total: Floats, fundus: Fundus, out: Floats) -> Floats:
    return np.multiply(np.clip(total, _FLOOR, 1, out=out), fundus.core, out=out)
