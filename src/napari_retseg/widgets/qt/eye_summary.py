"""An Eye's side, quality, doubts and headline numbers."""

from qtpy.QtWidgets import QGridLayout, QLabel, QWidget

from napari_retseg.core import colours
from napari_retseg.eye.eye import Eye
from napari_retseg.learning.painted_classes import get_column_prefix
from napari_retseg.morphometry.summary_schema import (
    HEADLINES,
    explain_missing_value,
    format_key,
    format_value,
    get_unit,
)
from napari_retseg.widgets.layers.eye_layers import describe_eye
from napari_retseg.widgets.qt.controls import make_legend, make_wrapping_label

_LEGEND = {
    "■ artery": colours.ARTERY,
    "■ vein": colours.VEIN,
    "■ crossing": colours.CROSSING,
    "■ unclassed": colours.VESSEL,
    "◯ disc": colours.DISC,
    "◯ cup": colours.CUP,
    "✚ fovea": colours.FOVEA,
}
_DISPLAYED_KEYS = (
    "crae",
    "crve",
    "avr",
    "vertical_cup_disc_ratio",
    "major_tortuosity",
    "vessel_density",
    "fractal_dimension",
)


class EyeSummary(QWidget):
    def __init__(self) -> None:
        super().__init__()
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 6, 0, 0)
        grid.setColumnStretch(1, 1)
        self._legend, self.description = make_legend(_LEGEND), make_wrapping_label()
        grid.addWidget(self.description.native, 0, 0, 1, 2)
        grid.addWidget(self._legend.native, 1, 0, 1, 2)
        self.values = {key: make_wrapping_label() for key in _DISPLAYED_KEYS}
        for row, (key, value) in enumerate(self.values.items(), 2):
            name = QLabel(format_key(key))
            name.setToolTip(HEADLINES[key].meaning if key in HEADLINES else "")
            grid.addWidget(name, row, 0)
            grid.addWidget(value.native, row, 1)
        self.painted_classes = make_wrapping_label()
        grid.addWidget(self.painted_classes.native, grid.rowCount(), 0, 1, 2)
        self.hide()

    def show_eye(self, eye: Eye | None) -> None:
        """Show ``eye``, whose summary a worker thread has computed, or hide for None."""
        self.setVisible(eye is not None)
        if eye is None:
            return
        doubts = f"Check it: {'; '.join(eye.doubts)}." if eye.doubts else ""
        withheld = "It is too poor to measure." if eye.withheld else ""
        self.description.value = " ".join(filter(None, [f"{describe_eye(eye)}.", withheld, doubts]))
        summary = eye.summary
        for key, label in self.values.items():
            label.value = format_value(key, summary) or explain_missing_value(key, summary)
        prefixes = {name: get_column_prefix(name) for name in eye.class_names.values()}
        self.painted_classes.value = "\n".join(
            f"{name}: {summary[f'{prefix}_count']}, covering "
            f"{summary[f'{prefix}_area']:,.0f} {get_unit('area', summary['unit'])}"
            for name, prefix in prefixes.items()
            if not eye.withheld
        )
