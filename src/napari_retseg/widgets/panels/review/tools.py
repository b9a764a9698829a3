"""The mouse on the canvas: clicking vessels and trunks, dragging landmarks, and painting."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Layer
from napari.utils.events import Event
from qtpy.QtCore import QObject, Signal  # type: ignore[attr-defined]

from napari_retseg.core.anatomy_types import Disc
from napari_retseg.core.array_types import Array
from napari_retseg.eye.document import Change
from napari_retseg.eye.eye import Eye
from napari_retseg.eye.vessel_classes import ARTERY, VEIN
from napari_retseg.widgets.panels.review import changes
from napari_retseg.widgets.panels.review.canvas import Canvas
from napari_retseg.widgets.panels.review.changes import Point, VesselPicker
from napari_retseg.widgets.panels.review.overlays import resample_outline


@dataclass(frozen=True)
class Tool:
    key: str
    hint: str
    mode: str = "pan_zoom"
    """napari's mode for the active Labels layer."""
    label: int | None = None
    paints_classes: bool = False


_OUTLINE_HINT = (
    "Drag its edge to reshape it (Shift resizes), or draw it from the centre. Right-click: none."
)
_BRUSH_HINT = "[ and ] change the brush."
TOOLS = {
    "Swap": Tool(
        "S", "Click swaps artery (yellow) and vein (blue). Drag the disc, its edge or the fovea."
    ),
    "Remove": Tool("R", "Click a false vessel to remove it. In Swap, a right click does too."),
    "Trunk": Tool(
        "T", "Click a vessel to leave it out or bring it in. Right-click to measure it there."
    ),
    "Disc": Tool("D", _OUTLINE_HINT),
    "Cup": Tool("C", _OUTLINE_HINT),
    "Fovea": Tool("F", "Click the fovea. Right-click if there is none."),
    "Artery": Tool("Q", f"Paint an artery. {_BRUSH_HINT}", "paint", ARTERY),
    "Vein": Tool("W", f"Paint a vein. {_BRUSH_HINT}", "paint", VEIN),
    "Erase": Tool("E", f"Erase what is not a vessel. {_BRUSH_HINT}", "erase"),
    "Paint": Tool(
        "P", f"Paint the class that is chosen beside. {_BRUSH_HINT}", "paint", None, True
    ),
    "Clear": Tool("O", f"Erase painted classes. {_BRUSH_HINT}", "erase", None, True),
}
DEFAULT_TOOL = "Swap"

_LEFT, _RIGHT = 1, 2
_CLICK_TOLERANCE = 4  # screen pixels that the mouse may move in a click
_GRAB_RADIUS = 10  # screen pixels around the fovea or an outline
_TYPICAL_RADII = {"disc": 1 / 15, "cup": 1 / 35}  # in widths of a 45 degree photograph
_RESHAPE_SIGMA = 0.45  # radii along an outline: how far a dragged point pulls its neighbours

type _Drag = Callable[[Array], Change]
"""Previews a part as it would be with the mouse at a point, and returns that change."""


