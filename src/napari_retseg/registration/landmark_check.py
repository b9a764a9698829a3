"""Doubts about a disc or fovea that two registered images put in different positions."""

import math

from napari_retseg.eye.eye import Eye
from napari_retseg.registration.alignment import Registration

# In 92 pairs of repeat photographs and fields, 98% of discs lie within 0.2 radii and 7% in radius,
# and 98% of foveas within 0.032 field diameters.
_MAXIMUM_DISC_SHIFT = 0.4  # disc radii
_MAXIMUM_RADIUS_RATIO = 1.2
_MAXIMUM_FOVEA_SHIFT = 0.05  # field diameters: about two thirds of a disc radius


def find_disagreeing_landmarks(
    baseline: Eye, follow_up: Eye, registration: Registration
) -> tuple[str, ...]:
    """Return those of "disc" and "fovea" that both images show and do not agree on."""
    names = []
    if baseline.disc and follow_up.disc:
        centre = registration.map_points((follow_up.disc.row, follow_up.disc.column))
        shift = math.dist(centre, (baseline.disc.row, baseline.disc.column)) / baseline.disc.radius
        ratio = follow_up.disc.radius * registration.scale / baseline.disc.radius
        if shift > _MAXIMUM_DISC_SHIFT or max(ratio, 1 / ratio) > _MAXIMUM_RADIUS_RATIO:
            names.append("disc")
    if baseline.fovea and follow_up.fovea:
        shift = math.dist(registration.map_points(follow_up.fovea), baseline.fovea)
        if shift > _MAXIMUM_FOVEA_SHIFT * registration.baseline_frame.diameter:
            names.append("fovea")
    return tuple(names)
