"""Finding the drafts of an opened image, and restoring them."""

import json
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from operator import lt
from typing import NamedTuple

import numpy as np
from napari.components import ViewerModel
from napari.layers import Labels, Layer

from napari_retseg.core.array_types import Array
from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.autosave_store import LABELS, Draft, DraftDatabase
from napari_retseg.eye.correction_files import MARKER_PARTS, SavedPart
from napari_retseg.eye.image_planes import compute_file_fingerprint
from napari_retseg.stacks.plane_stack import Index, read_plane
from napari_retseg.widgets.layers.autosave import LabelAutosave, set_autosave
from napari_retseg.widgets.layers.editable_stack import EmptyStack
from napari_retseg.widgets.layers.eye_binding import get_binding
from napari_retseg.widgets.layers.layer_data import get_data, get_image_planes, get_shape
from napari_retseg.widgets.layers.layer_factory import get_geometry, make_editable
from napari_retseg.widgets.layers.layer_state import STATE_KEY, Pairing, get_state
from napari_retseg.widgets.layers.part_import import (
    Saved,
    ensure_part_layer,
    get_layer_values,
    import_part,
    would_overwrite_planes,
    would_replace_corrections,
    write_planes,
)
from napari_retseg.widgets.layers.roles import PARTS, ROLES, STROKES
from napari_retseg.widgets.qt.task_runner import Steps, Task, make_blocking, run_in_background

_LABELS_NAME = "opened labels"


class MatchedDraft(NamedTuple):
    draft: Draft
    plane: Index


def get_draft_role(draft: Draft) -> str:
    return ROLES.get(draft.part, _LABELS_NAME)


def make_draft_finder(viewer: ViewerModel, source: Layer) -> Callable[[], list[MatchedDraft]]:
    """Return a function, for any thread, that finds a layer's drafts, oldest first."""
    database, planes = DraftDatabase(), get_image_planes(source)
    open_layer_ids = {str(layer.unique_id) for layer in viewer.layers}

    @cache
    def identify(index: Index, format: int) -> str | None:
        with suppress(RetsegError):
            return (planes.compute_format_1_digest if format == 1 else planes.get_image_id)(index)
        return None

    def find() -> list[MatchedDraft]:
        drafts = [d for d in database.list_drafts() if d.layer_id not in open_layer_ids]
        # Only the likely planes of a stack are decoded, since it may hold thousands.
        by_fingerprint: dict[str, list[Index]] = {}
        if planes.leading and any(draft.file_fingerprint for draft in drafts):
            for index in np.ndindex(planes.leading):
                if fingerprint := compute_file_fingerprint(planes.get_info(index).file):
                    by_fingerprint.setdefault(fingerprint, []).append(index)
        matches = []
        for draft in drafts:
            candidates = by_fingerprint.get(draft.file_fingerprint, []) if planes.leading else [()]
            if len(draft.index) == len(planes.leading) and all(
                map(lt, draft.index, planes.leading, strict=True)
            ):
                candidates = [draft.index, *candidates]
            same = (i for i in candidates if identify(i, draft.format) == draft.image_id)
            matches += [MatchedDraft(draft, index) for index in islice(same, 1)]
        return matches

    return find


def restore_drafts(
    viewer: ViewerModel, source: Layer, matches: list[MatchedDraft]
) -> Steps[dict[str, int]]:
    """Restore drafts without replacing any work, and return their number by role."""
    database, counts, order = DraftDatabase(), Counter[str](), [*PARTS.values(), LABELS]
    # The newest draft of each part gets the image's own layer.
    for draft, index in sorted(
        matches, key=lambda m: (order.index(m.draft.part), -m.draft.write_time)
    ):
        content = yield from run_in_background(partial(_read_draft, database, draft))
        layer = content and (yield from _restore_draft(viewer, source, draft, index, content))
        if not layer:
            continue
        layer.visible = layer.visible or draft.part in ("mask", "strokes")
        # The old draft is deleted only once the layer has a draft of its own.
        if (autosave := get_state(layer).autosave) and autosave.flush():
            database.delete(draft.layer_id, draft.index)
        counts[get_draft_role(draft)] += 1
        yield None
    return dict(counts)


