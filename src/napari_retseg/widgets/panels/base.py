"""The base class of the dock widgets: layer choices, background tasks and a status line."""

from collections.abc import Callable
from functools import partial
from inspect import unwrap
from typing import Any
from weakref import ReferenceType, ref

from magicgui import widgets
from napari.components import ViewerModel
from napari.layers import Layer
from napari.utils.events import EventEmitter
from qtpy.QtCore import QCoreApplication, QEvent, QObject, Qt, QTimer
from qtpy.QtWidgets import QDockWidget, QMainWindow, QTabBar, QTabWidget

from napari_retseg.core.errors import RetsegError
from napari_retseg.widgets.layers.layer_data import drop_single_channel_axis
from napari_retseg.widgets.layers.layer_events import connect_layer_events
from napari_retseg.widgets.layers.layer_factory import preload_labels
from napari_retseg.widgets.layers.layer_state import (
    find_layer,
    get_role,
    get_source,
    is_source_image,
)
from napari_retseg.widgets.layers.visibility import (
    is_disposable,
    is_managed,
    remove_layers,
    show_only,
)
from napari_retseg.widgets.qt.controls import (
    limit_minimum_width,
    make_row,
    make_wrapping_label,
)
from napari_retseg.widgets.qt.settings_form import accept_decimal_commas
from napari_retseg.widgets.qt.task_runner import Runner, Steps, Task

_DEBOUNCE_MS = 15
_MAX_TAB_ROW_CHARACTERS = 25  # longer titles would be clipped, so they move to the dock's side
_TITLE_SUFFIX = " (napari-retseg)"


class _WindowWatcher(QObject):
    """Reports clicks on dock tabs, and that a script has closed the window.

    Qt deletes the panel of a closed window only later, or never if the script then ends.
    """

    def __init__(
        self,
        parent: QObject,
        on_closed: Callable[[], object],
        on_clicked: Callable[[QDockWidget], object],
    ) -> None:
        super().__init__(parent)
        self._on_closed, self._on_clicked = on_closed, on_clicked

    def on_tab_clicked(self, dock: QDockWidget) -> None:
        self._on_clicked(dock)

    def eventFilter(self, window: QObject | None, event: QEvent | None) -> bool:
        # A click on the close button is spontaneous, and the user may yet cancel that.
        if event and event.type() == QEvent.Type.Close and not event.spontaneous():
            self._on_closed()
        return False


def _run_preloaded(function: Callable[[Task], object], task: Task) -> object:
    preload_labels()
    return function(task)


