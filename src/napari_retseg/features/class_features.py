"""The features from which painted classes are learnt.

Stored classifiers depend on these values, so any change needs a new format version in
``learning.pixel_classifier``. Sizes are in pixels of a field of view 860 across. Each feature is
scaled to be of order 1, passed through ``x / (1 + |x| / 3)`` and stored as int8. That saturation
makes a lesion of higher contrast than any painted one resemble the painted ones.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from napari_retseg.core.anatomy_types import Landmarks
from napari_retseg.core.array_types import Array, Floats, Mask
from napari_retseg.core.jit import compile_kernel
from napari_retseg.core.thread_pool import parallel_map
from napari_retseg.features.background import downsample_plane, estimate_backgrounds, resize_to
from napari_retseg.features.line_sets import compute_line_lengths
from napari_retseg.features.marks import compute_polar_features
from napari_retseg.features.ridges import (
    compute_gradient_magnitude,
    compute_hessian_eigenvalues,
    smooth_plane,
)
from napari_retseg.features.settings import FeatureSettings
from napari_retseg.preprocessing.contrast import find_nearest_inside
from napari_retseg.preprocessing.prepared_image import Fundus
from napari_retseg.preprocessing.rim import erode_rim
from napari_retseg.preprocessing.settings import PAPER_DIAMETER
from napari_retseg.preprocessing.working_grid import Grid

REFERENCE_DIAMETER, MAX_DIAMETER = 860, 960
STEPS_PER_UNIT = 127 / 3
"""The int8 value of a saturated feature of 1."""
_DARK_OFFSET = 8  # grey levels added before the logarithm, to limit noise in dark areas
_LINE_SETS = FeatureSettings(tolerance=5, short_length=11, long_length=21)  # at half resolution

FAMILY_FEATURES = {
    "intensity": (
        "green contrast",
        "green contrast, sigma 1.5",
        "green contrast, sigma 4",
        "local green contrast",
        "local green contrast, sigma 1",
        "local green contrast, sigma 2",
        "global green contrast",
        "illumination",
    ),
    "colour": (
        "red contrast",
        "red contrast, sigma 4",
        "global red contrast",
        "red less green",
        "blue contrast",
        "blue contrast, sigma 4",
        "global blue contrast",
        "blue less green",
    ),
    "extrema": (
        *(f"{name} within {side}" for side in (5, 11) for name in ("maximum", "minimum", "rank")),
        "fraction of the peak",
        "fraction of the trough",
    ),
    "gradient": (
        "gradient",
        "gradient, sigma 3",
        *(f"Hessian {name}, sigma {s}" for s in (1.2, 2.5) for name in ("larger", "smaller")),
        "detail",
        "maximum detail nearby",
    ),
    "context": (
        "bright density",
        "dark density",
        "bright excess",
        "dark excess",
        "spot density, sigma 6",
        "spot density, sigma 20",
    ),
    "line sets": ("longest line", "shortest line", "longest less mean line"),
    "anatomy": (
        "vessel score",
        "vessel fraction, sigma 2",
        "vessel fraction, sigma 6",
        "distance from a vessel",
        "disc edge",
        "distance from the disc",
        "distance from the fovea",
        "distance from the rim",
        "distance from the centre",
        "tangential alignment",
    ),
}
FEATURE_NAMES = tuple(name for names in FAMILY_FEATURES.values() for name in names)


@dataclass(frozen=True, eq=False)
class ClassFeatures:
    """The features of one image, on a grid over its field of view's bounding box."""

    values: Array
    """int8 (F, h, w), in the order of ``FEATURE_NAMES``."""
    grid: Grid
    fov: Mask
    """(h, w)."""
    full_fov: Mask
    """At the image's own size, (H, W)."""

    @property
    def zoom(self) -> float:
        """The factor on sizes that are given for ``REFERENCE_DIAMETER``."""
        return self.grid.diameter * self.grid.scale / REFERENCE_DIAMETER

    def get_plane(self, name: str) -> Floats:
        """One feature, (h, w), from -3 to 3."""
        return self.values[FEATURE_NAMES.index(name)] * np.float32(1 / STEPS_PER_UNIT)

    def get_pixels(self, index: Array) -> Array:
        """int8 (F, n): the features at these flat indices."""
        return self.values.reshape(len(self.values), -1).take(index, axis=1)


def compute_class_features(
    fundus: Fundus, vessel_score: Floats, landmarks: Landmarks
) -> ClassFeatures:
    """Compute every feature. ``vessel_score`` is the network's, on the grid of ``fundus``."""
    source = _FeatureSource(fundus, vessel_score, landmarks)
    families: dict[str, Callable[[], Iterator[Array]]] = {
        "gradient": source.compute_gradient,
        "anatomy": source.compute_anatomy,
        "extrema": source.compute_extrema,
        "intensity": source.compute_intensity,
        "colour": source.compute_colour,
        "context": source.compute_context,
        "line sets": source.compute_line_sets,
    }
    values = np.empty((len(FEATURE_NAMES), *source.fov.shape), np.int8)

    def store_family(family: str) -> None:
        for name, plane in zip(FAMILY_FEATURES[family], families[family](), strict=True):
            full_size = np.ascontiguousarray(resize_to(plane, source.fov.shape), np.float32)
            _quantise(full_size.ravel(), values[FEATURE_NAMES.index(name)].ravel())

    parallel_map(store_family, families)
    return ClassFeatures(values, source.grid, source.fov, fundus.full_fov)