def _read_draft(database: DraftDatabase, draft: Draft, _: Task) -> Saved | None:
    content = database.read(draft)
    return SavedPart(content) if isinstance(content, np.ndarray) else content


def _restore_draft(
    viewer: ViewerModel, source: Layer, draft: Draft, index: Index, content: Saved
) -> Steps[Layer | None]:
    """Return None for a landmark that has been placed again since: its draft is left for later."""
    part, shape = draft.part, get_shape(source)[-2:]
    if part == STROKES:  # merged under the strokes that the layer already has
        layer = ensure_part_layer(viewer, source, part)
        binding, current = get_binding(viewer, source), read_plane(get_data(layer), index)
        binding.class_definitions = json.loads(draft.class_definitions) | binding.class_definitions
        write_planes(
            layer, {index: np.where(current != 0, current, get_layer_values(part, content, shape))}
        )
        return layer
    if part != LABELS:
        if not (
            yield from would_replace_corrections(
                get_binding(viewer, source), part, {index: content}
            )
        ):
            return (yield from import_part(viewer, source, part, {index: content}, is_saved=False))
        if part in MARKER_PARTS:
            return None
    if isinstance(content, SavedPart):  # the user's own layer may be larger than the image
        shape = tuple(map(max, shape, content.values.shape, strict=True))
    planes = {index: get_layer_values(part, content, shape)}
    candidates = _list_reusable_layers(viewer, source, planes[index]) if part == LABELS else []
    free = [layer for layer in candidates if not would_overwrite_planes(layer, planes)]
    layer = free[-1] if free else _add_restored_layer(viewer, source, part, planes[index])
    write_planes(layer, planes)
    return layer


def _list_reusable_layers(viewer: ViewerModel, source: Layer, values: Array) -> list[Labels]:
    """Opened files are not reused for an image's draft, since they may hold other labels."""
    layers = [
        layer
        for layer in viewer.layers
        if (pairing := get_state(layer).pairing)
        and pairing.image_layer is source
        and not any(pairing.files)
    ]
    return [
        layer
        for layer in ([source] if isinstance(source, Labels) else layers)
        if get_shape(layer)[-2:] == values.shape and np.can_cast(values.dtype, layer.data.dtype)
    ]


def _add_restored_layer(viewer: ViewerModel, source: Layer, part: str, values: Array) -> Labels:
    shape = (*get_shape(source)[:-2], *values.shape)
    data, state = make_editable(EmptyStack(shape, np.result_type(values, np.uint8)))
    is_paired = part in ("mask", LABELS) and not isinstance(source, Labels)
    state.pairing, state.planes = (
        Pairing([], source if is_paired else None),
        get_state(source).planes,
    )
    name = f"{source.name} restored {ROLES.get(part, 'labels')}"
    layer = Labels(data, name=name, metadata={STATE_KEY: state}, **get_geometry(source, len(shape)))
    set_autosave(viewer, layer, LabelAutosave(layer, source, part))
    return viewer.add_layer(layer)


@make_blocking
def restore_unsaved(viewer: ViewerModel, image_layer: Layer) -> Steps[dict[str, int]]:
    """Restore the work on a photograph or stack that was never saved, as the bar's button does.

    Parameters
    ----------
    viewer : napari.Viewer
    image_layer : Image or Labels

    Returns
    -------
    dict
        The number of planes restored, by layer role. Nothing that is painted is replaced.

    Raises
    ------
    RetsegError
        If the autosave database cannot be read.
    """
    find = make_draft_finder(viewer, image_layer)
    matches = yield from run_in_background(lambda _: find())
    return (yield from restore_drafts(viewer, image_layer, matches))
