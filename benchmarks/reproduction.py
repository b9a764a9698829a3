"""Both papers' tables, for their methods as printed and as shipped."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from scipy import ndimage

import napari_retseg as rs
from benchmarks.pages import format_table, publish_tables
from napari_retseg.core.array_types import Array, Floats, Mask
from napari_retseg.learning.reference import ReferenceFormat
from napari_retseg.learning.scratch import sample_mask
from napari_retseg.learning.trainer import ImageSample, Trainer
from napari_retseg.segmentation.pipeline import MethodLike
from training.datasets import Case, list_cases

COLUMNS = ["Sensitivity", "Specificity", "Accuracy", "Accuracy, whole frame", "Dice"]
PATHOLOGICAL = (1, 2, 3, 4, 5, 44, 139, 291, 319, 324)
SAMPLE_COUNT = 4000  # for each image, where Li takes 20,000
HIGH_THRESHOLDS = {"DRIVE": 0.35, "STARE": 0.2}
DRIVE_TRAINING, DRIVE, STARE = ("DRIVE", "training"), ("DRIVE", "test"), ("STARE", "test")
list_cases = cache(list_cases)

type Split = tuple[str, str]


def compute_metrics(masks: Sequence[Mask], cases: Sequence[Case]) -> list[float]:
    rows = []
    for mask, case in zip(masks, cases, strict=True):
        item = rs.evaluate(mask, case.truth, case.fov)
        rows.append(
            [
                item.sensitivity,
                item.specificity,
                item.accuracy,
                np.mean(mask == case.truth),
                item.dice,
            ]
        )
    return list(np.mean(rows, axis=0))


def evaluate_shipped(method: MethodLike, cases: Sequence[Case]) -> list[float]:
    return compute_metrics([rs.segment(case.image, method).mask for case in cases], cases)


def segment_as_xiao(case: Case, alpha: float, beta: float, iterations: int = 200) -> Mask:
    """Equations 16 and 24 to 27 on the green channel, from a checkerboard."""
    green = case.image[..., 1].astype(np.float32)
    rows, columns = np.indices(green.shape, np.float32)
    phi = np.sin(rows * np.pi / 5) * np.sin(columns * np.pi / 5)
    with np.errstate(all="ignore"):  # it diverges
        for _ in range(iterations):
            inside = (0.5 + np.arctan(phi) / np.pi)[case.fov]
            means = [green[case.fov] @ side / side.sum() for side in (inside, 1 - inside)]
            first, second = (9 * (green - mean) ** 2 for mean in means)
            dy, dx = np.gradient(phi)
            slope = np.hypot(dy, dx) + 1e-8
            curvature = np.gradient(dy / slope, axis=0) + np.gradient(dx / slope, axis=1)
            speed = (second - first + alpha * curvature) / np.pi / (1 + phi**2)
            phi = np.clip(
                phi + 0.1 * (speed + beta * (ndimage.laplace(phi) - curvature)), -1e9, 1e9
            )
    return (phi > 0 if means[0] < means[1] else phi < 0) & case.fov


def xiao() -> Iterator[str]:
    beta = 0.001 * 255**2
    papers = {DRIVE: (1, 0.7513, 0.9792, 0.9529), STARE: (2, 0.7147, 0.9735, 0.9476)}
    for split, (number, *paper) in papers.items():
        cases = list_cases(*split)
        rows = [["The paper", *paper, "", ""]]
        for name, weights in ("As printed", (1, beta)), ("Alpha and beta exchanged", (beta, 1)):
            rows.append(
                [name, *compute_metrics([segment_as_xiao(c, *weights) for c in cases], cases)]
            )
        rows.append(["As shipped", *evaluate_shipped("level-set", cases)])
        yield format_table(f"Table {number}: {split[0]}", ["", *COLUMNS], rows)


def make_trainer(tolerance: int) -> Trainer:
    features = replace(rs.PAPER_FEATURES, tolerance=tolerance)
    settings = rs.TrainingSettings(c=1, gamma=0.01, centres=256, screen=False)
    return Trainer.from_base(None, features, rs.Preparation(scale=1), settings)


@cache
def sample_split(split: Split, tolerance: int, count: int) -> list[ImageSample]:
    features = (
        make_trainer(tolerance).get_features(case.image, case.fov) for case in list_cases(*split)
    )
    return [
        ImageSample(sample_mask(f, case.truth, count, 0), ReferenceFormat.from_fundus(f.fundus))
        for f, case in zip(features, list_cases(*split), strict=True)
    ]


@cache
def compute_li_scores(
    training: Split, test: Split, tolerance: int = 5, count: int = SAMPLE_COUNT
) -> list[Floats]:
    """Li's decision values for each test image. With one split for both, leave-one-out."""
    samples, fit = sample_split(training, tolerance, count), make_trainer(tolerance).fit
    if training == test:
        models = [fit(samples[:i] + samples[i + 1 :]) for i in range(len(samples))]
    else:
        models = [fit(samples)] * len(list_cases(*test))
    return [
        rs.segment(c.image, m, fov=c.fov).score
        for c, m in zip(list_cases(*test), models, strict=True)
    ]


