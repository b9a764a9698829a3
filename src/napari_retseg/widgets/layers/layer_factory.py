"""Creating and updating layers that are aligned with their source, without replacing edits."""

from contextlib import nullcontext
from functools import cache
from time import perf_counter_ns
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer
from napari.utils import CyclicLabelColormap
from napari.utils.notifications import show_info
from napari.utils.transforms import CompositeAffine
from npe2 import PluginManager
from numpy.typing import ArrayLike
from vispy.visuals.line.dash_atlas import DashAtlas

from napari_retseg.stacks.plane_stack import PlaneStack
from napari_retseg.widgets.layers.autosave import LabelAutosave, set_autosave
from napari_retseg.widgets.layers.editable_stack import EditableStack
from napari_retseg.widgets.layers.eye_binding import get_binding
from napari_retseg.widgets.layers.garbage_collection import freeze_heap
from napari_retseg.widgets.layers.layer_data import get_edits
from napari_retseg.widgets.layers.layer_state import (
    STATE_KEY,
    LayerState,
    attach_state,
    find_layer,
    get_role,
    get_state,
)
from napari_retseg.widgets.layers.plane_cache import PlaneData, as_dask
from napari_retseg.widgets.layers.roles import PARTS, STROKES, VESSELS

_NAPARI_LABELS_WRITER = "napari.write_labels"


def install_png_fallback() -> None:
    """Wrap napari's default Labels writer, which leaves an empty file when it is given a .png."""
    commands = PluginManager.instance().commands
    commands.unregister(_NAPARI_LABELS_WRITER)
    wrapper = "napari_retseg.widgets.contributions.writer:write_labels_for_napari"
    commands.register(_NAPARI_LABELS_WRITER, wrapper)


def get_geometry(
    source: Layer, ndim: int, step: ArrayLike = 1, origin: ArrayLike = 0
) -> dict[str, Any]:
    """Return the keywords that align a layer of ``ndim`` axes with the last axes of ``source``.

    Its pixel (0, 0) lies at the source's ``origin``, and its pixels are ``step`` of the source's.
    """
    transform = CompositeAffine(
        source.scale, source.translate, rotate=source.rotate, shear=source.shear
    )
    source_axes, new_axes = list(range(source.ndim))[-ndim:], list(range(ndim - source.ndim))
    transform, world = (
        t.set_slice(source_axes).expand_dims(new_axes) for t in (transform, source.affine)
    )
    steps, corner = np.ones(ndim), np.zeros(ndim)
    steps[-2:], corner[-2:] = step, origin
    return {
        "scale": transform.scale * steps,
        "translate": transform(corner),
        "rotate": transform.rotate,
        "shear": transform.shear,
        "affine": world.affine_matrix,
        "units": ("pixel",) * len(new_axes) + tuple(source.units[-ndim:]),
        "axis_labels": ("feature",) * len(new_axes) + tuple(source.axis_labels[-ndim:]),
    }


def make_label_colormap(*names: str) -> CyclicLabelColormap:
    """Map labels 1, 2, ... to ``names``. A direct colormap would block napari to compile."""
    return CyclicLabelColormap(colors=["transparent", *names])


@cache
def preload_labels() -> None:
    """Call this off the GUI thread: it does the one-time work of napari's first raster layers."""
    Labels(np.zeros((2, 2), np.uint8))
    Image(np.zeros((8, 8, 3), np.uint8), rgb=True)
    DashAtlas()  # vispy caches its patterns, which each Labels layer's polygon overlay needs


