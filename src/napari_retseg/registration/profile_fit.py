"""The change in a vessel's width, from the difference between its two intensity profiles.

The ratio of two half-depth widths is a poor estimate: focus, scattered light and the camera's tone
curve each move it by several percent. Each also leaves its own signature in the difference between
the profiles, which are in linear light. With ``m`` the mean of the two, and ``x`` the distance from
the centreline::

    follow_up - baseline = s (-x m' - v m'') + blur m'' / 2 + tone m^2 + halo (h - m) + a m + b

``s`` is the logarithm of the ratio of widths, and ``v`` the variance of the point spread function,
which does not widen with the vessel. ``blur`` is the difference in that variance, ``tone`` absorbs
an error in the assumed gamma, and ``h`` is ``m`` under a wide Gaussian. ``a`` and ``b`` absorb
contrast and illumination.

Noise in ``m`` would bias ``s`` towards 0. So the model is fitted to the mean profiles of stretches
of like class and calibre, where the noise is negligible. Single vessels and stretches are then
fitted with the other terms held near those of their class.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.fft import dct, idct
from scipy.ndimage import gaussian_filter1d

from napari_retseg.core.array_types import Array
from napari_retseg.registration.stretches import OFFSETS, ProfilePairs
from napari_retseg.registration.vessel_map import KINDS

LENGTH_UNIT = 0.001
"""The unit of this module's lengths, in field diameters."""
_SMOOTHING = 1.0  # samples
_ADDED_VARIANCE = 1.0  # removes the frequencies at which defocus is least like a Gaussian
_HALO_VARIANCE = 25.0
_CALIBRE_EDGES = 3 * np.exp(0.2 * np.arange(1, 10))
_MINIMUM_RESIDUAL = 2e-4  # of a unit profile: below this, the model's own error dominates
_CROWDED_WEIGHT = 0.01  # a profile that crosses another vessel counts only if no other exists
_WEIGHT_FACTOR = 1 / 27  # from points per squared residual to inverse variance, at a calibre of 8
_CALIBRE_EXPONENT = 0.7
_BLUR_ITERATIONS = 3
# Prior standard deviations of (s, blur, tone, halo): common to the classes, between the classes,
# and between the vessels of one class.
_COMMON_DEVIATIONS = np.array([10.0, 30.0, 0.25, 30.0])
_CLASS_DEVIATIONS = np.array([10.0, 0.01, 0.01, 0.01])
_OUTLIER_SCALE = 0.015  # a calibre whose s is this far from its class's says little about the rest
_VESSEL_DEVIATIONS = np.array([10.0, 0.3, 0.1, 0.05])

_SMOOTH = gaussian_filter1d(np.eye(len(OFFSETS)), _SMOOTHING, axis=1, mode="nearest")
_DIFFERENTIATE = np.gradient(np.eye(len(OFFSETS)), axis=1)
_WINDOW = np.exp(-((OFFSETS / (1.2 * OFFSETS[-1])) ** 6))
_LEVEL = _WINDOW / np.linalg.norm(_WINDOW)
_SQUARED_FREQUENCIES = (np.pi * np.arange(len(OFFSETS)) / (len(OFFSETS) - 1)) ** 2


@dataclass(frozen=True, eq=False)
class _Profiles:
    """Normalised, symmetric profile pairs (2, n, samples), with (n,) weights, steps, calibres."""

    values: Array
    weights: Array
    steps: Array
    calibres: Array

    def pool(self, groups: Array, count: int) -> _Profiles:
        """Return the weighted mean of each group. Every group must have a member."""
        totals = np.bincount(groups, self.weights, count)
        mixing = np.zeros((count, len(groups)))
        mixing[groups, np.arange(len(groups))] = self.weights / totals[groups]
        return _Profiles(mixing @ self.values, totals, mixing @ self.steps, mixing @ self.calibres)


