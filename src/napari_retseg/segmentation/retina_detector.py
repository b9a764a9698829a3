"""Decide where an image shows retina, and whether its vessels are dark or bright.

One small network answers both from an overview of the image. An ordinary colour photograph needs
neither answer, and never runs it.
"""

from typing import NamedTuple

import cv2
import numpy as np

from napari_retseg.core.array_types import Array, Floats, Mask
from napari_retseg.core.geometry import find_content_box
from napari_retseg.models.model_file import load_bundled_graph
from napari_retseg.preprocessing.normalisation import get_green_plane
from napari_retseg.preprocessing.overview import OVERVIEW_SIDE, compute_overview_input
from napari_retseg.preprocessing.pyramid import resample_image

# Fractions of the aperture or frame. Above the second nothing is trimmed, so that a shaded corner
# stays. Below the first the image is no retina.
_MIN_TRIMMED_FRACTION, _FULL_FRACTION = 0.2, 0.9
# These keep a trimmed outline about one cell inside a lid or housing.
_MARGIN_LOGIT, _MARGIN_SIDE = 1.5, 13
_CONFIDENT_LOGIT = 4.0  # a featureless retina stays below this, and its outline means nothing
_MIN_RETINA_SPREAD = 5  # grey levels. A border or a drawn margin varies less.


class Detection(NamedTuple):
    """Logits on a grid of cells that spans the bounding box of the field of view."""

    retina: Floats
    bright_vessels: Floats
    fov: Mask

    @property
    def retina_fraction(self) -> float:
        """The fraction of the field of view that shows retina."""
        return float(np.mean(self.retina[self.fov] > 0)) if self.fov.any() else 0.0


def detect_retina(pixels: Array, fov: Mask, *, is_masked: bool = True) -> Detection:
    """Run the detector on the uint8 ``pixels`` in the bounding box of ``fov``, bool (H, W).

    If ``is_masked``, pixels outside ``fov`` are set to black first.
    """
    box, shape = find_content_box(fov.view(np.uint8)), (OVERVIEW_SIDE, OVERVIEW_SIDE)
    coverage = resample_image(fov[box].view(np.uint8) * np.uint8(255), shape) > 250
    overview = np.atleast_3d(resample_image(pixels[box], shape)).clip(0, 255)
    if is_masked:
        overview *= coverage[..., None]
    (logits,) = load_bundled_graph("retina").run(
        {"overview": compute_overview_input(overview)}, ["logits"]
    )
    cells = cv2.resize(coverage.astype(np.float32), logits.shape[1:], interpolation=cv2.INTER_AREA)
    return Detection(logits[0], logits[1], cells > 0.9)


def restore_frame(pixels: Array, fov: Mask) -> Mask:
    """Return the whole frame if it is retina from edge to edge, and otherwise ``fov``.

    In a vignetted scan, vessels or a bright patch can be mistaken for an aperture's rim.
    """
    box = find_content_box(pixels)
    step = 1 + max(fov[box].shape) // 128
    outside = get_green_plane(pixels[box][::step, ::step])[~fov[box][::step, ::step]]
    if not outside.size or np.ptp(np.percentile(outside, (15, 70))) <= _MIN_RETINA_SPREAD:
        return fov
    frame = np.zeros_like(fov)
    frame[box] = True
    return frame if detect_retina(pixels, frame).retina_fraction > _FULL_FRACTION else fov


def trim_occlusions(pixels: Array, fov: Mask, is_widefield: bool) -> Mask:
    """Return ``fov`` without the lids, lashes and housing around the retina.

    The result is one region with no holes, so no lesion is cut out of it. Unless the image
    ``is_widefield`` by its colours, a tenth of ``fov`` must be occluded for any to be trimmed.
    """
    detection = detect_retina(pixels, fov, is_masked=not is_widefield)  # lids are context
    if np.percentile(detection.retina, 90) < _CONFIDENT_LOGIT:
        return fov
    if detection.retina_fraction > (0.98 if is_widefield else _FULL_FRACTION):
        return fov
    # The outermost cells are biased low by the convolutions' padding.
    logits = (detection.retina + np.pad(detection.retina[1:-1, 1:-1], 1, mode="edge")) / 2
    logits = cv2.resize(logits, (2 * OVERVIEW_SIDE,) * 2, interpolation=cv2.INTER_CUBIC)
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (OVERVIEW_SIDE // 8 | 1,) * 2)
    retina = cv2.morphologyEx((logits > _MARGIN_LOGIT).view(np.uint8), cv2.MORPH_OPEN, kernel)
    contours = cv2.findContours(retina, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    if not contours:
        return fov
    contour = max(contours, key=cv2.contourArea)
    box = find_content_box(fov.view(np.uint8))
    region = _fill_indentations(cv2.fillPoly(np.zeros_like(retina), [contour], (255,)))
    region = cv2.erode(region, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (_MARGIN_SIDE,) * 2))
    region = (cv2.resize(region, fov[box].shape[::-1]) > 127) & fov[box]
    if np.count_nonzero(region) < _MIN_TRIMMED_FRACTION * np.count_nonzero(fov[box]):
        return fov
    trimmed = np.zeros_like(fov)
    trimmed[box] = region
    return trimmed


def _fill_indentations(region: Array) -> Array:
    """Close a uint8 region by a large disc, which restores shadows but not a row of lashes."""
    radius = len(region) // 4
    outside = np.pad(region == 0, radius + 1, constant_values=True).view(np.uint8)
    dilated = cv2.distanceTransform(outside, cv2.DIST_L2, 5) <= radius
    closed = cv2.distanceTransform(dilated.view(np.uint8), cv2.DIST_L2, 5) > radius
    return region | closed[radius + 1 : -radius - 1, radius + 1 : -radius - 1] * np.uint8(255)
