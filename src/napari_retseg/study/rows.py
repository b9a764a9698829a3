"""The table's rows: their columns, and the form in which 100,000 of them load in a second.

A row is stored as its texts, in JSON, and its numbers, as float64. Which column each belongs to is
stored once for all the rows with the same columns, as their *layout*.
"""

import json
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import batched
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_retseg.core.array_types import Array
from napari_retseg.morphometry.summary_schema import HEADLINES, get_unit, make_empty_summary

if TYPE_CHECKING:
    from pandas import DataFrame

Row = dict[str, Any]
PackedRow = tuple[int, str, bytes]
"""A layout's key, the texts and the numbers."""
Layouts = dict[int, list[list[str]]]
"""The names of the texts and of the numbers, by key."""

_NUMERIC = float | int | None | Real  # the first two are far quicker to check than Real
_BLOCK_SIZE = 500  # rows that are unpacked at a time, so that they stay in the CPU cache

UNCORRECTED = "uncorrected_"
"""The prefix of the columns that hold the automatic values of the headline numbers."""
UNCORRECTED_KEYS = tuple(
    dict.fromkeys(
        (
            *HEADLINES,
            *("temporal_artery_calibre", "temporal_vein_calibre", "temporal_avr"),
            "vertical_cup_disc_ratio",
        )
    )
)
"""The summary keys that have such a column."""
# The number is first, so that a byte order mark prefixes no column that matters.
_LEADING_COLUMNS = ("number", "file", "page", "status", "reason")
_RESULT_COLUMNS = (
    *("mask", "score", "overlay", "segments", "method", "version", "settings", "scale", "vessels"),
    *("content", "duplicate_of", "corrected", "grader", "verdict", "verdict_reason"),
    *("image_height", "image_width", "fov_diameter", "pixel_size"),
    *("quality", "quality_score", "quality_reasons", "doubts"),
    *("measured_region", "side", "class_confidence"),
    *("disc_row", "disc_column", "disc_radius", "fovea_row", "fovea_column"),
    *make_empty_summary(rings=True),
    *(UNCORRECTED + key for key in UNCORRECTED_KEYS),
)
_LENGTH_COLUMNS = frozenset(
    name
    for name in _RESULT_COLUMNS
    if get_unit(key := name.removeprefix(UNCORRECTED), "px") != get_unit(key, "um")
)
_NO_PIXEL_SIZE = "It has no pixel size, so its lengths are in the columns that end in _px."
RESERVED_COLUMNS = frozenset(
    (*_LEADING_COLUMNS, *_RESULT_COLUMNS, *(f"{name}_px" for name in _LENGTH_COLUMNS))
)
"""The reserved column names. A classifier adds ``<class>_area`` and ``<class>_count``."""


def pack_row(row: Row) -> tuple[str, str, bytes]:
    """The layout's names, the texts and the numbers."""
    numeric = {name: value for name, value in row.items() if isinstance(value, _NUMERIC)}
    texts = {name: str(value) for name, value in row.items() if name not in numeric}
    numbers = np.array([math.nan if value is None else value for value in numeric.values()], "<f8")
    return json.dumps([[*texts], [*numeric]]), json.dumps([*texts.values()]), numbers.tobytes()


def unpack_row(packed: PackedRow, layouts: Layouts) -> Row:
    """An empty number is None, and a whole one an int."""
    text_names, number_names = layouts[packed[0]]
    row = dict(zip(text_names, json.loads(packed[1]), strict=True))
    for name, value in zip(number_names, np.frombuffer(packed[2], "<f8").tolist(), strict=True):
        row[name] = int(value) if value.is_integer() else None if math.isnan(value) else value
    return row


def get_row_text(packed: PackedRow, layouts: Layouts, name: str) -> str | None:
    """One text of a row, without unpacking the rest."""
    names = layouts[packed[0]][0]
    return json.loads(packed[1])[names.index(name)] if name in names else None


