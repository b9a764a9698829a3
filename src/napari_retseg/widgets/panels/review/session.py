"""A study under review: loading, changing, measuring and saving its Eyes, off the GUI thread.

Every change names its image, and one thread applies them all in the order requested. The document
commits each to the study before the window shows it, so no change can reach another image and none
that was seen can be lost. Two more threads do the slow work: one measures the displayed image, and
one brings results.csv up to date.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import cv2
from pandas import DataFrame
from qtpy.QtCore import QObject, Qt, Signal  # type: ignore[attr-defined]

from napari_retseg.core.array_types import Array
from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.corrections import ANNOTATION_PARTS
from napari_retseg.eye.document import Change, Conflict, EyeDocument, UndoStep
from napari_retseg.eye.eye import Eye, Verdict
from napari_retseg.morphometry.summary_schema import Summary
from napari_retseg.morphometry.trunk_types import Doubt
from napari_retseg.preprocessing.normalisation import normalise_image
from napari_retseg.study.study import Study
from napari_retseg.widgets.layers.roles import ROLES
from napari_retseg.widgets.panels.review.changes import (
    VesselPicker,
    get_labels,
    get_report,
    make_red_free,
    prepare_hit_test,
)
from napari_retseg.widgets.panels.review.overlays import label_trunks

POSITION_KEY = "review place"
"""The study's UI state that holds the number of the displayed image."""
_IDLE_DELAY_SECONDS = 0.15  # on one image, before precomputing what only a click needs
_ROW_DELAY_SECONDS = 0.4  # after the last change, before its row is written
_TABLE_TIME_FRACTION = 0.1  # results.csv is slow to write in a large study


@dataclass(frozen=True)
class View:
    """One image, ready to draw. If it cannot be opened there is an ``error`` and no Eye."""

    request: int
    number: int
    row: dict[str, Any]
    is_outdated: bool
    """Whether the numbers in ``row`` are from before the last correction."""
    eye: Eye | None = None
    rgb: Array | None = None
    labels: Array | None = None
    error: str = ""
    painted: Array | None = None
    """The classifier's labels, if the study has one."""
    red_free: Array | None = None


class Measurements(NamedTuple):
    """The measurements of the displayed Eye, even if the study withholds its numbers."""

    summary: Summary
    trunks: DataFrame
    """As from ``label_trunks``."""
    doubts: tuple[Doubt, ...]


