"""Short stretches of vessel that both images show, and the intensity profiles across them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.core.pixel_sampling import sample_bilinear, sample_nearest
from napari_retseg.eye.eye import Eye
from napari_retseg.morphometry.polylines import compute_norms
from napari_retseg.preprocessing.normalisation import extract_green_channel
from napari_retseg.registration.closest_points import Matches
from napari_retseg.registration.transform import PolynomialTransform
from napari_retseg.registration.vessel_map import SPACING, VesselMap, get_vessel_map

OFFSETS = np.arange(-16, 17, dtype=np.float32)
"""The positions of a profile's samples, in steps from the centreline."""
# Lengths are in field diameters.
POINT_SPACING = 0.003
_STRETCH_LENGTH = 0.018
_MINIMUM_MARGIN = 0.006
_MINIMUM_MARGIN_PIXELS = 3.5
_RELATIVE_MARGIN = 0.6  # calibres of background on each side of a vessel
# Blur and veiling glare are linear in light, not in a camera's encoded values. Sampled in those, a
# defocused or hazy vessel reads several percent wider or narrower.
_GAMMA = 1.8


class View:
    """One image of a pair: its ``vessels``, and its green channel."""

    def __init__(self, eye: Eye) -> None:
        self.vessels = get_vessel_map(eye)
        self._green = extract_green_channel(eye.image)
        self._has_dark_vessels = eye.predictions.polarity == "dark"

    def sample_profiles(self, points: Array, tangents: Array) -> Array:
        """Sample the image along the normals of vessels.

        Parameters
        ----------
        points : (n, 2) float
            In field diameters.
        tangents : (n, 2) float
            The length of each is the distance between its samples, in pixels.

        Returns
        -------
        (n, samples) float32
            Linear light from 0 to 255, inverted if the vessels are bright.
        """
        centres = self.vessels.frame.to_pixels(points).astype(np.float32)
        tangents = tangents.astype(np.float32)
        rows = centres[:, :1] + tangents[:, 1:] * OFFSETS
        columns = centres[:, 1:] - tangents[:, :1] * OFFSETS
        encoded = sample_bilinear(self._green, rows, columns).astype(np.float32)
        light = 255 * (encoded / 255) ** _GAMMA
        return light if self._has_dark_vessels else 255 - light


@dataclass(frozen=True, eq=False)
class Stretches:
    """Matched centreline points in runs, ordered along the baseline's vessels.

    Attributes
    ----------
    baseline_indices, follow_up_indices : (N,) int
        The points, as rows of each VesselMap.
    starts : (n,) int
        The index of the first point of each stretch.
    magnifications : (N,) float
        Baseline pixels per follow-up pixel, across the vessel. Negative where the two centrelines
        run in opposite directions.
    """

    baseline_indices: Array
    follow_up_indices: Array
    starts: Array
    magnifications: Array

    @cached_property
    def sizes(self) -> Array:
        return np.diff(self.starts, append=len(self.magnifications))

    def average(self, values: Array) -> Array:
        """Reduce (N, ...) values of the points to the (n, ...) mean of each stretch."""
        return (np.add.reduceat(values, self.starts).T / self.sizes).T

    def get_middle(self, values: Array) -> Array:
        """Reduce (N, ...) values of the points to that of each stretch's middle point."""
        return values[self.starts + self.sizes // 2]


@dataclass(frozen=True, eq=False)
class ProfilePairs:
    """The same retinal positions across each stretch, sampled in both images.

    Attributes
    ----------
    values : (2, n, samples) float
        The baseline's and the follow-up's profiles, from ``View.sample_profiles``.
    is_isolated : (n,) bool
        False if the profile crosses a neighbouring vessel.
    steps : (n,) float
        The distance between samples, in the baseline's field diameters.
    calibres : (n,) float
        The mean of the two images' calibres, in steps.
    """

    values: Array
    is_isolated: Mask
    steps: Array
    calibres: Array


def group_stretches(
    source: VesselMap, target: VesselMap, transform: PolynomialTransform, matches: Matches
) -> Stretches:
    """Group the matches that have a calibre in both images into stretches."""
    measurable = (
        np.isfinite(source.pixel_calibres[matches.source])
        & np.isfinite(target.pixel_calibres[matches.target])
        & target.is_gradable[matches.target]
    )
    order = np.argsort(matches.target[measurable], kind="stable")
    baseline, follow_up = matches.target[measurable][order], matches.source[measurable][order]
    keys = (
        baseline // round(_STRETCH_LENGTH / SPACING),
        target.labels[baseline],
        source.labels[follow_up],
    )
    starts = np.flatnonzero(np.diff(keys, prepend=-1).any(axis=0))
    jacobians = transform.compute_jacobians(source.points[follow_up])
    tangents = np.einsum("nij,nj->ni", jacobians, source.directions[follow_up])
    # A strip's width scales by the change in its area over the change in its length.
    across = np.linalg.det(jacobians) / compute_norms(tangents)
    signs = np.where(np.einsum("ni,ni->n", tangents, target.directions[baseline]) < 0, -1, 1)
    magnifications = signs * across * target.frame.diameter / source.frame.diameter
    return Stretches(baseline, follow_up, starts, magnifications)


def read_profile_pairs(before: View, after: View, stretches: Stretches) -> ProfilePairs:
    """Sample the baseline, ``before``, and the follow-up, ``after``, across each stretch."""
    target, source = before.vessels, after.vessels
    baseline, follow_up = stretches.baseline_indices, stretches.follow_up_indices
    magnifications = stretches.magnifications
    calibres = stretches.average(
        target.pixel_calibres[baseline] / 2
        + source.pixel_calibres[follow_up] * np.abs(magnifications) / 2
    )
    pixel_size = np.maximum(stretches.average(np.abs(magnifications)), 1)
    steps = compute_steps(calibres, target.frame.diameter, pixel_size)
    point_steps = steps.repeat(stretches.sizes)
    values = [
        stretches.average(
            view.sample_profiles(
                view.vessels.points[indices], view.vessels.directions[indices] * scaled[:, None]
            )
        )
        for view, indices, scaled in (
            (before, baseline, point_steps),
            (after, follow_up, point_steps / magnifications),
        )
    ]
    isolated = _are_isolated(target, stretches.get_middle(baseline), steps)
    return ProfilePairs(np.array(values), isolated, steps / target.frame.diameter, calibres / steps)


def compute_steps(calibres: Array, diameter: float, pixel_size: Array | float = 1.0) -> Array:
    """Return the distance between samples, in pixels, that spans a vessel and its background."""
    minimum = np.maximum(_MINIMUM_MARGIN * diameter, _MINIMUM_MARGIN_PIXELS * pixel_size)
    return np.asarray(
        (calibres / 2 + np.maximum(_RELATIVE_MARGIN * calibres, minimum)) / OFFSETS[-1]
    )


def _are_isolated(vessels: VesselMap, indices: Array, steps: Array) -> Mask:
    """Return whether the profile at each point enters the mask only once."""
    centres = vessels.frame.to_pixels(vessels.points[indices])
    normals = vessels.directions[indices, ::-1] * (1, -1) * steps[:, None]
    inside = sample_nearest(vessels.mask, centres[:, None] + normals[:, None] * OFFSETS[:, None])
    return np.asarray(np.diff(inside, prepend=False, append=False).sum(axis=1) <= 2)
