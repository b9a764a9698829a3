"""``regions.csv``: a row for each region of each measured image.

Each image's lines are stored as they are written, so that the file is assembled by concatenation.
"""

import csv
import hashlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from napari_retseg.io.atomic_write import write_atomically
from napari_retseg.io.csv_writer import encode_line
from napari_retseg.study.archive import REGIONS_TABLE, Archive, hash_file
from napari_retseg.study.database import DERIVED, Store, Transaction
from napari_retseg.study.rows import has_length_unit

if TYPE_CHECKING:
    from pandas import DataFrame

_PART, _CHANGE_COUNT = "regions", "region changes"
_SELECT = "FROM rows JOIN parts USING (number) WHERE kind = ? AND part = ?"
_MAX_HEADER_BYTES = 4096


def encode_regions(number: int, regions: DataFrame, unit: str) -> bytes:
    """The unit, the header and the lines of one image, with seven significant digits."""
    lines = [unit.encode(), b"\r\n", encode_line(["number", "region", "unit", *regions.columns])]
    for name, values in zip(regions.index, regions.to_numpy().tolist(), strict=True):
        cells = ",".join(f"{value:.7g}" for value in values).replace("nan", "")
        lines.append(f"{number},{name},{unit},{cells}\r\n".encode())
    return b"".join(lines)


def set_regions(store: Transaction, number: int, content: bytes | None) -> None:
    """Store the result of ``encode_regions`` for one image, or remove it with None."""
    before = store.connection.total_changes
    store.set_parts(number, DERIVED, {_PART: content})
    if store.connection.total_changes != before:
        store.set_entry(_CHANGE_COUNT, store.get_entry(_CHANGE_COUNT, 0) + 1)


def get_regions(store: Transaction, number: int) -> bytes | None:
    return store.get_parts(number, DERIVED).get(_PART)


def write_regions(store: Store, archive: Archive) -> None:
    """Bring ``regions.csv`` up to date. A file that the user has edited is archived first."""
    path = store.directory / REGIONS_TABLE
    with store.lock("table"):
        with store.begin_read() as stored:
            state = stored.get_entry(REGIONS_TABLE, {})
            version = [stored.get_entry(_CHANGE_COUNT, 0), stored.count_rows()]
            if not version[0] or (state.get("version") == version and path.exists()):
                return
            if hash_file(path) not in (None, state.get("digest")):
                archive.copy_file(REGIONS_TABLE)
            digest = hashlib.sha256()
            with write_atomically(path) as file:
                for chunk in _iterate_chunks(stored):
                    file.write(chunk)
                    digest.update(chunk)
        with store.begin_write() as stored:
            stored.set_entry(REGIONS_TABLE, {"version": version, "digest": digest.hexdigest()})


def _iterate_chunks(store: Transaction) -> Iterator[bytes]:
    """The header, then each image's lines. No column mixes units, as in ``results.csv``."""
    execute, key = store.connection.execute, [DERIVED, _PART]
    starts = execute(f"SELECT substr(data, 1, {_MAX_HEADER_BYTES}) {_SELECT} ORDER BY number", key)
    layouts = dict.fromkeys(tuple(start.split(b"\r\n", 2)[:2]) for (start,) in starts)
    mixes_units = len({unit for unit, _ in layouts}) > 1
    names = {
        (unit, header): [
            f"{name}_px" if mixes_units and unit == b"px" and has_length_unit(name) else name
            for name in next(csv.reader([header.decode()]))
        ]
        for unit, header in sorted(layouts, reverse=True)
    }
    first = ["number", "region", "unit"]
    columns = list(
        dict.fromkeys([*first, *(name for layout_names in names.values() for name in layout_names)])
    )
    header = encode_line(columns)
    yield header if header.isascii() else "\N{BYTE ORDER MARK}".encode() + header
    for (data,) in execute(f"SELECT data {_SELECT} ORDER BY number", key):
        unit, header, lines = data.split(b"\r\n", 2)
        if names[unit, header] == columns:
            yield lines
            continue
        for line in lines.splitlines():
            cells = dict(zip(names[unit, header], line.split(b","), strict=True))
            if mixes_units:
                cells["unit"] = b"um"
            yield b",".join(cells.get(name, b"") for name in columns) + b"\r\n"
