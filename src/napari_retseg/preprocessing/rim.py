"""The edge of the field of view, whose shadow looks like a vessel."""

import cv2
import numpy as np

from napari_retseg.core.array_types import Floats, Mask

RIM_WIDTH = 2
"""Working pixels next to the rim, which are blended with the dark border."""
_SHADOW_WIDTH = 6  # in pixels of a field of view 540 across


def erode_rim(fov: Mask, depth: int = RIM_WIDTH) -> Mask:
    """Return ``fov`` eroded by a disc of radius ``depth``. The frame counts as a rim."""
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * depth + 1,) * 2)
    return cv2.erode(fov.view(np.uint8), disc, borderValue=0).view(bool)


def drop_rim_lines(score: Floats, fov: Mask, zoom: float) -> None:
    """Near the rim, clip ``score`` in place to the maximum of the nearby inner pixels.

    A vessel that crosses the rim keeps its score, and a shadow that runs along it does not.
    """
    depth = max(round(_SHADOW_WIDTH * zoom), 1)
    inner = erode_rim(fov, depth)
    footprint = np.ones((2 * depth + 5,) * 2, np.uint8)
    ceiling = cv2.dilate(np.where(inner, score, score.min()), footprint)
    np.minimum(score, ceiling, out=score, where=fov)
