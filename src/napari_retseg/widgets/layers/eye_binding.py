"""The binding between an image's part layers and its document.

Layer edits become corrections shortly after their event, and before every read. Layers are then
redrawn from the Eye.
"""

import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple
from weakref import ref

import numpy as np
from napari.components import ViewerModel
from napari.layers import Labels, Layer

from napari_retseg.core.errors import RetsegError
from napari_retseg.core.units import check_pixel_size
from napari_retseg.eye.autosave_store import AutosaveStore
from napari_retseg.eye.correction_files import ClassDefinitions, set_part
from napari_retseg.eye.corrections import Corrections
from napari_retseg.eye.document import Change, EyeDocument
from napari_retseg.eye.eye import Eye
from napari_retseg.eye.predictions import Predictions
from napari_retseg.morphometry.settings import Measuring
from napari_retseg.segmentation.mask_validation import check_mask
from napari_retseg.stacks.plane_stack import Index, read_plane
from napari_retseg.widgets.layers.autosave import DelayedSave, LabelAutosave, set_autosave
from napari_retseg.widgets.layers.layer_data import (
    get_edits,
    get_image_planes,
    get_plane_infos,
)
from napari_retseg.widgets.layers.layer_eyes import (
    LayerEyeLoader,
    PredictionSource,
    replace_predicted_mask,
)
from napari_retseg.widgets.layers.layer_state import (
    attach_state,
    find_layer,
    get_state,
)
from napari_retseg.widgets.layers.part_views import LabelsView, MarkerView, PartView, create_view
from napari_retseg.widgets.layers.plane_cache import PlaneData
from napari_retseg.widgets.layers.roles import PARTS

if TYPE_CHECKING:
    from napari_retseg.learning.pixel_classifier import PixelClassifier


class OtherMask(NamedTuple):
    """A mask layer that is not the Eye's own, such as a reference, to analyse in its place."""

    data: PlaneData
    needs_check: bool


