"""Asking for the grader's name."""

from qtpy.QtCore import Qt, Signal  # type: ignore[attr-defined]
from qtpy.QtWidgets import QHBoxLayout, QLabel, QLineEdit, QWidget

from napari_retseg.widgets.qt.controls import make_plain_button


class NamePrompt(QWidget):
    """A row that asks for the grader's name. It does not block the review."""

    entered = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.name = QLineEdit()
        self.name.setPlaceholderText("Stored with your corrections")
        self.name.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.name.returnPressed.connect(self._submit)
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(QLabel("Your name"))
        layout.addWidget(self.name, 1)
        layout.addWidget(make_plain_button("OK", "Use this name from now on.", self._submit))
        self.hide()

    def ask(self, current: str = "") -> None:
        self.name.setText(current)
        self.show()

    def _submit(self) -> None:
        if name := self.name.text().strip():
            self.hide()
            self.entered.emit(name)
