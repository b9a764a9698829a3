"""Calibres, major vessels and classes, on drawn eyes with known answers."""

import numpy as np
import pandas as pd
import pytest

import napari_retseg as rs
from benchmarks.drawing import draw_eye, draw_tubes, make_arc, make_line, make_spoke, make_wheel
from napari_retseg.core.anatomy_types import Disc
from napari_retseg.morphometry import summary_schema as keys
from napari_retseg.morphometry.central_equivalents import combine_knudtson

ARTERIES, VEINS = (9, 6, 8, 5, 7, 6.5, 3), (12, 8, 11, 6, 10, 7, 4)
CRAE, CRVE = combine_knudtson(ARTERIES[:6], 0.88), combine_knudtson(VEINS[:6], 0.95)
CALIBRES = ["crae", "crve", "major_width"]


@pytest.fixture(scope="module")
def plain():
    return draw_eye(*make_wheel(ARTERIES, VEINS))


@pytest.fixture(scope="module")
def summary(plain):
    return pd.Series(rs.measure(**plain, fovea=(300, 100)).summary)


def test_knudtson_worked_by_hand():
    # 100 with 50, 90 with 60 and 80 with 70 give 98.39, 95.19 and 93.55. The first and last of
    # those give 119.47, and that with the 95.19 carried over gives 134.42.
    assert combine_knudtson([60, 100, 70, 50, 90, 80], 0.88) == pytest.approx(134.42, abs=0.01)
    # 4 with 3 gives 0.95 * 5, and 12 with 5 gives 0.95 * 13 only if they are paired so.
    assert combine_knudtson([3, 12, 4, 5], 0.95) == pytest.approx(0.95**2 * np.sqrt(194))
    assert combine_knudtson([3, 10, 4], 1) == pytest.approx(np.sqrt(125))


def test_the_six_widest_of_each_class_make_the_equivalents(summary):
    assert [summary.crae, summary.crve] == pytest.approx([CRAE, CRVE], rel=0.01)
    assert summary.avr == pytest.approx(CRAE / CRVE, rel=0.01)
    assert (summary.crae_vessels, summary.crve_vessels, summary.crae_note) == (6, 6, None)
    assert summary.calibre_ring_share == pytest.approx(1, abs=0.01)


def test_the_headlines_come_first_and_scale_with_the_eye(summary):
    assert list(summary.index) == list(keys.make_empty_summary(rings=True))
    assert list(summary.index[:3]) == ["crae", "crve", "avr"]
    assert (summary.disc_diameter, summary.disc_fovea_distance) == (80, 200)
    assert summary.crve_relative == summary.crve / 200


def test_major_width_is_over_three_field_diameters_of_the_widest(plain, summary):
    # Each vessel is 240 px long beyond the disc, and 3 x 588 px is 7.35 of them.
    # Arteries are paler, and rank a little lower than veins of their width.
    widest = [12, 11, 10, 8, 9, 7, 8, 6]
    assert summary.major_width == pytest.approx(np.average(widest, weights=[1] * 7 + [0.35]), 0.01)
    lines = rs.measure(**plain).stretches("major_width")
    length = sum(np.hypot(*np.diff(points, axis=0).T).sum() for points in lines)
    assert length == pytest.approx(3 * 588, rel=0.01)


def test_finding_more_thin_vessels_changes_no_headline():
    arteries, veins = make_wheel(ARTERIES, VEINS, wave=4)
    twigs = [
        (make_line(28, 7 + 360 / 7 * i + 65, curve[at]), 2.5)
        for i, (curve, _) in enumerate(arteries)
        for at in (330, 480, 620)
    ]
    bare, full = (
        pd.Series(rs.measure(**draw_eye(a, veins)).summary) for a in (arteries, arteries + twigs)
    )
    assert full.bifurcations >= bare.bifurcations + 18
    assert full.mean_width < 0.95 * bare.mean_width
    assert list(full[CALIBRES]) == pytest.approx(list(bare[CALIBRES]), rel=0.01)
    assert full.artery_tortuosity == pytest.approx(bare.artery_tortuosity, rel=0.04)


