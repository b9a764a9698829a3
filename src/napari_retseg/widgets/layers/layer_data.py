"""Reading a layer's pixels, planes and calibration."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer

from napari_retseg.core.array_types import Array
from napari_retseg.core.channel_axis import is_channels_first, is_rgb
from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.image_planes import ImagePlanes
from napari_retseg.io.image_info import PlaneInfo
from napari_retseg.stacks.plane_map import get_full_resolution
from napari_retseg.stacks.plane_stack import Index, read_plane
from napari_retseg.widgets.layers.editable_stack import EditableStack
from napari_retseg.widgets.layers.layer_state import get_source, get_state
from napari_retseg.widgets.layers.plane_cache import PlaneData, ViewerArray


def get_data(layer: Layer) -> Any:
    """Return a layer's pixels at full resolution, unread if they are lazy."""
    data = get_full_resolution(layer.data)
    if isinstance(layer, Image) and is_rgb(data.shape) and not layer.rgb:
        raise RetsegError(f"{layer.name} has its colours as an axis. Open it as an RGB image.")
    if _has_single_channel_axis(layer):
        raise RetsegError(f"{layer.name} has shape {data.shape}. Drop its last axis.")
    if isinstance(layer, Image) and is_channels_first(data):
        return np.moveaxis(data, 0, -1)
    return data.stack if isinstance(data, ViewerArray) and data.stack is not None else data


def copy_data(layer: Layer) -> Any:
    """Return ``get_data``, with painted planes copied, for a lazy result that may replace it."""
    data = get_data(layer)
    return deepcopy(data) if isinstance(data, EditableStack) else data


def _has_single_channel_axis(layer: Layer) -> bool:
    return isinstance(layer, Image | Labels) and layer.ndim > 2 and layer.level_shapes[0][-1] == 1


def drop_single_channel_axis(layer: Layer) -> None:
    """Reshape (..., H, W, 1), which napari shows as single columns, to (..., H, W)."""
    if _has_single_channel_axis(layer) and not layer.multiscale:
        transform = {name: getattr(layer, name)[:-1] for name in ("scale", "translate", "units")}
        layer.data = layer.data[..., 0]
        for name, values in transform.items():
            setattr(layer, name, values)


def get_shape(layer: Layer) -> tuple[int, ...]:
    """Return (..., H, W), without the colour axis."""
    data = get_full_resolution(layer.data)
    if isinstance(layer, Image) and is_channels_first(data):
        return tuple(data.shape[1:])
    return tuple(data.shape[: layer.ndim])


def check_shapes(first: Layer, second: Layer) -> None:
    if get_shape(first) != get_shape(second):
        raise RetsegError(
            f"{first.name} has shape {get_shape(first)}, but {second.name} has {get_shape(second)}."
        )


def get_pixel_size(layer: Layer) -> tuple[float, ...] | None:
    """Return micrometres per row and per column, if the layer's units are lengths."""
    if not all(unit.dimensionality == {"[length]": 1} for unit in layer.units[-2:]):
        return None
    metric = [(1 * unit).m_as("um") for unit in layer.units[-2:]]
    corner = np.array(layer.data_to_world(np.zeros(layer.ndim)))
    steps = (layer.data_to_world(axis) - corner for axis in np.eye(layer.ndim)[-2:])
    return tuple(float(np.hypot(*(step[-2:] * metric))) for step in steps)


def make_plane_infos(
    planes: Sequence[PlaneInfo], layer_name: str, shape: tuple[int, ...]
) -> Sequence[PlaneInfo]:
    """Return ``planes`` if they fit ``shape``, or else file names made from ``layer_name``."""
    count = int(np.prod(shape[:-2]))
    if len(planes) == count:
        return planes
    file = Path("".join("_" if c in '<>:"/\\|?*' else c for c in layer_name) + ".png")
    return [PlaneInfo(file, page if count > 1 else None, shape[-2:]) for page in range(count)]


def get_plane_infos(layer: Layer) -> Sequence[PlaneInfo]:
    source = get_source(layer)
    raster = layer if isinstance(layer, Image | Labels) else source
    path, files = source.source.path, get_state(raster).planes
    planes = make_plane_infos(files, Path(path).stem if path else source.name, get_shape(raster))
    if path and len(planes) == 1 and not files and Path(path).is_file():
        return [replace(planes[0], file=Path(path).absolute())]  # opened by another reader
    return planes


def get_image_planes(layer: Layer) -> ImagePlanes:
    """Return a layer's planes for use on any thread. Opened labels are taken as unpainted."""
    edits, shape = get_edits(layer), get_shape(layer)
    return ImagePlanes(
        get_data(layer) if edits is None else edits.base,
        get_plane_infos(layer),
        shape,
        is_padded=bool(get_state(layer).planes) and len(shape) > 2,
        is_labels=isinstance(layer, Labels),
    )


def get_plane_index(viewer: ViewerModel, layer: Layer) -> Index:
    """Return the index of the displayed plane of ``layer``, or of the nearest one."""
    if not (leading := get_shape(layer)[:-2]):
        return ()
    position = np.rint(layer.world_to_data(viewer.dims.point))[:-2]
    return tuple(int(i) for i in np.clip(position, 0, np.array(leading) - 1))


def read_label_plane(labels: PlaneData, index: Index) -> Array:
    """Read one plane of grey data. A 2D array applies to every plane of a stack."""
    return read_plane(labels, index if labels.ndim > 2 else ())


def get_edits(layer: Layer) -> EditableStack | None:
    """Return a Labels layer's paint buffer. None means that all of its content is the user's."""
    if isinstance(layer.data, EditableStack):
        return layer.data
    edits = get_state(layer).edits
    if edits is None or not isinstance(layer.data, np.ndarray) or layer.data.shape != edits.shape:
        return None
    edits.set_buffer((), layer.data)  # a script may have assigned another array
    return edits


def list_edited_planes(layer: Labels) -> list[Index]:
    """Return the planes that differ from the layer's prediction or file."""
    edits = get_edits(layer)
    return list_painted_planes(get_data(layer)) if edits is None else edits.list_edited_planes()


def list_painted_planes(labels: PlaneData) -> list[Index]:
    """Return the planes of strokes or masks that hold a non-zero label."""
    if isinstance(labels, EditableStack) and labels.starts_empty:
        candidates = labels.list_edited_planes()
    else:
        candidates = list(np.ndindex(labels.shape[:-2]))
    return [index for index in candidates if read_plane(labels, index).any()]
