"""A polynomial transform between two views of a retina, and its Bayesian least-squares fit.

The retina is curved, so no planar transform aligns two fields. A polynomial does, but it is poorly
determined outside the matched points. A Gaussian prior on its nonlinear terms keeps it close to a
similarity there, and the posterior covariance says how far from those points it can be trusted.
"""

from dataclasses import dataclass, field

import numpy as np

from napari_retseg.core.array_types import Array

_DEGREE = 4
_POWERS = np.array([(total - k, k) for total in range(_DEGREE + 1) for k in range(total + 1)])
_TERM_COUNT = len(_POWERS)
# Prior standard deviations, for coordinates in field diameters and a scale of 1.
_SHEAR_DEVIATION = 0.05
_DEVIATION_BY_DEGREE = np.array([np.inf, np.inf, 0.06, 0.06, 0.04])
_NEWTON_ITERATIONS = 8
_NEWTON_TOLERANCE = 1e-5


@dataclass(frozen=True, eq=False)
class PolynomialTransform:
    """Maps (row, column) points by one polynomial for each output axis.

    Attributes
    ----------
    coefficients : (2, terms) float
    covariance : (2 * terms, 2 * terms) float
        The posterior covariance of the flattened coefficients. By default they are exact.
    """

    coefficients: Array
    covariance: Array = field(default_factory=lambda: np.zeros((2 * _TERM_COUNT,) * 2))

    def map_points(self, points: Array) -> Array:
        """Apply the transform to (n, 2) points."""
        return _expand_terms(points) @ self.coefficients.T

    def compute_jacobians(self, points: Array) -> Array:
        """Return (n, 2, 2): the derivative of each output axis by each input axis."""
        terms = _expand_terms(points)
        return np.stack([terms @ (self.coefficients @ d).T for d in _DERIVATIVES], axis=-1)

    def map_directions(self, points: Array, directions: Array) -> Array:
        """Return the (n, 2) unit vectors that ``directions`` at ``points`` become."""
        mapped = np.einsum("nij,nj->ni", self.compute_jacobians(points), directions)
        return mapped / np.hypot(*mapped.T)[:, None]

    def invert_points(self, points: Array) -> Array:
        """Return the (n, 2) preimages by Newton's method, and NaN where it does not converge."""
        offset, linear = self.coefficients[:, 0], self.coefficients[:, 1:3]
        estimates = (points - offset) @ np.linalg.inv(linear).T
        with np.errstate(all="ignore"):  # far outside the field the iteration can diverge
            for _ in range(_NEWTON_ITERATIONS):
                rows, columns = (self.map_points(estimates) - points).T
                converged = np.hypot(rows, columns) < _NEWTON_TOLERANCE
                if converged.all():
                    break
                a, b, c, d = self.compute_jacobians(estimates).reshape(-1, 4).T
                steps = np.column_stack([d * rows - b * columns, a * columns - c * rows])
                estimates = estimates - steps / (a * d - b * c)[:, None]
        return np.where(converged[:, None], estimates, np.nan)

    def estimate_errors(self, points: Array) -> Array:
        """Return the (n,) posterior standard deviation of each mapped point, per axis."""
        count, terms = _TERM_COUNT, _expand_terms(points)
        covariance = (self.covariance[:count, :count] + self.covariance[count:, count:]) / 2
        return np.sqrt(np.einsum("nk,nk->n", terms @ covariance, terms))


def fit_transform(
    sources: Array, targets: Array, normals: Array, weights: Array, scale: float
) -> PolynomialTransform:
    """Fit a transform that maps each source onto the line through its target.

    Parameters
    ----------
    sources, targets : (n, 2) float
        In field diameters from the centre of each field of view.
    normals : (n, 2) float
        Unit vectors. Only the error along each one is penalised.
    weights : (n,) float
        The inverse variance of each error.
    scale : float
        The approximate magnification, which scales the prior.
    """
    terms = _expand_terms(sources)
    design = np.hstack([terms * normals[:, :1], terms * normals[:, 1:]])
    weighted = design.T * weights
    covariance = np.linalg.inv(weighted @ design + _PRIOR_PRECISION / scale**2)
    coefficients = covariance @ (weighted @ np.einsum("ni,ni->n", targets, normals))
    return PolynomialTransform(coefficients.reshape(2, -1), covariance)


def _expand_terms(points: Array) -> Array:
    """Return the (n, terms) monomials, in the order of ``_POWERS``."""
    terms = np.empty((_TERM_COUNT, len(points)))
    terms[0], start = 1, 0
    for degree in range(1, _DEGREE + 1):
        stop = start + degree
        np.multiply(terms[start:stop], points[:, 0], out=terms[stop : stop + degree])
        np.multiply(terms[stop - 1], points[:, 1], out=terms[stop + degree])
        start = stop
    return terms.T


def _build_derivative(axis: int) -> Array:
    """Return the matrix that takes a polynomial's coefficients to its derivative's."""
    lowered = _POWERS - np.eye(2, dtype=int)[axis]
    return (lowered[:, None] == _POWERS).all(axis=2) * _POWERS[:, axis, None].astype(float)


def _build_prior_precision() -> Array:
    diagonal = _DEVIATION_BY_DEGREE[_POWERS.sum(axis=1)] ** -2 + 1e-6  # never singular
    # A similarity has a == d and b == -c in its matrix [[a, b], [c, d]].
    shears = np.zeros((2, 2 * _TERM_COUNT))
    shears[0, [1, _TERM_COUNT + 2]] = 1, -1
    shears[1, [2, _TERM_COUNT + 1]] = 1, 1
    return np.diag(np.tile(diagonal, 2)) + shears.T @ shears / _SHEAR_DEVIATION**2


_DERIVATIVES = _build_derivative(0), _build_derivative(1)
_PRIOR_PRECISION = _build_prior_precision()
