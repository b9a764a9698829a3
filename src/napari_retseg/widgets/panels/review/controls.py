"""Review's lower half: the image's reasons and numbers, the tools and the verdicts."""

from collections.abc import Callable
from functools import partial

from qtpy.QtCore import Qt, Signal  # type: ignore[attr-defined]
from qtpy.QtWidgets import (
    QComboBox,
    QLabel,
    QLineEdit,
    QPushButton,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

from napari_retseg.eye.eye import Verdict
from napari_retseg.learning.painted_classes import get_column_prefix
from napari_retseg.widgets.panels.review.headline_numbers import HeadlineNumbers
from napari_retseg.widgets.panels.review.reviewer import Reviewer
from napari_retseg.widgets.panels.review.session import Measurements, View
from napari_retseg.widgets.panels.review.tools import TOOLS
from napari_retseg.widgets.qt.controls import (
    configure_text_label,
    make_plain_button,
    make_qt_row,
)

EXCLUSION_REASONS = (
    "Blurred",
    "Too dark or too bright",
    "Vessels cannot be corrected",
    "Optic disc not in view",
    "Duplicate",
    "Not a retina",
    "Wrong person or eye",
)
_DEFAULT_REASON = "Unfit on review"


class Controls(QWidget):
    reason_entered = Signal()
    """The reason has been given, so the keyboard focus can be released."""

    def __init__(self, exclude: Callable[[], None]) -> None:
        super().__init__()
        self._reviewer: Reviewer | None = None
        self._doubts: list[str] = []  # as last measured, which the table may lack
        self._initial_corrections: object = None  # of the displayed image, when it appeared
        self.title = configure_text_label(QLabel(), style="font-weight: bold")
        self.concerns, self.numbers = configure_text_label(QLabel()), HeadlineNumbers()
        self.hint = configure_text_label(QLabel(), line_count=2, style="font-style: italic")
        self.count = QLabel()
        self.count.setStyleSheet("padding: 0 2px")
        self.count.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)
        self.tools = {
            name: self._make_button(
                f"{name} ({tool.key})", tool.hint, partial(_select_tool, name=name)
            )
            for name, tool in TOOLS.items()
        }
        self.buttons = {
            text.split()[0]: self._make_button(text, tooltip, action)
            for text, tooltip, action in [
                (
                    "Ring (Z)",
                    "Zoom to the ring, here and in the next photographs.",
                    Reviewer.toggle_ring_view,
                ),
                (
                    "Red-free (G)",
                    "Green light, with more contrast. Hold H to hide the marks.",
                    Reviewer.toggle_red_free,
                ),
                ("Undo", "Ctrl+Z. It also takes back a verdict.", Reviewer.undo),
                ("Redo", "Ctrl+Shift+Z", Reviewer.redo),
                ("Reset", "Put this photograph back to its prediction.", Reviewer.reset_image),
                ("Back (←)", "The photograph before.", lambda reviewer: reviewer.step_rows(-1)),
                ("Next (→)", "Move on with no verdict.", lambda reviewer: reviewer.step_rows(1)),
                ("Accept (A)", "Keep it, even if its quality is poor.", _accept),
                ("Exclude (X)", "Leave it out, for the reason beside.", lambda _: exclude()),
            ]
        }
        tools, buttons = list(self.tools.values()), list(self.buttons.values())
        for button in *tools, *buttons[:2]:
            button.setCheckable(True)
        self.painted_class = QComboBox()
        self.painted_class.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.painted_class.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.painted_class.activated.connect(self._select_class)
        self._class_row = make_qt_row(*tools[9:], self.painted_class, stretch_last=True)
        self._class_row.hide()
        self._add_reason_box(exclude)

        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(3)
        for member in (
            *(make_qt_row(self.title, self.count), self.concerns, self.numbers),
            *(make_qt_row(*tools[:5]), make_qt_row(*tools[5:9]), self._class_row),
            make_qt_row(*buttons[:2], *buttons[5:7]),
            make_qt_row(*buttons[7:], self.reason, stretch_last=True),
            self.hint,
        ):
            layout.addWidget(member)
        self.history_buttons = buttons[2:5]

    def attach(self, reviewer: Reviewer) -> None:
        self._reviewer = reviewer
        events = reviewer.canvas.vessels.events
        for signal in (
            reviewer.mouse.tool_changed,
            reviewer.display_changed,
            events.mode,
            events.selected_label,
        ):
            signal.connect(self._update_buttons)
        self.title.clear()
        self.concerns.clear()
        self.numbers.show_message("")

    def get_reason(self) -> str:
        return self.reason.currentText().strip() or _DEFAULT_REASON

    def show_view(self, view: View, is_new_image: bool) -> None:
        assert self._reviewer
        worklist = self._reviewer.worklist
        self._doubts = [] if is_new_image else self._doubts
        self.describe_image()
        if is_new_image:
            self._initial_corrections = view.eye.corrections if view.eye else None
            self.numbers.reset_baseline()
            self.reason.setEditText(worklist.suggest_exclusion_reason(view.number))
            self._reason_edit.setCursorPosition(0)
            self._list_classes(view.eye.class_names if view.eye else {})
        if view.eye is None:
            has_failed = view.row["status"] == "failed"  # the reason above says why
            self.numbers.show_message(
                "" if has_failed else worklist.redact_file_name(view.number, view.error)
            )
        elif view.eye.withheld and view.eye.verdict:
            self.numbers.show_message(view.eye.withheld)
        elif view.row.get("unit") and not view.is_outdated:
            self.numbers.show_summary(view.row)
        elif is_new_image:
            self.numbers.show_message("Measuring…")
        else:
            self.numbers.setEnabled(False)  # greyed until they have been measured again

    def show_numbers(self, view: View, result: Measurements) -> None:
        assert view.eye
        summary, self._doubts = result.summary, [doubt.text for doubt in result.doubts]
        self.describe_image()
        if view.eye.corrections == self._initial_corrections:
            self.numbers.reset_baseline()  # the table's numbers may be from an earlier release
        if not view.eye.withheld:
            self.numbers.show_summary(summary)
        elif not view.eye.verdict:
            self.numbers.show_summary(summary, "only if accepted")
        for index, name in enumerate(view.eye.class_names.values()):
            count = summary.get(f"{get_column_prefix(name)}_count")
            self.painted_class.setItemText(index, name if count is None else f"{name} ({count})")

    def describe_image(self) -> None:
        """Name the displayed image, with its verdict and the reasons to check it."""
        if not (self._reviewer and self._reviewer.view):
            return
        worklist, number = self._reviewer.worklist, self._reviewer.view.number
        verdict = worklist.get_cell(number, "verdict")
        self.title.setText(worklist.get_title(number) + (f" ({verdict})" if verdict else ""))
        reasons = worklist.redact_file_name(number, worklist.get_cell(number, "why"))
        unlisted = [text for text in self._doubts if text.casefold() not in reasons.casefold()]
        reasons = "; ".join(filter(None, [reasons, *unlisted])) or "nothing stands out."
        self.concerns.setText(reasons[0].upper() + reasons[1:])
        self.count.setText(f"{worklist.count_decided():,} of {len(worklist):,} done")

    def _add_reason_box(self, exclude: Callable[[], None]) -> None:
        self.reason, self._reason_edit = QComboBox(), QLineEdit()
        self.reason.setLineEdit(self._reason_edit)
        self.reason.addItems(EXCLUSION_REASONS)
        self.reason.setInsertPolicy(QComboBox.InsertPolicy.NoInsert)
        self.reason.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.reason.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.reason.setToolTip("Why it is excluded. Choose a reason, or type one and press Enter.")
        self.reason.setStyleSheet("QAbstractItemView { min-width: 200px }")
        self._reason_edit.setPlaceholderText("Reason")
        self._reason_edit.returnPressed.connect(exclude)
        self._reason_edit.returnPressed.connect(self.reason_entered)
        self.reason.activated.connect(self.reason_entered)

    def _list_classes(self, class_names: dict[int, str]) -> None:
        assert self._reviewer
        selected = self.painted_class.currentData()
        self.painted_class.clear()
        for label, name in class_names.items():
            self.painted_class.addItem(name, label)
        self.painted_class.setCurrentIndex(max(self.painted_class.findData(selected), 0))
        self._class_row.setVisible(bool(class_names))
        if class_names:
            self._reviewer.canvas.painted.selected_label = self.painted_class.currentData()

    def _select_class(self) -> None:
        if self._reviewer:
            self._reviewer.activate_canvas()
            self._reviewer.canvas.painted.selected_label = self.painted_class.currentData()
            self._reviewer.mouse.select_tool("Paint")

    def _update_buttons(self, *_: object) -> None:
        assert self._reviewer
        canvas = self._reviewer.canvas
        self.buttons["Ring"].setChecked(canvas.is_ring_view)
        self.buttons["Red-free"].setChecked(self._reviewer.session.shows_red_free)
        for name, tool in TOOLS.items():
            # napari's own controls can select among the brushes too.
            is_selectable = self._reviewer.mouse.tool == name or tool.mode != "pan_zoom"
            layer = canvas.painted if tool.paints_classes else canvas.vessels
            is_active = (
                layer is canvas.active
                and layer.mode == tool.mode
                and tool.label in (None, layer.selected_label)
            )
            self.tools[name].setChecked(is_selectable and is_active)
            if is_selectable and is_active:
                self.hint.setText(tool.hint)

    def _make_button(
        self, text: str, tooltip: str, action: Callable[[Reviewer], object]
    ) -> QPushButton:
        def run_action() -> None:
            if self._reviewer:
                self._reviewer.activate_canvas()
                action(self._reviewer)

        return make_plain_button(text, tooltip, run_action)


def _accept(reviewer: Reviewer) -> None:
    reviewer.set_verdict(Verdict(True))


def _select_tool(reviewer: Reviewer, name: str) -> None:
    reviewer.mouse.select_tool(name)
