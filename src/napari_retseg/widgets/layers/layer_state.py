"""The plugin's state for a layer: one typed object in its metadata."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol, Self

from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer

from napari_retseg.io.image_info import PlaneInfo
from napari_retseg.stacks.plane_stack import Index
from napari_retseg.widgets.layers.editable_stack import EditableStack
from napari_retseg.widgets.layers.roles import REVIEW, VESSELS

if TYPE_CHECKING:
    from napari_retseg.core.settings import Thresholds
    from napari_retseg.segmentation.method import Method
    from napari_retseg.widgets.layers.eye_binding import EyeBinding

STATE_KEY = "retseg"


class Autosave(Protocol):
    """Stores a layer's edits: an ``EyeBinding``, or a ``LabelAutosave``."""

    def schedule(self) -> None:
        """On the GUI thread: the layer may have been edited."""

    def flush(self) -> bool:
        """On the GUI thread: store the edits now, and return whether that succeeded."""

    def mark_saved(self, role: str | None, indices: Iterable[Index]) -> None:
        """The user has these planes in files, so they need no draft until they change."""


@dataclass(frozen=True, repr=False)
class Pairing:
    """The files that labels were opened from, and the image layer that they are aligned with."""

    files: Sequence[PlaneInfo | None]
    """One for each plane, or None where an image has no file of labels."""
    image_layer: Layer | None = None


@dataclass(eq=False, repr=False)
class LayerState:
    """Stored in ``layer.metadata`` under ``STATE_KEY``."""

    layer_id: Hashable = None
    """A duplicate inherits its original's metadata. This identifies the original."""
    role: str | None = None
    source: Layer | None = None
    """The layer that this one was derived from, even after it has left the viewer."""
    creation_time: int = 0
    planes: Sequence[PlaneInfo] = ()
    """The file of each plane, if the layer came from files."""
    pairing: Pairing | None = None
    captions: Sequence[str] = ()
    """A name for each step along the first axis."""
    notes: dict[Index, str] = field(default_factory=dict)
    """A line of text for each plane, shown while the layer is visible."""

    edits: EditableStack | None = None
    """For a single image's labels: the stack whose only plane is the layer's data."""
    autosave: Autosave | None = None
    binding: EyeBinding | None = None
    """For a source layer: what connects its part layers to its document."""
    is_connected: bool = False
    is_review_image: bool = False
    """Whether it is Review's image layer, whose data changes from image to image."""

    method: Method | None = None
    """For a mask: the method whose score it was made from."""
    is_method_output: bool = False
    """For a mask: whether ``method`` gives exactly this prediction with default inputs."""
    obeys_strokes: bool = False
    unfiltered_mask: Any = None
    """For a mask from which "not vessel" classes were removed: the prediction before that."""
    thresholds: Thresholds | None = None
    """For a score: the thresholds of its method."""
    is_custom_fov: bool = False
    """For a field of view: whether it is a copy of the user's own."""

    def __deepcopy__(self, memo: object) -> Self:
        return self  # it refers to live layers and threads


def get_state(layer: Layer) -> LayerState:
    """Return a layer's state for reading. A layer that has none is left unchanged."""
    return attach_state(layer) if STATE_KEY in layer.metadata else LayerState()


def attach_state(layer: Layer) -> LayerState:
    """Return a layer's state for writing, creating it if necessary."""
    state = layer.metadata.setdefault(STATE_KEY, LayerState())
    if state.layer_id is None:
        state.layer_id = layer.unique_id
    elif state.layer_id != layer.unique_id:  # a duplicate is the user's own layer
        pairing = state.pairing and replace(state.pairing, files=())
        state = LayerState(layer.unique_id, planes=state.planes, captions=state.captions)
        state.pairing, layer.metadata[STATE_KEY] = pairing, state
    return state


def get_role(layer: Layer) -> str | None:
    return get_state(layer).role


def get_source(layer: Layer) -> Layer:
    """Return the layer that ``layer`` was derived from, or else ``layer`` itself."""
    return get_state(layer).source or layer


def get_image_layer(layer: Layer) -> Layer | None:
    """Return the image that a layer was derived from or paired with, even if it was removed."""
    source = get_source(layer)
    if pairing := get_state(source).pairing:
        return pairing.image_layer
    if source is layer:
        return layer if isinstance(layer, Image) else None
    return get_image_layer(source)


def find_layers(viewer: ViewerModel, source: Layer | None, role: str) -> list[Any]:
    """Return the layers in ``role``, oldest first: those of ``source``, or of any if None."""
    layers = [
        layer
        for layer in viewer.layers
        if get_role(layer) == role and source in (None, get_source(layer))
    ]
    return sorted(layers, key=lambda layer: get_state(layer).creation_time)


def find_layer(viewer: ViewerModel, source: Layer | None, role: str) -> Any:
    """Return the newest layer of ``source`` in ``role``, or None."""
    layers = find_layers(viewer, source, role) if source is not None else []
    return layers[-1] if layers else None


def is_source_image(layer: Layer) -> bool:
    return isinstance(layer, Image) and get_role(layer) is None


def is_labels(layer: Layer) -> bool:
    return isinstance(layer, Labels)


def is_mask(layer: Layer) -> bool:
    return isinstance(layer, Labels) and get_role(layer) in (None, VESSELS, REVIEW)
