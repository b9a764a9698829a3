"""The box-counting dimension of the centrelines."""

import numpy as np

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.morphometry.polylines import Curves
from napari_retseg.morphometry.scalar_kernel import compile_scalar_kernel

_CELLS = 128  # along the longer side of the vessels' bounding box
_BOXES = (1, 2, 4, 8, 16)  # their sides, in cells
_PADDED = _CELLS + 2 * _BOXES[-1]
_COUNT_QUANTILE = 0.05  # the definition takes the minimum count, and this quantile is steadier
_MIN_EXTENT, _MIN_BOX_SIZE = 64, 2  # pixels, which leave at least three sizes of box


def compute_fractal_dimension(curves: Curves, weights: Array, hidden: Mask | None = None) -> float:
    """The slope of log(boxes that hold a centreline) against log(boxes along a side).

    The boxes follow the extent of the vessels, so the camera's resolution does not matter. Every
    offset of the grid is tried, so the framing does not either. A box counts as much as the
    greatest of its curves' ``weights``. One that is partly ``hidden`` counts in part, or else large
    boxes would fill a shadow that small ones leave empty.
    """
    selected = weights > 0
    points = curves.points.compress(curves.repeat_per_point(selected), axis=0)
    if not len(points):
        return np.nan
    rows, columns = points.T.copy()
    corner = np.array([rows.min(), columns.min()])
    extent = float(max(rows.max() - corner[0], columns.max() - corner[1]))
    if not extent >= _MIN_EXTENT:
        return np.nan
    side = extent / _CELLS
    corner -= _BOXES[-1] * side  # padding for the largest boxes
    boxes = np.zeros(_PADDED**2, np.float32)
    rows, columns = (rows - corner[0]) / side, (columns - corner[1]) / side
    _rasterise_curves(rows, columns, curves.sizes[selected], weights[selected].astype(float), boxes)
    visible = None
    if hidden is not None:
        row, column = (corner[:, None] + side * (np.arange(_PADDED) + 0.5) + 0.5).astype(int)
        visible = ~hidden.take(row, 0, mode="clip").take(column, 1, mode="clip").ravel() | (
            boxes > 0
        )

    counts = {}
    for size in _BOXES:
        # Each cell now holds the box of this size of which it is the top left corner.
        if size * side >= _MIN_BOX_SIZE:
            counts[size] = max(_count_boxes(boxes, size, visible), weights.max())
        for shift in (size, size * _PADDED) if size < _BOXES[-1] else ():
            boxes = np.concatenate([np.maximum(boxes[:-shift], boxes[shift:]), boxes[-shift:]])
    log_sizes, log_counts = np.log(np.array(list(counts.items()), float)).T
    log_sizes -= log_sizes.mean()
    return float(-log_sizes @ log_counts / (log_sizes @ log_sizes))


@compile_scalar_kernel
def _rasterise_curves(
    rows: Array, columns: Array, sizes: Array, weights: Array, cells: Array
) -> None:
    """Raise each of the flat ``cells`` to the greatest weight of the curves that cross it."""
    first = 0
    for curve in range(len(sizes)):
        for i in range(first, first + sizes[curve] - 1):
            down, across = rows[i + 1] - rows[i], columns[i + 1] - columns[i]
            part_count = int(2 * np.sqrt(down**2 + across**2)) + 1  # each under half a cell long
            previous_row = int(rows[i])
            for part in range(part_count + 1):
                row = int(rows[i] + down * part / part_count)
                column = int(columns[i] + across * part / part_count)
                # A line that steps into a diagonal neighbour has passed through a cell beside both.
                for cell in row * _PADDED + column, previous_row * _PADDED + column:
                    if cells[cell] < weights[curve]:
                        cells[cell] = weights[curve]
                previous_row = row
        first += sizes[curve]


def _count_boxes(boxes: Array, size: int, visible: Mask | None) -> float:
    """A low quantile, over all offsets of the grid, of the count of boxes ``size`` cells wide."""
    if size == 1:
        return float(boxes.sum())
    if visible is not None:
        to_centre = (size - 1) // 2 * (_PADDED + 1)
        boxes = boxes * np.concatenate([visible[to_centre:], visible[:to_centre]])
    ones = np.ones(_PADDED // size, np.float32)
    counts = (ones @ (ones @ boxes.reshape(len(ones), -1)).reshape(size, -1, size)).ravel()
    counts.sort()
    index, fraction = divmod(_COUNT_QUANTILE * (len(counts) - 1), 1)
    low, high = counts[int(index) : int(index) + 2].tolist()
    return float(low + fraction * (high - low))