@pytest.mark.parametrize("camera", [{"blur": 1.0}, {"blur": 1.8}, {"zoom": 2.2, "blur": 0.7}])
def test_calibres_ignore_the_camera_and_follow_the_vessels(summary, camera):
    thin, wide = (
        pd.Series(
            rs.measure(
                **draw_eye(*make_wheel(*np.multiply([ARTERIES, VEINS], by)), **camera)
            ).summary
        )
        for by in (1, 1.05)
    )
    zoom = camera.get("zoom", 1)
    assert list(thin[CALIBRES] / zoom) == pytest.approx(list(summary[CALIBRES]), rel=0.02)
    assert list(wide[CALIBRES] / thin[CALIBRES]) == pytest.approx([1.05] * 3, abs=0.007)
    assert thin.blur / zoom == pytest.approx(camera["blur"], abs=0.25)


def test_a_trunk_that_forks_in_the_ring_counts_once():
    arteries, veins = make_wheel(ARTERIES[:6], VEINS[:6])
    trunk = make_spoke(7, 35, 102)
    arteries[:1] = [(trunk, 9), *((make_line(70, 7 + turn, trunk[-1]), 7.5) for turn in (-20, 20))]
    report = rs.measure(**draw_eye(arteries, veins))
    assert report.summary["crae"] == pytest.approx(CRAE, rel=0.01)
    assert len(report.stretches("crae")) == 6


def test_both_daughters_of_a_fork_before_the_ring_count():
    arteries, veins = make_wheel((9, 7, 6), VEINS[:3])
    trunk = make_spoke(7, 35, 55)
    arteries[:1] = [(trunk, 9), *((make_line(150, 7 + turn, trunk[-1]), 7) for turn in (-25, 25))]
    summary = rs.measure(**draw_eye(arteries, veins)).summary
    assert summary["crae_vessels"] == 4
    assert summary["crae"] == pytest.approx(combine_knudtson([7, 7, 7, 6], 0.88), rel=0.015)


def test_a_crossing_in_the_ring_disturbs_neither_vessel():
    arteries, veins = make_wheel(ARTERIES[:6], VEINS[:6])
    arteries[0] = (make_line(170, 75, make_spoke(10, 35, 62)[-1]), 9)
    report = rs.measure(**draw_eye(arteries, veins))
    assert report.summary["ring_2_3_crossings"] == 1
    assert [report.summary["crae"], report.summary["crve"]] == pytest.approx([CRAE, CRVE], 0.01)


def test_an_artery_and_a_vein_that_run_as_one_are_measured_where_they_part():
    arteries, veins = make_wheel(ARTERIES[:6], VEINS[:6])
    for tubes, side, width in (arteries, -1, 9), (veins, 1, 12):
        together = make_line(60, 0, (side * width / 2, 35))
        tubes[0] = (np.vstack([together, make_line(180, side * 25, together[-1])[1:]]), width)
    summary = rs.measure(**draw_eye(arteries, veins)).summary
    assert [summary["crae"], summary["crve"]] == pytest.approx([CRAE, CRVE], rel=0.02)


def test_the_daughters_stand_in_for_a_trunk_that_cannot_be_measured():
    arteries, veins = make_wheel((9, 7, 6), VEINS[:3])
    trunk = make_spoke(7, 35, 92)
    arteries[:1] = [(trunk, 9), *((make_line(150, 7 + turn, trunk[-1]), 7) for turn in (-25, 25))]
    given = draw_eye(arteries, veins)
    hidden = draw_tubes(make_spoke(7, 50, 86), 14, size=600) > 0
    summary = rs.measure(**given, gradable=~hidden).summary
    assert summary["crae_vessels"] == 4
    assert summary["crae"] == pytest.approx(combine_knudtson([7, 7, 7, 6], 0.88), rel=0.015)


def test_a_trunk_that_is_traced_from_its_side_branch_still_counts():
    arteries, veins = make_wheel((9, 7, 6), VEINS[:3])
    turn = make_arc(12, 180)[:, ::-1] * (1, -1) + (-12, 65)
    arteries[:1] = [(make_spoke(0, 65, 280), 9), (turn, 6), (make_line(60, 0, turn[-1]), 4)]
    summary = rs.measure(**draw_eye(arteries, veins)).summary
    assert summary["crae"] == pytest.approx(combine_knudtson([9, 7, 6], 0.88), rel=0.015)


