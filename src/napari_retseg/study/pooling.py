"""Pool the numbers of several images of one eye at one visit, by their reliability."""

import numpy as np
import pandas as pd

from napari_retseg.core.array_types import Array
from napari_retseg.study.eye_groups import LEFT_OUT
from napari_retseg.study.review_priority import get_numeric_column, get_text_column

# These are measured in a ring about the disc, and are only as reliable as the part of it in view.
_RING_PREFIXES = ("crae", "crve", "avr", "temporal_", "ring_")
_MINIMUM_FACTOR = 0.05  # so that a number that only a poor image has is still reported


def get_pooling_weights(table: pd.DataFrame, key: str) -> pd.Series[float]:
    """Return each image's weight in its eye's value of the column ``key``.

    The weight is the quality score times the squared fraction of the relevant area that is
    gradable. It is 0 for an image that is left out because it does not match its eye.
    """
    area = "calibre_ring_share" if is_ring_measure(key) else "gradable_share"
    quality, coverage = (
        get_numeric_column(table, name).fillna(1).clip(lower=_MINIMUM_FACTOR)
        for name in ("quality_score", area)
    )
    is_left_out = get_text_column(table, "doubts").str.contains(LEFT_OUT, regex=False).astype(bool)
    return (quality * coverage**2).mask(is_left_out, 0.0)


def is_ring_measure(key: str) -> bool:
    return key.startswith(_RING_PREFIXES)


def average_runs(values: Array, weights: Array, starts: Array) -> Array:
    """Return the weighted mean of the finite ``values`` in each run of rows, or NaN."""
    weights = np.where(np.isfinite(values), weights, 0)
    totals = np.add.reduceat(weights, starts)
    fractions = weights / np.maximum(totals, 1e-300).repeat(np.diff(starts, append=len(values)), 0)
    return np.where(totals > 0, np.add.reduceat(np.nan_to_num(values) * fractions, starts), np.nan)
