"""Train a classifier of painted classes, apply it, and store it."""

import json
import zipfile
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import cv2
import dask.array as da
import numpy as np
import pytest
from drawn_lesions import CLASS_NAMES, compute_dice, draw_lesions, paint_some
from PIL import Image
from typer.testing import CliRunner

import napari_retseg as rs
from benchmarks.artefacts import draw_artefact
from napari_retseg.cli import app
from napari_retseg.learning.class_definitions import ClassDefinition
from napari_retseg.learning.class_trainer import ClassTrainer
from napari_retseg.segmentation.strokes import dilate_mask


@pytest.fixture(scope="module")
def cases(retina):
    """Three (image, labels) pairs. The last is never trained on."""
    views = retina, retina[::-1], retina[:, ::-1]
    return [draw_lesions(view, seed) for seed, view in enumerate(views)]


@pytest.fixture(scope="module")
def classifier(cases):
    images, labels = zip(*cases[:2], strict=True)
    return rs.train_classifier(images, list(map(paint_some, labels)), class_names=CLASS_NAMES)


@pytest.fixture(scope="module")
def features(cases):
    return ClassTrainer().extract_features(cases[2][0])


@pytest.fixture(scope="module")
def predicted(cases, classifier):
    return rs.classify_pixels(cases[2][0], classifier)


def fit_one_class(features, labels, is_mask=False):
    """Train on one image, and return the classifier and its labels of that image."""
    trainer = ClassTrainer()
    samples = [trainer.sample(features, labels, is_mask)]
    classifier = trainer.train(samples, {3: ClassDefinition("lesion")})
    return classifier, classifier.label_scores(classifier.predict_scores(features))


def test_strokes_of_the_classes_alone_label_another_image(cases, classifier, predicted):
    assert predicted.dtype == np.uint8 and set(np.unique(predicted)) == {0, 3, 4}
    for label in CLASS_NAMES:
        assert compute_dice(predicted, cases[2][1], label) > 0.75
        assert classifier.held_out_dice[label] > 0.8


def test_held_out_dice_is_low_when_images_contradict_each_other(cases, features):
    trainer, truth = ClassTrainer(), cases[2][1]
    swapped = np.choose(truth, [0, 0, 0, 4, 3]).astype(np.uint8)
    samples = [trainer.sample(features, labels, False) for labels in (truth, swapped)]
    classifier = trainer.train(samples, {3: ClassDefinition("a"), 4: ClassDefinition("b")})
    assert max(classifier.held_out_dice.values()) < 0.1


@pytest.mark.parametrize("is_mask", [False, True])
def test_one_image_trains_but_has_no_held_out_dice(cases, features, is_mask):
    truth = cases[2][1] * (cases[2][1] == 3)
    classifier, labels = fit_one_class(features, truth if is_mask else paint_some(truth), is_mask)
    assert compute_dice(labels, truth, 3) > 0.75
    assert classifier.held_out_dice == {3: None}


def test_a_class_that_covers_much_unpainted_retina_is_learnt_from_one_stroke(retina):
    truth = cv2.circle(np.zeros(retina.shape[:2], np.uint8), (350, 300), 110, 3, -1)
    pale = np.where(truth[..., None], retina * 0.5 + (125, 105, 85), retina).astype(np.uint8)
    strokes = cv2.line(np.zeros_like(truth), (254, 255), (445, 347), 3, 5)
    features = ClassTrainer().extract_features(pale)
    classifier, labels = fit_one_class(features, strokes)
    assert compute_dice(labels, truth, 3) > 0.5
    lenient = classifier.with_thresholds({3: rs.Thresholds(-0.6, 0.2)})
    assert compute_dice(lenient.label_scores(lenient.predict_scores(features)), truth, 3) > 0.85


def test_the_classifier_applies_at_another_resolution(cases, classifier):
    large = cv2.resize(cases[2][0], None, fx=2, fy=2)
    assert compute_dice(rs.classify_pixels(large, classifier)[::2, ::2], cases[2][1], 3) > 0.7


def test_coarse_scoring_equals_scoring_every_pixel(classifier, features, predicted):
    scores = classifier.predict_working_scores(features, refinement_score=-np.inf)
    restored = [features.grid.restore(score, features.full_fov, -10) for score in scores]
    exhaustive = classifier.label_scores(restored)
    assert np.count_nonzero(exhaustive != predicted) < 0.005 * np.count_nonzero(exhaustive)


def test_thresholds_change_one_class(classifier, features, predicted):
    scores = classifier.predict_scores(features)
    strict = classifier.with_thresholds({3: rs.Thresholds(0.6, 0.7)})
    labels = strict.label_scores(scores)
    assert 0 < np.sum(labels == 3) < np.sum(predicted == 3)
    assert np.array_equal(labels == 4, predicted == 4) and strict.digest != classifier.digest
    flooded = classifier.with_thresholds({3: rs.Thresholds(-20, -20)}).label_scores(scores)
    assert np.array_equal(flooded > 0, features.full_fov)


def test_a_stack_is_classified_lazily(cases, classifier, predicted):
    blank = np.zeros_like(cases[2][0])
    stack = da.from_array(np.stack([blank, cases[2][0]]), chunks=(1, -1, -1, -1))
    labels = rs.classify_pixels(stack, classifier)
    assert labels.shape == (2, 565, 565) and np.array_equal(labels[1].compute(), predicted)
    assert (rs.score_classes(stack, classifier)[3][1].compute()[predicted == 3] > 0).all()
    with pytest.raises(rs.RetsegError):
        labels[0].compute()


