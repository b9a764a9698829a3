"""Match inputs to a study's records by content. Paths only break ties."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from napari_retseg.core.errors import RetsegError
from napari_retseg.io.image_id import compute_image_id
from napari_retseg.io.image_info import PlaneInfo
from napari_retseg.io.image_reader import read_image
from napari_retseg.study.archive import get_stat_signature, hash_file
from napari_retseg.study.database import Store
from napari_retseg.study.records import Record
from napari_retseg.study.row_cells import update_row

_FILES_PER_CHUNK = 64  # between two checks for cancellation


@dataclass
class ScannedInput:
    """One input of a run."""

    plane: PlaneInfo
    content: str
    """Empty if the file cannot be read."""
    stat_signature: str | None
    record: Record | None = None
    """The photograph that it is, if the study knows it."""


def hash_inputs(
    planes: Sequence[PlaneInfo], records: Iterable[Record], check_cancelled: Callable[[], object]
) -> list[ScannedInput]:
    """Find each input's digest. A file that has not changed since it was recorded is not read."""
    recorded = {
        (record.file, record.stat_signature): record.content
        for record in records
        if record.stat_signature
    }
    signatures = {
        file: get_stat_signature(file) for file in dict.fromkeys(plane.file for plane in planes)
    }
    contents = {
        file: recorded.get((str(file), signature or "")) for file, signature in signatures.items()
    }
    unread = [file for file, content in contents.items() if not content]
    with ThreadPoolExecutor(4) as pool:
        for start in range(0, len(unread), _FILES_PER_CHUNK):
            check_cancelled()
            chunk = unread[start : start + _FILES_PER_CHUNK]
            contents.update(zip(chunk, pool.map(hash_file, chunk), strict=True))
    return [
        ScannedInput(plane, contents[plane.file] or "", signatures[plane.file]) for plane in planes
    ]


def locate_image(record: Record, study_directory: Path) -> Path | None:
    """A file that holds the photograph now."""
    for location in record.iterate_locations(study_directory):
        is_unchanged = (
            record.stat_signature
            and str(location) == record.file
            and get_stat_signature(location) == record.stat_signature
        )
        if is_unchanged or (location.is_file() and hash_file(location) == record.content):
            return location
    return None


def match_inputs_to_records(
    scanned_inputs: Sequence[ScannedInput],
    records: Sequence[Record],
    study_directory: Path,
    check_cancelled: Callable[[], object],
) -> list[Record]:
    """Set the ``record`` of each input that has one. Returns the unmatched records."""
    # Among identical photographs, a corrected one is matched first.
    unmatched = sorted(records, key=lambda record: not record.corrected)

    def assign_records(
        get_record_key: Callable[[Record], Hashable],
        get_input_key: Callable[[ScannedInput], Hashable],
        is_available: Callable[[Record, ScannedInput], bool] = lambda record, scanned: True,
    ) -> None:
        pending = [scanned for scanned in scanned_inputs if scanned.record is None]
        records_by_key = defaultdict(list)
        for record in unmatched if pending else ():
            records_by_key[get_record_key(record), record.page].append(record)
        for scanned in pending if records_by_key else ():
            candidates = records_by_key.get((get_input_key(scanned), scanned.plane.page), [])
            scanned.record = next((r for r in candidates if is_available(r, scanned)), None)
            if scanned.record:
                candidates.remove(scanned.record)
        claimed = {scanned.record.number for scanned in pending if scanned.record}
        unmatched[:] = [record for record in unmatched if record.number not in claimed]

    assign_records(lambda r: (r.content, r.file), lambda s: (s.content, str(s.plane.file)))
    assign_records(
        lambda r: (r.content, next(r.iterate_locations(study_directory))),
        lambda s: (s.content, s.plane.file),
    )
    # A file that cannot be read now, or never could, is matched by its path.
    assign_records(
        lambda r: r.file,
        lambda s: str(s.plane.file),
        lambda r, s: not r.retired and not (r.content and s.content),
    )
    copied = _find_copied_directories(scanned_inputs, records) if unmatched else set()

    def has_moved(record: Record, scanned: ScannedInput) -> bool:
        """If not, the input is a duplicate of an image that is still at its recorded path."""
        if not record.content:
            return False
        if Path(record.file).parent in copied or record.retired:
            return True
        location = locate_image(record, study_directory)
        return location is None or location.samefile(scanned.plane.file)

    for depth in 2, 1, 0:  # the same directory and name, the same name, any name
        assign_records(
            lambda r: (r.content, Path(r.file).parts[::-1][:depth]),  # noqa: B023
            lambda s: (s.content, s.plane.file.parts[::-1][:depth]),  # noqa: B023
            has_moved,
        )
    if any(scanned.record is None for scanned in scanned_inputs):
        files = {scanned.plane.file for scanned in scanned_inputs}
        missing = {
            record.number: record
            for record in unmatched
            if record.pixels
            and (
                record.corrected
                if record.retired
                else _is_missing_or_replaced(record, study_directory, files)
            )
        }
        shapes = {tuple(record.shape) for record in missing.values()}

        def get_image_id(scanned: ScannedInput) -> str | None:
            """Removing tags, as anonymising does, changes a file but not its photograph."""
            check_cancelled()
            return _read_image_id(scanned.plane) if scanned.plane.shape[:2] in shapes else None

        if missing:
            assign_records(lambda r: r.pixels if r.number in missing else "", get_image_id)
    return unmatched


