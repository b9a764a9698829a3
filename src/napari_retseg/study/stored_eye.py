"""Build an image's Eye from what a study stores about it."""

from dataclasses import dataclass, replace

from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.corrections import Corrections
from napari_retseg.eye.eye import Eye
from napari_retseg.io.image_reader import read_headers, read_image
from napari_retseg.study import mask_sync
from napari_retseg.study.archive import Archive
from napari_retseg.study.cache_keys import RunConfiguration
from napari_retseg.study.database import PREDICTED, Store
from napari_retseg.study.image_job import Job, build_eye
from napari_retseg.study.input_match import locate_image
from napari_retseg.study.row_cells import get_uncorrected_cells
from napari_retseg.study.stored_classifier import load_classifier


@dataclass
class Origin:
    """What an Eye, and every Eye corrected from it, was loaded from."""

    job: Job
    saved: Corrections
    """As last loaded or saved. ``Study.save`` commits the difference from these."""


def read_job(store: Store, number: int, archive: Archive) -> Job:
    """The stored state of one image, after importing any edit of its mask file. It pickles."""
    with store.begin_read() as stored:
        if stored.get_entry("task") != "segment":
            raise RetsegError(f"{store.directory} holds measurements of masks, and no Eyes.")
        is_edited = mask_sync.has_mask_file_changed(store.directory, stored.get_record(number))
    with store.begin_write() if is_edited else store.begin_read() as stored:
        record = stored.get_record(number)
        if is_edited:
            mask_sync.import_mask_file(stored, record, archive)
        predicted = stored.get_parts(record.number, PREDICTED)
        corrections = stored.log.load_corrections(record.number)
        configuration, row = (
            RunConfiguration.load(stored, record.settings),
            stored.get_row(record.number),
        )
        classifier = load_classifier(stored, configuration)
    if "mask" not in predicted and "mask" not in corrections:
        failure = row.get("reason") or f"{record.get_plane().name} has no mask yet."
    else:
        failure = None
    is_outdated = configuration.get_predicted_fov(record) != (record.corrected_fov or "automatic")
    if is_outdated and configuration.load_method():
        predicted = {part: data for part, data in predicted.items() if part == "fov"}
    if configuration.measures and "anatomy" not in configuration.values:  # a row of release 0.1
        configuration = configuration.with_measuring_of(configuration)
    outputs = [kind for kind in record.requested_outputs if kind in ("overlay", "segments")]
    is_cached = record.uncorrected_key == configuration.get_uncorrected_key(record)
    return Job(
        record,
        configuration,
        replace(record.get_plane(), error=failure),
        predicted,
        corrections,
        outputs,
        classifier=classifier,
        study_directory=store.directory.resolve(),
        uncorrected=get_uncorrected_cells(row) if is_cached else None,
    )


def load_eye(job: Job) -> Eye:
    """Read the image of a job from ``read_job``, and build its Eye. It does not open the store."""
    assert job.study_directory and job.photograph
    record = job.record
    file = locate_image(record, job.study_directory)
    if file is None:
        raise RetsegError(
            f"{record.file} has been moved or changed. Show the study the photographs' new "
            "directory, or run retseg segment on it."
        )
    if job.photograph.error:
        raise RetsegError(job.photograph.error)
    if not record.pixels:  # a ledger of release 0.1 did not store the header's values
        record.read_header_values(read_headers(file)[record.page or 0])
    method, predicted = job.configuration.load_method(), job.predicted
    if method is None:
        # Nor did it store the prediction of an edited mask. Until a run, the edit substitutes.
        predicted = {"mask": job.corrections.packed.get("mask", b"")} | predicted
    image = read_image(file, record.page or 0)
    image.flags.writeable = False
    eye = build_eye(replace(job, predicted=predicted, method=method), image)
    eye.reverted("fov").predictions.origin = Origin(job, eye.corrections)
    return eye


def is_current(eye: Eye, job: Job) -> bool:
    """Whether ``eye`` has the predictions, corrections and settings that ``job`` describes."""
    if not eye.origin:
        return False
    loaded = eye.origin.job
    return (
        loaded.record.number == job.record.number
        and eye.corrections == job.corrections
        and loaded.record.part_keys.items() <= job.record.part_keys.items()
        and loaded.configuration.name == job.configuration.name
        and eye.pixel_size == job.configuration.get_pixel_size(job.record)
    )
