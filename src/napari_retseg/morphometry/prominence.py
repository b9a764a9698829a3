"""Rank vessels by width and contrast, and select a fixed length of the most prominent."""

import numpy as np

from napari_retseg.core.array_types import Array


def compute_prominence(widths: Array | float, contrast: Array | float) -> Array:
    """The key by which vessels are ranked. In haze a thin vessel looks wide, but also pale."""
    return np.asarray(widths * contrast**0.4)


def allocate_length_to_widest(widths: Array, lengths: Array, budget: float | Array) -> Array:
    """The part of each length that is used when ``budget`` is filled from the widest down.

    ``lengths`` is (n,), or (k, n) with a (k, 1) ``budget`` for several allocations at once.
    """
    order = np.argsort(-widths)
    ordered = lengths.take(order, axis=-1)
    remaining = budget - ordered.cumsum(axis=-1) + ordered
    used = np.empty(lengths.shape)
    used[..., order] = np.maximum(np.minimum(remaining, ordered), 0)
    return used
