"""Registration of drawn trees, whose correspondences are known."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import napari_retseg as rs
from benchmarks.trees import build_eye, grow_tree
from benchmarks.views import View, add_lesions, render_view
from napari_retseg.registration.alignment import build_registration
from napari_retseg.registration.closest_points import Alignment
from napari_retseg.registration.transform import PolynomialTransform, fit_transform
from napari_retseg.registration.vessel_map import get_vessel_map

TREE = grow_tree(0)
POINTS = np.array([[150.0, 150], [250, 150], [200, 200], [150, 250], [250, 250]])


@pytest.fixture(scope="module")
def baseline():
    return build_eye(TREE)


def build_view(view):
    """The tree as ``view`` sees it, and the map from the baseline's pixels to that image's."""

    def warp(pixels):
        return view.to_pixels(View(400).to_retina(pixels * 400 / view.size))

    return build_eye(TREE, view.size, warp=warp), lambda pixels: warp(pixels * view.size / 400)


@settings(max_examples=6)
@given(st.floats(-180, 180), st.floats(-10, 10), st.floats(32, 58), st.sampled_from([300, 480]))
def test_a_curved_rotated_and_magnified_view_is_aligned(baseline, roll, yaw, angle, size):
    follow_up, warp = build_view(View(size, angle, yaw, roll=roll, pupil_offset=0.06))
    registration = rs.register_eyes(baseline, follow_up)
    assert np.abs(registration.map_points(warp(POINTS)) - POINTS).max() < 0.6
    assert registration.invert_points(registration.map_points(POINTS)) == pytest.approx(
        POINTS, abs=0.02
    )
    assert registration.residual < 0.4


def test_a_grey_photograph_with_lesions_is_aligned_with_the_colour_one(retina):
    view = View(450, 42, 4, roll=25)
    diseased = add_lesions(render_view(retina, view), np.random.default_rng(0))
    registration = rs.register_eyes(rs.analyse(retina), rs.analyse(diseased[..., 1].copy()))
    expected = View(len(retina)).to_pixels(view.to_retina(POINTS))
    assert np.abs(registration.map_points(POINTS) - expected).max() < 1


def test_overlap_scale_and_rotation_are_reported(baseline):
    def turn_and_shift(pixels):  # a quarter turn clockwise, at twice the resolution
        return pixels[:, ::-1] * (1, -1) + (0, 799 + 240)

    registration = rs.register_eyes(baseline, build_eye(TREE, 800, warp=turn_and_shift))
    assert registration.rotation == pytest.approx(90, abs=0.2)
    assert registration.scale == pytest.approx(0.5, rel=0.005)
    assert registration.overlap == pytest.approx(0.61, abs=0.03)  # of two circles 0.31 apart


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_different_eyes_are_refused(baseline, seed):
    with pytest.raises(rs.RetsegError, match="different eyes"):
        rs.register_eyes(baseline, build_eye(grow_tree(seed)))


def test_a_mirror_image_is_refused(baseline):
    with pytest.raises(rs.RetsegError, match="different eyes"):
        rs.register_eyes(baseline, build_eye(TREE, warp=lambda p: p * (1, -1) + (0, 399)))


def test_fields_that_barely_touch_are_refused(baseline):
    left, right = (np.indices(baseline.shape)[1] * sign < 204 * sign + 4 for sign in (1, -1))
    with pytest.raises(rs.RetsegError, match="overlap"):
        rs.register_eyes(*(baseline.corrected(fov=baseline.fov & half) for half in (left, right)))


def test_a_narrow_overlap_with_little_vessel_is_aligned(baseline):
    columns = np.indices(baseline.shape)[1]
    left, right = (baseline.corrected(fov=baseline.fov & h) for h in (columns < 300, columns > 260))
    registration = rs.register_eyes(left, right)
    assert registration.overlap < 0.3
    assert registration.map_points((200, 280)) == pytest.approx([200, 280], abs=0.3)


def test_a_transform_that_folds_is_refused(baseline):
    vessels = get_vessel_map(baseline)
    coefficients = rs.register_eyes(baseline, baseline).transform.coefficients.copy()
    coefficients[0, 3] = 1.5  # row + 1.5 row^2 turns back at -1/3
    with pytest.raises(rs.RetsegError, match="folds"):
        build_registration(vessels, vessels, Alignment(PolynomialTransform(coefficients), 5, 1, 0))


def test_bad_arguments_are_named(baseline):
    with pytest.raises(rs.RetsegError, match="follow_up must be an Eye"):
        rs.register_eyes(baseline, baseline.image)
    with pytest.raises(rs.RetsegError, match="baseline has no vessels"):
        rs.register_eyes(baseline.corrected(mask=np.zeros(baseline.shape, bool)), baseline)
    registration = rs.register_eyes(baseline, baseline)
    with pytest.raises(rs.RetsegError, match=r"shape \(n, 2\)"):
        registration.map_points(np.zeros((2, 3)))
    assert registration.map_points(np.empty((0, 2))).shape == (0, 2)
    assert registration.map_points((20, 30)) == pytest.approx([20, 30], abs=0.05)


def test_a_registration_survives_json(baseline):
    registration = rs.register_eyes(baseline, build_view(View(400, roll=30))[0])
    restored = rs.Registration.from_dict(json.loads(json.dumps(registration.to_dict())))
    assert np.array_equal(restored.map_points(POINTS), registration.map_points(POINTS))
    assert vars(replace(restored, transform=None)) == vars(replace(registration, transform=None))


@given(st.integers(0, 2**32 - 1))
def test_a_fit_recovers_a_quadratic_and_its_derivatives(seed):
    generator = np.random.default_rng(seed)
    points, bend = generator.uniform(-0.5, 0.5, (200, 2)), generator.uniform(-0.1, 0.1, 2)
    angles = generator.uniform(0, np.pi, 200)
    normals = np.column_stack([np.sin(angles), np.cos(angles)])
    targets = points + bend * points.prod(axis=1, keepdims=True)
    transform = fit_transform(points, targets, normals, np.full(200, 1e10), 1.0)
    assert transform.map_points(points) == pytest.approx(targets, abs=1e-4)
    expected = np.eye(2) + bend[:, None] * points[:, None, ::-1]
    assert transform.compute_jacobians(points) == pytest.approx(expected, abs=1e-3)
