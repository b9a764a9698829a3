"""Build and update the cells of an image's row."""

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from napari_retseg.eye.corrections import ANNOTATION_PARTS, PARTS
from napari_retseg.eye.findings import compute_class_confidence
from napari_retseg.morphometry.summary_schema import get_unit, make_empty_summary
from napari_retseg.study.archive import hash_file
from napari_retseg.study.cache_keys import RunConfiguration
from napari_retseg.study.database import Transaction
from napari_retseg.study.eye_outputs import remove_eye_tables
from napari_retseg.study.records import Record
from napari_retseg.study.regions_table import set_regions
from napari_retseg.study.rows import RESERVED_COLUMNS, UNCORRECTED, UNCORRECTED_KEYS, Row

if TYPE_CHECKING:
    from napari_retseg.eye.eye import Eye

UNREACHED = "The run was stopped before this file, or is still going. Run it again to resume."
_PENDING = "Changed, and not yet measured again."
CONVERTED = "Converted to a new pixel size. Its other tables follow when it is measured again."
_ACCEPTANCE_WITHDRAWN = "It was accepted with another mask. Review it again."
_LENGTH_POWERS = {"px": 1, "px²": 2, "/px": -1}
_ANATOMY_COLUMNS = (
    *("class_confidence", "disc_row", "disc_column", "disc_radius", "fovea_row", "fovea_column"),
)


def build_eye_cells(eye: Eye, measured: bool) -> Row:
    """What an Eye adds to its row. Unless ``measured``, that needs no anatomy."""
    cells: Row = {
        "scale": eye.predictions.scale,
        "vessels": eye.predictions.polarity,
        "image_height": eye.shape[0],
        "image_width": eye.shape[1],
        "fov_diameter": max(np.count_nonzero(eye.fov.any(axis)) for axis in (0, 1)),
    }
    if not measured:
        return cells
    disc, fovea = eye.disc, eye.fovea or (None, None)
    return cells | {
        "reason": eye.withheld or "",
        "pixel_size": get_pixel_side(eye.pixel_size),
        "quality": eye.quality.grade,
        "quality_score": eye.quality.score,
        "quality_reasons": "; ".join(eye.quality.reasons),
        "doubts": "; ".join(eye.doubts),
        "measured_region": eye.measured_region,
        "side": eye.side or "",
        "class_confidence": compute_class_confidence(eye),
        "disc_row": disc and disc.row,
        "disc_column": disc and disc.column,
        "disc_radius": disc and disc.radius,
        "fovea_row": fovea[0],
        "fovea_column": fovea[1],
        **eye.summary,
    }


def compute_uncorrected_cells(eye: Eye) -> Row:
    """The headline numbers that ``eye`` has without its corrections."""
    automatic = eye.reverted(*(part for part in PARTS if part not in ANNOTATION_PARTS))
    summary = (eye if automatic.corrections == eye.corrections else automatic).summary
    return {UNCORRECTED + key: summary[key] for key in UNCORRECTED_KEYS}


def get_uncorrected_cells(row: Row) -> Row:
    return {
        name: value
        for name, value in row.items()
        if name.startswith(UNCORRECTED) and name in RESERVED_COLUMNS
    }


def convert_lengths(cells: Row, pixel_size: float | None) -> Row:
    """``cells`` as they are with another ``pixel_size``, for square pixels."""
    ratio = (pixel_size or 1) / (cells.get("pixel_size") or 1)
    converted = dict(cells, pixel_size=pixel_size)
    if cells.get("unit"):
        converted["unit"] = "um" if pixel_size else "px"
    for name, value in cells.items():
        unit = "px²" if name.endswith("_area") else get_unit(name.removeprefix(UNCORRECTED), "px")
        if unit in _LENGTH_POWERS and value is not None:
            converted[name] = value * ratio ** _LENGTH_POWERS[unit]
    return converted


def get_pixel_side(size: object) -> float | None:
    """The side of a square pixel with the same area."""
    return None if size is None else float(np.sqrt(np.prod(np.broadcast_to(np.array(size), 2))))


def set_result_row(store: Transaction, record: Record, cells: Row) -> None:
    """The row of a photograph that has results."""
    remove_eye_tables(store)
    corrected = _list_corrected_parts(record)
    retained = f"Its corrections were kept: {', '.join(corrected)}." if corrected else ""
    if record.withdrawn_acceptance is not None:
        retained = f"{_ACCEPTANCE_WITHDRAWN} {retained}".strip()
    present = {*record.outputs, "mask"}
    row = {
        **cells,
        "status": "edited" if corrected else "ok",
        "reason": cells.get("reason") or retained,
        **{
            kind: record.get_output_path(kind) if kind in present else ""
            for kind in record.requested_outputs
        },
        **_get_provenance_cells(store, record.settings),
    }
    if record.measured_by:
        row["version"] = record.measured_by
    store.set_row(record.number, row | _build_record_cells(record))


