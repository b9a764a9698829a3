"""Lower the level set's input where the background is mottled, as in a myopic fundus.

Line filters respond to pigment between choroidal vessels as they do to retinal vessels. Three local
statistics separate them. Pigment absorbs red as much as green, while blood absorbs mainly green.
Mottling is as often bright as dark, while a vessel's detail is skewed towards dark. And mottling
covers more of its neighbourhood than vessels do.
"""

import cv2
import numpy as np

from napari_retseg.core.array_types import Floats
from napari_retseg.preprocessing.prepared_image import Fundus

# Tuned on the training splits of DRIVE, CHASE_DB1 and HRF, and of PALM (model-labelled).
_OFFSET, _RED_WEIGHT, _SKEW_WEIGHT, _COVERAGE_WEIGHT = -0.73, 0.65, -0.52, 1.17
_RED_CONTRAST_RANGE = (0.012, 0.027)  # of log red, over which the penalty is phased in
_MAX_RED_RATIO = 1.3
_TYPICAL_RED_RATIO = 0.45  # for an image that has no separate red channel
_DETAIL_SIDE, _WINDOW_SIDE, _COVERAGE_SIDE = 11, 25, 45  # pixels of a field of view 540 across


def suppress_mottling(enhanced: Floats, fundus: Fundus) -> Floats:
    """Return ``enhanced``, (h, w) on the working grid, less a smooth penalty for mottling."""
    size = [side // 2 for side in enhanced.shape[::-1]]
    detail_side, window_side, coverage_side = (
        max(round(side * fundus.grid.zoom / 2) | 1, 3)
        for side in (_DETAIL_SIDE, _WINDOW_SIDE, _COVERAGE_SIDE)
    )

    def compute_detail(channel: Floats) -> Floats:
        logarithm = cv2.log(cv2.resize(channel, size) + np.float32(8))
        return cv2.blur(logarithm, (detail_side,) * 2) - cv2.GaussianBlur(logarithm, (3, 3), 0.5)

    def average_locally(values: Floats) -> Floats:
        return cv2.blur(values, (window_side,) * 2) + np.float32(1e-7)

    green = compute_detail(fundus.green)
    magnitude = np.abs(green)
    skew = average_locally(green * magnitude) / average_locally(green * green)
    green_contrast = average_locally(magnitude)
    red_contrast = np.float32(_TYPICAL_RED_RATIO) * green_contrast
    if (red := fundus.red) is not None:
        red_contrast = average_locally(np.abs(compute_detail(red)))
    penalty = _SKEW_WEIGHT * skew + _OFFSET
    penalty += _RED_WEIGHT * np.minimum(red_contrast / green_contrast, _MAX_RED_RATIO)
    penalty += _COVERAGE_WEIGHT * cv2.blur(cv2.resize(enhanced, size), (coverage_side,) * 2)
    low, high = _RED_CONTRAST_RANGE
    penalty *= np.clip((red_contrast - low) / (high - low), 0, 1)
    lowered = enhanced - cv2.resize(np.maximum(penalty, 0), enhanced.shape[::-1])
    # The input's floor stays, so that the background remains one narrow class.
    floor = np.float32(cv2.minMaxLoc(enhanced, fundus.core.view(np.uint8))[0])
    return np.maximum(lowered, np.minimum(enhanced, floor))
