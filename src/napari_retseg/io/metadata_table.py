"""A user's table about the images: their person, group, visit and pixel size."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from napari_retseg.core.errors import RetsegError
from napari_retseg.core.units import parse_pixel_size
from napari_retseg.io.image_info import PathLike, PlaneInfo
from napari_retseg.io.metadata_columns import (
    find_role_column,
    find_side_column,
    get_canonical_name,
    parse_side,
)
from napari_retseg.io.metadata_values import MISSING_NUMBERS, Value, format_list, parse_column
from napari_retseg.io.row_match import match_exactly, match_loosely, split_path
from napari_retseg.io.spreadsheet import MAX_HEADER_ROW, Cells, read_sheets

Row = dict[str, Value]
_TextColumns = dict[str, list[str]]


@dataclass(frozen=True)
class MatchedRows:
    """A table's rows, matched to images."""

    rows: list[Row | None]
    """For each image, its values without ``file``, or None if it has no row."""
    unmatched: list[str]
    """The ``file`` cells that match no image."""
    notice: str | None
    """What the user should know about the table and the matching. It quotes the table."""


@dataclass(frozen=True)
class Metadata:
    """A table with a row for each image, or for each page of one."""

    name: str
    columns: tuple[str, ...]
    """Without ``file`` and ``page``."""
    rows: dict[str, dict[Value, Row]]
    """By ``file`` cell and then by page, counted from 1. The page None stands for every page."""
    notes: tuple[str, ...] = ()
    synonyms: Mapping[str, str] = field(default_factory=dict)
    """The column from which ``person`` or ``visit`` was copied, if the table had none."""

    def match_rows(self, planes: Sequence[PlaneInfo]) -> MatchedRows:
        """Find each image's row by file name.

        Raises
        ------
        RetsegError
            If a name is ambiguous, or no row matches any of ``planes``.
        """
        files, cells = list(dict.fromkeys(plane.file for plane in planes)), list(self.rows)
        exact = match_exactly(files, cells)
        loose = match_loosely(files, cells, exact)
        matches = exact | loose
        if planes and not matches:
            raise RetsegError(
                f"No row of {self.name} matches a photograph. Its file column has "
                f"{format_list(cells)}; the photographs are {format_list(f.name for f in files)}."
            )
        rows = []
        for plane in planes:
            pages = self.rows[matches[plane.file]] if plane.file in matches else {}
            rows.append(pages.get((plane.page or 0) + 1, pages.get(None)))
        matched_cells = set(matches.values())
        unmatched = [cell for cell in cells if cell not in matched_cells]
        rowless = [plane.name for plane, row in zip(planes, rows, strict=True) if row is None]
        lists = {
            "Rows that match no photograph": unmatched,
            "Photographs with no row": rowless,
            "Paired by similar names": [f"{cell} with {file.name}" for file, cell in loose.items()],
        }
        notes = [f"{title}: {format_list(items)}." for title, items in lists.items() if items]
        notes += self.notes
        return MatchedRows(rows, unmatched, f"{self.name}: {' '.join(notes)}" if notes else None)


def read_metadata(path: PathLike) -> Metadata:
    """Read a CSV or xlsx file with a ``file`` column.

    Parameters
    ----------
    path
        The table.

    Returns
    -------
    Metadata
        ``person`` is always text and ``pixel_size`` is in micrometres. Any other column is
        numeric only if all of its cells plainly are, so ``007`` stays ``"007"``.

    Raises
    ------
    RetsegError
        Naming the cause, if the table is unreadable or ambiguous.
    """
    file = Path(path).expanduser()
    try:
        sheets = read_sheets(file, _is_header)
        if not sheets:
            raise RetsegError(f'none of its first {MAX_HEADER_ROW} rows has a column named "file"')
        if len(sheets) > 1:
            names = format_list(sheets)
            raise RetsegError(f'its sheets {names} each have a "file" column. Keep one')
        return _parse_table(file.name, *sheets.values())
    except (RetsegError, OSError) as error:
        reason = error.strerror if isinstance(error, OSError) else str(error).removesuffix(".")
        raise RetsegError(f"Cannot read the table {file.name}: {reason}.") from None