class MouseHandler(QObject):
    corrected = Signal(object)
    """A ``Change`` for the displayed Eye."""
    retracted = Signal(object)
    """One of those, which turned out to be the first half of a double click."""
    released = Signal()
    tool_changed = Signal()

    def __init__(
        self,
        viewer: ViewerModel,
        canvas: Canvas,
        picker: VesselPicker,
        get_eye: Callable[[], Eye | None],
    ) -> None:
        super().__init__()
        self._viewer, self._canvas, self._picker, self._get_eye = viewer, canvas, picker, get_eye
        self.tool = DEFAULT_TOOL
        self._last_change: Change | None = None
        self.is_pressed = False
        """While a button is down, the image under the mouse must not change."""
        for layer in canvas.layers:
            layer.mouse_drag_callbacks.append(self._on_press)
            layer.mouse_double_click_callbacks.append(self._on_double_click)

    def select_tool(self, name: str) -> None:
        tool, canvas, eye = TOOLS[name], self._canvas, self._get_eye()
        if tool.paints_classes and not (eye and eye.class_names):
            return
        previous, self.tool = canvas.active, name
        canvas.active = canvas.painted if tool.paints_classes else canvas.vessels
        if canvas.active is not previous:
            previous.mode = "pan_zoom"
            canvas.select_active_layer()
        if tool.label:
            canvas.active.selected_label = tool.label
        canvas.active.mode = tool.mode
        self.tool_changed.emit()

    def _on_press(self, layer: Layer, event: Event) -> Iterator[None]:
        self.is_pressed, self._last_change = True, None
        try:
            if (eye := self._get_eye()) and layer.mode == TOOLS[self.tool].mode == "pan_zoom":
                yield from self._track_gesture(layer, event, eye)
            else:  # napari's brush is at work
                yield
                while event.type == "mouse_move":
                    yield
        finally:
            self.is_pressed = False
            self.released.emit()

    def _track_gesture(self, layer: Layer, event: Event, eye: Eye) -> Iterator[None]:
        button, press_position, start = event.button, np.array(event.pos), self._get_point(event)
        is_shifted, is_inside = (
            "Shift" in event.modifiers,
            ((start >= 0) & (start < eye.shape)).all(),
        )
        drag = self._make_drag(start, eye, is_shifted) if button == _LEFT and is_inside else None
        layer.mouse_pan = drag is None
        has_moved = False
        try:
            yield
            while event.type == "mouse_move":
                has_moved = has_moved or math.dist(event.pos, press_position) > _CLICK_TOLERANCE
                if drag and has_moved:
                    drag(self._get_point(event))
                yield
        finally:
            layer.mouse_pan = True
        if event.type != "mouse_release":  # another layer was selected, and received the release
            return
        if has_moved or math.dist(event.pos, press_position) > _CLICK_TOLERANCE:
            change = drag(self._get_point(event)) if drag else None
        elif is_inside and button in (_LEFT, _RIGHT):
            change = self._make_click_change((start[0], start[1]), button == _LEFT, is_shifted, eye)
        else:
            change = None
        if change:
            self._last_change = change
            self.corrected.emit(change)

    def _on_double_click(self, layer: Layer, event: Event) -> None:
        """napari zooms on a double click, so its first half must correct nothing."""
        if self._last_change and event.button == _LEFT:
            self.retracted.emit(self._last_change)

    def _make_click_change(self, point: Point, is_left: bool, is_shifted: bool, eye: Eye) -> Change:
        if self.tool == "Fovea":
            return partial(changes.set_fovea, point=point if is_left else None)
        if self.tool in ("Disc", "Cup"):
            current = getattr(eye, part := self.tool.lower())
            radius = current.radius if current else _TYPICAL_RADII[part] * min(eye.shape)
            outline = Disc.circle(*point, radius, eye.shape).outline if is_left else None
            return partial(changes.set_outline, part=part, outline=outline)
        if self.tool == "Trunk":
            is_toggle = is_left and not is_shifted
            return partial(changes.toggle_trunk if is_toggle else changes.move_trunk, point=point)
        if self.tool == "Remove" or not is_left:
            return partial(changes.remove_vessel, point=point)
        return partial(self._picker.swap_vessel, point=point, branches=not is_shifted)

    def _make_drag(self, start: Array, eye: Eye, is_shifted: bool) -> _Drag | None:
        """Return what a drag from ``start`` moves, or None to let it pan the canvas."""
        grab_radius = _GRAB_RADIUS / self._viewer.scene.camera.zoom
        landmarks: dict[str, Any] = {"disc": eye.disc, "cup": eye.cup, "fovea": eye.fovea}

        def preview_fovea(point: Array) -> Change:
            self._canvas.draw_landmarks(eye.disc, eye.cup, (point[0], point[1]))
            return partial(changes.set_fovea, point=(point[0], point[1]))

        def preview_outline(part: str, outline: Array) -> Change:
            preview = landmarks | {part: Disc(outline, eye.shape)}
            self._canvas.draw_landmarks(preview["disc"], preview["cup"], eye.fovea)
            return partial(changes.set_outline, part=part, outline=outline)

        if self.tool == "Trunk":
            return None
        is_outline_tool = self.tool in ("Disc", "Cup")
        is_on_fovea = eye.fovea is not None and math.dist(start, eye.fovea) < grab_radius
        if self.tool == "Fovea" or (is_on_fovea and not is_outline_tool):
            return preview_fovea
        parts = [self.tool.lower()] if is_outline_tool else ["disc", "cup"]
        outlines = {
            part: resample_outline(landmarks[part].outline) for part in parts if landmarks[part]
        }
        distances = {part: np.linalg.norm(o - start, axis=1).min() for part, o in outlines.items()}
        for part in sorted(distances, key=distances.__getitem__):
            if distances[part] < min(grab_radius, landmarks[part].radius / 3):
                deform = partial(
                    _scale_outline if is_shifted else _reshape_outline, landmarks[part], start
                )
                return lambda point: preview_outline(part, deform(point))
        if is_outline_tool:
            circle = Disc.circle(0, 0, 1, eye.shape).outline
            return lambda point: preview_outline(
                parts[0], start + circle * max(math.dist(point, start), 1)
            )
        if (disc := eye.disc) and math.dist(start, (disc.row, disc.column)) < disc.radius:
            return lambda point: preview_outline("disc", disc.outline + point - start)
        return None

    def _get_point(self, event: Event) -> Array:
        return np.array(self._canvas.vessels.world_to_data(event.position), float)


def _scale_outline(disc: Disc, start: Array, end: Array) -> Array:
    centre = np.array([disc.row, disc.column])
    return centre + (disc.outline - centre) * max(math.dist(end, centre), 1) / max(
        math.dist(start, centre), 1
    )


def _reshape_outline(disc: Disc, start: Array, end: Array) -> Array:
    """Move the outline near ``start`` radially, as far as the mouse has, so it cannot fold."""
    centre, outline = np.array([disc.row, disc.column]), resample_outline(disc.outline)
    weights = np.exp(
        -0.5 * (np.linalg.norm(outline - start, axis=1) / (_RESHAPE_SIGMA * disc.radius)) ** 2
    )
    ratio = max(math.dist(end, centre), 1) / max(math.dist(start, centre), 1)
    return centre + (outline - centre) * (1 + (ratio - 1) * weights)[:, None]
