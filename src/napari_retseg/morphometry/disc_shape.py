"""The shape of the optic disc and of its cup."""

import cv2
import numpy as np

from napari_retseg.core.anatomy_types import Disc
from napari_retseg.core.array_types import Array


def measure_ovality(disc: Disc, scale: Array) -> float:
    """The major over the minor axis of the ellipse with the outline's second moments."""
    outline = (disc.outline - (disc.row, disc.column)) * scale
    moments = cv2.moments(outline.astype(np.float32))
    mean = (moments["mu20"] + moments["mu02"]) / 2
    deviation = np.hypot((moments["mu20"] - moments["mu02"]) / 2, moments["mu11"])
    return float(np.sqrt((mean + deviation) / (mean - deviation))) if mean > deviation else np.nan


def measure_vertical_ratio(cup: Disc, disc: Disc) -> float:
    """The cup's height over the disc's. Only the part within the disc's height counts."""
    rows, disc_rows = cup.outline[:, 0], disc.outline[:, 0]
    return float(np.ptp(np.clip(rows, disc_rows.min(), disc_rows.max())) / np.ptp(disc_rows))
