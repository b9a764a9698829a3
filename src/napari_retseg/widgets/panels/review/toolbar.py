"""Review's toolbar: the actions on a whole study, and the grader's menu."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QInputDialog, QMenu, QPushButton, QVBoxLayout, QWidget

from napari_retseg.core.errors import RetsegError
from napari_retseg.study.readings import MAIN
from napari_retseg.widgets.layers.grader_name import write_grader_name
from napari_retseg.widgets.qt.controls import TABLE_FILES, ask_path, make_plain_button, make_qt_row
from napari_retseg.widgets.qt.name_prompt import NamePrompt

if TYPE_CHECKING:
    from napari_retseg.widgets.panels.review.widget import ReviewWidget

_DEFAULT_SAMPLE_SIZE = 20
_MAX_NAME_LENGTH = 14

type MenuItems = list[tuple[str, Callable[[], object]]]


class Toolbar(QWidget):
    def __init__(self, panel: ReviewWidget) -> None:
        super().__init__()
        self._panel = panel
        self.grader = ""
        self.name_prompt = NamePrompt()
        self.name_prompt.entered.connect(self.set_grader)
        self.study_button = self._make_button(
            "Study ▾", "Open a study, add a table, or export labels.", self._show_study_menu
        )
        self.find_button = self._make_button(
            "Find…", "Say where the photographs are now.", self._ask_photographs
        )
        self.report_button = self._make_button(
            "Report", "Write and open report.html.", self._ask_report
        )
        self.export_button = self._make_button(
            "Export labels…", "Save the accepted photographs' labels as PNGs.", self._ask_export
        )
        self.change_button = self._make_button(
            "Change", "Compare this eye between its visits.", self.open_change
        )
        self.grader_button = self._make_button(
            "Grader ▾", "Your name, and blind readings.", self._show_grader_menu
        )
        self._main_buttons = self.report_button, self.export_button, self.change_button
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(3)
        layout.addWidget(
            make_qt_row(
                self.study_button, self.find_button, *self._main_buttons, self.grader_button
            )
        )
        layout.addWidget(self.name_prompt)

    @property
    def _is_blind(self) -> bool:
        return self._panel.reviewer is not None and self._panel.reviewer.worklist.reading != MAIN

    def update_buttons(self) -> None:
        reviewer = self._panel.reviewer
        self.find_button.hide()
        self.grader_button.setEnabled(reviewer is not None)
        for button in self._main_buttons:
            button.setEnabled(reviewer is not None)
            button.hide()  # or the dock would widen for them and the longer text at once
        name = (
            self.grader
            if len(self.grader) <= _MAX_NAME_LENGTH
            else f"{self.grader[: _MAX_NAME_LENGTH - 1]}…"
        )
        prefix = (
            f"Blind reading {reviewer.worklist.reading}: " if reviewer and self._is_blind else ""
        )
        self.grader_button.setText(f"{prefix}{name or 'Grader'} ▾".replace("&", "&&"))
        for button in self._main_buttons:
            button.setVisible(not self._is_blind)

    def set_grader(self, name: str) -> None:
        """Store ``name`` with the corrections from now on. An empty one is asked for."""
        self.grader = self._panel.study.grader = name
        if name:
            self.name_prompt.hide()
            write_grader_name(name)
        else:
            self.name_prompt.ask()
        self.update_buttons()

    def start_reading(self, sample: int | None = None) -> None:
        """Switch to a new blind reading by the grader, of ``sample`` random images or of all."""
        if not self.grader:
            self.name_prompt.ask()
            raise RetsegError("A blind reading needs your name. Type it above.")
        self._panel.load_study(
            "Preparing the blind reading…", partial(self._panel.study.start_reading, sample)
        )

    def open_change(self) -> None:
        from napari_retseg.widgets.panels.change import open_change

        if (reviewer := self._panel.reviewer) and reviewer.view:
            show = partial(open_change, self._panel.viewer, self._panel.study, reviewer.view.number)
            self._panel.start_after_saving("", lambda *_: None, lambda _: show())

    def _show_study_menu(self) -> None:
        items: MenuItems = [("Open a results folder…", self._ask_study)]
        if self._panel.reviewer and not self._is_blind:
            items += [("Add a table of persons, groups or visits…", self._ask_table)]
            items += [("Find photographs that have moved…", self._ask_photographs)]
        self._show_menu(self.study_button, items)

    def _show_grader_menu(self) -> None:
        study = self._panel.study
        if self._is_blind:
            back = partial(self._panel.open, study.folder.parents[1], self.grader)
            self._show_menu(self.grader_button, [("Back to the study", back)])
            return
        items: MenuItems = [
            ("Change the grader's name…", partial(self.name_prompt.ask, self.grader)),
            ("Start a blind reading of every photograph", self.start_reading),
            ("Start a blind reading of a random sample…", self._ask_sample),
        ]
        assert self._panel.reviewer
        for reading in self._panel.reviewer.worklist.readings:
            if reading.grader == self.grader:
                progress = f"{reading.finished_count} of {reading.image_count} done"
                title = f"Continue reading {reading.number} ({progress})"
                load = partial(study.open_reading, reading.number)
                items.append((title, partial(self._panel.load_study, "Opening the reading…", load)))
        self._show_menu(self.grader_button, items)

    def _show_menu(self, button: QPushButton, items: MenuItems) -> None:
        menu = QMenu(button)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        for title, action in items:
            menu.addAction(title.replace("&", "&&"), partial(self._panel.run_action, action))
        menu.popup(button.mapToGlobal(button.rect().bottomLeft()))

    def _ask_sample(self) -> None:
        count = len(self._panel.study)
        size, is_accepted = QInputDialog.getInt(
            self,
            "Blind reading",
            "Photographs to draw at random:",
            min(_DEFAULT_SAMPLE_SIZE, count),
            1,
            count,
        )
        if is_accepted:
            self.start_reading(size)

    def _ask_study(self) -> None:
        if directory := ask_path("d", "Open a results folder"):
            self._panel.open(directory)

    def _ask_table(self) -> None:
        if path := ask_path("r", "A table about the photographs", files=TABLE_FILES):
            self._panel.add_table(path)

    def _ask_photographs(self) -> None:
        if directory := ask_path("d", "The folder where the photographs are now"):
            self._panel.find_photographs(directory)

    def _ask_export(self) -> None:
        if directory := ask_path("d", "An empty folder for the labels"):
            self._panel.export_labels(directory)

    def _ask_report(self) -> None:
        write = self._panel.write_report
        columns = [name for name in self._panel.study.metadata_columns if name != "person"]
        if columns in ([], ["group"]):
            write()
            return
        groupings = columns if "group" in columns else [None, *columns]
        self._show_menu(
            self.report_button,
            [(f"By {by}" if by else "All together", partial(write, by)) for by in groupings],
        )

    def _make_button(self, text: str, tooltip: str, action: Callable[[], object]) -> QPushButton:
        return make_plain_button(text, tooltip, partial(self._panel.run_action, action))
