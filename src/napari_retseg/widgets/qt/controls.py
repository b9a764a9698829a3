"""Factories for the small Qt and magicgui controls that the panels share."""

from collections.abc import Callable
from html import escape
from pathlib import Path

from magicgui import widgets
from magicgui.application import use_app
from magicgui.types import FileDialogMode
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QPalette
from qtpy.QtWidgets import (
    QComboBox,
    QHBoxLayout,
    QLabel,
    QPushButton,
    QSizePolicy,
    QWidget,
)
from superqt import QCollapsible


def make_plain_button(text: str, tooltip: str, action: Callable[[], object]) -> QPushButton:
    button = QPushButton(text)
    button.setToolTip(tooltip)
    button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    button.clicked.connect(lambda: action())
    return button


def make_qt_row(*members: QWidget, stretch_last: bool = False) -> QWidget:
    row = QWidget()
    layout = QHBoxLayout(row)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(3)
    for member in members:
        layout.addWidget(member, int(stretch_last and member is members[-1]))
    return row


def configure_text_label(label: QLabel, line_count: float = 1, style: str = "") -> QLabel:
    """Make ``label`` wrap plain text, in at least ``line_count`` lines."""
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setWordWrap(True)
    label.setAlignment(Qt.AlignmentFlag.AlignTop)
    label.setStyleSheet(f"QLabel {{ padding: 0 2px; {style} }}")
    label.setSizePolicy(make_wrapping_policy())
    label.setMinimumHeight(round(line_count * label.fontMetrics().lineSpacing()) + 4)
    return label


type Container = widgets.Container[widgets.Widget]

MODEL_FILES = "Models (*.retseg)"
TABLE_FILES = "Tables (*.csv *.xlsx *.tsv *.txt)"


def ask_path(mode: str, caption: str, start: str = "", files: str = "") -> Path | None:
    """Ask for a file to read ("r") or write ("w"), or a directory ("d"). Cancel gives None."""
    path = use_app().get_obj("show_file_dialog")(FileDialogMode(mode), caption, start, files)
    return Path(path) if path else None


def make_path_edit(
    mode: str, label: str, tooltip: str, files: str | None = None
) -> widgets.FileEdit:
    edit = widgets.FileEdit(mode=FileDialogMode(mode), label=label, tooltip=tooltip, filter=files)
    edit.choose_btn.text = "…"
    return edit


def get_path(edit: widgets.FileEdit) -> Path | None:
    """Return the path in a ``make_path_edit``, or None if it is blank."""
    return Path(str(edit.value)).expanduser() if edit.line_edit.value.strip() else None


def make_row(*members: widgets.Widget) -> Container:
    container = widgets.Container(widgets=members, layout="horizontal", labels=False)
    container.margins = (0, 0, 0, 0)
    return container


def make_column(*members: widgets.Widget, labels: bool = True) -> Container:
    container = widgets.Container(widgets=members, labels=labels)
    container.margins = (0, 0, 0, 0)
    return container


def make_collapsible(title: str, *members: widgets.Widget) -> Container:
    """Hide controls until their heading is clicked."""
    section, body = QCollapsible(title), make_column(*members, labels=False)
    section.toggleButton().setToolTip("Show or hide these settings. They apply either way.")
    section.setDuration(0)
    palette = section.palette()  # colours the arrows, and napari's themes do not set it
    palette.setColor(QPalette.ColorRole.WindowText, QColor("#a0a4aa"))
    section.setPalette(palette)
    section.setCollapsedIcon("▶")
    section.setExpandedIcon("▼")
    for layout in filter(None, (section.layout(), section.content().layout())):
        layout.setContentsMargins(0, 0, 0, 0)
    container = make_column(body, labels=False)  # which passes reset_choices on to the body
    container.native.layout().addWidget(section)
    section.addWidget(body.native)
    return container


def make_wrapping_policy() -> QSizePolicy:
    """Return the size policy of text that wraps, and never widens its parent."""
    policy = QSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Minimum)
    policy.setHeightForWidth(True)
    return policy


def make_wrapping_label() -> widgets.Label:
    """Return a label of selectable plain text that wraps."""
    label = widgets.Label()
    label.native.setWordWrap(True)
    label.native.setTextFormat(Qt.TextFormat.PlainText)
    label.native.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.native.setSizePolicy(make_wrapping_policy())
    return label


def limit_minimum_width(box: QComboBox, character_count: int = 12) -> None:
    """Size ``box`` for ``character_count``, so that a long item does not widen the dock."""
    box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    box.setMinimumContentsLength(character_count)


def make_classifier_edit() -> widgets.FileEdit:
    tooltip = "Optional: painted classes saved from Train, such as lesions."
    return make_path_edit("r", "Classifier", tooltip, MODEL_FILES)


def make_legend(entries: dict[str, str]) -> widgets.Label:
    """Return a line of coloured symbols, from entries such as ``"■ vein": colour``."""
    pairs = ((*entry.split(" ", 1), colour) for entry, colour in entries.items())
    text = " &nbsp;".join(
        f'<span style="color:{colour}">{sign}</span>&nbsp;{escape(meaning)}'
        for sign, meaning, colour in pairs
    )
    label = make_wrapping_label()
    label.native.setTextFormat(Qt.TextFormat.RichText)
    label.value = text
    return label