class EyeBinding:
    """Binds the newest layer in each role of ``image_layer``.

    The methods that touch layers (``update``, ``schedule``, ``flush``, ``draw`` and the setter of
    ``class_definitions``) are for the GUI thread. Any thread may call the others.
    """

    bound_roles: Sequence[str] = tuple(PARTS)

    def __init__(self, viewer: ViewerModel, image_layer: Layer) -> None:
        self.image_layer = image_layer
        self.views: dict[str, PartView] = {}
        """By part."""
        self.analysed_mask: OtherMask | None = None
        """The mask that the classes layer shows, unless that is the Eye's own."""
        self.classifier: PixelClassifier | None = None
        """Gives the Eyes their painted classes. Call ``update`` after setting it."""
        self._viewer, self._image_data = ref(viewer), image_layer.data
        self._delayed = DelayedSave(self._autosave)
        self.store = AutosaveStore(get_image_planes(image_layer), self._delayed.report_error)
        self._loader = LayerEyeLoader(self.store)
        self.document = EyeDocument(self._loader.load_eye, self.store, undo_limit=0)
        self._commit_lock = threading.RLock()
        self._other_predictions: tuple[Predictions, Predictions] | None = None
        self._last_eye: Eye | None = None
        viewer.layers.events.removed.connect(self.update)

    def update(self, *_: object) -> None:
        """Follow layers that were added, removed, superseded or given new data."""
        if (viewer := self._viewer()) is None:
            return
        if self.image_layer.data is not self._image_data and get_edits(self.image_layer) is None:
            self._image_data = self.image_layer.data
            self.store.planes = get_image_planes(self.image_layer)
            self.document.invalidate()
        self.store.planes.infos = get_plane_infos(self.image_layer)  # it may have been renamed
        for role in self.bound_roles:
            part, layer = PARTS[role], find_layer(viewer, self.image_layer, role)
            if isinstance(layer, Labels) and not self._has_image_shape(layer):
                layer = None
            if part in self.views and self.views[part].layer is not layer:
                self._unbind(viewer, part)
            if part in self.views:
                self.views[part].read_layer()
            elif layer is not None:
                self._bind(viewer, part, layer)
        self._update_predictions()

    def schedule(self) -> None:
        self._read_layers()
        self._delayed.schedule()

    def flush(self) -> bool:
        self._read_layers()
        return self._delayed.run() and self.store.is_up_to_date

    def mark_saved(self, role: str | None, indices: Iterable[Index]) -> None:
        part = PARTS[role or ""]
        with self._commit_lock:
            for index in indices:
                self.store.delete_draft(index, part)

    def mark_exported(self, index: Index, part: str, eye: Eye) -> None:
        """Call ``mark_saved``, unless ``part`` has been edited since ``eye`` was read."""
        with self._commit_lock:
            if part not in eye.corrections.list_differences(self.get_corrections(index)):
                self.store.delete_draft(index, part)

    def prefetch(self, indices: Iterable[Index]) -> None:
        def prepare(index: Index, eye: Eye) -> None:
            compute_anatomy(self.add_mask(eye, index, None))

        self.document.prefetch(indices, prepare)

    def follow_slider(self, callback: Callable[[ViewerModel, Layer], None]) -> None:
        """From now on call ``callback`` with the image layer when another plane is displayed."""
        self._slider_callback = callback
        if viewer := self._viewer():
            viewer.dims.events.current_step.connect(self._on_slider_moved, position="last")

    def commit_edits(self, index: Index | None = None, ignore_markers: bool = False) -> None:
        """Commit what was edited in one plane, or all. One invalid edit does not block others."""
        errors = []
        with self._commit_lock:
            views = self.views.copy()
            for view in (views[part] for part in PARTS.values() if part in views):
                planes = {*view.list_planes(), *self.list_corrected_planes(view.part)}
                for plane in planes if index is None else planes & {index}:
                    try:
                        self._commit_plane(view, plane)
                    except RetsegError as error:
                        if not (ignore_markers and isinstance(view, MarkerView)):
                            errors.append(error)
        if errors:
            raise errors[0]

    def correct(self, index: Index, change: Change) -> None:
        """Commit a change to the Eye that ``load_eye`` returns."""
        self.document.correct(index, change)

    def get_corrections(self, index: Index) -> Corrections:
        return self.store.load_corrections(index)

    def list_corrected_planes(self, part: str) -> list[Index]:
        return self.store.list_corrected_planes(part)

    def load_eye(self, index: Index) -> Eye:
        """Return the document's Eye, which has its corrections but perhaps no predicted mask."""
        return self.document.get_eye(index)

    def get_eye(self, index: Index, mask: OtherMask | None = None) -> Eye:
        """Return a plane's Eye as last committed, with its own mask or with ``mask``."""
        return self.add_mask(self.load_eye(index), index, mask)

    def add_mask(self, eye: Eye, index: Index, mask: OtherMask | None) -> Eye:
        """Complete the document's ``eye`` with its predicted mask, or with ``mask`` instead."""
        if mask is None:
            self._loader.supply_mask(eye, index)
            return eye
        values = self.store.planes.crop(read_plane(mask.data, index), index) != 0
        original, cached = eye.reverted().predictions, self._other_predictions
        predictions = cached[1] if cached and cached[0] is original else original
        if predictions is original or not np.array_equal(predictions.mask, values):
            if mask.needs_check:
                check_mask(values, eye.image)
            predictions = replace_predicted_mask(predictions, values)
            self._other_predictions = original, predictions
        return replace(eye, _uncorrected=predictions, corrections=eye.corrections.without("mask"))

    def correct_classes(self, index: Index, change: Change) -> None:
        """Commit a change to the classes of the mask that the classes layer shows."""

        def apply(eye: Eye) -> Eye:
            changed = change(self.add_mask(eye, index, mask))
            if mask is None:
                return changed
            return set_part(eye, "classes", changed.corrections.packed.get("classes"))

        mask = self.analysed_mask
        self.correct(index, apply)

    def apply_options(
        self, eye: Eye, pixel_size: float | Sequence[float] | None, measuring: Measuring | None
    ) -> Eye:
        """Return ``eye`` with other options, reusing the measurements of the last such Eye."""
        size, settings = pixel_size or eye.pixel_size, measuring or eye.measuring
        if size is not None:
            check_pixel_size(size)
        result = replace(eye, pixel_size=size, measuring=settings)
        for other in filter(None, (eye, self._last_eye)):
            is_same_image = other.reverted().predictions is eye.reverted().predictions
            if is_same_image and (other.pixel_size, other.measuring) == (size, settings):
                is_current = other.corrections == eye.corrections
                result = other if is_current else other.with_corrections(eye.corrections)
        self._last_eye = result
        return result

    def draw(self, index: Index, eye: Eye, parts: Iterable[str]) -> None:
        """Redraw the layers of ``parts`` from ``eye``, unless it has been corrected since."""
        outdated = eye.corrections.list_differences(self.get_corrections(index))
        for part in parts:
            if part in self.views and part not in outdated:
                self.views[part].draw(index, eye)

    @property
    def class_definitions(self) -> ClassDefinitions:
        """The names and settings of the painted classes, which are saved with the strokes."""
        return self.store.class_definitions

    @class_definitions.setter
    def class_definitions(self, definitions: ClassDefinitions) -> None:
        if definitions != self.store.class_definitions:
            self.store.set_class_definitions(definitions)
            self.image_layer.events.metadata()

    def _commit_plane(self, view: PartView, index: Index) -> None:
        if pending := view.get_change(index, view.part in self.get_corrections(index)):
            (self.correct_classes if view.part == "classes" else self.correct)(
                index, pending.change
            )
            pending.mark_committed()
            if view.part == "fov":  # the anatomy was predicted within the previous one
                self.document.invalidate(index)

    def _on_slider_moved(self) -> None:
        if (viewer := self._viewer()) and self.image_layer in viewer.layers:
            self._slider_callback(viewer, self.image_layer)

    def _autosave(self) -> None:
        self.commit_edits(ignore_markers=True)  # an outline is invalid while it is being drawn

    def _read_layers(self) -> None:
        for view in self.views.values():
            view.read_layer()

    def _has_image_shape(self, layer: Labels) -> bool:
        edits = get_edits(layer)
        return edits is not None and edits.shape == self.store.planes.shape

    def _bind(self, viewer: ViewerModel, part: str, layer: Layer) -> None:
        self.store.layer_ids[part] = str(layer.unique_id)
        self.views[part] = create_view(layer, part)
        set_autosave(viewer, layer, self)

    def _unbind(self, viewer: ViewerModel, part: str) -> None:
        """A layer takes its corrections with it. Their drafts remain, to be offered later."""
        with self._commit_lock:
            view = self.views[part]
            for index in view.list_planes():
                with suppress(RetsegError):
                    self._commit_plane(view, index)
            corrected = self.list_corrected_planes(part)
            del self.views[part]
            self.store.detach_part(part)
            for index in corrected:
                self.document.invalidate(index)
        get_state(view.layer).autosave = None
        if isinstance(view.layer, Labels) and view.layer in viewer.layers:
            set_autosave(viewer, view.layer, LabelAutosave(view.layer, self.image_layer, part))

    def _update_predictions(self) -> None:
        mask, fov, classes = map(self.views.get, ("mask", "fov", "classes"))
        source = PredictionSource(self.classifier)
        if isinstance(mask, LabelsView):
            state = get_state(mask.layer)
            source = PredictionSource(
                self.classifier, mask.stack.base, None, state.method, state.is_method_output
            )
        if isinstance(fov, LabelsView) and get_state(fov.layer).is_custom_fov:
            source = source._replace(custom_fovs=fov.stack.base)
        if not source.is_same(self._loader.source):
            self._loader.source = source
            self.document.invalidate()
            if isinstance(classes, LabelsView) and classes.stack.leading:
                classes.stack.drop_committed_buffers()


def compute_anatomy(eye: Eye) -> Eye:
    """Run the networks behind the parts that are drawn, so that the GUI thread does not."""
    _ = eye.vessel_classes, eye.disc, eye.cup, eye.quality, eye.class_names and eye.painted
    return eye


def get_binding(viewer: ViewerModel, image_layer: Layer) -> EyeBinding:
    """Return the binding of an image layer, up to date with the viewer's layers."""
    state = attach_state(image_layer)
    if state.binding is None:
        state.binding = EyeBinding(viewer, image_layer)
    state.binding.update()
    return state.binding
