"""Several visits and fields of one drawn eye."""

import numpy as np
import pytest

import napari_retseg as rs
from benchmarks.trees import build_eye, grow_tree, to_pixels
from napari_retseg.registration.series import EyeSeries

TREE = grow_tree(0)


def build_field(shift, **options):
    return build_eye(TREE, 300, warp=lambda pixels: pixels - (0, shift), **options)


@pytest.fixture(scope="module")
def series():
    visits = {
        "first": [build_field(-120), build_field(0)],
        "second": [build_field(0, vein=1.1), build_eye(grow_tree(1), 300)],
        "third": [build_field(-20, vein=1.2)],
    }
    return EyeSeries(visits)


def test_each_visit_is_compared_with_the_baseline(series):
    changes = series.summary["vein_calibre_change"].to_dict()
    assert changes == pytest.approx({"second": 0.1, "third": 0.2}, abs=0.025)
    assert series.notes == ["An image of second does not match the others, and is left out."]


def test_a_mosaic_holds_every_field_in_the_first_one_s_coordinates(series):
    assert series.canvas.shape == pytest.approx((294, 414), abs=5)
    mosaic = series.get_mosaic("first")[..., 1]
    course = to_pixels(TREE[9].points, 300) + np.array([0, 120]) - series.canvas.origin
    course = np.rint(course[course[:, 1] < 380]).astype(int)
    assert course[:, 1].max() > 330  # beyond the first field
    assert mosaic[*course.T].max() < 0.75 * np.median(mosaic[mosaic > 0])
    assert not series.get_mosaic("second")[:, :100].any()


def test_a_vessel_is_found_with_its_calibre_at_each_visit(series):
    course = series.find_vessel("third", to_pixels(TREE[9].points[20], 300) + np.array([0, 120]))
    assert course.row["kind"] == "vein"
    calibres = np.array([np.median(curve[:, 1]) for curve in course.calibres.values()])
    assert calibres / calibres[0] == pytest.approx([1, 1.1, 1.2], abs=0.04)
    assert series.find_vessel("third", np.array([-200.0, 0])) is None


def test_images_that_do_not_match_at_all_are_refused():
    with pytest.raises(rs.RetsegError, match="different eyes"):
        EyeSeries({"first": [build_field(0)], "second": [build_eye(grow_tree(1), 300)]})
