"""The list of photographs, with its filter, order and search."""

from typing import Any

from qtpy.QtCore import QAbstractTableModel, QModelIndex, QSize, Qt, Signal  # type: ignore[attr-defined]
from qtpy.QtGui import QKeyEvent, QPaintEvent
from qtpy.QtWidgets import (
    QCheckBox,
    QComboBox,
    QGridLayout,
    QHeaderView,
    QLineEdit,
    QSizePolicy,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QTableView,
    QWidget,
)

from napari_retseg.widgets.panels.review.worklist import FILTERS, ORDERS, Worklist
from napari_retseg.widgets.qt.controls import limit_minimum_width

_VERDICT_MARKS = {"accepted": "✓", "excluded": "✗"}


class _RowModel(QAbstractTableModel):
    """Formats a cell only when it is drawn, so the cost is independent of the row count."""

    worklist: Worklist | None = None

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return 0 if self.worklist is None else len(self.worklist.numbers)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return 3

    def data(self, index: QModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> str | None:
        if self.worklist is None or role != Qt.ItemDataRole.DisplayRole:
            return None
        worklist, number = self.worklist, self.worklist.numbers[index.row()]
        if index.column() == 0:
            mark = _VERDICT_MARKS.get(worklist.get_cell(number, "verdict"), "")
            return mark + ("✎" if worklist.get_cell(number, "corrected") else "")
        if index.column() == 1:
            return worklist.get_title(number)
        reason = worklist.get_cell(number, "verdict_reason") or worklist.get_cell(number, "why")
        return worklist.redact_file_name(number, reason)


class _ElidingDelegate(QStyledItemDelegate):
    """Shortens a name in its middle, since names in a study tend to differ at their ends."""

    def initStyleOption(self, option: QStyleOptionViewItem | None, index: QModelIndex) -> None:
        super().initStyleOption(option, index)
        assert option is not None
        option.textElideMode = Qt.TextElideMode.ElideMiddle
        option.features &= ~QStyleOptionViewItem.ViewItemFeature.WrapText


class _ImageTable(QTableView):
    def fit_visible_rows(self, *_: object) -> None:
        """Wrap the reasons of the visible rows. Fitting every row would be slow in a long list."""
        model, viewport = self.model(), self.viewport()
        assert model is not None and viewport is not None
        row, metrics = max(self.rowAt(0), 0), self.fontMetrics()
        while row < model.rowCount() and self.rowViewportPosition(row) < viewport.height():
            text, width = model.data(model.index(row, 2)), self.columnWidth(2) - 16
            bounds = metrics.boundingRect(0, 0, width, 0, Qt.TextFlag.TextWordWrap, text)
            self.setRowHeight(row, max(bounds.height(), metrics.height()) + 6)
            row += 1

    def paintEvent(self, event: QPaintEvent | None) -> None:
        self.fit_visible_rows()
        super().paintEvent(event)

    def keyPressEvent(self, event: QKeyEvent | None) -> None:
        assert event is not None
        event.ignore()  # so that it reaches the viewer's keys, and does not search the list


class ImageList(QWidget):
    selected = Signal(int)
    """The number of the photograph that was clicked."""
    arranged = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
        self.filter, self.order = QComboBox(), QComboBox()
        self.table: Any = _ImageTable()
        for box, items in (self.filter, FILTERS), (self.order, ORDERS):
            box.addItems(items)
            box.setFocusPolicy(Qt.FocusPolicy.NoFocus)
            limit_minimum_width(box, 5)
            box.activated.connect(self._on_choice_changed)
        self.filter.setStyleSheet("QAbstractItemView { min-width: 150px }")
        self.order.setStyleSheet("QAbstractItemView { min-width: 280px }")
        self.filter.setToolTip("Which photographs are listed.")
        self.order.setToolTip("The order of the list.")
        self.search = QLineEdit()
        self.search.setPlaceholderText("Search")
        self.search.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.search.textChanged.connect(self._on_choice_changed)
        self.names = QCheckBox("Names")
        self.names.setToolTip("Show file names. They start hidden if they give the groups away.")
        self.names.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.names.clicked.connect(self._on_choice_changed)

        self._rows = _RowModel()
        self.table.setModel(self._rows)
        self.table.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.table.setSelectionMode(QTableView.SelectionMode.SingleSelection)
        self.table.setShowGrid(False)
        self.table.setItemDelegateForColumn(1, _ElidingDelegate(self.table))
        self.table.setMinimumHeight(60)
        self.table.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        rows, columns = self.table.verticalHeader(), self.table.horizontalHeader()
        assert rows is not None and columns is not None
        line_height = self.fontMetrics().height()
        rows.hide()
        rows.setSectionResizeMode(QHeaderView.ResizeMode.Fixed)
        rows.setMinimumSectionSize(line_height)
        rows.setDefaultSectionSize(line_height + 6)
        columns.hide()
        columns.setMinimumSectionSize(line_height)
        columns.resizeSection(0, 2 * line_height)
        columns.resizeSection(1, 7 * line_height)
        columns.setStretchLastSection(True)
        self.table.pressed.connect(self._on_pressed)
        self.search.returnPressed.connect(self.table.setFocus)

        layout = QGridLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(3)
        layout.addWidget(self.filter, 0, 0)
        layout.addWidget(self.order, 0, 1, 1, 2)
        layout.addWidget(self.search, 1, 0, 1, 2)
        layout.addWidget(self.names, 1, 2)
        layout.addWidget(self.table, 2, 0, 1, 3)
        layout.setColumnStretch(0, 3)
        layout.setColumnStretch(1, 2)

    def sizeHint(self) -> QSize:
        """The minimum usable width, which leaves most of the window to the image."""
        return QSize(24 * self.fontMetrics().height(), super().sizeHint().height())

    @property
    def choices(self) -> dict[str, Any]:
        """The filter, the order and the search text, as stored in the study's UI state."""
        filter_name, order = self.filter.currentText(), self.order.currentText()
        return {"shown": filter_name, "order": order, "search": self.search.text()}

    def fill(self, worklist: Worklist, choices: dict[str, Any] | None = None) -> None:
        """Show a new study's list with its stored ``choices``, or else a newer list."""
        scroll_position = 0 if choices is not None else self.table.verticalScrollBar().value()
        self._rows.beginResetModel()
        self._rows.worklist = None
        self._rows.endResetModel()
        if choices is not None:
            self.filter.setCurrentIndex(max(self.filter.findText(choices.get("shown", "")), 0))
            self.order.setCurrentIndex(max(self.order.findText(choices.get("order", "")), 0))
            self.search.setText(choices.get("search", ""))
            self.names.setChecked(worklist.shows_names)
        self._arrange(worklist)
        self.table.updateGeometries()
        self.table.verticalScrollBar().setValue(scroll_position)

    def highlight(self, row_index: int | None) -> None:
        if row_index is None:
            self.table.clearSelection()
        else:
            self.table.selectRow(row_index)
            following = min(row_index + 1, self._rows.rowCount() - 1)
            self.table.scrollTo(self._rows.index(following, 0))  # to show what comes next
            self.table.fit_visible_rows()
            self.table.scrollTo(self._rows.index(row_index, 0))

    def redraw(self) -> None:
        self.table.viewport().update()

    def _arrange(self, worklist: Worklist) -> None:
        self._rows.beginResetModel()
        self._rows.worklist = worklist
        worklist.shows_names = self.names.isChecked()
        worklist.arrange(*self.choices.values())
        self._rows.endResetModel()

    def _on_choice_changed(self) -> None:
        if self._rows.worklist is not None:
            self._arrange(self._rows.worklist)
            self.arranged.emit()

    def _on_pressed(self, index: QModelIndex) -> None:
        if self._rows.worklist is not None:
            self.selected.emit(int(self._rows.worklist.numbers[index.row()]))
