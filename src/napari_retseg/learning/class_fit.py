"""Fit one SVM for each painted class against the rest, on shared Nystroem centres.

The constants were chosen on the training splits: IDRiD's lesions, and artefacts drawn on DRIVE
and CHASE_DB1. docs/painted-classes.md describes the method.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from napari_retseg.core.array_types import Array, Floats
from napari_retseg.features.class_features import FEATURE_NAMES
from napari_retseg.learning.class_samples import UNPAINTED, ClassSample, draw_systematic
from napari_retseg.learning.svm_solver import (
    Problem,
    compute_nystroem_map,
    fill_defaults,
    minimise_hinge_loss,
)
from napari_retseg.models.weights import Weights
from napari_retseg.segmentation.settings import TrainingSettings
from napari_retseg.segmentation.strokes import BACKGROUND, FIRST_CLASS_LABEL

_DEFAULTS = 1.5, 0.008, 128  # C, gamma and the number of centres
_UNPAINTED_WEIGHT, _BACKGROUND_WEIGHT, _CLASS_WEIGHT = 1000, 40, 48
"""The total weight of each label, however many pixels it has."""
_MASK_ODDS_FACTOR = 2.5
"""Dice is highest where a pixel is labelled from a probability of about 0.3, not 0.5."""
_RELEASE_FRACTION = 0.55
"""An unpainted pixel stops counting as background if a first fit gives it this fraction of the
painted pixels' median probability (after Elkan and Noto 2008)."""
_VESSEL_FACTOR = 2  # on the weight of the network's vessels, against a "not vessel" class
_FEATURE_GAINS = {"bright excess": 1.7, "dark excess": 1.3, "disc edge": 1.5}
_LINEAR_FEATURES, _LINEAR_GAIN = ("bright excess", "dark excess"), 0.3
"""A linear kernel on these extrapolates to lesions that are far from every RBF centre."""
_MIN_DEVIATION = 4  # in int8 steps; limits the gain of a nearly constant feature
_MAX_PIXEL_COUNT = 60_000
_MAX_FOLD_COUNT = 6


class ClassFit:
    """The SVMs for ``labels``, fitted to one sample for each image.

    Attributes
    ----------
    weights : Weights
        The arrays of a ``PixelClassifier``.
    """

    def __init__(
        self,
        samples: Sequence[ClassSample],
        labels: Sequence[int],
        not_vessel: Collection[int],
        settings: TrainingSettings,
    ) -> None:
        rng = np.random.default_rng(settings.seed)
        self._not_vessel = not_vessel
        self._held_out_scores: dict[int, Floats] = {}
        self._sample, self._image_index = _merge_samples(samples, settings, rng)
        self._c, gamma, centre_count = fill_defaults(settings, *_DEFAULTS)

        pixels = self._sample.pixels.astype(np.float32)
        mean = pixels.mean(axis=1)
        gain = np.array([_FEATURE_GAINS.get(name, 1) for name in FEATURE_NAMES], np.float32)
        gain /= np.maximum(pixels.std(axis=1), _MIN_DEVIATION)
        pixels -= mean[:, None]
        pixels *= gain[:, None]
        centres = pixels[:, _choose_centres(self._sample.labels, centre_count, rng)].T.copy()
        kernel_design, basis = compute_nystroem_map(pixels, centres, gamma)
        linear_rows = [FEATURE_NAMES.index(name) for name in _LINEAR_FEATURES]
        self._design = np.hstack([kernel_design, _LINEAR_GAIN * pixels[linear_rows].T])

        weight = _balance_weights(self._sample)
        self._solutions = {label: self._solve(label, weight) for label in labels}
        final = np.array([solutions[-1] for solutions in self._solutions.values()])
        linear = np.zeros((len(labels), len(pixels)))
        linear[:, linear_rows] = _LINEAR_GAIN * final[:, len(centres) + 1 :]
        self.weights = Weights(
            {
                "mean": mean,
                "gain": gain,
                "centres": centres,
                "gamma": gamma,
                "coefficients": final[:, : len(centres)] @ basis.T,
                "linear": linear,
                "bias": final[:, len(centres)],
            }
        )

    def _solve(self, label: int, weight: Floats, start: Floats | None = None) -> list[Floats]:
        """The linear SVM of one class on the design matrix: its first fit, then any refit."""
        labels = self._sample.labels
        sign = np.where(labels == label, np.float32(1), np.float32(-1))
        if label in self._not_vessel:
            is_vessel = self._sample.pixels[FEATURE_NAMES.index("vessel score")] > 0
            weight = np.where(is_vessel & (sign < 0), _VESSEL_FACTOR * weight, weight)
        problem = Problem(self._design.T, sign, np.ones_like(sign), weight)
        first = minimise_hinge_loss(self._design, problem, self._c, start)
        unpainted = labels == UNPAINTED
        if not unpainted.any():
            return [first]
        # The squared hinge loss makes (score + 1) / 2 an estimate of the class's probability.
        score = self._design @ first
        typical = np.median(score[(sign > 0) & (weight > 0)])
        released = unpainted & (score + 1 > _RELEASE_FRACTION * (typical + 1))
        problem = replace(problem, weight=weight * ~released)
        return [first, minimise_hinge_loss(self._design, problem, self._c, first)]

    def score_held_out(
        self, label: int, cutoff: float, progress: Callable[[int, int], object] | None = None
    ) -> float | None:
        """A class's Dice on the labelled pixels of images that were left out of the fit.

        ``cutoff`` is its low threshold. The result is None if only one image has the label. The
        centres and the standardisation are those of the full fit.
        """
        sample, truth = self._sample, self._sample.labels == label
        has_label = np.bincount(self._image_index, truth) > 0
        if has_label.sum() < 2:
            return None
        if label not in self._held_out_scores:
            # Images that have the class are assigned first, so that no fold holds them all.
            rank = np.argsort(np.argsort(~has_label, kind="stable"))
            folds = rank[self._image_index] % _MAX_FOLD_COUNT
            scores = np.zeros(len(truth), np.float32)
            for fold in range(fold_count := folds.max() + 1):
                if progress:
                    progress(fold, int(fold_count))
                weight = _balance_weights(sample, folds != fold)
                solution = self._solve(label, weight, self._solutions[label][0])[-1]
                scores[folds == fold] = self._design[folds == fold] @ solution
            self._held_out_scores[label] = scores
        predicted = self._held_out_scores[label] > cutoff
        area = sample.area * (sample.labels != UNPAINTED)
        return float(2 * area @ (predicted & truth) / (area @ predicted + area @ truth))


