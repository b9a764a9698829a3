"""``register_eyes``: find the transform between two images of one eye, or refuse them."""

from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass, field
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import rel_entr

from napari_retseg.core.array_types import Array
from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.eye import Eye
from napari_retseg.registration.closest_points import Alignment, align_centrelines
from napari_retseg.registration.keypoints import find_seeds
from napari_retseg.registration.transform import PolynomialTransform
from napari_retseg.registration.vessel_map import FieldFrame, VesselMap, get_vessel_map

# Each attempt: the field diameter in pixels at which keypoints are detected, and how many seeds
# are tried. The first suffices for a large overlap, at a tenth of the cost of the last.
_ATTEMPTS = ((112, 2), (224, 6), (448, 12))
# Different eyes match by chance on up to a quarter of their centrelines, and on more in a small
# overlap. Their evidence was at most 0.2 in 1,600 pairs, most with a small or sparse field.
_NULL_FRACTION, _MINIMUM_EVIDENCE = 0.25, 0.3
_CONCLUSIVE_FRACTION = 0.7  # no other seed can be much better
_MINIMUM_OVERLAP = 0.05
_MAXIMUM_DISTORTION = 2.0  # the ratio of the largest to the smallest local magnification
_GRID_STRIDE = 6
_FRAMES = ("baseline_frame", "follow_up_frame")


class RegistrationError(RetsegError):
    """Two images cannot be aligned as views of one eye."""


@dataclass(frozen=True, eq=False)
class Registration:
    """The alignment of a follow-up image to a baseline image.

    Attributes
    ----------
    overlap : float
        The fraction of the smaller field of view that the other image also shows.
    residual : float
        The median distance between matched centrelines, in baseline pixels.
    matched_fraction : float
        The fraction of the centreline in the overlap that has a counterpart.
    scale : float
        Baseline pixels per follow-up pixel, averaged over the overlap.
    rotation : float
        The angle by which the follow-up is turned to align it, in degrees anticlockwise.
    """

    overlap: float
    residual: float
    matched_fraction: float
    scale: float
    rotation: float
    transform: PolynomialTransform = field(repr=False)
    baseline_frame: FieldFrame = field(repr=False)
    follow_up_frame: FieldFrame = field(repr=False)

    def map_points(self, points: ArrayLike) -> Array:
        """Map positions in the follow-up to the baseline.

        Parameters
        ----------
        points : (n, 2) or (2,) array
            Rows and columns in the follow-up's pixels.

        Returns
        -------
        float array of the same shape
            Rows and columns in the baseline's pixels.

        Raises
        ------
        RetsegError
            If ``points`` has another shape.
        """
        pixels = _validate_points(points)
        mapped = self.transform.map_points(self.follow_up_frame.to_field(pixels.reshape(-1, 2)))
        return self.baseline_frame.to_pixels(mapped).reshape(pixels.shape)

    def invert_points(self, points: ArrayLike) -> Array:
        """The inverse of ``map_points``. Far outside the follow-up the result may be NaN.

        Parameters
        ----------
        points : (n, 2) or (2,) array
            Rows and columns in the baseline's pixels.

        Returns
        -------
        float array of the same shape
            Rows and columns in the follow-up's pixels.

        Raises
        ------
        RetsegError
            If ``points`` has another shape.
        """
        pixels = _validate_points(points)
        mapped = self.transform.invert_points(self.baseline_frame.to_field(pixels.reshape(-1, 2)))
        return self.follow_up_frame.to_pixels(mapped).reshape(pixels.shape)

    def to_dict(self) -> dict[str, Any]:
        """Return the registration as values that JSON can hold."""
        frames = {name: astuple(getattr(self, name)) for name in _FRAMES}
        return vars(self) | frames | {"transform": self.transform.coefficients.tolist()}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Registration:
        """Rebuild a registration.

        Parameters
        ----------
        values : mapping
            The result of ``to_dict``.

        Returns
        -------
        Registration
        """
        parts: dict[str, Any] = {n: FieldFrame(tuple(values[n][0]), values[n][1]) for n in _FRAMES}
        parts["transform"] = PolynomialTransform(np.array(values["transform"]))
        return cls(**{**values, **parts})