def find_numbers(store: Store, planes: Sequence[PlaneInfo]) -> list[int | None]:
    """Return the number of the study's image that each plane is, or is a copy of."""
    records, scanned_inputs = _match_planes(store, planes)
    copies = {(r.content, r.page): r.number for r in reversed(records) if r.content}
    return [
        s.record.number if s.record else copies.get((s.content, s.plane.page))
        for s in scanned_inputs
    ]


def relocate_images(store: Store, planes: Sequence[PlaneInfo]) -> int:
    """Record the location of each plane that is one of the study's images. Returns their count."""
    matches = [(s, s.record) for s in _match_planes(store, planes)[1] if s.record and s.content]
    study_directory = store.directory.resolve()
    relative_paths: dict[Path, str] = {}
    with store.begin_write() as stored:
        for scanned, listed in matches:
            record, file = stored.get_record(listed.number), scanned.plane.file
            record.content, record.stat_signature = scanned.content, scanned.stat_signature
            record.file, record.retired = str(file), False
            record.relative = get_relative_path(file, study_directory, relative_paths)
            stored.set_record(record)
            update_row(stored, record)
    return len(matches)


def _match_planes(
    store: Store, planes: Sequence[PlaneInfo]
) -> tuple[list[Record], list[ScannedInput]]:
    with store.begin_read() as stored:
        records = stored.list_records()
    scanned_inputs = hash_inputs(planes, records, lambda: None)
    match_inputs_to_records(scanned_inputs, records, store.directory.resolve(), lambda: None)
    return records, scanned_inputs


def _is_missing_or_replaced(record: Record, study_directory: Path, files: Collection[Path]) -> bool:
    """Whether its likeliest path is missing, or holds one of this run's other ``files``."""
    location = next(record.iterate_locations(study_directory))
    return location in files or Path(record.file) in files or not location.exists()


def _find_copied_directories(
    scanned_inputs: Sequence[ScannedInput], records: Sequence[Record]
) -> set[Path]:
    """Return the recorded directories of which most images are inputs at other paths."""
    unmatched_contents = {scanned.content for scanned in scanned_inputs if scanned.record is None}
    if not unmatched_contents:
        return set()
    majority: Counter[Path] = Counter()
    for record in records:
        if not record.retired:
            majority[Path(record.file).parent] += 1 if record.content in unmatched_contents else -1
    return set(+majority)


def _read_image_id(plane: PlaneInfo) -> str | None:
    try:
        return compute_image_id(read_image(plane.file, plane.page or 0))
    except RetsegError:
        return None


def get_relative_path(file: Path, study_directory: Path, cache: dict[Path, str]) -> str:
    """Return the path from a study to ``file``. ``cache`` saves resolving each directory again."""
    if file.parent not in cache:
        try:
            relative = os.path.relpath(file.parent.resolve(), study_directory)
        except ValueError:  # on another drive
            relative = str(file.parent)
        cache[file.parent] = Path(relative).as_posix()
    return f"{cache[file.parent]}/{file.name}"
