"""Restrict the anatomy and the measurements of a widefield image to its posterior pole."""

from dataclasses import replace

from napari_retseg.anatomy.orientation import is_rotated
from napari_retseg.anatomy.plausibility import infer_side
from napari_retseg.core.anatomy_types import Disc, Landmarks
from napari_retseg.core.array_types import Mask
from napari_retseg.preprocessing.posterior_pole import Circle, fit_posterior_pole, is_widefield
from napari_retseg.preprocessing.prepared_image import Fundus
from napari_retseg.preprocessing.working_grid import measure_diameter
from napari_retseg.segmentation.pole_search import search_posterior_pole

_SEARCH_RADII = 19  # a field of view wider than this many disc radii may be widefield


def find_anatomy(fundus: Fundus) -> Landmarks:
    """Find the landmarks in an image of any field width.

    A widefield image's landmarks come from its posterior pole. Its side is given only if both the
    disc and the fovea are found there.
    """
    from napari_retseg.anatomy.landmarks import find_landmarks  # loads the networks

    pole = fundus.pole
    if pole is None:
        landmarks = find_landmarks(fundus)
        disc, fovea = landmarks.disc, landmarks.fovea
        if disc and fundus.grid.diameter > _SEARCH_RADII * disc.radius:
            pole = search_posterior_pole(fundus)
        if pole is None:
            if disc and (infer_side(disc, fovea) is None if fovea else is_rotated(fundus, disc)):
                return replace(landmarks, side=None)
            return landmarks
    region = fit_posterior_pole(*pole).intersect(fundus.full_fov)
    landmarks = find_landmarks(fundus.restrict(region))
    if landmarks.disc is None or pole.fovea is None:
        return replace(landmarks, fovea=None, side=None)
    return replace(landmarks, fovea=pole.fovea, side=infer_side(landmarks.disc, pole.fovea))


def get_posterior_pole(
    fov: Mask, disc: Disc | None, fovea: tuple[float, float] | None
) -> Mask | None:
    """Return the region that a widefield image's measurements cover.

    Parameters
    ----------
    fov
        The field of view, bool (H, W).
    disc, fovea
        Predicted or corrected. They give the image's scale.

    Returns
    -------
    bool (H, W) or None
        The part of ``fov`` within the posterior pole. None if the image is not widefield, or if
        ``disc`` is None or outside ``fov``: measurements then cover all of ``fov``.
    """
    if disc is None or not fov.any():
        return None
    circle = Circle(disc.row, disc.column, disc.radius)
    if not is_widefield(measure_diameter(fov), circle, fovea):
        return None
    pole = fit_posterior_pole(circle, fovea).intersect(fov)
    return pole if pole.any() else None


def crop_to_posterior_pole(fundus: Fundus, landmarks: Landmarks) -> Fundus:
    """Return a widefield ``fundus`` with its posterior pole as the field of view.

    Any other ``fundus`` is returned itself, with its cached levels.
    """
    pole = get_posterior_pole(fundus.full_fov, landmarks.disc, landmarks.fovea)
    return fundus if pole is None else fundus.restrict(pole)
