"""The accuracy and speed of painted classes, from simulated strokes on IDRiD's lesions.

Set PAINTED_SPLIT=training to score the twelve unpainted training images, for tuning.
"""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from skimage.feature import multiscale_basic_features
from sklearn.ensemble import RandomForestClassifier

import napari_retseg as rs
from benchmarks.class_strokes import Labels, Mask, add_corrective_strokes, simulate_first_strokes
from benchmarks.pages import format_table, publish_tables
from benchmarks.strokes import simulate_corrective_strokes
from napari_retseg.core.thread_pool import limit_to_one_thread
from napari_retseg.features.class_features import ClassFeatures
from napari_retseg.learning.class_definitions import ClassDefinition
from napari_retseg.learning.class_trainer import ClassTrainer
from napari_retseg.learning.live import Example, LiveClassTrainer, Plane
from napari_retseg.learning.painted_classes import remove_not_vessel
from napari_retseg.learning.pixel_classifier import PixelClassifier
from napari_retseg.learning.suggestions import list_class_suggestions
from napari_retseg.segmentation.strokes import dilate_mask

DEFINITIONS = {3: ClassDefinition("exudate"), 4: ClassDefinition("haemorrhage")}
CORRECTION_ROUNDS = 2
CHOROID_BOXES = {
    "P0028": (268, 422, 364, 486),
    "P0194": (258, 377, 230, 384),
    "P0036": (273, 382, 353, 476),
    "P0190": (233, 382, 302, 486),
    "P0206": (243, 432, 312, 486),
    "P0044": (303, 387, 200, 348),
    **dict.fromkeys(("N0030", "N0053", "N0086"), (0, 0, 0, 0)),
}
"""Model-labelled (top, bottom, left, right) of atrophy in which the network marks the choroid."""

type Predict = Callable[[Case], Labels]
type Train = Callable[[Sequence[Case], Sequence[Labels]], Predict]


@dataclass(frozen=True)
class Case:
    path: Path

    @cached_property
    def image(self) -> NDArray[np.uint8]:
        return rs.read_image(self.path)

    @cached_property
    def truth(self) -> Labels:
        return np.asarray(Image.open(self.path.parents[1] / "labels" / f"{self.path.stem}.png"))

    @cached_property
    def fov(self) -> Mask:
        return rs.field_of_view(self.image)

    @cached_property
    def features(self) -> ClassFeatures:
        return ClassTrainer().extract_features(self.image)

    @cached_property
    def forest_features(self) -> NDArray[np.float32]:
        return compute_forest_features(self.image)


@cache
def list_cases() -> tuple[list[Case], list[Case]]:
    """The painted images, which are every third of the training split, and the scored ones."""
    root = Path(os.environ["RETSEG_DATA"]) / "IDRiD-lesions"
    painted, scored = (
        [Case(path) for path in sorted((root / split / "images").iterdir())]
        for split in ("training", os.environ.get("PAINTED_SPLIT", "test"))
    )
    return painted[::3], [case for case in scored if case not in painted[::3]]


def compute_forest_features(image: NDArray[np.uint8]) -> NDArray[np.float32]:
    return multiscale_basic_features(image, sigma_min=1, sigma_max=8, channel_axis=-1, workers=1)


def train_forest(cases: Sequence[Case], strokes: Sequence[Labels]) -> Predict:
    pairs = list(zip(cases, strokes, strict=True))
    forest = RandomForestClassifier(50, random_state=0).fit(
        np.concatenate([case.forest_features[labels > 0] for case, labels in pairs]),
        np.concatenate([labels[labels > 0] for labels in strokes]),
    )

    def predict(case: Case) -> Labels:
        labels = np.zeros(case.fov.shape, np.uint8)
        labels[case.fov] = forest.predict(case.forest_features[case.fov])
        return labels

    return predict


def fit_classifier(
    cases: Sequence[Case], labels: Sequence[Labels], is_mask: bool = False
) -> PixelClassifier:
    trainer, pairs = ClassTrainer(), zip(cases, labels, strict=True)
    samples = [trainer.sample(case.features, each, is_mask) for case, each in pairs]
    return trainer.build_classifier(trainer.solve(samples, DEFINITIONS), DEFINITIONS)


def train_svm(cases: Sequence[Case], labels: Sequence[Labels], is_mask: bool = False) -> Predict:
    classifier = fit_classifier(cases, labels, is_mask)
    return lambda case: classifier.label_scores(classifier.predict_scores(case.features))


@cache
def simulate_strokes(train: Train, rounds: int = CORRECTION_ROUNDS) -> list[Labels]:
    """The strokes on each painted image, after correcting ``train``'s result ``rounds`` times."""
    cases, _ = list_cases()
    if not rounds:
        return [
            simulate_first_strokes(case.truth, case.fov, DEFINITIONS, seed)
            for seed, case in enumerate(cases)
        ]
    strokes = simulate_strokes(train, rounds - 1)
    predict = train(cases, strokes)
    return [
        add_corrective_strokes(painted, predict(case), case.truth, DEFINITIONS)
        for case, painted in zip(cases, strokes, strict=True)
    ]


def score_dice(predict: Predict) -> list[float]:
    """Each class's Dice pooled over the scored images, then its median over those that have it."""
    counts = []
    for case in list_cases()[1]:
        predicted = predict(case)
        masks = [(predicted == label, case.truth == label) for label in DEFINITIONS]
        counts.append([(2 * np.sum(a & b), a.sum() + b.sum(), b.sum()) for a, b in masks])
    overlap, total, true = np.transpose(counts)
    medians = [np.median(o[t > 0] / s[t > 0]) for o, s, t in zip(overlap, total, true, strict=True)]
    return [*(overlap.sum(axis=1) / total.sum(axis=1)), *medians]


