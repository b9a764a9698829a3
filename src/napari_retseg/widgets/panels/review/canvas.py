"""The layers that show one image, and the camera. Each image refills the same layers."""

from collections.abc import Iterator

import cv2
import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer
from qtpy.QtCore import QTimer

from napari_retseg.core import colours
from napari_retseg.core.anatomy_types import Disc
from napari_retseg.core.array_types import Array
from napari_retseg.learning import painted_classes
from napari_retseg.widgets.layers.eye_layers import CLASS_COLOURS
from napari_retseg.widgets.layers.garbage_collection import freeze_heap
from napari_retseg.widgets.layers.layer_factory import insert_layer, make_label_colormap
from napari_retseg.widgets.layers.layer_state import attach_state
from napari_retseg.widgets.layers.roles import REVIEW, REVIEW_OVERLAY
from napari_retseg.widgets.layers.visibility import remove_layers, set_visibility, show_only
from napari_retseg.widgets.panels.review.changes import Point
from napari_retseg.widgets.panels.review.overlays import (
    EMPTY_TRUNKS,
    RING_RADII,
    LandmarkOverlay,
    TrunkOverlay,
)
from napari_retseg.widgets.panels.review.session import View

_BLANK = np.zeros((8, 8), np.uint8)
_MARGIN = 1.02
RING_VIEW_RADII = RING_RADII[-1] + 0.75
"""In disc radii: half the height of the view of the ring."""
_LINE_SCREEN_PIXELS = 1.5
_ZOOM_DEBOUNCE_MS = 80


class PaintLayer:
    """A Labels layer that shows a part of the Eye, and returns the pixels painted on it."""

    def __init__(self, layer: Labels) -> None:
        self.layer, self._drawn = layer, _BLANK

    def draw(self, labels: Array | None) -> None:
        self._drawn = _BLANK if labels is None else labels
        if not np.array_equal(self._drawn, self.layer.data):
            self.layer.data = self._drawn.copy()

    def take_edit(self) -> tuple[Array, Array] | None:
        """Return the flat indices and the labels of the pixels painted since the last call."""
        labels = self.layer.data
        if labels.shape != self._drawn.shape or not len(
            indices := np.flatnonzero(labels != self._drawn)
        ):
            return None
        self._drawn = labels.copy()
        return indices, labels.take(indices)


