"""Outline the optic disc and its cup on a close-up."""

import cv2
import numpy as np

from napari_retseg.core.anatomy_types import Disc
from napari_retseg.core.array_types import Array, Floats
from napari_retseg.models.model_file import load_bundled_graph
from napari_retseg.preprocessing.contrast import compute_log_contrast, scale_colour
from napari_retseg.preprocessing.prepared_image import Fundus
from napari_retseg.preprocessing.pyramid import Level
from napari_retseg.preprocessing.rim import erode_rim

CLOSE_UP_SIZE, CLOSE_UP_RADIUS = 144, 30  # the side of a close-up, and the radius of the disc in it
CONTEXT_DIAMETER = 400  # of a typical field of view, in the pixels of a close-up
_RAY_COUNT = 64
_DISC_HARMONICS, _CUP_HARMONICS = 5, 3
_MIN_DISC_AREA = 0.1 * np.pi * CLOSE_UP_RADIUS**2
_MIN_CUP_AREA = 0.005 * np.pi * CLOSE_UP_RADIUS**2
_CUP_THRESHOLD = 0.3  # below 0.5, since the probability is low wherever the experts disagree
_MAX_CUP_FRACTION = 0.97  # of the way from the disc's centre to its outline


def outline_nerve_head(
    fundus: Fundus, centre: Array, radius: float
) -> tuple[Disc | None, Disc | None]:
    """Outline the disc and the cup near a first estimate of the disc.

    A second close-up is framed by the result of the first, so the estimate hardly matters.

    Parameters
    ----------
    fundus
        The image.
    centre, radius
        The estimate, as (row, column) and a length in the image's pixels.

    Returns
    -------
    disc, cup : Disc or None
        None where there is none. The cup lies inside the disc.
    """
    level = fundus.pyramid.get_level(fundus.grid.diameter * min(1.25 * CLOSE_UP_RADIUS / radius, 1))
    for _ in range(2):
        step = radius / CLOSE_UP_RADIUS
        corner = centre - step * (CLOSE_UP_SIZE - 1) / 2
        disc_map, cup_map = _predict_probabilities(level, corner, step)
        outline = _trace_outline(disc_map, _MIN_DISC_AREA, _DISC_HARMONICS)
        if outline is None:
            return None, None
        disc = Disc(corner + outline * step, fundus.grid.frame)
        centre, radius = np.array([disc.row, disc.column]), disc.radius

    interior = np.zeros((CLOSE_UP_SIZE, CLOSE_UP_SIZE), np.uint8)
    cv2.fillPoly(interior, [np.round((disc.outline - corner)[:, ::-1] / step).astype(np.int32)], 1)
    cup_map = np.minimum(cup_map * np.float32(0.5 / _CUP_THRESHOLD), 1)
    cup_outline = _trace_outline(cup_map * interior, _MIN_CUP_AREA, _CUP_HARMONICS)
    if cup_outline is None:
        return disc, None
    return disc, _clip_to_disc(corner + cup_outline * step, disc)


def _predict_probabilities(level: Level, corner: Array, step: float) -> list[Floats]:
    """Return the disc's and the cup's map in a close-up at ``corner``, with pixels of ``step``."""
    grid = level.grid
    (down, across), (top, left) = step / grid.step, (corner - grid.origin) / grid.step
    matrix, size = np.array([[across, 0, left], [0, down, top]]), (CLOSE_UP_SIZE, CLOSE_UP_SIZE)
    rgb = cv2.warpAffine(level.colour, matrix, size, flags=cv2.WARP_INVERSE_MAP | cv2.INTER_CUBIC)
    fov = cv2.warpAffine(level.fov.view(np.uint8), matrix, size, flags=cv2.WARP_INVERSE_MAP) > 0
    inputs = {
        "colour": scale_colour(rgb, fov),
        "log_contrast": compute_log_contrast(rgb, erode_rim(fov), CONTEXT_DIAMETER),
    }
    (logits,) = load_bundled_graph("disc").run(inputs, ["logits"])
    return [cv2.resize(0.5 + 0.5 * np.tanh(plane / 2), size) for plane in logits]


def _trace_outline(probabilities: Floats, min_area: float, harmonic_count: int) -> Array | None:
    """Return a smooth outline (n, 2) of the largest component, or None below ``min_area``."""
    is_inside = (probabilities > 0.5).view(np.uint8)
    count, components, statistics, centres = cv2.connectedComponentsWithStats(is_inside)
    areas = statistics[1:, cv2.CC_STAT_AREA]
    if count < 2 or areas.max() < min_area:
        return None
    largest = 1 + areas.argmax()
    near = cv2.dilate((components == largest).view(np.uint8), np.ones((5, 5), np.uint8))
    angles = np.arange(_RAY_COUNT) * (2 * np.pi / _RAY_COUNT)
    directions = np.column_stack([np.sin(angles), np.cos(angles)])
    centre = centres[largest, ::-1]
    rays = (centre + directions[:, None] * (np.arange(CLOSE_UP_SIZE)[:, None] + 0.5)).astype(
        np.float32
    )
    # Sharpened, so that the sum along a ray is the distance at which the probability is 0.5.
    sharp = np.clip(5 * probabilities - 2, 0, 1) * near
    lengths = cv2.remap(sharp, rays[..., 1], rays[..., 0], cv2.INTER_LINEAR).sum(axis=1)
    lengths = np.fft.irfft(np.fft.rfft(lengths)[: harmonic_count + 1], _RAY_COUNT)
    return centre + directions * np.maximum(lengths, 1)[:, None]


def _clip_to_disc(outline: Array, disc: Disc) -> Disc:
    """Return the cup with every point of ``outline`` moved inside ``disc``."""
    centre = np.array([disc.row, disc.column])
    offsets, rim = outline - centre, disc.outline - centre
    limits = np.interp(
        np.arctan2(*offsets.T), np.arctan2(*rim.T), np.hypot(*rim.T), period=2 * np.pi
    )
    factors = np.minimum(_MAX_CUP_FRACTION * limits / np.maximum(np.hypot(*offsets.T), 1e-6), 1)
    return Disc(centre + offsets * factors[:, None], disc.shape)
