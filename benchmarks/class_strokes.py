"""Simulated strokes for painted classes, derived from reference labels.

A dab is the part of a connected component within 10 pixels of its most central pixel.
"""

from collections.abc import Iterable

import cv2
import numpy as np
from numpy.typing import NDArray

type Labels = NDArray[np.uint8]
type Mask = NDArray[np.bool_]

BACKGROUND = 2
DAB_RADIUS = 10
CLEARANCE = 2
DAB_COUNT = 6
LINE_COUNT, LINE_LENGTH, LINE_WIDTH = 10, 100, 3


def list_dabs(mask: Mask, ranks: Iterable[int]) -> list[tuple[NDArray[np.intp], ...]]:
    """The (rows, columns) of a dab on each component of these ranks, where 0 is the largest."""
    count, components, stats, centroids = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    order = 1 + np.argsort(-stats[1:, cv2.CC_STAT_AREA], kind="stable")
    dabs = []
    for component in (order[rank] for rank in ranks if rank < count - 1):
        left, top, width, height, _ = stats[component]
        window = components[top : top + height, left : left + width]
        pixels = np.argwhere(window == component) + np.array([top, left])
        centre = pixels[np.hypot(*(pixels - centroids[component, ::-1]).T).argmin()]
        dabs.append(tuple(pixels[np.hypot(*(pixels - centre).T) <= DAB_RADIUS].T))
    return dabs


def get_clear_mask(truth: Labels) -> Mask:
    """The pixels that are more than ``CLEARANCE`` from any lesion."""
    distance = cv2.distanceTransform((truth == 0).view(np.uint8), cv2.DIST_L2, 5)
    return distance > CLEARANCE


def simulate_first_strokes(truth: Labels, fov: Mask, labels: Iterable[int], seed: int) -> Labels:
    """Dabs on the 1st, 3rd, ... 11th largest lesion of each class, and random background lines."""
    rng, strokes = np.random.default_rng(seed), np.zeros_like(truth)
    inside = np.argwhere(fov)
    for _ in range(LINE_COUNT):
        start, angle = inside[rng.integers(len(inside))][::-1], rng.uniform(0, 2 * np.pi)
        end = np.rint(start + LINE_LENGTH * np.array([np.cos(angle), np.sin(angle)])).astype(int)
        # OpenCV draws a thickness of 2 as 3 pixels.
        cv2.line(strokes, start.tolist(), end.tolist(), BACKGROUND, LINE_WIDTH - 1)
    strokes *= fov & get_clear_mask(truth)
    for label in labels:
        for dab in list_dabs(truth == label, range(0, 2 * DAB_COUNT, 2)):
            strokes[dab] = label
    return strokes


def add_corrective_strokes(
    strokes: Labels, predicted: Labels, truth: Labels, labels: Iterable[int]
) -> Labels:
    """``strokes`` plus dabs on the six largest false alarms and misses of each class."""
    corrected, clear = strokes.copy(), get_clear_mask(truth)
    for label in labels:
        for dab in list_dabs((predicted == label) & clear, range(DAB_COUNT)):
            corrected[dab] = BACKGROUND
        for dab in list_dabs((truth == label) & (predicted != label), range(DAB_COUNT)):
            corrected[dab] = label
    return corrected