def test_the_suggestion_is_on_the_plane_with_an_ambiguous_lesion(cases, classifier, retina):
    clean = retina[:, ::-1]
    faint = (0.6 * clean + 0.4 * cases[2][0]).astype(np.uint8)
    plane, *position = rs.suggest_class_strokes(np.stack([clean, faint]), classifier)[0]
    assert plane == 1 and dilate_mask(cases[2][1] > 0, 3)[tuple(position)]
    remaining = rs.suggest_class_strokes(faint, classifier, cases[2][1])
    assert not cases[2][1][tuple(remaining.T)].any()


def test_a_not_vessel_class_removes_a_ring_and_keeps_the_vessels(retina, network_result):
    image, ring = draw_artefact(retina, network_result.fov, "ring")
    before = rs.segment(image).mask
    false_alarms = before & ring & ~dilate_mask(network_result.mask, 2)
    classifier = rs.train_classifier(
        [image], [paint_some(3 * false_alarms)], {3: "ring"}, not_vessel=[3]
    )
    after = rs.analyse(image, classifier=classifier).mask
    assert false_alarms[282:].sum() > 300 and after[282:][false_alarms[282:]].mean() < 0.4
    assert after[network_result.mask].sum() > 0.95 * before[network_result.mask].sum()


def test_a_saved_classifier_is_identical(classifier, features, predicted, tmp_path):
    classifier.save(path := tmp_path / "lesions.retseg")
    loaded = rs.load_classifier(path)
    assert loaded.to_bytes() == path.read_bytes() and loaded.digest == classifier.digest
    assert loaded.held_out_dice == classifier.held_out_dice
    assert np.array_equal(loaded.label_scores(loaded.predict_scores(features)), predicted)


def replace_header(content, **changes):
    with zipfile.ZipFile(BytesIO(content)) as old, zipfile.ZipFile(out := BytesIO(), "w") as new:
        new.writestr("model.json", json.dumps(json.loads(old.read("model.json")) | changes))
        for name in set(old.namelist()) - {"model.json"}:
            new.writestr(name, old.read(name))
    return out.getvalue()


def test_a_wrong_file_is_refused_with_its_cause(classifier, tmp_path):
    content, path = classifier.to_bytes(), tmp_path / "model.retseg"
    one_class = classifier.describe()["classes"][:1]
    for cause, changed in {
        "damaged": content[:-200],
        "Upgrade": replace_header(content, classifier_version=99),
        "do not match its classes": replace_header(content, classes=one_class),
        "is a vessel model": replace_header(content, method="network"),
    }.items():
        path.write_bytes(changed)
        with pytest.raises(rs.RetsegError, match=cause):
            rs.load_classifier(path)
    classifier.save(path)
    with pytest.raises(rs.RetsegError, match="--classifier"):
        rs.load_model(path)
    with pytest.raises(rs.RetsegError, match="Label 7"):
        replace(classifier, not_vessel={7})


def test_bad_labels_are_refused_with_their_cause(cases, features):
    (image, truth), trainer = cases[2], ClassTrainer()
    for cause, options in {
        "either strokes or masks": {"class_names": CLASS_NAMES},
        "must map labels to names": {"strokes": [truth]},
        "label of 'exudate'": {"strokes": [0 * truth], "class_names": CLASS_NAMES},
        "Label 5 is not": {"strokes": [truth], "class_names": CLASS_NAMES, "not_vessel": [5]},
    }.items():
        with pytest.raises(rs.RetsegError, match=cause):
            rs.train_classifier([image], **options)
    for cause, (labels, is_mask) in {
        "has shape": (truth[1:], False),
        "not 255": ((truth > 0) * 255, False),
        "0 for background": ((truth > 0) * 255, True),
        "Label 4 is not in class_names": (truth, False),
    }.items():
        with pytest.raises(rs.RetsegError, match=cause):
            trainer.train([trainer.sample(features, labels, is_mask)], {3: ClassDefinition("a")})


def test_the_command_trains_the_same_classifier(cases, classifier, tmp_path):
    for name in ("images", "strokes"):
        (tmp_path / name).mkdir()
    for index, (image, labels) in enumerate(cases[:2]):
        Image.fromarray(image).save(tmp_path / "images" / f"eye{index}.png")
        Image.fromarray(paint_some(labels)).save(tmp_path / "strokes" / f"eye{index}.png")
    output = tmp_path / "lesions.retseg"

    def run(*options):
        paths = [tmp_path / "images", "--strokes", tmp_path / "strokes", "--output", output]
        return CliRunner().invoke(app, ["train", *map(str, paths), *options])

    assert "such as 3=exudate" in run("--class", "exudate").output
    assert "needs --class 4" in run("--not-vessel", "4").output
    definitions = {label: {"name": name} for label, name in CLASS_NAMES.items()}
    (tmp_path / "strokes" / "classes.json").write_text(json.dumps(definitions))
    result = run()
    assert result.exit_code == 0 and "held-out images: exudate 0." in result.output
    assert rs.load_classifier(output).digest == classifier.digest


def test_a_classifier_of_format_1_gives_its_stored_result(cases):
    """The file holds the network of release 0.2, so this also checks that it is the one used."""
    directory = Path(__file__).parents[1] / "stored" / "classifier-1"
    stored = rs.load_classifier(directory / "lesions.retseg")
    assert (stored.class_names, stored.not_vessel) == (CLASS_NAMES, {4})
    assert stored.thresholds[3] == rs.Thresholds(-0.3, 0.1, 4)
    scores = list(rs.score_classes(cases[2][0], stored).values())
    error = np.abs(np.array(scores)[:, ::12, ::12] - np.load(directory / "scores.npy"))
    assert np.percentile(error, 95) < 0.03  # the disc and fovea come from the bundled networks
    expected = np.asarray(Image.open(directory / "labels.png"))
    labels = stored.label_scores(scores)
    assert min(compute_dice(labels, expected, label) for label in CLASS_NAMES) > 0.98
