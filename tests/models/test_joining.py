import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from napari_retseg.segmentation.gap_joining import join_gaps


def pieces(score):
    return cv2.connectedComponents((score > 0).view(np.uint8))[0] - 1


def broken_line(gap):
    score = np.full((40, 100), -3, np.float32)
    score[19:22, 5:95] = 2
    score[19:22, 45:55] = gap
    return score


def test_a_gap_that_is_half_seen_is_bridged_and_an_empty_one_is_not():
    assert pieces(join_gaps(broken_line(-0.5), 100, -0.8, 0.05)) == 1
    assert pieces(join_gaps(broken_line(-2), 100, -0.8, 0.05)) == 2


def test_a_speck_is_dropped():
    score = broken_line(2)
    score[5:7, 5:7] = 3
    assert np.array_equal(join_gaps(score, 100, -0.8, 0.05) > 0, broken_line(2) > 0)


@given(st.integers(0, 1000))
def test_joining_never_adds_a_piece(seed):
    noise = np.random.default_rng(seed).standard_normal((60, 60), dtype=np.float32)
    score = 6 * cv2.GaussianBlur(noise, (0, 0), 2) - 0.5
    assert pieces(join_gaps(score, 60, -0.8, 0.05)) <= pieces(score)
