"""Separate the images in a frame from the margins, panels and fills that were drawn around them.

A drawn surround has one exact colour over a wide area. A retina, however smooth, shades gradually.
"""

import cv2
import numpy as np

from napari_retseg.core.array_types import Array
from napari_retseg.core.geometry import fill_convex_hull

_COLOUR_TOLERANCE = 2  # grey levels by which compression and noise may move a drawn colour
_MAX_COLOUR_COUNT = 12


def find_surround_colours(thumbnail: Array) -> list[Array]:
    """Return the drawn colours of an (h, w, channels) thumbnail, the most frequent first."""
    local_range = cv2.morphologyEx(thumbnail, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    local_range = _compute_channel_maximum(np.atleast_3d(local_range))[::2, ::2]
    samples = thumbnail[::2, ::2][local_range <= 3 * _COLOUR_TOLERANCE].astype(np.int32)
    uniform = local_range[local_range <= 3 * _COLOUR_TOLERANCE] == 0
    codes = samples @ 256 ** np.arange(samples.shape[1])
    _, first, counts = np.unique(codes, return_index=True, return_counts=True)
    colours: list[Array] = []
    for colour in samples[first[np.argsort(-counts, kind="stable")[:_MAX_COLOUR_COUNT]]]:
        distance = _compute_channel_maximum(np.abs(samples - colour))
        same, near = (
            np.sum(distance <= _COLOUR_TOLERANCE),
            np.sum(distance <= 3 * _COLOUR_TOLERANCE),
        )
        is_exact = np.sum(uniform[distance == 0]) > np.clip(
            0.4 * same, 0.005 * local_range.size, 0.03 * local_range.size
        )
        is_noisy = same > max(0.85 * near, 0.02 * local_range.size)  # as scanned paper is
        is_new = all(np.abs(colour - known).max() > _COLOUR_TOLERANCE for known in colours)
        if is_new and (is_exact or is_noisy) and _is_frame_colour(thumbnail, colour):
            colours.append(colour)
    # Haze lifts a camera's own border to a noisy grey, which the retina's edge may fade into.
    side = min(thumbnail.shape[:2]) // 20 + 1
    corners = np.roll(thumbnail, (side, side), axis=(0, 1))[: 2 * side, : 2 * side]
    colour = np.median(corners, axis=(0, 1)).astype(np.int32)
    is_even = (
        np.mean(_compute_channel_maximum(np.abs(corners - colour)) <= 3 * _COLOUR_TOLERANCE) > 0.9
    )
    if is_even and all(np.abs(colour - known).max() > _COLOUR_TOLERANCE for known in colours):
        colours.append(colour)
    return colours


def _is_frame_colour(thumbnail: Array, colour: Array) -> bool:
    """Whether a colour runs along an edge or fills a panel, as an overexposed vessel does not."""
    same = compute_colour_distance(thumbnail, [colour]) <= _COLOUR_TOLERANCE
    edges = same[0], same[-1], same[:, 0], same[:, -1]
    return bool(max(edge.mean() for edge in edges) > 0.4 or _open_mask(same, 19).mean() > 0.03)


def compute_colour_distance(thumbnail: Array, colours: list[Array]) -> Array:
    """Return the distance of each pixel from the nearest of ``colours``, as uint8."""
    distance = np.full(thumbnail.shape[:2], 255, np.uint8)
    for colour in colours:
        difference = cv2.absdiff(thumbnail, (*colour.tolist(), 0, 0, 0)[:4])
        np.minimum(distance, np.maximum.reduce(cv2.split(difference)), out=distance)
    return distance


def find_image_contours(distance: Array) -> list[Array]:
    """Return the contours of the large areas that are not surround, the largest first.

    Text, lines and icons are too thin to count.
    """
    surround = _open_mask(distance <= 2 * _COLOUR_TOLERANCE, 3) & cv2.dilate(
        _open_mask(distance <= _COLOUR_TOLERANCE, 3), np.ones((5, 5))
    )
    images = _open_mask(surround == 0, 11)
    contours = cv2.findContours(images, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    min_area = max(0.01 * distance.size, max(map(cv2.contourArea, contours), default=0) / 4)
    large = [contour for contour in contours if cv2.contourArea(contour) >= min_area]
    return sorted(large, key=cv2.contourArea, reverse=True)


def trim_fringe(distance: Array) -> Array:
    """Return two corners (x, y) of an image without its outer lines that are mostly surround.

    A JPEG's ringing, and the blend along an edge, extend slightly beyond an image.
    """
    limit = np.median(distance) / 3
    ends = []
    for axis in 0, 1:
        has_content = np.mean(distance >= limit, axis=axis) > 0.05
        max_trim = len(has_content) // 40
        before, after = np.minimum([has_content.argmax(), has_content[::-1].argmax()], max_trim)
        ends.append([before, len(has_content) - 1 - after])
    return np.transpose(ends)


def trim_white_margin(thumbnail: Array, outline: Array) -> Array:
    """Return ``outline`` (x, y) without any white margin in it, as under a round overlay mask."""
    if thumbnail.shape[2] != 3:
        return outline
    white = cv2.inRange(thumbnail, (248,) * 3, (255,) * 3)
    if cv2.countNonZero(white) < 0.03 * white.size:
        return outline
    region = cv2.fillPoly(np.zeros_like(white), [np.round(outline).astype(np.int32)], (1,))
    retina = _open_mask(region > cv2.dilate(white, np.ones((3, 3))), 11)
    contours = cv2.findContours(retina, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    largest = max(contours, key=cv2.contourArea, default=None)
    if largest is None or compute_solidity(largest) < 0.97:  # concave: it is glare
        return outline
    return largest[:, 0] if 0.4 < cv2.contourArea(largest) / region.sum() < 0.95 else outline


def find_retina_inside_halo(thumbnail: Array) -> Array:
    """Return 255 on the retina of an image whose local mean was subtracted, and otherwise all 0.

    Such an image is mid-grey inside and out, and the rim leaves a bright ring just within it.
    """
    height, width = thumbnail.shape[:2]
    middle = thumbnail[height // 4 : -height // 4 : 4, width // 4 : -width // 4 : 4]
    empty = np.zeros((height, width), np.uint8)
    if np.abs(np.median(middle, axis=(0, 1)) - 128).max() > 12:
        return empty
    ring = _open_mask(_compute_channel_maximum(thumbnail) > 160, 2)
    inside = fill_convex_hull(ring)
    edge = inside > cv2.erode(inside, np.ones((5, 5), np.uint8))
    return inside * np.uint8(255) if edge.any() and ring[edge].mean() > 0.5 else empty


def compute_solidity(contour: Array) -> float:
    """Return the fraction of its convex hull that a contour fills."""
    return cv2.contourArea(contour) / max(cv2.contourArea(cv2.convexHull(contour)), 1)


def _open_mask(mask: Array, side: int) -> Array:
    return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, np.ones((side, side), np.uint8))


def _compute_channel_maximum(values: Array) -> Array:
    """The maximum along a short last axis, which is much faster than ``max``."""
    return np.maximum.reduce(list(np.moveaxis(values, -1, 0)))
