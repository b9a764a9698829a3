"""The Change widget: two visits of one eye, aligned, with the change in each vessel."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import napari
import numpy as np
import pandas as pd
from magicgui import widgets
from napari.components import ViewerModel
from napari.layers import Image, Layer
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QHeaderView

from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.eye import Eye
from napari_retseg.registration.schema import CHANGE_LABELS, format_change
from napari_retseg.registration.series import VesselCourse
from napari_retseg.study.study import Study
from napari_retseg.widgets.layers import change_layers
from napari_retseg.widgets.layers.change_layers import ChangeView
from napari_retseg.widgets.layers.eye_reader import list_eye_events
from napari_retseg.widgets.layers.layer_data import get_shape
from napari_retseg.widgets.layers.layer_state import find_layer, get_state, is_source_image
from napari_retseg.widgets.panels.base import Panel
from napari_retseg.widgets.qt.calibre_plot import CalibrePlot
from napari_retseg.widgets.qt.controls import (
    make_column,
    make_legend,
    make_row,
    make_wrapping_label,
)
from napari_retseg.widgets.qt.table_views import Table
from napari_retseg.widgets.qt.task_runner import Steps, Task, run_in_background

Visits = Mapping[str, Sequence[Eye]]
_CLICK_TOLERANCE = 4  # screen pixels: a longer drag pans


class ChangeWidget(Panel):
    """Shows two image layers, or one eye of a study, and follows corrections to either."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.view: ChangeView | None = None
        self.course: VesselCourse | None = None
        self._visits: Visits = {}
        self._is_refresh_pending = False
        self._reload: Callable[[], None] | None = None
        self.baseline, self.follow_up = (
            self.make_layer_choice(label, tooltip, _is_visit_layer)
            for label, tooltip in (
                ("Baseline", "The earlier image. A stack holds the fields of one visit."),
                ("Follow-up", "The later image. If it is the same stack, each plane is a visit."),
            )
        )
        self.run = self.make_button("Compare", "Align them and measure the change.", self.compare)
        self.visit = widgets.ComboBox(tooltip="The follow-up to show.", choices=self._list_visits)
        self.visit.native.activated.connect(lambda: self.show_visit(self.visit.value))
        self.flicker = self.make_button("Flicker (F)", "Show the other visit.", self._toggle_visit)
        limit = f"{change_layers.COLOUR_LIMIT:.0%}"
        legend = make_legend(
            {
                f"■ \N{MINUS SIGN}{limit}": change_layers.NARROWER,
                "■ 0": change_layers.UNCHANGED,
                f"■ +{limit}": change_layers.WIDER,
                "┅ lost": change_layers.NARROWER,
                "┅ new": change_layers.WIDER,
            }
        )
        legend.tooltip = (
            f"Change in calibre. Vessels measured less precisely than "
            f"±{change_layers.MAXIMUM_MARGIN:.0%} are coloured only if they clearly changed. "
            "Hold H to hide the colours."
        )
        self.numbers, self.plot, self.vessel_text = (
            _create_table(),
            CalibrePlot(),
            make_wrapping_label(),
        )
        self.results = make_column(make_row(self.visit, self.flicker), legend, labels=False)
        for member in self.numbers, self.plot, self.vessel_text.native:
            self.results.native.layout().addWidget(member)
        self.inputs = make_column(
            make_column(self.baseline, self.follow_up), self.run, labels=False
        )
        self.arrange(self.inputs, self.results)
        self.results.native.hide()
        self.set_status("Open two photographs of one eye and press Compare.")

    def compare(self) -> None:
        """Compare the chosen layers."""
        baseline, follow_up = self.require_layer(self.baseline), self.require_layer(self.follow_up)
        groups = [[baseline], [follow_up]]
        if baseline is follow_up and len(self.baseline.choices) == 2:
            follow_up, baseline = self.baseline.choices  # the one opened first is the baseline
            self.baseline.value, self.follow_up.value = baseline, follow_up
            groups = [[baseline], [follow_up]]
        elif baseline is follow_up:
            if len(get_shape(baseline)) == 2:
                raise RetsegError("Choose another photograph of the same eye as the follow-up.")
            groups = [[baseline]]
        self._visits = {}
        self._load_layers(groups)

    def open_study_eye(self, study: Study, number: int) -> None:
        """Show the visits of the eye that image ``number`` of ``study`` belongs to."""
        self._visits = {}
        self.watch()
        self._load_study(study, number, None)

    def show_visit(self, visit: str) -> None:
        """Show another follow-up of the same eye."""
        if self.view is not None:
            view = replace(self.view, visit=visit)

            def run(_: Task) -> Steps[None]:
                yield from change_layers.draw_view(self.viewer, view)
                self._show_results(view)

            self.runner.start_steps(run)

    def select_vessel(self, row: float, column: float) -> None:
        """Plot the vessel at a point of the baseline image, or clear the plot if there is none."""
        if self.view is not None:
            self._show_course(
                self.view.series.find_vessel(self.view.visit, np.array([row, column]))
            )

    def refresh(self) -> None:
        # Drawing emits the watched events too, so a refresh must not cancel the work in progress.
        self._is_refresh_pending = self.runner.busy
        if self._reload and self.is_on_top and not self.runner.busy:
            self._reload()

    def on_idle(self) -> None:
        if self._is_refresh_pending:
            self._is_refresh_pending = False
            self.schedule_refresh()

    def on_tab_selected(self) -> None:
        if self.view is not None and self._list_layers():
            self.show_visit(self.view.visit)
        self.schedule_refresh()

    def _load_layers(self, groups: list[list[Image]]) -> None:
        images = [layer for group in groups for layer in group]
        if not all(layer in self.viewer.layers for layer in images):
            return
        self._reload = None  # until this succeeds, or a failure would be repeated for ever

        def run(_: Task) -> Steps[None]:
            visits = yield from change_layers.read_layer_visits(self.viewer, groups)
            masks = filter(None, (change_layers.find_mask(self.viewer, layer) for layer in images))
            self.watch(*(event for mask in masks for event in list_eye_events(self.viewer, mask)))
            if not _are_equal(visits, self._visits):
                yield from self._show_visits(visits, images[0], None)
            self._reload = lambda: self._load_layers(groups)

        self.start_steps(None if self._visits else "Analysing and aligning…", images[0], run)

    def _load_study(self, study: Study, number: int, revision: int | None) -> None:
        def read(_: Task) -> tuple[int, tuple[Visits, str] | None]:
            current = study.get_revision()
            if current == revision:
                return current, None
            study.refresh()
            return current, change_layers.read_study_visits(study, number)

        def run(_: Task) -> Steps[None]:
            current, loaded = yield from run_in_background(read)
            if loaded:
                yield from self._show_visits(loaded[0], None, loaded[1])
            self._reload = lambda: self._load_study(study, number, current)

        self._reload = None
        if revision is None:
            self.set_status("Aligning…")
        self.runner.start_steps(run)

    def _show_visits(self, visits: Visits, source: Layer | None, visit: str | None) -> Steps[None]:
        previous = self.view if self._visits else None  # the same eye, after a correction
        visit = previous.visit if previous else visit
        is_update = previous is not None and previous.source is source
        view = yield from change_layers.show_visits(self.viewer, visits, source, visit, is_update)
        self._visits = visits
        self._show_results(view)
        if previous is None:
            # napari cannot fit to 2D layers while the viewer holds a stack.
            self.viewer.fit_to_view(
                layers=None if self.viewer.dims.ndim > 2 else self._list_layers()
            )

    def show_error(self, reason: str) -> None:
        """Also remove the results, which are of other images or of an earlier state of these."""
        super().show_error(reason)
        change_layers.remove_change_layers(self.viewer)
        self.view, self._visits = None, {}
        self.results.native.hide()

    def _show_results(self, view: ChangeView) -> None:
        self.view, series = view, view.series
        for layer in self._list_layers():
            if self._on_mouse not in layer.mouse_drag_callbacks:
                layer.mouse_drag_callbacks.append(self._on_mouse)
        self._show_course(None)
        self.results.native.setVisible(bool(series.changes))
        changes = list(series.changes.get(view.visit, {}).values())
        if series.changes:
            self.visit.reset_choices()
            self.visit.value = view.visit
            self.numbers.rows.update(*_build_summary_rows(series.summary.loc[view.visit]))
        if changes:
            registration = max((change.registration for change in changes), key=lambda r: r.overlap)
            row = series.summary.loc[view.visit]
            text = (
                f"{row['matched_vessel_count']:.0f} vessels matched, {row['new_vessel_count']:.0f} "
                f"new and {row['lost_vessel_count']:.0f} lost. Overlap {registration.overlap:.0%}, "
                f"residual {registration.residual:.1f} px."
            )
        else:
            text = "No change is measured." if series.changes else "This is one visit, as a mosaic."
        doubts = [f"Doubt: {doubt}." for change in changes for doubt in change.doubts]
        self.set_status("\n".join(dict.fromkeys([text, *doubts, *series.notes])))

    def _show_course(self, course: VesselCourse | None) -> None:
        assert self.view
        self.course = course
        change_layers.show_selected_vessel(self.viewer, self.view.source, course)
        if course is None:
            self.plot.set_curves({})
            self.vessel_text.value = ""
            return
        row = course.row
        self.plot.set_curves(course.calibres, row["unit"])
        change = format_change(
            *row[["calibre_change", "calibre_change_low", "calibre_change_high"]]
        )
        doubt = f" Doubt: {row['doubt']}." if row["doubt"] else ""
        name = (row["kind"] or "vessel").capitalize()
        self.vessel_text.value = f"{name} {row['vessel']}: calibre {change}.{doubt}"

    def _on_mouse(self, _: Layer, event: napari.utils.events.Event) -> Iterator[None]:
        start, position = np.array(event.pos), event.position
        yield
        while event.type == "mouse_move":
            yield
        lines = self.view and find_layer(self.viewer, self.view.source, change_layers.CHANGE)
        if lines and np.abs(event.pos - start).max() <= _CLICK_TOLERANCE:
            self.select_vessel(*lines.world_to_data(position)[-2:])

    def _toggle_visit(self) -> None:
        if self.view is not None:
            change_layers.toggle_visit(self.viewer, self.view.source)

    def _list_layers(self) -> list[Layer]:
        source = self.view and self.view.source
        return list(filter(None, (find_layer(self.viewer, source, r) for r in change_layers.ROLES)))

    def _list_visits(self, _: object) -> list[str]:
        return list(self.view.series.changes) if self.view else []


