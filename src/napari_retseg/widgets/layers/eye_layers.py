"""An Eye's anatomy as layers that are aligned with its image."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer, Points, Shapes

from napari_retseg.core import colours
from napari_retseg.core.array_types import Array
from napari_retseg.core.errors import RetsegError
from napari_retseg.core.settings import DEFAULT_METHOD
from napari_retseg.eye.eye import Eye
from napari_retseg.io.stack_reader import pad_image
from napari_retseg.segmentation.pipeline import MethodLike
from napari_retseg.stacks.plane_stack import Index, PlaneStack
from napari_retseg.widgets.layers.captions import preload_glyphs, show_captions
from napari_retseg.widgets.layers.class_layers import show_painted_classes
from napari_retseg.widgets.layers.editable_stack import EmptyStack
from napari_retseg.widgets.layers.eye_binding import EyeBinding, compute_anatomy, get_binding
from napari_retseg.widgets.layers.eye_reader import EyeReader
from napari_retseg.widgets.layers.layer_data import get_edits, get_plane_index, get_shape
from napari_retseg.widgets.layers.layer_factory import make_label_colormap, show_layer
from napari_retseg.widgets.layers.layer_state import attach_state, find_layer
from napari_retseg.widgets.layers.markers import STYLES, preload_markers
from napari_retseg.widgets.layers.part_views import MarkerView
from napari_retseg.widgets.layers.plane_cache import list_neighbours
from napari_retseg.widgets.layers.roles import (
    CLASSES,
    DISC,
    FOVEA,
    GRADABLE,
    MARKER_ROLES,
    PARTS,
)
from napari_retseg.widgets.layers.segmentation_layers import segment_layer, show_area
from napari_retseg.widgets.qt.task_runner import (
    Steps,
    Task,
    as_steps,
    make_blocking,
    run_in_background,
)

if TYPE_CHECKING:
    from napari_retseg.learning.pixel_classifier import ClassifierLike

CLASS_COLOURS = {"artery": colours.ARTERY, "vein": colours.VEIN, "crossing": colours.CROSSING}
"""In the order of their labels, from 1."""


class EyePartStack(PlaneStack):
    """One image-shaped part of each plane's Eye, read from the document when it is displayed."""

    def __init__(self, binding: EyeBinding, read_part: Callable[[Eye], Array]) -> None:
        shape = binding.store.planes.shape
        super().__init__(self._read, shape[:-2], shape[-2:], np.uint8)
        self._binding, self._read_part = binding, read_part
        self._displayed: Index | None = None

    def get_display_plane(self, index: Index) -> Array:
        previous, self._displayed = self._displayed, index
        try:
            return self.plane(index)
        except RetsegError:  # the mask's layer has reported why
            return np.zeros(self.plane_shape, self.dtype)
        finally:
            if index != previous and self._binding.analysed_mask is None:
                self._binding.prefetch(list_neighbours(index, previous or index, self.leading))

    def _read(self, index: Index) -> Array:
        eye = self._binding.get_eye(index, self._binding.analysed_mask)
        return pad_image(self._read_part(eye), self.plane_shape)


def describe_eye(eye: Eye) -> str:
    """Return the side and the quality, as in "Left eye. Quality: usable (blurred)"."""
    side = f"{eye.side.capitalize()} eye" if eye.side else "Side unknown"
    reasons = f" ({', '.join(eye.quality.reasons)})" if eye.quality.reasons else ""
    return f"{side}. Quality: {eye.quality.grade}{reasons}"


def get_line_width(source: Layer) -> float:
    """Return the width, in a layer's pixels, of a thin line when the whole image is displayed."""
    return max(get_shape(source)[-2:]) / 600


def ensure_marker_layer(viewer: ViewerModel, source: Layer, role: str) -> Any:
    """Return the layer of an image's disc, cup or fovea. A new one is empty."""
    ndim, width = len(get_shape(source)), get_line_width(source)
    existing = find_layer(viewer, source, role)
    data: Any = None if existing is not None and existing.ndim == ndim else []
    layer_type = Points if role == FOVEA else Shapes
    layer = show_layer(viewer, source, role, layer_type, data, ndim=ndim, opacity=1, **STYLES[role])
    name, size = (
        ("current_size", 18 * width) if role == FOVEA else ("current_edge_width", 1.6 * width)
    )
    if getattr(layer, name) != size:
        setattr(layer, name, size)
    return layer


def ensure_classes_layer(viewer: ViewerModel, source: Layer) -> Labels:
    """Return the layer of an image's arteries and veins. A single image's starts empty."""
    binding, shape = get_binding(viewer, source), get_shape(source)
    if view := binding.views.get("classes"):
        return cast(Labels, view.layer)
    style: dict[str, Any] = {
        "colormap": make_label_colormap(*CLASS_COLOURS.values()),
        "features": {"class": ["", *CLASS_COLOURS]},
        "opacity": 1,
        "select": False,
    }
    data = EyePartStack(binding, lambda eye: eye.classes) if shape[:-2] else EmptyStack(shape)
    return show_layer(viewer, source, CLASSES, Labels, data, **style)