def set_failed_row(store: Transaction, record: Record, reason: str, settings: str = "") -> None:
    set_regions(store, record.number, None)
    remove_eye_tables(store)
    row = {"status": "failed", "reason": reason, **dict.fromkeys(record.requested_outputs, "")}
    row |= _get_provenance_cells(store, settings)
    if "mask" in record.corrected:
        row["mask"] = record.get_output_path("mask")
    store.set_row(record.number, row | _build_record_cells(record))


def set_pending_row(store: Transaction, record: Record) -> None:
    """Clear the measurements of ``record``, so that a crash cannot leave stale values."""
    row = store.get_row(record.number)
    _remove_derived_tables(store, record)
    if row.get("status") == "failed":
        update_row(store, record)
    elif row:
        cells = get_result_cells(store, record, row)
        measured = (
            *make_empty_summary(rings=True),
            *_ANATOMY_COLUMNS,
            *_list_class_columns(store, record),
        )
        numbers = {key: None for key in measured if key in row}
        texts = {key: "" for key in ("doubts", "side") if key in row}
        set_result_row(
            store, record, cells | numbers | texts | {"reason": _PENDING if numbers else ""}
        )


def update_row(store: Transaction, record: Record) -> None:
    """After an image has moved, or its metadata, pixel size or verdict has changed."""
    row = store.get_row(record.number)
    if not row:
        set_failed_row(store, record, UNREACHED)
        return
    cells = get_result_cells(store, record, row)
    if row.get("reason", "").startswith(_ACCEPTANCE_WITHDRAWN) and record.verdict:
        cells["reason"] = row["reason"].removeprefix(_ACCEPTANCE_WITHDRAWN).strip()
    store.set_row(record.number, cells | _build_record_cells(record))
    if not record.row_key and "pixel_size" in row:
        _apply_pixel_size(store, record, cells)


def get_result_cells(store: Transaction, record: Record, row: Row) -> Row:
    """The cells of ``row`` that are not the user's metadata."""
    classes = _list_class_columns(store, record)
    return {
        name: value for name, value in row.items() if name in RESERVED_COLUMNS or name in classes
    }


def _apply_pixel_size(store: Transaction, record: Record, cells: Row) -> None:
    """Convert the lengths of an outdated row to its current pixel size, which needs no image."""
    size = RunConfiguration.load(store, record.settings).get_pixel_size(record)
    if get_pixel_side(size) == cells["pixel_size"]:
        return
    record.uncorrected_key = ""
    if record.spacing and len(set(record.spacing)) > 1:  # lengths then depend on direction
        cleared = dict.fromkeys(get_uncorrected_cells(cells)) | {"pixel_size": get_pixel_side(size)}
        store.set_row(record.number, cells | cleared)
        set_pending_row(store, record)
    else:
        _remove_derived_tables(store, record)
        reason = CONVERTED if cells.get("unit") else cells["reason"]
        set_result_row(
            store, record, convert_lengths(cells, get_pixel_side(size)) | {"reason": reason}
        )
    store.set_record(record)


def _remove_derived_tables(store: Transaction, record: Record) -> None:
    """Delete the image's segment and region tables. A file that the user has edited stays."""
    set_regions(store, record.number, None)
    path = store.directory / record.get_output_path("segments")
    if "segments" in record.outputs and hash_file(path) == record.outputs["segments"]:
        with suppress(PermissionError):  # a spreadsheet has it open
            path.unlink()
            del record.outputs["segments"]


def _list_class_columns(store: Transaction, record: Record) -> list[str]:
    return store.get_entry(record.settings, {}).get("classifier", {}).get("columns", [])


def _list_corrected_parts(record: Record) -> list[str]:
    return [part for part in record.corrected if part not in ANNOTATION_PARTS]


def _get_provenance_cells(store: Transaction, name: str) -> Row:
    settings = store.get_entry(name, {})
    return {key: settings[key] for key in ("method", "version") if key in settings} | {
        "settings": name
    }


def _build_record_cells(record: Record) -> Row:
    accepted, reason = record.verdict or (None, "")
    return {
        "number": record.number,
        "file": record.file,
        "page": None if record.page is None else record.page + 1,
        **{name: value for name, value in record.metadata.items() if name != "pixel_size"},
        "content": f"sha256:{record.content[:16]}" if record.content else "",
        "duplicate_of": record.duplicate_of,
        "corrected": ", ".join(_list_corrected_parts(record)),
        "grader": ", ".join(record.graders),
        "verdict": {None: "", True: "accepted", False: "excluded"}[accepted],
        "verdict_reason": reason,
    }