def has_length_unit(name: str, metadata_columns: Collection[str] = ()) -> bool:
    """Whether a result column, such as a painted class's area, depends on the pixel size."""
    is_length = name.removeprefix(UNCORRECTED) in _LENGTH_COLUMNS
    return (is_length or name.endswith("_area")) and name not in metadata_columns


def list_columns(
    names: Collection[str], metadata_columns: Sequence[str], mixed_units: bool = False
) -> list[str]:
    """Put a table's columns in order.

    Parameters
    ----------
    names
        Every column that any row has.
    metadata_columns
        The user's columns, in order.
    mixed_units
        Whether only some rows have a pixel size. Each length then gets a ``_px`` column too.
    """
    order = dict.fromkeys((*_LEADING_COLUMNS, *metadata_columns, *_RESULT_COLUMNS))
    columns = [name for name in order if name in names] + sorted(set(names) - set(order))
    if mixed_units:
        columns += [f"{name}_px" for name in columns if has_length_unit(name, metadata_columns)]
    return columns


def separate_pixels(row: Row, metadata_columns: Collection[str] = ()) -> Row:
    """Move the lengths of a row with no pixel size to the ``_px`` columns of a mixed table."""
    if row.get("unit") != "px":
        return row
    moved = {
        f"{name}_px" if has_length_unit(name, metadata_columns) else name: value
        for name, value in row.items()
    }
    return moved | {"unit": "um", "reason": f"{row['reason']} {_NO_PIXEL_SIZE}".strip()}


def build_frame(
    rows: Iterable[PackedRow],
    layouts: Layouts,
    metadata: Sequence[str],
    row_count: int | None = None,
) -> DataFrame:
    """Unpack ``rows`` into a table. An empty text is "", and an empty number NaN.

    With ``row_count``, ``rows`` is consumed a block at a time and never held in memory.
    """
    import pandas as pd

    if row_count is None:
        row_count = len(rows := list(rows))
    texts: dict[str, Array] = defaultdict(lambda: np.full(row_count, "", object))
    numbers: dict[str, Array] = defaultdict(lambda: np.full(row_count, np.nan))
    for block_index, block in enumerate(batched(rows, _BLOCK_SIZE, strict=False)):
        start, keys = block_index * _BLOCK_SIZE, np.array([row[0] for row in block])
        for key in set(keys.tolist()):
            group = [row for row in block if row[0] == key]
            strings = np.array(json.loads(f"[{','.join([row[1] for row in group])}]"), object)
            values = np.frombuffer(b"".join([row[2] for row in group]), "<f8")
            indices = (  # a slice is much faster
                slice(start, start + len(block))
                if len(group) == len(block)
                else start + np.flatnonzero(keys == key)
            )
            for names, cells, target in zip(
                layouts[key], (strings, values), (texts, numbers), strict=True
            ):
                for name, column in zip(names, cells.reshape(len(group), -1).T, strict=True):
                    target[name][indices] = column
    mixed_units = "unit" in texts and {"px", "um"} <= set(texts["unit"])
    columns = list_columns({*texts, *numbers}, metadata, mixed_units)
    if mixed_units:
        lacks_pixel_size = texts["unit"] == "px"
        for name in [name for name in columns if has_length_unit(name, metadata)]:
            numbers[f"{name}_px"] = np.where(lacks_pixel_size, numbers[name], np.nan)
            numbers[name][lacks_pixel_size] = np.nan
        texts["unit"][lacks_pixel_size] = "um"
        texts["reason"][lacks_pixel_size] = [
            f"{reason} {_NO_PIXEL_SIZE}".strip() for reason in texts["reason"][lacks_pixel_size]
        ]
    for name, column in numbers.items():
        if name in texts:  # a column of both, as a user's own may be
            filled = ~np.isnan(column)
            texts[name][filled] = column[filled]
        else:
            is_integer = column[0].is_integer() and (column == np.rint(column)).all()
            texts[name] = column.astype(np.int64) if is_integer else column
    return pd.DataFrame({name: texts[name] for name in columns}, copy=False)
