"""Regions, the temporal arcades, and the shapes of the disc and the vessels, on drawn eyes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import napari_retseg as rs
from benchmarks.drawing import draw_eye, make_line, make_spoke, make_wheel
from napari_retseg.core.anatomy_types import Disc
from napari_retseg.morphometry.summary_schema import REGION_GROUPS, REGIONS

FOVEA = (300, 100)  # 200 px to the left of the disc


@pytest.fixture(scope="module")
def drawn():
    def draw_spokes(widths):
        return [(make_spoke(180 + bearing, 35, 280), width) for bearing, width in widths.items()]

    arteries = draw_spokes({50: 8, -50: 7, 20: 4, 150: 9.5, -130: 6})
    veins = draw_spokes({65: 11, -65: 10, -15: 5, 120: 13, -160: 8})
    return draw_eye(arteries, veins)


@pytest.fixture(scope="module")
def report(drawn):
    return rs.measure(**drawn, fovea=FOVEA)


def test_the_arcades_are_the_widest_temporal_vessels(report):
    summary = report.summary
    assert summary["temporal_artery_calibre"] == pytest.approx(7.5, rel=0.02)
    assert summary["temporal_vein_calibre"] == pytest.approx(10.5, rel=0.02)
    assert summary["temporal_avr"] == pytest.approx(7.5 / 10.5, rel=0.02)
    assert summary["artery_temporal_angle"] == pytest.approx(100, abs=1)
    assert summary["vein_temporal_angle"] == pytest.approx(130, abs=1)
    assert np.vstack(report.stretches("temporal_avr"))[:, 1].max() < 300


def test_the_arcades_need_no_nasal_retina_and_say_why_they_are_empty(drawn, report):
    columns = np.broadcast_to(np.arange(600), (600, 600))
    cut = rs.measure(**drawn, fovea=FOVEA, gradable=columns < 310, reuse=report).summary
    assert cut["temporal_avr"] == report.summary["temporal_avr"]
    notes = {"no fovea": {}, "can be seen": {"fovea": FOVEA, "gradable": columns > 200}}
    for note, options in notes.items():
        summary = rs.measure(**drawn, **options, reuse=report).summary
        assert np.isnan(summary["temporal_avr"])
        assert note in summary["temporal_note"]


def test_the_arcades_are_empty_if_one_has_no_vein():
    arteries = [(make_spoke(180 + bearing, 35, 280), 8) for bearing in (50, -50)]
    veins = [(make_spoke(180 + bearing, 35, 280), width) for bearing, width in ((65, 11), (30, 5))]
    summary = rs.measure(**draw_eye(arteries, veins), fovea=FOVEA).summary
    assert summary["temporal_artery_calibre"] == pytest.approx(8, rel=0.02)
    assert np.isnan([summary["temporal_vein_calibre"], summary["temporal_avr"]]).all()
    assert summary["temporal_note"] == "no inferior temporal vein is seen"


def test_regions_hold_their_own_vessels(report):
    regions = report.regions
    assert list(regions.index) == list(REGIONS)
    # Two arteries and one vein lie above the axis on the fovea's side.
    assert regions.segment_count["superior_temporal"] == 3
    assert regions.artery_mean_width["superior_temporal"] == pytest.approx(6, abs=0.1)
    assert regions.vein_mean_width["superior_nasal"] == pytest.approx(13, abs=0.1)
    assert regions.total_length["nasal"] == pytest.approx(4 * 245, rel=0.01)
    assert regions.vessel_density["etdrs_centre"] == 0
    assert regions.total_length["ring_2_3"] == report.summary["ring_2_3_total_length"]
    assert regions.visible_fraction["superior"] == 1
    assert regions.visible_fraction["etdrs_outer_temporal"] < 0.7


@pytest.mark.parametrize(("pixel_size", "radius"), [(None, 200 * 500 / 4750), (20, 500)])
def test_the_etdrs_grid_has_its_standard_size(drawn, pixel_size, radius):
    areas = rs.measure(**drawn, fovea=FOVEA, pixel_size=pixel_size).regions.area
    assert areas["etdrs_centre"] == pytest.approx(np.pi * radius**2, rel=0.02)
    assert areas["etdrs_inner_nasal"] == pytest.approx(2 * np.pi * radius**2, rel=0.02)


@settings(max_examples=4)
@given(st.integers(0, 23))
def test_each_group_partitions_the_field(drawn, report, step):
    fovea = 300 + 150 * np.array([np.sin(step * np.pi / 12), np.cos(step * np.pi / 12)])
    result = rs.measure(**drawn, fovea=fovea, reuse=report, check=False)
    areas = result.measure_region_areas(drawn["mask"])
    for group in "hemifields", "sides", "quadrants":
        names = list(REGION_GROUPS[group])
        np.testing.assert_array_equal(result.get_region_labels(group) > 0, drawn["fov"])
        assert areas[names].sum() == pytest.approx(drawn["mask"].sum())
    assert result.get_region_mask("temporal")[tuple(fovea.astype(int))]


def test_regions_without_a_fovea_are_empty_but_for_the_rings(drawn, report):
    result = rs.measure(**drawn, reuse=report)
    assert list(result.regions.dropna(how="all").index) == ["ring_2_3", "ring_2_5"]
    assert not result.get_region_labels("etdrs").any()
    assert len(report.get_region_outlines("etdrs")) == 9
    with pytest.raises(rs.RetsegError, match="quadrants"):
        result.get_region_labels("octants")


def test_the_disc_s_ovality_and_the_cup_s_ratio(drawn, report):
    angles = np.linspace(0, 2 * np.pi, 90, endpoint=False)
    circle = np.column_stack([np.sin(angles), np.cos(angles)])
    disc, cup = (Disc(300 + circle * axes, (600, 600)) for axes in ((45, 36), (18, 25)))
    summary = rs.measure(**drawn | {"disc": disc}, cup=cup, reuse=report).summary
    assert summary["disc_ovality"] == pytest.approx(1.25, abs=0.002)
    assert summary["vertical_cup_disc_ratio"] == pytest.approx(0.4, abs=0.002)
    assert np.isnan(report.summary["vertical_cup_disc_ratio"])


def test_the_length_to_diameter_ratio_is_between_branch_points():
    branches = [(make_line(45, 70 * (-1) ** i, (0, 80 + 64 * i)), 5) for i in range(3)]
    summary = rs.measure(
        **draw_eye([(make_spoke(0, 35, 280), 8), *branches], [(make_spoke(180, 35, 280), 9)])
    ).summary
    assert summary["artery_length_diameter_ratio"] == pytest.approx(64 / 8, rel=0.04)
    assert np.isnan(summary["vein_length_diameter_ratio"])


def test_segments_and_centreline_points_have_coordinates(report):
    segments, points = report.segments, report.centreline_points
    ends = np.array([[line[0], line[-1]] for line in report.centrelines]).reshape(-1, 4)
    np.testing.assert_allclose(
        segments[["start_row", "start_column", "end_row", "end_column"]], ends
    )
    np.testing.assert_allclose(np.hypot(segments.row - 300, segments.column - 300), 157.5, atol=1.5)
    by_vessel = points.groupby("vessel")
    np.testing.assert_allclose(by_vessel.calibre_px.mean()[segments.vessel], segments.calibre, 0.01)
    outwards = points.direction_row * (points.row - 300) + points.direction_column * (
        points.column - 300
    )
    assert (outwards > 0).all()


def test_density_follows_the_vessels_and_not_the_mask_s_style():
    widths = np.array([(9, 6, 8, 5, 7, 6.5), (12, 8, 11, 6, 10, 7)])
    plain, bold = (
        draw_eye(*make_wheel(*widths), blur=1),
        draw_eye(*make_wheel(*1.25 * widths), blur=1),
    )
    true, styled, wider = (
        rs.measure(**inputs).summary for inputs in (plain, bold | {"image": plain["image"]}, bold)
    )
    assert true["vessel_density"] == pytest.approx(true["mask_area_fraction"], rel=0.05)
    assert styled["mask_area_fraction"] > 1.2 * true["mask_area_fraction"]
    assert styled["vessel_density"] == pytest.approx(true["vessel_density"], rel=0.02)
    assert wider["vessel_density"] == pytest.approx(1.25 * true["vessel_density"], rel=0.02)