def show_layer(
    viewer: ViewerModel,
    source: Layer,
    role: str,
    layer_type: type[Layer],
    data: Any,
    *,
    step: ArrayLike = 1,
    origin: ArrayLike = 0,
    update: dict[str, Any] | None = None,
    keep_edits: bool = True,
    supersede: bool = False,
    select: bool = True,
    **style: Any,
) -> Any:
    """Show ``data`` as the source's layer for ``role``: the existing one, or a new one.

    Parameters
    ----------
    data
        None keeps the existing layer's data, and only aligns it.
    step, origin
        As for ``get_geometry``.
    update
        Properties of the layer to set each time.
    keep_edits
        Labels that the user has edited are not replaced: a stack keeps its edited planes, and a
        single image's layer stays, hidden, beside the new one. False is for a caller that has
        already saved the edits.
    supersede
        Keep the existing Labels layer, hidden, even if it has not been edited.
    select
        Whether a new, visible Image or Labels layer is selected, as by ``select_layer``.
    style
        Properties for a new layer only, so that the user's changes to them persist.
    """
    is_raster = layer_type in (Image, Labels)
    ndim = style.get("ndim") or (data.ndim - style.get("rgb", 0) if is_raster else data.shape[-1])
    geometry, update, state = get_geometry(source, ndim, step, origin), update or {}, LayerState()
    if layer_type is Image and isinstance(data, PlaneStack):
        data = as_dask(data)
    elif layer_type is Labels:
        data, state = make_editable(data)
    state.planes = get_state(source).planes if ndim >= source.ndim else ()

    layer = find_layer(viewer, source, role)
    if isinstance(layer, Labels) and (supersede or (keep_edits and _would_lose_edits(layer, data))):
        show_info(f'Your edits are kept in "{layer.name}". The new result is a layer of its own.')
        layer.visible, layer = False, None
    if layer is None or layer.ndim != ndim or not isinstance(layer, layer_type):
        state.role, state.source, state.creation_time = role, source, perf_counter_ns()
        options: dict[str, Any] = {"name": f"{source.name} {role}", "metadata": {STATE_KEY: state}}
        options |= style | update | geometry | ({"cache": False} if is_raster else {})
        layer = _add_layer(viewer, source, layer_type, data, options)
        if select and is_raster and layer.visible:
            select_layer(viewer, layer)
    else:
        _replace_data(layer, data, state, keep_edits)
        apply_geometry(layer, geometry)
        for name, value in update.items():
            setattr(layer, name, value)
    if role == VESSELS:
        state = attach_state(layer)
        state.is_method_output, state.unfiltered_mask = False, None
    is_unbound = role in PARTS and role not in get_binding(viewer, source).bound_roles
    if is_unbound and get_state(layer).autosave is None:
        set_autosave(viewer, layer, LabelAutosave(layer, source, PARTS[role]))
    if layer_type is Labels:
        install_png_fallback()
    return layer


def apply_geometry(layer: Layer, geometry: dict[str, Any]) -> None:
    """Give a layer the properties from ``get_geometry``. Each one that is set redraws it."""
    for name, value in geometry.items():
        current = getattr(layer, name)
        if not np.array_equal(getattr(current, "affine_matrix", current), value):
            setattr(layer, name, value)


def _replace_data(layer: Layer, data: Any, new_state: LayerState, keep_edits: bool) -> None:
    edits = get_edits(layer) if keep_edits and isinstance(layer, Labels) else None
    if new_state.edits is not None and edits is not None and edits.is_edited(()):
        # Saved work that was opened before any run is the correction to this first result.
        new_state.edits.write_plane((), edits.plane(()))
    state = attach_state(layer)
    state.planes, state.edits = new_state.planes, new_state.edits
    if keep_edits and isinstance(layer.data, EditableStack):
        layer.data.base = data.base
        layer.refresh(extent=False)
    elif data is not None:
        layer.data = data


def make_editable(labels: PlaneData) -> tuple[Any, LayerState]:
    """Return the data and the state for a Labels layer whose edits can be detected.

    A stack stays lazy. A single image becomes a numpy array of its own.
    """
    edits = EditableStack(labels)
    return (
        (edits, LayerState()) if edits.leading else (edits.get_buffer(()), LayerState(edits=edits))
    )


def _would_lose_edits(layer: Labels, data: Any) -> bool:
    """Whether giving a layer ``data`` would lose a user's work."""
    edits = get_edits(layer)
    if edits is None:
        return True
    if edits.leading or edits.starts_empty:
        return edits.shape != data.shape
    return edits.is_edited(())


def _add_layer(
    viewer: ViewerModel,
    source: Layer,
    layer_type: type[Layer],
    data: Any,
    options: dict[str, Any],
) -> Layer:
    """Add a layer without changing the active tool or covering the layer being painted."""
    freeze_heap(viewer)
    # Hidden at first: a visible stack would compute planes that are not displayed.
    layer = layer_type(data, **(options | {"visible": False}))
    attach_state(layer)
    is_visible, active = options.get("visible", True), viewer.layers.selection.active
    above = active if _is_drawing(active) and get_role(active) == STROKES else None
    if not is_visible:  # visible layers stay at the top of the layer list
        above = find_layer(viewer, source, VESSELS) or above
    # The controls of a Labels layer read its first plane, only for its dtype.
    with data.use_blank_base() if isinstance(data, EditableStack) else nullcontext():
        index = viewer.layers.index(above) if above else len(viewer.layers)
        insert_layer(viewer, index, layer, select=active is None)
    layer.visible = is_visible
    return layer


def _is_drawing(layer: Layer | None) -> bool:
    return layer is not None and layer.mode != "pan_zoom"


def select_layer(viewer: ViewerModel, layer: Layer) -> None:
    """Select ``layer``, unless a tool is active on another one."""
    if layer in viewer.layers and not _is_drawing(viewer.layers.selection.active):
        viewer.layers.selection.active = layer


def insert_layer(viewer: ViewerModel, index: int, layer: Layer, *, select: bool) -> None:
    """Insert ``layer`` at ``index``. Selecting it and then the previous layer would take 50 ms."""
    viewer.layers._activate_on_insert = select  # napari has no public setting for this
    try:
        viewer.layers.insert(index, layer)
    finally:
        viewer.layers._activate_on_insert = True
