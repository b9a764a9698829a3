"""The controls that add, rename and adjust painted classes."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np
from magicgui import widgets
from napari.components import ViewerModel
from napari.layers import Layer
from qtpy.QtGui import QColor, QIcon, QPixmap

from napari_retseg.core.errors import RetsegError
from napari_retseg.core.settings import Thresholds
from napari_retseg.learning.class_definitions import (
    ClassDefinition,
    ClassDefinitions,
    decode_definitions,
    encode_definitions,
)
from napari_retseg.learning.painted_classes import CLASS_COLOURS, validate_class_names
from napari_retseg.learning.pixel_classifier import PixelClassifier
from napari_retseg.stacks.plane_stack import read_plane
from napari_retseg.widgets.layers.eye_binding import EyeBinding, get_binding
from napari_retseg.widgets.layers.layer_data import list_painted_planes
from napari_retseg.widgets.layers.layer_state import find_layer, get_state, is_source_image
from napari_retseg.widgets.layers.roles import STROKES
from napari_retseg.widgets.panels.base import Panel
from napari_retseg.widgets.qt.controls import limit_minimum_width, make_column, make_row
from napari_retseg.widgets.qt.threshold_sliders import ThresholdSliders

_SLIDER_RANGE = -1.0, 1.5


def _list_bindings(viewer: ViewerModel) -> list[EyeBinding]:
    bindings = (get_state(layer).binding for layer in viewer.layers if is_source_image(layer))
    return [binding for binding in bindings if binding]


def read_definitions(viewer: ViewerModel, *, strict: bool = False) -> dict[int, ClassDefinition]:
    """Return all open images' classes. With ``strict``, a label with two names is an error."""
    merged: dict[int, ClassDefinition] = {}
    for binding in _list_bindings(viewer):
        for label, definition in decode_definitions(binding.class_definitions).items():
            first = merged.setdefault(label, definition)
            if strict and first.name != definition.name:
                raise RetsegError(
                    f"Label {label} is “{definition.name}” on {binding.image_layer.name}, and "
                    f"“{first.name}” on another image. Close one, or press Rename to merge them."
                )
    return dict(sorted(merged.items()))


def write_definitions(viewer: ViewerModel, definitions: ClassDefinitions) -> None:
    """Give every open image these classes, which are then saved with its strokes."""
    if definitions:
        validate_class_names({label: item.name for label, item in definitions.items()})
    for binding in _list_bindings(viewer):
        binding.class_definitions = encode_definitions(definitions)


def _erase_label(strokes: Layer, label: int) -> None:
    """Erase one label from every plane, as one step of the layer's undo history."""
    with strokes.block_history():
        for plane in list_painted_planes(strokes.data):
            rows, columns = np.nonzero(read_plane(strokes.data, plane) == label)
            if len(rows):
                leading = (np.full_like(rows, index) for index in plane)
                strokes.data_setitem((*leading, rows, columns), 0)


