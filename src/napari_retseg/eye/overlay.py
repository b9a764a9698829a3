"""Draw an eye's parts on its image, for visual inspection."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from napari_retseg.core import colours
from napari_retseg.core.anatomy_types import Disc
from napari_retseg.core.array_types import Array
from napari_retseg.preprocessing.normalisation import normalise_image
from napari_retseg.preprocessing.prepared_image import as_mask

_OPACITY = 0.7


def draw_overlay(
    image: ArrayLike,
    mask: ArrayLike,
    *,
    arteries: ArrayLike | None = None,
    veins: ArrayLike | None = None,
    disc: Disc | None = None,
    fovea: tuple[float, float] | None = None,
) -> Array:
    """The photograph with its vessels tinted and its landmarks marked, as uint8 RGB."""
    pixels = normalise_image(image)
    result = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB) if pixels.ndim == 2 else pixels.copy()
    vessels = as_mask(mask, result.shape[:2], "mask")
    kinds = np.zeros(np.count_nonzero(vessels), np.uint8)  # 1 artery, 2 vein, and so 3 for both
    for kind, name, part in (1, "arteries", arteries), (2, "veins", veins):
        if part is not None:
            kinds[as_mask(part, vessels.shape, name)[vessels]] += kind
    names = colours.VESSEL, colours.ARTERY, colours.VEIN, colours.CROSSING
    tints = np.array([colours.get_rgb(name) for name in names])[kinds]
    result[vessels] = (1 - _OPACITY) * result[vessels] + _OPACITY * tints

    width = max(1, round(max(vessels.shape) / 300))
    if disc is not None:
        corners = np.rint(disc.outline[:, ::-1]).astype(np.int32)
        cv2.polylines(result, [corners], True, colours.get_rgb(colours.DISC), width, cv2.LINE_AA)
    if fovea is not None:
        centre = round(fovea[1]), round(fovea[0])
        cv2.drawMarker(
            result, centre, colours.get_rgb(colours.FOVEA), cv2.MARKER_CROSS, 9 * width, width
        )
    return result
