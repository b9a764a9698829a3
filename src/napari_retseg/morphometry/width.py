"""Widths from the photograph's own edges, as it shows them and with its blur taken out.

Blur widens a narrow vessel more than a wide one, so the plain width at half depth measures the
focus as well as the eye. But blur also shows in how gradually a vessel's edges rise. The calibre
is the width of the sharp-edged band that, blurred as much as this photograph is, would look as
wide as the vessel does.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import ndtr

from napari_retseg.core.array_types import Array
from napari_retseg.morphometry.polylines import divide_or_nan
from napari_retseg.morphometry.profiles import SAMPLES, Profiles
from napari_retseg.morphometry.scalar_kernel import compile_scalar_kernel

_MIN_DEPTH = 1.5  # grey levels between a vessel and its background
_SMOOTHING = 3.0  # samples: enough to merge a central light reflex with the vessel
_MIN_RESOLVED_WIDTH = 2.2  # in blurs: undoing more for a narrower band would mostly magnify noise
# Optical blur acts on light, and grey levels are about its square root. Resampling and compression
# act on the grey levels, so the exponent lies between 1 and 2.
_GAMMA = 1.4
_SAMPLE = np.arange(SAMPLES)
_QUARTER, _HALF, _THREE_QUARTERS, _FLOOR, _TOP = range(5)  # the rows of _measure_levels


def measure_half_depth_widths(profiles: Profiles) -> Array:
    """The full width at half depth of each stretch, each side against its own background."""
    limits = np.minimum(profiles.clear, _locate_background(profiles, profiles.radii))
    levels = _measure_levels(profiles.values, profiles.radii / profiles.steps, limits, True)
    return np.asarray(levels[_HALF].sum(axis=0) * profiles.steps)


@dataclass(frozen=True)
class Edges:
    """How each stretch's profile looks after smoothing. Lengths are in the photograph's pixels."""

    widths: Array
    """At half depth."""
    softness: Array
    """How much wider it is at a quarter of its depth than at three quarters."""
    contrast: Array
    """Its depth, as a fraction of its background's brightness."""
    smoothing: Array
    """The standard deviation of the Gaussian that smoothed it."""

    @classmethod
    def from_profiles(cls, profiles: Profiles) -> Edges:
        values = _smooth_profiles(128 * (_suppress_neighbours(profiles) / 128) ** _GAMMA)
        radii, steps = profiles.radii, profiles.steps
        for _ in range(2):  # the second pass no longer depends on how wide the mask was drawn
            backgrounds = np.tile(_locate_background(profiles, radii), (2, 1))
            levels = _measure_levels(values, radii / steps, backgrounds, False)
            widths = levels[_HALF].sum(axis=0) * steps
            radii = np.where(np.isnan(widths), radii, widths / 2)
        softness = (levels[_THREE_QUARTERS] - levels[_QUARTER]).sum(axis=0) * steps
        contrast = np.fmax(1 - divide_or_nan(levels[_FLOOR], levels[_TOP]) ** (1 / _GAMMA), 0)
        return cls(widths, softness, contrast.mean(axis=0), _SMOOTHING * steps)

    def estimate_blur(self, selected: Array) -> float:
        """The blur, as a Gaussian's standard deviation, from the ``selected`` stretches."""
        _, apparent, softness = _tabulate_blurred_bands()
        widths, measured = self.widths[selected], self.softness[selected]
        total = measured / np.interp(widths / measured, apparent / softness, softness)
        variances = total**2 - self.smoothing[selected] ** 2
        variances = variances[np.isfinite(variances)]
        return float(np.sqrt(max(np.median(variances), 0))) if len(variances) else np.nan

    def compute_calibres(self, blur: float) -> Array:
        """Each stretch's width with the blur and the smoothing taken out."""
        true, apparent, _ = _tabulate_blurred_bands()
        total = np.hypot(blur, self.smoothing)
        resolved = true >= _MIN_RESOLVED_WIDTH
        fraction = np.interp(self.widths / total, apparent[resolved], (true / apparent)[resolved])
        return np.asarray(self.widths * fraction)


