"""Bridge faint gaps in a network's score, and remove small isolated components."""

import cv2
import numpy as np

from napari_retseg.core.array_types import Array, Floats, Mask
from napari_retseg.core.skeleton import thin

_LINE_SCORE, _FLANK_SCORE, _DROPPED_SCORE = 0.3, -0.2, -0.05
"""Near enough to 0 that a taught correction can change their sign."""


def join_gaps(score: Floats, diameter: float, faintest: float, shortest: float) -> Floats:
    """Return a new score, in which ridges that stay above ``faintest`` connect components.

    Components that still span less than ``shortest`` times the field's ``diameter`` are removed.
    """
    joined = score.copy()
    mask = score > 0
    ridges = thin(score > faintest)
    bridges = _find_bridges(mask, ridges)
    # A faint line and its flanks are raised, so that it stays whole when it is resampled.
    faint = (bridges | (ridges & mask & (score < _LINE_SCORE))).view(np.uint8)
    flanks = np.flatnonzero(cv2.dilate(faint, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))))
    minimum = np.where(faint.take(flanks), _LINE_SCORE, _FLANK_SCORE)
    joined.put(flanks, np.maximum(score.take(flanks), minimum))

    mask |= bridges
    _, pieces, extents, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    short = np.hypot(*extents[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].T) < shortest * diameter
    pixels = np.flatnonzero(mask)
    joined.put(pixels[short[pieces.take(pixels)]], _DROPPED_SCORE)
    return joined


def _find_bridges(mask: Mask, ridges: Mask) -> Mask:
    """Return the stretches of ``ridges`` outside ``mask`` that touch two of its pieces."""
    gaps = ridges & ~mask
    count, stretches = cv2.connectedComponents(gaps.view(np.uint8))
    pieces = np.pad(cv2.connectedComponents(mask.view(np.uint8))[1], 1)
    rows, columns = np.divmod(np.flatnonzero(gaps), gaps.shape[1])
    stretch = stretches[rows, columns]
    around: Array = np.stack([pieces[rows + y, columns + x] for y, x in np.ndindex(3, 3)])
    highest, lowest = np.zeros(count, np.int32), np.full(count, pieces.size, np.int32)
    np.maximum.at(highest, stretch, around.max(axis=0))
    np.minimum.at(lowest, stretch, np.where(around > 0, around, pieces.size).min(axis=0))
    gaps[rows, columns] = (highest > lowest)[stretch]
    return gaps
