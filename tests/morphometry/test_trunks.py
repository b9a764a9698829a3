"""The two trees, the trunks behind CRAE and CRVE, their doubts, and a grader's choices."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import napari_retseg as rs
from benchmarks.drawing import draw_eye, draw_tubes, make_line, make_spoke, make_wheel
from napari_retseg.morphometry import measurement_report
from napari_retseg.morphometry.central_equivalents import combine_knudtson
from napari_retseg.morphometry.trunk_types import TrunkChoice

ARTERIES, VEINS = (9, 6, 8, 5, 7, 6.5, 3), (12, 8, 11, 6, 10, 7, 4)
CRAE, CRVE = combine_knudtson(ARTERIES[:6], 0.88), combine_knudtson(VEINS[:6], 0.95)


@pytest.fixture(scope="module")
def drawn():
    return draw_eye(*make_wheel(ARTERIES, VEINS))


@pytest.fixture(scope="module")
def report(drawn):
    return rs.measure(**drawn)


def make_choice(action, trunk):
    return TrunkChoice(action, trunk.row, trunk.column, trunk.kind)


def get_equivalents(report):
    return [report.summary["crae"], report.summary["crve"]]


def test_trunks_list_what_the_equivalents_rest_on(report):
    trunks = report.trunks
    expected = [*sorted(ARTERIES, reverse=True), *sorted(VEINS, reverse=True)]
    assert list(trunks.calibre) == pytest.approx(expected, abs=0.3)
    assert list(trunks.used) == 2 * ([True] * 6 + [False])
    assert trunks.reason[6] == "not among the six widest"
    assert trunks.name[0] == "artery at 3 o'clock"
    assert np.hypot(trunks.row - 300, trunks.column - 300).between(80, 120).all()
    assert report.summary["crae"] == combine_knudtson(trunks.calibre[:6], 0.88)
    assert report.doubts == ()


def test_a_pair_that_touches_throughout_is_two_vessels_and_is_doubted():
    arteries, veins = make_wheel(ARTERIES[:6], VEINS[:6])
    arteries[0], veins[0] = (make_line(240, 0, (-4.5, 35)), 9), (make_line(240, 0, (6, 35)), 12)
    report = rs.measure(**draw_eye(arteries, veins))
    assert get_equivalents(report) == pytest.approx([CRAE, CRVE], rel=0.02)
    assert list(report.segments.kind.value_counts()) == [6, 6]
    assert [doubt.text for doubt in report.doubts] == [
        f"the {kind} at 3 o'clock is merged with another vessel" for kind in ("artery", "vein")
    ]
    doubt = report.doubts[1]
    assert doubt.keys == ("crve", "avr")
    assert (doubt.row, doubt.column) == pytest.approx((306, 400), abs=6)


def test_a_pair_that_the_masks_show_as_one_vein_is_measured_where_it_parts():
    arteries, veins = make_wheel(ARTERIES[:6], VEINS[:6])
    beside = make_line(65, 0, (-4.5, 35))
    arteries[0] = (make_line(170, -25, beside[-1]), 9)
    veins[0] = (make_line(240, 0, (6, 35)), 12)
    report = rs.measure(**draw_eye(arteries, [*veins, (beside, 9)]))
    assert get_equivalents(report) == pytest.approx([CRAE, CRVE], rel=0.03)


def test_a_vessel_that_passes_over_the_disc_is_two_trunks():
    arteries, veins = make_wheel(ARTERIES[:6], VEINS[:6])
    arteries = [(make_line(560, 7), 8), *arteries[1:3], *arteries[4:]]
    expected = combine_knudtson([8, 8, 6, 8, 7, 6.5], 0.88)
    assert rs.measure(**draw_eye(arteries, veins)).summary["crae"] == pytest.approx(
        expected, rel=0.01
    )


def test_a_trunk_keeps_its_class_where_the_masks_change_it(drawn):
    wrong = (draw_tubes(make_spoke(7, 86, 132), 14, size=600, square=True) > 0.5) & drawn[
        "arteries"
    ]
    classes = {"arteries": drawn["arteries"] & ~wrong, "veins": drawn["veins"] | wrong}
    report = rs.measure(**drawn | classes)
    assert get_equivalents(report) == pytest.approx([CRAE, CRVE], rel=0.01)
    assert [str(doubt) for doubt in report.doubts] == [
        "the artery at 3 o'clock has a doubtful class"
    ]


def test_class_masks_narrower_than_the_vessel_mask_add_no_vessels(drawn):
    narrow = draw_eye(*make_wheel(*np.multiply([ARTERIES, VEINS], 0.6)))
    report = rs.measure(**drawn | {name: narrow[name] for name in ("arteries", "veins")})
    assert len(report.segments) == 14
    assert get_equivalents(report) == pytest.approx([CRAE, CRVE], rel=0.01)


def test_each_cause_of_doubt_is_named(drawn, report):
    columns = np.broadcast_to(np.arange(600), (600, 600))
    arteries, veins = make_wheel(ARTERIES, VEINS)
    cases = {
        "of the ring around the disc": drawn | {"gradable": columns > 274},
        "only 5 arteries": draw_eye(arteries[:5], veins),
        "artery at 3 o'clock is not traced": draw_eye(
            [(make_spoke(7, 105, 280), 9), *arteries[1:]], veins
        ),
        "has a doubtful class": drawn | {"confidence": np.where(columns > 330, 52, 99)},
    }
    for text, inputs in cases.items():
        doubts = rs.measure(**inputs, reuse=report).doubts
        assert any(text in doubt.text and "avr" in doubt.keys for doubt in doubts), doubts


def test_a_trunk_that_the_masks_lose_at_the_inner_edge_is_counted_once():
    arteries, veins = make_wheel(ARTERIES[:6], VEINS[:6])
    arteries[:1] = [(make_spoke(-3, 35, 76), 9), (make_spoke(7, 92, 280), 9)]
    report = rs.measure(**draw_eye(arteries, veins))
    assert get_equivalents(report) == pytest.approx([CRAE, CRVE], rel=0.01)
    assert report.doubts == ()


def test_a_short_trunk_thinner_than_its_daughter_is_measured_on_the_daughter():
    arteries, veins = make_wheel(ARTERIES[:6], VEINS[:6])
    stub = make_spoke(7, 66, 92)
    daughters = [(make_line(150, 7 + turn, stub[-1]), width) for turn, width in ((-15, 9), (35, 5))]
    arteries[:1] = [(stub, 5), *daughters]
    trunks = rs.measure(**draw_eye(arteries, veins)).trunks
    assert trunks.calibre[0] == pytest.approx(9, abs=0.3)


def test_calibres_are_corrected_for_foreshortening_towards_the_rim():
    # The disc is 150 px off the axis of a retina of radius 14 x 40 px, seen orthographically.
    def project(curve):
        points = curve + np.array([0, 150])
        distances = np.hypot(*points.T)[:, None]
        return points * np.sin(distances / 560) * 560 / distances

    def draw_projected(curve, width):
        normal = np.array([[0, 1], [-1, 0]]) @ (curve[-1] - curve[0]) / np.hypot(*np.ptp(curve, 0))
        left, right = (project(curve[70] + side * width / 2 * normal[None]) for side in (-1, 1))
        return project(curve), np.hypot(*(right - left)[0])

    bearings = {"artery": (75, 105, 270), "vein": (90, 255, 285)}
    tubes = [
        [draw_projected(make_spoke(b, 75, 160), 10) for b in group] for group in bearings.values()
    ]
    assert max(width for group in tubes for _, width in group) < 9.75
    trunks = rs.measure(**draw_eye(*tubes) | {"disc": (300, 448, 40)}).trunks
    assert list(trunks.calibre) == pytest.approx([10] * 6, abs=0.12)


def test_including_an_interrupted_trunk_uses_it_and_clears_its_doubt():
    arteries, veins = make_wheel(ARTERIES, VEINS)
    inputs = draw_eye([(make_spoke(7, 105, 280), 9), *arteries[1:]], veins)
    before = rs.measure(**inputs)
    trunk = before.trunks.iloc[0]
    assert not trunk.used
    assert trunk.doubt == before.doubts[0].text
    after = rs.measure(**inputs, trunk_choices=[make_choice("include", trunk)], reuse=before)
    assert after.summary["crae"] == pytest.approx(CRAE, rel=0.01)
    assert after.doubts == ()


def test_choices_change_the_equivalent_and_the_last_one_wins(drawn, report):
    widest, narrowest = report.trunks.iloc[0], report.trunks.iloc[6]
    expected_widths = {
        (make_choice("exclude", widest),): ARTERIES[1:],
        (make_choice("include", narrowest),): (9, 8, 7, 6.5, 6, 3),
        (make_choice("exclude", widest), make_choice("include", widest)): ARTERIES[:6],
        (TrunkChoice("exclude", 5, 5),): ARTERIES[:6],
    }
    for choices, widths in expected_widths.items():
        result = rs.measure(**drawn, trunk_choices=choices, reuse=report)
        assert get_equivalents(result) == pytest.approx(
            [combine_knudtson(widths, 0.88), CRVE], 0.01
        )


def test_a_moved_stretch_is_measured_there_and_survives_a_mask_edit():
    arteries, veins = make_wheel(ARTERIES[:6], VEINS[:6])
    arteries[:1] = [(make_spoke(7, 35, 160), 9), (make_spoke(7, 160, 280), 7)]
    row, column = make_spoke(7, 0, 220)[-1] + 300
    stored = json.dumps(dataclasses.asdict(TrunkChoice("move", row, column)))
    choices = [TrunkChoice(**json.loads(stored))]
    trunks = rs.measure(**draw_eye(arteries, veins[:4]), trunk_choices=choices).trunks
    (moved,) = trunks[trunks.reason == "measured where a grader chose"].itertuples()
    assert moved.calibre == pytest.approx(7, abs=0.1)
    assert (moved.row, moved.column) == pytest.approx((row, column), abs=3)
    assert (trunks.kind == "artery").sum() == 6


@pytest.mark.parametrize(
    "arguments", [("drop", 1, 1), ("move", np.nan, 1), ("move", "1", 1), ("move", 1, 1, "nerve")]
)
def test_an_invalid_choice_is_refused(arguments):
    with pytest.raises(rs.RetsegError, match="must be"):
        TrunkChoice(*arguments)


@settings(max_examples=12)
@given(st.lists(st.tuples(st.sampled_from(["exclude", "include", "move"]), st.integers(0, 13))))
def test_any_choices_leave_the_table_and_the_numbers_consistent(drawn, report, actions):
    choices = [make_choice(action, report.trunks.iloc[index]) for action, index in actions]
    result = rs.measure(**drawn, trunk_choices=choices, reuse=report, check=False)
    assert len(result.trunks) == 14
    for kind, key, branching in ("artery", "crae", 0.88), ("vein", "crve", 0.95):
        used = result.trunks.calibre[result.trunks.used & (result.trunks.kind == kind)]
        expected = combine_knudtson(used, branching) if len(used) else np.nan
        np.testing.assert_equal(result.summary[key], expected)


def test_reuse_traces_again_only_after_the_masks_change(drawn, report, monkeypatch):
    swapped = drawn | {"arteries": drawn["veins"], "veins": drawn["arteries"]}
    changes = [drawn | {"disc": (305, 300, 44)}, drawn | {"fovea": (300, 100)}, swapped]
    expected = [rs.measure(**inputs) for inputs in changes]
    trace_vessels, calls = measurement_report.trace_vessels, []
    monkeypatch.setattr(
        measurement_report, "trace_vessels", lambda *a: calls.append(1) or trace_vessels(*a)
    )
    for inputs, fresh in zip(changes, expected, strict=True):
        assert not calls
        reused = rs.measure(**inputs, reuse=report)
        np.testing.assert_equal(reused.summary, fresh.summary)
        pd.testing.assert_frame_equal(reused.segments, fresh.segments)
    assert len(calls) == 1
