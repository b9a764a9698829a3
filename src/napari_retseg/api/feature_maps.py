"""Feature maps over an image's whole frame, for display and for use in other programs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import cv2
import numpy as np

from napari_retseg.core.array_types import Array, Floats
from napari_retseg.features.compute import Features, compute_plane_features, list_feature_names
from napari_retseg.features.settings import SCRATCH_PREPARATION, FeatureSettings
from napari_retseg.preprocessing.settings import Preparation
from napari_retseg.segmentation.model_loader import load_bundled_model
from napari_retseg.segmentation.network import Network
from napari_retseg.segmentation.preparation import prepare_fundus
from napari_retseg.stacks.plane_map import (
    Output,
    get_full_resolution,
    get_leading_shape,
    map_planes,
)


@dataclass(frozen=True, eq=False)
class FeatureMaps:
    """The result of ``compute_features``.

    Attributes
    ----------
    names : list of str
        The name of each of the F features.
    values : array
        float32 (F, h, w), or a dask array (F, ..., h, w) for a stack. It spans the whole frame.
    scale : float
        (h, w) is the image's (H, W) times this.
    """

    names: list[str]
    values: Any
    scale: float


def _get_network(settings: FeatureSettings) -> Network | None:
    network = load_bundled_model("network") if "network" in settings.families else None
    return network if isinstance(network, Network) else None


def get_preparation(settings: FeatureSettings) -> Preparation:
    """Return the preparation that training uses with these families."""
    network = _get_network(settings)
    return network.preparation if network else SCRATCH_PREPARATION


def compute_features(
    image: Any,
    settings: FeatureSettings | None = None,
    *,
    fov: Any = None,
    preparation: Preparation | None = None,
) -> FeatureMaps:
    """Compute the features that training uses. They are 0 beyond the field of view.

    The planes of a stack each have a working scale of their own. They are computed at that, and
    then resampled to one scale that suits the stack's size.

    Parameters
    ----------
    image : (..., H, W) or (..., H, W, 3) array
    settings : FeatureSettings, optional
        Which families to compute.
    fov, preparation
        As for ``segment``.

    Returns
    -------
    FeatureMaps
        ``names``, ``scale`` and ``values``, float32 (F, ..., h, w). Lazy for a stack.

    Raises
    ------
    RetsegError
        If the image is blank or shows no retina.
    """
    settings = settings or FeatureSettings()
    preparation = preparation or get_preparation(settings)
    names = list_feature_names(settings, _get_network(settings))
    compute = partial(_compute_image_features, settings, preparation)
    image = get_full_resolution(image)
    leading = get_leading_shape(image)
    frame = image.shape[len(leading) :][:2]
    if not leading:
        features = compute(image, fov)
        scale = features.fundus.grid.scale
        return FeatureMaps(names, _resample_to_frame(features, _scale_shape(frame, scale)), scale)
    scale = preparation.compute_scale(max(frame))
    size = _scale_shape(frame, scale)
    (values,) = map_planes(
        partial(_compute_plane_maps, compute, size),
        image,
        *([] if fov is None else [fov]),
        outputs=[Output(np.float32, (len(names),), size)],
    )
    return FeatureMaps(names, values, scale)


def _scale_shape(frame: tuple[int, ...], scale: float) -> tuple[int, int]:
    return round(frame[0] * scale), round(frame[1] * scale)


def _compute_image_features(
    settings: FeatureSettings, preparation: Preparation, image: Array, fov: Array | None
) -> Features:
    return compute_plane_features(
        prepare_fundus(image, preparation, fov), settings, _get_network(settings)
    )


def _compute_plane_maps(
    compute: Callable[[Array, Array | None], Features],
    size: tuple[int, int],
    image: Array,
    fov: Array | None = None,
) -> Floats:
    return _resample_to_frame(compute(image, fov), size)


def _resample_to_frame(features: Features, size: tuple[int, int]) -> Floats:
    """Each pixel of a grid over the frame takes its nearest working pixel, so no value changes."""
    grid = features.fundus.grid
    step = np.divide(grid.frame, size)
    (dy, dx), (y, x) = step / grid.step, ((step - 1) / 2 - grid.origin) / grid.step
    matrix, flags = np.array([[dx, 0, x], [0, dy, y]]), cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    values = np.empty((len(features.names), *size), np.float32)
    for plane, target in zip(features.values, values, strict=True):
        cv2.warpAffine(plane * features.fundus.fov, matrix, size[::-1], target, flags)
    return values
