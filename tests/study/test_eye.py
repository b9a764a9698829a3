import cv2
import dask
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from study.fakes import ThresholdMethod, erase_rows, make_image, score_calls

import napari_retseg as rs
from napari_retseg.eye.serialisation import pack_part, unpack_part


@pytest.fixture
def eye(anatomy):
    return rs.analyse(make_image(), method=ThresholdMethod())


@pytest.fixture
def bars(anatomy):
    """An artery along row 50 and a vein along row 150."""
    mask = np.zeros((200, 200), bool)
    mask[49:52, 40:120] = mask[149:152, 40:120] = True
    return rs.analyse(make_image(), mask=mask)


@pytest.fixture
def small_retina(retina):
    return cv2.resize(retina, (400, 400), interpolation=cv2.INTER_AREA)


def test_its_numbers_are_those_of_measure(anatomy):
    image = make_image()
    eye = rs.analyse(image, 60, ThresholdMethod())
    assert np.array_equal(eye.mask, rs.segment(image, ThresholdMethod()).mask)
    parts = {name: getattr(eye, name) for name in ("arteries", "veins", "disc", "fovea")}
    expected = rs.measure(
        eye.mask, image, eye.fov, 60, gradable=eye.quality.gradable, **parts
    ).summary
    image[:] = 0  # the Eye has its own copy
    assert eye.summary == pytest.approx(expected, nan_ok=True)
    assert eye.summary["unit"] == "um" and len(eye.segments) > 20


def test_a_correction_computes_only_what_depends_on_it(eye, anatomy):
    report, before = eye.report, (dict(anatomy), len(score_calls))
    assert eye.corrected(verdict=rs.Verdict(True), side="right").report is report
    moved = eye.corrected(disc=(100, 150, 20))
    assert moved.vessel_classes is eye.vessel_classes
    assert moved.summary["disc_diameter"] == pytest.approx(40, rel=1e-3)
    assert (eye.side, moved.side) == ("left", "right")
    thinned = eye.corrected(mask=erase_rows(eye.mask))
    assert thinned.summary["total_length"] < eye.summary["total_length"]
    assert (dict(anatomy), len(score_calls)) == before
    narrow = eye.corrected(fov=erase_rows(eye.fov))
    assert narrow.mask.any() and not narrow.mask[:60].any() and len(score_calls) == before[1] + 1


def test_a_corrected_class_outlives_mask_edits(bars, anatomy):
    classes = bars.classes
    classes[classes == 1] = 2
    turned = bars.corrected(classes=classes)
    mask = bars.mask.copy()
    mask[:, 40:60] = False
    mask[49:52, 120:170] = True
    edited = turned.corrected(mask=mask)
    assert np.array_equal(edited.veins, mask) and not edited.arteries.any()
    assert edited.confidence[50, 100] == 100 and edited.confidence[150, 100] == 90
    assert np.array_equal(edited.reverted("mask").veins, bars.mask)
    assert anatomy["classes"] == 1


def test_a_new_vessel_is_classified_and_changes_no_other(bars, anatomy):
    mask = bars.mask.copy()
    mask[120:123, 40:120] = True
    added = bars.corrected(mask=mask)
    assert added.veins[121, 80] and anatomy["classes"] == 2
    assert np.array_equal(added.classes * bars.mask, bars.classes)


def test_putting_a_part_back_removes_its_correction(eye):
    changed = eye.corrected(
        mask=erase_rows(eye.mask), arteries=eye.veins, veins=eye.arteries, disc=None
    )
    assert list(changed.corrections) == ["mask", "classes", "disc"]
    assert changed.disc is None and "no optic disc found" in changed.doubts
    back = changed.corrected(mask=eye.mask, disc=eye.disc).corrected(classes=eye.classes)
    assert not back.corrections and not changed.reverted().corrections


def test_the_file_s_side_wins_and_a_disagreement_is_flagged(anatomy):
    agreed, opposed = (
        rs.analyse(make_image(), method=ThresholdMethod(), side=s) for s in ("left", "right")
    )
    assert (agreed.side, agreed.doubts) == ("left", tuple(map(str, agreed.report.doubts)))
    assert opposed.side == "right" and "looks like a left" in opposed.doubts[0]


def test_nearly_all_of_one_class_is_doubted(eye):
    lopsided = eye.corrected(classes=eye.mask * np.uint8(2))
    assert eye.doubts == tuple(map(str, eye.report.doubts))
    expected = "doubtful arteries and veins: few arteries", *map(str, lopsided.report.doubts)
    assert lopsided.doubts == expected


