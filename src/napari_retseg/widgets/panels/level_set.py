"""The Level set widget, in which the contour is seen evolving."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from magicgui import widgets
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer

from napari_retseg.core.array_types import Array
from napari_retseg.preprocessing.prepared_image import Fundus
from napari_retseg.preprocessing.working_grid import Grid
from napari_retseg.segmentation.level_set.evolution import State
from napari_retseg.segmentation.level_set.method import LevelSet
from napari_retseg.segmentation.level_set.settings import LevelSetSettings
from napari_retseg.segmentation.pipeline import build_result
from napari_retseg.segmentation.preparation import prepare_fundus
from napari_retseg.stacks.plane_stack import read_plane
from napari_retseg.widgets.layers.layer_data import (
    copy_data,
    drop_single_channel_axis,
    get_data,
    get_plane_index,
    read_label_plane,
)
from napari_retseg.widgets.layers.layer_factory import make_label_colormap, show_layer
from napari_retseg.widgets.layers.layer_state import find_layer, get_state, is_mask
from napari_retseg.widgets.layers.roles import VESSELS
from napari_retseg.widgets.layers.segmentation_layers import (
    copy_strokes,
    find_custom_fov,
    get_method,
    get_result_arrays,
    show_segmentation,
)
from napari_retseg.widgets.layers.stack_results import (
    Arrays,
    cache_results,
    extend_to_stack,
    map_named_planes,
)
from napari_retseg.widgets.panels.base import Panel
from napari_retseg.widgets.qt.controls import make_collapsible, make_column, make_row
from napari_retseg.widgets.qt.method_choice import make_preparation_form
from napari_retseg.widgets.qt.settings_form import Form
from napari_retseg.widgets.qt.task_runner import (
    Steps,
    Task,
    as_steps,
    call_after_repaint,
    make_blocking,
    run_in_background,
)

EXTRAS: dict[str, dict[str, Any]] = {
    "enhanced": {"contrast_limits": (0, 1)},
    "phi": {"contrast_limits": (-4, 4), "colormap": "twilight_shifted"},
    "posterior": {"contrast_limits": (0, 1), "colormap": "magma"},
}
"""The parts of the final state that can be layers, and their styles."""
_MEANINGS = {
    "enhanced": "the photograph with its vessels enhanced, on which the contour moves",
    "phi": "the level set function, which is above 0 inside the contour",
    "posterior": "each pixel's probability of being vessel",
}
_FRAME_SECONDS = 0.08  # without a delay, the contour converges before it is drawn


def _evolve_plane(
    method: LevelSet,
    extras: Sequence[str],
    names: Sequence[str],
    on_iteration: Callable[[Fundus, State], object] | None,
    *planes: Array,
) -> Arrays:
    """Compute the results for one plane of each input in ``names``."""
    inputs = dict(zip(names, planes, strict=True))
    fundus = prepare_fundus(inputs["image"], method.preparation, inputs.get("fov"))
    if on_iteration is None:
        state = method.compute_final_state(fundus, inputs.get("start"))
    else:
        for state in method.iter_states(fundus, inputs.get("start")):
            on_iteration(fundus, state)
    result = build_result(fundus, state.phi, method.thresholds)
    if "strokes" in inputs:
        from napari_retseg.segmentation.stroke_propagation import apply_strokes  # loads numba

        result = apply_strokes(result, inputs["strokes"])
    maps = {name: fundus.grid.restore(getattr(state, name), fundus.full_fov, 0) for name in extras}
    return get_result_arrays(result) | maps


@make_blocking
def level_set_layer(
    viewer: ViewerModel,
    image_layer: Image,
    method: LevelSet | None = None,
    *,
    start: Labels | None = None,
    extras: Sequence[str] = (),
    on_iteration: Callable[[Fundus, State], object] | None = None,
) -> Steps[Labels]:
    """Segment with the level set, as ``segment_layer`` does. Strokes are obeyed.

    A single image's mask that another method made from strokes is kept as a hidden layer.

    Parameters
    ----------
    viewer : napari.Viewer
    image_layer : Image
    method : LevelSet, optional
    start : Labels, optional
        A mask to refine.
    extras : sequence of {"enhanced", "phi", "posterior"}
        Further layers to add.
    on_iteration : callable, optional
        Called with the prepared image and the state after each iteration on the displayed plane.

    Returns
    -------
    Labels
        The mask's layer.

    Raises
    ------
    RetsegError
        If the layer shows no retina, or ``start`` does not fit it.
    """
    drop_single_channel_axis(image_layer)
    level_set, fov = method or LevelSet(), find_custom_fov(viewer, image_layer)
    index, layers = get_plane_index(viewer, image_layer), {"start": start, "fov": fov}
    inputs = {"image": get_data(image_layer)}
    inputs |= {name: copy_data(layer) for name, layer in layers.items() if layer}
    if (strokes := copy_strokes(viewer, image_layer)) is not None:
        inputs["strokes"] = strokes
    evolve = partial(_evolve_plane, level_set, extras, list(inputs))

    def compute_arrays(_: Task) -> Arrays:
        image, *labels = inputs.values()
        if on_iteration is None:
            types = {"mask": bool, "score": np.float32, "fov": bool}
            types |= dict.fromkeys(extras, np.float32)
            return cache_results(
                map_named_planes(partial(evolve, None), types, image, *labels), index
            )
        planes = read_plane(image, index), *(read_label_plane(data, index) for data in labels)
        displayed = evolve(on_iteration, *planes)
        return extend_to_stack(displayed, index, partial(evolve, None), image, *labels)

    arrays = yield from run_in_background(compute_arrays)
    for name in filter(arrays.__contains__, EXTRAS):
        show_layer(viewer, image_layer, name, Image, arrays[name], rgb=False, **EXTRAS[name])
        yield None
    previous = find_layer(viewer, image_layer, VESSELS)
    is_from_strokes = previous is not None and get_state(previous).obeys_strokes
    supersede = is_from_strokes and not index and not isinstance(get_method(previous), LevelSet)
    return (
        yield from show_segmentation(
            viewer, image_layer, level_set, arrays, fov, supersede=supersede
        )
    )


class LevelSetWidget(Panel):
    """Calls ``level_set_layer``, and draws the contour after its iterations."""

    working_roles = ("contour",)

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.image = self.make_image_choice()
        self.start = self.make_layer_choice(
            "Start from",
            "A painted or predicted mask to refine.",
            is_mask,
            none="the clearest vessels",
        )
        self.settings, self.preparation = Form(LevelSetSettings()), make_preparation_form()
        self.extras = {
            name: widgets.CheckBox(text=name, tooltip=f"Also add a layer of {meaning}.")
            for name, meaning in _MEANINGS.items()
        }
        self.run = self.make_button(
            "Evolve", "Move the contour until it is stationary.", self.evolve
        )
        self._contour_layer: Layer | None = None
        self.arrange(
            make_column(self.image, self.start),
            make_collapsible("Settings", self.settings, self.preparation),
            make_collapsible("Intermediate layers", make_row(*self.extras.values())),
            self.run,
        )
        self.set_status("Finds the vessels with no learnt model, or refines a mask of yours.")

    def evolve(self) -> None:
        """Run the level set on the selected image."""
        layer = self.require_layer(self.image)
        method = LevelSet(
            settings=self.settings.read(), preparation=self.preparation.read(LevelSet().preparation)
        )
        extras = [name for name, box in self.extras.items() if box.value]

        def make_steps(task: Task) -> Steps[None]:
            last_states: deque[State] = deque(maxlen=1)

            def post_frame(fundus: Fundus, state: State) -> None:
                last_states.append(state)
                is_early = state.iteration < 20
                task.check_cancelled(_FRAME_SECONDS if is_early else 0)
                if is_early or state.iteration % 50 == 0:
                    inside = (state.phi > 0) & fundus.fov
                    task.post(self._draw_contour, layer, fundus.grid, inside, state.iteration)

            vessels = yield from as_steps(level_set_layer)(
                self.viewer,
                layer,
                method,
                start=self.start.value,
                extras=extras,
                on_iteration=post_frame,
            )
            self.present(*(find_layer(self.viewer, layer, name) for name in extras), vessels)
            self.viewer.layers.selection.active = vessels
            (state,) = last_states
            ending = "Stationary" if state.converged else "Stopped, still moving,"
            self.set_status(
                f'{ending} after {state.iteration} iterations. The mask is "{vessels.name}".'
            )

        self.start_steps("Enhancing the vessels…", layer, make_steps)

    def _draw_contour(self, layer: Layer, grid: Grid, inside: Array, iteration: int) -> None:
        if layer in self.viewer.layers:
            style: dict[str, Any] = {"step": grid.step, "origin": grid.origin}
            style |= {"colormap": make_label_colormap("yellow"), "opacity": 1, "keep_edits": False}
            style["select"] = False
            contour = show_layer(self.viewer, layer, "contour", Labels, inside, **style)
            if self._contour_layer is not contour:
                self._contour_layer = contour
                call_after_repaint(partial(self._present_contour, contour))
            self.set_status(f"Iteration {iteration}")

    def _present_contour(self, contour: Layer) -> None:
        if contour is self._contour_layer and self.runner.busy:
            self.present(contour)

    def on_idle(self) -> None:
        # Hidden and not removed, since napari stalls as it removes a layer.
        if self._contour_layer:
            self._contour_layer.visible, self._contour_layer = False, None
