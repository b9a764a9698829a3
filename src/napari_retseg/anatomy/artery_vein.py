"""Divide a vessel mask into arteries and veins."""

import cv2
import numpy as np

from napari_retseg.anatomy.voting import vote_by_segment
from napari_retseg.core.anatomy_types import VesselClasses
from napari_retseg.core.array_types import Array, Floats, Mask
from napari_retseg.models.model_file import load_bundled_graph
from napari_retseg.models.model_inputs import INPUTS, get_graph_level
from napari_retseg.preprocessing.prepared_image import Fundus
from napari_retseg.preprocessing.pyramid import resample_image
from napari_retseg.preprocessing.working_grid import Grid

_MAX_VOTE = 2.0
"""The most that a vessel's vote adds to each pixel's logit. The network outweighs it where two
vessels touch."""
_CROSSING_LOGIT = 0.5  # the logit above which a pixel where the two classes meet belongs to both
_MIN_CONFIDENCE = 0.8  # the mean probability, which only ungradable images fall below
_MIN_GREY_CONFIDENCE = 0.86
_OVERCONFIDENCE = 3  # votes count the same evidence several times over


def classify_vessels(fundus: Fundus, mask: Mask) -> VesselClasses:
    """Assign each vessel of any mask (H, W) one class and a confidence."""
    if fundus.vessels == "bright":
        return _make_empty_classes(
            mask, "bright vessels, as in an angiogram, do not show which is which"
        )
    graph = load_bundled_graph("classes")
    level = get_graph_level(graph, fundus)
    grid = level.grid
    coverage = resample_image(mask[grid.box].view(np.uint8) * np.uint8(255), grid.shape)
    coverage = np.clip(coverage / np.float32(255), 0, 1)
    vessels = coverage > 0.25
    if not vessels.any():
        return _make_empty_classes(mask, "there are no vessels")
    ((artery, crossing),) = graph.run(
        {"log_contrast": INPUTS["log_contrast"](level), "vessels": coverage[None]}, ["logits"]
    )

    mean_confidence = float(np.mean(_apply_sigmoid(np.abs(artery[vessels]))))
    grey = np.ptp(level.colour[::16, ::16], axis=2).max() < 1
    if mean_confidence < (_MIN_GREY_CONFIDENCE if grey else _MIN_CONFIDENCE):
        cause = "has no colour" if grey else "shows too little"
        return _make_empty_classes(mask, f"the image {cause} to tell arteries from veins")

    votes = vote_by_segment(vessels, artery)
    decided = np.clip(votes, -_MAX_VOTE, _MAX_VOTE) + artery
    footprint = np.ones((7, 7), np.uint8)
    near_artery, near_vein = (
        cv2.dilate((vessels & side).view(np.uint8), footprint).view(bool)
        for side in (decided > 0, decided < 0)
    )
    crossing = np.where(near_artery & near_vein, crossing, np.float32(-10))

    pixels = np.flatnonzero(mask)
    decided, crossing, votes = _sample_planes(cv2.merge([decided, crossing, votes]), grid, pixels)
    arteries, veins = np.zeros_like(mask), np.zeros_like(mask)
    confidence = np.zeros(mask.shape, np.uint8)
    arteries.put(pixels, (decided > 0) | (crossing > _CROSSING_LOGIT))
    veins.put(pixels, (decided <= 0) | (crossing > _CROSSING_LOGIT))
    confidence.put(
        pixels, np.round(100 * _apply_sigmoid(np.abs(votes) / _OVERCONFIDENCE)).astype(np.uint8)
    )
    return VesselClasses(arteries, veins, confidence)


def _apply_sigmoid(logits: Array) -> Array:
    return 1 / (1 + np.exp(-logits))


def _make_empty_classes(mask: Mask, reason: str) -> VesselClasses:
    none = np.zeros(mask.shape, bool)
    return VesselClasses(none, none.copy(), np.zeros(mask.shape, np.uint8), reason)


def _sample_planes(planes: Floats, grid: Grid, pixels: Array) -> Floats:
    """Interpolate ``planes`` (h, w, channels) at flat indices into the image, as (channels, n)."""
    row_length = 4096  # OpenCV's maps are at most 32,767 each way
    padded = np.pad(pixels, (0, -len(pixels) % row_length)).astype(np.int32)
    y, x = (
        (index.astype(np.float32) - np.float32(start)) / np.float32(step)
        for index, start, step in zip(
            np.divmod(padded.reshape(-1, row_length), grid.frame[1]),
            grid.origin,
            grid.step,
            strict=True,
        )
    )
    values = cv2.remap(planes, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return values.reshape(len(padded), -1)[: len(pixels)].T
