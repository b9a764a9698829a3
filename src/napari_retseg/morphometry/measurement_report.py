"""The result of ``measure``: the summary and the tables, each computed on first access."""

from functools import cached_property

import cv2
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.core.errors import RetsegError
from napari_retseg.core.pixel_sampling import sample_nearest
from napari_retseg.morphometry.calibre_audit import CalibreAudit
from napari_retseg.morphometry.central_equivalents import EQUIVALENT_KEYS
from napari_retseg.morphometry.disc_shape import measure_ovality, measure_vertical_ratio
from napari_retseg.morphometry.hit_test import Vessel, label_segments
from napari_retseg.morphometry.inputs import Context, Inputs, as_area
from napari_retseg.morphometry.measured_field import MeasuredField
from napari_retseg.morphometry.settings import Measuring
from napari_retseg.morphometry.summary_schema import (
    CLASSES,
    REGION_COLUMNS,
    REGION_GROUPS,
    REGIONS,
    RINGS,
    Summary,
    complete_summary,
)
from napari_retseg.morphometry.trunk_types import Doubt
from napari_retseg.morphometry.trunks import TrunkFinder
from napari_retseg.morphometry.vessel_trace import trace_vessels

_KIND_NAMES = np.array(["", *CLASSES])
_RELATIVE_KEYS = "crae", "crve", "major_width"


