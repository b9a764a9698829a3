"""Grade whether the vessels in an image can be measured.

The score is a logistic function of the quality network's logits and of the fraction of the field in
which the bundled vessel network finds vessels. The number of vessels does not count, since disease
lowers it. Neither input depends on the method that makes the user's mask.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from napari_retseg.core.anatomy_types import Landmarks, Quality
from napari_retseg.core.array_types import Array, Mask
from napari_retseg.models.model_file import load_bundled_graph
from napari_retseg.models.model_inputs import get_default_level, get_graph_level, run_graph
from napari_retseg.preprocessing.prepared_image import Fundus
from napari_retseg.preprocessing.pyramid import Level, resample_image
from napari_retseg.preprocessing.settings import PAPER_DIAMETER
from napari_retseg.preprocessing.working_grid import Grid

_CLEAR_INDEX, _CLEAN_INDEX = 2, 4  # the logits of "clarity above 6" and "few artefacts"
_CELL_SIZE = 4  # of the gradable area's grid, in pixels of a field of view 540 across
_MIN_SCORE = 0.5  # of a confident vessel; noise, haze and eyelashes seldom reach it
_MIN_COVERAGE = 0.4  # of a pixel of the reduced grid
_GAP_RADIUS = 0.13  # in diameters: no clear image has a point this far from every vessel
_MIN_DENSITY, _MIN_GRADABLE_FRACTION = 0.015, 0.6  # an image below either is rejected
_GOOD_GRADABLE_FRACTION = 0.85


@dataclass(frozen=True, eq=False)
class VisibleVessels:
    """Statistics of the vessels that the bundled network finds, at any image size."""

    grid: Grid
    gradable_cells: Mask
    """The gradable area, on a coarse grid over ``grid.box``."""
    gradable_fraction: float
    density: float
    """The fraction of the field of view that is clearly vessel."""


def grade_quality(fundus: Fundus, landmarks: Landmarks | None = None) -> Quality:
    """Grade an image as good, usable or reject.

    Parameters
    ----------
    fundus
        The image.
    landmarks
        If given, a disc that is missing or cut off makes a good image usable.

    Returns
    -------
    Quality
    """
    graph, visible = load_bundled_graph("quality"), find_visible_vessels(fundus)
    constants, evidence = graph.constants, compute_evidence(fundus, visible)
    score = float(1 / (1 + np.exp(-constants["bias"] - evidence @ constants["weights"])))
    margin = min(visible.density / _MIN_DENSITY, visible.gradable_fraction / _MIN_GRADABLE_FRACTION)
    if margin < 1:
        score = min(score, margin * constants["reject_below"])

    reasons = []
    has_gaps = visible.gradable_fraction < _GOOD_GRADABLE_FRACTION
    if score < constants["good_from"] or has_gaps:
        reasons += _find_lighting_faults(get_graph_level(graph, fundus))
        if visible.density < _MIN_DENSITY:
            reasons.append("hardly any vessels to be seen")
        elif has_gaps:
            missing = 1 - visible.gradable_fraction
            reasons.append(f"no vessels to be seen in {missing:.0%} of the field")
        if evidence[_CLEAR_INDEX] < 0:
            reasons.insert(0, "blurred or hazy")
        if not reasons:
            is_clean = evidence[_CLEAN_INDEX] >= 0
            reasons.append("faint vessels" if is_clean else "uneven light or artefacts")
    if landmarks:
        reasons += _find_disc_faults(landmarks, fundus.full_fov)
    grade = "reject" if score < constants["reject_below"] else "usable" if reasons else "good"
    return Quality(score, grade, tuple(reasons), _extend_to_frame(visible), fundus.grid.frame)


def find_visible_vessels(fundus: Fundus) -> VisibleVessels:
    """Summarise the vessel network's score, from the pass that also gives the mask."""
    level = get_default_level(fundus)
    ((score,),) = run_graph(load_bundled_graph("network"), fundus, ["score"], level)
    grid = level.grid.rescale(PAPER_DIAMETER)
    coverage = resample_image(((score > _MIN_SCORE) & level.core).astype(np.float32), grid.shape)
    is_vessel = coverage > _MIN_COVERAGE
    size = [max(side // _CELL_SIZE, 1) for side in grid.shape[::-1]]
    vessels, fov = (
        cv2.resize(plane, size, interpolation=cv2.INTER_NEAREST_EXACT)
        for plane in (
            cv2.dilate(is_vessel.view(np.uint8), np.ones((_CELL_SIZE,) * 2)),
            level.fov.view(np.uint8),
        )
    )
    # The area that is not gradable is all that a wide circle covers without touching a vessel.
    radius = _GAP_RADIUS * PAPER_DIAMETER / _CELL_SIZE
    centres = (cv2.distanceTransform(1 - vessels, cv2.DIST_L2, 5) > radius) & (fov > 0)
    gradable = cv2.distanceTransform((~centres).view(np.uint8), cv2.DIST_L2, 5) > 0.8 * radius
    clear_area, cell_count = float(coverage[is_vessel].sum()), max(int(np.count_nonzero(fov)), 1)
    return VisibleVessels(
        grid,
        gradable,
        gradable_fraction=float(np.count_nonzero(gradable & (fov > 0)) / cell_count),
        density=float(clear_area / (cell_count * _CELL_SIZE**2)),
    )


def compute_evidence(fundus: Fundus, visible: VisibleVessels) -> Array:
    """Return the inputs of the quality score: the logits, then the gradable fraction."""
    (logits,) = run_graph(load_bundled_graph("quality"), fundus, ["logits"])
    return np.array([*logits, visible.gradable_fraction])


def _extend_to_frame(visible: VisibleVessels) -> Mask:
    """Return the gradable cells on a grid that spans the whole frame."""
    grid, cells = visible.grid, visible.gradable_cells
    step = np.divide(grid.extent, cells.shape)
    counts = np.ceil(grid.frame / step).astype(int)
    rows, columns = (
        np.clip(((np.arange(n) + 0.5) * side / n - box.start) // size, 0, last - 1).astype(int)
        for n, side, box, size, last in zip(
            counts, grid.frame, grid.box, step, cells.shape, strict=True
        )
    )
    return cells[np.ix_(rows, columns)]


def _find_lighting_faults(level: Level) -> list[str]:
    """Name the causes of a poor image. They never decide the grade, so pigment cannot."""
    colours = cv2.blur(level.colour, (5, 5))[level.core]
    if not colours.size:
        return []
    brightest, palest = colours.max(axis=1), colours.min(axis=1)
    faults = []
    if np.mean(brightest < max(0.25 * np.percentile(brightest, 95), 30)) > 0.2:
        faults.append("dark")
    # Light that was reflected before it reached the retina is pale, and the retina is not.
    if np.mean(palest > min(np.percentile(palest, 25) + 55, 235)) > 0.04:
        faults.append("glare")
    return faults


def _find_disc_faults(landmarks: Landmarks, fov: Mask) -> list[str]:
    if landmarks.disc is None:
        return ["no disc in view"]
    points = np.round(landmarks.disc.outline).astype(int)
    in_frame = points[((points >= 0) & (points < fov.shape)).all(axis=1)]
    visible_fraction = np.count_nonzero(fov[*in_frame.T]) / len(points)
    return ["disc cut off"] if visible_fraction < 0.85 else []
