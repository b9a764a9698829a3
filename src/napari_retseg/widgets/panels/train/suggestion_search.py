"""Find, over all open images, the position where a stroke would help most, and show it."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Points

from napari_retseg.core.errors import RetsegError
from napari_retseg.learning.suggestions import Suggestion
from napari_retseg.learning.trainer import Progress
from napari_retseg.stacks.plane_stack import Index
from napari_retseg.widgets.layers.layer_data import get_shape
from napari_retseg.widgets.layers.layer_factory import show_layer
from napari_retseg.widgets.layers.layer_state import find_layer, is_source_image

SUGGESTIONS = "suggestions"
MAX_SEARCHED_PLANES = 12
_NEW_PLANES_PER_SEARCH = 4
_RING_COLOUR, _TARGET_COLOUR = "#ffffff", "#1f5fff"


@dataclass(frozen=True)
class Target:
    image: Image
    index: Index
    suggestion: Suggestion


class SuggestionSearch:
    """Searches a window of planes that advances each time, so a long stack stays responsive."""

    def __init__(self) -> None:
        self._offset = 0
        self._model_key: Hashable = None
        self._visited: set[Hashable] = set()

    def find_next(
        self,
        planes: Sequence[tuple[Image, Index]],
        suggest: Callable[[Image, Index], list[Suggestion]],
        model_key: Hashable,
        progress: Progress,
    ) -> Target | None:
        """Return the most uncertain position that has not been returned for ``model_key``."""
        if model_key != self._model_key:
            self._model_key, self._visited = model_key, set()
        order = np.roll(np.random.default_rng(0).permutation(len(planes)), -self._offset)
        searched = [planes[number] for number in sorted(order[:MAX_SEARCHED_PLANES])]
        targets: dict[Hashable, Target] = {}
        for completed_count, (image, index) in enumerate(searched):
            progress(completed_count, len(searched))
            with suppress(RetsegError):  # a plane that shows no retina has no suggestion
                for item in suggest(image, index):
                    targets[image.unique_id, index, *item.position] = Target(image, index, item)
        self._offset += _NEW_PLANES_PER_SEARCH
        if targets.keys() <= self._visited:
            self._visited = set()
        unvisited = [key for key in targets if key not in self._visited]
        if not unvisited:
            return None
        best = max(unvisited, key=lambda key: targets[key].suggestion.uncertainty)
        self._visited.add(best)
        return targets[best]


def move_view_to(viewer: ViewerModel, target: Target) -> None:
    """Show the target's plane with its position at the centre. Images that cover it are hidden."""
    image = target.image
    for layer in viewer.layers[viewer.layers.index(image) + 1 :]:
        if is_source_image(layer):
            layer.visible = False
    image.visible = True
    world = image.data_to_world((*target.index, *target.suggestion.position))
    for axis, coordinate in enumerate(world[:-2], viewer.dims.ndim - image.ndim):
        viewer.dims.set_point(axis, coordinate)
    viewer.scene.camera.center = world[-2:]


def show_rings(
    viewer: ViewerModel,
    image: Image,
    index: Index,
    suggestions: Sequence[Suggestion] | None,
    target: Target | None,
) -> None:
    """Draw a ring around each suggestion in one plane, blue for ``target``. None hides them."""
    if suggestions is None:
        if rings := find_layer(viewer, image, SUGGESTIONS):
            rings.visible = False
        return
    points = np.array([(*index, *item.position) for item in suggestions], float)
    style: dict[str, Any] = {
        "ndim": image.ndim,
        "face_color": "transparent",
        "border_color": _RING_COLOUR,
        "border_width": 0.04,
        "size": max(get_shape(image)[-2:]) / 14,
    }
    rings = show_layer(
        viewer, image, SUGGESTIONS, Points, points.reshape(-1, len(index) + 2), **style
    )
    if len(points):
        is_here = target is not None and (target.image, target.index) == (image, index)
        position = (*index, *target.suggestion.position) if target and is_here else None
        rings.border_color = [
            _TARGET_COLOUR if tuple(point) == position else _RING_COLOUR for point in points
        ]
    rings.visible, rings.editable, rings.selected_data = True, False, set()
