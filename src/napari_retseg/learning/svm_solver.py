"""Fit an RBF support vector machine with the squared hinge loss, on fixed centres."""

from dataclasses import dataclass, field
from itertools import product

import numpy as np

from napari_retseg.core.array_types import Array, Floats, Mask
from napari_retseg.core.errors import RetsegError
from napari_retseg.segmentation.settings import TrainingSettings
from napari_retseg.segmentation.svm import build_kernel_rows, compute_rbf_kernel

FOLD_COUNT = 5
_MAX_STEP_COUNT = 40
_SEARCH_FACTORS = (0.1, 1, 10), (0.3, 1, 3)  # cross-validation tries these multiples of C and gamma


@dataclass(frozen=True)
class Problem:
    """Minimise ``|f|^2 / 2 + C sum(weight * max(0, margin - sign * f(pixel))^2)``.

    A plain SVM has every margin at 1. One that corrects a base score ``s`` has ``1 - sign * s``.
    """

    pixels: Floats
    """(F, n), standardised."""
    sign: Floats
    margin: Floats
    weight: Floats

    @property
    def base_score(self) -> Floats:
        """(n,): the score that the SVM corrects."""
        return (1 - self.margin) * self.sign

    def select(self, index: Array) -> Problem:
        """Return the pixels at ``index``, which is a mask or an array of indices."""
        return Problem(*(column[..., index] for column in vars(self).values()))

    @staticmethod
    def join(problems: list[Problem]) -> Problem:
        """Concatenate the pixels of ``problems``."""
        columns = zip(*(vars(problem).values() for problem in problems), strict=True)
        return Problem(*(np.concatenate(column, axis=-1) for column in columns))


@dataclass(frozen=True)
class Fit:
    """A solution, as ``SvmModel`` holds it, and its description for the user."""

    centres: Floats
    coefficients: Floats
    bias: float
    c: float
    gamma: float
    learnt: str
    low: float = 0.0
    """The low threshold, for a model learnt from scratch."""
    extra: dict[str, Floats] = field(default_factory=dict)
    """Optional arrays of ``SvmModel``: ``screen``, ``ceiling``, and a per-feature ``gamma``."""

    @classmethod
    def shift_score(
        cls, problem: Problem, shift: float, c: float, gamma: float, learnt: str
    ) -> Fit:
        """Return the base score plus ``shift``: a fit with no centres."""
        centres = np.zeros((0, len(problem.pixels)), np.float32)
        return cls(centres, np.zeros(0, np.float32), shift, c, gamma, learnt)

    @property
    def changes(self) -> bool:
        """Whether the fit differs from the base score."""
        return bool(len(self.centres) or self.bias)


def fill_defaults(
    settings: TrainingSettings, c: float, gamma: float, centres: int
) -> tuple[float, float, int]:
    """Return C, gamma and the number of centres: from ``settings`` if set, otherwise these."""
    return settings.c or c, settings.gamma or gamma, settings.centres or centres


