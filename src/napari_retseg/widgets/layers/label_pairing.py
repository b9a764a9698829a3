"""Aligning labels that are opened from files with their own images."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from napari.components import ViewerModel
from napari.layers import Labels, Layer
from napari.utils.notifications import show_warning

from napari_retseg.core.array_types import Array
from napari_retseg.core.errors import RetsegError
from napari_retseg.io.image_info import PlaneInfo
from napari_retseg.io.label_directories import read_matching_labels
from napari_retseg.io.mask_io import read_labels
from napari_retseg.io.stack_reader import compute_canvas_shape, pad_image
from napari_retseg.stacks.plane_stack import Index, PlaneStack
from napari_retseg.study.mask_owners import pair_masks
from napari_retseg.widgets.layers.autosave import LabelAutosave, set_autosave
from napari_retseg.widgets.layers.layer_data import get_plane_infos, get_shape, list_edited_planes
from napari_retseg.widgets.layers.layer_factory import (
    apply_geometry,
    get_geometry,
    install_png_fallback,
    make_editable,
)
from napari_retseg.widgets.layers.layer_state import (
    STATE_KEY,
    LayerState,
    Pairing,
    get_state,
)
from napari_retseg.widgets.layers.plane_cache import cache_planes
from napari_retseg.widgets.layers.study_export import commit_mask_file_edit, is_study_mask


def open_labels(
    masks: Sequence[PlaneInfo], photographs: Sequence[Layer]
) -> tuple[Any, LayerState, dict[str, Any]]:
    """Return the data, state and geometry of a layer of these files.

    It has the planes of whichever of the photographs' layers most of the files pair with.
    """
    pairing = _find_best_pairing(masks, photographs)
    if photograph := pairing.image_layer:
        planes, shape = get_plane_infos(photograph), get_shape(photograph)
        geometry = get_geometry(photograph, len(shape))
        if unpaired_count := len(masks) - sum(file is not None for file in pairing.files):
            show_warning(
                f"{unpaired_count} of the {len(masks)} masks are not of {photograph.name}, "
                "and are left out."
            )
    else:
        planes, geometry = masks, {}
        shape = (
            compute_canvas_shape(masks)
            if len(masks) == 1
            else (len(masks), *compute_canvas_shape(masks))
        )
    if len(shape) == 2:
        (file,) = filter(None, pairing.files)
        labels: Any = read_labels(file.file, file.page)
    else:
        fetch = partial(_read_plane, planes, pairing.files, shape)
        labels = cache_planes(
            PlaneStack(fetch, shape[:-2], shape[-2:], "uint8"), report=show_warning
        )[0]
    data, state = make_editable(labels)
    state.planes, state.pairing = planes, pairing
    if len(shape) == 3:
        state.captions = [file.name if file else "no mask" for file in pairing.files]
    install_png_fallback()
    if not photograph:
        geometry = _get_geometry_by_size(shape, photographs)
    return data, state, geometry


def _find_best_pairing(masks: Sequence[PlaneInfo], photographs: Sequence[Layer]) -> Pairing:
    best, best_count = Pairing(masks), 0
    for layer in reversed(photographs):
        if len(get_shape(layer)) > 3:
            continue
        planes = get_plane_infos(layer)
        try:
            files = pair_masks(planes, masks)
        except RetsegError as error:
            show_warning(str(error))
            continue
        count = sum(
            file is not None and file.shape[:2] == plane.shape[:2]
            for file, plane in zip(files, planes, strict=True)
        )
        if count > best_count:
            best, best_count = Pairing(files, layer), count
    return best


def _get_geometry_by_size(shape: tuple[int, ...], photographs: Sequence[Layer]) -> dict[str, Any]:
    """Labels whose names say nothing still take the scale of a photograph of their size."""
    for layer in reversed(photographs):
        if get_shape(layer)[-2:] == shape[-2:]:
            if len(shape) > 2 and len(get_shape(layer)) > 2:
                show_warning(
                    f"These masks are not named for {layer.name}, so they are in their own order."
                )
            elif len(shape) > 2:
                continue
            return get_geometry(layer, len(shape))
    return {}


def _read_plane(
    planes: Sequence[PlaneInfo],
    files: Sequence[PlaneInfo | None],
    shape: tuple[int, ...],
    index: Index,
) -> Array:
    plane, file = planes[index[0]], files[index[0]]
    if file is None:
        raise RetsegError(f"{plane.name} has no mask.")
    if error := file.error or plane.error:
        raise RetsegError(error)
    return pad_image(read_matching_labels(file, plane), shape[-2:])


def autosave_opened_labels(viewer: ViewerModel, layer: Labels) -> None:
    """From now on store the edits to opened labels: in their study, or else as drafts."""
    pairing = get_state(layer).pairing
    assert pairing
    autosave = LabelAutosave(layer, pairing.image_layer or layer)
    files = {file.file.parent: file.file for file in pairing.files if file}
    if files and all(map(is_study_mask, files.values())):
        autosave.commit_to_study = partial(commit_mask_file_edit, pairing.files)
    set_autosave(viewer, layer, autosave)


def pair_labels_with_image(viewer: ViewerModel, image_layer: Layer) -> None:
    """Align with a new image layer any labels of it that were opened first."""
    for layer in list(viewer.layers):
        state = get_state(layer)
        if not state.pairing or not any(state.pairing.files) or state.pairing.image_layer:
            continue
        data, paired, geometry = open_labels(list(filter(None, state.pairing.files)), [image_layer])
        is_paired = paired.pairing is not None and paired.pairing.image_layer is not None
        if is_paired and list_edited_planes(layer):
            show_warning(
                f"{layer.name} holds edits, so it is not put in the order of {image_layer.name}."
            )
        elif is_paired:
            paired.is_connected, layer.metadata[STATE_KEY] = True, paired
            layer.data = data
            autosave_opened_labels(viewer, layer)
            viewer.layers.move(viewer.layers.index(layer), len(viewer.layers))
        if geometry and len(geometry["scale"]) == layer.ndim:
            apply_geometry(layer, geometry)
