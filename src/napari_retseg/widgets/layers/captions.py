"""The text overlay of the canvas: the name of the file or feature, and notes on the eye."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import batched
from typing import Any
from weakref import ReferenceType, ref

from napari.components import ViewerModel

from napari_retseg.widgets.layers.layer_data import get_plane_index
from napari_retseg.widgets.layers.layer_state import get_source, get_state

_GLYPHS_PER_STEP = 4
_METRIC_CHARACTERS = "ÅÉÑŐjgpqy"  # vispy renders these for the line height of any text


def preload_glyphs(viewer: ViewerModel, text: str) -> Iterator[None]:
    """Render a few of the characters of ``text`` in each step. napari takes 25 ms for each."""
    with suppress(AttributeError):  # there is no window, or napari's private API has changed
        info = viewer.window._qt_viewer.canvas.font_info()
        font = info.font_manager.get_font(info.face)
        for characters in batched(
            {*text, *_METRIC_CHARACTERS} - font._glyphs.keys(), _GLYPHS_PER_STEP, strict=False
        ):
            yield None
            for character in characters:
                _ = font[character]
        yield None


def show_captions(viewer: ViewerModel) -> None:
    """From now on, caption the displayed plane."""
    refresh, layers = _CaptionUpdater(ref(viewer)), viewer.layers.events
    for event in viewer.dims.events.point, layers.inserted, layers.removed:
        event.connect(refresh, position="last")
    for layer in viewer.layers:
        if get_state(layer).notes:
            layer.events.visible.connect(refresh)
    refresh(None)


@dataclass(frozen=True)
class _CaptionUpdater:
    """Instances for one viewer are equal, so napari connects only the first."""

    viewer: ReferenceType[ViewerModel]

    def __call__(self, event: object) -> None:
        if (viewer := self.viewer()) is None:
            return
        lines: list[str] = []
        for layer in viewer.layers:
            state = get_state(layer)
            if state.captions:
                for step in get_plane_index(viewer, layer)[:1]:
                    lines += state.captions[step : step + 1]
            if state.notes and layer.visible:
                lines.append(state.notes.get(get_plane_index(viewer, get_source(layer)), ""))
        text = "\n".join(line for line in dict.fromkeys(lines) if line)
        # Text set by other code is kept, unless a captioned layer is present or was just removed.
        removed: Any = getattr(event, "value", None)
        layers = [*viewer.layers, removed] if hasattr(removed, "metadata") else viewer.layers
        if any(state.captions or state.notes for state in map(get_state, layers)):
            viewer.canvas.overlays.text.update({"text": text, "visible": bool(text)})
