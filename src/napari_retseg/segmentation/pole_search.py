"""Find the posterior pole of a widefield image, whose disc is too small to see in one view.

The landmark network runs on circular windows. The best candidate for the disc must be found again
in windows of an ordinary field width, and a fovea counts only if several such windows agree on it.
"""

import math
from dataclasses import replace

import cv2
import numpy as np

from napari_retseg.core.array_types import Array
from napari_retseg.models.landmark_maps import LandmarkEstimate, estimate_landmarks
from napari_retseg.models.model_file import load_bundled_graph
from napari_retseg.preprocessing.normalisation import get_green_plane
from napari_retseg.preprocessing.posterior_pole import (
    MIN_WIDE_RADII,
    Circle,
    PoleLandmarks,
    fit_posterior_pole,
    is_widefield,
)
from napari_retseg.preprocessing.prepared_image import Fundus
from napari_retseg.preprocessing.settings import Preparation
from napari_retseg.preprocessing.working_grid import Grid

_MIN_DIAMETER = 400  # of the field of view, in pixels. A smaller one cannot resolve a pole.
_VESSEL_WIDTH = 0.008  # of the widest vessel in a wide field, in diameters
_MIN_WINDOW_RADIUS = 50
_WINDOW_RADIUS = 0.19  # of a search window, in diameters of the field of view
_WINDOW_OFFSETS = ((0, 0), (0, -0.2), (0, 0.2), (-0.18, 0), (0.18, 0))
# Row offset, column offset and radius, in radii of the pole. A fovea that is only inferred from the
# window's geometry moves with the radius, and so gets no consensus.
_CONFIRMATION_WINDOWS = (
    (0, 0, 0.8),
    (0.1, -0.15, 0.7),
    (-0.1, -0.2, 1),
    (0.1, 0.2, 0.9),
    (-0.1, 0, 0.6),
)
_MIN_PROBABILITY, _CERTAIN_PROBABILITY = 0.5, 0.85
_FOVEA_DISTANCE_RADII = (3.3, 9.0)
_MIN_FOVEA_VOTES = 3


def search_posterior_pole(fundus: Fundus) -> PoleLandmarks | None:
    """Return the disc and fovea of a widefield image, or None for any other image."""
    diameter = fundus.grid.diameter
    if diameter < _MIN_DIAMETER:
        return None
    if fundus.vessels == "bright":
        fundus = replace(fundus, pixels=_darken_vessels(fundus), vessels="dark")
    disc = _find_candidate(fundus)
    pole = disc and _refine_landmarks(fundus, disc)
    pole = pole and _confirm_landmarks(fundus, pole)
    return pole if pole and is_widefield(diameter, *pole) else None


def _darken_vessels(fundus: Fundus) -> Array:
    """Invert an angiogram's vessels alone, so that its macula stays dark and its disc bright."""
    grey = get_green_plane(fundus.pixels)
    side = round(_VESSEL_WIDTH * fundus.grid.diameter) | 1
    background = cv2.morphologyEx(grey, cv2.MORPH_OPEN, np.ones((side, side), np.uint8))
    return cv2.addWeighted(background, 1.5, grey, -0.5, 0)


def _find_candidate(fundus: Fundus) -> Circle | None:
    """Return the likeliest disc in the whole field of view, or else in windows near its centre."""
    overall = estimate_landmarks(replace(fundus, grid=_fit_grid(fundus.grid)))
    if overall.disc_probability > _CERTAIN_PROBABILITY:
        return overall.disc
    diameter = fundus.grid.diameter
    centre = np.array([(side.start + side.stop) / 2 for side in fundus.grid.box])
    estimates = [overall] + [
        estimate
        for row, column in (centre + diameter * np.array(_WINDOW_OFFSETS)).tolist()
        if (estimate := _estimate_in_window(fundus, Circle(row, column, _WINDOW_RADIUS * diameter)))
    ]
    best = max(estimates, key=lambda each: _sum_support(each.disc, estimates)).disc
    return best if _sum_support(best, estimates) > _MIN_PROBABILITY else None


