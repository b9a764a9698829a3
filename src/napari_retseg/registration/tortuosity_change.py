"""How far the same lengths of vessel turn in each of two registered images."""

import numpy as np

from napari_retseg.core.array_types import Array
from napari_retseg.morphometry.polylines import Curves
from napari_retseg.registration.stretches import Stretches
from napari_retseg.registration.transform import PolynomialTransform
from napari_retseg.registration.vessel_map import SPACING, VesselMap

# Lengths are in the baseline's field diameters.
_MINIMUM_LENGTH = 0.06
_CURVE_SPACING = 0.004
_STIFFNESS = 8.0  # halves waves of 0.035: shorter ones are mostly the mask's noise
_MAXIMUM_LENGTH_RATIO = 1.3  # beyond it, the two tracings took different branches


def measure_turning(
    source: VesselMap, target: VesselMap, transform: PolynomialTransform, stretches: Stretches
) -> tuple[Array, Array]:
    """Measure the total absolute turning of each run that one vessel of each image shares.

    A run extends from its first matched point to its last. It includes unmatched points between
    them, where a vessel that has grown more tortuous no longer lies on its old course.

    Returns
    -------
    baseline_indices : (r,) int
        The first point of each run, as a row of ``target``.
    turning : (2, r) float
        In radians, in the baseline and in the follow-up, both in the baseline's coordinates.
    """
    baseline, follow_up = stretches.baseline_indices, stretches.follow_up_indices
    vessels = source.labels
    keys = target.labels[baseline] * (vessels.max() + 1) + vessels[follow_up]
    first = np.unique(keys, return_index=True)[1]
    last = len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1]
    retained = ((baseline[last] - baseline[first]) * SPACING >= _MINIMUM_LENGTH) & (
        follow_up[first] != follow_up[last]
    )
    first, last = first[retained], last[retained]
    if not len(first):
        return first, np.empty((2, 0))
    before = _extract_curves(target.points, baseline[first], baseline[last])
    after = _extract_curves(source.points, follow_up[first], follow_up[last])
    after = after.with_points(transform.map_points(after.points))
    comparable = np.abs(np.log(after.lengths / before.lengths)) < np.log(_MAXIMUM_LENGTH_RATIO)
    smoothed = [curves.resample(_CURVE_SPACING).smooth(_STIFFNESS) for curves in (before, after)]
    turning = np.array([curves.sum(np.abs(curves.turns)) for curves in smoothed])
    return baseline[first][comparable], turning[:, comparable]


def _extract_curves(points: Array, starts: Array, stops: Array) -> Curves:
    """Return the points between each pair of indices, inclusive, in ascending order."""
    sizes = np.abs(stops - starts) + 1
    offsets = np.minimum(starts, stops) - (sizes.cumsum() - sizes)
    return Curves(points[np.arange(sizes.sum()) + offsets.repeat(sizes)], sizes)
