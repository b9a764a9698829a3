"""Putting saved or autosaved corrections into an image's document and layers."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from napari.components import ViewerModel
from napari.layers import Labels, Layer

from napari_retseg.core.array_types import Array
from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.correction_files import SavedPart, apply_saved_part, set_part
from napari_retseg.eye.eye import Eye
from napari_retseg.eye.serialisation import unpack_part
from napari_retseg.eye.vessel_classes import CROSSING
from napari_retseg.io.stack_reader import pad_image
from napari_retseg.segmentation.preparation import field_of_view
from napari_retseg.stacks.plane_stack import Index, read_plane
from napari_retseg.widgets.layers.editable_stack import EmptyStack
from napari_retseg.widgets.layers.eye_binding import EyeBinding, compute_anatomy, get_binding
from napari_retseg.widgets.layers.eye_layers import ensure_classes_layer, ensure_marker_layer
from napari_retseg.widgets.layers.layer_data import (
    get_data,
    get_edits,
    get_plane_index,
    get_shape,
    list_edited_planes,
)
from napari_retseg.widgets.layers.layer_state import find_layer, get_role
from napari_retseg.widgets.layers.roles import CLASSES, FOV, MARKER_ROLES, ROLES, STROKES, VESSELS
from napari_retseg.widgets.layers.segmentation_layers import show_area, show_mask
from napari_retseg.widgets.layers.stack_results import cache_results
from napari_retseg.widgets.layers.strokes import add_strokes
from napari_retseg.widgets.qt.task_runner import Steps, Task, run_in_background

type Saved = SavedPart | bytes
"""One plane of a part: as a file holds it, or as a packed correction."""


def ensure_part_layer(viewer: ViewerModel, image_layer: Layer, part: str) -> Layer:
    """Return an image's layer for ``part``. A new one is created without segmenting."""
    role = ROLES[part]
    if role in MARKER_ROLES:
        return ensure_marker_layer(viewer, image_layer, role)
    if role == CLASSES:
        return ensure_classes_layer(viewer, image_layer)
    if layer := find_layer(viewer, image_layer, role):
        return layer
    if role == STROKES:
        return add_strokes(viewer, image_layer)
    if role == VESSELS:
        return show_mask(viewer, image_layer, EmptyStack(get_shape(image_layer)))
    automatic = {"fov": field_of_view(get_data(image_layer))}  # for the uncorrected planes
    cached = cache_results(automatic, get_plane_index(viewer, image_layer))
    return show_area(viewer, image_layer, role, cached["fov"])


def get_layer_values(part: str, saved: Saved, shape: tuple[int, ...]) -> Array:
    """Return saved labels, padded to ``shape``."""
    if isinstance(saved, SavedPart):
        return pad_image(saved.values, shape)
    labels = unpack_part(part, saved)
    return pad_image(labels * (labels <= CROSSING) if part == "classes" else labels, shape)


def _apply_saved(eye: Eye, part: str, saved: Saved) -> Eye:
    if isinstance(saved, bytes):
        return set_part(eye, part, saved)
    return apply_saved_part(eye, part, saved)


def would_replace_corrections(
    binding: EyeBinding, part: str, saved: Mapping[Index, Saved]
) -> Steps[bool]:
    """Whether importing ``saved`` would replace different corrections of ``part``."""

    def compare(_: Task) -> bool:
        binding.commit_edits(ignore_markers=True)
        for index in set(binding.list_corrected_planes(part)) & set(saved):
            eye = binding.load_eye(index)
            if part == "classes":
                eye = binding.get_eye(index, binding.analysed_mask)
            if _apply_saved(eye, part, saved[index]).corrections != eye.corrections:
                return True
        return False

    return part in binding.views and (yield from run_in_background(compare))


def import_part(
    viewer: ViewerModel,
    image_layer: Layer,
    part: str,
    saved: Mapping[Index, Saved],
    *,
    is_saved: bool,
) -> Steps[Layer]:
    """Make ``saved`` the corrections of ``part``. ``is_saved`` means that they need no draft."""
    layer = ensure_part_layer(viewer, image_layer, part)
    binding = get_binding(viewer, image_layer)
    yield None
    is_mask_part = part in ("mask", "fov")
    if is_mask_part:  # the layer's buffer decides whether these differ from the prediction
        shape = get_shape(image_layer)[-2:]
        write_planes(layer, {i: get_layer_values(part, value, shape) for i, value in saved.items()})

    def commit(index: Index, _: Task) -> Eye | None:
        change = partial(_apply_saved, part=part, saved=saved[index])
        if is_mask_part:
            binding.commit_edits(index, ignore_markers=True)
        else:
            (binding.correct_classes if part == "classes" else binding.correct)(index, change)
        if is_saved:
            binding.mark_saved(ROLES[part], [index])
        if part == "classes":
            return compute_anatomy(binding.get_eye(index, binding.analysed_mask))
        return None if is_mask_part else binding.load_eye(index)

    for index in saved:
        if eye := (yield from run_in_background(partial(commit, index))):
            binding.draw(index, eye, [part])
    return layer


def would_overwrite_planes(layer: Labels, planes: Mapping[Index, Array]) -> bool:
    """Whether writing ``planes`` into a layer would replace something else that was painted."""
    is_binary = get_role(layer) in (VESSELS, FOV)
    for index in set(list_edited_planes(layer)) & set(planes):
        old, new = read_plane(get_data(layer), index), planes[index]
        if not (np.array_equal(old != 0, new != 0) if is_binary else np.array_equal(old, new)):
            return True
    return False


def make_overwrite_error(layer: Layer) -> RetsegError:
    return RetsegError(
        f"That would replace what you have painted in {layer.name}. "
        "Save that and delete the layer first."
    )


def write_planes(layer: Layer, planes: Mapping[Index, Array]) -> None:
    """Write planes into a Labels layer as if they had been painted."""
    edits = get_edits(layer)
    for index, values in planes.items():
        if edits is None:
            layer.data[index] = values
        else:
            edits.write_plane(index, values)
    layer.refresh()
    layer.events.set_data()  # which a hidden layer does not emit by itself
