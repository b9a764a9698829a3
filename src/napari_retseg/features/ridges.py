"""Filters that respond to dark lines, shared by the level set and the learnt methods.

Each takes one (h, w) image with dark vessels, and is positive on a vessel. Second derivatives are
multiplied by ``sigma ** 2``, so that responses at different widths can be compared. Where a
function has ``out``, its result is written there, which avoids the page faults of a new array.
"""

import cv2
import numpy as np

from napari_retseg.core.array_types import Array, Floats
from napari_retseg.core.jit import compile_kernel
from napari_retseg.core.thread_pool import parallel_map, split_into_bands

BAND_HEIGHT = 48
"""Rows that a line filter processes at a time, so that its buffers stay in the L2 cache."""
_TAPS = np.arange(-4, 5) / 2  # where a line is sampled, in standard deviations of its length
_TAP_WEIGHTS = (np.exp(-(_TAPS**2) / 2) / np.exp(-(_TAPS**2) / 2).sum()).astype(np.float32)


def smooth_plane(image: Array, sigma: float, out: Floats | None = None) -> Floats:
    """Return ``image`` blurred by a Gaussian that is truncated at 3 ``sigma``."""
    size = 2 * int(np.ceil(3 * sigma)) + 1
    return cv2.GaussianBlur(np.asarray(image, np.float32), (size, size), sigma, out)


def compress_in_place(response: Floats, unit: float = 1.0) -> Floats:
    """Replace a contiguous ``response`` by roughly the signed square root of ``response / unit``.

    Faint vessels then weigh about as much as deep ones. Returns ``response``.
    """
    _compress(response.reshape(-1, copy=False), np.float32(1 / unit))
    return response


@compile_kernel(error_model="numpy")
def _compress(values: Floats, gain: np.float32) -> None:
    for i in range(len(values)):
        value = values[i] * gain
        values[i] = value / np.sqrt(np.abs(value) + np.float32(0.5))


def _smooth_and_pad(image: Array, sigma: float) -> Floats:
    """Return the smoothed image with the margin of one pixel that a 3 x 3 stencil reads."""
    return cv2.copyMakeBorder(smooth_plane(image, sigma), 1, 1, 1, 1, cv2.BORDER_REFLECT_101)


def compute_gradient_magnitude(image: Array, sigma: float, out: Floats | None = None) -> Floats:
    """Return the length of the gradient, which marks a vessel's edges."""
    out = np.empty(image.shape, np.float32) if out is None else out
    _fill_gradient_magnitude(_smooth_and_pad(image, sigma), np.float32(sigma), out)
    return out


@compile_kernel
def _fill_gradient_magnitude(padded: Floats, scale: np.float32, out: Floats) -> None:
    for y in range(len(out)):
        for x in range(out.shape[1]):
            dx, dy = (
                padded[y + 1, x + 2] - padded[y + 1, x],
                padded[y + 2, x + 1] - padded[y, x + 1],
            )
            out[y, x] = scale * np.sqrt(dx * dx + dy * dy)


def compute_line_axes(image: Array, sigma: float) -> Floats:
    """Return (2, h, w): the cosine and sine of twice the angle across the local line.

    They come from the structure tensor, and shrink towards 0 where no one direction prevails. So
    the dot product of two pixels' axes is 1 for parallel lines and -1 for crossed ones.
    """
    dx, dy = cv2.Sobel(image, -1, 1, 0), cv2.Sobel(image, -1, 0, 1)
    xx, xy, yy = (smooth_plane(product, sigma) for product in (dx * dx, dx * dy, dy * dy))
    return np.divide([xx - yy, 2 * xy], xx + yy + 1e-6, dtype=np.float32)


@compile_kernel(inline="always")
def _compute_hessian(padded: Floats, y: int, x: int) -> tuple[np.float32, np.float32, np.float32]:
    """Return (xx + yy, xx - yy, 2 xy) of the Hessian at ``padded[y + 1, x + 1]``."""
    twice_centre = padded[y + 1, x + 1] + padded[y + 1, x + 1]
    xx = (padded[y + 1, x] + padded[y + 1, x + 2]) - twice_centre
    yy = (padded[y, x + 1] + padded[y + 2, x + 1]) - twice_centre
    mixed = (padded[y + 2, x + 2] - padded[y + 2, x]) - (padded[y, x + 2] - padded[y, x])
    return xx + yy, xx - yy, np.float32(0.5) * mixed


def compute_hessian_eigenvalues(image: Array, sigma: float, out: Floats | None = None) -> Floats:
    """Return (2, h, w): the larger and the smaller eigenvalue of the Hessian, by signed value.

    On a vessel the larger is positive and the smaller near 0. On a dark spot both are positive.
    """
    out = np.empty((2, *image.shape), np.float32) if out is None else out
    _fill_eigenvalues(_smooth_and_pad(image, sigma), np.float32(sigma**2 / 2), *out)
    return out


@compile_kernel
def _fill_eigenvalues(padded: Floats, scale: np.float32, larger: Floats, smaller: Floats) -> None:
    for y in range(len(larger)):
        for x in range(larger.shape[1]):
            trace, difference, mixed = _compute_hessian(padded, y, x)
            gap = np.sqrt(difference * difference + mixed * mixed)
            larger[y, x], smaller[y, x] = scale * (trace + gap), scale * (trace - gap)


