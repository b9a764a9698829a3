"""The posterior pole: the part of a widefield image that a 50 degree camera would show."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from napari_retseg.core.array_types import Mask

FOVEA_DISTANCE_RADII = 5.3
"""The typical distance from the disc to the fovea, in disc radii."""
_POLE_DIAMETER = 3.2  # in disc-fovea distances, each of which subtends about 15.5 degrees
_MIN_WIDE_DISTANCES = 4.6  # a field of about 70 degrees, in disc-fovea distances
# The same limit in disc radii. Disc size varies more, so alone it needs a larger margin.
MIN_WIDE_RADII, _MIN_WIDE_RADII_WITHOUT_FOVEA = 22, 34


class Circle(NamedTuple):
    """A circle in the image's pixels."""

    row: float
    column: float
    radius: float

    def intersect(self, area: Mask) -> Mask:
        """Return the pixels of ``area``, bool (H, W), that are inside the circle."""
        inside = np.zeros(area.shape, np.uint8)
        cv2.circle(inside, (round(self.column), round(self.row)), round(self.radius), (1,), -1)
        return inside.view(bool) & area


class PoleLandmarks(NamedTuple):
    """The approximate disc of a widefield image, and its fovea's (row, column) if that is seen."""

    disc: Circle
    fovea: tuple[float, float] | None


def fit_posterior_pole(disc: Circle, fovea: tuple[float, float] | None) -> Circle:
    """Return the 50 degree circle centred between the disc and the fovea, or else on the disc."""
    if fovea is None:
        return disc._replace(radius=_POLE_DIAMETER / 2 * FOVEA_DISTANCE_RADII * disc.radius)
    radius = _POLE_DIAMETER / 2 * math.dist(disc[:2], fovea)
    return Circle((disc.row + fovea[0]) / 2, (disc.column + fovea[1]) / 2, radius)


def is_widefield(diameter: float, disc: Circle, fovea: tuple[float, float] | None) -> bool:
    """Whether a field of view ``diameter`` pixels across spans more than about 70 degrees."""
    if fovea is None:
        return diameter > _MIN_WIDE_RADII_WITHOUT_FOVEA * disc.radius
    distance = math.dist(disc[:2], fovea)
    return diameter > max(_MIN_WIDE_DISTANCES * distance, MIN_WIDE_RADII * disc.radius)
