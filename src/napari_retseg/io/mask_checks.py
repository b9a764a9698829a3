"""Checks of a mask that need no image: it must be neither a photograph nor inverted."""

import cv2
import numpy as np

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.core.errors import RetsegError
from napari_retseg.core.geometry import (
    estimate_line_length,
    fill_convex_hull,
    find_content_box,
    make_thumbnail,
)

MAX_VESSEL_FRACTION = 0.65  # of the retina; real masks cover 0.05 to 0.3


MIN_TREE_LENGTH = 5  # of all its lines, in widths of the mask; a whole tree has 8 to 25


def is_photograph(values: Array) -> bool:
    """Labels leave most of an image at 0, or have few values. A photograph does neither."""
    if values.dtype.kind not in "uif" or values.ndim not in (2, 3) or not values.size:
        return False
    step = 1 + max(values.shape) // 128
    sample = values[::step, ::step]
    return bool(np.mean(sample != 0) > 0.4) and len(np.unique(sample)) > 32


def _is_inverted(mask: Mask) -> bool:
    """Whether a mask is nearly solid, and its gaps branch far and wide as vessels do."""
    if mask.mean() < 0.3:
        return False
    hull = fill_convex_hull(mask.view(np.uint8))
    inside = cv2.erode(hull, np.ones((9, 9), np.uint8), borderValue=0).view(bool)
    gaps = inside & ~mask
    if (
        gaps.sum() > (1 - MAX_VESSEL_FRACTION) * inside.sum()
        or estimate_line_length(gaps) < MIN_TREE_LENGTH / 2
    ):
        return False
    _, _, width, height, area = cv2.connectedComponentsWithStats(gaps.view(np.uint8))[2][1:].T
    spreading = (width * height > gaps.size / 16) & (area < 0.35 * width * height)
    return bool(area[spreading].sum() > 0.3 * area.sum())


def check_not_inverted(mask: Array, name: str) -> None:
    """Raise RetsegError if the vessels of ``mask``, uint8 with values 0 and 255, are its zeros."""
    cropped = mask[find_content_box(mask)]
    if min(cropped.shape) >= 64 and _is_inverted(make_thumbnail(cropped, 512) > 127):
        raise RetsegError(
            f"{name} looks inverted: its vessels are 0 and its background is not. "
            "Vessels must be the bright part."
        )
