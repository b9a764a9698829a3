"""Decode the landmark network's maps into positions and probabilities."""

from typing import NamedTuple

import cv2
import numpy as np

from napari_retseg.core.array_types import Array, Floats
from napari_retseg.models.model_file import load_bundled_graph
from napari_retseg.models.model_inputs import get_graph_level, run_graph
from napari_retseg.preprocessing.posterior_pole import Circle
from napari_retseg.preprocessing.prepared_image import Fundus

STRIDE = 4
"""The network's maps have one cell for this many pixels each way."""
_PEAK_RADIUS = 3  # cells around a peak that count as the same position


class LandmarkEstimate(NamedTuple):
    """The likeliest disc and fovea in the image's pixels, however unlikely they are."""

    disc: Circle
    disc_probability: float
    fovea: tuple[float, float]
    fovea_probability: float


def estimate_landmarks(fundus: Fundus) -> LandmarkEstimate:
    """Run the landmark network once on the field of view of ``fundus``."""
    graph = load_bundled_graph("landmarks")
    grid = get_graph_level(graph, fundus).grid
    disc_logits, fovea_logits, log_radii = run_graph(graph, fundus, ["maps"])[0][:3]
    disc, disc_probability = find_peak(disc_logits)
    fovea, fovea_probability = find_peak(fovea_logits)
    radius = float(np.exp(log_radii.flat[disc_logits.argmax()])) * STRIDE / grid.scale
    row, column = (grid.origin + disc * grid.step).tolist()
    fovea_row, fovea_column = (grid.origin + fovea * grid.step).tolist()
    return LandmarkEstimate(
        Circle(row, column, radius), disc_probability, (fovea_row, fovea_column), fovea_probability
    )


def find_peak(logits: Floats) -> tuple[Array, float]:
    """Return a map's likeliest (row, column) in input pixels, and the probability near it.

    ``logits`` belong to one softmax over all the cells and "not in view", whose logit is 0.
    """
    top = max(float(logits.max()), 0)
    probabilities = np.exp(logits.astype(float) - top)
    probabilities /= probabilities.sum() + np.exp(-top)
    peak = np.unravel_index(cv2.blur(probabilities, (3, 3)).argmax(), probabilities.shape)
    near = tuple(slice(max(i - _PEAK_RADIUS, 0), i + _PEAK_RADIUS + 1) for i in peak)
    weights = probabilities[near] + 1e-30
    cell = (np.indices(probabilities.shape)[:, *near] * weights).sum(axis=(1, 2)) / weights.sum()
    return (cell + 0.5) * STRIDE - 0.5, float(weights.sum())
