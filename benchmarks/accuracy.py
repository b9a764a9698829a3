"""Accuracy on the test splits, with default settings and the automatic field of view."""

from collections.abc import Iterator
from dataclasses import astuple
from itertools import product

import numpy as np

import napari_retseg as rs
from benchmarks.pages import format_table, publish_tables
from napari_retseg.core.array_types import Array, Mask
from napari_retseg.core.settings import METHOD_NAMES
from napari_retseg.features.enhanced import enhance_vessels
from napari_retseg.segmentation.level_set.mottling import suppress_mottling
from napari_retseg.segmentation.pipeline import build_result
from napari_retseg.segmentation.preparation import prepare_fundus
from training.datasets import SETS, TRAINING_SETS, compute_dice, count_pieces, list_cases
from training.svm import train_svm


def compute_mean_scores(method: str, dataset: str) -> tuple[float | str, ...]:
    rows = []
    for case in list_cases(dataset, "test"):
        result = rs.segment(case.image, method)
        scores = rs.evaluate(result.mask, case.truth, case.fov, result.score)
        rows.append([*astuple(scores), count_pieces(result.mask & case.fov)])
    *scores, count = np.mean(rows, axis=0)
    return *scores, f"{count:.1f}"


def methods() -> Iterator[str]:
    header = ["Dice", "Accuracy", "Sensitivity", "Specificity", "MCC", "AUC", "Centreline Dice"]
    rows = [[s, m, *compute_mean_scores(m, s)] for s, m in product((*SETS, "ARIA"), METHOD_NAMES)]
    rows += [[name, "network", *compute_mean_scores("network", name)] for name in ("FIVES", "SLO")]
    yield format_table("", ["Set", "Method", *header, "Pieces"], rows)


def field_of_view() -> Iterator[str]:
    dices = [
        [
            rs.evaluate(rs.field_of_view(case.image), case.fov).dice
            for case in list_cases(name, "test")
        ]
        for name in SETS
    ]
    yield format_table(
        "", ["Dice", *SETS], [["Mean", *map(np.mean, dices)], ["Worst", *map(min, dices)]]
    )


def features() -> Iterator[str]:
    choices = {
        "All, as bundled": None,
        "All but the line sets": rs.FeatureSettings(families=rs.FeatureSettings().families[1:]),
        "Li's 23, lighting corrected": rs.FeatureSettings(families=rs.PAPER_FEATURES.families),
        "Li's 23 (`PAPER_FEATURES`)": rs.PAPER_FEATURES,
        "Li's 7 without the line sets": rs.FeatureSettings(
            families=rs.PAPER_FEATURES.families[1:], correct_lighting=False
        ),
    }
    rows = []
    for name, settings in choices.items():
        model = train_svm(settings) if settings else "svm"
        scores = (
            [compute_dice(rs.segment(c.image, model).mask, c) for c in list_cases(s, "test")]
            for s in SETS
        )
        rows.append([name, *map(np.mean, scores)])
    yield format_table("", ["Features", *SETS], rows)


def score_level_set_margin(name: str) -> list[Array]:
    """Return (Dice, centreline Dice) for the set's best thresholds, then for the level set."""
    method, cases = rs.LevelSet(), list_cases(name, "training")[:: 1 + (name == "HRF")]
    fundi = [prepare_fundus(case.image, method.preparation) for case in cases]
    inputs = [(fundus, suppress_mottling(enhance_vessels(fundus), fundus)) for fundus in fundi]
    pairs = [p for p in product(np.arange(0.2, 0.81, 0.05), (0.6, 0.8, 0.9, 0.99)) if p[0] < p[1]]

    def apply_thresholds(pair: tuple[float, float]) -> list[Mask]:
        return [build_result(*both, rs.Thresholds(*pair)).mask for both in inputs]

    best = max(pairs, key=lambda p: sum(map(compute_dice, apply_thresholds(p), cases, strict=True)))
    means = []
    for masks in apply_thresholds(best), [rs.segment(case.image, method).mask for case in cases]:
        scores = [rs.evaluate(m, c.truth, c.fov) for m, c in zip(masks, cases, strict=True)]
        means.append(np.mean([(s.dice, s.centreline_dice) for s in scores], axis=0))
    return means


def level_set_margin() -> Iterator[str]:
    rows = []
    for name in TRAINING_SETS:
        threshold, level_set = score_level_set_margin(name)
        rows.append([name, *threshold, *level_set, *(f"{x:+.4f}" for x in level_set - threshold)])
    kinds = product(("Threshold", "Level set", "Margin"), ("Dice", "centreline"))
    yield format_table("", ["Set", *map(": ".join, kinds)], rows)


if __name__ == "__main__":
    publish_tables("results", methods, field_of_view, features, level_set_margin)
