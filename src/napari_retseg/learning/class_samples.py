"""Draw the weighted pixels that one labelled image contributes to a classifier."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike

from napari_retseg.core.array_types import Array, Floats
from napari_retseg.core.errors import RetsegError
from napari_retseg.features.class_features import ClassFeatures
from napari_retseg.segmentation.strokes import BACKGROUND, FIRST_CLASS_LABEL, get_painted_labels

UNPAINTED = 0
_PIXELS_PER_LABEL = 400
_UNPAINTED_COUNT = 1200
_VESSEL_DENSITY = 0.7  # the sampling density on vessels; plain background has 0.1
_MASK_FACTOR = 3  # a whole mask contributes this many times as many pixels
_STROKE_AREA_EXPONENT = 0.65


@dataclass(frozen=True, eq=False)
class ClassSample:
    """Labelled pixels of one or more images."""

    pixels: Array
    """int8 (F, n)."""
    labels: Array
    """uint8 (n,). ``UNPAINTED`` pixels are probably background."""
    weight: Floats
    """(n,): the importance of each pixel, relative to others of its label."""
    area: Floats
    """(n,): the area of the image that each pixel stands for, in reference pixels."""

    @staticmethod
    def concatenate(samples: Sequence[ClassSample]) -> ClassSample:
        columns = zip(*(vars(sample).values() for sample in samples), strict=True)
        return ClassSample(*(np.concatenate(column, axis=-1) for column in columns))

    def select(self, index: Array) -> ClassSample:
        return ClassSample(*(column[..., index] for column in vars(self).values()))


def sample_strokes(features: ClassFeatures, strokes: ArrayLike, seed: int) -> ClassSample:
    """Pixels of each label in ``strokes`` (H, W), and unpainted pixels of the field of view.

    A stroke's total weight grows more slowly than its area, so that small lesions count.
    """
    rng, labels = np.random.default_rng(seed), resample_strokes(features, strokes)
    parts = [_sample_background(features, labels == 0, UNPAINTED, _UNPAINTED_COUNT, rng)]
    painted = np.flatnonzero(labels)
    for label in np.unique(labels.take(painted)):
        index = painted[labels.take(painted) == label]
        components = cv2.connectedComponents((labels == label).view(np.uint8))[1].take(index)
        stroke_area = np.bincount(components)[components] / features.zoom**2
        density = stroke_area**-_STROKE_AREA_EXPONENT
        drawn, area = draw_systematic(density, _PIXELS_PER_LABEL, rng)
        parts.append(_gather_pixels(features, index[drawn], label, area, area * density[drawn]))
    return ClassSample.concatenate(parts)


def sample_mask(features: ClassFeatures, mask: ArrayLike, seed: int) -> ClassSample:
    """Pixels of a whole mask (H, W), in which every label below 3 is background."""
    rng = np.random.default_rng(seed)
    try:
        get_painted_labels(mask, features.full_fov)
    except RetsegError as error:
        if np.shape(mask) != features.full_fov.shape:
            raise
        raise RetsegError(
            "A mask of classes holds 0 for background, and a label from 3 to 10 for each class."
        ) from error
    cropped = np.asarray(mask)[features.grid.box].astype(np.uint8)
    labels = cv2.resize(cropped, features.fov.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    labels *= features.fov & (labels >= FIRST_CLASS_LABEL)
    count = _MASK_FACTOR * _UNPAINTED_COUNT
    parts = [_sample_background(features, labels == 0, BACKGROUND, count, rng)]
    for label in np.unique(labels[labels > 0]):
        index = np.flatnonzero(labels == label)
        drawn, area = draw_systematic(np.ones(len(index)), _MASK_FACTOR * _PIXELS_PER_LABEL, rng)
        parts.append(_gather_pixels(features, index[drawn], label, area, area))
    return ClassSample.concatenate(parts)


def draw_systematic(density: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """At most ``count`` distinct indices, drawn in proportion to the positive ``density`` (n,).

    Also returns the inverse of each one's probability of being drawn.
    """
    if len(density) <= count:
        return np.arange(len(density)), np.ones(len(density))
    cumulative = np.cumsum(density, dtype=float)
    spacing = cumulative[-1] / count
    index = np.unique(np.searchsorted(cumulative, (np.arange(count) + rng.random()) * spacing))
    return index, np.maximum(spacing / density[index], 1)


def resample_strokes(features: ClassFeatures, strokes: ArrayLike) -> Array:
    """uint8 (h, w). Every painted pixel marks its cell, so that thin strokes survive."""
    grid = features.grid
    position, values = get_painted_labels(strokes, features.full_fov)
    if grid.scale > 1:
        cropped = np.asarray(strokes)[grid.box].astype(np.uint8)
        resized = cv2.resize(cropped, grid.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        return resized * features.fov
    cells = np.rint((position - grid.origin) / grid.step).astype(int)
    labels = np.zeros(grid.shape, np.uint8)
    labels.put(np.ravel_multi_index(tuple(cells.T), grid.shape, mode="clip"), values)
    return labels


def _sample_background(
    features: ClassFeatures, eligible: Array, label: int, count: int, rng: np.random.Generator
) -> ClassSample:
    """Importance sampling: pixels of high contrast are the ones that a class can be taken for."""
    stride = 5
    index = stride * np.flatnonzero((eligible & features.fov).ravel()[::stride])
    contrast = features.get_plane("green contrast, sigma 1.5").take(index)
    is_vessel = features.get_plane("vessel score").take(index) > 0
    drawn, area = draw_systematic(
        np.where(is_vessel, _VESSEL_DENSITY, 0.1 + contrast**2), count, rng
    )
    return _gather_pixels(features, index[drawn], label, stride * area, stride * area)


def _gather_pixels(
    features: ClassFeatures, index: Array, label: int, area: Array, weight: Array
) -> ClassSample:
    return ClassSample(
        features.get_pixels(index),
        np.full(len(index), label, np.uint8),
        (weight / features.zoom**2).astype(np.float32),
        (area / features.zoom**2).astype(np.float32),
    )
