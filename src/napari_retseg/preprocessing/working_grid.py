"""The working grid: the field of view's bounding box, at the working scale."""

import math
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from napari_retseg.core.array_types import Array, Floats, Mask
from napari_retseg.core.errors import RetsegError
from napari_retseg.core.geometry import find_content_box
from napari_retseg.preprocessing.settings import PAPER_DIAMETER, Preparation

MAX_WORKING_PIXELS = 20_000_000
_MAX_WIDEFIELD_PIXELS = 4_000_000


def measure_diameter(area: Mask) -> float:
    """Return the diameter, in whole pixels, of the smallest circle around a non-empty mask."""
    area = area[find_content_box(area.view(np.uint8))]
    y = np.linspace(0, len(area) - 1, 128).astype(int)
    rows = area[y]
    ends = rows.argmax(axis=1), rows.shape[1] - rows[:, ::-1].argmax(axis=1)
    points = np.concatenate([np.column_stack([x, y])[rows.any(axis=1)] for x in ends])
    return float(round(2 * cv2.minEnclosingCircle(points.astype(np.int32))[1]))


@dataclass(frozen=True)
class Grid:
    """Maps between an image of shape ``frame`` and a working image of shape ``shape``."""

    frame: tuple[int, int]
    box: tuple[slice, slice] = field(hash=False)
    scale: float
    diameter: float
    """Of the smallest circle around the field of view, in the image's pixels. In a widefield
    image it is the posterior pole's, so that sizes derived from it suit the anatomy."""

    @classmethod
    def from_fov(cls, fov: Mask, preparation: Preparation) -> Grid:
        """Return the grid for a field of view. It depends on nothing else in the image."""
        box = find_content_box(fov.view(np.uint8))
        diameter = measure_diameter(fov[box])
        grid = cls((fov.shape[0], fov.shape[1]), box, preparation.compute_scale(diameter), diameter)
        if grid.shape[0] * grid.shape[1] > MAX_WORKING_PIXELS:
            raise RetsegError(
                f"A working scale of {grid.scale:g} gives more than "
                f"{MAX_WORKING_PIXELS // 10**6} megapixels. Choose a smaller scale."
            )
        return grid

    def rescale_to_pole(self, diameter: float, preparation: Preparation) -> Grid:
        """Return the grid over the same box for a posterior pole ``diameter`` pixels across."""
        scale = preparation.scale or min(
            preparation.compute_scale(diameter),
            math.sqrt(_MAX_WIDEFIELD_PIXELS / math.prod(self.extent)),
        )
        return replace(self, scale=scale, diameter=float(round(diameter)))

    def rescale(self, diameter: float) -> Grid:
        """Return the grid over the same box whose field of view is ``diameter`` pixels across."""
        return replace(self, scale=diameter / self.diameter)

    @property
    def extent(self) -> tuple[int, int]:
        """The box's shape in the image's pixels."""
        rows, columns = self.box
        return rows.stop - rows.start, columns.stop - columns.start

    @property
    def shape(self) -> tuple[int, int]:
        """The working image's (h, w)."""
        height, width = self.extent
        return max(round(height * self.scale), 16), max(round(width * self.scale), 16)

    @property
    def zoom(self) -> float:
        """The field of view's width in working pixels, over 540."""
        return self.diameter * self.scale / PAPER_DIAMETER

    @property
    def step(self) -> Array:
        """A working pixel's (height, width) in the image's pixels."""
        return np.divide(self.extent, self.shape)

    @property
    def origin(self) -> Array:
        """Where the first working pixel's centre lies in the image, as (row, column)."""
        return np.array([side.start for side in self.box]) + (self.step - 1) / 2

    def resample_plane(self, cropped: Array) -> Floats:
        """Resample a uint8 plane that is already cropped to the box."""
        interpolation = cv2.INTER_AREA if self.scale < 1 else cv2.INTER_LINEAR
        return cv2.resize(cropped.astype(np.float32), self.shape[::-1], interpolation=interpolation)

    def compute_coverage(self, mask: Mask) -> Floats:
        """Return the fraction of each working pixel that ``mask`` (H, W) covers."""
        return self.resample_plane(mask[self.box].view(np.uint8) * np.uint8(255)) / np.float32(255)

    def restore(self, score: Floats, fov: Mask, outside: float) -> Floats:
        """Resample ``score`` (h, w) to (H, W), with the value ``outside`` beyond ``fov``."""
        full = np.empty(self.frame, np.float32)
        interpolation = cv2.INTER_LINEAR if self.scale < 1.2 else cv2.INTER_AREA
        cv2.resize(score, self.extent[::-1], dst=full[self.box], interpolation=interpolation)
        np.copyto(full, np.float32(outside), where=~fov)
        return full