def register_eyes(baseline: Eye, follow_up: Eye) -> Registration:
    """Align two images of one eye by their vessels.

    The images may differ in rotation, field, camera, resolution and modality. Their fields of view
    may differ in angle by up to three times. An Eye whose numbers are withheld can be registered.

    Parameters
    ----------
    baseline, follow_up : Eye
        From ``analyse`` or ``Study.eye``. Their corrections are used.

    Returns
    -------
    Registration

    Raises
    ------
    RetsegError
        If the images show different eyes or overlap too little, or the transform folds.
    """
    for name, eye in (("baseline", baseline), ("follow_up", follow_up)):
        if not isinstance(eye, Eye):
            raise RetsegError(f"{name} must be an Eye from analyse, got {type(eye).__name__}.")
        if not get_vessel_map(eye).gradable_length:
            raise RegistrationError(f"{name} has no vessels to register.")
    source, target = get_vessel_map(follow_up), get_vessel_map(baseline)
    best = None
    for alignment in _generate_alignments(source, target):
        if _compute_evidence(alignment) < _MINIMUM_EVIDENCE:
            continue
        # A second seed that converges on the same transform confirms it.
        confirmed = best and abs(alignment.matched_length / best.matched_length - 1) < 0.03
        best = max(alignment, best or alignment, key=_compute_evidence)
        if confirmed or best.matched_fraction >= _CONCLUSIVE_FRACTION:
            break
    if best is None:
        raise RegistrationError(
            "The vessels of the two images do not match: they show different eyes, or they "
            "overlap too little."
        )
    return build_registration(source, target, best)


def build_registration(source: VesselMap, target: VesselMap, alignment: Alignment) -> Registration:
    """Describe an alignment in pixels. Raise RegistrationError if its geometry is implausible."""
    transform, grid = alignment.transform, source.sample_field(_GRID_STRIDE)
    shared = target.is_within(target.field_area, transform.map_points(grid))
    a, b, c, d = transform.compute_jacobians(grid[shared]).reshape(-1, 4).T
    determinants = a * d - b * c
    target_count = len(target.sample_field(_GRID_STRIDE))
    overlap = min(max(float(shared.mean()), float(np.abs(determinants).sum()) / target_count), 1.0)
    if overlap < _MINIMUM_OVERLAP:
        raise RegistrationError(
            f"The images overlap by {overlap:.0%}, and at least {_MINIMUM_OVERLAP:.0%} is required."
        )
    # The singular values of each Jacobian are the sum and difference of these. With a negative
    # determinant the difference is negative.
    conformal, anticonformal = np.hypot(a + d, c - b) / 2, np.hypot(a - d, c + b) / 2
    if (conformal + anticonformal).max() > _MAXIMUM_DISTORTION * (conformal - anticonformal).min():
        raise RegistrationError(
            "The transform that aligns the vessels folds or distorts the image, so the two "
            "cannot be views of one retina."
        )
    return Registration(
        overlap=overlap,
        residual=alignment.residual * target.frame.diameter,
        matched_fraction=alignment.matched_fraction,
        scale=float(np.sqrt(determinants.mean())) * target.frame.diameter / source.frame.diameter,
        rotation=float(np.degrees(np.arctan2((c - b).mean(), (a + d).mean()))),
        transform=transform,
        baseline_frame=target.frame,
        follow_up_frame=source.frame,
    )


def _generate_alignments(source: VesselMap, target: VesselMap) -> Iterator[Alignment]:
    for diameter, seed_count in _ATTEMPTS:
        seeds = find_seeds(source.get_keypoints(diameter), target.get_keypoints(diameter))
        for seed in islice(seeds, seed_count):
            if alignment := align_centrelines(source, target, seed):
                yield alignment


def _compute_evidence(alignment: Alignment) -> float:
    """Return the binomial log likelihood ratio against chance, with lengths in field diameters."""
    fraction = max(alignment.matched_fraction, _NULL_FRACTION)
    divergence = rel_entr([fraction, 1 - fraction], [_NULL_FRACTION, 1 - _NULL_FRACTION]).sum()
    return float(divergence * alignment.matched_length / fraction)


def _validate_points(points: ArrayLike) -> Array:
    try:
        pixels = np.asarray(points, float)
    except (TypeError, ValueError) as error:
        raise RetsegError(f"points must be numbers: {error}") from None
    if pixels.ndim not in (1, 2) or pixels.shape[-1] != 2:
        raise RetsegError(f"points must have shape (n, 2) or (2,), got {pixels.shape}.")
    return pixels
