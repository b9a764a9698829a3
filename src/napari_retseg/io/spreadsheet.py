"""The cells of a CSV file or an Excel workbook, as the text that a spreadsheet shows."""

import csv
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterator
from datetime import datetime, time
from io import StringIO
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING
from zipfile import BadZipFile

from napari_retseg.core.errors import RetsegError
from napari_retseg.io.csv_writer import unescape_text

if TYPE_CHECKING:
    from openpyxl import Workbook
    from openpyxl.cell import Cell
    from openpyxl.worksheet.worksheet import Worksheet

Cells = list[list[str]]
HeaderPredicate = Callable[[list[str]], bool]
MAX_BYTES = 50_000_000
MAX_HEADER_ROW = 50
"""How many rows are searched for the header."""

_INVISIBLE = re.compile("[\0\u200b\ufeff]")
_TEXT_FORMULA = re.compile(r'="(.*)"', re.DOTALL)  # how exports keep 007 from becoming 7
_FIXED_POINT_FORMAT = re.compile(r"(0+)(?:\.(0+))?(%?)")


def read_sheets(path: Path, is_header: HeaderPredicate) -> dict[str, Cells]:
    """Read the sheets that have a header row.

    Parameters
    ----------
    path
        A CSV or xlsx file.
    is_header
        Whether a row of cells is the table's header.

    Returns
    -------
    dict
        Each sheet's rows, by name. A CSV file is one sheet, named "".

    Raises
    ------
    RetsegError
        With a clause that names the cause, if the file cannot be read.
    """
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers", ".xlsb"):
        raise RetsegError(f"{suffix} files are not read. Save it as .xlsx or CSV")
    if path.stat().st_size > MAX_BYTES:
        raise RetsegError(f"it is larger than the limit of {MAX_BYTES // 10**6} MB")
    if suffix in (".xlsx", ".xlsm"):
        return _read_workbook(path, is_header)
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise RetsegError('it is not UTF-8 text. Save it as "CSV UTF-8" or as .xlsx') from None
    rows = [[*map(clean_cell, row)] for row in parse_csv(text, is_header)]
    return {"": rows} if any(map(is_header, rows[:MAX_HEADER_ROW])) else {}


def parse_csv(text: str, is_header: HeaderPredicate) -> Iterator[list[str]]:
    """Yield the raw rows of ``text``, split at the delimiter that gives the widest header.

    Raises
    ------
    RetsegError
        If a quotation mark is unbalanced.
    """
    buffer = StringIO(text, newline=None)

    def iterate_rows(delimiter: str, strict: bool) -> Iterator[list[str]]:
        buffer.seek(0)
        return csv.reader(buffer, delimiter=delimiter, skipinitialspace=True, strict=strict)

    def measure_header(delimiter: str) -> int:
        rows = islice(iterate_rows(delimiter, False), MAX_HEADER_ROW)
        return max((len(row) for row in rows if is_header([*map(clean_cell, row)])), default=0)

    row_count = 0
    try:
        for row in iterate_rows(max(",;\t|", key=measure_header), True):
            row_count += 1
            yield row
    except csv.Error:
        raise RetsegError(f"row {row_count + 1} has a stray quotation mark") from None


def clean_cell(cell: str) -> str:
    """Remove invisible characters, outer white space and any escaping that marks text."""
    if not cell.isascii() or "\0" in cell:
        cell = unicodedata.normalize("NFC", _INVISIBLE.sub("", cell)).replace("\xa0", " ")
    cell = cell.strip()
    formula = _TEXT_FORMULA.fullmatch(cell)
    return formula[1] if formula else unescape_text(cell)


def _read_workbook(path: Path, is_header: HeaderPredicate) -> dict[str, Cells]:
    values, formulas = (_load_workbook(path, data_only) for data_only in (True, False))
    sheets = {}
    for sheet in values.worksheets:
        rows = [[_format_cell(cell) for cell in row] for row in sheet.iter_rows()]
        # A person's cell merged over the rows of both eyes belongs to both.
        for merged in sheet.merged_cells.ranges:
            for row in rows[merged.min_row : merged.max_row]:
                row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
        if any(map(is_header, rows[:MAX_HEADER_ROW])):
            _check_formulas_have_values(sheet, formulas[sheet.title])
            sheets[sheet.title] = rows
    return sheets


def _load_workbook(path: Path, data_only: bool) -> Workbook:
    import openpyxl

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and drop-down lists, which are unused
            return openpyxl.load_workbook(path, data_only=data_only)
    except BadZipFile, KeyError, ValueError, SyntaxError:
        raise RetsegError("it is empty, damaged, protected by a password or not .xlsx") from None


def _check_formulas_have_values(values: Worksheet, formulas: Worksheet) -> None:
    for cell in (cell for row in formulas.iter_rows() for cell in row if cell.data_type == "f"):
        cached = values[cell.coordinate]
        # The type "str" with no value is a formula whose cached result is the empty string.
        if cached.value is None and cached.data_type != "str":
            raise RetsegError(
                f"cell {cell.coordinate} holds a formula whose value was never calculated. "
                "Open the workbook in Excel or LibreOffice, and save it"
            )


def _format_cell(cell: Cell) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, int | float) and (
        number_format := _FIXED_POINT_FORMAT.fullmatch(cell.number_format)
    ):
        # The format's zeros are kept (007, 1.10), but it never rounds.
        integer_zeros, decimal_zeros, percent = number_format.groups("")
        digits = f"{value * 100 if percent else value:.15g}"
        if "e" not in digits:
            integer, _, decimals = digits.partition(".")
            decimals = decimals.ljust(len(decimal_zeros), "0")
            return f"{integer.zfill(len(integer_zeros))}.{decimals}".removesuffix(".") + percent
    return clean_cell(str(value))