def open_change(viewer: napari.Viewer, study: Study, number: int) -> ChangeWidget:
    """Bring up the Change widget on the eye of a study's image ``number``.

    Parameters
    ----------
    viewer : napari.Viewer
    study : Study
    number : int

    Returns
    -------
    ChangeWidget

    Raises
    ------
    RetsegError
        If the study has no persons.
    """
    from napari_retseg.study.eye_outputs import has_persons

    if not has_persons(study.store):
        raise RetsegError("Add a table with person and visit columns, to tell which images pair.")
    dock, widget = viewer.window.add_plugin_dock_widget("napari-retseg", "Change")
    dock.show()
    QTimer.singleShot(0, dock.raise_)  # once Qt has made it a tab
    widget.open_study_eye(study, number)
    return widget


def _is_visit_layer(layer: Layer) -> bool:
    return is_source_image(layer) and not get_state(layer).is_review_image


def _are_equal(first: Visits, second: Visits) -> bool:
    """Return whether two readings of the same layers give the same Eyes."""
    states = [
        [(eye.predictions, eye.corrections, eye.pixel_size) for v in visits.values() for eye in v]
        for visits in (first, second)
    ]
    return states[0] == states[1]


def _create_table() -> Table:
    table = Table()
    table.setShowGrid(False)
    table.setWordWrap(False)
    table.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    table.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    header = table.horizontalHeader()
    assert header is not None
    header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
    header.setStretchLastSection(True)
    table.setFixedHeight((len(CHANGE_LABELS) + 1) * (table.fontMetrics().height() + 6) + 10)
    return table


def _build_summary_rows(summary: pd.Series) -> tuple[pd.DataFrame, list[str]]:
    """Return the rows of the table of changes, and a tooltip for each."""
    rows, tooltips = [], []
    for key, label in CHANGE_LABELS.items():
        change, low, high, detectable = (
            summary.get(key + suffix, np.nan) for suffix in ("", "_low", "_high", "_detectable")
        )
        rows.append((label, format_change(change, low, high)))
        limit = f"The smallest detectable change is {detectable:.1%}.\n" if detectable > 0 else ""
        tooltips.append(f'{limit}Its column in a table is "{key}".')
    return pd.DataFrame(rows, columns=["", "Change (95% CI)"]), tooltips
