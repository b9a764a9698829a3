"""Measuring the planes of a mask layer, and exporting their tables."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from napari.components import ViewerModel
from napari.layers import Labels, Layer, Shapes
from pandas import DataFrame

from napari_retseg.core.anatomy_types import Disc
from napari_retseg.core.array_types import Array
from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.eye import Eye
from napari_retseg.io.atomic_write import move_to_archive
from napari_retseg.io.csv_writer import write_table
from napari_retseg.io.image_info import PlaneInfo
from napari_retseg.io.output_names import assign_output_names
from napari_retseg.morphometry.measurement import Report, measure
from napari_retseg.morphometry.settings import Measuring
from napari_retseg.morphometry.summary_schema import Summary, make_empty_summary
from napari_retseg.stacks.plane_stack import Index, read_plane
from napari_retseg.study.rows import separate_pixels
from napari_retseg.widgets.layers.eye_reader import EyeReader
from napari_retseg.widgets.layers.layer_data import (
    check_shapes,
    get_data,
    get_pixel_size,
    get_plane_infos,
    get_shape,
    make_plane_infos,
    read_label_plane,
)
from napari_retseg.widgets.layers.layer_state import find_layer, get_image_layer, get_source
from napari_retseg.widgets.layers.markers import convert_to_polygon, get_point_plane
from napari_retseg.widgets.layers.roles import DISC, FOV

_MARKERS = ("disc_row", "disc_column", "disc_radius", "fovea_row", "fovea_column")


@dataclass(frozen=True)
class PlaneMeasurement:
    """One plane's measurements. There is no ``report`` if its numbers are ``withheld``."""

    index: Index
    plane: PlaneInfo
    report: Report | None
    withheld: str | None = None
    disc: Disc | None = None
    eye: Eye | None = None
    """None for a mask with no photograph of a retina."""

    @cached_property
    def summary(self) -> Summary:
        if self.eye and self.report and self.report is self.eye.report:
            return self.eye.summary  # which also has the painted classes
        return self.report.summary if self.report else make_empty_summary()

    @cached_property
    def regions(self) -> DataFrame:
        assert self.report
        return (
            self.eye.regions if self.eye and self.report is self.eye.report else self.report.regions
        )


class Outlines:
    """The closed shapes of a Shapes layer, as polygons in a mask's pixels."""

    def __init__(self, shapes: Shapes | None, mask: Layer) -> None:
        self._polygons: list[tuple[Index | None, Array]] = []
        if shapes is None:
            return
        for corners, kind in zip(shapes.data, shapes.shape_type, strict=True):
            world = np.zeros((len(corners), max(mask.ndim, shapes.ndim)))
            world[:, -shapes.ndim :] = [shapes.data_to_world(corner) for corner in corners]
            points = np.array([mask.world_to_data(point) for point in world])
            plane, points = None if shapes.ndim == 2 else get_point_plane(points[0]), points[:, -2:]
            if (polygon := convert_to_polygon(points, kind, 128)) is not None:
                self._polygons.append((plane, polygon))

    def get_polygons(self, index: Index) -> list[Array]:
        """Return the polygons of plane ``index``. Those of a 2D layer apply to every plane."""
        return [points for plane, points in self._polygons if plane in (None, index)]

    def get_area(self, index: Index, shape: tuple[int, ...]) -> Array | None:
        """Return the (H, W) area that the plane's shapes cover, or None if it has none."""
        if not (polygons := self.get_polygons(index)):
            return None
        area = np.zeros(shape, np.uint8)
        for polygon in polygons:  # one by one, or overlaps would cancel
            cv2.fillPoly(area, [np.rint(polygon[:, ::-1] * 16).astype(np.int32)], (1,), shift=4)
        return area


