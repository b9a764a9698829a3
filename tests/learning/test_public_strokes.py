"""The floors that teaching must keep on the public data."""

from functools import cache

import numpy as np
import pytest

import napari_retseg as rs
from benchmarks.artefacts import draw_artefact
from benchmarks.strokes import simulate_corrective_strokes, simulate_random_strokes
from napari_retseg.learning.live import Example, LiveTrainer, Plane
from napari_retseg.learning.trainer import Trainer
from napari_retseg.segmentation.strokes import dilate_mask
from training.datasets import compute_dice, list_cases

pytestmark = pytest.mark.usefixtures("data")


@pytest.fixture(scope="module")
def live():
    """It gives the results of ``train`` and ``segment``, but computes an image's features once."""
    yield LiveTrainer(Trainer.from_base())
    list_training_planes.cache_clear()


@cache
def list_training_planes(name):
    return [(case, Plane(case.image)) for case in list_cases(name, "training")[-4:]]


def predict_network(live, plane):
    return live.predict(live.trainer.network, plane)


@pytest.mark.parametrize(("name", "floor"), [("DRIVE", 0.755), ("STARE", 0.74), ("CHASE_DB1", 0.7)])
def test_strokes_teach_from_scratch(name, floor):
    dice = []
    for case in list_cases(name, "test"):
        live, plane = LiveTrainer(Trainer.from_base(None)), Plane(case.image)
        model = live.train([Example(plane, rs.read_strokes(case.find_label_file("strokes")))])
        dice.append(compute_dice(live.predict(model, plane).mask, case))
    assert np.mean(dice) >= floor


@pytest.mark.parametrize("name", ["CHASE_DB1", "DRIVE"])
def test_random_strokes_do_the_network_no_harm(live, name):
    changes = []
    for seed, (case, plane) in enumerate(list_training_planes(name)):
        model = live.train([Example(plane, simulate_random_strokes(case.truth, case.fov, seed))])
        before, after = predict_network(live, plane), live.predict(model, plane)
        changes.append(compute_dice(after.mask, case) - compute_dice(before.mask, case))
    assert np.mean(changes) >= 0
    assert np.min(changes) >= -0.01


def test_tracing_half_an_image_helps_it_and_the_model(live):
    displayed_gains, model_gains = [], []
    for case, plane in list_training_planes("DRIVE"):
        strokes = 2 - case.truth
        strokes[:, 280:] = 0
        baseline = compute_dice(predict_network(live, plane).mask, case)
        result = live.predict(live.train([Example(plane, strokes)]), plane)
        displayed_gains.append(
            compute_dice(rs.apply_strokes(result, strokes).mask, case) - baseline
        )
        model_gains.append(compute_dice(result.mask, case) - baseline)
    assert np.min(displayed_gains) > 0.05
    assert np.mean(model_gains) > 0


def test_corrective_strokes_help_their_images_and_spare_the_others(live):
    *taught, (other_case, other_plane) = list_training_planes("DRIVE")
    masks = [predict_network(live, plane).mask for _, plane in taught]
    examples = [
        Example(plane, simulate_corrective_strokes(mask, case.truth, case.fov))
        for (case, plane), mask in zip(taught, masks, strict=True)
    ]
    model = live.train(examples)
    gains = [
        compute_dice(rs.apply_strokes(live.predict(model, plane), strokes).mask, case)
        - compute_dice(mask, case)
        for (case, _), mask, (plane, strokes) in zip(taught, masks, examples, strict=True)
    ]
    assert np.mean(gains) > 0.01
    before, after = predict_network(live, other_plane), live.predict(model, other_plane)
    assert compute_dice(after.mask, other_case) - compute_dice(before.mask, other_case) >= -0.003


def test_a_ring_is_learnt_on_an_unseen_camera(live):
    """ARIA's colours vary widely, so its strokes are the hardest to recognise when held out."""
    examples, false_alarms = [], []
    for case in list_cases("ARIA", "test")[::12]:
        image, ring = draw_artefact(case.image, fov := rs.field_of_view(case.image), "ring")
        mask = predict_network(live, plane := Plane(image)).mask
        false_alarms.append(mask & ring & ~dilate_mask(case.truth, 2))
        strokes = simulate_corrective_strokes(mask, mask & ~false_alarms[-1], fov)
        examples.append(Example(plane, strokes))
    model = live.train(examples)
    assert "learnt a kind of false alarm" in model.learnt
    assert live.predict(model, examples[0].plane).mask[false_alarms[0]].mean() < 0.5
