"""The strokes layer and its brushes."""

from typing import Any

from napari.components import ViewerModel
from napari.layers import Labels, Layer

from napari_retseg.learning.painted_classes import CLASS_COLOURS
from napari_retseg.segmentation.strokes import BACKGROUND, VESSEL
from napari_retseg.widgets.layers.editable_stack import EmptyStack
from napari_retseg.widgets.layers.layer_data import (
    drop_single_channel_axis,
    get_shape,
)
from napari_retseg.widgets.layers.layer_factory import make_label_colormap, show_layer
from napari_retseg.widgets.layers.layer_state import find_layer
from napari_retseg.widgets.layers.roles import STROKES

BRUSHES = {
    "Vessel": ("V", VESSEL, "#f0e442"),
    "Background": ("B", BACKGROUND, "#b388ff"),
    "Erase": ("E", None, "#c8c8c8"),
}
"""Each brush's key, label and colour."""


def select_brush(strokes: Labels, name: str) -> None:
    label = BRUSHES[name][1]
    strokes.mode = "paint" if label else "erase"
    strokes.selected_label = label or strokes.selected_label


def add_strokes(viewer: ViewerModel, image_layer: Layer) -> Labels:
    """Return the strokes layer of a photograph or stack, adding it if necessary.

    Parameters
    ----------
    viewer : napari.Viewer
    image_layer : Image

    Returns
    -------
    Labels
        (..., H, W): 0 unpainted, 1 vessel, 2 background, 3 to 10 the painted classes.
    """
    drop_single_channel_axis(image_layer)
    shape = get_shape(image_layer)
    strokes: Labels = find_layer(viewer, image_layer, STROKES)
    if strokes is None:
        data = EmptyStack(shape)
        palette = make_label_colormap(
            *(colour for _, label, colour in BRUSHES.values() if label), *CLASS_COLOURS.values()
        )
        style: dict[str, Any] = {"colormap": palette, "opacity": 0.9}
        strokes = show_layer(viewer, image_layer, STROKES, Labels, data, **style)
        strokes.brush_size = max(3, round(max(shape[-2:]) / 250))
        for name, (key, _, _) in BRUSHES.items():
            strokes.bind_key(key, lambda layer, name=name: select_brush(layer, name))
    return strokes
