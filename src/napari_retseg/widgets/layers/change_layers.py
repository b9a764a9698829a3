"""Layers for the visits of one eye: both aligned, and their vessels coloured by change."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import ref

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer
from napari.utils import Colormap

from napari_retseg.core.array_types import Array
from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.eye import Eye
from napari_retseg.morphometry.polylines import normalise_vectors
from napari_retseg.registration.series import EyeSeries, VesselCourse
from napari_retseg.stacks.plane_stack import Index
from napari_retseg.study.study import Study
from napari_retseg.widgets.layers.captions import preload_glyphs, show_captions
from napari_retseg.widgets.layers.eye_layers import get_line_width
from napari_retseg.widgets.layers.eye_reader import EyeReader
from napari_retseg.widgets.layers.layer_data import get_shape
from napari_retseg.widgets.layers.layer_factory import show_layer
from napari_retseg.widgets.layers.layer_state import (
    attach_state,
    find_layer,
    find_layers,
    get_image_layer,
    get_source,
    is_mask,
)
from napari_retseg.widgets.layers.measure_layers import show_lines
from napari_retseg.widgets.layers.roles import VESSELS
from napari_retseg.widgets.layers.segmentation_layers import segment_layer
from napari_retseg.widgets.layers.visibility import is_managed, remove_layers, set_visibility
from napari_retseg.widgets.qt.task_runner import (
    Steps,
    Task,
    as_steps,
    make_blocking,
    run_in_background,
)

BASELINE, FOLLOW_UP, CHANGE, SELECTED = ROLES = (
    *("baseline", "follow-up", "calibre change", "selected vessel"),
)
NARROWER, UNCHANGED, WIDER = "#56b4e9", "#303030", "#f0e442"
"""Blue and yellow stay apart under red-green colour blindness, and both are far from the grey."""
COLOUR_LIMIT = 0.15
"""The change that gets the full colour."""
MAXIMUM_MARGIN = 0.12
"""A vessel whose interval reaches farther than this from its estimate is not drawn."""
_CLEAR_CHANGE = 1.5  # margins: a vessel that changed by more is drawn whatever its precision
_COLORMAP = Colormap([NARROWER, UNCHANGED, WIDER])
_MAXIMUM_IMAGES = 24
_DASH_POINTS = 4

type Layers = Image | Sequence[Image]


@dataclass(frozen=True, eq=False)
class ChangeView:
    """The layers of a series, by the layer that they are aligned with, and the visit on show."""

    series: EyeSeries
    source: Layer
    visit: str


@make_blocking
def add_change_layers(
    viewer: ViewerModel, baseline: Layers, follow_up: Layers | None = None
) -> Steps[EyeSeries]:
    """Align two visits of one eye, and colour its vessels by their change in calibre.

    The layers are "baseline", "follow-up" and "calibre change", aligned with the first baseline
    layer. While one of them is selected, F flickers between the visits and H hides the colours.

    Parameters
    ----------
    viewer : napari.Viewer
    baseline, follow_up : Image or list of Image
        (H, W) or (H, W, 3). Several layers, or the planes of a stack, are fields of one visit and
        are shown as a mosaic. Without ``follow_up``, each plane of ``baseline`` is a visit, and the
        last is shown. An image with no mask layer is segmented first. Corrections are used.

    Returns
    -------
    EyeSeries
        Its ``summary`` has the change, and its ``changes`` the table of each pair's vessels.

    Raises
    ------
    RetsegError
        If the images cannot be registered as one eye.
    """
    groups = [_as_list(layers) for layers in (baseline, follow_up) if layers is not None]
    visits = yield from read_layer_visits(viewer, groups)
    return (yield from show_visits(viewer, visits, groups[0][0])).series


@make_blocking
def add_study_change_layers(
    viewer: ViewerModel, study: Study, number: int, visit: str | None = None
) -> Steps[EyeSeries]:
    """Show the visits of one eye of a study, as ``add_change_layers`` does.

    Parameters
    ----------
    viewer : napari.Viewer
    study : Study
    number : int
        Any image of the eye.
    visit : str, optional
        The follow-up to show. By default it is that image's visit, or for a baseline the last.

    Returns
    -------
    EyeSeries

    Raises
    ------
    RetsegError
        If the eye has no other measured image, the order of the visits is ambiguous, or there is no
        such ``visit``.
    """
    visits, image_visit = yield from run_in_background(lambda _: read_study_visits(study, number))
    if visit is not None and (image_visit := format_visit(visit)) not in visits:
        raise RetsegError(f"visit must be one of this eye's ({', '.join(visits)}), got {visit!r}.")
    return (yield from show_visits(viewer, visits, None, image_visit)).series


def read_layer_visits(
    viewer: ViewerModel, groups: Sequence[Sequence[Image]]
) -> Steps[dict[str, list[Eye]]]:
    """Return the current Eyes of the baseline's layers, and of the follow-up's if there are any."""
    for layer in (layer for group in groups for layer in group or [None]):
        if not isinstance(layer, Image):
            raise RetsegError(f"A visit must be an Image layer or a list of them, got {layer!r}.")
    count = sum(int(np.prod(get_shape(layer)[:-2])) for group in groups for layer in group)
    if count > _MAXIMUM_IMAGES:
        raise RetsegError(
            f"These layers hold {count} images, and at most {_MAXIMUM_IMAGES} of one eye can be "
            "compared here. For a cohort, run a batch with a table of persons and visits."
        )
    planes: list[list[tuple[EyeReader, Index]]] = []
    for group in groups:
        planes.append([])
        for layer in group:
            mask = find_mask(viewer, layer) or (yield from as_steps(segment_layer)(viewer, layer))
            reader = EyeReader(viewer, mask, layer)
            planes[-1] += [(reader, index) for index in np.ndindex(get_shape(layer)[:-2])]
    if len(planes) == 2:
        named = dict(zip((BASELINE, FOLLOW_UP), planes, strict=True))
    else:
        named = {f"plane {number}": [plane] for number, plane in enumerate(planes[0], 1)}

    def read(task: Task) -> dict[str, list[Eye]]:
        visits: dict[str, list[Eye]] = {name: [] for name in named}
        for name, group in named.items():
            for reader, index in group:
                task.check_cancelled()
                visits[name].append(reader.read(index))
        return visits

    return (yield from run_in_background(read))


def find_mask(viewer: ViewerModel, image: Layer) -> Labels | None:
    """Return the image's vessels layer, or else a mask that was opened for it."""
    opened = (m for m in reversed(viewer.layers) if is_mask(m) and get_image_layer(m) is image)
    return find_layer(viewer, image, VESSELS) or next(opened, None)


