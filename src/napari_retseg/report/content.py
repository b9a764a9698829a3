"""Computing everything that the report's template shows."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from importlib.metadata import version

import pandas as pd

from napari_retseg.core import colours
from napari_retseg.core.errors import RetsegError
from napari_retseg.report.agreement import (
    AgreementSection,
    assign_grader_letters,
    build_agreement_sections,
)
from napari_retseg.report.cohort import (
    compute_baseline_values,
    count_images,
    describe_cohort,
    find_reference_group,
)
from napari_retseg.report.comparison import GroupValues, build_summary_table
from napari_retseg.report.confounders import list_warnings
from napari_retseg.report.figures import plot_groups
from napari_retseg.report.formatting import MISSING, NumberFormat, encode_data_url
from napari_retseg.report.gallery import MAX_LISTED, build_galleries, list_left_out, rank_images
from napari_retseg.report.longitudinal import build_change_section
from napari_retseg.report.methods import Analyses, describe_methods, load_run_settings
from napari_retseg.report.statistics import estimate_repeatability
from napari_retseg.report.variables import (
    Variable,
    describe_missing,
    get_class_names,
    list_variables,
)
from napari_retseg.study.cohort import identify_images
from napari_retseg.study.review_priority import get_text_column
from napari_retseg.study.study import Study
from napari_retseg.study.visits import VisitOrderError, order_visits

Warn = Callable[[str], object]
_AMBIGUOUS_VISITS = (
    "The order of the visits is ambiguous, so no change is given, and each person is described at "
    "the visit whose label sorts first, which may not be their baseline. In the visit column, "
    "write numbers or year-month-day dates."
)
_LEGEND = {
    "artery": colours.ARTERY,
    "vein": colours.VEIN,
    "crossing": colours.CROSSING,
    "no class": colours.VESSEL,
    "optic disc": colours.DISC,
}


@dataclass(frozen=True)
class ReportOptions:
    """The arguments of `write_report` that decide the page's content."""

    by: str | None
    reference: str | None
    pictures: bool
    identifiable: bool


@dataclass(frozen=True)
class Distribution:
    """One variable's section."""

    variable: Variable
    missing: str
    rows: dict[str, list[str]]
    """By group: n, mean, SD, median and quartiles."""
    plot: str | None
    """A data URL, or None if there are no values."""


