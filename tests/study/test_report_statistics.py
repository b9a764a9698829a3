"""The report's counts, statistics and warnings, on tables that can be worked by hand."""

from dataclasses import astuple
from importlib.metadata import version

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from napari_retseg.core.errors import RetsegError
from napari_retseg.morphometry import arcades, central_equivalents, trunks
from napari_retseg.morphometry.prominence import compute_prominence
from napari_retseg.report.agreement import build_agreement_sections
from napari_retseg.report.cohort import (
    compute_baseline_values,
    count_images,
    describe_cohort,
    find_group_column,
    find_reference_group,
)
from napari_retseg.report.comparison import build_summary_table
from napari_retseg.report.confounders import list_warnings
from napari_retseg.report.longitudinal import build_change_section
from napari_retseg.report.methods import Analyses, describe_methods
from napari_retseg.report.statistics import (
    compute_limits_of_agreement,
    estimate_agreement_icc,
    estimate_difference,
    estimate_repeatability,
)
from napari_retseg.report.variables import Variable, get_class_names, list_variables
from napari_retseg.study.eye_groups import LEFT_OUT, MISLABELLED


def make_study(by=None, **columns):
    table = pd.DataFrame(columns)
    table = table.assign(number=table.index + 1, unit=table.get("unit", "um"))
    return table, describe_cohort(table, by, list(columns))


def test_every_photograph_is_counted_under_one_outcome():
    table, cohort = make_study(
        "group",
        group=["b", "b", "b", "b", "a", "a", "a", ""],
        status=["failed"] + ["ok"] * 7,
        quality=["", "reject", "reject", "reject", "good", "good", "good", "good"],
        verdict=["", "", "accepted", "excluded", "", "", "", ""],
        corrected=["", "", "", "mask", "", "disc", "", ""],
        duplicate_of=[np.nan] * 5 + [5, np.nan, np.nan],
    )
    assert list(cohort["group"].cat.categories) == ["a", "b", "(not given)"]
    assert count_images(table, cohort) == {
        "Photographs": [3, 4, 1, 8],
        "Failed": [0, 1, 0, 1],
        "Excluded on review": [0, 1, 0, 1],
        "Rejected for quality": [0, 1, 0, 1],
        "Duplicates, counted once": [1, 0, 0, 1],
        "Measured": [2, 1, 1, 4],
        "of which corrected": [1, 0, 0, 1],  # of two copies, the corrected one counts
        "of which accepted on review": [0, 1, 0, 1],
    }


def test_a_person_counts_once_and_their_eyes_equally():
    table, cohort = make_study(
        person=["007", "007", "007", "7", "", "", "7"],
        side=["left", "left", "right", "left", "left", "left", "right"],
        avr=[0.5, 0.7, 0.8, 0.6, 0.4, 0.9, 0.1],
        verdict=[""] * 6 + ["excluded"],
    )
    values = compute_baseline_values(table, cohort, "avr")["All"]
    assert sorted(values) == pytest.approx([0.4, 0.6, 0.7, 0.9])


def test_repeatability_worked_by_hand():
    # Eye means 2, 5 and 11 about 6: mean squares of 42 between eyes and 2 within.
    table, cohort = make_study(
        person=["a", "a", "a", "a", "b", "b", "c"],
        eye=["L", "L", "OD", "R", "L", "L", "L"],
        crae=[1, 3, 4, 6, 10, 12, 99],
    )
    result = estimate_repeatability(table, cohort, "crae")
    assert (result.eye_count, result.image_count) == (3, 6)
    assert (result.within_sd, result.icc) == pytest.approx((2**0.5, 40 / 44))
    assert estimate_repeatability(table, cohort, "crae", between_visits=True) is None


def test_change_between_visits_is_not_taken_for_repeatability():
    table, cohort = make_study(
        person=["a"] * 3, side=["left"] * 3, visit=[1, 1, 2], crae=[10, 12, 30]
    )
    assert estimate_repeatability(table, cohort, "crae").within_sd == pytest.approx(2**0.5)
    between = estimate_repeatability(table, cohort, "crae", between_visits=True)
    assert between.within_sd == pytest.approx(200**0.5)
    assert np.isnan(between.icc)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.sampled_from("abcd"), st.integers(1, 9)), min_size=1), st.randoms())
def test_statistics_do_not_depend_on_the_order_of_rows(rows, random):
    result = []
    for _ in range(2):
        random.shuffle(rows)
        persons, values = zip(*rows, strict=True)
        table, cohort = make_study(person=persons, side="left", crae=values)
        repeats = estimate_repeatability(table, cohort, "crae")
        result.append(
            [*compute_baseline_values(table, cohort, "crae")["All"], repeats.icc if repeats else 0]
        )
    assert len(result[0]) == len(set(persons)) + 1
    assert result[0] == pytest.approx(result[1], nan_ok=True)


