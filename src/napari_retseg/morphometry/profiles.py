"""The photograph's brightness across each short stretch of vessel."""

from dataclasses import dataclass, replace

import numpy as np

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.morphometry.measurement_grid import MeasurementGrid
from napari_retseg.morphometry.polylines import Curves
from napari_retseg.morphometry.scalar_kernel import compile_scalar_kernel

STRETCH = 8  # centreline points that share one width, which averages out noise and the pixel grid
SAMPLES = 20  # on each side of the centreline
_CUTS = (np.arange(4) + 0.5) / 4  # where along a stretch the photograph is read


@dataclass(frozen=True)
class Stretches:
    """The centreline points that have a width, in runs of up to ``STRETCH``."""

    points: Array
    """Their indices among all the points, stretch after stretch."""
    sizes: Array
    total: int
    """How many centreline points there are, with and without a width."""

    @classmethod
    def from_curves(cls, curves: Curves, is_valid: Mask, size: int = STRETCH) -> Stretches:
        points = np.flatnonzero(is_valid)
        owner = curves.owner[points]
        counts = np.bincount(owner, minlength=len(curves))
        parts = np.ceil(counts / size).astype(np.intp)
        rank = np.arange(len(points)) - (np.cumsum(counts) - counts)[owner]
        stretch = (np.cumsum(parts) - parts)[owner] + rank * parts[owner] // counts[owner]
        return cls(points, np.bincount(stretch), len(is_valid))

    def take(self, selected: Mask) -> Stretches:
        return Stretches(self.points[selected.repeat(self.sizes)], self.sizes[selected], self.total)

    def mean(self, values: Array) -> Array:
        """From a value for each centreline point to one for each stretch."""
        stretch = np.repeat(np.arange(len(self.sizes)), self.sizes)
        return np.bincount(stretch, values[self.points]) / self.sizes

    def repeat_per_point(self, values: Array) -> Array:
        """From a value for each stretch to one for each centreline point, or NaN."""
        result = np.full(self.total, np.nan)
        result[self.points] = np.repeat(values, self.sizes)
        return result

    def get_indices_at(self, fractions: Array) -> Array:
        """(fractions, stretches): the index of the point so far along each stretch."""
        first = np.cumsum(self.sizes) - self.sizes
        return self.points[first + np.outer(fractions, self.sizes).astype(np.intp)]


@dataclass(frozen=True)
class Profiles:
    """Lengths are in the photograph's pixels.

    Attributes
    ----------
    values : (2, n, SAMPLES) float
        Each side of each stretch, going outwards, with vessels dark. Sample ``k`` lies
        ``k + 0.5`` steps from the centreline.
    steps : (n,) float
    radii : (n,) float
        Half of the mask's width.
    margins : (n,) float
        How far beyond the boundary the background is reached.
    clear : (2, n) int
        How many samples come before a neighbouring vessel or the end of the field of view.
    """

    values: Array
    steps: Array
    radii: Array
    margins: Array
    clear: Array

    def mirror_sides(self, is_touched: Mask) -> Profiles:
        """Replace each side that another vessel touches by the opposite side, unless both are."""
        values = self.values.copy()
        values[is_touched] = self.values[::-1][is_touched]
        values[:, is_touched.all(axis=0)] = 0  # a flat profile has no width
        return replace(
            self, values=values, clear=np.where(is_touched, self.clear[::-1], self.clear)
        )


def read_profiles(
    green: Array,
    dark: bool,
    obstacles: Mask,
    curves: Curves,
    stretches: Stretches,
    radii: Array,
    grid: MeasurementGrid,
    min_margin: float,
) -> Profiles:
    """Read ``green`` along the normals. ``obstacles`` and ``curves`` are on ``grid``."""
    margins = np.maximum(0.75 * radii, min_margin)
    steps = (radii + 1.25 * margins) / SAMPLES
    cuts = stretches.get_indices_at(_CUTS)
    centres = grid.to_photograph(curves.points.take(cuts, axis=0))
    strides = curves.normals.take(cuts, axis=0) * steps[:, None]
    values = np.zeros((2, len(radii), SAMPLES), np.float32)
    clear = np.full((2, len(radii)), SAMPLES)
    first_outside = (radii + grid.step) / steps
    green = np.require(green, requirements=("C", "W"))  # other layouts would compile again
    _fill_profiles(green, obstacles, 1 / grid.step, centres, strides, first_outside, values, clear)
    values /= len(_CUTS)
    return Profiles(values if dark else 255 - values, steps, radii, margins, clear)


@compile_scalar_kernel
def _fill_profiles(
    green: Array,
    obstacles: Mask,
    to_grid: float,
    centres: Array,
    strides: Array,
    first_outside: Array,
    values: Array,
    clear: Array,
) -> None:
    """Add the (cuts, n, 2) rays into ``values``. The first and last cuts look for obstacles."""
    cut_count, last_row, last_column = len(centres), green.shape[0] - 1.0, green.shape[1] - 1.0
    for i in range(len(first_outside)):
        for ray in range(2 * cut_count):
            side, cut = ray % 2, ray // 2
            down, across = (1 - 2 * side) * strides[cut, i, 0], (1 - 2 * side) * strides[cut, i, 1]
            start_row, start_column = centres[cut, i, 0], centres[cut, i, 1]
            looks_from = first_outside[i] - 0.5 if cut == 0 or cut == cut_count - 1 else SAMPLES
            for k in range(SAMPLES):
                row, column = start_row + (k + 0.5) * down, start_column + (k + 0.5) * across
                row = last_row if row > last_row else row if row > 0 else 0.0
                column = last_column if column > last_column else column if column > 0 else 0.0
                # Unsigned indices spare numba the test for negative ones.
                top, left = np.uint32(row), np.uint32(column)
                bottom, right = np.uint32(top + (row > top)), np.uint32(left + (column > left))
                weight = column - left
                upper = (1 - weight) * green[top, left] + weight * green[top, right]
                lower = (1 - weight) * green[bottom, left] + weight * green[bottom, right]
                values[side, i, k] += upper + (row - top) * (lower - upper)
                if k > looks_from:
                    y, x = np.uint32((row + 0.5) * to_grid), np.uint32((column + 0.5) * to_grid)
                    if y < obstacles.shape[0] and x < obstacles.shape[1] and obstacles[y, x]:
                        clear[side, i] = k if k < clear[side, i] else clear[side, i]
