"""Table views that are fast enough to be refilled after every stroke."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pandas as pd
from qtpy.QtCore import QAbstractTableModel, QModelIndex, Qt
from qtpy.QtGui import QResizeEvent
from qtpy.QtWidgets import QTableView

from napari_retseg.morphometry.summary_schema import (
    HEADLINES,
    Summary,
    explain_missing_value,
    format_key,
    format_value,
)


class _FrameModel(QAbstractTableModel):
    def __init__(self) -> None:
        super().__init__()
        self.frame = pd.DataFrame()
        self.tooltips: Sequence[str] = ()

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.frame)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.frame.columns)

    def data(self, index: QModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> str | None:
        if role not in (Qt.ItemDataRole.DisplayRole, Qt.ItemDataRole.ToolTipRole):
            return None
        if role == Qt.ItemDataRole.ToolTipRole and self.tooltips:
            return self.tooltips[index.row()]
        value = self.frame.iat[index.row(), index.column()]
        if isinstance(value, float) and not pd.isna(value):
            return f"{value:.5g}" if abs(value) < 1e4 else f"{value:,.0f}"
        return "" if pd.isna(value) else str(value)

    def headerData(
        self, section: int, orientation: Qt.Orientation, role: int = Qt.ItemDataRole.DisplayRole
    ) -> str | None:
        names = self.frame.columns if orientation == Qt.Orientation.Horizontal else self.frame.index
        return str(names[section]) if role == Qt.ItemDataRole.DisplayRole else None

    def sort(self, column: int, order: Qt.SortOrder = Qt.SortOrder.AscendingOrder) -> None:
        if 0 <= column < len(self.frame.columns):
            ascending = order == Qt.SortOrder.AscendingOrder
            self.reset(self.frame.sort_values(self.frame.columns[column], ascending=ascending))

    def reset(self, frame: pd.DataFrame) -> None:
        self.beginResetModel()
        self.frame = frame
        self.endResetModel()

    def update(self, frame: pd.DataFrame, tooltips: Sequence[str] = ()) -> None:
        """Replace the values. If the rows are the same, the selection and scrolling are kept."""
        self.tooltips = tooltips
        if frame.shape != self.frame.shape or not frame.index.equals(self.frame.index):
            self.reset(frame)
            return
        self.frame = frame
        self.dataChanged.emit(self.index(0, 0), self.index(len(frame) - 1, frame.shape[1] - 1))


class Table(QTableView):
    """Shows a DataFrame, with its index if ``shows_index``. It formats only visible cells."""

    def __init__(self, *, shows_index: bool = False) -> None:
        super().__init__()
        self.rows = _FrameModel()
        self.setModel(self.rows)
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QTableView.SelectionMode.SingleSelection)
        header: Any = self.verticalHeader()
        header.setVisible(shows_index)
        header.setDefaultSectionSize(self.fontMetrics().height() + 6)

    @property
    def selected_row(self) -> int | None:
        """The index of the selected row, or None."""
        selection: Any = self.selectionModel()
        rows = selection.selectedRows()
        return rows[0].row() if rows else None

    def connect_selection(self, action: Callable[[], object]) -> None:
        selection: Any = self.selectionModel()
        selection.selectionChanged.connect(lambda *_: action())


class SummaryTable(Table):
    """The values of some summary keys, with their titles and units."""

    def __init__(self) -> None:
        super().__init__()
        header: Any = self.horizontalHeader()
        header.hide()
        header.setStretchLastSection(True)
        self.setWordWrap(False)
        self.setShowGrid(False)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)

    def show_numbers(self, summary: Summary, keys: Iterable[str]) -> None:
        rows, tooltips = [], []
        for key in keys:
            headline = HEADLINES.get(key)
            value = format_value(key, summary) or (
                explain_missing_value(key, summary) if headline else ""
            )
            rows.append((format_key(key), value))
            meaning = f"{headline.meaning}\n" if headline else ""
            tooltips.append(
                f'{format_key(key)}: {value}\n{meaning}Its column in a table is "{key}".'
            )
        self.rows.update(pd.DataFrame(rows), tooltips)

    def resizeEvent(self, event: QResizeEvent | None) -> None:
        super().resizeEvent(event)
        self._resize_columns()

    def reset(self) -> None:
        super().reset()
        self._resize_columns()

    def _resize_columns(self) -> None:
        self.setColumnWidth(0, round(0.62 * self.width()))
