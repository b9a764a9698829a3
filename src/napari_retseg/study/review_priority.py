"""Ranking images for review, with the reasons. It never reads the groups."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from napari_retseg.study.row_cells import UNREACHED

OUTLIER_THRESHOLD = 3.5
"""A number is outlying this many robust standard deviations from the study's median."""
MIN_ROWS_FOR_OUTLIERS = 8
PLAUSIBLE_AVR = (0.4, 1.0)

# What each kind of finding adds to a photograph's concern.
_FAILED, _REJECTED, _DUPLICATE, _DOUBTFUL, _OUTLIER, _USABLE = 100, 6, 4, 3, 2, 0.5
_MISLABELLED, _NOT_REACHED = 6, -1
# Only numbers without units, so that a second camera in the study is not outlying as a whole.
_OUTLIER_LABELS = {
    "avr": ("low AVR", "high AVR"),
    "crae_relative": ("narrow arteries", "wide arteries"),
    "crve_relative": ("narrow veins", "wide veins"),
    "major_width_relative": ("narrow vessels", "wide vessels"),
    "major_tortuosity": ("straight vessels", "tortuous vessels"),
    "vessel_density": ("low vessel density", "high vessel density"),
    "fractal_dimension": ("low fractal dimension", "high fractal dimension"),
    "disc_size": ("small disc or distant fovea", "large disc or close fovea"),
}
_MIN_SPREAD = 0.01  # of a logarithm, so about 1%

_Finding = tuple["pd.Series[bool]", "str | pd.Series[str]", "float | pd.Series[float]"]


class Ranking:
    """Scores rows of a study's table against that study's medians and spreads."""

    def __init__(self, table: pd.DataFrame) -> None:
        numbers = _compute_logarithms(table)
        self._median = numbers.median().where(numbers.count() >= MIN_ROWS_FOR_OUTLIERS)
        # 1.4826 median deviations make one standard deviation of a normal distribution.
        self._spread = (1.4826 * (numbers - self._median).abs().median()).clip(lower=_MIN_SPREAD)

    def judge(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return each row's ``concern`` (higher is worse) and ``why`` (text, or empty)."""
        # Among equal findings, a lower quality score and a lower class confidence rank first.
        shortfalls = (
            1 - get_numeric_column(rows, key) for key in ("quality_score", "class_confidence")
        )
        concern = np.sum([shortfall.fillna(0) for shortfall in shortfalls], axis=0)
        reason = np.full(len(rows), "", object)
        for applies, message, weight in self._iterate_findings(rows):
            selected = applies.to_numpy(bool)
            concern[selected] += np.broadcast_to(weight, len(rows))[selected]
            reason[selected] += (
                np.broadcast_to(np.asarray(message, object), len(rows))[selected] + "; "
            )
        sentences = [text[:1].upper() + text[1:-2] for text in reason]
        return pd.DataFrame({"concern": concern, "why": sentences}, index=rows.index)

    def _iterate_findings(self, rows: pd.DataFrame) -> Iterator[_Finding]:
        is_pending = is_unreached(rows)
        yield is_pending, "not analysed yet", _NOT_REACHED
        failed = (get_text_column(rows, "status") == "failed") & ~is_pending
        yield failed, "failed: " + get_text_column(rows, "reason"), _FAILED

        grade, reasons = get_text_column(rows, "quality"), get_text_column(rows, "quality_reasons")
        detail = (" (" + reasons.str.replace("; ", ", ") + ")").where(reasons != "", "")
        yield grade == "reject", "poor quality" + detail, _REJECTED

        original = get_numeric_column(rows, "duplicate_of")
        message = "duplicate of no. " + original.fillna(0).astype(int).astype(str)
        yield original.notna(), message, _DUPLICATE

        doubts = get_text_column(rows, "doubts")
        is_mislabelled = doubts.str.contains("registration: [^;]*match").astype(bool)
        yield doubts != "", doubts, _DOUBTFUL + _MISLABELLED * is_mislabelled.astype(float)

        yield from self._iterate_outliers(rows)
        yield grade == "usable", "fair quality" + detail, _USABLE

    def _iterate_outliers(self, rows: pd.DataFrame) -> Iterator[_Finding]:
        distances = (_compute_logarithms(rows) - self._median) / self._spread
        # An impossible ratio shows swapped classes, even in a study too small to have outliers.
        avr = get_numeric_column(rows, "avr")
        distances["avr"] = distances["avr"].mask(avr < PLAUSIBLE_AVR[0], -2 * OUTLIER_THRESHOLD)
        distances["avr"] = distances["avr"].mask(avr > PLAUSIBLE_AVR[1], 2 * OUTLIER_THRESHOLD)
        # Relative calibres divide by the distance to the fovea: skip them if that is outlying.
        relative = [key for key in _OUTLIER_LABELS if key.endswith("_relative")]
        distances.loc[distances["disc_size"].abs() > OUTLIER_THRESHOLD, relative] = np.nan
        for key, (low, high) in _OUTLIER_LABELS.items():
            distance = distances[key]
            weight = _OUTLIER + (distance.abs() / 10).clip(upper=1)
            yield distance < -OUTLIER_THRESHOLD, f"unusually {low}", weight
            yield distance > OUTLIER_THRESHOLD, f"unusually {high}", weight


def sort_worst_first(table: pd.DataFrame) -> pd.DataFrame:
    """A study's table with the columns ``concern`` and ``why``, the worst photograph first."""
    judged = pd.concat([table, Ranking(table).judge(table)], axis="columns")
    return judged.sort_values("concern", ascending=False, kind="stable")


def is_unreached(table: pd.DataFrame) -> pd.Series[bool]:
    """Which rows a batch has not processed yet."""
    return get_text_column(table, "reason") == UNREACHED


def get_numeric_column(table: pd.DataFrame, column: str) -> pd.Series[float]:
    """A column as floats. Studies that were not measured lack many columns: those are all NaN."""
    if column not in table:
        return pd.Series(np.nan, table.index)
    return pd.to_numeric(table[column], errors="coerce").astype(float)


def get_text_column(table: pd.DataFrame, column: str) -> pd.Series[str]:
    """A column as text, with "" for whatever is missing."""
    if column not in table:
        return pd.Series("", table.index, dtype=object)
    return table[column].astype(str).astype(object).where(table[column].notna(), "")


def list_file_names(table: pd.DataFrame) -> pd.Series[str]:
    """Each row's file name, without directories, and with its page if it has one."""
    pages = get_numeric_column(table, "page").fillna(0).astype(int)
    names = [
        file.replace("\\", "/").rpartition("/")[2] + (f", page {page}" if page else "")
        for file, page in zip(get_text_column(table, "file"), pages, strict=True)
    ]
    return pd.Series(names, table.index, dtype=object)


def _compute_logarithms(table: pd.DataFrame) -> pd.DataFrame:
    """The checked numbers, on a scale where half is as unusual as double."""
    numbers = pd.DataFrame({key: get_numeric_column(table, key) for key in _OUTLIER_LABELS})
    diameter, distance = (
        get_numeric_column(table, key).fillna(get_numeric_column(table, f"{key}_px"))
        for key in ("disc_diameter", "disc_fovea_distance")
    )
    numbers["disc_size"] = diameter / distance
    return np.log(numbers.where(numbers > 0))
