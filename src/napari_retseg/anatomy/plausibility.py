"""Check the disc and the fovea against the geometry of an adult human eye.

A typical disc is 1,800 um wide, and its fovea is 4,750 um (5.3 disc radii) away and 7 degrees
below the horizontal. The ranges here are wide enough for small discs and for high myopia.
"""

import math
from collections.abc import Sequence

import numpy as np

from napari_retseg.core.anatomy_types import Disc

DISC_DIAMETER_MICROMETRES = (1050, 2900)
FOVEA_DISTANCE_MICROMETRES = (3200, 7200)
FOVEA_DISTANCE_RADII = (2.8, 11.0)
MAX_TILT_DEGREES = 45


def measure_tilt(disc: Disc, fovea: tuple[float, float]) -> float:
    """Return the angle between the disc-fovea axis and the rows, from 0 to 90 degrees."""
    return math.degrees(math.atan2(abs(fovea[0] - disc.row), abs(fovea[1] - disc.column)))


def infer_side(disc: Disc, fovea: tuple[float, float]) -> str | None:
    """Return "left" or "right" from the disc's position, which is nasal to the fovea.

    Returns None if the tilt exceeds ``MAX_TILT_DEGREES``: the image is then rotated, and the
    direction of the rotation decides the side.
    """
    if measure_tilt(disc, fovea) > MAX_TILT_DEGREES:
        return None
    return "right" if disc.column > fovea[1] else "left"


def list_anatomy_doubts(
    disc: Disc | None,
    fovea: tuple[float, float] | None,
    pixel_size: float | Sequence[float] | None = None,
) -> list[str]:
    """Describe each implausible size or position, with its likely cause.

    Parameters
    ----------
    disc
        The optic disc, predicted or corrected.
    fovea
        Its (row, column).
    pixel_size
        Micrometres per pixel, or per row and per column. Without it only ratios are checked.

    Returns
    -------
    list of str
        Empty for a plausible eye. No text holds a semicolon, which separates doubts in a table.
    """
    if disc is None:
        return []
    spacing = np.broadcast_to(np.asarray(1 if pixel_size is None else pixel_size, float), 2)
    diameter = 2 * disc.radius * math.sqrt(spacing.prod())
    doubts, sizes = [], [f"the disc is {diameter:,.0f} um wide"]
    has_plausible_scale = _is_within(diameter, DISC_DIAMETER_MICROMETRES)
    if fovea is not None:
        distance = math.hypot(*np.subtract(fovea, (disc.row, disc.column)) * spacing)
        sizes.append(f"the fovea is {distance:,.0f} um from it")
        has_plausible_distance = _is_within(distance, FOVEA_DISTANCE_MICROMETRES)
        if _is_within(2 * distance / diameter, FOVEA_DISTANCE_RADII):
            has_plausible_scale &= has_plausible_distance
        else:
            # One plausible length confirms the pixel size, and the other landmark is at fault.
            has_plausible_scale |= has_plausible_distance
            doubts.append(
                f"the fovea is {2 * distance / diameter:.1f} disc radii from the disc, where 5 is "
                "typical: the fovea or the disc's outline is probably wrong"
            )
        if (tilt := measure_tilt(disc, fovea)) > MAX_TILT_DEGREES:
            doubts.append(
                f"the line from disc to fovea is {tilt:.0f} degrees from horizontal: "
                "the image is probably rotated"
            )
    if pixel_size is not None and not has_plausible_scale:
        doubts.append(f"{' and '.join(sizes)}: the pixel size is probably wrong")
    return doubts


def _is_within(value: float, limits: tuple[float, float]) -> bool:
    return limits[0] <= value <= limits[1]
