"""From a score to a mask: morphological reconstruction (Li 2017, section 2.2.3)."""

import numpy as np
from numpy.typing import ArrayLike

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.core.errors import RetsegError
from napari_retseg.core.settings import Thresholds


def reconstruct_plane(score: ArrayLike, thresholds: Thresholds) -> Mask:
    """Keep each 8-connected region of ``score > low`` that holds a pixel above ``high``.

    This is reconstruction by dilation of the marker ``score > high`` under the template
    ``score > low``. The paper fixes ``low`` at 0, which only removes specks; below 0 it also joins
    broken vessels. Regions are labelled on the template's horizontal runs, because a label image
    of a large photograph takes several times as long.
    """
    values = np.asarray(score)
    if values.ndim != 2:
        raise RetsegError(f"score must have shape (H, W), got {values.shape}.")
    mask = np.greater(values, thresholds.low, order="C")
    starts, stops = _find_runs(mask)
    if not len(starts):
        return mask
    regions, lengths = _label_runs(starts, stops, mask.shape[1]), stops - starts
    # The values between runs are not above `low`, so they cannot be markers.
    has_marker = np.fmax.reduceat(values.ravel(), starts) > thresholds.high
    is_kept = np.bincount(regions, has_marker) > 0
    is_kept &= np.bincount(regions, lengths) >= thresholds.min_size
    is_dropped = ~is_kept[regions]
    mask.put(_expand_ranges(starts[is_dropped], lengths[is_dropped]), False)
    return mask


def _find_runs(mask: Mask) -> tuple[Array, Array]:
    """Return the flat start and stop indices of the horizontal runs of ``mask``."""
    height, width = mask.shape
    changes = np.zeros((height, width + 1), bool)
    changes[:, :-1] = mask
    changes[:, 1:] ^= mask
    index = np.flatnonzero(changes)
    index -= index // (width + 1)
    return index[::2], index[1::2]


def _label_runs(starts: Array, stops: Array, width: int) -> Array:
    """Return for each run the index of the first run of its 8-connected region."""
    row_starts = starts // width * width
    first = stops.searchsorted(np.maximum(starts, row_starts + 1) + width)
    counts = starts.searchsorted(np.minimum(stops + 1, row_starts + width) + width) - first
    edges = np.stack([np.repeat(np.arange(len(starts)), counts), _expand_ranges(first, counts)])
    # Union-find: link each root to its lowest neighbouring root, then compress the paths.
    roots = np.arange(len(starts))
    while edges.size:
        np.minimum.at(roots, edges.max(axis=0), edges.min(axis=0))
        while not np.array_equal(compressed := roots[roots], roots):
            roots = compressed
        edges = roots[edges]
        edges = edges.compress(edges[0] != edges[1], axis=1)
    return roots


def _expand_ranges(starts: Array, lengths: Array) -> Array:
    """Return the concatenation of ``arange(start, start + length)`` for each pair."""
    return np.repeat(starts + lengths - np.cumsum(lengths), lengths) + np.arange(lengths.sum())