@compile_kernel(error_model="numpy")
def _quantise(values: Floats, out: Array) -> None:
    for i in range(len(values)):
        saturated = np.float32(127) * values[i] / (np.float32(3) + np.abs(values[i]))
        out[i] = np.int32(saturated + np.float32(128.5)) - 128


class _FeatureSource:
    """The intermediate images that the families share. A family may yield reduced planes."""

    def __init__(self, fundus: Fundus, vessel_score: Floats, landmarks: Landmarks) -> None:
        diameter = fundus.grid.diameter
        level = fundus.pyramid.get_level(
            np.clip(diameter, min(PAPER_DIAMETER, 2 * diameter), MAX_DIAMETER)
        )
        self.grid, self.fov, self.landmarks = level.grid, level.fov, landmarks
        self.zoom = zoom = float(level.diameter / REFERENCE_DIAMETER)
        shape = self.fov.shape
        core = erode_rim(self.fov, max(round(4 * zoom), 2))
        core = core if core.any() else self.fov
        colour = level.colour.reshape(-1, 3).take(find_nearest_inside(core), axis=0)
        log_colour = cv2.log(np.maximum(colour, 0) + _DARK_OFFSET)

        self.vessel_score = resize_to(vessel_score, shape)
        vessels = (self.vessel_score > 0) & self.fov
        self.vessels = vessels.astype(np.float32)
        self.vessel_free = 1 - cv2.dilate(self.vessels, cv2.getStructuringElement(1, (3, 3)))
        self.half_fov = downsample_plane(self.fov.astype(np.float32), 2) > 0.5
        disc = landmarks.disc
        self.disc_distance = self._compute_distance(
            (disc.row, disc.column) if disc else None, disc.radius if disc else 1
        )
        retina = self.half_fov & (self.disc_distance > 1.2)
        backgrounds = estimate_backgrounds(
            log_colour, self.vessel_free, retina if retina.any() else self.half_fov, zoom
        )

        log_green = cv2.extractChannel(log_colour, 1)
        local, regional = (
            log_green - resize_to(cv2.extractChannel(background, 1), shape)
            for background in backgrounds[:2]
        )
        sample = np.flatnonzero(core.ravel()[::7]) * 7 if core.sum() > 999 else np.flatnonzero(core)
        unit = _estimate_contrast_unit(
            self._blur(local, 1).take(sample), regional.take(sample), vessels.take(sample)
        )
        self.local, self.regional, self.green = local / unit, regional / unit, log_green / unit
        self.smooth = self._blur(self.regional, 0.8)
        self.blurred = self._blur(self.regional, 1.5)
        self.hessian = compute_hessian_eigenvalues(self.regional, 1.2 * zoom)

        half = downsample_plane(log_colour, 2)
        self.half_contrast, self.half_global = (
            cv2.split((half - resize_to(background, half.shape)) / unit)
            for background in backgrounds[1:]
        )
        lighting = resize_to(cv2.extractChannel(backgrounds.regional, 1), half.shape)
        self.lighting = lighting - np.median(lighting[self.half_fov][::5])

    def _compute_distance(self, point: tuple[float, float] | None, unit: float) -> Floats:
        """At half resolution, the distance from a point of the image. Large if it is None."""
        if point is None:
            return np.full(self.half_fov.shape, 100, np.float32)
        y, x = (
            ((box.start + (np.arange(side) + 0.5) * (extent / side) - 0.5 - centre) / unit) ** 2
            for box, extent, side, centre in zip(
                self.grid.box, self.grid.extent, self.half_fov.shape, point, strict=True
            )
        )
        return np.sqrt(np.add.outer(y, x, dtype=np.float32))

    def _blur(self, plane: Floats, sigma: float) -> Floats:
        """A Gaussian of ``sigma`` reference pixels. A wide one returns a reduced plane."""
        pixels = sigma * self.zoom * len(plane) / len(self.fov)
        return (
            smooth_plane(downsample_plane(plane, pixels / 1.5), 1.5)
            if pixels > 2.9
            else smooth_plane(plane, pixels)
        )

    def _make_square(self, side: int) -> Array:
        return np.ones((2 * max(round(side // 2 * self.zoom), 1) + 1,) * 2, np.uint8)

    def compute_intensity(self) -> Iterator[Array]:
        yield from (self.regional, self.blurred, self._blur(self.regional, 4))
        yield from (self.local, self._blur(self.local, 1), self._blur(self.local, 2))
        yield self._blur(self.half_global[1], 2)
        yield 4 * self.lighting

    def compute_colour(self) -> Iterator[Array]:
        green = self.half_contrast[1]
        green_deviation = np.median(np.abs(green[self.half_fov][::3])) + 1e-3
        for channel in (0, 2):
            contrast = self.half_contrast[channel]
            deviation = np.median(np.abs(contrast[self.half_fov][::3])) + 0.1 * green_deviation
            gain = np.float32(np.sqrt(green_deviation / deviation))
            yield gain * self._blur(contrast, 1.3)
            yield gain * self._blur(contrast, 4)
            yield gain * self._blur(self.half_global[channel], 2)
            yield self._blur(2 * contrast - green, 1.3)

    def compute_extrema(self) -> Iterator[Array]:
        for side in (5, 11):
            square = self._make_square(side)
            highest, lowest = cv2.dilate(self.smooth, square), cv2.erode(self.smooth, square)
            yield from (highest, lowest, 2 * (self.smooth - lowest) / (highest - lowest + 1))
        yield 2 * np.maximum(self.smooth, 0) / (np.abs(highest) + 1)
        yield -2 * np.minimum(self.smooth, 0) / (np.abs(lowest) + 1)

    def compute_gradient(self) -> Iterator[Array]:
        gradient = 2 * compute_gradient_magnitude(self.green, 0.8 * self.zoom)
        yield from (gradient, self._blur(gradient, 3))
        yield from (3 * eigenvalue for eigenvalue in self.hessian)
        half = downsample_plane(self.regional, 2)
        yield from (
            3 * eigenvalue for eigenvalue in compute_hessian_eigenvalues(half, 1.2 * self.zoom)
        )
        detail = 3 * (self._blur(self.local, 0.7) - self._blur(self.local, 2))
        yield from (detail, cv2.dilate(detail * self.vessel_free, self._make_square(7)))

    def compute_context(self) -> Iterator[Array]:
        """Lesions cluster, so the density of similar detail nearby is evidence for a faint one."""
        retina = (self.disc_distance > 1.3) & self.half_fov

        def compute_density(excess: Floats, sigma: float) -> Floats:
            clipped = np.clip(excess, 0, 2)
            return 3 * np.sqrt(self._blur(downsample_plane(clipped, 2) * retina, sigma))

        yield compute_density(self.local - 1.3, 14)
        yield compute_density((-1.2 - self.blurred) * self.vessel_free, 14)
        outside_disc = resize_to(np.clip(4 * (self.disc_distance - 1.1), 0, 1), self.fov.shape)
        yield np.maximum(self.smooth, 0) * outside_disc / 12
        yield self._blur(np.maximum(-self.blurred, 0) * self.vessel_free, 2) / 8
        spots = (-3 * self.hessian[0] - 0.3) * self.vessel_free
        yield from (2 * compute_density(spots, sigma) for sigma in (6, 20))

    def compute_line_sets(self) -> Iterator[Array]:
        contrast = downsample_plane(self.blurred, 2 * self.zoom)
        levels = cv2.convertScaleAbs(128 + 30 * contrast / (3 + np.abs(contrast)))
        longest, shortest, mean = compute_line_lengths(levels, _LINE_SETS)
        yield from ((longest - 11) / 10, (shortest - 11) / 10, (longest - mean) / 5)

    def compute_anatomy(self) -> Iterator[Array]:
        yield np.clip(self.vessel_score, -6, 3) / 3
        yield from (2 * self._blur(self.vessels, sigma) for sigma in (2, 6))
        distance = cv2.distanceTransform((self.vessels == 0).view(np.uint8), cv2.DIST_L2, 3)
        yield np.minimum(distance / np.float32(4 * self.zoom), 8)
        yield 2 * (1.6 - np.clip(self.disc_distance, 0.8, 1.6))
        yield (4 - np.minimum(self.disc_distance, 4)) / 2
        fovea_distance = self._compute_distance(self.landmarks.fovea, 0.08 * self.grid.diameter)
        yield 2 * (1 - np.minimum(fovea_distance, 1))
        # The frame's edge is no rim: it may cut the field of view.
        rim_distance = cv2.distanceTransform(self.half_fov.view(np.uint8), cv2.DIST_L2, 3)
        yield 2 - np.minimum(rim_distance / np.float32(10 * self.zoom), 2)
        yield from compute_polar_features(downsample_plane(self.regional, 2), 1.6 * self.zoom)


def _estimate_contrast_unit(local: Floats, regional: Floats, is_vessel: Mask) -> np.float32:
    """The log contrast that counts as 1, from a sample of pixels.

    It is the geometric mean of the background's texture and the vessels' depth. Haze lowers both,
    and lesions hardly change either.
    """
    texture = np.median(np.abs(local[~is_vessel])) if not is_vessel.all() else 0.0
    depth = np.percentile(-regional[is_vessel], 75) if is_vessel.any() else 0.0
    texture = max(float(texture), 0.002)
    return np.float32(1.15 * np.sqrt(texture * max(float(depth), 8 * texture)))
