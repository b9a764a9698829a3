"""Teach the network from whole masks, as far as held-out masks confirm the gain.

Three models compete: the network, the network with its threshold moved, and the network with an
SVM's correction. Each is scored on masks that it was not fitted to, and a more complex one must
clearly beat the simpler ones. The constants were chosen on the training splits.
"""

from collections.abc import Sequence

import numpy as np

from napari_retseg.core.array_types import Array, Floats, Mask
from napari_retseg.features.compute import Features
from napari_retseg.learning.pixel_samples import (
    Sample,
    draw_subset,
    extract_pixels,
    require_both_classes,
)
from napari_retseg.learning.svm_solver import (
    FOLD_COUNT,
    Fit,
    Problem,
    choose_centres,
    compute_nystroem_map,
    fill_defaults,
    minimise_hinge_loss,
    tune_parameters,
)
from napari_retseg.segmentation.settings import TrainingSettings
from napari_retseg.segmentation.svm import get_base_score

_BAND_COUNT = 4  # a single image is held out one band at a time
_BACKGROUND_MARGIN = 1.5  # background this far below the threshold is subsampled
_BACKGROUND_STRIDE = 8
_SHIFTS = np.linspace(-2, 2, 81)
_MIN_GAIN = 0.002  # in Dice
_STANDARD_ERRORS = 1.5  # by which the held-out gain must be above 0


def sample_mask(
    features: Features, truth: Mask, area: Mask, predicted: Mask, low: float, count: int, seed: int
) -> Sample:
    """Draw weighted pixels that represent ``count`` uniform ones of ``area``, on the working grid.

    ``predicted`` is the network's mask and ``low`` its threshold.
    """
    score = get_base_score(features)
    specks = (score > low) & ~predicted & ~truth  # reconstruction drops these, so they are no error
    index = draw_subset(np.flatnonzero(area & ~specks), count, seed)
    is_background = ((score < low - _BACKGROUND_MARGIN) & ~truth).ravel()[index]
    retained = ~is_background | (np.arange(len(index)) % _BACKGROUND_STRIDE == 0)
    index, weight = index[retained], np.where(is_background[retained], _BACKGROUND_STRIDE, 1)
    bands = np.arange(len(index)) * _BAND_COUNT // max(len(index), 1)
    return Sample(
        extract_pixels(features, index, np.where(truth.ravel()[index], 1, -1), weight), bands
    )


def fit_masks(samples: Sequence[Sample], low: float, settings: TrainingSettings) -> Fit:
    """Return the best of the three models. ``low`` is the network's threshold."""
    problem = Problem.join([sample.labelled for sample in samples])
    require_both_classes(problem)
    if len(samples) > 1:
        fold = np.concatenate(
            [np.full_like(s.groups, i % FOLD_COUNT) for i, s in enumerate(samples)]
        )
    else:
        fold = samples[0].groups
    held_out = [fold == k for k in np.unique(fold[problem.sign > 0])]
    c, gamma, count = fill_defaults(settings, 0.1, 0.003, 96)
    if len(held_out) < 2:
        return Fit.shift_score(
            problem, 0, c, gamma, "The model is unchanged: too little is labelled."
        )

    score = problem.base_score - low
    # A few images may be atypical, so a change is made only in part. Dice is flat near
    # its best, so that keeps most of a real gain and little of a mistaken loss.
    shift_fraction, svm_fraction = (len(samples) / (len(samples) + extra) for extra in (1, 2))
    centres = choose_centres(problem, problem, count, settings.seed)
    c, gamma = tune_parameters(problem, centres, c, gamma, settings)
    design, basis = compute_nystroem_map(problem.pixels, centres, gamma)

    def fit_shift(subset: Mask) -> float:
        return shift_fraction * _find_best_shift(score[subset], problem.select(subset))

    def fit_svm(subset: Mask) -> Floats:
        part = problem.select(subset)
        w = minimise_hinge_loss(design[subset], part, c)
        # The SVM's own bias maximises accuracy, not Dice.
        w[-1] += _find_best_shift(score[subset] + design[subset] @ w, part)
        return w * np.float32(svm_fraction)

    results = []
    for is_held_out in held_out:
        changes = 0, fit_shift(~is_held_out), design[is_held_out] @ fit_svm(~is_held_out)
        results.append(
            [
                _compute_dice(score[is_held_out] + x > 0, problem.select(is_held_out))
                for x in changes
            ]
        )
    network, shifted, corrected = np.transpose(results)

    held_out_unit = "masks" if len(samples) > 1 else "parts of the mask"

    def describe_gain(dice: Array) -> str:
        before, after = network.mean(), dice.mean()
        return f"On {held_out_unit} held out, Dice rose from {before:.3f} to {after:.3f}."

    all_pixels = np.ones(len(fold), bool)
    simpler = shifted if _is_significantly_better(shifted, network) else network
    if _is_significantly_better(corrected, network) and _is_significantly_better(
        corrected, simpler
    ):
        w = fit_svm(all_pixels)
        learnt = (
            f"The model learnt how your masks differ from the network's. {describe_gain(corrected)}"
        )
        return Fit(centres, basis @ w[:-1], float(w[-1]), c, gamma, learnt)
    if simpler is shifted:
        shift = fit_shift(all_pixels)
        direction = (
            "wider, and to keep fainter ones" if shift > 0 else "thinner, and to drop faint ones"
        )
        learnt = f"The model learnt to draw vessels {direction}. {describe_gain(shifted)}"
        return Fit.shift_score(problem, shift, c, gamma, learnt)
    learnt = (
        f"The model is unchanged: on {held_out_unit} held out, nothing that it learnt did clearly "
        f"better than the network's Dice of {network.mean():.3f}."
    )
    return Fit.shift_score(problem, 0, c, gamma, learnt)


def _compute_dice(predicted: Mask, problem: Problem) -> float:
    vessel, weight = problem.sign > 0, problem.weight
    return float(2 * weight[predicted & vessel].sum() / (weight @ predicted + weight @ vessel))


def _find_best_shift(score: Floats, problem: Problem) -> float:
    """Return the offset on ``score`` that maximises Dice. The smallest wins a tie."""
    shifts = _SHIFTS[np.argsort(np.abs(_SHIFTS), kind="stable")]
    return float(shifts[np.argmax([_compute_dice(score > -shift, problem) for shift in shifts])])


def _is_significantly_better(dice: Array, other: Array) -> bool:
    """Whether one model's Dice, fold by fold, is clearly above another's."""
    gain = dice - other
    error = gain.std(ddof=1) / np.sqrt(len(gain))
    return bool(gain.mean() > max(_MIN_GAIN, _STANDARD_ERRORS * error))
