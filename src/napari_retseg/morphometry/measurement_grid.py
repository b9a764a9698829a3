"""The measurement grid, on which vessels are traced.

A large photograph is shrunk until its field of view is a fixed number of pixels across. Every
length by which the mask is pruned and smoothed is then the same fraction of the eye whatever the
camera, and the work does not grow with the megapixels. Widths still come from the photograph.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from napari_retseg.core.array_types import Array, Mask

WORKING_DIAMETER = 1000
_MIN_MEAN_WIDTH = 2.0  # grid pixels: thinner vessels would run together or break


@dataclass(frozen=True)
class MeasurementGrid:
    step: float
    """The side of a grid pixel, in the photograph's pixels. At least 1."""

    @classmethod
    def from_mask(cls, mask: Mask, diameter: float) -> MeasurementGrid:
        if diameter <= WORKING_DIAMETER:
            return cls(1.0)
        step = min(diameter / WORKING_DIAMETER, _estimate_mean_width(mask) / _MIN_MEAN_WIDTH)
        return cls(max(min(step, min(mask.shape) / 16), 1.0))

    def resample_coverage(self, mask: Mask) -> Array:
        """uint8: from 0 to 255, the fraction of each grid pixel that a mask covers."""
        pixels = np.negative(mask.view(np.uint8))
        return pixels if self.step == 1 else self._downsample(pixels)

    def resample_area(self, area: Mask) -> Mask:
        """A broad area of the photograph, such as its field of view, on the grid."""
        if self.step == 1:
            return area
        return self._downsample(area.view(np.uint8)) > 0

    def to_photograph(self, points: Array) -> Array:
        return (points + 0.5) * self.step - 0.5

    def from_photograph(self, points: Array) -> Array:
        return (points + 0.5) / self.step - 0.5

    def _downsample(self, pixels: Array) -> Array:
        """OpenCV halves and interpolates many times as fast as it averages by any other factor."""
        step = self.step
        while step >= 2:
            pixels = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
            step /= 2
        return cv2.resize(pixels, None, fx=1 / step, fy=1 / step, interpolation=cv2.INTER_LINEAR)


def fit_enclosing_circle(area: Mask) -> tuple[Array, float]:
    """The (row, column) centre and the diameter of the smallest circle around ``area``."""
    rows = np.flatnonzero(area.any(axis=1))
    if not len(rows):
        return np.zeros(2), 1.0
    rows = rows[np.linspace(0, len(rows) - 1, 200).astype(np.intp)]
    lines = area[rows]
    sides = lines.argmax(axis=1), area.shape[1] - lines[:, ::-1].argmax(axis=1)
    corners = np.concatenate([np.column_stack([side, rows]) for side in sides])
    (column, row), radius = cv2.minEnclosingCircle(corners.astype(np.float32))
    return np.array([row, column - 0.5]), 2 * float(radius)


def _estimate_mean_width(mask: Mask) -> float:
    """Roughly, from the runs of vessel along a sample of rows and columns."""
    lines = mask[::16], mask[:, ::16].T
    mask_boundary = sum(np.count_nonzero(part[:, 1:] != part[:, :-1]) for part in lines)
    mean_run = 2 * sum(map(np.count_nonzero, lines)) / mask_boundary if mask_boundary else np.inf
    return float(mean_run * 2 / np.pi)  # a line meets a vessel at any angle