def format_dice_table(predictors: dict[str, Predict]) -> str:
    header = ["Learner", "Exudates", "Haemorrhages", "Exudates, median", "Haemorrhages, median"]
    rows = [[name, *(f"{d:.2f}" for d in score_dice(each))] for name, each in predictors.items()]
    return format_table("", header, rows)


def accuracy() -> Iterator[str]:
    cases, _ = list_cases()
    yield format_dice_table(
        {
            "First strokes": train_svm(cases, simulate_strokes(train_svm, 0)),
            "After two rounds of corrections": train_svm(cases, simulate_strokes(train_svm)),
            "The six whole masks": train_svm(cases, [case.truth for case in cases], is_mask=True),
        }
    )


def forest() -> Iterator[str]:
    predict = train_forest(list_cases()[0], simulate_strokes(train_forest))
    yield format_dice_table({"Random forest, after two rounds": predict})


def measure_cpu_time(function: Callable[[], object], repeats: int = 3) -> float:
    """The median CPU time of ``function``, in seconds."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return float(np.median(times))


def speed() -> Iterator[str]:
    (cases, (new, *_)), live, trainer = list_cases(), LiveClassTrainer(), ClassTrainer()
    strokes = [labels.copy() for labels in simulate_strokes(train_svm)]
    examples = [Example(Plane(c.image), labels) for c, labels in zip(cases, strokes, strict=True)]

    def redraw_after_stroke() -> PixelClassifier:
        strokes[0].put(np.flatnonzero(strokes[0])[0], 0)  # or the last fit would be reused
        classifier = live.train(trainer, examples, DEFINITIONS)
        assert classifier
        classifier.label_scores(live.predict_scores(classifier, examples[0].plane))
        return classifier

    classifier, predict = redraw_after_stroke(), train_forest(cases, strokes)
    pairs = {
        "From a stroke to the labels": (
            redraw_after_stroke,
            lambda: train_forest(cases, strokes)(cases[0]),
        ),
        "A new image": (
            lambda: rs.classify_pixels(new.image, classifier),
            lambda: predict(Case(new.path)),
        ),
    }
    rows = []
    for name, pair in pairs.items():
        svm_time, forest_time = map(measure_cpu_time, pair)
        rows.append(
            [name, f"{svm_time:.2f} s", f"{forest_time:.2f} s", f"{forest_time / svm_time:.1f}"]
        )
    yield format_table("", ["CPU time", "SVM", "Random forest", "Ratio"], rows)


def suggestions() -> Iterator[str]:
    """How often a position has a wrong label within 10 pixels, after the first strokes."""
    (cases, scored), rng, hits = list_cases(), np.random.default_rng(0), []
    classifier = fit_classifier(cases, simulate_strokes(train_svm, 0))
    for case in scored:
        labels = classifier.label_scores(classifier.predict_scores(case.features))
        missed = (case.truth > 0) & ~dilate_mask(labels > 0, 2)
        is_near_error = dilate_mask(missed | ((labels > 0) & ~dilate_mask(case.truth > 0, 2)), 10)
        (best,) = list_class_suggestions(classifier, case.features, None, 1)
        anywhere = rng.choice(np.argwhere(case.fov), 1000)
        hits.append([is_near_error[tuple(best.position)], is_near_error[*anywhere.T].mean()])
    fractions = [f"{fraction:.0%}" for fraction in np.mean(hits, axis=0)]
    yield format_table("", ["Each image's first suggestion", "A random position"], [fractions])


def choroid() -> Iterator[str]:
    """Paint the choroidal vessels that the network marks in three myopic eyes as "not vessel"."""
    directory = Path(os.environ["RETSEG_DATA"]) / "PALM" / "training" / "images"
    images = {name: rs.read_image(directory / f"{name}.jpg") for name in CHOROID_BOXES}
    results = {name: rs.segment(image) for name, image in images.items()}
    choroidal = {}
    for name, (top, bottom, left, right) in CHOROID_BOXES.items():
        choroidal[name] = np.zeros_like(results[name].mask)
        choroidal[name][top:bottom, left:right] = results[name].mask[top:bottom, left:right]
    names = list(CHOROID_BOXES)
    strokes = [
        3
        * (
            simulate_corrective_strokes(
                results[n].mask, results[n].mask & ~choroidal[n], results[n].fov
            )
            > 0
        )
        for n in names[:3]
    ]
    classifier = rs.train_classifier(
        [images[name] for name in names[:3]], strokes, {3: "choroid"}, not_vessel=[3]
    )
    rows = []
    for group, members in {
        "Painted": names[:3],
        "Others": names[3:6],
        "Healthy": names[6:],
    }.items():
        counts = np.zeros((2, 2))
        for name in members:
            mask, labels = results[name].mask, rs.classify_pixels(images[name], classifier)
            removed = mask & ~remove_not_vessel(mask, labels, [3])
            counts += [
                (removed[m].sum(), m.sum()) for m in (choroidal[name], mask & ~choroidal[name])
            ]
        rows.append([group, *(f"{part / total:.1%}" if total else "" for part, total in counts)])
    yield format_table("", ["Eyes", "Removed inside the boxes", "Removed elsewhere"], rows)


if __name__ == "__main__":
    with limit_to_one_thread():
        publish_tables("painted-classes", accuracy, forest, speed, suggestions, choroid)
