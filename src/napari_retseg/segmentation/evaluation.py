"""Score a mask against a reference, inside the field of view."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from skimage.morphology import skeletonize

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.core.errors import RetsegError
from napari_retseg.core.thread_pool import parallel_map
from napari_retseg.preprocessing.prepared_image import as_mask

HIT, MISS, FALSE_ALARM = 1, 2, 3


@dataclass(frozen=True)
class Scores:
    """The metrics of ``evaluate``. One that is undefined, such as Dice of empty masks, is NaN.

    Attributes
    ----------
    dice, accuracy, sensitivity, specificity : float
        Of the pixels in the field of view.
    mcc : float
        Matthews correlation coefficient.
    auc : float
        Area under the ROC curve. NaN unless a score is given.
    centreline_dice : float
        The harmonic mean of the fractions of each mask's skeleton that lie in the other mask.
    """

    dice: float
    accuracy: float
    sensitivity: float
    specificity: float
    mcc: float
    auc: float
    centreline_dice: float


def _divide_or_nan(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else math.nan


def _restrict_to_fov(
    mask: ArrayLike, truth: ArrayLike, fov: ArrayLike | None
) -> tuple[Mask, Mask, Mask]:
    shape = np.shape(mask)
    if len(shape) != 2:
        raise RetsegError(f"mask must have shape (H, W), got {shape}. Score one plane at a time.")
    inside = np.ones(shape, bool) if fov is None else as_mask(fov, shape, "field of view")
    return (
        as_mask(mask, shape, "mask") & inside,
        as_mask(truth, shape, "reference") & inside,
        inside,
    )


def _compute_auc(score: Array, truth: Mask) -> float:
    # Mann-Whitney by two sorts: much faster on 8 megapixels than a whole ROC curve.
    vessel, background = np.sort(score[truth]), np.sort(score[~truth])
    below = (
        background.searchsorted(vessel, "left").sum()
        + background.searchsorted(vessel, "right").sum()
    )
    return _divide_or_nan(int(below), 2 * len(vessel) * len(background))


def _compute_centreline_dice(predicted: Mask, truth: Mask) -> float:
    if predicted.any() != truth.any():
        return 0.0
    precision, recall = (
        _divide_or_nan(int(other[skeleton].sum()), int(skeleton.sum()))
        for skeleton, other in zip(
            parallel_map(skeletonize, (predicted, truth)), (truth, predicted), strict=True
        )
    )
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def evaluate(
    mask: ArrayLike, truth: ArrayLike, fov: ArrayLike | None = None, score: ArrayLike | None = None
) -> Scores:
    """Compare two (H, W) masks inside ``fov``, or over the whole frame without one.

    Parameters
    ----------
    mask, truth : (H, W) arrays
        Every value but 0 is vessel.
    fov : (H, W) array, optional
        The pixels that count.
    score : (H, W) array, optional
        Adds the area under the ROC curve.

    Returns
    -------
    Scores
        Dice, accuracy, sensitivity, specificity and the other metrics, as attributes.

    Raises
    ------
    RetsegError
        If the shapes differ, or ``fov`` is empty.
    """
    predicted, true, inside = _restrict_to_fov(mask, truth, fov)
    total = int(np.count_nonzero(inside))
    if not total:
        raise RetsegError("The field of view is empty.")
    if score is not None and np.shape(score) != inside.shape:
        raise RetsegError(f"The score has shape {np.shape(score)}, but {inside.shape} is needed.")
    tp = int(np.count_nonzero(predicted & true))
    fp, fn = int(np.count_nonzero(predicted)) - tp, int(np.count_nonzero(true)) - tp
    tn = total - tp - fp - fn
    return Scores(
        dice=_divide_or_nan(2 * tp, 2 * tp + fp + fn),
        accuracy=(tp + tn) / total,
        sensitivity=_divide_or_nan(tp, tp + fn),
        specificity=_divide_or_nan(tn, tn + fp),
        mcc=_divide_or_nan(
            tp * tn - fp * fn, math.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))
        ),
        auc=math.nan if score is None else _compute_auc(np.asarray(score)[inside], true[inside]),
        centreline_dice=_compute_centreline_dice(predicted, true),
    )


def map_differences(mask: ArrayLike, truth: ArrayLike, fov: ArrayLike | None = None) -> Array:
    """Return uint8 (H, W): ``HIT``, ``MISS``, ``FALSE_ALARM``, or 0 where neither is vessel."""
    predicted, true, _ = _restrict_to_fov(mask, truth, fov)
    return np.array([0, MISS, FALSE_ALARM, HIT], np.uint8)[predicted * np.uint8(2) + true]