def read_study_visits(study: Study, number: int) -> tuple[dict[str, list[Eye]], str]:
    """Return the Eyes of the same eye as image ``number`` by visit, and that image's visit."""
    from napari_retseg.study.eye_queries import list_eye_images

    images = list_eye_images(study.store, number)
    image_visit = next(visit for visit, numbers in images.items() if number in numbers)
    visits = {format_visit(visit): list(map(study.eye, group)) for visit, group in images.items()}
    return visits, format_visit(image_visit)


def format_visit(label: object) -> str:
    """Return "visit 2" for a bare number, and any other label as it is."""
    text = str(label)
    return f"visit {text}".strip() if not text or text.replace(".", "").isdigit() else text


def show_visits(
    viewer: ViewerModel,
    visits: Mapping[str, Sequence[Eye]],
    source: Layer | None,
    visit: str | None = None,
    is_update: bool = False,
) -> Steps[ChangeView]:
    """Compare ``visits`` and show them aligned with ``source``, or with None on their own."""
    series = yield from run_in_background(
        lambda task: EyeSeries(visits, lambda *_: task.check_cancelled())
    )
    if source is None:
        # This layer is never added. It gives the others their names, geometry and line width.
        shape = series.get_baseline_field(0).eye.shape
        source = Image(np.broadcast_to(np.uint8(0), shape), name="aligned")
    remove_change_layers(viewer, source if series.changes else None)
    if visit is None or visit not in series.changes:
        visit = list(series.images)[-1]
    view = ChangeView(series, source, visit)
    yield from draw_view(viewer, view, is_update)
    return view


def draw_view(viewer: ViewerModel, view: ChangeView, is_update: bool = False) -> Steps[None]:
    """Add or update the layers, with the follow-up on show. One visit alone has only its mosaic.

    With ``is_update`` the visibility and selection of layers stay, since the user may be painting.
    """
    series, source = view.series, view.source
    visits = {BASELINE: series.baseline_visit}
    if series.changes:
        visits[FOLLOW_UP] = view.visit
    mosaics, (lines, colours) = yield from run_in_background(
        lambda _: ([series.get_mosaic(visit) for visit in visits.values()], _list_lines(view))
    )
    layers = []
    for (role, visit), mosaic in zip(visits.items(), mosaics, strict=True):
        options: dict[str, Any] = {"step": series.canvas.step, "origin": series.canvas.origin}
        options |= {"rgb": True, "interpolation2d": "linear", "select": False}
        layer = show_layer(viewer, source, role, Image, mosaic, **options)
        caption = role.capitalize() if visit == role else f"{role.capitalize()}: {visit}"
        state = attach_state(layer)
        state.notes = dict.fromkeys(np.ndindex(get_shape(source)[:-2]), caption)
        layers.append(layer)
        yield None
    layers.append(show_lines(viewer, source, CHANGE, lines, colours, 2.5))
    yield None
    for layer in layers:
        layer.bind_key("F", partial(_on_flicker_key, ref(viewer)), overwrite=True)
        layer.bind_key("H", partial(_hide_colours, ref(viewer)), overwrite=True)
    if is_update:
        return
    for layer in reversed(layers):
        layer.visible = layer is not layers[0] or len(visits) == 1
    yield None
    _hide_other_layers(viewer, layers)
    yield None
    viewer.layers.selection.active = layers[-1]
    yield from preload_glyphs(viewer, caption)
    show_captions(viewer)


