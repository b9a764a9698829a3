"""Many plane curves in one array, so that they are resampled and smoothed all at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.morphometry.scalar_kernel import compile_scalar_kernel

_INDEX_CACHES = {"first", "last", "ends", "owner", "rank"}
_THIRD_DIFFERENCE = np.array([-1.0, 3, -3, 1])


def compute_norms(vectors: Array) -> Array:
    """The length of each (row, column) vector."""
    return np.sqrt(vectors[..., 0] ** 2 + vectors[..., 1] ** 2)


def normalise_vectors(vectors: Array) -> Array:
    """Each vector scaled to length 1. Zero vectors stay zero."""
    return vectors / np.maximum(compute_norms(vectors), 1e-12)[..., None]


def compute_dot_products(a: Array, b: Array) -> Array:
    return a[..., 0] * b[..., 0] + a[..., 1] * b[..., 1]


def compute_cross_products(a: Array, b: Array) -> Array:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def shift_forward(values: Array) -> Array:
    """Each item's predecessor, and for the first the last. Quicker than ``np.roll``."""
    return np.concatenate([values[-1:], values[:-1]])


def divide_or_nan(top: Array | float, bottom: Array) -> Array:
    """``top / bottom``, and NaN where there is nothing to divide by."""
    return top / np.where(bottom > 0, bottom, np.nan)


def compute_weighted_mean(values: Array, weights: Array) -> float:
    """Over the values that are not NaN. NaN if none of them has any weight."""
    is_valid = np.isfinite(values)
    weights = weights[is_valid].astype(float, copy=False)
    return float(values[is_valid] @ weights / total) if (total := weights.sum()) > 0 else np.nan


