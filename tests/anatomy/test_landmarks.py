import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import napari_retseg as rs
from napari_retseg.anatomy.optic_disc import _clip_to_disc
from napari_retseg.core.anatomy_types import Disc
from napari_retseg.models.landmark_maps import STRIDE, find_peak

DISC, RADIUS, FOVEA = (256, 90), 42, (280, 283)  # read off the sample by eye


def near(point, wanted, pixels):
    return np.hypot(*np.subtract(point, wanted)) < pixels


def centre(disc):
    return disc.row, disc.column


def test_the_sample_is_a_left_eye_with_its_disc_and_fovea(retina):
    eye = rs.analyse(retina)
    assert near(centre(eye.disc), DISC, 8)
    assert eye.disc.radius == pytest.approx(RADIUS, rel=0.15)
    assert eye.disc.mask.sum() == pytest.approx(np.pi * eye.disc.radius**2, rel=0.02)
    assert near(eye.fovea, FOVEA, 12)
    assert eye.side == "left"


def test_the_cup_is_the_pale_part_of_the_disc(retina):
    eye = rs.analyse(retina)
    assert eye.disc.mask[eye.cup.mask].all()
    assert 0.2 < eye.summary["vertical_cup_disc_ratio"] < 0.6
    green = retina[..., 1]
    assert green[eye.cup.mask].mean() > green[eye.disc.mask & ~eye.cup.mask].mean()


def test_a_cup_is_clipped_to_its_disc():
    disc = Disc.circle(50, 50, 20, (100, 100))
    cup = _clip_to_disc(Disc.circle(50, 62, 15, disc.shape).outline, disc)
    assert disc.mask[cup.mask].all()
    assert cup.outline[:, 1].min() == pytest.approx(47, abs=0.1)


def test_a_mirror_image_is_a_right_eye(retina):
    eye = rs.analyse(retina[:, ::-1])
    assert near(centre(eye.disc), (DISC[0], 564 - DISC[1]), 8)
    assert eye.side == "right"


def test_the_answer_follows_the_photographs_size_and_margins(retina):
    large = np.pad(cv2.resize(retina, None, fx=2, fy=2), [(100, 0), (30, 200), (0, 0)])
    small, big = rs.analyse(retina), rs.analyse(large)
    assert near(centre(big.disc), 2 * np.array(centre(small.disc)) + (100.5, 30.5), 3)
    assert big.disc.radius == pytest.approx(2 * small.disc.radius, rel=0.03)
    assert near(big.fovea, 2 * np.array(small.fovea) + (100.5, 30.5), 6)


def test_a_grey_picture_has_them_too(retina):
    eye = rs.analyse(retina[..., 1])
    assert near(centre(eye.disc), DISC, 8)
    assert near(eye.fovea, FOVEA, 12)


@pytest.mark.parametrize(
    ("rows", "columns", "disc", "fovea"),
    [
        ((130, 430), (170, 470), False, True),
        ((160, 360), (25, 225), True, False),
        ((350, 520), (170, 420), False, False),
    ],
)
def test_what_is_cropped_away_is_none(retina, rows, columns, disc, fovea):
    eye = rs.analyse(retina[slice(*rows), slice(*columns)])
    assert (eye.disc is not None, eye.fovea is not None) == (disc, fovea)
    assert disc or eye.cup is None


def test_a_disc_at_the_edge_keeps_its_whole_outline_and_is_named(retina):
    eye = rs.analyse(retina[:, 72:])
    assert near(centre(eye.disc), (DISC[0], DISC[1] - 72), 12)
    assert eye.disc.outline[:, 1].min() < -5
    assert "disc cut off" in eye.quality.reasons


@given(st.floats(20, 80), st.floats(20, 80), st.floats(6, 19))
def test_a_disc_survives_its_mask(row, column, radius):
    disc = Disc.from_mask(Disc.circle(row, column, radius, (100, 100)).mask)
    assert (*centre(disc), disc.radius) == pytest.approx((row, column, radius), abs=0.3)


@given(st.floats(4, 25), st.floats(4, 25))
def test_a_peak_is_placed_between_cells(row, column):
    y, x = np.indices((30, 30))
    point, probability = find_peak(
        (20 - ((y - row) ** 2 + (x - column) ** 2) / 1.2).astype(np.float32)
    )
    assert point == pytest.approx((np.array([row, column]) + 0.5) * STRIDE - 0.5, abs=0.1)
    assert probability > 0.99
