"""The report's estimators. Each interval is a two-sided 95% confidence interval."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from napari_retseg.core.array_types import Array
from napari_retseg.study.review_priority import get_numeric_column

MIN_ICC_SUBJECTS = 3
_UPPER_QUANTILE = 0.975  # of a two-sided 95% interval


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% confidence interval. Whatever cannot be estimated is NaN."""

    value: float = np.nan
    low: float = np.nan
    high: float = np.nan


@dataclass(frozen=True)
class Repeatability:
    """The variation between images of one eye."""

    eye_count: int
    image_count: int
    within_sd: float
    """The standard deviation between images of one eye."""
    variation: float
    """``within_sd`` over the mean."""
    icc: float
    """The one-way intraclass correlation of a single image. NaN if there are too few eyes."""


def estimate_mean(values: pd.Series[float]) -> Estimate:
    """The mean of independent ``values``, with Student's interval."""
    if len(values) < 2:
        return Estimate(values.mean())
    return _make_t_interval(values.mean(), values.var() / len(values), len(values) - 1)


def estimate_difference(values: pd.Series[float], reference: pd.Series[float]) -> Estimate:
    """Estimate the mean of ``values`` minus the mean of ``reference``.

    This is the interval for partially overlapping samples with unequal variances (Derrick, Russ,
    Toher and White, 2017). It is Welch's if no person is in both, and the paired one if all are.

    Parameters
    ----------
    values, reference
        One value for each person, indexed by person, without NaN.

    Returns
    -------
    Estimate
        With no interval if either has fewer than two persons.
    """
    difference = values.mean() - reference.mean()
    counts = np.array([len(values), len(reference)])
    if counts.min() < 2:
        return Estimate(difference)
    variances = np.array([values.var(), reference.var()]) / counts
    if not variances.any():
        return Estimate(difference)
    paired = values.index.intersection(reference.index)
    pair_count, unpaired_count = len(paired), counts.sum() - 2 * len(paired)
    correlation = 0.0
    # Two pairs correlate perfectly whatever they are, which is right only if they are the sample.
    is_estimable = pair_count > 2 or not unpaired_count
    if is_estimable and values[paired].nunique() > 1 and reference[paired].nunique() > 1:
        correlation = values[paired].corr(reference[paired])
    covariance = correlation * values.std() * reference.std() * pair_count / counts.prod()
    welch_df = variances.sum() ** 2 / (variances**2 / (counts - 1)).sum()
    df = pair_count - 1 + (welch_df - pair_count + 1) * unpaired_count / counts.sum()
    return _make_t_interval(difference, max(variances.sum() - 2 * covariance, 0), df)


def estimate_agreement_icc(ratings: Array) -> Estimate:
    """Estimate the two-way intraclass correlation for absolute agreement of single ratings.

    It is ICC(2,1) of Shrout and Fleiss (1979), with their approximate interval.

    Parameters
    ----------
    ratings
        (subjects, raters), without NaN.

    Returns
    -------
    Estimate
        NaN if there are fewer than three subjects, or they do not vary.
    """
    n, k = ratings.shape
    if n < MIN_ICC_SUBJECTS or not np.ptp(ratings.mean(axis=1)):
        return Estimate()
    if not np.ptp(ratings, axis=1).any():
        return Estimate(1.0)
    subject_means, rater_means = ratings.mean(axis=1), ratings.mean(axis=0)
    subjects, raters = k * subject_means.var(ddof=1), n * rater_means.var(ddof=1)  # mean squares
    residuals = ratings - subject_means[:, None] - rater_means + ratings.mean()
    error = (residuals**2).sum() / ((n - 1) * (k - 1))
    icc = (subjects - error) / (subjects + (k - 1) * error + k * (raters - error) / n)
    # Satterthwaite's degrees of freedom, multiplied through so that error may be 0.
    terms = k * icc * raters, (n * (1 + (k - 1) * icc) - k * icc) * error
    df = (k - 1) * (n - 1) * sum(terms) ** 2 / ((n - 1) * terms[0] ** 2 + terms[1] ** 2)
    f_low, f_high = stats.f.ppf(_UPPER_QUANTILE, [n - 1, df], [df, n - 1])
    noise = k * raters + (k * n - k - n) * error
    with np.errstate(invalid="ignore"):
        low = n * (subjects - f_low * error) / (f_low * noise + n * subjects)
        high = n * (f_high * subjects - error) / (noise + n * f_high * subjects)
    return Estimate(float(icc), float(np.maximum(low, min(icc, -1))), float(high))


def compute_limits_of_agreement(differences: pd.Series[float]) -> tuple[float, float]:
    """Bland and Altman's 95% limits: the mean of ``differences``, 1.96 SD each way."""
    margin = stats.norm.ppf(_UPPER_QUANTILE) * differences.std()
    return differences.mean() - margin, differences.mean() + margin


def estimate_repeatability(
    table: pd.DataFrame, cohort: pd.DataFrame, key: str, *, between_visits: bool = False
) -> Repeatability | None:
    """Measure how well a column repeats in one eye.

    Parameters
    ----------
    table, cohort
        The study's table, and its `describe_cohort`.
    key
        The column.
    between_visits
        Whether to compare one image from each visit, and not the images of one visit.

    Returns
    -------
    Repeatability or None
        None if no eye has two values.
    """
    rows = cohort.assign(value=get_numeric_column(table, key)).dropna(subset="value")
    rows = rows[(rows["outcome"] == "measured") & (rows["person"] != "") & (rows["side"] != "")]
    eye_key = ["person", "side", "visit"]
    if between_visits:
        # One image from each visit, since a mean of several would repeat better than one.
        rows, eye_key = rows[rows["visit"] != ""].drop_duplicates(eye_key), ["person", "side"]
    rows = rows[rows.duplicated(eye_key, keep=False)]
    if rows.empty:
        return None
    eyes, mean = rows.groupby(eye_key)["value"], rows["value"].mean()
    sizes, eye_count, image_count = eyes.size(), eyes.ngroups, len(rows)
    within = ((rows["value"] - eyes.transform("mean")) ** 2).sum() / (image_count - eye_count)
    icc = np.nan
    if eye_count >= MIN_ICC_SUBJECTS and rows["value"].nunique() > 1:
        # One-way analysis of variance, with the usual mean size for unequal numbers of repeats.
        between = (sizes * (eyes.mean() - mean) ** 2).sum() / (eye_count - 1)
        mean_size = (image_count - (sizes**2).sum() / image_count) / (eye_count - 1)
        icc = (between - within) / (between + (mean_size - 1) * within)
    within_sd = float(np.sqrt(within))
    variation = within_sd / mean if mean else np.nan
    return Repeatability(eye_count, image_count, within_sd, variation, icc)


def _make_t_interval(value: float, variance: float, df: float) -> Estimate:
    margin = stats.t.ppf(_UPPER_QUANTILE, df) * np.sqrt(variance)
    return Estimate(value, value - margin, value + margin)