def compute_median(values: Array) -> float:
    """NaN if there are no values. Several times as fast as ``np.median`` on short arrays."""
    ordered, count = np.sort(values), len(values)
    return float(ordered[(count - 1) // 2] + ordered[count // 2]) / 2 if count else np.nan


@dataclass(frozen=True)
class Curves:
    """Polylines stored end to end.

    Attributes
    ----------
    points : (N, 2) float
        Rows and columns.
    sizes : (n,) int
        How many points each curve has: two or more.
    """

    points: Array
    sizes: Array

    @classmethod
    def concatenate(cls, parts: Sequence[Curves]) -> Curves:
        points = np.concatenate([part.points for part in parts])
        return cls(points, np.concatenate([part.sizes for part in parts]))

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def last(self) -> Array:
        return self.sizes.cumsum() - 1

    @cached_property
    def first(self) -> Array:
        return self.last - self.sizes + 1

    @cached_property
    def ends(self) -> Array:
        """(n, 2): the indices of each curve's first and last points."""
        return np.column_stack([self.first, self.last])

    @cached_property
    def owner(self) -> Array:
        """The curve to which each point belongs."""
        return self.repeat_per_point(np.arange(len(self)))

    @cached_property
    def rank(self) -> Array:
        """Each point's index in its curve, from 0."""
        return np.arange(len(self.points)) - self.repeat_per_point(self.first)

    @cached_property
    def steps(self) -> Array:
        """(N, 2): the vector to the next point, zero at the end of a curve."""
        steps = np.empty(self.points.shape)
        np.subtract(self.points[1:], self.points[:-1], out=steps[:-1])
        steps[self.last] = 0
        return steps

    @cached_property
    def strides(self) -> Array:
        """The length of each of the ``steps``."""
        return compute_norms(self.steps)

    @cached_property
    def arc(self) -> Array:
        """The distance along its curve to each point."""
        total = self.strides.cumsum() - self.strides
        return total - self.repeat_per_point(total[self.first])

    @cached_property
    def lengths(self) -> Array:
        return self.arc[self.last]

    @cached_property
    def remaining(self) -> Array:
        """The distance along its curve from each point to the end."""
        return self.repeat_per_point(self.lengths) - self.arc

    @cached_property
    def tangents(self) -> Array:
        return normalise_vectors(self.steps + shift_forward(self.steps))

    @cached_property
    def normals(self) -> Array:
        return np.column_stack([-self.tangents[:, 1], self.tangents[:, 0]])

    @cached_property
    def turns(self) -> Array:
        """The signed angle through which the curve turns at each point, zero at its ends."""
        before = shift_forward(self.steps)
        turns = np.arctan2(
            compute_cross_products(before, self.steps), compute_dot_products(before, self.steps)
        )
        turns[self.ends] = 0
        return turns

    def repeat_per_point(self, values: Array) -> Array:
        """One value for each curve, repeated for each of its points."""
        return values.repeat(self.sizes, axis=0)

    def sum(self, values: Array) -> Array:
        """One value for each point, added up over each curve."""
        return np.add.reduceat(values, self.first, dtype=float)

    def mean(self, values: Array) -> Array:
        """The mean over each curve of the values that are not NaN."""
        is_valid = np.isfinite(values)
        return divide_or_nan(self.sum(np.where(is_valid, values, 0)), self.sum(is_valid))

    def argmin(self, values: Array) -> Array:
        """For each curve, the index of its first point with the lowest value."""
        minima = self.repeat_per_point(np.minimum.reduceat(values, self.first))
        candidates = np.flatnonzero(values == minima)
        return candidates[np.searchsorted(candidates, self.first)]

    def is_marked_near_ends(self, values: Mask) -> Mask:
        """(n, 2): whether any of the three points at each end of each curve is marked."""
        inwards = np.minimum(self.sizes[:, None, None] - 1, np.arange(3)) * [[1], [-1]]
        return np.asarray(values[self.ends[..., None] + inwards].any(axis=2))

    def with_points(self, points: Array) -> Curves:
        """The same curves at other positions. They share the cached indices."""
        curves = Curves(points, self.sizes)
        vars(curves).update({name: vars(self)[name] for name in _INDEX_CACHES & vars(self).keys()})
        return curves

    def take(self, selected: Mask) -> Curves:
        """Some of the curves, whole."""
        return Curves(
            self.points.compress(self.repeat_per_point(selected), axis=0), self.sizes[selected]
        )

    def split(self) -> list[Array]:
        return [self.points[start : stop + 1] for start, stop in self.ends]

    def get_points_at(self, curve: Array, distance: Array) -> Array:
        """The points at given distances along given curves, stopping at their ends."""
        if not len(self):
            return np.empty((*distance.shape, 2))
        offsets = np.cumsum(self.lengths + 1) - self.lengths - 1
        selected = offsets[curve] + np.minimum(np.maximum(distance, 0), self.lengths[curve])
        is_valid = self.repeat_per_point(offsets) + self.arc
        return np.stack([np.interp(selected, is_valid, axis) for axis in self.points.T], axis=-1)

    def interpolate(self, columns: Sequence[Array], curve: Array, distance: Array) -> list[Array]:
        """Read each of several per-point ``columns`` at given distances along given curves.

        Points where the first column is NaN are interpolated over. Each curve must have others.
        """
        valid = np.flatnonzero(np.isfinite(columns[0]))
        if not len(valid):
            return [np.full(distance.shape, np.nan) for _ in columns]
        owner, offsets = self.owner[valid], np.cumsum(self.lengths + 1) - self.lengths - 1
        positions = offsets[owner] + self.arc[valid]
        bounds = np.searchsorted(owner, np.arange(len(self) + 1))
        lowest, highest = positions[bounds[:-1]], positions[bounds[1:] - 1]
        targets = np.minimum(np.maximum(offsets[curve] + distance, lowest[curve]), highest[curve])
        return [np.interp(targets, positions, values[valid]) for values in columns]

    def fill_gaps(self, values: Array) -> Array:
        """Interpolate NaN along each curve, and continue its first and last values to its ends."""
        valid = np.flatnonzero(np.isfinite(values))
        if not len(valid):
            return values.copy()
        start, stop = np.searchsorted(valid, self.first), np.searchsorted(valid, self.last, "right")
        lowest, highest = (
            self.repeat_per_point(valid.take(index, mode="clip")) for index in (start, stop - 1)
        )
        indices = np.minimum(np.maximum(np.arange(len(values)), lowest), highest)
        filled = np.interp(indices, valid, values[valid])
        return np.where(self.repeat_per_point(stop > start), filled, np.nan)

    def compute_running_mean(self, values: Array, radius: int) -> Array:
        """The mean of the values up to ``radius`` points before and after each point."""
        index, totals = np.arange(len(values)), np.append(0, np.cumsum(values))
        start = np.maximum(index - radius, self.repeat_per_point(self.first))
        stop = np.minimum(index + radius, self.repeat_per_point(self.last)) + 1
        return np.asarray((totals[stop] - totals[start]) / (stop - start))

    def resample(self, spacing: Array | float) -> Curves:
        """The same curves with evenly spaced points, at least four each."""
        sizes = np.maximum(np.rint(self.lengths / spacing).astype(np.intp) + 1, 4)
        new = Curves(np.empty((sizes.sum(), 2)), sizes)
        return new.with_points(
            self.get_points_at(
                new.owner, new.rank * new.repeat_per_point(self.lengths / (sizes - 1))
            )
        )

    def smooth(
        self, stiffness: float, weights: Array | float = 1.0, guide: Curves | None = None
    ) -> Curves:
        """A Whittaker smoother: weighted least squares with a penalty on third differences.

        Waves of ``2 pi stiffness**(1/6)`` points are halved. Alone, the penalty spares parabolas,
        and so opens the ends of an arc. Given an earlier fit as a ``guide``, it spares circles.
        """
        count = len(self.points)
        bands, targets = np.zeros((count + 3, 4)), np.zeros((count, 2))
        bands[:count, 0] = weights
        if guide is not None:  # the third differences of a circle
            bends = -guide.turns[1:-1] * guide.turns[2:]
            targets[:-2] = bends[:, None] * guide.steps[1:-1]
        points = np.zeros((count + 3, 2))
        points[:count] = self.points * bands[:count, :1]
        _solve_smoother(self.sizes, float(stiffness), targets, bands, points)
        return self.with_points(points[:count])

    def cut_at(self, is_cut: Mask) -> tuple[Curves, Array]:
        """The curves cut at inner points, and the index that each of their points had."""
        indices = np.repeat(np.arange(len(is_cut)), 1 + is_cut)
        starts, stops = (
            np.sort(np.append(ends, np.flatnonzero(is_cut))) for ends in (self.first, self.last)
        )
        return Curves(self.points.take(indices, axis=0), stops - starts + 1), indices

    def extract_runs(self, inside: Mask) -> tuple[Curves, Array]:
        """The runs of steps marked ``inside``, and the index that each of their points had."""
        inside = inside.copy()
        inside[self.last] = False
        entered = shift_forward(inside)
        index = np.flatnonzero(inside | entered)
        sizes = np.flatnonzero(entered & ~inside) - np.flatnonzero(inside & ~entered) + 1
        return Curves(self.points.take(index, axis=0), sizes), index


@compile_scalar_kernel
def _solve_smoother(
    sizes: Array, stiffness: float, targets: Array, bands: Array, values: Array
) -> None:
    """Add the penalty to a banded system, and solve it in place by LDL factorisation.

    ``bands[i, k]`` is the entry at row ``i + k`` and column ``i``, and ``values`` holds the two
    right-hand sides. Both end in three rows of zeros. ``targets`` are the third differences that
    cost nothing.
    """
    count = 0
    for curve in range(len(sizes)):
        for i in range(count, count + sizes[curve] - 3):
            for a in range(4):
                weight = stiffness * _THIRD_DIFFERENCE[a]
                values[i + a, 0] += weight * targets[i, 0]
                values[i + a, 1] += weight * targets[i, 1]
                for b in range(a, 4):
                    bands[i + a, b - a] += weight * _THIRD_DIFFERENCE[b]
        count += sizes[curve]
    for i in range(count):
        inverse = 1 / bands[i, 0]
        for a in range(1, 4):
            factor = bands[i, a] * inverse
            values[i + a, 0] -= factor * values[i, 0]
            values[i + a, 1] -= factor * values[i, 1]
            for b in range(a, 4):
                bands[i + a, b - a] -= factor * bands[i, b]
        bands[i, 0] = inverse
    for i in range(count - 1, -1, -1):
        for axis in range(2):
            total = values[i, axis]
            for a in range(1, 4):
                total -= bands[i, a] * values[i + a, axis]
            values[i, axis] = total * bands[i, 0]
