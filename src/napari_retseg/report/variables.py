"""Which columns of results the report describes, with their names and units."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from napari_retseg.learning.painted_classes import get_column_prefix
from napari_retseg.morphometry.summary_schema import HEADLINES, explain_missing_value, get_unit
from napari_retseg.report.cohort import is_in_pixels
from napari_retseg.study.review_priority import get_numeric_column, get_text_column

_FURTHER = {
    "temporal_artery_calibre": (
        "Temporal artery calibre",
        "Of the temporal arcades, which fields centred on the disc and on the macula both show.",
    ),
    "temporal_vein_calibre": ("Temporal vein calibre", "Of the temporal arcades."),
    "temporal_avr": ("Temporal AVR", "Temporal artery calibre over temporal vein calibre."),
    "vertical_cup_disc_ratio": (
        "Vertical cup-to-disc ratio",
        "The cup's height over the optic disc's.",
    ),
}
"""Described beside the headline numbers, where the study has them."""
_RELATIVE = {
    "crae_relative": "Relative artery calibre",
    "crve_relative": "Relative vein calibre",
    "major_width_relative": "Relative major vessel width",
}
_REASON_SAMPLE_SIZE = 1000


@dataclass(frozen=True)
class Variable:
    """A column of results that the report describes."""

    key: str
    name: str
    meaning: str
    unit: str

    @property
    def title(self) -> str:
        """The name and the unit."""
        return f"{self.name}, {self.unit}" if self.unit else self.name


def list_variables(table: pd.DataFrame, class_names: Mapping[str, str]) -> list[Variable]:
    """List the variables of a study's measured rows.

    Parameters
    ----------
    table
        The measured rows.
    class_names
        The name of each painted class, by the prefix of its columns.

    Returns
    -------
    list of Variable
        If only some rows have a pixel size, each length is listed a second time, in pixels.
    """
    unit = "px" if (get_text_column(table, "unit") == "px").all() else "um"
    described = {key: (headline.name, headline.meaning) for key, headline in HEADLINES.items()}
    for key, description in _FURTHER.items():
        if get_values(table, key).notna().any():
            described.setdefault(key, description)
    variables = [Variable(key, *texts, get_unit(key, unit)) for key, texts in described.items()]
    if is_in_pixels(table).any():
        meaning = "Over the distance from disc to fovea, so it needs no pixel size."
        variables += [Variable(key, name, meaning, "") for key, name in _RELATIVE.items()]
    for prefix, name in class_names.items():
        variables += [
            Variable(f"{prefix}_area", f"{name}: area", "A painted class.", get_unit("area", unit)),
            Variable(f"{prefix}_count", f"{name}: count", "Its connected regions.", ""),
        ]
    return list(_add_pixel_variables(variables, table))


def get_class_names(run_settings: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    """The name of each painted class in a study's settings, by the prefix of its columns."""
    classes = (entry for r in run_settings for entry in r.get("classifier", {}).get("classes", []))
    return {get_column_prefix(entry["name"]): entry["name"] for entry in classes}


def describe_missing(measured: pd.DataFrame, variable: Variable) -> str:
    """How many of the ``measured`` rows lack ``variable``, and the commonest reason."""
    lacking = measured[get_values(measured, variable.key).isna()]
    if lacking.empty or variable.key.endswith("_px"):
        return ""
    count = f"{len(lacking):,} of {len(measured):,} measured photographs"
    if variable.key not in HEADLINES:
        return count
    rows = lacking[:_REASON_SAMPLE_SIZE].to_dict("records")
    reasons = pd.Series([explain_missing_value(variable.key, row) for row in rows])
    reasons = reasons.str.replace(r"\d+%", "part", regex=True)  # each has its own percentage
    return f"{count} ({'most often: ' if reasons.nunique() > 1 else ''}{reasons.mode()[0]})"


def get_values(table: pd.DataFrame, key: str) -> pd.Series[float]:
    """A column in either unit, which tells only whether each value is present."""
    return get_numeric_column(table, key).fillna(get_numeric_column(table, f"{key}_px"))


def _add_pixel_variables(variables: Iterable[Variable], table: pd.DataFrame) -> Iterable[Variable]:
    for variable in variables:
        yield variable
        if get_numeric_column(table, key := f"{variable.key}_px").notna().any():
            meaning = f"{variable.meaning} These photographs have no pixel size."
            yield replace(
                variable, key=key, meaning=meaning, unit=variable.unit.replace("µm", "px")
            )
