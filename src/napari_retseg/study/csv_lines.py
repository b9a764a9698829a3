"""Encoding the store's rows as CSV, with a cache of each row's line.

Formatting the floats of 100,000 rows takes many seconds, too long to follow each correction. The
header is always derived from every row, and a cached line is used only under the same header.
The caller holds the ``table`` lock, which guards the cache.
"""

import codecs
import json
from collections.abc import Collection, Iterator, Sequence
from importlib.metadata import version

from napari_retseg.io.csv_writer import encode_line
from napari_retseg.study.database import METADATA_COLUMNS, Store, Transaction
from napari_retseg.study.rows import (
    PackedRow,
    get_row_text,
    list_columns,
    separate_pixels,
    unpack_row,
)

_STATE = "csv cache"
_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS csv_cache"
    " (number INTEGER PRIMARY KEY, layout INTEGER, unit TEXT, is_ascii INTEGER, line BLOB)",
    # It covers every query but the one for the lines themselves.
    "CREATE INDEX IF NOT EXISTS csv_cache_by_layout ON csv_cache (layout, unit, is_ascii)",
)
_LINES_PER_CHUNK = 100


def update_line_cache(store: Store) -> tuple[list[str], int]:
    """Encode the rows that have changed, or all of them if the header has.

    Returns
    -------
    columns : list of str
        The table's header.
    change : int
        The store's change counter at the state that is now cached.
    """
    with store.begin_read() as stored:
        change, layouts = stored.get_last_change(), stored.get_layouts()
        metadata_columns = stored.get_entry(METADATA_COLUMNS, [])
        state = stored.get_entry(_STATE)
        rows = _load_rows(stored, state["change"] if state else -1)
        removed = _list_removed(stored, rows) if state else []
        shapes = {(row[0], get_row_text(row, layouts, "unit")) for row in rows.values()}
        if state:
            shapes.update(_list_cached_shapes(stored, [*rows, *removed]))
        mixed_units = {"px", "um"} <= {unit for _, unit in shapes}
        names = {name for layout, _ in shapes for group in layouts[layout] for name in group}
        columns = list_columns(names, metadata_columns, mixed_units)
        cache_key = [version("napari-retseg"), columns, metadata_columns]
        if state and state["key"] != cache_key:
            rows = _load_rows(stored, -1)

    entries = []
    for number, packed in rows.items():
        row = unpack_row(packed, layouts)
        cells = separate_pixels(row, metadata_columns) if mixed_units else row
        line = encode_line(map(cells.get, columns))
        entries.append((number, packed[0], row.get("unit"), line.isascii(), line))
    with store.begin_write() as stored:
        for statement in _SCHEMA:
            stored.connection.execute(statement)
        stored.connection.executemany("DELETE FROM csv_cache WHERE number = ?", zip(removed))
        stored.connection.executemany("REPLACE INTO csv_cache VALUES (?, ?, ?, ?, ?)", entries)
        stored.set_entry(_STATE, {"change": change, "key": cache_key})
    return columns, change


def iterate_csv_chunks(stored: Transaction, columns: Sequence[str]) -> Iterator[bytes]:
    """Yield the file's content after `update_line_cache`, which returned ``columns``."""
    header = encode_line(columns)
    non_ascii = stored.connection.execute("SELECT 1 FROM csv_cache WHERE NOT is_ascii").fetchone()
    yield codecs.BOM_UTF8 + header if non_ascii or not header.isascii() else header
    cursor = stored.connection.execute("SELECT line FROM csv_cache ORDER BY number")
    while lines := cursor.fetchmany(_LINES_PER_CHUNK):
        yield b"".join([line for (line,) in lines])


def _load_rows(stored: Transaction, after_change: int) -> dict[int, PackedRow]:
    query = "SELECT number, layout, texts, numbers FROM rows WHERE change > ?"
    return {row[0]: row[1:] for row in stored.connection.execute(query, [after_change])}


def _list_removed(stored: Transaction, changed: Collection[int]) -> list[int]:
    """The cached numbers that no longer have a row. Counting usually shows that there are none."""
    query = "SELECT count(*) FROM csv_cache"
    (cached_count,) = stored.connection.execute(query).fetchone()
    query += " WHERE number IN (SELECT value FROM json_each(?))"
    (outdated_count,) = stored.connection.execute(query, [json.dumps([*changed])]).fetchone()
    if cached_count - outdated_count == stored.count_rows() - len(changed):
        return []
    query = "SELECT number FROM csv_cache EXCEPT SELECT number FROM rows"
    return [number for (number,) in stored.connection.execute(query)]


def _list_cached_shapes(stored: Transaction, ignored: list[int]) -> list[tuple[int, str | None]]:
    """The distinct layouts and units of the cached rows, but for the ``ignored`` numbers."""
    query = (
        "SELECT DISTINCT layout, unit FROM csv_cache"
        " WHERE number NOT IN (SELECT value FROM json_each(?))"
    )
    return stored.connection.execute(query, [json.dumps(ignored)]).fetchall()
