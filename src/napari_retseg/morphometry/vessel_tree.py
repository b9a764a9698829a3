"""Follow whole vessels through forks and small gaps in each tree.

At a fork the vessel continues into the daughter that is most nearly collinear and as wide. The
other daughter begins a vessel of its own, and is its branch. A vessel has one class: where the
masks turn an artery into a vein along its length, the class of the greater part holds for all.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.morphometry.chains import NO_LINK, Chains
from napari_retseg.morphometry.merged_vessels import find_hidden_pairs
from napari_retseg.morphometry.polylines import (
    Curves,
    compute_dot_products,
    compute_norms,
    normalise_vectors,
)
from napari_retseg.morphometry.rings import Rings
from napari_retseg.morphometry.tree_stack import ARTERY, UNCLASSED, VEIN
from napari_retseg.morphometry.vessel_trace import VesselTrace

_DISC_MARGIN, _MAX_ROOT_DISTANCE, _MIN_ARM_EXTENT = 1.2, 2.0, 0.3  # disc radii
_MIN_ARM_RATIO = 0.7  # of the wider arm's radius
_MAX_GAP, _MAX_HIDDEN_GAP = 0.04, 0.08  # field diameters: in the open, and behind another vessel
_SHARP_TURN, _GENTLE_TURN = np.radians([50, 35])
"""A vessel may take the first at a junction, and the second across a gap."""
_MAX_WIDTH_STEP = np.log(1.7)  # across a gap
_WIDTH_COST = 2.0  # radians of turn that weigh as much as widths differing by a factor of e
_RETINA_RADIUS = 14  # disc radii, or about 12.5 mm
_MAX_SLOPE_SINE = 0.5  # the rim of a 45 degree field: wider fields use other projections


@dataclass(frozen=True, eq=False)
class Vessels:
    """Whole vessels, on the measurement grid. With a disc, each runs away from it.

    Attributes
    ----------
    curves : Curves
    source : (N,) int
        The index of each point among the trace's points.
    of_point : (N,) int
        The vessel to which each of the trace's points belongs.
    kinds : (m,) int
        ``UNCLASSED``, ``ARTERY`` or ``VEIN``.
    calibres : (N,) float
        At each point. NaN at junctions and where ``is_merged``.
    is_merged : (N,) bool
        Where the vessel touches one of another class, or is too wide to be one vessel.
    one_sided_calibres : (N,) float
        As ``calibres``, and also from the free side of a vessel that touches another.
    parents : (m,) int
        The vessel of the same tree from whose side each one branches, or -1.
    forks : (m,) int
        The index in ``curves`` of the parent's point where it does.
    is_hidden : (m, 2) bool
        The ends beyond which a vessel continues within a pair that the masks show as one.
    foreshortening : (N,) float
        The factor, at most 1, by which the retina's curvature narrows the vessel in the photograph.
    """

    curves: Curves
    source: Array
    of_point: Array
    kinds: Array
    calibres: Array
    is_merged: Mask
    one_sided_calibres: Array
    parents: Array
    forks: Array
    is_hidden: Mask
    foreshortening: Array

    def select_descendants(self, roots: Mask) -> Mask:
        """The vessels marked in ``roots``, their branches, the branches of those, and so on."""
        selected = roots.copy()
        while (added := selected[self.parents] & (self.parents >= 0) & ~selected).any():
            selected |= added
        return selected


def follow_vessels(trace: VesselTrace, rings: Rings | None) -> Vessels:
    """Join the trace's curves end to end."""
    points = trace.lines.curves.points
    distances = np.full(len(points), np.inf) if rings is None else rings.compute_distance(points)
    is_root = np.zeros(len(points), bool)
    for _ in range(2):
        pieces = _Pieces.from_trace(trace, distances, is_root)
        linked_ends = _link_ends(pieces, trace.diameter)
        chains = Chains.from_links(linked_ends)
        if (
            rings is None
            or is_root.any()
            or not len(roots := _find_shared_roots(pieces, chains, distances))
        ):
            break
        is_root[roots] = True
    segments, nodes = pieces.curves, pieces.nodes.ravel()
    if rings is not None:
        first, last = distances[pieces.source[segments.ends.ravel()[chains.ends]]].T
    else:  # vessels taper away from their root
        last, first = pieces.radii[chains.ends // 2].T
    chains = chains.reverse_chains(first > last)
    curves, source = chains.join_curves(segments)
    owner = chains.owner

    # A branch can begin at each joint between two segments.
    exits = chains.entries[linked_ends[chains.entries ^ 1] != NO_LINK] ^ 1
    point_index = np.zeros(len(segments.points), np.intp)
    point_index[source] = np.arange(len(source))
    exit_at_node = np.full(nodes.max(initial=0) + 1, -1)
    exit_at_node[nodes[np.concatenate([exits, linked_ends[exits]])]] = np.tile(exits, 2)
    parent_exits = exit_at_node[nodes[chains.ends[:, 0]]]
    parents = np.where(parent_exits >= 0, owner[parent_exits // 2], -1)
    parents[parents == np.arange(len(parents))] = -1
    forks = point_index[segments.ends.ravel()[parent_exits]]

    areas = segments.lengths * pieces.radii
    artery, vein = (np.bincount(owner, areas * (pieces.kinds == kind)) for kind in (ARTERY, VEIN))
    kinds = np.where(artery > vein, ARTERY, np.where(vein > 0, VEIN, UNCLASSED))
    source = pieces.source[source]
    of_point = np.empty(len(trace.is_cut), np.intp)
    of_point[pieces.source] = segments.repeat_per_point(owner)
    calibres = trace.widths["calibre"][source]
    is_pair, is_hidden = find_hidden_pairs(
        curves, kinds, calibres, trace.in_contact[source], trace.diameter
    )
    is_merged = is_pair | trace.in_contact[source]
    free, one_sided = (np.where(invalid, np.nan, calibres) for invalid in (is_merged, is_pair))
    return Vessels(
        curves,
        source,
        of_point,
        kinds,
        free,
        is_merged,
        one_sided,
        parents,
        forks,
        is_hidden,
        _compute_foreshortening(curves, trace.field_centre, rings),
    )


def _compute_foreshortening(curves: Curves, centre: Array | None, rings: Rings | None) -> Array:
    """The retina is a sphere seen along the camera's axis, which passes through ``centre``.

    Away from that axis it slopes towards the camera, so lengths shrink in the radial direction
    alone. A vessel parallel to the rim looks narrower, and one that points at it does not.
    """
    if centre is None or rings is None:
        return np.ones(len(curves.points))
    sines = (curves.points - centre) / (_RETINA_RADIUS * rings.radii)
    across = np.minimum(compute_dot_products(sines, curves.normals) ** 2, _MAX_SLOPE_SINE**2)
    return np.sqrt(1 - across)


@dataclass(frozen=True, eq=False)
class _Pieces:
    """The trace's curves, cut at given roots.

    ``source`` is each point's index in the trace. The masks have an entry for each end.
    """

    curves: Curves
    source: Array
    radii: Array
    kinds: Array
    nodes: Array
    is_linkable: Mask
    in_contact: Mask

    @classmethod
    def from_trace(cls, trace: VesselTrace, distances: Array, is_root: Mask) -> _Pieces:
        lines, curves = trace.lines, trace.lines.curves
        is_cut = is_root.copy()
        is_cut[curves.ends] = False
        pieces, source = curves.cut_at(is_cut)
        origins, ends = curves.owner[source[pieces.first]], source[pieces.ends]
        new_nodes = lines.nodes.max(initial=0) + 1 + np.arange(ends.size).reshape(-1, 2)
        nodes = np.where(is_cut[ends], new_nodes, lines.nodes[origins])
        # Vessels are tangled on the disc, so each begins anew there.
        is_linkable = ((distances[ends] > 1) & ~is_root[ends]).ravel()
        in_contact = pieces.is_marked_near_ends(trace.in_contact[source]).ravel()
        return cls(
            pieces,
            source,
            lines.radii[origins],
            lines.kinds[origins],
            nodes,
            is_linkable,
            in_contact,
        )


def _find_shared_roots(pieces: _Pieces, chains: Chains, distances: Array) -> Array:
    """The trace's points near the disc at which a chain turns back, and so is two vessels."""
    curves, indices = chains.join_curves(pieces.curves)
    source, radii = pieces.source[indices], pieces.radii[pieces.curves.owner[indices]]
    roots = curves.argmin(distances[source])
    nearest = distances[source[roots]]
    turns_back = distances[source[curves.ends]].min(axis=1) > nearest + _MIN_ARM_EXTENT
    is_before = np.arange(len(source)) < curves.repeat_per_point(roots)
    near = distances[source] < _MAX_ROOT_DISTANCE + 1
    arms = [curves.mean(np.where(near & side, radii, np.nan)) for side in (is_before, ~is_before)]
    is_even = np.minimum(*arms) > _MIN_ARM_RATIO * np.maximum(*arms)
    return source[
        roots[turns_back & (nearest < np.where(is_even, _MAX_ROOT_DISTANCE, _DISC_MARGIN))]
    ]


def _link_ends(pieces: _Pieces, diameter: float) -> Array:
    """For each end of each piece, the end with which its vessel continues. The best fit first."""
    curves, usable = pieces.curves, pieces.is_linkable
    positions = curves.points[curves.ends.ravel()]
    segment, end = np.divmod(np.arange(len(positions)), 2)
    radii, lengths = pieces.radii[segment], curves.lengths[segment]
    chord = np.minimum(4 * radii + 6, lengths)
    inner = curves.get_points_at(segment, np.where(end, lengths - chord, chord))
    outwards = normalise_vectors(positions - inner)

    max_gap = max(_MAX_GAP * diameter, 1.0)
    pairs = KDTree(positions).query_pairs(max_gap, output_type="ndarray")
    is_free = np.bincount(nodes := pieces.nodes.ravel())[nodes] == 1
    hidden = np.flatnonzero(is_free & pieces.in_contact)
    far_pairs = KDTree(positions[hidden]).query_pairs(
        _MAX_HIDDEN_GAP * diameter, output_type="ndarray"
    )
    a, b = np.concatenate([pairs, hidden[far_pairs]]).T
    kinds = pieces.kinds[segment]
    gaps = positions[b] - positions[a]
    gap_lengths = compute_norms(gaps)
    same_class, abuts = kinds[a] == kinds[b], gap_lengths < 1.5 * (radii[a] + radii[b]) + 2
    possible = usable[a] & usable[b] & (segment[a] != segment[b])
    possible &= same_class | (is_free[a] & is_free[b] & abuts)
    meets, directions = nodes[a] == nodes[b], normalise_vectors(gaps)
    cosines = -compute_dot_products(outwards[a], outwards[b])
    along_gap = np.minimum(
        compute_dot_products(outwards[a], directions),
        -compute_dot_products(outwards[b], directions),
    )
    # The ends of two trees may overlap, so only their offset across the vessel is tested.
    is_aligned = np.sqrt(np.maximum(1 - along_gap**2, 0)) * gap_lengths < radii[a] / 2 + 1
    cosines = np.where(meets | (~same_class & is_aligned), cosines, np.minimum(cosines, along_gap))
    turns = np.arccos(np.clip(cosines, -1, 1))
    width_steps = np.abs(np.log(radii[a] / radii[b]))
    bridges = (turns < _GENTLE_TURN) & (width_steps < _MAX_WIDTH_STEP)
    fits = np.flatnonzero(possible & np.where(meets, turns < _SHARP_TURN, bridges))
    costs = turns + _WIDTH_COST * width_steps + gap_lengths / max_gap
    priorities = np.select(
        [meets, same_class & (gap_lengths <= max_gap), ~same_class], [0, 1, 2], 3
    )
    order = fits[np.lexsort((costs[fits], priorities[fits]))]

    linked_ends = [NO_LINK] * len(positions)
    for one, other in zip(a[order].tolist(), b[order].tolist(), strict=True):
        if linked_ends[one] == linked_ends[other] == NO_LINK:
            linked_ends[one], linked_ends[other] = other, one
    return np.array(linked_ends, np.intp)
