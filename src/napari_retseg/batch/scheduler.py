"""One run of a batch: submit a job for each outdated input, and save each outcome."""

import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING

from napari_retseg.batch.input_registrar import mark_duplicates
from napari_retseg.core.errors import RetsegError
from napari_retseg.io.image_info import PlaneInfo
from napari_retseg.segmentation.method import Method
from napari_retseg.study import mask_sync
from napari_retseg.study.archive import OUTPUTS, Archive, hash_file
from napari_retseg.study.cache_keys import RunConfiguration
from napari_retseg.study.database import PREDICTED, Store
from napari_retseg.study.executors import Executor
from napari_retseg.study.image_job import Job, Outcome, run_job
from napari_retseg.study.records import Record
from napari_retseg.study.result_writer import save_failure, save_outcome
from napari_retseg.study.results_table import write_results
from napari_retseg.study.stored_classifier import (
    load_classifier,
)

if TYPE_CHECKING:
    from napari_retseg.learning.pixel_classifier import PixelClassifier

Progress = Callable[[int, int], None]

_TABLE_INTERVAL_SECONDS = 20  # or longer, to keep table writes under 5% of the run


@dataclass
class Input:
    """The files that make one row: a photograph to segment, or a mask to measure."""

    plane: PlaneInfo
    photograph: PlaneInfo | None = None
    fov: PlaneInfo | None = None
    mask: PlaneInfo | None = None
    owner: tuple[Store, Record] | None = None
    """The study that contains the mask. Its other parts are measured with it."""
    number: int = 0


