"""The readings of one image side by side, for a decision between them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
from qtpy.QtCore import Qt, Signal  # type: ignore[attr-defined]
from qtpy.QtWidgets import QGridLayout, QLabel, QVBoxLayout, QWidget

from napari_retseg.core import colours
from napari_retseg.core.array_types import Array
from napari_retseg.eye.eye import Eye
from napari_retseg.eye.overlay import draw_overlay
from napari_retseg.morphometry.summary_schema import format_value
from napari_retseg.study.readings import COMPARED
from napari_retseg.study.study import Study
from napari_retseg.widgets.panels.review.canvas import RING_VIEW_RADII
from napari_retseg.widgets.panels.review.changes import get_mean_pixel_size, get_report
from napari_retseg.widgets.panels.review.headline_numbers import SHORT_NAMES
from napari_retseg.widgets.panels.review.overlays import compute_stretch_outline
from napari_retseg.widgets.qt.controls import make_plain_button

_PANEL_PIXELS = 900
_NO_READINGS = "This photograph has only one reading. Start a blind one from the grader's menu."


@dataclass(frozen=True)
class Comparison:
    number: int
    columns: Mapping[int, Mapping[str, str]]
    """For each reading, its cells by row title."""
    rgb: Array | None


def compare_readings(study: Study, number: int, is_ring_view: bool) -> Comparison:
    """Load and draw every reading of an image. This is slow, so call it off the GUI thread."""
    readings = study.get_readings(number)
    if len(readings) < 2:
        return Comparison(number, {}, None)
    columns, panels, window = {}, [], None
    for reading, source in readings.items():
        eye, row = source.eye(number), source.row(number)
        report, verdict = (
            get_report(eye),
            ", ".join(filter(None, [row["verdict"], row["verdict_reason"]])),
        )
        cells = {
            "Reading": f"{reading}. {row.get('grader') or source.grader}",
            "Verdict": verdict or "none",
        }
        columns[reading] = cells | {
            SHORT_NAMES[key]: format_value(key, report.summary) or "-" for key in COMPARED
        }
        window = window or _find_window(eye, is_ring_view)
        panels.append(_draw_reading(eye, window, reading))
    return Comparison(number, columns, np.hstack(panels))


def _find_window(eye: Eye, is_ring_view: bool) -> tuple[slice, slice]:
    if is_ring_view and eye.disc:
        radius = RING_VIEW_RADII * eye.disc.radius
        rows, columns = (
            slice(max(int(c - radius), 0), max(int(c + radius), 1))
            for c in (eye.disc.row, eye.disc.column)
        )
        return rows, columns
    left, top, width, height = cv2.boundingRect(eye.fov.view(np.uint8))
    return slice(top, top + height), slice(left, left + width)


def _draw_reading(eye: Eye, window: tuple[slice, slice], reading: int) -> Array:
    rgb = draw_overlay(
        eye.image, eye.mask, arteries=eye.arteries, veins=eye.veins, disc=eye.disc, fovea=eye.fovea
    )[window]
    scale, corner = _PANEL_PIXELS / max(rgb.shape[:2]), (window[0].start, window[1].start)
    rgb = cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    trunks = get_report(eye).trunks
    lines = [(eye.cup.outline, colours.CUP)] if eye.cup else []
    for trunk in trunks[trunks["used"]].to_dict("records"):
        lines.append(
            (
                compute_stretch_outline(
                    trunk["stretch"], trunk["calibre"] / get_mean_pixel_size(eye)
                ),
                colours.RINGS,
            )
        )
    for polygon, colour in lines:
        vertices = np.rint((polygon - corner)[:, ::-1] * scale).astype(np.int32)
        cv2.polylines(rgb, [vertices], True, colours.get_rgb(colour), 2, cv2.LINE_AA)
    rgb = np.pad(rgb, [(60, 0), (5, 5), (0, 0)])
    cv2.putText(
        rgb,
        f"Reading {reading}",
        (10, 44),
        cv2.FONT_HERSHEY_SIMPLEX,
        1.4,
        (255, 255, 255),
        2,
        cv2.LINE_AA,
    )
    return rgb


class ReadingTable(QWidget):
    selected = Signal(int, int)
    """An image's number, and the reading that the table is to hold for it."""

    def __init__(self) -> None:
        super().__init__()
        self.buttons: dict[int, QWidget] = {}
        self._content = QWidget()
        self._layout = QVBoxLayout(self)
        self._layout.setContentsMargins(0, 0, 0, 0)

    def show_comparison(self, comparison: Comparison | None) -> None:
        """None shows that one is loading."""
        self._content.hide()
        self._content.deleteLater()
        self._content, self.buttons = QWidget(), {}
        grid = QGridLayout(self._content)
        grid.setContentsMargins(4, 2, 4, 2)
        grid.setSpacing(2)
        self._layout.addWidget(self._content)
        if not (comparison and comparison.columns):
            grid.addWidget(_make_label(_NO_READINGS if comparison else "Loading the readings…"))
            return
        for column, (reading, cells) in enumerate(comparison.columns.items(), 1):
            for row, (title, text) in enumerate(cells.items()):
                grid.addWidget(_make_label(text), row, column)
                if column == 1:
                    grid.addWidget(_make_label(title), row, 0)
            choose = partial(self.selected.emit, comparison.number, reading)
            self.buttons[reading] = make_plain_button(
                f"Use {reading}", "Put this reading in results.csv.", choose
            )
            grid.addWidget(self.buttons[reading], len(cells), column)
        grid.setRowStretch(grid.rowCount(), 1)


def _make_label(text: str) -> QLabel:
    label = QLabel(text)
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setWordWrap(True)
    label.setStyleSheet("padding: 0")
    return label
