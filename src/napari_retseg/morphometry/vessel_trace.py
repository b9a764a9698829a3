"""From masks to segments with their widths and classes. All that is measured starts here."""

from dataclasses import dataclass

import numpy as np

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.morphometry.centrelines import Centrelines, fit_centrelines
from napari_retseg.morphometry.crossings import find_crossings
from napari_retseg.morphometry.inputs import Inputs
from napari_retseg.morphometry.measurement_grid import MeasurementGrid
from napari_retseg.morphometry.merged_vessels import find_contacts
from napari_retseg.morphometry.polylines import compute_norms, divide_or_nan
from napari_retseg.morphometry.profiles import STRETCH, Stretches
from napari_retseg.morphometry.settings import Measuring
from napari_retseg.morphometry.skeleton_graph import build_graph
from napari_retseg.morphometry.tree_stack import SOLID, TreeStack
from napari_retseg.morphometry.vessel_widths import measure_stretch_widths

# The prominences, relative to a major vessel's, between which a weight rises from 0 to 1:
_CLARITY_RAMP = 0.3, 0.55
_POINTS_ACROSS = 300  # centreline points per field diameter, but at most one per pixel
_MAX_SPACING = 2.5  # pixels


@dataclass(frozen=True, eq=False)
class VesselTrace:
    """Positions and images are on the measurement grid. Widths are in the user's unit.

    Attributes
    ----------
    grid : MeasurementGrid
    scale : (2,) float
        The height and width of a grid pixel, in the user's unit.
    diameter : float
        The field of view's, in grid pixels.
    field_centre : (2,) float or None
        None without a field of view.
    coverages : dict of (h, w) uint8
        From 0 to 255, the fraction of each pixel that is "vessel" and, if they are told apart,
        "artery" and "vein".
    lines : Centrelines
        Those of every tree. A crossing of two trees does not end a curve.
    crossings : (m, 2) float
        Where two trees cross.
    is_cut : (N,) bool
        The points at which those crossings cut the curves into segments.
    widths : dict of (N,) float
        ``width``, ``calibre`` and ``mask_width`` at each centreline point, or NaN.
    in_contact : (N,) bool
        Where a vessel of another class touches this one. Its widths are then from one side.
    contrast : (N,) float
        The vessel's depth as a fraction of its background, or NaN. It is 1 without a photograph.
    clarity : (n,) float
        From 0 for a curve that blur or dim light could hide, to 1 for one that they could not.
        It is 1 without a photograph.
    areas : (N,) float or None
        The area of vessel from each point to the next, in grid pixels. None without a photograph.
    blur : float
        The photograph's, as a Gaussian's standard deviation. NaN without a photograph.
    stretch_size : int
        How many consecutive points share one width.
    """

    grid: MeasurementGrid
    scale: Array
    diameter: float
    field_centre: Array | None
    coverages: dict[str, Array]
    lines: Centrelines
    crossings: Array
    is_cut: Mask
    widths: dict[str, Array]
    in_contact: Mask
    contrast: Array
    clarity: Array
    areas: Array | None
    blur: float
    stretch_size: int

    @property
    def has_classes(self) -> bool:
        return "artery" in self.coverages


def trace_vessels(inputs: Inputs, settings: Measuring) -> VesselTrace:
    """Trace each class as its own tree, and measure the widths along it."""
    grid = MeasurementGrid.from_mask(inputs.mask, inputs.diameter)
    diameter, fov = inputs.diameter / grid.step, grid.resample_area(inputs.fov)
    coverages = {name: grid.resample_coverage(mask) for name, mask in inputs.masks.items()}
    stack = TreeStack.from_coverages(coverages, fov, diameter, settings.hole_size)
    spacing = min(max(diameter / _POINTS_ACROSS, 1), _MAX_SPACING)
    graph = build_graph(stack, diameter, settings)
    lines = fit_centrelines(graph, stack, spacing, inputs.scale, settings)
    curves = lines.curves
    layers = curves.repeat_per_point(lines.layers)
    overlapped, touched_sides = find_contacts(stack, lines, layers)

    stretch_size = round(STRETCH / spacing)
    stretches = Stretches.from_curves(curves, np.isfinite(lines.widths) & ~overlapped, stretch_size)
    is_touched = np.array([stretches.mean(side) > 0.25 for side in touched_sides])
    obstacles = (coverages["vessel"] > SOLID) | ~fov
    measured = measure_stretch_widths(inputs, grid, lines, stretches, obstacles, is_touched)
    widths = {name: stretches.repeat_per_point(values) for name, values in measured.widths.items()}
    prominence = stretches.repeat_per_point(measured.prominence)
    clarity, areas = np.ones(len(curves)), None
    if inputs.green is not None:
        clarity = np.interp(np.nan_to_num(curves.mean(prominence)), _CLARITY_RAMP, [0, 1])
        areas = _compute_areas(lines, stretches.repeat_per_point(measured.area_widths) / grid.step)
    # A strip keeps its area when pixels are not square, so it narrows as it lengthens.
    to_unit = divide_or_nan(inputs.scale.prod(), compute_norms(curves.tangents * inputs.scale))
    return VesselTrace(
        grid,
        inputs.scale * grid.step,
        diameter,
        grid.from_photograph(inputs.centre) if inputs.has_fov else None,
        coverages,
        lines,
        *find_crossings(curves, layers, overlapped),
        {name: values * to_unit for name, values in widths.items()},
        overlapped | (stretches.repeat_per_point(is_touched.any(axis=0)) > 0),
        stretches.repeat_per_point(measured.contrast),
        clarity,
        areas,
        measured.blur * float(np.sqrt(inputs.scale.prod())),
        stretch_size,
    )


def _compute_areas(lines: Centrelines, widths: Array) -> Array:
    """Length times width in the photograph, which does not depend on how wide the mask is drawn."""
    curves = lines.curves
    widths = curves.fill_gaps(widths)
    # A curve without any width is usually a short link between two junctions.
    widths = np.where(np.isnan(widths), curves.repeat_per_point(2 * lines.radii), widths)
    return np.asarray(widths * curves.strides)