class ClassControls:
    """A view of the images' class definitions.

    Parameters
    ----------
    panel
        Shows errors, and supplies the viewer.
    start_painting
        Called with a label, to select its brush.
    on_change
        Called after a definition has changed.
    """

    def __init__(
        self, panel: Panel, start_painting: Callable[[int], None], on_change: Callable[[], None]
    ) -> None:
        self._viewer, self._start_painting, self._on_change = (
            panel.viewer,
            start_painting,
            on_change,
        )
        self._displayed: dict[int, ClassDefinition] = {}
        self.name = widgets.LineEdit(tooltip="The name of a structure that you will paint.")
        self.name.native.setPlaceholderText("exudate, drusen, laser scar…")
        self.name.native.returnPressed.connect(lambda: panel.run_action(self.add_class))
        self.add = panel.make_button("Add class", "Add a class of this name.", self.add_class)
        self.choice = widgets.ComboBox(
            choices=lambda _: [
                (f"{label}: {item.name}", label) for label, item in self._displayed.items()
            ],
            tooltip="The class to paint and adjust.",
            nullable=False,
        )
        limit_minimum_width(self.choice.native)
        self.choice.native.activated.connect(lambda _: panel.run_action(self.paint_class))
        self.paint = panel.make_button("Paint (C)", "Shortcut: C", self.paint_class)
        self.not_vessel = widgets.CheckBox(
            text="Not vessel", tooltip="Remove this class from the vessel mask before measuring."
        )
        self.rename = panel.make_button(
            "Rename", "Give this class the name that is typed above.", self.rename_class
        )
        self.remove = panel.make_button(
            "Remove", "Remove this class and its strokes. Ctrl+Z restores them.", self.remove_class
        )
        self.thresholds = ThresholdSliders("class")
        self.add_row = make_row(self.name, self.add)
        self.editor = make_column(
            make_row(self.choice, self.paint),
            make_row(self.not_vessel, self.rename, self.remove),
            make_column(self.thresholds.low, self.thresholds.high),
            labels=False,
        )
        self.choice.changed.connect(self._show_selected)
        for control in self.not_vessel, self.thresholds.low, self.thresholds.high:
            control.changed.connect(lambda: panel.run_action(self._store_selected))

    def add_class(self) -> None:
        definitions = read_definitions(self._viewer)
        label = next((label for label in CLASS_COLOURS if label not in definitions), None)
        if label is None:
            raise RetsegError(f"There can be at most {len(CLASS_COLOURS)} classes.")
        if not self.name.value.strip():
            raise RetsegError("Type the name of the class first.")
        definitions[label] = ClassDefinition(self.name.value)
        validate_class_names({label: item.name for label, item in definitions.items()})
        self._start_painting(label)  # which gives the image a binding to hold the definitions
        self.name.value = ""
        self.store(definitions)
        self.choice.value = label

    def paint_class(self) -> None:
        self._start_painting(self._require_label())

    def rename_class(self) -> None:
        definitions, label = read_definitions(self._viewer), self._require_label()
        if not self.name.value.strip():
            raise RetsegError("Type the new name in the box above first.")
        self.store(definitions | {label: replace(definitions[label], name=self.name.value)})
        self.name.value = ""

    def remove_class(self) -> None:
        definitions, label = read_definitions(self._viewer), self._require_label()
        for binding in _list_bindings(self._viewer):
            if strokes := find_layer(self._viewer, binding.image_layer, STROKES):
                _erase_label(strokes, label)
        self.store({other: item for other, item in definitions.items() if other != label})

    def add_classifier_classes(self, image: Layer, classifier: PixelClassifier) -> None:
        """Show a loaded classifier's classes, except where a label already has another name."""
        get_binding(self._viewer, image)
        definitions = read_definitions(self._viewer)
        for label, name in classifier.class_names.items():
            if definitions.get(label, ClassDefinition(name)).name == name:
                is_not_vessel = label in classifier.not_vessel
                definitions[label] = ClassDefinition(
                    name, is_not_vessel, classifier.thresholds[label]
                )
        with suppress(RetsegError):  # one of its names is in use for another label
            self.store(definitions)

    def store(self, definitions: ClassDefinitions) -> None:
        write_definitions(self._viewer, definitions)
        self.refresh()
        self._on_change()

    def refresh(self) -> None:
        """Show the definitions that the images now hold."""
        definitions = read_definitions(self._viewer)
        if definitions == self._displayed:
            return
        self._displayed = definitions
        self.choice.reset_choices()
        for index, label in enumerate(definitions):
            swatch = QPixmap(12, 12)
            swatch.fill(QColor(CLASS_COLOURS[label]))
            self.choice.native.setItemIcon(index, QIcon(swatch))
        self._show_selected()

    def _require_label(self) -> int:
        self.refresh()
        if self.choice.value is None:
            raise RetsegError("Type a name and press Add class first.")
        return self.choice.value

    def _show_selected(self) -> None:
        if definition := self._displayed.get(self.choice.value):
            with self.not_vessel.changed.blocked():
                self.not_vessel.value = definition.not_vessel
            self.thresholds.show(definition.thresholds, *_SLIDER_RANGE)
            colour = CLASS_COLOURS[self.choice.value]
            self.paint.native.setStyleSheet(f"QPushButton {{ background: {colour}; color: black }}")

    def _store_selected(self) -> None:
        definitions, label = read_definitions(self._viewer), self.choice.value
        if label in definitions:
            min_size = definitions[label].thresholds.min_size
            thresholds = Thresholds(*self.thresholds.read(), min_size)
            changed = ClassDefinition(definitions[label].name, self.not_vessel.value, thresholds)
            self.store(definitions | {label: changed})