ALIKE = {
    "group": ["a"] * 4 + ["b"] * 4,
    "fov_diameter": [1000, 1010] * 4,
    "pixel_size": [10] * 8,
    "image_width": [1500] * 8,
    "image_height": [1100] * 8,
    "quality_score": [0.9, 0.7] * 4,
}


@pytest.mark.parametrize(
    ("change", "pattern"),
    [
        ({"fov_diameter": [1000] * 4 + [500] * 4}, "resolution.*1,000 px in “a”, 500 px in “b”"),
        ({"pixel_size": [10] * 4 + [13] * 4}, "resolution.*13 µm in “b”"),
        ({"image_width": [1500] * 6 + [1520] * 2}, "camera size.*100% in “a”, 50% in “b”"),
        (
            {"image_width": [1500, 1501, 1502, 1503, 2000, 2001, 2002, 2003]},
            "camera size.*2,001 px",
        ),
        ({"quality_score": [0.9] * 4 + [0.6] * 4}, "quality.*0.90 in “a”, 0.60 in “b”"),
        ({"verdict": [""] * 6 + ["excluded"] * 2}, "excluded: 0% in “a”, 50% in “b”"),
        ({"doubts": [f"registration: {MISLABELLED}?"] + [""] * 7}, r"match no other.*\(1 in"),
        ({"settings": ["x", "y"] * 4}, "2 different models"),
        ({"area_px": [1e6, None] * 4}, "4 of 8 .* no pixel size"),
        ({"unit": "px", "fov_diameter": [500, 1000] * 4}, "Lengths are in pixels"),
        ({"duplicate_of": [np.nan] * 7 + [1]}, "same picture"),
        ({"person": list("stuvvxyz")}, "more than one group"),
    ],
)
def test_each_confounder_gets_its_warning_and_like_groups_get_none(change, pattern):
    assert list_warnings(*make_study("group", **ALIKE)) == []
    assert pd.Series(list_warnings(*make_study("group", **ALIKE | change))).str.contains(
        pattern
    ).tolist() == [True]


def test_pixels_and_micrometres_are_described_apart():
    table, _ = make_study(area_px=[None, 1e6], crae=[150, None], crae_px=[None, 15])
    titles = {number.key: number.title for number in list_variables(table, {})}
    assert titles["crae"].endswith("µm")
    assert titles["crae_px"].endswith("px")
    assert "crae_relative" in titles


def test_the_column_to_group_by():
    assert find_group_column(None, ["person"]) is None
    assert find_group_column(None, ["group"]) == "group"
    assert find_group_column(" sex", ["Sex"]) == "Sex"
    with pytest.raises(RetsegError, match=r'"arm".*only Sex, side'):
        find_group_column("arm", ["Sex"])
    with pytest.raises(RetsegError, match="age has 30 different values"):
        make_study("age", age=range(30))
    _, cohort = make_study("visit", visit=[10, 2, np.nan])
    assert list(cohort["group"].cat.categories) == ["2", "10", "(not given)"]


def test_a_column_about_the_person_does_not_override_the_side():
    sides = ["left", "right"]
    _, cohort = make_study(dominant_eye=["R", "R"], study_eye=["L", "L"], side=sides)
    assert list(cohort["side"]) == sides


def test_a_stored_patient_column_is_the_person():
    table, cohort = make_study(patient=[1, 1, 2], crae=[1, 3, 5])
    assert list(compute_baseline_values(table, cohort, "crae")["All"]) == [2, 5]


def test_an_exclusion_holds_for_identical_copies_unless_they_were_accepted():
    _, cohort = make_study(
        duplicate_of=[np.nan, 1, 1, np.nan, 4], verdict=["", "excluded", "", "excluded", "accepted"]
    )
    assert list(cohort["outcome"]) == ["excluded"] * 4 + ["measured"]


def test_visits_are_never_averaged():
    columns = {"person": ["a", "a", "b", "b"], "visit": [10, 2, 2, 10], "crae": [9, 1, 2, 8]}
    assert list(compute_baseline_values(*make_study(**columns), "crae")["All"]) == [1, 2]
    by_visit = compute_baseline_values(*make_study("visit", **columns), "crae")
    assert (list(by_visit["2"]), list(by_visit["10"])) == ([1, 2], [9, 8])


