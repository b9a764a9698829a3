"""From a mask to lines one pixel wide."""

import cv2
import numpy as np

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.core.pixel_sampling import get_neighbour_offsets


def find_small_holes(mask: Mask, size: float) -> Array:
    """The flat indices of the holes under ``size`` squares of the mask's mean width."""
    outlines, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    areas = np.array([cv2.contourArea(outline, oriented=True) for outline in outlines])
    perimeters = np.array([cv2.arcLength(outline, True) for outline in outlines])
    width = 2 * np.count_nonzero(mask) / max(perimeters.sum(), 1)
    indices = [np.empty(0, np.intp)]
    # Holes wind the other way, and their outlines run half a pixel outside them.
    for index in np.flatnonzero((areas > 0) & (areas - perimeters / 2 + 1 < size * width**2)):
        left, top, columns, rows = cv2.boundingRect(outlines[index])
        filled = np.zeros((rows, columns), np.uint8)
        cv2.drawContours(filled, [outlines[index]], 0, 1, cv2.FILLED, offset=(-left, -top))
        row, column = np.nonzero(filled > mask[top : top + rows, left : left + columns])
        indices.append((row + top) * mask.shape[1] + column + left)
    return np.concatenate(indices)


def thin(mask: Mask) -> Mask:
    """Guo and Hall's thinning, with the same result as ``skimage.morphology.thin``.

    Each 64-bit word holds 64 pixels of a row, and a pass visits only the words near those that
    the last two passes changed. scikit-image visits every pixel of the frame in each pass.
    """
    height, width = mask.shape
    row_words = width // 64 + 1  # at least one empty bit ends each row
    packed = np.zeros((height + 4, 8 * row_words), np.uint8)
    packed[2:-2, : (width + 7) // 8] = np.packbits(mask, axis=1, bitorder="little")
    words = packed.view("<u8").ravel()
    window = (np.arange(-1, 2)[:, None] + row_words * np.arange(-1, 2))[..., None]
    changed_at = np.zeros(len(words), np.int32)  # the last pass that changed a word's window
    active = nonzero = np.flatnonzero(words != 0)
    pass_index = 0
    while len(active):
        before, middle, after = words.take(active + window)
        north, centre, south = middle
        north_east, east, south_east = middle >> 1 | after << 63
        north_west, west, south_west = middle << 1 | before >> 63
        ring = np.array(
            [east, north_east, north, north_west, west, south_west, south, south_east, east]
        )
        removed = centre & _find_removable(ring, pass_index % 2)
        words[active] = centre ^ removed
        pass_index += 1
        changed_at[active[removed != 0] + window] = pass_index
        active = nonzero[changed_at.take(nonzero) >= pass_index - 1]
    return np.unpackbits(packed[2:-2], axis=1, count=width, bitorder="little").view(np.bool_)


def _find_removable(ring: Array, subiteration: int) -> Array:
    """Guo and Hall's three conditions, bitwise. ``ring`` runs from east anticlockwise to east."""
    sides, corners = ring[0:8:2], ring[1:8:2]
    leading, trailing = sides | corners, corners | ring[2:9:2]
    a, b, c, d = np.array([~sides & trailing, leading, trailing]).swapaxes(0, 1)
    first_any, second_any, first_both, second_both = a | b, c | d, a & b, c & d
    at_least_two = first_both | second_both | first_any & second_any
    is_simple = (first_any[0] | second_any[0]) & ~at_least_two[0]
    all_four = first_both[1:] & second_both[1:]
    has_neighbours = at_least_two[1] & at_least_two[2] & ~(all_four[0] & all_four[1])
    x = 4 * subiteration
    is_facing = ~((ring[x + 1] | ring[x + 2] | ~ring[(x + 7) % 8]) & ring[x])
    return np.asarray(is_simple & has_neighbours & is_facing)


def find_pixel_links(skeleton: Mask) -> tuple[Array, Array]:
    """The (n, 2) positions of a skeleton's pixels, and the (m, 2) pairs that are neighbours.

    Links that would only close a triangle or a square of pixels are left out.
    """
    padded = np.pad(skeleton, 1)
    flat, width = padded.ravel(), padded.shape[1]
    pixels = np.flatnonzero(flat)
    east, north_east, north, _, west, south_west, south, south_east = (
        flat[pixels + offset] for offset in get_neighbour_offsets(width)
    )
    linked = {
        1: east & ~(north & north_east),
        width: south,
        width + 1: south_east & ~south & ~east,
        width - 1: south_west & ~south & ~west,
    }
    links = [
        np.column_stack(
            [np.flatnonzero(is_linked), np.searchsorted(pixels, pixels[is_linked] + offset)]
        )
        for offset, is_linked in linked.items()
    ]
    return np.column_stack(np.divmod(pixels, width)) - 1.0, np.concatenate(links)