@dataclass
class Run:
    store: Store
    archive: Archive
    method: Method | None
    configuration: RunConfiguration
    requested_outputs: Sequence[str]
    classifier: PixelClassifier | None = None
    _configurations: dict[str, RunConfiguration] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._hash_file = lru_cache(8)(hash_file)  # the pages of one file are consecutive

    def resume_archive(self) -> None:
        """Reuse the archive directory of an interrupted run with the same configuration."""
        if self.store.exists():
            with self.store.begin_read() as stored:
                settings, name = stored.get_entry("unfinished run") or (None, None)
            if settings == self.configuration.name:
                self.archive = Archive(self.store.directory, name)

    def process_inputs(
        self, inputs: Sequence[Input], executor: Executor, progress: Progress
    ) -> None:
        with self.store.begin_write() as stored:
            stored.set_entry(
                "unfinished run", [self.configuration.name, self.archive.directory.name]
            )
        pending = self._list_unfinished(inputs, progress)
        completed_count = len(inputs) - len(pending)
        has_work = bool(pending)
        executor.start(len(pending))
        in_flight: dict[Future[Outcome], tuple[Input, Job]] = {}
        next_table_time = time.monotonic() + _TABLE_INTERVAL_SECONDS
        while pending or in_flight:
            if pending and len(in_flight) < executor.window:
                item = pending.popleft()
                if job := self._build_job(item):
                    in_flight[executor.submit(run_job, job)] = item, job
                    continue
                completed_count += 1
            elif future := executor.wait_for_result(in_flight):
                item, job = in_flight.pop(future)
                extra_inputs = self._get_extra_key_inputs(item)
                if save_outcome(self.store, job, future.result(), self.archive, *extra_inputs):
                    completed_count += 1
                else:
                    pending.appendleft(item)
                if (start_time := time.monotonic()) > next_table_time and (pending or in_flight):
                    self._write_table_if_possible()
                    next_table_time = start_time + max(
                        _TABLE_INTERVAL_SECONDS, 20 * (time.monotonic() - start_time)
                    )
            progress(completed_count, len(inputs))
        with self.store.begin_write() as stored:
            if self.method and has_work:
                mark_duplicates(stored, stored.list_records())
            stored.set_entry("unfinished run", None)

    def _list_unfinished(self, inputs: Sequence[Input], progress: Progress) -> deque[Input]:
        with self.store.begin_read() as stored:
            records = {record.number: record for record in stored.list_records()}
        pending: deque[Input] = deque()
        for checked_count, item in enumerate(inputs, 1):
            if self._is_finished(item, records[item.number]):
                progress(checked_count - len(pending), len(inputs))
            else:
                pending.append(item)
        return pending

    def _write_table_if_possible(self) -> None:
        """A spreadsheet may hold the table open for a while, which must not end a long run."""
        try:
            write_results(self.store, self.archive)
        except RetsegError as error:
            if not isinstance(error.__cause__, PermissionError):
                raise

    def _get_configuration(self, record: Record) -> RunConfiguration:
        """Return this run's configuration, with missing parts taken from the earlier run."""
        if record.settings not in self._configurations:
            with self.store.begin_read() as stored:
                earlier = RunConfiguration.load(stored, record.settings)
            configuration = (
                self.configuration
                if self.configuration.measures
                else self.configuration.with_measuring_of(earlier)
            )
            self._configurations[record.settings] = configuration.with_classifier(
                self.configuration.classifier or earlier.classifier
            )
        return self._configurations[record.settings]

    def _apply_request(self, item: Input, record: Record) -> dict[str, str]:
        """Set this run's outputs and field of view in ``record``, and return its part keys."""
        record.requested_outputs = [
            kind
            for kind in OUTPUTS
            if kind in self.requested_outputs or kind in record.requested_outputs
        ]
        record.supplied_fov = (
            f"{self._hash_file(item.fov.file)} {item.fov.page}" if item.fov else None
        )
        if item.mask:  # the header values are the image's, never the mask's
            record.read_header_values(item.photograph or PlaneInfo(item.mask.file))
        return self._get_configuration(record).get_part_keys(
            record.supplied_fov, record.corrected_fov
        )

    def _get_extra_key_inputs(self, item: Input) -> list[object]:
        """Return the inputs of a measured mask's row key, besides the mask and the settings."""
        if item.mask is None:
            return []
        planes = item.photograph, item.fov
        owner = item.owner and [item.owner[1].revision, item.owner[1].part_keys]
        return [owner, *(plane and [self._hash_file(plane.file), plane.page] for plane in planes)]

    def _get_input_error(self, item: Input) -> str | None:
        planes = item.plane, item.photograph, item.fov
        return next((plane.error for plane in planes if plane and plane.error), None)

    def _is_finished(self, item: Input, record: Record) -> bool:
        part_keys, directory = self._apply_request(item, record), self.store.directory
        return (
            not self._get_input_error(item)
            and record.row_key
            == self._get_configuration(record).get_row_key(
                record, *self._get_extra_key_inputs(item)
            )
            and all(part_keys[part] == key for part, key in record.part_keys.items())
            and all(
                os.access(f"{directory}/{record.get_output_path(k)}", os.F_OK)
                for k in record.outputs
            )
            and (self.method is None or "mask" in record.part_keys)
            and ("score" in record.outputs or "score" not in record.requested_outputs)
            and not record.is_mask_file_stale
            and not mask_sync.has_mask_file_changed(directory, record)
        )

    def _build_job(self, item: Input) -> Job | None:
        """Return the job for ``item``, or None after storing its error in a failed row."""
        with self.store.begin_read() as stored:
            record = stored.get_record(item.number)
        configuration = self._get_configuration(record)
        with self.store.begin_write() as stored:
            classifier = load_classifier(stored, configuration)
            record, error = stored.get_record(item.number), self._get_input_error(item)
            try:
                mask_sync.import_mask_file(stored, record, self.archive)
            except RetsegError as import_error:
                error = error or str(import_error)
            if error:
                save_failure(stored, record, error, self.archive, self.configuration)
                return None
            predicted = stored.get_parts(item.number, PREDICTED)
            corrections = stored.log.load_corrections(item.number)
        part_keys = self._apply_request(item, record)
        predicted = {
            p: data for p, data in predicted.items() if record.part_keys[p] == part_keys[p]
        }
        if "mask" not in predicted:
            predicted.pop("vessel_classes", None)
        if item.owner and item.photograph and not item.fov:
            with item.owner[0].begin_read() as owner_store:
                number = item.owner[1].number
                predicted = owner_store.get_parts(number, PREDICTED)
                corrections = owner_store.log.load_corrections(number)
        outputs = set(record.requested_outputs) - {"mask"}
        has_score = (
            "score" in record.outputs
            and (stored.directory / record.get_output_path("score")).exists()
        )
        if has_score and "mask" in predicted:
            outputs.remove("score")
        return Job(
            record,
            self._get_configuration(record),
            item.photograph,
            predicted,
            corrections,
            sorted(outputs),
            self.method,
            item.fov,
            item.mask,
            classifier,
        )
