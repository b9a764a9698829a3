"""A report as layers: its measured stretches, rings, segments, junctions and regions."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer, Points, Shapes, Vectors
from napari.utils.colormaps import ensure_colormap

from napari_retseg.core import colours
from napari_retseg.core.array_types import Array
from napari_retseg.core.errors import RetsegError
from napari_retseg.morphometry.measurement import Report
from napari_retseg.morphometry.settings import Measuring
from napari_retseg.morphometry.summary_schema import HEADLINES, REGION_GROUPS
from napari_retseg.widgets.layers.eye_layers import get_line_width
from napari_retseg.widgets.layers.layer_data import get_plane_index
from napari_retseg.widgets.layers.layer_factory import make_label_colormap, show_layer
from napari_retseg.widgets.layers.layer_state import find_layer
from napari_retseg.widgets.layers.markers import preload_markers
from napari_retseg.widgets.layers.measure_planes import PlaneMeasurement, PlaneMeasurer
from napari_retseg.widgets.qt.task_runner import (
    Steps,
    Task,
    make_blocking,
    run_in_background,
)

COLOUR_BY = (
    "width",
    "calibre",
    "tortuosity",
    "curvature",
    "tortuosity_density",
    "width_sd",
    "length",
)
STRETCHES, RINGS = "measured stretches", "rings"
SEGMENTS, CENTRELINES, JUNCTIONS = "segments", "centrelines", "junctions"
REGIONS = "regions"
_REGION_COLOURS = (
    "#ffffff",
    "#56b4e9",
    "#f0e442",
    "#009e73",
    "#cc79a7",
    "#f0e442",
    "#56b4e9",
    "#cc79a7",
    "#009e73",
)
_CLASS_COLOURS = {
    "crae": colours.ARTERY,
    "artery_tortuosity": colours.ARTERY,
    "crve": colours.VEIN,
    "vein_tortuosity": colours.VEIN,
}
_CROSSING = "#cc79a7"


def _show_annotations(
    viewer: ViewerModel, mask: Layer, role: str, kind: type[Layer], data: Array, **options: Any
) -> Layer:
    """``show_layer`` for vectors and points. napari fails to recolour a hidden one that shrank."""
    existing = find_layer(viewer, mask, role)
    is_hidden = existing is not None and not existing.visible
    if is_hidden:
        existing.visible = True
    layer = show_layer(viewer, mask, role, kind, data, **options)
    if is_hidden:
        layer.visible = False
    return layer


def show_lines(
    viewer: ViewerModel,
    mask: Layer,
    role: str,
    lines: list[Array],
    line_colours: Array,
    thickness: float,
    every: int = 3,
) -> Layer:
    """Draw (n, 2) ``lines`` in their RGBA ``line_colours``, through one vertex in ``every``."""
    corners = [np.vstack([line[:-1:every], line[-1:]]) for line in lines]
    line_vectors = [np.stack([line[:-1], np.diff(line, axis=0)], axis=1) for line in corners]
    vectors = np.concatenate([np.empty((0, 2, 2)), *line_vectors])
    update: dict[str, Any] = {"edge_width": thickness * get_line_width(mask)}
    if len(vectors):
        update["edge_color"] = np.repeat(line_colours, list(map(len, line_vectors)), axis=0)
    style: dict[str, Any] = {"vector_style": "line", "opacity": 1}
    layer = _show_annotations(viewer, mask, role, Vectors, vectors, update=update, **style)
    # napari redraws a layer's thumbnail vector by vector after every stroke, and has no setting.
    layer._max_vectors_thumbnail = 100
    return layer


def _tile_colour(colour: str, count: int) -> Array:
    return np.tile([*np.divide(colours.get_rgb(colour), 255), 1], (count, 1))


def _show_stretches(viewer: ViewerModel, mask: Layer, report: Report, key: str) -> Layer:
    """Draw the stretches of vessel that the summary's ``key`` is measured on."""
    parts = {part: report.stretches(part) for part in (("crae", "crve") if key == "avr" else [key])}
    rgba = [_tile_colour(_CLASS_COLOURS.get(k, colours.CROSSING), len(v)) for k, v in parts.items()]
    lines = [line for part in parts.values() for line in part]
    thickness = 1.5 if key in ("vessel_density", "fractal_dimension") else 4
    return show_lines(viewer, mask, STRETCHES, lines, np.concatenate(rgba), thickness)


def _show_rings(viewer: ViewerModel, mask: Layer, report: Report) -> None:
    if report.rings or find_layer(viewer, mask, RINGS):
        rgba = _tile_colour(colours.RINGS, len(report.rings))
        show_lines(viewer, mask, RINGS, report.rings, rgba, 0.8, every=1)


def get_colour_range(report: Report, by: str) -> tuple[float, float]:
    """Return the values of the column ``by`` that map to the first and the last colour."""
    values = report.segments[by].dropna()
    low, high = np.percentile(values, [2, 98]) if len(values) else (0, 1)
    return low, high


