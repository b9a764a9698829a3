"""The headline numbers of the image under review."""

from collections.abc import Mapping
from html import escape
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLabel

from napari_retseg.morphometry.summary_schema import HEADLINES, explain_missing_value, format_value
from napari_retseg.widgets.qt.controls import configure_text_label

SHORT_NAMES = {
    "avr": "AVR",
    "crae": "CRAE",
    "crve": "CRVE",
    "temporal_avr": "Temporal AVR",
    "vertical_cup_disc_ratio": "Cup to disc",
    "major_width": "Major width",
    "major_tortuosity": "Tortuosity",
    "vessel_density": "Density",
    "fractal_dimension": "Fractal dim.",
    "disc_diameter": "Disc",
    "disc_fovea_distance": "Disc to fovea",
}
"""The numbers that are shown, with names short enough for two to a line."""


class HeadlineNumbers(QLabel):
    """After a correction, the AVR is shown beside its earlier value."""

    def __init__(self) -> None:
        super().__init__()
        self.summary: Mapping[str, Any] = {}
        """The displayed numbers."""
        self._first_avr: str | None = None
        configure_text_label(self, line_count=6.5)
        self.setTextFormat(Qt.TextFormat.RichText)
        headlines = [HEADLINES[key] for key in SHORT_NAMES if key in HEADLINES]
        self.setToolTip("\n".join(f"{headline.name}: {headline.meaning}" for headline in headlines))

    def reset_baseline(self) -> None:
        self._first_avr = None

    def show_message(self, text: str) -> None:
        self.summary = {}
        self.setEnabled(True)
        self.setText(escape(text))

    def show_summary(self, summary: Mapping[str, Any], remark: str = "") -> None:
        self.summary, avr = summary, format_value("avr", summary)
        if self._first_avr is None:
            self._first_avr = avr
        if not avr:
            suffix = explain_missing_value("avr", summary)
        else:
            suffix = f"was {self._first_avr or 'missing'}" if avr != self._first_avr else ""
        suffix = "; ".join(filter(None, [remark, suffix]))
        cells = [
            f"<td>{name}</td><td align=right><nobr><b>{format_value(key, summary) or '-'}</b>"
            "&nbsp;&nbsp;</nobr></td>"
            for key, name in SHORT_NAMES.items()
            if key != "avr"
        ]
        rows = "".join(f"<tr>{a}{b}</tr>" for a, b in zip(cells[::2], cells[1::2], strict=True))
        self.setEnabled(True)
        self.setText(
            f"<big><b>{f'AVR {avr}' if avr else 'No AVR:'}</b></big>&nbsp; {escape(suffix)}"
            f"<table width=100% cellspacing=0>{rows}</table>"
        )