def evaluate_as_printed(
    training: Split,
    test: Split,
    thresholds: tuple[float, float] | None = None,
    selection: slice | Array = slice(None),
    **options: int,
) -> list[float]:
    low, high = thresholds or (0, HIGH_THRESHOLDS[test[0]])
    masks = np.array(
        [rs.reconstruct(item, low, high) for item in compute_li_scores(training, test, **options)]
    )
    return compute_metrics(masks[selection], np.array(list_cases(*test))[selection])


def li() -> Iterator[str]:
    is_pathological = np.array(
        [int(case.path.stem[2:]) in PATHOLOGICAL for case in list_cases(*STARE)]
    )
    tables = {
        "Table 3: DRIVE": (DRIVE_TRAINING, DRIVE, slice(None), 0.7680, 0.9827, 0.9630),
        "Table 4: STARE, leave-one-out": (STARE, STARE, slice(None), 0.7890, 0.9883, 0.9710),
        "Table 5: STARE's pathological images": (
            STARE,
            STARE,
            is_pathological,
            0.7843,
            0.9837,
            0.9690,
        ),
    }
    for title, (training, test, selection, *paper) in tables.items():
        cases = np.array(list_cases(*test))[selection]
        rows = [
            ["The paper", *paper, "", ""],
            ["As printed", *evaluate_as_printed(training, test, selection=selection)],
            [
                "As printed, no postprocessing",
                *evaluate_as_printed(training, test, (0, 0), selection),
            ],
            [
                "Low threshold -0.2",
                *evaluate_as_printed(training, test, (-0.2, HIGH_THRESHOLDS[test[0]]), selection),
            ],
            ["As shipped", *evaluate_shipped("svm", cases)],
            [
                "Second observer",
                *compute_metrics(
                    [rs.read_mask(c.find_label_file("labels2")) for c in cases], cases
                ),
            ],
        ]
        yield format_table(title, ["", *COLUMNS], rows)
    rows = []
    for training, test, paper in (STARE, DRIVE, 0.9531), (DRIVE_TRAINING, STARE, 0.9626):
        name, training_cases = f"{test[0]}, trained on {training[0]}", list_cases(*training)
        model = rs.train(
            [c.image for c in training_cases], masks=[c.truth for c in training_cases], base=None
        )
        rows.append([f"{name}: the paper", "", "", paper, "", ""])
        rows.append(["As printed", *evaluate_as_printed(training, test, count=1000)])
        rows.append(["As shipped, retrained", *evaluate_shipped(model, list_cases(*test))])
    yield format_table("Table 6: cross-training", ["", *COLUMNS], rows)


def sweep() -> Iterator[str]:
    rows = []
    for tolerance in 1, 2, 3, 5, 7, 10, 15:
        metrics = (
            evaluate_as_printed(DRIVE_TRAINING, test, tolerance=tolerance)
            for test in (DRIVE, STARE)
        )
        rows.append(
            [tolerance, *(x for row_metrics in metrics for x in (row_metrics[2], row_metrics[4]))]
        )
    yield format_table(
        "", ["S", "DRIVE accuracy", "DRIVE Dice", "STARE accuracy", "STARE Dice"], rows
    )


if __name__ == "__main__":
    publish_tables("reproduction", xiao, li, sweep)
