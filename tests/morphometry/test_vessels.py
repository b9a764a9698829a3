"""Whole vessels, and turning or removing one with a click."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import napari_retseg as rs
from benchmarks.drawing import draw_eye, make_line, make_spoke
from napari_retseg.morphometry.chains import NO_LINK, Chains

TRUNK, BRANCH = (make_spoke(0, 35, 280), 9), (make_line(90, 50, (0, 110)), 5)
CROSSING = (make_line(190, 60, (-60, 160)), 8)
OTHER = (make_spoke(180, 35, 280), 7)


@given(st.permutations(range(24)), st.integers(0, 12))
def test_chains_hold_each_piece_once_and_follow_its_mates(ends, pairs):
    mates = np.full(24, NO_LINK)
    one, other = ends[:pairs], ends[pairs : 2 * pairs]
    mates[one], mates[other] = other, one
    chains = Chains.from_links(mates)
    assert sorted(chains.entries // 2) == list(range(12))
    for chain in np.split(chains.entries, np.cumsum(chains.sizes)[:-1]):
        assert list(mates[chain[:-1] ^ 1]) == list(chain[1:])
        assert mates[chain[0]] in (NO_LINK, chain[-1] ^ 1)


@pytest.mark.parametrize("angle", [20, 45, 90])
@pytest.mark.parametrize("classed", [True, False])
def test_vessels_are_followed_through_a_crossing(angle, classed):
    drawn = draw_eye([(make_line(400), 9)], [(make_line(400, angle), 6)]) | {"disc": None}
    report = rs.measure(**drawn if classed else drawn | {"arteries": None, "veins": None})
    arms = report.segments[report.segments.length > 100]
    assert len(arms) == 4
    assert sorted(arms.groupby("vessel").width.agg(list).sum()) == pytest.approx([6, 6, 9, 9], 0.03)
    assert (arms.groupby("vessel").width.std() < 0.2).all()


def test_a_small_gap_is_bridged_and_a_large_one_is_not():
    for gap, vessels in (12, 1), (40, 2):
        drawn = draw_eye(
            [(make_spoke(30, 50, 150), 5), (make_spoke(30, 150 + gap, 280), 5)], [OTHER]
        )
        segments = rs.measure(**drawn).segments
        assert segments[segments.kind == "artery"].vessel.nunique() == vessels


def differing(found, expected):
    """The share of the expected pixels that are wrong, either way."""
    return np.count_nonzero(found != expected) / np.count_nonzero(expected)


@pytest.mark.parametrize("zoom", [1, 2])
def test_a_click_turns_a_vessel_and_its_branch_and_leaves_what_it_crosses(zoom):
    wrong = draw_eye([TRUNK, BRANCH, OTHER], [CROSSING], zoom=zoom)
    right = draw_eye([OTHER], [CROSSING, TRUNK, BRANCH], zoom=zoom)
    vessel = rs.measure(**wrong).vessel_at(307 * zoom, 560 * zoom)  # just beside it
    assert (vessel.kind, len(vessel.centrelines)) == ("artery", 2)
    arteries, veins = vessel.turned(wrong["arteries"], wrong["veins"])
    assert differing(arteries, right["arteries"]) < 0.01
    assert differing(veins, right["veins"]) < 0.01

    turned = wrong | {"arteries": arteries, "veins": veins}
    arteries, veins = rs.measure(**turned).vessel_at(300 * zoom, 560 * zoom).turned(arteries, veins)
    assert differing(arteries, wrong["arteries"]) < 0.02
    assert differing(veins, wrong["veins"]) < 0.02


def test_a_click_removes_a_vessel_and_leaves_the_others_whole():
    drawn = draw_eye([TRUNK, BRANCH], [CROSSING, OTHER])
    report, masks = rs.measure(**drawn), [drawn[name] for name in ("mask", "arteries", "veins")]
    left = {
        (350, 452): draw_eye([TRUNK], [CROSSING, OTHER]),
        (380, 541): draw_eye([TRUNK, BRANCH], [OTHER]),
        (300, 360): draw_eye([BRANCH], [CROSSING, OTHER]),
    }
    for click, expected in left.items():
        mask, _, veins = report.vessel_at(*click, branches=False).removed(*masks)
        assert differing(mask, expected["mask"]) < 0.02
        assert differing(veins, expected["veins"]) < 0.02


def test_a_click_on_nothing_and_on_a_speck():
    drawn = draw_eye([TRUNK], [OTHER])
    drawn["mask"][100:103, 300:303] = True
    report = rs.measure(**drawn)
    assert report.vessel_at(450, 300) is None
    assert report.vessel_at(-50, 9000) is None
    assert len(report.vessel_at(101, 301).pixels[0]) == 9
