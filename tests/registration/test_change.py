"""Change between drawn trees, whose widths are known."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import napari_retseg as rs
from benchmarks.trees import Vessel, build_eye, grow_tree, to_pixels
from napari_retseg.eye.predictions import Predictions

TREE = grow_tree(0)
EXTRA = Vessel("vein", 0.016, np.linspace((-0.17, -0.4), (0.17, -0.39), 60))
KEYS = ("artery_calibre_change", "vein_calibre_change", "avr_change")


@pytest.fixture(scope="module")
def baseline():
    return build_eye(TREE)


@pytest.fixture(scope="module")
def extended():
    return build_eye([*TREE, EXTRA])


def replace_image(eye, image):
    known = eye.predictions.get_known_parts()
    return rs.Eye(Predictions(np.rint(image).astype(np.uint8), None, rs.Preparation(), **known))


def get_changes(baseline, follow_up):
    summary = rs.measure_change(baseline, follow_up).summary
    return [summary[key] for key in KEYS]


def magnify(pixels):
    return (pixels - 199.5) * 1.25 + 199.5


@settings(max_examples=4)
@given(st.integers(0, 99), st.sampled_from(["artery", "vein"]))
def test_five_percent_wider_reads_as_such_in_that_class_alone(seed, kind):
    tree = grow_tree(seed)
    artery, vein, ratio = get_changes(build_eye(tree), build_eye(tree, seed=1, **{kind: 1.05}))
    widened, untouched = (artery, vein) if kind == "artery" else (vein, artery)
    assert 0.04 < widened < 0.06
    assert abs(untouched) < 0.01
    assert 1 + ratio == pytest.approx((1 + artery) / (1 + vein))


@pytest.mark.parametrize("options", [{"warp": magnify}, {"size": 600}, {"blur": 1.4}])
def test_the_camera_alone_reads_as_no_change(baseline, options):
    change = rs.measure_change(baseline, build_eye(TREE, seed=1, **options))
    for key in (*KEYS, "tortuosity_change"):
        assert change.summary[f"{key}_low"] < 0 < change.summary[f"{key}_high"]
    assert [change.summary[key] for key in KEYS] == pytest.approx([0, 0, 0], abs=0.015)
    assert change.unmatched_vessels.empty
    assert not change.doubts


@pytest.mark.parametrize(("sigma", "glare"), [(1.3, 0.0), (0.1, 0.6)])
def test_defocus_and_glare_in_linear_light_read_as_no_change(baseline, sigma, glare):
    light = cv2.GaussianBlur((baseline.image / 130) ** 2.2, (0, 0), sigma)
    follow_up = replace_image(baseline, 130 * ((1 - glare) * light + glare) ** (1 / 2.2))
    assert get_changes(baseline, follow_up) == pytest.approx([0, 0, 0], abs=0.01)


def test_exchanging_the_images_inverts_the_change(baseline):
    follow_up = build_eye(TREE, artery=0.8, vein=1.15)
    forward, backward = get_changes(baseline, follow_up), get_changes(follow_up, baseline)
    assert forward[:2] == pytest.approx([-0.2, 0.15], abs=0.025)
    assert np.log1p(forward) == pytest.approx(-np.log1p(backward), abs=0.01)


def test_an_image_does_not_differ_from_itself(baseline):
    change = rs.measure_change(baseline, baseline)
    assert change.vessels["calibre_change"].abs().max() < 1e-3
    assert set(change.vessels["vessel"]) <= set(baseline.segments["vessel"])
    assert len(change.centrelines) == len(change.vessels) == change.summary["matched_vessel_count"]
    detectable = change.summary["artery_calibre_change_detectable"]
    assert detectable == pytest.approx(change.summary["artery_calibre_change_high"], abs=1e-3)
    assert 0.05 < detectable < 0.07  # the noise of real repeat photographs


def test_one_dilated_vessel_stands_out_in_its_own_row(baseline):
    tree = list(TREE)
    tree[9] = replace(tree[9], width=1.2 * tree[9].width)
    change = rs.measure_change(baseline, build_eye(tree, seed=1))
    vessels = change.vessels[change.vessels["length"] > 50]
    course = to_pixels(tree[9].points, 400)
    distances = np.linalg.norm(vessels[["row", "column"]].to_numpy()[:, None] - course, axis=2)
    is_dilated = distances.min(axis=1) < 2
    assert is_dilated.any()
    assert vessels["calibre_change"][is_dilated].between(0.15, 0.25).all()
    assert ((vessels["calibre_change_low"] > 0) == is_dilated).all()
    assert vessels["calibre_change"][~is_dilated].abs().median() < 0.01
    assert abs(change.summary["artery_calibre_change"]) < 0.01
    along = change.stretches[change.stretches["vessel"].isin(vessels["vessel"][is_dilated])]
    ratios = along["follow_up_calibre"] / along["baseline_calibre"]
    assert ratios.median() == pytest.approx(1.2, abs=0.04)


def test_added_waves_raise_tortuosity(baseline):
    def add_waves(vessel):
        tangents = np.gradient(vessel.points, axis=0) / 0.004
        waves = 0.002 * np.sin(np.arange(len(tangents)) / 3)[:, None]
        return replace(vessel, points=vessel.points + waves * tangents[:, ::-1] * (1, -1))

    summary = rs.measure_change(baseline, build_eye(list(map(add_waves, TREE)))).summary
    assert summary["tortuosity_change_low"] > 0.1


def test_a_vessel_is_new_or_lost_only_where_both_images_are_gradable(baseline, extended):
    for pair, status in (((baseline, extended), "new"), ((extended, baseline), "lost")):
        change = rs.measure_change(*pair)
        assert set(change.unmatched_vessels["status"]) == {status}
        assert change.unmatched_vessels["column"].between(35, 50).all()
        assert change.summary[f"{status}_vessel_count"] == len(change.unmatched_centrelines)
    hidden = build_eye(TREE, gradable=np.indices((8, 8))[1] >= 2)
    assert rs.measure_change(hidden, extended).unmatched_vessels.empty
    assert rs.measure_change(extended, hidden).unmatched_vessels.empty


def test_a_vessel_that_only_the_mask_lacks_is_not_lost(baseline, extended):
    missed = extended.corrected(mask=baseline.mask)
    assert rs.measure_change(extended, missed).unmatched_vessels.empty


def test_dust_in_the_camera_is_no_new_or_lost_vessel():
    shifted = [replace(vessel, points=vessel.points + np.array([0, 0.04])) for vessel in TREE]
    dusty = build_eye([*TREE, EXTRA])
    assert rs.measure_change(dusty, build_eye([*shifted, EXTRA])).unmatched_vessels.empty
    assert rs.measure_change(dusty, build_eye(shifted)).summary["lost_vessel_count"] == 1


def test_a_vessel_beneath_a_flare_is_not_lost(baseline, extended):
    rows, columns = np.indices(baseline.shape)
    flare = 50 * np.exp(-(((rows - 200) / 90) ** 4) - ((columns - 42) / 15) ** 4)
    flared = replace_image(baseline, baseline.image + flare[..., None] * (0, 1, 0))
    assert rs.measure_change(extended, flared).unmatched_vessels.empty


def test_a_class_that_differs_is_a_doubt_on_that_vessel(baseline):
    tree = list(TREE)
    tree[9] = replace(tree[9], kind="artery")
    vessels = rs.measure_change(baseline, build_eye(tree)).vessels
    assert set(vessels["doubt"]) == {"", "vein at baseline, artery at follow-up"}
    assert (vessels["doubt"] != "").mean() < 0.25


def test_classes_come_from_the_image_that_has_them(baseline):
    follow_up = build_eye(TREE, vein=1.05)
    none = np.zeros(baseline.shape, bool)
    grey = follow_up.corrected(arteries=none, veins=none)
    assert get_changes(baseline, grey)[:2] == pytest.approx([0, 0.05], abs=0.01)
    summary = rs.measure_change(baseline.corrected(arteries=none, veins=none), grey).summary
    assert np.isnan(summary["avr_change"])
    assert 0.01 < summary["calibre_change"] < 0.05


def test_landmarks_that_disagree_are_doubts(baseline):
    assert rs.measure_change(baseline, baseline.corrected(fovea=(240, 240))).doubts == (
        "the fovea differs between the two images",
    )
    assert "disc" in rs.measure_change(baseline, baseline.corrected(disc=(200, 135, 23))).doubts[0]


def test_a_pixel_size_changes_only_the_unit(baseline):
    follow_up = build_eye(TREE, artery=1.05)
    plain = rs.measure_change(baseline, follow_up).vessels
    sized = rs.measure_change(replace(baseline, pixel_size=25), follow_up).vessels
    assert set(sized["unit"]) == {"um"}
    for column, factor in (("calibre_change", 1), ("length", 25), ("baseline_calibre", 25)):
        assert sized[column].tolist() == pytest.approx(plain[column] * factor, rel=1e-4, abs=1e-5)


def test_withheld_eyes_and_foreign_registrations_are_refused(baseline):
    with pytest.raises(rs.RetsegError, match=r"follow_up cannot be measured\. Excluded"):
        rs.measure_change(baseline, baseline.corrected(verdict=rs.Verdict(False)))
    smaller = build_eye(TREE, 300)
    with pytest.raises(rs.RetsegError, match="other order"):
        rs.measure_change(baseline, smaller, rs.register_eyes(smaller, baseline))
