"""Blind readings of a study, and the comparison of readings.

Reading 0 is the automatic one and reading 1 the study's own. Each further reading is a study in
``readings/<number>``, which holds the predictions for its images and none of the study's
corrections, verdicts or metadata.
"""

import random
from dataclasses import dataclass, replace
from itertools import count
from typing import TYPE_CHECKING, Any

from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.correction_store import Author
from napari_retseg.eye.serialisation import pack_part
from napari_retseg.study import mask_sync
from napari_retseg.study.archive import Archive
from napari_retseg.study.cache_keys import RunConfiguration, get_release
from napari_retseg.study.correction_writer import replace_corrections
from napari_retseg.study.database import PREDICTED, Store, Transaction
from napari_retseg.study.records import Record
from napari_retseg.study.regions_table import get_regions, set_regions
from napari_retseg.study.row_cells import (
    convert_lengths,
    get_result_cells,
    set_result_row,
    update_row,
)
from napari_retseg.study.rows import UNCORRECTED, UNCORRECTED_KEYS
from napari_retseg.study.stored_classifier import (
    load_classifier,
    save_classifier,
)

if TYPE_CHECKING:
    from pandas import DataFrame

    from napari_retseg.study.study import Study

READINGS = "readings"
AUTOMATIC, MAIN = 0, 1
COMPARED = ("crae", "crve", "avr", "major_width", "vertical_cup_disc_ratio")
"""The numbers whose difference between two readings calls for a decision."""
_DECISIONS = "decisions"
"""The key of the stored headline cells that each decided image had before its first decision."""
_HEADLINE_CELLS = ("grader", "verdict", "corrected", "unit", "pixel_size", *UNCORRECTED_KEYS)
_LOCATION_FIELDS = ("file", "content", "stat_signature")


@dataclass(frozen=True)
class Reading:
    """The progress of one blind reading."""

    number: int
    grader: str
    image_count: int
    finished_count: int
    """The images that have a verdict."""


def get_reading_store(store: Store, reading: int) -> Store:
    return Store(store.directory / READINGS / str(reading))


def list_readings(store: Store) -> list[Reading]:
    readings = []
    for number in sorted(
        int(p.name) for p in store.directory.glob(f"{READINGS}/*") if p.name.isdigit()
    ):
        if (blind := get_reading_store(store, number)).exists():
            with blind.begin_read() as stored:
                records, grader = stored.list_records(), stored.get_entry("reading")["grader"]
            finished_count = sum(record.verdict is not None for record in records)
            readings.append(Reading(number, grader, len(records), finished_count))
    return readings


def find_unfinished_reading(store: Store, grader: str) -> int | None:
    """Return the number of ``grader``'s last reading, if some of its images have no verdict."""
    last = next((r for r in reversed(list_readings(store)) if r.grader == grader), None)
    return last.number if last and last.finished_count < last.image_count else None


def create_reading(store: Store, grader: str, sample: int | None, seed: int | None) -> int:
    """Copy the predictions of ``sample`` random images, or of all. Returns the reading's number."""
    if not grader:
        raise RetsegError("A blind reading needs a grader's name: give grader= or --grader.")
    with store.begin_read() as stored:
        if stored.get_entry("task") != "segment" or stored.get_entry("reading"):
            raise RetsegError(f"{store.directory} is not a study made by retseg segment.")
        records = [
            record
            for record in stored.list_records()
            if "mask" in record.part_keys and not (record.retired or record.duplicate_of)
        ]
    if not records or (sample is not None and not 1 <= sample <= len(records)):
        raise RetsegError(f"sample must be between 1 and {len(records)} images, got {sample}.")
    if sample is not None:
        records = random.Random(seed).sample(records, sample)
    with store.lock("readings"):
        number = next(
            n for n in count(MAIN + 1) if not get_reading_store(store, n).directory.exists()
        )
        blind = get_reading_store(store, number)
        (blind.directory / "masks").mkdir(parents=True)
    with blind.begin_create() as target:
        target.set_entry("task", "segment")
        target.set_entry("reading", {"number": number, "grader": grader})
        for record in records:
            with store.begin_read() as source:
                _copy_uncorrected(source, target, source.get_record(record.number))
    return number


def _copy_uncorrected(source: Transaction, target: Transaction, original: Record) -> None:
    configuration = RunConfiguration.load(source, original.settings)
    configuration.save(target)
    if classifier := load_classifier(source, configuration):
        save_classifier(target, classifier)
    record = replace(
        original,
        **_get_shared_fields(source, original),
        corrected=[],
        graders=[],
        verdict=None,
        withdrawn_acceptance=None,
        corrected_fov=None,
        uncorrected_key="",
        requested_outputs=["mask"],
        outputs={},
        mask_file=None,
        is_mask_file_stale=True,
        edited_elsewhere=False,
    )
    is_reusable = (
        original.row_key and original.measured_by == get_release() and not original.corrected
    )
    record.row_key = configuration.get_row_key(record) if is_reusable else ""
    target.set_parts(record.number, PREDICTED, source.get_parts(record.number, PREDICTED))
    mask_sync.write_mask_file(target, record)
    cells = get_result_cells(source, record, source.get_row(record.number)) if is_reusable else {}
    if is_reusable:
        set_regions(target, record.number, get_regions(source, record.number))
    set_result_row(
        target, record, {k: v for k, v in cells.items() if k not in original.requested_outputs}
    )


