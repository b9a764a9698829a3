"""Measure a study's outdated rows again outside a batch, from the stored parts."""

from collections.abc import Sequence
from itertools import batched

from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.eye import Eye
from napari_retseg.io.image_id import compute_image_id
from napari_retseg.study import mask_sync
from napari_retseg.study.archive import Archive
from napari_retseg.study.cache_keys import get_release
from napari_retseg.study.database import Store
from napari_retseg.study.image_job import Outcome, add_results
from napari_retseg.study.records import Record
from napari_retseg.study.result_writer import save_failure, save_outcome
from napari_retseg.study.stored_eye import is_current, load_eye, read_job

_RECORDS_PER_TRANSACTION = 100  # each commit is synced to disk, and other writers wait for it


def recompute_row(store: Store, archive: Archive, number: int, eye: Eye | None = None) -> None:
    """Bring one row up to date, and retry if another writer corrects the image meanwhile.

    ``eye`` is used in place of loading, if it equals what the store holds. Raises RetsegError if
    the row is outdated and the image cannot be read.
    """
    while True:
        job = read_job(store, number, archive)
        if job.record.row_key and not job.record.is_mask_file_stale:
            return
        if eye is None or not is_current(eye, job):
            eye = load_eye(job)
        image_id = job.record.pixels or compute_image_id(eye.image)
        outcome = add_results(job, eye, Outcome(image_id=image_id))
        if "mask" not in job.predicted and eye.predictions.method is None:
            outcome.predicted = {}  # they were derived from a substitute for the prediction
        if save_outcome(store, job, outcome, archive):
            return


def import_mask_files(store: Store, archive: Archive) -> list[Record]:
    """Import every edited mask file, write every stale one, and return the records with a row."""
    with store.begin_read() as stored:
        records = [record for record in stored.list_records() if not record.retired]
    indices = [
        index
        for index, record in enumerate(records)
        if mask_sync.has_mask_file_changed(store.directory, record) or record.is_mask_file_stale
    ]
    for chunk in batched(indices, _RECORDS_PER_TRANSACTION, strict=False):
        with store.begin_write() as stored:
            for index in chunk:
                record = records[index] = stored.get_record(records[index].number)
                try:
                    mask_sync.import_mask_file(stored, record, archive)
                except RetsegError as error:
                    save_failure(stored, record, str(error), archive)
        mask_sync.update_mask_files(store, [records[index].number for index in chunk])
    return records


def invalidate_earlier_releases(store: Store, records: Sequence[Record]) -> None:
    """Clear the row key of each record that another release measured, also in ``records``."""
    outdated = [r for r in records if r.row_key and r.measured_by != get_release()]
    if outdated and store.get_entry("task", "") == "segment":
        with store.begin_write() as stored:
            for listed in outdated:
                record = stored.get_record(listed.number)
                listed.row_key = record.row_key = record.uncorrected_key = ""
                stored.set_record(record)
