"""Shapes with known answers, for the tests and for benchmarks/measurements.py."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

from napari_retseg.core.array_types import Array

type Tube = tuple[Array, float]
"""The (n, 2) points of a centreline about the origin, and its width."""


def make_line(length: float, degrees: float = 0.0, start: ArrayLike | None = None) -> Array:
    """A straight line, centred on the origin unless it has a ``start``."""
    heading = np.array([np.sin(np.radians(degrees)), np.cos(np.radians(degrees))])
    along = np.linspace(0, length, int(length * 5) + 2)[:, None]
    return along * heading + (-length / 2 * heading if start is None else start)


def make_arc(radius: float, degrees: float) -> Array:
    turn = np.radians(np.linspace(0, degrees, int(radius * degrees / 10)))
    return radius * np.column_stack([np.sin(turn), np.cos(turn)])


def make_sine(amplitude: float, period: float, length: float) -> Array:
    along = np.linspace(0, length, int(length * 10))
    return np.column_stack([amplitude * np.sin(2 * np.pi * along / period), along - length / 2])


def make_fork(degrees: float, arm: float = 70, lean: float = 0.0) -> list[Array]:
    """A parent and two daughters ``degrees`` apart."""
    return [
        make_line(arm, relative, (0, 0))
        for relative in (180, lean + degrees / 2, lean - degrees / 2)
    ]


def measure_length(curve: Array) -> float:
    return np.linalg.norm(np.diff(curve, axis=0), axis=1).sum()


def measure_arc_over_chord(curve: Array) -> float:
    return measure_length(curve) / np.linalg.norm(curve[-1] - curve[0])


def draw_tubes(
    curves: Array | Sequence[Array],
    width: ArrayLike,
    rotation: float = 0.0,
    size: int | None = None,
    shift: tuple[float, float] = (0.3, 0.15),
    square: bool = False,
) -> Array:
    """How much of each pixel the tubes cover, from 0 to 1. Above a half is their mask.

    ``width`` is one number, or one for each curve. Ends are round unless ``square``.
    """
    curves = [curves] if isinstance(curves, np.ndarray) else curves
    widths = np.broadcast_to(width, len(curves))
    size = size or 2 * int(max(np.hypot(*c.T).max() for c in curves) + widths.max() + 10)
    sin, cos = np.sin(np.radians(rotation)), np.cos(np.radians(rotation))
    coverage = np.zeros((size, size))
    for curve, tube_width in zip(curves, widths, strict=True):
        points = curve @ np.array([[cos, -sin], [sin, cos]]) + size // 2 + np.array(shift)
        envelope = np.zeros((size, size), np.uint8)
        corners = np.rint(np.vstack([points[::10], points[-1:]])[:, ::-1]).astype(np.int32)
        cv2.polylines(envelope, [corners], False, 1, int(tube_width) + 8)
        near = np.divmod(np.flatnonzero(envelope.view(bool)), size)
        pixels = np.column_stack(near)
        distance, nearest = KDTree(points).query(pixels, distance_upper_bound=tube_width / 2 + 2)
        depth = tube_width / 2 - distance
        for end, inner in ((0, 1), (len(points) - 1, -2)) if square else ():
            outwards = (points[end] - points[inner]) / np.hypot(*(points[end] - points[inner]))
            overshoot = (pixels - points[end]) @ outwards
            depth = np.where(nearest == end, np.minimum(depth, -overshoot), depth)
        coverage[near] = np.maximum(coverage[near], np.clip(depth + 0.5, 0, 1))
    return coverage


def render_photograph(coverage: Array, vessel: float = 70, background: float = 170) -> Array:
    return np.rint(background + (vessel - background) * coverage).astype(np.uint8)


def make_spoke(degrees: float, start: float = 0.0, stop: float = 1.0, wave: float = 0.0) -> Array:
    """A radial vessel, with a sine wave of amplitude ``wave`` and period 100 px."""
    along = np.linspace(start, stop, int(3 * (stop - start)) + 2)
    sin, cos = np.sin(np.radians(degrees)), np.cos(np.radians(degrees))
    return np.column_stack([along, wave * np.sin(2 * np.pi * along / 100)]) @ [
        [sin, cos],
        [cos, -sin],
    ]


def draw_eye(
    arteries: Sequence[Tube],
    veins: Sequence[Tube],
    size: int = 600,
    blur: float = 0.0,
    zoom: float = 1.0,
) -> dict[str, Array | tuple[float, ...]]:
    """The arguments of ``measure`` for a drawn eye, whose disc is in the middle and 80 px across.

    ``arteries`` and ``veins`` are lists of (curve, width). ``zoom`` is the camera's resolution.
    """
    size = round(size * zoom)
    artery, vein = (
        draw_tubes(
            [zoom * c for c, _ in tubes], [zoom * w for _, w in tubes], size=size, shift=(0, 0)
        )
        for tubes in (arteries, veins)
    )
    fov = np.hypot(*(np.indices((size, size)) - size // 2)) < 0.49 * size
    green = gaussian_filter(150 - np.maximum(40 * artery, 60 * vein), blur * zoom)
    return {
        "mask": (np.maximum(artery, vein) > 0.5) & fov,
        "image": np.rint(green * fov).astype(np.uint8),
        "fov": fov,
        "arteries": artery > 0.5,
        "veins": vein > 0.5,
        "disc": (size // 2, size // 2, 40 * zoom),
    }


def make_wheel(
    artery_widths: Sequence[float], vein_widths: Sequence[float], wave: float = 0.0
) -> list[list[Tube]]:
    """Arteries and veins that alternate around the disc, as ``draw_eye`` takes them."""
    step = 360 / max(len(artery_widths), len(vein_widths))
    return [
        [(make_spoke(first + step * i, 35, 280, wave), width) for i, width in enumerate(widths)]
        for first, widths in ((7, artery_widths), (7 + step / 2, vein_widths))
    ]
