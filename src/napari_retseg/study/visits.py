"""The order of a study's visits, from their labels: numbers or dates."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from itertools import pairwise

import numpy as np

from napari_retseg.core.errors import RetsegError
from napari_retseg.io.metadata_columns import normalise_column_name, normalise_text

_SECONDS_PER_YEAR = 365.25 * 86400
_TOLERANCE_YEARS = 0.005
_NUMBER = re.compile(r"(\D*?)((?:(?<!\S)-)?\d+(?:[.,]\d+)?)(\D*)")
_BASELINE = re.compile(r"base ?line|bl")
_FOLLOW_UP = re.compile(r"follow ?up|fu")
_DATE_FORMATS = (
    *("%Y-%m-%d", "%Y-%m", "%d-%m-%Y", "%m-%d-%Y", "%d-%m-%y", "%m-%d-%y", "%y-%m-%d", "%m-%Y"),
    *("%d-%b-%Y", "%d-%B-%Y", "%b-%d-%Y", "%B-%d-%Y", "%d-%b-%y", "%b-%Y", "%B-%Y"),
)
_MAX_LISTED = 6


class VisitOrderError(RetsegError):
    """The visits' labels have no single order."""


def order_visits(labels: Iterable[str]) -> dict[str, float]:
    """Sort visit labels by time.

    Parameters
    ----------
    labels : iterable of str
        All numbers, all the same words around a number ("month 6"), or all dates in one format.
        Beside them "baseline" is first. Empty labels are ignored.

    Returns
    -------
    dict
        Each label's number, or its date in years, in ascending order. A label such as "baseline"
        beside dates has NaN, and so have dates whose order is clear but whose intervals depend on
        whether the day or the month is first.

    Raises
    ------
    VisitOrderError
        If the labels have no order or more than one, as with dates such as 03/04/2021.
    """
    return _interpret_labels(labels)[0]


def are_dates(labels: Iterable[str]) -> bool:
    """Return whether ``order_visits`` reads the labels as dates."""
    return _interpret_labels(labels)[1]


def _interpret_labels(labels: Iterable[str]) -> tuple[dict[str, float], bool]:
    distinct = sorted(set(labels) - {""})
    baselines = [label for label in distinct if _BASELINE.fullmatch(normalise_column_name(label))]
    others = [label for label in distinct if label not in baselines]
    readings = _parse_dates(others)
    dates = readings[0] if readings else None
    times = dates or _parse_numbers(others)
    if times is None and len(others) == 1:
        is_follow_up = _FOLLOW_UP.fullmatch(normalise_column_name(others[0]))
        times = {others[0]: float(len(baselines))} if is_follow_up or not baselines else None
    if times is None:
        raise _build_error(distinct, "are not all numbers, or all dates in one format")
    if not dates:
        times |= dict.fromkeys(baselines, 0.0)
    ordered = dict(sorted(times.items(), key=lambda item: item[1]))
    for earlier, later in pairwise(ordered):
        if ordered[earlier] == ordered[later]:
            raise _build_error([earlier, later], "stand for the same time")
    if dates:
        intervals = np.diff([[reading[label] for label in ordered] for reading in readings])
        if (np.ptp(intervals, axis=0) > _TOLERANCE_YEARS).any():
            ordered = dict.fromkeys(ordered, float("nan"))
        ordered = dict.fromkeys(baselines, float("nan")) | ordered
    return ordered, bool(dates)


def _parse_numbers(labels: list[str]) -> dict[str, float] | None:
    """Return the number in each label, if all have the same words around it."""
    times, templates = {}, set()
    for label in labels:
        if not (match := _NUMBER.fullmatch(normalise_text(label))):
            return None
        before, number, after = match.groups()
        templates.add(tuple(text.strip(" _-").removesuffix("s") for text in (before, after)))
        times[label] = float(number.replace(",", "."))
    return times if len(templates) <= 1 else None


def _parse_dates(labels: list[str]) -> list[dict[str, float]]:
    """Return the labels in years since 1970, in each format that fits. All have the same order."""
    if all(re.fullmatch(r"-?\d+([.,]\d+)?", label) and len(label) != 8 for label in labels):
        return []  # 2021.5 is a number, and 20210503 a date
    readings = []
    for date_format in (None, *_DATE_FORMATS):
        with suppress(ValueError):
            readings.append({label: _parse_date(label, date_format) for label in labels})
    if len({tuple(sorted(reading, key=reading.__getitem__)) for reading in readings}) > 1:
        raise _build_error(labels, "have different orders when read day first and month first")
    return readings


def _parse_date(label: str, date_format: str | None) -> float:
    """Parse a date in ``date_format``, with any separators, or else in ISO 8601."""
    if date_format is None:
        moment = datetime.fromisoformat(label)
    else:
        moment = datetime.strptime(re.sub(r"[-/., ]+", "-", label.strip()), date_format)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / _SECONDS_PER_YEAR


def _build_error(labels: list[str], cause: str) -> VisitOrderError:
    listed = ", ".join(f'"{label}"' for label in labels[:_MAX_LISTED])
    more = f" and {len(labels) - _MAX_LISTED} more" if len(labels) > _MAX_LISTED else ""
    return VisitOrderError(
        f"The order of the visits is ambiguous: {listed}{more} {cause}. In the visit column, "
        "write numbers (0, 6, 12) or dates such as 2024-03-31."
    )
