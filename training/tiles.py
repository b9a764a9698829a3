"""Training images held in memory, and the tiles that are cut from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np
from numpy.typing import ArrayLike

from napari_retseg.core.array_types import Array
from napari_retseg.preprocessing.normalisation import normalise_image
from napari_retseg.preprocessing.settings import Preparation
from napari_retseg.preprocessing.working_grid import Grid
from napari_retseg.segmentation.preparation import field_of_view


@dataclass
class Source:
    """An image and its labels, cropped to the field of view."""

    colour: Array
    """uint8 (h, w, 3)."""
    planes: Array
    """uint8 (h, w, n): the field of view, then each label's coverage."""
    diameter: float
    """Of the field of view, in these pixels."""
    grid: Grid
    """Maps these pixels to the original image's, unless they have been resized since."""

    @classmethod
    def from_image(cls, image: Array, labels: Sequence[Array], max_diameter: float) -> Self:
        """Crop, and reduce the field of view to at most ``max_diameter`` pixels across."""
        fov = field_of_view(image)
        grid = Grid.from_fov(fov, Preparation())
        grid = grid.rescale(min(grid.diameter, max_diameter))
        planes = [(plane * np.float32(255)).astype(np.uint8) for plane in (fov, *labels)]
        colour, *planes = (
            cv2.resize(part[grid.box], grid.shape[::-1], interpolation=cv2.INTER_AREA)
            for part in (normalise_image(image), *planes)
        )
        return cls(colour, np.dstack(planes), grid.diameter * grid.scale, grid)

    @property
    def centre(self) -> Array:
        """As (x, y)."""
        return np.divide(self.planes.shape[1::-1], 2)

    def resize(self, diameter: float) -> Self:
        """Return a copy whose field of view is ``diameter`` pixels across."""
        zoom = diameter / self.diameter
        colour, planes = (
            cv2.resize(part, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC)
            for part in (self.colour, self.planes)
        )
        return replace(self, colour=colour, planes=np.atleast_3d(planes), diameter=diameter)

    def add_planes(self, *planes: Array) -> Self:
        """Return a copy with further uint8 (h, w) labels."""
        return replace(self, planes=np.dstack([self.planes, *planes]))

    def draw_point(self, rng: np.random.Generator) -> tuple[float, float]:
        """Return a random (x, y) in the field of view."""
        while True:
            y, x = rng.integers(self.planes.shape[:2])
            if self.planes[y, x, 0]:
                return float(x), float(y)

    def warp(self, matrix: Array, size: int) -> tuple[Array, Array]:
        """Return the colours (size, size, 3) and the planes (n, size, size), from 0 to 1."""
        colour, zoom = self.colour, np.sqrt(abs(np.linalg.det(matrix[:, :2])))
        if zoom < 0.6:  # supersample, to avoid aliasing
            double = 2 * matrix + [[0, 0, 0.5], [0, 0, 0.5]]
            colour = cv2.warpAffine(colour, double, (2 * size, 2 * size))
            colour = cv2.resize(colour, (size, size), interpolation=cv2.INTER_AREA)
        else:
            colour = cv2.warpAffine(colour, matrix, (size, size), flags=cv2.INTER_CUBIC)
        planes = np.atleast_3d(cv2.warpAffine(self.planes, matrix, (size, size)))
        return colour * np.float32(1 / 255), planes.transpose(2, 0, 1) * np.float32(1 / 255)


def make_transform(
    centre: ArrayLike, zoom: float, size: int, angle: float = 0.0, stretch: float = 1.0
) -> Array:
    """Return the matrix that maps ``centre`` (x, y) to a tile's. A negative ``stretch`` mirrors."""
    x, y = np.asarray(centre, float).tolist()
    matrix = cv2.getRotationMatrix2D((x, y), angle, zoom)
    matrix[0] *= stretch
    matrix[:, 2] += (size - 1) / 2 - matrix @ (x, y, 1)
    return matrix


def draw_transform(centre: ArrayLike, zoom: float, size: int, rng: np.random.Generator) -> Array:
    """As ``make_transform``, with a random rotation, reflection and stretch."""
    stretch = rng.choice([-1, 1]) * rng.uniform(0.93, 1.07)
    return make_transform(centre, zoom, size, rng.uniform(0, 360), stretch)


def draw_member[T](
    groups: Mapping[str, Sequence[T]], fractions: Mapping[str, float], rng: np.random.Generator
) -> tuple[str, T]:
    """Draw a non-empty group in proportion to ``fractions``. Return its name and a member."""
    names = [name for name in fractions if groups.get(name)]
    probabilities = np.array([fractions[name] for name in names])
    name = names[rng.choice(len(names), p=probabilities / probabilities.sum())]
    return name, groups[name][rng.integers(len(groups[name]))]