class PlaneMeasurer:
    """Reads the layers on the GUI thread. Its methods may then be called on any thread.

    With a photograph of a retina, the numbers are those of its Eye. Otherwise the mask is measured
    as it is. ``disc`` replaces the plugin's layer, and ``accepted`` are the planes to be
    measured even if their quality is rejected.
    """

    def __init__(
        self,
        viewer: ViewerModel,
        mask: Labels,
        image: Layer | None = None,
        *,
        disc: Shapes | None = None,
        region: Shapes | None = None,
        pixel_size: float | None = None,
        settings: Measuring | None = None,
        accepted: Collection[Index] = (),
    ) -> None:
        self.image = image = image or get_image_layer(mask)
        self.source = image or get_source(mask)
        """The layer to which the disc belongs."""
        if image:
            check_shapes(mask, image)
        self._eyes = image and EyeReader(
            viewer, mask, image, pixel_size=pixel_size, measuring=settings
        )
        self._leading, self._planes = get_shape(mask)[:-2], get_plane_infos(image or mask)
        self._name = make_plane_infos((), self.source.name, (1, 1))[0]
        fov = find_layer(viewer, self.source, FOV)
        self._data = get_data(mask), image and get_data(image), fov and get_data(fov)
        self._size = pixel_size or get_pixel_size(mask) or (image and get_pixel_size(image))
        self._explicit_discs, self._regions = Outlines(disc, mask), Outlines(region, mask)
        self._drawn_discs = Outlines(disc or find_layer(viewer, self.source, DISC), mask)
        self._settings, self._accepted = settings, frozenset(accepted)

    def measure(self, index: Index) -> PlaneMeasurement:
        plane = self._get_plane_info(index)
        if (eye := self._read_eye(index)) is None:
            return self._measure_mask(index, plane)
        if outlines := self._explicit_discs.get_polygons(index):
            eye = eye.corrected(disc=Disc(outlines[-1], eye.shape))
        if eye.withheld and index in self._accepted:
            eye = replace(eye, measure_rejects=True)
        region = self._regions.get_area(index, eye.shape)
        report = eye.report if region is None or eye.withheld else eye.measure_region(region)
        return PlaneMeasurement(index, plane, report, eye.withheld, eye.disc, eye)

    def export(self, directory: Path, progress: Callable[[int, int], None]) -> list[Path]:
        """Save a summary with a row for each plane, and each plane's segments and junctions.

        Earlier files are archived. A plane that cannot be measured gets its reason in its row.
        """
        names, saved = assign_output_names(self._planes), []
        rows: list[dict[str, Any]] = []

        def save_table(name: str, table: DataFrame | list[dict[str, Any]]) -> Path:
            path = directory / f"{name}.csv"
            if path.exists():
                move_to_archive(path)
            write_table(path, table)
            return path

        for name, index in zip(names, np.ndindex(self._leading), strict=True):
            progress(len(rows), len(names))
            try:
                measurement = self.measure(index)
            except RetsegError as error:
                measurement = PlaneMeasurement(index, self._get_plane_info(index), None, str(error))
            rows.append(_make_row(measurement))
            if measurement.report:
                saved.append(save_table(f"{name}_segments", measurement.report.segments))
                saved.append(save_table(f"{name}_junctions", measurement.report.junctions))
        if any(row["unit"] == "um" for row in rows):
            rows = list(map(separate_pixels, rows))
        summary_name = names[0] if len(names) == 1 else assign_output_names([self._name])[0]
        return [save_table(f"{summary_name}_summary", rows), *saved]

    def _get_plane_info(self, index: Index) -> PlaneInfo:
        return self._planes[int(np.ravel_multi_index(index, self._leading)) if index else 0]

    def _read_eye(self, index: Index) -> Eye | None:
        """Return None if there is no retina to analyse, as in a drawing.

        A mask that does not fit, or any other fault in the input, is refused again by ``measure``.
        """
        if not self._eyes:
            return None
        self._eyes.binding.commit_edits(index)  # an invalid edit is reported, not ignored
        try:
            eye = self._eyes.read(index)
            _ = eye.predictions.fundus
        except RetsegError:
            return None
        return eye

    def _measure_mask(self, index: Index, plane: PlaneInfo) -> PlaneMeasurement:
        # Without a stack's padding, so that the numbers are those of the image alone.
        window = np.s_[: plane.shape[0] or None, : plane.shape[1] or None]
        masks, images, fovs = self._data
        mask = np.array(read_plane(masks, index)[window])
        image = None if images is None else np.array(read_plane(images, index)[window])
        fov = None if fovs is None else np.array(read_label_plane(fovs, index)[window])
        outlines = self._drawn_discs.get_polygons(index)
        disc = Disc(outlines[-1], mask.shape[:2]) if outlines else None
        region, size = self._regions.get_area(index, mask.shape), self._size or plane.spacing
        report = measure(mask, image, fov, size, disc=disc, region=region, settings=self._settings)
        return PlaneMeasurement(index, plane, report, disc=disc)


def _make_row(measurement: PlaneMeasurement) -> dict[str, Any]:
    """Return a plane's file name, findings, landmarks and summary as one row."""
    disc, eye = measurement.disc, measurement.eye
    circle = (disc.row, disc.column, disc.radius) if disc else (None,) * 3
    markers = zip(_MARKERS, (*circle, *((eye and eye.fovea) or (None,) * 2)), strict=True)
    findings = {"side": eye and eye.side, "quality": eye and eye.quality.grade}
    return {
        "file": measurement.plane.name,
        "reason": measurement.withheld or "",
        **findings,
        **dict(markers),
        **measurement.summary,
    }