class Session(QObject):
    """The methods are for the GUI thread, and return at once. The signals deliver the results."""

    view_ready = Signal(object)
    """A ``View``, after each request that no later one has superseded."""
    measured = Signal(int, object)
    """A request, and its ``Measurements``."""
    changed = Signal(int, dict)
    """An image's number, and the cells of its row that are new."""
    failed = Signal(str)
    save_failed = Signal(str)
    """Why a change could not be saved."""
    conflict_found = Signal(str)
    """Describes an edit that overrode another writer's, or was overridden."""
    _refresh_requested = Signal()

    def __init__(self, study: Study) -> None:
        super().__init__()
        self.study = study
        self.request = 0
        """Counts the requests, so that a late result can be told from the latest."""
        self.document = EyeDocument(self._load_eye, study)
        self.picker = VesselPicker()
        self.shows_red_free = False
        self._editor, self._measurer, self._recorder = (
            ThreadPoolExecutor(1, f"retseg-review-{name}") for name in ("edit", "measure", "record")
        )
        self._futures: set[Future[Any]] = set()
        self._row_lock, self._measure_lock = threading.Lock(), threading.Lock()
        self._unrecorded: dict[int, int] = {}  # by image: the changes that its row lacks
        self._inputs: dict[int, list[object]] = {}
        self._last_change = 0
        self._flush_requested, self._superseded = threading.Event(), threading.Event()
        self._next_table_time = 0.0
        self._is_closed = False
        self._refresh_requested.connect(self._refresh, Qt.ConnectionType.QueuedConnection)
        # Only the editor's thread uses these.
        self._current: int | None = None
        self._red_free: tuple[Array, Array] | None = None  # an image, and its red-free version
        self._last_edit: tuple[Change | None, UndoStep[int] | None] = None, None
        self._pulled_revision = study.get_revision()

    @property
    def busy(self) -> bool:
        return bool(self._futures)

    def show_image(self, number: int) -> None:
        self._submit_request(partial(self._set_current, number), is_change=False)

    def correct(self, number: int, change: Change) -> None:
        """Commit ``change`` to image ``number``, and measure its result during the commit."""
        uncommitted: Future[Eye] = Future()

        def apply_change(eye: Eye) -> Eye:
            changed = change(eye)
            _ = changed.vessel_classes  # here, or both threads would compute it
            uncommitted.set_result(changed)
            return changed

        def apply() -> None:
            self._last_edit = change, self._commit(number, apply_change)

        self._submit_request(apply, uncommitted=uncommitted)

    def commit(self, number: int, change: Change) -> None:
        """On any thread: store a change from another panel before returning, then redraw."""
        if self._commit(number, change):
            self._refresh_requested.emit()

    def retract(self, change: Change) -> None:
        """Undo a correction, if it changed anything and nothing has been done since."""

        def apply() -> None:
            last_change, step = self._last_edit
            if last_change is change and step:
                self.document.retract(step)
                self._record_change(step.key)

        self._submit_request(apply)

    def set_verdict(self, number: int, verdict: Verdict) -> None:
        def apply() -> None:
            try:
                self.document.get_eye(number)
            except RetsegError:
                self._set_verdict_without_eye(number, verdict)
            else:
                self._commit(number, lambda eye: eye.corrected(verdict=verdict))

        self._submit_request(apply)

    def undo(self) -> None:
        """Revert the last change, and show the image that it was made in."""
        self._submit_request(partial(self._replay, self.document.undo))

    def redo(self) -> None:
        self._submit_request(partial(self._replay, self.document.redo))

    def choose_reading(self, number: int, reading: int) -> None:
        """Give the study one reading's corrections and verdict for an image."""

        def apply() -> None:
            previous = self.study.load_corrections(number)
            self.study.choose_reading(number, reading)
            self.document.record_store_edit(number, previous)
            self._record_change(number)

        self._submit_request(apply)

    def set_red_free(self, is_displayed: bool) -> None:
        self.shows_red_free = is_displayed
        self._submit_request(lambda: None, is_change=False)

    def set_ui_state(self, key: str, value: Any) -> None:
        self._submit(self._editor, lambda: self.study.set_ui_state(key, value))

    def reload_changed(self) -> None:
        """Reload the images that a batch or a metadata table has changed."""

        def apply() -> None:
            for number in self.document.get_cached_eyes():
                if self._read_inputs(number) != self._inputs.get(number):
                    self.document.invalidate(number)

        self._submit_request(apply, is_change=False)

    def pull_other_edits(self) -> None:
        """Show what other writers have corrected, and report edits of ours that they overrode."""
        if not self._is_closed:
            self._submit(self._editor, self._pull_other_edits)

    def wait_until_saved(self) -> None:
        """On any thread: block until every request is in results.csv."""
        self._flush_requested.set()
        wait(self._futures.copy())
        self._flush_requested.clear()

    def close(self) -> None:
        """Take no more requests. Those already made are still saved, even as Python exits."""
        self._is_closed = True
        self._flush_requested.set()
        for executor in self._editor, self._measurer, self._recorder:
            executor.shutdown(wait=False)

    def _refresh(self) -> None:
        if not self._is_closed:
            self._submit_request(lambda: None)

    def _submit(self, executor: ThreadPoolExecutor, function: Callable[[], object]) -> Future[None]:
        future = executor.submit(self._run_reporting_errors, function)
        self._futures.add(future)
        future.add_done_callback(self._futures.discard)
        return future

    def _run_reporting_errors(self, function: Callable[[], object]) -> None:
        try:
            function()
        except (RetsegError, OSError) as error:
            self.failed.emit(str(error))
        except Exception as error:  # a bug, which the Future would hide
            self.failed.emit(f"Failed: {error!r}")

    def _submit_request(
        self,
        action: Callable[[], None],
        *,
        is_change: bool = True,
        uncommitted: Future[Eye] | None = None,
    ) -> None:
        """Queue ``action``, and the view, measurements and row that follow it.

        ``action`` may give ``uncommitted`` the Eye that it is about to commit.
        """
        self.request = request = self.request + 1
        self._superseded.set()
        self._superseded = superseded = threading.Event()
        views: list[View] = []

        def apply_action() -> None:
            self._run_reporting_errors(action)
            if request == self.request and self._current is not None:
                views.append(self._make_view(request, self._current))
                self.view_ready.emit(views[0])

        def measure_view() -> None:
            futures: list[Future[Any]] = [edited, uncommitted or edited]
            wait(futures, return_when=FIRST_COMPLETED)
            early = uncommitted.result() if uncommitted and uncommitted.done() else None
            result = self._measure(early) if early and not superseded.is_set() else None
            wait([edited])
            eye = views[0].eye if views else None
            if not eye or superseded.wait(0 if is_change else _IDLE_DELAY_SECONDS):
                return
            # The commit may have failed or merged another writer's edit.
            is_current = early and _get_state(early) == _get_state(eye)
            self.measured.emit(request, result if result and is_current else self._measure(eye))
            superseded.wait(_IDLE_DELAY_SECONDS)
            for prepare in self.picker.prepare, prepare_hit_test:
                if not superseded.is_set():
                    with self._measure_lock:
                        prepare(eye)

        edited = self._submit(self._editor, apply_action)
        measuring = self._submit(self._measurer, measure_view)
        if is_change:
            self._last_change = request
            self._submit(self._recorder, partial(self._record_rows, request, measuring))

    def _measure(self, eye: Eye) -> Measurements:
        with self._measure_lock:
            report = get_report(eye)
            summary = report.summary if eye.withheld else eye.summary
            return Measurements(summary, label_trunks(report.trunks), report.doubts)

    def _load_eye(self, number: int) -> Eye:
        self._inputs[number] = self._read_inputs(number)
        eye = self.study.eye(number)
        _ = eye.vessel_classes  # applies the stored corrections
        return eye

    def _read_inputs(self, number: int) -> list[object]:
        """Return what an image's Eye depends on, other than its corrections."""
        row = self.study.row(number)
        return [row.get(column) for column in ("content", "settings", "pixel_size")]

    def _set_current(self, number: int) -> None:
        self._current = number
        self.document.pull_corrections(number)  # it may have been prefetched long ago
        self.study.set_ui_state(POSITION_KEY, number)

    def _make_view(self, request: int, number: int) -> View:
        is_outdated = number in self._unrecorded  # read first, since the row may be written between
        row = self.study.row(number)
        if row["status"] == "failed":
            return View(request, number, row, is_outdated, error=row["reason"])
        try:
            eye = self.document.get_eye(number)
        except (RetsegError, OSError) as error:
            return View(request, number, row, is_outdated, error=str(error))
        rgb = normalise_image(eye.image)
        if rgb.ndim == 2:
            rgb = cv2.cvtColor(rgb, cv2.COLOR_GRAY2RGB)
        red_free = None
        if self.shows_red_free:
            if self._red_free is None or self._red_free[0] is not eye.image:
                self._red_free = eye.image, make_red_free(rgb)
            red_free = self._red_free[1]
        painted = eye.painted if eye.class_names else None
        return View(
            request, number, row, is_outdated, eye, rgb, get_labels(eye), "", painted, red_free
        )

    def _commit(self, number: int, change: Change) -> UndoStep[int] | None:
        is_applied = False

        def apply(eye: Eye) -> Eye:
            nonlocal is_applied
            with self._measure_lock:  # a click needs the tracing that may be under way
                changed, is_applied = change(eye), True
            return changed

        try:
            step = self.document.correct(number, apply)
        except (RetsegError, OSError) as error:
            if not is_applied:
                raise
            raise self._report_unsaved(number, error) from error
        if step:
            self._record_change(number)
        return step

    def _set_verdict_without_eye(self, number: int, verdict: Verdict) -> None:
        def set_verdict(value: Verdict | None) -> None:
            try:
                self.study.set_verdict(number, value)
            except (RetsegError, OSError) as error:
                raise self._report_unsaved(number, error) from error

        previous = self.study.load_corrections(number).get("verdict")
        set_verdict(verdict)
        undo, redo = partial(set_verdict, previous), partial(set_verdict, verdict)
        self.document.push_undo_step(UndoStep(number, undo, redo))
        self._record_change(number)

    def _report_unsaved(self, number: int, error: Exception) -> RetsegError:
        self.save_failed.emit(message := f"Not saved: your change to no. {number}. {error}")
        return RetsegError(message)

    def _replay(self, undo_or_redo: Callable[[], int]) -> None:
        number = undo_or_redo()
        self._record_change(number)
        self._set_current(number)

    def _record_change(self, number: int) -> None:
        with self._row_lock:
            self._unrecorded[number] = self._unrecorded.get(number, 0) + 1
        self._emit_corrected_cells(number)

    def _emit_corrected_cells(self, number: int) -> None:
        corrections = self.study.load_corrections(number)
        parts = ", ".join(part for part in corrections if part not in ANNOTATION_PARTS)
        self.changed.emit(
            number, _get_verdict_cells(corrections.get("verdict")) | {"corrected": parts}
        )
        for conflict in self.document.pop_conflicts():
            self.conflict_found.emit(_describe_conflict(conflict))

    def _pull_other_edits(self) -> None:
        history = self.study.get_history(None, self._pulled_revision)
        self._pulled_revision = history[-1].revision if history else self._pulled_revision
        for number in {entry.number for entry in history}:
            self.document.find_overridden_edits(number)
            if self.document.pull_corrections(number) and number == self._current:
                self._refresh_requested.emit()
            self._emit_corrected_cells(number)

    def _record_rows(self, request: int, measuring: Future[None]) -> None:
        wait([measuring])  # which waits for the change, and avoids measuring twice
        if request != self._last_change:
            return  # the later change records this one too
        self._flush_requested.wait(_ROW_DELAY_SECONDS)
        for number in list(self._unrecorded):
            self._run_reporting_errors(partial(self._record_row, number))
        self._flush_requested.wait(max(self._next_table_time - time.monotonic(), 0))
        start = time.monotonic()
        self.study.write_table()
        self._next_table_time = start + (time.monotonic() - start) / _TABLE_TIME_FRACTION

    def _record_row(self, number: int) -> None:
        change_count = self._unrecorded[number]
        try:
            row = self.study.finish(number, self.document.get_cached_eyes().get(number))
        except RetsegError:  # as when its image is unreachable: the row says that it is waiting
            row = self.study.row(number)
        with self._row_lock:
            if self._unrecorded[number] == change_count:
                del self._unrecorded[number]
                self.changed.emit(number, row)


def _get_state(eye: Eye) -> tuple[object, ...]:
    """Return a value that is equal for Eyes of the same predictions and corrections."""
    return eye.reverted().predictions, eye.corrections


def _get_verdict_cells(verdict: Verdict | None) -> dict[str, str]:
    if verdict is None:
        return {"verdict": "", "verdict_reason": ""}
    decision = "accepted" if verdict.accepted else "excluded"
    return {"verdict": decision, "verdict_reason": verdict.reason}


def _describe_conflict(conflict: Conflict[int]) -> str:
    other, part = (
        conflict.other.grader or "another window",
        ROLES.get(conflict.other.part, conflict.other.part),
    )
    if conflict.is_ours_later:
        return (
            f"Your edit to the {part} of no. {conflict.key} replaced one by {other}. "
            "Theirs stays in the history."
        )
    return (
        f"Your edit to the {part} of no. {conflict.key} was replaced by one by {other}. "
        "Yours stays in the history."
    )
