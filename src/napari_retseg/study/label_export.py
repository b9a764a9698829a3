"""Export a study's labels as indexed PNGs, with a manifest of their provenance."""

from __future__ import annotations

import csv
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from napari_retseg.core import colours
from napari_retseg.core.anatomy_types import Disc
from napari_retseg.core.array_types import Array
from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.eye import Eye
from napari_retseg.io.atomic_write import move_to_archive, write_atomically
from napari_retseg.io.csv_writer import write_table
from napari_retseg.io.image_info import PathLike
from napari_retseg.io.mask_io import encode_image
from napari_retseg.learning.painted_classes import CLASS_COLOURS
from napari_retseg.preprocessing.normalisation import normalise_image
from napari_retseg.study.records import Record

if TYPE_CHECKING:
    from napari_retseg.study.study import Study

MANIFEST_NAME, LEGEND_NAME = "manifest.csv", "labels.json"
MODEL_LABELLED, GRADER_CORRECTED = "model-labelled", "grader-corrected"
_FORMAT = "napari-retseg labels"
_UNCLASSIFIED = 4
_COLUMNS = (
    *("number", "file", "page", "part", "path", "source", "corrected_pixels", "corrected_by"),
    *("accepted", "accepted_by", "settings", "sha256", "note"),
)

type ManifestRow = dict[str, str | int | None]


@dataclass(frozen=True)
class LabelExport:
    """What ``export_labels`` wrote."""

    manifest: Path
    image_count: int
    failures: Mapping[int, str]
    """The reason for each image number that could not be exported."""


class _Part(NamedTuple):
    get_labels: Callable[[Eye], Array | None]
    corrections: tuple[str, ...]
    """The parts of an Eye whose correction changes these labels."""
    legend: Mapping[int, tuple[str, str]]
    """The name and colour of each index."""


def _get_outline_mask(outline: Disc | None) -> Array | None:
    return None if outline is None else outline.mask


def _get_artery_vein_labels(eye: Eye) -> Array | None:
    classes = eye.classes
    return np.where(eye.mask & (classes == 0), _UNCLASSIFIED, classes) if classes.any() else None


def _list_parts(class_names: Mapping[int, str]) -> dict[str, _Part]:
    artery_vein = {
        1: ("artery", colours.ARTERY),
        2: ("vein", colours.VEIN),
        3: ("crossing", colours.CROSSING),
        _UNCLASSIFIED: ("unclassified vessel", colours.VESSEL),
    }
    white = "#ffffff"
    parts = {
        "vessels": _Part(lambda eye: eye.mask, ("mask",), {1: ("vessel", white)}),
        "artery_vein": _Part(_get_artery_vein_labels, ("mask", "classes"), artery_vein),
        "disc": _Part(lambda eye: _get_outline_mask(eye.disc), ("disc",), {1: ("disc", white)}),
        "cup": _Part(lambda eye: _get_outline_mask(eye.cup), ("cup",), {1: ("cup", white)}),
        "fov": _Part(lambda eye: eye.fov, ("fov",), {1: ("field of view", white)}),
    }
    if class_names:
        legend = {label: (name, CLASS_COLOURS[label]) for label, name in class_names.items()}
        parts["painted"] = _Part(lambda eye: eye.painted, ("painted",), legend)
    return parts


def export_labels(
    study: Study,
    output_directory: PathLike,
    *,
    accepted_only: bool = True,
    include_images: bool = False,
    progress: Callable[[int, int], object] | None = None,
) -> LabelExport:
    """Write the labels of a study's accepted images as indexed PNGs, with a manifest.

    Each of ``vessels``, ``artery_vein``, ``disc``, ``cup``, ``fov`` and ``painted`` is a
    subdirectory. ``manifest.csv`` says whether each file is model-labelled or grader-corrected,
    and ``labels.json`` names the indices. An export replaces an earlier one in the same directory.
    A file that was edited since then is moved to ``replaced``.

    Parameters
    ----------
    output_directory
        A new or empty directory, or that of an earlier export.
    accepted_only
        If False, export every image that has results and is not excluded.
    include_images
        Also write each image as an 8-bit PNG without metadata, in ``images``.
    progress
        Called with the number of completed images and their total.

    Returns
    -------
    LabelExport
        The manifest's path, the number of images, and the reason for each that failed.

    Raises
    ------
    RetsegError
        If no image qualifies or can be read, or the directory holds other files.
    """
    directory = Path(output_directory)
    records = [record for record in study.records() if _is_selected(record, accepted_only)]
    if not records:
        raise RetsegError(
            f"No image in {study.folder} is accepted yet. Accept some in Review, or export the "
            "unreviewed ones too with --all (accepted_only=False)."
            if accepted_only
            else f"{study.folder} has no image with results that is not excluded."
        )
    writer = _ExportWriter(directory)
    rows: list[ManifestRow] = []
    failures: dict[int, str] = {}
    class_names: dict[int, str] = {}
    for completed_count, record in enumerate(records, 1):
        identity = _describe_image(study, record)
        try:
            eye = study.eye(record.number)
            files = list(_encode_files(study, record.number, eye, include_images))
        except RetsegError as error:
            failures[record.number] = str(error)
            rows.append(identity | {"note": str(error)})
        else:
            class_names |= eye.class_names
            for row, content in files:
                written = (
                    writer.write(f"{row['part']}/{record.name}.png", content) if content else {}
                )
                rows.append(identity | row | written)
        if progress:
            progress(completed_count, len(records))
    if len(failures) == len(records):
        raise RetsegError(f"No image could be exported. {next(iter(failures.values()))}")
    writer.finish(rows, class_names)
    return LabelExport(directory / MANIFEST_NAME, len(records) - len(failures), failures)


