"""Width and tortuosity over a fixed length of the widest vessels.

A mean over whichever vessels were found measures how many thin ones the photograph shows. The
widest are found in any gradable photograph, so a fixed length of them is the same each time.
"""

from dataclasses import dataclass

import numpy as np

from napari_retseg.core.array_types import Mask
from napari_retseg.core.pixel_sampling import sample_nearest
from napari_retseg.morphometry.polylines import (
    Curves,
    compute_median,
    compute_weighted_mean,
    divide_or_nan,
)
from napari_retseg.morphometry.prominence import allocate_length_to_widest, compute_prominence
from napari_retseg.morphometry.rings import Rings
from napari_retseg.morphometry.tree_stack import KINDS
from napari_retseg.morphometry.vessel_trace import VesselTrace
from napari_retseg.morphometry.vessel_tree import Vessels
from napari_retseg.morphometry.vessel_widths import WIDTH_BUDGET

# Lengths are in field diameters.
_SPACING = 0.003
_MIN_VESSEL_LENGTH = 0.05
_RANKING_RADIUS = 0.02  # vessels are ranked by their mean width over this far to each side
_CUTOFF_WAVELENGTH = 0.05  # waves of this length are halved before curvature is taken
_TORTUOSITY_BUDGET, _CLASS_BUDGET = 4.0, 2.0
_OFF_DISC, _NEAR_DISC = 1.0, 5.0  # disc radii
_DISC_BENDS = 1.3  # disc radii: vessels bend at the disc's margin, which is not tortuosity
_MIN_FIELD_DIAMETER = 400  # pixels: in a smaller one the pixel grid would pass for curvature
_MIN_RELATIVE_CONTRAST = 0.3  # of the contrast of the widest vessels
_INTERPOLATED_WEIGHT = 0.02  # of a point in a junction or a gap, where a centred one has 1


@dataclass(frozen=True, eq=False)
class Major:
    """``values`` and ``used`` are keyed as the summary. ``used`` marks points of ``curves``."""

    values: dict[str, float]
    curves: Curves
    used: dict[str, Mask]


def measure_major(
    trace: VesselTrace, vessels: Vessels, rings: Rings | None, area: Mask, fraction: float
) -> Major:
    """Measure within ``area``, which is ``fraction`` of the field of view.

    The measured length shrinks with what is not visible, or thinner vessels would replace the
    hidden ones. The surroundings of the disc weigh as much in this as the whole field, since the
    widest vessels lie there.
    """
    if rings is not None:
        near_disc = rings.measure_visible_fraction(area, _OFF_DISC, _NEAR_DISC)
        fraction = float(np.sqrt(fraction * max(near_disc, fraction / 4)))
    # How much a segment was smoothed depends on its length, and so on the side branches.
    unsmoothed = vessels.curves.with_points(trace.lines.middles.take(vessels.source, axis=0))
    is_long = unsmoothed.lengths >= _MIN_VESSEL_LENGTH * trace.diameter
    is_long &= unsmoothed.sum(np.isfinite(vessels.one_sided_calibres)) > 0
    indices = np.flatnonzero(unsmoothed.repeat_per_point(is_long))

    # From here on the field of view is 1 across, and pixels are square.
    to_field = trace.scale / (trace.diameter * trace.scale[1])
    lines = Curves(unsmoothed.points.take(indices, axis=0) * to_field, unsmoothed.sizes[is_long])
    even = lines.resample(_SPACING * max(_MIN_FIELD_DIAMETER / trace.diameter, 1))
    along = even.rank * even.repeat_per_point(lines.lengths / (even.sizes - 1))
    source, calibres = vessels.source[indices], vessels.one_sided_calibres[indices]
    mask_widths = trace.widths["mask_width"][source]
    is_centred = np.isfinite(trace.lines.widths[source])
    (centred,) = lines.interpolate([is_centred], even.owner, along)
    calibres, mask_widths, contrast = lines.interpolate(
        [calibres, mask_widths, trace.contrast[source]], even.owner, along
    )
    stiffness = (_CUTOFF_WAVELENGTH / _SPACING / (2 * np.pi)) ** 6
    smooth = even.smooth(stiffness, np.maximum(centred, _INTERPOLATED_WEIGHT))
    lengths = smooth.strides
    curvatures = divide_or_nan(np.abs(smooth.turns), lengths)
    curvatures[(even.rank < 3) | (even.rank >= even.repeat_per_point(even.sizes) - 3)] = np.nan

    curves = smooth.with_points(smooth.points / to_field)
    lengths = lengths * sample_nearest(area, curves.points)
    distances = (
        np.full(len(lengths), np.inf) if rings is None else rings.compute_distance(curves.points)
    )
    lengths *= distances > _OFF_DISC
    beyond = distances > _DISC_BENDS
    radius = round(_RANKING_RADIUS / _SPACING)
    ranks = even.compute_running_mean(compute_prominence(calibres + mask_widths, contrast), radius)
    # A shadow or an eyelash in the mask is wide, but far paler than a true vessel of its width.
    widest = allocate_length_to_widest(ranks, lengths, WIDTH_BUDGET * fraction) > 0
    min_contrast = _MIN_RELATIVE_CONTRAST * compute_median(contrast[widest])
    is_dark = even.compute_running_mean(contrast, radius) >= min_contrast
    kinds = even.repeat_per_point(vessels.kinds[is_long])
    eligible = {
        "major_width": (is_dark, WIDTH_BUDGET),
        "major_tortuosity": (is_dark & beyond, _TORTUOSITY_BUDGET),
        **{
            f"{name}_tortuosity": ((kinds == kind) & beyond, _CLASS_BUDGET)
            for name, kind in KINDS.items()
        },
    }
    selections, budgets = map(np.array, zip(*eligible.values(), strict=True))
    allocated = allocate_length_to_widest(ranks, lengths * selections, fraction * budgets[:, None])
    weights = dict(zip(eligible, allocated, strict=True))
    values = {
        key: compute_weighted_mean(calibres if key == "major_width" else curvatures, weight)
        for key, weight in weights.items()
    }
    return Major(values, curves, {key: weight > 0 for key, weight in weights.items()})
