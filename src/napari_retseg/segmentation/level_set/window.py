"""The spatial constraint: each pixel's weighted neighbourhood (equations 3, 7 and 8)."""

import cv2
import numpy as np

from napari_retseg.core.array_types import Array, Floats
from napari_retseg.core.jit import compile_kernel
from napari_retseg.core.thread_pool import parallel_map, split_into_bands
from napari_retseg.features.ridges import BAND_HEIGHT, average_along, prepare_line_steps

_DIRECTIONS = 12


def make_gaussian_weights(sigma: float) -> Floats:
    """Return the 3 x 3 weights of equations 7 and 8."""
    side = np.exp(-np.array([1, 0, 1]) / (2 * max(sigma, 0.1) ** 2)).round(12)
    return (np.outer(side, side) / side.sum() ** 2).astype(np.float32)


def compute_window_moments(
    image: Floats, sigma: float, follow: float, length: float
) -> tuple[Floats, Floats]:
    """Return for each pixel i the sums over j of ``weight_ij * x_j`` and ``weight_ij * x_j ** 2``.

    They are all that the likelihood needs of the neighbours. A fraction ``follow`` of the weights
    lies on the line through the pixel, of standard deviation ``length``, along which the image is
    brightest. The rest is the 3 x 3 Gaussian.
    """
    weights = make_gaussian_weights(sigma) * np.float32(1 - follow)
    mean, square = (cv2.filter2D(values, -1, weights) for values in (image, image * image))
    if follow:
        padded, radius, steps = prepare_line_steps(image, length, _DIRECTIONS)

        def filter_band(band: tuple[int, int]) -> None:
            start, stop = band
            source, fraction = padded[start : stop + 2 * radius], np.float32(follow)
            _add_best_line(source, steps, fraction, mean[start:stop], square[start:stop])

        parallel_map(filter_band, split_into_bands(len(image), BAND_HEIGHT))
    return mean, square


@compile_kernel(fastmath=True)
def _add_best_line(
    padded: Floats, steps: Array, fraction: np.float32, mean: Floats, square: Floats
) -> None:
    """Filter one band. Its rows are processed as one flat run, margins included."""
    (height, width), stride = mean.shape, padded.shape[1]
    values = padded.ravel()
    squares = values * values
    runs = np.full((4, (height - 1) * stride + width), -1e30, np.float32)
    line, line_square, best, best_square = runs[0], runs[1], runs[2], runs[3]
    for taps in steps:
        average_along(values, taps, line)
        average_along(squares, taps, line_square)
        for x in range(len(line)):
            previous, candidate = best_square[x], line_square[x]
            best_square[x] = candidate if line[x] > best[x] else previous
            best[x] = max(line[x], best[x])
    for y in range(height):
        best_row, square_row = best[y * stride :], best_square[y * stride :]
        for x in range(width):
            mean[y, x] += fraction * best_row[x]
            square[y, x] += fraction * square_row[x]
