"""``study.sqlite``: each photograph's record, parts and row.

Transactions are atomic across a crash, and serialise the writes of a viewer and a batch. No
connection outlives its transaction, so the directory can be moved or copied whenever it is idle.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_retseg.core.array_types import Mask
from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.correction_store import CORRECTED as CORRECTED
from napari_retseg.eye.correction_store import LOG_SCHEMA, PARTS_SCHEMA, Author, CorrectionLog
from napari_retseg.eye.serialisation import unpack_part
from napari_retseg.io.image_info import PathLike
from napari_retseg.study.records import Record
from napari_retseg.study.rows import Layouts, PackedRow, Row, build_frame, pack_row, unpack_row

if TYPE_CHECKING:
    from pandas import DataFrame

STORE = "study.sqlite"
RELEASED_STORE = ".retseg-ledger.sqlite"
VERSION = 2
PREDICTED, ACCEPTED, DERIVED = "predicted", "accepted", "derived"
"""The kinds of part besides ``CORRECTED``. ``ACCEPTED`` is the mask and field of view that a
grader saw on accepting, and ``DERIVED`` holds tables that are current only with the row."""
METADATA_COLUMNS = "metadata columns"
"""The key of the stored list of the user's columns. ``pixel_size`` is never in it."""
BUSY_TIMEOUT_SECONDS = 120  # to wait for another program's transaction
_SCHEMA = (
    "CREATE TABLE records (number INTEGER PRIMARY KEY, content TEXT, record TEXT)",
    "CREATE INDEX records_by_content ON records (content)",
    PARTS_SCHEMA,
    *LOG_SCHEMA,
    "CREATE TABLE rows (number INTEGER PRIMARY KEY, change INTEGER, layout INTEGER,"
    " texts TEXT, numbers BLOB)",
    "CREATE INDEX rows_by_change ON rows (change)",
    "CREATE TABLE layouts (layout INTEGER PRIMARY KEY, names TEXT UNIQUE)",
    "CREATE TABLE notes (key TEXT PRIMARY KEY, value TEXT)",
    f"PRAGMA user_version = {VERSION}",
)


def is_study(directory: PathLike) -> bool:
    """Whether a directory holds results, of this release or an earlier one."""
    return any((Path(directory) / name).is_file() for name in (STORE, RELEASED_STORE))


class Store:
    """``by_batch`` marks the changes made through it, so that a viewer can notice them."""

    def __init__(self, directory: Path, by_batch: bool = False) -> None:
        self.directory, self._by_batch = directory, by_batch

    def begin_read(self) -> AbstractContextManager[Transaction]:
        return self._open_transaction("BEGIN")

    def begin_write(self) -> AbstractContextManager[Transaction]:
        """Begin the one write transaction of all processes. It also guards the mask files."""
        return self._open_transaction("BEGIN IMMEDIATE")

    def begin_create(self) -> AbstractContextManager[Transaction]:
        """As ``begin_write``, but creates the store if there is none."""
        return self._open_transaction("BEGIN IMMEDIATE", create=True)

    def get_entry(self, key: str, default: object = None) -> Any:
        """Call ``Transaction.get_entry`` in a transaction of its own."""
        with self.begin_read() as stored:
            return stored.get_entry(key, default)

    def exists(self) -> bool:
        """False too for the empty file that a crash can leave as a store is first made."""
        path = self.directory / STORE
        if not path.is_file():
            return False
        with (
            translate_storage_errors(self.directory),
            closing(sqlite3.connect(path, timeout=BUSY_TIMEOUT_SECONDS)) as database,
        ):
            return _read_version(database) > 0

    @contextmanager
    def lock(self, name: str, timeout: float = 3600) -> Iterator[None]:
        """Hold an interprocess lock, which the operating system releases if its holder is killed.

        Raises RetsegError if it is not acquired within ``timeout`` seconds.
        """
        path = self.directory / f".retseg-{name}.lock"
        with (
            translate_storage_errors(self.directory),
            closing(sqlite3.connect(path, timeout=timeout)) as lock,
        ):
            try:
                lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorname != "SQLITE_BUSY":
                    raise
                raise RetsegError(f"Another run is writing to {self.directory}.") from None
            yield

    @contextmanager
    def _open_transaction(self, begin: str, create: bool = False) -> Iterator[Transaction]:
        path = self.directory / STORE
        if not create and not path.is_file():
            raise RetsegError(f"{path} is gone. Was the study moved? Open it where it is now.")
        with (
            translate_storage_errors(self.directory),
            closing(
                sqlite3.connect(path, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None)
            ) as database,
        ):
            database.execute(begin)
            version = _read_version(database)
            if version > VERSION:
                raise RetsegError(f"{path} was made by a newer napari-retseg. Upgrade to open it.")
            if create and not version:
                for statement in _SCHEMA:
                    database.execute(statement)
            transaction = Transaction(self.directory, database, self._by_batch)
            if version == 1 and begin == "BEGIN":  # reading never changes the file
                database.execute(LOG_SCHEMA[0].replace("TABLE", "TEMP TABLE"))
            elif version == 1:
                _migrate_from_version_1(transaction, database)
            yield transaction
            database.execute("COMMIT")


