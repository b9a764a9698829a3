"""An image in colour at the few reduced sizes that the networks work at."""

from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np

from napari_retseg.core.array_types import Array, Floats, Mask
from napari_retseg.preprocessing.rim import erode_rim
from napari_retseg.preprocessing.working_grid import Grid


@dataclass(frozen=True, eq=False)
class Level:
    """The field of view's bounding box at one scale."""

    grid: Grid
    colour: Floats
    """(h, w, 3) from 0 to 255, with dark vessels. A grey image fills all three channels."""
    fov: Mask
    results: dict[tuple[str, str], Floats] = field(default_factory=dict, repr=False)
    """Cached network outputs, by the graph's digest and the output's name."""

    @cached_property
    def core(self) -> Mask:
        """The field of view less its rim."""
        return erode_rim(self.fov)

    @property
    def diameter(self) -> float:
        """The field of view's diameter, in this level's pixels."""
        return self.grid.diameter * self.grid.scale


@dataclass(frozen=True, eq=False)
class Pyramid:
    """Reads the full-size pixels once. Smaller levels are made from the working one."""

    grid: Grid
    pixels: Array
    fov: Mask
    bright_vessels: bool
    _levels: dict[Grid, Level] = field(default_factory=dict)

    def get_working_level(self) -> Level:
        """Return the level on the vessel method's own grid."""
        return self._build_level(self.grid)

    def get_level(self, diameter: float) -> Level:
        """Return the level whose field of view is ``diameter`` pixels across."""
        return self._build_level(self.grid.rescale(diameter))

    def get_similar_level(self, diameter: float) -> Level:
        """As ``get_level``, but return the working level if it is within 6% of ``diameter``."""
        is_similar = abs(self.grid.diameter * self.grid.scale / diameter - 1) < 0.06
        return self.get_working_level() if is_similar else self.get_level(diameter)

    def _build_level(self, grid: Grid) -> Level:
        if grid not in self._levels:
            if grid.scale < self.grid.scale < 1:
                colour = resample_image(self.get_working_level().colour, grid.shape)
            else:
                colour = resample_image(self.pixels[grid.box], grid.shape)
                if colour.ndim == 2:
                    colour = cv2.merge([colour] * 3)
                if self.bright_vessels:
                    colour = 255 - colour
            fov = self.fov[grid.box].view(np.uint8)
            fov = cv2.resize(fov, grid.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
            self._levels[grid] = Level(grid, colour, fov.view(bool))
        return self._levels[grid]


def resample_image(image: Array, shape: tuple[int, int]) -> Floats:
    """Resize ``image`` (H, W) or (H, W, 3) to ``shape`` as float32, without aliasing.

    OpenCV's area filter is fast only at a ratio of two, so the image is first stretched to a
    power of two times ``shape``, and then halved.
    """
    height, width = shape
    halvings = max(int(np.ceil(np.log2(len(image) / height) - 0.8)), 0)
    if not halvings:
        interpolation = cv2.INTER_CUBIC if height > len(image) else cv2.INTER_AREA
        return cv2.resize(np.asarray(image, np.float32), shape[::-1], interpolation=interpolation)
    image = cv2.resize(image, (width << halvings, height << halvings))
    for remaining in range(halvings - 1, 0, -1):
        size = width << remaining, height << remaining
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    # The last mean keeps its fractions, which a dim image needs. Its rows are averaged first, so
    # that there is no float32 copy at four times the final size.
    rows = cv2.addWeighted(image[::2], 0.5, image[1::2], 0.5, 0, dtype=cv2.CV_32F)
    return cv2.resize(rows, (width, height))
