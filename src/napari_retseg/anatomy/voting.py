"""Make each vessel's class constant along its length.

The skeleton is cut into segments at its junctions. Each segment averages the network's logits, and
segments that continue each other through a junction are coupled by belief propagation (Pearl
1988). Sizes are in pixels of a field of view 640 across.
"""

import cv2
import numpy as np

from napari_retseg.core.array_types import Array, Floats, Mask
from napari_retseg.core.skeleton import thin

_CORRELATION_LENGTH = 12  # logits this far apart count as independent
_ARM_LENGTH = 9  # a segment's direction is taken over this much of its end
_STRAIGHT_COUPLING, _BRANCH_COUPLING = 2.2, 0.5  # log odds that two arms have one class
_ITERATION_COUNT = 8


def vote_by_segment(vessels: Mask, logits: Floats) -> Floats:
    """Return, for every pixel, the logit that the nearest segment of ``vessels`` is an artery."""
    skeleton = thin(vessels)
    counts = cv2.boxFilter(skeleton.view(np.uint8), -1, (3, 3), normalize=False)
    is_junction = skeleton & (counts > 3)
    near_junction = cv2.dilate(is_junction.view(np.uint8), None)
    lines = skeleton & ~near_junction.view(bool)
    if not lines.any():
        return logits
    count, segments = cv2.connectedComponents(lines.view(np.uint8))
    pixels = np.flatnonzero(lines)
    owner = segments.take(pixels)
    length = np.maximum(np.bincount(owner, minlength=count), 1)
    mean = np.bincount(owner, np.clip(logits.take(pixels), -6, 6), count) / length
    evidence = mean * np.sqrt(length / _CORRELATION_LENGTH)

    junctions = cv2.connectedComponents(cv2.dilate(near_junction, None))[1].take(pixels)
    points = np.column_stack(np.divmod(pixels, vessels.shape[1])).astype(float)
    beliefs = _propagate_beliefs(evidence, *_compute_couplings(points, owner, junctions))

    _, nearest = cv2.distanceTransformWithLabels(
        (~lines).view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    return beliefs[owner].astype(np.float32).take(nearest - 1)


def _compute_couplings(points: Array, owner: Array, junctions: Array) -> tuple[Array, Array, Array]:
    """Return each pair of segments that meet, and the log odds that they have one class.

    The arguments describe the segments' pixels: position, segment, and junction touched or 0.
    """
    touching = np.flatnonzero(junctions)
    _, first = np.unique(
        junctions[touching] * (owner.max() + 1) + owner[touching], return_index=True
    )
    ends = touching[first]  # one for each arm, in order of junction
    segment, junction = owner[ends], junctions[ends]

    # An arm points from its end to the middle of its nearby pixels.
    by_segment = np.argsort(owner, kind="stable")
    starts = np.searchsorted(owner[by_segment], segment)
    arm, member = _concatenate_ranges(starts, np.bincount(owner)[segment])
    offsets = points[by_segment[member]] - points[ends[arm]]
    near = np.abs(offsets).max(axis=1) <= _ARM_LENGTH
    directions = np.column_stack([np.bincount(arm, axis * near, len(ends)) for axis in offsets.T])
    directions = directions / np.maximum(np.hypot(*directions.T), 3)[:, None]

    later = np.arange(1, len(ends) + 1)
    one, other = _concatenate_ranges(later, np.searchsorted(junction, junction, "right") - later)
    straightness = np.clip(-(directions[one] * directions[other]).sum(axis=1), 0, 1) ** 4
    fork = np.bincount(junction)[junction[one]] <= 3
    return segment[one], segment[other], _STRAIGHT_COUPLING * straightness + _BRANCH_COUPLING * fork


def _concatenate_ranges(starts: Array, counts: Array) -> tuple[Array, Array]:
    """Return the range index and the value of each item in ``range(start, start + count)``."""
    range_indices = np.repeat(np.arange(len(starts)), counts)
    return range_indices, np.arange(len(range_indices)) + (starts - np.cumsum(counts) + counts)[
        range_indices
    ]


def _propagate_beliefs(evidence: Array, one: Array, other: Array, strengths: Array) -> Array:
    """Return each segment's logit after loopy belief propagation."""
    sender, receiver = np.concatenate([one, other]), np.concatenate([other, one])
    gains = np.tanh(np.tile(strengths, 2) / 2)
    messages, beliefs = np.zeros(len(sender)), evidence
    for _ in range(_ITERATION_COUNT):
        cavity = beliefs[sender] - np.roll(messages, len(one))
        messages = (messages + 2 * np.arctanh(gains * np.tanh(cavity / 2))) / 2
        beliefs = evidence + np.bincount(receiver, messages, len(evidence))
    return beliefs
