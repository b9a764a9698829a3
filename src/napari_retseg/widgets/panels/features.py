"""The Features widget: features as layers, and one pixel's line sets as in Li's Figure 5."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from magicgui import widgets
from napari.components import ViewerModel
from napari.layers import Image, Layer, Vectors
from napari.utils.events import Event

from napari_retseg.api.feature_maps import compute_features, get_preparation
from napari_retseg.core.array_types import Array
from napari_retseg.core.errors import RetsegError
from napari_retseg.features.compute import get_uint8_levels
from napari_retseg.features.line_sets import DIRECTIONS, trace_line_set
from napari_retseg.features.settings import FeatureSettings
from napari_retseg.segmentation.preparation import prepare_fundus
from napari_retseg.stacks.plane_stack import Index, PlaneStack, read_plane
from napari_retseg.widgets.layers.captions import preload_glyphs, show_captions
from napari_retseg.widgets.layers.layer_data import (
    drop_single_channel_axis,
    get_data,
    get_plane_index,
    get_shape,
)
from napari_retseg.widgets.layers.layer_factory import select_layer, show_layer
from napari_retseg.widgets.layers.layer_state import attach_state
from napari_retseg.widgets.layers.plane_cache import PlaneData
from napari_retseg.widgets.layers.stack_results import cache_results
from napari_retseg.widgets.panels.base import Panel
from napari_retseg.widgets.qt.controls import make_column
from napari_retseg.widgets.qt.settings_form import Form
from napari_retseg.widgets.qt.task_runner import (
    Steps,
    Task,
    as_steps,
    make_blocking,
    run_in_background,
)

_LINE_COLOURS = ("#56b4e9", "#f0e442")  # the long set, and the short set over it
_CLEAREST_FEATURES = ("enhanced", "network score", "mean 3", "top-hat", "line set 41: shortest")
"""The first of these that is computed is displayed. Most line set features resemble noise."""


def _compute_feature_stack(
    image: PlaneData, settings: FeatureSettings | None, index: Index
) -> tuple[list[str], Any]:
    maps = compute_features(image, settings)
    return maps.names, cache_results({"values": maps.values}, index, front=1)["values"]


def _select_feature(values: PlaneData, feature_index: int) -> Any:
    if not isinstance(values, PlaneStack):
        return values[feature_index]
    leading, shape = values.leading[1:], values.plane_shape
    return PlaneStack(
        lambda index: values.get_display_plane((feature_index, *index)),
        leading,
        shape,
        values.dtype,
    )


def _show_feature(
    viewer: ViewerModel, source: Layer, role: str, values: PlaneData, visible: bool
) -> Image:
    step = np.divide(get_shape(source)[-2:], values.shape[-2:])
    style: dict[str, Any] = {
        "rgb": False,
        "contrast_limits": (0, 1),
        "auto_contrast": True,
        "visible": visible,
        "select": False,
    }
    return show_layer(
        viewer, source, role, Image, values, step=step, origin=(step - 1) / 2, **style
    )


@make_blocking
def add_features(
    viewer: ViewerModel,
    image_layer: Image,
    settings: FeatureSettings | None = None,
    *,
    separate: bool = False,
) -> Steps[list[Image]]:
    """Add an image's features at the working scale, showing one in which vessels are clear.

    Parameters
    ----------
    viewer : napari.Viewer
    image_layer : Image
        (..., H, W) or (..., H, W, 3). A stack gives lazy layers.
    settings : FeatureSettings, optional
    separate : bool
        Add a named layer for each feature, in place of one (F, ..., h, w) stack.

    Returns
    -------
    list of Image

    Raises
    ------
    RetsegError
        If the layer shows no retina.
    """
    drop_single_channel_axis(image_layer)
    image, index = get_data(image_layer), get_plane_index(viewer, image_layer)
    names, values = yield from run_in_background(
        lambda _: _compute_feature_stack(image, settings, index)
    )
    first = next((names.index(name) for name in _CLEAREST_FEATURES if name in names), 0)
    if not separate:
        stack = _show_feature(viewer, image_layer, "features", values, visible=True)
        yield from preload_glyphs(viewer, names[first])
        attach_state(stack).captions = names
        point = stack.data_to_world((first, *[0] * (stack.ndim - 1)))
        viewer.dims.set_point(viewer.dims.ndim - stack.ndim, point[0])
        show_captions(viewer)
        select_layer(viewer, stack)
        return [stack]
    layers = []
    for feature_index, name in enumerate(names):
        plane = _select_feature(values, feature_index)
        layers.append(_show_feature(viewer, image_layer, name, plane, feature_index == first))
        yield None
    return layers


def _trace_line_sets(
    image: PlaneData, index: Index, pixel: Array, settings: FeatureSettings
) -> Array:
    """Return the long set and then the short, as (48, 2, 2) vectors in the image's pixels."""
    fundus = prepare_fundus(read_plane(image, index), get_preparation(settings))
    grid, levels = fundus.grid, get_uint8_levels(fundus, settings)
    row, column = np.rint((pixel - grid.origin) / grid.step).astype(int)
    if not (0 <= row < len(levels) and 0 <= column < levels.shape[1] and fundus.fov[row, column]):
        raise RetsegError(
            f"pixel must be inside the field of view, got ({pixel[0]:.0f}, {pixel[1]:.0f})."
        )
    lengths = settings.long_length, settings.short_length
    ends = np.concatenate(
        [trace_line_set(levels, (row, column), n, settings.tolerance) for n in lengths]
    )
    ends = ends * grid.step + grid.origin
    return np.stack([ends[:, 0], ends[:, 1] - ends[:, 0]], axis=1)


