"""The user's autosave database, in which unsaved corrections outlive their window.

It has the ``parts`` and ``corrections`` tables of a study. A row of ``drafts`` takes the place of
a study's image: it is one plane of one layer. No file name and no image pixel is stored.
"""

import json
import os
import sqlite3
import threading
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from platformdirs import user_data_path

from napari_retseg.core.array_types import Array
from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.correction_files import DIRECTORY_NAMES, ClassDefinitions
from napari_retseg.eye.correction_store import (
    LOG_SCHEMA,
    PARTS_SCHEMA,
    Author,
    Commit,
    Correction,
    CorrectionLog,
)
from napari_retseg.eye.corrections import Corrections
from napari_retseg.eye.eye import Eye
from napari_retseg.eye.image_planes import ImagePlanes, compute_file_fingerprint
from napari_retseg.eye.serialisation import pack_arrays, unpack_arrays
from napari_retseg.stacks.plane_stack import Index

FORMAT = 2
"""The database's ``user_version``. Format 1 was one ``.npz`` file for each draft."""
DIRECTORY_VARIABLE = "RETSEG_UNSAVED"
LABELS = "labels"
"""In place of a part's name: a Labels layer that is not part of an Eye."""

_FILE_NAME = "autosave.sqlite"
_BUSY_TIMEOUT_SECONDS = 10
_SCHEMA = (
    "CREATE TABLE drafts (number INTEGER PRIMARY KEY AUTOINCREMENT, layer_id TEXT, plane TEXT,"
    " part TEXT, image_id TEXT, file_fingerprint TEXT, format INTEGER, write_time REAL,"
    " class_definitions TEXT, layer_values BLOB, UNIQUE (layer_id, plane))",
    PARTS_SCHEMA,
    *LOG_SCHEMA,
    f"PRAGMA user_version = {FORMAT}",
)
_FORMAT_1_PARTS = {name: part for part, name in DIRECTORY_NAMES.items()} | {"opened labels": LABELS}
_NPZ_ERRORS = (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Draft:
    """The unsaved work in one plane of one layer."""

    layer_id: str
    """Unique to the layer, so that new work on an image never replaces earlier work."""
    index: Index
    part: str
    image_id: str
    """In format 1, the digest of ``ImagePlanes.compute_format_1_digest``."""
    file_fingerprint: str
    format: int = FORMAT
    write_time: float = 0
    class_definitions: str = "{}"

    @classmethod
    def create(
        cls, layer_id: str, planes: ImagePlanes, index: Index, part: str, definitions: str = "{}"
    ) -> Draft:
        fingerprint = compute_file_fingerprint(planes.get_info(index).file)
        image_id = planes.get_image_id(index)
        return cls(layer_id, index, part, image_id, fingerprint, FORMAT, time.time(), definitions)


class DraftDatabase:
    """The database in the user's data directory, or in the one that ``RETSEG_UNSAVED`` names."""

    def __init__(self) -> None:
        configured = os.environ.get(DIRECTORY_VARIABLE)
        default = user_data_path("napari-retseg", False) / "unsaved"
        self.path = Path(configured or default) / _FILE_NAME

    def exists(self) -> bool:
        return self.path.exists() or any(self.path.parent.glob("*.npz"))

    def write_correction(self, draft: Draft, eye: Eye) -> None:
        """Append the change from the stored value of ``draft.part`` to its value in ``eye``."""
        value = Corrections({draft.part: eye.corrections.packed[draft.part]})
        predicted = eye.reverted().predictions.get_known_parts()
        with self._transaction() as database:
            number, log = _upsert_draft(database, draft, None), CorrectionLog(database)
            log.commit(number, log.load_corrections(number), value, Author(), predicted.get)

    def write_values(self, draft: Draft, values: Array) -> None:
        """Store the whole plane of a layer that no Eye owns."""
        packed = pack_arrays(values)
        with self._transaction() as database:
            _upsert_draft(database, draft, packed)

    def write_class_definitions(self, layer_id: str, definitions: ClassDefinitions) -> None:
        if self.path.exists():
            with self._transaction() as database:
                query = "UPDATE drafts SET class_definitions = ? WHERE layer_id = ?"
                database.execute(query, [json.dumps(definitions), layer_id])

    def read(self, draft: Draft) -> bytes | Array | None:
        """Return the packed correction or the layer's values. None if the draft was deleted."""
        with self._transaction() as database:
            if (row := _find_draft(database, draft.layer_id, draft.index)) is None:
                return None
            number, values = row
            if values is not None:
                return unpack_arrays(values)[0]
            return CorrectionLog(database).load_corrections(number).packed[draft.part]

    def get_history(self, layer_id: str, index: Index, since: int = 0) -> list[Correction]:
        with self._transaction() as database:
            row = _find_draft(database, layer_id, index)
            return CorrectionLog(database).get_history(row[0], since) if row else []

    def delete(self, layer_id: str, index: Index) -> None:
        if self.path.exists():
            with self._transaction() as database:
                if row := _find_draft(database, layer_id, index):
                    for table in "drafts", "parts", "corrections":
                        database.execute(f"DELETE FROM {table} WHERE number = ?", row[:1])

    def list_drafts(self) -> list[Draft]:
        """Return every draft, oldest first, after migrating those of format 1."""
        if not self.exists():
            return []
        for path in self.path.parent.glob("*.npz"):
            with suppress(*_NPZ_ERRORS):  # a damaged file is left in place
                self._migrate_file(path)
        with self._transaction() as database:
            rows = database.execute(
                "SELECT layer_id, plane, part, image_id, file_fingerprint, format, write_time,"
                " class_definitions FROM drafts ORDER BY write_time, number"
            ).fetchall()
        return [Draft(layer_id, tuple(json.loads(plane)), *rest) for layer_id, plane, *rest in rows]

    def _migrate_file(self, path: Path) -> None:
        with path.open("rb") as file:
            arrays = np.load(file)
            header, values = json.loads(str(arrays["header"])), arrays["values"]
        if header["format"] == 1:
            location = header["layer"], tuple(header["index"]), _FORMAT_1_PARTS[header["role"]]
            image = header["photograph"], header["file_mark"]
            self.write_values(Draft(*location, *image, 1, path.stat().st_mtime), values)
            path.unlink()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            connection = sqlite3.connect(
                self.path, timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None
            )
            with closing(connection) as database, database:
                database.execute("PRAGMA secure_delete = ON")
                database.execute("BEGIN IMMEDIATE")
                (version,) = database.execute("PRAGMA user_version").fetchone()
                if version > FORMAT:
                    raise RetsegError(f"{self.path} has format {version}. Upgrade napari-retseg.")
                for statement in _SCHEMA if version == 0 else ():
                    database.execute(statement)
                yield database
        except (sqlite3.Error, OSError) as error:
            raise RetsegError(f"Cannot use {self.path}: {error}") from error


def _find_draft(
    database: sqlite3.Connection, layer_id: str, index: Index
) -> tuple[int, bytes | None] | None:
    query = "SELECT number, layer_values FROM drafts WHERE layer_id = ? AND plane = ?"
    return database.execute(query, [layer_id, json.dumps(index)]).fetchone()


def _upsert_draft(database: sqlite3.Connection, draft: Draft, values: bytes | None) -> int:
    row = _find_draft(database, draft.layer_id, draft.index)
    location = row and row[0], draft.layer_id, json.dumps(draft.index), draft.part
    details = draft.image_id, draft.file_fingerprint, draft.format, draft.write_time
    query = "REPLACE INTO drafts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING number"
    cursor = database.execute(query, [*location, *details, draft.class_definitions, values])
    return cursor.fetchall()[0][0]


class AutosaveStore:
    """The ``CorrectionStore`` of one image layer, whose keys are plane indices.

    Corrections stay in memory if the database cannot be written, and ``report_error`` is called.
    """

    def __init__(self, planes: ImagePlanes, report_error: Callable[[str], object]) -> None:
        self.planes = planes
        self.layer_ids: dict[str, str] = {}
        """For each part, the layer that its drafts belong to. Other parts are not written."""
        self.class_definitions: ClassDefinitions = {}
        """Stored with each draft of strokes."""
        self._report_error = report_error
        self._database = DraftDatabase()
        self._corrections: dict[Index, Corrections] = {}
        self._unwritten: set[tuple[Index, str]] = set()
        self._lock = threading.RLock()

    @property
    def is_up_to_date(self) -> bool:
        """Whether every correction has reached the database."""
        return not self._unwritten

    def list_corrected_planes(self, part: str) -> list[Index]:
        return sorted(i for i, parts in self._corrections.copy().items() if part in parts)

    def load_corrections(self, index: Index, /) -> Corrections:
        return self._corrections.get(index, Corrections())

    def commit(self, index: Index, before: Eye, after: Eye, /) -> Commit:
        parts = after.corrections.list_differences(before.corrections)
        with self._lock:
            changes = {part: after.corrections.packed.get(part) for part in parts}
            merged = self._corrections[index] = self.load_corrections(index).updated(changes)
            retried = {part for other, part in self._unwritten if other == index}
            for part in parts | retried:
                self._write_draft(index, part, after.with_corrections(merged))
        return Commit(merged)

    def get_history(self, index: Index, /, since: int = 0) -> list[Correction]:
        logs = (self._database.get_history(i, index, since) for i in self.layer_ids.values())
        return sorted((entry for log in logs for entry in log), key=lambda entry: entry.revision)

    def _write_draft(self, index: Index, part: str, eye: Eye) -> None:
        """Store ``part`` of ``eye``, or delete its draft if the part is not corrected."""
        if (layer_id := self.layer_ids.get(part)) is None:
            return
        try:
            if part in eye.corrections:
                definitions = json.dumps(self.class_definitions if part == "strokes" else {})
                draft = Draft.create(layer_id, self.planes, index, part, definitions)
                self._database.write_correction(draft, eye)
            else:
                self._database.delete(layer_id, index)
            self._unwritten.discard((index, part))
        except RetsegError as error:
            self._unwritten.add((index, part))
            self._report_error(str(error))

    def delete_draft(self, index: Index, part: str) -> None:
        """Delete the draft of a part that the user has saved. Its next change makes a new one."""
        with self._lock, suppress(RetsegError):  # a draft that remains is merely offered again
            if part in self.layer_ids:
                self._database.delete(self.layer_ids[part], index)

    def set_class_definitions(self, definitions: ClassDefinitions) -> None:
        self.class_definitions = definitions
        try:
            if "strokes" in self.layer_ids:
                self._database.write_class_definitions(self.layer_ids["strokes"], definitions)
        except RetsegError as error:
            self._report_error(str(error))

    def detach_part(self, part: str) -> None:
        """Remove a part's corrections from memory. Its drafts remain, to be offered later."""
        with self._lock:
            self.layer_ids.pop(part, None)
            self._corrections = {i: c.without(part) for i, c in self._corrections.items()}
