"""Adjust the score of a "not vessel" class, so that its removal leaves the vessels connected."""

import cv2
import numpy as np

from napari_retseg.core.array_types import Floats
from napari_retseg.features.class_features import ClassFeatures
from napari_retseg.features.ridges import smooth_plane
from napari_retseg.segmentation.strokes import dilate_mask

# Sizes are in pixels of a field of view 540 across.
_SIGMA = 1.5
_MIN_VESSEL_AREA = 30
_CROSSING_RADIUS = 2
_VESSEL_SCORE = -0.4  # a class score below this marks a true vessel


def regularise_along_vessels(score: Floats, features: ClassFeatures) -> None:
    """Change ``score`` (h, w) in place, on the network's vessels and their edges.

    It is averaged along the vessel mask, so that single pixels neither pierce a vessel nor remain
    of an artefact. Next to a true vessel it is held below 0, which keeps crossings intact.
    """
    zoom = features.grid.zoom
    vessels = (features.get_plane("vessel score") > 0) & features.fov
    affected = dilate_mask(vessels, 1)
    total, weight = (smooth_plane(plane, _SIGMA * zoom) for plane in (score * vessels, vessels))
    np.divide(total, weight, out=score, where=affected & (weight > 1e-3))
    confident = vessels & (score < _VESSEL_SCORE)
    _, components, stats, _ = cv2.connectedComponentsWithStats(confident.view(np.uint8))
    confident &= (stats[:, cv2.CC_STAT_AREA] >= _MIN_VESSEL_AREA * zoom**2)[components]
    protected = affected & dilate_mask(confident, _CROSSING_RADIUS * zoom)
    np.minimum(score, _VESSEL_SCORE / 2, out=score, where=protected)
