"""Drawn shapes with known answers, each at several rotations."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import napari_retseg as rs
from benchmarks.drawing import (
    draw_tubes,
    make_arc,
    make_fork,
    make_line,
    make_sine,
    measure_arc_over_chord,
    measure_length,
    render_photograph,
)

ROTATIONS = (0, 4, 18, 30, 45, 67, 90, 133)


def measure_rotations(curves, width, **options):
    return [rs.measure(draw_tubes(curves, width, turn, **options) > 0.5) for turn in ROTATIONS]


def get_only_segment(report):
    assert len(report.segments) == 1
    return report.segments.iloc[0]


def get_counts(report):
    return [
        report.summary[key] for key in ("segment_count", "bifurcations", "crossings", "end_points")
    ]


@pytest.mark.parametrize("width", [3, 4.4, 8, 13.5, 20])
@pytest.mark.parametrize("shades", [(70, 170), (200, 30), (255, 0), (0, 255)])
def test_width_from_the_photograph_of_a_dark_or_bright_tube(width, shades):
    for turn in ROTATIONS[::2]:
        cover = draw_tubes(make_line(70), width, turn)
        tube = get_only_segment(rs.measure(cover > 0.5, render_photograph(cover, *shades)))
        assert tube.width == pytest.approx(width, abs=0.15)
        assert tube.width_source == "photograph"


@pytest.mark.parametrize("width", [3, 5, 9, 19])
def test_a_tube_from_its_mask(width):
    for report in measure_rotations(make_line(100), width):
        tube = get_only_segment(report)
        assert tube.width == pytest.approx(width, abs=0.3, rel=0.05)
        assert tube.length == pytest.approx(100, abs=1)
        assert tube.tortuosity == pytest.approx(1, abs=0.001)
        assert (tube.inflections, tube.tortuosity_density, tube.width_source) == (0, 0, "mask")
        assert get_counts(report) == [1, 0, 0, 2]
        assert report.summary["major_width"] == pytest.approx(width, abs=0.3, rel=0.05)
        assert report.summary["major_tortuosity"] < 1  # an eye has about 6


@pytest.mark.parametrize("drawn", [6, 12])
def test_the_photograph_overrules_a_mask_of_the_wrong_width(drawn):
    image = render_photograph(draw_tubes(make_line(80), 9, 25, size=120))
    tube = get_only_segment(rs.measure(draw_tubes(make_line(80), drawn, 25, size=120) > 0.5, image))
    assert tube.width == pytest.approx(9, abs=0.15)
    assert tube.mask_width == pytest.approx(drawn, abs=0.15)


def test_a_light_reflex_noise_and_uneven_light_do_not_change_the_width():
    cover, reflex = (draw_tubes(make_line(100), width, 25, size=140) for width in (12, 3))
    image = gaussian_filter(150 - 50 * cover + 45 * reflex, 0.8) + np.linspace(0, 30, 140)
    image += np.random.default_rng(0).normal(0, 2, image.shape)
    assert get_only_segment(rs.measure(cover > 0.5, image)).width == pytest.approx(12, abs=0.3)


def test_close_neighbours_keep_their_own_widths():
    for turn in ROTATIONS:
        cover = draw_tubes([make_line(80), make_line(80, start=(10.5, -40))], (10, 5), turn)
        segments = rs.measure(cover > 0.5, render_photograph(cover)).segments
        assert sorted(segments.width) == pytest.approx([5, 10], abs=0.15)


def test_a_vessel_that_the_photograph_does_not_show_has_no_width():
    mask = draw_tubes(make_line(60), 7) > 0.5
    report = rs.measure(mask, np.full(mask.shape, 120, np.uint8))
    assert np.isnan([get_only_segment(report).width, report.summary["mean_width"]]).all()
    assert get_only_segment(report).mask_width == pytest.approx(7, abs=0.1)


def test_width_spread():
    halves = [make_line(80, 0, (0, 0)), make_line(80, 180, (0, 0))]
    assert get_only_segment(
        rs.measure(draw_tubes(halves, (7, 9), 20) > 0.5)
    ).width_sd == pytest.approx(1, abs=0.1)
    assert get_only_segment(rs.measure(draw_tubes(halves, 7, 20) > 0.5)).width_sd < 0.15


@pytest.mark.parametrize(
    "curve", [make_arc(80, 90), make_arc(60, 180), make_sine(10, 80, 160), make_sine(20, 80, 160)]
)
@pytest.mark.parametrize("width", [3, 9])
def test_arc_over_chord_is_right_at_every_rotation(curve, width):
    found = np.array(
        [get_only_segment(report).tortuosity for report in measure_rotations(curve, width)]
    )
    found /= measure_arc_over_chord(curve)
    assert found.mean() == pytest.approx(1, abs=0.005)
    assert np.ptp(found) < 0.01


def test_a_square_end_is_measured_to_the_cut():
    for report in measure_rotations(make_arc(60, 180), 11, square=True):
        assert get_only_segment(report).length == pytest.approx(60 * np.pi, abs=1)


def test_curvature_of_an_arc():
    for report in measure_rotations(make_arc(50, 150), 7):
        bend = get_only_segment(report)
        assert bend.curvature == pytest.approx(1 / 50, rel=0.05)
        assert bend.squared_curvature == pytest.approx(1 / 50**2, rel=0.1)
        assert (bend.inflections, bend.tortuosity_density) == (0, 0)


def test_tortuosity_density_of_four_equal_bends():
    wave = make_sine(15, 80, 160)
    exact = 3 / 4 * 4 * (measure_arc_over_chord(wave) - 1) / measure_length(wave)
    for report in measure_rotations(wave, 5):
        assert get_only_segment(report).inflections == 3
        assert get_only_segment(report).tortuosity_density == pytest.approx(exact, rel=0.05)


@pytest.mark.parametrize("angle", [30, 60, 100])
@pytest.mark.parametrize("width", [3, (11, 7, 5)])
def test_a_fork(angle, width):
    for report in measure_rotations(make_fork(angle, lean=10), width):
        assert get_counts(report) == [3, 1, 0, 3]
        assert report.summary["branching_angle"] == pytest.approx(angle, abs=2)
        assert list(report.segments.length) == pytest.approx([70] * 3, abs=2.5)


def test_the_widest_arm_is_the_parent_of_a_wide_fork():
    for report in measure_rotations(make_fork(140), (11, 7, 7)):
        assert report.summary["branching_angle"] == pytest.approx(140, abs=2)


@pytest.mark.parametrize("angle", [35, 60, 90])
@pytest.mark.parametrize("width", [5, (11, 4)])
def test_a_crossing_is_one_junction(angle, width):
    for report in measure_rotations([make_line(140), make_line(140, angle)], width, size=170):
        assert get_counts(report) == [4, 0, 1, 4]
        (junction,) = report.junctions.itertuples()
        assert (junction.row, junction.column) == pytest.approx((85.3, 85.15), abs=1)
        assert np.isnan(junction.branching_angle)


def test_staggered_branches_are_not_a_crossing():
    for report in measure_rotations(
        [make_line(120), make_line(50, 90, (0, -8)), make_line(50, -90, (0, 8))], 5
    ):
        assert get_counts(report) == [5, 2, 0, 4]


@pytest.mark.parametrize("width", [3, 15])
def test_a_ring_has_length_but_no_tortuosity(width):
    for report in measure_rotations(make_arc(35, 360), width):
        assert get_only_segment(report).length == pytest.approx(70 * np.pi, rel=0.005)
        assert np.isnan(get_only_segment(report).tortuosity)
        assert get_counts(report) == [1, 0, 0, 0]


def test_a_loop_on_a_stalk():
    for report in measure_rotations([make_arc(25, 360), make_line(40, 90, (25, 0))], 5):
        assert get_counts(report) == [2, 1, 0, 1]
        assert report.segments.tortuosity.isna().sum() == 1


def test_a_short_thick_tube():
    for report in measure_rotations(make_line(25), 19):
        assert (get_only_segment(report).length, get_only_segment(report).width) == pytest.approx(
            (25, 19), abs=0.8
        )


@pytest.mark.parametrize("width", [3, 9, 19])
def test_a_tube_that_leaves_the_frame(width):
    for turn, report in zip(
        ROTATIONS, measure_rotations(make_line(250), width, size=120), strict=True
    ):
        across = 120 / np.abs([np.sin(np.radians(turn)), np.cos(np.radians(turn))]).max()
        assert get_only_segment(report).length == pytest.approx(across, rel=0.015)
        assert get_only_segment(report).tortuosity == pytest.approx(1, abs=0.002)
        assert get_only_segment(report).width == pytest.approx(width, abs=0.3, rel=0.05)
        assert report.summary["end_points"] == 0


def test_spurs_specks_and_pinholes_are_ignored():
    mask = draw_tubes([make_line(100), make_line(6, 90, (0, 10))], (9, 3), size=140) > 0.5
    mask[70, 50] = False
    mask[20:23, 20:23] = True
    report = rs.measure(mask)
    assert get_counts(report) == [1, 0, 0, 2]
    assert get_only_segment(report).width == pytest.approx(9, abs=0.15)
    assert rs.measure(mask, settings=rs.Measuring(spur_length=0)).summary["bifurcations"] == 1


def test_an_artefact_along_the_rim_is_dropped():
    fov = np.hypot(*(np.indices((400, 400)) - 200)) < 190
    report = rs.measure(
        draw_tubes([make_arc(188, 80), make_line(420, 40)], (3, 7), size=400) > 0.5, fov=fov
    )
    assert get_counts(report) == [1, 0, 0, 0]
    assert get_only_segment(report).length == pytest.approx(380, abs=2)


def test_fractal_dimension_of_a_line_and_of_a_koch_curve():
    for report in measure_rotations(make_line(280), 5):
        assert report.summary["fractal_dimension"] == pytest.approx(1, abs=0.04)
    corners = np.array([-400, 400], complex)
    for _ in range(4):
        parts = np.array([0, 1 / 3, 0.5 + 1j / 12**0.5, 2 / 3])
        corners = np.append(corners[:-1, None] + np.diff(corners)[:, None] * parts, 400)
    koch = np.interp(np.arange(0, 256, 0.03), np.arange(257), corners)
    report = rs.measure(draw_tubes(np.column_stack([koch.imag, koch.real]), 2) > 0.5)
    assert report.summary["fractal_dimension"] == pytest.approx(np.log(4) / np.log(3), abs=0.06)
