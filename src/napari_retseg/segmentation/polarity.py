"""Decide whether an image's vessels are dark or bright, or whether it shows no retina."""

import numpy as np

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.core.errors import RetsegError
from napari_retseg.preprocessing.colour_type import ColourType
from napari_retseg.segmentation.retina_detector import detect_retina

_MIN_RETINA_LOGIT = 0.5  # of the median cell. A logit near 0 is no evidence.
_MIN_BRIGHT_LOGIT = 2.0  # dark vessels are the default where none can be seen
# A phantom has no retinal texture, but has an aperture and vessels of a definite polarity.
_MIN_PHANTOM_RETINA_LOGIT, _MIN_PHANTOM_POLARITY_LOGIT = -5.0, 3.5


def find_polarity(pixels: Array, fov: Mask, colour_type: ColourType) -> str:
    """Return "dark" or "bright" for the uint8 ``pixels`` inside ``fov``, bool (H, W).

    Raises
    ------
    RetsegError
        If the retina detector finds retina in less than half of ``fov``, and no clear vessels.
    """
    detection = detect_retina(pixels, fov)
    logits = detection.retina[detection.fov]
    retina_logit = np.median(logits) if logits.size else -np.inf
    if retina_logit < _MIN_RETINA_LOGIT:
        if retina_logit > _MIN_PHANTOM_RETINA_LOGIT and fov.mean() < 0.95:
            logit = detection.bright_vessels[detection.fov].mean()
            if abs(logit) > _MIN_PHANTOM_POLARITY_LOGIT:
                return "bright" if logit > 0 and colour_type is not ColourType.FUNDUS else "dark"
        raise RetsegError(
            "The picture shows no retina: it resembles no fundus photograph, scan or angiogram. "
            'To segment it all the same, set vessels to "dark" or "bright".'
        )
    if colour_type is ColourType.FUNDUS:  # its bright lines are reflections
        return "dark"
    logit = detection.bright_vessels[(detection.retina > 0) & detection.fov].mean()
    return "bright" if logit > _MIN_BRIGHT_LOGIT else "dark"


def infer_mask_polarity(mask: Mask, green: Array) -> str:
    """Return whether the vessels of ``mask`` are "dark" or "bright" in ``green``, both (H, W).

    This sums the clipped gradient across the mask's edges, on about 100 rows and 100 columns.
    """
    votes = 0.0
    for sampled_mask, grey in (mask, green), (mask.T, green.T):
        step, radius = 1 + len(sampled_mask) // 100, 2 + max(sampled_mask.shape) // 600
        sampled_mask, grey = sampled_mask[::step], grey[::step]
        row, column = np.divmod(
            np.flatnonzero(sampled_mask[:, 1:] != sampled_mask[:, :-1]), sampled_mask.shape[1] - 1
        )
        left = grey[row, np.maximum(column + 1 - radius, 0)].astype(float)
        right = grey[row, np.minimum(column + radius, sampled_mask.shape[1] - 1)]
        inside_less_outside = np.where(sampled_mask[row, column], left - right, right - left)
        votes += np.clip(inside_less_outside, -10, 10).sum()
    return "bright" if votes > 0 else "dark"
