"""The npe2 writer: a Labels layer as a PNG, a directory of PNGs, or zarr."""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from napari.utils import progress

from napari_retseg.core.errors import RetsegError
from napari_retseg.io.atomic_write import move_to_archive, write_atomically
from napari_retseg.io.image_info import PlaneInfo
from napari_retseg.io.label_directories import LabelFile, check_not_an_image, write_label_directory
from napari_retseg.io.mask_io import encode_labels
from napari_retseg.stacks.plane_map import get_full_resolution
from napari_retseg.stacks.plane_stack import get_plane_number, read_plane
from napari_retseg.study.study import Study
from napari_retseg.widgets.layers.editable_stack import EditableStack
from napari_retseg.widgets.layers.layer_data import make_plane_infos
from napari_retseg.widgets.layers.layer_state import STATE_KEY, LayerState
from napari_retseg.widgets.layers.plane_cache import PlaneData
from napari_retseg.widgets.layers.roles import FOV, VESSELS
from napari_retseg.widgets.layers.study_export import (
    check_mask_owner,
    correct_study_mask,
    find_study,
    require_numbers,
)


def write_labels(path: str, data: PlaneData, attributes: dict[str, Any]) -> list[str]:
    """Write a Labels layer. A stack saved as ``masks`` or ``masks.png`` becomes a directory."""
    state = attributes["metadata"].get(STATE_KEY) or LayerState()
    # A duplicate that was never displayed still has its original's state, but not its data.
    edits = data if isinstance(data, EditableStack) else state.edits
    is_tracked = edits is not None and (edits is data or edits.get_buffer(()) is data)
    try:
        is_flushed = is_tracked and state.autosave is not None and state.autosave.flush()
        written = _write_by_suffix(path, data, attributes["name"], state)
    except RetsegError as error:  # napari takes a ValueError to mean that there is no writer
        raise OSError(str(error)) from error
    if is_flushed and edits is not None and state.autosave:
        state.autosave.mark_saved(state.role, edits.list_edited_planes())
    return written


def write_labels_for_napari(
    path: str, data: PlaneData, attributes: dict[str, Any]
) -> str | list[str] | None:
    """Replace napari's own Labels writer, which cannot write a PNG."""
    if Path(path).suffix.lower() == ".png":
        return write_labels(path, data, attributes)
    from napari_builtins.io import napari_write_labels

    return napari_write_labels(path, data, attributes)


def _correct_study(study: Study, data: PlaneData, planes: Sequence[PlaneInfo]) -> list[str]:
    """Apply the painted pixels of a stack to the study's own masks."""
    if not isinstance(data, EditableStack) or data.starts_empty or not data.list_edited_planes():
        raise RetsegError(f"{study.folder} is a study, which takes only corrected masks.")
    indices = data.list_edited_planes()
    numbers = require_numbers(study, [planes[get_plane_number(i, data.leading)] for i in indices])
    for number, index in zip(numbers, indices, strict=True):
        mask = data.plane(index) != 0
        correct_study_mask(study, number, mask, mask != (data.read_original(index) != 0))
    return [str(study.mask_path(number)) for number in numbers]


def _write_by_suffix(path: str, data: PlaneData, layer_name: str, state: LayerState) -> list[str]:
    data, target = get_full_resolution(data), Path(path)
    planes = make_plane_infos(state.planes, layer_name, data.shape)
    indices = list(np.ndindex(data.shape[:-2]))
    if target.suffix.lower() == ".zarr":
        # Built beside the target, which may be the very array that the layer reads.
        with tempfile.TemporaryDirectory(prefix=".retseg-", dir=target.parent) as directory:
            store = Path(directory) / target.name
            chunks = (1,) * (data.ndim - 2) + data.shape[-2:]
            array = zarr.create_array(store, shape=data.shape, chunks=chunks, dtype="int32")
            array.attrs.update(files=[p.name for p in planes], shapes=[p.shape[:2] for p in planes])
            for number, index in enumerate(progress(indices)):
                if not planes[number].error:
                    array[index] = read_plane(data, index)
            if target.exists():
                move_to_archive(target)
            store.rename(target)
    elif data.ndim == 2 and target.suffix.lower() == ".png":
        check_not_an_image(target)
        check_mask_owner(target, planes[0])
        with write_atomically(target) as file:
            file.write(
                encode_labels(data != 0 if state.role in (VESSELS, FOV) else np.asarray(data))
            )
    else:
        directory = str(target.with_suffix("") if target.suffix.lower() == ".png" else target)
        if study := find_study(Path(directory)):
            return _correct_study(study, data, planes)
        labels = {
            number: LabelFile(partial(read_plane, data, index))
            for number, index in enumerate(indices)
        }
        return [
            str(written) for written in write_label_directory(directory, planes, labels, progress)
        ]
    return [path]