def _get_shared_fields(source: Transaction, original: Record) -> dict[str, Any]:
    """The fields of a reading's record that follow the study's: the location and pixel size."""
    size = RunConfiguration.load(source, original.settings).get_pixel_size(original)
    relative = original.relative and f"../../{original.relative}"
    fields = {name: getattr(original, name) for name in _LOCATION_FIELDS}
    return fields | {"relative": relative, "metadata": {"pixel_size": size}}


def synchronise_reading(store: Store, reading: int) -> Store:
    """Give a reading the study's current locations and pixel sizes, and return its store."""
    blind = get_reading_store(store, reading)
    if not blind.exists():
        raise RetsegError(f"{store.directory} has no blind reading with the number {reading}.")
    with blind.begin_read() as stored:
        records = stored.list_records()
    with store.begin_read() as source:
        pairs = [(record, source.get_record(record.number)) for record in records]
        shared = [(r, _get_shared_fields(source, o)) for r, o in pairs if r.pixels == o.pixels]
    for listed, fields in shared:
        if any(getattr(listed, name) != value for name, value in fields.items()):
            with blind.begin_write() as stored:
                record = stored.get_record(listed.number)
                if record.metadata != fields["metadata"]:
                    record.invalidate()
                vars(record).update(fields)
                stored.set_record(record)
                update_row(stored, record)
    return blind


def open_readings_of_image(study: Study, number: int) -> dict[int, Study]:
    """Return ``study`` and the blind readings that have corrected or judged image ``number``."""
    opened = {MAIN: study}
    for reading in study.readings:
        blind = study.open_reading(reading.number)
        if any(record.number == number and record.corrected for record in blind.records()):
            opened[reading.number] = blind
    return opened


def load_reading_table(study: Study) -> DataFrame:
    """Return a row for each image and reading, after measuring any outdated rows."""
    if readings := study.readings:
        study.refresh()
    tables = {r.number: _load_undecided_table(study.open_reading(r.number).store) for r in readings}
    return _combine_tables(_load_undecided_table(study.store), tables)


def _load_undecided_table(store: Store) -> DataFrame:
    """Return the rows as they were before any decision, each in its own unit."""
    import pandas as pd

    with store.begin_read() as stored:
        decisions = stored.get_entry(_DECISIONS, {})
        rows = [stored.get_row(r.number) for r in stored.list_records() if not r.retired]
    for row in rows:
        if earlier := decisions.get(str(row["number"])):
            row |= convert_lengths(earlier, row.get("pixel_size"))
    return pd.DataFrame(rows)


def _combine_tables(main: DataFrame, blind_tables: dict[int, DataFrame]) -> DataFrame:
    import pandas as pd

    keys = list(UNCORRECTED_KEYS)
    columns = ["number", "reading", "grader", "verdict", "unit", *keys]
    automatic = main.reindex(columns=["number", "unit", *keys]).assign(grader="", verdict="")
    is_corrected = main["corrected"] != ""
    uncorrected = main.reindex(columns=[UNCORRECTED + key for key in keys]).set_axis(keys, axis=1)
    automatic.loc[is_corrected, keys] = uncorrected[is_corrected]
    frames = [automatic.assign(reading=AUTOMATIC)]
    for reading, table in {MAIN: main, **blind_tables}.items():
        is_read = (table["corrected"] != "") | (table["verdict"] != "")
        is_same_image = table["content"].isin(main["content"])
        frames.append(table[is_read & is_same_image].assign(reading=reading))
    combined = pd.concat([frame.reindex(columns=columns) for frame in frames])
    combined = combined.fillna({"grader": "", "unit": ""})
    return combined.sort_values(["number", "reading"], ignore_index=True)


def find_disagreements(study: Study, tolerance: float) -> list[int]:
    """Return the undecided images whose graders differ in exclusion or by over ``tolerance``."""
    table, decided = load_reading_table(study), [*map(int, study.store.get_entry(_DECISIONS, {}))]
    graded = table[(table["reading"] != AUTOMATIC) & ~table["number"].isin(decided)]
    numbers = graded.groupby("number")[list(COMPARED)]
    differs = ((numbers.max() - numbers.min()) > tolerance * numbers.mean()).any(axis=1)
    is_excluded = (graded["verdict"] == "excluded").groupby(graded["number"])
    differs |= is_excluded.nunique() > 1
    return [int(number) for number in differs.index[differs]]


def adopt_reading(study: Study, chosen: Study, number: int, archive: Archive) -> None:
    """Mark image ``number`` as decided, and give it the corrections of the reading ``chosen``."""
    eye, row = chosen.eye(number), study.finish(number)
    earlier = {str(number): {name: row.get(name) for name in _HEADLINE_CELLS}}
    with study.store.begin_write() as stored:
        stored.set_entry(_DECISIONS, earlier | stored.get_entry(_DECISIONS, {}))
        if chosen is not study:
            record = stored.get_record(number)
            mask_sync.import_or_archive_file(stored, record, archive)
            packed = dict.fromkeys(record.corrected) | eye.corrections.packed
            if pack_part("mask", eye.mask) != stored.get_parts(number, PREDICTED).get("mask"):
                packed["mask"] = pack_part("mask", eye.mask)
            replace_corrections(stored, record, packed, Author(study.grader, "decision"))
            record.graders = [chosen.grader]
            stored.set_record(record)
            update_row(stored, record)
    mask_sync.update_mask_files(study.store, [number])
