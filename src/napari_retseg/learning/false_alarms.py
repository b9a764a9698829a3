"""Teach the network, from strokes, a kind of false alarm that a whole camera shares.

Users paint where the network is wrong, which is mostly on faint lines that no feature separates
from faint vessels. An SVM that learns those breaks the vessels of every other image. So it is
accepted only if it recognises held-out strokes, at a threshold that keeps the vessels of a
reference retina. The constants were chosen on the training splits.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from napari_retseg.core.array_types import Array, Floats, Mask
from napari_retseg.features.compute import Features
from napari_retseg.learning.pixel_samples import Sample, draw_subset, extract_pixels, label_strokes
from napari_retseg.learning.svm_solver import (
    Fit,
    Problem,
    compute_decision_values,
    compute_nystroem_map,
    fill_defaults,
    minimise_hinge_loss,
    tune_parameters,
)
from napari_retseg.segmentation.settings import TrainingSettings
from napari_retseg.segmentation.strokes import dilate_mask

# C, gamma and the number of centres, with equal and with estimated feature weights.
_UNIFORM_DEFAULTS, _WEIGHTED_DEFAULTS = (0.015, 0.003, 48), (0.05, 0.005, 96)
_MIN_WEIGHTED_STROKES = 4  # weights from fewer strokes describe only their position
_MIN_VARIANCE, _MIN_DISTANCE = 0.02, 1e-3  # regularise the feature weights
_FOLD_COUNT = 3
_MIN_STROKE_AREA = 8  # of false alarm under a stroke, in pixels of a field of view 540 across
_PIXELS_PER_STROKE = 120
_MAX_PAINTED_COUNT = 1200
_VESSEL_SAMPLE_SIZE = 3000  # unpainted pixels of the network's mask, which count as true vessels
_FALSE_ALARM_WEIGHT = 1.5  # relative to that class, which also holds unpainted false alarms
_REFERENCE_LOSS = 0.003  # the fraction of the reference retina's vessels that may be removed
_THRESHOLD_MARGIN = 0.25  # below that quantile, since another camera's vessels differ
_MAX_REMOVED_FRACTION = 0.3  # of the painted images' masks, and of the painted missed vessels
_CEILING_SLOPE = 2  # in units of score for each unit of the SVM's decision value


def sample_strokes(features: Features, votes: Floats, predicted: Mask, seed: int) -> Sample:
    """Sample the false alarms under background strokes, and the rest of the ``predicted`` mask."""
    zoom = features.fundus.grid.zoom
    # A traced edge is often a pixel out, so the background next to a vessel stroke is ignored.
    index = np.flatnonzero(predicted & (votes < 0) & ~dilate_mask(votes > 0, 2 * zoom))
    stroke_labels = label_strokes(votes < 0, zoom).ravel()[index]
    strokes = [index[stroke_labels == label] for label in np.unique(stroke_labels)]
    strokes = [stroke for stroke in strokes if len(stroke) > _MIN_STROKE_AREA * zoom]
    strokes = [draw_subset(stroke, _PIXELS_PER_STROKE, seed) for stroke in strokes]
    unpainted = draw_subset(np.flatnonzero(predicted & (votes >= 0)), _VESSEL_SAMPLE_SIZE, seed)
    missed = draw_subset(np.flatnonzero(~predicted & (votes > 0)), _VESSEL_SAMPLE_SIZE // 10, seed)
    return Sample(
        extract_pixels(features, np.concatenate([index[:0], *strokes]), -1),
        np.repeat(np.arange(len(strokes)), [len(stroke) for stroke in strokes]),
        extract_pixels(features, unpainted, 1),
        features.get_standardised_pixels(missed),
    )


class _Candidate(NamedTuple):
    fit: Fit
    recognised_count: int
    """The groups that were mostly classified as false alarms while they were held out."""
    removed_fraction: float
    """Of the unpainted pixels of the network's masks."""
    missed_removed_fraction: float
    """Of the painted vessels that the network missed."""


def fit_strokes(
    samples: Sequence[Sample], reference: Floats | None, low: float, settings: TrainingSettings
) -> Fit:
    """Return a ceiling on the network's score, or a fit that changes nothing and gives the reason.

    ``reference`` (F, n) holds the reference retina's vessels, and is needed if a false alarm is
    painted. ``low`` is the network's threshold.
    """
    false_alarms = Problem.join([sample.labelled for sample in samples])
    c, gamma, _ = fill_defaults(settings, *_UNIFORM_DEFAULTS)

    def reject_fit(reason: str) -> Fit:
        return Fit.shift_score(false_alarms, 0, c, gamma, f"The model is unchanged: {reason}")

    vessels = Problem.join([sample.unlabelled for sample in samples if sample.unlabelled])
    if reference is None or not len(false_alarms.sign):
        return reject_fit(
            "it learns from false alarms that you paint out, and from whole masks. Missed vessels "
            "are corrected in their own photograph."
        )
    if len(vessels.sign) < _VESSEL_SAMPLE_SIZE // 10:
        return reject_fit("the strokes leave too few vessels to compare false alarms with.")
    offsets = np.cumsum([0, *(sample.groups.max(initial=-1) + 1 for sample in samples)])
    groups = np.concatenate([s.groups + start for s, start in zip(samples, offsets, strict=False)])
    if is_single_stroke := offsets[-1] == 1:
        if len(groups) < _PIXELS_PER_STROKE // 2:
            return reject_fit("one short stroke cannot be checked. Paint out more of its kind.")
        groups = np.arange(len(groups)) * _FOLD_COUNT // len(groups)

    subset = draw_subset(np.arange(len(groups)), _MAX_PAINTED_COUNT, settings.seed)
    group_labels, groups = np.unique(groups[subset], return_inverse=True)
    vessel_subset = draw_subset(np.arange(len(vessels.sign)), _VESSEL_SAMPLE_SIZE, settings.seed)
    missed = np.hstack([sample.missed for sample in samples if sample.missed is not None])
    candidate = _fit_candidate(
        false_alarms.select(subset),
        groups,
        vessels.select(vessel_subset),
        (reference, missed),
        low,
        settings,
    )
    # On the training splits about 90% of an artefact's strokes are recognised, and under 10% of
    # strokes on other errors. A limit halfway between them is insensitive to the network.
    if 2 * candidate.recognised_count < len(group_labels) + 2:
        return reject_fit(
            "the false alarms that you painted out look too much like real vessels, or too little "
            "like each other. To remove such a structure anyway, paint it as a class that is "
            'marked "not vessel".'
        )
    if candidate.missed_removed_fraction > _MAX_REMOVED_FRACTION:
        return reject_fit("what you painted out looks like what you painted as vessel.")
    if (removed := candidate.removed_fraction) > _MAX_REMOVED_FRACTION:
        return reject_fit(f"these strokes would remove {removed:.0%} of the vessels.")
    learnt = (
        f"The model learnt a kind of false alarm. It recognised {candidate.recognised_count} of "
        f"{len(group_labels)} {'parts of the stroke' if is_single_stroke else 'strokes'} that "
        f"were held out, and removes {removed:.0%} of what the network draws here."
    )
    return replace(candidate.fit, learnt=learnt)


