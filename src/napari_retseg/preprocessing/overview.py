"""The retina detector's input: a whole image in a small square, independent of its exposure."""

import cv2
import numpy as np

from napari_retseg.core.array_types import Array, Floats

OVERVIEW_SIDE = 192


def compute_overview_input(colour: Array) -> Floats:
    """Return the detector's input planes.

    Parameters
    ----------
    colour
        (h, w) or (h, w, 3), from 0 to 255.

    Returns
    -------
    float32 (4, h, w)
        The logarithm of each channel relative to the brightness of the image's centre, then the
        fine detail of green relative to its local magnitude.
    """
    planes = np.atleast_3d(colour).astype(np.float32).transpose(2, 0, 1)
    _, height, width = planes.shape
    centre = planes[:2, height // 4 : -height // 4 : 4, width // 4 : -width // 4 : 4]
    brightness = np.float32(np.median(centre.mean(axis=0)) + 4)
    logarithms = np.broadcast_to(np.log(planes / brightness + np.float32(0.1)), (3, height, width))
    green = np.ascontiguousarray(logarithms[1])
    detail = green - cv2.medianBlur(green, 5) / 2 - cv2.blur(green, (7, 7)) / 2
    detail /= cv2.blur(np.abs(detail), (25, 25)) + np.float32(0.003)
    return np.concatenate([logarithms, detail.clip(-4, 4)[None] / 2], dtype=np.float32)
