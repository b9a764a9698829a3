"""Where the centrelines of different trees cross."""

import numpy as np
from scipy.spatial import KDTree

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.morphometry.polylines import Curves, compute_cross_products, divide_or_nan

_MIN_PIECE_STEPS = 2
_MERGE_RADIUS = 6.0  # pixels: nearer intersections are one crossing


def find_crossings(curves: Curves, layers: Array, overlapped: Mask) -> tuple[Array, Mask]:
    """The (m, 2) crossings, and (N,) the points at which they cut the curves into segments.

    ``layers`` gives each point's tree, and ``overlapped`` whether it lies on another tree.
    """
    is_cut = np.zeros(len(curves.points), bool)
    near = np.flatnonzero((overlapped | np.roll(overlapped, -1)) & (curves.strides > 0))
    if len(near) < 2:
        return np.empty((0, 2)), is_cut
    tree = KDTree(curves.points[near] + curves.steps[near] / 2)
    a, b = near[tree.query_pairs(curves.strides[near].max(), output_type="ndarray").T]
    a, b = a[layers[a] != layers[b]], b[layers[a] != layers[b]]
    offsets, determinants = (
        curves.points[b] - curves.points[a],
        compute_cross_products(curves.steps[a], curves.steps[b]),
    )
    along_a, along_b = (
        divide_or_nan(
            compute_cross_products(offsets, curves.steps[other]) * np.sign(determinants),
            abs(determinants),
        )
        for other in (b, a)
    )
    hits = np.flatnonzero((np.minimum(along_a, along_b) >= 0) & (np.maximum(along_a, along_b) <= 1))
    hits = hits[np.lexsort((b[hits], a[hits]))]
    positions = curves.points[a[hits]] + along_a[hits, None] * curves.steps[a[hits]]
    distinct = np.ones(len(hits), bool)
    distinct[KDTree(positions).query_pairs(_MERGE_RADIUS, output_type="ndarray")[:, 1]] = False
    hits = hits[distinct]
    cuts = np.unique([a[hits] + (along_a[hits] > 0.5), b[hits] + (along_b[hits] > 0.5)])
    owner = curves.owner[cuts]
    to_end = np.minimum(cuts - curves.first[owner], curves.last[owner] - cuts)
    is_cut[cuts[np.minimum(to_end, np.diff(cuts, prepend=-len(is_cut))) >= _MIN_PIECE_STEPS]] = True
    return positions[distinct], is_cut
