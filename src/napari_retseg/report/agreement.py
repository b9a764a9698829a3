"""Agreement between graders, within a grader, and of graders with the automatic numbers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from itertools import combinations
from string import ascii_uppercase

import pandas as pd

from napari_retseg.report.figures import plot_bland_altman
from napari_retseg.report.formatting import NumberFormat, encode_data_url
from napari_retseg.report.statistics import (
    compute_limits_of_agreement,
    estimate_agreement_icc,
    estimate_mean,
)
from napari_retseg.report.variables import Variable
from napari_retseg.study.readings import AUTOMATIC

_PLOTTED_KEYS = ("crae", "crve", "avr")
_MIN_IMAGES = 2


@dataclass(frozen=True)
class AgreementSection:
    """The comparison of two readings of the same images."""

    title: str
    subtraction: str
    """Which reading is subtracted from which."""
    rows: dict[str, list[str]]
    """By variable: n, the ICC, the mean difference and the limits of agreement."""
    verdicts: str
    """A sentence on how often the verdicts agree, or empty."""
    plot: str | None
    """A data URL."""


def assign_grader_letters(readings: pd.DataFrame) -> dict[str, str]:
    """Give each grader of a ``reading_table`` a letter, in the order of their first readings."""
    graded = readings[readings["reading"] != AUTOMATIC].sort_values(["reading", "number"])
    names = dict.fromkeys(graded["grader"].str.casefold())
    rounds_and_letters = (divmod(index, len(ascii_uppercase)) for index in range(len(names)))
    letters = (f"{ascii_uppercase[letter]}{cycle or ''}" for cycle, letter in rounds_and_letters)
    return dict(zip(names, letters, strict=True))


def build_agreement_sections(
    readings: pd.DataFrame, variables: Sequence[Variable]
) -> list[AgreementSection]:
    """Compare every two readings that share images.

    Parameters
    ----------
    readings
        The study's ``reading_table``.
    variables
        Those of them that ``readings`` has are compared.

    Returns
    -------
    list of AgreementSection
        Between graders, then within graders, then against the automatic numbers.
    """
    sections = []
    for title, subtraction, first, second in _iterate_reading_pairs(readings):
        first, second = first.align(second, join="inner", axis="index")
        pairs = {variable: _pair_values(first, second, variable) for variable in variables}
        pairs = {variable: pair for variable, pair in pairs.items() if len(pair) >= _MIN_IMAGES}
        verdicts = _compare_verdicts(first["verdict"], second["verdict"])
        if pairs or verdicts:
            rows = {variable.title: _format_row(pair) for variable, pair in pairs.items()}
            sections.append(AgreementSection(title, subtraction, rows, verdicts, _plot(pairs)))
    return sections


def _iterate_reading_pairs(
    readings: pd.DataFrame,
) -> Iterator[tuple[str, str, pd.DataFrame, pd.DataFrame]]:
    """Yield a title, the subtraction in words, and two readings indexed by image number."""
    is_automatic = readings["reading"] == AUTOMATIC
    automatic = readings[is_automatic].set_index("number")
    graded = readings[~is_automatic].sort_values("reading")
    letters = graded["grader"].str.casefold().map(assign_grader_letters(readings))
    repeats = graded.groupby([letters, "number"]).cumcount()
    first_readings, second_readings = (
        {letter: rows.set_index("number") for letter, rows in selection.groupby(letters)}
        for selection in (graded[repeats == 0], graded[repeats == 1])
    )
    for (a, first), (b, second) in combinations(first_readings.items(), 2):
        yield f"Between graders {a} and {b}", f"{b} minus {a}", first, second
    for a, second in second_readings.items():
        yield f"Within grader {a}", "second minus first reading", first_readings[a], second
    for a, first in first_readings.items():
        yield f"Grader {a} and the automatic numbers", f"{a} minus automatic", automatic, first


def _pair_values(first: pd.DataFrame, second: pd.DataFrame, variable: Variable) -> pd.DataFrame:
    """The columns ``first`` and ``second``, for the images that have both in the right unit."""
    key = variable.key.removesuffix("_px")
    if key not in first:
        return pd.DataFrame()
    pair = pd.DataFrame({"first": first[key], "second": second[key]}, dtype=float)
    if variable.unit:
        unit = "px" if "px" in variable.unit else "um"
        pair = pair[(first["unit"] == unit) & (second["unit"] == unit)]
    return pair.dropna()


def _format_row(pair: pd.DataFrame) -> list[str]:
    number_format, differences = NumberFormat.fit(pair["first"]), pair["second"] - pair["first"]
    return [
        f"{len(pair):,}",
        NumberFormat(3).format_estimate(*astuple(estimate_agreement_icc(pair.to_numpy()))),
        number_format.format_estimate(*astuple(estimate_mean(differences))),
        number_format.format_range(*compute_limits_of_agreement(differences)),
    ]


def _compare_verdicts(first: pd.Series[str], second: pd.Series[str]) -> str:
    has_both = (first != "") & (second != "")
    if not has_both.any():
        return ""
    same_count = (first == second)[has_both].sum()
    return f"The verdicts agree for {same_count:,} of {has_both.sum():,} photographs."


def _plot(pairs: Mapping[Variable, pd.DataFrame]) -> str | None:
    plotted = {
        variable.title: pair
        for variable, pair in pairs.items()
        if variable.key.removesuffix("_px") in _PLOTTED_KEYS
    }
    return encode_data_url("image/svg+xml", plot_bland_altman(plotted)) if plotted else None