def prepare_line_steps(image: Array, length: float, directions: int) -> tuple[Array, int, Array]:
    """Prepare an image for ``average_along``, on ``directions`` lines that span 180 degrees.

    Returns the image with a mirrored margin, that margin's width, and for each direction the flat
    indices of the first pixel's taps in the padded image.
    """
    angles = np.arange(directions) * np.pi / directions
    exact = np.column_stack([np.sin(angles), np.cos(angles)])[:, None] * _TAPS[:, None] * length
    offsets = np.rint(exact.round(6)).astype(np.int64)  # mirrored directions round alike
    radius = int(offsets.max())
    padded = cv2.copyMakeBorder(image, radius, radius, radius, radius, cv2.BORDER_REFLECT_101)
    return padded, radius, (offsets + radius) @ np.array([padded.shape[1], 1])


def compute_oriented_responses(
    image: Array,
    sigma: float,
    length: float | None = None,
    directions: int = 12,
    out: Floats | tuple[Floats, Floats] | None = None,
) -> tuple[Floats, Floats]:
    """Apply matched filters for a vessel: second derivatives across a line, averaged along it.

    Parameters
    ----------
    image : (h, w) float32 array
    sigma
        The filter's width, as a standard deviation in pixels.
    length
        The standard deviation of the average along the line. The default is ``2 + sigma``.
    directions
        The even number of lines that span 180 degrees.
    out
        Two contiguous (h, w) arrays for the results.

    Returns
    -------
    strongest, crosswise : (h, w) float32 arrays
        The largest response over the directions, and the response of the filter at right angles
        to that one. The second is near 0 on a vessel, and equals the first on a round spot.
    """
    strongest, crosswise = np.empty((2, *image.shape), np.float32) if out is None else out
    angles = np.arange(directions // 2) * 2 * np.pi / directions
    steering = np.column_stack([np.cos(angles), np.sin(angles)]).astype(np.float32)
    padded, radius, steps = prepare_line_steps(
        image, 2 + sigma if length is None else length, directions
    )
    smooth, scale = _smooth_and_pad(padded, sigma), np.float32(sigma**2 / 2)

    def filter_band(band: tuple[int, int]) -> None:
        start, stop = band
        outputs = strongest[start:stop], crosswise[start:stop]
        _fill_strongest(smooth[start : stop + 2 * radius + 2], scale, steering, steps, *outputs)

    parallel_map(filter_band, split_into_bands(len(image), BAND_HEIGHT))
    return strongest, crosswise


@compile_kernel(fastmath=True)
def average_along(source: Floats, steps: Array, line: Floats) -> None:
    """Fill ``line`` with Gaussian averages of the flat ``source`` at the offsets ``steps`` (9,).

    The taps are unrolled, because a loop over them would not be vectorised.
    """
    a, b, c = source[steps[0] :], source[steps[1] :], source[steps[2] :]
    d, e, f = source[steps[3] :], source[steps[4] :], source[steps[5] :]
    g, h, i = source[steps[6] :], source[steps[7] :], source[steps[8] :]
    w = _TAP_WEIGHTS
    for x in range(len(line)):
        near = w[4] * e[x] + w[3] * (d[x] + f[x]) + w[2] * (c[x] + g[x])
        line[x] = near + w[1] * (b[x] + h[x]) + w[0] * (a[x] + i[x])


@compile_kernel(fastmath=True)
def _fill_strongest(
    smooth: Floats,
    scale: np.float32,
    steering: Floats,
    steps: Array,
    strongest: Floats,
    crosswise: Floats,
) -> None:
    """Filter one band. Its rows are processed as one flat run, margins included."""
    height, width = strongest.shape
    padded_height, stride = smooth.shape[0] - 2, smooth.shape[1] - 2
    curvature = np.empty((2, padded_height * stride), np.float32)
    across, along = curvature[0].reshape(-1, stride), curvature[1].reshape(-1, stride)
    lines = np.full((4, (height - 1) * stride + width), -1e30, np.float32)
    first, second, best, other = lines[0], lines[1], lines[2], lines[3]
    for direction in range(len(steering)):
        cosine, sine = steering[direction]
        for y in range(padded_height):
            for x in range(stride):
                trace, difference, mixed = _compute_hessian(smooth, y, x)
                anisotropy = cosine * difference + sine * mixed
                across[y, x], along[y, x] = trace - anisotropy, trace + anisotropy
        average_along(curvature[0], steps[direction], first)
        average_along(curvature[1], steps[direction + len(steering)], second)
        for x in range(len(best)):
            high, low, previous = max(first[x], second[x]), min(first[x], second[x]), other[x]
            other[x] = low if high > best[x] else previous
            best[x] = max(high, best[x])
    for y in range(height):
        best_row, other_row = best[y * stride :], other[y * stride :]
        for x in range(width):
            strongest[y, x], crosswise[y, x] = scale * best_row[x], scale * other_row[x]


def compute_top_hat(image: Floats, radius: int, out: Floats | None = None) -> Floats:
    """Return how far each pixel lies below the image's closing by an octagon of ``radius``.

    That is the depth of any dark detail narrower than the octagon, and 0 beside a bright one.
    """
    corners = round(radius * (2 - np.sqrt(2)))
    square = np.ones((2 * (radius - corners) + 1,) * 2, np.uint8)
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    closed = image
    for operation in (cv2.dilate, cv2.erode):
        closed = operation(operation(closed, square), cross, out, iterations=corners)
    return np.subtract(closed, image, out=closed)
