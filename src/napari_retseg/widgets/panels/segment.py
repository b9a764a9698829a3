"""The Segment widget: from a photograph to its vessels, their classes, the disc and the numbers."""

from pathlib import Path

from magicgui import widgets
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer

from napari_retseg.eye.eye import Eye
from napari_retseg.segmentation.method import Method
from napari_retseg.widgets.layers.class_layers import PAINTED
from napari_retseg.widgets.layers.edit_files import (
    check_has_corrections,
    describe_counts,
    open_corrections,
    save_all_corrections,
)
from napari_retseg.widgets.layers.eye_binding import get_binding
from napari_retseg.widgets.layers.eye_layers import analyse_layer
from napari_retseg.widgets.layers.eye_reader import list_eye_events
from napari_retseg.widgets.layers.layer_data import get_edits, get_plane_index, list_edited_planes
from napari_retseg.widgets.layers.layer_state import find_layer, find_layers, get_role, is_labels
from napari_retseg.widgets.layers.roles import CLASSES, FOV, MARKER_ROLES, VESSELS
from napari_retseg.widgets.layers.segmentation_layers import get_method, segment_layer
from napari_retseg.widgets.layers.stack_results import get_plane_error
from napari_retseg.widgets.panels.base import Panel
from napari_retseg.widgets.qt.controls import (
    ask_path,
    get_path,
    make_classifier_edit,
    make_collapsible,
    make_column,
    make_row,
)
from napari_retseg.widgets.qt.eye_summary import EyeSummary
from napari_retseg.widgets.qt.method_choice import MethodChoice
from napari_retseg.widgets.qt.task_runner import Steps, Task, as_steps, run_in_background


def _get_advice(vessels: Labels) -> str:
    return f'To correct the mask, paint or erase on "{vessels.name}".'


