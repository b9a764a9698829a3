"""``analyse``: an Eye for one image, or lazily one for each plane of a stack."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, overload

import numpy as np

from napari_retseg.core.array_types import Array
from napari_retseg.core.channel_axis import is_channels_first
from napari_retseg.core.errors import RetsegError
from napari_retseg.core.settings import DEFAULT_METHOD, Thresholds
from napari_retseg.core.units import check_pixel_size
from napari_retseg.eye.eye import Eye
from napari_retseg.eye.predictions import Predictions
from napari_retseg.morphometry.settings import Measuring
from napari_retseg.preprocessing.prepared_image import as_mask
from napari_retseg.preprocessing.settings import Preparation
from napari_retseg.segmentation.mask_validation import check_mask
from napari_retseg.segmentation.method import Method
from napari_retseg.segmentation.pipeline import MethodLike, resolve_method
from napari_retseg.stacks.plane_map import (
    Output,
    get_full_resolution,
    get_leading_shape,
    map_planes,
)

if TYPE_CHECKING:
    import dask.array as da
    from pandas import DataFrame

    from napari_retseg.learning.pixel_classifier import ClassifierLike, PixelClassifier

_IMAGE_PARTS = {
    "mask": bool,
    "fov": bool,
    "arteries": bool,
    "veins": bool,
    "classes": np.uint8,
    "confidence": np.uint8,
    "painted": np.uint8,
    "disc_mask": bool,
}
_VALUES = ("disc", "cup", "fovea", "side", "quality")


class _AnalyseOptions(TypedDict, total=False):
    """The keyword-only parameters of ``analyse``, for its overloads."""

    fov: Any
    mask: Any
    side: str | None
    preparation: Preparation | None
    thresholds: Thresholds | None
    measuring: Measuring | None
    measure_rejects: bool
    classifier: ClassifierLike | None


@overload
def analyse(
    image: Array,
    pixel_size: float | Sequence[float] | None = None,
    method: MethodLike = DEFAULT_METHOD,
    **options: Unpack[_AnalyseOptions],
) -> Eye: ...


@overload
def analyse(
    image: da.Array | Sequence[Array],
    pixel_size: float | Sequence[float] | None = None,
    method: MethodLike = DEFAULT_METHOD,
    **options: Unpack[_AnalyseOptions],
) -> Eyes: ...


def analyse(
    image: Any,
    pixel_size: float | Sequence[float] | None = None,
    method: MethodLike = DEFAULT_METHOD,
    *,
    fov: Any = None,
    mask: Any = None,
    side: str | None = None,
    preparation: Preparation | None = None,
    thresholds: Thresholds | None = None,
    measuring: Measuring | None = None,
    measure_rejects: bool = False,
    classifier: ClassifierLike | None = None,
) -> Eye | Eyes:
    """Find the vessels, arteries and veins, disc, fovea, side and quality of a photograph.

    Parameters
    ----------
    image : (..., H, W) or (..., H, W, 3) array
        NumPy, dask, zarr or multiscale data.
    pixel_size : float or (float, float), optional
        Micrometres per pixel, or per row and per column. Without it, lengths are in pixels.
    method, fov, preparation, thresholds
        As for ``segment``.
    mask
        A vessel mask to use in place of segmenting. Shaped like ``fov``.
    side
        "left" or "right", if it is known, as from DICOM. It overrides the predicted side, and
        a disagreement is among the Eye's ``doubts``.
    measuring
        As ``settings`` for ``measure``.
    measure_rejects
        Give numbers even if the quality is graded "reject".
    classifier
        A classifier of painted classes, or its file. It adds ``painted`` to the Eye, and
        ``<class>_area`` and ``<class>_count`` to its summary and regions.

    Returns
    -------
    Eye or Eyes
        An Eye for one image, whose numbers are measured on first access, and ``Eyes`` for a stack.
        Array types carry no shape, so a type checker assumes that a NumPy array is one image, and
        that a dask array or a list is a stack.

    Raises
    ------
    RetsegError
        If the image shows no retina, a mask does not fit it, or ``pixel_size`` is impossible.
    """
    if pixel_size is not None:
        check_pixel_size(pixel_size)
    if side not in ("left", "right", None):
        raise RetsegError(f'side must be "left", "right" or None, got {side!r}.')
    selected = None
    if mask is None:
        selected = resolve_method(method, preparation=preparation, thresholds=thresholds)
        preparation = selected.preparation
    if classifier is not None:
        from napari_retseg.learning.pixel_classifier import resolve_classifier  # imports numba

        classifier = resolve_classifier(classifier)
    options = {
        "pixel_size": pixel_size,
        "laterality": side,
        "measuring": measuring or Measuring(),
        "measure_rejects": measure_rejects,
    }
    masks = {"fov": fov, "mask": mask}
    supplied = {
        part: get_full_resolution(value) for part, value in masks.items() if value is not None
    }
    analysis = _Analysis(
        selected, preparation or Preparation(), classifier, tuple(supplied), options
    )
    image = get_full_resolution(image)
    if get_leading_shape(image):
        return Eyes(analysis, image, list(supplied.values()))
    eye = analysis(image, *supplied.values())
    if pixel_size is not None:
        check_pixel_size(pixel_size, eye.predictions.fundus.grid.diameter)
    _ = eye.vessel_classes, eye.disc, eye.quality  # raises now for invalid input
    return eye


@dataclass(frozen=True)
class _Analysis:
    """Makes the Eye of one plane, from it and the masks that ``mask_names`` lists."""

    method: Method | None
    preparation: Preparation
    classifier: PixelClassifier | None
    mask_names: tuple[str, ...]
    options: Mapping[str, Any]

    def __call__(self, image: Any, *masks: Any) -> Eye:
        # A copy, since the caller may change the array before it is measured.
        pixels = np.array(
            np.moveaxis(image, 0, -1) if is_channels_first(image) else image, order="C"
        )
        pixels.flags.writeable = False
        parts = {}
        for part, values in zip(self.mask_names, masks, strict=True):
            if part == "mask":
                check_mask(values, pixels)
            description = "mask" if part == "mask" else "field of view"
            parts[part] = as_mask(values, pixels.shape[:2], description)
        predictions = Predictions(pixels, self.method, self.preparation, self.classifier)
        predictions.supply_parts(**parts)
        if "mask" in parts:
            predictions.supply_parts(mask=predictions.remove_not_vessel(parts["mask"]))
        return Eye(predictions, **self.options)

    def compute_arrays(self, image: Array, *masks: Array) -> tuple[Array, ...]:
        eye = self(image, *masks)
        disc_mask = eye.disc.mask if eye.disc else np.zeros(eye.shape, bool)
        return tuple(
            disc_mask if name == "disc_mask" else np.array(getattr(eye, name))
            for name in _IMAGE_PARTS
        )


class Eyes:
    """The Eyes of a stack. No plane is read until it is accessed.

    ``eyes[i]`` is one plane's Eye. ``mask``, ``fov``, ``arteries``, ``veins``, ``classes``,
    ``confidence``, ``painted`` and ``disc_mask`` are dask arrays, (..., H, W); computed in one
    ``dask.compute`` they analyse each plane once. ``disc``, ``cup``, ``fovea``, ``side`` and
    ``quality`` are dask arrays of objects, with the stack's leading ``shape``.

    Attributes
    ----------
    shape : tuple of int
        The stack's leading axes.
    """

    def __init__(self, analysis: _Analysis, image: Any, masks: Sequence[Any]) -> None:
        self._analysis, self._image, self._masks = analysis, image, masks
        self.shape = get_leading_shape(image)
        method = analysis.method.describe() if analysis.method else repr(analysis.preparation)
        digest = analysis.classifier and analysis.classifier.digest
        arrays = map_planes(
            analysis.compute_arrays,
            image,
            *masks,
            outputs=[Output(dtype) for dtype in _IMAGE_PARTS.values()],
            token=f"analyse {analysis.mask_names} {json.dumps(method)} {digest}",
        )
        vars(self).update(zip(_IMAGE_PARTS, arrays, strict=True))

    def __getitem__(self, index: int | tuple[int, ...]) -> Eye:
        plane_index = index if isinstance(index, tuple) else (index,)
        if len(plane_index) != len(self.shape) or not all(
            isinstance(i, int | np.integer) for i in plane_index
        ):
            raise RetsegError(
                f"index must have an integer for each axis of {self.shape}, got {index!r}."
            )
        masks = [np.asarray(mask if mask.ndim == 2 else mask[plane_index]) for mask in self._masks]
        return self._analysis(np.asarray(self._image[plane_index]), *masks)

    def __len__(self) -> int:
        return int(np.prod(self.shape))

    def __iter__(self) -> Iterator[Eye]:
        return (self[index] for index in np.ndindex(self.shape))

    def __getattr__(self, name: str) -> da.Array:
        if name not in _VALUES:
            raise AttributeError(f"'Eyes' object has no attribute {name!r}")
        import dask.array as da

        numbers = da.arange(len(self), chunks=1).reshape(self.shape)
        meta = np.empty((0,) * len(self.shape), object)
        return numbers.map_blocks(
            partial(_get_plane_value, self, name), meta=meta, name=f"{name}-{self._name}"
        )

    @property
    def _name(self) -> str:
        return f"{vars(self)['mask'].name}-{self._analysis.options['laterality']}"

    @property
    def summary(self) -> DataFrame:
        """A row for each plane. This analyses them all."""
        return self._tables[0]

    @property
    def segments(self) -> DataFrame:
        """Every plane's segments, indexed first by the plane. This analyses them all."""
        return self._tables[1]

    @cached_property
    def _tables(self) -> tuple[DataFrame, DataFrame]:
        import pandas as pd

        summaries, segments = zip(*((eye.summary, eye.segments) for eye in self), strict=True)
        planes = [index if len(index) > 1 else index[0] for index in np.ndindex(self.shape)]
        return pd.DataFrame(summaries, pd.Index(planes)), pd.concat(segments, keys=planes)

    def __repr__(self) -> str:
        return f"<Eyes {self.shape}>"


def _get_plane_value(eyes: Eyes, name: str, number: Array) -> Array:
    block = np.empty(number.shape, object)
    block[(0,) * block.ndim] = getattr(eyes[np.unravel_index(number.item(), eyes.shape)], name)
    return block
