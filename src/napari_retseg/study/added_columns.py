"""Storing the columns that a user adds to ``results.csv``, as metadata of their images."""

import logging
import re
from collections.abc import Collection

from napari_retseg.core.errors import RetsegError
from napari_retseg.io.metadata_columns import get_canonical_name
from napari_retseg.io.metadata_values import Value, parse_verbatim
from napari_retseg.io.spreadsheet import clean_cell, parse_csv
from napari_retseg.study.archive import TABLE
from napari_retseg.study.database import METADATA_COLUMNS, Store
from napari_retseg.study.metadata_join import COLUMN_SOURCES, set_metadata
from napari_retseg.study.rows import RESERVED_COLUMNS

_logger = logging.getLogger("napari_retseg")
_IMAGE_NUMBER = re.compile(r"([0-9]+)([.,]0*)?")


def import_added_columns(store: Store, content: bytes, written_columns: Collection[str]) -> None:
    """Apply the user's additions, edits and deletions of their own columns.

    Parameters
    ----------
    store
        The study's store.
    content
        ``results.csv`` as the user saved it. Its rows may be in any order, and an image whose
        row was deleted keeps its values.
    written_columns
        Every column that the study has written to that file.
    """
    with store.begin_read() as stored:
        sources = stored.get_entry(COLUMN_SOURCES, {})
        metadata_columns = stored.get_entry(METADATA_COLUMNS, [])
    reserved = {
        name for name in (*written_columns, *metadata_columns) if sources.get(name) != TABLE
    }
    try:
        numbers, columns = _parse_added_columns(content, reserved)
    except RetsegError as error:
        _logger.warning(f"Cannot keep columns added to {TABLE}: {error}. It is in replaced/.")
        return
    deleted = {name for name in metadata_columns if name not in reserved and name not in columns}
    if not (columns or deleted):
        return
    indices = {number: index for index, number in enumerate(numbers)}
    with store.begin_write() as stored:
        names = dict.fromkeys([*stored.get_entry(METADATA_COLUMNS, []), *columns])
        stored.set_entry(METADATA_COLUMNS, [name for name in names if name not in deleted])
        sources = stored.get_entry(COLUMN_SOURCES, {}) | dict.fromkeys(columns, TABLE)
        stored.set_entry(COLUMN_SOURCES, sources)
        for record in stored.list_records():
            metadata = {k: value for k, value in record.metadata.items() if k not in deleted}
            if (index := indices.get(record.number)) is not None:
                metadata |= {name: values[index] for name, values in columns.items()}
            set_metadata(stored, record, metadata)


def _parse_added_columns(
    content: bytes, reserved: Collection[str]
) -> tuple[list[int], dict[str, list[Value]]]:
    """The image number of each row, and the values of the columns that are not ``reserved``."""
    # A byte that is not UTF-8 stays legible as an escape sequence.
    rows = parse_csv(content.decode("utf-8-sig", "backslashreplace"), _is_header)
    cleaned_rows = ([*map(clean_cell, row)] for row in rows)
    header = next(filter(_is_header, cleaned_rows), None)
    if header is None:
        raise RetsegError('it has no "number" column')
    number_index = header.index("number")
    texts: dict[int, list[str]] = {
        index: []
        for index, name in enumerate(header)
        if name not in reserved or name in header[:index]
    }
    numbers = []
    for row in rows:
        row += [""] * (len(header) - len(row))
        if number := _IMAGE_NUMBER.fullmatch(clean_cell(row[number_index])):
            numbers.append(int(number[1]))
            for index, column in texts.items():
                column.append(clean_cell(row[index]))
    columns: dict[str, list[Value]] = {}
    for index, column in texts.items():
        # pandas and R write their row index as a first column with no name.
        if not header[index] and (not any(column) or (index == 0 and "".join(column).isdigit())):
            continue
        name = header[index] or f"column {index + 1}"
        if (canonical := get_canonical_name(name)) not in {*reserved, *RESERVED_COLUMNS}:
            name = canonical
        if name in RESERVED_COLUMNS:
            name = f"metadata_{name}"
        while name in columns or name in reserved:
            name += "_"
        is_text = name == "person"
        columns[name] = [text or None for text in column] if is_text else parse_verbatim(column)
    return numbers, columns


def _is_header(cells: list[str]) -> bool:
    return "number" in cells
