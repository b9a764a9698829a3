"""A segmentation as layers: its mask, score and field of view."""

from copy import deepcopy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer

from napari_retseg.api.stages import segment
from napari_retseg.core import colours
from napari_retseg.core.array_types import Array
from napari_retseg.core.settings import DEFAULT_METHOD
from napari_retseg.learning.painted_classes import remove_not_vessel
from napari_retseg.segmentation.method import Method
from napari_retseg.segmentation.pipeline import MethodLike, Result, resolve_method
from napari_retseg.segmentation.strokes import BACKGROUND, VESSEL
from napari_retseg.stacks.plane_map import Output, map_planes
from napari_retseg.stacks.plane_stack import Index, read_plane
from napari_retseg.widgets.layers.eye_binding import get_binding
from napari_retseg.widgets.layers.layer_data import (
    copy_data,
    drop_single_channel_axis,
    get_data,
    get_edits,
    get_plane_index,
    list_edited_planes,
    list_painted_planes,
)
from napari_retseg.widgets.layers.layer_factory import make_label_colormap, select_layer, show_layer
from napari_retseg.widgets.layers.layer_state import attach_state, find_layer, get_state
from napari_retseg.widgets.layers.plane_cache import PlaneData
from napari_retseg.widgets.layers.roles import FOV, SCORE, STROKES, VESSELS
from napari_retseg.widgets.layers.stack_results import Arrays, cache_results, map_named_planes
from napari_retseg.widgets.qt.task_runner import (
    Steps,
    Task,
    make_blocking,
    run_in_background,
)

if TYPE_CHECKING:
    from napari_retseg.learning.pixel_classifier import ClassifierLike, PixelClassifier


def get_result_arrays(result: Result) -> Arrays:
    return {"mask": result.mask, "score": result.score, "fov": result.fov}


def find_custom_fov(
    viewer: ViewerModel, source: Layer, *, include_selected: bool = True
) -> Labels | None:
    """Return an image's field of view layer, if the user selected or corrected it.

    Without ``include_selected`` only a correction counts, for a run that offers the choice anew.
    """
    layer = find_layer(viewer, source, FOV)
    if layer is None:
        return None
    return (
        layer
        if (include_selected and get_state(layer).is_custom_fov) or list_edited_planes(layer)
        else None
    )


def show_mask(viewer: ViewerModel, source: Layer, mask: PlaneData, **options: Any) -> Labels:
    colormap = make_label_colormap(colours.VESSEL)
    return show_layer(viewer, source, VESSELS, Labels, mask, colormap=colormap, **options)


def show_area(
    viewer: ViewerModel, source: Layer, role: str, area: PlaneData, **options: Any
) -> Labels:
    style = {"colormap": make_label_colormap(colours.AREA), "visible": False, "opacity": 0.2}
    return show_layer(viewer, source, role, Labels, area, **style, **options)


def show_segmentation(
    viewer: ViewerModel,
    source: Layer,
    method: Method,
    arrays: Arrays,
    fov: Labels | None = None,
    *,
    supersede: bool = False,
) -> Steps[Labels]:
    """Show "fov", "score" and "mask", in which any strokes are obeyed. Returns the mask's layer.

    ``fov`` is the layer that the field of view came from, if it was not automatic. ``supersede``
    is as for ``show_layer``. The image's "not vessel" classes are removed from the mask.
    """
    if fov is None or fov is not find_layer(viewer, source, FOV):
        area = show_area(viewer, source, FOV, arrays["fov"])
        attach_state(area).is_custom_fov = fov is not None
        yield None
    style: dict[str, Any] = {"contrast_limits": (-2, 2), "visible": False, "rgb": False}
    scores = show_layer(viewer, source, SCORE, Image, arrays["score"], **style)
    attach_state(scores).thresholds = method.thresholds
    scores.events.metadata()  # for Postprocess
    yield None
    previous = find_layer(viewer, source, VESSELS)
    vessels = show_mask(viewer, source, arrays["mask"], supersede=supersede, select=False)
    set_method(vessels, method)
    state, strokes = attach_state(vessels), find_layer(viewer, source, STROKES)
    state.obeys_strokes = strokes is not None and _has_vessel_strokes(get_data(strokes))
    state.is_method_output = fov is None and not state.obeys_strokes
    get_binding(viewer, source)
    if vessels is not previous:
        yield None
        select_layer(viewer, vessels)
    yield from filter_not_vessel(viewer, source, arrays.get("painted"))
    return cast(Labels, find_layer(viewer, source, VESSELS))


def _has_vessel_strokes(strokes: PlaneData) -> bool:
    planes = (read_plane(strokes, index) for index in list_painted_planes(strokes))
    return any(((plane == VESSEL) | (plane == BACKGROUND)).any() for plane in planes)


def set_method(vessels: Layer, method: Method) -> None:
    vessels.metadata["method"], attach_state(vessels).method = method.describe(), method


def get_method(vessels: Layer) -> Method | None:
    """Return the method whose score a mask was made from."""
    return get_state(vessels).method


