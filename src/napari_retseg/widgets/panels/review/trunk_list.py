"""The list of the trunks behind CRAE and CRVE."""

import pandas as pd
from qtpy.QtCore import Qt, Signal  # type: ignore[attr-defined]
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QHeaderView, QTableWidget, QTableWidgetItem

from napari_retseg.core import colours


class TrunkList(QTableWidget):
    toggled = Signal(int)
    """The index of a trunk whose check box was clicked."""

    def __init__(self) -> None:
        super().__init__(0, 3)
        self.trunks = pd.DataFrame()
        self.setHorizontalHeaderLabels(["Used", "Calibre", "Vessel"])
        self.setSelectionBehavior(QTableWidget.SelectionBehavior.SelectRows)
        self.setSelectionMode(QTableWidget.SelectionMode.SingleSelection)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setShowGrid(False)
        self.setStyleSheet("QTableView::indicator:unchecked { border: 1px solid gray }")
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        rows, columns = self.verticalHeader(), self.horizontalHeader()
        assert rows is not None and columns is not None
        rows.hide()
        rows.setMinimumSectionSize(self.fontMetrics().height())
        columns.setSectionResizeMode(2, QHeaderView.ResizeMode.Stretch)
        columns.sectionResized.connect(self.resizeRowsToContents)
        self.itemChanged.connect(lambda item: self.toggled.emit(item.row()))

    @property
    def selected_row(self) -> int | None:
        return next((item.row() for item in self.selectedItems()), None)

    def show_trunks(self, trunks: pd.DataFrame, unit: str) -> None:
        """``trunks`` is as from ``label_trunks``."""
        self.trunks = trunks
        self.blockSignals(True)
        self.clearSelection()
        self.setRowCount(len(trunks))
        for index, trunk in enumerate(trunks.to_dict("records")):
            calibre = "" if pd.isna(trunk["calibre"]) else f"{trunk['calibre']:.1f} {unit}"
            notes = ["" if trunk["used"] else trunk["reason"], trunk["doubt"]]
            name = "" if trunk["name"] in trunk["doubt"] else trunk["name"]
            texts = trunk["label"], calibre, ": ".join(dict.fromkeys(filter(None, [name, *notes])))
            items = [QTableWidgetItem(text) for text in texts]
            items[0].setCheckState(
                Qt.CheckState.Checked if trunk["used"] else Qt.CheckState.Unchecked
            )
            if trunk["doubt"]:
                items[2].setForeground(QColor(colours.DOUBT))
            for column, item in enumerate(items):
                item.setFlags(item.flags() & ~Qt.ItemFlag.ItemIsEditable)
                self.setItem(index, column, item)
        for column in 0, 1:  # once: the ResizeToContents mode would do it after every item
            self.resizeColumnToContents(column)
        self.resizeRowsToContents()
        self.blockSignals(False)
        self.setEnabled(True)
