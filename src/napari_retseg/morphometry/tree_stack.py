"""The artery tree, the vein tree and any unclassed vessels, as layers of one tall image.

Each class is traced in its own layer, so an artery and a vein that cross or run side by side stay
two vessels. The layers are stacked vertically so that one pass over the image traces them all.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.core.pixel_sampling import compute_distance_to_frame, sample_nearest
from napari_retseg.core.skeleton import find_small_holes

UNCLASSED, ARTERY, VEIN = 0, 1, 2
KINDS = {"artery": ARTERY, "vein": VEIN}
SOLID = 63  # a coverage above this is vessel: at 127, downsampling would break the thinnest ones
_GAP = 16  # empty rows after each layer
_FRINGE = 0.008  # field diameters: unclassed pixels this near a classed vessel belong to it
_COARSE_RIM = 700  # pixels: in a larger image the distance to the rim is taken at half resolution


@dataclass(frozen=True, eq=False)
class TreeStack:
    """Positions are in the stacked image unless stated otherwise.

    Attributes
    ----------
    coverage : (layers * period, w) uint8
        The fraction of each pixel that is vessel, from 0 to 255, with small holes filled.
    kinds : (layers,) int
        The class of each layer.
    fov : (h, w) bool
        The field of view, on the measurement grid.
    """

    coverage: Array
    kinds: Array
    fov: Mask

    @classmethod
    def from_coverages(
        cls, coverages: dict[str, Array], fov: Mask, diameter: float, hole_size: float
    ) -> TreeStack:
        """``coverages`` holds "vessel" and, if they are told apart, "artery" and "vein"."""
        layers = _split_classes(coverages, max(round(_FRINGE * diameter), 2))
        height, width = fov.shape
        stack = np.zeros((len(layers), height + _GAP, width), np.uint8)
        for index, layer in enumerate(layers.values()):
            stack[index, :height] = layer
        coverage = stack.reshape(-1, width)
        coverage.put(find_small_holes(coverage > SOLID, hole_size), 255)
        return cls(coverage, np.array(list(layers)), fov)

    @property
    def period(self) -> int:
        """The rows from one layer to the next."""
        return len(self.fov) + _GAP

    @cached_property
    def mask(self) -> Mask:
        return self.coverage > SOLID

    def get_layers(self, points: Array) -> Array:
        """The index of the layer that holds each point."""
        layers = ((points[..., 0] + _GAP / 2) / self.period).astype(np.intp)
        return np.minimum(np.maximum(layers, 0), len(self.kinds) - 1)

    def to_grid(self, points: Array, layers: Array | None = None) -> Array:
        """The same points on the measurement grid."""
        result = points.copy()
        result[..., 0] -= self.period * (self.get_layers(points) if layers is None else layers)
        return result

    def is_in_other_layer(self, grid_points: Array, layers: Array) -> Mask:
        """Whether each point on the measurement grid is vessel in a layer other than its own."""
        result = np.zeros(grid_points.shape[:-1], bool)
        points = grid_points.copy()
        for shift in range(1, len(self.kinds)):
            points[..., 0] = grid_points[..., 0] + self.period * (
                (layers + shift) % len(self.kinds)
            )
            result |= sample_nearest(self.mask, points)
        return result

    def get_rim_distance(self, points: Array) -> Array:
        """The distance to the rim of the field of view. There is none where the frame cuts it."""
        return self._sample_rim_distance(self.to_grid(points))

    def get_edge_distance(self, points: Array) -> Array:
        """The distance to the rim or to the frame, whichever is nearer."""
        points = self.to_grid(points)
        to_frame = compute_distance_to_frame(self.fov.shape, points)
        return np.minimum(self._sample_rim_distance(points), to_frame)

    def _sample_rim_distance(self, grid_points: Array) -> Array:
        step, distances = self._rim_distances
        return step * (sample_nearest(distances, grid_points / step) - 0.5)

    @cached_property
    def _rim_distances(self) -> tuple[int, Array]:
        step = 2 if min(self.fov.shape) > _COARSE_RIM else 1
        inside = np.ascontiguousarray(self.fov[::step, ::step]).view(np.uint8)
        return step, np.minimum(cv2.distanceTransform(inside, cv2.DIST_L2, 3), 1e6)


def _split_classes(coverages: dict[str, Array], fringe_width: int) -> dict[int, Array]:
    """The coverage of each class that has a layer.

    Class masks from another source than the vessel mask leave unclassed fringes and gaps, which
    would be traced as vessels. Each class grows into them by up to ``fringe_width`` pixels.
    """
    vessel = coverages["vessel"]
    if "artery" not in coverages:
        return {UNCLASSED: vessel}
    layers = {kind: coverages[name] for name, kind in KINDS.items()}
    remainder = cv2.subtract(vessel, cv2.add(*layers.values()))
    if remainder.max() <= SOLID:
        return layers
    for _ in range(fringe_width):
        gains = {
            kind: remainder * cv2.dilate((layer > SOLID).view(np.uint8), None)
            for kind, layer in layers.items()
        }
        layers = {kind: cv2.add(layers[kind], gain) for kind, gain in gains.items()}
        remainder = cv2.subtract(remainder, cv2.max(*gains.values()))
        if remainder.max() <= SOLID:
            return layers
    return {**layers, UNCLASSED: remainder}
