"""The whole vessel under a click, and the masks with it turned to the other class or removed."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial import KDTree

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.core.pixel_sampling import flood_labels
from napari_retseg.morphometry.polylines import Curves, compute_norms
from napari_retseg.morphometry.tree_stack import ARTERY, KINDS, VEIN
from napari_retseg.morphometry.vessel_trace import VesselTrace
from napari_retseg.morphometry.vessel_tree import Vessels

_SNAP_RADIUS = 0.012  # field diameters: a click this near a vessel is on it
_NONE = -1


@dataclass(frozen=True, eq=False)
class Vessel:
    """A whole vessel, in the photograph's pixels.

    Attributes
    ----------
    kind : "artery", "vein" or None
    centrelines : list of (points, 2) float
    pixels : (rows, columns)
        An index into the photograph's masks.
    crossed : int, for each pixel
        The class of the other vessel that shares it, or -1 where there is none.
    """

    kind: str | None
    centrelines: list[Array]
    pixels: tuple[Array, Array]
    crossed: Array

    def turned(self, arteries: Mask, veins: Mask) -> tuple[Mask, Mask]:
        """Make an artery a vein, and any other vessel an artery.

        Parameters
        ----------
        arteries, veins : (H, W) bool arrays

        Returns
        -------
        arteries, veins : (H, W) bool arrays
            Changed copies.
        """
        to_vein = self.kind == "artery"
        return (
            self._assign_pixels(arteries, (self.crossed == ARTERY) | (not to_vein)),
            self._assign_pixels(veins, (self.crossed == VEIN) | to_vein),
        )

    def removed(self, mask: Mask, arteries: Mask, veins: Mask) -> tuple[Mask, Mask, Mask]:
        """Remove this vessel. Those that it crosses are not cut.

        Parameters
        ----------
        mask, arteries, veins : (H, W) bool arrays

        Returns
        -------
        mask, arteries, veins : (H, W) bool arrays
            Changed copies.
        """
        return (
            self._assign_pixels(mask, self.crossed != _NONE),
            self._assign_pixels(arteries, (self.crossed == ARTERY)),
            self._assign_pixels(veins, (self.crossed == VEIN)),
        )

    def _assign_pixels(self, mask: Mask, values: Mask) -> Mask:
        changed = np.array(mask, bool)
        changed[self.pixels] = values
        return changed


def label_segments(mask: Mask, curves: Curves, search_radius: Array) -> Array:
    """Give each pixel of a mask the number, from 1, of the curve that reaches it first."""
    even = curves.resample(1.5)
    inner = np.ones(len(even.points), bool)
    inner[even.last] = False  # several segments end on each junction
    owner = even.owner[inner]
    return flood_labels(
        mask, (even.points + even.steps / 2)[inner], owner + 1, search_radius[owner]
    )


class HitTester:
    """Finds the vessel under a point. What does not depend on the point is computed once."""

    def __init__(self, mask: Mask, trace: VesselTrace, vessels: Vessels) -> None:
        grid = trace.grid
        self._mask, self._vessels = mask, vessels
        self._snap = max(_SNAP_RADIUS * trace.diameter * grid.step, 3)
        self._curves = vessels.curves.with_points(grid.to_photograph(vessels.curves.points))
        self._tubes = _Tubes.from_curves(
            self._curves, trace.lines.widths[vessels.source] * grid.step
        )
        labels = label_segments(mask, self._curves, np.full(len(self._curves), np.inf))
        self._pixels = np.flatnonzero(mask)
        self._coordinates = np.divmod(self._pixels, mask.shape[1])
        self._owners = labels.take(self._pixels) - 1

    def find_vessel(self, click: Array, branches: bool) -> Vessel | None:
        """The vessel nearest to a (row, column) in the photograph, if one is near."""
        mask, vessels, tubes = self._mask, self._vessels, self._tubes
        if (pixel := _find_nearest_pixel(mask, click, self._snap)) is None:
            return None
        clicked = self._owners[np.searchsorted(self._pixels, pixel[0] * mask.shape[1] + pixel[1])]
        if clicked == _NONE:  # a speck, too small to have a centreline
            pieces = cv2.connectedComponents(mask.view(np.uint8))[1]
            rows, columns = np.nonzero(pieces == pieces[pixel])
            return Vessel(None, [], (rows, columns), np.full(len(rows), _NONE))
        selected = np.arange(len(vessels.kinds)) == clicked
        if branches:
            selected = vessels.select_descendants(selected)

        # Labels divide a junction among its arms. The tubes show which vessels pass through it.
        lines = self._curves.take(selected)
        search_radius = (
            compute_norms(tubes.stops - tubes.starts) + tubes.widths + tubes.widths.max(initial=0)
        )
        near = KDTree(lines.points).query(
            tubes.starts, distance_upper_bound=search_radius.max(initial=0)
        )[0]
        is_selected, kinds = selected[tubes.vessels], vessels.kinds[tubes.vessels]
        inside = tubes.rasterise(mask.shape, is_selected, kinds).take(self._pixels) != _NONE
        crossed = tubes.rasterise(mask.shape, ~is_selected & (near < search_radius), kinds).take(
            self._pixels
        )
        labelled = np.append(selected, False)[self._owners]
        included = inside | (labelled & (crossed == _NONE))
        kind = {number: name for name, number in KINDS.items()}.get(vessels.kinds[clicked])
        rows, columns = self._coordinates
        return Vessel(kind, lines.split(), (rows[included], columns[included]), crossed[included])


def _find_nearest_pixel(mask: Mask, point: Array, search_radius: float) -> tuple[int, int] | None:
    low, high = (
        np.maximum(point + side, 0).astype(int) for side in (-search_radius, search_radius + 2)
    )
    pixels = np.argwhere(mask[low[0] : high[0], low[1] : high[1]]) + low
    distances = compute_norms(pixels - point)
    if distances.min(initial=np.inf) > search_radius:
        return None
    row, column = pixels[distances.argmin()]
    return row, column


@dataclass(frozen=True)
class _Tubes:
    """Short straight tubes that cover each vessel, but for the junctions at its ends."""

    starts: Array
    stops: Array
    widths: Array
    vessels: Array

    @classmethod
    def from_curves(cls, curves: Curves, widths: Array) -> _Tubes:
        """A few points at a time, and straight on across a junction, where no width is known."""
        is_valid = np.isfinite(widths)
        corner = (curves.rank % 3 == 0) | ~np.roll(is_valid, 1) | ~np.roll(is_valid, -1)
        corner[curves.last] = True
        corners = np.flatnonzero(is_valid & corner)
        owner = curves.owner[corners]
        start, stop = (ends[owner[:-1] == owner[1:]] for ends in (corners[:-1], corners[1:]))
        narrower = np.minimum(widths[start], widths[stop])
        return cls(curves.points[start], curves.points[stop], narrower, curves.owner[start])

    def rasterise(self, shape: tuple[int, ...], selected: Mask, values: Array) -> Array:
        """An image that holds each selected tube's value, and elsewhere ``_NONE``."""
        canvas = np.full(shape, _NONE, np.int8)
        starts, stops = (
            np.rint(16 * points[selected, ::-1]).astype(int).tolist()
            for points in (self.starts, self.stops)
        )
        # OpenCV draws a line about a pixel thicker than it is asked to.
        widths = np.maximum(np.rint(self.widths[selected]).astype(int) - 1, 1).tolist()
        for start, stop, width, value in zip(starts, stops, widths, values[selected], strict=True):
            cv2.line(canvas, start, stop, (int(value),), width, shift=4)
        return canvas
