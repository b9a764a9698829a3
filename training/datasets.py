"""The public data sets under RETSEG_DATA, for benchmarks and training."""

import os
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd
from PIL import Image

import napari_retseg as rs
from napari_retseg.core.array_types import Array, Mask
from napari_retseg.eye.predictions import Predictions
from napari_retseg.io.name_match import pair_by_name
from napari_retseg.segmentation.pipeline import resolve_method

SETS = ("DRIVE", "STARE", "CHASE_DB1", "HRF")
TRAINING_SETS = ("DRIVE", "CHASE_DB1", "HRF")
VALIDATION = ("38_", "39_", "40_", "Image_10", "05_")
"""Training images that the bundled SVM is not fitted to, kept for choosing its design."""


@dataclass(frozen=True)
class Case:
    dataset: str
    path: Path

    def find_label_file(self, directory: str) -> Path:
        """Return this image's file in another of the split's directories."""
        others = sorted((self.path.parent.parent / directory).iterdir())
        return dict(pair_by_name(sorted(self.path.parent.iterdir()), others))[self.path]

    @property
    def image(self) -> Array:
        return rs.read_image(self.path)

    @cached_property
    def truth(self) -> Mask:
        return rs.read_mask(self.find_label_file("labels"))

    @cached_property
    def fov(self) -> Mask:
        """The set's own field of view, or ours if it has none."""
        if not (self.path.parents[1] / "fov").is_dir():
            return rs.field_of_view(self.image)
        return rs.read_mask(self.find_label_file("fov"))

    @property
    def classes(self) -> Array:
        """1 artery, 2 vein, 3 crossing, 4 uncertain."""
        return np.asarray(Image.open(self.path.parents[1] / "av" / f"{self.path.stem}.png"))

    def read_outline(self, kind: str) -> Mask | None:
        """Return the mask in the directory ``kind``, such as "cup", or None if there is none."""
        path = self.path.parents[1] / kind / f"{self.path.stem}.png"
        return np.asarray(Image.open(path).convert("L")) > 0 if path.exists() else None

    @property
    def disc(self) -> Mask | None:
        return self.read_outline("disc")

    @property
    def row(self) -> dict[str, Any]:
        """This image's row of the split's table, or an empty one."""
        return _read_rows(self.path.parents[1]).get(self.path.name, {})

    @property
    def is_held_out(self) -> bool:
        return self.path.name.startswith(VALIDATION)


@cache
def _read_rows(split: Path) -> dict[str, dict[str, Any]]:
    tables = (pd.read_csv(path, index_col="file") for path in split.glob("*.csv"))
    return {name: row for table in tables for name, row in table.to_dict("index").items()}


def get_data_directory() -> Path:
    if "RETSEG_DATA" not in os.environ:
        raise SystemExit("Set RETSEG_DATA to the directory of data sets (see docs/results.md).")
    return Path(os.environ["RETSEG_DATA"])


def list_cases(dataset: str, split: str) -> list[Case]:
    return [
        Case(dataset, path)
        for path in sorted((get_data_directory() / dataset / split / "images").iterdir())
    ]


def list_training_cases() -> list[Case]:
    return [case for dataset in TRAINING_SETS for case in list_cases(dataset, "training")]


def list_calibration_cases() -> list[Case]:
    """Return a few training images of different cameras, to calibrate a quantised network."""
    return [
        list_cases(name, "training")[0] for name in ("DRIVE", "CHASE_DB1", "HRF", "FIVES", "AVRDB")
    ]


def load_eye(case: Case) -> rs.Eye:
    """Return the Eye that ``rs.analyse`` gives, with each part computed on first use."""
    network = resolve_method()
    return rs.Eye(Predictions(case.image, network, network.preparation))


def count_pieces(mask: Mask) -> int:
    return cv2.connectedComponents(mask.view(np.uint8))[0] - 1


def compute_dice(mask: Mask, case: Case) -> float:
    """Return Dice alone, which is much faster than ``rs.evaluate``."""
    predicted, truth = mask & case.fov, case.truth & case.fov
    return (
        2
        * np.count_nonzero(predicted & truth)
        / (np.count_nonzero(predicted) + np.count_nonzero(truth))
    )
