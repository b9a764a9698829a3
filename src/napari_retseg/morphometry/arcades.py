"""The temporal arcades: their calibres, and the angle between them.

Fields centred on the disc and on the macula both show the arcades, so these numbers do not depend
on the nasal vessels.
"""

from dataclasses import dataclass, field

import numpy as np

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.core.pixel_sampling import is_within, sample_nearest
from napari_retseg.morphometry.polylines import compute_median, compute_weighted_mean
from napari_retseg.morphometry.prominence import allocate_length_to_widest, compute_prominence
from napari_retseg.morphometry.region_layout import RegionLayout
from napari_retseg.morphometry.summary_schema import PLURALS, Summary
from napari_retseg.morphometry.tree_stack import KINDS
from napari_retseg.morphometry.vessel_trace import VesselTrace
from napari_retseg.morphometry.vessel_tree import Vessels

_ANGLE_CIRCLES = np.linspace(0.67, 0.79, 5)  # of the distance from the disc to the fovea
_MIN_ARCADE_ANGLE = 75  # degrees

_FOVEA_DISTANCE = 5  # disc radii, in a typical eye
# The zone lies midway between the disc and the fovea, so that it is as far from the middle of
# either kind of field, and is magnified alike in both. In nominal disc radii:
_INNER, _OUTER, _TEMPORAL_OFFSET = 2.0, 6.0, 0.8
_LENGTH_BUDGET = 8.0  # about the length of two arcades within the zone
_MIN_VISIBLE_FRACTION, _MIN_LENGTH_FRACTION = 0.6, 0.65
_MIN_ARCADE_RATIO = 0.35  # of the other arcade's rank times length
_RANKING_RADIUS, _ANGLE_RANKING_RADIUS = 8, 20  # points to each side, over which ranks are averaged
_ZONE_SAMPLES = _OUTER * ((np.indices((32, 32)).reshape(2, -1).T + 0.5) / 16 - 1)


@dataclass(frozen=True, eq=False)
class Arcades:
    """``values`` and ``used`` are keyed as the summary. ``used`` marks points of the vessels."""

    values: Summary
    used: dict[str, Mask] = field(default_factory=dict)


def measure_arcades(
    trace: VesselTrace, vessels: Vessels, layout: RegionLayout, area: Mask
) -> Arcades:
    """The ``temporal_`` calibres and the ``_temporal_angle`` of each class."""
    if not trace.has_classes:
        return Arcades({"temporal_note": "arteries and veins are not told apart"})
    if layout.rings is None or layout.axes is None:
        return Arcades({"temporal_note": "no optic disc" if layout.rings is None else "no fovea"})
    curves, centre = vessels.curves, layout.rings.centre
    # The disc's radius and the fovea's distance have independent errors, so their mean is steadier.
    disc_radius = layout.rings.radii[1] * trace.scale[1]
    radius = np.sqrt(disc_radius * layout.fovea_distance / _FOVEA_DISTANCE)
    to_eye = (layout.axes * trace.scale).T / radius  # to temporal and superior coordinates
    positions = (curves.points - centre) @ to_eye
    calibres = curves.fill_gaps(vessels.calibres)
    if (is_missing := np.isnan(calibres) & np.isfinite(vessels.one_sided_calibres)).any():
        calibres[is_missing] = vessels.one_sided_calibres[is_missing]
    calibres /= vessels.foreshortening
    contrast = curves.fill_gaps(trace.contrast[vessels.source])
    prominence = np.nan_to_num(compute_prominence(calibres, contrast))
    visible = sample_nearest(area, curves.points) & np.isfinite(calibres)
    kinds = curves.repeat_per_point(vessels.kinds)

    values: Summary = {}
    sustained = curves.compute_running_mean(prominence, _ANGLE_RANKING_RADIUS)
    is_step = visible & (curves.strides > 0) & (positions[:, 0] > 0)
    for name, kind in KINDS.items():
        steps = np.flatnonzero(is_step & (kinds == kind))
        circles = _ANGLE_CIRCLES * layout.fovea_distance / radius
        values[f"{name}_temporal_angle"] = _measure_angle(positions, sustained, steps, circles)

    samples = _ZONE_SAMPLES[_is_in_zone(_ZONE_SAMPLES)] @ np.linalg.inv(to_eye) + centre
    if (fraction := is_within(area, samples).mean()) < _MIN_VISIBLE_FRACTION:
        note = f"only {fraction:.0%} of the arcades' zone can be seen"
        return Arcades({**values, "temporal_note": note})
    ranks = curves.compute_running_mean(prominence, _RANKING_RADIUS)
    lengths = curves.strides * trace.scale[1] / radius
    in_zone, used, means = visible & _is_in_zone(positions), {}, []
    for name, kind in KINDS.items():
        key, points = f"temporal_{name}_calibre", np.flatnonzero(in_zone & (kinds == kind))
        weights = allocate_length_to_widest(ranks[points], lengths[points], _LENGTH_BUDGET)
        if weights.sum() < _MIN_LENGTH_FRACTION * _LENGTH_BUDGET:
            values["temporal_note"], weights = f"too few temporal {PLURALS[name]}", 0 * weights
        elif side := _find_missing_arcade(positions[points, 1] > 0, ranks[points], lengths[points]):
            values["temporal_note"], weights = f"no {side} temporal {name} is seen", 0 * weights
        means.append(compute_weighted_mean(calibres[points], weights))
        values[key], used[key] = means[-1], np.zeros(len(kinds), bool)
        used[key][points] = weights > 0
    used["temporal_avr"] = np.logical_or(*used.values())
    return Arcades({**values, "temporal_avr": means[0] / means[1]}, used)


def _find_missing_arcade(is_superior: Mask, ranks: Array, lengths: Array) -> str | None:
    """The hemifield whose widest vessels are far thinner or shorter than the other's, if any.

    Its arcade is hidden or has the other class, and branches would be measured in its place.
    """
    by_hemifield = lengths * np.array([is_superior, ~is_superior])
    superior, inferior = allocate_length_to_widest(ranks, by_hemifield, _LENGTH_BUDGET / 2) @ ranks
    if min(superior, inferior) >= _MIN_ARCADE_RATIO * max(superior, inferior):
        return None
    return "superior" if superior < inferior else "inferior"


def _is_in_zone(positions: Array) -> Mask:
    squares = positions[:, 0] ** 2 + positions[:, 1] ** 2
    in_ring = (squares > _INNER**2) & (squares < _OUTER**2)
    return np.asarray(in_ring & (positions[:, 0] > _TEMPORAL_OFFSET))


def _measure_angle(positions: Array, ranks: Array, steps: Array, circles: Array) -> float:
    """The median, over circles about the disc, of the angle between the widest pair of crossings.

    ``steps`` are the indices of the points at which the candidate steps begin.
    """
    starts, stops = (np.hypot(*positions[indices].T) for indices in (steps, steps + 1))
    angles = []
    for circle in circles:
        points = steps[(starts < circle) != (stops < circle)]
        bearings = np.degrees(np.arctan2(positions[points, 1], positions[points, 0]))
        subtended = bearings[:, None] - bearings
        sums = (ranks[points, None] + ranks[points]) * (subtended > _MIN_ARCADE_ANGLE)
        if sums.any():
            angles.append(subtended.flat[sums.argmax()])
    return compute_median(np.array(angles))
