"""One iteration of the level set in one pass: equation 24, and the sums for equation 25."""

import numpy as np

from napari_retseg.core.array_types import Array, Floats, Mask
from napari_retseg.core.jit import compile_kernel
from napari_retseg.core.thread_pool import parallel_map, split_into_bands

EPSILON = 1.0
"""The width of the regularised Heaviside and delta (equations 26 and 27)."""
FLATNESS = 0.5
"""Added in quadrature to the length of phi's gradient, which equation 24 divides by."""
_BAND_HEIGHT = 96


def compute_stable_step(alpha: float, beta: float) -> float:
    """The longest time step that the explicit scheme takes: 1/4 over the fastest diffusion."""
    return 0.25 / max(alpha / (np.pi * EPSILON * FLATNESS) + beta, 1e-9)


def advance_level_set(
    phi: Floats,
    moments: tuple[Floats, Floats],
    prior: Floats,
    inside: Mask,
    odds: tuple[float, float, float],
    *,
    alpha: float,
    beta: float,
    step: float,
) -> tuple[Floats, Array, int]:
    """Take one step of equation 24.

    The data term ``e2 - e1`` is ``prior + odds[0] + odds[1] * moments[0] + odds[2] * moments[1]``.

    Returns
    -------
    phi
        A new array.
    sums
        Over the pixels of ``inside`` where the new phi is positive: their number, and the sums of
        the two moments.
    changes
        How many pixels of ``inside`` changed sign.
    """
    new = np.empty_like(phi)
    parameters = np.array([*odds, alpha, beta, step], np.float32)

    def advance_band(band: tuple[int, int]) -> Array:
        return _advance_band(phi, *moments, prior, inside, parameters, *band, new)

    totals = np.sum(parallel_map(advance_band, split_into_bands(len(phi), _BAND_HEIGHT)), axis=0)
    return new, totals[:3], int(totals[3])


@compile_kernel(fastmath=True, error_model="numpy")
def _compute_normal(along: np.float32, transverse: np.float32) -> np.float32:
    """The unit normal's part across a face between two pixels, from differences of phi."""
    squared = along * along + np.float32(1 / 16) * transverse * transverse
    return along / np.sqrt(squared + np.float32(FLATNESS**2))


@compile_kernel
def _load_row(phi: Floats, y: int, row: Floats) -> None:
    """Copy a row with its ends repeated, so that nothing flows across the frame."""
    source, target = phi[min(max(y, 0), len(phi) - 1)], row[1:]
    for x in range(len(source)):
        target[x] = source[x]
    row[0], row[-1] = source[0], source[-1]


@compile_kernel(fastmath=True, error_model="numpy")
def _advance_band(
    phi: Floats,
    mean: Floats,
    square: Floats,
    prior: Floats,
    inside: Mask,
    parameters: Floats,
    start: int,
    stop: int,
    new: Floats,
) -> Array:
    constant, linear, quadratic, alpha, beta, step = parameters
    width = phi.shape[1]
    rows = np.zeros((6, width + 2), np.float32)
    up, row, down, top, bottom, left = rows[0], rows[1], rows[2], rows[3], rows[4], rows[5]
    zero, one = np.float32(0), np.float32(1)
    totals = np.zeros(4)
    _load_row(phi, start - 1, down)
    for y in range(start - 1, stop):
        up, row, down, top, bottom = row, down, up, bottom, top
        _load_row(phi, y + 1, down)
        for x in range(width):
            transverse = (row[x + 2] - row[x]) + (down[x + 2] - down[x])
            bottom[x] = _compute_normal(down[x + 1] - row[x + 1], transverse)
        if y < start:  # the row above the band only gives the flow into it
            continue
        for x in range(width + 1):
            left[x] = _compute_normal(
                row[x + 1] - row[x], (down[x] - up[x]) + (down[x + 1] - up[x + 1])
            )
        first, second, prior_row, inside_row, out = mean[y], square[y], prior[y], inside[y], new[y]
        for x in range(width):
            here = row[x + 1]
            curvature = (left[x + 1] - left[x]) + (bottom[x] - top[x])
            laplacian = (row[x] + row[x + 2]) + (up[x + 1] + down[x + 1]) - np.float32(4) * here
            delta = np.float32(EPSILON / np.pi) / (np.float32(EPSILON**2) + here * here)
            data = prior_row[x] + constant + linear * first[x] + quadratic * second[x]
            speed = delta * (data + alpha * curvature) + beta * (laplacian - curvature)
            out[x] = here + step * speed
        count, total, total_square, changes = zero, zero, zero, zero
        for x in range(width):
            weight = np.float32(inside_row[x])
            is_vessel = weight * (one if out[x] > zero else zero)
            was_vessel = weight * (one if row[x + 1] > zero else zero)
            count += is_vessel
            total += is_vessel * first[x]
            total_square += is_vessel * second[x]
            changes += abs(is_vessel - was_vessel)
        totals[0] += count
        totals[1] += total
        totals[2] += total_square
        totals[3] += changes
    return totals
