"""The widths and the contrast along centrelines, from the photograph or else from the mask."""

from dataclasses import dataclass

import numpy as np

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.morphometry.centrelines import Centrelines
from napari_retseg.morphometry.inputs import Inputs
from napari_retseg.morphometry.measurement_grid import MeasurementGrid
from napari_retseg.morphometry.polylines import compute_median
from napari_retseg.morphometry.profiles import Profiles, Stretches, read_profiles
from napari_retseg.morphometry.prominence import allocate_length_to_widest, compute_prominence
from napari_retseg.morphometry.width import Edges, measure_half_depth_widths

WIDTH_BUDGET = 3.0  # field diameters of the widest vessels give the major width, and the blur
# The least distance from a vessel's edge to its background is a fixed fraction of the field, so
# that widths do not depend on the image's size, unless the blur of a small image reaches further.
_MARGIN_FRACTION, _MARGIN_IN_BLURS = 0.0035, 2.5
_MIN_MARGIN, _MAX_BLUR_MARGIN = 1.5, 4.0  # pixels
_MARGIN_TOLERANCE = 1.1
_MAX_ABSORBANCE_EXCESS = 1.4  # an artery absorbs less than a vein of its width
_AREA_RAMP = 0.04, 0.22  # absorbances, relative to a major vessel's, at which a weight is 0 and 1


@dataclass(frozen=True, eq=False)
class StretchWidths:
    """One value for each stretch, or NaN. Lengths are in the photograph's pixels.

    Attributes
    ----------
    widths : dict of (n,) float
        ``width``, ``calibre`` and ``mask_width``.
    contrast : (n,) float
        The vessel's depth as a fraction of its background. It is 1 without a photograph.
    prominence : (n,) float
        Relative to the median of the widest vessels. It is 1 without a photograph.
    area_widths : (n,) float
        The width with which the stretch counts towards the vessel density.
    blur : float
        The photograph's, as a Gaussian's standard deviation.
    """

    widths: dict[str, Array]
    contrast: Array
    prominence: Array
    area_widths: Array
    blur: float


def measure_stretch_widths(
    inputs: Inputs,
    grid: MeasurementGrid,
    lines: Centrelines,
    stretches: Stretches,
    obstacles: Mask,
    is_touched: Mask,
) -> StretchWidths:
    """``is_touched`` marks the (2, n) sides of stretches that lie against another vessel."""
    mask_widths = stretches.mean(lines.widths) * grid.step
    widths = dict.fromkeys(("width", "calibre", "mask_width"), mask_widths)
    ones = np.ones(len(mask_widths))
    if (green := inputs.green) is None:
        return StretchWidths(widths, ones, ones, mask_widths, np.nan)
    lengths = stretches.mean(lines.curves.strides) * stretches.sizes * grid.step
    lengths *= ~is_touched.any(axis=0) | is_touched.any(axis=0).all()
    is_major = allocate_length_to_widest(mask_widths, lengths, WIDTH_BUDGET * inputs.diameter) > 0

    def read_selected(margin: float, selected: Mask) -> Profiles:
        subset, radii = stretches.take(selected), mask_widths[selected] / 2
        profiles = read_profiles(
            green, inputs.dark, obstacles, lines.curves, subset, radii, grid, margin
        )
        return profiles.mirror_sides(is_touched[:, selected])

    # Without a field of view the image may be a crop, whose extent says nothing of its scale.
    margin = max(
        _MARGIN_FRACTION * inputs.diameter, _MIN_MARGIN if inputs.has_fov else _MAX_BLUR_MARGIN
    )
    if _MARGIN_TOLERANCE * margin < _MAX_BLUR_MARGIN:
        blur = Edges.from_profiles(read_selected(margin, is_major)).estimate_blur(
            is_major[is_major]
        )
        if (
            required := min(_MARGIN_IN_BLURS * blur, _MAX_BLUR_MARGIN)
        ) > _MARGIN_TOLERANCE * margin:
            margin = required
    profiles = read_selected(margin, np.ones(len(is_major), bool))
    edges = Edges.from_profiles(profiles)
    blur = edges.estimate_blur(is_major)
    widths["width"] = measure_half_depth_widths(profiles)
    widths["calibre"] = edges.compute_calibres(blur)
    ranks = compute_prominence(widths["calibre"] + mask_widths, edges.contrast)
    prominence = ranks / _get_major_median(ranks, is_major)
    area_widths = _compute_area_widths(edges, widths["calibre"], is_major)
    return StretchWidths(widths, edges.contrast, prominence, area_widths, blur)


def _compute_area_widths(edges: Edges, calibres: Array, is_major: Mask) -> Array:
    """Calibres bounded by the light that each stretch absorbs, which blur does not change.

    A vessel too thin to be resolved has the apparent width of the blur. But it absorbs in
    proportion to its cross-section, so the root of its absorbance bounds its width. The faintest
    vessels count in part, since dim light or haze removes them from a mask.
    """
    absorbance = edges.widths * edges.contrast
    absorbance /= _get_major_median(absorbance, is_major)
    bounds = _MAX_ABSORBANCE_EXCESS * _get_major_median(calibres, is_major) * np.sqrt(absorbance)
    return np.asarray(np.minimum(calibres, bounds) * np.interp(absorbance, _AREA_RAMP, [0, 1]))


def _get_major_median(values: Array, is_major: Mask) -> float:
    """The median of the major stretches' positive values or, if there are none, of all."""
    is_valid = values > 0
    return compute_median(values[is_valid & is_major if is_major[is_valid].any() else is_valid])
