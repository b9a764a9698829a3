import cv2
import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import LinearSVC

import napari_retseg as rs
from benchmarks.artefacts import draw_artefact
from benchmarks.strokes import simulate_random_strokes
from napari_retseg.features.compute import compute_plane_features
from napari_retseg.learning.scratch import compute_stroke_weights
from napari_retseg.learning.svm_solver import Problem, compute_nystroem_map, minimise_hinge_loss
from napari_retseg.segmentation.pipeline import resolve_method
from napari_retseg.segmentation.preparation import prepare_fundus
from napari_retseg.segmentation.strokes import dilate_mask


@pytest.fixture(scope="module")
def strokes(network_result):
    return simulate_random_strokes(network_result.mask, network_result.fov, seed=0)


@pytest.fixture(scope="module")
def scratch_model(retina, strokes):
    return rs.train([retina], [strokes], base=None)


def test_the_solver_finds_what_linear_svc_finds():
    pixels = np.random.default_rng(0).normal(size=(3, 600)).astype(np.float32)
    sign = np.sign(np.linalg.norm(pixels, axis=0) - 1.5)
    design, _ = compute_nystroem_map(pixels, pixels.T[:30].copy(), 0.3)
    ours = minimise_hinge_loss(
        design, Problem(pixels, sign, np.ones_like(sign), np.ones_like(sign)), 2
    )
    other = LinearSVC(C=2, fit_intercept=False, tol=1e-8).fit(design, sign)
    assert np.allclose(design @ ours, other.decision_function(design), atol=0.03)


def test_tiled_prediction_equals_the_plain_kernel_sum(retina):
    model = resolve_method("svm")
    features = compute_plane_features(prepare_fundus(retina, model.preparation), model.features)
    subset = features.fundus.fov & (np.indices(features.fundus.fov.shape).sum(axis=0) % 37 == 0)
    pixels, weights = features.get_standardised_pixels(np.flatnonzero(subset)).T, model.weights
    unclipped = np.abs(pixels).max(axis=1) < 6
    kernel = rbf_kernel(pixels.astype(float), weights["centres"], float(weights["gamma"]))
    expected = kernel @ weights["coefficients"] + weights["bias"]
    rough = pixels @ weights["screen"][:-1] + weights["screen"][-1]
    assert 0.1 < np.mean(rough > 0) < 0.4
    error = model.predict_score(features)[subset] - np.where(rough > 0, expected, rough - 1)
    assert np.abs(error[unclipped & (np.abs(rough) > 1e-3)]).max() < 0.02


@pytest.mark.parametrize("features", [None, rs.PAPER_FEATURES], ids=["all", "paper"])
def test_masks_teach_another_photograph(retina, network_result, features):
    settings = rs.TrainingSettings(samples=15_000, centres=128)
    model = rs.train(
        [retina], masks=[network_result.mask], base=None, features=features, settings=settings
    )
    turned = rs.segment(np.rot90(retina), model).mask
    assert rs.evaluate(turned, np.rot90(network_result.mask)).dice > 0.75


def test_cross_validation_moves_away_from_poor_settings(retina, network_result):
    poor = rs.TrainingSettings(1e-3, 1e-3, centres=32, samples=3000, cross_validate=True)
    model = rs.train([retina], masks=[network_result.mask], base=None, settings=poor)
    assert (model.training.c, model.training.gamma) == pytest.approx((1e-2, 3e-3))


def test_strokes_are_weighted_to_a_retinas_class_ratio():
    sign = np.array([1, 1, 1, -1], np.float32)
    weights = compute_stroke_weights(
        Problem(sign[None], sign, sign, np.float32([1, 1, 2, 5])), 4000
    )
    assert weights == pytest.approx([87.5, 87.5, 175, 1400])


def test_strokes_alone_teach_without_oversegmenting(retina, network_result, scratch_model):
    mask = rs.segment(retina, scratch_model).mask
    assert rs.evaluate(mask, network_result.mask).dice > 0.75
    assert mask.sum() < 1.25 * network_result.mask.sum()


@pytest.mark.parametrize("classes", [(1, 2), (1,), (2,)])
def test_strokes_that_agree_with_the_network_change_little(
    retina, network_result, strokes, classes
):
    mask = rs.segment(retina, rs.train([retina], [strokes * np.isin(strokes, classes)])).mask
    assert rs.evaluate(mask, network_result.mask).dice > 0.96


@pytest.mark.parametrize(("base", "floor"), [("network", 0.95), (None, 0.8)])
def test_painting_every_pixel_does_no_harm(retina, network_result, base, floor):
    model = rs.train([retina], [2 - network_result.mask], base=base)
    assert rs.evaluate(rs.segment(retina, model).mask, network_result.mask).dice > floor


def test_one_stroke_along_a_ring_removes_the_rest_of_it(retina, network_result):
    image, ring = draw_artefact(retina, network_result.fov, "ring")
    before = rs.segment(image).mask
    rows, columns = np.indices(ring.shape)
    mistaken = ring & (rows > 282) & (columns > 240)
    others = ring & ~dilate_mask(network_result.mask, 2) & ~mistaken
    after = rs.segment(image, rs.train([image], [2 * mistaken])).mask
    assert before[others].sum() > 500
    assert after[others].mean() < before[others].mean() / 2
    assert after[network_result.mask].mean() > 0.93 * before[network_result.mask].mean()


def test_a_thin_stroke_survives_the_working_scale(retina, network_result):
    large = cv2.resize(retina, None, fx=4, fy=4)
    strokes = np.zeros(large.shape[:2], np.uint8)
    strokes[1001, 400:1800] = 2 - network_result.mask[250, 100:450].repeat(4)
    mask = rs.segment(large, rs.train([large], [strokes], base=None)).mask
    assert rs.evaluate(mask[2::4, 2::4], network_result.mask).dice > 0.6


def test_training_repeats_exactly(retina, strokes, scratch_model):
    model = rs.train([retina], [strokes], base=None)
    assert len(model.weights["centres"])
    assert model.describe() == scratch_model.describe()


def test_bad_labels_are_refused_with_their_cause(retina, network_result, strokes):
    for cause, options in {
        "either strokes or masks": {},
        "Nothing is painted": {"strokes": [0 * strokes]},
        "background too": {"strokes": [strokes == 1], "base": None},
        "not 255": {"strokes": [(strokes == 1) * 255]},
        "Image 1 of 1: The mask has shape": {"masks": [strokes[1:]]},
        "inverted": {"masks": [~network_result.mask]},
        "mirrored|turned": {"masks": [network_result.mask[:, ::-1]]},
        "its own labels": {"strokes": [strokes, strokes]},
        "no vessel": {"masks": [0 * strokes]},
    }.items():
        with pytest.raises(rs.RetsegError, match=cause):
            rs.train([retina], **options)