class Panel(widgets.Container[Any]):
    """A dock widget that runs one background task at a time.

    Parameters
    ----------
    napari_viewer : napari.Viewer
        napari supplies it by this name.

    Attributes
    ----------
    working_roles : tuple of str
        The roles of the layers that are removed when another panel presents a result.
    status : magicgui.widgets.Label
        The last message or error.
    """

    working_roles: tuple[str, ...] = ()

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(labels=False)
        # napari hands plugins a proxy, whose layers are not identical to the viewer's own.
        self.viewer: ViewerModel = unwrap(napari_viewer)
        self.status = make_wrapping_label()
        self.progress = widgets.ProgressBar()
        self.cancel = self.make_button("Cancel", "Stop the running task.", self._cancel)
        # An idle bar would look like a text box. It keeps its size, so the layout is stable.
        policy = self.progress.native.sizePolicy()
        policy.setRetainSizeWhenHidden(True)
        self.progress.native.setSizePolicy(policy)
        self.runner = Runner(self.set_status, self.show_error, self._set_busy)
        self._refresh_timer = self._make_timer(lambda: self.run_action(self.refresh))
        self._dock_timer = self._make_timer(self._configure_tabs)
        self._cleaner = Runner(self.set_status, self.set_status, lambda _: None)
        self._presented: list[tuple[ReferenceType[Layer], str | None]] = []
        self._is_connected_to_tabs = False
        self._watched: list[EventEmitter] = []
        self.native_parent_changed.connect(self._on_parent_changed)
        for runner in self.runner, self._cleaner:
            self.native.destroyed.connect(runner.abandon)
        self._window_watcher = _WindowWatcher(self.native, self._abandon, self._on_tab_clicked)
        connect_layer_events(self.viewer)
        application = QCoreApplication.instance()
        assert application
        application.aboutToQuit.connect(self.runner.abandon)

    def _make_timer(self, action: Callable[[], object]) -> QTimer:
        timer = QTimer(self.native)
        timer.setSingleShot(True)
        timer.timeout.connect(action)
        return timer

    def arrange(self, *members: widgets.Widget) -> None:
        """Lay out ``members`` above the progress bar and the status line."""
        self.extend([*members, make_row(self.progress, self.cancel), self.status])
        self.native.layout().addStretch()
        self._set_busy(False)
        accept_decimal_commas(self.native)

    @property
    def busy(self) -> bool:
        """Whether a task, a refresh or a removal of layers is pending."""
        return self.runner.busy or self._refresh_timer.isActive() or self._cleaner.busy

    def set_status(self, text: str) -> None:
        self.status.value = text

    def show_error(self, reason: str) -> None:
        self.set_status(reason)

    def run_action(self, action: Callable[[], object]) -> None:
        """Call ``action``, and show a RetsegError or OSError in the status line."""
        try:
            action()
        except (RetsegError, OSError) as error:
            self.show_error(str(error))

    def make_button(
        self, text: str, tooltip: str, action: Callable[[], object]
    ) -> widgets.PushButton:
        button = widgets.PushButton(text=text, tooltip=tooltip)
        button.clicked.connect(lambda: self.run_action(action))
        return button

    def make_layer_choice(
        self, label: str, tooltip: str, accepts: Callable[[Layer], bool], none: str | None = None
    ) -> widgets.ComboBox:
        """Return a list of the layers that ``accepts``. ``none`` labels a first item for None."""

        def list_choices(_: object) -> list[tuple[str, Layer | None]]:
            layers = [
                (layer.name, layer) for layer in reversed(self.viewer.layers) if accepts(layer)
            ]
            return [(none, None), *layers] if none else [*layers]

        choice = widgets.ComboBox(
            label=label, tooltip=tooltip, choices=list_choices, nullable=False
        )
        limit_minimum_width(choice.native)
        return choice

    def make_image_choice(self) -> widgets.ComboBox:
        return self.make_layer_choice(
            "Photograph", "A photograph, or a stack of them.", is_source_image
        )

    def require_layer(self, choice: widgets.ComboBox) -> Any:
        """Return the layer selected in ``choice``, or raise RetsegError if there is none."""
        if choice.value is None or choice.value not in self.viewer.layers:
            raise RetsegError(f"There is no {choice.label.lower()} layer. Open or make one first.")
        drop_single_channel_axis(choice.value)
        return choice.value

    def start_steps(
        self, text: str | None, source: Layer, make_steps: Callable[[Task], Steps[object]]
    ) -> None:
        """Show ``text`` and start a task, which stops if ``source`` leaves the viewer.

        napari takes 100 ms to add a layer, so the steps should yield after each.
        """

        def run_steps(task: Task) -> Steps[None]:
            steps = make_steps(task)
            resume = partial(steps.send, None)
            while source in self.viewer.layers:
                try:
                    function = resume()
                except StopIteration:
                    return
                try:
                    result = yield function and partial(_run_preloaded, function)
                    resume = partial(steps.send, result)
                except Exception as error:
                    resume = partial(steps.throw, error)
            self.set_status(f"{source.name} was removed.")

        if text:
            self.set_status(text)
        self.runner.start_steps(run_steps)

    def present(self, *layers: Layer | None) -> None:
        """Show ``layers``, and hide the results of other panels, which could cover them.

        A click on this panel's tab shows them again.
        """
        visible = [layer for layer in layers if layer is not None]
        self._presented = [(ref(get_source(layer)), get_role(layer)) for layer in visible]
        show_only(self.viewer, visible)
        active = self.viewer.layers.selection.active
        if visible and active is not None and is_managed(active) and not active.visible:
            self.viewer.layers.selection.active = visible[
                0
            ]  # or the brush would paint a hidden layer
        if self.is_on_top:
            self._cleaner.start_steps(self._remove_unused_layers)

    def _remove_unused_layers(self, _: Task) -> Steps[None]:
        """Remove the working layers of the panels that are behind another tab."""
        yield None
        panels = [
            dock for dock in self.viewer.window.dock_widgets.values() if isinstance(dock, Panel)
        ]
        roles = {role for panel in panels if not panel.is_on_top for role in panel.working_roles}
        unused = [
            layer
            for layer in self.viewer.layers
            if get_role(layer) in roles and not layer.visible and is_disposable(layer)
        ]
        if unused:
            remove_layers(self.viewer, unused)

    @property
    def is_on_top(self) -> bool:
        """Whether the panel is displayed. ``isVisible`` is also true behind another tab."""
        return not self.native.visibleRegion().isEmpty()

    def _on_tab_clicked(self, dock: QDockWidget) -> None:
        if dock.isAncestorOf(self.native):
            # By role, since a newer layer may have superseded the one that was presented.
            candidates = (
                find_layer(self.viewer, source(), role) if role else source()
                for source, role in self._presented
            )
            if layers := [layer for layer in candidates if layer and layer in self.viewer.layers]:
                self.present(*layers)
            self.on_tab_selected()

    def on_tab_selected(self) -> None:
        """Called after a click on this panel's tab."""

    def make_progress_callback(self, task: Task) -> Callable[[int, int], None]:
        """Return a callback of (completed, total) counts, which unwinds a cancelled ``task``."""

        def report_progress(completed_count: int, total: int) -> None:
            task.check_cancelled()
            task.post(self.show_progress, completed_count, total)

        return report_progress

    def show_progress(self, completed_count: int, total: int) -> None:
        self.progress.max, self.progress.value = total, completed_count
        self.progress.native.setFormat("%p%" if completed_count else "Working…")

    def watch(self, *events: EventEmitter) -> None:
        """Schedule a refresh after each of ``events``, which replace those of the last call."""
        for emitter in self._watched:
            emitter.disconnect(self.schedule_refresh)
        self._watched = list(events)
        for emitter in events:
            emitter.connect(self.schedule_refresh)

    def schedule_refresh(self, *_: object) -> None:
        """Call ``refresh`` after a debounce, since some events precede the change of the data."""
        self._refresh_timer.start(_DEBOUNCE_MS)

    def refresh(self) -> None:
        """Bring live results up to date."""

    def on_idle(self) -> None:
        """Called when the last task has finished, failed or been cancelled."""

    def _cancel(self) -> None:
        self.runner.cancel()
        self.set_status("Cancelled.")

    def _set_busy(self, busy: bool) -> None:
        self.cancel.enabled = busy
        self.progress.native.setVisible(busy)
        if busy:
            self.native.window().installEventFilter(self._window_watcher)
        # Not Qt's animated bar: each frame recomposes the window, 30 ms with software OpenGL.
        self.show_progress(0, 1)
        if not busy:
            self.on_idle()

    def _on_parent_changed(self) -> None:
        if self.native.parent() is None:  # which is how napari closes a widget
            self.watch()
            self._refresh_timer.stop()
            self._cleaner.cancel()
            self._cancel()
        else:
            self._dock_timer.start(0)  # by then the dock is in its window

    def _configure_tabs(self) -> None:
        window = self.native.window()
        if isinstance(window, QMainWindow) and not self._is_connected_to_tabs:
            self._is_connected_to_tabs = True
            window.tabifiedDockWidgetActivated.connect(self._window_watcher.on_tab_clicked)
        if isinstance(dock := self.native.parent(), QDockWidget):
            dock.setWindowTitle(dock.windowTitle().removesuffix(_TITLE_SUFFIX))
            if isinstance(window, QMainWindow):
                docks = dock, *window.tabifiedDockWidgets(dock)
                titles = "".join(tab.windowTitle().removesuffix(_TITLE_SUFFIX) for tab in docks)
                if len(docks) > 1 and len(titles) > _MAX_TAB_ROW_CHARACTERS:
                    window.setTabPosition(window.dockWidgetArea(dock), QTabWidget.TabPosition.East)
        for tabs in window.findChildren(QTabBar, options=Qt.FindChildOption.FindDirectChildrenOnly):
            tabs.setElideMode(Qt.TextElideMode.ElideNone)  # or eight tabs read "S…", "T…", "M…"
            tabs.setUsesScrollButtons(True)
            tabs.setStyleSheet("QTabBar::tab:right { padding: 5px 3px }")

    def _abandon(self) -> None:
        self._refresh_timer.stop()
        self.runner.abandon()
        self._cleaner.abandon()
