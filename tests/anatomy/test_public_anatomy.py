"""The floors that the anatomy must keep, on the public test splits."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from benchmarks.anatomy import (
    compute_fovea_error,
    grade_split,
    score_classes,
    score_cups,
    score_disc,
)
from training.datasets import list_cases, load_eye

pytestmark = pytest.mark.usefixtures("data")


def compute_mean_score(score, name):
    return np.mean([score(load_eye(case), case) for case in list_cases(name, "test")], axis=0)


@pytest.mark.parametrize(("name", "floors"), [("DRIVE", (0.95, 0.77)), ("HRF", (0.968, 0.77))])
def test_arteries_and_veins(name, floors):
    assert (compute_mean_score(score_classes, name) >= floors).all()


def test_myopic_eyes_have_discs_and_are_seldom_rejected():
    def score(eye, case):
        return score_disc(eye, case), eye.quality.grade == "reject"

    dice, rejected_fraction = compute_mean_score(score, "PALM")
    assert dice >= 0.88
    assert rejected_fraction <= 0.15


def test_the_cup_agrees_with_the_experts():
    means = score_cups("test").groupby("pair").mean().drop("The two experts")
    assert means.cup_dice.mean() >= 0.76
    assert (means.ratio_error <= 0.06).all()


def test_the_fovea():
    assert compute_mean_score(compute_fovea_error, "IDRiD") <= 1.5


def test_side_and_quality():
    grades = grade_split("DeepDRiD", "test")
    assert (grades.side == grades.eye.map({"L": "left", "R": "right"})).mean() >= 0.95
    assert roc_auc_score(grades.clarity > 4, grades.score) >= 0.92
    assert roc_auc_score(grades.good, grades.score) >= 0.80
