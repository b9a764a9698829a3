"""The Postprocess widget: morphological reconstruction, with its thresholds as live sliders."""

from dataclasses import astuple

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer

from napari_retseg.api.stages import reconstruct
from napari_retseg.core.array_types import Array
from napari_retseg.core.settings import Thresholds
from napari_retseg.stacks.plane_stack import read_plane
from napari_retseg.widgets.layers.layer_data import get_data, get_plane_index
from napari_retseg.widgets.layers.layer_state import find_layer, get_role, get_source, get_state
from napari_retseg.widgets.layers.roles import VESSELS
from napari_retseg.widgets.layers.segmentation_layers import (
    filter_not_vessel,
    get_method,
    set_method,
    show_mask,
)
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
from napari_retseg.widgets.qt.threshold_sliders import ThresholdSliders

_SLIDER_LIMIT = 3  # for the score of a bundled method
_FLOODED_FRACTION = 0.5


@make_blocking
def postprocess_layer(
    viewer: ViewerModel, score_layer: Image, thresholds: Thresholds
) -> Steps[Labels]:
    """Reconstruct a mask from any grey layer. A method's score updates its image's mask.

    Parameters
    ----------
    viewer : napari.Viewer
    score_layer : Image
        (..., H, W), higher on vessels. A stack gives a lazy mask.
    thresholds : Thresholds

    Returns
    -------
    Labels
        The mask's layer.

    Raises
    ------
    RetsegError
        If the layer has a colour axis.
    """
    score, index = get_data(score_layer), get_plane_index(viewer, score_layer)
    arrays = yield from run_in_background(
        lambda _: cache_results({"mask": reconstruct(score, *astuple(thresholds))}, index)
    )
    source = get_source(score_layer) if get_state(score_layer).thresholds else score_layer
    # A new layer, which supersedes an edited one, keeps its method.
    method = get_method(last) if (last := find_layer(viewer, source, VESSELS)) else None
    vessels = show_mask(viewer, source, arrays["mask"])
    if method:
        set_method(vessels, method)
    yield from filter_not_vessel(viewer, source)
    vessels.metadata["method"] = vessels.metadata.get("method", {}) | {
        "thresholds": vars(thresholds)
    }
    return vessels


def describe_mask(mask: Array, score: Array, thresholds: Thresholds) -> str:
    """Describe the fraction of a plane that ``mask`` covers, or which threshold emptied it."""
    if not mask.any():
        if (highest := float(np.nanmax(score))) <= thresholds.high:
            return f"The mask is empty: High is not below the highest score, {highest:.3g}."
        return f"The mask is empty: every piece is smaller than {thresholds.min_size} px."
    fraction = np.count_nonzero(mask) / mask.size
    advice = " Raise Low to shrink it." if fraction > _FLOODED_FRACTION else ""
    return f"It covers {fraction:.1%} of the image.{advice}"


def is_score(layer: Layer) -> bool:
    has_score_role = get_role(layer) in (None, "score", "enhanced", "phi", "posterior")
    return isinstance(layer, Image) and not layer.rgb and has_score_role


class PostprocessWidget(Panel):
    """Calls ``postprocess_layer`` after each move of a slider."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.score = self.make_layer_choice("Score", "A grey layer, higher on vessels.", is_score)
        self._sliders = ThresholdSliders("vessel")
        self.low, self.high = self._sliders.low, self._sliders.high
        self.size = Form(Thresholds(), "min_size")
        self.run = self.make_button("Apply", "Moving a slider applies it too.", self.refresh)
        self.arrange(make_column(self.score, self.low, self.high), self.size, self.run)
        self._fitted: object = None
        self._fit_sliders()
        self.score.changed.connect(self._fit_sliders)
        for control in self.low, self.high, self.size:
            control.changed.connect(self.schedule_refresh)
        self.set_status(
            "Segment first. Then lower Low to extend the vessels, or raise High to drop specks."
        )

    def _fit_sliders(self, *_: object) -> None:
        layer = self.score.value
        thresholds = layer and get_state(layer).thresholds
        if layer is None or self._fitted == (layer, thresholds):
            return
        self._fitted = layer, thresholds
        layer.events.metadata.connect(self._fit_sliders)
        if thresholds:
            limit = max(_SLIDER_LIMIT, 2 * abs(thresholds.low), 2 * abs(thresholds.high))
            self._sliders.show(thresholds, -limit, limit)
        else:
            bottom, top = layer.contrast_limits
            initial = Thresholds(0.6 * bottom + 0.4 * top, 0.4 * bottom + 0.6 * top)
            self._sliders.show(initial, bottom, top)

    def refresh(self) -> None:
        layer = self.require_layer(self.score)
        score, index = get_data(layer), get_plane_index(self.viewer, layer)
        thresholds = self.size.read(Thresholds(*self._sliders.read()))

        def make_steps(_: Task) -> Steps[None]:
            vessels = yield from as_steps(postprocess_layer)(self.viewer, layer, thresholds)
            self.present(vessels)
            mask = get_data(vessels)
            description = yield from run_in_background(
                lambda _: describe_mask(
                    read_plane(mask, index), read_plane(score, index), thresholds
                )
            )
            self.set_status(f'The result is "{vessels.name}". {description}')

        self.start_steps(None, layer, make_steps)
