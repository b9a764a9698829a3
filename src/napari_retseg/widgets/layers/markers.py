"""The Shapes layers of the disc and the cup and the fovea's Points layer, as (n, 2) points."""

from functools import cache
from typing import Any

import cv2
import numpy as np
from napari.layers import Layer, Shapes

from napari_retseg.core import colours
from napari_retseg.core.anatomy_types import Disc
from napari_retseg.core.array_types import Array
from napari_retseg.stacks.plane_stack import Index
from napari_retseg.widgets.layers.layer_state import get_role
from napari_retseg.widgets.layers.roles import CUP, DISC, FOVEA

NO_POINTS = np.empty((0, 2))
STYLES: dict[str | None, dict[str, Any]] = {
    DISC: {"edge_color": colours.DISC, "face_color": "transparent"},
    CUP: {"edge_color": colours.CUP, "face_color": "transparent"},
    FOVEA: {"face_color": colours.FOVEA, "border_color": "black", "symbol": "cross"},
}


def get_point_plane(point: Array) -> Index:
    return tuple(int(i) for i in np.rint(point[:-2]))


def convert_to_polygon(corners: Array, shape_type: str, count: int = 64) -> Array | None:
    """Return the outline of a closed napari shape, with ``count`` vertices for an ellipse."""
    if shape_type == "ellipse":  # napari stores the corners of its bounding box
        angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
        circle = np.column_stack([np.sin(angles), np.cos(angles)])
        return corners.mean(axis=0) + circle @ ((corners[[1, 3]] - corners[0]) / 2)
    return corners if shape_type in ("polygon", "rectangle") else None


def get_markers(layer: Layer) -> dict[Index, Array]:
    """Return each plane's outline or point. Of several, the last one drawn counts."""
    if not isinstance(layer, Shapes):
        return {get_point_plane(point): np.array([point[-2:]], float) for point in layer.data}
    return {
        get_point_plane(corners[0]): outline
        for corners, shape_type in zip(layer.data, layer.shape_type, strict=True)
        if (outline := convert_to_polygon(np.array(corners[:, -2:], float), shape_type)) is not None
    }


def set_marker(layer: Layer, points: Array, index: Index) -> None:
    """Replace one plane's outline or point. An empty ``points`` removes it."""
    vertices = np.column_stack([np.tile(index, (len(points), 1)), points])
    if layer.selected_data:
        layer.selected_data = set()
    if isinstance(layer, Shapes):
        if stale := [n for n, shape in enumerate(layer.data) if get_point_plane(shape[0]) == index]:
            layer.remove(stale)
        if len(points):
            style = STYLES[get_role(layer)]
            layer.add_polygons([vertices], edge_width=layer.current_edge_width, **style)
    else:
        others = [point for point in layer.data if get_point_plane(point) != index]
        layer.data = np.array([*others, *vertices], float).reshape(-1, layer.ndim)
        layer.size, layer.selected_data = layer.current_size, set()


def simplify_outline(disc: Disc) -> Array:
    """Return few enough vertices to drag by hand, within 0.5% of the radius of the outline."""
    return cv2.approxPolyDP(disc.outline.astype(np.float32), disc.radius / 200, True)[:, 0]


@cache
def preload_markers() -> None:
    """Call this off the GUI thread: napari loads or compiles code for its first Shapes layer."""
    Shapes().add_polygons([np.array([[0, 0], [0, 9], [3, 3], [9, 0]])])