class SegmentWidget(Panel):
    """Calls ``segment_layer`` and ``analyse_layer``, and the second again after each correction.

    Attributes
    ----------
    eye : Eye or None
        The Eye whose numbers are displayed.
    """

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.eye: Eye | None = None
        self._displayed_method: Method | None = None
        self._is_segmenting = self._has_failed = False
        self._unanalysed_mask: Layer | None = None
        self.image = self.make_image_choice()
        self.method = MethodChoice()
        self.anatomy = widgets.CheckBox(
            text="Arteries, veins, disc and numbers too",
            value=True,
            tooltip="Otherwise only the vessels are found.",
        )
        self.fov = self.make_layer_choice(
            "Field of view",
            "Your own mask of the part that shows retina.",
            lambda layer: is_labels(layer) and get_role(layer) in (None, FOV),
            none="automatic",
        )
        self.classifier = make_classifier_edit()
        self.classifier.changed.connect(self._clear_classifier)
        self.run = self.make_button(
            "Segment", "Find the vessels, and add them as layers.", self.segment
        )
        self.save = self.make_button(
            "Save edits…",
            "Save what you have corrected in a folder, under each photograph's name.",
            self._ask_to_save,
        )
        self.open = self.make_button(
            "Open edits…", "Put saved corrections back.", self._ask_to_open
        )
        self.arrange(
            self.method.make_column(self.image),
            self.anatomy,
            make_collapsible(
                "Settings", self.method.preparation, make_column(self.fov, self.classifier)
            ),
            self.run,
            make_row(self.save, self.open),
        )
        self.eye_summary = EyeSummary()
        self.native.layout().insertWidget(len(self), self.eye_summary)
        self.image.changed.connect(self.schedule_refresh)
        self._connect_events()
        self.set_status("Open a photograph or a folder of them, and press Segment.")

    def segment(self) -> None:
        """Segment the selected image, and analyse it if that is checked."""
        layer, load_method = self.require_layer(self.image), self.method.make_loader()
        fov, index = self.fov.value, get_plane_index(self.viewer, layer)

        classifier = get_path(self.classifier)

        def make_steps(_: Task) -> Steps[None]:
            method = yield from run_in_background(lambda _: load_method())
            vessels = yield from as_steps(segment_layer)(
                self.viewer, layer, method, fov=fov, classifier=classifier
            )
            self._displayed_method = get_method(vessels)
            self.present(vessels)
            self.viewer.layers.selection.active = vessels
            edits = get_edits(vessels)
            reason = None if edits is None else get_plane_error(edits.base, index)
            advice = reason or _get_advice(vessels)
            earlier = find_layers(self.viewer, layer, VESSELS)[:-1]
            if earlier and list_edited_planes(earlier[-1]):
                advice = (
                    f'Your corrected mask is kept, hidden, as "{earlier[-1].name}". '
                    f'To go back to it, delete "{vessels.name}".'
                )
            if index:
                advice += " The others are segmented as you scroll."
            self._unanalysed_mask = vessels if self.anatomy.value else None
            if self.anatomy.value and not reason:
                self.set_status("Finding arteries, veins and the disc…")
                yield from self._analyse(layer, vessels, advice)
            else:
                self.set_status(advice)
                self._has_failed = bool(reason)

        self._show_eye(None)
        self.start_steps("Segmenting…", layer, make_steps)
        self._is_segmenting = self.runner.busy

    def refresh(self) -> None:
        """Keep the method's name, the classes and the numbers true to the displayed mask."""
        if self._is_segmenting:
            return
        layer = self.image.value
        vessels = self._connect_events()
        method = vessels and get_method(vessels)
        if method and method is not self._displayed_method:
            self._displayed_method = method
            self.method.select_method(method)
        classes = layer and find_layer(self.viewer, layer, CLASSES)
        # The mask is unanalysed if the plane that was displayed first was refused.
        if vessels and vessels is self._unanalysed_mask and self.is_on_top:
            self.start_steps(
                None, layer, lambda _: self._analyse(layer, vessels, _get_advice(vessels))
            )
        elif vessels and classes and (classes.visible or self.is_on_top):
            self.start_steps(None, layer, lambda _: self._analyse(layer, vessels))
        else:
            self._show_eye(None)

    def on_tab_selected(self) -> None:
        self.schedule_refresh()

    def on_idle(self) -> None:
        if self._is_segmenting:
            self._is_segmenting = False
            self._connect_events()
            if self.eye is not None:
                self.schedule_refresh()  # in case the user has painted meanwhile

    def show_error(self, reason: str) -> None:
        super().show_error(reason)
        self._has_failed = True
        self._show_eye(None)  # the numbers are those of an earlier mask

    def _connect_events(self) -> Labels | None:
        layer = self.image.value
        vessels = layer and find_layer(self.viewer, layer, VESSELS)
        events = list_eye_events(self.viewer, vessels) if vessels else []
        self.watch(self.viewer.layers.events.inserted, self.viewer.layers.events.removed, *events)
        return vessels

    def _analyse(self, layer: Image, vessels: Labels, advice: str | None = None) -> Steps[None]:
        """Analyse ``vessels``. With ``advice``, also show that and present the part layers."""
        analyse = as_steps(analyse_layer)
        eye = yield from analyse(self.viewer, layer, mask=vessels, add_layers=advice is not None)
        if advice is not None:
            parts = [
                find_layer(self.viewer, layer, role) for role in (CLASSES, PAINTED, *MARKER_ROLES)
            ]
            self.present(vessels, *parts)
            self.viewer.layers.selection.active = vessels
            self._unanalysed_mask = None
        yield from run_in_background(lambda _: (eye.summary, eye.doubts))
        self._show_eye(eye)
        if advice is not None or self._has_failed:
            self.set_status(advice or _get_advice(vessels))
        self._has_failed = False

    def _clear_classifier(self) -> None:
        if self.image.value and get_path(self.classifier) is None:
            get_binding(self.viewer, self.image.value).classifier = None
            self.schedule_refresh()

    def _show_eye(self, eye: Eye | None) -> None:
        self.eye = eye
        self.eye_summary.show_eye(eye)

    def save_edits(self, directory: Path) -> None:
        """Start to save every correction in the window in ``directory``."""

        def make_steps(_: Task) -> Steps[None]:
            counts = yield from as_steps(save_all_corrections)(self.viewer, directory)
            self.set_status(f"Saved {describe_counts(counts)} in {directory}.")

        self.runner.start_steps(make_steps, essential=True)

    def open_edits(self, directory: Path) -> None:
        """Start to open the selected image's corrections from ``directory``."""
        layer = self.require_layer(self.image)

        def make_steps(_: Task) -> Steps[None]:
            counts = yield from as_steps(open_corrections)(self.viewer, layer, directory)
            self.set_status(f"Opened your corrections to {describe_counts(counts)}.")
            self.schedule_refresh()

        self.runner.start_steps(make_steps, essential=True)

    def _ask_to_save(self) -> None:
        check_has_corrections(
            self.viewer
        )  # so that the dialog opens only if there is something to save
        if directory := ask_path("d", "Save the corrections in"):
            self.save_edits(directory)

    def _ask_to_open(self) -> None:
        self.require_layer(self.image)
        if directory := ask_path("d", "Open the corrections in"):
            self.open_edits(directory)
