"""Reconstruction and evaluation."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter, label
from skimage.morphology import reconstruction
from sklearn import metrics

import napari_retseg as rs

seeds = st.integers(0, 10_000)


def draw_smooth_noise(seed):
    return 3 * gaussian_filter(np.random.default_rng(seed).normal(size=(40, 50)), 1)


@given(seeds, st.floats(-1, 1), st.floats(0, 2))
def test_reconstruction_equals_scikit_image_s(seed, low, gap):
    score = draw_smooth_noise(seed)
    expected = reconstruction(score > low + gap, score > low) > 0
    assert np.array_equal(rs.reconstruct(score, low, low + gap), expected)


@given(seeds, st.integers(1, 12), st.integers(1, 12), st.integers(0, 4))
def test_regions_do_not_wrap_around_the_frame(seed, height, width, min_size):
    score = np.random.default_rng(seed).normal(size=(height, width))
    regions, _ = label(score > 0, np.ones((3, 3)))
    is_large = np.bincount(regions.ravel())[regions] >= min_size
    expected = np.isin(regions, regions[score > 1]) & is_large
    assert np.array_equal(rs.reconstruct(score, 0, 1, min_size), expected)


def test_a_low_threshold_joins_pieces_and_a_size_drops_them():
    score = np.array([[1, -0.1, 0.2, -1, 0.2, -1, 1]])
    assert rs.reconstruct(score, 0, 0.5).tolist() == [[1, 0, 0, 0, 0, 0, 1]]
    assert rs.reconstruct(score, -0.2, 0.5).tolist() == [[1, 1, 1, 0, 0, 0, 1]]
    assert rs.reconstruct(score, -0.2, 0.5, min_size=2).tolist() == [[1, 1, 1, 0, 0, 0, 0]]
    with pytest.raises(rs.RetsegError, match="above the high"):
        rs.reconstruct(score, 1, 0)


@pytest.mark.parametrize("name", ["network", "svm", "level-set"])
def test_a_mask_is_its_score_s_reconstruction(retina, name):
    from napari_retseg.segmentation.pipeline import resolve_method

    result, thresholds = rs.segment(retina, name), resolve_method(name).thresholds
    assert (result.mask.dtype, result.score.dtype, result.fov.dtype) == (bool, np.float32, bool)
    assert np.array_equal(result.mask, rs.reconstruct(result.score, **vars(thresholds)))


@given(seeds)
def test_scores_equal_scikit_learn_s_inside_the_field_of_view(seed):
    score = draw_smooth_noise(seed).round(1)
    mask, truth, fov = (
        score > 0,
        score + draw_smooth_noise(seed + 1) > 0,
        draw_smooth_noise(seed + 2) > -0.5,
    )
    found, pair = rs.evaluate(mask, truth, fov, score), (truth[fov], mask[fov])
    assert found.dice == pytest.approx(metrics.f1_score(*pair))
    assert found.accuracy == pytest.approx(metrics.accuracy_score(*pair))
    assert found.sensitivity == pytest.approx(metrics.recall_score(*pair))
    assert found.specificity == pytest.approx(metrics.recall_score(*pair, pos_label=0))
    assert found.mcc == pytest.approx(metrics.matthews_corrcoef(*pair))
    assert found.auc == pytest.approx(metrics.roc_auc_score(truth[fov], score[fov]))


def test_centreline_dice_minds_gaps_and_not_widths():
    truth, thin = np.zeros((2, 20, 100), bool)
    truth[7:14], thin[9:12] = True, True
    broken = truth & (np.arange(100) < 50)
    assert rs.evaluate(thin, truth).centreline_dice > 0.97
    assert rs.evaluate(broken, truth).centreline_dice < 0.7


def test_undefined_scores_are_nan_and_mismatches_are_named():
    empty = np.zeros((5, 5))
    assert math.isnan(rs.evaluate(empty, empty).dice)
    with pytest.raises(rs.RetsegError, match=r"reference has shape \(5, 4\)"):
        rs.evaluate(empty, empty[:, 1:])