class Report:
    """The measurements of one mask, as ``measure`` returns them.

    Positions are (row, column) in the mask's pixels. Each table is made on first access. Call
    ``measure`` rather than the constructor.
    """

    def __init__(
        self, inputs: Inputs, context: Context, settings: Measuring, reuse: Report | None = None
    ) -> None:
        self._inputs, self._context, self._settings = inputs, context, settings
        self._field: MeasuredField
        if reuse is not None and not (
            settings == reuse._settings and inputs.has_same_image(reuse._inputs)
        ):
            reuse = None
        if reuse is None or not inputs.has_same_masks(reuse._inputs):
            self._field = MeasuredField(inputs, context, trace_vessels(inputs, settings))
        elif context.has_same_zones(reuse._context):
            self._field, self._inputs = reuse._field, reuse._inputs
        else:
            self._field = MeasuredField(inputs, context, reuse._field.trace)
        self._metadata = {
            "unit": "um" if inputs.has_pixel_size else "px",
            "width_source": "mask" if inputs.green is None else "photograph",
        }

    def __repr__(self) -> str:
        return f"Report(summary={self.summary})"

    @property
    def summary(self) -> Summary:
        """A new dict, with the same keys for every mask. A disc adds keys that begin ``ring_``."""
        return dict(self._summary)

    @cached_property
    def _summary(self) -> Summary:
        values: Summary = {**self._metadata, **self._field.summary, **self._audit.summarise()}
        disc, cup = self._context.disc, self._context.cup
        if disc is not None:
            values["disc_ovality"] = measure_ovality(disc, self._inputs.scale)
            if cup is not None:
                values["vertical_cup_disc_ratio"] = measure_vertical_ratio(cup, disc)
        for key in _RELATIVE_KEYS:
            if isinstance(size := values[key], float) and self._field.layout.fovea_distance > 0:
                values[f"{key}_relative"] = size / self._field.layout.fovea_distance
        return complete_summary(values, disc is not None)

    @cached_property
    def trunks(self) -> pd.DataFrame:
        """A row for each vessel that enters the ring of CRAE and CRVE.

        The columns are ``kind``, ``calibre``, ``row`` and ``column`` (the middle of its measured
        stretch), ``used``, ``reason``, ``name``, ``doubt`` and ``stretch``, a (points, 2) line.
        """
        return self._audit.build_table()

    @cached_property
    def doubts(self) -> tuple[Doubt, ...]:
        """Why calibres in the summary may be wrong. An empty calibre has a note instead."""
        return tuple(doubt for doubt, _ in self._audit.doubts)

    @cached_property
    def regions(self) -> pd.DataFrame:
        """A row for each region, indexed by name: its ``visible_fraction`` and its numbers.

        A region that needs the disc or the fovea is all NaN without it.
        """
        rows = [self._field.region_summaries.get(name, {}) for name in REGIONS]
        values = np.array([[row.get(key) for key in REGION_COLUMNS] for row in rows], float)
        return pd.DataFrame(values, pd.Index(REGIONS, name="region"), list(REGION_COLUMNS))

    @cached_property
    def segments(self) -> pd.DataFrame:
        """A row for each piece of vessel between junctions and ends, labelled from 1."""
        zones, trace = self._field.zones, self._field.trace
        (curves, indices), sources = zones.pieces[0], zones.sources[0]
        columns = {
            "label": np.arange(1, len(curves) + 1),
            **zones.segments[0],
            "kind": _KIND_NAMES[trace.lines.kinds[sources]],
            "vessel": self._field.vessels.of_point[indices[(curves.first + curves.last) // 2]] + 1,
            **self._metadata,
        }
        positions = {
            "": curves.get_points_at(np.arange(len(curves)), curves.lengths / 2),
            "start_": curves.points[curves.first],
            "end_": curves.points[curves.last],
        }
        for prefix, points in positions.items():
            columns[f"{prefix}row"], columns[f"{prefix}column"] = trace.grid.to_photograph(points).T
        return pd.DataFrame(columns)

    @cached_property
    def centrelines(self) -> list[Array]:
        """The (points, 2) line of each segment."""
        return self._to_image_coordinates(self._field.zones.pieces[0][0].split())

    @cached_property
    def centreline_points(self) -> pd.DataFrame:
        """A row for each point of each whole vessel, in order along it.

        The columns are ``row``, ``column``, ``direction_row`` and ``direction_column`` (the unit
        tangent), ``length_px`` (to the next point), ``kind``, ``vessel`` (as in ``segments``),
        ``calibre``, ``calibre_px``, ``contrast`` and ``in_area``: whether the point is in the
        measured area. Calibres are NaN at junctions and where two vessels are merged.
        """
        trace, vessels, scale = self._field.trace, self._field.vessels, self._inputs.scale
        curves, calibres = vessels.curves, vessels.calibres
        points, tangents = trace.grid.to_photograph(curves.points), curves.tangents
        return pd.DataFrame(
            {
                "row": points[:, 0],
                "column": points[:, 1],
                "direction_row": tangents[:, 0],
                "direction_column": tangents[:, 1],
                "length_px": curves.strides * trace.grid.step,
                "kind": _KIND_NAMES[curves.repeat_per_point(vessels.kinds)],
                "vessel": curves.owner + 1,
                "calibre": calibres,
                "calibre_px": calibres * np.hypot(*(tangents * scale).T) / scale.prod(),
                "contrast": trace.contrast[vessels.source],
                "in_area": sample_nearest(self._field.grid_area, curves.points),
            }
        )

    @cached_property
    def junctions(self) -> pd.DataFrame:
        """A row for each junction: ``row``, ``column``, ``kind``, ``arms`` and its angle."""
        trace = self._field.trace
        junctions = self._field.zones.get_junctions(0)
        points = trace.grid.to_photograph(junctions.points)
        return pd.DataFrame(
            {
                "row": points[:, 0],
                "column": points[:, 1],
                "kind": np.where(junctions.arms == 3, "bifurcation", "crossing"),
                "arms": junctions.arms,
                "branching_angle": junctions.angles,
            }
        )

    @cached_property
    def labels(self) -> Array:
        """(H, W) int32: the label of the segment to which each vessel pixel belongs, or 0."""
        trace, zones = self._field.trace, self._field.zones
        curves = zones.pieces[0][0]
        radii = (np.maximum(2 * trace.lines.radii[zones.sources[0]], 4) + 4) * trace.grid.step
        lines = curves.with_points(trace.grid.to_photograph(curves.points))
        return label_segments(self._inputs.mask & self._field.area, lines, radii)

    @cached_property
    def rings(self) -> list[Array]:
        """The (points, 2) line of each ring's edges, from the innermost. Empty without a disc."""
        rings, edges = self._context.rings, sorted(set().union(*RINGS.values()))
        return [] if rings is None else [rings.get_outline(edge) for edge in edges]

    def stretches(self, key: str) -> list[Array]:
        """Get the lines along which one of the summary's numbers was measured.

        Parameters
        ----------
        key : str
            A key of ``summary``.

        Returns
        -------
        list of (points, 2) float arrays
            Empty for a number of the disc. All ``centrelines`` for one that rests on them all.
        """
        field = self._field
        if key == "avr":
            return self.stretches("crae") + self.stretches("crve")
        for kind, equivalent_key in EQUIVALENT_KEYS.items():
            if key == equivalent_key:
                return self._audit.get_stretches(kind)
        if key in field.major.used:
            curves = field.major.curves.extract_runs(field.major.used[key])[0]
        elif key in field.arcades.used:
            curves = field.vessels.curves.extract_runs(field.arcades.used[key])[0]
        elif key == "fractal_dimension":
            curves = field.zones.pieces[0][0].take(field.trace.clarity[field.zones.sources[0]] > 0)
        else:
            return [] if "disc_" in key or "temporal" in key else self.centrelines
        return self._to_image_coordinates(curves.split())

    def vessel_at(self, row: float, column: float, *, branches: bool = True) -> Vessel | None:
        """Find the whole vessel at or near a point.

        Parameters
        ----------
        row, column : float
            In the mask's pixels.
        branches : bool
            Whether to include its side branches.

        Returns
        -------
        Vessel or None
            None if no vessel is near.
        """
        return self._field.hit_tester.find_vessel(np.array([row, column], float), branches)

    def get_region_mask(self, name: str) -> Mask:
        """Get the measured part of one region.

        Parameters
        ----------
        name : str
            An entry of ``regions.index``.

        Returns
        -------
        (H, W) bool array
            Empty if the region needs a disc or a fovea that was not given.

        Raises
        ------
        RetsegError
            If there is no region of that name.
        """
        if name not in REGIONS:
            raise RetsegError(f"name must be one of {', '.join(REGIONS)}; got {name!r}.")
        field = self._field
        return field.layout.get_mask(name, field.area.shape, field.trace.grid) & field.area

    def get_region_labels(self, group: str) -> Array:
        """Get a label image of the measured parts of a group of regions.

        Parameters
        ----------
        group : {"hemifields", "sides", "quadrants", "etdrs", "rings"}

        Returns
        -------
        (H, W) uint8 array
            The group's regions are numbered from 1 in the order of ``regions``. Where the rings
            overlap, the label is the first one's.

        Raises
        ------
        RetsegError
            If there is no group of that name.
        """
        labels = np.zeros(self._inputs.mask.shape, np.uint8)
        for label, name in reversed(list(enumerate(_get_region_names(group), 1))):
            labels[self.get_region_mask(name)] = label
        return labels

    def get_region_outlines(self, group: str) -> list[Array]:
        """Get the closed outlines of the measured parts of a group of regions.

        Parameters
        ----------
        group : {"hemifields", "sides", "quadrants", "etdrs", "rings"}

        Returns
        -------
        list of (points, 2) float arrays

        Raises
        ------
        RetsegError
            If there is no group of that name.
        """
        outlines = []
        for name in _get_region_names(group):
            pixels = self._field.get_grid_mask(name).view(np.uint8)
            for contour in cv2.findContours(pixels, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
                corners = cv2.approxPolyDP(contour, 1.0, True)[:, 0, ::-1]
                if len(corners) > 2:
                    outlines.append(np.vstack([corners, corners[:1]]))
        return self._to_image_coordinates(outlines)

    def measure_region_areas(self, mask: ArrayLike) -> pd.Series:
        """Measure the area of any mask, such as a class of lesion, within each region.

        Parameters
        ----------
        mask : (H, W) array
            Every value but 0 counts.

        Returns
        -------
        Series
            Indexed like ``regions``, in the square of the summary's ``unit``. NaN for a region of
            which nothing is visible.

        Raises
        ------
        RetsegError
            If the mask's shape is not the photograph's.
        """
        field = self._field
        coverage = field.trace.grid.resample_coverage(as_area(mask, "mask", field.area.shape))
        pixels = np.flatnonzero(coverage > 0)
        weights = coverage.take(pixels).astype(float) * field.trace.scale.prod() / 255
        areas = [
            weights[region.take(pixels)].sum() if region.any() else np.nan
            for region in map(field.get_grid_mask, REGIONS)
        ]
        return pd.Series(areas, pd.Index(REGIONS, name="region"), float)

    @cached_property
    def _audit(self) -> CalibreAudit:
        field, finder = self._field, None
        if field.trace.has_classes and field.layout.rings is not None:
            confidence = self._context.confidence
            if confidence is not None:
                points = field.trace.grid.to_photograph(field.trace.lines.curves.points)
                confidence = sample_nearest(confidence, points)
            finder = TrunkFinder(
                field.trace, field.vessels, field.layout.rings, field.grid_area, confidence
            )
        note = (
            "no optic disc" if field.trace.has_classes else "arteries and veins are not told apart"
        )
        return CalibreAudit(finder, self._context.trunk_choices, note)

    def _to_image_coordinates(self, lines: list[Array]) -> list[Array]:
        return [self._field.trace.grid.to_photograph(line) for line in lines]


def _get_region_names(group: str) -> tuple[str, ...]:
    if group not in REGION_GROUPS:
        raise RetsegError(f"group must be one of {', '.join(REGION_GROUPS)}; got {group!r}.")
    return REGION_GROUPS[group]
