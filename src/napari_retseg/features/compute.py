"""All the chosen families of features for one fundus."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Protocol

import cv2
import numpy as np

from napari_retseg.core.array_types import Array, Floats
from napari_retseg.core.jit import compile_kernel
from napari_retseg.core.thread_pool import parallel_map
from napari_retseg.features import enhanced, families, line_sets, marks
from napari_retseg.features.settings import FeatureSettings
from napari_retseg.preprocessing.prepared_image import Fundus

LEVELS_PER_CONTRAST = 5
"""Gives corrected images about DRIVE's contrast in grey levels, for which S = 5 was chosen."""
_MAX_DEVIATIONS = 6  # standardised values are clipped to this
_FIXED_DEVIATIONS = {families.SCALE_NAME: 0.5} | dict.fromkeys(families.CONTEXT_NAMES, 0.75)
"""Features that mean the same in every image, and so are not standardised within each."""
NETWORK_SCORE = "network score"


class Network(Protocol):
    """The source of the "network" family."""

    @property
    def feature_names(self) -> list[str]: ...

    def features(self, fundus: Fundus) -> Iterable[Floats]: ...


@dataclass(frozen=True, eq=False)
class Features:
    """Named features on a fundus's working grid, which spans the field of view's bounding box."""

    names: list[str]
    values: Floats
    """(F, h, w)."""
    fundus: Fundus

    @cached_property
    def _standardisation(self) -> tuple[Floats, Floats]:
        rows, columns = self.fundus.fov[::5, ::3].nonzero()
        index = (5 * rows * self.fundus.fov.shape[1] + 3 * columns).astype(np.uint64)
        mean, deviation = _compute_moments(self.values.reshape(len(self.names), -1), index)
        for row, name in enumerate(self.names):
            if name in _FIXED_DEVIATIONS:
                mean[row], deviation[row] = 0, _FIXED_DEVIATIONS[name]
            elif name in marks.NAMES:
                deviation[row] /= marks.EMPHASIS
        return mean, 1 / np.maximum(deviation, np.float32(1e-3))

    def unstandardise_weights(self, linear: Floats) -> tuple[Floats, Floats]:
        """Convert ``linear`` (F + 1,) on standardised values to weights and a bias on raw ones."""
        mean, gain = self._standardisation
        weights = linear[:-1] * gain
        return weights, linear[-1] - weights @ mean

    def get_standardised_pixels(self, index: Array, out: Floats | None = None) -> Floats:
        """Return (F, n): the pixels at the flat ``index``, in the image's standard deviations."""
        out = np.empty((len(self.names), len(index)), np.float32) if out is None else out
        mean, gain = self._standardisation
        _gather_pixels(self.values.reshape(len(out), -1), index.astype(np.uint64), mean, gain, out)
        return out


@compile_kernel(fastmath=True, error_model="numpy")
def _compute_moments(values: Floats, index: Array) -> tuple[Floats, Floats]:
    """The mean and the standard deviation of each row of ``values`` over the columns ``index``."""
    mean, deviation = np.zeros(len(values), np.float32), np.zeros(len(values), np.float32)
    for feature in range(len(values)):
        total = square_total = 0.0
        for column in index:
            value = np.float64(values[feature, column])
            total += value
            square_total += value * value
        average = total / max(len(index), 1)
        variance = square_total / max(len(index), 1) - average * average
        mean[feature], deviation[feature] = average, np.sqrt(max(variance, 0.0))
    return mean, deviation


@compile_kernel
def _gather_pixels(values: Floats, index: Array, mean: Floats, gain: Floats, out: Floats) -> None:
    limit = np.float32(_MAX_DEVIATIONS)
    for feature in range(len(out)):
        source, target, centre, scale = values[feature], out[feature], mean[feature], gain[feature]
        for i in range(len(index)):
            target[i] = min(max((source[index[i]] - centre) * scale, -limit), limit)


def get_grey_levels(fundus: Fundus, settings: FeatureSettings) -> Floats:
    """Return the image that the features describe, in grey levels."""
    return 128 + LEVELS_PER_CONTRAST * fundus.flat if settings.correct_lighting else fundus.green


def get_uint8_levels(fundus: Fundus, settings: FeatureSettings) -> Array:
    """Return the same image as uint8, which is the input of the line sets."""
    return cv2.convertScaleAbs(get_grey_levels(fundus, settings))


def _list_family_names(settings: FeatureSettings, network: Network | None) -> dict[str, list[str]]:
    names = {
        "line-sets": line_sets.list_names(settings),
        "intensity": families.INTENSITY_NAMES,
        "gradient": families.GRADIENT_NAMES,
        "ridges": families.RIDGE_NAMES,
        "enhanced": enhanced.NAMES,
        "place": families.POSITION_NAMES,
        "marks": marks.NAMES,
        "network": network.feature_names if network else [],
        "context": families.CONTEXT_NAMES,
    }
    return {family: names[family] for family in settings.families}


def list_feature_names(settings: FeatureSettings, network: Network | None) -> list[str]:
    """Return the names of the features that ``settings`` selects, in their order."""
    return [name for names in _list_family_names(settings, network).values() for name in names]


def compute_plane_features(
    fundus: Fundus, settings: FeatureSettings, network: Network | None = None
) -> Features:
    """Compute the families that ``settings`` selects, in parallel."""
    by_family, names = _list_family_names(settings, network), list_feature_names(settings, network)
    values = np.empty((len(names), *fundus.grid.shape), np.float32)
    stops = np.cumsum([len(family_names) for family_names in by_family.values()])
    outputs = dict(zip(by_family, np.split(values, stops[:-1]), strict=True))
    source = get_grey_levels(fundus, settings)
    levels = cv2.convertScaleAbs(source)

    def fill_network_features(out: Floats) -> None:
        for plane, feature in zip(out, network.features(fundus) if network else [], strict=True):
            plane[:] = feature
        if "context" in outputs:
            families.fill_context_features(out[0], fundus.grid.zoom, outputs["context"])

    fillers: dict[str, Callable[[Floats], None]] = {
        "network": fill_network_features,
        "line-sets": partial(line_sets.fill_line_set_features, levels, settings),
        "enhanced": partial(enhanced.fill_enhanced_features, fundus),
        "ridges": partial(families.fill_ridge_features, source - 128),
        "marks": partial(marks.fill_mark_features, fundus),
        "gradient": partial(families.fill_gradient_feature, levels),
        "intensity": partial(families.fill_intensity_features, source),
        "place": partial(families.fill_position_features, fundus),
    }  # the slowest first, so that the threads finish together
    selected = [family for family in fillers if family in outputs]
    parallel_map(lambda family: fillers[family](outputs[family]), selected)
    return Features(names, values, fundus)
