"""Units, zones, inputs, and what must hold for any mask."""

import numpy as np
import pandas as pd
import pytest
import skimage.morphology
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

import napari_retseg as rs
from benchmarks.drawing import draw_tubes, make_arc, make_fork, make_line, render_photograph
from napari_retseg.core.skeleton import thin

FORK = draw_tubes(make_fork(70), 7, 20, size=180) > 0.5
EMPTY = np.zeros((180, 180), bool)


@st.composite
def draw_random_masks(draw):
    """Masks that are nothing like vessels: noise, mazes, blobs and slivers of any shape."""
    shape = draw(st.tuples(st.integers(1, 90), st.integers(1, 90)))
    noise = np.random.default_rng(draw(st.integers(0, 9999))).random(shape)
    field = gaussian_filter(noise, draw(st.sampled_from([0, 1, 2, 4])))
    return field >= np.quantile(field, draw(st.sampled_from([0, 0.2, 0.5, 0.7, 0.9])))


@given(draw_random_masks())
def test_thinning_matches_scikit_image(mask):
    np.testing.assert_array_equal(thin(mask), skimage.morphology.thin(mask))


@given(draw_random_masks())
def test_any_mask_gives_a_consistent_report(mask):
    left = np.arange(mask.shape[1]) < 30
    classes = {"arteries": mask & left, "veins": mask & ~left}
    report = rs.measure(mask, render_photograph(mask), disc=(20, 20, 6), **classes, check=False)
    segments = report.segments
    assert list(segments.label) == list(range(1, len(report.centrelines) + 1))
    assert set(np.unique(report.labels)) <= {0, *segments.label}
    assert not report.labels[~mask].any()
    assert (segments.length > 0).all()
    assert not (segments.tortuosity < 1).any()
    assert not (segments.width <= 0).any()
    assert not np.isinf(segments.select_dtypes("number").to_numpy(float)).any()
    assert report.summary["total_length"] == pytest.approx(segments.length.sum())
    assert report.summary.keys() == rs.measure(EMPTY, disc=(20, 20, 6)).summary.keys()
    assert {type(value) for value in report.summary.values()} <= {str, int, float, type(None)}


@given(st.floats(0, 360), st.floats(3, 20), st.floats(0, 1))
def test_any_tube_has_its_width_and_is_straight(rotation, width, shift):
    cover = draw_tubes(make_line(70), width, rotation, shift=(shift, 0))
    (tube,) = rs.measure(cover > 0.5, render_photograph(cover)).segments.itertuples()
    assert tube.width == pytest.approx(width, abs=0.15, rel=0.02)
    assert tube.tortuosity == pytest.approx(1, abs=0.003)


def test_a_large_picture_keeps_its_thin_vessels_and_its_own_coordinates():
    cover = draw_tubes(
        [make_line(2200, 30), make_line(900, 100, (0, 0))], (14, 3), size=2400, shift=(0, 0)
    )
    report = rs.measure(cover > 0.5, render_photograph(cover))
    assert sorted(report.segments.width) == pytest.approx([3, 14, 14], abs=0.2)
    assert sorted(report.segments.length) == pytest.approx([900, 1100, 1100], abs=4)
    assert list(report.junctions.iloc[0, :2]) == pytest.approx([1200, 1200], abs=1)
    np.testing.assert_array_equal(report.labels > 0, cover > 0.5)


def test_an_empty_mask_has_true_zeros_and_otherwise_nothing():
    report = rs.measure(EMPTY, render_photograph(EMPTY))
    assert list(report.segments) == list(rs.measure(FORK).segments)
    assert (len(report.segments), len(report.junctions), report.centrelines) == (0, 0, [])
    assert not report.labels.any()
    for key in ("vessel_density", "total_length", "segment_count", "bifurcations", "end_points"):
        assert report.summary[key] == 0
    for key in ("mean_width", "mean_tortuosity", "fractal_dimension", "branching_angle"):
        assert np.isnan(report.summary[key])


@pytest.mark.parametrize(
    "form",
    [
        FORK.astype(np.uint8),
        FORK * 255.0,
        FORK * np.arange(1, 181),
        np.asfortranarray(FORK),
        (FORK * np.uint8(255)).view(bool),
    ],
)
def test_every_form_of_a_mask_measures_the_same(form):
    before = form.copy()
    pd.testing.assert_frame_equal(rs.measure(form).segments, rs.measure(FORK).segments)
    np.testing.assert_array_equal(form, before)


