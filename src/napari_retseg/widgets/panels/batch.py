"""The Batch widget."""

import time
from collections import deque
from datetime import timedelta

from magicgui import widgets
from napari.components import ViewerModel

from napari_retseg.batch.runner import BatchReport, segment_files
from napari_retseg.core.errors import RetsegError
from napari_retseg.study.database import is_study
from napari_retseg.study.settings import BatchSettings
from napari_retseg.widgets.panels.base import Panel
from napari_retseg.widgets.qt.controls import (
    TABLE_FILES,
    get_path,
    make_classifier_edit,
    make_collapsible,
    make_column,
    make_path_edit,
)
from napari_retseg.widgets.qt.method_choice import MethodChoice
from napari_retseg.widgets.qt.settings_form import Form
from napari_retseg.widgets.qt.task_runner import Task

_MAX_LISTED_FILES = 3


class BatchWidget(Panel):
    """Calls ``segment_files``.

    Attributes
    ----------
    report : BatchReport or None
        The result of the last run.
    """

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.report: BatchReport | None = None
        self.inputs = make_path_edit("d", "Photographs", "A folder of them.")
        self.output = make_path_edit("d", "Results", "The folder for masks and results.csv.")
        self.metadata = make_path_edit(
            "r",
            "Metadata",
            "Optional: a table with a file column. Its other columns join the results.",
            TABLE_FILES,
        )
        self.method, self.classifier = MethodChoice(), make_classifier_edit()
        defaults = BatchSettings(measure=True)
        self.settings = Form(defaults, "measure", "overlays", "recursive", "pixel_size")
        self.advanced = Form(defaults, "scores", "measure_rejects", "workers")
        self.scheduler = widgets.LineEdit(
            label="Scheduler", tooltip="A dask scheduler's address. If empty, the batch runs here."
        )
        self.run = self.make_button(
            "Run", "Running again resumes, and keeps corrections.", self.start
        )
        self.review = self.make_button(
            "Review the results", "Check and correct them, worst first.", self.open_review
        )
        self.output.changed.connect(self._update_review_button)
        self.arrange(
            self.method.make_column(self.inputs, self.output, self.metadata),
            self.settings,
            make_collapsible(
                "More",
                self.advanced,
                self.method.preparation,
                make_column(self.classifier, self.scheduler),
            ),
            self.run,
            self.review,
        )
        self.set_status("Choose a folder of photographs and one for the results, and press Run.")

    def start(self) -> None:
        """Start a batch with the values of the controls."""
        inputs, output, metadata = map(get_path, (self.inputs, self.output, self.metadata))
        if not (inputs and output):
            raise RetsegError("Choose a folder for Photographs and for Results first.")
        load_method, settings = self.method.make_loader(), self.advanced.read(self.settings.read())
        scheduler, classifier = self.scheduler.value.strip() or None, get_path(self.classifier)

        def run_batch(task: Task) -> BatchReport:
            # Estimate from recent progress, since a resumed run skips finished images at once.
            recent = deque([(0, time.monotonic())], maxlen=20)

            def report_progress(completed_count: int, total: int) -> None:
                task.check_cancelled()
                now = time.monotonic()
                if completed_count > recent[-1][0] and now - recent[-1][1] > 0.1:
                    seconds_per_image = (now - recent[0][1]) / (completed_count - recent[0][0])
                    recent.append((completed_count, now))
                    task.post(
                        self._show_count,
                        completed_count,
                        total,
                        seconds_per_image * (total - completed_count),
                    )

            return segment_files(
                inputs,
                output,
                load_method(),
                metadata=metadata,
                settings=settings,
                classifier=classifier,
                scheduler=scheduler,
                progress=report_progress,
                say=lambda message: task.post(self.set_status, message),
            )

        self.set_status("Reading the folder…")
        self.runner.start(run_batch, self._show_report)

    def open_review(self) -> None:
        from napari_retseg.widgets.panels.review import open_review

        if output := get_path(self.output):
            open_review(self.viewer, output)

    def on_idle(self) -> None:
        self._update_review_button()

    def _update_review_button(self) -> None:
        """Review can start while the batch is still running."""
        output = get_path(self.output)
        self.review.enabled = bool(output and is_study(output))

    def _show_count(self, completed_count: int, total: int, remaining_seconds: float) -> None:
        self.show_progress(completed_count, total)
        self.set_status(
            f"{completed_count} of {total}, {timedelta(seconds=round(remaining_seconds))} left"
        )
        self._update_review_button()

    def _show_report(self, report: BatchReport) -> None:
        self.report = report
        lines = [f"{report}. See {report.table}", *report.notes]
        if rejected := report.count_rejected():
            lines.append(
                f"Rejected for their quality, and not measured unless accepted: {rejected}."
            )
        lines += [row["reason"] for row in report.having("failed")[:_MAX_LISTED_FILES]]
        lines += [
            f"{file.name} skipped: {reason}." for file, reason in report.skipped[:_MAX_LISTED_FILES]
        ]
        if len(report.skipped) > _MAX_LISTED_FILES:
            lines.append(f"All {len(report.skipped)} skipped files are in skipped.csv.")
        self.set_status("\n".join(lines))
