"""The controller of a review: it tracks the displayed image, and applies gestures to it."""

from functools import partial
from typing import Any

from napari.components import ViewerModel
from qtpy.QtCore import QObject, QTimer, Signal  # type: ignore[attr-defined]

from napari_retseg.eye.document import Change
from napari_retseg.eye.eye import Eye, Verdict
from napari_retseg.widgets.layers.layer_state import attach_state
from napari_retseg.widgets.panels.review import changes
from napari_retseg.widgets.panels.review.binding import ReviewBinding
from napari_retseg.widgets.panels.review.canvas import Canvas
from napari_retseg.widgets.panels.review.session import Session, View
from napari_retseg.widgets.panels.review.tools import DEFAULT_TOOL, MouseHandler
from napari_retseg.widgets.panels.review.worklist import PINNED_CONCERNS_KEY, Worklist

_VERDICT_DEBOUNCE_MS = 60  # a key pressed sooner after an image appeared was not meant for it


class Reviewer(QObject):
    """Connects a session to the canvas. A gesture always goes to the image that was displayed."""

    requested = Signal(int)
    """The number of the image that is being loaded."""
    drawn = Signal(object, bool)
    """The displayed ``View``, and whether it is of another image than before."""
    status_changed = Signal(str)
    user_acted = Signal()
    display_changed = Signal()
    """The ring view or the red-free view was switched."""

    def __init__(self, viewer: ViewerModel, session: Session, worklist: Worklist) -> None:
        super().__init__()
        self.session, self.worklist, self.canvas = session, worklist, Canvas(viewer)
        self.mouse = MouseHandler(
            viewer,
            self.canvas,
            session.picker,
            lambda: self.eye if self.canvas.is_displayed else None,
        )
        self.binding = ReviewBinding(viewer, self.canvas.image, session)
        attach_state(self.canvas.image).binding, self._viewer = self.binding, viewer
        self.view: View | None = None
        self.target_number: int | None = None
        """The image that is displayed, or will be next."""
        self._is_navigating = False
        self._pending_view: View | None = None
        self.is_closed = False
        """The session's last signals may arrive after the widget has been deleted."""
        self._verdict_timer, self._paint_timer = QTimer(self), QTimer(self)
        for timer in self._verdict_timer, self._paint_timer:
            timer.setSingleShot(True)
        self._paint_timer.timeout.connect(self._draw_pending_view)

        session.view_ready.connect(self._receive_view)
        self.mouse.corrected.connect(self.correct)
        self.mouse.retracted.connect(session.retract)
        self.mouse.released.connect(self._on_paint)
        for layer in self.canvas.vessels, self.canvas.painted:
            layer.events.paint.connect(self._on_paint)

    @property
    def eye(self) -> Eye | None:
        return self.view.eye if self.view else None

    @property
    def busy(self) -> bool:
        """Whether a view, a stroke or the verdict debounce is pending."""
        is_behind = self.session.request != (self.view.request if self.view else 0)
        return is_behind or self._verdict_timer.isActive() or self._paint_timer.isActive()

    def activate_canvas(self) -> None:
        """Show Review's layers after a click in the panel, when no button is down on the canvas."""
        self.mouse.is_pressed = False
        self.canvas.show_exclusively()

    def update_row(self, number: int, cells: dict[str, Any]) -> None:
        """Bring an image's row in the list up to date."""
        pinned_count = len(self.worklist.pinned_concerns)
        self.worklist.update(number, cells)
        if len(self.worklist.pinned_concerns) > pinned_count and not self.is_closed:
            self.session.set_ui_state(PINNED_CONCERNS_KEY, dict(self.worklist.pinned_concerns))

    def go_to_image(self, number: int | None) -> None:
        if number is not None and self._prepare_for_action():
            self._is_navigating, self.target_number = True, number
            self.session.show_image(number)
            self.requested.emit(number)

    def step_rows(self, row_count: int) -> None:
        self.go_to_image(self.worklist.get_neighbour(self.target_number, row_count))

    def set_verdict(self, verdict: Verdict) -> None:
        """Give the displayed image its verdict, and go on to the next that has none."""
        is_visible = self.canvas.is_displayed and not (
            self._is_navigating or self._verdict_timer.isActive()
        )
        if not (self.view and is_visible and self._prepare_for_action()):
            return
        number = self.view.number
        if verdict.accepted and self.view.eye is None:
            self.status_changed.emit("There is nothing to accept here. Exclude it, or move on.")
            return
        self.session.set_verdict(number, verdict)
        if (following := self.worklist.find_next_undecided(number)) is None:
            self.status_changed.emit("That was the last in this list without a verdict.")
        self.go_to_image(following)

    def correct(self, change: Change) -> None:
        if self.view and self.view.eye and not self.is_closed:
            self.user_acted.emit()
            self._commit_paint()
            self.session.correct(self.view.number, change)

    def reset_image(self) -> None:
        if not self._is_navigating and self._prepare_for_action():
            self.correct(changes.reset_to_prediction)

    def undo(self) -> None:
        if self.view and self._prepare_for_action():
            self._is_navigating = True
            self.session.undo()

    def redo(self) -> None:
        if self.view and self._prepare_for_action():
            self._is_navigating = True
            self.session.redo()

    def toggle_ring_view(self, is_ring_view: bool | None = None) -> None:
        self.canvas.set_ring_view(
            not self.canvas.is_ring_view if is_ring_view is None else is_ring_view
        )
        self.display_changed.emit()

    def toggle_red_free(self) -> None:
        if self.view and self._prepare_for_action():
            self.session.set_red_free(not self.session.shows_red_free)
        self.display_changed.emit()

    def close(self) -> None:
        """Save even a stroke that is not finished."""
        self._commit_paint()
        if not self.is_closed:
            self.binding.flush()
        self.abandon()

    def abandon(self) -> None:
        self.is_closed = True
        self.session.close()

    def _prepare_for_action(self) -> bool:
        """Return whether a key may act now. Whatever was painted before it is committed first."""
        if self.mouse.is_pressed or self.is_closed:
            return False
        self.user_acted.emit()
        self._commit_paint()
        return True

    def _commit_paint(self) -> None:
        canvas = self.canvas
        for layer, paint in (
            (canvas.vessel_paint, changes.paint_vessels),
            (canvas.class_paint, changes.paint_classes),
        ):
            if self.view and self.eye and not self.is_closed and (edit := layer.take_edit()):
                self.session.correct(
                    self.view.number, partial(paint, indices=edit[0], labels=edit[1])
                )

    def _on_paint(self, *_: object) -> None:
        self._paint_timer.start(0)  # napari emits some paint events before it writes the data

    def _receive_view(self, view: View) -> None:
        self._pending_view = view
        self._draw_pending_view()

    def _draw_pending_view(self) -> None:
        """Commit any strokes, and then draw the pending view, unless they have superseded it."""
        if self.mouse.is_pressed or self.is_closed:
            return
        view, self._pending_view, last = self._pending_view, None, self.view
        if view is None or view.request != self.session.request:
            self._commit_paint()
            return
        is_new_image = not last or (last.number, last.eye is None) != (
            view.number,
            view.eye is None,
        )
        if is_new_image:
            self.mouse.select_tool(DEFAULT_TOOL)  # which also ends an unfinished polygon
        self._commit_paint()
        if view.request != self.session.request:
            return
        self.view, self.target_number, self._is_navigating = view, view.number, False
        if is_new_image:
            self.binding.release_image(self._viewer)
            self.canvas.show_image(view)
            self._verdict_timer.start(_VERDICT_DEBOUNCE_MS)
        else:
            self.canvas.show_parts(view)
        self.binding.show_view(view)
        self.drawn.emit(view, is_new_image)
        if is_new_image:
            following = (
                self.worklist.find_next_undecided(view.number),
                self.worklist.get_neighbour(view.number, 1),
            )
            self.session.document.prefetch(n for n in following if n is not None)
