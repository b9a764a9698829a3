"""Handlers for each Image and Labels layer that is inserted in a viewer."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from weakref import ReferenceType, ref

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer
from napari.utils.events import Event

from napari_retseg.core.errors import RetsegError
from napari_retseg.widgets.layers.layer_data import get_shape
from napari_retseg.widgets.layers.layer_state import (
    attach_state,
    get_role,
    get_state,
    is_source_image,
)
from napari_retseg.widgets.layers.visibility import disable_vertex_arrays


def connect_layer_events(viewer: ViewerModel) -> None:
    """From now on pair labels with their images, autosave them, and offer drafts."""
    viewer.layers.events.inserted.connect(_OnInserted(ref(viewer)), position="last")
    viewer.layers.events.removed.connect(disable_vertex_arrays, position="last")
    for layer in list(viewer.layers):
        _connect_layer(viewer, layer)


@dataclass(frozen=True)
class _OnInserted:
    """Instances for one viewer are equal, so napari connects only the first."""

    viewer: ReferenceType[ViewerModel]

    def __call__(self, event: Event) -> None:
        if (viewer := self.viewer()) is not None:
            _connect_layer(viewer, event.value)


def _connect_layer(viewer: ViewerModel, layer: Layer) -> None:
    if not isinstance(layer, Image | Labels) or get_role(layer) or get_state(layer).is_connected:
        return
    state = attach_state(layer)
    state.is_connected = True
    is_opened = state.pairing is not None and any(state.pairing.files)
    if isinstance(layer, Labels) and not is_opened:
        layer.events.paint.connect(partial(_autosave_painted_planes, ref(viewer)))
        return
    # Imported late, since opening an image needs neither the study's nor the anatomy's libraries.
    if any(get_state(other).pairing for other in viewer.layers):
        from napari_retseg.widgets.layers import label_pairing

        if isinstance(layer, Labels):
            label_pairing.autosave_opened_labels(viewer, layer)
        else:
            label_pairing.pair_labels_with_image(viewer, layer)
    if hasattr(viewer, "window"):
        from napari_retseg.widgets.qt.recovery_bar import offer_drafts

        with suppress(RetsegError):  # a layer that no widget can read has no drafts
            offer_drafts(viewer, layer)


def _autosave_painted_planes(viewer_ref: ReferenceType[ViewerModel], event: Event) -> None:
    """From its first stroke, autosave a user's layer with the image under it."""
    from napari_retseg.widgets.layers.autosave import LabelAutosave, set_autosave

    layer, viewer = event.sources[0], viewer_ref()
    state = get_state(layer)
    if viewer and state.autosave is None and (image := _find_image_under(viewer, layer)):
        set_autosave(viewer, layer, LabelAutosave(layer, image))
    if isinstance(state.autosave, LabelAutosave):
        is_painted = np.zeros(get_shape(layer)[:-2], bool)
        for indices, *_ in event.value:
            is_painted[indices[:-2]] = True
        state.autosave.track_planes(map(tuple, np.argwhere(is_painted).tolist()))
        state.autosave.schedule()


def _find_image_under(viewer: ViewerModel, labels: Labels) -> Layer | None:
    """Return the topmost visible image, preferring one of the labels' shape."""
    shape = get_shape(labels)
    return max(
        (
            layer
            for layer in reversed(viewer.layers)
            if is_source_image(layer) and get_shape(layer)[:-2] == shape[:-2]
        ),
        key=lambda layer: (get_shape(layer) == shape, layer.visible),
        default=None,
    )
