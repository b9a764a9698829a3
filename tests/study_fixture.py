"""A small measured study, made once and copied for each test that imports ``results``."""

import shutil

import numpy as np
import pytest
from PIL import Image

import napari_retseg as rs

NAMES = ("1_case.png", "2_case.png", "3_control.png", "4_control.png", "5_control.png")
BLURRED, BROKEN = 4, 5
"""The numbers of the photograph that is rejected, and of the one that fails."""


@pytest.fixture
def results(retina, tmp_path, tmp_path_factory):
    original = tmp_path_factory.getbasetemp() / "measured study"
    if not original.exists():
        _build_study(retina, original)
    return shutil.copytree(original, tmp_path / "study") / "results"


def _build_study(retina, directory):
    import cv2

    (directory / "cohort").mkdir(parents=True)
    # The second has a camera's label in its corner, and the third a wide margin.
    labelled = cv2.putText(retina[:, ::-1].copy(), "ID", (4, 30), 0, 1, (255, 255, 255), 3)
    framed = np.pad(retina[::-1], [(0, 0), (200, 0), (0, 0)])
    images = retina, labelled, framed, cv2.GaussianBlur(retina, None, 5)
    for name, image in zip(NAMES, images, strict=False):
        Image.fromarray(image).save(directory / "cohort" / name)
    (directory / "cohort" / NAMES[-1]).write_bytes(b"not a picture")
    settings = rs.BatchSettings(measure=True, workers=1)
    rs.segment_files(directory / "cohort", directory / "results", settings=settings)
