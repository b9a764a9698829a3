"""Widefield images: the working scale, the landmarks and the measured region."""

import math

import cv2
import numpy as np
import pytest

import napari_retseg as rs
from napari_retseg.anatomy.widefield import find_anatomy, get_posterior_pole
from napari_retseg.core.anatomy_types import Disc
from napari_retseg.segmentation.preparation import prepare_fundus

SHAPE, OFFSET = (900, 1400), np.array([167, 417])


@pytest.fixture(scope="module")
def widefield(retina):
    """The retina in laser colours, continued radially, with a shadow that resembles a macula."""
    y, x = np.indices(SHAPE, np.float32) - (OFFSET + 282).astype(np.float32)[:, None, None]
    radius = np.hypot(y, x) + 1e-3
    shrink = np.minimum(radius, 245 + 20 * np.tanh((radius - 245) / 200).clip(0)) / radius
    image = cv2.remap(retina, 282 + x * shrink, 282 + y * shrink, cv2.INTER_LINEAR)
    shadow = 1 - 0.7 * np.exp(-((y - 200) ** 2 + (x - 500) ** 2) / 110**2)
    return (image * shadow[..., None] * (0.5, 1, 0)).astype(np.uint8)


@pytest.fixture(scope="module")
def narrow_eye(retina):
    return rs.analyse(retina)


def test_a_widefield_image_is_measured_at_its_posterior_pole(widefield, narrow_eye):
    eye = rs.analyse(widefield)
    tolerance = narrow_eye.disc.radius / 2
    assert math.dist(eye.fovea, OFFSET + narrow_eye.fovea) < tolerance
    assert (eye.side, eye.measured_region) == ("left", "posterior pole")
    assert eye.fov.mean() > 0.8 and eye.posterior_pole.mean() < 0.3
    assert eye.mask[~eye.posterior_pole].any()
    for key in "disc_fovea_distance", "temporal_vein_calibre":
        assert eye.summary[key] == pytest.approx(narrow_eye.summary[key], rel=0.15)
    assert (narrow_eye.measured_region, narrow_eye.posterior_pole) == ("field of view", None)


def test_the_working_scale_follows_the_pole_unless_it_is_pinned(widefield):
    fundus = prepare_fundus(widefield[:, ::-1])
    assert 500 < fundus.grid.diameter < 750
    assert find_anatomy(fundus).side == "right"
    assert prepare_fundus(widefield, rs.Preparation(scale=0.5)).grid.scale == 0.5


def test_the_region_follows_corrected_landmarks():
    fov = np.ones(SHAPE, bool)
    pole = get_posterior_pole(fov, Disc.circle(450, 600, 20, SHAPE), (450, 700))
    assert pole.sum() == pytest.approx(math.pi * 160**2, rel=0.01)
    assert pole[450, 650 - 158] and not pole[450, 650 - 162]
    assert get_posterior_pole(fov, Disc.circle(450, 300, 100, SHAPE), (450, 830)) is None
    assert get_posterior_pole(fov, None, None) is None


def test_real_widefield_scans_have_a_disc_and_no_false_fovea_or_side(data):
    """These are left eyes, and the device centres the fovea on the point of fixation."""
    paths = sorted((data / "DeepDRiD-UWF/test/images").iterdir())
    found = [find_anatomy(prepare_fundus(rs.read_image(path))) for path in paths]
    discs = [each.disc for each in found if each.disc]
    assert len(discs) >= 14
    assert all(math.dist((disc.row, disc.column), (715, 785)) < 70 for disc in discs)
    assert all(each.fovea is None or math.dist(each.fovea, (740, 1000)) < 80 for each in found)
    assert {each.side for each in found} <= {"left", None}
