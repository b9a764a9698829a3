"""Find the optic disc, the cup and the fovea, and tell which eye an image shows."""

import math

import numpy as np

from napari_retseg.anatomy.optic_disc import outline_nerve_head
from napari_retseg.anatomy.plausibility import infer_side
from napari_retseg.core.anatomy_types import Landmarks
from napari_retseg.models.landmark_maps import estimate_landmarks
from napari_retseg.models.model_file import load_bundled_graph
from napari_retseg.models.model_inputs import run_graph
from napari_retseg.preprocessing.prepared_image import Fundus

_MIN_PROBABILITY = 0.35  # of a point that is reported
_MIN_SIDE_LOGIT = 1.0
_MIN_FOVEA_DISTANCE = 2  # from the disc's centre, in disc radii


def find_landmarks(fundus: Fundus) -> Landmarks:
    """Find the landmarks of an image with a field of up to about 60 degrees.

    Parameters
    ----------
    fundus
        The image.

    Returns
    -------
    Landmarks
        Each part is None if the image does not show it. A rotated image has no side.
    """
    estimate = estimate_landmarks(fundus)
    disc = cup = None
    if estimate.disc_probability > _MIN_PROBABILITY:
        centre = np.array([estimate.disc.row, estimate.disc.column])
        disc, cup = outline_nerve_head(fundus, centre, estimate.disc.radius)
    fovea = estimate.fovea if estimate.fovea_probability > _MIN_PROBABILITY else None
    if disc and fovea:
        if math.dist((disc.row, disc.column), fovea) >= _MIN_FOVEA_DISTANCE * disc.radius:
            return Landmarks(disc, fovea, infer_side(disc, fovea), cup)
        fovea = None

    ((right_logit,),) = run_graph(load_bundled_graph("landmarks"), fundus, ["side"])
    if (disc is None and fovea is None) or abs(right_logit) < _MIN_SIDE_LOGIT:
        return Landmarks(disc, fovea, None, cup)
    return Landmarks(disc, fovea, "right" if right_logit > 0 else "left", cup)