class WidthFit:
    """Logarithms of the ratio of widths, follow-up over baseline, for n stretches of m vessels.

    Parameters
    ----------
    pairs : ProfilePairs
    sizes : (n,) int
        The number of points in each stretch.
    kinds : (n,) int
        The class of each stretch, as an index into ``KINDS``.
    psf_variance : float
        The mean variance of the two images' point spread functions, in ``LENGTH_UNIT`` squared.

    Attributes
    ----------
    by_class : (3,) float
        In the order of ``KINDS``. Meaningless for a class with no stretch.
    weights : (n,) float
        The relative influence of each stretch on its class.
    blur : float
        The difference in the variance of the point spread function, which was fitted and removed.
    """

    def __init__(
        self, pairs: ProfilePairs, sizes: Array, kinds: Array, psf_variance: float
    ) -> None:
        self._stretches = stretches = _normalise_profiles(pairs, sizes)
        self.weights = stretches.weights * stretches.calibres**_CALIBRE_EXPONENT
        self._kinds, self._psf_variance = kinds, psf_variance
        bins = np.digitize(stretches.calibres, _CALIBRE_EDGES) * len(KINDS) + kinds
        keys, groups = np.unique(bins, return_inverse=True)
        pooled = stretches.pool(groups, len(keys))
        membership = np.eye(len(KINDS))[keys % len(KINDS)]
        prior = np.kron(np.ones((len(KINDS),) * 2), np.diag(_COMMON_DEVIATIONS**2))
        precision = np.linalg.inv(prior + np.diag(np.tile(_CLASS_DEVIATIONS**2, len(KINDS))))
        self.blur, deviations = 0.0, np.full(len(keys), _OUTLIER_SCALE)
        for _ in range(_BLUR_ITERATIONS):  # the blur term is linear only for a small difference
            normal, right = self._build_normal_equations(pooled)
            free_normal, free_right = _marginalise_widths(normal, right, deviations)
            blocks = np.einsum("gk,gl,gij->kilj", membership, membership, free_normal)
            solution = np.linalg.solve(
                blocks.reshape(precision.shape) + precision, (membership.T @ free_right).ravel()
            )
            self._parameters = solution.reshape(len(KINDS), -1)
            self.blur = float(self._parameters[:, 1].mean())
            residuals = right[:, 0] - (normal[:, 0] * (membership @ self._parameters)).sum(axis=1)
            deviations = (residuals / (normal[:, 0, 0] + 1e-9)) ** 2 / _OUTLIER_SCALE
        # With the other terms held, each calibre counts towards its class by its full weight.
        self._parameters[:, 0] += residuals @ membership / (normal[:, 0, 0] @ membership + 1e-9)
        self.by_class = self._parameters[:, 0]

    def fit_groups(self, groups: Array, kinds: Array) -> tuple[Array, Array]:
        """Fit groups of stretches, such as vessels.

        Parameters
        ----------
        groups : (n,) int
            The group of each stretch, from 0 to m - 1.
        kinds : (m,) int
            The class of each group.

        Returns
        -------
        log_ratios, errors : (m,) float
        """
        return self._fit_near_class(self._stretches.pool(groups, len(kinds)), kinds)

    @cached_property
    def by_stretch(self) -> Array:
        """(n,): each stretch's own log ratio."""
        return self._fit_near_class(self._stretches, self._kinds)[0]

    def _fit_near_class(self, profiles: _Profiles, kinds: Array) -> tuple[Array, Array]:
        normal, right = self._build_normal_equations(profiles)
        covariance = np.linalg.inv(normal + np.diag(_VESSEL_DEVIATIONS**-2))
        right = right + self._parameters[kinds] / _VESSEL_DEVIATIONS**2
        return np.einsum("nj,nj->n", covariance[:, 0], right), np.sqrt(covariance[:, 0, 0])

    def _build_normal_equations(self, profiles: _Profiles) -> tuple[Array, Array]:
        """Return the weighted (n, 4, 4) normal matrices and (n, 4) right-hand sides.

        The sharper image's profiles are first blurred by the current estimate of ``blur``.
        """
        to_samples = profiles.steps[:, None] ** -2.0  # converts a variance
        variances = np.maximum([self.blur, -self.blur], 0) + _ADDED_VARIANCE
        added = variances[:, None, None] * to_samples
        values = _blur_profiles(profiles.values, added)
        values /= _compute_norms(_project_out(values * _WINDOW, _LEVEL))
        mean = values.mean(axis=0)
        gradient = mean @ _DIFFERENTIATE
        curvature = gradient @ _DIFFERENTIATE
        smoothing = _SMOOTHING**2 + added.mean(axis=0)
        columns = [
            -OFFSETS * gradient - (smoothing + self._psf_variance * to_samples) * curvature,
            curvature / 2 * to_samples,
            (mean - mean.mean(axis=1, keepdims=True)) ** 2,
            _blur_profiles(mean, _HALO_VARIANCE * to_samples) - mean,
            values[1] - values[0],
        ]
        system = _project_out(np.array(columns) * _WINDOW, _LEVEL)
        system = _project_out(system, _project_out(mean * _WINDOW, _LEVEL)).transpose(1, 0, 2)
        weights = _WEIGHT_FACTOR * profiles.weights * (profiles.calibres / 8) ** _CALIBRE_EXPONENT
        gram = system @ system.transpose(0, 2, 1) * weights[:, None, None]
        return gram[:, :4, :4], gram[:, :4, 4] + self.blur * gram[:, :4, 1]


