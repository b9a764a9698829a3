"""Reading the Eyes of a mask layer, and the events that change them."""

from collections.abc import Sequence
from functools import partial

from napari.components import ViewerModel
from napari.layers import Labels, Layer
from napari.utils.events import EventEmitter

from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.eye import Eye
from napari_retseg.morphometry.settings import Measuring
from napari_retseg.stacks.plane_stack import Index
from napari_retseg.widgets.layers.eye_binding import OtherMask, get_binding
from napari_retseg.widgets.layers.layer_data import (
    check_shapes,
    get_data,
    get_pixel_size,
)
from napari_retseg.widgets.layers.layer_state import (
    find_layer,
    get_image_layer,
    get_role,
)
from napari_retseg.widgets.layers.roles import CLASSES, FOV, MARKER_ROLES, REVIEW


class EyeReader:
    """Reads the Eyes of a mask layer. Create it on the GUI thread, and use it on any."""

    def __init__(
        self,
        viewer: ViewerModel,
        mask_layer: Labels,
        image_layer: Layer | None = None,
        *,
        pixel_size: float | Sequence[float] | None = None,
        measuring: Measuring | None = None,
    ) -> None:
        image = image_layer or get_image_layer(mask_layer)
        if image is None:
            raise RetsegError(f"Choose the photograph that {mask_layer.name} belongs to.")
        check_shapes(mask_layer, image)
        self.binding = binding = get_binding(viewer, image)
        view, role = binding.views.get("mask"), get_role(mask_layer)
        is_review = role == REVIEW and get_image_layer(mask_layer) is image
        is_bound = is_review or (view is not None and view.layer is mask_layer)
        self.mask = None if is_bound else OtherMask(get_data(mask_layer), role is None)
        size = pixel_size or get_pixel_size(mask_layer) or get_pixel_size(image)
        self._apply_options = partial(binding.apply_options, pixel_size=size, measuring=measuring)

    def read(self, index: Index) -> Eye:
        """Commit a plane's edits, and return its Eye."""
        self.binding.commit_edits(index)
        return self._apply_options(self.binding.get_eye(index, self.mask))


def list_eye_events(viewer: ViewerModel, mask_layer: Labels) -> list[EventEmitter]:
    """Return the events after which a mask's Eye may have changed."""
    image = get_image_layer(mask_layer) or mask_layer
    # A hidden stack emits nothing as it is scrolled, so the sliders are watched too.
    events = [viewer.dims.events.current_step, mask_layer.events.scale, mask_layer.events.units]
    events.append(image.events.metadata)  # which Review emits after each of its own changes
    for layer in mask_layer, *(find_layer(viewer, image, r) for r in (CLASSES, FOV, *MARKER_ROLES)):
        if isinstance(layer, Labels):
            events += [layer.events.paint, layer.events.set_data]  # undo emits only set_data
        if layer is not None:
            events.append(layer.events.data)
    return events
