"""Sample an image at points that lie between its pixels."""

from functools import cache

import cv2
import numpy as np

from napari_retseg.core.array_types import Array, Mask

_MAX_MAP_LENGTH = 32_000  # OpenCV remaps fewer than 2**15 points in a row


def sample_bilinear(image: Array, rows: Array, columns: Array, *, replicate: bool = True) -> Array:
    """Interpolate, in the image's own type. Outside it is the border's value, or else 0."""
    border = cv2.BORDER_REPLICATE if replicate else cv2.BORDER_CONSTANT
    y, x = (np.asarray(axis, np.float32).reshape(1, -1) for axis in (rows, columns))
    if 0 < y.size <= _MAX_MAP_LENGTH:
        return cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=border).reshape(rows.shape)
    values = np.empty(y.shape, image.dtype)
    for start in range(0, y.size, _MAX_MAP_LENGTH):
        part = np.s_[:, start : start + _MAX_MAP_LENGTH]
        values[part] = cv2.remap(image, x[part], y[part], cv2.INTER_LINEAR, borderMode=border)
    return values.reshape(rows.shape)


def get_flat_indices(shape: tuple[int, ...], points: Array) -> Array:
    """The flat index of the pixel nearest to each (row, column), in an image of ``shape``."""
    rows, columns = (
        np.minimum(np.maximum(points[..., axis] + 0.5, 0), shape[axis] - 1).astype(np.intp)
        for axis in (0, 1)
    )
    return np.asarray(rows * shape[1] + columns)


def sample_nearest(image: Array, points: Array) -> Array:
    """The value of the pixel nearest to each (row, column)."""
    return image.take(get_flat_indices(image.shape, points))


def measure_clearances(mask: Mask, pixels: Array) -> Array:
    """The distance from each of (n, 2) pixels to the nearest one outside the mask or the frame.

    For a few thousand pixels this is quicker than a distance transform of the whole mask.
    """
    rows, columns = pixels.astype(np.intp).T
    last_row, last_column = np.subtract(mask.shape, 1)
    to_frame = np.minimum.reduce([rows, columns, last_row - rows, last_column - columns]) + 1.0
    result, indices = to_frame.copy(), rows * mask.shape[1] + columns
    pending, inner = np.arange(len(indices)), 0
    while len(pending := pending[result[pending] > inner]):
        offsets, distances = _tabulate_annulus(inner, outer := max(int(1.5 * inner), inner + 3))
        # An offset that leaves the frame is no nearer than the frame, so its value is irrelevant.
        inside = mask.take(indices[pending, None] + offsets @ (mask.shape[1], 1), mode="clip")
        first = inside.argmin(axis=1)
        hit = ~inside[np.arange(len(first)), first]
        result[pending[hit]] = np.minimum(distances[first[hit]], to_frame[pending[hit]])
        inner = outer
    return result


@cache
def _tabulate_annulus(inner: int, outer: int) -> tuple[Array, Array]:
    """The (n, 2) offsets at a distance above ``inner`` and up to ``outer``, and those distances."""
    offsets = np.indices((2 * outer + 1,) * 2).reshape(2, -1).T - outer
    distances = np.hypot(*offsets.T)
    order = np.argsort(distances)
    order = order[(distances[order] > inner) & (distances[order] <= outer)]
    return offsets[order], distances[order]


def compute_distance_to_frame(shape: tuple[int, ...], points: Array) -> Array:
    """The distance from each point to the image's nearest side. Negative outside it."""
    rows, columns = points[..., 0], points[..., 1]
    down, across = (
        np.minimum(rows, shape[0] - 1 - rows),
        np.minimum(columns, shape[1] - 1 - columns),
    )
    return np.minimum(down, across) + 0.5


def is_within(area: Mask, points: Array) -> Mask:
    """Whether each point lies in the image, and in the area."""
    return np.asarray(
        sample_nearest(area, points) & (compute_distance_to_frame(area.shape, points) > 0)
    )


def get_neighbour_offsets(width: int) -> Array:
    """The steps to the eight neighbours in a flattened image, from east and anticlockwise."""
    return np.array([1, 1 - width, -width, -1 - width, -1, width - 1, width, width + 1])


def flood_labels(mask: Mask, seeds: Array, labels: Array, search_radius: Array) -> Array:
    """Spread each seed's label through the mask, up to its ``search_radius``. The first wins."""
    free = np.pad(mask, 1).ravel()
    flooded = np.zeros((mask.shape[0] + 2, mask.shape[1] + 2), np.int32)
    around = get_neighbour_offsets(flooded.shape[1])
    source = np.flatnonzero(is_within(mask, seeds))
    front = ((seeds[source] + 0.5).astype(np.intp) + 1) @ (flooded.shape[1], 1)
    free[front] = False
    distance = 0
    while len(front):
        flooded.flat[front] = labels[source]
        distance += 1
        active = search_radius[source] >= distance
        front, source = front[active], source[active]
        arrivals = []
        for offset in (*around[::2], *around[1::2]):
            enters = np.flatnonzero(free[front + offset])
            free[front[enters] + offset] = False
            arrivals.append((front[enters] + offset, source[enters]))
        front, source = map(np.concatenate, zip(*arrivals, strict=True))
    return flooded[1:-1, 1:-1]