def estimate_feature_weights(false_alarms: Floats, vessels: Floats) -> Floats:
    """Return (F,): each feature's factor on gamma, from the pixels (F, n) of the two classes.

    It is the Bhattacharyya distance between the classes, as Gaussians, over their summed variance.
    So a feature counts if it differs in mean, as colour does, or in spread, as a ring's radius
    does. The many features that do neither, the network's among them, then add no noise to the
    kernel. The vessels' total weighted variance is F.
    """
    painted_variance, vessel_variance = (
        pixels.var(axis=1) + _MIN_VARIANCE for pixels in (false_alarms, vessels)
    )
    variance = painted_variance + vessel_variance
    distance = (false_alarms.mean(axis=1) - vessels.mean(axis=1)) ** 2 / (4 * variance)
    distance += np.log(variance / (2 * np.sqrt(painted_variance * vessel_variance))) / 2
    weights = (distance + _MIN_DISTANCE) / variance
    return weights * (len(weights) / (weights @ vessel_variance))


def _fit_candidate(
    false_alarms: Problem,
    groups: Array,
    vessels: Problem,
    protected: tuple[Floats, Floats],
    low: float,
    settings: TrainingSettings,
) -> _Candidate:
    """Average three SVMs, each fitted without a third of the ``groups``. Below 0 is false alarm.

    ``protected`` holds the reference retina's vessels and the painted missed ones, each (F, n).
    """
    group_count = groups.max() + 1
    if group_count >= _MIN_WEIGHTED_STROKES:
        c, gamma, centre_count = fill_defaults(settings, *_WEIGHTED_DEFAULTS)
        feature_weights = estimate_feature_weights(false_alarms.pixels, vessels.pixels)
    else:
        c, gamma, centre_count = fill_defaults(settings, *_UNIFORM_DEFAULTS)
        feature_weights = np.ones(len(vessels.pixels), np.float32)
    gain = np.sqrt(feature_weights)[:, None]
    weight = np.full_like(false_alarms.sign, _FALSE_ALARM_WEIGHT * len(vessels.sign) / len(groups))
    problem = Problem.join([replace(false_alarms, weight=weight), vessels])
    # The bias is fixed at 1, so that a pixel far from every centre stays a vessel.
    problem = replace(problem, pixels=problem.pixels * gain, margin=1 - problem.sign)
    centres = np.vstack(
        [
            side.pixels.T[draw_subset(np.arange(len(side.sign)), centre_count // 2, settings.seed)]
            for side in (false_alarms, vessels)
        ]
    )
    scaled_centres = centres * gain.T
    c, gamma = tune_parameters(problem, scaled_centres, c, gamma, settings)
    design, basis = compute_nystroem_map(problem.pixels, scaled_centres, gamma)
    design = design[:, :-1]

    fold_count = min(group_count, _FOLD_COUNT)
    folds = np.concatenate([groups, np.arange(len(vessels.sign))]) % fold_count
    solutions = np.array(
        [
            minimise_hinge_loss(design[folds != fold], problem.select(folds != fold), c)
            for fold in range(fold_count)
        ]
    )
    held_out_values = np.einsum("nm,nm->n", design, solutions[folds]) + 1
    coefficients = basis @ solutions.mean(axis=0)
    reference_values, missed_values = (
        compute_decision_values(pixels * gain, scaled_centres, gamma, coefficients, 1)
        for pixels in protected
    )
    cutoff = min(float(np.quantile(reference_values, _REFERENCE_LOSS)), 0) - _THRESHOLD_MARGIN
    is_recognised, is_removed = np.split(held_out_values < cutoff, [len(groups)])
    ceiling = _CEILING_SLOPE * coefficients, _CEILING_SLOPE * (1 - cutoff) + low
    extra = {"ceiling": np.array(low, np.float32), "gamma": np.float32(gamma) * feature_weights}
    return _Candidate(
        Fit(centres, *ceiling, c, gamma, "", extra=extra),
        int(np.count_nonzero(2 * np.bincount(groups, is_recognised) > np.bincount(groups))),
        float(is_removed.mean()),
        np.count_nonzero(missed_values < cutoff) / max(len(missed_values), 1),
    )
