"""The anatomy on the test splits, with default settings."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import napari_retseg as rs
from benchmarks.pages import format_table, publish_tables
from napari_retseg.anatomy.landmarks import find_landmarks
from napari_retseg.core.array_types import Mask
from napari_retseg.segmentation.preparation import prepare_fundus
from training.datasets import Case, list_cases, load_eye


def compute_overlap(one: Mask, other: Mask) -> float:
    """Return the Dice coefficient."""
    total = np.count_nonzero(one) + np.count_nonzero(other)
    return 2 * np.count_nonzero(one & other) / total if total else 1.0


def score_classes(eye: rs.Eye, case: Case) -> tuple[float, float]:
    """Return the balanced accuracy inside our mask, and the mean of the two classes' Dice."""
    truth = case.classes
    counted = eye.fov & (truth < 3)
    recalls, dices = [], []
    for label, predicted, other in (1, eye.arteries, eye.veins), (2, eye.veins, eye.arteries):
        recalls.append((predicted & ~other)[(truth == label) & eye.mask].mean())
        dices.append(compute_overlap(predicted & counted, (truth == label) & counted))
    return np.mean(recalls), np.mean(dices)


def score_disc(eye: rs.Eye, case: Case) -> float:
    return compute_overlap(eye.disc.mask if eye.disc else np.zeros_like(eye.fov), case.disc)


def compute_fovea_error(eye: rs.Eye, case: Case) -> float:
    """In percent of the field's width. None found counts as the middle of the photograph."""
    fovea = np.array(eye.fovea or np.divide(eye.shape, 2))
    distance = np.hypot(*(fovea - (case.row["fovea_row"], case.row["fovea_column"])))
    return 100 * distance / eye.fov.any(axis=0).sum()


def arteries_and_veins() -> Iterator[str]:
    rows = []
    for name in "DRIVE", "HRF", "AVRDB":
        scores = np.array([score_classes(load_eye(c), c) for c in list_cases(name, "test")])
        dice = "" if name == "AVRDB" else scores[:, 1].mean()  # its strokes are too wide for Dice
        rows.append([name, scores[:, 0].mean(), scores[:, 0].min(), dice])
    yield format_table("", ["Set", "Balanced accuracy", "Worst photograph", "Dice"], rows)


def disc_and_fovea() -> Iterator[str]:
    rows = []
    for name in "PALM", "IDRiD":
        outlined = [case for case in list_cases(name, "test") if case.disc is not None]
        dices = [score_disc(load_eye(case), case) for case in outlined]
        rows.append(
            [f"Disc Dice, {name}", len(dices), np.mean(dices), np.median(dices), min(dices)]
        )
    errors = [compute_fovea_error(load_eye(case), case) for case in list_cases("IDRiD", "test")]
    name = "Fovea error in % of the field's width, IDRiD"
    rows.append([name, len(errors), np.mean(errors), np.median(errors), max(errors)])
    yield format_table("", ["", "Photographs", "Mean", "Median", "Worst"], rows)


def compute_cup_ratio(cup: Mask, disc: Mask) -> float:
    """Return the ratio of the two masks' heights."""
    return float(cup.any(axis=1).sum() / max(disc.any(axis=1).sum(), 1))


def score_cups(split: str) -> pd.DataFrame:
    """Return the agreement with each of PAPILA's experts, and between them, for each image.

    A cup that is not found has a Dice of 0 and a ratio of 0.
    """
    rows = []
    for case in list_cases("PAPILA", split):
        landmarks = find_landmarks(prepare_fundus(case.image))
        first, second = ([case.read_outline(k + n) for k in ("cup", "disc")] for n in ("", "2"))
        parts = landmarks.cup, landmarks.disc
        predicted = [part.mask if part else np.zeros_like(first[0]) for part in parts]
        pairs = {
            "Network and first expert": (predicted, first),
            "Network and second expert": (predicted, second),
            "The two experts": (first, second),
        }
        for name, (one, other) in pairs.items():
            error = abs(compute_cup_ratio(*one) - compute_cup_ratio(*other))
            rows.append([name, *map(compute_overlap, one, other, strict=True), error])
    return pd.DataFrame(rows, columns=["pair", "cup_dice", "disc_dice", "ratio_error"])


def cup() -> Iterator[str]:
    means = score_cups("test").groupby("pair").mean()
    header = ["PAPILA", "Cup Dice", "Disc Dice", "Mean error of the vertical ratio"]
    yield format_table("", header, means.reset_index().to_numpy().tolist())


def grade_split(name: str, split: str) -> pd.DataFrame:
    """Return a row for each image. One that is refused counts as rejected."""
    rows = []
    for case in list_cases(name, split):
        try:
            eye = load_eye(case)
            result = {"score": eye.quality.score, "grade": eye.quality.grade, "side": eye.side}
        except rs.RetsegError:
            result = {"score": 0, "grade": "reject"}
        rows.append(case.row | result | {"file": case.path.name})
    return pd.DataFrame(rows)


def side_and_quality() -> Iterator[str]:
    screening = grade_split("DeepDRiD", "test")
    sides = screening.eye.map({"L": "left", "R": "right"})
    yield format_table(
        "",
        ["DeepDRiD", ""],
        [
            ["Side right", (screening.side == sides).mean()],
            ["Side not given", screening.side.isna().mean()],
            ["AUC, clarity above 4", roc_auc_score(screening.clarity > 4, screening.score)],
            ["AUC, fit for diagnosis", roc_auc_score(screening.good, screening.score)],
        ],
    )
    hrf = grade_split("HRF", "test")
    groups = {
        "DeepDRiD, clarity 4 or less": screening[screening.clarity <= 4],
        "DeepDRiD, fit for diagnosis": screening[screening.good == 1],
        "HRF, healthy": hrf[hrf.file.str.contains("_h")],
        "HRF, diabetic retinopathy": hrf[hrf.file.str.contains("_dr")],
        "HRF, glaucoma": hrf[hrf.file.str.contains("_g")],
        "STARE, half with disease": grade_split("STARE", "test"),
        "CHASE_DB1, children of several ancestries": grade_split("CHASE_DB1", "test"),
        "IDRiD, diabetic retinopathy in India": grade_split("IDRiD", "test"),
        "PALM, half with pathological myopia": grade_split("PALM", "test"),
    }
    grades = "good", "usable", "reject"
    rows = [[name, *((subset.grade == g).sum() for g in grades)] for name, subset in groups.items()]
    yield format_table("", ["Photographs graded", *grades], rows)


if __name__ == "__main__":
    publish_tables("anatomy", arteries_and_veins, disc_and_fovea, cup, side_and_quality)