def test_a_swelling_far_wider_than_any_vessel_is_not_measured():
    arteries, veins = make_wheel(ARTERIES[:6], VEINS[:6])
    along = veins[0][0]
    distances = np.hypot(*along.T)
    veins.append((along[(distances > 60) & (distances < 115)], 26))
    assert rs.measure(**draw_eye(arteries, veins)).summary["crve"] == pytest.approx(CRVE, rel=0.05)


def test_one_vessel_far_wider_than_the_rest_is_measured():
    widths = 22, 8, 8, 7, 7, 6
    summary = rs.measure(**draw_eye(*make_wheel(ARTERIES[:6], widths))).summary
    assert summary["crve"] == pytest.approx(combine_knudtson(widths, 0.95), rel=0.02)


def test_a_wide_pale_shadow_in_the_mask_is_no_major_vessel(plain, summary):
    shadow = draw_tubes(make_spoke(20, 130, 270), 20, size=600)
    shaded = {
        "mask": plain["mask"] | (shadow > 0.5),
        "image": plain["image"] - np.uint8(9 * shadow),
    }
    found = rs.measure(**plain | shaded).summary
    assert found["major_width"] == pytest.approx(summary.major_width, rel=0.01)


def test_the_fractal_dimension_follows_clear_branches_and_not_the_thinnest():
    arteries, veins = make_wheel(ARTERIES[:6], VEINS[:6])

    def measure_with_branches(width):
        branches = [
            (make_line(45, 7 + 60 * i + turn, curve[at]), width)
            for i, (curve, _) in enumerate(arteries)
            for at, turn in ((400, 65), (500, -65), (600, 65), (700, -65))
        ]
        return pd.Series(rs.measure(**draw_eye(arteries + branches, veins)).summary)

    bare = pd.Series(rs.measure(**draw_eye(arteries, veins)).summary)
    thin, clear = measure_with_branches(2), measure_with_branches(6)
    assert clear.fractal_dimension > bare.fractal_dimension + 0.03
    assert thin.fractal_dimension == pytest.approx(bare.fractal_dimension, abs=0.01)
    assert thin.mask_fractal_dimension > bare.mask_fractal_dimension + 0.03


def test_too_little_to_see_leaves_the_calibres_empty_with_the_reason(plain):
    slice_of_ring = np.zeros((600, 600), bool)
    slice_of_ring[:, 330:] = True
    cases = {
        "no optic disc": plain | {"disc": None},
        "not told apart": plain | {"arteries": None, "veins": None},
        "of the ring": plain | {"gradable": slice_of_ring},
        "fewer than 3 arteries": draw_eye(*make_wheel((9, 8), VEINS)),
    }
    for reason, given in cases.items():
        summary = rs.measure(**given).summary
        assert np.isnan([summary["crae"], summary["avr"]]).all()
        assert reason in summary["crae_note"]
        assert reason in keys.explain_missing_value("avr", summary)
        assert summary["major_width"] > 0


def test_tortuosity_is_curvature_times_the_field_and_has_no_unit():
    def measure_arcs(zoom, **options):
        curves = [(make_arc(radius, 200), 7) for radius in (100, 200)]
        return pd.Series(
            rs.measure(**draw_eye(curves[:1], curves[1:], zoom=zoom), **options).summary
        )

    found = measure_arcs(1)
    assert found.artery_tortuosity == pytest.approx(588 / 100, rel=0.03)
    assert found.vein_tortuosity == pytest.approx(588 / 200, rel=0.03)
    assert measure_arcs(1, pixel_size=20).major_tortuosity == pytest.approx(found.major_tortuosity)
    assert measure_arcs(2).major_tortuosity == pytest.approx(found.major_tortuosity, rel=0.02)


def test_tortuosity_follows_the_waves(summary):
    gentle, strong = (
        rs.measure(**draw_eye(*make_wheel(ARTERIES, VEINS, wave))).summary["major_tortuosity"]
        for wave in (2, 4)
    )
    assert summary.major_tortuosity < 0.2 * gentle
    assert strong == pytest.approx(2 * gentle, rel=0.06)


