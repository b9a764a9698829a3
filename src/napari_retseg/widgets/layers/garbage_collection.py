"""Short garbage collections while a window holds the plugin's layers.

A full collection traverses napari's million objects, which blocks the GUI thread for 250 ms, and
napari runs one after each removal of a layer. So the objects that predate the plugin's layers are
frozen, and are unfrozen as soon as any of them may have become garbage.
"""

import gc
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from napari.components import ViewerModel
from napari.utils.events import Event

_frozen_layer_ids: set[Hashable] | None = None
"""The layers that existed when the heap was frozen, or None while it is not."""


def freeze_heap(viewer: ViewerModel) -> None:
    """Exclude the existing objects from collections. Call this before creating a layer."""
    global _frozen_layer_ids
    if hasattr(viewer, "window") and _frozen_layer_ids is None:
        _frozen_layer_ids = {layer.unique_id for layer in viewer.layers}
        viewer.layers.events.removing.connect(_unfreeze_heap)
        gc.freeze()


@contextmanager
def keep_heap_frozen(viewer: ViewerModel) -> Iterator[None]:
    """Do not unfreeze within the block, which removes layers that others are about to replace."""
    with viewer.layers.events.removing.blocker(_unfreeze_heap):
        yield


def _unfreeze_heap(event: Event) -> None:
    """Unfreeze before the removal of a frozen layer, or of the last one as the window closes."""
    global _frozen_layer_ids
    layers = event.source
    if len(layers) == 1 or layers[event.index].unique_id in (_frozen_layer_ids or ()):
        _frozen_layer_ids = None
        gc.unfreeze()
