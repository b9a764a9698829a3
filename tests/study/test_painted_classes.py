"""A classifier of painted classes, applied to an Eye and to a study."""

from dataclasses import replace

import cv2
import numpy as np
import pandas as pd
import pytest
from study.fakes import ThresholdMethod, make_image, save_image

import napari_retseg as rs

SPOTS = [(60, 70), (100, 140), (150, 90)]


def draw_spots(image, value):
    for row, column in SPOTS:
        cv2.circle(image, (column, row), 5, value, -1)
    return image


@pytest.fixture(scope="module")
def classifier():
    labels = draw_spots(np.full((200, 200), 2, np.uint8), 3)
    image = draw_spots(make_image(0), (255, 255, 120))
    return rs.train_classifier([image], [labels], class_names={3: "Hard exudate"})


@pytest.fixture
def study(classifier, run, cohort, out):
    save_image(cohort / "a.png", draw_spots(make_image(0), (255, 255, 120)))
    run(classifier=classifier, settings={"pixel_size": 60})
    return rs.open_study(out)


def test_a_study_has_each_class_overall_and_by_region(study, classifier, out):
    eye, row = study.eye(1), study.row(1)
    assert all(eye.painted[spot] == 3 for spot in SPOTS) and eye.class_names == {3: "Hard exudate"}
    assert row["hard_exudate_area"] == (eye.painted == 3).sum() * 60**2
    fresh = rs.analyse(eye.image, 60, ThresholdMethod(), classifier=classifier)
    assert row["hard_exudate_count"] == fresh.summary["hard_exudate_count"] >= len(SPOTS)
    regions = pd.read_csv(out / "regions.csv").query("number == 1").set_index("region")
    assert regions.hard_exudate_count[["superior", "inferior"]].sum() == row["hard_exudate_count"]


def test_a_corrected_class_outlives_a_run_that_names_no_classifier(study, classifier, run):
    eye = study.eye(1)
    labels = eye.painted.copy()
    labels[:80] = 0
    row = study.save(1, eye.corrected(painted=labels))
    assert (
        row["hard_exudate_area"] == (labels == 3).sum() * 60**2 < eye.summary["hard_exudate_area"]
    )
    again = run(level=2, settings={"pixel_size": 60}).rows[0]
    assert again["hard_exudate_area"] == row["hard_exudate_area"]
    with pytest.raises(rs.RetsegError, match="label 3 is 'Hard exudate'"):
        run(classifier=replace(classifier, class_names={3: "drusen"}))


def test_a_not_vessel_class_is_removed_from_the_mask(classifier, anatomy):
    image, method = draw_spots(make_image(0), (255, 255, 120)), ThresholdMethod(level=-50)
    assert rs.analyse(image, method=method, classifier=classifier).mask[SPOTS[0]]
    eye = rs.analyse(image, method=method, classifier=replace(classifier, not_vessel={3}))
    assert not eye.mask[SPOTS[0]] and eye.mask[120, 120]
    labels = eye.painted.copy()
    labels[120, 120] = 3
    assert not eye.corrected(painted=labels).mask[120, 120]


def test_a_not_vessel_class_that_covers_many_vessels_is_doubted(classifier):
    image = draw_spots(make_image(0), (255, 255, 120))
    eye = rs.analyse(image, classifier=replace(classifier, not_vessel={3}))
    covered = eye.corrected(painted=eye.fov * np.uint8(3))
    assert ["not vessel" in " ".join(result.doubts) for result in (eye, covered)] == [False, True]