def _is_header(cells: list[str]) -> bool:
    return "file" in map(get_canonical_name, cells)


def _parse_table(table_name: str, cells: Cells) -> Metadata:
    notes: list[str] = []
    row_numbers, texts = _split_columns(cells, notes)
    files = texts.pop("file")
    synonyms = {}
    for role in "person", "visit":
        if (synonym := find_role_column(role, texts)) not in (None, role):
            synonyms[role], texts[role] = synonym, texts[synonym]
            notes.append(f'Took the column "{synonym}" as {role}.')
    columns: dict[str, Sequence[Value]] = {}
    for name, column in texts.items():
        if name == "pixel_size":
            columns[name] = list(map(_parse_pixel_size_cell, column, row_numbers, strict=True))
        elif name not in synonyms.values():
            columns[name] = parse_column(name, column, notes)
    columns |= {synonym: columns[role] for role, synonym in synonyms.items()}
    if side := find_side_column(columns):
        labels = dict.fromkeys(str(value) for value in columns[side] if value is not None)
        if unknown := [f'"{label}"' for label in labels if not parse_side(label)]:
            notes.append(
                f"In {side}, {format_list(unknown)} is not L, R, OS or OD, so the side of those "
                "photographs comes from the image."
            )

    rows: dict[str, dict[Value, Row]] = defaultdict(dict)
    first_spellings: dict[tuple[str, ...], str] = {}
    for index, (row_number, cell) in enumerate(zip(row_numbers, files, strict=True)):
        values = {name: columns[name][index] for name in texts}
        file = first_spellings.setdefault(split_path(cell), cell)
        if rows[file].setdefault(values.pop("page", None), values) != values:
            raise RetsegError(f"row {row_number} is about {file} again, with other values")
    names = tuple(name for name in texts if name != "page")
    return Metadata(table_name, names, dict(rows), tuple(notes), synonyms)


def _split_columns(cells: Cells, notes: list[str]) -> tuple[list[int], _TextColumns]:
    """The 1-based numbers of the rows that name a file, and their cells by column name."""
    # Export details above the table may also start with "File". The header is the fullest row.
    candidates = [index for index, row in enumerate(cells[:MAX_HEADER_ROW]) if _is_header(row)]
    header_index = max(candidates, key=lambda index: sum(map(bool, cells[index])))
    header = cells[header_index]
    names = _parse_header(header)
    file_index = names.index("file")
    rows: dict[int, list[str]] = {}
    skipped = []
    for row_number, row in enumerate(cells[header_index + 1 :], header_index + 2):
        if any(row[len(names) :]):
            raise RetsegError(
                f"row {row_number} has more cells than the header. Has one a comma in it?"
            )
        padded = row + [""] * (len(names) - len(row))
        if padded[file_index] and row != header:
            rows[row_number] = padded
        elif any(row):
            skipped.append(str(row_number))
    if not rows:
        raise RetsegError("no row below its header names a file")
    if skipped:
        notes.append(f"Rows that name no file: {format_list(skipped)}.")
    columns = ([row[index] for row in rows.values()] for index in range(len(names)))
    return list(rows), {
        name: column
        for name, title, column in zip(names, header, columns, strict=True)
        if title or any(column)
    }


def _parse_header(cells: list[str]) -> list[str]:
    names = [get_canonical_name(cell) or f"column {index}" for index, cell in enumerate(cells, 1)]
    for name, count in Counter(names).items():
        if count > 1:
            raise RetsegError(f'it has {count} columns named "{name}"')
        if name != "pixel_size" and re.match(r"pixel[ _]?size[ _(\[]+(mm|nm|m)\b", name.lower()):
            raise RetsegError(f'"{name}" must be in micrometres, and be named pixel_size')
    return names


def _parse_pixel_size_cell(text: str, row_number: int) -> float | None:
    if text.lower() in MISSING_NUMBERS:
        return None
    try:
        # A comma is always decimal here, since no pixel spans thousands of micrometres.
        return parse_pixel_size(text.replace(",", "."))
    except RetsegError as error:
        raise RetsegError(f'row {row_number} has the pixel_size "{text}". {error}') from None