samples = st.lists(st.integers(0, 50), min_size=2, max_size=6, unique=True).map(pd.Series)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(samples, samples)
def test_a_difference_has_welch_s_interval_or_the_paired_one(first, second):
    welch = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    result = estimate_difference(first, second.set_axis(second.index + 100))
    assert astuple(result) == pytest.approx((first.mean() - second.mean(), *welch))
    first, second = first.align(second, join="inner")
    if (first - second).nunique() > 1:
        paired = stats.ttest_rel(first, second).confidence_interval()
        assert astuple(estimate_difference(first, second))[1:] == pytest.approx(tuple(paired))


def test_the_icc_of_shrout_and_fleiss_s_example():
    ratings = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
    result = estimate_agreement_icc(np.array(ratings, float))
    assert astuple(result) == pytest.approx((0.290, 0.019, 0.761), abs=5e-4)
    assert estimate_agreement_icc(np.array([[1.0, 1], [2, 2], [3, 3]])).value == 1
    # A constant offset of 1: the mean squares are 2 for subjects, 1.5 for raters and 0 for error.
    assert estimate_agreement_icc(np.array([[1.0, 2], [2, 3], [3, 4]])).value == pytest.approx(
        2 / 3
    )


def test_limits_of_agreement_worked_by_hand():
    assert compute_limits_of_agreement(pd.Series([1, 3, 5])) == pytest.approx((-0.92, 6.92), 1e-3)


def test_the_summary_compares_persons_and_shows_only_harmless_metadata():
    metadata = {
        "group": ["Control"] * 3 + ["case"] * 4,
        "person": list("abcdeff"),
        "age": [60, 61, 62, 70, 71, 72, 72],
        "weight": [80] + [np.nan] * 6,
        **dict.fromkeys(["MRN", "StudyNo", "year of birth", "visit"], 1961),
        "x": 19610304,
        "comment": "Roe",
    }
    table, cohort = make_study("group", **metadata, crae=[10, 11, 12, 13, 14, 14, 16])
    values = {Variable("crae", "CRAE", "", "µm"): compute_baseline_values(table, cohort, "crae")}
    reference = find_reference_group(None, ["case", "Control"])
    summary = build_summary_table(table, cohort, values, list(metadata), reference)
    rows = {row.title: [*row.cells.values(), *row.differences.values()] for row in summary.rows}
    # Each SD is 1 with n = 3, so the margin is t(4) * sqrt(2 / 3) = 2.267.
    assert rows == {
        "Eyes": ["3", "3"],
        "Photographs": ["3", "4"],
        "age": ["61.0 (1.0)", "71.0 (1.0)", "10.0 (7.7 to 12.3)"],
        "CRAE, µm": ["11.00 (1.00)", "14.00 (1.00)", "3.00 (0.73 to 5.27)"],
    }
    assert find_reference_group("CASE", ["case", "Control"]) == "case"
    with pytest.raises(RetsegError, match='no group "sham"'):
        find_reference_group("sham", ["case", "Control"])


def test_readings_are_compared_by_grader_and_never_across_units():
    offsets = {(0, ""): 0, (1, "Ann"): 1, (2, "Bo"): 3, (3, "ann"): 5}
    readings = pd.DataFrame(
        {"number": number, "reading": reading, "grader": grader, "crae": 100 * number + offset}
        | {"unit": "px" if number == 4 else "um", "verdict": "accepted" if reading else ""}
        for (reading, grader), offset in offsets.items()
        for number in (1, 2, 3, 4)
    )
    sections = build_agreement_sections(readings, [Variable("crae", "CRAE", "", "µm")])
    assert {s.title: (s.rows["CRAE, µm"][0], s.rows["CRAE, µm"][3]) for s in sections} == {
        "Between graders A and B": ("3", "2.0 to 2.0"),
        "Within grader A": ("3", "4.0 to 4.0"),
        "Grader A and the automatic numbers": ("3", "1.0 to 1.0"),
        "Grader B and the automatic numbers": ("3", "3.0 to 3.0"),
    }
    assert sections[0].verdicts == "The verdicts agree for 4 of 4 photographs."


def test_follow_ups_with_no_person_stay_out_of_the_baseline():
    table, cohort = make_study(visit=[1, 1, 2, 2], crae=[1, 2, 8, 9])
    assert sorted(compute_baseline_values(table, cohort, "crae")["All"]) == [1, 2]


def test_an_image_of_another_eye_is_counted_apart_and_poor_images_weigh_less():
    table, cohort = make_study(
        person=["a"] * 3,
        quality_score=[0.9, 0.3, 0.9],
        doubts=["", "", f"registration: no match, {LEFT_OUT}"],
        crae=[10, 14, 99],
    )
    assert count_images(table, cohort)["Not matching the rest of their eye"] == [1, 1]
    assert list(compute_baseline_values(table, cohort, "crae")["All"]) == pytest.approx([11])


