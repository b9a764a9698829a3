"""Where vessels meet, and at what angle."""

from dataclasses import dataclass

import numpy as np

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.core.pixel_sampling import sample_nearest
from napari_retseg.morphometry.polylines import (
    Curves,
    compute_dot_products,
    compute_norms,
    normalise_vectors,
)
from napari_retseg.morphometry.skeleton_graph import Graph

_MIN_FIT_LENGTH = 30.0  # pixels: over less, the grid decides a thin vessel's direction
_PARENT_WIDTH_RATIO = 1.25


@dataclass(frozen=True)
class Junctions:
    """Each junction's (row, column), node, number of arms, and branching angle or NaN."""

    points: Array
    nodes: Array
    arms: Array
    angles: Array

    def take(self, selected: Mask) -> Junctions:
        return Junctions(*(values[selected] for values in vars(self).values()))


def find_junctions(
    graph: Graph,
    mask: Mask,
    cores: Curves,
    has_valid_axis: Mask,
    radii: Array,
    scale: Array,
    fit_length: float,
) -> tuple[Junctions, Array]:
    """Place each junction where the axes of its arms meet.

    Returns the junctions, and the (n, 2, 2) ends of the cores with those at a junction moved to
    it. Only ``has_valid_axis`` cores have an axis.
    """
    joined = graph.degrees > 2
    path, end = np.nonzero(joined)
    names, node = np.unique(graph.nodes[joined], return_inverse=True)
    arms = np.bincount(node)

    def sum_per_node(values: Array) -> Array:
        sums = np.zeros((len(arms), *values.shape[1:]))
        np.add.at(sums, node, values)
        return sums

    forks = sum_per_node(graph.paths.points[graph.paths.ends[joined]]) / arms[:, None]
    anchors, axes = _fit_axes(cores, path, end, 3 * radii[path] + 6)
    across = np.eye(2) - axes[:, :, None] * axes[:, None, :]
    across *= has_valid_axis[path, None, None]
    # A small regularisation towards the skeleton's fork handles parallel arms.
    right_hand_side = sum_per_node(across @ (anchors - forks[node])[..., None])
    shifts = np.linalg.solve(sum_per_node(across) + 0.01 * np.eye(2), right_hand_side)[..., 0]
    # The shift is limited next to another junction.
    max_shifts = np.full(len(arms), np.inf)
    limits = np.minimum(2.5 * graph.clearances[joined], 0.3 * graph.paths.lengths[path])
    np.minimum.at(max_shifts, node, limits)
    points = (
        forks + normalise_vectors(shifts) * np.minimum(compute_norms(shifts), max_shifts)[:, None]
    )
    points = np.where(sample_nearest(mask, points)[:, None], points, forks)

    headings = _fit_axes(
        cores, path, end, np.maximum(2 * fit_length * radii[path], _MIN_FIT_LENGTH)
    )[1]
    headings[~has_valid_axis[path]] = np.nan
    triples = np.argsort(node, kind="stable")[np.repeat(arms == 3, arms)].reshape(-1, 3)
    angles = np.full(len(arms), np.nan)
    angles[arms == 3] = _compute_branching_angles(
        normalise_vectors(headings * scale)[triples], radii[path[triples]]
    )

    ends = cores.points[cores.ends]
    ends[joined] = points[node]
    return Junctions(points, names, arms, angles), ends


def _fit_axes(cores: Curves, path: Array, end: Array, fit_length: Array) -> tuple[Array, Array]:
    """A point on, and the direction of, the line fitted to the start of each arm."""
    lengths = cores.lengths[path, None]
    fractions = np.linspace(0, 1, 8)
    along = np.minimum(fit_length[:, None], lengths) * fractions
    points = cores.get_points_at(path[:, None], np.where(end[:, None], lengths - along, along))
    return points.mean(axis=1), normalise_vectors((fractions - 0.5) @ points)


def _compute_branching_angles(headings: Array, radii: Array) -> Array:
    """The angle between the two daughters, from the (m, 3, 2) headings of each fork's arms.

    The parent is the arm that faces the narrowest angle, unless another is clearly the widest
    and both of the others lead away from it.
    """
    cosines = compute_dot_products(np.roll(headings, 1, axis=1), np.roll(headings, 2, axis=1))
    facing = np.degrees(np.arccos(np.clip(cosines, -1, 1)))

    def get_other_arms(values: Array) -> Array:
        return np.array([np.roll(values, 1, axis=1), np.roll(values, 2, axis=1)])

    parent: Array = np.all(radii > _PARENT_WIDTH_RATIO * get_other_arms(radii), axis=0)
    parent &= (get_other_arms(facing) > 90).all(axis=0)
    return np.where(parent.any(axis=1), (facing * parent).sum(axis=1), facing.min(axis=1))