def _refine_landmarks(fundus: Fundus, disc: Circle) -> PoleLandmarks | None:
    """Measure the anatomy in windows fitted to it. None if it is too large for a wide field.

    The network overestimates a disc that is small in its window, so the first window is narrow.
    """
    diameter = fundus.grid.diameter
    window, pole = disc._replace(radius=_WINDOW_RADIUS * diameter), None
    for _ in range(3):
        estimate = _estimate_in_window(fundus, window)
        if estimate is None or diameter < MIN_WIDE_RADII * estimate.disc.radius:
            return None
        pole = PoleLandmarks(estimate.disc, estimate.fovea if _has_fovea(estimate) else None)
        if pole.fovea:
            break
        window = fit_posterior_pole(*pole)
    return pole


def _confirm_landmarks(fundus: Fundus, pole: PoleLandmarks) -> PoleLandmarks | None:
    """Return the landmarks that windows of an ordinary field width around ``pole`` agree on."""
    disc, window = pole.disc, fit_posterior_pole(*pole)
    windows = np.array([*window[:2], 0]) + window.radius * np.array(_CONFIRMATION_WINDOWS)
    estimates = [
        estimate
        for values in windows.tolist()
        if (estimate := _estimate_in_window(fundus, Circle(*values)))
        and estimate.disc_probability > _MIN_PROBABILITY
        and _is_same_disc(estimate.disc, disc)
    ]
    if 2 * len(estimates) < len(windows):
        return None
    disc = Circle(*np.median([estimate.disc for estimate in estimates], axis=0).tolist())
    foveae = np.array([estimate.fovea for estimate in estimates if _has_fovea(estimate)])
    return PoleLandmarks(disc, _find_consensus(foveae, disc.radius))


def _find_consensus(points: Array, tolerance: float) -> tuple[float, float] | None:
    """Return the median of ``points`` (n, 2) if enough of them are within ``tolerance`` of it."""
    if len(points) < _MIN_FOVEA_VOTES:
        return None
    row, column = np.median(points, axis=0).tolist()
    vote_count = np.count_nonzero(np.hypot(*(points - (row, column)).T) < tolerance)
    return (row, column) if vote_count >= _MIN_FOVEA_VOTES else None


def _estimate_in_window(fundus: Fundus, window: Circle) -> LandmarkEstimate | None:
    """Run the landmark network on one window. None if it is tiny or mostly outside the retina."""
    if window.radius < _MIN_WINDOW_RADIUS:
        return None
    top, left = (max(round(value - window.radius), 0) for value in window[:2])
    bottom, right = (max(round(value + window.radius) + 1, 0) for value in window[:2])
    box = np.s_[top:bottom, left:right]
    if not fundus.full_fov[box].size:
        return None
    fov = Circle(window.row - top, window.column - left, window.radius).intersect(
        fundus.full_fov[box]
    )
    if cv2.countNonZero(fov.view(np.uint8)) < 0.4 * math.pi * window.radius**2:
        return None
    grid = _fit_grid(Grid.from_fov(fov, Preparation()))
    estimate = estimate_landmarks(Fundus(grid, fundus.pixels[box], fov, fundus.vessels))
    (row, column, radius), (fovea_row, fovea_column) = estimate.disc, estimate.fovea
    return estimate._replace(
        disc=Circle(row + top, column + left, radius), fovea=(fovea_row + top, fovea_column + left)
    )


def _fit_grid(grid: Grid) -> Grid:
    """Return ``grid`` at the landmark network's scale, so that no larger level is computed."""
    return grid.rescale(load_bundled_graph("landmarks").diameter or grid.diameter)


def _has_fovea(estimate: LandmarkEstimate) -> bool:
    distance = math.dist(estimate.disc[:2], estimate.fovea) / estimate.disc.radius
    low, high = _FOVEA_DISTANCE_RADII
    return estimate.fovea_probability > _MIN_PROBABILITY and low < distance < high


def _is_same_disc(first: Circle, second: Circle) -> bool:
    return math.dist(first[:2], second[:2]) < max(first.radius, second.radius)


def _sum_support(disc: Circle, estimates: list[LandmarkEstimate]) -> float:
    """Return the summed probability of the estimates that lie on ``disc``."""
    return sum(each.disc_probability for each in estimates if _is_same_disc(each.disc, disc))