def test_numbers_by_class(plain, summary):
    assert summary.artery_mean_width == pytest.approx(np.mean(ARTERIES), rel=0.01)
    assert summary.ring_2_5_vein_mean_width == pytest.approx(np.mean(VEINS), rel=0.01)
    assert summary.ring_2_3_vein_total_length == pytest.approx(7 * 40, rel=0.02)
    vein_fraction = plain["veins"].sum() / plain["fov"].sum()
    assert summary.vein_vessel_density == pytest.approx(vein_fraction, rel=0.04)
    assert rs.measure(**plain | {"image": None}).summary["vein_vessel_density"] == vein_fraction
    assert list(rs.measure(**plain).segments.kind.value_counts()) == [7, 7]


def test_blur_does_not_raise_the_density_of_thin_vessels():
    arteries, veins = make_wheel(ARTERIES[:6], VEINS[:6])
    thin = [(make_spoke(22 + 30 * i, 60, 280), 2.5) for i in range(12)]
    densities = []
    for blur in 0.7, 2:
        major, full = (draw_eye(arteries + extra, veins, blur=blur) for extra in ([], thin))
        # A thin vessel holds less blood along the line of sight, and so is paler.
        image = np.rint(0.5 * major["image"] + 0.5 * full["image"]).astype(np.uint8)
        densities.append(rs.measure(**full | {"image": image}).summary["vessel_density"])
    assert densities[1] == pytest.approx(densities[0], rel=0.09)


def test_only_the_gradable_area_is_measured(plain):
    upper = np.zeros((600, 600), bool)
    upper[:300] = True
    unseen = plain | {"mask": plain["mask"] & upper}
    summary = rs.measure(**unseen, gradable=upper).summary
    assert summary["mask_area_fraction"] == unseen["mask"].sum() / (plain["fov"] & upper).sum()
    assert summary["gradable_share"] == pytest.approx(0.5, abs=0.01)
    assert summary["calibre_ring_share"] == pytest.approx(0.5, abs=0.01)
    assert summary["density_over"] == "gradable area"


def test_every_form_of_a_disc_measures_the_same(plain, summary):
    circle = Disc.circle(*plain["disc"], (600, 600))
    for disc in circle, circle.mask, circle.mask * np.uint8(255):
        found = rs.measure(**plain | {"disc": disc}).summary
        assert found["disc_diameter"] == pytest.approx(80, rel=0.01)
        assert found["crae"] == pytest.approx(summary.crae, rel=0.002)


def test_every_key_has_its_true_unit(plain, summary):
    scaled = rs.measure(**plain, fovea=(300, 100), pixel_size=20).summary
    factors = {"": 1, "°": 1, "µm": 20, "µm²": 400, "/µm": 1 / 20}
    for key, value in summary.items():
        if isinstance(value, float):
            expected = value * factors[keys.get_unit(key, "um")]
            assert scaled[key] == pytest.approx(expected, rel=1e-4, abs=1e-9, nan_ok=True), key


def test_numbers_in_words():
    summary = {"unit": "um", "crae": 142.26, "area": 589820.3, "avr": np.nan}
    assert [keys.format_value(key, summary) for key in summary] == [
        "µm",
        "142.3 µm",
        "589,820 µm²",
        "",
    ]
    assert keys.format_key("ring_2_3_vein_mean_width") == "2 to 3 radii: vein mean width"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"pixel_size": 0.0125}, "millimetres"),
        ({"pixel_size": 190}, "larger than any eye"),
        ({"disc": (300, 300, 3)}, "disc radius of 3 pixels"),
        ({"disc": np.zeros((600, 600))}, "empty"),
        ({"fovea": (1, 2, 3)}, "fovea"),
        ({"veins": None}, "both the arteries and the veins"),
        ({"arteries": np.ones((9, 9))}, "arteries' mask has shape"),
        ({"vessels": "red"}, "dark"),
    ],
)
def test_impossible_anatomy_is_refused(plain, arguments, cause):
    with pytest.raises(rs.RetsegError, match=cause):
        rs.measure(**plain | arguments)


def test_a_mask_that_does_not_fit_its_photograph_is_refused(retina, network_result):
    for mask, cause in (~network_result.mask, "inverted"), (network_result.mask[:, ::-1], "mirror"):
        with pytest.raises(rs.RetsegError, match=cause):
            rs.measure(mask, retina)