@make_blocking
def add_line_sets(
    viewer: ViewerModel,
    image_layer: Image,
    pixel: tuple[float, float],
    settings: FeatureSettings | None = None,
) -> Steps[Vectors]:
    """Draw the two line sets of one pixel of the displayed plane.

    Parameters
    ----------
    viewer : napari.Viewer
    image_layer : Image
    pixel : (row, column)
    settings : FeatureSettings, optional

    Returns
    -------
    Vectors
        (48, 2, 2): the 24 lines of the long set, then those of the short one.

    Raises
    ------
    RetsegError
        If ``pixel`` is outside the field of view.
    """
    image, index = get_data(image_layer), get_plane_index(viewer, image_layer)
    lines = yield from run_in_background(
        lambda _: _trace_line_sets(image, index, np.array(pixel), settings or FeatureSettings())
    )
    style = {"edge_color": np.repeat(_LINE_COLOURS, DIRECTIONS).tolist(), "vector_style": "line"}
    return show_layer(
        viewer, image_layer, "line sets", Vectors, lines, edge_width=0.4, opacity=1, **style
    )


class FeaturesWidget(Panel):
    """Calls ``add_features``, and ``add_line_sets`` for a click on the canvas."""

    working_roles = ("features", "line sets")

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.image = self.make_image_choice()
        self.settings = Form(FeatureSettings())
        self.separate = widgets.CheckBox(
            text="A layer for each feature", tooltip="Otherwise they form one stack, with a slider."
        )
        self.run = self.make_button(
            "Add features", "Compute the chosen families.", self.show_features
        )
        self.pick = widgets.CheckBox(
            text="Click a pixel to draw its line sets",
            value=True,
            tooltip="The short set is yellow, and what the long set adds to it is blue.",
        )
        self.arrange(make_column(self.image), self.settings, self.separate, self.run, self.pick)
        self.viewer.mouse_drag_callbacks.append(self._on_mouse_press)
        self.set_status("Shows what the SVM sees in a photograph.")

    def show_features(self) -> None:
        layer, settings = self.require_layer(self.image), self.settings.read()

        def make_steps(_: Task) -> Steps[None]:
            separate = self.separate.value
            added = yield from as_steps(add_features)(
                self.viewer, layer, settings, separate=separate
            )
            self.present(*([image for image in added if image.visible] or added)[:1])
            self.set_status(
                f"Added {len(added)} layers. Click the eye beside one to see it."
                if separate
                else f"Browse the {added[0].data.shape[0]} features with the slider below them."
            )

        self.start_steps("Computing features…", layer, make_steps)

    def _on_mouse_press(self, _: object, event: Event) -> Iterator[None]:
        active, start = self.viewer.layers.selection.active, np.array(event.pos)
        if not (self.pick.value and self.is_on_top) or (active and active.mode != "pan_zoom"):
            return
        yield
        while event.type == "mouse_move":
            yield None
        if np.abs(event.pos - start).max() < 3:  # a click, and not a drag to pan
            self.run_action(lambda: self._draw_line_sets(event.position))

    def _draw_line_sets(self, position: tuple[float, ...]) -> None:
        layer, settings = self.require_layer(self.image), self.settings.read()
        row, column = layer.world_to_data(position)[-2:]

        def make_steps(_: Task) -> Steps[None]:
            lines = yield from as_steps(add_line_sets)(self.viewer, layer, (row, column), settings)
            lines.visible = True
            self.set_status(f"The line sets of row {row:.0f}, column {column:.0f}.")

        self.start_steps(None, layer, make_steps)
