"""The Measure widget: the numbers follow the mask and the anatomy as they are corrected."""

from collections import defaultdict
from collections.abc import Hashable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from magicgui import widgets
from napari.components import ViewerModel
from napari.layers import Labels, Layer, Shapes
from qtpy.QtWidgets import QComboBox, QTabWidget, QVBoxLayout, QWidget

from napari_retseg.core.errors import RetsegError
from napari_retseg.morphometry.settings import Measuring
from napari_retseg.morphometry.summary_schema import (
    HEADLINES,
    REGION_GROUPS,
    get_unit,
    make_empty_summary,
)
from napari_retseg.stacks.plane_stack import Index
from napari_retseg.study.settings import RunSettings
from napari_retseg.widgets.layers.eye_layers import ensure_marker_layer, show_markers
from napari_retseg.widgets.layers.eye_reader import list_eye_events
from napari_retseg.widgets.layers.layer_data import get_plane_index
from napari_retseg.widgets.layers.layer_state import (
    find_layer,
    find_layers,
    get_image_layer,
    get_role,
    get_source,
    is_mask,
    is_source_image,
)
from napari_retseg.widgets.layers.measure_layers import (
    CENTRELINES,
    COLOUR_BY,
    JUNCTIONS,
    REGIONS,
    RINGS,
    SEGMENTS,
    STRETCHES,
    get_colour_range,
    measure_layer,
)
from napari_retseg.widgets.layers.measure_planes import PlaneMeasurement, PlaneMeasurer
from napari_retseg.widgets.layers.roles import DISC, MARKER_ROLES, REVIEW, REVIEW_OVERLAY
from napari_retseg.widgets.panels.base import Panel
from napari_retseg.widgets.qt.controls import ask_path, make_collapsible, make_column, make_row
from napari_retseg.widgets.qt.settings_form import Form
from napari_retseg.widgets.qt.table_views import SummaryTable, Table
from napari_retseg.widgets.qt.task_runner import Runner, Steps, Task, as_steps, run_in_background
from napari_retseg.widgets.qt.width_histogram import WidthHistogram

_DEFAULT_KEY = "major_width"
_FIRST_REGION_COLUMNS = ("vessel_density", "mean_width", "visible_fraction")
_REGION_TITLES = {
    "etdrs": "ETDRS fields",
    "quadrants": "Quadrants",
    "hemifields": "Superior and inferior",
    "sides": "Temporal and nasal",
    "rings": "Rings around the disc",
}


def _make_tab(*members: QWidget) -> QWidget:
    tab = QWidget()
    layout = QVBoxLayout(tab)
    layout.setContentsMargins(0, 4, 0, 0)
    for member in members:
        layout.addWidget(member)
    return tab


