"""``retseg view``: a napari window that analyses an image or reviews a study."""

from collections.abc import Sequence
from pathlib import Path

import napari
from napari.layers import Layer
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QDockWidget

from napari_retseg.core.errors import RetsegError
from napari_retseg.io.file_scan import list_files
from napari_retseg.study.database import is_study
from napari_retseg.widgets.contributions.reader import read_layers
from napari_retseg.widgets.contributions.sample_data import load_sample
from napari_retseg.widgets.layers.layer_state import get_state, is_source_image

_WIDGETS = ("Segment", "Train", "Measure", "Batch")
_NAPARI_DOCKS = ("layer list", "layer controls")


def open_viewer(paths: Sequence[Path], grader: str | None = None) -> napari.Viewer:
    """Each path becomes a layer, and the last photograph is analysed unless masks came with it.

    No path gives the sample, and a directory of results opens in the Review widget.
    """
    if any(map(is_study, paths)):
        return _open_study_viewer(paths, grader)
    for path in paths:
        list_files(path)  # so that a directory with no images is refused before a window opens
    viewer = _create_viewer()
    for path in paths:
        viewer.add_layer(Layer.create(*read_layers(path, viewer)[0]))
    if not paths:
        viewer.add_layer(Layer.create(*load_sample()[0]))
    for axis in range(viewer.dims.ndim - 2):
        viewer.dims.set_current_step(axis, 0)
    docks = [viewer.window.add_plugin_dock_widget("napari-retseg", name) for name in _WIDGETS]
    dock, segment = docks[0]
    for step in dock.raise_, viewer.fit_to_view:  # once Qt has laid the window out
        QTimer.singleShot(0, step)
    masks = [layer for layer in viewer.layers if get_state(layer).pairing]
    if masks:
        viewer.layers.selection.active = masks[-1]
        segment.set_status(
            f'Correct "{masks[-1].name}" with the brush, or press Segment for a new mask.'
        )
    elif any(map(is_source_image, viewer.layers)):
        segment.run_action(segment.segment)
    return viewer


def _create_viewer() -> napari.Viewer:
    """Create a viewer whose window fills the screen."""
    viewer = napari.Viewer(title="napari-retseg")
    for dock in _list_docks(viewer, _NAPARI_DOCKS)[:1]:
        window = dock.window()
        if window and (screen := window.screen()):
            window.resize(screen.availableSize())  # where no window manager maximises
            window.showMaximized()
    return viewer


def _list_docks(viewer: napari.Viewer, names: Sequence[str]) -> list[QDockWidget]:
    # napari has no public way to its main window.
    docks = viewer.window._qt_window.findChildren(QDockWidget)
    return [dock for dock in docks if dock.objectName() in names]


def _open_study_viewer(paths: Sequence[Path], grader: str | None) -> napari.Viewer:
    from napari_retseg.widgets.panels.review import open_review

    studies = [path for path in paths if is_study(path)]
    if len(studies) > 1:
        raise RetsegError(f"Review opens one study at a time, got {len(studies)}.")
    if others := [path for path in paths if path not in studies]:
        from napari_retseg.study.study import open_study

        open_study(studies[0]).find_photographs(others)  # they may have moved
    viewer = _create_viewer()
    for dock in _list_docks(viewer, _NAPARI_DOCKS):  # the Window menu shows them again
        dock.hide()
    open_review(viewer, studies[0], grader)
    return viewer
