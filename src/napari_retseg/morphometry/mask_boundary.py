"""Find the boundaries of a vessel in its mask, to a fraction of a pixel.

``coverage`` is the fraction of each pixel that is vessel, from 0 to 255.
"""

import numpy as np

from napari_retseg.core.array_types import Array
from napari_retseg.morphometry.scalar_kernel import compile_scalar_kernel
from napari_retseg.morphometry.tree_stack import TreeStack

_FAN = np.linspace(-80, 80, 21)  # degrees
_CAP = np.linalg.pinv(np.cos(np.radians(_FAN))[:, None])[0]  # from a fan's rays to a cap's offset
_GRID_NOISE = 0.6  # pixels: the grid alone never makes a round cap look squarer than this
_STEP = 0.5  # pixels
_ONE = np.uint64(1)


def measure_cross_sections(
    coverage: Array, points: Array, normals: Array, radii: Array
) -> tuple[Array, Array]:
    """The middle and the width of the mask along each point's normal.

    The width is the integral of the interpolated mask, which is unbiased at any angle. It is NaN,
    and the point stays where it was, if no boundary comes within about twice the expected radius.
    """
    middles, widths = points.copy(), np.full(len(points), np.nan)
    _fill_cross_sections(coverage, normals, radii, middles, widths)
    return middles, widths


@compile_scalar_kernel
def _fill_cross_sections(
    coverage: Array, normals: Array, radii: Array, points: Array, widths: Array
) -> None:
    """Integrate outwards on each side, to the background or to the gap before a neighbour."""
    for i in range(len(points)):
        step = _STEP if radii[i] < 4 else 2 * _STEP
        row, column = points[i, 0], points[i, 1]
        down, across = step * normals[i, 0], step * normals[i, 1]
        area, moment = _interpolate_coverage(coverage, row, column), 0.0
        has_boundary = area > (0.1 if radii[i] < 2 else 0.95)
        for side in range(-1, 2, 2):
            previous, offset = 1.0, side
            while has_boundary:
                y, x = row + offset * down, column + offset * across
                value = _interpolate_coverage(coverage, y, x)
                has_boundary = offset * side * step <= 2 * radii[i] + 3
                if value < 0.01 or (previous < 0.5 and value > previous):
                    break
                area, moment, previous = area + value, moment + offset * value, value
                offset += side
        if has_boundary:
            widths[i] = area * step
            points[i, 0], points[i, 1] = row + down * moment / area, column + across * moment / area


def measure_distances_to_end(
    stack: TreeStack, points: Array, headings: Array, radii: Array, vessel: Array
) -> Array:
    """How far each vessel goes on from a point near its free end.

    A rounded end stops at the centre of its cap. One that is cut off, square or by the edge of
    the field of view, stops at the cut. A fan of rays from inside the end tells them apart. The
    difference is under a pixel on a thin vessel, so both ends of one ``vessel`` decide together.
    """
    bearings = np.arctan2(headings[:, 0], headings[:, 1])
    tips = _cast_rays(stack.coverage, points, bearings, 8 * radii + 8)
    runs = _cast_rays(
        stack.coverage,
        np.repeat(points + (tips - radii)[:, None] * headings, len(_FAN), axis=0),
        (bearings[:, None] + np.radians(_FAN)).ravel(),
        np.repeat(2 * radii, len(_FAN)),
    ).reshape(-1, len(_FAN))
    round_end = tips - radii + np.maximum((runs - radii[:, None]) @ _CAP, -radii / 2)
    middle = runs[:, np.abs(_FAN) < 20].mean(axis=1)
    corners = runs[:, np.abs(np.abs(_FAN) - 40) < 10].mean(axis=1) - middle  # 0.25 radii if square
    votes = np.bincount(vessel)[vessel]
    minimum = np.maximum(0.12 * radii, _GRID_NOISE / np.sqrt(votes))
    square = (np.bincount(vessel, corners)[vessel] / votes > minimum) & (radii > 2.25)
    leaves = stack.get_edge_distance(points + tips[:, None] * headings) <= 1
    return np.select([leaves, square], [tips, tips - radii + middle], round_end)


def _cast_rays(coverage: Array, starts: Array, bearings: Array, limits: Array) -> Array:
    """The distance along each ray to where the coverage falls below a half, or the frame ends."""
    runs = limits.copy()
    _shorten_rays(coverage, starts, np.sin(bearings), np.cos(bearings), runs)
    return runs


@compile_scalar_kernel
def _shorten_rays(
    coverage: Array, starts: Array, downs: Array, acrosses: Array, runs: Array
) -> None:
    for i in range(len(runs)):
        along, previous = 0.0, 0.0
        while along < runs[i] + _STEP:
            row, column = starts[i, 0] + along * downs[i], starts[i, 1] + along * acrosses[i]
            value = _interpolate_coverage(coverage, row, column)
            if along > 0 and value < 0.49:  # a diagonal of single pixels dips to exactly a half
                fraction = (previous - 0.5) / (previous - value) if previous > 0.5 else 0.0
                reached = along - _STEP * (1 - fraction)
                runs[i] = reached if reached < runs[i] else runs[i]
                break
            along, previous = along + _STEP, value


@compile_scalar_kernel
def _interpolate_coverage(coverage: Array, row: float, column: float) -> float:
    """Bilinear, from 0 to 1. It is 0 outside the image, so the frame is a boundary too."""
    height, width = coverage.shape
    if not (-1 < row < height and -1 < column < width):
        return 0.0
    # Unsigned indices spare numba the test for negative ones, and -1 becomes too large.
    bottom, right = np.uint64(row + 1), np.uint64(column + 1)
    down, across, total = row + 1 - bottom, column + 1 - right, 0.0
    for y, weight in (bottom - _ONE, 1 - down), (bottom, down):
        if y < height and right > 0:
            total += weight * (1 - across) * coverage[y, right - _ONE]
        if y < height and right < width:
            total += weight * across * coverage[y, right]
    return total * (1 / 255)
