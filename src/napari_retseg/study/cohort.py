"""Whose each image is: its person, side and visit, and whether it counts in an analysis."""

from collections.abc import Sequence

import pandas as pd

from napari_retseg.io.metadata_columns import find_role_column, find_side_column, parse_side
from napari_retseg.study.review_priority import get_numeric_column, get_text_column, is_unreached

OUTCOMES = {
    "waiting": "Not reached by the run",
    "failed": "Failed",
    "excluded": "Excluded on review",
    "rejected": "Rejected for quality",
    "duplicate": "Duplicates, counted once",
    "unmeasured": "Not measured",
    "measured": "Measured",
}
"""Each image has exactly one: the first that applies."""


def identify_images(
    table: pd.DataFrame, metadata_columns: Sequence[str], preferred: pd.Series[bool] | None = None
) -> pd.DataFrame:
    """Find the person, side, visit and outcome of each row of a study's table.

    Parameters
    ----------
    table : DataFrame
        ``Study.table``.
    metadata_columns : sequence of str
        The columns that came from the user.
    preferred : bool Series, optional
        Of identical images, one of these counts. By default, those that have a person.

    Returns
    -------
    DataFrame
        ``person``, ``side``, ``visit`` and ``outcome``, a key of ``OUTCOMES``, with the index of
        ``table``. An unknown value is "".

    Raises
    ------
    RetsegError
        If two columns could each be the person, or the visit.
    """
    columns = {name: table[name] for name in metadata_columns if name in table}
    person, visit = (
        format_labels(table, find_role_column(role, columns) or role)
        for role in ("person", "visit")
    )
    side = get_text_column(table, "side")
    if side_column := find_side_column(columns):
        texts = get_text_column(table, side_column)
        stated = texts.map({text: parse_side(text) or "" for text in set(texts)}).astype(object)
        side = stated.where(stated != "", side)
    outcome = _find_outcomes(table, person != "" if preferred is None else preferred)
    return pd.DataFrame(
        {"person": person, "side": side, "visit": visit, "outcome": outcome}, table.index
    )


def format_labels(table: pd.DataFrame, column: str) -> pd.Series[str]:
    """Return a column as text. Whole numbers that an empty cell made floats lose their ".0"."""
    texts = get_text_column(table, column)
    if column not in table or pd.api.types.is_integer_dtype(table[column]):
        return texts
    is_float = table[column].map(lambda value: isinstance(value, float)).astype(bool)
    return texts.mask(is_float, texts.str.removesuffix(".0"))


def _find_outcomes(table: pd.DataFrame, preferred: pd.Series[bool]) -> pd.Series[str]:
    verdict = get_text_column(table, "verdict")
    original = get_numeric_column(table, "duplicate_of").fillna(table["number"])
    # An exclusion holds for every identical copy, except one that was itself accepted.
    excluded = original.isin(original[verdict == "excluded"]) & (verdict != "accepted")
    outcome = pd.Series("measured", table.index, dtype=object)
    outcome[get_text_column(table, "unit") == ""] = "unmeasured"
    outcome[(get_text_column(table, "quality") == "reject") & (verdict != "accepted")] = "rejected"
    outcome[excluded] = "excluded"
    outcome[get_text_column(table, "status") == "failed"] = "failed"
    outcome[is_unreached(table)] = "waiting"
    # Of the measured copies of one image, one counts: if possible, a preferred and reviewed one.
    unreviewed = (verdict == "") & (get_text_column(table, "corrected") == "")
    ranks = pd.DataFrame({"other": ~preferred, "unreviewed": unreviewed})[outcome == "measured"]
    copies = original[ranks.sort_values(["other", "unreviewed"]).index]
    outcome[copies.index[copies.duplicated()]] = "duplicate"
    return outcome
