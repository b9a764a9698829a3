"""The report's section on change: each eye's course, and the mean change by group."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import pandas as pd

from napari_retseg.registration.schema import CHANGE_LABELS
from napari_retseg.report.cohort import average_by_subject, find_scheduled_visits
from napari_retseg.report.comparison import ComparisonTable
from napari_retseg.report.figures import plot_courses
from napari_retseg.report.formatting import NumberFormat, encode_data_url
from napari_retseg.report.statistics import estimate_mean
from napari_retseg.report.variables import Variable
from napari_retseg.study.review_priority import get_numeric_column
from napari_retseg.study.visits import are_dates

_EYE_COLUMNS = ("person", "side", "visit", "visit_index", "baseline_visit", "time_from_baseline")
_MATCHED_VARIABLES = [
    Variable(key, f"Same vessels: {label[0].lower()}{label[1:]}", "", "%")
    for key, label in CHANGE_LABELS.items()
]


@dataclass(frozen=True)
class ChangeSection:
    """Everything that the page shows about change."""

    tables: dict[str, ComparisonTable]
    """One for each follow-up, by title."""
    plots: dict[Variable, str]
    """Data URLs."""
    has_matched_vessels: bool


def build_change_section(
    eye_table: pd.DataFrame,
    cohort: pd.DataFrame,
    variables: Sequence[Variable],
    reference: str | None,
) -> ChangeSection | None:
    """Compare each eye's visits with its baseline.

    Parameters
    ----------
    eye_table
        The study's ``eye_table``.
    cohort
        From `describe_cohort`. An eye counts in the group of its baseline images.
    variables
        The summary numbers whose differences are given beside the matched vessels' change.
    reference
        The group that the others are compared with.

    Returns
    -------
    ChangeSection or None
        None if no eye has two measured visits.
    """
    keys = [variable.key for variable in (*variables, *_MATCHED_VARIABLES)]
    rows = _select_followed_eyes(eye_table.filter([*_EYE_COLUMNS, *keys]).copy(), cohort)
    if rows.empty:
        return None
    schedule = find_scheduled_visits(cohort["visit"])
    has_dates = are_dates(cohort["visit"])
    is_follow_up = rows["visit_index"] > 0
    levels = {v: get_numeric_column(rows, v.key) for v in variables}
    changes = {v: 100 * get_numeric_column(rows, v.key) for v in _MATCHED_VARIABLES}
    changes = {v: values.dropna() for v, values in changes.items() if values.notna().any()}
    has_matched_vessels = bool(changes)
    courses = {
        v: values.reindex(rows.index).where(is_follow_up, 0) for v, values in changes.items()
    }
    for variable, values in levels.items():
        baselines = values.mask(is_follow_up).groupby(rows["eye"]).transform("first")
        changes[variable] = values - baselines

    tables = {}
    for title, follow_up in _split_follow_ups(rows[is_follow_up], schedule).items():
        sizes = follow_up.groupby("group", observed=False)["subject"].nunique()
        table = tables[title] = ComparisonTable(sizes.to_dict(), reference)
        table.add_counts("Eyes", follow_up.groupby("group", observed=False).size())
        if has_dates:
            years = average_by_subject(follow_up.assign(value=rows["time_from_baseline"]))
            table.add_values("Years from baseline, mean (SD)", years, NumberFormat(2))
        for variable, values in changes.items():
            is_level = variable in levels
            number_format = NumberFormat.fit(levels[variable]) if is_level else NumberFormat(1)
            by_subject = average_by_subject(follow_up.assign(value=values))
            table.add_values(variable.title, by_subject, number_format, _format_mean_change)

    times, time_label = _choose_time_axis(rows, schedule, has_dates)
    plots = {}
    for variable, values in (courses | levels).items():
        points = rows[["group", "eye"]].assign(time=times, value=values).dropna()
        points = points[points.duplicated("eye", keep=False)]
        if len(points):
            svg = plot_courses(points, variable.title, time_label)
            plots[variable] = encode_data_url("image/svg+xml", svg)
    return ChangeSection(tables, plots, has_matched_vessels)


def _select_followed_eyes(eye_table: pd.DataFrame, cohort: pd.DataFrame) -> pd.DataFrame:
    """The visits of the eyes that have a follow-up, with ``eye``, ``group`` and ``subject``."""
    rows = eye_table[eye_table["visit_index"].notna() & (eye_table["person"] != "")]
    rows = rows[rows.duplicated(["person", "side"], keep=False)]
    measured = cohort[cohort["outcome"] == "measured"].sort_values("group")
    baselines = measured.drop_duplicates(["person", "side", "visit"]).rename(
        columns={"visit": "baseline_visit"}
    )
    keys = ["person", "side", "baseline_visit"]
    rows = rows.astype(dict.fromkeys(keys, object))
    rows = rows.merge(baselines[[*keys, "group", "subject"]], on=keys)
    return rows.assign(eye=rows.groupby(["person", "side"]).ngroup())


def _split_follow_ups(rows: pd.DataFrame, schedule: dict[str, float]) -> dict[str, pd.DataFrame]:
    """Divide follow-up rows so that no part has two visits of an eye. Titles quote no label."""
    if not schedule:
        return {f"Follow-up {index:g}": part for index, part in rows.groupby("visit_index")}
    intervals = [rows["baseline_visit"].map(schedule), rows["visit"].map(schedule)]
    return {
        f"Visit {start:g} to visit {end:g}": part for (start, end), part in rows.groupby(intervals)
    }


def _choose_time_axis(
    rows: pd.DataFrame, schedule: dict[str, float], has_dates: bool
) -> tuple[pd.Series[float], str]:
    if schedule:
        return rows["visit"].map(schedule), "Visit"
    if rows["time_from_baseline"].isna().any():
        return rows["visit_index"], "Follow-up"
    return rows["time_from_baseline"], f"{'Years' if has_dates else 'Time'} from baseline"


def _format_mean_change(number_format: NumberFormat, values: pd.Series[float]) -> str:
    return number_format.format_estimate(*astuple(estimate_mean(values)))
