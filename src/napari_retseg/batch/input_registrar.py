"""The start of a run: give each input a record and a row, and retire the missing images."""

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.correction_store import Author
from napari_retseg.io.image_info import PlaneInfo
from napari_retseg.io.output_names import (
    assign_output_names,
    compute_max_name_length,
    fold_name,
    list_candidate_names,
)
from napari_retseg.study import mask_sync
from napari_retseg.study.archive import OUTPUTS, Archive
from napari_retseg.study.correction_writer import replace_corrections
from napari_retseg.study.database import ACCEPTED, CORRECTED, RELEASED_STORE, Store, Transaction
from napari_retseg.study.input_match import (
    ScannedInput,
    get_relative_path,
    hash_inputs,
    match_inputs_to_records,
)
from napari_retseg.study.records import Record
from napari_retseg.study.recovery import match_existing_masks
from napari_retseg.study.result_writer import archive_results
from napari_retseg.study.row_cells import update_row


@dataclass
class InputRegistrar:
    store: Store
    archive: Archive
    task: str
    """Either "segment" or "measure". The inputs of the second are masks."""
    notify: Callable[[str], object]

    def register_inputs(
        self,
        planes: Sequence[PlaneInfo],
        searched_directories: Collection[Path],
        check_cancelled: Callable[[], object],
    ) -> list[int]:
        """Return each plane's number. ``searched_directories`` were listed to find the planes."""
        check_cancelled()
        self._resolved_directory = self.store.directory.resolve()
        records: list[Record] = []
        if has_store := self.store.exists():
            with self.store.begin_read() as stored:
                records = stored.list_records()
                if (task := stored.get_entry("task")) != self.task:
                    raise RetsegError(
                        f"{self.store.directory} holds the results of retseg {task}. "
                        "Choose another output directory."
                    )
        scanned_inputs = hash_inputs(planes, records, check_cancelled)
        unmatched = match_inputs_to_records(
            scanned_inputs, records, self._resolved_directory, check_cancelled
        )
        names: dict[int, str] = {}
        if not has_store and self.task == "segment":
            names = match_existing_masks(self.store.directory, scanned_inputs, self.notify)
        with self.store.begin_create() as stored:
            stored.set_entry("task", self.task)
            reusable = self._retire_missing(stored, unmatched, scanned_inputs, searched_directories)
            names |= {index: record.name for index, record in reusable.items()}
            numbers = {index: record.number for index, record in reusable.items()}
            new = self._add_records(stored, scanned_inputs, records, names, numbers)
            self._update_records(stored, scanned_inputs, unmatched, new)
        # A released ledger is out of date from here on, and must never be migrated again.
        self.archive.copy_file(RELEASED_STORE)
        (self.store.directory / RELEASED_STORE).unlink(missing_ok=True)
        return [scanned.record.number for scanned in scanned_inputs if scanned.record]

    def _retire_missing(
        self,
        store: Transaction,
        unmatched: list[Record],
        scanned_inputs: Sequence[ScannedInput],
        searched_directories: Collection[Path],
    ) -> dict[int, Record]:
        """Retire the images that are missing from the locations that this run searched.

        Returns the uncorrected records whose path now holds another image, by that input's index.
        """
        if not unmatched:
            return {}
        new = {
            (s.plane.file, s.plane.page): i for i, s in enumerate(scanned_inputs) if not s.record
        }
        files = {scanned.plane.file for scanned in scanned_inputs}
        # A directory that has moved was searched too, at its new location.
        origins = {
            Path(s.record.file).parent for s in scanned_inputs if s.record and searched_directories
        }
        reusable, removed_count = {}, 0
        for record in unmatched:
            if record.retired:
                continue
            locations = list(record.iterate_locations(self._resolved_directory))
            replaced = not files.isdisjoint(locations)
            was_searched = any(
                p.parent in origins or not set(p.parents).isdisjoint(searched_directories)
                for p in locations
            )
            if not (replaced or (was_searched and not any(map(Path.exists, locations)))):
                continue
            record.retired = True
            record = store.get_record(record.number)  # a viewer may have corrected it since
            has_corrections = (
                record.corrected
                or store.log.get_revision(record.number)
                or mask_sync.has_mask_file_changed(store.directory, record)
            )
            replacement_index = next(
                (new.pop((p, record.page)) for p in locations if (p, record.page) in new), None
            )
            if record.settings:
                self.archive.archive_tables()
            store.remove_row(record.number)
            if replacement_index is not None and not has_corrections:
                self._clear_results(store, record)
                reusable[replacement_index] = record
                continue
            removed_count += 1
            record.retired, record.row_key = True, ""
            store.set_record(record)
            if has_corrections:
                self.notify(
                    f"{record.get_plane().name} {'has changed' if replaced else 'is gone'}, so its "
                    f"corrections and {record.get_output_path('mask')} are kept "
                    "for when it comes back."
                )
        if removed_count:
            self.notify(f"Rows removed, since their files are gone or changed: {removed_count}.")
        return reusable

    def _clear_results(self, store: Transaction, record: Record) -> None:
        if record.settings:
            archive_results(record, self.archive)
        for kind in record.requested_outputs:
            (store.directory / record.get_output_path(kind)).unlink(missing_ok=True)
        store.remove_parts(record.number)

    def _add_records(
        self,
        store: Transaction,
        scanned_inputs: Sequence[ScannedInput],
        records: Sequence[Record],
        names: dict[int, str],
        numbers: dict[int, int],
    ) -> set[int]:
        """Give new photographs a record, with names that nothing in the directory has."""
        for index, scanned in enumerate(scanned_inputs):
            if scanned.record and not scanned.record.name:  # a released run failed on it
                numbers[index], scanned.record = scanned.record.number, None
        new = [index for index, scanned in enumerate(scanned_inputs) if scanned.record is None]
        if not new:
            return set()
        taken = [record.name for record in records]
        for pattern in OUTPUTS.values():
            taken += [path.stem for path in store.directory.glob(pattern.format("*"))]
        new_names = assign_output_names(
            [scanned.plane for scanned in scanned_inputs],
            taken,
            compute_max_name_length(store.directory),
        )
        last_number = max((record.number for record in records), default=0)
        for index in new:
            if index not in numbers:
                numbers[index] = last_number = last_number + 1
            record = Record(numbers[index], names.get(index, new_names[index]))
            record.requested_outputs = ["mask"] if self.task == "segment" else ["segments"]
            store.set_record(record)
            scanned_inputs[index].record = record
        return {numbers[index] for index in new}

    def _update_records(
        self,
        store: Transaction,
        scanned_inputs: Sequence[ScannedInput],
        unmatched: list[Record],
        new: set[int],
    ) -> None:
        """Record where each photograph is now, and which are copies of another."""
        keys = {r.number: (r.content, r.page) for r in unmatched if not r.retired}
        keys |= {s.record.number: (s.content, s.plane.page) for s in scanned_inputs if s.record}
        first = {key: number for number, key in sorted(keys.items(), reverse=True) if key[0]}
        orphans = self._find_orphan_masks(scanned_inputs, unmatched)
        relative_paths: dict[Path, str] = {}
        for scanned in scanned_inputs:
            assert scanned.record
            number, plane = scanned.record.number, scanned.plane
            original = first.get(keys[number], number)
            fields = self._read_file_fields(scanned, relative_paths)
            if orphans and not (store.directory / scanned.record.get_output_path("mask")).exists():
                # The mask may have been renamed along with its photograph.
                candidates = (
                    orphans.pop(n)
                    for n in map(fold_name, list_candidate_names(plane))
                    if n in orphans
                )
                if scanned.record.mask_file and (name := next(candidates, None)):
                    fields |= {"name": name, "row_key": ""}
            changes = {
                key for key, value in fields.items() if getattr(scanned.record, key) != value
            }
            if changes:
                record = store.get_record(number)
                vars(record).update(fields)
                vars(scanned.record).update(fields)
                store.set_record(record)
                if changes != {"stat_signature"}:
                    update_row(store, record)
                if number in new and original != number and original not in new:
                    self._copy_corrections(store, record, store.get_record(original))
        records = [*unmatched, *(scanned.record for scanned in scanned_inputs if scanned.record)]
        mark_duplicates(store, records, by_pixels=self.task == "segment")
        if orphans:
            examples = ", ".join(f"masks/{name}" for name in list(orphans.values())[:5])
            self.notify(f"Not used, since they belong to no photograph: {examples}.")

    def _read_file_fields(
        self, scanned: ScannedInput, relative_paths: dict[Path, str]
    ) -> dict[str, object]:
        """The fields of a record that follow from its file, as far as that can be read."""
        plane = scanned.plane
        fields: dict[str, object] = {
            "file": str(plane.file),
            "relative": get_relative_path(plane.file, self._resolved_directory, relative_paths),
            "page": plane.page,
            "retired": False,
        }
        if scanned.content:
            fields |= {"content": scanned.content, "stat_signature": scanned.stat_signature}
        if not plane.error:
            fields["shape"] = list(plane.shape[:2])
        if not plane.error and self.task == "segment":
            fields["spacing"] = list(plane.spacing) if plane.spacing else None
            fields["laterality"] = plane.laterality
        return fields

    def _find_orphan_masks(
        self, scanned_inputs: Sequence[ScannedInput], unmatched: list[Record]
    ) -> dict[str, str]:
        """The files in ``masks`` that no photograph owns, less the suffix if that is ``.png``."""
        directory = self.store.directory / "masks"
        if self.task != "segment" or not directory.is_dir():
            return {}
        records = [*unmatched, *(scanned.record for scanned in scanned_inputs if scanned.record)]
        owned = {fold_name(f"{record.name}.png") for record in records}
        files = [
            e.name for e in os.scandir(directory) if e.is_file() and not e.name.startswith(".")
        ]
        names = [
            name.removesuffix(".png") for name in sorted(files) if fold_name(name) not in owned
        ]
        return {fold_name(name): name for name in names}

    def _copy_corrections(self, store: Transaction, record: Record, original: Record) -> None:
        """A copy of a corrected photograph starts with its corrections."""
        try:
            mask_sync.import_mask_file(store, original, self.archive)
        except RetsegError:  # it is reported in the original's row
            return
        if corrections := store.get_parts(original.number, CORRECTED):
            replace_corrections(store, record, corrections, Author(source="duplicate"))
            store.set_parts(record.number, ACCEPTED, store.get_parts(original.number, ACCEPTED))


def mark_duplicates(store: Transaction, records: Sequence[Record], by_pixels: bool = True) -> None:
    """Set ``duplicate_of`` for each record whose file, or pixels, an earlier record has too."""
    present = sorted((r for r in records if r.content and not r.retired), key=lambda r: r.number)
    image_ids = {(r.content, r.page): r.pixels for r in present if r.pixels and by_pixels}
    first_numbers: dict[object, int] = {}
    for listed in present:
        key = listed.content, listed.page
        first = first_numbers.setdefault(image_ids.get(key, key), listed.number)
        original = None if first == listed.number else first
        if original != listed.duplicate_of:
            record = store.get_record(listed.number)
            record.duplicate_of = original
            store.set_record(record)
            update_row(store, record)
