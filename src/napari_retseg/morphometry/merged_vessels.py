"""Decide where a width is that of two vessels, and so is neither's calibre.

Where the class masks show both vessels, they are in contact. Where the masks show one vessel, the
pair is recognised by a width that no single vessel in the photograph has.
"""

from collections.abc import Iterator

import numpy as np

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.morphometry.centrelines import Centrelines
from napari_retseg.morphometry.polylines import Curves, compute_median, compute_norms
from napari_retseg.morphometry.prominence import allocate_length_to_widest
from napari_retseg.morphometry.tree_stack import TreeStack

_CONTACT_GAP = 1.1  # pixels between two vessels' boundaries, so that a gap of one is a contact
_REFERENCE_LENGTH = 0.3  # field diameters of the widest vessels set the reference width
_SUSTAINED_LENGTH = 0.1  # field diameters: a vessel that keeps its width this far is simply wide
_MAX_WIDTH_RATIO = 1.2  # of the reference width: a wider stretch is not one vessel


def find_contacts(stack: TreeStack, lines: Centrelines, layers: Array) -> tuple[Mask, Mask]:
    """(N,) the points that lie on another tree, and (2, N) the sides on which one touches them."""
    curves = lines.curves
    radii = np.where(np.isnan(lines.widths), curves.repeat_per_point(lines.radii), lines.widths / 2)
    offsets = curves.normals * (radii + _CONTACT_GAP)[:, None]
    probes = np.array([curves.points, curves.points + offsets, curves.points - offsets])
    is_vessel = stack.is_in_other_layer(probes, layers)
    return is_vessel[0], is_vessel[1:]


def find_hidden_pairs(
    curves: Curves, kinds: Array, calibres: Array, in_contact: Mask, diameter: float
) -> tuple[Mask, Mask]:
    """Find where the masks show one vessel, but its width is that of two.

    Returns (N,) those points of the whole vessels, and (m, 2) the ends of vessels that continue
    unseen within such a pair. A vessel that joins a pair and leaves it again has only its first
    part marked.
    """
    is_merged = _find_outsized(curves, kinds, calibres, diameter)
    is_hidden, joined_hosts = np.zeros((len(curves), 2), bool), set()
    free_calibres = np.where(in_contact, np.nan, calibres)
    window = _SUSTAINED_LENGTH * diameter

    def get_median(indices: Array) -> float:
        values = free_calibres[indices]
        return compute_median(values[np.isfinite(values)])

    for guest, end, point in _find_merging_ends(curves, kinds, in_contact, window):
        tip, host = curves.ends[guest, end], curves.owner[point]
        guest_points, host_points = (np.arange(a, b + 1) for a, b in curves.ends[[guest, host]])
        # Positive along the host in the direction in which the guest would continue.
        along = curves.arc[host_points] - curves.arc[point]
        along *= np.sign(curves.tangents[tip] @ curves.tangents[point]) * (2 * end - 1)
        pair_calibre = get_median(host_points[(along > 0) & (along < window / 2)])
        host_calibre = get_median(host_points[(along < 0) & (along > -window)])
        near_tip = np.abs(curves.arc[guest_points] - curves.arc[tip]) < window
        # A true parent has no more than the cross-section of its daughters together.
        if pair_calibre > np.hypot(host_calibre, get_median(guest_points[near_tip])):
            pair = host_points[(along > 0) & (along < window)]
            is_merged[pair] |= calibres[pair] > (host_calibre + pair_calibre) / 2
            is_hidden[guest, end] = host not in joined_hosts
            joined_hosts.add(host)
    return is_merged, is_hidden


def _find_outsized(curves: Curves, kinds: Array, calibres: Array, diameter: float) -> Mask:
    """The points that are far wider than any other vessel of their class."""
    is_valid = np.isfinite(calibres)
    is_long = curves.sum(curves.strides * is_valid) > _SUSTAINED_LENGTH * diameter
    reference = np.where(is_long, curves.mean(calibres), 0)
    for kind in np.unique(kinds):
        points = np.flatnonzero(is_valid & curves.repeat_per_point(kinds == kind))
        values, lengths = calibres[points], curves.strides[points]
        widest = values[
            allocate_length_to_widest(values, lengths, _REFERENCE_LENGTH * diameter) > 0
        ]
        reference[kinds == kind] = np.maximum(reference[kinds == kind], widest.min(initial=np.inf))
    return np.asarray(calibres > _MAX_WIDTH_RATIO * curves.repeat_per_point(reference))


def _find_merging_ends(
    curves: Curves, kinds: Array, in_contact: Mask, window: float
) -> Iterator[tuple[int, int, int]]:
    """Each vessel that ends against one of another class: its index, that end, and the point met.

    Last ends (1) come before first ends (0).
    """
    touches = curves.is_marked_near_ends(in_contact) & (curves.lengths > window / 4)[:, None]
    candidates = np.flatnonzero(in_contact)
    positions, candidate_kinds = curves.points[candidates], kinds[curves.owner[candidates]]
    for end, guest in np.argwhere(touches.T)[::-1].tolist():
        distances = compute_norms(positions - curves.points[curves.ends[guest, end]])
        distances[candidate_kinds == kinds[guest]] = np.inf
        if distances.min() < window / 6:
            yield guest, end, int(candidates[distances.argmin()])
