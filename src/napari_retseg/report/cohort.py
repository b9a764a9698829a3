"""The groups of a study, and the one value that each person contributes to a group."""

from collections.abc import Sequence

import pandas as pd
from natsort import natsorted

from napari_retseg.core.errors import RetsegError
from napari_retseg.io.metadata_columns import get_canonical_name, normalise_text
from napari_retseg.study.cohort import OUTCOMES, format_labels, identify_images
from napari_retseg.study.pooling import get_pooling_weights
from napari_retseg.study.review_priority import get_numeric_column, get_text_column
from napari_retseg.study.visits import VisitOrderError, are_dates, order_visits

EVERYONE, NO_GROUP = "All", "(not given)"
MAX_GROUPS = 20
_OUTCOME_TITLES = {
    **{outcome: title for outcome, title in OUTCOMES.items() if outcome != "measured"},
    "mismatched": "Not matching the rest of their eye",
    "measured": OUTCOMES["measured"],
}
_MAX_SCHEDULED_VISITS = 12
_MAX_VISIT_NUMBER = 3000  # a larger one is a spreadsheet's serial date
_RESULT_GROUPINGS = ("side", "quality")
_REFERENCE_NAMES = ("control", "controls", "healthy", "normal", "placebo", "sham", "reference")


def find_group_column(by: str | None, metadata_columns: Sequence[str]) -> str | None:
    """Find the column that a user means by ``by``. By default, it is ``group`` if there is one.

    Raises
    ------
    RetsegError
        If there is no such column.
    """
    if by is None:
        return "group" if "group" in metadata_columns else None
    candidates = [*metadata_columns, *_RESULT_GROUPINGS]
    for column in candidates:
        if column.casefold() == get_canonical_name(by.strip()).casefold():
            return column
    hint = "" if metadata_columns else " Other columns come from a table about the photographs."
    raise RetsegError(f'There is no column "{by}" to group by, only {", ".join(candidates)}.{hint}')


def find_reference_group(requested: str | None, groups: Sequence[str]) -> str | None:
    """Choose the group that the others are compared with.

    Parameters
    ----------
    requested
        Its label. By default, it is one named like ``control``, or else the first.
    groups
        The study's groups, in order.

    Returns
    -------
    str or None
        None if there are not two groups.

    Raises
    ------
    RetsegError
        If ``requested`` is not among ``groups``.
    """
    labels = [group for group in groups if group != NO_GROUP]
    by_spelling = {normalise_text(label): label for label in labels}
    if requested is None:
        matches = [by_spelling[name] for name in _REFERENCE_NAMES if name in by_spelling] + labels
    elif requested in labels:
        matches = [requested]
    elif normalise_text(requested) in by_spelling:
        matches = [by_spelling[normalise_text(requested)]]
    else:
        raise RetsegError(
            f'There is no group "{requested}" to take as the reference, only {", ".join(labels)}.'
        )
    return matches[0] if len(labels) > 1 else None


