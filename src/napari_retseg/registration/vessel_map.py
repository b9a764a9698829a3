"""An Eye's centrelines and visible area, in coordinates that do not depend on its resolution."""

from dataclasses import dataclass, field
from functools import cached_property
from weakref import WeakKeyDictionary

import cv2
import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.eye.eye import Eye
from napari_retseg.morphometry.polylines import normalise_vectors
from napari_retseg.registration.keypoints import Keypoints, detect_keypoints

KINDS = ("", "artery", "vein")
SPACING = 0.0015
"""The distance between the points of a VesselMap, in field diameters."""
_AREA_DIAMETER = 256  # pixels across the field of view, in the reduced areas
_RIM_MARGIN = 0.012  # field diameters: vessels are traced poorly next to the rim
# In the nearest-neighbour search, a difference in direction of one radian counts as this distance.
_DIRECTION_WEIGHT = 0.016

_cache: WeakKeyDictionary[Eye, VesselMap] = WeakKeyDictionary()


@dataclass(frozen=True)
class FieldFrame:
    """Converts between an image's pixels and field diameters from the centre of its field."""

    centre: tuple[float, float]
    diameter: float

    def to_field(self, pixels: Array) -> Array:
        return (pixels - self.centre) / self.diameter

    def to_pixels(self, points: Array) -> Array:
        return points * self.diameter + self.centre


@dataclass(frozen=True, eq=False)
class VesselMap:
    """What registration reads from an Eye. It holds no reference to the Eye.

    Attributes
    ----------
    frame : FieldFrame
    points, directions : (n, 2) float
        Positions ``SPACING`` apart along each whole vessel, in field diameters, and unit tangents.
    labels : (n,) int
        Each point's vessel, as in ``Report.segments``. Ascending.
    kinds : (n,) int
        Each point's class, as an index into ``KINDS``.
    calibres, pixel_calibres : (n,) float
        In the Eye's unit, and in its pixels. NaN at junctions.
    mask : (H, W) bool
    field_area, gradable_area : (h, w) bool
        The field of view and its gradable part, reduced and without a margin at the rim.
    """

    frame: FieldFrame
    points: Array
    directions: Array
    labels: Array
    kinds: Array
    calibres: Array
    pixel_calibres: Array
    mask: Mask
    field_area: Mask
    gradable_area: Mask
    _keypoints: dict[int, Keypoints] = field(default_factory=dict)

    def get_keypoints(self, diameter: int) -> Keypoints:
        """Return the keypoints of the mask, resized so that the field is ``diameter`` pixels."""
        if diameter not in self._keypoints:
            factor = diameter / self.frame.diameter
            x, y, width, height = cv2.boundingRect(self.mask.view(np.uint8))
            cover = self.mask[y : y + height, x : x + width].view(np.uint8) * np.uint8(255)
            remaining = factor
            while remaining <= 0.5:  # OpenCV halves much faster than it shrinks by other factors
                cover = cv2.resize(cover, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
                remaining *= 2
            cover = cv2.resize(cover, None, fx=remaining, fy=remaining)
            origin = self.frame.to_field(np.array([y, x]) + 0.5 / factor - 0.5)
            self._keypoints[diameter] = detect_keypoints(cover, origin, 1 / diameter)
        return self._keypoints[diameter]

    def find_nearest(self, points: Array, directions: Array, radius: float) -> Array:
        """Return the index of the centreline point nearest in position and direction, or -1."""
        features = _to_features(points, directions)
        indices = self._tree.query(features, distance_upper_bound=radius)[1]
        return np.where(indices < len(self.points), indices, -1)

    def is_within(self, area: Mask, points: Array) -> Mask:
        """Return whether each point lies in ``field_area`` or ``gradable_area``. NaN does not."""
        indices = (self.frame.to_pixels(points) + 0.5) * area.shape / self.mask.shape
        inside = ((indices >= 0) & (indices < area.shape)).all(axis=1)
        inside[inside] = area[*indices[inside].astype(np.intp).T]
        return np.asarray(inside)

    def sample_field(self, stride: int) -> Array:
        """Return a regular grid of (n, 2) points in the field of view."""
        indices = np.argwhere(self.field_area[::stride, ::stride]) * stride
        return self.frame.to_field((indices + 0.5) * self.mask.shape / self.field_area.shape - 0.5)

    def subsample(self, spacing: float) -> Array:
        """Return the indices of gradable centreline points, on average ``spacing`` apart."""
        indices = np.arange(0, len(self.points), max(spacing / SPACING, 1)).astype(np.intp)
        return indices[self.is_gradable[indices]]

    @cached_property
    def is_gradable(self) -> Mask:
        return self.is_within(self.gradable_area, self.points)

    @property
    def gradable_length(self) -> float:
        return SPACING * int(np.count_nonzero(self.is_gradable))

    @cached_property
    def _tree(self) -> KDTree:
        features = _to_features(self.points, self.directions)
        return KDTree(features, balanced_tree=False, compact_nodes=False)


def get_vessel_map(eye: Eye) -> VesselMap:
    """Return the Eye's vessel map, which is computed once and freed with the Eye."""
    if eye not in _cache:
        _cache[eye] = _build_vessel_map(eye)
    return _cache[eye]


def _build_vessel_map(eye: Eye) -> VesselMap:
    table = (eye.report or eye.measure_region(None)).centreline_points
    x, y, width, height = cv2.boundingRect(eye.fov.view(np.uint8))
    frame = FieldFrame((y + (height - 1) / 2, x + (width - 1) / 2), max(width, height))
    size = [max(round(side * _AREA_DIAMETER / frame.diameter), 1) for side in eye.shape[::-1]]
    margin = cv2.getStructuringElement(
        cv2.MORPH_ELLIPSE, (2 * round(_RIM_MARGIN * _AREA_DIAMETER) + 1,) * 2
    )
    field_area = cv2.erode(cv2.resize(eye.fov.view(np.uint8), size), margin, borderValue=0) > 0
    gradable_area = field_area
    if eye.quality.grade != "reject":  # as in Eye.report_in
        gradable = cv2.resize(eye.quality.gradable.view(np.uint8), size)
        gradable_area = field_area & (cv2.erode(gradable, margin) > 0)
    # Each vessel's last point has a length of 0, so no position falls between two vessels.
    lengths = table["length_px"].to_numpy() / frame.diameter
    ends = lengths.cumsum()
    positions = np.arange(SPACING / 2, lengths.sum() - SPACING / 4, SPACING)
    before = np.searchsorted(ends, positions)
    fractions = 1 - (ends[before] - positions) / lengths[before]
    nearest = before + (fractions > 0.5)

    def interpolate(*names: str) -> Array:
        values = np.column_stack([table[name].to_numpy() for name in names])
        return values[before] + fractions[:, None] * (values[before + 1] - values[before])

    return VesselMap(
        frame,
        frame.to_field(interpolate("row", "column")),
        normalise_vectors(interpolate("direction_row", "direction_column")),
        table["vessel"].to_numpy()[before],
        pd.Index(KINDS).get_indexer(table["kind"])[before],
        table["calibre"].to_numpy()[nearest],
        table["calibre_px"].to_numpy()[nearest],
        eye.mask,
        field_area,
        gradable_area,
    )


def _to_features(points: Array, directions: Array) -> Array:
    """Append the doubled angle, so that opposite directions are equal."""
    sines, cosines = directions.T
    doubled = np.column_stack([cosines * sines, cosines**2 - 0.5])
    return np.hstack([points, _DIRECTION_WEIGHT * doubled])
