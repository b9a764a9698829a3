"""The Review widget's layout, and how it opens a study and follows it."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import napari
from napari.components import ViewerModel
from napari.utils.notifications import show_error, show_warning
from qtpy.QtCore import QCoreApplication, Qt, QTimer, QUrl
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QTabWidget

from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.eye import Verdict
from napari_retseg.io.image_info import PathLike
from napari_retseg.morphometry.summary_schema import get_unit
from napari_retseg.study.study import Study, open_study
from napari_retseg.widgets.layers.captions import preload_glyphs
from napari_retseg.widgets.layers.garbage_collection import keep_heap_frozen
from napari_retseg.widgets.layers.grader_name import read_grader_name
from napari_retseg.widgets.layers.layer_factory import preload_labels
from napari_retseg.widgets.panels.base import Panel
from napari_retseg.widgets.panels.review import changes
from napari_retseg.widgets.panels.review.controls import Controls
from napari_retseg.widgets.panels.review.image_list import ImageList
from napari_retseg.widgets.panels.review.keys import bind_keys
from napari_retseg.widgets.panels.review.overlays import EMPTY_TRUNKS, TRUNK_LABEL_CHARACTERS
from napari_retseg.widgets.panels.review.reading_comparison import (
    Comparison,
    ReadingTable,
    compare_readings,
)
from napari_retseg.widgets.panels.review.reviewer import Reviewer
from napari_retseg.widgets.panels.review.session import POSITION_KEY, Measurements, Session, View
from napari_retseg.widgets.panels.review.toolbar import Toolbar
from napari_retseg.widgets.panels.review.trunk_list import TrunkList
from napari_retseg.widgets.panels.review.worklist import Worklist
from napari_retseg.widgets.qt.controls import make_qt_row
from napari_retseg.widgets.qt.task_runner import Runner, Task, call_after_repaint

_LIST_STATE_KEY = "review list"
_POLL_MS = 5000
_NOT_MEASURED = (
    "This study has no numbers in results.csv. Run its batch again with Measure to add them: "
    "your corrections are kept."
)


class ReviewWidget(Panel):
    """Shows a study's images one at a time, and commits each verdict and correction to it.

    Attributes
    ----------
    reviewer : Reviewer or None
        The controller of the open study.
    report_page : Path or None
        The last report written.
    """

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.reviewer: Reviewer | None = None
        self.report_page: Path | None = None
        self.toolbar = Toolbar(self)
        self.image_list, self.controls = ImageList(), Controls(self.exclude)
        self.trunks, self.readings = TrunkList(), ReadingTable()
        self._batch_revision: object = None
        self._is_background_task = False  # whether the running task was not started by the user
        self._cells_since_read: dict[int, dict[str, Any]] = {}
        self._has_pending_trunks = False
        self._poll_timer = QTimer(self.native)
        self._poll_timer.timeout.connect(lambda: self.run_action(self.poll_study))
        self._comparer = Runner(self.set_status, self.set_status, lambda _: None)
        self.native.destroyed.connect(self._comparer.abandon)

        self.tabs = QTabWidget()
        self.tabs.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        for tab, title in (
            (self.image_list, "List"),
            (self.trunks, "Trunks"),
            (self.readings, "Readings"),
        ):
            self.tabs.addTab(tab, title)
        self.tabs.setCornerWidget(make_qt_row(*self.controls.history_buttons))
        self._progress_row = make_qt_row(self.progress.native, self.cancel.native)
        layout = self.native.layout()
        layout.setSpacing(3)
        self.margins = (4, 2, 4, 2)
        layout.addWidget(self.toolbar)
        layout.addWidget(self.tabs, 1)
        for member in self.status.native, self._progress_row, self.controls:
            layout.addWidget(member)

        self.image_list.selected.connect(self._on_image_selected)
        self.image_list.arranged.connect(self._on_list_arranged)
        self.controls.reason_entered.connect(self._release_keyboard)
        self.toolbar.name_prompt.entered.connect(self._release_keyboard)
        self.trunks.toggled.connect(self._toggle_trunk)
        self.trunks.itemSelectionChanged.connect(self._draw_trunks)
        self.readings.selected.connect(self._choose_reading)
        self.tabs.currentChanged.connect(self._on_tab_changed)
        application = QCoreApplication.instance()
        assert application
        application.aboutToQuit.connect(self._finish_saving)
        self._update_controls()
        self._set_busy(False)
        self.set_status("Open the results folder of a batch.")

    @property
    def busy(self) -> bool:
        is_reviewing = self.reviewer is not None and (
            self.reviewer.busy or self.reviewer.session.busy
        )
        return super().busy or is_reviewing or self._comparer.busy or self._has_pending_trunks

    @property
    def study(self) -> Study:
        """The open study. Raises RetsegError if there is none."""
        if self.reviewer is None:
            raise RetsegError("Open a results folder first.")
        return self.reviewer.session.study

    def set_status(self, text: str) -> None:
        super().set_status(text)
        self.status.native.setVisible(bool(text))

    def open(self, directory: PathLike, grader: str | None = None) -> None:
        """Review the study or blind reading in a results directory, from where that was left."""
        self.load_study(f"Opening {Path(directory).name}…", lambda: open_study(directory, grader))

    def load_study(self, text: str, get_study: Callable[[], Study]) -> None:
        last_session, last_grader = self.reviewer and self.reviewer.session, self.toolbar.grader

        def read(_: Task) -> tuple[Study, object, Worklist]:
            if last_session:
                last_session.wait_until_saved()
            preload_labels()
            study = get_study()
            study.grader = study.grader or last_grader or read_grader_name()
            return study, study.get_batch_revision(), Worklist(study)

        self.set_status(text)
        self.runner.start(read, lambda result: self._start_review(*result))

    def exclude(self) -> None:
        if self.reviewer:
            self.reviewer.set_verdict(Verdict(False, self.controls.get_reason()))

    def add_table(self, path: PathLike) -> None:
        """Join a table about the images to the results."""
        message = f"The columns of {Path(path).name} are now in results.csv."
        self.reload_list("Reading the table…", lambda study: [message, *study.set_metadata(path)])

    def find_photographs(self, directory: PathLike) -> None:
        def find(study: Study) -> list[str]:
            return [f"Photographs found there: {study.find_photographs(directory)}."]

        self.reload_list("Looking for the photographs…", find)

    def write_report(self, by: str | None = None) -> None:
        def write(study: Study, task: Task) -> Path:
            from napari_retseg.report.page import write_report  # loads matplotlib

            return write_report(study, by=by, progress=self.make_progress_callback(task))

        def show(page: Path) -> None:
            self.report_page = page
            self.set_status(f"The report is {page}")
            QDesktopServices.openUrl(QUrl.fromLocalFile(str(page.resolve())))

        self.start_after_saving("Writing the report…", write, show)

    def export_labels(self, directory: PathLike) -> None:
        """Write the labels of the accepted images, as ``Study.export_labels`` does."""

        def export(study: Study, task: Task) -> str:
            result = study.export_labels(directory, progress=self.make_progress_callback(task))
            failures = (
                f" Not exported: no. {', '.join(map(str, result.failures))}."
                if result.failures
                else ""
            )
            return f"Photographs exported to {directory}: {result.image_count}.{failures}"

        self.start_after_saving("Exporting the labels…", export, self.set_status)

    def on_tab_selected(self) -> None:
        if self.reviewer:
            self.reviewer.activate_canvas()

    def poll_study(self) -> None:
        """Show the rows and edits that a batch or another window has written."""
        if self.reviewer:
            self.reviewer.session.pull_other_edits()
            if not self.runner.busy and self.study.get_batch_revision() != self._batch_revision:
                self.reload_list(None, lambda _: None)

    def reload_list(self, text: str | None, function: Callable[[Study], list[str] | None]) -> None:
        """Run ``function`` on the study in the background, and then list the study again."""
        study, reviewer = self.study, self.reviewer
        assert reviewer

        def read(_: Task) -> tuple[list[str], object, Worklist]:
            reviewer.session.wait_until_saved()
            return (
                function(study) or [],
                study.get_batch_revision(),
                Worklist(study, find_disagreements=True),
            )

        def show(result: tuple[list[str], object, Worklist]) -> None:
            notes, self._batch_revision, reviewer.worklist = result
            for number, cells in self._cells_since_read.items():
                reviewer.update_row(number, cells)
            self.image_list.fill(reviewer.worklist)
            self._update_controls()
            reviewer.session.reload_changed()
            if reviewer.target_number is None:
                reviewer.go_to_image(reviewer.worklist.get_first())
            if text:
                self.set_status(" ".join(notes))

        if text:
            self.set_status(text)
        self._cells_since_read.clear()
        self._is_background_task = not text
        self.runner.start(read, show)
        self._is_background_task = False

    def start_after_saving[T](
        self, text: str, function: Callable[[Study, Task], T], on_result: Callable[[T], object]
    ) -> None:
        study, reviewer = self.study, self.reviewer
        assert reviewer

        def run(task: Task) -> T:
            reviewer.session.wait_until_saved()
            return function(study, task)

        self.set_status(text)
        self.runner.start(run, on_result)

    def _start_review(
        self, study: Study, batch_revision: object, worklist: Worklist
    ) -> Iterator[None]:
        with keep_heap_frozen(self.viewer):
            self._end_review(remove_layers=True)
        yield from preload_glyphs(self.viewer, TRUNK_LABEL_CHARACTERS)
        self.tabs.setCurrentWidget(self.image_list)
        self.reviewer = reviewer = Reviewer(self.viewer, Session(study), worklist)
        self._batch_revision, session = batch_revision, reviewer.session
        self.native.destroyed.connect(reviewer.abandon)
        reviewer.requested.connect(self._highlight_row)
        reviewer.drawn.connect(self._on_drawn)
        reviewer.status_changed.connect(self.set_status)
        reviewer.user_acted.connect(self._clear_status)
        reviewer.display_changed.connect(self._compare_readings)
        session.failed.connect(partial(self._show_message, reviewer))
        session.changed.connect(partial(self._on_row_changed, reviewer))
        session.measured.connect(partial(self._on_measured, reviewer))
        session.conflict_found.connect(partial(self._show_message, reviewer))
        session.conflict_found.connect(
            show_warning
        )  # a pop-up too, since the user may have moved on
        session.save_failed.connect(show_error)
        self.controls.attach(reviewer)
        bind_keys(reviewer, self.exclude)

        self.image_list.fill(worklist, study.get_ui_state(_LIST_STATE_KEY, {}))
        self._update_controls()
        self.toolbar.set_grader(study.grader)
        self._poll_timer.start(_POLL_MS)
        number = study.get_ui_state(POSITION_KEY)
        reviewer.go_to_image(
            number if worklist.get_row_index(number) is not None else worklist.get_first()
        )
        self.set_status(
            "Each change is saved as you make it." if worklist.is_measured else _NOT_MEASURED
        )
        self._release_keyboard()
        yield None
        yield from reviewer.canvas.add_layers()
        reviewer.canvas.show_exclusively()
        reviewer.canvas.fit_camera()
        # This is slow in a large study, so it starts after the first image is drawn.
        self.reload_list(None, lambda study: study.refresh(upgrade=True))

    def _end_review(self, remove_layers: bool = False) -> None:
        self._poll_timer.stop()
        if self.reviewer:
            self._comparer.cancel()
            self.reviewer.close()
            if remove_layers:
                self.reviewer.binding.release_image(self.viewer)
                self.reviewer.canvas.remove_layers()
                self.reviewer = None
                self._update_controls()

    def _release_keyboard(self) -> None:
        """Focus a widget that passes keys on to the viewer."""
        (self.image_list.table if self.image_list.isVisible() else self.native).setFocus()

    def _clear_status(self) -> None:
        """A message stays until the user's next action, or for as long as its task runs."""
        if not self.runner.busy:
            self.set_status("")

    def _show_message(self, reviewer: Reviewer, message: str) -> None:
        if not reviewer.is_closed:
            self.set_status(message)

    def _on_image_selected(self, number: int) -> None:
        if self.reviewer:
            self.reviewer.activate_canvas()
            self.reviewer.go_to_image(number)

    def _on_list_arranged(self) -> None:
        if self.reviewer:
            self.reviewer.session.set_ui_state(_LIST_STATE_KEY, self.image_list.choices)
            self._highlight_row(self.reviewer.target_number)
            self.controls.describe_image()

    def _on_tab_changed(self) -> None:
        self._release_keyboard()
        if self.reviewer and self.tabs.currentWidget() is self.readings and not self.runner.busy:
            self.reload_list(None, lambda _: None)  # recounts the disagreements, and then redraws
        else:
            self._compare_readings()

    def _highlight_row(self, number: int | None) -> None:
        if self.reviewer:
            self.image_list.highlight(self.reviewer.worklist.get_row_index(number))

    def _on_drawn(self, view: View, is_new_image: bool) -> None:
        self._highlight_row(view.number)
        self.toolbar.find_button.setVisible(view.eye is None and view.row["status"] != "failed")
        self.controls.show_view(view, is_new_image)
        if is_new_image:
            self.trunks.show_trunks(EMPTY_TRUNKS, "")
        self.trunks.setEnabled(False)  # until its rows are those of this view
        self._compare_readings()

    def _on_row_changed(self, reviewer: Reviewer, number: int, cells: dict[str, Any]) -> None:
        if not reviewer.is_closed:
            if self.runner.busy:  # a list that is being read may have missed this
                self._cells_since_read[number] = self._cells_since_read.get(number, {}) | cells
            reviewer.update_row(number, cells)
            self.image_list.redraw()
            self.controls.describe_image()

    def _on_measured(self, reviewer: Reviewer, request: int, result: Measurements) -> None:
        view = reviewer.view
        if not reviewer.is_closed and view and view.eye and view.request == request:
            self.controls.show_numbers(view, result)
            self._has_pending_trunks = True  # they take longer to draw than the numbers
            call_after_repaint(partial(self._show_trunks, reviewer, view, result))

    def _show_trunks(self, reviewer: Reviewer, view: View, result: Measurements) -> None:
        self._has_pending_trunks = False
        if not reviewer.is_closed and view is reviewer.view and view.eye:
            self.trunks.show_trunks(result.trunks, get_unit("crae", result.summary["unit"]))
            self._draw_trunks()
            reviewer.canvas.trunks.draw_labels(result.trunks, result.doubts, view.eye.disc)

    def _draw_trunks(self) -> None:
        if self.reviewer and (eye := self.reviewer.eye):
            size, selected = changes.get_mean_pixel_size(eye), self.trunks.selected_row
            self.reviewer.canvas.trunks.draw_trunks(self.trunks.trunks, size, selected)

    def _toggle_trunk(self, index: int) -> None:
        if self.reviewer:
            trunk = self.trunks.trunks.iloc[index]
            self.reviewer.activate_canvas()
            self.reviewer.correct(
                partial(changes.toggle_trunk, point=(trunk["row"], trunk["column"]))
            )

    def _compare_readings(self) -> None:
        """Show the displayed image's readings while their tab is selected."""
        reviewer = self.reviewer
        if reviewer is None or reviewer.view is None:
            return
        if self.tabs.currentWidget() is not self.readings:
            self._comparer.cancel()
            reviewer.canvas.show_comparison(None)
            return

        def show(comparison: Comparison) -> None:
            self.readings.show_comparison(comparison)
            reviewer.canvas.show_comparison(comparison.rgb)

        self.readings.show_comparison(None)
        arguments = self.study, reviewer.view.number, reviewer.canvas.is_ring_view
        self._comparer.start(lambda _: compare_readings(*arguments), show)

    def _choose_reading(self, number: int, reading: int) -> None:
        if self.reviewer:
            self.reviewer.session.choose_reading(number, reading)
            self.reviewer.worklist.disagreements.discard(number)
            self.set_status(f"The table now holds reading {reading} of no. {number}.")
            self._update_controls()

    def _update_controls(self) -> None:
        worklist = self.reviewer.worklist if self.reviewer else None
        for part in self.tabs, self.controls:
            part.setEnabled(worklist is not None)
        self.toolbar.update_buttons()
        tab, count = (
            self.tabs.indexOf(self.readings),
            len(worklist.disagreements) if worklist else 0,
        )
        self.tabs.setTabVisible(tab, worklist is not None and worklist.has_readings)
        self.tabs.setTabText(tab, f"Readings ({count})" if count else "Readings")

    def _set_busy(self, busy: bool) -> None:
        super()._set_busy(busy)
        self._progress_row.setVisible(busy and not self._is_background_task)

    def _finish_saving(self) -> None:
        self._end_review()
        if self.reviewer:
            self.reviewer.session.wait_until_saved()

    def _abandon(self) -> None:
        super()._abandon()
        self._finish_saving()

    def _on_parent_changed(self) -> None:
        super()._on_parent_changed()
        if self.native.parent() is None:
            self._end_review(remove_layers=True)


def open_review(
    viewer: napari.Viewer, directory: PathLike, grader: str | None = None
) -> ReviewWidget:
    """Show the Review widget, and start to open a study in it.

    Parameters
    ----------
    viewer : napari.Viewer
    directory : path
        The directory of a study or of a blind reading. An error is shown in the status line.
    grader : str, optional
        By default, the last name used on this computer. If there is none, the widget asks.

    Returns
    -------
    ReviewWidget
    """
    dock, widget = viewer.window.add_plugin_dock_widget("napari-retseg", "Review")
    dock.show()
    QTimer.singleShot(0, dock.raise_)  # once Qt has made it a tab
    widget.open(directory, grader)
    return widget
