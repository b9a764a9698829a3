"""The effect of teaching on three images, on them and on the same camera's other images.

Set TEACHING_SETS to other ``SET/split`` names, with commas between, to tune on training splits.
"""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

import napari_retseg as rs
from benchmarks.artefacts import KINDS, draw_artefact
from benchmarks.pages import format_table, publish_tables
from benchmarks.strokes import STYLES, simulate_corrective_strokes
from napari_retseg.core.array_types import Array, Mask
from napari_retseg.core.thread_pool import limit_to_one_thread
from napari_retseg.features.compute import Features
from napari_retseg.learning.class_definitions import ClassDefinition
from napari_retseg.learning.class_trainer import ClassTrainer
from napari_retseg.learning.live import Example, LiveTrainer, Plane
from napari_retseg.learning.painted_classes import remove_not_vessel
from napari_retseg.learning.pixel_classifier import extract_features
from napari_retseg.learning.suggestions import suggest_strokes
from napari_retseg.learning.trainer import Trainer
from napari_retseg.segmentation.pipeline import build_result
from napari_retseg.segmentation.stroke_propagation import apply_strokes
from napari_retseg.segmentation.strokes import dilate_mask
from napari_retseg.segmentation.svm import SvmModel, get_base_score
from training.datasets import list_cases

SETS = os.environ.get("TEACHING_SETS", "STARE/test,ARIA/test").split(",")
TRAINING_COUNT, GROUP_COUNT = 3, 4


@dataclass(frozen=True, eq=False)
class CachedImage:
    """Its features are computed once, for the network and for every model taught on it."""

    features: Features
    truth: Mask
    fov: Mask
    network: rs.Result

    @classmethod
    def from_image(cls, image: Array, truth: Mask, fov: Mask | None = None) -> CachedImage:
        features = Trainer.from_base().get_features(image)
        result = build_result(
            features.fundus, get_base_score(features), Trainer.from_base().network.thresholds
        )
        return cls(features, truth, result.fov if fov is None else fov, result)

    def segment(self, model: SvmModel) -> rs.Result:
        if not is_changed(model):
            return self.network
        return build_result(
            self.features.fundus, model.predict_score(self.features), model.thresholds
        )

    def compute_dice(self, mask: Mask) -> float:
        predicted, truth = mask & self.fov, self.truth & self.fov
        return 2 * np.count_nonzero(predicted & truth) / (predicted.sum() + truth.sum())

    def compute_gain(self, mask: Mask) -> float:
        return self.compute_dice(mask) - self.compute_dice(self.network.mask)

    def simulate_strokes(self, style: str = "stretch") -> Array:
        return simulate_corrective_strokes(
            self.network.mask, self.truth, self.fov & self.network.fov, style
        )


def load_evenly(name: str, count: int) -> Iterator[tuple[Array, Mask, Mask | None]]:
    """Yield the image, truth and field of view of ``count`` evenly spaced cases of a set."""
    cases = list_cases(*name.split("/"))
    for index in np.linspace(0, len(cases) - 1, min(count, len(cases))).round().astype(int):
        case = cases[index]
        yield case.image, case.truth, case.fov if (case.path.parents[1] / "fov").is_dir() else None


def count_components(masks: Iterable[Mask]) -> int:
    return sum(cv2.connectedComponents(mask.view(np.uint8))[0] - 1 for mask in masks)


def is_changed(model: SvmModel) -> bool:
    return bool(len(model.weights["centres"]) or model.weights["bias"])


def fit_to_strokes(taught: Sequence[CachedImage], style: str = "stretch") -> SvmModel:
    trainer = Trainer.from_base()
    return trainer.fit(
        [
            trainer.sample_strokes(cached.features, cached.simulate_strokes(style))
            for cached in taught
        ]
    )


def compare_masks(masks: Sequence[Mask], others: Sequence[CachedImage]) -> tuple[float, float]:
    """Return the mean gain in Dice over the network, and the ratio of component counts."""
    ratio = count_components(masks) / count_components(item.network.mask for item in others)
    return np.mean(
        [item.compute_gain(mask) for item, mask in zip(others, masks, strict=True)]
    ), ratio


def format_changes(changes: Array) -> str:
    return f"{np.mean(changes):+.3f} ({np.min(changes):+.3f})"


def three_taught() -> Iterator[str]:
    rows, trainer = [], Trainer.from_base()
    for name in SETS:
        images = [
            CachedImage.from_image(*case)
            for case in load_evenly(name, TRAINING_COUNT * GROUP_COUNT)
        ]
        for labels in (*STYLES, "whole masks"):
            results = []
            for first in range(GROUP_COUNT):
                taught = images[first::GROUP_COUNT]
                others = [item for item in images if item not in taught]
                if labels in STYLES:
                    model = fit_to_strokes(taught, labels)
                    own_results = [
                        apply_strokes(cached.segment(model), cached.simulate_strokes(labels))
                        for cached in taught
                    ]
                else:
                    samples = [
                        trainer.sample_mask(cached.features, cached.truth, TRAINING_COUNT)
                        for cached in taught
                    ]
                    model = trainer.fit(samples)
                    own_results = [item.segment(model) for item in taught]
                own_values = compare_masks([result.mask for result in own_results], taught)[0]
                masks = [item.segment(model).mask for item in others]
                results.append([own_values, *compare_masks(masks, others), is_changed(model)])
            own_values, other, ratio, learnt = np.transpose(results)
            figures = (
                format_changes(own_values),
                format_changes(other),
                f"{ratio.max():.2f}",
                f"{learnt.sum():.0f}",
            )
            rows.append([name.split("/")[0], labels, *figures])
            print(*rows[-1], file=sys.stderr, flush=True)
    header = ["Set", "Labels", "The taught", "The others", "Their pieces", "Models changed"]
    yield format_table("", header, rows)


