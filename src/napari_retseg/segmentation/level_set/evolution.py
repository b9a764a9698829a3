"""The alternating minimisation of Xiao, Adel and Bourenane (2013), on an enhanced image."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import cv2
import numpy as np

from napari_retseg.core.array_types import Array, Floats, Mask
from napari_retseg.segmentation.level_set.kernel import (
    EPSILON,
    advance_level_set,
    compute_stable_step,
)
from napari_retseg.segmentation.level_set.settings import LevelSetSettings
from napari_retseg.segmentation.level_set.window import compute_window_moments

LINE_LENGTH = 5.0
"""Of the window's line, as a standard deviation in pixels of a field of view 540 across."""
_SEED_LEVEL = 0.6  # without a starting mask, the contour grows from where the input is above this
_START_HEIGHT = 0.5  # phi starts within this of 0, where the delta function lets it move fast
_MIN_VARIANCE = 0.05**2
_MIN_TIME = 4.0  # no convergence before this: at first phi moves without changing sign


@dataclass(frozen=True)
class ClassModel:
    """The two Gaussians of equation 5, each pair as (vessel, background)."""

    means: tuple[float, float]
    variances: tuple[float, float]

    @classmethod
    def fit(cls, vessel_sums: Array, field_sums: Array, separate: bool) -> ClassModel | None:
        """Equation 25, from (count, sum, sum of squares) over the vessels and over all pixels.

        None unless both classes have pixels and the vessels are the brighter.
        """
        counts, sums, squares = np.array([vessel_sums, field_sums - vessel_sums]).T
        if counts.min() < 1:
            return None
        means = sums / counts
        variances = squares / counts - means**2
        if not separate:
            variances[:] = variances @ counts / counts.sum()
        first, second = np.maximum(variances, _MIN_VARIANCE)
        return cls((means[0], means[1]), (first, second)) if means[0] > means[1] else None

    def compute_cost(self, k: int) -> Array:
        """Equation 10's ``e_k``, as coefficients of 1 and of the window's two moments."""
        mean, variance = self.means[k], self.variances[k]
        constant = mean**2 + variance * np.log(2 * np.pi * variance)
        return np.array([constant, -2 * mean, 1]) / (2 * variance)


_INITIAL_CLASSES = ClassModel((0.8, 0.15), (0.03, 0.03))


@dataclass(frozen=True, eq=False)
class Inputs:
    """The constants of the evolution. Arrays are (h, w)."""

    enhanced: Floats
    moments: tuple[Floats, Floats]
    prior: Floats
    """The prior log-odds of a vessel."""
    inside: Mask
    settings: LevelSetSettings

    def combine_moments(self, coefficients: Array) -> Floats:
        """Return (h, w): the linear combination of 1 and the two moments."""
        constant, linear, quadratic = coefficients.astype(np.float32)
        return constant + linear * self.moments[0] + quadratic * self.moments[1]


@dataclass(frozen=True, eq=False)
class State:
    """The level set after some iterations, on the working grid. It is immutable."""

    inputs: Inputs
    phi: Floats
    """Positive inside vessels."""
    classes: ClassModel
    iteration: int
    converged: bool

    @property
    def enhanced(self) -> Floats:
        """The input, from 0 on the background to 1 on a clear vessel."""
        return self.inputs.enhanced

    @property
    def log_odds(self) -> Floats:
        """``e2 - e1`` and the prior: the evidence for a vessel, before the contour's length."""
        return (
            self.inputs.combine_moments(self.classes.compute_cost(1) - self.classes.compute_cost(0))
            + self.inputs.prior
        )

    @property
    def posterior(self) -> Floats:
        """The probability of a vessel (equation 1), given each pixel's neighbourhood."""
        return (1 + np.tanh(self.log_odds / 2)) / 2

    @property
    def energy(self) -> float:
        """Equation 22, for each pixel of the field of view."""
        inputs, settings = self.inputs, self.inputs.settings
        heaviside = 0.5 + np.arctan(self.phi / EPSILON) / np.pi
        data = inputs.combine_moments(self.classes.compute_cost(1)) - heaviside * self.log_odds
        length = np.hypot(*np.gradient(heaviside))
        distance = (np.hypot(*np.gradient(self.phi)) - 1) ** 2 / 2
        total = data + settings.length_weight * length + settings.distance_weight * distance
        return float(total.mean(where=inputs.inside, dtype=np.float64))


def evolve_level_set(
    enhanced: Floats,
    inside: Mask,
    settings: LevelSetSettings,
    start: Floats | None = None,
    line_length: float = LINE_LENGTH,
) -> Iterator[State]:
    """Yield the starting state, then the state after each iteration until it is stationary.

    Parameters
    ----------
    enhanced
        (h, w), from 0 on the background to 1 on a clear vessel.
    inside
        The pixels that count towards the classes and the test for convergence.
    start
        The fraction of each pixel that a starting mask covers.
    line_length
        Of the line that the window follows, as a standard deviation in pixels.
    """
    moments = compute_window_moments(enhanced, settings.window_sigma, settings.follow, line_length)
    prior = np.full(enhanced.shape, settings.bias, np.float32)
    if start is None:
        phi = np.clip(moments[0] - np.float32(_SEED_LEVEL), -_START_HEIGHT, _START_HEIGHT)
    else:
        side = 2 * start - 1
        phi = side * np.float32(_START_HEIGHT)
        prior += side * np.float32(settings.start_weight)
    inputs = Inputs(enhanced, moments, prior, inside, settings)
    field_sums = np.array([1, *(cv2.mean(m, inside.view(np.uint8))[0] for m in moments)])
    field_sums *= np.count_nonzero(inside)
    alpha, beta = settings.length_weight, settings.distance_weight
    step = min(settings.time_step, compute_stable_step(alpha, beta))
    # The first classes do not come from the starting contour: a poor one would make them equal.
    classes, converged = _INITIAL_CLASSES, False
    for iteration in count():
        yield State(inputs, phi, classes, iteration, converged)
        if converged or iteration == settings.max_iterations:
            return
        odds = tuple(classes.compute_cost(1) - classes.compute_cost(0))
        phi, vessel_sums, changes = advance_level_set(
            phi, moments, prior, inside, odds, alpha=alpha, beta=beta, step=step
        )
        classes = ClassModel.fit(vessel_sums, field_sums, settings.separate_variances) or classes
        is_stationary = changes < settings.tolerance * step * field_sums[0]
        converged = bool(is_stationary and (iteration + 1) * step >= _MIN_TIME)
