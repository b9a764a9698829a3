"""The images to review, in order. It holds no metadata column, so that the review is blind."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from napari_retseg.core.array_types import Array
from napari_retseg.morphometry.summary_schema import HEADLINES
from napari_retseg.study.readings import MAIN
from napari_retseg.study.review_priority import (
    Ranking,
    get_numeric_column,
    get_text_column,
    is_unreached,
    list_file_names,
)
from napari_retseg.study.study import Study

FILTERS: dict[str, Callable[[pd.DataFrame], Any]] = {
    "All": lambda rows: np.ones(len(rows), bool),
    "To review": lambda rows: rows["verdict"] == "",
    "Doubtful numbers": lambda rows: (rows["why"] != "") & ~rows["failed"] & ~rows["rejected"],
    "Rejected or failed": lambda rows: rows["failed"] | rows["rejected"],
    "Accepted": lambda rows: rows["verdict"] == "accepted",
    "Excluded": lambda rows: rows["verdict"] == "excluded",
    "Corrected": lambda rows: rows["corrected"] != "",
    "Readings disagree": lambda rows: rows["disputed"],
}
ORDERS: dict[str, tuple[str, bool]] = {
    "Worst first": ("concern", False),
    "Best first": ("concern", True),
    "By number": ("number", True),
    "At random": ("random", True),
} | {
    f"{headline.name}, {end} first": (key, ascending)
    for key, headline in HEADLINES.items()
    for end, ascending in (("low", True), ("high", False))
}
"""Each order's column, and whether it ascends."""

PINNED_CONCERNS_KEY = "review concerns"
_TEXT_COLUMNS = ("verdict", "verdict_reason", "corrected")


