"""Apply strokes to their own image, and propagate each along the line that it lies on.

Nothing is learnt here. A line is a ridge of the score, and its crest is the highest score across
it. Sizes are in pixels of a field of view 540 across, and were chosen on the training splits.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import ArrayLike

from napari_retseg.core.array_types import Array, Floats, Mask
from napari_retseg.core.errors import RetsegError
from napari_retseg.core.jit import compile_kernel
from napari_retseg.features.ridges import compute_line_axes, smooth_plane
from napari_retseg.preprocessing.settings import PAPER_DIAMETER
from napari_retseg.segmentation.pipeline import Result
from napari_retseg.segmentation.strokes import (
    count_grid_votes,
    dilate_mask,
    list_painted_pixels,
    make_disc_footprint,
)

_MAX_DIAMETER = 800  # a wider field of view is reduced to this many pixels across
_MAX_DISTANCE = 40  # that a stroke is propagated
_DISTANCE_PENALTY = 0.01  # on the strength of a line, for each pixel from the stroke
_MIN_CREST = -1.1  # the lowest crest that a vessel stroke is propagated along
_VESSEL_DEPTH = 0.2  # an added vessel is as wide as its ridge is, this far below the crest
_MIN_VESSEL_ALIGNMENT = 0.3  # of a line's axis with the recent axis along the path
_MAX_GAP = 6  # the widest gap between an added vessel and the mask that is closed
_MAX_CREST_RISE = 0.4  # above the painted crest, at which a false line ends
_FLANK_DEPTH = 1.0  # a background stroke this far below the crest only trims an edge
_MIN_FALSE_ALIGNMENT = 0.55
_MAX_STUB_AREA = 200  # a smaller component is removed with the false line that it touches
_STROKE_SCORE = 4.0  # the score that a stroke gives, which every method's thresholds accept
_BLOCKED = np.float32(-np.inf)


@dataclass(frozen=True)
class ReducedResult:
    """A result with a field of view of at most 800 pixels, in which lines are traced quickly."""

    score: Floats
    mask: Mask
    zoom: float
    """The width of the field of view, over 540."""
    step: Array
    """A pixel's (height, width) in the image's pixels."""

    @classmethod
    def from_result(cls, result: Result) -> ReducedResult:
        if result.mask.ndim != 2:
            raise RetsegError(f"result must be of one image, got a stack {result.mask.shape}.")
        diameter = max(float(np.sqrt(4 * np.count_nonzero(result.fov) / np.pi)), 1)
        scale = min(_MAX_DIAMETER / diameter, 1)
        shape = np.maximum(np.rint(np.multiply(result.mask.shape, scale)), 1)
        size = int(shape[1]), int(shape[0])
        mask = cv2.resize(result.mask.view(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT)
        score = np.maximum(cv2.resize(result.score, size), -5)
        zoom = diameter * scale / PAPER_DIAMETER
        return cls(score, mask.view(bool), zoom, result.mask.shape / shape)

    def count_votes(self, position: Array, sign: Array) -> Floats:
        return count_grid_votes((position + 0.5) / self.step - 0.5, sign, self.score.shape)

    def compute_crest(self) -> Floats:
        return np.asarray(cv2.dilate(self.score, make_disc_footprint(2 * self.zoom)))


def apply_strokes(result: Result, strokes: ArrayLike) -> Result:
    """Apply strokes to the result of one image, and propagate them along their lines.

    Parameters
    ----------
    result
        From ``segment``, with any method or model. It is left as it is.
    strokes
        (H, W): 0 unpainted, 1 vessel, 2 background. Inside the field of view every painted pixel
        ends up as painted, and the score is moved to agree with the mask.

    Returns
    -------
    Result
        With a new ``mask`` and ``score``, each (H, W).

    Raises
    ------
    RetsegError
        If ``strokes`` has another shape than the result, or holds other labels than 0 to 10, or if
        ``result`` is of a stack.
    """
    reduced = ReducedResult.from_result(result)
    position, sign = list_painted_pixels(strokes, result.fov)
    if not len(sign):
        return result
    added, removed = _propagate_strokes(reduced, reduced.count_votes(position, sign))
    mask, score = result.mask.copy(), result.score.copy()

    def set_pixels(index: Array, vessel: bool) -> None:
        flat = score.ravel()
        mask.ravel()[index] = vessel
        flat[index] = (
            np.maximum(flat[index], _STROKE_SCORE)
            if vessel
            else np.minimum(flat[index], -_STROKE_SCORE)
        )

    for region, vessel in (added, True), (removed, False):
        if region.any():
            # Resampling would leave a seam, so the region first absorbs neighbours of its class.
            region = region | (dilate_mask(region, 1) & (reduced.mask == vessel))
            full = cv2.resize(region.view(np.uint8) * np.uint8(255), mask.shape[::-1])
            index = np.flatnonzero(full > 127)
            set_pixels(index[result.fov.ravel()[index] & (mask.ravel()[index] != vessel)], vessel)
    painted = position @ (mask.shape[1], 1)
    set_pixels(painted[sign > 0], True)
    set_pixels(painted[sign < 0], False)
    return replace(result, mask=mask, score=score)


def _propagate_strokes(reduced: ReducedResult, votes: Floats) -> tuple[Mask, Mask]:
    """Return the added and the removed pixels. Only a box around the strokes is processed."""
    added, removed = np.zeros((2, *votes.shape), bool)
    x, y, width, height = cv2.boundingRect((votes != 0).view(np.uint8))
    pad = round(2 * _MAX_DISTANCE * reduced.zoom)
    box = np.s_[max(y - pad, 0) : y + height + pad, max(x - pad, 0) : x + width + pad]
    cropped = replace(reduced, score=reduced.score[box].copy(), mask=reduced.mask[box].copy())
    crest, axes = cropped.compute_crest(), compute_line_axes(cropped.score, 2 * cropped.zoom)
    added[box] = _trace_missed_vessels(cropped, votes[box], crest, axes)
    removed[box] = _trace_false_lines(cropped, votes[box], crest, axes)
    return added, removed


def _trace_missed_vessels(
    reduced: ReducedResult, votes: Floats, crest: Floats, axes: Floats
) -> Mask:
    zoom, mask = reduced.zoom, reduced.mask
    # A wide stroke on a predicted vessel is not propagated.
    seeds = (votes > 0) & ~dilate_mask(mask, 2 * zoom)
    if not seeds.any():
        return seeds
    ridge = (crest - reduced.score < _VESSEL_DEPTH) & ~mask & (votes >= 0)
    min_strength = np.full(np.count_nonzero(seeds), _MIN_CREST, np.float32)
    added = _grow_region(
        seeds, min_strength, np.where(ridge, crest, _BLOCKED), axes, zoom, _MIN_VESSEL_ALIGNMENT
    )
    return _link_ends(added, mask, _MAX_GAP * zoom)


def _link_ends(added: Mask, mask: Mask, gap: float) -> Mask:
    """Link each end that stops just short of the mask: a ridge is lost in its parent's flank."""
    distance = cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 3)
    ends = added & (distance <= gap)
    pixels, end_labels = np.argwhere(ends), cv2.connectedComponents(ends.view(np.uint8))[1][ends]
    linked, radius = added.astype(np.uint8), int(gap) + 2
    for label in np.unique(end_labels):
        end_pixels = pixels[end_labels == label]
        tip = end_pixels[distance[tuple(end_pixels.T)].argmin()]
        top, left = corner = np.maximum(tip - radius, 0)
        neighbours = np.argwhere(mask[top : tip[0] + radius, left : tip[1] + radius]) + corner
        nearest = neighbours[np.hypot(*(neighbours - tip).T).argmin()]
        cv2.line(linked, tip[::-1].tolist(), nearest[::-1].tolist(), 1, 1, cv2.LINE_4)
    return linked.view(bool) & ~mask


