"""A fake method, fake anatomy networks and small images, for testing the code around them."""

from collections import Counter
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image
from skimage.data import retina

from napari_retseg.core.anatomy_types import Disc, Landmarks, Quality, VesselClasses
from napari_retseg.eye.networks import AnatomyNetworks
from napari_retseg.segmentation.method import Method

score_calls = []
_RETINA = cv2.resize(retina(), (200, 200), interpolation=cv2.INTER_AREA)


@dataclass(frozen=True, eq=False, kw_only=True)
class ThresholdMethod(Method):
    """Thresholds the local contrast, and appends to ``score_calls`` at each call."""

    name = "darkness"
    level: float = 1.0

    def score(self, fundus):
        score_calls.append(1)
        return -fundus.contrast - np.float32(self.level)

    def describe(self):
        return super().describe() | {"level": self.level}


def make_image(number=0, size=200):
    """Rerotation an RGB fundus image, rotated by an angle that depends on ``number``."""
    rotation = cv2.getRotationMatrix2D((100, 100), 17 * number, 1)
    return cv2.resize(cv2.warpAffine(_RETINA, rotation, (200, 200)), (size, size))


def save_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


class FakeNetworks(AnatomyNetworks):
    """Rules in place of networks: the upper half has the arteries, and a dim image is a reject."""

    def __init__(self):
        self.call_counts = Counter()

    def find_landmarks(self, fundus):
        self.call_counts["landmarks"] += 1
        height, width = shape = fundus.full_fov.shape
        disc = Disc.circle(height / 2, width * 0.3, width / 14, shape)
        return Landmarks(disc, (height / 2, width * 0.6), "left")

    def grade_quality(self, fundus, landmarks):
        self.call_counts["quality"] += 1
        is_dim = len(np.unique(fundus.pixels[::3, ::3])) < 100  # normalising keeps the level count
        grade = (0.1, "reject", ("dark",)) if is_dim else (0.9, "good", ())
        return Quality(*grade, np.full((8, 8), not is_dim), fundus.full_fov.shape)

    def classify_vessels(self, fundus, mask):
        self.call_counts["classes"] += 1
        is_upper = np.arange(len(mask))[:, None] < len(mask) / 2
        return VesselClasses(mask & is_upper, mask & ~is_upper, mask * np.uint8(90))

    def is_reference_method(self, method):
        return True

    def get_digests(self):
        return {"classes": "fake"}


def erase_rows(mask, start=0, rows=60):
    """Return a copy of ``mask`` with ``rows`` rows cleared from ``start``."""
    edited = np.array(mask)
    edited[start : start + rows] = False
    return edited


def read_output_files(directory):
    """Return the content of every file of a study except its database and locks."""
    files = (
        p for p in directory.rglob("*") if p.is_file() and p.suffix not in (".sqlite", ".lock")
    )
    return {path.relative_to(directory): path.read_bytes() for path in files}