def _show_segments(viewer: ViewerModel, mask: Layer, report: Report, by: str) -> Steps[None]:
    """Show the centrelines, coloured by a column of the segments, and the junctions.

    The layer of the segments' labels is made too, but hidden.
    """
    segments, junctions = report.segments, report.junctions
    # napari picks a label by its row, so the background has one.
    table = {"features": pd.concat([pd.DataFrame({"label": [0]}), segments], ignore_index=True)}
    dtype = np.uint16 if len(segments) < 2**16 else np.int32
    labels = yield from run_in_background(lambda _: report.labels.astype(dtype))
    style: dict[str, Any] = {"visible": False, "opacity": 1, "keep_edits": False}
    show_layer(viewer, mask, SEGMENTS, Labels, labels, update=table, **style)
    yield None
    values, (low, high) = segments[by].to_numpy(float), get_colour_range(report, by)
    fractions = np.nan_to_num((values - low) / (high - low or 1)).clip(0, 1)
    rgba = ensure_colormap("viridis").map(fractions)
    rgba[np.isnan(values)] = 0.6, 0.6, 0.6, 1
    show_lines(viewer, mask, CENTRELINES, report.centrelines, rgba, 1.5)
    yield None
    update: dict[str, Any] = {"features": junctions, "size": 5 * get_line_width(mask)}
    if len(junctions):
        update["face_color"] = np.where(junctions.kind == "crossing", _CROSSING, "#ffffff").tolist()
    positions = junctions[["row", "column"]].to_numpy(float)
    _show_annotations(
        viewer, mask, JUNCTIONS, Points, positions, update=update, border_color="black"
    )


def _show_regions(viewer: ViewerModel, mask: Layer, report: Report, group: str) -> Steps[Layer]:
    """Show one of ``REGION_GROUPS`` as labels, whose features are the regions' names."""
    labels = yield from run_in_background(lambda _: report.get_region_labels(group))
    update = {"features": {"region": ["", *REGION_GROUPS[group]]}}
    style: dict[str, Any] = {"colormap": make_label_colormap(*_REGION_COLOURS), "opacity": 0.25}
    return show_layer(
        viewer,
        mask,
        REGIONS,
        Labels,
        labels,
        update=update,
        keep_edits=False,
        select=False,
        **style,
    )


@make_blocking
def measure_layer(
    viewer: ViewerModel,
    mask_layer: Labels,
    image_layer: Image | None = None,
    *,
    disc: Shapes | None = None,
    region: Shapes | None = None,
    pixel_size: float | None = None,
    settings: Measuring | None = None,
    measure_rejects: bool = True,
    colour_by: str | None = COLOUR_BY[0],
    stretches: str | None = None,
    regions: str | None = None,
    on_measured: Callable[[PlaneMeasurement], object] | None = None,
) -> Steps[Report]:
    """Measure the displayed plane, and add its segments, centrelines, junctions and rings.

    Parameters
    ----------
    viewer : napari.Viewer
    mask_layer : Labels
        The vessels, (..., H, W). Review's layer measures the photograph under review.
    image_layer : Image, optional
        By default the mask's own photograph. Without any, widths are the mask's.
    disc, region : Shapes, optional
        An outline to use as the disc, and the shapes to measure within.
    pixel_size : float, optional
        Micrometres per pixel. By default it comes from the layer's units or the file.
    settings : Measuring, optional
    measure_rejects : bool
        Measure whatever the photograph's quality, as ``measure`` does.
    colour_by : str or None
        The column of ``segments`` that colours the centrelines. None adds no segments,
        centrelines or junctions.
    stretches : str, optional
        A headline key, such as "crae". Also add a layer of the stretches that it is measured on.
    regions : {"etdrs", "quadrants", "hemifields", "sides", "rings"}, optional
        Also add a layer of these regions.
    on_measured : callable, optional
        Called with the plane's ``PlaneMeasurement`` before any layer is drawn.

    Returns
    -------
    Report

    Raises
    ------
    RetsegError
        If an option is unknown, the layers' shapes differ, a layer holds an invalid edit, or the
        numbers are withheld.
    """
    for name, value, choices in (
        ("stretches", stretches, HEADLINES),
        ("regions", regions, REGION_GROUPS),
    ):
        if value is not None and value not in choices:
            raise RetsegError(f"{name} must be one of {', '.join(choices)}, got {value!r}.")
    index = get_plane_index(viewer, mask_layer)
    measurer = PlaneMeasurer(
        viewer,
        mask_layer,
        image_layer,
        disc=disc,
        region=region,
        pixel_size=pixel_size,
        settings=settings,
        accepted=[index] if measure_rejects else [],
    )

    def compute(task: Task) -> PlaneMeasurement:
        preload_markers()
        measurement = measurer.measure(index)
        _ = measurement.summary, measurement.report and measurement.report.segments  # both lazy
        return measurement

    measurement = yield from run_in_background(compute)
    if on_measured:
        on_measured(measurement)
    if (report := measurement.report) is None:
        raise RetsegError(str(measurement.withheld))
    if colour_by is not None:
        if colour_by not in report.segments:
            raise RetsegError(f"colour_by must be a column of segments, got {colour_by!r}.")
        yield from _show_segments(viewer, mask_layer, report, colour_by)
    if stretches is not None:
        yield None
        _show_stretches(viewer, mask_layer, report, stretches)
    if colour_by or stretches:
        yield None
        _show_rings(viewer, mask_layer, report)
    if regions is not None:
        yield from _show_regions(viewer, mask_layer, report, regions)
    return report
