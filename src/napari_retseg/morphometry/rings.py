"""Distances from a centre in units of a radius, usually the optic disc's, and rings about it."""

from dataclasses import dataclass

import numpy as np

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.core.pixel_sampling import is_within
from napari_retseg.morphometry.polylines import compute_norms

_ANGLES = np.linspace(0, 2 * np.pi, 129)
_CIRCLE = np.column_stack([np.sin(_ANGLES), np.cos(_ANGLES)])


@dataclass(frozen=True)
class Rings:
    """``centre`` and ``radii`` are (row, column) pairs: the radii differ if pixels are oblong."""

    centre: Array
    radii: Array

    def compute_distance(self, points: Array) -> Array:
        """From the centre, in radii."""
        return compute_norms((points - self.centre) / self.radii)

    def contains(self, rows: Array, columns: Array, inner: float, outer: float) -> Mask:
        """(rows, columns): which points of a rectilinear grid lie between two distances."""
        if inner == 0 and outer == np.inf:
            return np.ones((len(rows), len(columns)), bool)
        down, across = (
            (((axis - centre) / radius) ** 2).astype(np.float32)
            for axis, centre, radius in zip((rows, columns), self.centre, self.radii, strict=True)
        )
        inside = np.zeros((len(rows), len(columns)), bool)
        band = np.flatnonzero(down < outer**2)
        down = down[band, None]
        inside[band] = (across >= inner**2 - down) & (across < outer**2 - down)
        return inside

    def measure_visible_fraction(self, area: Mask, inner: float, outer: float) -> float:
        """The fraction of a ring that lies both in the image and in ``area``."""
        distances = np.sqrt(inner**2 + (outer**2 - inner**2) * (np.arange(12) + 0.5) / 12)
        points = self.centre + distances[:, None, None] * self.radii * _CIRCLE[:-1]
        return float(np.mean(is_within(area, points)))

    def get_outline(self, distance: float) -> Array:
        """A closed (points, 2) line at one distance."""
        return np.asarray(self.centre + distance * self.radii * _CIRCLE)