def _trace_false_lines(reduced: ReducedResult, votes: Floats, crest: Floats, axes: Floats) -> Mask:
    zoom, mask, painted = reduced.zoom, reduced.mask, votes < 0
    seeds = painted & mask & (crest - reduced.score < _FLANK_DEPTH)
    if seeds.any():  # a stroke that only crosses a vessel says nothing about the rest of it
        stroke_axes = compute_line_axes(smooth_plane(painted, zoom), 4 * zoom)
        seeds &= (stroke_axes * axes).sum(axis=0) > -0.3
    if not seeds.any():
        return seeds
    seed_crest = smooth_plane(crest * seeds, 3 * zoom)[seeds] / smooth_plane(seeds, 3 * zoom)[seeds]
    weakness = np.where(mask & (votes <= 0), -crest, _BLOCKED)
    removed = _grow_region(
        seeds, -seed_crest - np.float32(_MAX_CREST_RISE), weakness, axes, zoom, _MIN_FALSE_ALIGNMENT
    )

    remaining = mask & ~removed & ~painted
    _, pieces, stats, _ = cv2.connectedComponentsWithStats(remaining.view(np.uint8))
    stub = np.zeros(len(stats), bool)
    stub[pieces[dilate_mask(removed, 2)]] = True
    stub &= stats[:, cv2.CC_STAT_AREA] < _MAX_STUB_AREA * zoom**2
    stub[0] = stub[pieces[votes > 0]] = False
    return removed | stub[pieces]