@make_blocking
def segment_layer(
    viewer: ViewerModel,
    image_layer: Image,
    method: MethodLike = DEFAULT_METHOD,
    *,
    fov: Labels | None = None,
    classifier: ClassifierLike | None = None,
) -> Steps[Labels]:
    """Add or update the mask, score and field of view of a photograph or stack.

    A stack gives lazy layers. Edits are kept, and strokes on the photograph are obeyed.

    Parameters
    ----------
    viewer : napari.Viewer
    image_layer : Image
        (..., H, W) or (..., H, W, 3).
    method : str, path or model
        As for ``segment``.
    fov : Labels, optional
        The field of view. By default it is the automatic one, with any corrections.
    classifier : PixelClassifier or path, optional
        From now on it gives this image its painted classes. Those that are marked "not vessel" are
        removed from the mask. By default the image keeps its classifier, such as the one in Train.

    Returns
    -------
    Labels
        The mask's layer.

    Raises
    ------
    RetsegError
        If ``method`` is unknown, or the layer shows no retina.
    """
    drop_single_channel_axis(image_layer)
    image, index = get_data(image_layer), get_plane_index(viewer, image_layer)
    fov = fov or find_custom_fov(viewer, image_layer, include_selected=False)
    area, strokes = fov and copy_data(fov), copy_strokes(viewer, image_layer)

    binding = get_binding(viewer, image_layer)

    def compute_arrays(_: Task) -> tuple[Method, PixelClassifier | None, Arrays]:
        resolved, classes = resolve_method(method), binding.classifier
        if classifier is not None:
            from napari_retseg.learning.pixel_classifier import resolve_classifier  # loads numba

            classes = resolve_classifier(classifier)
        arrays = _segment_stack(image, resolved, index, area, strokes)
        if classes and classes.not_vessel:
            arrays["painted"] = _classify_pixels(image, classes, area)
        return resolved, classes, arrays

    resolved, binding.classifier, arrays = yield from run_in_background(compute_arrays)
    return (yield from show_segmentation(viewer, image_layer, resolved, arrays, fov))


def _classify_pixels(image: PlaneData, classifier: PixelClassifier, fov: PlaneData | None) -> Any:
    from napari_retseg.api.classification import classify_pixels  # loads numba

    return classify_pixels(image, classifier, fov=fov)


def filter_not_vessel(
    viewer: ViewerModel, source: Layer, painted: PlaneData | None = None
) -> Steps[None]:
    """Redraw an image's mask without its classifier's "not vessel" classes, if it has any.

    ``painted`` is that classifier's labels, (..., H, W). They are computed if it is None.
    """
    classifier, vessels = (
        get_binding(viewer, source).classifier,
        find_layer(viewer, source, VESSELS),
    )
    edits, not_vessel = vessels and get_edits(vessels), classifier and classifier.not_vessel
    if edits is None or edits.starts_empty:
        return
    previous, index = replace(get_state(vessels)), get_plane_index(viewer, source)
    unfiltered = mask = edits.base if previous.unfiltered_mask is None else previous.unfiltered_mask
    if classifier and not_vessel:
        fov = find_custom_fov(viewer, source)
        image, area = get_data(source), fov and copy_data(fov)

        def filter_plane(plane: Array, labels: Array) -> Array:
            return remove_not_vessel(plane != 0, labels, not_vessel)

        def compute_mask(_: Task) -> Any:
            labels = _classify_pixels(image, classifier, area) if painted is None else painted
            lazy = map_planes(filter_plane, unfiltered, labels, outputs=[Output(bool)], rgb=False)
            return cache_results({"mask": lazy[0]}, index)["mask"]

        mask = yield from run_in_background(compute_mask)
    elif previous.unfiltered_mask is None:
        return
    state = attach_state(vessels := show_mask(viewer, source, mask))
    state.obeys_strokes, state.unfiltered_mask = (
        previous.obeys_strokes,
        unfiltered if not_vessel else None,
    )
    if previous.method:
        set_method(vessels, previous.method)
    get_binding(viewer, source)


def copy_strokes(viewer: ViewerModel, source: Layer) -> Any:
    """Return a copy of an image's strokes, or None if nothing is painted."""
    layer = find_layer(viewer, source, STROKES)
    return deepcopy(get_data(layer)) if layer and list_painted_planes(get_data(layer)) else None


def _segment_stack(
    image: PlaneData, method: Method, index: Index, fov: PlaneData | None, strokes: PlaneData | None
) -> Arrays:
    """Return the mask, score and field of view. ``fov`` and ``strokes`` may each be None."""
    if strokes is None:
        return cache_results(get_result_arrays(segment(image, method, fov=fov)), index)
    from napari_retseg.segmentation.stroke_propagation import apply_strokes  # loads numba

    def segment_plane(plane: Array, painted: Array, area: Array | None = None) -> Arrays:
        return get_result_arrays(apply_strokes(segment(plane, method, fov=area), painted))

    types = {"mask": bool, "score": np.float32, "fov": bool}
    inputs = [strokes] if fov is None else [strokes, fov]
    return cache_results(map_named_planes(segment_plane, types, image, *inputs), index)