class Canvas:
    def __init__(self, viewer: ViewerModel) -> None:
        freeze_heap(viewer)
        self.is_ring_view = False
        """Whether the camera shows the ring. It applies to the following images too."""
        self._viewer = viewer
        self._field = (0, 0, 8, 8)  # the field of view's left, top, width and height
        self._disc: Disc | None = None
        self._ring_zoom: float | None = None  # the camera's zoom when the ring was last fitted
        self._unit = 0.01  # in image pixels: 1/400 of the field of view
        self.image = Image(np.zeros((8, 8, 3), np.uint8), name="photograph", rgb=True)
        self.red_free = Image(_BLANK, name="red-free", contrast_limits=(0, 255), visible=False)
        self.comparison = Image(
            np.zeros((8, 8, 3), np.uint8), name="readings", rgb=True, visible=False
        )
        self.vessels = Labels(
            _BLANK.copy(),
            name="arteries and veins",
            colormap=make_label_colormap(*CLASS_COLOURS.values(), colours.VESSEL),
            features={"class": ["", *CLASS_COLOURS, "no class"]},
            opacity=0.8,
        )
        class_colours = make_label_colormap("gray", "gray", *painted_classes.CLASS_COLOURS.values())
        self.painted = Labels(
            _BLANK.copy(), name="painted classes", colormap=class_colours, opacity=0.6
        )
        self.vessel_paint, self.class_paint = PaintLayer(self.vessels), PaintLayer(self.painted)
        self.landmarks, self.trunks = LandmarkOverlay(), TrunkOverlay()
        self.active: Labels = self.vessels
        """The layer that the current tool works on."""
        lines = self.landmarks.layer, self.trunks.layer, self.trunks.labels
        self.overlays: list[Layer] = [self.painted, self.vessels, *lines]
        self.layers: list[Layer] = [self.image, self.red_free, *self.overlays, self.comparison]
        self._inactive_layers: list[Layer] = [self.red_free, self.painted, self.comparison]
        for image in self.image, self.red_free, self.comparison:
            image.interpolation2d = "linear"
        attach_state(self.image).is_review_image = True
        for layer in self.layers[1:]:
            state = attach_state(layer)
            state.role, state.source = (
                REVIEW if layer is self.vessels else REVIEW_OVERLAY,
                self.image,
            )
        self._hidden_layers: list[Layer] = []
        self.image.events.visible.connect(self._restore_hidden_layers)
        self._zoom_timer = QTimer()
        self._zoom_timer.setSingleShot(True)
        self._zoom_timer.timeout.connect(self._update_line_width)
        viewer.scene.camera.events.zoom.connect(self._on_zoom)

    @property
    def is_displayed(self) -> bool:
        return self.image.visible and self.image in self._viewer.layers

    def add_layers(self) -> Iterator[None]:
        """Add the layers in use that the viewer lacks, yielding after each."""
        layers = self._viewer.layers
        for index, layer in enumerate(self.layers):
            if layer not in layers and layer not in self._inactive_layers:
                above = [layers.index(x) for x in self.layers[index:] if x in layers]
                insert_layer(
                    self._viewer,
                    min(above, default=len(layers)),
                    layer,
                    select=layer is self.active,
                )
                yield

    def remove_layers(self) -> None:
        self._zoom_timer.stop()
        self._viewer.scene.camera.events.zoom.disconnect(self._on_zoom)
        remove_layers(self._viewer, [x for x in self.layers if x in self._viewer.layers])
        self._restore_hidden_layers()

    def show_exclusively(self) -> None:
        """Show these layers alone, and give them the mouse and the keys."""
        for _ in self.add_layers():
            pass
        show_only(
            self._viewer, [layer for layer in self.layers if layer not in self._inactive_layers]
        )
        # The user's own layers would show around the image.
        others = [x for x in self._viewer.layers if x.visible and x not in self.layers]
        set_visibility(self._viewer, dict.fromkeys(others, False))
        self._hidden_layers += others
        self.select_active_layer()

    def select_active_layer(self) -> None:
        layers = self._viewer.layers
        if self.active in layers and layers.selection.active is not self.active:
            layers.selection.active = self.active

    def show_image(self, view: View) -> None:
        """Put another image on the canvas."""
        for layer in self.vessels, self.painted:
            layer.editable = False  # empties napari's undo history, which is of another image
            layer.editable = view.eye is not None
        if view.eye is None or view.rgb is None:
            self.image.data = np.zeros((8, 8, 3), np.uint8)
        else:
            self.image.data = view.rgb
            self._field = cv2.boundingRect(view.eye.fov.view(np.uint8))
            self._update_brush_size(max(self._field[2:]) / 400)
        self.trunks.draw({})
        self.trunks.draw_labels(EMPTY_TRUNKS, (), None)
        zoom_factor = self._viewer.scene.camera.zoom / self._ring_zoom if self._ring_zoom else 1
        self.show_parts(view)
        self.fit_camera(zoom_factor)

    def show_parts(self, view: View) -> None:
        eye = view.eye
        self._disc = eye.disc if eye else None
        self.vessel_paint.draw(view.labels)
        self.class_paint.draw(view.painted)
        self._set_in_use(self.painted, view.painted is not None)
        if view.red_free is not None and view.red_free is not self.red_free.data:
            self.red_free.data = view.red_free
        self._set_in_use(self.red_free, view.red_free is not None)
        self.draw_landmarks(*((eye.disc, eye.cup, eye.fovea) if eye else (None, None, None)))

    def draw_landmarks(self, disc: Disc | None, cup: Disc | None, fovea: Point | None) -> None:
        self.landmarks.draw_landmarks(disc, cup, fovea, 7 * self._unit)

    def show_comparison(self, rgb: Array | None) -> None:
        """Show the readings side by side, to the right of the image, or return to the image."""
        was_displayed = self.comparison not in self._inactive_layers
        if rgb is not None:
            self.comparison.data = rgb
            self.comparison.translate = (0, 2 * self.image.data.shape[1] + rgb.shape[1])
        self._set_in_use(self.comparison, rgb is not None)
        if was_displayed or rgb is not None:
            self.fit_camera()

    def set_ring_view(self, is_ring_view: bool) -> None:
        self.is_ring_view = is_ring_view
        self.fit_camera()

    def fit_camera(self, zoom_factor: float = 1) -> None:
        """Fill the canvas with the field of view, or with the ring magnified by ``zoom_factor``."""
        left, top, width, height = map(float, self._field)
        is_comparing = self.comparison not in self._inactive_layers
        disc = self._disc if self.is_ring_view and not is_comparing else None
        if is_comparing:
            (top, left), (height, width) = self.comparison.translate, self.comparison.data.shape[:2]
        elif disc:
            height = width = 2 * RING_VIEW_RADII * disc.radius
            top, left = disc.row - height / 2, disc.column - width / 2
        camera = self._viewer.scene.camera
        zoom = min(np.array(self._viewer.canvas.size) / (height, width)) / _MARGIN
        self._ring_zoom = zoom if disc else None
        camera.center = (top + height / 2, left + width / 2)
        camera.zoom = zoom * zoom_factor if disc else zoom
        self._update_line_width()

    def _set_in_use(self, layer: Layer, is_used: bool) -> None:
        """Optional layers enter the viewer when first needed, and are then only hidden."""
        if is_used == (layer not in self._inactive_layers):
            return
        self._inactive_layers = [x for x in self._inactive_layers if x is not layer] + (
            [] if is_used else [layer]
        )
        layer.visible = is_used and self.image.visible
        if is_used and layer not in self._viewer.layers and self.image in self._viewer.layers:
            for _ in self.add_layers():
                pass
            self.select_active_layer()

    def _on_zoom(self) -> None:
        self._zoom_timer.start(_ZOOM_DEBOUNCE_MS)

    def _update_line_width(self) -> None:
        """Keep lines equally thin on the screen at any zoom."""
        width = _LINE_SCREEN_PIXELS / self._viewer.scene.camera.zoom
        for layer in self.landmarks.layer, self.trunks.layer:
            if not 0.85 < layer.edge_width / width < 1.15:
                layer.edge_width = width

    def _update_brush_size(self, unit: float) -> None:
        """Fit the brush to another camera's images. Within one camera, the user's size stays."""
        if not 0.8 < unit / self._unit < 1.25:
            self._unit = unit
            self.vessels.brush_size = self.painted.brush_size = max(round(2 * unit), 2)

    def _restore_hidden_layers(self, *_: object) -> None:
        """Show the user's own layers again, once another widget has the canvas."""
        while self._hidden_layers and not self.is_displayed:
            self._hidden_layers.pop().visible = True