class MeasureWidget(Panel):
    """Calls ``measure_layer`` after each change, with the layers of the selected tab.

    Attributes
    ----------
    measurement : PlaneMeasurement or None
        The displayed numbers.
    exported : list of Path
        The files of the last export.
    """

    working_roles = (STRETCHES, RINGS, SEGMENTS, CENTRELINES, JUNCTIONS, REGIONS)

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.measurement: PlaneMeasurement | None = None
        self.exported: list[Path] = []
        self._mask: Labels | None = None
        # Requests that outlast a task, since the next refresh cancels it.
        self._needs_presenting = self._needs_revealing = False
        self._accepted: dict[Hashable, set[Index]] = defaultdict(set)  # by the mask's unique_id
        # An export has a thread of its own, so that scrolling and painting do not cancel it.
        self._exporter = Runner(self.set_status, self.set_status, self._show_exporting)
        self.native.destroyed.connect(self._exporter.abandon)
        self.mask = self.make_layer_choice("Mask", "The vessels to measure.", is_mask)
        self.image = self.make_layer_choice(
            "Photograph",
            "Widths, classes and the disc come from it. Without one, widths are the mask's.",
            is_source_image,
            none="the mask's own",
        )
        self.region = self.make_layer_choice(
            "Region",
            "Measure only inside the shapes of this layer.",
            lambda layer: isinstance(layer, Shapes) and not get_role(layer),
            none="everything",
        )
        self.colour_by = widgets.ComboBox(
            choices=[(f"Colour by {name.replace('_', ' ')}", name) for name in COLOUR_BY],
            tooltip="What the centrelines' colours show.",
        )
        self.size, self.settings = Form(RunSettings(), "pixel_size"), Form(Measuring())
        self.run = self.make_button("Measure", "Measure now, and after each change.", self.measure)
        self.disc = self.make_button(
            "Mark disc", "Drag a circle over the optic disc.", self.mark_disc
        )
        self.save = self.make_button(
            "Export…",
            "Save the tables of every photograph as CSV in a folder.",
            self._ask_directory,
        )
        self.accept = self.make_button(
            "Accept this photograph", "Measure it in spite of its quality.", self._accept
        )
        self.arrange(
            make_column(self.mask, self.image),
            make_collapsible("Settings", self.size, make_column(self.region), self.settings),
            make_row(self.run, self.disc, self.save),
            self.accept,
        )
        self.accept.visible = False
        self._add_tables()
        self.cancel.clicked.connect(self._exporter.cancel)
        for control in self.mask, self.image, self.region, self.size, self.settings:
            control.changed.connect(self.schedule_refresh)

    def _add_tables(self) -> None:
        self.headlines, self.summary = SummaryTable(), SummaryTable()
        self.segments, self.histogram = Table(), WidthHistogram()
        self.segments.setSortingEnabled(True)
        self._segments_tab = _make_tab(self.colour_by.native, self.histogram, self.segments)
        self.regions, self.region_group = Table(shows_index=True), QComboBox()
        for group, title in _REGION_TITLES.items():
            self.region_group.addItem(title, group)
        self._regions_tab = _make_tab(self.region_group, self.regions)
        self.tabs = QTabWidget()
        self.tabs.addTab(self.headlines, "Headlines")
        self.tabs.addTab(self.summary, "All")
        self.tabs.addTab(self._segments_tab, "Segments")
        self.tabs.addTab(self._regions_tab, "Regions")
        # Above the status, whose changing height would move the rows from under the mouse.
        self.native.layout().insertWidget(self.index(self.accept) + 1, self.tabs, 1)
        self.headlines.connect_selection(self._redraw)
        self.segments.connect_selection(self._highlight)
        self.tabs.currentChanged.connect(lambda _: self._redraw())
        self.regions.connect_selection(self._highlight)
        self.region_group.currentIndexChanged.connect(lambda _: self._redraw())
        self.colour_by.changed.connect(lambda: self._redraw())

    @property
    def busy(self) -> bool:
        return super().busy or self._exporter.busy

    def refresh(self) -> None:
        if self._mask is not None and self.mask.value:
            self._update()

    def on_tab_selected(self) -> None:
        if self._mask is not None and self.mask.value:
            self.run_action(self.measure)

    def measure(self) -> None:
        """Measure the selected mask, and show its layers alone."""
        self._needs_presenting = True
        self._update()

    def mark_disc(self) -> None:
        """Select the tool that draws the optic disc."""
        disc = ensure_marker_layer(
            self.viewer, self._get_source(self.require_layer(self.mask)), DISC
        )
        disc.visible = True
        self.viewer.layers.selection.active, disc.mode = disc, "add_ellipse"
        self._update()

    def export(self, directory: Path) -> None:
        """Start to save the tables of every plane in ``directory``, archiving earlier ones."""
        mask = self.require_layer(self.mask)
        accepted = self._accepted[mask.unique_id]
        measurer = PlaneMeasurer(
            self.viewer, mask, self.image.value, accepted=accepted, **self._read_options()
        )

        def show_result(paths: list[Path]) -> None:
            self.exported = paths
            self.set_status(f"Saved {paths[0].name}, with segments and junctions, in {directory}.")

        self.set_status("Exporting…")
        self._exporter.start(
            lambda task: measurer.export(directory, self.make_progress_callback(task)), show_result
        )

    def show_error(self, reason: str) -> None:
        super().show_error(reason)
        self._fill_tables(None)  # the numbers are those of an earlier mask

    def on_idle(self) -> None:
        if self._exporter.busy:
            self.cancel.enabled = True

    def _get_source(self, mask: Labels) -> Layer:
        """Return the layer that the disc, the cup and the fovea belong to."""
        return self.image.value or get_image_layer(mask) or get_source(mask)

    def _read_options(self) -> dict[str, Any]:
        return {
            "region": self.region.value,
            "pixel_size": self.size.read().pixel_size,
            "settings": self.settings.read(),
        }

    def _read_layer_options(self) -> tuple[dict[str, Any], tuple[str, ...]]:
        """Return the selected tab's keywords for ``measure_layer``, and its layers' roles."""
        if self.tabs.currentWidget() is self._segments_tab:
            return {"colour_by": self.colour_by.value}, (CENTRELINES, JUNCTIONS, RINGS)
        if self.tabs.currentWidget() is self._regions_tab:
            return {"regions": self.region_group.currentData()}, (REGIONS,)
        row_index = self.headlines.selected_row
        key = _DEFAULT_KEY if row_index is None else list(HEADLINES)[row_index]
        return {"stretches": key}, (STRETCHES, RINGS)

    def _update(self) -> None:
        mask = self._mask = self.require_layer(self.mask)
        self._watch_layers(mask)
        self.start_steps(
            None if self.measurement else "Measuring…", mask, partial(self._measure_and_draw, mask)
        )

    def _measure_and_draw(self, mask: Labels, _: Task) -> Steps[None]:
        source, index = self._get_source(mask), get_plane_index(self.viewer, mask)
        has_canvas = self._needs_presenting or self.is_on_top
        layer_options, roles = self._read_layer_options()
        try:
            yield from as_steps(measure_layer)(
                self.viewer,
                mask,
                self.image.value,
                measure_rejects=index in self._accepted[mask.unique_id],
                on_measured=self._fill_tables,
                **self._read_options()
                | {"colour_by": None}
                | (layer_options if has_canvas else {}),
            )
        except RetsegError as error:
            if not self.measurement or str(error) != self.measurement.withheld:
                raise
        if not has_canvas or (measurement := self.measurement) is None:
            return
        if measurement.eye and get_role(mask) != REVIEW:  # Review draws its own
            yield from show_markers(self.viewer, source, index, measurement.eye)
        self._watch_layers(mask)
        legend = yield from self._describe_layers(measurement, layer_options)
        layers = [find_layer(self.viewer, mask, role) for role in roles if measurement.report]
        if self._needs_presenting:
            markers = [find_layer(self.viewer, source, role) for role in MARKER_ROLES]
            overlays = find_layers(self.viewer, source, REVIEW_OVERLAY)
            visible = [layer for layer in overlays if layer.visible and get_role(mask) == REVIEW]
            self.present(mask, *markers, *visible, *layers)
        elif self._needs_revealing:
            self._show_working_layers(layers)
        self._needs_presenting, self._needs_revealing = False, not layers
        if not self._exporter.busy:
            self.set_status(legend)
        self._highlight()

    def _describe_layers(
        self, measurement: PlaneMeasurement, options: dict[str, Any]
    ) -> Steps[str]:
        """Return the legend of the layers for ``options``, and fill the table of regions."""
        if measurement.report is None:
            return str(measurement.withheld)
        if "colour_by" in options:
            low, high = get_colour_range(measurement.report, options["colour_by"])
            return f"Purple is {low:.3g} and yellow {high:.3g}. Crossings are pink, forks white."
        if "stretches" in options:
            meaning = HEADLINES[options["stretches"]].meaning
            return f"{meaning} Pick a number to see where it is measured."
        table = yield from run_in_background(lambda _: measurement.regions)
        columns = list(dict.fromkeys([*_FIRST_REGION_COLUMNS, *table]))
        self.regions.rows.update(table.loc[list(REGION_GROUPS[options["regions"]]), columns])
        self.regions.resizeColumnsToContents()
        return "Pick a row to see that region alone. Regions need the disc and the fovea."

    def _watch_layers(self, mask: Labels) -> None:
        source = self._get_source(mask)
        events = [*list_eye_events(self.viewer, mask), self.viewer.layers.events.removed]
        markers = [find_layer(self.viewer, source, role) for role in MARKER_ROLES]
        events += [layer.events.data for layer in (*markers, self.region.value) if layer]
        self.watch(*dict.fromkeys(events))

    def _accept(self) -> None:
        if self.measurement and self._mask:
            self._accepted[self._mask.unique_id].add(self.measurement.index)
            # Review shows each image in the same layers.
            self._get_source(self._mask).events.data.connect(self._clear_accepted)
            self.measure()

    def _clear_accepted(self) -> None:
        self._accepted.clear()

    def _ask_directory(self) -> None:
        self.require_layer(self.mask)
        if directory := ask_path("d", "Save the tables in"):
            self.export(directory)

    def _show_exporting(self, busy: bool) -> None:
        self.save.enabled = not busy
        self._set_busy(busy or self.runner.busy)

    def _fill_tables(self, measurement: PlaneMeasurement | None) -> None:
        previous, self.measurement = self.measurement, measurement
        report = measurement and measurement.report
        summary = measurement.summary if measurement else make_empty_summary()
        self.headlines.show_numbers(summary, HEADLINES)
        self.summary.show_numbers(summary, (key for key in summary if not key.endswith("_note")))
        is_excluded = measurement and measurement.eye and measurement.eye.verdict
        self.accept.visible = bool(measurement and measurement.withheld and not is_excluded)
        if not report:
            for table in self.segments, self.regions:
                table.rows.reset(pd.DataFrame())
            self.histogram.show_widths(np.zeros(0), np.zeros(0), "")
            self._show_working_layers([])
            self._needs_revealing = True
        elif not previous or previous.report is not report:  # else the sort order is kept
            self.segments.rows.reset(report.segments)
            widths, lengths = (report.segments[k].to_numpy(float) for k in ("width", "length"))
            self.histogram.show_widths(widths, lengths, get_unit("mean_width", summary["unit"]))

    def _redraw(self) -> None:
        self._needs_revealing = True
        self.run_action(self.refresh)

    def _show_working_layers(self, layers: list[Layer | None]) -> None:
        """Show ``layers``, and hide this panel's others, which are out of date."""
        for role in self.working_roles:
            layer = find_layer(self.viewer, self._mask, role)
            if layer and layer.visible != (layer in layers):
                layer.visible = layer in layers

    def _highlight(self) -> None:
        """Show the selected row's segment or region alone in its layer."""
        for role, tab, table in (
            (SEGMENTS, self._segments_tab, self.segments),
            (REGIONS, self._regions_tab, self.regions),
        ):
            if (layer := find_layer(self.viewer, self._mask, role)) is None:
                continue
            row_index = table.selected_row if self.tabs.currentWidget() is tab else None
            if row_index is not None:
                labels = table.rows.frame.get("label")
                layer.selected_label = (
                    row_index + 1 if labels is None else int(labels.iat[row_index])
                )
            if layer.show_selected_label != (row_index is not None):
                layer.show_selected_label = row_index is not None
                layer.visible = layer.show_selected_label or (role == REGIONS and layer.visible)
