"""Initial correspondences between two vessel masks, from SIFT keypoints.

Keypoints are detected on the mask and not on the photograph, so colour, modality and lesions do
not affect them. Each match implies a similarity transform through its position, size and
orientation, so a small overlap needs only two or three correct matches.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from napari_retseg.core.array_types import Array

MAXIMUM_SCALE = 3.0
"""The largest ratio between the angular sizes of two fields of view."""
_BLUR_SIGMA = 0.8  # pixels of the reduced mask
_MAXIMUM_MATCHES = 400
# A match supports another if it is this close to the position that the other predicts: a constant
# in field diameters, plus a fraction of their distance.
_POSITION_TOLERANCE, _RELATIVE_TOLERANCE = 0.006, 0.2
_SIMILARITY_TOLERANCE = 0.4  # between the complex logarithms of two matches' rotation and scale
_INLIER_TOLERANCE, _RELATIVE_INLIER_TOLERANCE = 0.006, 0.04


@dataclass(frozen=True, eq=False)
class Keypoints:
    """Positions and frames are complex numbers, ``column + 1j * row``, in field diameters.

    Attributes
    ----------
    positions : (n,) complex
    frames : (n,) complex
        The modulus is the keypoint's size, and the argument its orientation.
    descriptors : (n, 128) float32
        RootSIFT, of unit length.
    """

    positions: Array
    frames: Array
    descriptors: Array


@dataclass(frozen=True, eq=False)
class Seed:
    """Keypoint matches that agree on one similarity: (n, 2) points, and its magnification."""

    sources: Array
    targets: Array
    scale: float


def detect_keypoints(cover: Array, origin: Array, pixel_size: float) -> Keypoints:
    """Detect keypoints on a reduced vessel mask.

    Parameters
    ----------
    cover : (h, w) uint8
        The fraction of each pixel that is vessel, from 0 to 255.
    origin : (2,) float
        The position of pixel (0, 0), in field diameters.
    pixel_size : float
        In field diameters.
    """
    sift = cv2.SIFT_create(contrastThreshold=0.02, enable_precise_upscale=True)
    keypoints, descriptors = sift.detectAndCompute(
        cv2.GaussianBlur(cover, (0, 0), _BLUR_SIGMA), None
    )
    if not keypoints:
        return Keypoints(np.empty(0, complex), np.empty(0, complex), np.empty((0, 128), np.float32))
    columns, rows, sizes, degrees = np.array([(*k.pt, k.size, k.angle) for k in keypoints]).T
    return Keypoints(
        (columns + 1j * rows) * pixel_size + complex(origin[1], origin[0]),
        sizes * pixel_size * np.exp(1j * np.radians(degrees)),
        np.sqrt(descriptors / np.maximum(descriptors.sum(axis=1, keepdims=True), 1)),
    )


def find_seeds(source: Keypoints, target: Keypoints) -> Iterator[Seed]:
    """Yield disjoint groups of mutually consistent matches, the best supported first."""
    sources, targets, similarities = _match_descriptors(source, target)
    offsets = sources - sources[:, None]
    predicted = similarities[:, None] * offsets
    errors = np.abs(targets - targets[:, None] - predicted)
    rows, columns = np.nonzero(errors < _POSITION_TOLERANCE + _RELATIVE_TOLERANCE * abs(predicted))
    agree = np.abs(np.log(similarities[rows] / similarities[columns])) < _SIMILARITY_TOLERANCE
    support = np.zeros(errors.shape, bool)
    support[rows[agree], columns[agree]] = True
    while support.any():
        best = int(support.sum(axis=1).argmax())
        members = np.flatnonzero(support[best])
        inliers, similarity = _select_inliers(sources, targets, best, members)
        support[best] = False
        if len(inliers) > 1 and 1 / MAXIMUM_SCALE < abs(similarity) < MAXIMUM_SCALE:
            support[inliers] = support[:, inliers] = False
            yield Seed(_to_points(sources[inliers]), _to_points(targets[inliers]), abs(similarity))
        elif len(members) < 2:
            return


def _match_descriptors(source: Keypoints, target: Keypoints) -> tuple[Array, Array, Array]:
    """Return the most distinctive matches: positions in each image, and the similarity implied."""
    if min(len(source.positions), len(target.positions)) < 2:
        return (np.empty(0, complex),) * 3
    distances = 2 - 2 * source.descriptors @ target.descriptors.T  # squared
    rows, nearest = np.arange(len(distances)), distances.argmin(axis=1)
    smallest = distances[rows, nearest]
    distances[rows, nearest] = np.inf
    ratios = smallest / np.maximum(distances.min(axis=1), 1e-6)
    similarities = target.frames[nearest] / source.frames
    order = np.argsort(ratios, kind="stable")
    order = order[np.abs(np.log(np.abs(similarities[order]))) < np.log(MAXIMUM_SCALE)]
    # SIFT repeats a keypoint for each of its orientations. A position may vote only once.
    for positions in (source.positions, target.positions[nearest]):
        order = order[np.sort(np.unique(positions[order], return_index=True)[1])]
    order = order[:_MAXIMUM_MATCHES]
    return source.positions[order], target.positions[nearest[order]], similarities[order]


def _select_inliers(
    sources: Array, targets: Array, anchor: int, members: Array
) -> tuple[Array, complex]:
    """Return the largest subset of ``members`` that fits a similarity through two of them."""
    offsets, moved = sources[members] - sources[anchor], targets[members] - targets[anchor]
    distant = np.abs(offsets) > 2 * _INLIER_TOLERANCE
    if not distant.any():
        return members[:0], 0
    candidates = moved[distant] / offsets[distant]
    errors = np.abs(moved - candidates[:, None] * offsets)
    fits = errors < _INLIER_TOLERANCE + _RELATIVE_INLIER_TOLERANCE * np.abs(moved)
    best = fits.sum(axis=1).argmax()
    return members[fits[best]], complex(candidates[best])


def _to_points(positions: Array) -> Array:
    return np.column_stack([positions.imag, positions.real])
