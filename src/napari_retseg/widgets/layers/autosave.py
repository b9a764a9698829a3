"""Storing a layer's edits shortly after they are made, and the autosave of free Labels layers."""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
from napari.components import ViewerModel
from napari.layers import Labels, Layer
from napari.utils.events import Event
from napari.utils.notifications import show_warning

from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.autosave_store import LABELS, Draft, DraftDatabase
from napari_retseg.stacks.plane_stack import Index
from napari_retseg.widgets.layers.editable_stack import EditableStack, EmptyStack, PlaneEdit
from napari_retseg.widgets.layers.layer_data import get_edits, get_image_planes
from napari_retseg.widgets.layers.layer_state import Autosave, attach_state, get_state

_DELAY_SECONDS = 0.2  # napari emits some edit events before it writes the data


class DelayedSave:
    """Calls ``save`` on a thread of its own, which Python joins before it exits."""

    def __init__(self, save: Callable[[], object]) -> None:
        self._save = save
        self._executor = ThreadPoolExecutor(1, "retseg-autosave")
        self._is_queued = False
        self._warnings: set[str] = set()

    def schedule(self) -> None:
        if not self._is_queued:
            self._is_queued = True
            self._executor.submit(self._run_after_delay)

    def run(self) -> bool:
        """Save on this thread, and return whether that succeeded."""
        try:
            self._save()
        except Exception as error:  # whatever the cause, the user must be told
            self.report_error(str(error))
            return False
        return True

    def report_error(self, reason: str) -> None:
        if reason not in self._warnings:
            self._warnings.add(reason)
            show_warning(f"Your edits are not being autosaved, so save them yourself. {reason}")

    def _run_after_delay(self) -> None:
        time.sleep(_DELAY_SECONDS)
        self._is_queued = False
        self.run()


class LabelAutosave:
    """Stores the painted planes of a layer that is not part of an Eye, whatever its labels mean.

    That is an opened file, a layer of the user's own, or a mask that a later run has superseded.
    """

    def __init__(self, layer: Labels, source: Layer, part: str = LABELS) -> None:
        self.commit_to_study: Callable[[Index, PlaneEdit], bool] | None = None
        """Returns whether a study has stored the edit, which then needs no draft."""
        self._layer, self._layer_id, self._part = layer, str(layer.unique_id), part
        self._planes = get_image_planes(source)
        edits = get_edits(layer)
        empty = EmptyStack(layer.data.shape, layer.data.dtype)
        self._stack = EditableStack(empty) if edits is None else edits
        self._database, self._lock = DraftDatabase(), threading.Lock()
        self._delayed = DelayedSave(self._save)

    def track_planes(self, indices: Iterable[Index]) -> None:
        """Include these planes of a plain numpy layer, which has no record of its edits."""
        data = self._layer.data
        if isinstance(data, np.ndarray) and data.shape == self._stack.shape:
            for index in indices:
                self._stack.set_buffer(index, data[index])

    def schedule(self) -> None:
        self.track_planes(self._stack.list_buffered_planes())  # the data may have been replaced
        self._delayed.schedule()

    def flush(self) -> bool:
        self.track_planes(self._stack.list_buffered_planes())
        return self._delayed.run()

    def mark_saved(self, role: str | None, indices: Iterable[Index]) -> None:
        with self._lock, suppress(RetsegError):  # a draft that remains is merely offered again
            for index in indices:
                if not self._stack.get_uncommitted_edit(index):
                    self._database.delete(self._layer_id, index)

    def _save(self) -> None:
        with self._lock:
            for index in self._stack.list_buffered_planes():
                if edit := self._stack.get_uncommitted_edit(index):
                    self._save_plane(index, edit)
                    self._stack.mark_committed(index, edit)

    def _save_plane(self, index: Index, edit: PlaneEdit) -> None:
        study_error = None
        try:
            is_in_study = self.commit_to_study is not None and self.commit_to_study(index, edit)
        except (RetsegError, OSError) as error:
            is_in_study, study_error = False, error
        if is_in_study or not self._stack.is_edited(index):
            self._database.delete(self._layer_id, index)
        else:
            draft = Draft.create(self._layer_id, self._planes, index, self._part)
            self._database.write_values(draft, self._planes.crop(edit.values, index))
        if study_error:  # the edit stays uncommitted, so the next save includes it
            raise RetsegError(f"The study cannot store this correction. {study_error}")


def set_autosave(viewer: ViewerModel, layer: Layer, autosave: Autosave) -> None:
    """From now on, pass a layer's edit events to ``autosave``."""
    attach_state(layer).autosave = autosave
    # Undo and redo emit only set_data. So does scrolling, after which nothing is written.
    for name in ("paint", "set_data", "data") if isinstance(layer, Labels) else ("data",):
        getattr(layer.events, name).connect(_on_edit)
    viewer.layers.events.removing.connect(_on_removing)


def _on_edit(event: Event) -> None:
    if autosave := get_state(event.sources[0]).autosave:
        autosave.schedule()


def _on_removing(event: Event) -> None:
    """Store what a script has written to the layer's array, which emits no event."""
    if autosave := get_state(event.source[event.index]).autosave:
        autosave.flush()
