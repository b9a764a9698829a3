"""Vessels that one image shows and the other does not, where both are gradable."""

from collections.abc import Callable

import numpy as np
from scipy.spatial import KDTree

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.registration.stretches import OFFSETS, View, compute_steps
from napari_retseg.registration.vessel_map import VesselMap

_MINIMUM_LENGTH = 0.05  # field diameters
_MAXIMUM_REMAINING_DEPTH = 0.25  # of the depth expected from the vessels that both images show
_MINIMUM_DEPTH_RANK = 25  # percentile of matched vessels: fainter ones come and go with the focus
_MAXIMUM_LEVEL_RATIO = 1.3  # by which the backgrounds may differ more than at matched vessels
_REFERENCE_POINTS, _NEIGHBOUR_COUNT = 400, 8
_DARK_LEVEL = 0.1  # keeps ratios finite in a black area
_CORE, _BACKGROUND = np.abs(OFFSETS) <= 3, np.abs(OFFSETS) >= 12


def find_unmatched_points(
    source: View,
    target: View,
    to_target: Callable[[Array], Array],
    indices: Array,
    is_matched: Mask,
) -> Array:
    """Return the centreline points of the vessels of ``source`` that are absent from ``target``.

    A vessel that the other mask lacks may only have been missed by the segmentation. It is absent
    only if the other photograph is not dark along its course either, and has no flare or shadow
    there. A dark line at the same pixels of both photographs is dust in the camera.

    Parameters
    ----------
    source, target : View
    to_target : callable
        Maps (n, 2) points from one image to the other, in field diameters.
    indices : (n,) int
        Evenly spaced gradable points of ``source``.
    is_matched : (n,) bool
        Whether each has a counterpart.
    """
    vessels = source.vessels
    spacing = vessels.gradable_length / len(indices)
    shared = target.vessels.is_within(
        target.vessels.gradable_area, to_target(vessels.points[indices])
    )
    missing = shared & ~is_matched
    # Runs, and not whole vessels: a new vessel may be traced as the continuation of an old one.
    runs = ((np.diff(vessels.labels[indices], prepend=0) != 0) | ~missing).cumsum()
    is_measurable = np.isfinite(vessels.pixel_calibres[indices])
    shared, missing = shared & is_measurable, missing & is_measurable
    counts = np.bincount(runs, missing)
    missing &= counts[runs] * spacing >= _MINIMUM_LENGTH
    reference = indices[shared & is_matched]
    if not missing.any() or not len(reference):
        return indices[:0]
    reference = reference[:: len(reference) // _REFERENCE_POINTS + 1]
    candidates, runs = indices[missing], np.unique(runs[missing], return_inverse=True)[1]

    def average(values: Array) -> Array:
        """Replace each candidate's value with the mean of its run."""
        return np.asarray((np.bincount(runs, values) / np.bincount(runs))[runs])

    def to_same_pixels(points: Array) -> Array:
        scale = np.divide(target.vessels.mask.shape, vessels.mask.shape)
        return target.vessels.frame.to_field(vessels.frame.to_pixels(points) * scale)

    source_typical, source_levels = _measure_depths(source, vessels, reference, np.asarray)
    target_typical, target_levels = _measure_depths(target, vessels, reference, to_target)
    source_depths, source_level = map(
        average, _measure_depths(source, vessels, candidates, np.asarray)
    )
    depths, level = map(average, _measure_depths(target, vessels, candidates, to_target))
    # The contrast of the other image relative to this one, on the nearest matched vessels.
    ranks = range(1, min(_NEIGHBOUR_COUNT, len(reference)) + 1)
    nearest = KDTree(vessels.points[reference]).query(vessels.points[candidates], ranks)[1]
    source_near, target_near = (
        average(d[nearest].mean(axis=1)) for d in (source_typical, target_typical)
    )
    expected = source_depths * target_near / np.maximum(source_near, 1e-6)
    is_distinct = source_depths > np.percentile(source_typical, _MINIMUM_DEPTH_RANK)
    is_absent = depths < _MAXIMUM_REMAINING_DEPTH * expected
    level_ratios = (
        level / source_level / average((target_levels / source_levels)[nearest].mean(axis=1))
    )
    is_obscured = np.abs(np.log(level_ratios)) > np.log(_MAXIMUM_LEVEL_RATIO)
    camera_depths = average(_measure_depths(target, vessels, candidates, to_same_pixels)[0])
    is_dust = camera_depths > _MAXIMUM_REMAINING_DEPTH * expected
    return np.asarray(candidates[is_distinct & is_absent & ~is_obscured & ~is_dust])


def _measure_depths(
    view: View, vessels: VesselMap, indices: Array, to_view: Callable[[Array], Array]
) -> tuple[Array, Array]:
    """Sample ``view`` where ``to_view`` maps the points ``indices`` of ``vessels``.

    Returns
    -------
    depths : (n,) float
        The fraction by which each point is darker than its background.
    levels : (n,) float
        That background.
    """
    steps = compute_steps(vessels.pixel_calibres[indices], vessels.frame.diameter)
    centres = vessels.points[indices]
    tips = centres + vessels.directions[indices] * (steps / vessels.frame.diameter)[:, None]
    centres = to_view(centres)
    tangents = np.nan_to_num(to_view(tips) - centres) * view.vessels.frame.diameter
    values = view.sample_profiles(centres, tangents)
    cores, levels = (values[:, part].mean(axis=1) + _DARK_LEVEL for part in (_CORE, _BACKGROUND))
    return 1 - cores / levels, levels
