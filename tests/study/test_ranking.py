"""Which photographs come first in a review, and the reasons given."""

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from napari_retseg.study.review_priority import Ranking, sort_worst_first


def make_ordinary_table(count=30):
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "number": range(1, count + 1),
            "status": "ok",
            "reason": "",
            "quality": "good",
            "quality_score": random.uniform(0.8, 1, count),
            "quality_reasons": "",
            "doubts": "",
            "duplicate_of": np.nan,
            "avr": random.uniform(0.62, 0.78, count),
            "vessel_density": random.uniform(0.09, 0.11, count),
            "crae": random.uniform(140, 160, count),
        }
    )


def test_each_kind_of_trouble_is_named_and_comes_before_the_ordinary():
    table = make_ordinary_table()
    table.loc[20, ["status", "reason"]] = "failed", "Cannot read it."
    table.loc[19, ["quality", "quality_reasons"]] = "reject", "blurred; dark"
    table.loc[18, "duplicate_of"] = 3
    table.loc[17, "doubts"] = "no optic disc found"
    table.loc[16, "vessel_density"] = 0.03
    table.loc[15, ["quality", "quality_reasons"]] = "usable", "glare"
    ranked = sort_worst_first(table)
    assert list(ranked["why"][:7]) == [
        "Failed: Cannot read it.",
        "Poor quality (blurred, dark)",
        "Duplicate of no. 3",
        "No optic disc found",
        "Unusually low vessel density",
        "Fair quality (glare)",
        "",
    ]
    assert ranked["quality_score"][6:].is_monotonic_increasing


def test_a_second_camera_is_not_outlying_but_swapped_classes_are_even_in_a_small_study():
    table = make_ordinary_table()
    table.loc[:3, "crae"] *= 3
    assert not sort_worst_first(table)["why"].any()
    table.loc[2, "avr"] = 1.3
    assert list(sort_worst_first(table[:3])["why"]) == ["Unusually high AVR", "", ""]


def test_a_study_that_was_only_segmented_or_is_empty_is_ranked():
    table = pd.DataFrame({"status": ["ok", "failed"], "reason": ["", "No retina."]})
    assert list(sort_worst_first(table)["why"]) == ["Failed: No retina.", ""]
    assert sort_worst_first(table[:0]).empty


@given(st.lists(st.floats(0.01, 3) | st.just(np.nan), min_size=1, max_size=12))
def test_a_row_is_judged_alone_as_in_its_table(ratios):
    table = make_ordinary_table(len(ratios)).assign(avr=ratios)
    ranking = Ranking(table)
    together = ranking.judge(table)
    assert np.isfinite(together["concern"]).all()
    assert ranking.judge(table[-1:]).equals(together[-1:])


def test_a_mislabelled_image_comes_before_a_poor_one():
    table = make_ordinary_table()
    table.loc[3, "quality"] = "reject"
    table.loc[5, "doubts"] = "registration: its vessels do not match the other images of this eye"
    assert list(sort_worst_first(table).index[:2]) == [5, 3]
