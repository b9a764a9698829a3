"""Random fields and shapes on the overview's square. Intensities are float32 from 0 to about 1."""

import cv2
import numpy as np
from numpy.random import Generator

from napari_retseg.core.array_types import Array
from napari_retseg.preprocessing.overview import OVERVIEW_SIDE as SIDE
from training import degrade

Y, X = (np.indices((SIDE, SIDE), np.float32) + 0.5) * np.float32(2 / SIDE) - 1
"""Each pixel's coordinates, from -1 to 1."""


def draw_noise(rng: Generator, cell_count: int) -> Array:
    """Return smooth noise of about unit variance, with ``cell_count`` cells a side."""
    return degrade.draw_noise(rng, X, cell_count)


def blend_images(background: Array, foreground: Array, opacity: Array) -> Array:
    return background + (foreground - background) * opacity[..., None]


def draw_curves(rng: Generator, starts: Array, angles: Array, length: float, bend: float) -> Array:
    """Return the coverage of one-pixel random walks from ``starts``, (n, 2) pixels as (x, y)."""
    turns = angles[:, None] + rng.normal(0, bend, (len(starts), 8)).cumsum(axis=1)
    steps = np.stack([np.cos(turns), np.sin(turns)], axis=2) * (length / 7)
    steps *= rng.uniform(0.4, 1, (len(starts), 1, 1))
    points = starts[:, None] + steps.cumsum(axis=1) - steps[:, :1]
    canvas = np.zeros((SIDE, SIDE), np.uint8)
    cv2.polylines(canvas, list((points * 16).astype(np.int32)), False, (255,), 1, cv2.LINE_AA, 4)
    return canvas / np.float32(255)