def _marginalise_widths(normal: Array, right: Array, deviations: Array) -> tuple[Array, Array]:
    """Let each group's ``s`` differ from its class's by a prior SD of ``deviations``.

    Otherwise the other terms would explain a vessel that changed alone, and bias the rest.
    """
    variances = deviations[:, None] ** 2
    gains = normal[:, 0] * variances / (1 + normal[:, 0, :1] * variances)
    return normal - gains[:, :, None] * normal[:, None, 0], right - gains * right[:, :1]


def _normalise_profiles(pairs: ProfilePairs, sizes: Array) -> _Profiles:
    """Remove level, slope and contrast, and weight each pair by how alike its two shapes are."""
    values = pairs.values @ _SMOOTH
    values = _project_out(values - values.mean(axis=2, keepdims=True), OFFSETS)
    values /= _compute_norms(values)
    # Contrast, position, blur and width are no mismatch, or a real change would lose weight.
    mean = values.mean(axis=0)
    gradient = mean @ _DIFFERENTIATE
    vectors = np.array(
        [mean, gradient, gradient @ _DIFFERENTIATE, OFFSETS * gradient, values[1] - values[0]]
    )
    vectors -= vectors.mean(axis=2, keepdims=True)
    while len(vectors) > 1:
        vectors = _project_out(vectors[1:], vectors[0])
    residuals = (vectors[0] ** 2).sum(axis=1)
    floor = max(np.percentile(residuals, 25), _MINIMUM_RESIDUAL)
    # Geman-McClure weights. A poor match is a neighbour, a reflex or a lesion, which biases the
    # width, so it counts for less than its inverse variance.
    weights = sizes * 2 * floor / (residuals + floor) ** 2
    steps = pairs.steps / LENGTH_UNIT
    return _Profiles(
        (values + values[..., ::-1]) / 2,
        weights * np.where(pairs.is_isolated, 1, _CROWDED_WEIGHT),
        steps,
        pairs.calibres * steps,
    )


def _blur_profiles(values: Array, variances: Array) -> Array:
    """Convolve each profile with its own Gaussian, reflecting it at the ends."""
    gains = np.exp(-variances * _SQUARED_FREQUENCIES / 2)
    return np.asarray(idct(dct(values, type=1) * gains, type=1))


def _project_out(vectors: Array, direction: Array) -> Array:
    """Remove the component of (..., samples) ``vectors`` along ``direction``."""
    unit = direction / _compute_norms(direction)
    return np.asarray(vectors - np.einsum("...s,...s->...", vectors, unit)[..., None] * unit)


def _compute_norms(vectors: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("...s,...s->...", vectors, vectors) + 1e-12)[..., None])
