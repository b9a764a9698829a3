"""The job for one image. It only reads, and returns bytes for the main process to store."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.corrections import Corrections
from napari_retseg.eye.eye import Eye
from napari_retseg.eye.networks import AnatomyNetworks, get_networks
from napari_retseg.eye.overlay import draw_overlay
from napari_retseg.eye.predictions import Predictions
from napari_retseg.eye.serialisation import pack_part, unpack_part
from napari_retseg.io.csv_writer import encode_table
from napari_retseg.io.image_id import compute_image_id
from napari_retseg.io.image_info import PlaneInfo
from napari_retseg.io.image_reader import read_image
from napari_retseg.io.mask_io import encode_image, encode_mask, read_mask
from napari_retseg.preprocessing.prepared_image import as_mask
from napari_retseg.preprocessing.settings import Preparation
from napari_retseg.segmentation.mask_validation import check_mask
from napari_retseg.segmentation.method import Method
from napari_retseg.study.archive import hash_file
from napari_retseg.study.cache_keys import RunConfiguration, get_release
from napari_retseg.study.records import Record
from napari_retseg.study.regions_table import encode_regions
from napari_retseg.study.row_cells import build_eye_cells, compute_uncorrected_cells, get_pixel_side
from napari_retseg.study.rows import Row

if TYPE_CHECKING:
    from napari_retseg.learning.pixel_classifier import PixelClassifier


@dataclass(frozen=True)
class Job:
    record: Record
    configuration: RunConfiguration
    photograph: PlaneInfo | None
    predicted: dict[str, bytes]
    """The stored predictions whose keys are current."""
    corrections: Corrections
    outputs: Collection[str]
    """The kinds of file to make."""
    method: Method | None = None
    fov: PlaneInfo | None = None
    mask: PlaneInfo | None = None
    """An existing mask, to measure in place of segmenting."""
    classifier: PixelClassifier | None = None
    study_directory: Path | None = None
    uncorrected: Row | None = None
    """The row's ``uncorrected_`` cells, if they are current."""
    networks: AnatomyNetworks = field(default_factory=get_networks)

    @property
    def name(self) -> str:
        return self.record.get_plane().name


@dataclass
class Outcome:
    """A job that fails has an ``error``, and whatever it had predicted by then."""

    predicted: dict[str, bytes] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    cells: Row = field(default_factory=dict)
    image_id: str = ""
    error: str | None = None


def run_job(job: Job) -> Outcome:
    outcome = Outcome()
    try:
        if job.configuration.values["version"] != get_release():
            raise RetsegError(f"A worker has another version of napari-retseg: {get_release()}.")
        if job.photograph is None:
            return _measure_mask_without_image(job)
        image = read_image(job.photograph.file, job.photograph.page or 0)
        # Checked after reading, so that a file replaced during a long run gets no other's parts.
        if job.mask is None and hash_file(job.photograph.file) != job.record.content:
            raise RetsegError(f"{job.photograph.name} changed during the run. Run it again.")
        outcome.image_id = compute_image_id(image)
        eye = build_eye(job, image)
        if job.mask:
            parts = eye.predictions.get_known_parts()
            mask = _read_mask(job.mask, image)
            check_mask(mask, image, name=job.mask.name)
            eye.predictions.supply_parts(mask=parts.get("mask", mask))
            eye = eye.corrected(mask=mask)
    except Exception as error:  # one input must not stop the batch
        outcome.error = _format_error(error)
        return outcome
    return add_results(job, eye, outcome)


def build_eye(job: Job, image: Array) -> Eye:
    """Return the Eye of ``image``, with the job's stored parts supplied."""
    configuration = job.configuration
    parts = {part: unpack_part(part, data) for part, data in job.predicted.items()}
    preparation = Preparation(**configuration.values.get("preparation", {}))
    fov = _read_mask(job.fov, image) if job.fov else parts.get("fov")
    parts.pop("fov", None)
    eye = Eye(
        Predictions(
            image,
            job.method,
            preparation,
            job.classifier,
            job.networks,
            fov=fov,
            **({} if job.method else parts),
        ),
        job.corrections,
        configuration.get_pixel_size(job.record),
        job.record.laterality,
        configuration.measuring,
        configuration.measure_rejects,
    )
    eye.predictions.supply_parts(**parts)  # they were made in the corrected field of view, if any
    if job.method is None and job.mask is None and fov is not None:
        predicted_fov = configuration.get_predicted_fov(job.record)
        area = fov
        if predicted_fov != "automatic":
            area = eye.fov if predicted_fov else np.zeros_like(fov)
        eye.predictions.valid_area = eye.reverted("fov").predictions.valid_area = area
    return eye


def add_results(job: Job, eye: Eye, outcome: Outcome) -> Outcome:
    """Add an Eye's cells, files and new predictions to ``outcome``."""
    files, measured = outcome.files, job.configuration.measures
    try:
        if "score" in job.outputs:
            files["score"] = encode_image(eye.predictions.segment().score, "TIFF")
        if job.method and "mask" not in job.predicted:
            files["mask"] = encode_mask(eye.predictions.mask)
        if job.record.edited_elsewhere:
            check_mask(eye.mask, eye.image, name=f"The edited {job.record.get_output_path('mask')}")
        outcome.cells = build_eye_cells(eye, measured)
        if measured:
            outcome.cells |= job.uncorrected or compute_uncorrected_cells(eye)
        if measured and eye.report and eye.disc:
            files["regions"] = encode_regions(
                job.record.number, eye.regions, str(eye.summary["unit"])
            )
        if "overlay" in job.outputs:
            names = ("arteries", "veins", "disc", "fovea") if measured else ()
            image = draw_overlay(
                eye.image, eye.mask, **{name: getattr(eye, name) for name in names}
            )
            files["overlay"] = encode_image(image, "JPEG")
        if "segments" in job.outputs and eye.report:
            files["segments"] = encode_table(eye.report.segments)
    except Exception as error:
        outcome.error = _format_error(error)
    parts = eye.predictions.get_known_parts()
    if job.mask is None and "mask" in parts:
        parts["fov"] = eye.reverted("fov").fov
        outcome.predicted = {p: pack_part(p, parts[p]) for p in parts if p not in job.predicted}
    return outcome


def _measure_mask_without_image(job: Job) -> Outcome:
    """With no photograph there is no Eye: widths come from the mask, and there is no anatomy."""
    from napari_retseg.morphometry.measurement import measure  # loads pandas

    assert job.mask
    mask, fov = _read_mask(job.mask), _read_mask(job.fov) if job.fov else None
    size = job.configuration.get_pixel_size(job.record)
    report = measure(mask, None, fov, size, settings=job.configuration.measuring)
    cells = {"pixel_size": get_pixel_side(size), **report.summary}
    return Outcome(files={"segments": encode_table(report.segments)}, cells=cells)


def _read_mask(plane: PlaneInfo, image: Array | None = None) -> Mask:
    mask = read_mask(plane.file, plane.page or 0)
    return mask if image is None else as_mask(mask, image.shape[:2], f"mask {plane.name}")


def _format_error(error: Exception) -> str:
    return str(error) if isinstance(error, RetsegError) else repr(error)
