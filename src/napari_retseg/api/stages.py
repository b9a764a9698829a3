"""The stages as scripts call them: eagerly for one image, and lazily for a stack."""

import json
from functools import partial
from typing import Any

import numpy as np

from napari_retseg.core.array_types import Array
from napari_retseg.core.settings import DEFAULT_METHOD, Thresholds
from napari_retseg.preprocessing.settings import Preparation
from napari_retseg.segmentation.pipeline import MethodLike, Result, resolve_method, segment_image
from napari_retseg.segmentation.postprocess import reconstruct_plane
from napari_retseg.segmentation.preparation import field_of_view as find_plane_fov
from napari_retseg.stacks.plane_map import (
    Output,
    get_full_resolution,
    get_leading_shape,
    map_planes,
)


def segment(
    image: Any,
    method: MethodLike = DEFAULT_METHOD,
    *,
    fov: Any = None,
    start: Any = None,
    preparation: Preparation | None = None,
    thresholds: Thresholds | None = None,
) -> Result:
    """Segment the vessels in a photograph, or lazily in a stack of them.

    Parameters
    ----------
    image
        (..., H, W) or (..., H, W, 3).
    method
        "network", "svm", "level-set", a model, or a model file's path.
    fov
        Replaces the automatic field of view: (H, W), or one for each plane.
    start
        For the level set: a mask to refine, shaped like ``fov``.
    preparation, thresholds
        Replace the method's own.

    Returns
    -------
    Result
        ``mask``, ``score`` and ``fov``, each (..., H, W). Computed together, as in
        ``dask.compute(result.mask, result.score)``, they segment each plane once.

    Raises
    ------
    RetsegError
        If the image is blank or shows no retina, a mask has another shape, or ``method`` is
        unknown.
    """
    selected = resolve_method(method, preparation=preparation, thresholds=thresholds)
    image = get_full_resolution(image)
    masks_by_name = {
        name: get_full_resolution(mask_data)
        for name, mask_data in {"fov": fov, "start": start}.items()
        if mask_data is not None
    }
    if not get_leading_shape(image):
        return segment_image(image, selected, **masks_by_name)
    mask, score, fovs = map_planes(
        partial(_segment_plane, selected, list(masks_by_name)),
        image,
        *masks_by_name.values(),
        outputs=[Output(bool), Output(np.float32), Output(bool)],
        token=f"segment {list(masks_by_name)} {json.dumps(selected.describe())}",
    )
    return Result(mask, score, fovs)


def field_of_view(image: Any) -> Any:
    """Find the part of an image that shows retina. Lazy for a stack.

    Parameters
    ----------
    image : (..., H, W) or (..., H, W, 3) array

    Returns
    -------
    (..., H, W) bool array

    Raises
    ------
    RetsegError
        If the image is blank or tiny, or holds several photographs.
    """
    return map_planes(find_plane_fov, image, outputs=[Output(bool)], token="fov")[0]


def reconstruct(score: Any, low: float, high: float, min_size: int = Thresholds.min_size) -> Any:
    """Threshold a score with hysteresis. Lazy for a stack.

    Parameters
    ----------
    score : (..., H, W) array
    low, high : float
        Each 8-connected region above ``low`` is kept if it has a pixel above ``high``.
    min_size : int
        Regions of fewer pixels are dropped.

    Returns
    -------
    (..., H, W) bool array

    Raises
    ------
    RetsegError
        If ``low`` is above ``high``.
    """
    thresholds = Thresholds(low, high, min_size)
    reconstruct_one = partial(reconstruct_plane, thresholds=thresholds)
    return map_planes(
        reconstruct_one, score, outputs=[Output(bool)], rgb=False, token=repr(thresholds)
    )[0]


def _segment_plane(
    method: MethodLike, names: list[str], image: Array, *masks: Array
) -> tuple[Array, ...]:
    result = segment_image(image, method, **dict(zip(names, masks, strict=True)))
    return result.mask, result.score, result.fov