class Worklist:
    """Rows are indexed by image number. ``numbers`` are those listed, in order."""

    def __init__(self, study: Study, *, find_disagreements: bool = False) -> None:
        """``find_disagreements`` opens every blind reading, which can be slow."""
        self.reading, self.readings = study.reading, study.readings
        is_compared = find_disagreements and self.has_readings
        self.disagreements = set(study.list_disagreements() if is_compared else ())
        full_table = study.table
        table = full_table.drop(columns=study.metadata_columns, errors="ignore")
        self._ranking = Ranking(table)
        rows = self._ranking.judge(table).assign(
            number=get_numeric_column(table, "number").astype(int),
            name=list_file_names(table),
            file=get_text_column(table, "file"),
            failed=get_text_column(table, "status") == "failed",
            rejected=get_text_column(table, "quality") == "reject",
            duplicate=get_numeric_column(table, "duplicate_of").notna(),
            unreached=is_unreached(table),
            random=np.random.default_rng(0).random(len(table)),
            **{column: get_text_column(table, column) for column in _TEXT_COLUMNS},
            **{key: get_numeric_column(table, key) for key in HEADLINES},
        )
        self._rows = rows.set_index(rows["number"].to_numpy())
        # A correction lowers an image's concern. Pinning it keeps the image's position.
        self.pinned_concerns: dict[str, float] = study.get_ui_state(PINNED_CONCERNS_KEY, {})
        pinned = pd.Series(
            self.pinned_concerns.values(), list(map(int, self.pinned_concerns)), dtype=float
        )
        self._rows["concern"] = pinned.reindex(self._rows.index).fillna(self._rows["concern"])
        self.is_measured = "unit" in table or bool(rows["failed"].all())
        self.shows_names = self.reading == MAIN and not _is_group_in_names(
            rows["name"], get_text_column(full_table, "group")
        )
        self.numbers: Array = self._rows.index.to_numpy()

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def has_readings(self) -> bool:
        return bool(self.readings)

    def arrange(self, filter_name: str, order: str, search: str) -> None:
        """Select and sort the listed rows. A later verdict does not remove a row."""
        self._rows["disputed"] = self._rows.index.isin(self.disagreements)
        rows = self._rows[FILTERS[filter_name](self._rows)]
        if search := search.strip().casefold():
            texts = rows["number"].astype(str).astype(object) + " " + rows["why"].astype(object)
            texts += " " + rows["verdict_reason"] + (" " + rows["name"] if self.shows_names else "")
            rows = rows[np.array([search in text.casefold() for text in texts], bool)]
        column, ascending = ORDERS[order]
        self.numbers = rows[column].sort_values(ascending=ascending, kind="stable").index.to_numpy()

    def get_cell(self, number: int, column: str) -> Any:
        return self._rows.at[number, column]

    def get_title(self, number: int) -> str:
        return f"{number}. {self.get_cell(number, 'name')}" if self.shows_names else f"No. {number}"

    def redact_file_name(self, number: int, text: str) -> str:
        """Remove from ``text`` the image's directory, and its name too if names are hidden."""
        file = self.get_cell(number, "file")
        name = file.replace("\\", "/").rpartition("/")[2]
        text = text.replace(file, name)
        return text if self.shows_names else text.replace(name, f"no. {number}")

    def suggest_exclusion_reason(self, number: int) -> str:
        """Return a fault of the image itself, never a measurement, which would bias the study."""
        if reason := self.get_cell(number, "verdict_reason"):
            return str(reason)
        faults = {
            "failed": "Could not be analysed",
            "rejected": "Poor quality",
            "duplicate": "Duplicate",
        }
        return next((text for column, text in faults.items() if self.get_cell(number, column)), "")

    def get_row_index(self, number: int | None) -> int | None:
        row_indices = np.flatnonzero(self.numbers == number)
        return int(row_indices[0]) if len(row_indices) else None

    def get_neighbour(self, number: int | None, step: int) -> int | None:
        """Return the image ``step`` rows on, or the first if ``number`` is not listed."""
        row_index = self.get_row_index(number)
        row_index = 0 if row_index is None else row_index + step
        return int(self.numbers[row_index]) if 0 <= row_index < len(self.numbers) else None

    def get_first(self) -> int | None:
        """Return the first listed image that has not failed, or else the first."""
        failed = self._rows["failed"].loc[self.numbers].to_numpy()
        return int(self.numbers[failed.argmin()]) if len(failed) else None

    def find_next_undecided(self, number: int | None) -> int | None:
        """Return the next listed image with no verdict, wrapping around at the end."""
        is_undecided = (self._rows["verdict"].to_numpy() == "") & ~self._rows[
            "unreached"
        ].to_numpy()
        others = np.roll(self.numbers, -(self.get_row_index(number) or 0))
        others = others[np.isin(others, self._rows.index[is_undecided]) & (others != number)]
        return int(others[0]) if len(others) else None

    def count_decided(self) -> int:
        return int(np.count_nonzero(self._rows["verdict"].to_numpy() != ""))

    def update(self, number: int, cells: dict[str, Any]) -> None:
        """Store some of a row's cells. A complete row also updates the reason."""
        if number not in self._rows.index:
            return
        if cells.get("corrected") and str(number) not in self.pinned_concerns:
            self.pinned_concerns[str(number)] = float(self.get_cell(number, "concern"))
        for column in _TEXT_COLUMNS:
            if column in cells:
                self._rows.at[number, column] = cells[column] or ""
        if "status" in cells:
            row = pd.DataFrame([cells])
            self._rows.at[number, "why"] = self._ranking.judge(row)["why"].iloc[0]
            for key in HEADLINES:
                self._rows.at[number, key] = get_numeric_column(row, key).iloc[0]


def _is_group_in_names(names: pd.Series[str], groups: pd.Series[str]) -> bool:
    """Whether the letters in the names, as in 01_dr.jpg and 01_h.jpg, identify the groups."""
    has_group = groups != ""
    letters, groups = names[has_group].str.replace(r"\d+", "", regex=True), groups[has_group]
    if groups.nunique() < 2 or letters.is_unique:
        return False
    return bool(groups.groupby(letters).nunique().max() == 1)