def _grow_region(
    seeds: Mask,
    min_strength: Floats,
    strength: Floats,
    axes: Floats,
    zoom: float,
    min_alignment: float,
) -> Mask:
    """Grow from each seed while ``strength`` exceeds its ``min_strength`` and ``axes`` align."""
    rows, columns = (np.ascontiguousarray(side) for side in np.nonzero(seeds))
    reached = seeds.copy()
    # For each pixel reached: its distance, its seed's min_strength, and the recent direction.
    state = np.empty((*seeds.shape, 4), np.float32)
    state[rows, columns] = np.column_stack(
        [np.zeros_like(min_strength), min_strength, *axes[:, seeds]]
    )
    queue = np.empty(seeds.size, np.int64)
    queue[: len(rows)] = rows * seeds.shape[1] + columns
    _run_breadth_first_search(
        queue,
        len(rows),
        state,
        strength,
        axes,
        _MAX_DISTANCE * zoom,
        _DISTANCE_PENALTY / zoom,
        min_alignment,
        reached,
    )
    return reached


@compile_kernel
def _run_breadth_first_search(
    queue: Array,
    end: int,
    state: Floats,
    strength: Floats,
    axes: Floats,
    max_distance: float,
    penalty: float,
    min_alignment: float,
    reached: Mask,
) -> None:
    """A breadth-first search, which fills ``reached``."""
    height, width = reached.shape
    head = 0
    while head < end:
        y, x = queue[head] // width, queue[head] % width
        head += 1
        seed_distance, min_strength = state[y, x, 0], state[y, x, 1]
        cos, sin = state[y, x, 2], state[y, x, 3]
        for v in range(max(y - 1, 0), min(y + 2, height)):
            for u in range(max(x - 1, 0), min(x + 2, width)):
                distance = seed_distance + (1.0 if v == y or u == x else 1.414)
                if (
                    reached[v, u]
                    or distance > max_distance
                    or strength[v, u] < min_strength + penalty * distance
                ):
                    continue
                if (
                    cos * axes[0, v, u] + sin * axes[1, v, u]
                    < min_alignment * (cos**2 + sin**2) ** 0.5
                ):
                    continue
                reached[v, u] = True
                state[v, u, 0], state[v, u, 1] = distance, min_strength
                state[v, u, 2] = 0.8 * cos + 0.2 * axes[0, v, u]
                state[v, u, 3] = 0.8 * sin + 0.2 * axes[1, v, u]
                queue[end] = v * width + u
                end += 1
