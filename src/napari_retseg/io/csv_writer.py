"""CSV files that a spreadsheet opens without mangling them."""

from __future__ import annotations

import codecs
import csv
import math
import numbers
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from io import StringIO
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_retseg.io.atomic_write import write_atomically
from napari_retseg.io.image_info import PathLike

if TYPE_CHECKING:
    from pandas import DataFrame

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_TIME = r"\d+(?::\d+){1,2}(?:\.\d+)?(?: ?[ap]m?)?|\d\d? [ap]m?"
_DATE = (
    rf"\d+[-/]\d+(?:[-/]\d+)?|\d\d?\.\d\d?\.(?:\d\d){{1,2}}|{_MONTH}[-/. ]*\d+(?:[-/, ]+\d+)?"
    rf"|\d+[-/. ]*{_MONTH}(?:[-/., ]*\d+)?"
)
_NUMERAL = r"(?:\d{1,3}(?:[,. ]\d{3})+(?:[.,]\d+)?|\d+(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d+)?"
_AMOUNT = rf"[$£€¥]? ?{_NUMERAL} ?[%€]?"
_CONVERTIBLE = re.compile(
    rf"\s*[=+\-@]|[\t\r]|\s*(?:{_AMOUNT}|\({_AMOUNT}\)|\d+ \d+/\d+|(?:{_DATE})(?: (?:{_TIME}))?"
    rf"|{_TIME}|true|false|#(?:n/a|name\?|[a-z/0]+!))\s*$",
    re.IGNORECASE,
)
"""Text that a spreadsheet would run as a formula, or convert to a number, date or Boolean."""


def write_table(path: PathLike, rows: Iterable[Mapping[str, Any]] | DataFrame) -> None:
    """Save rows, or a DataFrame without its index, as CSV, atomically.

    Parameters
    ----------
    path
        The file to replace.
    rows
        Missing values and NaN become empty cells. Text passes through `escape_text`.
    """
    content = encode_table(rows)
    with write_atomically(path) as file:
        file.write(content)


def encode_table(rows: Iterable[Mapping[str, Any]] | DataFrame) -> bytes:
    """The content of the file that ``write_table`` saves."""
    frame: Any = rows if hasattr(rows, "columns") else None
    records = list(rows) if frame is None else frame.to_dict("records")
    columns = dict.fromkeys(
        (name for record in records for name in record) if frame is None else frame.columns
    )
    lines = [columns, *([record.get(name) for name in columns] for record in records)]
    return add_byte_order_mark(b"".join(map(encode_line, lines)))


def encode_line(values: Iterable[object]) -> bytes:
    """One line of a table. It has a carriage return only at its end, whatever its cells hold."""
    text = StringIO()
    csv.writer(text).writerow(map(_format_cell, values))
    return text.getvalue().encode("utf-8", "backslashreplace")


def add_byte_order_mark(content: bytes) -> bytes:
    """Prefix the mark unless ``content`` is ASCII, or Excel reads it in the local code page."""
    return content if content.isascii() else codecs.BOM_UTF8 + content


def escape_text(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would not keep as text."""
    return f"'{text}" if _CONVERTIBLE.match(text.lstrip("'")) else text


def unescape_text(text: str) -> str:
    """Invert `escape_text`."""
    return text[1:] if text.startswith("'") and _CONVERTIBLE.match(text.lstrip("'")) else text


def _format_cell(value: object) -> object:
    if type(value) is float:  # by far the commonest, and abstract types are slow to check
        return "" if math.isnan(value) else value
    if type(value) is not str:
        if value is None or (isinstance(value, numbers.Real) and math.isnan(value)):
            return ""
        if isinstance(value, numbers.Number | np.bool_):
            return value
    return _format_text(str(value))


@lru_cache(4096)  # most columns of text repeat a few values
def _format_text(text: str) -> str:
    return escape_text(text).replace("\r\n", "\n").replace("\r", "\n")
