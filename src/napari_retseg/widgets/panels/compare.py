"""The Compare widget: a mask against a reference."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer

from napari_retseg.core.errors import RetsegError
from napari_retseg.segmentation.evaluation import Scores, evaluate, map_differences
from napari_retseg.stacks.plane_map import Output, map_planes
from napari_retseg.stacks.plane_stack import Index, format_plane_name, read_plane
from napari_retseg.widgets.layers.layer_data import (
    check_shapes,
    copy_data,
    get_plane_index,
)
from napari_retseg.widgets.layers.layer_factory import make_label_colormap, show_layer
from napari_retseg.widgets.layers.layer_state import (
    find_layer,
    get_role,
    get_source,
    is_labels,
    is_mask,
)
from napari_retseg.widgets.layers.plane_cache import PlaneData
from napari_retseg.widgets.layers.roles import FOV, SCORE
from napari_retseg.widgets.layers.stack_results import cache_results
from napari_retseg.widgets.panels.base import Panel
from napari_retseg.widgets.qt.controls import make_column, make_legend
from napari_retseg.widgets.qt.task_runner import (
    Steps,
    Task,
    as_steps,
    make_blocking,
    run_in_background,
)

COMPARED = "compared"
LEGEND = {"hit": "#ffffff", "miss": "#56b4e9", "false alarm": "#f0e442"}
"""In the order of their labels. Sky blue and yellow stay apart under every colour blindness."""


def _read_inputs(
    viewer: ViewerModel, mask: Labels, reference: Labels, fov: Labels | None
) -> list[Any]:
    """Return the data of the mask, reference, field of view and score. The last two may be None."""
    check_shapes(mask, reference)
    fov = fov or find_layer(viewer, get_source(mask), FOV)
    score: Image | None = find_layer(viewer, get_source(mask), SCORE)
    return [layer and copy_data(layer) for layer in (mask, reference, fov, score)]


def _compare_masks(data: list[Any], index: Index) -> tuple[Scores, Any]:
    planes: list[Any] = [d if d is None else read_plane(d, index[: d.ndim - 2]) for d in data]
    scores = evaluate(*planes)
    masks = (mask for mask in data[:3] if mask is not None)
    lazy = map_planes(map_differences, *masks, outputs=[Output(np.uint8)], rgb=False)
    return scores, cache_results({"kinds": lazy[0]}, index)["kinds"]


def _show_differences(viewer: ViewerModel, mask: Layer, labels: PlaneData) -> Labels:
    style: dict[str, Any] = {
        "colormap": make_label_colormap(*LEGEND.values()),
        "features": {"kind": ["", *LEGEND]},
        "opacity": 1,
        "select": False,
    }
    return show_layer(viewer, mask, COMPARED, Labels, labels, **style)


@make_blocking
def compare_layers(
    viewer: ViewerModel, mask_layer: Labels, reference_layer: Labels, fov: Labels | None = None
) -> Steps[Scores]:
    """Add a layer of hits (1), misses (2) and false alarms (3), and score the displayed plane.

    Parameters
    ----------
    viewer : napari.Viewer
    mask_layer, reference_layer : Labels
        (..., H, W). Every label but 0 is vessel.
    fov : Labels, optional
        Only its pixels are counted. By default it is the mask's own field of view.

    Returns
    -------
    Scores
        As from ``evaluate``.

    Raises
    ------
    RetsegError
        If the layers' shapes differ.
    """
    data = _read_inputs(viewer, mask_layer, reference_layer, fov)
    index = get_plane_index(viewer, mask_layer)
    scores, labels = yield from run_in_background(lambda _: _compare_masks(data, index))
    _show_differences(viewer, mask_layer, labels)
    return scores


class CompareWidget(Panel):
    """Calls ``compare_layers``, and again after each edit to the compared layers.

    Attributes
    ----------
    scores : Scores or None
        The displayed scores.
    """

    working_roles = (COMPARED,)

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.scores: Scores | None = None
        self._layers: tuple[Labels, Labels, Labels | None] | None = None
        self._needs_presenting = False
        self.mask = self.make_layer_choice("Mask", "The mask to score.", is_mask)
        self.reference = self.make_layer_choice("Reference", "The mask taken to be right.", is_mask)
        self.fov = self.make_layer_choice(
            "Field of view",
            "Only pixels inside this are counted.",
            lambda layer: is_labels(layer) and get_role(layer) in (None, FOV),
            none="the mask's own",
        )
        self.run = self.make_button("Compare", "Score the displayed plane.", self.compare)
        legend = make_legend({f"■ {name}": colour for name, colour in LEGEND.items()})
        self.arrange(make_column(self.mask, self.reference, self.fov), self.run, legend)
        self.set_status("Open a mask that you trust, such as an expert's, and press Compare.")

    def compare(self) -> None:
        """Compare the selected layers. If they are the same, the only other mask is used."""
        mask, reference = self.require_layer(self.mask), self.require_layer(self.reference)
        if mask is reference:
            others = [layer for layer in self.reference.choices if layer is not mask]
            if len(others) != 1:
                raise RetsegError("Choose another layer as the reference, or open a mask of one.")
            # The predicted mask is the one to score, whichever was opened first.
            if get_role(others[0]) and not get_role(mask):
                mask = self.mask.value = others[0]
            else:
                reference = self.reference.value = others[0]
        self._layers = mask, reference, self.fov.value
        self._needs_presenting = True
        self._update()

    def refresh(self) -> None:
        if self.is_on_top or self._needs_presenting:
            self._update()
        else:
            self.runner.cancel()
            self.show_error("The layers have changed. Press Compare.")

    def on_tab_selected(self) -> None:
        self._needs_presenting = True
        self.run_action(self._update)

    def show_error(self, reason: str) -> None:
        super().show_error(reason)
        self.scores = None

    def _update(self) -> None:
        if not self._layers or any(x and x not in self.viewer.layers for x in self._layers):
            return
        mask, reference, fov = self._layers
        index = get_plane_index(self.viewer, mask)
        area = fov or find_layer(self.viewer, get_source(mask), FOV)

        def make_steps(_: Task) -> Steps[None]:
            self.scores = yield from as_steps(compare_layers)(self.viewer, mask, reference, fov)
            if self._needs_presenting:
                self._needs_presenting = False
                self.present(find_layer(self.viewer, mask, COMPARED))
            scope = "Inside the field of view" if area else "Over the whole frame"
            title = f"{scope}, in {format_plane_name(index).lower()}:" if index else f"{scope}:"
            self.set_status("\n".join([title, *_format_scores(self.scores)]))

        events = [self.viewer.dims.events.current_step]
        for layer in filter(None, (mask, reference, area)):
            events += [layer.events.paint, layer.events.set_data, layer.events.data]
        self.watch(*events)
        self.start_steps("Comparing…", mask, make_steps)


def _format_scores(scores: Scores) -> list[str]:
    lines = []
    for name, value in asdict(scores).items():
        title = name.upper() if len(name) == 3 else name.replace("_", " ").capitalize()
        if not math.isnan(value):
            lines.append(f"{value:.4f}  {title.replace('dice', 'Dice')}")
    return lines
