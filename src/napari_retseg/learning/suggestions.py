"""The positions where a stroke would help most: large regions with an undecided score."""

from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.segmentation.pipeline import Result
from napari_retseg.segmentation.stroke_propagation import ReducedResult
from napari_retseg.segmentation.strokes import dilate_mask, list_painted_pixels

if TYPE_CHECKING:
    from napari_retseg.features.class_features import ClassFeatures
    from napari_retseg.learning.pixel_classifier import PixelClassifier

_UNCERTAIN_CREST = -1.0, 0.6  # the range of crest scores of a line that may be a vessel
_RIDGE_DEPTH = 0.5  # how far below its crest a line is taken to end
_MIN_AREA = 12
_MIN_SEPARATION = 40  # sizes are in pixels of a field of view 540 across
_CLASS_MARGIN, _CONFIDENT_MARGIN = 0.25, 0.7  # differences from a class's low threshold


class Suggestion(NamedTuple):
    uncertainty: float
    """Summed over the region, in pixels of a field of view 540 across."""
    position: Array
    """(row, column)."""


def suggest_strokes(result: Result, strokes: ArrayLike | None = None, count: int = 5) -> Array:
    """Positions on the uncertain lines of a vessel segmentation, the most useful first.

    The edges of confident vessels are uncertain too, but a stroke there changes little, so they
    are left out.

    Parameters
    ----------
    result
        The segmentation of one image.
    strokes : (H, W) array, optional
        Positions near these are left out.
    count
        The largest number of positions.

    Returns
    -------
    (n, 2) int array
        Rows and columns.

    Raises
    ------
    RetsegError
        If ``strokes`` has another shape than the result, or a label above 10.
    """
    suggestions = list_vessel_suggestions(result, strokes, count)
    return np.array([item.position for item in suggestions], int).reshape(-1, 2)


def list_vessel_suggestions(
    result: Result, strokes: ArrayLike | None, count: int
) -> list[Suggestion]:
    """As ``suggest_strokes``, with the uncertainty of each position."""
    view = ReducedResult.from_result(result)
    crest, zoom = view.compute_crest(), view.zoom
    lines = (crest > _UNCERTAIN_CREST[0]) & (crest - view.score < _RIDGE_DEPTH)
    lines &= ~dilate_mask(view.score > _UNCERTAIN_CREST[1], 3 * zoom)
    if strokes is not None:
        lines &= ~dilate_mask(
            view.count_votes(*list_painted_pixels(strokes, result.fov)) != 0, 8 * zoom
        )
    regions = _rank_regions(lines, np.exp(-np.abs(crest)), zoom, _MIN_AREA, count)
    return [
        Suggestion(uncertainty, np.rint((position + 0.5) * view.step - 0.5).astype(int))
        for uncertainty, position in regions
    ]


def list_class_suggestions(
    classifier: PixelClassifier, features: ClassFeatures, strokes: ArrayLike | None, count: int
) -> list[Suggestion]:
    """The regions of one image whose best class score is near its threshold, away from strokes."""
    from napari_retseg.learning.class_samples import resample_strokes

    grid = features.grid
    cutoffs = np.array([item.low for item in classifier.thresholds.values()], np.float32)
    margin = (classifier.predict_working_scores(features) - cutoffs[:, None, None]).max(axis=0)
    uncertain = features.fov & (np.abs(margin) < _CLASS_MARGIN)
    uncertain &= ~dilate_mask(margin > _CONFIDENT_MARGIN, 3 * grid.zoom)
    if strokes is not None:
        uncertain &= ~dilate_mask(resample_strokes(features, strokes) > 0, 5 * grid.zoom)
    regions = _rank_regions(uncertain, 1 - np.abs(margin) / _CLASS_MARGIN, grid.zoom, 1, count)
    return [
        Suggestion(uncertainty, np.rint(grid.origin + position * grid.step).astype(int))
        for uncertainty, position in regions
    ]


def _rank_regions(
    mask: Mask, uncertainty: Array, zoom: float, min_area: float, count: int
) -> list[Suggestion]:
    """The central pixel of each of the ``count`` most uncertain, well separated components."""
    _, components, stats, centroids = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    totals = np.bincount(components[mask], uncertainty[mask], len(stats))
    selected: list[Suggestion] = []
    for component in np.argsort(-totals, kind="stable"):
        x, y, width, height, area = stats[component]
        if len(selected) >= count or not component or area < min_area * zoom**2:
            break
        window = components[y : y + height, x : x + width]
        pixels = np.argwhere(window == component) + np.array([y, x])
        centre = pixels[np.hypot(*(pixels - centroids[component, ::-1]).T).argmin()]
        if all(np.hypot(*(centre - other)) > _MIN_SEPARATION * zoom for _, other in selected):
            selected.append(Suggestion(float(totals[component]) / zoom**2, centre))
    return selected
