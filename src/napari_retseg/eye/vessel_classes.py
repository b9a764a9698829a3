"""Arteries and veins as one image of labels, and how they follow a corrected mask."""

from collections.abc import Callable

import cv2
import numpy as np

from napari_retseg.core.anatomy_types import VesselClasses
from napari_retseg.core.array_types import Array, Mask

ARTERY, VEIN, CROSSING = 1, 2, 3
NEITHER, UNTOUCHED = 4, 5
"""In a correction: a user took this pixel's class away, or left it, beside a changed one."""
_FRINGE_WIDTH = 0.003  # of the shorter side: how far two models' vessel boundaries may differ
_MAX_INHERITANCE_DISTANCE = 0.025  # of the shorter side: about three widths of a large vessel


def as_labels(arteries: Mask, veins: Mask) -> Array:
    """Return uint8 labels: 0, ``ARTERY``, ``VEIN``, or ``CROSSING`` where both masks are set."""
    labels = arteries.view(np.uint8) + veins.view(np.uint8)
    labels += veins.view(np.uint8)
    return labels


def transfer_classes(
    reference: VesselClasses,
    mask: Mask,
    painted: Array | None,
    classify: Callable[[Mask], VesselClasses],
) -> VesselClasses:
    """The classes of ``mask``: as ``painted``, else as in ``reference``, else from neighbours.

    Editing one vessel thus changes no other, and the result does not depend on how ``mask`` was
    made. Only a new vessel whose neighbours do not settle its class needs ``classify``.
    """
    labels = as_labels(reference.arteries, reference.veins)
    added = np.less(labels, mask.view(np.uint8))
    labels *= mask.view(np.uint8)
    confidence = reference.confidence * mask.view(np.uint8)
    unsettled = _inherit_classes(labels, confidence, added)
    if painted is not None:
        box, near_changes = _dilate_changes(painted)
        edits = painted[box]
        changed = (edits != 0) & (edits != UNTOUCHED) & mask[box]
        selected = edits[changed]
        labels[box][changed] = np.where(selected == NEITHER, 0, selected)
        confidence[box][changed] = np.where(selected == NEITHER, 0, 100)
        unsettled[box] &= ~changed
        # Pixels beside a corrected vessel that its grader did not see, such as a later model's
        # wider boundary or an extension, belong to that vessel.
        if (fringe := near_changes & mask[box] & (edits == 0)).any():
            unseen = added & (painted == 0)
            unseen[box] |= fringe
            components = cv2.connectedComponents(unseen.view(np.uint8))[1]
            extension = np.isin(components, np.unique(components[box][fringe]), kind="table")
            labels[extension] = confidence[extension] = 0
            unsettled = (unsettled & ~extension) | _inherit_classes(labels, confidence, extension)
    if unsettled.any() and reference.reason is None:
        fresh = classify(mask)
        labels[unsettled] = as_labels(fresh.arteries, fresh.veins)[unsettled]
        confidence[unsettled] = fresh.confidence[unsettled]
    reason = reference.reason if reference.reason and not labels.any() else None
    veins = labels >= VEIN
    labels &= ARTERY
    return VesselClasses(labels.view(bool), veins, confidence, reason)


def mark_untouched(painted: Array, mask: Mask) -> None:
    """Mark, in place, the pixels of ``mask`` that adjoin corrected ones."""
    box, near_changes = _dilate_changes(painted)
    edits = painted[box]
    edits[edits == UNTOUCHED] = 0
    edits[near_changes & mask[box] & (edits == 0)] = UNTOUCHED


def _dilate_changes(painted: Array) -> tuple[tuple[slice, slice], Mask]:
    """Return a box around the nonzero pixels of ``painted``, and those in it near a change."""
    radius = max(2, round(_FRINGE_WIDTH * min(painted.shape)))
    box = _find_padded_box(painted, radius)
    changed = (painted[box] != 0) & (painted[box] != UNTOUCHED)
    footprint = np.ones((2 * radius + 1,) * 2, np.uint8)
    return box, cv2.dilate(changed.view(np.uint8), footprint).view(bool)


def _find_padded_box(pixels: Array, padding: int) -> tuple[slice, slice]:
    left, top, width, height = cv2.boundingRect(pixels)
    return (
        slice(max(top - padding, 0), top + height + padding),
        slice(max(left - padding, 0), left + width + padding),
    )


def _inherit_classes(labels: Array, confidence: Array, added: Mask) -> Mask:
    """Label, in place, the components of ``added`` that extend a vessel. Return the others.

    A component that touches one class takes it. One that touches both is divided between the
    nearest of its neighbours, unless some pixel is over ``_MAX_INHERITANCE_DISTANCE`` from all.
    """
    if not added.any():
        return added
    box = _find_padded_box(added.view(np.uint8), 1)
    count, components = cv2.connectedComponents(added[box].view(np.uint8))
    rows, columns = np.divmod(np.flatnonzero(added[box]), components.shape[1])
    owner = components[rows, columns]
    padded_labels, padded_confidence = np.pad(labels[box], 1), np.pad(confidence[box], 1)
    offsets = np.array(list(np.ndindex(3, 3)))
    around = rows + offsets[:, :1], columns + offsets[:, 1:]
    touches = padded_labels[around] != 0
    neighbours = around[0][touches], around[1][touches]
    neighbour_owner = np.broadcast_to(owner, touches.shape)[touches]
    touched, lowest = np.zeros(count, np.uint8), np.full(count, 100, np.uint8)
    np.bitwise_or.at(touched, neighbour_owner, padded_labels[neighbours])
    np.minimum.at(lowest, neighbour_owner, padded_confidence[neighbours])
    new_labels, new_confidence = touched[owner], lowest[owner]

    if (mixed := new_labels == CROSSING).any():
        from scipy.spatial import KDTree

        # The third coordinate keeps each pixel to the neighbours of its own component.
        separation = sum(added.shape)
        sources = np.column_stack([*neighbours, neighbour_owner * separation])
        sources = np.unique(sources[touched[neighbour_owner] == CROSSING], axis=0)
        targets = np.column_stack([rows + 1, columns + 1, owner * separation])[mixed]
        distances, nearest = KDTree(sources).query(targets)
        source = sources[nearest, 0], sources[nearest, 1]
        is_far = distances > _MAX_INHERITANCE_DISTANCE * min(added.shape)
        is_near = ~np.isin(owner[mixed], owner[mixed][is_far])
        new_labels[mixed] = padded_labels[source] * is_near
        new_confidence[mixed] = padded_confidence[source]
    labels[box][rows, columns] = new_labels
    confidence[box][rows, columns] = new_confidence * (new_labels != 0)
    return added & (labels == 0)
