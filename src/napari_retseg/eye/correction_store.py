"""Where corrections are kept: an append-only log in SQLite, and the current value of each part."""

import sqlite3
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Protocol

import numpy as np

from napari_retseg.eye.correction_merge import (
    GetPrediction,
    PixelDelta,
    decode_delta,
    encode_delta,
    merge_part,
)
from napari_retseg.eye.corrections import PARTS, Corrections

if TYPE_CHECKING:
    from napari_retseg.eye.eye import Eye

CORRECTED = "corrected"
"""The ``kind`` of the rows of ``parts`` that hold the current corrections."""
PARTS_SCHEMA = (
    "CREATE TABLE parts (number INTEGER, kind TEXT, part TEXT, data BLOB,"
    " PRIMARY KEY (number, kind, part))"
)
LOG_SCHEMA = (
    "CREATE TABLE corrections (revision INTEGER PRIMARY KEY, number INTEGER, part TEXT,"
    " grader TEXT, source TEXT, time TEXT, base_revision INTEGER, overrides INTEGER, delta BLOB)",
    "CREATE INDEX corrections_by_number ON corrections (number)",
)


@dataclass(frozen=True)
class Author:
    grader: str = ""
    source: str = "editor"
    """One of "editor" (a widget or script), "file" (an edit in ``masks/``), "batch", "migration",
    "duplicate" (copied from an identical image) and "decision" (adopted from a blind reading)."""


@dataclass(frozen=True)
class Correction:
    """One entry of the log: a change to one part of one image."""

    revision: int
    number: int
    part: str
    grader: str
    source: str
    time: str
    """ISO 8601, in UTC."""
    base_revision: int
    """The last revision of the image that the author had seen."""
    overrides: int | None
    """The revision, unseen by the author, with which this one collided."""
    packed_delta: bytes | None = field(repr=False)

    @property
    def delta(self) -> object:
        """A ``PixelDelta`` for an image part. Otherwise the new value, or None if reverted."""
        return decode_delta(self.part, self.packed_delta)


@dataclass(frozen=True)
class Commit:
    """The result of storing one edit."""

    corrections: Corrections
    """What the store now holds for the image, other writers' edits included."""
    revisions: tuple[int, ...] = ()
    """The entries that were appended."""
    conflicts: tuple[Correction, ...] = ()
    """Other writers' entries that this edit overrode. They remain in the history."""


class CorrectionStore[Key](Protocol):
    """A study, whose keys are image numbers, or the autosave store, whose keys are ImageIds."""

    def load_corrections(self, key: Key, /) -> Corrections: ...

    def commit(self, key: Key, before: Eye, after: Eye, /) -> Commit: ...

    def get_history(self, key: Key, /, since: int = 0) -> list[Correction]: ...


class CorrectionLog:
    """The tables of ``PARTS_SCHEMA`` and ``LOG_SCHEMA``, within the caller's transaction."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._execute = database.execute

    def load_corrections(self, number: int) -> Corrections:
        query = "SELECT part, data FROM parts WHERE number = ? AND kind = ?"
        return Corrections(
            dict(self._execute(query, [number, CORRECTED])), self.get_revision(number)
        )

    def get_revision(self, number: int | None = None) -> int:
        """The last revision of one image, or of all. It is 0 if there is none."""
        where, values = ("", []) if number is None else ("WHERE number = ?", [number])
        query = f"SELECT max(revision) FROM corrections {where}"
        return self._execute(query, values).fetchone()[0] or 0

    def get_history(self, number: int | None = None, since: int = 0) -> list[Correction]:
        """The entries of one image, or of all, after revision ``since``. The oldest is first."""
        where, values = ("", []) if number is None else ("AND number = ?", [number])
        query = f"SELECT * FROM corrections WHERE revision > ? {where} ORDER BY revision"
        return [Correction(*row) for row in self._execute(query, [since, *values])]

    def commit(
        self,
        number: int,
        before: Corrections,
        after: Corrections,
        author: Author,
        get_prediction: GetPrediction,
    ) -> Commit:
        """Merge the difference between ``before`` and ``after`` into the stored corrections."""
        stored = self.load_corrections(number)
        revisions, conflicts = [], []
        for part in filter(after.list_differences(before).__contains__, PARTS):
            old = stored.packed.get(part)
            merged, collides = merge_part(
                part, before.packed.get(part), after.packed.get(part), old, get_prediction
            )
            if merged == old:
                continue
            delta = encode_delta(part, old, merged, get_prediction)
            conflict = self._find_conflict(number, part, delta) if collides else None
            conflicts += [conflict] if conflict else []
            overrides = conflict.revision if conflict else None
            revisions.append(self._append(number, part, author, before.revision, overrides, delta))
            self._set_value(number, part, merged)
        return Commit(self.load_corrections(number), tuple(revisions), tuple(conflicts))

    def record_existing(
        self, number: int, part: str, data: bytes, author: Author, get_prediction: GetPrediction
    ) -> None:
        """Append an entry for a correction that was stored before there was a log."""
        self._append(number, part, author, 0, None, encode_delta(part, None, data, get_prediction))

    def _append(
        self,
        number: int,
        part: str,
        author: Author,
        base_revision: int,
        overrides: int | None,
        delta: bytes | None,
    ) -> int:
        time = datetime.now(UTC).isoformat(timespec="seconds")
        values = number, part, author.grader, author.source, time, base_revision, overrides, delta
        query = "INSERT INTO corrections VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING revision"
        return self._execute(query, values).fetchall()[0][0]

    def _set_value(self, number: int, part: str, data: bytes | None) -> None:
        key = [number, CORRECTED, part]
        if data is None:
            self._execute("DELETE FROM parts WHERE number = ? AND kind = ? AND part = ?", key)
        else:
            self._execute("REPLACE INTO parts VALUES (?, ?, ?, ?)", [*key, data])

    def _find_conflict(
        self, number: int, part: str, packed_delta: bytes | None
    ) -> Correction | None:
        """The latest entry for ``part`` that ``packed_delta`` overlaps."""
        delta = decode_delta(part, packed_delta)
        for entry in reversed(self.get_history(number)):
            if entry.part != part:
                continue
            earlier = entry.delta
            if not (isinstance(delta, PixelDelta) and isinstance(earlier, PixelDelta)):
                return entry
            if np.isin(delta.indices, earlier.indices).any():
                return entry
        return None
