"""One layer as a view of one part of an Eye: its edits as changes, and its redrawing."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from napari.layers import Layer

from napari_retseg.core.anatomy_types import Disc
from napari_retseg.core.array_types import Array
from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.correction_files import (
    MARKER_PARTS,
    SavedPart,
    apply_saved_part,
    get_points,
    set_part,
)
from napari_retseg.eye.document import Change
from napari_retseg.eye.eye import Eye
from napari_retseg.eye.vessel_classes import CROSSING
from napari_retseg.io.stack_reader import pad_image
from napari_retseg.stacks.plane_stack import Index
from napari_retseg.widgets.layers.editable_stack import EditableStack, PlaneEdit
from napari_retseg.widgets.layers.layer_data import get_edits
from napari_retseg.widgets.layers.markers import (
    NO_POINTS,
    get_markers,
    set_marker,
    simplify_outline,
)

_UNKNOWN_POINTS = np.full((1, 2), np.nan)
"""In place of a prediction that was never drawn. It equals no marker, nor the lack of one."""


class PendingChange(NamedTuple):
    change: Change
    mark_committed: Callable[[], object]


class LabelsView:
    """The classes or the strokes. An edit changes only the pixels that were painted."""

    stack: EditableStack

    def __init__(self, layer: Layer, part: str) -> None:
        self.layer, self.part = layer, part
        self._drawn: tuple[Index, Array] | None = None
        self.read_layer()

    def read_layer(self) -> None:
        """On the GUI thread: take what ``get_change`` needs from the layer."""
        if (stack := get_edits(self.layer)) is not None:
            self.stack = stack

    def list_planes(self) -> list[Index]:
        return self.stack.list_buffered_planes()

    def get_change(self, index: Index, is_corrected: bool) -> PendingChange | None:
        if (edit := self.stack.get_uncommitted_edit(index)) is None:
            return None
        return PendingChange(
            partial(self._apply, edit), partial(self.stack.mark_committed, index, edit)
        )

    def draw(self, index: Index, eye: Eye) -> None:
        plane = pad_image(getattr(eye, self.part), self.stack.plane_shape)
        if self.stack.starts_empty or index in self.stack.list_buffered_planes():
            is_changed = self.stack.draw_plane(index, plane)
        else:  # the stack's base reads this plane from the document
            previous, self._drawn = self._drawn, (index, plane)
            is_changed = not (
                previous and previous[0] == index and np.array_equal(previous[1], plane)
            )
        if is_changed:  # a refresh emits set_data, after which panels compute again
            self.layer.refresh(extent=False)

    def _apply(self, edit: PlaneEdit, eye: Eye) -> Eye:
        values, changed = (array[: eye.shape[0], : eye.shape[1]] for array in edit)
        if self.part == "classes" and values.max() > CROSSING:
            raise RetsegError(
                "Paint arteries with label 1, veins with 2 and crossings with 3. "
                f"{self.layer.name} has label {values.max()}."
            )
        return eye.corrected(**{self.part: np.where(changed, values, getattr(eye, self.part))})


class MaskView(LabelsView):
    """The mask or the field of view, which is corrected exactly where it differs from its base."""

    def get_change(self, index: Index, is_corrected: bool) -> PendingChange | None:
        stack = self.stack
        edit = stack.get_uncommitted_edit(index)
        mark_committed = partial(stack.mark_committed, index, edit) if edit else lambda: None
        if not stack.is_edited(index):
            revert = partial(set_part, part=self.part, packed=None)
            return PendingChange(revert, mark_committed) if edit or is_corrected else None
        if is_corrected and not edit:
            return None
        values = edit.values if edit else stack.plane(index)

        def replace_part(eye: Eye) -> Eye:
            saved = SavedPart(values[: eye.shape[0], : eye.shape[1]])
            return apply_saved_part(eye, self.part, saved)

        return PendingChange(replace_part, mark_committed)


class MarkerView:
    """The disc, the cup or the fovea."""

    def __init__(self, layer: Layer, part: str) -> None:
        self.layer, self.part = layer, part
        self._current: dict[Index, Array] = get_markers(layer)
        self._committed: dict[Index, Array] = {}
        self._predicted: dict[Index, Array] = {}
        self._lock, self._is_drawing = threading.Lock(), False

    def read_layer(self) -> None:
        if not self._is_drawing:
            self._current = get_markers(self.layer)

    def list_planes(self) -> list[Index]:
        with self._lock:
            return sorted({*self._current, *self._committed})

    def has_drawn(self, index: Index) -> bool:
        return index in self._committed

    def get_change(self, index: Index, is_corrected: bool) -> PendingChange | None:
        with self._lock:
            points = self._current.get(index, NO_POINTS)
            if np.array_equal(points, self._committed.get(index, NO_POINTS)):
                return None
        change: Change = partial(apply_saved_part, part=self.part, saved=SavedPart(points))
        if np.array_equal(points, self._predicted.get(index, NO_POINTS)):
            change = partial(set_part, part=self.part, packed=None)
        return PendingChange(change, partial(self._set_committed, index, points))

    def draw(self, index: Index, eye: Eye) -> None:
        self.read_layer()
        if self.get_change(index, False):
            return
        # Reading the attribute would run the landmark network even for a corrected part.
        is_corrected = self.part in eye.corrections
        landmark: Any = eye.corrections[self.part] if is_corrected else getattr(eye, self.part)
        points = simplify_outline(landmark) if isinstance(landmark, Disc) else get_points(landmark)
        displayed = self._current.get(index, NO_POINTS)
        if not (_is_close(displayed, points) or _is_close(displayed, get_points(landmark))):
            self._is_drawing = True
            try:
                set_marker(self.layer, points, index)
            finally:
                self._is_drawing = False
        with self._lock:
            self._current = get_markers(self.layer)  # as napari has rounded them
            self._committed[index] = self._current.get(index, NO_POINTS)
            if not is_corrected:
                self._predicted[index] = self._committed[index]
            self._predicted.setdefault(index, _UNKNOWN_POINTS)

    def _set_committed(self, index: Index, points: Array) -> None:
        with self._lock:
            self._committed[index] = points


type PartView = LabelsView | MarkerView


def create_view(layer: Layer, part: str) -> PartView:
    if part in MARKER_PARTS:
        return MarkerView(layer, part)
    return MaskView(layer, part) if part in ("mask", "fov") else LabelsView(layer, part)


def _is_close(first: Array, second: Array) -> bool:
    return first.shape == second.shape and np.allclose(first, second, rtol=0, atol=1e-3)
