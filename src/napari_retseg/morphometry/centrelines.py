"""Turn paths of pixels into smooth lines down the middle of each vessel.

A skeleton is up to a pixel off centre, and wanders near junctions and ends. So the core of each
path is moved midway between its boundaries. The cores are then extended to where their vessels end
or meet, and the whole lines are centred and smoothed once more.
"""

from dataclasses import dataclass, replace

import numpy as np

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.morphometry.junctions import Junctions, find_junctions
from napari_retseg.morphometry.mask_boundary import measure_cross_sections, measure_distances_to_end
from napari_retseg.morphometry.polylines import (
    Curves,
    compute_cross_products,
    compute_dot_products,
    compute_norms,
)
from napari_retseg.morphometry.settings import Measuring
from napari_retseg.morphometry.skeleton_graph import Graph
from napari_retseg.morphometry.tree_stack import TreeStack

_STIFFNESSES = (3.0, 100.0, 3e3, 1e5, 3e6)
_MIN_AXIS_LENGTH = 4  # pixels
_QUANTISATION_TOLERANCE = 0.45  # pixels: how far the grid alone can move the middle of a vessel
_INTERPOLATED_WEIGHT, _FIXED_WEIGHT = 0.05, 1e4  # weights of points, where a centred one has 1


@dataclass(frozen=True)
class Centrelines:
    """Smooth centrelines, in the pixels of the measurement grid.

    Attributes
    ----------
    curves : Curves
    middles : (N, 2) float
        The same points before they were smoothed.
    widths : (N,) float
        The mask's width at each point. NaN in junctions and where a boundary is not visible.
    radii : (n,) float
        Half of each curve's width in the mask. Never NaN.
    nodes : (n, 2) int
        The node at each end of each curve.
    layers, kinds : (n,) int
        The tree to which each curve belongs, and that tree's class.
    junctions : Junctions
        Those within each tree.
    tips : (m, 2) float
        The free ends, without those where a vessel merely leaves the field of view.
    """

    curves: Curves
    middles: Array
    widths: Array
    radii: Array
    nodes: Array
    layers: Array
    kinds: Array
    junctions: Junctions
    tips: Array


def fit_centrelines(
    graph: Graph, stack: TreeStack, spacing: float, scale: Array, settings: Measuring
) -> Centrelines:
    """Fit a line to each path of the graph that was made from ``stack``.

    ``spacing`` is the distance between the points of a thin vessel. ``scale`` is the shape of a
    pixel, which affects only angles.
    """
    spacings = spacing * np.maximum(graph.radii / 3, 1)
    stiffnesses = np.array(_STIFFNESSES) / spacing**6  # the same wavelengths at any spacing
    degrees = graph.degrees
    free, joined = degrees == 1, degrees > 2
    rough = graph.paths.resample(spacings).smooth(stiffnesses[1])
    forks = graph.paths.points[graph.paths.ends]
    margins = np.where(joined, graph.clearances + 1, 0)
    end_margins = 1.5 * np.maximum(graph.radii[:, None] - graph.clearances, 0) + 2
    end_margins = rough.repeat_per_point(
        np.minimum(end_margins, 0.3 * rough.lengths[:, None]) * free
    )
    usable = (rough.arc >= end_margins[:, 0]) & (rough.remaining >= end_margins[:, 1])
    usable &= _find_points_beyond_forks(rough, forks, margins)
    middles, widths = _centre_points(rough, stack, graph.radii, usable)
    mean_widths = rough.mean(widths)
    radii = np.where(np.isnan(mean_widths), graph.radii, mean_widths / 2)

    has_axis = rough.sum(np.isfinite(widths)) >= max(_MIN_AXIS_LENGTH / spacing, 2.5)
    cores, weights = _trim_to_centred(middles, np.isfinite(widths), has_axis, degrees[:, 0] == 2)
    cores = _smooth_within_tolerance(cores, weights, stiffnesses[1:3])
    junctions, ends = find_junctions(
        graph, stack.mask, cores, has_axis, radii, scale, settings.angle_reach
    )
    extensions = _measure_end_extensions(cores, free, radii, stack)
    ends += extensions[..., None] * _get_end_directions(cores)

    extended = _replace_ends(cores, ends, margins * ~has_axis[:, None]).resample(spacings)
    usable = _find_points_beyond_forks(extended, forks, margins)
    middles, widths = _centre_points(extended, stack, radii, usable)
    is_interpolated = np.isnan(widths) & extended.repeat_per_point(has_axis)
    weights = np.where(is_interpolated, _INTERPOLATED_WEIGHT, 1)
    middles.points[extended.ends[joined]] = ends[joined]
    weights[extended.ends[joined]] = _FIXED_WEIGHT
    curves = _smooth_within_tolerance(middles, weights, stiffnesses)
    curves = _shift_ends(curves, _measure_end_extensions(curves, free, radii, stack), 2 * radii + 4)
    curves = _close_loops(curves, graph.nodes[:, 0] == graph.nodes[:, 1])
    tips = curves.points[curves.ends[free]]
    tips = tips[stack.get_edge_distance(tips) > radii[np.nonzero(free)[0]] + 2]

    layers = stack.get_layers(forks[:, 0])
    point_layers = curves.repeat_per_point(layers)
    return Centrelines(
        curves.with_points(stack.to_grid(curves.points, point_layers)),
        stack.to_grid(middles.points, point_layers),
        widths,
        radii,
        graph.nodes,
        layers,
        stack.kinds[layers],
        replace(junctions, points=stack.to_grid(junctions.points)),
        stack.to_grid(tips),
    )


