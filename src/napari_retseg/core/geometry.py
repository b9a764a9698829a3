"""Geometric operations on images and masks."""

import cv2
import numpy as np

from napari_retseg.core.array_types import Array, Mask


def make_thumbnail(pixels: Array, side: int) -> Array:
    """Pixels averaged down to at most ``side`` each way. Of a large image it reads only some."""
    height, width = pixels.shape[:2]
    shrink = side / max(height, width)
    if shrink >= 1:
        return pixels
    size = max(round(width * shrink), 8), max(round(height * shrink), 8)
    double = cv2.resize(pixels, (2 * size[0], 2 * size[1]), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(double, size, interpolation=cv2.INTER_AREA)


def estimate_line_length(mask: Mask) -> float:
    """About how long a mask's lines are in all, in widths of the mask: half of its outline."""
    edges = np.count_nonzero(mask[1:] != mask[:-1]) + np.count_nonzero(mask[:, 1:] != mask[:, :-1])
    return float(edges * np.pi / 4 / 2 / max(mask.shape))


def find_content_box(pixels: Array) -> tuple[slice, slice]:
    """The rows and columns left when pure black ones are cut from the edges of uint8 pixels."""
    depth = pixels.size // (pixels.shape[0] * pixels.shape[1])
    x, y, width, height = cv2.boundingRect(pixels.reshape(len(pixels), -1))
    return slice(y, y + height), slice(x // depth, -(-(x + width) // depth))


def fill_convex_hull(region: Array) -> Array:
    """The convex hull of a uint8 region, as 0 and 1."""
    hull = np.zeros_like(region)
    if region.any():
        cv2.fillConvexPoly(hull, cv2.convexHull(cv2.findNonZero(region)), (1,))
    return hull
