"""Train an SVM from scratch, without the network."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from napari_retseg.core.array_types import Floats
from napari_retseg.core.errors import RetsegError
from napari_retseg.features.compute import Features
from napari_retseg.learning.pixel_samples import (
    Sample,
    draw_subset,
    extract_pixels,
    require_both_classes,
    resample_mask,
)
from napari_retseg.learning.svm_solver import (
    Fit,
    Problem,
    choose_centres,
    compute_decision_values,
    fill_defaults,
    minimise_hinge_loss,
    solve_svm,
    tune_parameters,
)
from napari_retseg.segmentation.settings import TrainingSettings

_MAX_PIXELS_PER_CLASS = 1500  # painted pixels from one image
_MAX_IMAGE_WEIGHT = 2500  # their total weight, so that no image dominates
_UNLABELLED_COUNT = 4000
_VESSEL_TO_BACKGROUND = 0.25
_STROKES_TO_UNLABELLED = 0.35
_CONFIDENT_SCORE = 0.2  # how far from 0 a first fit must put an unlabelled pixel, to label it
_SCREENED_PERCENT = 6  # percent of vessel pixels, the faintest, that a screen may reject


def sample_mask(features: Features, mask: ArrayLike, count: int, seed: int) -> Sample:
    """Draw ``count`` pixels uniformly from the field of view of a fully labelled image."""
    index = draw_subset(np.flatnonzero(features.fundus.fov), count, seed)
    vessel = resample_mask(features.fundus, mask).ravel()[index]
    return Sample(extract_pixels(features, index, np.where(vessel, 1, -1)), np.zeros_like(index))


def sample_strokes(features: Features, votes: Floats, seed: int) -> Sample:
    """Draw painted pixels, and unlabelled ones from the whole field of view."""
    votes = votes.ravel()
    # Each class is subsampled separately, so that a large fill cannot displace the vessels.
    sides = np.flatnonzero(votes < 0), np.flatnonzero(votes > 0)
    index = np.concatenate([draw_subset(side, _MAX_PIXELS_PER_CLASS, seed) for side in sides])
    weight = np.abs(votes[index]) / np.abs(votes).max(initial=1)
    weight *= min(2, _MAX_IMAGE_WEIGHT / max(len(index), 1))
    unlabelled_index = draw_subset(np.flatnonzero(features.fundus.fov), _UNLABELLED_COUNT, seed)
    return Sample(
        extract_pixels(features, index, np.sign(votes[index]), weight),
        np.zeros_like(index),
        extract_pixels(features, unlabelled_index, -1),
    )


def fit_strokes(samples: Sequence[Sample], settings: TrainingSettings) -> Fit:
    """Fit to the strokes, pseudo-label the confident unlabelled pixels, and refit to both."""
    strokes = Problem.join([sample.labelled for sample in samples])
    unlabelled = Problem.join([sample.unlabelled for sample in samples if sample.unlabelled])
    for name, side in ("vessel", strokes.sign > 0), ("background", strokes.sign < 0):
        if not side.any():
            raise RetsegError(f"Paint some {name} too: learning from scratch needs both.")
    c, gamma, count = fill_defaults(settings, 0.1, 0.005, 96)
    centres = choose_centres(strokes, unlabelled, count, settings.seed)
    strokes = replace(strokes, weight=compute_stroke_weights(strokes, len(unlabelled.sign)))
    initial_score = compute_decision_values(
        unlabelled.pixels, centres, gamma, *solve_svm(strokes, centres, c, gamma)
    )
    confident = replace(unlabelled, sign=np.sign(initial_score)).select(
        np.abs(initial_score) > _CONFIDENT_SCORE
    )
    problem = Problem.join([strokes, confident])
    c, gamma = tune_parameters(problem, centres, c, gamma, settings)
    learnt = "Learnt from scratch, from the strokes alone."
    return Fit(centres, *solve_svm(problem, centres, c, gamma), c, gamma, learnt)


def compute_stroke_weights(strokes: Problem, unlabelled_count: int) -> Floats:
    """Undo the bias of strokes, which are about 40% vessel where a retina has 12%.

    A painted pixel i of class k weighs ``0.35 N r_k w_i / (sum of w over class k)``. N is the
    number of unlabelled pixels, which weigh 1 each, so strokes count however few they are. r is 1
    for background and 0.25 for vessel: a little above a retina's ratio, because strokes favour
    faint vessels over the edges of wide ones.
    """
    weight, vessel = strokes.weight, strokes.sign > 0
    fractions = np.where(
        vessel, _VESSEL_TO_BACKGROUND / weight[vessel].sum(), 1 / weight[~vessel].sum()
    )
    return (weight * fractions * (_STROKES_TO_UNLABELLED * unlabelled_count)).astype(np.float32)


def fit_masks(samples: Sequence[Sample], settings: TrainingSettings) -> Fit:
    """Fit to whole masks, behind a linear screen if ``settings`` asks for one."""
    problem = Problem.join([sample.labelled for sample in samples])
    require_both_classes(problem)
    c, gamma, count = fill_defaults(settings, 10.0, 0.005, 320)
    vessel_count, extra = int((problem.sign > 0).sum()), {}
    if settings.screen:
        extra["screen"] = screen = _fit_screen(problem)
        problem = problem.select(screen[:-1] @ problem.pixels + screen[-1] > 0)
    centres = choose_centres(problem, problem, count, settings.seed)
    c, gamma = tune_parameters(problem, centres, c, gamma, settings)
    solution = solve_svm(problem, centres, c, gamma)
    low = _find_best_threshold(
        problem, compute_decision_values(problem.pixels, centres, gamma, *solution), vessel_count
    )
    learnt = "Learnt from scratch, from the masks alone."
    return Fit(centres, *solution, c, gamma, learnt, low, extra)


def _fit_screen(problem: Problem) -> Floats:
    """Fit a linear SVM, shifted so that nearly every vessel and some background is above 0."""
    design = np.vstack([problem.pixels, np.ones_like(problem.sign)]).T.copy()
    screen = minimise_hinge_loss(design, problem, 1)
    linear_score, vessel = design @ screen, problem.sign > 0
    screen[-1] -= min(
        np.percentile(linear_score[vessel], _SCREENED_PERCENT),
        np.percentile(linear_score[~vessel], 95),
    )
    return screen


def _find_best_threshold(problem: Problem, score: Floats, vessel_count: int) -> float:
    """Return the low threshold that maximises Dice on a uniform sample. 0 maximises accuracy."""
    thresholds = np.arange(-50, 21) / 100
    dice = [
        (problem.sign[predicted] > 0).sum() / (predicted.sum() + vessel_count)
        for predicted in score > thresholds[:, None]
    ]
    return round(float(thresholds[np.argmax(dice)]), 2)