def show_markers(
    viewer: ViewerModel, source: Layer, index: Index, eye: Eye, *, add_layers: bool = True
) -> Steps[list[Layer]]:
    """Draw the disc, the cup and the fovea of one plane, and return their layers."""
    layers = []
    for role in MARKER_ROLES:
        if add_layers or find_layer(viewer, source, role):
            layers.append(ensure_marker_layer(viewer, source, role))
            get_binding(viewer, source).draw(index, eye, [PARTS[role]])
            yield None
    return layers


def _get_gradable_area(eye: Eye) -> Array:
    return eye.quality.gradable & eye.fov


def _show_gradable_area(viewer: ViewerModel, binding: EyeBinding, index: Index, eye: Eye) -> None:
    layer = find_layer(viewer, binding.image_layer, GRADABLE)
    if index:
        area: Any = None if layer else EyePartStack(binding, _get_gradable_area)
    else:
        area, edits = _get_gradable_area(eye), layer and get_edits(layer)
        if edits is not None and np.array_equal(edits.read_original(()), area):
            area = None
    if area is not None:
        show_area(viewer, binding.image_layer, GRADABLE, area)


def _show_eye_classes(viewer: ViewerModel, binding: EyeBinding, index: Index, eye: Eye) -> None:
    labels = EyePartStack(binding, lambda eye: eye.painted) if index else eye.painted
    layer = show_painted_classes(viewer, binding.image_layer, labels)
    layer.editable = False  # they are corrected with strokes in Train, or in Review


def _set_eye_caption(viewer: ViewerModel, source: Layer, index: Index, eye: Eye) -> None:
    if disc := find_layer(viewer, source, DISC):
        attach_state(disc).notes[index] = describe_eye(eye)
        show_captions(viewer)


def _draw_displayed_plane(viewer: ViewerModel, source: Layer) -> None:
    """Draw the markers of a stack's plane when it is first displayed."""
    binding, index = get_binding(viewer, source), get_plane_index(viewer, source)
    views = [view for view in binding.views.values() if isinstance(view, MarkerView)]
    if any(view.layer.visible and not view.has_drawn(index) for view in views):
        with suppress(RetsegError):  # the mask's layer has reported why
            eye = binding.get_eye(index, binding.analysed_mask)
            binding.draw(index, eye, [view.part for view in views])
            _set_eye_caption(viewer, source, index, eye)


@make_blocking
def analyse_layer(
    viewer: ViewerModel,
    image_layer: Image,
    method: MethodLike = DEFAULT_METHOD,
    *,
    fov: Labels | None = None,
    mask: Labels | None = None,
    pixel_size: float | Sequence[float] | None = None,
    classifier: ClassifierLike | None = None,
    add_layers: bool = True,
) -> Steps[Eye]:
    """Add or update a layer for each part of an eye.

    Besides those of ``segment_layer``, the layers are "arteries and veins", "optic disc",
    "optic cup", "fovea" and "gradable area". A stack's are lazy. Corrections in them are kept.

    Parameters
    ----------
    viewer : napari.Viewer
    image_layer : Image
        (..., H, W) or (..., H, W, 3).
    method, fov
        As for ``segment_layer``.
    mask : Labels, optional
        The vessels to analyse, such as a corrected layer. Nothing is then segmented.
    pixel_size : float or (float, float), optional
        Micrometres per pixel. By default it comes from the layer's units or the file.
    classifier : PixelClassifier or path, optional
        As for ``segment_layer``. It adds the layer "painted classes".
    add_layers : bool
        If False, only the existing layers are updated.

    Returns
    -------
    Eye
        That of the displayed plane, with every correction.

    Raises
    ------
    RetsegError
        If the plane shows no retina, ``mask`` does not fit it, or a layer holds an invalid edit.
    """
    if mask is None:
        mask = yield from as_steps(segment_layer)(
            viewer, image_layer, method, fov=fov, classifier=classifier
        )
    elif classifier is not None:
        from napari_retseg.learning.pixel_classifier import resolve_classifier  # loads numba

        get_binding(viewer, image_layer).classifier = resolve_classifier(classifier)
    reader = EyeReader(viewer, mask, image_layer, pixel_size=pixel_size)
    binding, index = reader.binding, get_plane_index(viewer, image_layer)

    def analyse(_: Task) -> Eye:
        preload_markers()
        return compute_anatomy(reader.read(index))

    eye = yield from run_in_background(analyse)
    binding.analysed_mask = reader.mask
    if add_layers or find_layer(viewer, image_layer, GRADABLE):
        _show_gradable_area(viewer, binding, index, eye)
        yield None
    if add_layers:
        ensure_classes_layer(viewer, image_layer)
    binding.draw(index, eye, ["classes"])
    yield None
    if eye.class_names and add_layers:
        _show_eye_classes(viewer, binding, index, eye)
        yield None
    yield from preload_glyphs(viewer, describe_eye(eye))
    yield from show_markers(viewer, image_layer, index, eye, add_layers=add_layers)
    _set_eye_caption(viewer, image_layer, index, eye)
    if index:
        binding.follow_slider(_draw_displayed_plane)
    return eye
