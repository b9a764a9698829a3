"""Strokes on drawn scores, where the right answer is known."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import napari_retseg as rs
from napari_retseg.learning.suggestions import suggest_strokes
from napari_retseg.segmentation.stroke_propagation import apply_strokes

Y, X = np.indices((480, 480))


def draw_ridge(distance, crest, width=2.0):
    return -4 + (crest + 4) * np.exp(-((distance / width) ** 2) / 2)


def draw_result(zoom=1):
    """A trunk down column 240, a missed branch along row 100, and a line across at row 300."""
    branch = np.where(X > 240, draw_ridge(Y - 100, -0.4), -4)
    score = np.maximum.reduce([draw_ridge(X - 240, 3, 4), branch, draw_ridge(Y - 300, 3, 2.5)])
    score = cv2.resize(score.astype(np.float32), None, fx=zoom, fy=zoom)
    return rs.Result(score > 0, score, np.ones(score.shape, bool))


def apply_box_stroke(box, label, zoom):
    strokes = np.zeros(Y.shape, np.uint8)
    strokes[box] = label
    return apply_strokes(draw_result(zoom), strokes.repeat(zoom, 0).repeat(zoom, 1)).mask


def compute_masks(box, label, zoom=1):
    """The mask with and without the stroke, both at the size of the drawing."""
    centres = np.s_[zoom // 2 :: zoom, zoom // 2 :: zoom]
    return apply_box_stroke(box, label, zoom)[centres], draw_result(zoom).mask[centres]


@pytest.mark.parametrize("zoom", [1, 5])
def test_a_dab_finds_its_vessel_and_joins_it_to_the_tree(zoom):
    mask, before = compute_masks(np.s_[99:102, 270:274], 1, zoom)
    assert mask[100, 250:305].all()
    full_size = apply_box_stroke(np.s_[99:102, 270:274], 1, zoom)
    assert cv2.connectedComponents(full_size.view(np.uint8))[0] == 2  # the background, and one tree
    assert not mask[100, 320:].any()
    assert np.ptp(np.nonzero(mask != before)[0]) <= 8


@pytest.mark.parametrize("zoom", [1, 5])
def test_a_false_line_goes_as_far_as_the_vessel_that_crosses_it(zoom):
    mask, before = compute_masks(np.s_[299:302, 262:276], 2, zoom)
    assert not mask[290:310, 252:310].any()
    assert np.array_equal(mask[:, :243], before[:, :243])


@pytest.mark.parametrize(
    ("box", "label"),
    [
        (np.s_[199:202, 215:265], 2),  # across the trunk
        (np.s_[180:220, 244:248], 2),  # trimming its edge
        (np.s_[180:220, 234:247], 1),  # a wide brush along it
        (np.s_[400:403, 60:100], 1),  # where there is no line
    ],
)
def test_other_strokes_change_only_what_they_cover(box, label):
    mask, expected = compute_masks(box, label)
    expected = expected.copy()
    expected[box] = label == 1
    assert np.array_equal(mask, expected)


@given(st.integers(0, 10_000))
def test_every_stroke_is_applied_inside_the_field_of_view(network_result, seed):
    rng, strokes = np.random.default_rng(seed), np.zeros(network_result.mask.shape, np.uint8)
    for start in rng.integers(0, 565, (rng.integers(1, 6), 2)):
        end, label, width = start + rng.integers(-40, 40, 2), *rng.integers(1, (3, 12)).tolist()
        cv2.line(strokes, start.tolist(), end.tolist(), label, width)
    before = network_result.mask.copy()
    result = apply_strokes(network_result, strokes)
    painted = (strokes > 0) & result.fov
    assert np.array_equal(result.mask[painted], strokes[painted] == 1)
    assert np.array_equal(result.score[painted] > 0, strokes[painted] == 1)
    assert not result.mask[~result.fov].any()
    assert np.array_equal(network_result.mask, before)


def test_bad_input_is_refused(network_result, retina):
    with pytest.raises(rs.RetsegError, match="shape"):
        apply_strokes(network_result, np.ones((5, 5)))
    with pytest.raises(rs.RetsegError, match="stack"):
        apply_strokes(rs.segment(retina[None]), np.ones((1, 565, 565)))


def test_the_uncertain_line_is_suggested_and_the_confident_ones_are_not():
    ((row, column),) = suggest_strokes(draw_result())
    assert abs(row - 100) <= 1
    assert column > 250
    strokes = np.zeros(Y.shape, np.uint8)
    strokes[100, 240:] = 2
    assert suggest_strokes(draw_result(), strokes).shape == (0, 2)
