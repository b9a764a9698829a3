"""Forms for settings classes, which supply the defaults, ranges and tooltips."""

from dataclasses import Field, fields, replace
from typing import Any

from magicgui import widgets
from qtpy.QtCore import QEvent, QLocale, QObject
from qtpy.QtWidgets import QAbstractSpinBox, QLineEdit, QWidget

from napari_retseg.core.settings import Settings
from napari_retseg.core.units import parse_pixel_size

_INTEGER_TYPES = (int, int | None)
_PIXEL_SIZE = "pixel_size"
_LABELS = {
    _PIXEL_SIZE: "Pixel size (µm)",
    "measure": "Arteries, veins, disc and numbers",
    "overlays": "Overlay images for checking",
    "recursive": "Search folders inside it too",
    "min_size": "Smallest piece (px)",
    "scale": "Working scale",
    "vessels": "Vessels are",
}
"""Labels for the fields whose names are not descriptive enough."""


class _CommaAsPoint(QObject):
    """Qt would drop the comma from 12,5 and so read 125."""

    def eventFilter(self, box: Any, event: Any) -> bool:
        if event.type() == QEvent.Type.KeyPress and event.text() == "," and box.decimals():
            box.findChild(QLineEdit).insert(".")
            return True
        return False


def accept_decimal_commas(widget: QWidget) -> None:
    """Let each number box in a widget take a decimal comma or point, in any locale."""
    plain = QLocale.c()
    plain.setNumberOptions(
        QLocale.NumberOption.OmitGroupSeparator | QLocale.NumberOption.RejectGroupSeparator
    )
    for box in widget.findChildren(QAbstractSpinBox):
        if hasattr(box, "decimals") and not box.findChild(_CommaAsPoint):
            box.setLocale(plain)
            box.installEventFilter(_CommaAsPoint(box))


class Form[S: Settings](widgets.Container[Any]):
    """A control for each of some fields of a settings class, or for all."""

    def __init__(self, defaults: S, *names: str) -> None:
        specs = [spec for spec in fields(defaults) if spec.name in names or not names]
        super().__init__(
            widgets=[_make_control(spec, getattr(defaults, spec.name)) for spec in specs]
        )
        self.margins = (0, 0, 0, 0)
        self._defaults = defaults

    def read(self, base: S | None = None) -> S:
        """Return the displayed settings. Fields with no control come from ``base``."""
        integers = {spec.name for spec in fields(self._defaults) if spec.type in _INTEGER_TYPES}
        values = {c.name: round(c.value) if c.name in integers else c.value for c in self}
        if text := values.get(_PIXEL_SIZE, "").strip():
            values[_PIXEL_SIZE] = parse_pixel_size(text)
        elif _PIXEL_SIZE in values:
            values[_PIXEL_SIZE] = None
        unset = {name for name in values if getattr(self._defaults, name) is None}
        return replace(base or self._defaults, **values | {k: values[k] or None for k in unset})


def _make_control(spec: Field[Any], value: Any) -> widgets.Widget:
    choices, limits = spec.metadata["choices"], spec.metadata["range"]
    options: dict[str, Any] = {"name": spec.name, "label": spec.name.replace("_", " ").capitalize()}
    options["label"] = _LABELS.get(spec.name, options["label"])
    options["tooltip"] = spec.metadata["help"]
    if spec.name == _PIXEL_SIZE:
        edit = widgets.LineEdit(value=value or "", **options)
        edit.native.setPlaceholderText("the file's, or none")
        return edit
    if choices:
        kind = widgets.Select if isinstance(value, tuple) else widgets.ComboBox
        return kind(
            choices=choices, value=list(value) if kind is widgets.Select else value, **options
        )
    if isinstance(value, bool):
        return widgets.CheckBox(value=value, **options)
    integers = spec.type in _INTEGER_TYPES
    control = widgets.FloatSpinBox(
        step=1 if integers else 0.05, **options
    )  # SpinBox shows no words
    control.native.setDecimals(0 if integers else 5 if 0 < limits[0] < 0.001 else 3)
    control.range = (0 if value is None else limits[0], limits[1])
    control.value = value or 0
    if value is None:
        control.native.setSpecialValueText("automatic")
    return control