def _find_points_beyond_forks(curves: Curves, forks: Array, margins: Array) -> Mask:
    """The points that have passed the fork at each end, and then its margin."""
    clear = np.ones(len(curves.points), bool)
    for end, along in enumerate((curves.arc, curves.remaining)):
        # An acute junction lies behind the fork of its skeleton.
        start = compute_norms(curves.points[curves.ends[:, end]] - forks[:, end])
        margin = curves.repeat_per_point(margins[:, end])
        clear &= (along >= curves.repeat_per_point(start * (margins[:, end] > 0))) & (
            compute_norms(curves.points - curves.repeat_per_point(forks[:, end])) >= margin
        )
    return clear


def _centre_points(
    curves: Curves, stack: TreeStack, radii: Array, usable: Mask
) -> tuple[Curves, Array]:
    """Move usable points midway between the boundaries. The others stay, and get no width."""
    radii = curves.repeat_per_point(radii)
    middles, widths = measure_cross_sections(stack.coverage, curves.points, curves.normals, radii)
    widths[~usable | (stack.get_edge_distance(curves.points) < radii + 0.5)] = np.nan
    # A sudden swelling is a pruned spur or a touching neighbour.
    widths[widths > 1.5 * curves.repeat_per_point(curves.mean(widths)) + 1] = np.nan
    return curves.with_points(np.where(np.isnan(widths)[:, None], curves.points, middles)), widths


def _trim_to_centred(
    curves: Curves, centred: Mask, has_axis: Mask, is_loop: Mask
) -> tuple[Curves, Array]:
    """Each curve from its first centred point to its last, and the weight of each of its points.

    A loop, or a curve with too few centred points for an axis, is not trimmed.
    """
    before: Array = np.cumsum(centred) - centred
    before -= curves.repeat_per_point(before[curves.first])
    retained = (before + centred > 0) & (before < curves.repeat_per_point(curves.sum(centred)))
    retained |= curves.repeat_per_point(~has_axis | is_loop)
    weights = np.where(centred | curves.repeat_per_point(~has_axis), 1, _INTERPOLATED_WEIGHT)
    cores = Curves(curves.points[retained], curves.sum(retained).astype(np.intp))
    return cores, weights[retained]


def _replace_ends(curves: Curves, ends: Array, cuts: Array) -> Curves:
    """Give each curve new ends, after dropping the ``cuts`` and whatever lies beyond those ends."""
    overshoot = compute_dot_products(curves.points[curves.ends] - ends, _get_end_directions(curves))
    cuts = curves.repeat_per_point(np.maximum(cuts, 1.5 * overshoot))
    retained = (curves.arc >= cuts[:, 0]) & (curves.remaining >= cuts[:, 1])
    sizes = curves.sum(retained).astype(np.intp)
    positions = np.column_stack([sizes.cumsum() - sizes, sizes.cumsum()]).ravel()
    return Curves(
        np.insert(curves.points[retained], positions, ends.reshape(-1, 2), axis=0), sizes + 2
    )


def _get_end_directions(curves: Curves) -> Array:
    return curves.tangents[curves.ends] * [[-1], [1]]


def _measure_end_extensions(curves: Curves, free: Mask, radii: Array, stack: TreeStack) -> Array:
    """(n, 2): how far each free end is short of the end of its vessel."""
    vessel = np.nonzero(free)[0]
    outwards, radii = _get_end_directions(curves)[free], radii[vessel]
    back = np.minimum(radii / 2, 2)  # start well inside the mask
    starts = curves.points[curves.ends[free]] - back[:, None] * outwards
    extensions = np.zeros(free.shape)
    extensions[free] = measure_distances_to_end(stack, starts, outwards, radii, vessel) - back
    return extensions


def _shift_ends(curves: Curves, shifts: Array, ramp_length: Array) -> Curves:
    """Shift each end outwards, and the points within ``ramp_length`` of it by less."""
    ramp_length = np.minimum(ramp_length, curves.lengths / 2 + 1e-9)
    shifts = curves.repeat_per_point(
        np.clip(shifts, -ramp_length[:, None] / 2, ramp_length[:, None] / 2)
    )
    near = np.maximum(
        1 - np.array([curves.arc, curves.remaining]) / curves.repeat_per_point(ramp_length), 0
    )
    slide = shifts[:, 1] * near[1] - shifts[:, 0] * near[0]
    return curves.with_points(curves.points + slide[:, None] * curves.tangents)


def _close_loops(curves: Curves, loops: Mask) -> Curves:
    """Make the ends of loops meet, distributing the gap along them."""
    gaps = (curves.points[curves.first] - curves.points[curves.last]) * loops[:, None]
    points = (
        curves.points
        + curves.repeat_per_point(gaps / (curves.sizes[:, None] - 1)) * curves.rank[:, None]
    )
    points[curves.last[loops]] = points[curves.first[loops]]
    return curves.with_points(points)


def _smooth_within_tolerance(curves: Curves, weights: Array, stiffnesses: Array) -> Curves:
    """Smooth each curve as much as can be without moving it further than the grid could have."""
    flexible = curves.smooth(stiffnesses[0], weights)
    best, guide = flexible.points.copy(), flexible
    active = np.ones(len(curves), bool)
    for stiffness in stiffnesses[1:]:
        if not active.any():
            break
        points = np.flatnonzero(curves.repeat_per_point(active))
        stiff = curves.take(active).smooth(stiffness, weights[points], guide)
        moves = stiff.points - flexible.points.take(points, axis=0)
        deviations = np.abs(compute_cross_products(moves, flexible.tangents.take(points, axis=0)))
        fits = stiff.sum(deviations * np.minimum(weights[points], 1) > _QUANTISATION_TOLERANCE) == 0
        guide = stiff.take(fits)
        best[points[stiff.repeat_per_point(fits)]] = guide.points
        active[active] = fits
    return curves.with_points(best)