def _is_selected(record: Record, accepted_only: bool) -> bool:
    if record.retired:
        return False
    if record.verdict:
        return bool(record.verdict[0])
    return not accepted_only and record.has_mask()


def _describe_image(study: Study, record: Record) -> ManifestRow:
    verdicts = [entry for entry in study.get_history(record.number) if entry.part == "verdict"]
    return dict.fromkeys(_COLUMNS) | {
        "number": record.number,
        "file": record.file,
        "page": None if record.page is None else record.page + 1,
        "accepted": "yes" if record.verdict else "no",
        "accepted_by": verdicts[-1].grader if record.verdict and verdicts else None,
        "settings": record.settings,
    }


def _encode_files(
    study: Study, number: int, eye: Eye, include_image: bool
) -> Iterator[tuple[ManifestRow, bytes | None]]:
    """Each part's columns of the manifest, and its PNG. A part that was not found has no PNG."""
    if include_image:
        yield {"part": "images"}, encode_image(normalise_image(eye.image))
    history, blank = study.get_history(number), np.zeros(eye.shape, np.uint8)
    for name, part in _list_parts(eye.class_names).items():
        labels = part.get_labels(eye)
        row: ManifestRow = {"part": name, "source": MODEL_LABELLED, "corrected_pixels": 0}
        if corrected := [
            corrected_part
            for corrected_part in part.corrections
            if corrected_part in eye.corrections
        ]:
            predicted = part.get_labels(eye.reverted(*corrected))
            labels = blank if labels is None else labels
            graders = {entry.grader for entry in history if entry.part in corrected}
            row |= {
                "source": GRADER_CORRECTED,
                "corrected_pixels": int(
                    (labels != (blank if predicted is None else predicted)).sum()
                ),
                "corrected_by": "; ".join(sorted(graders - {""})),
            }
        if labels is None:
            yield {"part": name, "note": "not found by the model"}, None
        else:
            yield row, _encode_indexed_png(labels, part.legend)


def _encode_indexed_png(labels: Array, legend: Mapping[int, tuple[str, str]]) -> bytes:
    palette = np.zeros((256, 3), np.uint8)
    for index, (_, colour) in legend.items():
        palette[index] = colours.get_rgb(colour)
    image = Image.fromarray(labels.astype(np.uint8))
    image.putpalette(palette.tobytes())
    image.save(buffer := BytesIO(), "PNG")
    return buffer.getvalue()


class _ExportWriter:
    """Writes into the output directory, and deletes only what an earlier manifest lists."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._earlier_digests: dict[str, str] = {}
        if directory.exists() and not directory.is_dir():
            raise RetsegError(f"{directory} is a file. Choose a directory for the labels.")
        if directory.exists() and any(not p.name.startswith(".") for p in directory.iterdir()):
            self._read_earlier_export()

    def _read_earlier_export(self) -> None:
        legend, manifest = self._directory / LEGEND_NAME, self._directory / MANIFEST_NAME
        if not legend.is_file() or _FORMAT not in legend.read_text("utf-8", "replace"):
            raise RetsegError(
                f"{self._directory} holds files that are not an earlier export. Choose a new or "
                "empty directory."
            )
        if manifest.is_file():
            with manifest.open(encoding="utf-8-sig", errors="replace", newline="") as file:
                rows = list(csv.DictReader(file))
            self._earlier_digests = {row.get("path") or "": row.get("sha256") or "" for row in rows}

    def write(self, relative_path: str, content: bytes) -> ManifestRow:
        """Write one PNG, and return its columns of the manifest."""
        if not (self._directory / LEGEND_NAME).exists():
            self._write_legend({})  # marks the directory, so an interrupted export can be repeated
        path, digest = self._directory / relative_path, _compute_digest(content)
        earlier_digest = self._earlier_digests.pop(relative_path, None)
        existing_digest = _compute_digest(path.read_bytes()) if path.is_file() else None
        if existing_digest not in (None, digest, earlier_digest):
            move_to_archive(path)
        if existing_digest != digest:
            with write_atomically(path) as file:
                file.write(content)
        return {"path": relative_path, "sha256": digest}

    def finish(self, rows: list[ManifestRow], class_names: Mapping[int, str]) -> None:
        """Remove the earlier export's remaining files, and write the legend and the manifest."""
        for path in list(self._directory.glob("*/*.png")):
            if digest := self._earlier_digests.get(f"{path.parent.name}/{path.name}"):
                is_unedited = _compute_digest(path.read_bytes()) == digest
                (Path.unlink if is_unedited else move_to_archive)(path)
        self._write_legend(class_names)
        write_table(self._directory / MANIFEST_NAME, rows)

    def _write_legend(self, class_names: Mapping[int, str]) -> None:
        parts = {
            name: {0: "background"} | {index: entry[0] for index, entry in part.legend.items()}
            for name, part in _list_parts(class_names).items()
        }
        with write_atomically(self._directory / LEGEND_NAME) as file:
            file.write(
                json.dumps({"format": _FORMAT, "version": 1, "parts": parts}, indent=2).encode()
            )


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
