"""Segment one image: prepare it, score it, and reconstruct the mask."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from napari_retseg.core.array_types import Floats, Mask
from napari_retseg.core.errors import RetsegError
from napari_retseg.core.settings import DEFAULT_METHOD, METHOD_NAMES, SCORE_LIMIT, Thresholds
from napari_retseg.preprocessing.prepared_image import Fundus
from napari_retseg.preprocessing.rim import drop_rim_lines
from napari_retseg.preprocessing.settings import Preparation
from napari_retseg.segmentation.method import Method
from napari_retseg.segmentation.postprocess import reconstruct_plane
from napari_retseg.segmentation.preparation import prepare_fundus

MethodLike = str | PathLike[str] | Method
"""A method's name, a model file's path, or a method or model itself."""


@dataclass(frozen=True, eq=False)
class Result:
    """A segmentation, at the photograph's own size. For a stack the arrays are lazy."""

    mask: Mask
    score: Floats
    """Above 0 means vessel. Outside the field of view it is the lowest score, -10."""
    fov: Mask
    scale: float | None = None
    """The working scale. None for a stack, whose planes each have their own."""
    vessels: str | None = None
    """Whether the vessels were taken to be "dark" or "bright". None for a stack."""


def resolve_method(
    method: MethodLike = DEFAULT_METHOD,
    *,
    preparation: Preparation | None = None,
    thresholds: Thresholds | None = None,
) -> Method:
    """Return the method for a name, path or model, with any non-None settings replaced."""
    selected = method if isinstance(method, Method) else _load_method(method)
    return replace(
        selected,
        preparation=preparation or selected.preparation,
        thresholds=thresholds or selected.thresholds,
    )


def _load_method(name: str | PathLike[str]) -> Method:
    # Each method's libraries are imported only when it is requested.
    if name == "level-set":
        from napari_retseg.segmentation.level_set.method import LevelSet

        return LevelSet()
    from napari_retseg.segmentation.model_loader import load_bundled_model, load_model

    if name in METHOD_NAMES:
        return load_bundled_model(name)
    if not isinstance(name, str | PathLike) or not Path(name).is_file():
        raise RetsegError(
            f"{str(name)!r} is neither a method ({', '.join(METHOD_NAMES)}) nor a model file."
        )
    return load_model(name)


def build_result(fundus: Fundus, score: Floats, thresholds: Thresholds) -> Result:
    """Resample a working score to the image's size, and reconstruct the mask there."""
    bounded = np.clip(score, -SCORE_LIMIT, SCORE_LIMIT)
    drop_rim_lines(bounded, fundus.fov, fundus.grid.zoom)
    full = fundus.grid.restore(bounded, fundus.full_fov, -SCORE_LIMIT)
    mask = reconstruct_plane(full, thresholds)
    if thresholds.low < -SCORE_LIMIT:
        mask &= fundus.full_fov
    return Result(mask, full, fundus.full_fov, fundus.grid.scale, fundus.vessels)


def segment_image(
    image: ArrayLike,
    method: MethodLike = DEFAULT_METHOD,
    *,
    fov: ArrayLike | None = None,
    start: ArrayLike | None = None,
) -> Result:
    """Segment one photograph, (H, W) or (H, W, 3)."""
    selected = resolve_method(method)
    fundus = prepare_fundus(image, selected.preparation, fov)
    if start is None:
        return build_result(fundus, selected.score(fundus), selected.thresholds)
    from napari_retseg.segmentation.level_set.method import LevelSet  # loads numba

    if not isinstance(selected, LevelSet):
        raise RetsegError(f'start requires the method "level-set", got {selected.name!r}.')
    return build_result(fundus, selected.refine(fundus, start), selected.thresholds)