def build_content(study: Study, options: ReportOptions, warn: Warn) -> dict[str, object]:
    """Compute the template's variables, and pass warnings and withheld details to ``warn``.

    Raises
    ------
    RetsegError
        If the study is empty, or ``options`` do not fit it.
    """
    table, metadata_columns = study.table, study.metadata_columns
    if table.empty:
        raise RetsegError(f"{study.folder.name} has no photographs yet.")
    eye_table, warnings = None, []
    images = identify_images(table, metadata_columns)
    try:
        order_visits(images["visit"])
        if (images["person"] != "").any():
            eye_table = study.eye_table
    except VisitOrderError as error:
        warn(str(error))
        warnings.append(_AMBIGUOUS_VISITS)
    cohort = describe_cohort(table, options.by, metadata_columns, eye_table)
    groups = list(cohort["group"].cat.categories)
    reference = find_reference_group(options.reference, groups)
    # A user's column could be named like one that is read or added below.
    results = table.drop(columns=metadata_columns, errors="ignore")
    run_settings = load_run_settings(study, results)
    measured = results[cohort["outcome"] == "measured"]
    variables = (
        list_variables(measured, get_class_names(run_settings.values())) if len(measured) else []
    )
    values = {v: compute_baseline_values(results, cohort, v.key) for v in variables}
    baseline = results[cohort["is_baseline"]]
    described_columns = [name for name in metadata_columns if name != options.by]

    warnings += list_warnings(results, cohort)
    for warning in warnings:
        warn(warning)
    ranked = rank_images(results, cohort, options.identifiable)
    left_out = list_left_out(ranked)
    if len(left_out):
        detailed = list_left_out(rank_images(results, cohort, identifiable=True))
        for row in detailed[:MAX_LISTED].itertuples():
            warn(f"Left out ({row.outcome}): {row.name}. {row.reason}".strip())
    agreement = _build_agreement(study, results, cohort, variables, warn)
    summary = build_summary_table(table, cohort, values, described_columns, reference)
    change = None
    if eye_table is not None:
        change = build_change_section(eye_table, cohort, variables, reference)
    analyses = Analyses(
        has_change=change is not None,
        has_registration=change is not None and change.has_matched_vessels,
        has_differences=bool(summary.compared_groups),
        has_agreement=bool(agreement),
        blind_reading_count=sum(reading.finished_count > 0 for reading in study.readings),
    )
    has_person = cohort["person"] != ""
    return {
        "study_name": study.folder.resolve().name if options.identifiable else "",
        "today": date.today().isoformat(),
        "version": version("napari-retseg"),
        "options": options,
        "groups": groups,
        "has_persons": has_person.any(),
        "has_visits": cohort["visit"][cohort["outcome"] == "measured"].nunique() > 1,
        "has_baseline": len(measured) > cohort["is_baseline"].sum(),
        "unnamed_count": int((cohort["is_baseline"] & ~has_person).sum()),
        "warnings": warnings,
        "summary": summary if variables else None,
        "counts": count_images(results, cohort),
        "distributions": [_describe_distribution(v, values[v], baseline) for v in variables],
        "repeats": {
            between_visits: _tabulate_repeatability(results, cohort, variables, between_visits)
            for between_visits in (False, True)
        },
        "change": change,
        "agreement": agreement,
        "legend": _LEGEND,
        "galleries": options.pictures and build_galleries(study, ranked, options.identifiable),
        "left_out": left_out[["name", "outcome", "reason"]][:MAX_LISTED].to_numpy().tolist(),
        "unlisted_count": max(len(left_out) - MAX_LISTED, 0),
        "methods": describe_methods(results, cohort, run_settings, analyses),
    }


def _describe_distribution(
    variable: Variable, values: GroupValues, measured: pd.DataFrame
) -> Distribution:
    missing, pooled = describe_missing(measured, variable), pd.concat(values.values())
    if pooled.empty:
        return Distribution(variable, missing, {}, None)
    number_format, rows = NumberFormat.fit(pooled), {}
    for group, series in values.items():
        low, median, high = series.quantile([0.25, 0.5, 0.75])
        statistics = map(number_format, (series.mean(), series.std(), median))
        quartiles = number_format.format_range(low, high) if len(series) > 1 else MISSING
        rows[group] = [f"{len(series):,}", *statistics, quartiles]
    plot = encode_data_url("image/svg+xml", plot_groups(values, variable.title))
    return Distribution(variable, missing, rows, plot)


def _tabulate_repeatability(
    results: pd.DataFrame, cohort: pd.DataFrame, variables: list[Variable], between_visits: bool
) -> dict[str, list[str]]:
    rows = {}
    for variable in variables:
        if result := estimate_repeatability(
            results, cohort, variable.key, between_visits=between_visits
        ):
            rows[variable.title] = [
                f"{result.eye_count:,}",
                f"{result.image_count:,}",
                NumberFormat.fit(pd.Series([result.within_sd]), digits=3)(result.within_sd),
                NumberFormat(1)(100 * result.variation),
                NumberFormat(2)(result.icc),
            ]
    return rows


def _build_agreement(
    study: Study, results: pd.DataFrame, cohort: pd.DataFrame, variables: list[Variable], warn: Warn
) -> list[AgreementSection]:
    is_read = (get_text_column(results, "verdict") != "") | (
        get_text_column(results, "corrected") != ""
    )
    if not (is_read.any() or study.readings):
        return []
    readings = study.reading_table
    copies = results["number"][cohort["outcome"] == "duplicate"]
    readings = readings[~readings["number"].isin(copies)]
    sections = build_agreement_sections(readings, variables)
    names = dict(zip(readings["grader"].str.casefold(), readings["grader"], strict=True))
    for key, letter in assign_grader_letters(readings).items() if sections else ():
        warn(f"Grader {letter} in the report is {names[key] or 'unnamed'}.")
    return sections
