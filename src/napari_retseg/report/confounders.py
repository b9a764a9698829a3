"""What could make groups' numbers differ although their eyes do not."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from napari_retseg.report.cohort import NO_GROUP, is_in_pixels
from napari_retseg.study.eye_groups import MISLABELLED
from napari_retseg.study.review_priority import get_numeric_column, get_text_column

SIZE_RATIO = 1.1
"""Groups differ in size or resolution if one's geometric mean is this many times another's."""
FRACTION_GAP = 0.2
"""They differ in a fraction, such as that of one camera, if it is this much higher in one."""
QUALITY_GAP = 0.1
"""They differ in quality if their mean scores, from 0 to 1, are this far apart."""
_EFFECT = "That alone can produce a difference between their numbers."


def list_warnings(table: pd.DataFrame, cohort: pd.DataFrame) -> list[str]:
    """Warnings, the most serious first. They quote nothing from the table but group labels."""
    measured = cohort["outcome"] == "measured"
    groups = cohort["group"].where(cohort["group"] != NO_GROUP)
    return [
        *_check_identity(table[measured]),
        *_check_imaging(table[measured], groups[measured]),
        *_check_losses(cohort, groups),
        *_check_settings_and_units(table[measured]),
        *_check_independence(table, cohort),
    ]


def _check_identity(rows: pd.DataFrame) -> Iterator[str]:
    is_doubted = get_text_column(rows, "doubts").str.contains(MISLABELLED, regex=False)
    is_accepted = get_text_column(rows, "verdict") == "accepted"
    if count := int((is_doubted & ~is_accepted).sum()):
        yield (
            f"Some photographs that count match no other of their person ({count} in all), and may "
            "be filed under the wrong one. In Review, accept or exclude each."
        )


def _check_imaging(rows: pd.DataFrame, groups: pd.Series[str]) -> Iterator[str]:
    def compute_means(column: str) -> pd.Series[float]:
        """The geometric mean in each group."""
        logarithms = np.log(get_numeric_column(rows, column))
        return np.exp(logarithms.groupby(groups, observed=True).mean().dropna())

    def is_unequal(sizes: pd.Series[float]) -> bool:
        return bool(sizes.max() > SIZE_RATIO * sizes.min())

    if is_unequal(fields := compute_means("fov_diameter")):
        sizes = _format_by_group(fields, "{:,.0f} px".format)
        yield f"The groups differ in resolution. The field of view spans about {sizes}. {_EFFECT}"
    elif is_unequal(pixels := compute_means("pixel_size")):
        sizes = _format_by_group(pixels, "{:.3g} µm".format)
        yield f"The groups differ in resolution. A pixel spans about {sizes}. {_EFFECT}"

    width, height = (
        get_numeric_column(rows, side).map("{:.0f}".format)
        for side in ("image_width", "image_height")
    )
    frames = width.astype(str) + " x " + height.astype(str)
    # Cropped photographs each have a size of their own, which says nothing about the camera.
    if 1 < frames.nunique() <= max(2, len(rows) / 4):
        fractions = pd.crosstab(groups, frames, normalize="index")
        gaps = fractions.max() - fractions.min()
        if gaps.max() > FRACTION_GAP:
            yield (
                f"The groups differ in camera size. Photographs of {gaps.idxmax()} pixels make up "
                f"{_format_by_group(fractions[gaps.idxmax()], '{:.0%}'.format)}. {_EFFECT}"
            )
    elif is_unequal(widths := compute_means("image_width")) or is_unequal(
        compute_means("image_height")
    ):
        sizes = _format_by_group(widths, "{:,.0f} px".format)
        yield f"The groups differ in camera size. Their width is about {sizes}. {_EFFECT}"

    scores = (
        get_numeric_column(rows, "quality_score").groupby(groups, observed=True).mean().dropna()
    )
    if scores.max() - scores.min() > QUALITY_GAP:
        means = _format_by_group(scores, "{:.2f}".format)
        yield f"The groups differ in quality. The mean score, from 0 to 1, is {means}. {_EFFECT}"


def _check_losses(cohort: pd.DataFrame, groups: pd.Series[str]) -> Iterator[str]:
    lost = cohort["outcome"].isin(["failed", "rejected", "excluded"])
    fractions = lost.groupby(groups, observed=True).mean()
    if fractions.max() - fractions.min() > FRACTION_GAP:
        yield (
            "The groups differ in how many photographs were of too poor a quality, failed or were "
            f"excluded: {_format_by_group(fractions, '{:.0%}'.format)}. Those left may not stand "
            "for their group."
        )


def _check_settings_and_units(rows: pd.DataFrame) -> Iterator[str]:
    if (count := get_text_column(rows, "settings").nunique()) > 1:
        yield (
            f"The photographs were analysed with {count} different models or settings (see "
            "Methods). Run them all with one before comparing them."
        )
    unscaled = is_in_pixels(rows)
    if unscaled.any() and not unscaled.all():
        yield (
            f"{unscaled.sum()} of {len(rows)} measured photographs have no pixel size. Their "
            "lengths are described apart, in pixels."
        )
    low, high = get_numeric_column(rows[unscaled], "fov_diameter").quantile([0.05, 0.95])
    if high > SIZE_RATIO * low:
        yield (
            f"Lengths are in pixels, but the fields of view span from {low:,.0f} to {high:,.0f} "
            "pixels. Give each photograph a pixel_size, or use the numbers that have no unit."
        )


def _check_independence(table: pd.DataFrame, cohort: pd.DataFrame) -> Iterator[str]:
    original = get_numeric_column(table, "duplicate_of").fillna(table["number"])
    copies = cohort[original.duplicated(keep=False) & (cohort["outcome"] != "excluded")]
    labels = copies[["group", "person"]].astype(object)
    label_counts = (
        labels.mask(labels.isin(["", NO_GROUP])).groupby(original).nunique().max(axis="columns")
    )
    if count := int((label_counts > 1).sum()):
        yield (
            f"The same picture is filed under different persons or groups ({count} in all). "
            "Only one copy is counted. In Review, accept the right one and exclude the other."
        )
    named = cohort[(cohort["person"] != "") & (cohort["outcome"] == "measured")]
    if count := int((named.groupby("person")["group"].nunique() > 1).sum()):
        yield (
            f"Some persons are in more than one group ({count} in all), and count once in each. "
            "The groups are not independent, which the intervals of their differences allow for."
        )


def _format_by_group(values: pd.Series[float], format_value: Callable[[float], str]) -> str:
    return ", ".join(f"{format_value(value)} in “{group}”" for group, value in values.items())