def test_a_reject_has_no_numbers_unless_accepted(eye):
    dim = rs.analyse(make_image() // 3, method=ThresholdMethod())
    assert dim.mask.any() and "dark" in dim.withheld and dim.segments.empty
    assert "mean_width" in dim.summary and not any(dim.summary.values())
    assert dim.corrected(verdict=rs.Verdict(True)).summary["vessel_density"] > 0
    assert eye.corrected(verdict=rs.Verdict(False, "cataract")).withheld == "Excluded: cataract."


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"mask": np.ones((5, 5))}, "shape"),
        ({"classes": np.full((200, 200), 7)}, "1 .artery"),
        ({"disc": (1, 2)}, "row, column, radius"),
        ({"disc": (100, 100, 0.1)}, "radius of 0.1 pixels is impossible"),
        ({"fovea": (np.nan, 1)}, "row, column"),
        ({"side": "OD"}, "left"),
        ({"verdict": "good"}, "Verdict"),
        ({"macula": 1}, "not one of"),
    ],
)
def test_a_bad_correction_is_refused(eye, change, cause):
    with pytest.raises(rs.RetsegError, match=cause):
        eye.corrected(**change)


def test_a_stack_is_lazy_and_equals_its_planes(anatomy):
    stack = np.stack([make_image(number) for number in range(4)]).reshape(2, 2, 200, 200, 3)
    score_calls.clear()
    eyes = rs.analyse(stack, method=ThresholdMethod())
    assert not score_calls and not anatomy
    masks, veins, discs = dask.compute(eyes.mask[1], eyes.veins[1], eyes.disc_mask[1])
    assert len(score_calls) == 2
    one = rs.analyse(stack[1, 0], method=ThresholdMethod())
    assert np.array_equal(masks[0], one.mask) and np.array_equal(veins[0], one.veins)
    assert (
        np.array_equal(discs[0], one.disc.mask) and eyes.side[1].compute().tolist() == ["left"] * 2
    )
    assert eyes.summary.total_length[1, 0] == eyes[1, 0].summary["total_length"]
    assert eyes[1, 0].summary["total_length"] == one.summary["total_length"]


@given(
    arrays(np.uint8, st.tuples(st.integers(1, 9), st.integers(1, 9)), elements=st.integers(0, 4))
)
def test_packing_loses_nothing(labels):
    assert np.array_equal(unpack_part("classes", pack_part("classes", labels)), labels)
    assert np.array_equal(unpack_part("mask", pack_part("mask", labels > 1)), labels > 1)


def test_parts_corrected_together_keep_their_values(eye):
    assert eye.corrected(disc=(100, 150, 20), side="left").side == "left"
    both = eye.corrected(fov=erase_rows(eye.fov), mask=eye.mask)
    assert np.array_equal(both.mask, eye.mask)


def test_a_caller_cannot_change_an_eye(eye):
    density, length = eye.summary["vessel_density"], eye.segments.length.sum()
    eye.summary["vessel_density"] = eye.report.summary["vessel_density"] = 9
    segments = eye.segments
    segments["length"] = 0
    assert (eye.summary["vessel_density"], eye.segments.length.sum()) == (density, length)
    for array in eye.disc.mask, eye.disc.outline, eye.quality.gradable:
        with pytest.raises(ValueError, match="read-only"):
            array[0, 0] = 1


def test_an_impossible_pixel_size_is_refused_at_once(anatomy):
    with pytest.raises(rs.RetsegError, match="larger than any eye"):
        rs.analyse(make_image(size=500), 190, ThresholdMethod())


def test_equal_masks_give_equal_numbers_however_they_were_made(small_retina):
    predicted = rs.analyse(small_retina)
    mask = np.roll(predicted.mask, 1, axis=1) | predicted.mask
    mask[140:160] = False
    mask[280:283, 175:230] = True
    expected = predicted.corrected(mask=mask)
    thinner = rs.analyse(small_retina, thresholds=rs.Thresholds(0.5, 1))
    assert expected.summary["total_length"] > 0
    for eye in rs.analyse(small_retina, mask=mask), thinner.corrected(mask=mask):
        assert np.array_equal(eye.classes, expected.classes)
        assert eye.summary == pytest.approx(expected.summary, nan_ok=True)


def test_the_cup_is_corrected_like_the_disc(eye):
    corrected = eye.corrected(disc=(100, 60, 20), cup=(100, 60, 10))
    assert corrected.summary["vertical_cup_disc_ratio"] == pytest.approx(0.5, abs=0.01)
    assert corrected.reverted("cup").cup is None


def test_a_class_edit_on_any_mask_changes_only_its_pixel(small_retina):
    wide = rs.analyse(small_retina, thresholds=rs.Thresholds(-0.6, 0.2))
    pixels = np.argwhere(wide.classes == 1)
    for pixel in map(tuple, pixels[:: len(pixels) // 8]):
        classes = wide.classes
        classes[pixel] = 2
        corrected = wide.corrected(classes=classes)
        assert np.array_equal(corrected.classes, classes)
        assert not corrected.corrected(classes=wide.classes).corrections
