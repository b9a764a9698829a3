"""Iterative closest-point fitting of two sets of centrelines, and the test of its result.

The fit starts at a seed and grows outwards: a point takes part once the transform's posterior
error there is small, and its search radius shrinks with that error.
"""

from dataclasses import dataclass

import numpy as np

from napari_retseg.core.array_types import Array
from napari_retseg.registration.keypoints import Seed
from napari_retseg.registration.transform import PolynomialTransform, fit_transform
from napari_retseg.registration.vessel_map import SPACING, VesselMap

# Distances are in field diameters.
_KEYPOINT_ERROR = 0.003
_POINT_ERROR = 0.002  # larger than the residual, since neighbouring points are correlated
_MAXIMUM_POSTERIOR_ERROR = 0.007
_TOLERANCE = 0.002
_MINIMUM_TOLERANCE_PIXELS = 1.0
_MINIMUM_COSINE = np.cos(np.radians(25))
_COARSE_SPACING, _FINE_SPACING = 0.012, 0.004
_MAXIMUM_ITERATIONS = 20
_CONVERGED_SHIFT = 0.0007
_MINIMUM_POINTS = 8
_MINIMUM_PROGRESS = 0.3  # the fraction of matched points below which a seed is abandoned


@dataclass(frozen=True, eq=False)
class Alignment:
    """A fitted transform and the evidence for it. Lengths are in the target's field diameters.

    Attributes
    ----------
    transform : PolynomialTransform
    matched_length : float
        The length of centreline that has a counterpart within the tolerance.
    matched_fraction : float
        That length over the centreline in the overlap, in whichever image has less of it.
    residual : float
        The median distance between matched centrelines.
    """

    transform: PolynomialTransform
    matched_length: float
    matched_fraction: float
    residual: float


@dataclass(frozen=True, eq=False)
class Matches:
    """Indices of corresponding points, and their signed distance along the target's normal."""

    source: Array
    target: Array
    distances: Array


def align_centrelines(source: VesselMap, target: VesselMap, seed: Seed) -> Alignment | None:
    """Grow a transform from ``seed``. Return None as soon as too few centrelines match."""
    axes = np.tile(np.eye(2), (len(seed.sources), 1))
    sources, targets = (points.repeat(2, axis=0) for points in (seed.sources, seed.targets))
    weights = np.full(len(axes), _KEYPOINT_ERROR**-2)
    transform = fit_transform(sources, targets, axes, weights, seed.scale)
    unit, tolerance = max(seed.scale, 1), get_tolerance(source, target, seed.scale)
    candidates = source.subsample(_COARSE_SPACING / min(seed.scale, 1))
    points = source.points[candidates]
    mapped, previous_count = transform.map_points(points), 0
    for iteration in range(_MAXIMUM_ITERATIONS):
        errors = transform.estimate_errors(points)
        active = (errors < _MAXIMUM_POSTERIOR_ERROR * unit) & target.is_within(
            target.gradable_area, mapped
        )
        radii = 3 * errors[active] + 2 * tolerance
        matches = match_points(source, target, transform, candidates[active], radii)
        close_count = np.count_nonzero(np.abs(matches.distances) < tolerance)
        if len(matches.source) < _MINIMUM_POINTS or (
            iteration >= 2 and close_count < _MINIMUM_PROGRESS * len(radii)
        ):
            return None
        radii = radii[np.searchsorted(candidates[active], matches.source)]
        transform = _refit_transform(
            source, target, matches, radii, seed.scale, _POINT_ERROR * unit
        )
        previous, mapped = mapped, transform.map_points(points)
        shift = np.abs(mapped - previous)[active].max()
        if shift < _CONVERGED_SHIFT * unit and len(radii) <= 1.01 * previous_count:
            break
        previous_count = len(radii)
    return _finish_alignment(source, target, transform, seed.scale)


def get_tolerance(source: VesselMap, target: VesselMap, scale: float) -> float:
    """Return the distance within which centrelines coincide, in the target's field diameters."""
    pixel_size = max(scale / source.frame.diameter, 1 / target.frame.diameter)
    return max(_TOLERANCE * max(scale, 1), _MINIMUM_TOLERANCE_PIXELS * pixel_size)


def match_points(
    source: VesselMap,
    target: VesselMap,
    transform: PolynomialTransform,
    indices: Array,
    radii: Array | float,
) -> Matches:
    """Match the source points ``indices`` with parallel target points within ``radii``."""
    points = source.points[indices]
    mapped = transform.map_points(points)
    directions = transform.map_directions(points, source.directions[indices])
    nearest = target.find_nearest(mapped, directions, 1.5 * float(np.max(radii, initial=0)) + 0.004)
    tangents, offsets = target.directions[nearest], mapped - target.points[nearest]
    along = np.einsum("ni,ni->n", offsets, tangents)
    across = offsets[:, 0] * tangents[:, 1] - offsets[:, 1] * tangents[:, 0]
    valid = (
        (nearest >= 0)
        & (np.abs(np.einsum("ni,ni->n", directions, tangents)) > _MINIMUM_COSINE)
        & (np.abs(across) < radii)
        & (np.abs(along) < radii + SPACING)
    )
    return Matches(indices[valid], nearest[valid], across[valid])


def _finish_alignment(
    source: VesselMap, target: VesselMap, transform: PolynomialTransform, scale: float
) -> Alignment | None:
    """Refit on dense points over the whole overlap, and count those that then coincide."""
    tolerance = get_tolerance(source, target, scale)
    indices = source.subsample(_FINE_SPACING / min(scale, 1))
    mapped = transform.map_points(source.points[indices])
    indices = indices[target.is_within(target.gradable_area, mapped)]
    matches = match_points(source, target, transform, indices, 2 * tolerance)
    if len(matches.source) < _MINIMUM_POINTS:
        return None
    transform = _refit_transform(
        source, target, matches, 2 * tolerance, scale, _POINT_ERROR * max(scale, 1)
    )
    offsets = transform.map_points(source.points[matches.source]) - target.points[matches.target]
    distances = np.abs(np.einsum("ni,ni->n", offsets, _get_normals(target, matches)))
    close = distances < tolerance
    if not close.any():
        return None
    # Distinct partners only: a transform that collapses many points onto one must not score.
    point_length = scale * source.gradable_length / len(mapped)
    matched_length = float(len(np.unique(matches.target[close])) * point_length)
    sampled = target.subsample(_COARSE_SPACING)
    shared = source.is_within(source.gradable_area, transform.invert_points(target.points[sampled]))
    shorter = min(len(indices) * point_length, shared.mean() * target.gradable_length)
    fraction = matched_length / max(float(shorter), matched_length)
    return Alignment(transform, matched_length, fraction, float(np.median(distances[close])))


def _refit_transform(
    source: VesselMap,
    target: VesselMap,
    matches: Matches,
    radii: Array | float,
    scale: float,
    error: float,
) -> PolynomialTransform:
    """One step of least squares with Tukey's biweight."""
    weights = (1 - (matches.distances / radii) ** 2) ** 2 / (error**2 + (radii / 4) ** 2)
    sources, targets = source.points[matches.source], target.points[matches.target]
    return fit_transform(sources, targets, _get_normals(target, matches), weights, scale)


def _get_normals(target: VesselMap, matches: Matches) -> Array:
    return target.directions[matches.target, ::-1] * (1, -1)
