"""The layers that show painted classes: their labels, and each one's score."""

from typing import Any

from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer

from napari_retseg.learning.painted_classes import CLASS_COLOURS
from napari_retseg.widgets.layers.layer_factory import make_label_colormap, show_layer
from napari_retseg.widgets.layers.plane_cache import PlaneData

PAINTED = "painted classes"
"""The role of the labels."""


def get_score_role(label: int) -> str:
    return f"score of class {label}"


def show_painted_classes(viewer: ViewerModel, source: Layer, labels: PlaneData) -> Labels:
    """Show ``labels`` (..., H, W), which hold 0 or 3 to 10, in the classes' colours."""
    colormap = make_label_colormap("transparent", "transparent", *CLASS_COLOURS.values())
    return show_layer(
        viewer, source, PAINTED, Labels, labels, select=False, colormap=colormap, opacity=0.55
    )


def show_class_score(
    viewer: ViewerModel, source: Layer, label: int, name: str, score: PlaneData
) -> Image:
    """Show one class's ``score`` (..., H, W). A new layer is hidden."""
    style: dict[str, Any] = {"contrast_limits": (-1.5, 1.5), "visible": False, "rgb": False}
    layer = show_layer(viewer, source, get_score_role(label), Image, score, **style)
    if not layer.name.startswith(layer_name := f"{source.name} {name} score"):
        layer.name = layer_name
    return layer