def choose_centres(labelled: Problem, unlabelled: Problem, count: int, seed: int) -> Floats:
    """Return (m, F) kernel centres: mostly labelled pixels that violate the base's margin."""
    rng = np.random.default_rng(seed)
    violation = np.maximum(labelled.margin, 0).astype(float) + 0.02
    for side in (labelled.sign > 0, labelled.sign < 0):
        violation[side] /= np.sqrt(violation[side].sum())  # halfway to giving both classes as many
    selected = rng.choice(
        len(violation), min(2 * count // 3, len(violation)), False, violation / violation.sum()
    )
    uncertainty = np.exp(np.minimum(unlabelled.margin, 3).astype(float))
    rest = rng.choice(
        len(uncertainty),
        min(count - len(selected), len(uncertainty)),
        False,
        uncertainty / uncertainty.sum(),
    )
    return np.hstack([labelled.pixels[:, selected], unlabelled.pixels[:, rest]]).T.copy()


def compute_nystroem_map(pixels: Floats, centres: Floats, gamma: float) -> tuple[Floats, Floats]:
    """Return coordinates (n, m + 1) that make the SVM linear, the last being 1, and their basis."""
    rows = build_kernel_rows(centres, gamma)
    values, vectors = np.linalg.eigh(compute_rbf_kernel(rows, centres.T).astype(float))
    basis = (vectors / np.sqrt(np.maximum(values, 1e-4))).astype(np.float32)
    design = np.ones((pixels.shape[1], len(centres) + 1), np.float32)
    np.matmul(compute_rbf_kernel(rows, pixels).T, basis, out=design[:, :-1])
    return design, basis


def minimise_hinge_loss(
    design: Floats, problem: Problem, c: float, start: Floats | None = None
) -> Floats:
    """Return the linear SVM's weights, by Newton steps: ridge regressions on margin violators.

    This is ``LinearSVC``'s objective. That class has no margin for each sample, which correcting
    the network needs, and is too slow for live updates. Each step updates the normal equations
    with only the samples that have entered or left the set of violators.
    """
    sign, margin, weight = problem.sign, problem.margin, problem.weight

    def compute_loss(w: Floats) -> tuple[float, Mask]:
        shortfall = np.maximum(margin - sign * (design @ w), 0)
        return float(w @ w / 2 + c * (weight @ shortfall**2)), shortfall * weight > 0

    w = np.zeros(design.shape[1], np.float32) if start is None else start
    loss, violators = compute_loss(w)
    gram, moment = np.eye(len(w)) / (2 * c), np.zeros(len(w))
    included = np.zeros_like(violators)
    for _ in range(_MAX_STEP_COUNT):
        if not violators.any():
            break
        for direction, changed in (1, violators & ~included), (-1, included & ~violators):
            root = np.sqrt(weight[changed], dtype=float)
            rows = design[changed] * root[:, None]
            gram += direction * (rows.T @ rows)
            moment += direction * (((sign * margin)[changed] * root) @ rows)
        included, target = violators, np.linalg.solve(gram, moment).astype(np.float32)
        for step_size in 0.5 ** np.arange(10, dtype=np.float32):
            trial = w + step_size * (target - w)
            trial_loss, trial_violators = compute_loss(trial)
            if trial_loss < loss:
                break
        else:
            break
        has_converged = trial_loss > loss * (1 - 1e-3)
        w, loss, violators = trial, trial_loss, trial_violators
        if has_converged:
            break
    return w


def solve_svm(problem: Problem, centres: Floats, c: float, gamma: float) -> tuple[Floats, float]:
    """Return each centre's coefficient, and the bias."""
    design, basis = compute_nystroem_map(problem.pixels, centres, gamma)
    w = minimise_hinge_loss(design, problem, c)
    return basis @ w[:-1], float(w[-1])


def compute_decision_values(
    pixels: Floats, centres: Floats, gamma: float, coefficients: Floats, bias: float
) -> Floats:
    """Return a solution's value at each column of ``pixels``."""
    return coefficients @ compute_rbf_kernel(build_kernel_rows(centres, gamma), pixels) + bias


def tune_parameters(
    problem: Problem, centres: Floats, c: float, gamma: float, settings: TrainingSettings
) -> tuple[float, float]:
    """Return (C, gamma), or with ``cross_validate`` the nearby pair with the least held-out loss.

    Folds are runs of samples, not shuffled ones, so that they hold out images or whole strokes.
    """
    if not settings.cross_validate:
        return c, gamma
    if min((problem.sign > 0).sum(), (problem.sign < 0).sum()) < FOLD_COUNT:
        raise RetsegError(f"cross_validate needs at least {FOLD_COUNT} pixels of each class.")
    from sklearn.model_selection import StratifiedKFold

    folds = list(StratifiedKFold(FOLD_COUNT).split(problem.sign, problem.sign))
    losses: dict[tuple[float, float], float] = {}
    for gamma_factor in _SEARCH_FACTORS[1]:
        design, _ = compute_nystroem_map(problem.pixels, centres, gamma * gamma_factor)
        for c_factor, (train, test) in product(_SEARCH_FACTORS[0], folds):
            w = minimise_hinge_loss(design[train], problem.select(train), c * c_factor)
            shortfall = problem.margin[test] - problem.sign[test] * (design[test] @ w)
            key = c * c_factor, gamma * gamma_factor
            losses[key] = losses.get(key, 0) + problem.weight[test] @ np.maximum(shortfall, 0)
    return min(losses, key=losses.__getitem__)
