"""The npe2 reader: a photograph, a mask, a directory of either as one lazy stack, or a study."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import napari
from napari.components import ViewerModel
from napari.layers import Layer
from napari.utils.notifications import show_warning

from napari_retseg.core import colours
from napari_retseg.core.array_types import Array
from napari_retseg.core.errors import RetsegError
from napari_retseg.io.file_scan import Skipped, list_images
from napari_retseg.io.image_info import Paths, PlaneInfo
from napari_retseg.io.image_reader import read_image
from napari_retseg.io.mask_io import looks_like_mask
from napari_retseg.io.stack_reader import stack_files
from napari_retseg.study.database import is_study
from napari_retseg.widgets.layers.captions import show_captions
from napari_retseg.widgets.layers.layer_events import connect_layer_events
from napari_retseg.widgets.layers.layer_factory import make_label_colormap
from napari_retseg.widgets.layers.layer_state import (
    STATE_KEY,
    LayerState,
    get_state,
    is_source_image,
)
from napari_retseg.widgets.layers.plane_cache import as_dask, cache_planes

LayerData = tuple[Any, dict[str, Any], str]
_MAX_LISTED_FILES = 3
_LABEL_COLOURS = (colours.VESSEL, colours.DISC, colours.ARTERY, colours.VEIN, colours.CROSSING)
"""napari's own first colour is brown, which cannot be seen on a fundus."""


def get_reader(path: str | list[str]) -> Callable[[str | list[str]], list[Any]] | None:
    """Return the reader for ``path``, or None for a zarr array, which napari reads."""
    first = Path(path if isinstance(path, str) else path[0])
    if first.suffix.lower() == ".zarr":
        return None
    return _open_in_review if is_study(first) else _read_into_current_viewer


def _open_in_review(paths: str | list[str]) -> list[Any]:
    from napari_retseg.widgets.panels.review import open_review

    if (viewer := napari.current_viewer()) is None:
        raise RetsegError(f"{paths} is a study, which opens in Review and so needs a window.")
    open_review(viewer, Path(paths if isinstance(paths, str) else paths[0]))
    return [(None,)]  # npe2's value for no layers


def _read_into_current_viewer(paths: str | list[str]) -> list[LayerData]:
    return read_layers(paths, napari.current_viewer())


def read_layers(paths: Paths, viewer: ViewerModel | None = None) -> list[LayerData]:
    """Return one layer's data. Masks are aligned with their images, if ``viewer`` has those."""
    listing = list_images(paths)
    planes, first = listing.planes, _read_first_image(listing.planes)
    named = Path(paths) if isinstance(paths, str | Path) else planes[0].file.parent
    is_single = len(planes) == 1
    options: dict[str, Any] = {"cache": False} | _get_calibration(planes)
    options["name"] = planes[0].file.stem if is_single else named.absolute().name
    if not is_single:
        options["axis_labels"] = ("file", "y", "x")
    if listing.skipped:
        show_warning(_describe_skipped(listing.skipped))
    if viewer is not None:
        connect_layer_events(viewer)
        show_captions(viewer)

    if looks_like_mask(first):
        from napari_retseg.widgets.layers.label_pairing import (
            open_labels,  # loads the study's libraries
        )

        photographs = [] if viewer is None else list(filter(_can_pair, viewer.layers))
        labels, state, geometry = open_labels(planes, photographs)
        style = {"metadata": {STATE_KEY: state}, "colormap": make_label_colormap(*_LABEL_COLOURS)}
        return [(labels, options | geometry | style, "labels")]
    data: Any = first
    state = LayerState(planes=planes)
    options["metadata"] = {STATE_KEY: state}
    if not is_single:
        stack = stack_files(planes)
        report = partial(_warn_without_directory, planes[0].file.parent)
        data = as_dask(cache_planes(stack, report=report, rgb=stack.ndim == 4)[0])
        state.captions = [plane.name for plane in planes]
    options["rgb"] = data.ndim == (3 if is_single else 4)
    options["contrast_limits"] = _get_contrast_limits(planes, first, data.dtype.name)
    return [(data, options, "image")]


def _can_pair(layer: Layer) -> bool:
    return is_source_image(layer) and not get_state(layer).is_review_image


def _warn_without_directory(directory: Path, message: str) -> None:
    """napari shows only the start of a notice, which a long path would fill."""
    show_warning(message.replace(f"{directory}{os.sep}", ""))


def _get_calibration(planes: Sequence[PlaneInfo]) -> dict[str, Any]:
    """Return a scale in micrometres, if all the images state the same one."""
    spacings = {plane.spacing for plane in planes if not plane.error}
    spacing = spacings.pop() if len(spacings) == 1 else None
    if spacing is None:
        return {}
    if len(planes) == 1:
        return {"scale": spacing, "units": ("um", "um")}
    return {"scale": (1, *spacing), "units": ("pixel", "um", "um")}


def _get_contrast_limits(
    planes: Sequence[PlaneInfo], first: Array, dtype: str
) -> tuple[float, float]:
    if dtype == "uint8":
        return 0, 255
    # Mixed depths are brought to the range of the stack's type. A single one is left as it is.
    mixed = len({plane.dtype for plane in planes if not plane.error}) > 1
    maximum = {"uint16": 2**16 - 1, "float32": 1}[dtype] if mixed else first.max()
    return min(float(first.min()), 0), float(maximum) or 1


def _describe_skipped(skipped: Sequence[Skipped]) -> str:
    lines = [f"Skipped {item.file.name}: {item.reason}." for item in skipped[:_MAX_LISTED_FILES]]
    if len(skipped) > _MAX_LISTED_FILES:
        lines.append(f"Skipped {len(skipped) - _MAX_LISTED_FILES} more.")
    return " ".join(lines)


def _read_first_image(planes: Sequence[PlaneInfo]) -> Array:
    failure = None
    for plane in planes:
        try:
            return read_image(plane.file, plane.page or 0)
        except RetsegError as error:
            failure = failure or error
    raise failure or RetsegError("There are no images.")