@contextmanager
def translate_storage_errors(directory: Path) -> Iterator[None]:
    """Turn a failure to read or write in ``folder`` into a RetsegError."""
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        cause = getattr(error, "strerror", None) or error
        raise RetsegError(
            f"Cannot write to {directory}: {cause}. Nothing is lost: fix that, and try again."
        ) from error
    except sqlite3.DatabaseError as error:
        raise RetsegError(
            f"{directory / STORE} is damaged ({error}). Restore it from a copy, or move it away "
            "and run again to match the masks up with their photographs."
        ) from error


def _migrate_from_version_1(store: Transaction, database: sqlite3.Connection) -> None:
    """Add the log of corrections, with an entry for each existing one."""
    for statement in (*LOG_SCHEMA, f"PRAGMA user_version = {VERSION}"):
        database.execute(statement)
    query = "SELECT number, part, data FROM parts WHERE kind = ?"
    for number, part, data in database.execute(query, [CORRECTED]):
        is_file_edit = part == "mask" and store.get_record(number).edited_elsewhere
        author = Author(source="file" if is_file_edit else "migration")
        get_prediction = partial(store.get_predicted_mask, number)
        store.log.record_existing(number, part, data, author, get_prediction)


def _read_version(database: sqlite3.Connection) -> int:
    return database.execute("PRAGMA user_version").fetchone()[0]


