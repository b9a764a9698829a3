"""Rebuild the bundled SVM: ``python -m training.svm``."""

import numpy as np

import napari_retseg as rs
from napari_retseg.models.model_file import get_bundled_path
from napari_retseg.segmentation.method import Model
from training.datasets import TRAINING_SETS, compute_dice, list_cases, list_training_cases


def train_svm(features: rs.FeatureSettings | None = None) -> Model:
    cases = [case for case in list_training_cases() if not case.is_held_out]
    return rs.train(
        [case.image for case in cases],
        masks=[case.truth for case in cases],
        base=None,
        features=features,
        settings=rs.TrainingSettings(samples=900_000, centres=480),
    )


if __name__ == "__main__":
    model = train_svm()
    model.save(get_bundled_path("svm"))
    for name in TRAINING_SETS:
        cases = [case for case in list_cases(name, "training") if case.is_held_out]
        scores = [compute_dice(rs.segment(case.image, model).mask, case) for case in cases]
        print(name, f"{np.mean(scores):.4f}")
