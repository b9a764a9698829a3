"""Showing the current task's layers, and hiding or removing those of other tasks."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext

from napari.components import ViewerModel
from napari.layers import Labels, Layer
from qtpy.QtWidgets import QApplication, QOpenGLWidget  # type: ignore[attr-defined]
from vispy.gloo import gl

from napari_retseg.widgets.layers.garbage_collection import freeze_heap
from napari_retseg.widgets.layers.layer_data import list_edited_planes
from napari_retseg.widgets.layers.layer_state import get_image_layer, get_role, get_state

_MIN_BATCH_SIZE = 4
_GL_ATTRIBUTES = 16  # the minimum that OpenGL guarantees


def is_managed(layer: Layer) -> bool:
    """Whether a panel created ``layer``, or the plugin's reader opened it as labels."""
    state = get_state(layer)
    return state.role is not None or state.pairing is not None or state.is_review_image


def show_only(viewer: ViewerModel, layers: Sequence[Layer]) -> None:
    """Show ``layers``, and hide the other managed layers."""
    images = [get_image_layer(layer) for layer in layers]
    managed = {layer: layer in images for layer in viewer.layers if is_managed(layer)}
    set_visibility(viewer, managed | dict.fromkeys(layers, True))


def set_visibility(viewer: ViewerModel, visibility: Mapping[Layer, bool]) -> None:
    """Show or hide several layers. napari rebuilds its scene graph for each, unless batched."""
    changed = [layer for layer, is_visible in visibility.items() if layer.visible != is_visible]
    if is_batched := len(changed) >= _MIN_BATCH_SIZE:
        freeze_heap(viewer)  # a batch ends with a garbage collection
    with viewer.layers.batched_update() if is_batched else nullcontext():
        for layer in changed:
            layer.visible = visibility[layer]


def is_disposable(layer: Layer) -> bool:
    """Whether a panel created ``layer``, and it is not renamed, locked or painted."""
    role = get_role(layer)
    if role is None or layer.locked or not layer.name.endswith(role):
        return False
    return not (isinstance(layer, Labels) and list_edited_planes(layer))


def remove_layers(viewer: ViewerModel, layers: Sequence[Layer]) -> None:
    """Remove layers in one batch, since napari collects garbage after each removal."""
    with viewer.layers.batched_update():
        for layer in layers:
            viewer.layers.remove(layer)


def disable_vertex_arrays(_: object = None) -> None:
    """vispy leaves a removed layer's buffers enabled, which crashes Mesa's software OpenGL."""
    for widget in QApplication.allWidgets():
        if isinstance(widget, QOpenGLWidget) and widget.isValid():
            widget.makeCurrent()
            for attribute in range(_GL_ATTRIBUTES):
                gl.glDisableVertexAttribArray(attribute)