def artefacts() -> Iterator[str]:
    rows = []
    for name in SETS:
        clean = [(*case, rs.segment(case[0])) for case in load_evenly(name, 2 * TRAINING_COUNT)]
        for kind in KINDS:
            marked, false = [], []
            for seed, (image, truth, fov, result) in enumerate(clean):
                drawn, marks = draw_artefact(image, result.fov, kind, seed)
                marked.append(CachedImage.from_image(drawn, truth, fov))
                false.append(marked[-1].network.mask & marks & ~dilate_mask(truth | result.mask, 2))
            taught, others = marked[::2], marked[1::2]
            strokes = [
                simulate_corrective_strokes(
                    cached.network.mask, cached.network.mask & ~own_values, cached.fov
                )
                for cached, own_values in zip(taught, false[::2], strict=True)
            ]
            learners = {"Background": remove_by_model, "not vessel": remove_by_class}
            for learner, remove in learners.items():
                after = np.array(remove(taught, strokes, others))
                true = np.array([item.network.mask & item.truth for item in others])
                removed, lost = (1 - after[where].mean() for where in (np.array(false[1::2]), true))
                change, ratio = compare_masks(after, others)
                figures = f"{removed:.0%}", f"{lost:.1%}", f"{change:+.3f}", f"{ratio:.2f}"
                rows.append([name.split("/")[0], kind, learner, *figures])
                print(*rows[-1], file=sys.stderr, flush=True)
    header = ["Set", "Drawn", "Painted as", "Removed", "Vessels lost", "Dice", "Pieces"]
    yield format_table("", header, rows)


def remove_by_model(
    taught: list[CachedImage], strokes: list[Array], others: list[CachedImage]
) -> list[Mask]:
    """The masks of ``others`` under a vessel model that learnt from background strokes."""
    trainer, pairs = Trainer.from_base(), zip(taught, strokes, strict=True)
    model = trainer.fit(
        [trainer.sample_strokes(cached.features, labels) for cached, labels in pairs]
    )
    return [item.segment(model).mask for item in others]


def remove_by_class(
    taught: list[CachedImage], strokes: list[Array], others: list[CachedImage]
) -> list[Mask]:
    """The same, with the strokes painted as a class that is marked "not vessel"."""
    trainer, definitions = ClassTrainer(), {3: ClassDefinition("artefact", not_vessel=True)}
    features = {
        cached: extract_features(cached.features.fundus, trainer.network)
        for cached in taught + others
    }
    pairs = zip(taught, strokes, strict=True)
    samples = [
        trainer.sample(features[cached], 3 * (labels > 0), False) for cached, labels in pairs
    ]
    classifier = trainer.build_classifier(trainer.solve(samples, definitions), definitions)
    labels = [
        classifier.label_scores(classifier.predict_scores(features[cached])) for cached in others
    ]
    return [
        remove_not_vessel(cached.network.mask, x, [3])
        for cached, x in zip(others, labels, strict=True)
    ]


def suggestions() -> Iterator[str]:
    """How often an error lies within 10 px of a suggestion, and of any uncertain pixel."""
    rows, rng = [], np.random.default_rng(0)
    for name in SETS:
        results = []
        for image, truth, _ in load_evenly(name, TRAINING_COUNT * GROUP_COUNT):
            result = rs.segment(image)
            is_error = (truth & result.fov & ~dilate_mask(result.mask, 3)) | (
                result.mask & ~dilate_mask(truth, 3)
            )
            is_near_error = (
                cv2.boxFilter(is_error.astype(np.float32), -1, (21, 21), normalize=False) >= 10
            )
            uncertain = rng.choice(np.argwhere(np.abs(result.score) < 1), 200)
            point_sets = suggest_strokes(result), uncertain
            results.append(
                [is_near_error[*points.T].mean() for points in point_sets if len(points)]
            )
        fractions = np.mean([pair for pair in results if len(pair) == 2], axis=0)
        rows.append([name.split("/")[0], *(f"{fraction:.0%}" for fraction in fractions)])
    yield format_table("", ["Set", "Suggested places", "Any doubtful pixel"], rows)


def make_live_update(image: Array, strokes: Array, base: str | None) -> Callable[[], None]:
    """Return a function that repeats the Train widget's work at the end of a stroke."""
    live, painted = LiveTrainer(Trainer.from_base(base)), iter(zip(*strokes.nonzero(), strict=True))

    def update_result() -> None:
        strokes[next(painted)] = 0  # invalidates the cached model
        model = live.train([Example(Plane(image), strokes)])
        apply_strokes(live.predict(model, Plane(image)), strokes)

    return update_result


if __name__ == "__main__":
    with limit_to_one_thread():  # many small steps, which gain nothing from threads
        publish_tables("teaching", three_taught, artefacts, suggestions)
