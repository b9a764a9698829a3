"""The network changes only as far as held-out labels confirm."""

from pathlib import Path

import cv2
import numpy as np
import pytest

import napari_retseg as rs
from benchmarks.artefacts import draw_artefact
from benchmarks.strokes import simulate_corrective_strokes
from napari_retseg.learning.false_alarms import estimate_feature_weights
from napari_retseg.segmentation.strokes import dilate_mask


@pytest.fixture(scope="module")
def other(retina):
    """The same camera's next photograph: mirrored, turned and dimmer."""
    turn = cv2.getRotationMatrix2D((282, 282), 40, 1)
    image = cv2.warpAffine(cv2.convertScaleAbs(retina[:, ::-1], alpha=0.85), turn, (565, 565))
    return image, rs.segment(image)


def test_a_shared_false_alarm_is_learnt(retina, network_result, other, tmp_path):
    marked = draw_artefact(retina, network_result.fov, "ring")[0]
    strokes = simulate_corrective_strokes(
        rs.segment(marked).mask, network_result.mask, network_result.fov
    )
    model = rs.train([marked], [strokes])
    assert "learnt a kind of false alarm" in model.learnt
    assert rs.train([marked], [strokes]).describe() == model.describe()
    model.save(tmp_path / "camera.retseg")

    clean = other[1]
    image, marks = draw_artefact(other[0], clean.fov, "ring", seed=1)
    before, after = (rs.segment(image, m).mask for m in ("network", tmp_path / "camera.retseg"))
    false = before & marks & ~dilate_mask(clean.mask, 2)
    assert false.sum() > 500
    assert after[false].mean() < 0.4
    assert after[before & clean.mask].mean() > 0.96
    assert (after & ~before).sum() < 0.005 * before.sum()  # new bridges, at most


def test_a_false_alarm_is_learnt_on_another_network(retina, network_result):
    network = rs.load_model(Path(__file__).parents[1] / "stored/0.2.1/taught.retseg").network
    image, marks = draw_artefact(retina, network_result.fov, "dust")
    before = rs.segment(image, network).mask
    false_alarms = before & marks & ~dilate_mask(network_result.mask, 2)
    strokes = simulate_corrective_strokes(before, before & ~false_alarms, network_result.fov)
    after = rs.segment(image, rs.train([image], [strokes], base=network)).mask
    unpainted = false_alarms & (strokes == 0)
    assert unpainted.sum() > 200
    assert after[unpainted].mean() < 0.4
    assert after[before & network_result.mask].mean() > 0.96


def test_features_that_differ_in_mean_or_spread_outweigh_the_others():
    painted, vessels = np.random.default_rng(0).normal(size=(2, 3, 1000)).astype(np.float32)
    painted[0] += 2
    painted[1] *= 0.1
    shifted, narrowed, irrelevant = estimate_feature_weights(painted, vessels)
    assert min(shifted, narrowed) > 50 * irrelevant > 0


@pytest.mark.parametrize("grey", [False, True])
def test_painting_out_real_vessels_teaches_nothing(other, grey):
    image = other[0][..., 1] if grey else other[0]
    result = rs.segment(image) if grey else other[1]
    wide = cv2.morphologyEx(result.mask.view(np.uint8), cv2.MORPH_OPEN, np.ones((4, 4)))
    model = rs.train(
        [image], [simulate_corrective_strokes(result.mask, wide.view(bool), result.fov)]
    )
    assert "unchanged" in model.learnt
    assert "like real vessels" in model.learnt
    assert np.array_equal(rs.segment(image, model).score, result.score)


def test_vessel_strokes_leave_the_model_as_it_is(retina, network_result):
    model = rs.train([retina], [(network_result.score > -1) & ~dilate_mask(network_result.mask, 3)])
    assert "corrected in their own photograph" in model.learnt
    assert np.array_equal(rs.segment(retina, model).mask, network_result.mask)


@pytest.mark.parametrize("traced", [False, True], ids=["mask", "half traced in strokes"])
def test_a_wider_convention_is_learnt(retina, network_result, other, traced):
    wide = dilate_mask(network_result.mask, 1)
    strokes = np.where(np.arange(565) < 280, 2 - wide, 0)
    model = rs.train([retina], [strokes]) if traced else rs.train([retina], masks=[wide])
    assert "Dice rose" in model.learnt
    truth = dilate_mask(other[1].mask, 1)
    before, after = (
        rs.evaluate(r.mask, truth).dice for r in (other[1], rs.segment(other[0], model))
    )
    assert after > before + 0.05


def test_masks_that_disagree_with_each_other_teach_nothing(retina, network_result, other):
    masks = dilate_mask(network_result.mask, 1), other[1].score > 1.2
    model = rs.train([retina, other[0]], masks=masks)
    assert "unchanged" in model.learnt
    assert np.array_equal(rs.segment(retina, model).mask, network_result.mask)


def test_the_networks_own_masks_teach_nothing(retina, network_result):
    assert "unchanged" in rs.train([retina], masks=[network_result.mask]).learnt