def test_labels_cover_the_vessels_and_hold_their_centrelines():
    report = rs.measure(FORK)
    np.testing.assert_array_equal(report.labels > 0, FORK)
    for label, points in zip(report.segments.label, report.centrelines, strict=True):
        assert report.labels[tuple(np.rint(points[len(points) // 2]).astype(int))] == label


def test_means_are_weighted_by_length():
    mask = draw_tubes([make_line(120), make_line(40, start=(30, 0))], (5, 13)) > 0.5
    assert rs.measure(mask).summary["mean_width"] == pytest.approx(7, abs=0.05)


def test_micrometres():
    mask = draw_tubes(make_arc(50, 120), 7) > 0.5
    plain, scaled = (rs.measure(mask, pixel_size=size) for size in (None, 4))
    assert (plain.summary["unit"], scaled.summary["unit"]) == ("px", "um")
    assert scaled.segments.unit[0] == "um"
    powers = {"length": 1, "width": 1, "tortuosity": 0, "curvature": -1, "squared_curvature": -2}
    for name, power in powers.items():
        assert scaled.segments[name][0] == pytest.approx(plain.segments[name][0] * 4.0**power)
    assert scaled.summary["area"] == 16 * mask.size


def test_pixels_that_are_not_square():
    cover = draw_tubes(make_fork(70), 13, 20)
    squashed = (cover[::2] + cover[1::2]) / 2
    report = rs.measure(squashed > 0.5, render_photograph(squashed), pixel_size=(2, 1))
    assert list(report.segments.width) == pytest.approx([13] * 3, abs=0.3)
    assert list(report.segments.length) == pytest.approx([70] * 3, abs=3)
    assert report.summary["branching_angle"] == pytest.approx(70, abs=2)


def test_density_says_what_it_is_over(retina):
    mask = draw_tubes(make_line(300), 9, size=565) > 0.5
    frame, found = rs.measure(mask).summary, rs.measure(mask, retina).summary
    assert (frame["density_over"], frame["vessel_density"]) == ("frame", mask.mean())
    assert found["density_over"] == "field of view"
    assert found["mask_area_fraction"] == mask.sum() / rs.field_of_view(retina).sum()


@pytest.mark.parametrize("curves", [make_arc(60, 360), make_fork(80), make_line(400, 30)])
@pytest.mark.parametrize("shades", [(255, 0), (0, 255), (200, 20)])
def test_a_drawing_is_not_mistaken_for_a_retina(curves, shades):
    cover = draw_tubes(curves, 9, size=180)
    summary = rs.measure(cover > 0.5, render_photograph(cover, *shades)).summary
    assert summary["density_over"] == "frame"
    assert summary["mean_width"] == pytest.approx(9, abs=0.15)


def test_rings_about_the_disc():
    spokes = [make_line(115, relative, (0, 0)) for relative in (10, 100, 190, 280)]
    summary = rs.measure(draw_tubes(spokes, 5, size=260) > 0.5, disc=(130, 130, 20)).summary
    assert summary["ring_2_3_total_length"] == pytest.approx(4 * 20, abs=2.5)
    assert summary["ring_2_5_total_length"] == pytest.approx(4 * 60, abs=2.5)
    assert summary["ring_2_3_vessel_density"] == pytest.approx(400 / (np.pi * 2000), rel=0.03)
    assert summary["ring_2_5_mean_width"] == pytest.approx(5, abs=0.1)
    assert (summary["crossings"], summary["ring_2_5_crossings"]) == (1, 0)


def test_a_ring_out_of_sight_is_empty_and_not_zero():
    summary = rs.measure(FORK, disc=(900, 900, 20)).summary
    assert all(pd.isna(value) for key, value in summary.items() if key.startswith("ring_"))


def test_a_region_cuts_vessels_without_making_ends():
    mask = draw_tubes(make_line(150), 7, size=180) > 0.5
    region = EMPTY.copy()
    region[:, 40:70] = region[:, 100:150] = True
    report = rs.measure(mask, region=region)
    assert sorted(report.segments.length) == pytest.approx([30, 50], abs=1.2)
    assert report.summary["end_points"] == 0
    assert report.summary["vessel_density"] == pytest.approx(7 / 180)
    assert report.summary["density_over"] == "region in frame"
    np.testing.assert_array_equal(report.labels > 0, mask & region)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"mask": np.zeros((3, 20, 20))}, "one plane"),
        ({"mask": np.zeros((0, 0))}, "one plane"),
        ({"mask": FORK * 0.7}, "Threshold it"),
        ({"mask": np.full((9, 9), "a")}, "must hold numbers"),
        ({"image": np.ones((90, 90))}, "photograph has shape"),
        ({"fov": np.ones((90, 90))}, "field of view has shape"),
        ({"fov": EMPTY}, "field of view is empty"),
        ({"region": np.ones((90, 90))}, "region has shape"),
        ({"pixel_size": 0}, "pixel size"),
        ({"pixel_size": (1, 2, 3)}, "pixel size"),
        ({"pixel_size": "big"}, "pixel size"),
        ({"disc": (10, 10)}, "disc"),
        ({"disc": (10, 10, -1)}, "disc"),
    ],
)
def test_bad_input_is_refused_with_its_cause(arguments, cause):
    with pytest.raises(rs.RetsegError, match=cause):
        rs.measure(**{"mask": FORK, **arguments})
