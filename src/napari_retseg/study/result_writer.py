"""Store a job's outcome, in an order that leaves the study consistent after a crash."""

from contextlib import suppress

from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.correction_store import Author
from napari_retseg.eye.serialisation import unpack_part
from napari_retseg.study import mask_sync
from napari_retseg.study.archive import Archive, hash_bytes, hash_file, write_file
from napari_retseg.study.cache_keys import RunConfiguration, get_release
from napari_retseg.study.correction_writer import revalidate_acceptance
from napari_retseg.study.database import CORRECTED, PREDICTED, Store, Transaction
from napari_retseg.study.image_job import Job, Outcome
from napari_retseg.study.records import Record
from napari_retseg.study.regions_table import set_regions
from napari_retseg.study.row_cells import CONVERTED, set_failed_row, set_pending_row, set_result_row


def save_outcome(
    store: Store, job: Job, outcome: Outcome, archive: Archive, *extra_inputs: object
) -> bool:
    """Return False if the image was corrected meanwhile, so that the job must be repeated.

    ``extra_inputs`` are further inputs of the row's key.
    """
    number = job.record.number
    with store.begin_write() as stored:
        record = stored.get_record(number)
        try:
            mask_sync.import_mask_file(stored, record, archive)
        except RetsegError as error:
            save_failure(stored, record, str(error), archive, job.configuration)
            return True
        is_current = record.revision == job.record.revision
        if not is_current and job.method is None:
            return False
        if outcome.error and not outcome.image_id:  # nothing was read, so nothing is replaced
            save_failure(stored, record, outcome.error, archive, job.configuration)
            return True
        _save_predictions(stored, record, job, outcome, archive)
        if "mask" in outcome.predicted and revalidate_acceptance(stored, record):
            is_current = False
        revision = record.revision
    with store.begin_write() as stored:
        record = stored.get_record(number)
        mask_sync.write_mask_file(stored, record, outcome.files.get("mask"))
        is_current = is_current and record.revision == revision and not record.is_mask_file_stale
        for kind in job.outputs:
            if is_current or kind == "score":  # a score depends on no correction of the mask
                _write_output(stored, record, kind, outcome.files.get(kind), archive)
        if is_current and outcome.error:
            save_failure(stored, record, outcome.error, archive, job.configuration)
        elif is_current:
            record.row_key = job.configuration.get_row_key(record, *extra_inputs)
            record.measured_by = get_release()
            record.uncorrected_key = job.configuration.get_uncorrected_key(record)
            set_regions(stored, number, outcome.files.get("regions"))
            set_result_row(stored, record, outcome.cells)
        stored.set_record(record)
    return is_current


def save_failure(
    store: Transaction,
    record: Record,
    reason: str,
    archive: Archive,
    configuration: RunConfiguration | None = None,
) -> None:
    """Store a failed row. The parts remain, so the results return once the cause is fixed."""
    if record.row_key:
        archive.archive_tables()
    record.row_key = ""
    store.set_record(record)
    if configuration:
        configuration.save(store)
    set_failed_row(store, record, reason, configuration.name if configuration else record.settings)


def archive_results(record: Record, archive: Archive) -> None:
    archive.archive_tables()
    for kind in record.requested_outputs:
        archive.copy_file(record.get_output_path(kind))


def _save_predictions(
    store: Transaction, record: Record, job: Job, outcome: Outcome, archive: Archive
) -> None:
    configuration, earlier = job.configuration, RunConfiguration.load(store, record.settings)
    outdated = record.part_keys.keys() - job.predicted.keys()
    is_measuring_changed = earlier.measures and (
        record.settings != configuration.name
        or (record.measured_by or earlier.values.get("version")) != get_release()
        or _has_pixel_size_changed(store, record, outcome)
    )
    if "mask" in outdated or is_measuring_changed:
        archive_results(record, archive)
    if "mask" in outdated:
        record.outputs = {k: digest for k, digest in record.outputs.items() if k != "score"}
        with suppress(FileNotFoundError):
            (store.directory / record.get_output_path("score")).unlink()
    store.set_parts(record.number, PREDICTED, dict.fromkeys(outdated) | outcome.predicted)
    part_keys = configuration.get_part_keys(job.record.supplied_fov, job.record.corrected_fov)
    retained = {part: digest for part, digest in record.part_keys.items() if part not in outdated}
    if "mask" in outcome.predicted and not record.part_keys and record.edited_elsewhere:
        _drop_edit_if_predicted(store, record, outcome)
    record.part_keys = retained | {part: part_keys[part] for part in outcome.predicted}
    if "mask" in outdated or "mask" in outcome.predicted:
        record.is_mask_file_stale = record.is_mask_file_stale or "mask" not in record.corrected
        record.revision += 1
    if record.settings != configuration.name:
        configuration.save(store)
    record.settings, record.requested_outputs, record.row_key = (
        configuration.name,
        job.record.requested_outputs,
        "",
    )
    record.spacing, record.laterality = job.record.spacing, job.record.laterality
    record.supplied_fov, record.pixels = job.record.supplied_fov, outcome.image_id or record.pixels
    if outdated or is_measuring_changed:  # the row is written by a later transaction
        set_pending_row(store, record)
    store.set_record(record)


def _has_pixel_size_changed(store: Transaction, record: Record, outcome: Outcome) -> bool:
    row = store.get_row(record.number)
    return (
        not outcome.error
        and "pixel_size" in row
        and (row["pixel_size"] != outcome.cells["pixel_size"] or row["reason"] == CONVERTED)
    )


def _drop_edit_if_predicted(store: Transaction, record: Record, outcome: Outcome) -> None:
    """A mask that was matched up after its store was lost is no edit if it is the prediction."""
    if store.get_parts(record.number, CORRECTED).get("mask") == outcome.predicted["mask"]:
        stored = store.log.load_corrections(record.number)
        predicted = unpack_part("mask", outcome.predicted["mask"])
        author = Author(source="file")
        store.log.commit(record.number, stored, stored.without("mask"), author, lambda _: predicted)
        record.corrected.remove("mask")
        record.edited_elsewhere = False


def _write_output(
    store: Transaction, record: Record, kind: str, content: bytes | None, archive: Archive
) -> None:
    """Replace or remove a file. One that the user has edited is archived first."""
    path = store.directory / record.get_output_path(kind)
    existing_digest, new = hash_file(path), hash_bytes(content) if content else None
    if existing_digest not in (None, new, record.outputs.get(kind)):
        archive.copy_file(record.get_output_path(kind))
    if content and new:
        if existing_digest != new:
            write_file(path, content)
        record.outputs[kind] = new
    else:
        path.unlink(missing_ok=True)
        record.outputs.pop(kind, None)
