"""The tables with a row for each eye and visit, and for each person and visit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from natsort import natsorted

from napari_retseg.core.array_types import Array
from napari_retseg.morphometry.summary_schema import make_empty_summary
from napari_retseg.registration.schema import (
    CHANGE_COLUMNS,
    CHANGE_LABELS,
    COUNT_COLUMNS,
    describe_change,
    parse_change,
    pool_changes,
)
from napari_retseg.study.cohort import OUTCOMES
from napari_retseg.study.cohort_state import CohortState, replace_registration_doubts
from napari_retseg.study.comparisons import Comparison
from napari_retseg.study.eye_groups import Pair
from napari_retseg.study.pooling import average_runs, get_pooling_weights, is_ring_measure
from napari_retseg.study.review_priority import get_numeric_column, get_text_column
from napari_retseg.study.rows import RESERVED_COLUMNS, has_length_unit

_LEADING_COLUMNS = (
    "person",
    "side",
    "visit",
    "visit_index",
    "time_from_baseline",
    "baseline_visit",
)
_RESERVED_COLUMNS = frozenset(
    (*_LEADING_COLUMNS, *CHANGE_COLUMNS, *COUNT_COLUMNS, "change_note")
) | {"images", "image_count", "eye_count"}
_MAXIMUM_SIZE_DIFFERENCE = 0.02  # between fields of view whose pixels are taken to be equal


@dataclass(frozen=True)
class EyeTables:
    """``Study.eye_table``, its pooled columns, and the pairs that each row's change rests on."""

    eyes: pd.DataFrame
    measure_columns: list[str]
    metadata_columns: list[str]
    visit_ranks: Array
    pairs: list[list[Pair]]


def build_eye_tables(state: CohortState) -> EyeTables:
    """Pool the images of each person, side and visit, and add the change from baseline.

    Raises
    ------
    VisitOrderError
        If the order of the visits is ambiguous.
    """
    if state.order_error:
        raise state.order_error
    table, images = _sort_images(state)
    keys = images[["person", "side", "visit"]]
    is_first = (keys != keys.shift()).any(axis=1) | (images["person"] == "")
    starts = np.flatnonzero(is_first)
    eyes = keys.iloc[starts].reset_index(drop=True)
    bounds = list(zip(starts, [*starts[1:], len(images)], strict=True)) if len(starts) else []
    numbers, usable = images["number"].tolist(), images["is_usable"].tolist()
    pooled = [sorted(numbers[i] for i in range(a, b) if usable[i]) for a, b in bounds]
    doubts = get_text_column(table, "doubts").tolist()
    measures = _pool_measures(table, images, starts, state.metadata_columns)
    metadata = table.iloc[starts][
        [n for n in state.metadata_columns if n in table and n not in ("person", "visit")]
    ]
    metadata = metadata.rename(columns=lambda n: f"metadata_{n}" if n in _RESERVED_COLUMNS else n)
    outcomes = images["outcome"].iloc[starts].tolist()
    changes, pairs = _compare_visits(state, eyes, pooled, outcomes)
    image_columns = {
        "images": [", ".join(map(str, group)) for group in pooled],
        "image_count": [len(group) for group in pooled],
    }
    texts = {
        "doubts": [
            "; ".join(dict.fromkeys(d for text in doubts[a:b] for d in text.split("; ") if d))
            for a, b in bounds
        ],
        "unit": get_text_column(table, "unit").iloc[starts].to_numpy(),
    }
    course = [name for name in _LEADING_COLUMNS if name in changes]
    parts = [
        eyes,
        changes[course],
        pd.DataFrame(image_columns),
        metadata.reset_index(drop=True),
        changes.drop(columns=course),
        pd.DataFrame(texts),
        measures,
    ]
    ranks = images["visit_rank"].to_numpy()[starts]
    return EyeTables(pd.concat(parts, axis=1), list(measures), list(metadata), ranks, pairs)


def build_person_table(tables: EyeTables) -> pd.DataFrame:
    """Return the mean of each person's eyes at each visit. Visits are never averaged."""
    eyes = tables.eyes[tables.eyes["person"] != ""]
    order = eyes.assign(is_empty=eyes["image_count"] == 0, rank=tables.visit_ranks[eyes.index])
    order["person"] = pd.factorize(eyes["person"])[0]
    eyes = eyes.loc[order.sort_values(["person", "rank", "is_empty"], kind="stable").index]
    groups = eyes.groupby(["person", "visit"], sort=False)
    starts = np.flatnonzero(groups.cumcount() == 0)
    first = eyes.iloc[starts].reset_index(drop=True)
    counts = {
        "eye_count": np.add.reduceat((eyes["image_count"] > 0).to_numpy(int), starts),
        "image_count": np.add.reduceat(eyes["image_count"].to_numpy(int), starts),
    }
    changes: dict[str, Array] = {}
    for key in CHANGE_LABELS:
        log_ratios, errors = parse_change(key, eyes)
        weights = np.ones(len(eyes))
        known = np.maximum(np.add.reduceat(np.isfinite(log_ratios) * 1, starts), 1)
        error = np.sqrt(average_runs(errors**2, weights, starts) / known)
        changes |= describe_change(key, average_runs(log_ratios, weights, starts), error)
    values = eyes[tables.measure_columns].to_numpy(float)
    parts = [
        first[["person", "visit"]],
        pd.DataFrame(counts),
        first[tables.metadata_columns],
        pd.DataFrame(changes)[list(CHANGE_COLUMNS)],
        first["unit"],
        pd.DataFrame(
            average_runs(values, np.ones(values.shape), starts), columns=tables.measure_columns
        ),
    ]
    return pd.concat(parts, axis=1)