def show_selected_vessel(viewer: ViewerModel, source: Layer, course: VesselCourse | None) -> None:
    """Outline a vessel in white, or with None remove the outline."""
    if course or find_layer(viewer, source, SELECTED):
        lines = _offset_line(course.centreline, 4 * get_line_width(source)) if course else []
        layer = show_lines(viewer, source, SELECTED, lines, np.ones((len(lines), 4)), 1)
        layer.visible = True


def remove_change_layers(viewer: ViewerModel, retained_source: Layer | None = None) -> None:
    """Remove the layers of every comparison but that of ``retained_source``."""
    layers = [layer for role in ROLES for layer in find_layers(viewer, None, role)]
    if outdated := [layer for layer in layers if get_source(layer) is not retained_source]:
        remove_layers(viewer, outdated)


def toggle_visit(viewer: ViewerModel, source: Layer) -> None:
    """Show the other visit."""
    baseline, follow_up = (find_layer(viewer, source, role) for role in (BASELINE, FOLLOW_UP))
    if baseline is not None and follow_up is not None:
        displayed, hidden = (baseline, follow_up) if follow_up.visible else (follow_up, baseline)
        displayed.visible = True
        hidden.visible = False


def _as_list(layers: Layers) -> list[Image]:
    return list(layers) if isinstance(layers, Sequence) else [layers]


def _list_lines(view: ChangeView) -> tuple[list[Array], Array]:
    """Return lines and their RGBA colours: the most precise vessel last, and new or lost dashed."""
    entries = []
    for (before, _), change in view.series.changes.get(view.visit, {}).items():
        field, vessels = view.series.get_baseline_field(before), change.vessels
        margins = vessels["calibre_change_high"] - vessels["calibre_change"]
        for line, value, margin in zip(
            change.centrelines, vessels["calibre_change"], margins, strict=True
        ):
            if margin <= max(MAXIMUM_MARGIN, abs(value) / _CLEAR_CHANGE):
                entries.append((-margin, field.to_reference(line), value / COLOUR_LIMIT))
        statuses = change.unmatched_vessels["status"]
        for line, status in zip(change.unmatched_centrelines, statuses, strict=True):
            points = field.to_reference(line)
            for start in range(0, len(points) - 1, _DASH_POINTS + 1):
                entries.append(
                    (0, points[start : start + _DASH_POINTS], 1 if status == "new" else -1)
                )
    entries.sort(key=lambda entry: entry[0])
    lines = [entry[1] for entry in entries]
    fractions = np.clip([entry[2] for entry in entries], -1, 1) / 2 + 0.5
    colours = _COLORMAP.map(fractions) if entries else np.empty((0, 4))
    # A black border beneath each line keeps its colour distinct from the retina's.
    offset = 0.8 * get_line_width(view.source)
    borders = [border for line in lines for border in _offset_line(line, offset)]
    return borders + lines, np.vstack([np.tile([0, 0, 0, 1], (len(borders), 1)), colours])


def _offset_line(line: Array, distance: float) -> list[Array]:
    """Return the two lines parallel to ``line`` at ``distance``."""
    normals = normalise_vectors(np.gradient(line, axis=0))[:, ::-1] * (1, -1)
    return [line + side * distance * normals for side in (-1, 1)]


def _hide_other_layers(viewer: ViewerModel, layers: Sequence[Layer]) -> None:
    """Hide the layers that would show around the mosaic. The user's own return when it goes."""
    others = [layer for layer in viewer.layers if layer.visible and layer not in layers]
    set_visibility(viewer, dict.fromkeys(others, False))
    user_layers = [layer for layer in others if not is_managed(layer)]
    images = [layer for layer in layers if isinstance(layer, Image)]
    events = [viewer.layers.events.removed, *(layer.events.visible for layer in images)]

    def restore_visibility(_: object) -> None:
        if not any(layer.visible and layer in viewer.layers for layer in images):
            for event in events:
                event.disconnect(restore_visibility)
            set_visibility(viewer, dict.fromkeys(user_layers, True))

    for event in events if user_layers else ():
        event.connect(restore_visibility, position="last")


def _on_flicker_key(viewer: ref[ViewerModel], layer: Layer) -> Iterator[None]:
    """napari does not repeat a held key whose function waits, with a yield, for its release."""
    if model := viewer():
        toggle_visit(model, get_source(layer))
    yield


def _hide_colours(viewer: ref[ViewerModel], layer: Layer) -> Iterator[None]:
    model = viewer()
    candidates = (
        [find_layer(model, get_source(layer), r) for r in (CHANGE, SELECTED)] if model else []
    )
    displayed = [lines for lines in candidates if lines is not None and lines.visible]
    for lines in displayed:
        lines.visible = False
    yield
    for lines in displayed:
        lines.visible = True
