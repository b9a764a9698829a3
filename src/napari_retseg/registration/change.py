"""``measure_change``: compare the same stretches of the same vessels in two images of one eye."""

import math
from functools import cached_property

import numpy as np
import pandas as pd

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.eye import Eye
from napari_retseg.registration.alignment import Registration, register_eyes
from napari_retseg.registration.closest_points import match_points
from napari_retseg.registration.landmark_check import find_disagreeing_landmarks
from napari_retseg.registration.profile_fit import LENGTH_UNIT, WidthFit
from napari_retseg.registration.schema import INTERVAL_FACTOR, describe_change
from napari_retseg.registration.stretches import (
    POINT_SPACING,
    View,
    group_stretches,
    read_profile_pairs,
)
from napari_retseg.registration.tortuosity_change import measure_turning
from napari_retseg.registration.turnover import find_unmatched_points
from napari_retseg.registration.vessel_map import KINDS, SPACING, get_vessel_map

# Lengths are in the baseline's field diameters.
_MATCH_RADIUS = 0.005
_MINIMUM_VESSEL_LENGTH = 0.03
_MINIMUM_CLASS_LENGTH = 0.15
_MINIMUM_CONFLICT_FRACTION = 0.3  # of a vessel's matched length, for a doubt about its class
# Errors that no amount of vessel averages out, such as the pulse, as standard deviations of a log
# ratio. They are set from repeat photographs of unchanged eyes (benchmarks/change.py).
_ARTERY_ERROR, _VEIN_ERROR, _RATIO_ERROR = 0.028, 0.02, 0.022
_ERROR_PER_BLUR = 0.025  # per root of the difference in blur, in LENGTH_UNIT
_VESSEL_ERROR = 0.025
# The fit's weights are not inverse variances, so its error for a vessel is calibrated as well.
_FIT_ERROR_FACTOR, _FIT_ERROR_EXPONENT = 0.18, 0.7
_TORTUOSITY_ERROR = 0.025
_MINIMUM_TURNING = 0.1  # radians added to each vessel's, so that a straight one has a finite ratio


def measure_change(
    baseline: Eye, follow_up: Eye, registration: Registration | None = None
) -> Change:
    """Measure how the vessels of one eye changed between two images.

    The local magnification between the images is removed, so no pixel size is needed.

    Parameters
    ----------
    baseline, follow_up : Eye
        From ``analyse`` or ``Study.eye``. Their corrections are used.
    registration : Registration, optional
        The result of ``register_eyes(baseline, follow_up)``, if it is already known.

    Returns
    -------
    Change

    Raises
    ------
    RetsegError
        If the numbers of either Eye are withheld, the images cannot be registered, or they share
        no vessel with a measurable calibre.
    """
    for name, eye in (("baseline", baseline), ("follow_up", follow_up)):
        if isinstance(eye, Eye) and eye.withheld:
            raise RetsegError(f"{name} cannot be measured. {eye.withheld}")
    return Change(baseline, follow_up, registration or register_eyes(baseline, follow_up))