def _sort_images(state: CohortState) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the table and its images by person, side and visit, the most reliable image first."""
    table, images, assignments = state.table, state.images.copy(), state.assignments
    numbers = images["number"].tolist()
    table = table.assign(
        doubts=[
            replace_registration_doubts(text, state.get_doubts(number))
            for text, number in zip(get_text_column(table, "doubts"), numbers, strict=True)
        ]
    )
    images["side"] = [
        assignments[number].side if number in assignments else side
        for number, side in zip(numbers, images["side"], strict=True)
    ]
    images["weight"] = get_pooling_weights(table, "")
    # A copy counts in place of an original that turned out to be filed under the wrong person.
    is_measured = (images["outcome"] == "measured") & (images["weight"] > 0)
    is_substitute = images["number"].isin(assignments) & (images["weight"] > 0)
    is_substitute &= ~images["original"].isin(images["original"][is_measured])
    images["is_usable"] = is_measured | is_substitute
    images.loc[images["weight"] == 0, "outcome"] = "mismatched"
    images["weight"] *= images["is_usable"]
    images["side"] = _fill_unknown_sides(images)
    ranks = {name: rank for rank, name in enumerate([*natsorted(set(images["person"]) - {""}), ""])}
    order = images.assign(person=images["person"].map(ranks), weight=-images["weight"])
    order.loc[images["person"] == "", ["side", "visit_rank", "weight"]] = "", 0, 0.0
    index = order.sort_values(["person", "side", "visit_rank", "weight", "number"]).index
    return table.loc[index], images.loc[index]


def _fill_unknown_sides(images: pd.DataFrame) -> pd.Series[str]:
    """Put an unusable image of unknown side with its person's only eye, not in a row of its own."""
    known = images[(images["side"] != "") & (images["person"] != "")]
    sides = known.drop_duplicates(["person", "side"]).drop_duplicates("person", keep=False)
    side_of = dict(zip(sides["person"], sides["side"], strict=True))
    only = images["person"].map(lambda person: side_of.get(person, ""))
    return images["side"].mask((images["side"] == "") & ~images["is_usable"], only)


def _pool_measures(
    table: pd.DataFrame, images: pd.DataFrame, starts: Array, metadata_columns: Sequence[str]
) -> pd.DataFrame:
    summary_keys = make_empty_summary(rings=True).keys()
    keys = [
        name
        for name in table.select_dtypes("number")
        if name not in metadata_columns
        and (name.removesuffix("_px") in summary_keys or name not in RESERVED_COLUMNS)
    ]
    # Lengths in pixels are pooled only with those of the best image's resolution.
    sizes = get_numeric_column(table, "fov_diameter").to_numpy()
    best = sizes[starts].repeat(np.diff(starts, append=len(table)))
    is_comparable = ~(np.abs(sizes / best - 1) > _MAXIMUM_SIZE_DIFFERENCE)
    in_pixels = (get_text_column(table, "unit") == "px").any()
    weights = {
        is_ring_measure(key): (get_pooling_weights(table, key) * images["is_usable"]).to_numpy()
        for key in ("", "avr")
    }
    pooled = {}
    for key in keys:
        is_pixel_length = key.endswith("_px") or (in_pixels and has_length_unit(key))
        weight = weights[is_ring_measure(key)] * (is_comparable if is_pixel_length else 1)
        pooled[key] = average_runs(table[key].to_numpy(float), weight, starts)
    return pd.DataFrame(pooled, pd.RangeIndex(len(starts)))


def _compare_visits(
    state: CohortState, eyes: pd.DataFrame, pooled: list[list[int]], outcomes: list[str]
) -> tuple[pd.DataFrame, list[list[Pair]]]:
    """Return each row's visit index and change from baseline, and the pairs that gave it."""
    comparisons = {pair: c for person in state.persons for pair, c in person.comparisons.items()}
    times, rows, used = state.visit_times, [], []
    eye, baseline_visit, baseline_numbers, visit_index = None, "", [], 0
    for (person, side, visit), numbers, outcome in zip(
        eyes.itertuples(index=False), pooled, outcomes, strict=True
    ):
        row: dict[str, object] = {"baseline_visit": "", "change_note": ""}
        pairs: list[Pair] = []
        if not numbers:
            cause = OUTCOMES.get(outcome, "Its image does not match the rest of the eye")
            row["change_note"] = f"No usable image. {cause}."
        elif person and times and not visit:
            row["change_note"] = "Its visit is not given."
        else:
            visit_index += 1
            if not person or eye != (person, side):
                eye, baseline_visit, baseline_numbers, visit_index = (
                    (person, side),
                    visit,
                    numbers,
                    0,
                )
            elapsed = times[visit] - times[baseline_visit] if visit_index else 0.0
            row |= {
                "visit_index": visit_index,
                "time_from_baseline": elapsed,
                "baseline_visit": baseline_visit,
            }
            if visit_index:
                known = {
                    (a, b): comparisons[a, b]
                    for a in baseline_numbers
                    for b in numbers
                    if (a, b) in comparisons
                }
                pairs = [pair for pair, comparison in known.items() if comparison.summary]
                row |= pool_changes({pair: known[pair].summary for pair in pairs})
                row["change_note"] = "" if pairs else _explain_absence(list(known.values()))
        rows.append(row)
        used.append(pairs)
    columns = [*_LEADING_COLUMNS[3:], *CHANGE_COLUMNS, *COUNT_COLUMNS, "change_note"]
    return pd.DataFrame(rows, columns=columns), used


def _explain_absence(comparisons: list[Comparison]) -> str:
    if not comparisons:
        return "Not yet compared with the baseline. Run the batch again, with the images in reach."
    if any(comparison.registration for comparison in comparisons):
        return "It shares no measurable vessel with the baseline."
    return "It could not be registered with the baseline."