@pytest.mark.parametrize(
    ("visits", "title"),
    [(["month 0", "month 6"], "Visit 0 to visit 6"), (["2020-01-13", "2022-01-13"], "Follow-up 1")],
)
def test_change_is_compared_by_person_in_the_baseline_group(visits, title):
    # The persons' changes are 1, 2 and 3 (the mean of 2 and 4), against 11, 12 and 13.
    changes = {"a left": 1, "b left": 2, "c left": 2, "c right": 4}
    changes |= {"d left": 11, "e left": 12, "f left": 13}
    eyes = pd.DataFrame(
        dict(zip(("person", "side"), eye.split(), strict=True))
        | {"visit": visit, "visit_index": index, "baseline_visit": visits[0]}
        | {"time_from_baseline": 2 * index, "crae": 100 + index * change}
        | {"avr_change": change / 100 if index else np.nan}
        | {"group": "treated" if eye > "d" or index else "control"}
        for eye, change in changes.items()
        for index, visit in enumerate(visits)
    )
    _, cohort = make_study("group", **eyes[["person", "side", "visit", "group"]])
    section = build_change_section(eyes, cohort, [Variable("crae", "CRAE", "", "µm")], "control")
    (table,) = section.tables.values()
    rows = {row.title: [*row.cells.values(), *row.differences.values()] for row in table.rows}
    # t(2) / sqrt(3) = 2.484, and t(4) * sqrt(2 / 3) = 2.267.
    expected = ["2.0 (\N{MINUS SIGN}0.5 to 4.5)", "12.0 (9.5 to 14.5)", "10.0 (7.7 to 12.3)"]
    assert rows["CRAE, µm"] == rows["Same vessels: artery-to-vein ratio, %"] == expected
    assert list(section.tables) == [title] and rows["Eyes"] == ["4", "3"]
    assert [variable.key for variable in section.plots] == ["avr_change", "crae"]


def test_painted_classes_are_listed_in_each_unit_under_their_own_names():
    names = get_class_names([{"classifier": {"classes": [{"name": "=Hard <b>"}]}}])
    table, _ = make_study(hard_b_area=[5, None], hard_b_area_px=[None, 1], hard_b_count=[1, 2])
    titles = {variable.key: variable.title for variable in list_variables(table, names)}
    assert [titles[f"hard_b_{suffix}"] for suffix in ("area", "area_px", "count")] == [
        "=Hard <b>: area, µm²",
        "=Hard <b>: area, px²",
        "=Hard <b>: count",
    ]


def test_the_methods_cite_the_release_that_measured_the_rows():
    study = make_study(crae_vessels=[6], version="0.10.0", settings="first")
    methods = describe_methods(*study, {"first": {"version": "0.2.1"}}, Analyses())
    assert "analysed with napari-retseg 0.10.0 [1]" in methods.paragraph
    assert "segmented with version 0.2.1" in methods.paragraph
    assert "version 0.10.0" in methods.references[0]


def test_the_methods_state_the_protocol_that_the_code_follows():
    def describe(**columns):
        return describe_methods(*make_study(**columns), {}, Analyses()).paragraph

    measured = {"crae_vessels": [6], "temporal_avr": [0.8], "version": version("napari-retseg")}
    paragraph = describe(**measured)
    for phrase in (
        f"between {trunks.INNER} and {trunks.OUTER} disc radii",
        f"from {trunks._MIN_DISTANCE} to about {trunks._MAX_DISTANCE} radii",
        f"({trunks._MAX_FALLBACK_DISTANCE:g} if little",
        f"a length of {trunks._TARGET_STRETCH} radii",
        f"a factor of {trunks._MAX_DEVIATION} of",
        f"The {central_equivalents.MAX_TRUNKS} trunks",
        f"to the power {np.log2(compute_prominence(1, 2)):.2g},",
        f"as few as {central_equivalents._MIN_TRUNKS},",
        f"{central_equivalents._MIN_RING_FRACTION:.0%} of the ring",
        f"prominent {arcades._LENGTH_BUDGET:g} disc radii",
        f"between {arcades._INNER:g} and {arcades._OUTER:g} radii",
    ):
        assert phrase in paragraph
    assert "cup" not in paragraph and "cup" in describe(**measured, vertical_cup_disc_ratio=0.4)
    older = describe(**measured | {"version": "0.2.1"})
    assert "another release" in older and "trunk" not in older
