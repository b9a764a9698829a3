"""Detect a rotated image from its vessels, for when the fovea is not in view."""

import cv2
import numpy as np

from napari_retseg.core.anatomy_types import Disc
from napari_retseg.preprocessing.prepared_image import Fundus

_DIAMETER = 224  # of the level, at which only the major vessels remain
_RING_RADII = (1.15, 2.5)  # in disc radii
_ANGLE_COUNT, _RADIUS_COUNT = 72, 24
_MIN_HORIZONTAL_RATIO = 1.2


def is_rotated(fundus: Fundus, disc: Disc) -> bool:
    """Whether the major vessels leave ``disc`` sideways. In an upright eye they go up and down."""
    level = fundus.pyramid.get_level(_DIAMETER)
    density = cv2.GaussianBlur(np.log(level.colour[..., 1].clip(0) + 8), (0, 0), 0.7)
    depth = cv2.morphologyEx(density, cv2.MORPH_BLACKHAT, np.ones((7, 7), np.uint8))
    row, column = (np.array([disc.row, disc.column]) - level.grid.origin) / level.grid.step
    inner, outer = _RING_RADII
    energy, coverage = (
        cv2.warpPolar(
            plane.astype(np.float32),
            (_RADIUS_COUNT, _ANGLE_COUNT),
            (column, row),
            outer * disc.radius * level.grid.scale,
            cv2.INTER_LINEAR | cv2.WARP_FILL_OUTLIERS,
        )[:, round(_RADIUS_COUNT * inner / outer) :].sum(axis=1)
        for plane in (depth**2 * level.core, level.core)
    )
    angles = np.linspace(0, 2 * np.pi, _ANGLE_COUNT, endpoint=False)
    is_vertical = np.abs(np.sin(angles)) > np.abs(np.cos(angles))
    vertical, horizontal = (
        energy[sector].sum() / max(coverage[sector].sum(), 1)
        for sector in (is_vertical, ~is_vertical)
    )
    return bool(horizontal > _MIN_HORIZONTAL_RATIO * vertical)
