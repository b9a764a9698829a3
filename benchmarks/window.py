"""A drawn napari window, driven with real mouse and key events. The widget tests use it too."""

import time
from collections.abc import Callable
from typing import Any

import napari
import numpy as np
from numpy.typing import ArrayLike
from qtpy.QtCore import QEvent, QPointF, Qt
from qtpy.QtGui import QMouseEvent
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication, QMainWindow, QOpenGLWidget, QTabBar, QWidget

from napari_retseg.widgets.panels.base import Panel

LEFT, RIGHT, _NONE = Qt.MouseButton.LeftButton, Qt.MouseButton.RightButton, Qt.MouseButton.NoButton
_TIMEOUT_SECONDS = 240
_MOVE_INTERVAL_SECONDS = 0.02  # napari drops mouse moves that are closer together


class Window:
    """Wraps ``viewer``, resized to 1366 x 768.

    Attributes
    ----------
    longest_stall : float
        The most CPU seconds that the GUI thread has spent in one action or event-loop iteration.
    """

    def __init__(self, viewer: napari.Viewer) -> None:
        self.viewer, self.layers = viewer, viewer.layers
        self.longest_stall = 0.0
        viewer.window.resize(1366, 768)

    @property
    def main_window(self) -> QMainWindow:
        return self.viewer.window._qt_window  # napari has no public accessor

    @property
    def canvas(self) -> QOpenGLWidget:
        return self.viewer.window._qt_viewer.canvas.native

    @property
    def panels(self) -> list[Panel]:
        """The plugin's open dock widgets, in the order that they were opened."""
        docks = self.viewer.window.dock_widgets.values()
        return [widget for widget in docks if isinstance(widget, Panel)]

    def run_action[T](self, action: Callable[[], T]) -> T:
        """Call ``action``, and count its CPU time towards ``longest_stall``."""
        start = time.thread_time()
        result = action()
        self.longest_stall = max(self.longest_stall, time.thread_time() - start)
        return result

    def process_events(self) -> None:
        """Run one iteration of the event loop."""
        self.run_action(QApplication.processEvents)
        QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)

    def wait_until(self, condition: Callable[[], object]) -> None:
        """Run the event loop until ``condition`` returns a true value, or raise TimeoutError."""
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        self.process_events()
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(f"condition is still false after {_TIMEOUT_SECONDS} s.")
            time.sleep(0.002)
            self.process_events()

    def wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        self.wait_until(lambda: time.monotonic() > deadline)

    def wait_until_idle(self) -> None:
        self.process_events()
        self.wait_until(lambda: not any(panel.busy for panel in self.panels))

    def open_panel(self, name: str) -> Any:
        dock, panel = self.viewer.window.add_plugin_dock_widget("napari-retseg", name)
        self.process_events()
        dock.raise_()
        self.process_events()
        return panel

    def select_tab(self, name: str) -> None:
        """Click the tab of the dock widget ``name``."""
        direct = Qt.FindChildOption.FindDirectChildrenOnly
        for bar in self.main_window.findChildren(QTabBar, options=direct):
            titles = [bar.tabText(index) for index in range(bar.count())]
            if bar.isVisible() and name in titles:
                QTest.mouseClick(bar, LEFT, pos=bar.tabRect(titles.index(name)).center())
                return self.wait_until_idle()
        raise LookupError(f"There is no tab named {name!r}.")

    def click_button(self, button: Any, wait: bool = True) -> None:
        """Click a Qt or magicgui button."""
        self.run_action(lambda: QTest.mouseClick(getattr(button, "native", button), LEFT))
        if wait:
            self.wait_until_idle()

    def press_key(self, key: Qt.Key | str, widget: QWidget | None = None) -> None:
        self.run_action(lambda: QTest.keyClick(widget or self.canvas, key))

    def get_screen_position(self, point: ArrayLike) -> QPointF:
        """Convert a world (row, column) to the canvas's coordinates."""
        camera = self.viewer.scene.camera
        y, x = np.subtract(point, camera.center[-2:]) * camera.zoom
        return QPointF(x + self.canvas.width() / 2, y + self.canvas.height() / 2)

    def press_mouse(self, *points: ArrayLike, button: Qt.MouseButton = LEFT) -> None:
        """Press ``button`` at the first world (row, column), and move through the others."""
        for index, position in enumerate(list(map(self.get_screen_position, points))):
            if index:
                self._send_mouse_event(QEvent.Type.MouseMove, position, _NONE, button)
            else:
                self._send_mouse_event(QEvent.Type.MouseButtonPress, position, button, button)
            self.wait(_MOVE_INTERVAL_SECONDS)

    def release_mouse(self, button: Qt.MouseButton = LEFT) -> None:
        self._send_mouse_event(QEvent.Type.MouseButtonRelease, self._mouse_position, button, _NONE)

    def drag(self, *points: ArrayLike, button: Qt.MouseButton = LEFT, wait: bool = True) -> None:
        """Drag the mouse through world (row, column) points. One point is a click."""
        self.press_mouse(*points, button=button)
        self.release_mouse(button)
        if wait:
            self.wait_until_idle()

    def scroll_to(self, plane: int) -> None:
        dims = self.viewer.dims
        self.run_action(lambda: dims.set_current_step(dims.ndim - 3, plane))
        self.wait_until_idle()

    def _send_mouse_event(
        self, kind: QEvent.Type, position: QPointF, button: Qt.MouseButton, held: Qt.MouseButton
    ) -> None:
        self._mouse_position = position
        event = QMouseEvent(kind, position, position, button, held, Qt.KeyboardModifier.NoModifier)
        self.run_action(lambda: QApplication.sendEvent(self.canvas, event))
