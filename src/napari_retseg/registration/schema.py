"""The keys of a change's summary, and how changes are expressed and pooled."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from napari_retseg.core.array_types import Array

CHANGE_LABELS = {
    "artery_calibre_change": "Artery calibre",
    "vein_calibre_change": "Vein calibre",
    "avr_change": "Artery-to-vein ratio",
    "calibre_change": "Calibre, all vessels",
    "tortuosity_change": "Tortuosity",
}
"""Each key is a relative change: 0.05 is 5% more than at baseline."""
_SUFFIXES = ("", "_low", "_high", "_detectable")
CHANGE_COLUMNS = tuple(key + suffix for key in CHANGE_LABELS for suffix in _SUFFIXES[:3])
COUNT_COLUMNS = ("matched_vessel_count", "new_vessel_count", "lost_vessel_count")
INTERVAL_FACTOR = 1.96
"""Standard errors on each side of a 95% interval."""


def describe_change[T: (float, Array)](key: str, log_ratio: T, error: T) -> dict[str, T]:
    """Return a change, its 95% interval, and the smallest change whose interval would exclude 0.

    ``error`` is the standard error of ``log_ratio``. Both may be NaN.
    """
    margin = INTERVAL_FACTOR * error
    values = np.expm1([log_ratio, log_ratio - margin, log_ratio + margin, margin])
    names = (key + suffix for suffix in _SUFFIXES)
    return dict(zip(names, values.tolist() if values.ndim == 1 else values, strict=True))


def parse_change(key: str, values: Mapping[str, ArrayLike]) -> tuple[Array, Array]:
    """The inverse of ``describe_change``: return the log ratio and its standard error."""
    log_ratio, high = np.log1p(np.array([values[key], values[f"{key}_high"]], float))
    return log_ratio, (high - log_ratio) / INTERVAL_FACTOR


def pool_changes(summaries: Mapping[tuple[int, int], Mapping[str, float]]) -> dict[str, float]:
    """Return the inverse-variance mean of the changes between two visits' images.

    ``summaries`` holds ``Change.summary`` by the identifiers of the baseline and follow-up image.
    The counts are those of the pair with the most matched vessels.
    """
    if not summaries:
        return {}
    best = max(summaries.values(), key=lambda summary: summary["matched_vessel_count"])
    result = {name: best[name] for name in COUNT_COLUMNS}
    if len(summaries) == 1:
        return result | {key + end: best[key + end] for key in CHANGE_LABELS for end in _SUFFIXES}
    for key in CHANGE_LABELS:
        log_ratio = error = math.nan
        if finite := {pair: s for pair, s in summaries.items() if math.isfinite(s[key])}:
            log_ratios, errors = np.array([parse_change(key, s) for s in finite.values()]).T
            weights = errors**-2
            # Pairs that share an image share its error, so the variance falls with the number of
            # images at each visit and not with the number of pairs.
            reduction = sum(0.5 / len(set(images)) for images in zip(*finite, strict=True))
            log_ratio = float(np.average(log_ratios, weights=weights))
            error = math.sqrt(reduction / weights.mean())
        result |= describe_change(key, log_ratio, error)
    return result


def format_change(change: float, low: float, high: float) -> str:
    """Return a change and its interval as text, such as "+2.1% (-0.9 to +5.2)"."""
    if math.isnan(change):
        return "not measured"
    return f"{change:+.1%} ({100 * low:+.1f} to {100 * high:+.1f})"
