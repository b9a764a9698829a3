"""A histogram of vessel length by width."""

import numpy as np
from qtpy.QtCore import QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPaintEvent
from qtpy.QtWidgets import QWidget

from napari_retseg.core.array_types import Array


class WidthHistogram(QWidget):
    """Vessel length by width."""

    def __init__(self) -> None:
        super().__init__()
        self.counts: Array = np.zeros(0)
        self._max_width, self._unit = 0.0, ""
        self.setFixedHeight(72)
        self.setToolTip("The length of vessel at each width.")

    def show_widths(self, widths: Array, lengths: Array, unit: str) -> None:
        is_finite = np.isfinite(widths)
        self._max_width, self._unit = widths[is_finite].max(initial=1), unit
        self.counts = np.histogram(
            widths[is_finite], 30, (0, self._max_width), weights=lengths[is_finite]
        )[0]
        self.update()

    def paintEvent(self, event: QPaintEvent | None) -> None:
        if not self.counts.any():
            return
        painter = QPainter(self)
        step, baseline = (
            self.width() / len(self.counts),
            self.height() - self.fontMetrics().height(),
        )
        for i, height in enumerate(self.counts / self.counts.max() * baseline):
            painter.fillRect(
                QRectF(i * step, baseline - height, step - 1, height), QColor("#56b4e9")
            )
        align = Qt.AlignmentFlag
        texts = "0", f"width, {self._unit}", f"{self._max_width:.3g}"
        for text, alignment in zip(
            texts, (align.AlignLeft, align.AlignHCenter, align.AlignRight), strict=True
        ):
            painter.drawText(self.rect(), align.AlignBottom | alignment, text)