class Change:
    """The change from a baseline to a follow-up image. A change of 0.05 is 5% more.

    Positions are rows and columns in the baseline's pixels, and lengths are in the baseline's
    unit. Each table is computed on first use.

    Attributes
    ----------
    registration : Registration
    """

    def __init__(self, baseline: Eye, follow_up: Eye, registration: Registration) -> None:
        self.registration = registration
        self._views = View(baseline), View(follow_up)
        self._target, self._source = (view.vessels for view in self._views)
        target, source, transform = self._target, self._source, registration.transform
        if (registration.baseline_frame, registration.follow_up_frame) != (
            target.frame,
            source.frame,
        ):
            raise RetsegError("registration was made from other images, or in the other order.")
        field_scale = registration.scale * source.frame.diameter / target.frame.diameter
        self._sampled = source.subsample(POINT_SPACING / field_scale)
        self._radius = _MATCH_RADIUS * max(field_scale, 1)
        self._matches = match_points(source, target, transform, self._sampled, self._radius)
        self._stretches = stretches = group_stretches(source, target, transform, self._matches)
        if not len(stretches.starts):
            raise RetsegError("The two images share no vessel with a measurable calibre.")
        self._lengths = stretches.sizes * field_scale * source.gradable_length / len(self._sampled)
        self._middles = stretches.get_middle(stretches.baseline_indices)
        self._labels, self._groups = np.unique(target.labels[self._middles], return_inverse=True)

        # An image that cannot tell the classes apart takes them from the other.
        before = target.kinds[self._middles]
        after = source.kinds[stretches.get_middle(stretches.follow_up_indices)]
        self._conflicts = (before != after) & (before > 0) & (after > 0)
        self._kinds = np.where(self._conflicts, 0, np.maximum(before, after))
        self._vessel_kinds = self._find_majority(np.where(before > 0, before, after))

        blurs = _get_relative_blur(baseline), _get_relative_blur(follow_up) * field_scale
        pairs = read_profile_pairs(*self._views, stretches)
        self._fit = WidthFit(pairs, stretches.sizes, self._kinds, float(np.square(blurs).mean()))
        self._log_ratios, self._errors = self._fit.fit_groups(self._groups, self._vessel_kinds)
        self._unit = str(baseline.summary["unit"])
        self._field_diameter = target.frame.diameter * _get_pixel_size(baseline)
        self._landmarks = find_disagreeing_landmarks(baseline, follow_up, registration)

    def __repr__(self) -> str:
        keys = "artery_calibre_change", "vein_calibre_change"
        return f"<Change {', '.join(f'{key}={self.summary[key]:+.3f}' for key in keys)}>"

    @cached_property
    def summary(self) -> dict[str, float]:
        """Each change with ``_low``, ``_high`` and ``_detectable``; NaN if it is not measurable."""
        focus_error = _ERROR_PER_BLUR * math.sqrt(abs(self._fit.blur))
        (artery, artery_error), (vein, vein_error), (overall, overall_error) = (
            self._estimate_calibre_change(kinds) for kinds in ([1], [2], [0, 1, 2])
        )
        ratio_error = math.hypot(artery_error, vein_error, focus_error / 2, _RATIO_ERROR)
        estimates = {
            "artery_calibre_change": (artery, math.hypot(artery_error, focus_error, _ARTERY_ERROR)),
            "vein_calibre_change": (vein, math.hypot(vein_error, focus_error, _VEIN_ERROR)),
            "avr_change": (artery - vein, ratio_error),
            "calibre_change": (overall, math.hypot(overall_error, focus_error, _VEIN_ERROR)),
            "tortuosity_change": self._estimate_tortuosity_change([0, 1, 2]),
            "artery_tortuosity_change": self._estimate_tortuosity_change([1]),
            "vein_tortuosity_change": self._estimate_tortuosity_change([2]),
        }
        summary: dict[str, float] = {}
        for key, (log_ratio, error) in estimates.items():
            summary |= describe_change(key, log_ratio, error)
        statuses = [vessel[0] for vessel in self._unmatched]
        return summary | {
            "matched_vessel_count": int(self._is_listed.sum()),
            "new_vessel_count": statuses.count("new"),
            "lost_vessel_count": statuses.count("lost"),
            "overlap": self.registration.overlap,
            "residual": self.registration.residual,
        }

    @property
    def doubts(self) -> tuple[str, ...]:
        """The landmarks on which the images disagree. A vessel's own doubt is in ``vessels``."""
        return tuple(f"the {name} differs between the two images" for name in self._landmarks)

    @cached_property
    def vessels(self) -> pd.DataFrame:
        """A row for each matched vessel, labelled as in the baseline's ``segments``."""
        target, stretches, lengths = self._target, self._stretches, self._vessel_lengths
        calibres = self._sum_by_vessel(self._baseline_calibres * self._lengths) / lengths
        fit_errors = _FIT_ERROR_FACTOR * self._errors**_FIT_ERROR_EXPONENT
        margins = INTERVAL_FACTOR * np.hypot(fit_errors, _VESSEL_ERROR)
        counts = np.bincount(self._groups)
        positions = target.frame.to_pixels(target.points[self._middles])
        rows, columns = positions[counts.cumsum() - (counts + 1) // 2].T
        partners = self._source.labels[stretches.get_middle(stretches.follow_up_indices)]
        conflicting = self._sum_by_vessel(self._conflicts * self._lengths) / lengths
        before, after = self._turning + _MINIMUM_TURNING
        doubts = np.array(["", *(f"{a} at baseline, {b} at follow-up" for a, b in _CONFLICTS)])
        table = {
            "vessel": self._labels,
            "follow_up_vessel": self._find_majority(partners),
            "kind": np.array(KINDS)[self._vessel_kinds],
            "row": rows,
            "column": columns,
            "length": lengths * self._field_diameter,
            "baseline_calibre": calibres,
            "follow_up_calibre": calibres * np.exp(self._log_ratios),
            "unit": np.full(len(lengths), self._unit),
            "calibre_change": np.expm1(self._log_ratios),
            "calibre_change_low": np.expm1(self._log_ratios - margins),
            "calibre_change_high": np.expm1(self._log_ratios + margins),
            "tortuosity_change": np.where(self._turning[0] > 0, after / before - 1, np.nan),
            "doubt": doubts[self._vessel_kinds * (conflicting >= _MINIMUM_CONFLICT_FRACTION)],
        }
        return pd.DataFrame({name: column[self._is_listed] for name, column in table.items()})

    @cached_property
    def stretches(self) -> pd.DataFrame:
        """A row for each matched stretch of those vessels, with its ``distance`` along its own."""
        target = self._target
        labels = target.labels
        starts = np.searchsorted(labels, labels[self._middles])
        rows, columns = target.frame.to_pixels(target.points[self._middles]).T
        table = {
            "vessel": labels[self._middles],
            "row": rows,
            "column": columns,
            "distance": (self._middles - starts) * SPACING * self._field_diameter,
            "baseline_calibre": self._baseline_calibres,
            "follow_up_calibre": self._baseline_calibres * np.exp(self._fit.by_stretch.clip(-1, 1)),
        }
        listed = self._is_listed[self._groups]
        return pd.DataFrame({name: column[listed] for name, column in table.items()})

    @cached_property
    def centrelines(self) -> list[Array]:
        """The (points, 2) line of each row of ``vessels``, from its first match to its last."""
        indices = self._stretches.baseline_indices
        labels = self._target.labels[indices]
        listed = self._labels[self._is_listed]
        first, stop = (np.searchsorted(labels, listed, side) for side in ("left", "right"))
        points = self._target.frame.to_pixels(self._target.points)
        return [points[a : b + 1] for a, b in zip(indices[first], indices[stop - 1], strict=True)]

    @cached_property
    def unmatched_vessels(self) -> pd.DataFrame:
        """A row for each vessel whose ``status`` is "new" or "lost", where both are gradable.

        A new vessel has its label in the follow-up's ``segments``, and a lost one the baseline's.
        """
        rows = [
            (status, label, kind, *line[len(line) // 2], length * self._field_diameter)
            for status, label, kind, length, line in self._unmatched
        ]
        columns = ["status", "vessel", "kind", "row", "column", "length"]
        return pd.DataFrame(rows, columns=columns).assign(unit=self._unit)

    @property
    def unmatched_centrelines(self) -> list[Array]:
        """The (points, 2) line of each row of ``unmatched_vessels``."""
        return [vessel[-1] for vessel in self._unmatched]

    @cached_property
    def _unmatched(self) -> list[tuple[str, int, str, float, Array]]:
        target, source, transform = self._target, self._source, self.registration.transform
        before, after = self._views
        is_matched = np.isin(self._sampled, self._matches.source)
        new = find_unmatched_points(after, before, transform.map_points, self._sampled, is_matched)
        sampled = target.subsample(POINT_SPACING)
        matched, radius = np.sort(self._matches.target), self._radius / SPACING
        low, high = (np.searchsorted(matched, sampled + offset) for offset in (-radius, radius))
        lost = find_unmatched_points(before, after, transform.invert_points, sampled, high > low)
        result = []
        for status, vessels, indices, points in (
            ("new", source, new, transform.map_points(source.points[new])),
            ("lost", target, lost, target.points[lost]),
        ):
            labels = vessels.labels[indices]
            for label, first, count in zip(
                *np.unique(labels, return_index=True, return_counts=True), strict=True
            ):
                line = target.frame.to_pixels(points[first : first + count])
                kind = KINDS[vessels.kinds[indices[first]]]
                result.append((status, int(label), kind, count * POINT_SPACING, line))
        return result

    @cached_property
    def _vessel_lengths(self) -> Array:
        return self._sum_by_vessel(self._lengths)

    @cached_property
    def _is_listed(self) -> Mask:
        return self._vessel_lengths >= _MINIMUM_VESSEL_LENGTH

    @cached_property
    def _baseline_calibres(self) -> Array:
        calibres = self._target.calibres
        return self._stretches.average(calibres[self._stretches.baseline_indices])

    @cached_property
    def _turning(self) -> Array:
        """(2, m): each vessel's total turning in each image, or 0 if it is too short."""
        indices, turning = measure_turning(
            self._source, self._target, self.registration.transform, self._stretches
        )
        groups = np.searchsorted(self._labels, self._target.labels[indices])
        return np.array([np.bincount(groups, angles, len(self._labels)) for angles in turning])

    def _estimate_calibre_change(self, kinds: list[int]) -> tuple[float, float]:
        """Return the log ratio of some classes, and its error from the scatter between vessels."""
        if self._lengths[np.isin(self._kinds, kinds)].sum() < _MINIMUM_CLASS_LENGTH:
            return np.nan, np.nan
        weights = np.bincount(self._kinds, self._fit.weights, len(KINDS))[kinds]
        log_ratio = float(np.average(self._fit.by_class[kinds], weights=weights))
        vessel_weights = self._sum_by_vessel(self._fit.weights * np.isin(self._kinds, kinds))
        return log_ratio, _estimate_error(self._log_ratios, vessel_weights)

    def _estimate_tortuosity_change(self, kinds: list[int]) -> tuple[float, float]:
        """Return the log ratio of total turning, in which wider vessels count for more."""
        calibres = self._sum_by_vessel(self._baseline_calibres) / np.bincount(self._groups)
        before, after = self._turning + _MINIMUM_TURNING
        measured = (self._turning[0] > 0) & np.isin(self._vessel_kinds, kinds)
        if self._vessel_lengths[measured].sum() < _MINIMUM_CLASS_LENGTH:
            return np.nan, np.nan
        weights, log_ratios = measured * calibres**2 * (before + after), np.log(after / before)
        error = np.hypot(_estimate_error(log_ratios, weights), _TORTUOSITY_ERROR)
        return float(np.average(log_ratios, weights=weights)), float(error)

    def _sum_by_vessel(self, values: Array) -> Array:
        return np.bincount(self._groups, values, len(self._labels))

    def _find_majority(self, values: Array) -> Array:
        """Return the value that holds over most of each vessel's matched length."""
        votes = np.zeros((len(self._labels), values.max() + 1))
        np.add.at(votes, (self._groups, values), self._lengths)
        return np.asarray(votes.argmax(axis=1))


_CONFLICTS = (("artery", "vein"), ("vein", "artery"))


def _estimate_error(values: Array, weights: Array) -> float:
    """Return the standard error of a weighted mean, from the scatter of its terms."""
    fractions = weights / weights.sum()
    variance = fractions**2 @ (values - fractions @ values) ** 2
    # A mean that rests on one vessel shows no scatter, and has the error of a single vessel.
    concentration = float(fractions @ fractions)
    return float(np.sqrt(variance + (concentration * _VESSEL_ERROR) ** 2))


def _get_pixel_size(eye: Eye) -> float:
    """Return the side of a square pixel of equal area in micrometres, or 1 if it is unknown."""
    return float(np.sqrt(np.broadcast_to(np.array(eye.pixel_size or 1.0), 2).prod()))


def _get_relative_blur(eye: Eye) -> float:
    """Return the standard deviation of the point spread function, in ``LENGTH_UNIT``."""
    pixels = np.nan_to_num(np.float64(eye.summary["blur"])) / _get_pixel_size(eye)
    return float(pixels / get_vessel_map(eye).frame.diameter / LENGTH_UNIT)