def describe_cohort(
    table: pd.DataFrame,
    by: str | None,
    columns: Sequence[str],
    eye_table: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Assign each image to its group, person, eye and visit.

    Parameters
    ----------
    table
        The study's table.
    by
        The column to group by.
    columns
        The columns that came from the user.
    eye_table
        The study's, if it has persons. Registration can have settled an image's side.

    Returns
    -------
    DataFrame
        With the index of ``table``: ``group`` (categorical), ``person``, ``side`` and ``visit``
        ("" if unknown), ``outcome``, ``subject`` (an integer for each person, and for each image
        with no person) and ``is_baseline`` (measured, at that person's first visit in the group).

    Raises
    ------
    RetsegError
        If there are too many groups.
    """
    groups = format_labels(table, by) if by else pd.Series(EVERYONE, table.index)
    names = natsorted(set(groups) - {""})
    if len(names) > MAX_GROUPS:
        raise RetsegError(
            f"{by} has {len(names)} different values, and a report shows {MAX_GROUPS} groups at "
            "most. Add a column that puts them into ranges, and group by that."
        )
    if (groups == "").any():
        names.append(NO_GROUP)
    # With an eye table, the copy of an image that counts must be the one that it pooled.
    cohort = identify_images(table, columns, groups != "" if eye_table is None else None)
    is_measured = cohort["outcome"] == "measured"
    cohort.loc[is_measured & (get_pooling_weights(table, "") == 0), "outcome"] = "mismatched"
    if eye_table is not None:
        pooled = eye_table[["side"]].assign(number=eye_table["images"].str.findall(r"\d+"))
        pooled = pooled.explode("number").dropna()
        sides = table["number"].map(pooled["side"].set_axis(pooled["number"].astype(int)))
        cohort["side"] = sides.fillna(cohort["side"]).astype(object)
        cohort.loc[sides.notna(), "outcome"] = "measured"
    cohort["group"] = pd.Categorical(groups.replace("", NO_GROUP), list(dict.fromkeys(names)))
    person_codes = pd.Series(pd.factorize(cohort["person"], sort=True)[0], table.index)
    cohort["subject"] = person_codes.where(cohort["person"] != "", -table["number"])
    cohort["is_baseline"] = _find_baseline(cohort)
    return cohort


def find_scheduled_visits(labels: pd.Series[str]) -> dict[str, float]:
    """The number of each visit, if all persons share a few such as 0, 6 and 12. Otherwise empty."""
    try:
        times, has_dates = order_visits(labels), are_dates(labels)
    except VisitOrderError:
        return {}
    is_few = len(times) <= _MAX_SCHEDULED_VISITS
    return (
        times
        if is_few and not has_dates and max(times.values(), default=0) < _MAX_VISIT_NUMBER
        else {}
    )


def _find_baseline(cohort: pd.DataFrame) -> pd.Series[bool]:
    try:
        ordered = list(order_visits(cohort["visit"]))
    except VisitOrderError:  # the page says so, and still takes one visit for each person
        ordered = natsorted(set(cohort["visit"]) - {""})
    rows = cohort[cohort["outcome"] == "measured"]
    ranks = rows["visit"].map({label: rank for rank, label in enumerate(ordered)})
    ranks, owners = ranks.astype(float).fillna(len(ordered)), rows["subject"]
    if find_scheduled_visits(cohort["visit"]):
        # An image with no person is a follow-up if others without one are from an earlier visit.
        owners = owners.mask((rows["person"] == "") & (rows["visit"] != ""), len(cohort))
    first_ranks = ranks.groupby([rows["group"], owners]).transform("min")
    return (ranks == first_ranks).reindex(cohort.index, fill_value=False)


def count_images(table: pd.DataFrame, cohort: pd.DataFrame) -> dict[str, list[int]]:
    """Count the images of each outcome: in each group, and then in all."""
    is_measured = cohort["outcome"] == "measured"
    selections = {"Photographs": pd.Series(True, table.index)}
    for outcome, title in _OUTCOME_TITLES.items():
        selection = cohort["outcome"] == outcome
        if selection.any() or outcome not in ("waiting", "duplicate", "unmeasured", "mismatched"):
            selections[title] = selection
    selections["of which corrected"] = is_measured & (get_text_column(table, "corrected") != "")
    is_accepted = get_text_column(table, "verdict") == "accepted"
    selections["of which accepted on review"] = is_measured & is_accepted
    if (has_doubt := is_measured & (get_text_column(table, "doubts") != "")).any():
        selections["of which have a doubt"] = has_doubt
    counts = {
        title: [*selection.groupby(cohort["group"], observed=False).sum(), int(selection.sum())]
        for title, selection in selections.items()
    }
    if (cohort["person"] != "").any():
        named = cohort[is_measured & (cohort["person"] != "")]
        persons = named.groupby("group", observed=False)["person"].nunique()
        counts["Persons measured"] = [*persons, named["person"].nunique()]
    return counts


def compute_baseline_values(
    table: pd.DataFrame, cohort: pd.DataFrame, key: str
) -> dict[str, pd.Series[float]]:
    """Reduce a column to one value for each subject: the mean of their eyes at baseline.

    The images of one eye are weighted by their reliability, as in the study's ``eye_table``.

    Returns
    -------
    dict
        For each group, its values indexed by ``subject``.
    """
    weights = get_pooling_weights(table, key)
    rows = cohort.assign(weight=weights, total=weights * get_numeric_column(table, key))
    rows = rows[rows["is_baseline"] & rows["total"].notna()]
    eyes = rows.groupby(["group", "subject", "side"])[["total", "weight"]].sum()
    return average_by_subject(eyes.assign(value=eyes["total"] / eyes["weight"]).reset_index())


def average_by_subject(eyes: pd.DataFrame) -> dict[str, pd.Series[float]]:
    """Average the ``value`` of each ``subject`` within each category of ``group``."""
    groups = eyes.dropna(subset="value").groupby("group", observed=False)
    means = {str(group): rows.groupby("subject")["value"].mean() for group, rows in groups}
    return {group: values for group, values in means.items() if len(values) or group != NO_GROUP}


def is_in_pixels(table: pd.DataFrame) -> pd.Series[bool]:
    """Which rows' lengths are in pixels. Beside micrometres, those have columns of their own."""
    return (get_text_column(table, "unit") == "px") | get_numeric_column(table, "area_px").notna()
