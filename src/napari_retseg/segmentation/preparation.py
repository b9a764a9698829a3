"""Build the prepared image that every method starts from: field of view, grid and polarity."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import ArrayLike

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.core.channel_axis import MIN_SIDE
from napari_retseg.core.errors import RetsegError
from napari_retseg.core.geometry import find_content_box
from napari_retseg.preprocessing.colour_type import ColourType, classify_colours, sample_pixels
from napari_retseg.preprocessing.fov.detection import find_fov
from napari_retseg.preprocessing.normalisation import normalise_image
from napari_retseg.preprocessing.posterior_pole import fit_posterior_pole
from napari_retseg.preprocessing.prepared_image import Fundus, as_mask
from napari_retseg.preprocessing.rim import erode_rim
from napari_retseg.preprocessing.settings import Preparation
from napari_retseg.preprocessing.working_grid import Grid
from napari_retseg.segmentation.polarity import find_polarity
from napari_retseg.segmentation.pole_search import search_posterior_pole
from napari_retseg.segmentation.retina_detector import restore_frame, trim_occlusions

_MIN_SEARCH_DIAMETER = 640  # pixels across, for a colour photograph whose aperture is no circle


def prepare_fundus(
    image: ArrayLike, preparation: Preparation | None = None, fov: ArrayLike | None = None
) -> Fundus:
    """Prepare one image for the methods and the anatomy networks.

    Parameters
    ----------
    image
        (H, W) or (H, W, 3), of any real type.
    preparation
        Polarity and working scale. Both are automatic by default.
    fov
        (H, W). Replaces the automatic field of view.

    Returns
    -------
    Fundus
        For a widefield image, its working scale is that of the posterior pole.

    Raises
    ------
    RetsegError
        If the image is blank or tiny, holds several photographs, or shows no retina.
    """
    preparation = preparation or Preparation()
    pixels = normalise_image(image)
    full_fov = (
        _find_retina(pixels) if fov is None else as_mask(fov, pixels.shape[:2], "field of view")
    )
    if np.count_nonzero(full_fov) < MIN_SIDE**2 // 2:
        raise RetsegError("The field of view is empty, or too small to show a retina.")
    fundus = Fundus(Grid.from_fov(full_fov, preparation), pixels, full_fov, "dark")
    cropped_fov = full_fov[fundus.grid.box]
    sample = sample_pixels(pixels[fundus.grid.box], cropped_fov)
    if _is_blank(fundus, sample):
        raise RetsegError("The image is blank inside its field of view.")
    colour_type = classify_colours(sample)
    is_photograph = _is_photograph(colour_type, cropped_fov)
    if preparation.vessels != "auto":
        fundus = replace(fundus, vessels=preparation.vessels)
    elif colour_type is not ColourType.LASER and not is_photograph:
        fundus = replace(fundus, vessels=find_polarity(pixels, full_fov, colour_type))
    if is_photograph and (fundus.grid.diameter < _MIN_SEARCH_DIAMETER or _is_circular(cropped_fov)):
        return fundus  # the anatomy stage still detects a wide field, from the disc's size
    if (pole := search_posterior_pole(fundus)) is None:
        return fundus
    grid = fundus.grid.rescale_to_pole(2 * fit_posterior_pole(*pole).radius, preparation)
    return replace(fundus, grid=grid, pole=pole)


def field_of_view(image: ArrayLike) -> Mask:
    """Return the part of one image, (H, W) or (H, W, 3), that shows retina, as bool (H, W).

    Raises
    ------
    RetsegError
        If the image is blank or tiny, or holds several photographs.
    """
    return _find_retina(normalise_image(image))


def _find_retina(pixels: Array) -> Mask:
    fov = find_fov(pixels)
    box = find_content_box(fov.view(np.uint8))
    colour_type = classify_colours(sample_pixels(pixels[box], fov[box]))
    if _is_photograph(colour_type, fov[box]):
        return fov
    return trim_occlusions(pixels, restore_frame(pixels, fov), colour_type is ColourType.LASER)


def _is_photograph(colour_type: ColourType, cropped_fov: Mask) -> bool:
    """Whether an image is a colour photograph through an aperture, which is never refused."""
    step = 1 + len(cropped_fov) // 128
    return colour_type is ColourType.FUNDUS and bool(cropped_fov[::step, ::step].mean() < 0.95)


def _is_circular(cropped_fov: Mask) -> bool:
    """Whether a field of view is a circle, which the frame may clip."""
    step = 1 + len(cropped_fov) // 100
    cells = np.ascontiguousarray(cropped_fov[::step, ::step]).view(np.uint8)
    if not cells.any():
        return False
    (x, y), radius = cv2.minEnclosingCircle(cv2.findNonZero(cells))
    circle = cv2.circle(np.zeros_like(cells), (round(x), round(y)), round(radius), (1,), -1)
    return bool(cells.sum() > 0.96 * circle.sum())


def _is_blank(fundus: Fundus, sample: Array) -> bool:
    if sample.size and np.ptp(sample, axis=0).any():
        return False
    darkest, brightest, *_ = cv2.minMaxLoc(fundus.raw, erode_rim(fundus.core).view(np.uint8))
    return brightest - darkest < 1