@cache
def _tabulate_blurred_bands() -> tuple[Array, Array, Array]:
    """Bands under a Gaussian blur of 1: their true widths, widths at half depth, and softness."""
    true, distance = np.geomspace(0.5, 20, 80), np.linspace(0, 15, 601)
    depths = ndtr(distance + true[:, None] / 2) - ndtr(distance - true[:, None] / 2)
    shallow, half, deep = np.transpose(
        [2 * np.interp([-0.25, -0.5, -0.75], -depth / depth[0], distance) for depth in depths]
    )
    return true, half, shallow - deep


def _locate_background(profiles: Profiles, radii: Array) -> Array:
    """Where the background lies beside a vessel with these radii, in samples."""
    return np.asarray((radii + profiles.margins) / profiles.steps - 0.5)


def _suppress_neighbours(profiles: Profiles) -> Array:
    """The profiles, with the brightest value before any neighbour carried on outwards."""
    values, (sides, indices) = profiles.values.copy(), np.nonzero(profiles.clear < SAMPLES)
    blocked, radii = values[sides, indices], (profiles.radii / profiles.steps)[indices, None]
    gap = (profiles.clear[sides, indices, None] > _SAMPLE) & (radii < _SAMPLE + 1)
    crest = np.where(gap, blocked, -np.inf).argmax(axis=1)[:, None]
    values[sides, indices] = np.take_along_axis(blocked, np.minimum(_SAMPLE, crest), 1)
    return values


def _smooth_profiles(values: Array) -> Array:
    """Each profile under a Gaussian, which reaches across the centreline to the other side."""
    # A matrix product would round differently, depending on the number of BLAS threads.
    joined = np.hstack([values[0, :, ::-1], values[1]])
    joined = gaussian_filter1d(joined, _SMOOTHING, 1, mode="nearest")
    return np.stack([joined[:, SAMPLES - 1 :: -1], joined[:, SAMPLES:]])


def _measure_levels(values: Array, radii: Array, backgrounds: Array, use_maximum: bool) -> Array:
    """Find where each side of the (2, n, SAMPLES) profiles rises from its floor to its top.

    The floor is the darkest sample within ``radii``: a light reflex lies before it. The top is the
    value at ``backgrounds`` or, with ``use_maximum``, the greatest before it. Both are in samples.

    Returns (5, 2, n): the distances in steps to a quarter, a half and three quarters of the rise,
    or NaN, and then the floor and the top.
    """
    levels = np.full((5, *backgrounds.shape), np.nan)
    backgrounds = np.fmin(np.fmax(backgrounds, 0), SAMPLES - 1.001)
    _fill_levels(values, radii, backgrounds, use_maximum, levels)
    return levels


@compile_scalar_kernel
def _fill_levels(
    values: Array, radii: Array, backgrounds: Array, use_maximum: bool, levels: Array
) -> None:
    for side in range(2):
        for i in range(len(radii)):
            k = 0
            for other in range(1, SAMPLES):
                if other <= radii[i] - 0.5 and values[side, i, other] < values[side, i, k]:
                    k = other
            floor, position = values[side, i, k], backgrounds[side, i]
            before = int(position)
            top = values[side, i, before] * (before + 1 - position)
            top += values[side, i, before + 1] * (position - before)
            if use_maximum:
                top = floor
                for other in range(k, before + (position > before)):
                    top = values[side, i, other] if values[side, i, other] > top else top
            levels[_FLOOR, side, i], levels[_TOP, side, i] = floor, top
            for row in range(3 if top - floor >= _MIN_DEPTH else 0):
                level = floor + (top - floor) * (row + 1) / 4
                while k < SAMPLES and values[side, i, k] < level:
                    k += 1
                if k < SAMPLES:
                    low, high = values[side, i, k - 1], values[side, i, k]
                    levels[row, side, i] = k - 0.5 + (level - low) / (high - low)
