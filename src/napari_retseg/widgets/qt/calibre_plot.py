"""A plot of one vessel's calibre along its length, with a line for each visit."""

from collections.abc import Mapping

import numpy as np
from napari.utils.colormaps import ensure_colormap
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPaintEvent, QPen, QPolygonF
from qtpy.QtWidgets import QWidget

from napari_retseg.core.array_types import Array

_GAP = 2.5  # times the usual distance between points: the line breaks there, as at a junction
_ALIGN = Qt.AlignmentFlag


class CalibrePlot(QWidget):
    """The baseline is dashed, and later visits are lighter the later they are."""

    def __init__(self) -> None:
        super().__init__()
        self.curves: Mapping[str, Array] = {}
        self._unit = ""
        self.setMinimumHeight(170)
        self.setToolTip("The calibre of the clicked vessel along its length, at each visit.")

    def set_curves(self, curves: Mapping[str, Array], unit: str = "") -> None:
        """Show (n, 2) distances and calibres by visit, the baseline first."""
        self.curves, self._unit = curves, unit.replace("um", "µm")
        self.update()

    def paintEvent(self, event: QPaintEvent | None) -> None:
        painter = QPainter(self)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        if not self.curves:
            painter.drawText(self.rect(), _ALIGN.AlignCenter, "Click a vessel to plot it.")
            return
        metrics, text_colour = self.fontMetrics(), painter.pen().color()
        points = np.vstack(list(self.curves.values()))
        low, high = points.min(axis=0), points.max(axis=0)
        padding = max(0.1 * (high[1] - low[1]), 0.05 * high[1])
        low, high = low - (0, padding), high + np.array([1e-9, padding])
        pens = self._create_pens(text_colour)
        top = self._draw_legend(painter, pens)
        left, line = metrics.horizontalAdvance("000.0") + 4, metrics.height()
        area = QRectF(left, top, self.width() - left - 2, self.height() - top - line - 2)
        for pen, curve in zip(pens, self.curves.values(), strict=True):
            painter.setPen(pen)
            fractions = (curve - low) / (high - low)
            pixels = fractions * (area.width(), -area.height()) + (area.left(), area.bottom())
            steps = np.diff(curve[:, 0])
            breaks = np.flatnonzero(steps > _GAP * (np.median(steps) if len(steps) else 0)) + 1
            for run in np.split(pixels, breaks):
                polygon = QPolygonF([QPointF(x, y) for x, y in run])
                painter.drawPolyline(polygon)
                painter.drawPoints(polygon)
        painter.setPen(text_colour)
        painter.drawPolyline(QPolygonF([area.topLeft(), area.bottomLeft(), area.bottomRight()]))
        side = QRectF(0, area.top(), left - 4, area.height())
        below = QRectF(area.left(), area.bottom() + 2, area.width(), line)
        for box, alignment, text in (
            (side, _ALIGN.AlignRight | _ALIGN.AlignTop, f"{high[1]:.1f}"),
            (side, _ALIGN.AlignRight | _ALIGN.AlignVCenter, self._unit),
            (side, _ALIGN.AlignRight | _ALIGN.AlignBottom, f"{low[1]:.1f}"),
            (below, _ALIGN.AlignLeft, f"{low[0]:.0f}"),
            (below, _ALIGN.AlignHCenter, f"along the vessel, {self._unit}"),
            (below, _ALIGN.AlignRight, f"{high[0]:.0f}"),
        ):
            painter.drawText(box, alignment, text)

    def _create_pens(self, baseline_colour: QColor) -> list[QPen]:
        count = len(self.curves) - 1
        colours = ensure_colormap("viridis").map(np.linspace(0.9, 0.3, count)[::-1])
        later = [QPen(QColor.fromRgbF(*map(float, colour)), 2) for colour in colours]
        return [QPen(baseline_colour, 2, Qt.PenStyle.DashLine), *later]

    def _draw_legend(self, painter: QPainter, pens: list[QPen]) -> int:
        """Draw each visit's name after a sample of its line, and return the height used."""
        metrics, text_pen = self.fontMetrics(), painter.pen()
        x, y = 0, metrics.ascent()
        for pen, name in zip(pens, self.curves, strict=True):
            width = 30 + metrics.horizontalAdvance(name)
            if x and x + width > self.width():
                x, y = 0, y + metrics.height()
            painter.setPen(pen)
            painter.drawLine(x, y - 4, x + 18, y - 4)
            painter.setPen(text_pen)
            painter.drawText(x + 22, y, name)
            x += width
        return y + metrics.descent() + 4