class Transaction:
    def __init__(self, directory: Path, database: sqlite3.Connection, by_batch: bool) -> None:
        self.directory, self._execute, self._by_batch = directory, database.execute, by_batch
        self.connection = database
        self.log = CorrectionLog(database)

    def get_entry(self, key: str, default: object = None) -> Any:
        result = self._execute("SELECT value FROM notes WHERE key = ?", [key]).fetchone()
        return json.loads(result[0]) if result else default

    def set_entry(self, key: str, value: object) -> None:
        if self.get_entry(key) != value:
            self._execute("REPLACE INTO notes VALUES (?, ?)", [key, json.dumps(value)])

    def get_record(self, number: int) -> Record:
        result = self._execute(
            "SELECT record FROM records WHERE number = ?", [int(number)]
        ).fetchone()
        if not result:
            raise RetsegError(f"{self.directory} has no photograph with the number {number}.")
        return Record.from_json(result[0])

    def list_records(self, content: str | None = None) -> list[Record]:
        """All of them in order, or those of one content."""
        where, values = ("", []) if content is None else ("WHERE content = ?", [content])
        result = self._execute(f"SELECT record FROM records {where} ORDER BY number", values)
        return [Record.from_json(text) for (text,) in result]

    def set_record(self, record: Record) -> None:
        values = record.number, record.content, record.to_json()
        self._execute("REPLACE INTO records VALUES (?, ?, ?)", values)

    def get_parts(self, number: int, kind: str) -> dict[str, bytes]:
        query = "SELECT part, data FROM parts WHERE number = ? AND kind = ?"
        return dict(self._execute(query, [number, kind]))

    def get_predicted_mask(self, number: int, part: str) -> Mask | None:
        query = "SELECT data FROM parts WHERE number = ? AND kind = ? AND part = ?"
        result = self._execute(query, [number, PREDICTED, part]).fetchone()
        return unpack_part(part, result[0]) if result else None

    def set_parts(self, number: int, kind: str, parts: Mapping[str, bytes | None]) -> None:
        """``None`` removes a part."""
        for part, data in parts.items():
            if data is None:
                query = "DELETE FROM parts WHERE number = ? AND kind = ? AND part = ?"
                self._execute(query, [number, kind, part])
            else:
                self._execute("REPLACE INTO parts VALUES (?, ?, ?, ?)", [number, kind, part, data])

    def remove_parts(self, number: int) -> None:
        self._execute("DELETE FROM parts WHERE number = ?", [number])

    def get_row(self, number: int) -> Row:
        """Empty if the photograph has none."""
        result = self.get_packed_rows([int(number)])
        if not result:
            return {}
        names = self._execute(
            "SELECT names FROM layouts WHERE layout = ?", [result[0][0]]
        ).fetchone()
        return unpack_row(result[0], {result[0][0]: json.loads(names[0])})

    def set_row(self, number: int, row: Row) -> None:
        names, texts, numbers = pack_row(row)
        self._execute("INSERT OR IGNORE INTO layouts (names) VALUES (?)", [names])
        (layout,) = self._execute("SELECT layout FROM layouts WHERE names = ?", [names]).fetchone()
        if self.get_packed_rows([number]) != [(layout, texts, numbers)]:
            values = number, self._increment_change_count(), layout, texts, numbers
            self._execute("REPLACE INTO rows VALUES (?, ?, ?, ?, ?)", values)

    def remove_row(self, number: int) -> None:
        if self._execute("DELETE FROM rows WHERE number = ?", [number]).rowcount:
            self._increment_change_count()

    def get_packed_rows(self, numbers: Iterable[int] | None = None) -> list[PackedRow]:
        query = "SELECT layout, texts, numbers FROM rows"
        if numbers is None:
            return self._execute(f"{query} ORDER BY number").fetchall()
        return [row for n in numbers for row in self._execute(f"{query} WHERE number = ?", [n])]

    def load_table(self) -> DataFrame:
        """Return every row, as ``build_frame`` does. The packed rows are streamed."""
        layouts, metadata_columns = self.get_layouts(), self.get_entry(METADATA_COLUMNS, [])
        rows = self._execute("SELECT layout, texts, numbers FROM rows ORDER BY number")
        return build_frame(rows, layouts, metadata_columns, self.count_rows())

    def get_layouts(self) -> Layouts:
        return {key: json.loads(names) for key, names in self._execute("SELECT * FROM layouts")}

    def count_rows(self) -> int:
        return self._execute("SELECT count(*) FROM rows").fetchone()[0]

    def get_last_change(self) -> int:
        """Counts the changes to the rows."""
        return self.get_entry("changes", 0)

    def list_changed_rows(self, change: int) -> list[int]:
        return [n for (n,) in self._execute("SELECT number FROM rows WHERE change > ?", [change])]

    def _increment_change_count(self) -> int:
        change = self.get_last_change() + 1
        for key in ["changes", "change by a batch"] if self._by_batch else ["changes"]:
            self._execute("REPLACE INTO notes VALUES (?, ?)", [key, str(change)])
        return change