def _merge_samples(
    samples: Sequence[ClassSample], settings: TrainingSettings, rng: np.random.Generator
) -> tuple[ClassSample, Array]:
    """All samples as one, thinned if it is too large, and the index of each pixel's image."""
    merged = ClassSample.concatenate(samples)
    image_index = np.repeat(np.arange(len(samples)), [len(sample.labels) for sample in samples])
    density = np.bincount(merged.labels)[merged.labels] ** -0.5  # favours the rare labels
    index, factor = draw_systematic(density, min(settings.samples, _MAX_PIXEL_COUNT), rng)
    retained, factor = merged.select(index), factor.astype(np.float32)
    return replace(
        retained, weight=retained.weight * factor, area=retained.area * factor
    ), image_index[index]


def _balance_weights(sample: ClassSample, included: Array | bool = True) -> Floats:
    """The weight of each pixel in the loss. It is 0 where ``included`` is False."""
    weight, labels = sample.weight * included, sample.labels
    totals = np.bincount(labels, weight, FIRST_CLASS_LABEL) + 1e-9
    targets = np.full(len(totals), _CLASS_WEIGHT, float)
    if (labels == UNPAINTED).any():
        totals[1:FIRST_CLASS_LABEL] = totals[1:FIRST_CLASS_LABEL].sum()
        targets[:FIRST_CLASS_LABEL] = _UNPAINTED_WEIGHT, _BACKGROUND_WEIGHT, _BACKGROUND_WEIGHT
    else:  # whole masks, which show each class's true prevalence
        prevalence = totals / totals.sum()
        targets = np.maximum(targets, _MASK_ODDS_FACTOR * _UNPAINTED_WEIGHT * prevalence)
        targets[BACKGROUND] = _UNPAINTED_WEIGHT
    return weight * (targets / totals).astype(np.float32)[labels]


def _choose_centres(labels: Array, count: int, rng: np.random.Generator) -> Array:
    """Indices of pixels to centre kernels on, about as many for each label."""
    probability = np.where(labels == UNPAINTED, 1.5, 1) / np.bincount(labels)[labels]
    return rng.choice(len(labels), min(count, len(labels)), False, probability / probability.sum())
