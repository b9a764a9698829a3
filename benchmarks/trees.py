"""Random vessel trees with known widths, drawn as Eyes that need no network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from napari_retseg.core.anatomy_types import Disc, Landmarks, Quality, VesselClasses
from napari_retseg.core.array_types import Array, Mask
from napari_retseg.eye.eye import Eye
from napari_retseg.eye.predictions import Predictions
from napari_retseg.preprocessing.settings import Preparation

type Warp = Callable[[Array], Array]

DISC, FOVEA = np.array([0.0, -0.2]), np.array([0.0, 0.1])
_SUPERSAMPLING, _SUBPIXEL_BITS = 4, 4
_OUTLINE_WIDTH = 0.9  # fillPoly also draws the outline, which widens a shape by this many pixels


@dataclass(frozen=True)
class Vessel:
    """Lengths are in field diameters, and positions are from the centre of the field."""

    kind: str
    width: float
    points: Array


def grow_tree(seed: int) -> list[Vessel]:
    """Eight trunks that leave the disc, alternately artery and vein, with two branches each."""
    generator = np.random.default_rng(seed)

    def grow(start: Array, heading: float, length: float) -> Array:
        arc = np.arange(0, length, 0.004)
        periods, phases = generator.uniform(0.12, 0.4, (3, 1)), generator.uniform(0, 7, (3, 1))
        angles = heading + 0.25 * np.sin(2 * np.pi * arc / periods + phases).sum(axis=0)
        return start + 0.004 * np.column_stack([np.sin(angles), np.cos(angles)]).cumsum(axis=0)

    vessels = []
    for index in range(8):
        kind, scale = (("artery", 0.8), ("vein", 1.0))[index % 2]
        heading = np.radians(-140 + 40 * index + generator.uniform(-8, 8))
        trunk = grow(DISC, heading, 0.75)
        vessels.append(Vessel(kind, scale * generator.uniform(0.014, 0.02), trunk[10:]))
        for side in (-1, 1):
            start = trunk[generator.integers(45, 130)]
            branch = grow(start, heading + side * generator.uniform(0.6, 1), 0.17)
            vessels.append(Vessel(kind, scale * generator.uniform(0.009, 0.012), branch))
    return vessels


def draw_tree(
    vessels: Sequence[Vessel],
    size: int = 400,
    artery: float = 1.0,
    vein: float = 1.0,
    warp: Warp | None = None,
) -> tuple[Array, Array, Mask]:
    """The fraction of each pixel that arteries and that veins cover, and the field of view.

    ``artery`` and ``vein`` multiply the widths. ``warp`` maps (n, 2) pixels to other pixels.
    """
    covers = {kind: np.zeros((size * _SUPERSAMPLING,) * 2, np.uint8) for kind in ("artery", "vein")}
    for vessel in vessels:
        tangents = np.gradient(vessel.points, axis=0)
        normals = tangents[:, ::-1] * (1, -1) / np.hypot(*tangents.T)[:, None]
        width = vessel.width * (artery if vessel.kind == "artery" else vein)
        offsets = normals * (width - _OUTLINE_WIDTH / _SUPERSAMPLING / size) / 2
        outline = to_pixels(
            np.vstack([vessel.points + offsets, (vessel.points - offsets)[::-1]]), size
        )
        outline = ((warp(outline) if warp else outline) + 0.5) * _SUPERSAMPLING - 0.5
        corners = np.rint(outline[:, ::-1] * 2**_SUBPIXEL_BITS).astype(np.int32)
        cv2.fillPoly(covers[vessel.kind], [corners], 255, shift=_SUBPIXEL_BITS)
    fov = np.hypot(*(np.indices((size, size)) - (size - 1) / 2)) < 0.49 * size
    arteries, veins = (
        cv2.resize(cover, (size, size), interpolation=cv2.INTER_AREA) / 255 * fov
        for cover in covers.values()
    )
    return arteries, veins, fov


def render_tree(
    arteries: Array, veins: Array, fov: Mask, blur: float = 0.7, noise: float = 1.0, seed: int = 0
) -> Array:
    """A uint8 RGB photograph of the result of ``draw_tree``."""
    green = cv2.GaussianBlur(130 - np.maximum(40 * arteries, 55 * veins), (0, 0), blur)
    green += noise * np.random.default_rng(seed).standard_normal(green.shape)
    return np.rint((green * fov)[..., None] * (1.6, 1, 0.4)).astype(np.uint8)


def build_eye(
    vessels: Sequence[Vessel],
    size: int = 400,
    artery: float = 1.0,
    vein: float = 1.0,
    warp: Warp | None = None,
    gradable: Mask | None = None,
    **rendering: Any,
) -> Eye:
    """An Eye of a drawn tree, with its true masks and landmarks."""
    arteries, veins, fov = draw_tree(vessels, size, artery, vein, warp)
    landmarks = to_pixels(np.array([DISC, FOVEA, DISC + 0.04]), size)
    disc, fovea, rim = warp(landmarks) if warp else landmarks
    mask = np.maximum(arteries, veins) > 0.5
    cells = np.ones((8, 8), bool) if gradable is None else gradable
    known = {
        "fov": fov,
        "mask": mask,
        "polarity": "dark",
        "vessel_classes": VesselClasses(arteries > 0.5, veins > 0.5, mask * np.uint8(95)),
        "landmarks": Landmarks(
            Disc.circle(*disc, np.hypot(*(rim - disc)), fov.shape), tuple(fovea), "left"
        ),
        "quality": Quality(0.9, "good", (), cells, fov.shape),
    }
    image = render_tree(arteries, veins, fov, **rendering)
    return Eye(Predictions(image, None, Preparation(), **known))


def to_pixels(points: Array, size: int) -> Array:
    return points * size + (size - 1) / 2
