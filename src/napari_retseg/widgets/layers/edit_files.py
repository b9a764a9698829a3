"""Saving a window's corrections in a directory or a study, and opening them again."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import cast

from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer

from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.correction_files import (
    ClassDefinitions,
    SavedPart,
    export_part,
    read_class_definitions,
    read_label_directory,
    read_parts,
    write_class_definitions,
)
from napari_retseg.io.image_info import PathLike
from napari_retseg.io.stack_reader import pad_image
from napari_retseg.stacks.plane_stack import Index
from napari_retseg.widgets.layers.eye_binding import EyeBinding, get_binding
from napari_retseg.widgets.layers.label_export import LabelExport, write_label_exports
from napari_retseg.widgets.layers.layer_data import (
    get_data,
    get_image_planes,
    get_shape,
    list_edited_planes,
    list_painted_planes,
)
from napari_retseg.widgets.layers.layer_state import (
    find_layers,
    get_image_layer,
    get_source,
    get_state,
    is_mask,
)
from napari_retseg.widgets.layers.part_import import (
    import_part,
    make_overwrite_error,
    would_overwrite_planes,
    would_replace_corrections,
    write_planes,
)
from napari_retseg.widgets.layers.roles import PARTS, ROLES, STROKES, VESSELS
from napari_retseg.widgets.layers.study_export import (
    export_part_to_study,
    find_study,
    read_corrected_masks,
)
from napari_retseg.widgets.qt.task_runner import (
    Steps,
    Task,
    as_steps,
    make_blocking,
    run_in_background,
)

type PartCounts = dict[str, int]
"""The number of images, by layer role."""

_NO_CORRECTIONS = (
    "Nothing is corrected yet. To save a mask as it is, choose File > Save Selected Layers."
)


def describe_counts(counts: Mapping[str, int]) -> str:
    """Return text such as "the vessels of 2 photographs and the fovea of 1"."""
    first, *rest = (f"the {role} of {count}" for role, count in counts.items())
    first += " photograph" if next(iter(counts.values())) == 1 else " photographs"
    return ", ".join([first, *rest[:-1]]) + (f" and {rest[-1]}" if rest else "")


def list_sources(viewer: ViewerModel) -> list[Layer]:
    """Return the images that any layer belongs to, even removed ones, and masks without one."""
    sources = dict.fromkeys(get_image_layer(layer) or get_source(layer) for layer in viewer.layers)
    return [
        source for source in sources if get_state(source).binding or _list_masks(viewer, source)
    ]


def _list_masks(viewer: ViewerModel, source: Layer) -> list[Labels]:
    """Return the opened and the segmented masks of an image, oldest first."""
    opened = [
        layer
        for layer in viewer.layers
        if get_state(layer).pairing and (get_image_layer(layer) or layer) is source
    ]
    return [*opened, *find_layers(viewer, source, VESSELS)]


def has_corrections(viewer: ViewerModel, source: Layer) -> bool:
    binding = get_binding(viewer, source)
    binding.flush()
    is_corrected = any(map(binding.list_corrected_planes, binding.views))
    return is_corrected or any(map(list_edited_planes, _list_masks(viewer, source)))


def check_has_corrections(viewer: ViewerModel) -> None:
    if not any(has_corrections(viewer, source) for source in list_sources(viewer)):
        raise RetsegError(_NO_CORRECTIONS)


@make_blocking
def save_all_corrections(viewer: ViewerModel, directory: PathLike) -> Steps[PartCounts]:
    """Call ``save_corrections`` for every image that has any."""
    check_has_corrections(viewer)
    counts = Counter[str]()
    for source in list_sources(viewer):
        if has_corrections(viewer, source):
            counts.update((yield from as_steps(save_corrections)(viewer, source, directory)))
    return dict(counts)


@make_blocking
def save_corrections(
    viewer: ViewerModel, image_layer: Layer, folder: PathLike
) -> Steps[PartCounts]:
    """Save every correction to a photograph or stack, and its strokes.

    That includes masks opened from files, a corrected mask that a later run has superseded, and a
    mask that obeys strokes. Of two masks for one photograph, the older goes to ``replaced``.

    Parameters
    ----------
    viewer : napari.Viewer
    image_layer : Image
    folder : path
        If it is a study, each edit is applied to the photograph with the same content.

    Returns
    -------
    dict
        The number of photographs saved, by layer role.

    Raises
    ------
    RetsegError
        If nothing is corrected, a layer holds an invalid edit, or the study lacks a photograph.
    """
    directory, binding = Path(folder), get_binding(viewer, image_layer)
    planes, bound_mask = binding.store.planes, binding.views.get("mask")
    masks = {layer: list_edited_planes(layer) for layer in _list_masks(viewer, image_layer)}
    edited_masks = {index for indices in masks.values() for index in indices}
    if bound_mask and get_state(bound_mask.layer).obeys_strokes and "strokes" in binding.views:
        stroked = set(list_painted_planes(get_data(binding.views["strokes"].layer))) - edited_masks
        masks[cast(Labels, bound_mask.layer)] += sorted(stroked)
        edited_masks |= stroked
    exports = [LabelExport(layer, indices) for layer, indices in masks.items() if indices]
    parts = [part for part in PARTS.values() if part != "mask" and part in binding.views]

    def write_files(_: Task) -> PartCounts:
        binding.commit_edits()
        corrected = {part: binding.list_corrected_planes(part) for part in parts}
        if not (exports or any(corrected.values())):
            raise RetsegError(_NO_CORRECTIONS)
        study = find_study(directory)
        for export in exports:
            write_label_exports([export], directory)
        for part, indices in corrected.items():
            for index in indices:
                has_classes = part == "classes" and study is None
                eye = (
                    binding.get_eye(index, binding.analysed_mask)
                    if has_classes
                    else binding.load_eye(index)
                )
                if study is None:
                    export_part(directory, planes, index, part, eye)
                else:
                    export_part_to_study(study, planes.get_info(index), part, eye)
                binding.mark_exported(index, part, eye)
        if corrected.get("strokes") and study is None:
            write_class_definitions(directory / STROKES, binding.class_definitions)
        counts = {VESSELS: len(edited_masks)} | {ROLES[p]: len(i) for p, i in corrected.items()}
        return {role: count for role, count in counts.items() if count}

    return (yield from run_in_background(write_files))


@make_blocking
def open_corrections(
    viewer: ViewerModel, image_layer: Image, folder: PathLike
) -> Steps[PartCounts]:
    """Open what ``save_corrections`` or ``save_edits`` saved.

    Parameters
    ----------
    viewer : napari.Viewer
    image_layer : Image
    folder : path
        If it is a study, only its corrected masks are opened.

    Returns
    -------
    dict
        The number of photographs opened, by layer role.

    Raises
    ------
    RetsegError
        If no file belongs to the photographs, or other work would be replaced. Nothing changes.
    """
    directory, binding = Path(folder), get_binding(viewer, image_layer)
    planes = binding.store.planes

    def read_files(_: Task) -> tuple[dict[str, dict[Index, SavedPart]], ClassDefinitions]:
        binding.commit_edits()
        if study := find_study(directory):
            return {"mask": read_corrected_masks(study, planes)}, {}
        return read_parts(directory, planes), read_class_definitions(directory / STROKES)

    parts, definitions = yield from run_in_background(read_files)
    if not parts:
        raise RetsegError(f"No file in {directory} is named for these photographs.")
    for part, saved in parts.items():
        if (yield from would_replace_corrections(binding, part, saved)):
            raise make_overwrite_error(binding.views[part].layer)
    binding.class_definitions = definitions | binding.class_definitions
    for part, saved in parts.items():
        yield from import_part(viewer, image_layer, part, saved, is_saved=True)
    return {ROLES[part]: len(saved) for part, saved in parts.items()}


@make_blocking
def save_edits(layers: Labels | list[Labels], folder: PathLike) -> Steps[list[Path]]:
    """Save a stack's painted planes, or one image's labels, as PNGs named for the photographs.

    Parameters
    ----------
    layers : Labels or list of Labels
    folder : path
        A different file of the same name is moved to ``replaced``. If it is a study, each mask
        corrects the photograph with the same content.

    Returns
    -------
    list of Path
        The files written.

    Raises
    ------
    RetsegError
        If nothing is painted, or a study is given anything but masks of its photographs.
    """
    exports = []
    for layer in layers if isinstance(layers, list) else [layers]:
        edited = list_edited_planes(layer)
        indices = edited if edited or layer.ndim > 2 else list_painted_planes(get_data(layer))
        exports.append(LabelExport(layer, indices))
    if not any(export.indices for export in exports):
        raise RetsegError("Nothing is painted yet.")
    written = yield from run_in_background(lambda _: write_label_exports(exports, Path(folder)))
    definitions: ClassDefinitions = {}
    for export in exports:
        if export.role == STROKES and isinstance(export.autosave, EyeBinding):
            definitions |= export.autosave.class_definitions
    write_class_definitions(Path(folder), definitions)
    return written


@make_blocking
def load_edits(layer: Labels, folder: PathLike) -> Steps[int]:
    """Put saved planes into a layer, each on the photograph of its name.

    Parameters
    ----------
    layer : Labels
    folder : path
        If it is a study, only its corrected masks are opened.

    Returns
    -------
    int
        The number of planes opened.

    Raises
    ------
    RetsegError
        If no file belongs to the photographs, or other work in the layer would be replaced.
    """
    directory, state, image = Path(folder), get_state(layer), get_image_layer(layer)
    planes = get_image_planes(image or layer)
    holds_mask = is_mask(layer)

    def read_planes(_: Task) -> dict[Index, SavedPart]:
        if study := find_study(directory):
            if not holds_mask:
                raise RetsegError(f"{directory} holds a study's masks, not {state.role}.")
            return read_corrected_masks(study, planes)
        is_vessels, verify = state.role == VESSELS, image is not None
        return read_label_directory(directory, planes, is_mask=is_vessels, verify=verify)

    saved = yield from run_in_background(read_planes)
    if not saved:
        raise RetsegError(f"No file in {directory} is named for these photographs.")
    values = {index: pad_image(part.values, get_shape(layer)[-2:]) for index, part in saved.items()}
    if would_overwrite_planes(layer, values):
        raise make_overwrite_error(layer)
    if state.role == STROKES and isinstance(binding := state.autosave, EyeBinding):
        binding.class_definitions = read_class_definitions(directory) | binding.class_definitions
    write_planes(layer, values)
    if state.autosave and state.autosave.flush():
        state.autosave.mark_saved(state.role, values)
    return len(saved)
